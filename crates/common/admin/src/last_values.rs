//! The last-value cache.

use crate::{Count, Message, Page, replies, requests, route};

route!(Get "/last-values": ListLastValues => Page<LastValue>);
route!(Get "/last-values/show": ShowLastValue => LastValue);
route!(Post "/last-values/remove": RemoveLastValue => Count);
route!(Post "/last-values/flush": FlushLastValues => Count);

requests! {
    /// In the order of their keys.
    pub struct ListLastValues {
        pub prefix: Option<String>,
        pub body_bytes: Option<usize>,
        pub after: Option<String>,
        pub limit: Option<usize>,
    }

    pub struct ShowLastValue {
        pub key: String,
        pub body_bytes: Option<usize>,
    }

    pub struct RemoveLastValue {
        pub key: String,
    }

    pub struct FlushLastValues {}
}

replies! {
    pub struct LastValue {
        pub key: String,
        /// Absent while it is being fetched from another shard.
        pub message: Option<Message>,
    }
}
