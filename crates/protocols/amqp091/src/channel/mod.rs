//! One channel of a client's connection.
//!
//! A channel handles its frames in order. While the engine has yet to answer a request, or while
//! publishers are blocked, it *holds* the frames that follow, and the other channels go on.

mod close;
mod consume;
mod deliver;
mod encoder;
mod hold;
mod prefetch;
mod publish;
mod request;
mod settle;
mod topology;
mod transaction;
mod unacked;

use std::collections::{BTreeMap, VecDeque};

use bytes::BufMut;
use topicmesh_engine::{ConsumerId, Outcome};
use topicmesh_properties::Put;
use topicmesh_session::{Confirms, ConnectionInfo};

pub(crate) use self::close::Stop;
use self::{
    consume::Consumer, hold::Held, publish::Incoming, request::Waiting,
    transaction::OpenTransaction, unacked::UnackedTags,
};
use crate::{
    context::Context,
    exception::{Code, Exception},
    output::PutFrames,
    wire::{Frame, Method, id},
};

pub(crate) struct Channel {
    number: u16,
    state: State,
    held: Held,
    waiting: Option<Waiting>,
    incoming: Option<Incoming>,
    mode: Mode,
    /// What an empty queue name stands for.
    last_queue: Option<String>,

    consumers: BTreeMap<ConsumerId, Consumer>,
    consumer_tags: BTreeMap<Vec<u8>, ConsumerId>,
    /// What holds the messages of `basic.get`, for each queue.
    getters: BTreeMap<String, ConsumerId>,
    /// The tags of consumers that have lost their queue, until the client is told.
    cancelled_tags: Vec<Vec<u8>>,
    /// The direct reply-to consumer.
    reply_consumer: Option<ConsumerId>,
    /// The prefetch of consumers that start from now on; 0 for no limit.
    consumer_prefetch: u16,
    /// The prefetch of all consumers together; 0 for no limit.
    channel_prefetch: u16,
    /// Consumers that may have messages, and wait for room under `channel_prefetch` or for a recover.
    starved: VecDeque<ConsumerId>,
    /// It closes for this reason once its request is answered.
    stop: Option<Stop>,
    next_tag: u64,
    unacked: UnackedTags,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Closed,
    Open,
    /// We have sent `channel.close`, and drop frames until the answer.
    Closing,
}

enum Mode {
    Plain,
    Confirm(Confirms),
    Transaction(Box<OpenTransaction>),
}

/// What became of a frame whose turn had come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// It was handled, along with this many of the bytes after it.
    Took(usize),
    /// The shard is short of room for a moment.
    Stalled,
    /// Publishers are blocked, perhaps for long.
    Blocked,
}

impl Channel {
    pub(crate) fn new(number: u16) -> Self {
        Self {
            number,
            state: State::Closed,
            held: Held::default(),
            waiting: None,
            incoming: None,
            mode: Mode::Plain,
            last_queue: None,
            consumers: BTreeMap::new(),
            consumer_tags: BTreeMap::new(),
            getters: BTreeMap::new(),
            cancelled_tags: Vec::new(),
            reply_consumer: None,
            consumer_prefetch: 0,
            channel_prefetch: 0,
            starved: VecDeque::new(),
            stop: None,
            next_tag: 1,
            unacked: UnackedTags::default(),
        }
    }

    /// Whether it can be forgotten.
    #[inline]
    pub(crate) fn is_vacant(&self) -> bool {
        self.state == State::Closed && self.held.is_empty() && self.waiting.is_none()
    }

    pub(crate) fn confirms(&mut self) -> Option<&mut Confirms> {
        match &mut self.mode {
            Mode::Confirm(confirms) => Some(confirms),
            _ => None,
        }
    }

    pub(crate) fn describe(&self, info: &mut ConnectionInfo) {
        info.channels += usize::from(self.state == State::Open);
        info.consumers += self.consumers.len();
        info.unacked += self.unacked.runs().count();
        if let Mode::Confirm(confirms) = &self.mode {
            info.unconfirmed += confirms.len() as u64;
        }
    }

    /// Handles a frame whose turn has come. An error that comes out of here closes the connection.
    #[inline]
    fn step(
        &mut self,
        frame: Frame<'_>,
        rest: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<Step, Exception> {
        let result = match (self.state, frame.method_id()) {
            (State::Open, Some(_)) if self.is_between_messages() => {
                self.method(frame.payload, rest, cx)
            }
            (State::Open, _) => self.content(frame, cx),
            (_, method) => self.while_not_open(method, cx).map(|()| Step::Took(0)),
        };
        result.or_else(|exception| {
            let method = frame.method_id().unwrap_or(id::BASIC_PUBLISH);
            self.fail(exception.during(method), cx).map(|()| Step::Took(0))
        })
    }

    fn while_not_open(
        &mut self,
        method: Option<u32>,
        cx: &mut Context<'_>,
    ) -> Result<(), Exception> {
        match (self.state, method) {
            (State::Closed, Some(id::CHANNEL_OPEN)) => {
                cx.out.method(self.number, id::CHANNEL_OPEN_OK, |out| out.put_long(b""));
                self.state = State::Open;
            }
            (_, Some(id::CHANNEL_CLOSE_OK)) => self.state = State::Closed,
            // The two closes crossed. The client still owes an answer to ours.
            (State::Closing, Some(id::CHANNEL_CLOSE)) => {
                cx.out.signal(self.number, id::CHANNEL_CLOSE_OK)
            }
            (State::Closing, _) => {}
            _ => return Err(Code::ChannelError.because("expected 'channel.open'")),
        }
        Ok(())
    }

    #[inline]
    fn method(
        &mut self,
        payload: &[u8],
        rest: &[u8],
        cx: &mut Context<'_>,
    ) -> Result<Step, Exception> {
        match Method::decode(payload)? {
            Method::Publish(publish) => return self.begin_publish(publish, rest, cx),
            Method::TxCommit => return self.commit(cx),
            Method::Ack { tag, multiple } => self.settle(tag, multiple, Outcome::Ack, cx)?,
            other => self.rare_method(other, cx)?,
        }
        Ok(Step::Took(0))
    }

    fn rare_method(&mut self, method: Method<'_>, cx: &mut Context<'_>) -> Result<(), Exception> {
        let number = self.number;
        match method {
            Method::ChannelOpen => {
                return Err(Code::ChannelError.because("second 'channel.open' seen"));
            }
            Method::ChannelClose => self.close(None, cx),
            // Late answers to a close or a cancel of ours.
            Method::ChannelCloseOk | Method::CancelOk => {}
            Method::ChannelFlow { active: true } => {
                cx.out.method(number, id::CHANNEL_FLOW_OK, |out| out.push(1))
            }
            Method::ChannelFlow { active: false } => {
                return Err(Code::NotImplemented.because("active=false"));
            }
            Method::AccessRequest => {
                cx.out.method(number, id::ACCESS_REQUEST_OK, |out| out.put_u16(1))
            }
            Method::Qos { size, count, global } => self.qos(size, count, global, cx)?,
            Method::Consume(consume) => self.consume(consume, cx)?,
            Method::Cancel { tag, no_wait } => self.cancel(tag, no_wait, cx),
            Method::Get { queue, no_ack } => self.get(queue, no_ack, cx)?,
            Method::Nack { tag, multiple, requeue } => {
                let outcome = if requeue { Outcome::Requeue } else { Outcome::Reject };
                self.settle(tag, multiple, outcome, cx)?;
            }
            Method::Recover { requeue, no_wait } => self.recover(requeue, no_wait, cx)?,
            Method::ConfirmSelect { no_wait } => self.select_confirms(no_wait, cx)?,
            Method::TxSelect => self.select_transactions(cx)?,
            Method::TxRollback => self.roll_back(cx)?,
            Method::Other(method) => {
                let detail =
                    format!("method {} is not one that a client can send", id::describe(method));
                return Err(Code::NotImplemented.because(detail));
            }
            other => self.topology_method(other, cx)?,
        }
        Ok(())
    }
}
