//! The shards' StatefulSet and its disruption budget.

use serde_json::{Value, json};
use topicmesh_resources::{
    ByteSize, MulticastAddress, Service, Users, memory,
    names::{self, ADDRESS_LABEL, FORWARDER_HTTP_PORT, HTTPS_PORT, RELAY_PORT},
};

use super::{
    access::account_name,
    internal_secret_name, labels, metadata,
    network::{ADMIN_TLS_PORT, SHARD_PORTS, client_ports},
    shard_selector, without_nulls,
};
use crate::{Args, installation};

pub const BROKER: &str = "broker";
const DATA_VOLUME: &str = "data";
const SECRETS_DIR: &str = "/etc/topicmesh/secrets";
const TLS_DIR: &str = "/etc/topicmesh/tls";
const CLIENT_TLS_DIR: &str = "/etc/topicmesh/client-tls";
/// The image's, which may write the volume unless the platform gives out groups.
const GROUP: u32 = 65532;
/// A broker promises to exit within ten seconds, and the forwarder stops after it.
const STOP_SECONDS: u32 = 15;

pub fn claim_name(address: &str, ordinal: u32) -> String {
    format!("{DATA_VOLUME}-{}", names::pod(address, ordinal))
}

/// What a pod depends on, besides its address and the installation.
#[derive(Clone, Copy)]
pub struct Setting {
    /// It is below `storage.size` while the volumes are growing.
    pub disk_budget: ByteSize,
    /// The group that OpenShift has given the namespace.
    pub group: Option<u32>,
}

pub fn stateful_set(
    address: &MulticastAddress,
    args: &Args,
    replicas: u32,
    setting: Setting,
) -> Value {
    let storage = &address.spec.storage;
    json!({
        "metadata": metadata(address, address.name()),
        "spec": {
            "replicas": replicas,
            "serviceName": names::peers_service(address.name()),
            "selector": shard_selector(address),
            // Shards need each other to become ready.
            "podManagementPolicy": "Parallel",
            // The operator rolls the pods: Kubernetes would go on while an earlier one is down.
            "updateStrategy": {"type": "OnDelete"},
            "template": pod(address, args, setting),
            "volumeClaimTemplates": [{
                "metadata": {"name": DATA_VOLUME, "labels": {ADDRESS_LABEL: address.name()}},
                "spec": without_nulls(json!({
                    "accessModes": ["ReadWriteOnce"],
                    "storageClassName": storage.storage_class_name,
                    "resources": {"requests": {"storage": storage.size}},
                })),
            }],
        },
    })
}

pub fn disruption_budget(address: &MulticastAddress) -> Value {
    json!({
        "metadata": metadata(address, address.name()),
        "spec": {"maxUnavailable": 1, "selector": shard_selector(address)},
    })
}

fn pod(address: &MulticastAddress, args: &Args, Setting { disk_budget, group }: Setting) -> Value {
    let pull_secrets = args.image_pull_secrets.iter().map(|name| json!({"name": name}));
    let pull_secrets = Some(Vec::from_iter(pull_secrets)).filter(|all| !all.is_empty());
    let pods = &address.spec.pods;
    let mut annotations = json!({"kubectl.kubernetes.io/default-container": BROKER});
    pods.annotations.iter().for_each(|(key, value)| annotations[key] = json!(value));
    let spread = ["kubernetes.io/hostname", "topology.kubernetes.io/zone"].map(|key| {
        json!({
            "topologyKey": key,
            "maxSkew": 1,
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": shard_selector(address),
        })
    });
    let secret = |volume: &str, files: &[(&str, &str)]| {
        let items: Vec<_> =
            files.iter().map(|(key, path)| json!({"key": key, "path": path})).collect();
        let name = internal_secret_name(address);
        json!({"name": volume, "secret": {"secretName": name, "items": items, "defaultMode": 0o440}})
    };
    json!({
        "metadata": {"labels": labels(address, &pods.labels), "annotations": annotations},
        "spec": without_nulls(json!({
            "serviceAccountName": account_name(address),
            // A Service named like one of our settings would otherwise set it.
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": Service::MAX_SETTLE_SECONDS + STOP_SECONDS,
            "securityContext": {
                "runAsNonRoot": true,
                // The user is the image's, or the platform's.
                "fsGroup": group.unwrap_or(GROUP),
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            // As a native sidecar the forwarder stops last, and so carries the broker's handover.
            "initContainers": [forwarder(address, args)],
            "containers": [broker(address, args, disk_budget)],
            "volumes": [
                secret("secrets", &["token", Users::FILE_NAME, names::SETTLE_FILE].map(|it| (it, it))),
                secret("tls", &[("ca.crt", "ca.crt"), ("shard.crt", "tls.crt"), ("shard.key", "tls.key")]),
                secret("client-tls", &[("clients.crt", "tls.crt"), ("clients.key", "tls.key")]),
            ],
            "nodeSelector": Some(&pods.node_selector).filter(|selector| !selector.is_empty()),
            "affinity": pods.affinity,
            "tolerations": pods.tolerations,
            "topologySpreadConstraints": or_default(&pods.topology_spread_constraints, json!(spread)),
            "priorityClassName": pods.priority_class_name,
            "imagePullSecrets": or_default(&pods.image_pull_secrets, json!(pull_secrets)),
        })),
    })
}

fn broker(address: &MulticastAddress, args: &Args, disk_budget: ByteSize) -> Value {
    let mut seen = address.clone();
    seen.spec.storage.size = disk_budget;
    seen.spec.limits.max_lag = seen.spec.limits.max_lag.map(|lag| lag.min(disk_budget));
    let ports = [client_ports(address.spec.shards_take_plaintext()), &SHARD_PORTS].concat();
    let mut flags = vec![
        // Kubernetes expands $(NAME) in arguments.
        format!("--address={}", seen.broker_json().replace('$', "$$")),
        "--data-dir=/data/shard".to_owned(),
        format!("--client-tls-dir={CLIENT_TLS_DIR}"),
        format!("--registry={}", installation::registry_url(args)),
    ];
    flags.extend(ports.iter().map(|(name, port)| format!("--{name}=[::]:{port}")));

    let ports = [&ports[..], &[ADMIN_TLS_PORT]].concat();
    let mut broker = container(address, args, BROKER, &flags, &ports);
    // Not flags, since `spec.image` may name a version that would refuse them.
    let https = format!("[::]:{HTTPS_PORT}");
    push(&mut broker["env"], json!({"name": "TOPICMESH_HTTPS", "value": https}));

    // A volume under a new claim is a new member, and only a new pod can have a new claim.
    let pod_uid = json!({"fieldRef": {"fieldPath": "metadata.uid"}});
    push(&mut broker["env"], json!({"name": "TOPICMESH_POD_UID", "valueFrom": pod_uid}));
    let claim = format!("{DATA_VOLUME}-{}-$(TOPICMESH_ORDINAL)", address.name());
    push(&mut broker["env"], json!({"name": "TOPICMESH_CLAIM", "value": claim}));
    for (name, value) in address.spec.tracing.iter().flat_map(|it| it.environment()) {
        push(&mut broker["env"], json!({"name": name, "value": value}));
    }
    let limit = ByteSize::new(memory::limit_for(address.spec.max_message_bytes()).max(1 << 30));
    let resources =
        json!({"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": limit}});
    broker["resources"] = or_default(&address.spec.resources, resources);
    let memory_limit = json!({"resourceFieldRef": {"resource": "limits.memory"}});
    push(&mut broker["env"], json!({"name": "TOPICMESH_MEMORY_LIMIT", "valueFrom": memory_limit}));
    push(&mut broker["volumeMounts"], json!({"name": DATA_VOLUME, "mountPath": "/data"}));
    push(&mut broker["volumeMounts"], mount("client-tls", CLIENT_TLS_DIR));
    broker["livenessProbe"] = liveness("http");
    broker["readinessProbe"] = json!({
        "httpGet": {"path": "/readyz", "port": "http"},
        "periodSeconds": 1,
        "timeoutSeconds": 3,
    });
    broker
}

fn forwarder(address: &MulticastAddress, args: &Args) -> Value {
    let flags = [
        format!("--name={}", address.name()),
        format!("--namespace={}", address.namespace_or_default()),
        format!("--local=127.0.0.1:{RELAY_PORT}"),
        format!("--http=[::]:{FORWARDER_HTTP_PORT}"),
    ];
    let ports = [("forwarder-http", FORWARDER_HTTP_PORT)];
    let mut forwarder = container(address, args, "forwarder", &flags, &ports);
    let limit = ByteSize::new(memory::limit_for(address.spec.max_message_bytes()).max(512 << 20));
    let resources =
        json!({"requests": {"cpu": "50m", "memory": "64Mi"}, "limits": {"memory": limit}});
    forwarder["resources"] = or_default(&address.spec.forwarder_resources, resources);
    forwarder["restartPolicy"] = "Always".into();
    forwarder["livenessProbe"] = liveness("forwarder-http");
    forwarder
}

/// What the broker and the forwarder have in common.
fn container(
    address: &MulticastAddress,
    args: &Args,
    component: &str,
    flags: &[String],
    ports: &[(&str, u16)],
) -> Value {
    let mut command = vec!["run".to_owned(), component.to_owned()];
    command.extend([format!("--secrets-dir={SECRETS_DIR}"), format!("--tls-dir={TLS_DIR}")]);
    command.extend_from_slice(flags);
    let ports = ports.iter().map(|(name, port)| json!({"name": name, "containerPort": port}));
    let allocator = if component == BROKER {
        memory::ALLOCATOR_SETTING
    } else {
        memory::FORWARDER_ALLOCATOR_SETTING
    };
    let ordinal =
        json!({"fieldRef": {"fieldPath": "metadata.labels['apps.kubernetes.io/pod-index']"}});
    json!({
        "name": component,
        "image": address.spec.image.as_ref().unwrap_or(&args.image),
        "imagePullPolicy": args.image_pull_policy,
        "args": command,
        // The image's own is closed to other users.
        "workingDir": "/",
        "env": [
            {"name": "TOPICMESH_ORDINAL", "valueFrom": ordinal},
            {"name": "TOPICMESH_LOG_FORMAT", "value": "json"},
            {"name": allocator.0, "value": allocator.1},
        ],
        "ports": ports.collect::<Value>(),
        "volumeMounts": [mount("secrets", SECRETS_DIR), mount("tls", TLS_DIR)],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
        },
    })
}

/// Patient, since a restart never helps a shard that is merely busy.
fn liveness(port: &str) -> Value {
    json!({"httpGet": {"path": "/livez", "port": port}, "timeoutSeconds": 5, "failureThreshold": 6})
}

fn mount(volume: &str, path: &str) -> Value {
    json!({"name": volume, "mountPath": path, "readOnly": true})
}

fn or_default(given: &Option<impl serde::Serialize>, default: Value) -> Value {
    given.as_ref().map_or(default, |given| json!(given))
}

fn push(list: &mut Value, item: Value) {
    list.as_array_mut().expect("container() makes it a list").push(item);
}
