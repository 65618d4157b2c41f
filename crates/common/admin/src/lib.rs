//! The admin routes' requests and replies, and a client for them.
//!
//! Each request type is a [`Route`]. The broker serves them and the command line calls them, so
//! the two cannot disagree. `make generate` writes the console's types from the replies. Names
//! travel as parameters and never in paths, where `.` and `..` would not survive.

mod address;
mod backup;
mod client;
mod dead_letters;
#[cfg(test)]
mod generated;
mod last_values;
mod message;
pub mod rabbitmq;
mod recovery;
mod subscriptions;

use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use address::*;
pub use backup::*;
pub use client::{Client, Connector, Error, Io};
pub use dead_letters::*;
pub use last_values::*;
pub use message::*;
pub use recovery::*;
pub use subscriptions::*;

/// What every route's path starts with.
pub const PREFIX: &str = "/api/v1";
/// Any route takes this in its query string, to name a virtual host other than `/`.
pub const VHOST_PARAMETER: &str = "vhost";
/// The most items in a [`Page`], and the most ids in a request.
pub const MAX_PAGE: usize = 1000;

pub trait Route: Serialize + DeserializeOwned + Send + 'static {
    const METHOD: Method;
    /// After [`PREFIX`].
    const PATH: &'static str;
    type Reply: Serialize + DeserializeOwned + Send;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Changes nothing. The request is the query string.
    Get,
    /// The request is a JSON body.
    Post,
}

macro_rules! route {
    ($method:ident $path:literal: $request:ty => $reply:ty) => {
        impl $crate::Route for $request {
            const METHOD: $crate::Method = $crate::Method::$method;
            const PATH: &'static str = $path;
            type Reply = $reply;
        }
    };
}
pub(crate) use route;

/// Gives requests the derives and the strictness that all share: a misspelt filter is refused,
/// since ignoring it would choose more than was meant.
macro_rules! requests {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $item
    )*};
}
pub(crate) use requests;

/// Gives replies the derives that all share. A later release may add fields.
macro_rules! replies {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(test, derive(ts_rs::TS))]
        #[serde(rename_all = "camelCase")]
        $item
    )*};
}
pub(crate) use replies;

/// Part of a list. It may be short, even empty, and still have a `next`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The `after` for the next page; absent on the last.
    pub next: Option<String>,
}

replies! {
    /// How many things a change applied to.
    pub struct Count {
        pub count: u64,
    }

    /// The body of every reply that is not a success.
    pub struct Failure {
        pub error: String,
        /// How many things a change applied to before it failed, if it applied to any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub count: Option<u64>,
    }
}
