//! The tables in a snapshot, or on their way to a shard that is rebuilding.

use topicmesh_proto::records::{
    self, SavedBinding, SavedExchange, SavedQueue, SavedVirtualHost, VirtualHost,
};

use super::{
    Checkpoints, DeadLetters, Tables, last_values::LastValues, policies, replays::Replays,
    windows::Windows,
};
use crate::{
    Position, QueueId, VhostId,
    position::{Malformed, PositionSet, Vector},
    router::{Edge, End},
    writers::Writers,
};
use bytes::Bytes;
use prost::Message;

impl Tables {
    pub fn save(&self) -> records::Tables {
        let binding = |(id, edge): (Position, &Edge)| {
            let end = self.router.end_of(id);
            SavedBinding {
                id: Some(id.into()),
                bind: Some(edge.bind.clone()),
                since: edge.since,
                until: end.map_or(0, |end| end.until),
                unbind: end.map(|end| end.record.into()),
            }
        };
        let (checkpoints, frontiers) = self.checkpoints.save();
        let vhost = |vhost: VirtualHost| {
            let (last_values, [flushed_clock, forgotten_clock]) =
                self.last_values.of(VhostId(vhost.id)).save();
            SavedVirtualHost {
                virtual_host: Some(vhost),
                last_values,
                flushed_clock,
                forgotten_clock,
            }
        };
        let (last_values, [flushed_clock, forgotten_clock]) =
            self.last_values.of(VhostId::ROOT).save();
        records::Tables {
            applied: self.applied.to_proto(),
            significant: self.significant.to_proto(),
            stable: self.stable.to_proto(),
            clock: self.clock,
            era: self.era,
            topology: self.topology,
            settled: self.settled,
            lineage: self.lineage,
            writers: self.writers.save(),
            virtual_hosts: self.vhosts.save().map(vhost).collect(),
            policies: self.policies.save(),
            exchanges: self.exchanges.save(),
            bindings: encode_each(self.router.edges().map(binding)),
            queues: self.queues.save(),
            released: self.queues.released.iter().map(|queue| queue.0).collect(),
            checkpoints,
            frontiers,
            dead_letters: self.dead_letters.save(),
            last_values,
            flushed_clock,
            forgotten_clock,
            lost: self.lost.to_proto(),
            revoked: self.revoked.save(),
            retained: self.retained.as_ref().map(|from| records::Vector { ends: from.to_proto() }),
            replays: self.replays.save(),
            windows: self.windows.save(),
        }
    }

    pub fn restore(address: &str, saved: records::Tables) -> Result<Self, Malformed> {
        let clocks = [saved.flushed_clock, saved.forgotten_clock];
        let mut tables = Self {
            applied: Vector::from_proto(&saved.applied),
            significant: Vector::from_proto(&saved.significant),
            stable: Vector::from_proto(&saved.stable),
            clock: saved.clock,
            era: saved.era,
            topology: saved.topology,
            settled: saved.settled,
            lineage: saved.lineage,
            writers: Writers::restore(saved.writers),
            checkpoints: Checkpoints::restore(saved.checkpoints, &saved.frontiers)?,
            dead_letters: DeadLetters::restore(saved.dead_letters)?,

            lost: PositionSet::from_proto(&saved.lost)?,
            revoked: super::revoked::RevokedTokens::restore(saved.revoked),
            retained: saved.retained.map(|from| Vector::from_proto(&from.ends)),
            replays: Replays::restore(saved.replays)?,
            windows: Windows::restore(saved.windows),
            ..Self::new(address)
        };
        *tables.last_values.of_mut(VhostId::ROOT) = LastValues::restore(saved.last_values, clocks)?;
        for saved in saved.virtual_hosts {
            let (vhost, clocks) = (
                saved.virtual_host.ok_or(Malformed)?,
                [saved.flushed_clock, saved.forgotten_clock],
            );
            if !saved.last_values.is_empty() || clocks != [0, 0] {
                *tables.last_values.of_mut(VhostId(vhost.id)) =
                    LastValues::restore(saved.last_values, clocks)?;
            }
            tables.vhosts.declare(vhost);
        }
        for set in saved.policies {
            tables.policies.set(VhostId(set.vhost), policies::compile(&set)?);
        }
        for SavedExchange { exchange, since } in saved.exchanges {
            tables.exchanges.declare(exchange.ok_or(Malformed)?, since);
        }
        for binding in saved.bindings {
            let SavedBinding { id, bind, since, until, unbind } =
                SavedBinding::decode(binding).map_err(|_| Malformed)?;
            let id = id.ok_or(Malformed)?.into();
            tables.router.insert(id, Edge { bind: bind.ok_or(Malformed)?, since });
            unbind.inspect(|&record| tables.router.end(id, End { until, record: record.into() }));
        }
        for SavedQueue { queue, epoch, since, applied, past_ttls } in saved.queues {
            let queue = queue.ok_or(Malformed)?;
            tables.declare_queue(&queue, epoch, since)?;
            tables.queues.set_past_ttls(QueueId(queue.id), past_ttls);
            tables.queues.set_applied(applied.unwrap_or_default());
        }
        tables.queues.released = saved.released.into_iter().map(QueueId).collect();
        Ok(tables)
    }
}

/// Into one buffer, which the results share.
fn encode_each(items: impl Iterator<Item = impl Message>) -> Vec<Bytes> {
    let (mut buffer, mut lengths) = (Vec::new(), Vec::new());
    for item in items {
        let start = buffer.len();
        item.encode(&mut buffer).expect("a vector has room");
        lengths.push(buffer.len() - start);
    }
    let mut buffer = Bytes::from(buffer);
    lengths.into_iter().map(|length| buffer.split_to(length)).collect()
}
