//! A consumer on its own shard. The home sends it positions, and it reads the messages locally.
//!
//! Positions wait in its inbox until the client takes them (`take`), and are then held until the
//! client settles them or leaves (`settle`). If the queue gets another home meanwhile, the consumer
//! tells that one what it has (`resume`).

mod open_groups;
mod resume;
mod settle;
mod take;

use std::collections::{BTreeMap, VecDeque};

use topicmesh_proto::peer::{self, Bond};

use self::open_groups::OpenGroups;
pub(crate) use self::{
    settle::Settles,
    take::{RunLimits, Taken},
};
use crate::Position;
use crate::{
    Claim, ClientId, ConsumeOptions, ConsumerId, ConsumerInfo, Kept, QueueId,
    delivery::Settlement,
    position::{PositionSet, Span, Vector},
};

/// How far the home may run ahead of a consumer that has no prefetch limit.
const WINDOW: u64 = 2048;

#[derive(Debug)]
pub(crate) struct Consumer {
    pub client: ClientId,
    pub queue: QueueId,
    pub options: ConsumeOptions,
    pub state: State,
    /// The client has been told that there is something to take, and has not taken it all.
    pub is_signalled: bool,
    /// Its next message is on this shard, and waits for the disk or for memory.
    pub is_held_up: bool,
    /// The size of a message that was too large to be taken, so that it need not be read to tell.
    too_large: Option<(Position, usize)>,
    /// It has lost a whole group midway, and gets nothing more.
    is_interrupted: bool,
    /// Its place in the order of attaching, once a home has said.
    rank: u64,
    /// How many messages it has been sent, less those that went back untaken.
    received: u64,
    /// Credit that the home has and has not used.
    promised: i64,
    inbox: VecDeque<Parcel>,
    inbox_len: u64,
    /// Taken and not settled, apart from whole groups.
    held: PositionSet,
    /// What a browser has taken, so that a new home does not start it over.
    shown: PositionSet,
    /// Counts claims, which can overlap after a takeover.
    unsettled: u64,
    leases: BTreeMap<u64, Lease>,
    last_lease: u64,
    /// What it has returned since its last ack or reject, but for the first message.
    later_returns: Option<PositionSet>,
    open_groups: OpenGroups,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// The client has not been answered yet. With the home's answer, once there is one.
    Attaching(Option<bool>),
    Active,
    /// The home is asked to use up its credit, and must be given no more meanwhile.
    Draining,
    /// Fetches one message at a time.
    Getter,
    Cancelled,
}

/// A run of messages in the inbox.
#[derive(Clone, Copy, Debug)]
struct Parcel {
    span: Span,
    redelivered: bool,
    returns: u32,
    kept: Option<Kept>,
    /// It may not overtake another parcel, or be overtaken.
    is_ordered: bool,
    is_suspect: bool,
    group_goes_on: bool,
    group_sent: u64,
    /// 0 outside whole groups.
    lease: u64,
}

/// One delivery of a whole group, which is settled as one.
#[derive(Debug, Default)]
struct Lease {
    pieces: Vec<Span>,
    unacked: u64,
    /// Acked in a transaction that is still open.
    staged: PositionSet,
    /// The client has taken a piece.
    is_begun: bool,
    /// The home that gave it is gone, and no other has said yet that it stands.
    is_unverified: bool,
}

impl Consumer {
    pub fn new(client: ClientId, queue: QueueId, options: ConsumeOptions, state: State) -> Self {
        Self {
            client,
            queue,
            options,
            state,
            is_signalled: false,
            is_held_up: false,
            too_large: None,
            is_interrupted: false,
            rank: 0,
            received: 0,
            promised: 0,
            inbox: VecDeque::new(),
            inbox_len: 0,
            held: PositionSet::default(),
            shown: PositionSet::default(),
            unsettled: 0,
            leases: BTreeMap::new(),
            last_lease: 0,
            later_returns: None,
            open_groups: OpenGroups::default(),
        }
    }

    /// Whether the home should know it as a consumer.
    pub fn is_attached(&self) -> bool {
        matches!(self.state, State::Attaching(_) | State::Active | State::Draining)
    }

    /// `None` if it neither waits for messages nor holds any.
    pub fn info(&self, id: ConsumerId) -> Option<ConsumerInfo> {
        let (client, unsettled, prefetch) = (self.client, self.unsettled, self.options.prefetch);
        (!self.options.browses && (self.is_attached() || unsettled > 0)).then_some(ConsumerInfo {
            id,
            client,
            unsettled,
            prefetch,
            no_ack: self.options.no_ack,
            exclusive: self.options.exclusive,
            is_attached: self.is_attached(),
            stuck_in_group: self.stuck_in_group(),
        })
    }

    /// The size of the whole group of which its prefetch keeps the rest from it.
    fn stuck_in_group(&self) -> Option<u64> {
        let group = self.leases.get(&self.inbox.front()?.lease).filter(|lease| lease.is_begun)?;
        let size: u64 = group.pieces.iter().map(|span| span.len()).sum();
        let has_acked_none = group.unacked == size && group.staged.is_empty();
        let prefetch = u64::from(self.options.prefetch);
        (has_acked_none && (1..size).contains(&prefetch) && self.unsettled >= prefetch)
            .then_some(size)
    }

    /// How long it may keep a message, where its queue says this.
    pub fn timeout_ms(&self, of_queue: Option<u64>) -> Option<u64> {
        self.options.timeout_ms.or(of_queue).filter(|_| !self.options.browses)
    }

    /// What the client has taken and not settled, apart from whole groups.
    pub fn held(&self) -> &PositionSet {
        &self.held
    }

    pub fn has_mail(&self) -> bool {
        !self.inbox.is_empty()
    }

    pub fn has_suspect_next(&self) -> bool {
        self.inbox.front().is_some_and(|parcel| parcel.is_suspect)
    }

    /// Whether its next message is the rest of a whole group.
    pub fn is_in_a_group(&self) -> bool {
        let next = self.inbox.front().and_then(|parcel| self.leases.get(&parcel.lease));
        next.is_some_and(|lease| lease.is_begun)
    }

    /// How many messages the client holds, where a whole group counts as one.
    pub fn holdings(&self) -> u64 {
        self.held.len() + self.leases.values().filter(|lease| lease.is_begun).count() as u64
    }

    pub fn holds(&self, claim: Claim) -> bool {
        self.leases.contains_key(&claim.lease) || self.held.contains(claim.first())
    }

    /// Whether this shard has every message that the consumer has been sent.
    pub fn has_arrived(&self, applied: &Vector) -> bool {
        self.inbox.iter().all(|parcel| parcel.span.end <= applied.end(parcel.span.origin))
    }

    pub fn is_finished(&self) -> bool {
        self.state == State::Cancelled && self.unsettled == 0
    }

    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted
    }

    /// How many more messages the home may send, beyond what it has been told.
    pub fn take_credit(&mut self) -> u64 {
        let mut room = match self.options.prefetch {
            _ if !matches!(self.state, State::Attaching(_) | State::Active) => return 0,
            0 => WINDOW.saturating_sub(self.inbox_len),
            prefetch => u64::from(prefetch).saturating_sub(self.inbox_len + self.unsettled),
        };
        if let Some(granted) = self.options.metered {
            room = room.min(granted.saturating_sub(self.received));
        }
        let credit = if room == 0 { 0 } else { (room as i64 - self.promised).max(0) };
        self.promised += credit;
        credit as u64
    }

    /// The home has let go of the credit that it had left.
    pub fn drained(&mut self) {
        (self.promised, self.options.metered) = (0, Some(self.received));
    }

    pub fn receive(&mut self, runs: &[peer::Run]) {
        for run in runs {
            let span = Span::from(run.span.unwrap_or_default());
            let mut lease = 0;
            if matches!(run.bond(), Bond::Piece | Bond::LastPiece) {
                lease = self.last_lease + 1;
                let group = self.leases.entry(lease).or_default();
                group.pieces.push(span);
                group.unacked += span.len();
                self.last_lease += u64::from(run.bond() == Bond::LastPiece);
            }
            self.received += span.len();
            self.inbox_len += span.len();
            self.promised -= span.len() as i64;
            self.inbox.push_back(Parcel {
                span,
                redelivered: run.redelivered,
                returns: run.returns,
                kept: Kept::of(run),
                is_ordered: run.bond() != Bond::None,
                is_suspect: run.suspect,
                group_goes_on: run.group_goes_on,
                group_sent: run.group_sent,
                lease,
            });
        }
    }

    /// Gives back what it was sent beyond its grant. A whole group stays if its first piece fits,
    /// and so does a message that those on their way here must not overtake.
    pub fn shed(&mut self, settles: &mut Settles) {
        while self.excess() > 0
            && let Some(&Parcel { span, lease, is_ordered, .. }) = self.inbox.back()
        {
            match self.leases.get(&lease) {
                Some(group) if group.is_begun || self.excess() < group.unacked => return,
                Some(_) => self.end_lease(lease, Settlement::Unsent, settles),
                None if is_ordered => return,
                None => {
                    let count = span.len().min(self.excess());
                    settles.push(Span { start: span.end - count, ..span }, Settlement::Unsent);
                    self.inbox.back_mut().expect("looked at above").span.end -= count;
                    self.inbox.pop_back_if(|parcel| parcel.span.len() == 0);
                    (self.received, self.inbox_len) =
                        (self.received - count, self.inbox_len - count);
                }
            }
        }
    }

    /// How many messages it was sent beyond its grant.
    pub fn excess(&self) -> u64 {
        self.options.metered.map_or(0, |granted| self.received.saturating_sub(granted))
    }

    pub fn check_inbox(&self) {
        let len: u64 = self.inbox.iter().map(|parcel| parcel.span.len()).sum();
        assert_eq!(self.inbox_len, len, "a consumer has miscounted its inbox");
        let is_leased =
            |parcel: &Parcel| parcel.lease == 0 || self.leases.contains_key(&parcel.lease);
        assert!(self.inbox.iter().all(is_leased), "a piece has outlived its group");
    }

    /// Takes parcels out of the inbox, as if they had never come.
    fn drop_parcels(&mut self, is_dropped: impl Fn(&Parcel) -> bool) {
        let dropped = self.inbox.iter().filter(|parcel| is_dropped(parcel));
        let count: u64 = dropped.map(|parcel| parcel.span.len()).sum();
        self.inbox.retain(|parcel| !is_dropped(parcel));
        self.inbox_len -= count;
        self.received -= count;
    }
}
