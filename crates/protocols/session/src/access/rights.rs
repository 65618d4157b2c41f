//! What a user may do.

/// The rights of one logged-in user.
pub trait Rights: Send + Sync {
    /// In the virtual host of this name.
    fn allows(&self, vhost: &str, action: Action<'_>) -> bool;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<'a> {
    /// Connecting to the virtual host, and knowing of it.
    Enter,
    /// Asked for the routing key and for each `CC` and `BCC` key, but not for an answer to a direct
    /// reply-to. Also asked for a dead-letter or alternate exchange, since naming one publishes to
    /// it; the key is then `#` unless it is known.
    Publish { exchange: &'a str, routing_key: &'a str },
    /// Binding or unbinding with this source. The key may hold wildcards.
    Bind { exchange: &'a str, key: &'a str },
    /// Declaring, binding, consuming, purging or deleting. Not asked for a passive declare, nor for
    /// the connection's own exclusive queues with generated names.
    UseQueue { queue: &'a str },
    /// Deleting a queue that somebody applied as a `DurableSubscription`, and all that the admin
    /// routes do with a queue.
    AdministerQueue { queue: &'a str },
    /// Ordinary publishers and subscribers do this when they start.
    DeclareExchange { exchange: &'a str },
    /// Deleting an exchange, or binding it to another as the destination.
    AlterExchange { exchange: &'a str },
    /// Policies, which reach every queue, and making or deleting the virtual host.
    AdministerVhost,
    /// The virtual host's last values.
    AdministerLastValues,
    /// What belongs to no one virtual host: connections and the disk.
    AdministerAddress,
}

/// Allows everything.
#[derive(Clone, Copy, Debug)]
pub struct AllRights;

impl Rights for AllRights {
    fn allows(&self, _: &str, _: Action<'_>) -> bool {
        true
    }
}

impl Action<'_> {
    /// What a refusal says was attempted.
    pub(super) fn describe(self) -> String {
        match self {
            Self::Publish { exchange, routing_key } => {
                format!("publishing to exchange '{exchange}' with routing key '{routing_key}'")
            }
            Self::Bind { exchange, key } => {
                format!("binding to exchange '{exchange}' with key '{key}'")
            }
            Self::UseQueue { queue } => format!("access to queue '{queue}'"),
            Self::AdministerQueue { queue } => format!("administering queue '{queue}'"),
            Self::DeclareExchange { exchange } => format!("declaring exchange '{exchange}'"),
            Self::AlterExchange { exchange } => format!("changing exchange '{exchange}'"),
            Self::Enter => "access".to_owned(),
            Self::AdministerVhost => "administering everything".to_owned(),
            Self::AdministerLastValues => "administering the last values".to_owned(),
            Self::AdministerAddress => "administering the address".to_owned(),
        }
    }
}
