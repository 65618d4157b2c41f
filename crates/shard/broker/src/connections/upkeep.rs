//! What is done to all connections at once, and so only now and then.

use std::cmp::Reverse;

use topicmesh_engine::Shard;

use super::{Connection, Connections, table::serial};

/// A client that has taken no output for this long has stopped reading.
const STUCK_MS: u64 = 5000;

impl Connections {
    pub fn upkeep(&mut self, shard: &mut Shard, now_ms: u64) {
        self.refresh_rights(shard, now_ms);
        self.shed_unread_output(shard, now_ms);
        self.close_homeless(shard, now_ms);
    }

    fn close_homeless(&mut self, shard: &mut Shard, now_ms: u64) {
        for connection in self.table.iter() {
            let vhost = connection.endpoint.client().and_then(|client| Some(client.vhost()?.id));
            if vhost.is_some_and(|vhost| !shard.has_vhost(vhost)) {
                connection.endpoint.close("the vhost was deleted", shard, now_ms);
                self.agenda.make_due(connection);
            }
        }
    }

    /// Each client's output is bounded, but thousands that stop reading would add up.
    fn shed_unread_output(&mut self, shard: &mut Shard, now_ms: u64) {
        let (mut total, mut stuck) = (0, Vec::new());
        for connection in self.table.iter().filter(|connection| connection.is_admitted) {
            let bytes = connection.socket.unsent_bytes();
            total += bytes;
            if bytes > 0 && connection.flowed_ms + STUCK_MS <= now_ms {
                stuck.push((Reverse(bytes), connection.id));
            }
        }
        stuck.sort_unstable();
        for (Reverse(bytes), id) in stuck {
            if total <= self.broker.limits.max_unsent_bytes {
                break;
            }
            total -= bytes;
            if let Some(connection) = self.table.get(id) {
                let reason = "it has stopped reading, and memory for unsent messages has run out";
                connection.endpoint.close(reason, shard, now_ms);
            }
            self.remove(id, shard);
        }
        self.counts.unsent_bytes = total;
    }

    pub fn close_clients(&mut self, reason: &str, shard: &mut Shard, now_ms: u64) {
        self.close_where(|connection| connection.is_admitted, reason, shard, now_ms);
    }

    pub fn close_forwarders(&mut self, shard: &mut Shard, now_ms: u64) {
        let reason = "the shard starts its links afresh";
        self.close_where(
            |connection| connection.endpoint.client().is_none(),
            reason,
            shard,
            now_ms,
        );
    }

    /// Gives how many clients have this number.
    pub fn close_client(&mut self, number: u64, why: &str, shard: &mut Shard, now_ms: u64) -> u64 {
        self.close_where(
            |connection| connection.is_admitted && serial(connection.id) == number,
            why,
            shard,
            now_ms,
        )
    }

    fn close_where(
        &mut self,
        is_chosen: impl Fn(&mut Connection) -> bool,
        reason: &str,
        shard: &mut Shard,
        now_ms: u64,
    ) -> u64 {
        let mut count = 0;
        for connection in self.table.iter() {
            if is_chosen(connection) {
                connection.endpoint.close(reason, shard, now_ms);
                self.agenda.make_due(connection);
                count += 1;
            }
        }
        count
    }
}
