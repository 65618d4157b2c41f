//! Connections as the admin routes show them.

use topicmesh_admin as admin;
use topicmesh_engine::ConsumerInfo;

use super::{Connection, Connections, table::serial};

impl Connections {
    /// The clients whose numbers follow `after`, oldest first.
    pub fn describe(&mut self, after: u64, limit: usize) -> Vec<admin::Connection> {
        let shard = self.broker.identity.ordinal;
        let mut connections: Vec<_> = self
            .table
            .iter()
            .filter(|connection| connection.is_admitted && serial(connection.id) > after)
            .collect();
        connections.sort_unstable_by_key(|connection| connection.id);
        let describe = |connection: &mut Connection| {
            let info = connection.endpoint.client()?.info();
            Some(admin::Connection {
                id: connection_id(shard, connection),
                shard,
                remote: connection.remote.to_string(),
                tls: connection.socket.is_tls,
                opened: connection.opened,
                user: info.user,
                vhost: info.vhost,
                protocol: info.protocol.to_owned(),
                heartbeat_seconds: info.heartbeat_s,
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
        connections.into_iter().take(limit).filter_map(describe).collect()
    }

    /// The user of a consumer's connection, its channel, and what its client calls it.
    pub fn label(&mut self, consumer: ConsumerInfo) -> Option<(String, u16, String)> {
        let client = self.table.get(consumer.client)?.endpoint.client()?;
        let (channel, tag) = client.label(consumer.id)?;
        Some((client.user()?.to_owned(), channel, tag))
    }

    pub fn numbered(&mut self, number: u64) -> Option<topicmesh_engine::ClientId> {
        self.table.iter().map(|connection| connection.id).find(|&id| serial(id) == number)
    }

    /// Over all clients.
    pub fn count_channels(&mut self) -> usize {
        self.table
            .iter()
            .filter_map(|connection| Some(connection.endpoint.client()?.info().channels))
            .sum()
    }

    pub fn describe_consumer(&mut self, consumer: ConsumerInfo) -> admin::Consumer {
        let shard = self.broker.identity.ordinal;
        let connection = self.table.get(consumer.client);
        admin::Consumer {
            shard,
            connection: connection.as_deref().map(|connection| connection_id(shard, connection)),
            remote: connection.as_deref().map(|connection| connection.remote.to_string()),
            name: connection.and_then(|connection| {
                let info = connection.endpoint.client()?.info();
                info.name.or(info.product)
            }),
            unacked: consumer.unsettled,
            prefetch: consumer.prefetch,
            stuck_in_group: consumer.stuck_in_group,
        }
    }
}

fn connection_id(shard: u32, connection: &Connection) -> String {
    format!("{shard}.{}", serial(connection.id))
}
