//! RabbitMQ's users and permissions as `spec.users`, and the Secret that lets them keep their
//! passwords.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use topicmesh_admin::rabbitmq::{Definitions, Permission, User};
use topicmesh_resources::{
    Credential, PasswordFormat, ROOT_VHOST, SecretKeyRef, UserSpec, VhostRights, names,
};
use topicmesh_subscriptions::{QueueKey, declared_name};

use super::{
    globs,
    report::{Report, named},
};

pub fn carry(
    definitions: &Definitions,
    address: &str,
    report: &mut Report,
) -> (Vec<UserSpec>, Option<Value>) {
    let secret_name = format!("{address}-imported-users");
    let (mut users, mut secrets, mut seen) = (Vec::new(), BTreeMap::new(), BTreeSet::new());
    for user in definitions.users.iter().filter(|user| seen.insert(&user.name)) {
        let what = || named("the user", &user.name, ROOT_VHOST);
        let permissions = definitions.permissions.iter().filter(|it| it.user == user.name);
        if let Some(why) = obstacle(user, address, permissions.clone().next().is_some()) {
            report.left_out(what(), &why);
            continue;
        }
        let key = declared_name("user", &QueueKey::new(ROOT_VHOST, &user.name));
        let password_format = match password(user) {
            Ok((secret, format)) => {
                secrets.insert(key.clone(), secret);
                format
            }
            Err(why) => {
                report.differs(
                    what(),
                    &format!(
                        "{why}, so it cannot log in until you put a password in the Secret \
                         {secret_name}, under the key {key}"
                    ),
                );
                None
            }
        };
        if user.limits.as_object().is_some_and(|limits| !limits.is_empty()) {
            report.left_out(format!("the limits of {}", what()), "a user has none of its own");
        }
        let rights = |permission| rights(definitions, user, permission, report);
        users.push(UserSpec {
            name: user.name.clone(),
            password_secret_ref: SecretKeyRef { name: secret_name.clone(), key },
            password_format,
            publish: Vec::new(),
            subscribe: Vec::new(),
            admin: Vec::new(),
            virtual_hosts: permissions.filter_map(rights).collect(),
        });
    }
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": secret_name},
        "stringData": secrets,
    });
    let secret = (!users.is_empty()).then_some(secret);
    (users, secret)
}

fn obstacle(user: &User, address: &str, has_permissions: bool) -> Option<String> {
    let secret = names::credentials_secret(address);
    Some(match user.name.as_str() {
        "guest" => format!(
            "RabbitMQ keeps it off the network, and here it would be on it; use the login in the \
             Secret {secret}"
        ),
        names::GENERATED_USER | names::FORWARDER_USER => format!(
            "the name is taken; use the login in the Secret {secret}, or rename the user in the \
             file and import again"
        ),
        name if name.chars().count() > 128 => {
            "its name has over 128 characters; shorten it in the file".into()
        }
        _ if !has_permissions => "it has no permission in any virtual host".into(),
        _ => return None,
    })
}

/// What goes in the Secret.
fn password(user: &User) -> Result<(&str, Option<PasswordFormat>), &'static str> {
    let Some(hash) = user.password_hash.as_deref().filter(|hash| !hash.is_empty()) else {
        return user
            .password
            .as_deref()
            .map(|password| (password, None))
            .ok_or("it has no password");
    };
    let format = match user.hashing_algorithm.as_deref() {
        None | Some("rabbit_password_hashing_sha256") => Some(PasswordFormat::RabbitMQSha256),
        Some("rabbit_password_hashing_sha512") => Some(PasswordFormat::RabbitMQSha512),
        Some(_) => return Err("its password is hashed with neither SHA-256 nor SHA-512"),
    };
    Credential::read(hash.as_bytes(), format)
        .map(|_| (hash, format))
        .ok_or("its password_hash is not one of its hashing_algorithm")
}

fn rights(
    definitions: &Definitions,
    user: &User,
    permission: &Permission,
    report: &mut Report,
) -> Option<VhostRights> {
    let Permission { vhost, configure, write, read, .. } = permission;
    let what = |thing: &str| named(&format!("{thing} of the user"), &user.name, vhost);
    if vhost.contains('*') {
        report.left_out(
            what("the permissions"),
            "here a * in that name would also match other virtual hosts; write the rights in \
             spec.users",
        );
        return None;
    }
    let mut convert = |name: &str, regex: &str, right: &str| {
        if globs::has_lone_dot(regex) {
            report.differs(
                what(&format!("the {name} permission")),
                &format!(
                    "in {regex} a lone . now matches only a dot; add any other names to its \
                     `{right}`"
                ),
            );
        }
        globs::from_regex(regex).unwrap_or_else(|| {
            let why =
                format!("patterns with * cannot say {regex}; write its `{right}` in spec.users");
            report.left_out(what(&format!("the {name} permission")), &why);
            Vec::new()
        })
    };
    let (publish, subscribe) =
        (convert("write", write, "publish"), convert("read", read, "subscribe"));
    let configured = convert("configure", configure, "admin");
    // To administer a queue is also to read it.
    let reads_all = subscribe == ["*"];
    let admin: Vec<_> = match configured == ["*"] {
        true => subscribe.clone(),
        false => {
            configured.iter().filter(|it| reads_all || subscribe.contains(it)).cloned().collect()
        }
    };
    if !reads_all && configured.iter().any(|it| !subscribe.contains(it)) {
        report.left_out(
            what("the configure permission beyond the read permission"),
            "to declare a queue takes `subscribe`, which also lets it read; add that if it \
             declares queues that it only publishes to",
        );
    }
    if !reads_all && (user.has_tag("monitoring") || user.has_tag("administrator")) {
        report.left_out(
            what("the tag"),
            "the management API shows only the queues that it has `subscribe` on",
        );
    }
    if !subscribe.is_empty() && !reads_all {
        report.differs(
            what("the read permission"),
            "it limits the queues, but these may be bound to any exchange of the virtual host",
        );
    }
    if subscribe.iter().any(|it| admin != ["*"] && !admin.contains(it)) {
        report.differs(
            what("the read permission"),
            "who may read a queue may also declare and delete it, unless it is in a manifest",
        );
    }
    if admin == ["*"] && !user.has_tag("administrator") {
        let more = if vhost == ROOT_VHOST { ", and administer the address" } else { "" };
        report.differs(
            what("the configure permission"),
            &format!("with `admin: ['*']` it may also set policies{more}"),
        );
    }
    if definitions.topic_permissions.iter().any(|it| it.user == user.name && it.vhost == *vhost) {
        report.differs(
            what("the topic permissions"),
            "rights go by exchange, so it may use every routing key; narrow its rights, or \
             give it an exchange of its own",
        );
    }
    Some(VhostRights { name: vhost.clone(), publish, subscribe, admin })
}
