//! What shards tell people through the address's status. The operator makes conditions of it.

use serde_json::json;
use tonic::Status;
use topicmesh_proto::v1::{AddressRef, ReportRequest};
use topicmesh_resources::{AddressStatus, DefinitionsStatus, Draining, merge_patch, names};

use super::{KubernetesStore, won};

/// A text may quote queue names, and the status has one for each shard.
const TEXT_CHARS: usize = 2000;

impl KubernetesStore {
    /// Writes what `change` does to the status as this replica last saw it, and nothing else. No
    /// decision rests on a remark, and shards repeat them, so the write has no precondition.
    pub(super) async fn remark(
        &self,
        key: &AddressRef,
        change: impl FnOnce(&mut AddressStatus),
    ) -> Result<(), Status> {
        let before = self.live(key)?.status;
        let mut after = AddressStatus::clone(&before);
        change(&mut after);
        if after != *before {
            let patch = json!({"status": merge_patch(&*before, &after)});
            won(self.patch_address_status(key, patch).await)?;
        }
        Ok(())
    }
}

pub fn take_report(status: &mut AddressStatus, address: &str, report: &ReportRequest) {
    let said = |text: &str| (!text.is_empty()).then(|| text.chars().take(TEXT_CHARS).collect());
    let ordinal = report.ordinal;
    match said(&report.draining) {
        Some(waiting_for) => status.draining = Some(Draining { ordinal, waiting_for }),
        None => _ = status.draining.take_if(|draining| draining.ordinal == ordinal),
    }
    let pod = names::pod(address, ordinal);
    match said(&report.halted) {
        Some(text) => _ = status.halted.insert(pod, text),
        None => _ = status.halted.remove(&pod),
    }
    if report.is_leader {
        status.unmirrored = said(&report.unmirrored);
    }
    if let Ok(generation @ 1..) = i64::try_from(report.followed) {
        status.definitions =
            Some(DefinitionsStatus { generation, problem: said(&report.unfollowed) });
    }
}

/// Once there are views, an old shard is one pod that cannot run, and the operator says that.
pub fn take_release(status: &mut AddressStatus, is_old: bool) {
    status.old_release = is_old && !status.membership.as_ref().is_some_and(|it| it.has_views());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_takes_back_only_its_own_words_and_a_leader_those_of_any_leader() {
        let mut status = AddressStatus::default();
        let mut report = |ordinal, is_leader, text: &str| {
            let [draining, halted, unmirrored] = [text; 3].map(str::to_owned);
            let report = ReportRequest {
                ordinal,
                is_leader,
                draining,
                halted,
                unmirrored,
                ..Default::default()
            };
            take_report(&mut status, "prices", &report);
            [status.draining.is_some(), !status.halted.is_empty(), status.unmirrored.is_some()]
        };
        assert_eq!(report(2, true, "trouble"), [true, true, true]);
        assert_eq!(report(1, false, ""), [true, true, true]);
        assert_eq!(report(1, true, ""), [true, true, false]);
        assert_eq!(report(2, false, ""), [false, false, false]);
    }
}
