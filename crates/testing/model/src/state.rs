//! All that the shards and the service know, and the few facts that only the checker does.

/// The shard whose record the model follows.
pub const WRITER: usize = 0;

const MAX_SHARDS: usize = 5;
const MAX_VIEWS: usize = 8;

/// An index into [`State::views`].
pub type ViewId = u8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct State {
    shards: [Shard; MAX_SHARDS],
    shard_count: u8,
    /// The first view and every proposal since. A shard may hear of any of them, however late.
    views: [View; MAX_VIEWS],
    view_count: u8,
    /// `None` while it is wiped.
    pub(crate) service: Option<Service>,
    pub(crate) was_wiped: bool,
    pub(crate) writer: Writer,
    /// The record is on its way to every shard.
    pub(crate) is_sent: bool,
    pub(crate) is_confirmed: bool,
    /// Some view or restart has made the record void.
    pub(crate) is_void: bool,
    /// The view that was activated last.
    pub(crate) latest: ViewId,
    /// A view was activated that does not follow the one before it.
    pub(crate) has_forked: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Shard {
    /// A bit for each view that has it as a member.
    member_of: u8,
    /// The latest active view that it has installed.
    pub view: ViewId,
    /// The latest proposal that it has fsynced. It is sealed until that is its view.
    pub promise: ViewId,
    /// It has fsynced the record.
    pub holds: bool,
    /// It has held the record at some time, so the writer may have its ack.
    pub has_acked: bool,
    /// It has answered the restarting writer, in the view that the writer is in.
    pub has_answered: bool,
    /// It takes the record only by pulling it.
    pub is_fenced: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct View {
    pub epoch: u8,
    /// The view that was active when it was proposed.
    pub base: ViewId,
    /// `None` unless it has been activated.
    pub origin: Option<Origin>,
    /// A pull that was answered for this view or proposal may yet arrive with the record.
    pub has_offer: bool,
}

/// What a view says of the writer's origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Open,
    /// It is closed with the record.
    Kept,
    /// It is closed without the record.
    Void,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Service {
    pub active: ViewId,
    /// Of the last proposal or view that it has stored. A wipe loses it, so an epoch can be used twice.
    pub epoch: u8,
    pub proposal: Option<ViewId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Writer {
    Running,
    /// It is asking the members for its old origin.
    Restarting {
        has_found: bool,
    },
    Restarted,
}

impl Shard {
    pub fn is_in(&self, view: ViewId) -> bool {
        self.member_of & 1 << view != 0
    }

    pub fn is_sealed(&self) -> bool {
        self.promise != self.view
    }
}

impl State {
    pub(crate) fn new(shards: usize, founders: usize) -> Self {
        let mut state = Self {
            shards: Default::default(),
            shard_count: shards as u8,
            views: Default::default(),
            view_count: 0,
            service: Some(Service { active: 0, epoch: 0, proposal: None }),
            was_wiped: false,
            writer: Writer::Running,
            is_sent: false,
            is_confirmed: false,
            is_void: false,
            latest: 0,
            has_forked: false,
        };
        state.add_view(View { origin: Some(Origin::Open), ..View::default() }, (1 << founders) - 1);
        state
    }

    /// The same for all states that differ only in how the shards other than the writer are numbered.
    pub fn canonical(&self) -> Self {
        let mut state = *self;
        state.shards_mut()[WRITER + 1..].sort_unstable();
        state
    }

    pub(crate) fn shards(&self) -> &[Shard] {
        &self.shards[..self.shard_count.into()]
    }

    pub(crate) fn shards_mut(&mut self) -> &mut [Shard] {
        &mut self.shards[..self.shard_count.into()]
    }

    pub(crate) fn view(&self, id: ViewId) -> View {
        self.views[usize::from(id)]
    }

    pub(crate) fn offer(&mut self, id: ViewId) {
        self.views[usize::from(id)].has_offer = true;
    }

    pub(crate) fn view_ids(&self) -> impl Iterator<Item = ViewId> + use<> {
        0..self.view_count
    }

    /// `members` has a bit for each shard.
    pub(crate) fn add_view(&mut self, view: View, members: u8) -> ViewId {
        let id = self.view_count;
        (self.views[usize::from(id)], self.view_count) = (view, id + 1);
        for (index, shard) in self.shards_mut().iter_mut().enumerate() {
            shard.member_of |= (members >> index & 1) << id;
        }
        id
    }

    pub(crate) fn activate(&mut self, id: ViewId, origin: Origin) {
        self.views[usize::from(id)].origin = Some(origin);
        self.has_forked |= self.view(id).base != self.latest;
        self.is_void |= origin == Origin::Void;
        self.latest = id;
    }

    /// How many members of a view something is true of, and how many members there are.
    pub(crate) fn count(&self, view: ViewId, is_so: impl Fn(&Shard) -> bool) -> (usize, usize) {
        let members = || self.shards().iter().filter(|shard| shard.is_in(view));
        (members().filter(|shard| is_so(shard)).count(), members().count())
    }

    pub(crate) fn most(&self, view: ViewId, is_so: impl Fn(&Shard) -> bool) -> bool {
        let (count, size) = self.count(view, is_so);
        2 * count > size
    }

    pub(crate) fn all(&self, view: ViewId, is_so: impl Fn(&Shard) -> bool) -> bool {
        let (count, size) = self.count(view, is_so);
        count == size
    }
}
