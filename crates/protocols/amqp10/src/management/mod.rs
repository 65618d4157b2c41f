//! RabbitMQ's `/management` links, over which its AMQP 1.0 client libraries declare, bind and
//! delete.
//!
//! A request is HTTP in a message: the method is its `subject`, and the path its `to`. The response
//! goes on the session's link from `/management`, with the status as its `subject`.

mod bodies;
mod requests;

use std::collections::{BTreeMap, VecDeque};

use topicmesh_engine::{Refusal, RefusalKind, Reply, Request};
use topicmesh_session::Authorized;

use self::{bodies::Fields, requests::Meaning};
use crate::{
    context::Context,
    error::{Condition, Error},
    message::Call,
    wire::{Composite, Described, Encode, Encoded, code},
};

/// For a connection. A client has one request under way on each session.
const MAX_WAITING_RESPONSES: usize = 32;

/// The responses that wait for credit, by session.
#[derive(Default)]
pub(crate) struct Responses(BTreeMap<u16, VecDeque<Vec<u8>>>);

/// A request that the engine has yet to answer.
pub(crate) struct Pending {
    /// Encoded.
    id: Vec<u8>,
    subject: Subject,
}

/// What a request is about, as far as its response needs it.
enum Subject {
    Queue { name: String, is_new: bool },
    Exchange { is_new: bool },
    Other,
}

struct Response {
    status: u16,
    /// One encoded value.
    body: Vec<u8>,
}

impl Responses {
    #[inline]
    pub(crate) fn has(&self, channel: u16) -> bool {
        self.0.contains_key(&channel)
    }

    pub(crate) fn take(&mut self, channel: u16) -> Option<Vec<u8>> {
        let waiting = self.0.get_mut(&channel)?;
        let response = waiting.pop_front();
        if waiting.is_empty() {
            self.forget(channel);
        }
        response
    }

    pub(crate) fn forget(&mut self, channel: u16) {
        self.0.remove(&channel);
    }

    fn add(&mut self, channel: u16, id: &[u8], Response { status, body }: Response) {
        let (mut message, status) = (Vec::new(), status.to_string());
        Composite(code::PROPERTIES, &[&(), &(), &(), &status.as_str(), &(), &Encoded(id)])
            .encode(&mut message);
        Described(code::APPLICATION_PROPERTIES, Fields(&[("http:response", &"1.1")]))
            .encode(&mut message);
        Described(code::AMQP_VALUE, Encoded(&body)).encode(&mut message);
        self.0.entry(channel).or_default().push_back(message);
    }
}

impl Response {
    fn new(status: u16, body: &dyn Encode) -> Self {
        Self { status, body: body.to_bytes() }
    }

    fn bad(why: &str) -> Self {
        Self::new(400, &why)
    }
}

impl From<Refusal> for Response {
    fn from(Refusal { kind, text }: Refusal) -> Self {
        let status = match kind {
            RefusalKind::AccessRefused => 403,
            RefusalKind::NotFound => 404,
            RefusalKind::Locked | RefusalKind::PreconditionFailed => 400,
            RefusalKind::Unavailable => 503,
        };
        Self::new(status, &text.as_str())
    }
}

/// Gives what the engine must be asked, unless the request is answered already.
pub(crate) fn begin(
    channel: u16,
    payload: &[u8],
    cx: &mut Context<'_>,
) -> Result<Option<(Authorized<Request>, Pending)>, Error> {
    if cx.shared.responses.0.values().map(VecDeque::len).sum::<usize>() >= MAX_WAITING_RESPONSES {
        let why = "too many responses wait; attach a receiver to /management on this session, and \
            give it credit";
        return Err(Condition::ResourceLimit.because(why));
    } else if payload.len() > cx.client.settings.max_frame_bytes as usize {
        return Err(Condition::MessageTooLarge.because("a management request must fit one frame"));
    }
    let call = Call::read(payload)?;
    let id = call.id.to_bytes();
    let response = match requests::read(&call, cx) {
        Ok(Meaning::Ask(request, subject)) => match cx.client.user.authorize(request) {
            Ok(request) => return Ok(Some((request, Pending { id, subject }))),
            Err(refusal) => refusal.into(),
        },
        Ok(Meaning::Answer(response)) | Err(response) => response,
    };
    cx.shared.responses.add(channel, &id, response);
    Ok(None)
}

pub(crate) fn finish(
    channel: u16,
    Pending { id, subject }: Pending,
    result: Result<Reply, Refusal>,
    cx: &mut Context<'_>,
) {
    let response = match (result, subject) {
        (Ok(Reply::Queue { messages, consumers }), Subject::Queue { name, is_new }) => {
            match bodies::queue(&name, messages, consumers, cx) {
                Some(body) => Response { status: if is_new { 201 } else { 200 }, body },
                None => Response::new(404, &"the queue has been deleted"),
            }
        }
        (Ok(Reply::Count(count)), _) => Response::new(200, &Fields(&[("message_count", &count)])),
        (Ok(_), _) => Response::new(204, &()),
        (
            Err(Refusal { kind: RefusalKind::PreconditionFailed, text }),
            Subject::Queue { is_new: false, .. } | Subject::Exchange { is_new: false },
        ) => Response::new(409, &text.as_str()),
        (Err(refusal), _) => refusal.into(),
    };
    cx.shared.responses.add(channel, &id, response);
}
