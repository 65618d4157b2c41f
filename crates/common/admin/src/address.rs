//! The address as a whole: its shards, its connections, its disk.

use jiff::Timestamp;

use crate::{Count, Page, replies, requests, route};

route!(Post "/login": LogIn => Session);
route!(Post "/logout": LogOut => Count);
route!(Get "/status": GetStatus => AddressStatus);
route!(Get "/vhosts": ListVhosts => Vec<String>);
route!(Get "/connections": ListConnections => Page<Connection>);
route!(Post "/connections/close": CloseConnection => Count);
route!(Post "/compact": Compact => Vec<Compacted>);

requests! {
    /// Trades a password or a ticket for a bearer token.
    pub struct LogIn {
        /// Asks for a token that lasts a minute, to hand to a browser.
        #[serde(default)]
        pub ticket: bool,
    }

    /// Ends the token that it is sent with, on every shard.
    pub struct LogOut {}

    pub struct GetStatus {}

    /// The virtual hosts that the user may enter.
    pub struct ListVhosts {}

    pub struct ListConnections {
        pub after: Option<String>,
        pub limit: Option<usize>,
    }

    /// A queue's administrator may close its consumers' connections.
    pub struct CloseConnection {
        pub id: String,
    }

    /// Has every shard give back the disk that it no longer needs.
    pub struct Compact {}
}

replies! {
    pub struct Session {
        pub token: String,
        pub user: String,
        pub address: String,
    }

    pub struct AddressStatus {
        pub name: String,
        pub namespace: String,
        /// The shard that answered.
        pub served_by: u32,
        pub time: Timestamp,
        /// How many shards store a message before it is confirmed, in the view that is in force.
        pub copies: u32,
        /// Absent until the address is founded.
        pub view: Option<View>,
        #[serde(default)]
        pub user: String,
        /// Otherwise the totals cover only the queues that the user may administer.
        #[serde(default)]
        pub administers_address: bool,
        pub subscriptions: u64,
        /// Over all subscriptions.
        pub backlog: u64,
        pub dead_letters: u64,
        /// Absent unless the address keeps last values.
        pub last_values: Option<u64>,
        /// Messages that are not due yet, over all subscriptions.
        #[serde(default)]
        pub delayed: u64,
        /// What each shard keeps for replay. Absent without retention.
        pub retained_bytes: Option<u64>,
        /// Those that the user may connect to.
        #[serde(default)]
        pub virtual_hosts: Vec<VirtualHost>,
        pub shards: Vec<Shard>,
        /// What is wrong, and what to do about it.
        pub problems: Vec<String>,
    }

    pub struct VirtualHost {
        pub name: String,
        pub subscriptions: u64,
        pub backlog: u64,
        pub dead_letters: u64,
        #[serde(default)]
        pub rights: VhostRights,
    }

    /// What the user may do in a virtual host, with at least some of its names.
    #[derive(Default)]
    pub struct VhostRights {
        pub queues: bool,
        pub last_values: bool,
        pub publish: bool,
        pub publish_to_queues: bool,
    }

    /// The shards that make up the address for now.
    pub struct View {
        pub name: String,
        /// It rises with each change.
        pub epoch: u64,
        pub members: Vec<u32>,
        /// The member that writes queues, exchanges and bindings.
        pub leader: u32,
    }

    pub struct Shard {
        pub ordinal: u32,
        /// Absent if the shard did not answer.
        pub report: Option<ShardReport>,
    }

    /// What a shard says of itself. Totals count from its start.
    pub struct ShardReport {
        /// `starting`, `rebuilding`, `serving`, `draining` or `stopping`.
        pub phase: String,
        pub connections: u64,
        pub disk_used_bytes: u64,
        pub disk_limit_bytes: u64,
        pub published: u64,
        pub delivered: u64,
        pub forwarded_bytes: u64,
        pub peers: Vec<Link>,
        pub problems: Vec<String>,
    }

    /// How a shard sees another.
    pub struct Link {
        pub ordinal: u32,
        pub in_sync: bool,
        /// Whether the forwarder reaches it.
        pub linked: bool,
        /// What it does not have yet.
        pub lag_bytes: u64,
        pub clock_skew_ms: i64,
    }

    pub struct Connection {
        /// The shard's ordinal and a number, as in `1.42`. No restart uses it again.
        pub id: String,
        pub shard: u32,
        pub remote: String,
        pub tls: bool,
        pub opened: Timestamp,
        pub user: Option<String>,
        pub vhost: Option<String>,
        #[serde(default)]
        pub protocol: String,
        #[serde(default)]
        pub heartbeat_seconds: u16,
        pub name: Option<String>,
        pub product: Option<String>,
        /// `opening`, `running`, `blocked` or `closing`.
        pub state: String,
        pub channels: u64,
        pub consumers: u64,
        pub unacked: u64,
        pub unconfirmed: u64,
        pub published: u64,
        pub delivered: u64,
    }

    pub struct Compacted {
        pub shard: u32,
        pub freed_bytes: u64,
        /// Why the shard could not be compacted.
        pub error: Option<String>,
    }
}
