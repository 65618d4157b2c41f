//! Who gets a connection, and with which rights.

use std::sync::Arc;

use jiff::Timestamp;
use tokio_util::task::AbortOnDropHandle;
use topicmesh_amqp091::RelayConnection;
use topicmesh_engine::{ClientId, Phase, Shard};
use topicmesh_session::{Action, Login, Rights};

use super::{Connection, Connections, socket::Socket};
use crate::{
    Broker,
    accept::{Arrival, Role},
    accounts::Account,
    protocol,
};

impl Connections {
    pub fn admit(&mut self, arrival: Arrival, shard: &mut Shard, now_ms: u64) {
        let Arrival { role, stream, remote, header, permit } = arrival;
        let refusal = if role == Role::Client { self.refusal(shard) } else { None };
        let Broker { identity, limits, .. } = &*self.broker;
        let connection = self.table.insert(|id| Connection {
            id,
            remote,
            opened: Timestamp::now(),
            endpoint: match role {
                Role::Client => protocol::for_client(header, id, limits.protocol.clone(), now_ms),
                Role::Forwarder => {
                    Box::new(RelayConnection::new(&identity.token.current(), now_ms))
                }
            },
            socket: Socket::new(stream, self.woken.waker(id), permit),
            is_admitted: role == Role::Client && refusal.is_none(),
            login: None,
            flowed_ms: now_ms,
            timer_ms: None,
            is_due: false,
            is_parked: false,
            was_told_of_eof: false,
        });
        match (role, refusal) {
            (Role::Forwarder, _) => self.forwarders.push(connection.id),
            (Role::Client, Some(reason)) => {
                self.counts.refused += 1;
                connection.endpoint.close(&reason, shard, now_ms);
            }
            (Role::Client, None) => {
                self.counts.open += 1;
                self.counts.opened += 1;
            }
        }
        connection.endpoint.handle_input(&header, shard, now_ms);
        self.agenda.make_due(connection);
    }

    fn refusal(&self, shard: &Shard) -> Option<String> {
        let limit = self.broker.limits.max_connections;
        if shard.phase() != Phase::Serving {
            let phase = shard.phase().name();
            Some(format!("this shard is {phase}; try again, or connect to another"))
        } else if self.counts.open >= limit {
            Some(format!(
                "this shard has its limit of {limit} connections; \
                 close some, add shards, or raise {}",
                self.broker.limits.max_connections_setting
            ))
        } else {
            None
        }
    }

    /// Applies a changed users file. A new password leaves open connections alone.
    pub(super) fn refresh_rights(&mut self, shard: &mut Shard, now_ms: u64) {
        let roster = self.broker.accounts.roster();
        if Arc::ptr_eq(&roster, &self.roster) {
            return;
        }
        for connection in self.table.iter() {
            let Some(client) = connection.endpoint.client() else { continue };
            match client.user().map(|name| roster.get(name)) {
                Some(Some(account))
                    if client
                        .vhost()
                        .is_some_and(|vhost| !account.allows(&vhost.name, Action::Enter)) =>
                {
                    connection.endpoint.close(
                        "the user may no longer use this vhost",
                        shard,
                        now_ms,
                    );
                }
                Some(Some(account)) => client.set_rights(account.clone()),
                Some(None) => connection.endpoint.close("the user was removed", shard, now_ms),
                None => continue,
            }
            self.agenda.make_due(connection);
        }
        self.roster = roster;
    }

    pub fn answer_login(
        &mut self,
        id: ClientId,
        checked: Option<Arc<Account>>,
        shard: &mut Shard,
        now_ms: u64,
    ) {
        // The file may have changed while the password was being checked.
        self.refresh_rights(shard, now_ms);
        let account = checked.and_then(|checked| self.roster.get(&checked.user.name).cloned());
        let Some(connection) = self.table.get(id) else { return };
        connection.login = None;
        if let Some(client) = connection.endpoint.client() {
            client.handle_login(account.map(|account| account as Arc<dyn Rights>));
        }
        self.agenda.make_due(connection);
    }
}

pub fn check_login(id: ClientId, login: Login, broker: Arc<Broker>) -> AbortOnDropHandle<()> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let account = broker.accounts.log_in(&login.user, &login.password).await;
        broker.host.tell(move |host| host.answer_login(id, account)).await;
    }))
}
