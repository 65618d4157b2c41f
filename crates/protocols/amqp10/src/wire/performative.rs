//! What a frame says. Fields that make no difference to us are left out.

use topicmesh_engine::Outcome;

use super::{Malformed, Raw, code};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Performative<'a> {
    SaslInit { mechanism: &'a str, response: Option<&'a [u8]> },
    SaslResponse(&'a [u8]),
    Open(Open<'a>),
    Begin { next_outgoing_id: u32, incoming_window: u32 },
    Attach(Attach<'a>),
    Flow(Flow),
    Transfer(Transfer<'a>),
    Disposition(Disposition<'a>),
    Detach { handle: u32, closed: bool },
    End,
    Close,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Open<'a> {
    pub(crate) container: &'a str,
    pub(crate) hostname: Option<&'a str>,
    pub(crate) max_frame_bytes: u32,
    pub(crate) idle_ms: u32,
    pub(crate) properties: Raw<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Attach<'a> {
    pub(crate) name: &'a str,
    pub(crate) handle: u32,
    /// The client's role.
    pub(crate) receives: bool,
    pub(crate) sender_mode: u8,
    pub(crate) receiver_mode: u8,
    pub(crate) source: Raw<'a>,
    pub(crate) target: Raw<'a>,
    pub(crate) delivery_count: u32,
    /// 0 for no limit.
    pub(crate) max_message_bytes: u64,
    pub(crate) desired: Raw<'a>,
    pub(crate) properties: Raw<'a>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Flow {
    pub(crate) next_incoming_id: u32,
    pub(crate) incoming_window: u32,
    pub(crate) handle: Option<u32>,
    pub(crate) delivery_count: Option<u32>,
    pub(crate) credit: Option<u32>,
    pub(crate) drain: bool,
    pub(crate) echo: bool,
    /// It asks for transactional acquisition.
    pub(crate) is_transactional: bool,
}

impl Flow {
    /// What is left of a receiver's credit, once we have sent so many.
    pub(crate) fn credit_after(&self, delivery_count: u32) -> Option<u32> {
        let in_flight = delivery_count.wrapping_sub(self.delivery_count.unwrap_or(0));
        Some(self.credit?.saturating_sub(in_flight))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer<'a> {
    pub(crate) handle: u32,
    pub(crate) delivery_id: Option<u32>,
    pub(crate) format: u32,
    pub(crate) settled: bool,
    pub(crate) more: bool,
    pub(crate) transaction: Option<&'a [u8]>,
    pub(crate) aborted: bool,
    pub(crate) payload: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Disposition<'a> {
    /// The client's role.
    pub(crate) receives: bool,
    pub(crate) first: u32,
    pub(crate) last: u32,
    pub(crate) settled: bool,
    pub(crate) state: State<'a>,
}

/// A delivery's state.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct State<'a> {
    pub(crate) transaction: Option<&'a [u8]>,
    pub(crate) outcome: Option<Outcome>,
}

impl<'a> Performative<'a> {
    #[inline]
    pub(crate) fn decode(mut body: &'a [u8]) -> Result<Self, Malformed> {
        const UNKNOWN: Malformed = Malformed::Expected("a performative");
        let (descriptor, list) = Raw::read_described(&mut body)?.ok_or(UNKNOWN)?;
        Ok(match descriptor {
            code::TRANSFER => Self::Transfer(Transfer::decode(list, body)?),
            code::DISPOSITION => {
                let [role, first, last, settled, state] = list.fields()?;
                let first = need(first.uint(), "the first delivery of a disposition")?;
                Self::Disposition(Disposition {
                    receives: role.is_true(),
                    first,
                    last: last.uint().unwrap_or(first),
                    settled: settled.is_true(),
                    state: State::decode(state)?,
                })
            }
            code::FLOW => Self::Flow(Flow::decode(list)?),
            code::ATTACH => Self::Attach(Attach::decode(list)?),
            code::DETACH => {
                let [handle, closed] = list.fields()?;
                Self::Detach { handle: need(handle.uint(), "a handle")?, closed: closed.is_true() }
            }
            code::BEGIN => {
                let [_, next, window] = list.fields()?;
                Self::Begin {
                    next_outgoing_id: need(next.uint(), "a next-outgoing-id")?,
                    incoming_window: need(window.uint(), "an incoming-window")?,
                }
            }
            code::OPEN => {
                let [container, hostname, frame, _, idle, _, _, _, _, properties] =
                    list.fields()?;
                Self::Open(Open {
                    container: container.text().unwrap_or_default(),
                    hostname: hostname.text(),
                    max_frame_bytes: frame.uint().unwrap_or(u32::MAX),
                    idle_ms: idle.uint().unwrap_or(0),
                    properties,
                })
            }
            code::END => Self::End,
            code::CLOSE => Self::Close,
            code::SASL_INIT => {
                let [mechanism, response] = list.fields()?;
                let mechanism = need(mechanism.text(), "a SASL mechanism")?;
                Self::SaslInit { mechanism, response: response.binary() }
            }
            code::SASL_RESPONSE => {
                let [response] = list.fields()?;
                Self::SaslResponse(need(response.binary(), "a SASL response")?)
            }
            _ => return Err(UNKNOWN),
        })
    }
}

impl<'a> Attach<'a> {
    fn decode(list: Raw<'a>) -> Result<Self, Malformed> {
        let [name, handle, role, sender, receiver, source, target, rest @ ..] =
            list.fields::<14>()?;
        let [_, _, count, size, _, desired, properties] = rest;
        Ok(Self {
            name: need(name.text(), "a link name")?,
            handle: need(handle.uint(), "a handle")?,
            receives: role.is_true(),
            sender_mode: sender.unsigned().unwrap_or(2).min(2) as u8,
            receiver_mode: receiver.unsigned().unwrap_or(0).min(1) as u8,
            source,
            target,
            delivery_count: count.uint().unwrap_or(0),
            max_message_bytes: size.unsigned().unwrap_or(0),
            desired,
            properties,
        })
    }
}

impl Flow {
    fn decode(list: Raw<'_>) -> Result<Self, Malformed> {
        let [next, window, _, _, handle, count, credit, _, drain, echo, properties] =
            list.fields()?;
        Ok(Self {
            // Absent until the client has seen our begin, where we start at 0.
            next_incoming_id: next.uint().unwrap_or(0),
            incoming_window: need(window.uint(), "an incoming-window")?,
            handle: handle.uint(),
            delivery_count: count.uint(),
            credit: credit.uint(),
            drain: drain.is_true(),
            echo: echo.is_true(),
            is_transactional: properties.get("txn-id").is_some_and(|id| !id.is_null()),
        })
    }
}

impl<'a> Transfer<'a> {
    #[inline(always)]
    fn decode(list: Raw<'a>, payload: &'a [u8]) -> Result<Self, Malformed> {
        let [handle, id, _, format, settled, more, _, state, _, aborted] = list.fields()?;
        Ok(Self {
            handle: need(handle.uint(), "a handle")?,
            delivery_id: id.uint(),
            format: format.uint().unwrap_or(0),
            settled: settled.is_true(),
            more: more.is_true(),
            transaction: State::decode(state)?.transaction,
            aborted: aborted.is_true(),
            payload,
        })
    }
}

impl<'a> State<'a> {
    #[inline]
    pub(crate) fn decode(state: Raw<'a>) -> Result<Self, Malformed> {
        let (transaction, outcome) = match state.described() {
            Some((code::TRANSACTIONAL_STATE, list)) => {
                let [id, outcome] = list.fields()?;
                (Some(need(id.binary(), "a transaction id")?), outcome.described())
            }
            other => (None, other),
        };
        let outcome = match outcome {
            Some((code::ACCEPTED, _)) => Some(Outcome::Ack),
            Some((code::REJECTED, _)) => Some(Outcome::Reject),
            Some((code::RELEASED, _)) => Some(Outcome::Release),
            Some((code::MODIFIED, list)) => Some(match list.fields()?.map(Raw::is_true) {
                // Undeliverable here: a queue cannot keep one message from one consumer.
                [_, true] => Outcome::Reject,
                [true, false] => Outcome::Requeue,
                [false, false] => Outcome::Release,
            }),
            _ => None,
        };
        Ok(Self { transaction, outcome })
    }
}

#[inline]
fn need<T>(field: Option<T>, what: &'static str) -> Result<T, Malformed> {
    field.ok_or(Malformed::Expected(what))
}
