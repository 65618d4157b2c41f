//! A new connection waits until its shard has all that was confirmed anywhere. So a publisher that
//! comes from another shard cannot overtake its own earlier messages.

use topicmesh_engine::{ClientEvent, Refusal, Request};

use crate::{Context, Protocol, protocol::UNHEEDED};

/// From the login until it is `Over`, no input is read, so the client's open is not answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CatchUp {
    Due,
    Asked,
    Over,
}

impl CatchUp {
    pub(super) fn ask_if_due<P: Protocol>(&mut self, cx: &mut Context<'_, P>) {
        if *self == Self::Due {
            let request = cx.client.user.authorize(Request::CatchUp).expect("it needs no right");
            cx.shard.request(UNHEEDED, request);
            *self = Self::Asked;
        }
    }

    /// Nothing else can have been asked yet, so any reply is the one awaited.
    pub(super) fn notice(&mut self, event: &ClientEvent) -> Result<(), Refusal> {
        if let (Self::Asked, ClientEvent::Reply { result, .. }) = (*self, event) {
            *self = Self::Over;
            result.as_ref().map_err(Refusal::clone)?;
        }
        Ok(())
    }
}
