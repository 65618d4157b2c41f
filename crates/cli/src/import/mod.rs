//! `topicmesh import`: RabbitMQ's definitions as manifests. It reads a file and prints; it applies
//! nothing.

mod globs;
mod report;
mod topology;
mod users;

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow};
use report::Report;
use serde_json::{Value, json};
use topicmesh_admin::rabbitmq::{Definitions, Parameter};
use topicmesh_resources::{Manifest, MulticastAddress, ROOT_VHOST, crd, manifest, to_yaml};
use topology::Topology;

use crate::{process, validate};

pub const EXAMPLES: &str = "\
The manifests go to standard output, and what they cannot carry to standard error.

Examples:
  topicmesh import definitions.json --name shop > shop.yaml
  topicmesh import billing.json --name shop --vhost billing > shop.yaml";

/// The API server takes 1.5 MiB, and a server-side apply about doubles a resource.
const LARGEST_ADDRESS: usize = 700 << 10;

#[derive(clap::Args)]
#[group(id = "import")]
pub struct Args {
    /// What `rabbitmqctl export_definitions` wrote, or - for standard input
    file: PathBuf,
    /// The name of the MulticastAddress
    #[arg(long, default_value = "rabbitmq")]
    name: String,
    /// For an export of one virtual host, its name [default: the one that the file names, or /]
    #[arg(long, alias = "virtual-host", value_name = "NAME")]
    vhost: Option<String>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    MulticastAddress::new(&args.name, Default::default()).validate().context("--name")?;
    let mut report = Report::default();
    let yaml = read(&args.file).and_then(|definitions| convert(definitions, args, &mut report));
    process::print(&yaml.with_context(|| args.file.display().to_string())?)?;
    eprint!("{report}");
    Ok(())
}

fn read(path: &Path) -> anyhow::Result<Definitions> {
    let mut bytes = Vec::new();
    match path == Path::new("-") {
        true => _ = io::stdin().read_to_end(&mut bytes)?,
        false => bytes = fs::read(path).context("cannot be read")?,
    }
    let text = manifest::decode(&bytes).context("is not UTF-8 or UTF-16 text; save it as UTF-8")?;
    Definitions::parse(&text).map_err(|problem| anyhow!(problem))
}

fn convert(definitions: Definitions, args: &Args, report: &mut Report) -> anyhow::Result<String> {
    let name = args.name.as_str();
    let unnamed =
        args.vhost.as_deref().or(definitions.original_vhost_name.as_deref()).unwrap_or(ROOT_VHOST);
    anyhow::ensure!(
        args.vhost.is_none() || definitions.vhosts.is_empty(),
        "it lists its virtual hosts itself; leave out --vhost"
    );
    check_vhosts(&definitions)?;
    let topology = Topology::carry(&definitions, name, unnamed, report)?;
    let (users, secret) = users::carry(&definitions, name, report);
    note_parameters(&definitions, report);
    report.count("virtual hosts", topology.vhosts.len());
    report.count("users", users.len());

    let vhosts: Vec<_> = topology.vhosts.iter().filter(|name| *name != ROOT_VHOST).collect();
    let mut spec = json!({
        "shards": 3,
        "virtualHosts": vhosts,
        "exchanges": topology.exchanges.values().collect::<Vec<_>>(),
        "policies": topology.policies,
        "users": users,
    });
    spec.as_object_mut().expect("it is one").retain(|_, value| *value != json!([]));
    if spec.to_string().len() > LARGEST_ADDRESS {
        report.differs(
            "the address".into(),
            "it may be too large for Kubernetes; import each virtual host's export under a \
             --name of its own",
        );
    }
    let address = resource("MulticastAddress", name, &spec);
    let queues = topology
        .subscriptions()
        .map(|(name, spec)| resource("DurableSubscription", &name, &json!(spec)));
    let documents: Vec<_> =
        secret.into_iter().chain([address]).chain(queues).map(|it| to_yaml(&it)).collect();
    let yaml = documents.join("---\n");
    Manifest::parse(yaml.as_bytes())
        .and_then(validate::check)
        .context("its manifests would be refused")?;
    Ok(yaml)
}

/// In a file that lists its virtual hosts, any other name is a slip, and would make one more.
fn check_vhosts(all: &Definitions) -> anyhow::Result<()> {
    let sections: [(_, Vec<_>); 5] = [
        ("permissions", all.permissions.iter().map(|it| Some(&it.vhost)).collect()),
        ("policies", all.policies.iter().map(|it| it.vhost.as_ref()).collect()),
        ("exchanges", all.exchanges.iter().map(|it| it.vhost.as_ref()).collect()),
        ("queues", all.queues.iter().map(|it| it.vhost.as_ref()).collect()),
        ("bindings", all.bindings.iter().map(|it| it.vhost.as_ref()).collect()),
    ];
    let is_unlisted = |name: &&String| {
        *name != ROOT_VHOST
            && !all.vhosts.is_empty()
            && all.vhosts.iter().all(|it| it.name != **name)
    };
    for (section, names) in sections {
        if let Some((i, name)) =
            names.into_iter().enumerate().find_map(|(i, name)| Some((i, name.filter(is_unlisted)?)))
        {
            anyhow::bail!(
                "{section}[{i}].vhost is {name:?}, which vhosts lacks; correct it, or add it there"
            );
        }
    }
    Ok(())
}

fn resource(kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": crd::API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn note_parameters(definitions: &Definitions, report: &mut Report) {
    let parameters = definitions.parameters.iter().chain(&definitions.global_parameters);
    for Parameter { name, vhost, component } in parameters.filter(|it| !it.is_internal()) {
        let component = component.as_deref().unwrap_or("global");
        let why = match component {
            "shovel" | "federation-upstream" | "federation-upstream-set" => {
                "there are no shovels and no federation; `topicmesh forward` copies between brokers"
            }
            "operator_policy" => "there is one kind of policy; put its limits in spec.policies",
            "vhost-limits" => "limits are for the whole address, in spec.limits",
            _ => "it configures RabbitMQ or one of its plugins",
        };
        let what = format!("the {} parameter", component.escape_debug());
        report.left_out(report::named(&what, name, vhost.as_deref().unwrap_or(ROOT_VHOST)), why);
    }
}
