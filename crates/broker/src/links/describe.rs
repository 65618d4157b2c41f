//! Links as the admin routes show them.

use topicmesh_admin::{Connection, Consumer};
use topicmesh_engine::ConsumerInfo;

use super::{Link, Links, table::serial};

impl Links {
    /// The clients whose numbers follow `after`, oldest first.
    pub fn describe(&mut self, after: u64, limit: usize) -> Vec<Connection> {
        let shard = self.broker.identity.ordinal;
        let mut links: Vec<_> =
            self.table.iter().filter(|link| link.is_admitted && serial(link.id) > after).collect();
        links.sort_unstable_by_key(|link| link.id);
        let describe = |link: &mut Link| {
            let info = link.protocol.client()?.info();
            Some(Connection {
                id: connection_id(shard, link),
                shard,
                remote: link.remote.to_string(),
                tls: link.socket.is_tls(),
                opened: link.opened,
                user: info.user,
                name: info.name,
                product: info.product,
                state: info.state.to_owned(),
                channels: info.channels as u64,
                consumers: info.consumers as u64,
                unacked: info.unacked,
                unconfirmed: info.unconfirmed,
                published: info.published,
                delivered: info.delivered,
            })
        };
        links.into_iter().take(limit).filter_map(describe).collect()
    }

    pub fn describe_consumer(&mut self, consumer: ConsumerInfo) -> Consumer {
        let shard = self.broker.identity.ordinal;
        let link = self.table.get(consumer.client);
        Consumer {
            shard,
            connection: link.as_deref().map(|link| connection_id(shard, link)),
            remote: link.as_deref().map(|link| link.remote.to_string()),
            name: link.and_then(|link| {
                let info = link.protocol.client()?.info();
                info.name.or(info.product)
            }),
            unacked: consumer.unsettled,
            prefetch: consumer.prefetch,
        }
    }
}

fn connection_id(shard: u32, link: &Link) -> String {
    format!("{shard}.{}", serial(link.id))
}
