//! What a checkpoint says of some pending messages, since it cannot be read from them.

use topicmesh_proto::records::{Mark, Marked};

use crate::position::{Malformed, PositionSet};

/// [`Mark`] says what each means.
#[derive(Clone, Debug, Default)]
pub(crate) struct Marks {
    pub unchecked: PositionSet,
    pub delayed: PositionSet,
    pub kept: PositionSet,
}

impl Marks {
    /// What it takes to make the set with this mark `wanted`, unless it is already.
    pub fn change(&self, mark: Mark, wanted: &PositionSet) -> Option<Marked> {
        let before = match mark {
            Mark::Unchecked => &self.unchecked,
            Mark::Delayed => &self.delayed,
            Mark::Kept => &self.kept,
        };
        let (added, removed) = (wanted.without(before), before.without(wanted));
        (!(added.is_empty() && removed.is_empty())).then(|| Marked {
            mark: mark.into(),
            added: added.to_proto(),
            removed: removed.to_proto(),
        })
    }

    pub fn apply(&mut self, changes: &[Marked]) -> Result<(), Malformed> {
        for Marked { mark, added, removed } in changes {
            let marked = match Mark::try_from(*mark).map_err(|_| Malformed)? {
                Mark::Unchecked => &mut self.unchecked,
                Mark::Delayed => &mut self.delayed,
                Mark::Kept => &mut self.kept,
            };
            marked.remove_all(&PositionSet::from_proto(removed)?);
            marked.add_all(&PositionSet::from_proto(added)?);
        }
        Ok(())
    }

    pub fn save(&self) -> Vec<Marked> {
        let all = [
            (Mark::Unchecked, &self.unchecked),
            (Mark::Delayed, &self.delayed),
            (Mark::Kept, &self.kept),
        ];
        all.into_iter().filter_map(|(mark, marked)| Self::default().change(mark, marked)).collect()
    }
}
