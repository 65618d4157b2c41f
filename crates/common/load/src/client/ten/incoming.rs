//! What the broker's frames do to a [`Link`].

use std::ops::Range;

use super::{
    FRAME_MAX_BYTES, GREETING, Link, SASL_GREETING,
    wire::{self, Value},
};
use crate::client::{Delivery, Error, Event};

enum Step {
    Performative(u8),
    /// A whole message: in this part of the input, or else pieced together.
    Message(Option<Range<usize>>),
}

impl Link {
    /// The next event among the bytes already read.
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>, Error> {
        loop {
            if let Some(tag) = self.outcomes.0.next() {
                return Ok(Some(Event::Confirm { tag, multiple: false, stored: self.outcomes.1 }));
            }
            match self.step()? {
                None => return Ok(None),
                Some(Step::Performative(wire::DETACH)) => return Ok(Some(Event::ConsumerStopped)),
                Some(Step::Performative(_)) => {}
                Some(Step::Message(range)) => {
                    let bytes = range.map_or(&self.message[..], |range| &self.input.buffer[range]);
                    return delivery(self.delivery_id, bytes).map(|d| Some(Event::Delivery(d)));
                }
            }
        }
    }

    pub(super) async fn expect(&mut self, performative: u8) -> Result<(), Error> {
        loop {
            match self.step()? {
                Some(Step::Performative(got)) if got == performative => return Ok(()),
                Some(_) => {}
                None => self.transfer().await?,
            }
        }
    }

    /// Applies the next frame.
    fn step(&mut self) -> Result<Option<Step>, Error> {
        let Some(frame) = self.next_frame()? else { return Ok(None) };
        let mut payload = &self.input.buffer[frame.clone()];
        let performative = Value::take(&mut payload)?;
        let required = |value: Value| value.uint().ok_or(wire::Malformed);
        match performative.descriptor {
            wire::TRANSFER => {
                let [_, id, _, _, _, more] = performative.fields()?;
                self.frames_received = self.frames_received.wrapping_add(1);
                // Only a delivery's first frame has to carry its id.
                if !std::mem::replace(&mut self.in_delivery, more.is_true()) {
                    self.delivery_id = required(id)?;
                    self.delivery_count = self.delivery_count.wrapping_add(1);
                    self.message.clear();
                }
                let whole = self.message.is_empty() && !self.in_delivery;
                if !whole {
                    self.message.extend_from_slice(payload);
                }
                if !self.in_delivery {
                    self.first_unaccepted.get_or_insert(self.delivery_id);
                    let range = frame.end - payload.len()..frame.end;
                    return Ok(Some(Step::Message(whole.then_some(range))));
                }
            }
            wire::DISPOSITION => {
                let [by_receiver, first, last, _, state] = performative.fields()?;
                let (first, sent) = (required(first)?, self.sent);
                // An id is the low half of a tag, less one.
                let tag = |id: u32| sent.saturating_sub((sent as u32).wrapping_sub(id).into()) + 1;
                if by_receiver.is_true() {
                    let tags = tag(first)..tag(last.uint().unwrap_or(first)) + 1;
                    self.outcomes = (tags, state.descriptor == wire::ACCEPTED);
                }
            }
            wire::FLOW => {
                let [next_frame, window, _, _, _, count, credit] = performative.fields()?;
                let limit = |from: Value, more: u32| from.uint().unwrap_or(0).wrapping_add(more);
                self.frames_allowed = limit(next_frame, required(window)?);
                if let Some(credit) = credit.uint() {
                    self.deliveries_allowed = limit(count, credit);
                }
            }
            wire::SASL_OUTCOME if performative.fields::<1>()?[0].uint() != Some(0) => {
                return Err(Error::Condition("that the user name or password is wrong".to_owned()));
            }
            wire::OPEN => match performative.fields::<3>()?[2].uint() {
                Some(..512) => return Err(Error::Protocol("a frame size below the minimum")),
                Some(bytes) => self.frame_max_bytes = FRAME_MAX_BYTES.min(bytes as usize),
                None => {}
            },
            wire::BEGIN => {
                let [_, next_frame, window] = performative.fields()?;
                (self.frames_received, self.frames_allowed) =
                    (required(next_frame)?, required(window)?);
            }
            wire::ATTACH => {
                let [_, _, is_receiver, .., count] = performative.fields::<10>()?;
                if !is_receiver.is_true() {
                    self.delivery_count = count.uint().unwrap_or(0);
                }
            }
            wire::DETACH | wire::END | wire::CLOSE => {
                let fields = performative.fields::<3>()?;
                if let Some(error) = fields.iter().find(|field| field.descriptor == wire::ERROR) {
                    let words = error.fields::<2>()?.map(|v| String::from_utf8_lossy(v.bytes));
                    return Err(Error::Condition(words.join(" ")));
                } else if !self.leaving {
                    return Err(Error::Closed);
                }
            }
            _ => {}
        }
        Ok(Some(Step::Performative(performative.descriptor)))
    }

    /// The body of the next frame that has one.
    fn next_frame(&mut self) -> Result<Option<Range<usize>>, Error> {
        loop {
            let unread = &self.input.buffer[self.input.unread.clone()];
            let Some(prefix) = unread.get(..wire::FRAME_PREFIX_BYTES) else { return Ok(None) };
            let (size, offset) = match prefix {
                GREETING | SASL_GREETING => (prefix.len(), prefix.len()),
                _ => (wire::number(&prefix[..4]) as usize, usize::from(prefix[4]) * 4),
            };
            if size > FRAME_MAX_BYTES || !(prefix.len()..=size).contains(&offset) {
                return Err(Error::Protocol("something other than an AMQP 1.0 frame"));
            }
            if unread.len() < size {
                return Ok(None);
            }
            let start = self.input.unread.start;
            self.input.unread.start += size;
            if offset < size {
                return Ok(Some(start + offset..start + size));
            }
        }
    }
}

/// A message with no data section gets an empty body, which the checker counts as garbled.
fn delivery(id: u32, mut sections: &[u8]) -> Result<Delivery<'_>, Error> {
    let mut delivery = Delivery { tag: id.into(), redelivered: false, body: &[] };
    while !sections.is_empty() {
        let section = Value::take(&mut sections)?;
        match section.descriptor {
            wire::HEADER => {
                let [_, _, _, first_acquirer, failures] = section.fields()?;
                delivery.redelivered = !first_acquirer.is_true() || failures.uint() > Some(0);
            }
            wire::DATA => delivery.body = section.bytes,
            _ => {}
        }
    }
    Ok(delivery)
}
