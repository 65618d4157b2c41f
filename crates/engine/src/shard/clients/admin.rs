//! The requests of people: dead letters, last values and open groups.

use topicmesh_proto::{
    peer::{Group, ListGroups, ask},
    records::{Flushed, control::Kind},
};

use super::requests::{Attempt, Notes, Step};
use crate::{
    Blocked, GroupInfo, Message, Position, QueueId, RefusalKind, Reply,
    position::PositionSet,
    record::{Fetched, fetch, flags},
    shard::{Shard, homes::deaths::GROUP_BUDGET_BYTES},
    tables::dead_letters::selection,
};

const REDRIVE_BYTES: usize = 8 << 20;

impl Shard {
    pub(crate) fn redrive(&mut self, name: &str, ids: &[Position], to: Option<&str>) -> Attempt {
        let queue = self.queue_named(name)?.id;
        let target = Some(to.map_or(Ok(queue), |to| self.queue_named(to).map(|entry| entry.id))?);
        if let Some(ordinal) = self.space.full_disk {
            return Err(RefusalKind::Unavailable.because(Blocked::Disk { ordinal }.to_string()));
        }
        let (mut rows, mut messages, mut size_bytes) = (PositionSet::default(), Vec::new(), 0);
        for &id in ids {
            let group = self.tables.dead_letters.with_group(queue, id).without(&rows);
            for position in group.positions() {
                match fetch(&mut self.log, position) {
                    Fetched::Here(stored) if size_bytes < GROUP_BUDGET_BYTES => {
                        size_bytes += stored.batch.record(stored.index).len();
                        messages.push(stored);
                    }
                    // The group is too large for one batch. Its id stays, to lead to the rest.
                    Fetched::Here(_) => {
                        rows.remove(id.span());
                        messages.retain(|stored| stored.position() != id);
                        break;
                    }
                    Fetched::Gone(_) => {}
                    Fetched::Later => {
                        let text = format!(
                            "message {position} is still being fetched from another shard; try again"
                        );
                        return Err(RefusalKind::Unavailable.because(text));
                    }
                }
                rows.insert(position.span());
            }
            if size_bytes >= self.config.step_bytes(REDRIVE_BYTES) {
                break;
            }
        }
        self.seal();
        for stored in &messages {
            self.journal.push_message(&Message { target, last_value: None, ..stored.message() });
        }
        Ok(self.remove_dead_letters(queue, &rows))
    }

    pub(crate) fn purge_dead_letters(&mut self, name: &str, ids: &[Position]) -> Attempt {
        let queue = self.queue_named(name)?.id;
        let is_row = |id: &&Position| self.tables.dead_letters.contains(queue, **id);
        let rows = ids.iter().filter(is_row).map(|id| id.span()).collect();
        Ok(self.remove_dead_letters(queue, &rows))
    }

    /// Removes rows, in one batch with what is already in the open one.
    fn remove_dead_letters(&mut self, queue: QueueId, rows: &PositionSet) -> Step {
        if rows.is_empty() {
            return Step::Reply(Reply::Count(0));
        }
        self.journal.push_control(
            flags::SIGNIFICANT | flags::AWAITED,
            Kind::Exhumed(selection(queue, rows)),
        );
        self.seal();
        Step::ReplyAfter(self.stored(), Reply::Count(rows.len()))
    }

    pub(crate) fn remove_last_values(&mut self, key: Option<&[u8]>) -> Step {
        let count = match key {
            Some(key) => self.last_value(key).is_some().into(),
            None => self.tables.last_values.current().len(),
        };
        self.write_topology([Kind::Flushed(Flushed { key: key.map(|key| key.to_vec().into()) })]);
        Step::ReplyAfter(self.stored(), Reply::Count(count))
    }

    pub(crate) fn list_groups(
        &mut self,
        name: &str,
        after: Option<&[u8]>,
        limit: u32,
        notes: &mut Notes,
    ) -> Attempt {
        let queue = self.queue_named(name)?.id;
        let Some(answer) = notes.answer_of(queue) else {
            let list = ListGroups { after: after.map(|after| after.to_vec().into()), limit };
            return self.ask_home(queue, ask::Kind::ListGroups(list), notes);
        };
        let info = |Group { id, age_ms, pieces, size, gaps }| GroupInfo {
            id: id.to_vec(),
            age_ms,
            pieces,
            size,
            gaps,
        };
        Ok(Step::Reply(Reply::Groups(answer.groups.into_iter().map(info).collect())))
    }
}
