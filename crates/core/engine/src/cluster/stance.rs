//! This shard's part in a change of view: it promises, and then installs the view or finds itself out.
//!
//! From its promise until the view is installed a shard is **sealed**. It sends nothing that it
//! writes meanwhile, and takes only what other sealed members hold. So once all of them hold the
//! same, that is all that can ever be confirmed of the shards that leave. `testing/model` checks this.

use std::collections::VecDeque;

use prost::Message as _;
use topicmesh_proto::{records::Stance, v1::View};

use super::{Cluster, Event, InForce};
use crate::store::Store;

pub(crate) struct Stances {
    /// What this shard goes by.
    wanted: Stance,
    /// What it tells its peers, since it is on disk.
    stored: Stance,
    /// Later ones, each with how far the log must sync for it to be stored.
    unstored: VecDeque<(u64, Stance)>,
    /// While it is sealed, the end of its origin as the peers are told it.
    sealed_at: Option<u64>,
    /// No member can come to hold more of this shard's earlier origins than it does.
    is_open: bool,
    /// Counts the changes of all this.
    serial: u64,
}

impl Stances {
    pub(super) fn new(mut stance: Stance, store: &mut Store) -> Self {
        store.set_epoch(stance.view.get_or_insert_default().epoch);
        Self {
            sealed_at: stance.promise.is_some().then_some(0),
            wanted: stance.clone(),
            stored: stance,
            unstored: VecDeque::new(),
            is_open: false,
            serial: 0,
        }
    }

    /// The latest active view that this shard has heard of. Its id is 0 if there is none.
    #[inline]
    pub fn latest(&self) -> &View {
        self.wanted.view.as_ref().expect("there is one from the start")
    }

    pub fn stored(&self) -> &Stance {
        &self.stored
    }

    /// Whether the peers are told the stance that this shard goes by.
    pub fn is_stored(&self) -> bool {
        self.unstored.is_empty()
    }

    pub fn promise(&self) -> Option<&View> {
        self.wanted.promise.as_ref()
    }

    /// Whether it has promised the first view of a lineage.
    pub fn is_founding(&self) -> bool {
        self.promise().is_some_and(|promise| promise.follows == 0)
    }

    pub fn lineage(&self) -> u64 {
        self.wanted.lineage
    }

    /// Of the latest view.
    #[inline]
    pub fn is_member(&self) -> bool {
        self.wanted.is_member
    }

    #[inline]
    pub fn is_sealed(&self) -> bool {
        self.sealed_at.is_some()
    }

    pub fn sealed_at(&self) -> Option<u64> {
        self.sealed_at
    }

    /// Whether this shard's earlier origins are closed, so that it may write its new one.
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn serial(&self) -> u64 {
        self.serial
    }

    fn change(&mut self, store: &mut Store, change: impl FnOnce(&mut Stance)) {
        change(&mut self.wanted);
        let synced = store.set_note(self.wanted.encode_to_vec().into());
        self.unstored.push_back((synced, self.wanted.clone()));
        if self.wanted.promise.is_some() {
            self.sealed_at.get_or_insert(store.next_position().offset);
        }
        self.serial += 1;
    }
}

impl Cluster {
    /// For a view that is active, or has been. `is_stored` says that the subscription service has it.
    pub(super) fn hear_view(&mut self, view: &View, is_stored: bool, store: &mut Store) {
        let stances = &mut self.stances;
        let is_promised = stances.promise().is_some_and(|promise| promise.id == view.id);
        let before = stances.latest();
        let is_later = match view.lineage == before.lineage {
            true => view.epoch > before.epoch,
            false => is_stored || is_promised,
        };
        if !is_later {
            return;
        }
        let (was_member, before) = (stances.is_member(), before.clone());
        stances.change(store, |stance| {
            if is_promised {
                *stance = Stance { lineage: view.lineage, is_member: true, ..Stance::default() };
            } else {
                stance.is_member = false;
                // Another founding may have a lower epoch, if the service has lost its data meanwhile.
                let is_outrun =
                    |promise: &View| promise.follows == 0 && view.lineage != before.lineage;
                stance.promise.take_if(|it| view.epoch > stance.promised_in || is_outrun(it));
            }
            stance.view = Some(view.clone());
        });
        stances.is_open = is_promised;
        if view.lineage != before.lineage {
            self.in_force = InForce::default();
        }
        if was_member && !is_promised {
            tracing::warn!(epoch = view.epoch, "the other shards have gone on without this one");
            // What no disk had may have been lost since, and its number used again.
            self.in_force.spread = self.in_force.settled;
            self.events.push_back(Event::Expelled);
        }
        let left = before.members.iter().filter(|it| **it != self.me && !view.members.contains(it));
        self.events.extend(left.map(|member| Event::PeerLost(member.ordinal)));
        self.events.push_back(Event::ReachChanged);
    }

    /// For a proposal that the subscription service has now. One that a peer holds may be from before
    /// the service lost its data.
    pub(super) fn hear_proposal(&mut self, proposal: &View, store: &mut Store) {
        let stances = &mut self.stances;
        let highest = stances.promise().map_or(0, |it| it.epoch).max(stances.latest().epoch);
        let promised_in = match proposal.follows {
            0 => proposal.epoch.saturating_sub(1),
            follows if follows == stances.latest().id => stances.latest().epoch,
            _ => return,
        };
        if proposal.epoch > highest && proposal.members.contains(&self.me) {
            let promise = Some(proposal.clone());
            stances.change(store, |it| (it.promise, it.promised_in) = (promise, promised_in));
            if proposal.members.len() == 1 {
                // What the others have collected, nobody could give back if it were damaged here.
                store.snapshot();
            }
        }
    }

    /// Every member has stopped taking this shard's earlier origins, and it has all that they have.
    pub fn open(&mut self, store: &mut Store) {
        self.stances.is_open = true;
        if self.stances.wanted.doubtful {
            self.stances.change(store, |stance| stance.doubtful = false);
        }
    }

    /// For a volume that is about to take its first records of the latest view's lineage.
    pub fn adopt_lineage(&mut self, store: &mut Store) {
        let lineage = self.stances.latest().lineage;
        self.stances.change(store, |stance| stance.lineage = lineage);
    }

    /// For when a peer is given this shard's tables, which show all that it has written.
    pub fn show_all(&mut self, store: &Store) {
        self.stances.sealed_at.iter_mut().for_each(|end| *end = store.next_position().offset);
    }

    /// For after the log has synced.
    pub fn follow_disk(&mut self, store: &mut Store) {
        let (stances, synced) = (&mut self.stances, store.log().synced());
        while let Some((_, stance)) = stances.unstored.pop_front_if(|(at, _)| *at <= synced) {
            let is_new = stance.is_member && stance.view != stances.stored.view;
            if let Some(view) = stance.view.as_ref().filter(|_| is_new) {
                let members: Vec<_> = view.members.iter().map(|member| member.ordinal).collect();
                tracing::info!(view.epoch, ?members, view.leader, "this shard is in a new view");
                store.set_epoch(view.epoch);
                self.events.push_back(Event::Installed);
            }
            stances.stored = stance;
            self.peers.owe_status();
            if stances.unstored.is_empty() && stances.wanted.promise.is_none() {
                stances.sealed_at = None;
            }
        }
        // The others wait to hear that this shard holds what they do.
        if stances.is_sealed() {
            self.peers.owe_status();
        }
        self.confirm(store);
    }
}
