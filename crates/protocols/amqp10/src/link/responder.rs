//! The link on which we send the responses to a session's management requests.

use bytes::Bytes;

use crate::{
    context::{Context, Place},
    window::{LinkFlow, Window},
    wire::Flow,
};

pub(super) struct Responder {
    place: Place,
    delivery_count: u32,
    credit: u32,
}

impl Responder {
    pub(super) fn new(place: Place) -> Self {
        Self { place, delivery_count: 0, credit: 0 }
    }

    pub(super) fn flow(&mut self, flow: &Flow, window: &mut Window, cx: &mut Context<'_>) {
        self.credit = flow.credit_after(self.delivery_count).unwrap_or(self.credit);
        self.respond(window, cx);
        if flow.drain {
            self.delivery_count =
                self.delivery_count.wrapping_add(std::mem::take(&mut self.credit));
        }
        if flow.drain || flow.echo {
            let Self { place: Place { handle, .. }, delivery_count, credit } = *self;
            window.send_flow(
                Some(LinkFlow { handle, delivery_count, credit, drain: flow.drain }),
                cx.out,
            );
        }
    }

    pub(super) fn respond(&mut self, window: &mut Window, cx: &mut Context<'_>) {
        while self.credit > 0
            && window.has_room()
            && let Some(response) = cx.shared.responses.take(self.place.channel)
        {
            (self.delivery_count, self.credit) =
                (self.delivery_count.wrapping_add(1), self.credit - 1);
            window.send(self.place.handle, true, [&response, &[]], Bytes::new, cx.out);
        }
    }
}
