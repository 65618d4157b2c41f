//! Why a pass over an address stopped. The text goes into the address's status.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{kind} {name} already exists and does not belong to this address; \
         remove it, or give the address another name"
    )]
    NameTaken { kind: String, name: String },
    #[error(
        "PersistentVolumeClaim {claim} already exists and does not belong to this address; give \
         the address another name, or, if the volume holds this address's data, label the claim {label}"
    )]
    ClaimTaken { claim: String, label: String },
    #[error("{0}")]
    InvalidSpec(String),
    /// Something changed since it was read. The next pass starts from the new state.
    #[error("an object changed while it was being written")]
    Outdated,
    #[error("Kubernetes refused: {0}")]
    Refused(String),
    #[error("cannot reach Kubernetes: {0}")]
    Unreachable(Box<kube::Error>),
    #[error("Kubernetes sent an object that cannot be read: {0}")]
    Unreadable(#[from] serde_json::Error),
    #[error("cannot make a secret: {0:#}")]
    Secret(anyhow::Error),
}

impl Error {
    /// For conditions, Events and metric labels.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NameTaken { .. } | Self::ClaimTaken { .. } => "NameTaken",
            Self::InvalidSpec(_) => "InvalidSpec",
            Self::Outdated => "Outdated",
            Self::Refused(_) => "Refused",
            Self::Unreachable(_) | Self::Unreadable(_) => "KubernetesError",
            Self::Secret(_) => "SecretError",
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if [404, 409].contains(&status.code) => Self::Outdated,
            kube::Error::Api(status) => Self::Refused(status.message),
            other => Self::Unreachable(Box::new(other)),
        }
    }
}
