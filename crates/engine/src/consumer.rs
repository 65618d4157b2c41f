//! A consumer on its own shard. The home sends it positions, and it reads the messages locally.

use std::collections::{BTreeMap, VecDeque};

use topicmesh_log::Log;
use topicmesh_proto::peer::{self, Bond, Outcome, Settle};

use crate::{
    Claim, ClientId, ConsumeOptions, ConsumerInfo, QueueId, Run, Stored,
    position::{PositionSet, Span, Vector},
    record::{Fetched, fetch},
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
    /// With `options.metered`, how many messages it may be sent in all.
    pub granted: u64,
    received: u64,
    /// Credit that the home has and has not used.
    promised: i64,
    inbox: VecDeque<Parcel>,
    inbox_len: u64,
    /// Taken and not settled, apart from whole groups.
    held: PositionSet,
    /// Counts claims, which can overlap after a takeover.
    unsettled: u64,
    leases: BTreeMap<u64, Lease>,
    last_lease: u64,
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

#[derive(Debug)]
struct Parcel {
    span: Span,
    redelivered: bool,
    returns: u32,
    /// It may not overtake another parcel, or be overtaken.
    is_ordered: bool,
    lease: u64,
}

/// One delivery of a whole group, which is settled as one.
#[derive(Debug, Default)]
struct Lease {
    pieces: Vec<Span>,
    unacked: u64,
    /// Acked in a transaction that is still open.
    staged: PositionSet,
}

pub(crate) enum Taken {
    Run(Run),
    Nothing,
    /// What comes next has not reached this shard yet.
    Stalled,
}

/// What the home has yet to be told.
#[derive(Debug, Default)]
pub(crate) struct Settles(pub Vec<Settle>);

impl Settles {
    pub fn push(&mut self, span: Span, outcome: Outcome) {
        if let Some(last) = self.0.last_mut().filter(|last| last.outcome() == outcome)
            && let Some(last) =
                last.span.as_mut().filter(|last| Span::from(**last).past() == span.first())
        {
            last.end = span.end;
        } else {
            self.0.push(Settle { span: Some(span.into()), outcome: outcome.into() });
        }
    }
}

impl Consumer {
    pub fn new(client: ClientId, queue: QueueId, options: ConsumeOptions, state: State) -> Self {
        Self {
            client,
            queue,
            options,
            state,
            is_signalled: false,
            granted: options.metered.unwrap_or(0),
            received: 0,
            promised: 0,
            inbox: VecDeque::new(),
            inbox_len: 0,
            held: PositionSet::default(),
            unsettled: 0,
            leases: BTreeMap::new(),
            last_lease: 0,
        }
    }

    /// Whether the home should know it as a consumer.
    pub fn is_seated(&self) -> bool {
        matches!(self.state, State::Attaching(_) | State::Active | State::Draining)
    }

    /// `None` if it neither waits for messages nor holds any.
    pub fn info(&self) -> Option<ConsumerInfo> {
        let (client, unsettled, prefetch) = (self.client, self.unsettled, self.options.prefetch);
        (self.is_seated() || unsettled > 0).then_some(ConsumerInfo { client, unsettled, prefetch })
    }

    pub fn has_mail(&self) -> bool {
        !self.inbox.is_empty()
    }

    /// Whether this shard has every message that the consumer has been sent.
    pub fn has_arrived(&self, applied: &Vector) -> bool {
        self.inbox.iter().all(|parcel| parcel.span.end <= applied.end(parcel.span.origin))
    }

    pub fn is_finished(&self) -> bool {
        self.state == State::Cancelled && self.unsettled == 0
    }

    /// How many more messages the home may send, beyond what it has been told.
    pub fn take_credit(&mut self) -> u64 {
        let mut room = match self.options.prefetch {
            _ if !matches!(self.state, State::Attaching(_) | State::Active) => return 0,
            0 => WINDOW.saturating_sub(self.inbox_len),
            prefetch => u64::from(prefetch).saturating_sub(self.inbox_len + self.unsettled),
        };
        if self.options.metered.is_some() {
            room = room.min(self.granted.saturating_sub(self.received));
        }
        let credit = if room == 0 { 0 } else { (room as i64 - self.promised).max(0) };
        self.promised += credit;
        credit as u64
    }

    /// The home has let go of the credit that it had left.
    pub fn drained(&mut self) {
        (self.promised, self.granted) = (0, self.received);
    }

    /// The home is out of reach, and may send to others what has not been taken.
    pub fn orphaned(&mut self) {
        self.inbox.iter_mut().for_each(|parcel| parcel.redelivered = true);
    }

    /// Starts afresh with a home, which sends again whatever was not taken.
    pub fn attach(&mut self, id: u64) -> peer::Attach {
        for parcel in self.inbox.drain(..) {
            self.leases.remove(&parcel.lease);
        }
        self.received -= self.inbox_len;
        (self.inbox_len, self.promised) = (0, 0);
        let ConsumeOptions { exclusive, priority, .. } = self.options;
        // With a TTL of 0, a message that finds the home without this credit is dropped.
        let credit = if matches!(self.state, State::Attaching(_)) { self.take_credit() } else { 0 };
        peer::Attach {
            credit,
            consumer: id,
            exclusive,
            priority,
            holding: self.held.spans().map(Into::into).collect(),
        }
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
            let (redelivered, returns, is_ordered) =
                (run.redelivered, run.returns, run.bond() != Bond::None);
            self.inbox.push_back(Parcel { span, redelivered, returns, is_ordered, lease });
        }
    }

    /// Gives back what it was sent beyond a grant that has been lowered, short of a whole group.
    pub fn shed(&mut self, settles: &mut Settles) {
        while self.is_over_its_grant()
            && let Some(last) = self.inbox.back_mut().filter(|parcel| parcel.lease == 0)
        {
            let count = last.span.len().min(self.received - self.granted);
            settles.push(Span { start: last.span.end - count, ..last.span }, Outcome::Unsent);
            last.span.end -= count;
            self.inbox.pop_back_if(|parcel| parcel.span.len() == 0);
            (self.received, self.inbox_len) = (self.received - count, self.inbox_len - count);
        }
    }

    pub fn is_over_its_grant(&self) -> bool {
        self.options.metered.is_some() && self.received > self.granted
    }

    pub fn take(
        &mut self,
        log: &mut Log,
        max_messages: u64,
        max_bytes: usize,
        settles: &mut Settles,
    ) -> Taken {
        let (mut index, mut stalled) = (0, Vec::new());
        while let Some(parcel) = self.inbox.get(index) {
            let room = max_messages.min(self.room(parcel.lease));
            if room == 0 || parcel.is_ordered && index > 0 {
                break;
            }
            let is_stalled = stalled.contains(&parcel.span.origin);
            match if is_stalled { Fetched::Later } else { fetch(log, parcel.span.first()) } {
                Fetched::Later => {
                    stalled.extend((!is_stalled).then_some(parcel.span.origin));
                    index = if parcel.is_ordered { break } else { index + 1 };
                }
                // A group is acked as one, so this one was, under another home.
                _ if self.begins_spent_group(parcel, log) => self.drop_group(parcel.lease, settles),
                Fetched::Gone(_) if parcel.lease != 0 => self.drop_group(parcel.lease, settles),
                Fetched::Gone(gone) => {
                    let claim = self.claim(index, gone.len());
                    self.received -= claim.len();
                    self.settle(claim, Outcome::Ack, settles);
                }
                Fetched::Here(stored) => {
                    let (redelivered, returns) = (parcel.redelivered, parcel.returns);
                    let count = fitting(&stored, parcel.span.len().min(room), max_bytes);
                    let claim = self.claim(index, count);
                    if self.options.no_ack {
                        self.settle(claim, Outcome::Ack, settles);
                    } else if claim.lease == 0 {
                        self.held.insert(claim.span());
                    }
                    let records = stored.index..stored.index + count as usize;
                    return Taken::Run(Run {
                        batch: stored.batch,
                        records,
                        claim,
                        redelivered,
                        returns,
                    });
                }
            }
        }
        if stalled.is_empty() { Taken::Nothing } else { Taken::Stalled }
    }

    /// Whether the parcel is the first of a group that has a piece which was collected.
    fn begins_spent_group(&self, parcel: &Parcel, log: &mut Log) -> bool {
        let lease = self.leases.get(&parcel.lease).filter(|lease| lease.pieces[0] == parcel.span);
        lease.into_iter().flat_map(|lease| &lease.pieces).flat_map(|span| span.positions()).any(
            |piece| {
                Some(&piece.offset) < log.collected().get(&piece.origin)
                    && matches!(fetch(log, piece), Fetched::Gone(_))
            },
        )
    }

    fn drop_group(&mut self, lease: u64, settles: &mut Settles) {
        self.drop_parcels(lease);
        self.end_lease(lease, Outcome::Ack, settles);
    }

    /// A whole group comes from the home at once, so prefetch is kept here.
    fn room(&self, lease: u64) -> u64 {
        let staged = self.leases.get(&lease).map_or(0, |lease| lease.staged.len());
        match self.options.prefetch {
            0 => u64::MAX,
            prefetch => (u64::from(prefetch) + staged).saturating_sub(self.unsettled),
        }
    }

    fn claim(&mut self, index: usize, count: u64) -> Claim {
        let parcel = &mut self.inbox[index];
        let Span { origin, start, end } = parcel.span.take(count);
        let claim = Claim { origin, start, end, lease: parcel.lease };
        parcel.span.start = end;
        if parcel.span.len() == 0 {
            self.inbox.remove(index);
        }
        self.inbox_len -= claim.len();
        self.unsettled += claim.len();
        claim
    }

    pub fn stage(&mut self, claim: Claim) {
        if let Some(lease) = self.leases.get_mut(&claim.lease) {
            lease.staged.insert(claim.span());
        }
    }

    pub fn settle(&mut self, claim: Claim, outcome: Outcome, settles: &mut Settles) {
        self.unsettled = self.unsettled.saturating_sub(claim.len());
        if claim.lease == 0 {
            self.held.remove(claim.span());
            settles.push(claim.span(), outcome);
        } else if let Some(lease) = self.leases.get_mut(&claim.lease) {
            lease.staged.remove(claim.span());
            lease.unacked = lease.unacked.saturating_sub(claim.len());
            if outcome != Outcome::Ack || lease.unacked == 0 {
                self.end_lease(claim.lease, outcome, settles);
            }
        }
    }

    fn end_lease(&mut self, id: u64, outcome: Outcome, settles: &mut Settles) {
        let Some(lease) = self.leases.remove(&id) else { return };
        lease.pieces.into_iter().for_each(|span| settles.push(span, outcome));
        if outcome != Outcome::Ack {
            self.drop_parcels(id);
        }
    }

    fn drop_parcels(&mut self, id: u64) {
        let untaken = self.inbox.iter().filter(|parcel| parcel.lease == id);
        let untaken: u64 = untaken.map(|parcel| parcel.span.len()).sum();
        self.inbox.retain(|parcel| parcel.lease != id);
        self.inbox_len -= untaken;
        self.received -= untaken;
    }

    /// Gives back what was not taken. A group that was begun goes back with `begun`.
    pub fn cancel(&mut self, begun: Outcome, settles: &mut Settles) {
        self.state = State::Cancelled;
        while let Some(Parcel { span, lease, .. }) = self.inbox.pop_front() {
            self.inbox_len -= span.len();
            match self.leases.get(&lease).map(|lease| lease.pieces[0] == span) {
                None => settles.push(span, Outcome::Unsent),
                Some(true) => self.end_lease(lease, Outcome::Unsent, settles),
                Some(false) => self.end_lease(lease, begun, settles),
            }
        }
    }

    /// Gives back everything.
    pub fn release(mut self, settles: &mut Settles) {
        self.cancel(Outcome::Requeue, settles);
        let groups = self.leases.into_values().flat_map(|lease| lease.pieces);
        self.held.spans().chain(groups).for_each(|span| settles.push(span, Outcome::Requeue));
    }
}

/// How many messages from `stored` on make a run: at least one.
fn fitting(stored: &Stored, max_messages: u64, max_bytes: usize) -> u64 {
    let count = stored.reach().len().min(max_messages);
    if stored.batch.bytes().len() <= max_bytes {
        return count;
    }
    let mut size_bytes = 0;
    let fits = |index: &usize| {
        size_bytes += stored.batch.record(*index).len();
        size_bytes <= max_bytes
    };
    (stored.index..stored.index + count as usize).take_while(fits).count().max(1) as u64
}
