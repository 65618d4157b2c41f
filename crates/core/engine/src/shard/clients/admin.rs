//! The requests of people about last values and open groups.

use topicmesh_proto::{
    peer::{Group, ListGroups, ask},
    records::{Flushed, control::Kind},
};

use super::requests::{Attempt, Notes, Step};
use crate::{GroupInfo, Reply, shard::Shard};

impl Shard {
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
