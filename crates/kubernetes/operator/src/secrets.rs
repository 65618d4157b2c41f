//! An address's two Secrets: one for its applications, and one for its shards.
//!
//! Their contents are random, so each pass starts from what is stored and keeps what is still good.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, SystemTime},
};

use anyhow::anyhow;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::Serialize;
use topicmesh_resources::{
    Credential, MulticastAddress, User, Users,
    names::{self, GENERATED_USER},
};

use crate::{
    cluster::{Fingerprint, fingerprint},
    desired,
    pki::{Authority, Pair, Usage},
};

/// Spring Boot decodes nothing in a URI, so no more is escaped than must be.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A Secret's data.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Data(BTreeMap<String, ByteString>);

pub struct Inputs {
    pub address: MulticastAddress,
    pub authority: Authority,
    pub certificate_lifetime: Duration,
    pub credentials: Data,
    pub internal: Data,
    /// Each of [`referenced`], empty if it does not exist.
    pub referenced: BTreeMap<String, Data>,
    /// Hashes and passwords that are known to go together. Checking anew is slow by design.
    pub verified: HashSet<Fingerprint>,
}

pub struct Secrets {
    pub credentials: Data,
    pub internal: Data,
    pub verified: HashSet<Fingerprint>,
    pub renew_in: Duration,
    /// What the user must mend. It holds up nothing else.
    pub problem: Option<String>,
}

/// The names of the user's Secrets that an address reads.
pub fn referenced(address: &MulticastAddress) -> HashSet<String> {
    let passwords = address.spec.users.iter().map(|user| &user.password_secret_ref.name);
    passwords.chain(&address.spec.tls.secret_name).cloned().collect()
}

/// May hash passwords, so call it off the runtime.
pub fn renew(inputs: &Inputs, now: SystemTime) -> anyhow::Result<Secrets> {
    let mut secrets = Secrets {
        credentials: Data::default(),
        internal: Data::default(),
        verified: HashSet::new(),
        renew_in: Duration::MAX,
        problem: None,
    };
    let password = keep_or_generate(inputs.credentials.get("password"))?;
    secrets.internal.set("token", keep_or_generate(inputs.internal.get("token"))?);
    let settle_time = inputs.address.spec.service.settle_time();
    secrets.internal.set(names::SETTLE_FILE, settle_time.as_secs().to_string());
    secrets.add_users(inputs, &password)?;
    secrets.add_certificates(inputs, now)?;
    secrets.add_credentials(&inputs.address, &password);
    Ok(secrets)
}

impl Secrets {
    /// A user whose password is missing cannot log in: deleting the Secret revokes it.
    fn add_users(&mut self, inputs: &Inputs, admin_password: &[u8]) -> anyhow::Result<()> {
        let stored = inputs.internal.get(Users::FILE_NAME).map(Users::from_json);
        let stored = stored.and_then(Result::ok).unwrap_or_default();
        // Brokers disconnect a user whose hash changes, so a hash lasts as long as its password.
        let mut user = |name: &str, credential: &Credential| {
            let [prefix, secret] = credential.parts();
            let pairing =
                |user: &User| fingerprint(&[user.password_hash.as_bytes(), prefix, secret]);
            let fits =
                |user: &&User| inputs.verified.contains(&pairing(user)) || user.has(credential);
            let user = stored.get(name).filter(fits).cloned();
            let user = user.map_or_else(|| User::new(name, credential), Ok)?;
            self.verified.insert(pairing(&user));
            anyhow::Ok(user)
        };
        let mut users =
            vec![user(GENERATED_USER, &Credential::password(admin_password))?.with_all_rights()];
        for spec in &inputs.address.spec.users {
            let source = &spec.password_secret_ref;
            let secret = inputs.referenced.get(&source.name).and_then(|data| data.get(&source.key));
            match secret.map(|secret| Credential::read(secret, spec.password_format)) {
                Some(Some(credential)) => {
                    users.push(user(&spec.name, &credential)?.with_rights_of(spec))
                }
                Some(None) => {
                    self.problem = Some(format!(
                        "user {:?} cannot log in, since the key {} of the Secret {} is not in its \
                         passwordFormat; for a plain password, remove that field",
                        spec.name, source.key, source.name
                    ));
                }
                None => {
                    self.problem = Some(format!(
                        "user {:?} cannot log in until the Secret {} exists and has the key {}",
                        spec.name, source.name, source.key
                    ));
                }
            }
        }
        self.internal.set(Users::FILE_NAME, Users::new(users).to_json());
        Ok(())
    }

    fn add_certificates(&mut self, inputs: &Inputs, now: SystemTime) -> anyhow::Result<()> {
        let Inputs { address, authority, certificate_lifetime, .. } = inputs;
        let mut issue = |prefix: &str, names: &[String], usage: Usage| {
            let stored = inputs.internal.pair(prefix);
            let (pair, renew_in) =
                authority.keep_or_issue(stored, names, usage, *certificate_lifetime, now)?;
            self.renew_in = self.renew_in.min(renew_in);
            anyhow::Ok(pair)
        };
        let identity = names::shard_identity(address.namespace_or_default(), address.name());
        self.internal.set_pair("shard", &issue("shard", &[identity], Usage::ServerAndClient)?);
        self.internal.set("ca.crt", &authority.trusted);

        let mut own = || {
            let pair = issue("clients", &desired::dns_names(address), Usage::Server)?;
            anyhow::Ok((pair, Some(authority.trusted.as_bytes())))
        };
        let users_secret = address.spec.tls.secret_name.as_ref();
        let supplied = users_secret.and_then(|name| inputs.referenced.get(name));
        let (pair, ca) = match (users_secret, supplied.and_then(|data| data.pair("tls"))) {
            (None, _) => own()?,
            (Some(_), Some(pair)) if pair.can_serve() => {
                (pair, supplied.and_then(|d| d.get("ca.crt")))
            }
            (Some(name), _) => {
                self.problem = Some(format!(
                    "the Secret {name} needs a tls.crt and its tls.key; until then the shards keep \
                     the certificate they have"
                ));
                let before = inputs.internal.pair("clients");
                before.map_or_else(own, |pair| Ok((pair, inputs.credentials.get("ca.crt"))))?
            }
        };
        self.internal.set_pair("clients", &pair);
        if let Some(ca) = ca {
            self.credentials.set("ca.crt", ca);
        }
        Ok(())
    }

    fn add_credentials(&mut self, address: &MulticastAddress, password: &[u8]) {
        let (scheme, host, port) = desired::endpoint(address);
        let (user, escaped) = (GENERATED_USER, percent_encode(password, ESCAPED));
        // Without a path every client means `/`. Spring Boot would take `%2F` for the name itself.
        self.credentials.set("uri", format!("{scheme}://{user}:{escaped}@{host}:{port}"));
        // Qpid JMS refuses a login before the host.
        self.credentials.set(
            "jmsUri",
            format!("{scheme}://{host}:{port}?jms.username={user}&jms.password={escaped}"),
        );
        let (http, http_port) = desired::management_endpoint(address);
        self.credentials.set("httpUri", format!("{http}://{user}:{escaped}@{host}:{http_port}"));
        self.credentials.set("username", GENERATED_USER);
        self.credentials.set("password", password);
        self.credentials.set("host", host);
        self.credentials.set("port", port.to_string());
    }
}

impl Data {
    pub fn of(secret: Option<Secret>) -> Self {
        Self(secret.and_then(|secret| secret.data).unwrap_or_default())
    }

    pub fn set(&mut self, key: &str, value: impl AsRef<[u8]>) {
        self.0.insert(key.to_owned(), ByteString(value.as_ref().to_vec()));
    }

    /// `<prefix>.crt` and `<prefix>.key`.
    pub fn pair(&self, prefix: &str) -> Option<Pair> {
        let text = |suffix| self.text(&format!("{prefix}.{suffix}"));
        Some(Pair { certificate: text("crt")?, key: text("key")? })
    }

    pub fn text(&self, key: &str) -> Option<String> {
        String::from_utf8(self.get(key)?.to_vec()).ok()
    }

    pub fn set_pair(&mut self, prefix: &str, pair: &Pair) {
        self.set(&format!("{prefix}.crt"), &pair.certificate);
        self.set(&format!("{prefix}.key"), &pair.key);
    }

    /// An empty value counts as absent: it is never a password.
    fn get(&self, key: &str) -> Option<&[u8]> {
        self.0.get(key).map(|value| &value.0[..]).filter(|value| !value.is_empty())
    }
}

fn keep_or_generate(stored: Option<&[u8]>) -> anyhow::Result<Vec<u8>> {
    if let Some(stored) = stored {
        return Ok(stored.to_vec());
    }
    let mut random = [0; 20];
    getrandom::fill(&mut random).map_err(|error| anyhow!("no random numbers: {error}"))?;
    Ok(random.iter().flat_map(|byte| format!("{byte:02x}").into_bytes()).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn inputs(spec: serde_json::Value) -> Inputs {
        Inputs {
            address: MulticastAddress::new("prices", serde_json::from_value(spec).unwrap()),
            authority: Authority::keep_or_renew(None, SystemTime::now()).unwrap(),
            certificate_lifetime: Duration::from_hours(24),
            credentials: Data::default(),
            internal: Data::default(),
            referenced: BTreeMap::new(),
            verified: HashSet::new(),
        }
    }

    /// One pass, as after a restart of the operator. Returns the problem.
    fn pass(inputs: &mut Inputs) -> Option<String> {
        let secrets = renew(inputs, SystemTime::now()).unwrap();
        (inputs.credentials, inputs.internal) = (secrets.credentials, secrets.internal);
        secrets.problem
    }

    fn users(inputs: &Inputs) -> Users {
        Users::from_json(inputs.internal.get(Users::FILE_NAME).unwrap()).unwrap()
    }

    #[test]
    fn a_second_pass_changes_nothing_and_an_edited_password_is_followed() {
        let mut inputs = inputs(json!({}));
        pass(&mut inputs);
        let first = (inputs.credentials.clone(), inputs.internal.clone());
        pass(&mut inputs);
        assert!((inputs.credentials.clone(), inputs.internal.clone()) == first);

        inputs.credentials.set("password", "a/b@c");
        pass(&mut inputs);
        let uri = b"amqp://admin:a%2Fb%40c@prices.default.svc:5672";
        assert_eq!(inputs.credentials.get("uri").unwrap(), uri);
        assert!(users(&inputs).authenticate("admin", b"a/b@c").is_some());
    }

    #[test]
    fn a_user_exists_only_while_the_password_does() {
        let mut inputs =
            inputs(json!({"users": [{"name": "ada", "passwordSecretRef": {"name": "s"}}]}));
        for (password, may_log_in) in [("", false), ("secret", true), ("", false)] {
            inputs.referenced.entry("s".into()).or_default().set("password", password);
            assert_eq!(pass(&mut inputs).is_none(), may_log_in);
            assert_eq!(users(&inputs).get("ada").is_some(), may_log_in);
        }
    }

    #[test]
    fn a_broken_certificate_of_the_users_never_reaches_the_shards() {
        let mut inputs = inputs(json!({"tls": {"secretName": "s"}}));
        let good = Authority::keep_or_renew(None, SystemTime::now()).unwrap().signer;
        let broken = Pair { key: inputs.authority.signer.key.clone(), ..good.clone() };
        for (supplied, is_accepted) in [(&good, true), (&broken, false)] {
            inputs.referenced.entry("s".into()).or_default().set_pair("tls", supplied);
            assert_eq!(pass(&mut inputs).is_none(), is_accepted);
            assert!(inputs.internal.pair("clients").unwrap() == good);
        }
    }
}
