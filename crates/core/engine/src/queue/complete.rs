//! Groups that are held back until every piece is there, and are then sent as one.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    mem,
    ops::Bound,
};

use topicmesh_proto::peer;

use super::sticky::GroupId;
use crate::{
    Piece, Position, QueueId,
    death::{Alias, Dying, Reason},
    position::{PositionSet, Span},
};

/// A whole group is sent in one message between shards.
const MAX_PIECES: i64 = 1_000_000;
/// How many finished groups are remembered, to tell a late piece from the start of a new group.
const REMEMBERED: usize = 100_000;
const GROUP_BYTES: u64 = 300;
const PIECE_BYTES: u64 = size_of::<(u32, Position)>() as u64;

#[derive(Debug, Default)]
pub(super) struct Complete {
    open: BTreeMap<GroupId, Open>,
    by_age: BTreeSet<(u64, GroupId)>,
    /// In the order in which they became whole.
    ready: BTreeMap<u64, Whole>,
    /// Those that are with a consumer or wait out a backoff, by their first piece.
    sent: BTreeMap<Position, Whole>,
    /// Each group in `ready` and `sent`.
    wholes: BTreeMap<GroupId, Taken>,
    /// Pieces that waited for their id, and must now be filed again.
    released: PositionSet,
    /// About what the open groups take in memory.
    open_bytes: u64,
    finished: BTreeMap<GroupId, u32>,
    finished_order: VecDeque<GroupId>,
    completed: u64,
}

#[derive(Debug)]
struct Open {
    /// Sorted by sequence number.
    pieces: Vec<(u32, Position)>,
    size: Option<u32>,
    since_ms: u64,
}

#[derive(Debug)]
struct Whole {
    id: GroupId,
    order: u64,
    pieces: Vec<Position>,
}

/// An id that a whole group has, until that group is settled.
#[derive(Debug)]
struct Taken {
    size: u32,
    /// `Some` if the group may have been acked before, at an earlier home or in the past that a
    /// replay brings. Further pieces may then be the id's next use and not repeats, so they wait
    /// here.
    successors: Option<PositionSet>,
}

pub(super) enum Added {
    Kept,
    Repeated,
    /// The piece, or earlier ones that it shows to be past the end.
    Refused(Dying),
}

impl Complete {
    pub fn add(
        &mut self,
        piece: &Piece<'_>,
        position: Position,
        time_ms: u64,
        was_sent: bool,
    ) -> Added {
        let taken = self.wholes.get_mut(piece.group);
        if let Some(Taken { successors: Some(successors), .. }) = taken {
            successors.insert(position.span());
            return Added::Kept;
        }
        let known = self.open.get(piece.group);
        let known_size = known.and_then(|open| open.size).or(taken.map(|taken| taken.size));
        let highest =
            known.and_then(|open| open.pieces.last()).map_or(0, |&(sequence, _)| sequence);
        let refuse = |reason, detail| Added::Refused(Dying::of([position], reason, detail));
        let (sequence, size) = match numbers(piece, highest, known_size) {
            Ok(numbers) => numbers,
            Err(detail) => return refuse(Reason::BadSequence, detail),
        };
        // An id may be used again, so only a piece that starts no group of its own is late.
        let finished_size =
            self.finished.get(piece.group).filter(|_| known.is_none() && piece.size.is_none());
        if let Some(end) = known_size.or(finished_size.copied()).filter(|&end| sequence > end) {
            return refuse(Reason::LateSequence, format!("piece {sequence} of a group of {end}"));
        }
        if let Some((known, size)) = known_size.zip(size).filter(|(known, size)| known != size) {
            return refuse(Reason::BadSequence, format!("it closes at {size} a group of {known}"));
        }
        if self.wholes.contains_key(piece.group) {
            return Added::Repeated;
        }
        self.insert(piece.group, (sequence, position), size, time_ms, was_sent)
    }

    fn insert(
        &mut self,
        id: &[u8],
        piece: (u32, Position),
        size: Option<u32>,
        time_ms: u64,
        was_sent: bool,
    ) -> Added {
        let id: GroupId =
            self.open.get_key_value(id).map_or_else(|| id.into(), |(id, _)| id.clone());
        let open = self.open.entry(id.clone()).or_insert_with(|| {
            self.by_age.insert((time_ms, id.clone()));
            self.open_bytes += GROUP_BYTES + id.len() as u64;
            Open { pieces: Vec::new(), size: None, since_ms: time_ms }
        });
        let Err(index) = open.pieces.binary_search_by_key(&piece.0, |&(sequence, _)| sequence)
        else {
            return Added::Repeated;
        };
        if open.pieces.len() == open.pieces.capacity() {
            // Groups may wait by the hundred thousand, so doubling would waste too much.
            open.pieces.reserve_exact(open.pieces.len() / 8 + 1);
        }
        open.pieces.insert(index, piece);
        self.open_bytes += PIECE_BYTES;
        open.size = open.size.or(size);
        let Some(size) = open.size else { return Added::Kept };
        let late =
            open.pieces.split_off(open.pieces.partition_point(|&(sequence, _)| sequence <= size));
        self.open_bytes -= PIECE_BYTES * late.len() as u64;
        if open.pieces.len() == size as usize {
            let pieces = self.close(&id).pieces.into_iter().map(|(_, position)| position).collect();
            self.completed += 1;
            self.wholes.insert(
                id.clone(),
                Taken { size, successors: was_sent.then(PositionSet::default) },
            );
            self.ready.insert(self.completed, Whole { id, order: self.completed, pieces });
        }
        if late.is_empty() {
            return Added::Kept;
        }
        let late = late.into_iter().map(|(_, position)| position);
        Added::Refused(Dying::of(late, Reason::LateSequence, format!("its group closed at {size}")))
    }

    fn close(&mut self, id: &GroupId) -> Open {
        let open = self.open.remove(id).expect("only an open group is closed");
        self.by_age.remove(&(open.since_ms, id.clone()));
        self.open_bytes -= GROUP_BYTES + id.len() as u64 + PIECE_BYTES * open.pieces.len() as u64;
        open
    }

    fn free_id(&mut self, id: &GroupId) {
        if let Some(Taken { successors: Some(successors), .. }) = self.wholes.remove(id) {
            self.released.add_all(&successors);
        }
    }

    pub fn take_released(&mut self) -> PositionSet {
        mem::take(&mut self.released)
    }

    pub fn open_bytes(&self) -> u64 {
        self.open_bytes
    }

    /// The pieces of the next whole group, in order.
    pub fn send(&mut self) -> Option<Vec<Position>> {
        let (_, whole) = self.ready.pop_first()?;
        let pieces = whole.pieces.clone();
        self.sent.insert(pieces[0], whole);
        Some(pieces)
    }

    /// A consumer has this group from an earlier home. The queue must then sort its messages again.
    pub fn resume(&mut self, id: GroupId, pieces: Vec<Position>) {
        // So that sorting again does not free the id, as that of a group which was not sent.
        self.ready.retain(|_, whole| whole.id != id);
        let taken = Taken { size: pieces.len() as u32, successors: Some(PositionSet::default()) };
        self.wholes.insert(id.clone(), taken);
        self.completed += 1;
        self.sent.insert(pieces[0], Whole { id, order: self.completed, pieces });
    }

    /// The pieces of the whole groups that are to be sent next.
    pub fn upcoming(&self) -> impl Iterator<Item = Position> {
        self.ready.values().flat_map(|whole| whole.pieces.iter().copied())
    }

    /// These were acked.
    pub fn finish(&mut self, span: Span) {
        for whole in self.take_sent(span) {
            self.free_id(&whole.id);
            if self.finished.insert(whole.id.clone(), whole.pieces.len() as u32).is_none() {
                self.finished_order.push_back(whole.id);
            }
            if self.finished_order.len() > REMEMBERED {
                self.finished_order.pop_front().map(|id| self.finished.remove(&id));
            }
        }
    }

    /// Takes the groups that have failed out of `positions`. They may be redriven, so they are
    /// not remembered as finished.
    pub fn fail(&mut self, positions: &mut PositionSet) -> Vec<PositionSet> {
        let failed = self.take_within(positions);
        failed.iter().for_each(|whole| self.free_id(&whole.id));
        failed.iter().map(Whole::positions).collect()
    }

    /// Takes the groups out of `positions`, to send them again.
    pub fn put_back(&mut self, positions: &mut PositionSet) {
        let returned = self.take_within(positions);
        self.ready.extend(returned.into_iter().map(|whole| (whole.order, whole)));
    }

    fn take_within(&mut self, positions: &mut PositionSet) -> Vec<Whole> {
        let wholes: Vec<_> = positions.spans().flat_map(|span| self.take_sent(span)).collect();
        wholes.iter().for_each(|whole| positions.remove_all(&whole.positions()));
        wholes
    }

    fn take_sent(&mut self, span: Span) -> Vec<Whole> {
        self.sent
            .extract_if(span.first()..span.past(), |_, _| true)
            .map(|(_, whole)| whole)
            .collect()
    }

    /// Every piece that waits here: for the rest of its group, for a consumer, or for its group's id.
    pub fn waiting(&self) -> impl Iterator<Item = Position> {
        let open = self.open.values().flat_map(|open| open.pieces.iter().map(|&(_, piece)| piece));
        let successors = self.wholes.values().filter_map(|taken| taken.successors.as_ref());
        let unfiled = successors.chain([&self.released]).flat_map(PositionSet::positions);
        open.chain(self.upcoming()).chain(unfiled)
    }

    /// Forgets every group that has not been sent.
    pub fn clear(&mut self) {
        self.open.clear();
        self.by_age.clear();
        (self.open_bytes, self.released) = Default::default();
        while let Some((_, whole)) = self.ready.pop_first() {
            self.wholes.remove(&whole.id);
        }
        let successors = self.wholes.values_mut().filter_map(|taken| taken.successors.as_mut());
        successors.for_each(|successors| *successors = PositionSet::default());
    }

    /// When the first piece of the oldest open group was published.
    pub fn oldest_ms(&self) -> Option<u64> {
        self.by_age.first().map(|&(since_ms, _)| since_ms)
    }

    /// `why` is added to the missing numbers.
    pub fn give_up_oldest(&mut self, why: &str) -> Option<Dying> {
        let (_, id) = self.by_age.first()?.clone();
        Some(self.give_up_open(&id, Reason::GroupTimeout, why))
    }

    /// For an administrator. `None` unless the group is open, or whole and not sent.
    pub fn give_up(&mut self, queue: QueueId, id: &[u8]) -> Option<Dying> {
        if self.open.contains_key(id) {
            return Some(self.give_up_open(&id.into(), Reason::GroupFailed, ""));
        }
        let (_, whole) = self.ready.extract_if(.., |_, whole| *whole.id == *id).next()?;
        self.free_id(&whole.id);
        let group = whole.positions();
        let alias = group.firsts().next().map(|first| Alias::new(queue, first, group.len()));
        Some(Dying { whole: true, alias, ..Dying::new(group, Reason::GroupFailed) })
    }

    pub fn is_sent(&self, id: &[u8]) -> bool {
        self.sent.values().any(|whole| *whole.id == *id)
    }

    fn give_up_open(&mut self, id: &GroupId, reason: Reason, why: &str) -> Dying {
        let open = self.close(id);
        let detail = format!("missing {}{why}", open.gaps());
        let pieces = open.pieces.into_iter().map(|(_, position)| position);
        Dying { whole: true, ..Dying::of(pieces, reason, detail) }
    }

    pub fn list(&self, after: Option<&[u8]>, now_ms: u64) -> impl Iterator<Item = peer::Group> {
        let range = (after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        self.open.range::<[u8], _>(range).map(move |(id, open)| peer::Group {
            id: id.to_vec().into(),
            age_ms: now_ms.saturating_sub(open.since_ms),
            pieces: open.pieces.len() as u64,
            size: open.size.map(Into::into),
            gaps: open.gaps(),
        })
    }
}

/// A piece's sequence number and the size that it gives its group, or what is wrong with them.
fn numbers(
    piece: &Piece<'_>,
    highest: u32,
    known_size: Option<u32>,
) -> Result<(u32, Option<u32>), String> {
    let sequence = match piece.sequence {
        Some(-1) => known_size.unwrap_or(highest + 1),
        Some(sequence @ 1..=MAX_PIECES) => sequence as u32,
        _ => return Err(format!("JMSXGroupSeq must be an integer from 1 to {MAX_PIECES}, or -1")),
    };
    match piece.size {
        Some(size) if piece.last && size > sequence.into() => {
            Err(format!("x-group-last closes at {sequence} a group of {size}"))
        }
        Some(size) if (sequence.into()..=MAX_PIECES).contains(&size) => {
            Ok((sequence, Some(size as u32)))
        }
        Some(_) => Err(format!(
            "x-group-size must be an integer from {sequence} to {MAX_PIECES}, and x-group-last a boolean"
        )),
        None => Ok((sequence, (piece.last || piece.sequence == Some(-1)).then_some(sequence))),
    }
}

impl Whole {
    fn positions(&self) -> PositionSet {
        self.pieces.iter().map(|piece| piece.span()).collect()
    }
}

impl Open {
    /// As in `2, 5-7`, or `2, 5-` while the end is not known.
    fn gaps(&self) -> String {
        const SHOWN: usize = 50;
        let (mut gaps, mut next) = (Vec::new(), 1);
        let numbers = self.pieces.iter().map(|&(sequence, _)| sequence);
        for present in numbers.chain(self.size.map(|size| size + 1)) {
            match present - next {
                0 => {}
                1 => gaps.push(next.to_string()),
                _ => gaps.push(format!("{next}-{}", present - 1)),
            }
            next = present + 1;
        }
        gaps.extend(self.size.is_none().then(|| format!("{next}-")));
        if gaps.len() > SHOWN {
            let more = gaps.drain(SHOWN..).count();
            gaps.push(format!("and {more} more"));
        }
        gaps.join(", ")
    }
}
