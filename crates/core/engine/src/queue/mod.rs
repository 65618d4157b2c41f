//! A queue on its home shard.
//!
//! Only `pending` and a little state are checkpointed. Every pending message is also in exactly one
//! of the places below, and all of those can be worked out again from the log:
//!
//! ```text
//! routed ─> unsorted ─> ready ──────────────┬─> out ─> acked
//!   │          │  ^       └─> parked (group) ┤    ├─> resting ─> back again
//!   │          ├─> schedule (not yet due)    │    ├─> provisional (settled by a record)
//!   │          ├─> open group ─> whole ──────┘    └─> dying
//!   │          └─> overflow (awaits a verdict)
//!   └─> gated (behind a replay) ─> unsorted
//! ```

mod arrive;
mod checkpoint;
mod complete;
mod conflation;
mod dispatch;
mod expiry;
mod fill;
mod kept;
mod lane;
mod lapse;
mod pass;
mod pick;
mod places;
mod recognize;
mod repeats;
mod replay;
mod returns;
mod roster;
mod schedule;
mod settle;
mod sidelined;
mod sticky;
mod timetable;
mod window;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

pub(crate) use checkpoint::{Inherited, Resumed};
use complete::Complete;
use conflation::Places;
use fill::Fills;
use kept::Kept;
pub(crate) use lane::oldest;
use lane::{Lane, Ready};
use pick::Pickers;
use repeats::Repeats;
use replay::Replays;
use returns::Returns;
pub(crate) use roster::ConsumerRef;
use roster::Roster;
use schedule::Schedule;
use sidelined::Sidelined;
use sticky::Sticky;
use topicmesh_proto::peer;
pub(crate) use window::Lookahead;
use window::Window;

use self::expiry::KnownHead;
use crate::priorities::Priorities;
use crate::{
    Config, Counters, Dialect, Figures, Now, Position, QueueId, Stored, Tally, VhostId,
    death::Dying,
    meter::Meter,
    position::PositionSet,
    rules::{GroupMode, Rules},
    store::{Clocks, Reader},
    tables::{QueueEntry, Tables},
};

/// The steps that one queue may take before the others get a turn.
pub(crate) const BUDGET: u64 = 8192;
/// How long an auto-delete queue waits for consumers that were cut off, and did not cancel.
const REATTACH_GRACE_MS: u64 = 10_000;

/// What a queue reads, and where it puts what it sends.
pub(crate) struct Context<'a> {
    pub log: &'a mut Reader,
    pub tables: &'a Tables,
    pub clocks: &'a Clocks,
    pub dialect: &'a dyn Dialect,
    pub config: &'a Config,
    pub now: Now,
    pub counters: &'a mut Counters,
    pub deliveries: BTreeMap<ConsumerRef, Vec<peer::Run>>,
    /// Some of the deliveries must wait until the next checkpoint is stored.
    pub awaits_checkpoint: bool,
    /// How many more steps the queue may take in this turn, so that it does not hold up others.
    pub budget: u64,
    pub is_cut_short: bool,
}

impl Context<'_> {
    /// Whether the queue has more to do than it could in this turn.
    pub fn has_more(&self) -> bool {
        self.budget == 0 || self.is_cut_short
    }

    /// Whether the queue has had to do without something that is being read from the disk.
    fn is_reading(&self) -> bool {
        self.log.has_missed()
    }

    fn published_ms(&self, stored: &Stored) -> u64 {
        self.clocks.published_ms(stored.batch.header())
    }

    fn spend(&mut self, steps: u64) {
        self.budget = self.budget.saturating_sub(steps.max(1));
    }
}

#[derive(Debug)]
pub(crate) struct Queue {
    id: QueueId,
    vhost: VhostId,
    pub epoch: u64,
    pub rules: Arc<Rules>,
    pending: PositionSet,

    unsorted: Lane,
    ready: Ready,
    priorities: Priorities,
    /// By the ordinal of the consumer's shard.
    out: BTreeMap<u32, PositionSet>,
    /// By the end of their backoff.
    resting: BTreeMap<u64, PositionSet>,
    /// By the time at which they are let in, if no publisher has asked by then.
    overflow: BTreeMap<u64, PositionSet>,
    /// By the position of the record that settled them, until that record is confirmed.
    provisional: BTreeMap<Position, PositionSet>,
    dying: VecDeque<Dying>,
    schedule: Schedule,
    groups: Groups,
    /// A second, ordered index of the parked and the resting, for TTLs and length limits. It is
    /// empty if groups must stay whole.
    sidelined: Sidelined,
    /// Some messages are also where they no longer belong. One sort mends any number of them.
    is_disordered: bool,

    /// Some of the unsorted may have been sorted before.
    has_sorted_before: bool,
    /// Unsorted messages that a full queue may still turn away.
    unjudged: PositionSet,
    /// Messages that must be read before they take their place: they may be repeats, or not due.
    unchecked: PositionSet,
    /// Unsorted messages that had their place by a time of their own, which takes reading them
    /// again.
    timed: PositionSet,
    /// If it deduplicates.
    repeats: Option<Box<Repeats>>,
    redelivered: PositionSet,
    /// Those of them that an earlier home may also have sent to the dead-letter exchange.
    maybe_dead: PositionSet,
    /// Only of redelivered messages.
    returns: Returns,
    /// `None` for an exclusive queue, which no other home takes up.
    window: Option<Window>,
    /// The clock and position of the newest message sent. Older ones have been overtaken.
    newest_sent: (u64, Position),
    fills: Fills,
    kept: Kept,
    places: Places,
    replays: Replays,
    roster: Roster,
    pickers: Pickers,
    /// Detached, with deliveries that may still be on their way there and back. Newer messages
    /// must not overtake those.
    leavers: BTreeSet<ConsumerRef>,
    resumed: Option<Resumed>,
    has_had_consumer: bool,
    /// Of the batches that its messages were in, which say whether any may have a TTL or a group.
    flags: u8,
    /// A consumer has credit, and the next message is being read from the disk.
    is_behind: bool,
    /// Of the ready messages, and of the sidelined.
    known_head: Option<KnownHead>,
    known_sidelined: Option<KnownHead>,
    /// When the message at the head expires, in Unix milliseconds.
    head_expires_ms: Option<u64>,
    last_used_ms: u64,
    /// When an auto-delete queue goes, unless it gets a consumer.
    abandoned_ms: Option<u64>,
    /// When it was due for deletion, but was kept because it has dead letters.
    retired_ms: Option<u64>,
    /// Since it came to this home.
    totals: Tally,
    meter: Meter,
}

#[derive(Debug)]
enum Groups {
    Sticky(Sticky),
    Complete(Complete),
}

impl Queue {
    pub fn new(entry: &QueueEntry, now: Now) -> Self {
        let rules = entry.rules.clone();
        Self {
            id: entry.id,
            vhost: entry.vhost.id,
            epoch: entry.epoch,
            pending: PositionSet::default(),
            unsorted: Lane::default(),
            ready: Ready::default(),
            priorities: Priorities::default(),
            out: BTreeMap::new(),
            resting: BTreeMap::new(),
            overflow: BTreeMap::new(),
            provisional: BTreeMap::new(),
            dying: VecDeque::new(),
            schedule: Schedule::default(),
            groups: match rules.group_mode {
                GroupMode::Complete => Groups::Complete(Complete::default()),
                mode => Groups::Sticky(Sticky::new(mode == GroupMode::Exclusive)),
            },
            sidelined: Sidelined::new(rules.max_bytes.is_some()),
            is_disordered: false,
            has_sorted_before: false,
            unjudged: PositionSet::default(),
            unchecked: PositionSet::default(),
            timed: PositionSet::default(),
            repeats: rules.deduplication_ms.map(|_| Box::default()),
            redelivered: PositionSet::default(),
            maybe_dead: PositionSet::default(),
            returns: Returns::default(),
            window: entry.owner.is_none().then(Window::default),
            newest_sent: Default::default(),
            fills: Fills::default(),
            kept: Kept::default(),
            places: Places::default(),
            replays: Replays::default(),
            roster: Roster::new(&rules),
            pickers: Pickers::default(),
            leavers: BTreeSet::new(),
            resumed: None,
            has_had_consumer: false,
            flags: 0,
            is_behind: false,
            known_head: None,
            known_sidelined: None,
            head_expires_ms: None,
            last_used_ms: now.steady_ms,
            abandoned_ms: None,
            retired_ms: None,
            totals: Tally::default(),
            meter: Meter::default(),
            rules,
        }
    }

    /// A policy has changed its rules. None changes how groups are kept, or who is served.
    pub fn set_rules(&mut self, rules: Arc<Rules>, now: Now) {
        let old = std::mem::replace(&mut self.rules, rules);
        (self.known_head, self.known_sidelined) = (None, None);
        if old.expires_ms != self.rules.expires_ms {
            self.renew(now);
        }
        if old.max_bytes.is_some() != self.rules.max_bytes.is_some() {
            (self.sidelined, self.priorities) =
                (Sidelined::new(self.rules.max_bytes.is_some()), Priorities::default());
            self.sort_again();
        }
    }

    /// Does what is due, as far as the budget goes.
    pub fn work(&mut self, cx: &mut Context<'_>) {
        self.is_behind = false;
        self.catch_up(cx);
        if self.is_gathering() {
            // With a budget of its own, so that neither it nor a busy consumer starves the other.
            cx.is_cut_short |= std::mem::replace(&mut cx.budget, BUDGET) == 0;
            self.read_schedule(cx);
            self.replay(cx);
        }
        self.meter.note(self.totals, cx.now);
    }

    /// Whether it is still going through the log for its messages, or for their times. That may
    /// take long, and holds up no consumer.
    pub fn is_gathering(&self) -> bool {
        self.replays.is_under_way() || !self.schedule.is_read()
    }

    /// As [`work`](Self::work), and gives whether its counts and its head are now up to date. That does
    /// not wait for consumers that take as fast as the disk gives, since they may never stop.
    pub fn catch_up(&mut self, cx: &mut Context<'_>) -> bool {
        self.head_expires_ms = None;
        if self.is_disordered {
            self.sort_again();
        }
        self.window.iter_mut().for_each(|window| window.set_time(cx.now));
        if let Groups::Sticky(sticky) = &mut self.groups {
            sticky.end_unproven(cx.now.steady_ms);
        }
        self.roster.choose_active(&self.out);
        self.follow_board(cx.tables);
        self.sidelined.read_sizes(cx.log);
        self.end_rests(cx.now);
        self.admit_overflow(cx.now);
        self.release_due(cx);
        self.fill(cx);
        if self.fills.is_empty() {
            self.sort(cx);
        }
        self.bound_ids(cx);
        if cx.is_reading() {
            return false;
        }
        self.time_out_groups(cx);
        if !self.is_behind {
            self.dispatch(cx);
            self.is_behind = cx.is_reading();
        }
        if !self.is_behind {
            self.trim(cx);
        }
        !cx.has_more() && (self.is_behind || !cx.is_reading())
    }

    /// Whether the consumer's credit would be used, once the disk has answered.
    pub fn has_more_for(&self, consumer: ConsumerRef) -> bool {
        (self.is_behind || self.is_gathering()) && self.credit(consumer) > 0
    }

    fn credit(&self, consumer: ConsumerRef) -> u64 {
        self.pickers.credit(consumer).unwrap_or_else(|| self.roster.credit(consumer))
    }

    /// When to [`work`](Self::work), and to ask [`has_lapsed`](Self::has_lapsed), without input.
    pub fn deadline(&self, now: Now) -> Option<u64> {
        let steady =
            |wall_ms: u64| now.steady_ms.saturating_add(wall_ms.saturating_sub(now.wall_ms()));
        let first = |sets: &BTreeMap<u64, PositionSet>| sets.keys().next().copied();
        let timed = [
            self.head_expires_ms,
            self.group_expires_ms(),
            self.schedule.next_ms(),
            self.ids_expire_ms(),
        ]
        .map(|at| at.map(steady));
        // A lapse that is already due waits for the other shards, which no timer can hurry.
        let lapses_ms = self.lapses_ms().filter(|&lapses_ms| lapses_ms > now.steady_ms);
        let unproven = match &self.groups {
            Groups::Sticky(sticky) => sticky.deadline(),
            Groups::Complete(_) => None,
        };
        let window = self.window.as_ref().and_then(Window::deadline);
        [first(&self.resting), first(&self.overflow), lapses_ms, unproven, window]
            .into_iter()
            .chain(timed)
            .flatten()
            .min()
    }

    /// Gives the consumer's rank, or `None` if it clashes with an exclusive one.
    pub fn attach(
        &mut self,
        consumer: ConsumerRef,
        attach: &peer::Attach,
        tables: &Tables,
    ) -> Option<u64> {
        if attach.browses {
            self.pickers.attach(consumer, attach);
            return Some(0);
        }
        let rank = self.roster.attach(consumer, attach)?;
        self.pickers.attach(consumer, attach);
        match attach.rank {
            0 => self.follow_board(tables),
            _ => self.kept.board = self.roster.sole(),
        }
        (self.has_had_consumer, self.abandoned_ms) = (true, None);
        self.roster.add_credit(consumer, attach.credit);
        Some(rank)
    }

    pub fn detach(&mut self, consumer: ConsumerRef, now: Now) {
        self.leavers.insert(consumer);
        if self.remove_consumer(consumer) {
            self.leave_unused(now.steady_ms);
        }
    }

    /// All that was on its way to a detached consumer has come back.
    pub fn finish_detach(&mut self, consumer: ConsumerRef) {
        self.leavers.remove(&consumer);
    }

    pub fn is_detaching(&self) -> bool {
        !self.leavers.is_empty()
    }

    /// Whether a consumer on this shard may have a lock or a group.
    pub fn is_tied_to(&self, ordinal: u32) -> bool {
        let has_groups = !matches!(&self.groups, Groups::Sticky(sticky) if sticky.is_empty());
        (has_groups || self.roster.keeps_order()) && !self.roster.on_shard(ordinal).is_empty()
    }

    /// A shard's consumers are out of reach, though they may come back. Gives whether that changes
    /// anything here.
    pub fn cut_off(&mut self, ordinal: u32, now: Now) -> bool {
        let lost = self.roster.on_shard(ordinal);
        self.pickers.forget_browsers(ordinal);
        let leavers = self.leavers.extract_if(.., |leaver| leaver.ordinal == ordinal).count();
        for &consumer in &lost {
            self.remove_consumer(consumer);
            self.leave_unused(now.steady_ms + REATTACH_GRACE_MS);
        }
        let Some(sent) = self.out.remove(&ordinal) else { return lost.len() + leavers > 0 };
        self.redelivered.add_all(&sent);
        self.put_back(sent);
        true
    }

    fn remove_consumer(&mut self, consumer: ConsumerRef) -> bool {
        let was_attached = self.roster.detach(consumer);
        self.pickers.detach(consumer);
        if let Groups::Sticky(sticky) = &mut self.groups {
            sticky.detached(consumer, &self.roster);
        }
        was_attached
    }

    pub fn add_credit(&mut self, consumer: ConsumerRef, credit: u64) {
        match self.pickers.credit_mut(consumer) {
            Some(own) => *own = own.saturating_add(credit),
            None => self.roster.add_credit(consumer, credit),
        }
    }

    pub fn drop_credit(&mut self, consumer: ConsumerRef) {
        match self.pickers.credit_mut(consumer) {
            Some(own) => *own = 0,
            None => self.roster.drop_credit(consumer),
        }
    }

    pub fn pending(&self) -> &PositionSet {
        &self.pending
    }

    pub fn consumers(&self) -> u32 {
        self.roster.len() as u32
    }

    /// Those that are due.
    pub fn due(&self) -> PositionSet {
        self.pending.without(&self.schedule.positions())
    }

    /// Messages that are due and not settled, whether or not a consumer has them.
    pub fn backlog(&self) -> u64 {
        self.pending.len()
            - self.delayed()
            - self.provisional.values().map(PositionSet::len).sum::<u64>()
    }

    /// Messages that wait for a consumer.
    pub fn waiting(&self) -> u64 {
        let resting: u64 = self.resting.values().map(PositionSet::len).sum();
        self.pending.len() + resting - self.set_aside().map(PositionSet::len).sum::<u64>()
    }

    pub fn figures(&self, now: Now) -> Figures {
        let (unacked, consumers) =
            (self.out.values().map(PositionSet::len).sum(), self.consumers());
        Figures {
            ready: self.waiting(),
            delayed: self.delayed(),
            unacked,
            consumers,
            totals: self.totals,
            rates: self.meter.rates(self.totals, now),
        }
    }

    /// Of their bodies, if the queue limits them.
    pub fn waiting_bytes(&self) -> u64 {
        self.ready.size_bytes + self.sidelined.size_bytes()
    }

    /// The places that do not lead to a consumer by themselves.
    fn set_aside(&self) -> impl Iterator<Item = &PositionSet> {
        let timed = self.resting.values().chain(self.overflow.values());
        let leaving =
            self.provisional.values().chain(self.dying.iter().map(|dying| &dying.positions));
        self.out.values().chain(timed).chain(self.schedule.sets()).chain(leaving)
    }

    pub fn open_groups(&self, list: &peer::ListGroups, now: Now) -> Vec<peer::Group> {
        let Groups::Complete(complete) = &self.groups else { return Vec::new() };
        complete.list(list.after.as_deref(), now.wall_ms()).take(list.limit as usize).collect()
    }
}
