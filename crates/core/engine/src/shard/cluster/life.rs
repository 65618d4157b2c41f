//! A shard's phases, and what moves it from one to the next.
//!
//! ```text
//! Starting <─> Rebuilding
//!    │ ^
//!    v │ evicted, or too far behind
//! Serving ─> Draining (back to Starting if it is given a place again)
//!
//! any ─> Stopping
//! ```

use topicmesh_proto::records::{Flushed, Started, control::Kind};

use super::{
    barrier::{Gather, Gathered},
    peers::Peer,
};
use crate::{
    Effect, Now, Phase, Refusal, RefusalKind, position::Vector, record::flags, shard::Shard,
};

/// How long a starting shard waits for members that do not answer.
const MEETING_MS: u64 = 2000;
/// How long a stopping shard waits for the others to store its last records.
const FAREWELL_MS: u64 = 3000;
/// How long the others are given to stop counting a draining shard as one of their copies.
const NOTICE_MS: u64 = 1000;

pub(crate) struct Life {
    pub phase: Phase,
    /// How often it has begun to serve.
    pub servings: u64,
    /// It took a founder's place, so there may be nothing to copy.
    pub is_founder: bool,
    /// It has heard of records that other shards wrote, so there is.
    has_heard_of_data: bool,
    pub waiting_for: Option<String>,
    since_ms: u64,
    gather: Option<Gather>,
    /// What the others must hold before this shard may leave.
    must_be_held: Option<Vector>,
    /// They do, so the end of its membership is its own doing.
    is_held: bool,
    /// The last snapshot, by the log's count. Stays once `Stopped` is sent, as one never reached.
    last_write: Option<u64>,
}

/// What a shard is waiting for, in plain words.
pub(crate) type Waiting = String;

impl Life {
    pub fn new(now: Now, is_rebuilding: bool) -> Self {
        Self {
            phase: if is_rebuilding { Phase::Rebuilding } else { Phase::Starting },
            servings: 0,
            is_founder: false,
            has_heard_of_data: false,
            waiting_for: None,
            since_ms: now.steady_ms,
            gather: None,
            must_be_held: None,
            is_held: false,
            last_write: None,
        }
    }
}

impl Shard {
    /// Clients are served only in [`Phase::Serving`].
    pub fn phase(&self) -> Phase {
        self.life.phase
    }

    /// Closes the clients and hands the queues over. [`Effect::Stopped`] follows within seconds;
    /// forwarders and peers must stay connected until then.
    pub fn stop(&mut self) {
        if self.life.phase != Phase::Stopping {
            self.enter(Phase::Stopping);
        }
    }

    #[inline]
    pub(crate) fn is_serving(&self) -> bool {
        self.life.phase == Phase::Serving
    }

    #[inline]
    pub(crate) fn check_serving(&self) -> Result<(), Refusal> {
        match self.is_serving() {
            true => Ok(()),
            false => {
                Err(RefusalKind::Unavailable.because("this shard is not serving; connect again"))
            }
        }
    }

    pub(crate) fn enter(&mut self, phase: Phase) {
        tracing::info!(?phase, "the shard enters a new phase");
        if self.is_serving() {
            self.close_clients(phase);
        }
        let life = &mut self.life;
        (life.phase, life.since_ms, life.gather, life.must_be_held) =
            (phase, self.now.steady_ms, None, None);
        (life.waiting_for, life.is_held) = (None, false);
        self.peers.owe_status();
        self.has_work = true;
    }

    fn close_clients(&mut self, next: Phase) {
        // What consumers have acked still counts. The homes take back the rest, and wait a while
        // for the clients to come back before they delete an auto-delete queue.
        self.send_flows();
        self.serve_asks();
        self.cut_off(self.me.ordinal);
        // The consumers go first, or they would be told that their exclusive queues were deleted.
        let exclusive = self.requests.owners.all();
        (self.consumers, self.requests, self.verdicts) = Default::default();
        exclusive.into_iter().for_each(|queue| self.delete_queue(queue));
        self.homes.asks.clear();
        self.homes.departing.extend(self.homes.live.keys());
        self.replays.stop_loading();
        let reason = match next {
            Phase::Stopping => "this shard is stopping",
            Phase::Draining => "this shard is leaving the address",
            _ => "this shard must catch up with the others",
        };
        self.effects.push_back(Effect::CloseClients { reason });
    }

    /// Stops serving if the shard has no place, is no member, or cannot catch up from the log.
    pub(crate) fn check_standing(&mut self) {
        if !self.has_place(self.me.ordinal) {
            self.enter(Phase::Draining);
        } else if !self.is_member(self.me) || self.donor().is_some() {
            self.enter(Phase::Starting);
        }
    }

    pub(crate) fn advance_life(&mut self) {
        let result = match self.life.phase {
            Phase::Serving => return,
            Phase::Starting | Phase::Draining if self.cannot_hand_over() => {
                tracing::warn!(
                    "restarting, since the queues cannot be handed over while its log is damaged"
                );
                return self.stop();
            }
            Phase::Starting => self.start(),
            Phase::Rebuilding => self.rebuild(),
            Phase::Draining => self.leave(),
            Phase::Stopping => self.finish(),
        };
        self.life.waiting_for = result.err();
    }

    /// The last checkpoints wait for a rescan, which waits for a damaged record, which may wait for
    /// this shard to rejoin or rebuild. The queues cannot just be dropped: this origin's later
    /// frontiers would speak for them.
    fn cannot_hand_over(&self) -> bool {
        !self.homes.live.is_empty()
            && self.replays.is_rescanning()
            && !self.is_whole()
            && self.has_lasted(FAREWELL_MS)
    }

    fn has_lasted(&self, duration_ms: u64) -> bool {
        self.life.since_ms + duration_ms <= self.now.steady_ms
    }

    fn start(&mut self) -> Result<(), Waiting> {
        if !self.homes.live.is_empty() {
            return Err("its queues to be handed over".into());
        } else if !self.has_place(self.me.ordinal) {
            self.enter(Phase::Draining);
            return self.leave();
        }
        self.join()?;
        if self.donor().is_some() {
            self.enter(Phase::Rebuilding);
            return Ok(());
        } else if !self.tables.applied.covers(self.log.ends()) {
            return Err("a peer that has the damaged part of its log".into());
        }
        self.life.has_heard_of_data |= !self.tables.applied.0.is_empty()
            || self.peers.greeted().any(|peer| !peer.applied.0.is_empty());
        // A volume that has never served cannot tell how much it lacks, so it waits until it has all
        // that a member has. With a part, it would also evict the shards that have the rest.
        let is_new = !self.tables.writers.has_volume(self.me.volume)
            && (!self.life.is_founder || self.life.has_heard_of_data);
        let absent = self.other_members().find(|member| self.peers.at(member.ordinal).is_none());
        if let Some(absent) =
            absent.filter(|_| !self.has_lasted(MEETING_MS) || is_new && !self.has_a_source())
        {
            // What it had set out to get may be only what another new volume had.
            self.life.gather = None;
            return Err(format!("shard {} to answer", absent.ordinal));
        }
        if let Some(sponsor) = self.awaited_sponsor() {
            return Err(format!("shard {} to take it back as a member", sponsor.ordinal));
        }
        let gather = self.life.gather.get_or_insert_with(|| self.peers.gather(self.now));
        let gathered = gather.poll(&self.peers, &self.tables.applied, self.now);
        // What is stuck may have died with its writer, so the next try asks the peers anew.
        self.life.gather.take_if(|_| gathered == Gathered::Stuck);
        if gathered == Gathered::NotYet || gathered == Gathered::Stuck && is_new {
            return Err("the forwarders to bring what the other shards have".into());
        }
        self.serve_clients();
        Ok(())
    }

    fn serve_clients(&mut self) {
        let is_first = self.life.servings == 0;
        let retired =
            self.tables.writers.open_origins(self.me.volume).map(|origin| origin.0).collect();
        let started =
            is_first.then_some(Kind::Started(Started { volume: self.me.volume, retired }));
        let starts_address = is_first && !self.peers.greeted().any(|peer| peer.status.has_served);
        let flushes = starts_address
            && self.config.last_value.is_some_and(|settings| settings.flush_on_start);
        let records =
            [started, Some(Kind::Members(self.members().clone())), Some(self.whole_seen())];
        self.write(
            flags::SIGNIFICANT,
            records
                .into_iter()
                .flatten()
                .chain(flushes.then_some(Kind::Flushed(Flushed { key: None }))),
        );

        self.enter(Phase::Serving);
        self.life.servings += 1;
        self.witness();
        self.absences.keep_calm(self.now);
        self.delete_stranded_queues();
        let own = self.tables.queues.iter().filter(|entry| self.is_home_of(entry));
        own.map(|entry| entry.id)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.gather_for(id));
        if !is_first {
            // A session may still carry asks for the queues as they were, from consumers that have left.
            self.peers
                .all
                .keys()
                .copied()
                .collect::<Vec<_>>()
                .into_iter()
                .for_each(|ordinal| self.drop_peer(ordinal));
            self.replays.meeting_ms = self.now.steady_ms + MEETING_MS;
        }
    }

    fn leave(&mut self) -> Result<(), Waiting> {
        if self.has_place(self.me.ordinal) {
            self.enter(Phase::Starting);
            return Ok(());
        } else if !self.is_member(self.me) {
            // An evicted shard may still have the only copy of something.
            let is_safe =
                |peer: &Peer| peer.is_serving() && peer.applied.covers(&self.tables.significant.0);
            return match self.life.is_held
                || self.tables.significant.0.is_empty()
                || self.peers.greeted().any(is_safe)
            {
                true => Ok(()),
                false => Err("another shard to get what only this one holds".into()),
            };
        }
        if self.donor().is_some() && self.homes.live.is_empty() {
            // It could not read from the log how much the others hold.
            self.enter(Phase::Rebuilding);
            return Ok(());
        }
        let residents = self
            .tables
            .queues
            .iter()
            .filter(|entry| entry.home == self.me && entry.owner.is_none())
            .count();
        if residents > 0 || !self.homes.live.is_empty() {
            return Err(format!("{residents} subscriptions to get new homes"));
        } else if !self.has_lasted(NOTICE_MS) {
            return Err("the other shards to stop counting on it".into());
        }
        let staying: Vec<_> = self
            .members()
            .members
            .iter()
            .copied()
            .filter(|member| self.has_place(member.ordinal))
            .collect();
        if staying.len() < self.copies() {
            return Err(format!("{} other shards to be members", self.copies()));
        }
        let must_be_held =
            self.life.must_be_held.get_or_insert_with(|| self.tables.significant.clone());
        let holds = |volume| {
            self.tables
                .held
                .get(&volume)
                .map_or(must_be_held.0.is_empty(), |held| held.covers(&must_be_held.0))
        };
        if let Some(member) = staying.iter().find(|member| !holds(member.volume)) {
            return Err(format!("shard {} to hold all that this one holds", member.ordinal));
        }
        self.life.is_held = true;
        self.change_members(|members, me| members.retain(|&member| member != me));
        Err("the subscription service to record that it has left".into())
    }

    fn finish(&mut self) -> Result<(), Waiting> {
        let end = self.log.end(self.origin);
        let lacks = |member| {
            self.peers.of(member).is_some_and(|peer| peer.is_serving())
                && self.links.stored_by(member) < end
        };
        // The roll call is for auto-delete exchanges that this shard's clients have left unused.
        let is_unfinished = !self.homes.live.is_empty()
            || !self.roll_calls.is_idle()
            || self.other_members().any(lacks);
        match self.life.last_write {
            None if is_unfinished && !self.has_lasted(FAREWELL_MS) => {
                return Err("the others to store its last records".into());
            }
            None => {
                self.snapshot();
                self.life.last_write = Some(self.log.appended());
            }
            Some(last_write) if last_write <= self.log.synced() => {
                self.life.last_write = Some(u64::MAX);
                self.effects.push_back(Effect::Stopped);
            }
            Some(_) => {}
        }
        Ok(())
    }
}
