//! A source or a target, which start with the same fields.

use topicmesh_engine::{QueueDeclaration, Request};
use topicmesh_session::REPLY_QUEUE_PREFIX;

use crate::{
    address::{self, Hint, Node},
    context::Context,
    error::Error,
    wire::{Composite, Encode, Malformed, Raw, code},
};

const ADDRESS: usize = 0;
const DURABLE: usize = 1;
const EXPIRY_POLICY: usize = 2;
const DYNAMIC: usize = 4;
const DISTRIBUTION_MODE: usize = 6;
const FILTER: usize = 7;
const DEFAULT_OUTCOME: usize = 8;

pub(super) struct Terminus<'a> {
    descriptor: u64,
    fields: [Raw<'a>; 11],
}

impl<'a> Terminus<'a> {
    /// `descriptor` says which of the two is expected. A null one has no fields.
    pub(super) fn decode(raw: Raw<'a>, descriptor: u64) -> Result<Self, Malformed> {
        let list = match raw.described() {
            Some((found, list)) if found == descriptor => list,
            _ if raw.is_null() => raw,
            _ => return Err(Malformed::Expected("a source and a target")),
        };
        Ok(Self { descriptor, fields: list.fields()? })
    }

    /// `None` if there is no address.
    pub(super) fn node(&self, cx: &Context<'_>) -> Result<Option<Node>, Error> {
        let hint = match (self.can("topic"), self.can("queue")) {
            (true, _) => Hint::Topic,
            (_, true) => Hint::Queue,
            _ => Hint::None,
        };
        let address = self.fields[ADDRESS].text().filter(|address| !address.is_empty());
        let has_queue = |name: &str| cx.shard.declaration(name).is_some();
        address
            .map(|address| Node::resolve(address, hint, &cx.client.settings.address, has_queue))
            .transpose()
    }

    pub(super) fn is_management(&self) -> bool {
        self.fields[ADDRESS].text() == Some("/management")
    }

    pub(super) fn is_dynamic(&self) -> bool {
        self.fields[DYNAMIC].is_true()
    }

    pub(super) fn is_durable(&self) -> bool {
        self.fields[DURABLE].unsigned() > Some(0) || self.fields[EXPIRY_POLICY].has("never")
    }

    pub(super) fn can(&self, capability: &str) -> bool {
        self.fields[self.len() - 1].has(capability)
    }

    /// Whether a source asks for copies, and for the messages to stay.
    pub(super) fn wants_copies(&self) -> bool {
        self.fields[DISTRIBUTION_MODE].has("copy")
    }

    /// Only a source has these.
    pub(super) fn filters(&self) -> Raw<'a> {
        self.fields[FILTER]
    }

    /// Only a source has one.
    pub(super) fn default_outcome(&self) -> Raw<'a> {
        self.fields[DEFAULT_OUTCOME]
    }

    /// Encodes the terminus for our answer, with the address that we have made up and only the filters that we apply.
    pub(super) fn grant(&self, address: Option<&str>, filters: &dyn Encode) -> Vec<u8> {
        let mut fields = self.fields.each_ref().map(|field| field as &dyn Encode);
        fields[FILTER] = filters;
        if address.is_some() {
            fields[ADDRESS] = &address;
        }
        Composite(self.descriptor, &fields[..self.len()]).to_bytes()
    }

    fn len(&self) -> usize {
        if self.descriptor == code::SOURCE { 11 } else { 7 }
    }
}

/// A dynamic node: its queue, its address, and the request that makes it. The name is that of a
/// direct reply-to queue, so whoever is given it may send to it.
pub(super) fn dynamic_queue(cx: &mut Context<'_>) -> (String, String, Request) {
    let name = cx.client.user.names.next(REPLY_QUEUE_PREFIX);
    (name.clone(), address::of_queue(&name), exclusive_queue(name))
}

pub(super) fn exclusive_queue(name: String) -> Request {
    Request::DeclareQueue(QueueDeclaration { name, exclusive: true, ..Default::default() })
}
