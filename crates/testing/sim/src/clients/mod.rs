//! The applications. Each connects to any shard, and to another when that one fails it.

mod janitor;
mod publisher;
pub(crate) mod roles;
mod subscriber;
mod tenant;

use std::collections::VecDeque;

use fastrand::Rng;
use janitor::Janitor;
use publisher::Publisher;
use roles::Role;
use subscriber::Subscriber;
use tenant::{Part, Tenant};
use topicmesh_engine::{ClientEvent, ClientId, Phase, Refusal, Reply, Request, Shard, Vhost};

use crate::{
    Plan, Promise, Violation,
    checks::{Ledger, temporaries::Kind},
    node::Node,
    script,
};

/// How long a client puts up with a shard that says nothing.
const HEARTBEAT_MS: u64 = 2000;
/// The tag of the request that opens each connection. All others have 0.
const CATCH_UP: u64 = 1;

#[derive(Default)]
pub(crate) struct Clients {
    /// The events for a [`Script`](crate::Script), which has no other clients.
    pub scripted: Vec<ClientEvent>,
    all: Vec<(Box<dyn Client>, Option<Connection>)>,
    /// Connections that were given up, and whose shard is yet to notice.
    abandoned: Vec<Connection>,
    last_id: u64,
    is_ending: bool,
}

struct Connection {
    id: ClientId,
    ordinal: usize,
    sitting: u64,
    heard_ms: u64,
    /// The ledger's moment.
    opened: u64,
    caught_up: Option<Result<Reply, Refusal>>,
    events: VecDeque<ClientEvent>,
}

impl Connection {
    fn open(id: ClientId, node: &mut Node, ledger: &mut Ledger, now_ms: u64) -> Option<Self> {
        let shard = node.awake().filter(|shard| shard.phase() == Phase::Serving)?;
        shard.request(id, Vhost::root(), CATCH_UP, Request::CatchUp);
        Some(Self {
            id,
            ordinal: node.ordinal as usize,
            sitting: node.sittings,
            heard_ms: now_ms,
            opened: ledger.tick(),
            caught_up: None,
            events: VecDeque::new(),
        })
    }
}

/// A client's moment on its shard.
struct Visit<'a> {
    shard: &'a mut Shard,
    id: ClientId,
    opened: u64,
    /// The shard has all that was confirmed before the connection opened.
    is_caught_up: bool,
    events: &'a mut VecDeque<ClientEvent>,
    ledger: &'a mut Ledger,
    random: &'a mut Rng,
    now_ms: u64,
    /// The faults are over, and clients finish what they have begun.
    is_ending: bool,
}

enum Then {
    Stay,
    Leave,
}

trait Client {
    fn act(&mut self, visit: &mut Visit<'_>) -> Result<Then, Violation>;
    /// The connection has ended.
    fn reset(&mut self, ledger: &mut Ledger);
    /// What it has yet to do, once the faults are over.
    fn unfinished(&self) -> Option<String>;
}

impl Visit<'_> {
    fn request(&mut self, request: Request) {
        self.shard.request(self.id, Vhost::root(), 0, request);
    }

    fn reply(&mut self) -> Option<Result<Reply, Refusal>> {
        let index =
            self.events.iter().position(|event| matches!(event, ClientEvent::Reply { .. }))?;
        match self.events.remove(index)? {
            ClientEvent::Reply { result, .. } => Some(result),
            _ => None,
        }
    }

    fn may_publish(&self) -> bool {
        self.is_caught_up && !self.shard.congested()
    }

    /// True about once in so many steps, until the run is ending.
    fn whim(&mut self, steps: u32) -> bool {
        !self.is_ending && self.random.u32(..steps) == 0
    }
}

impl Clients {
    pub fn new(plan: &Plan, random: &mut Rng) -> Self {
        let mut all: Vec<Box<dyn Client>> = vec![Box::new(Janitor::default())];
        all.extend((0..3).map(|_| Box::new(Publisher::new(plan)) as Box<dyn Client>));
        for role in Role::ALL.into_iter().filter(|&role| role.fits(&plan.config)) {
            if matches!(role, Role::Ordered | Role::Latecomer | Role::Board) || random.u8(..5) < 2 {
                all.extend(
                    role.cast()
                        .into_iter()
                        .map(|role| Box::new(Subscriber::new(role, random)) as Box<dyn Client>),
                );
            }
        }
        for kind in Kind::ALL.into_iter().filter(|_| random.bool()) {
            let pair = [Part::Keeper, Part::Sweeper].map(|part| Tenant::new(kind, part));
            all.extend(pair.map(|tenant| Box::new(tenant) as Box<dyn Client>));
        }
        Self { all: all.into_iter().map(|client| (client, None)).collect(), ..Self::default() }
    }

    pub fn wind_down(&mut self) {
        self.is_ending = true;
    }

    pub fn unfinished(&self) -> Option<String> {
        self.all.iter().find_map(|(client, _)| client.unfinished())
    }

    pub fn tell(&mut self, id: ClientId, event: ClientEvent) {
        if id == script::CLIENT {
            self.scripted.push(event);
        } else if let Some(connection) = self
            .all
            .iter_mut()
            .filter_map(|(_, connection)| connection.as_mut())
            .find(|connection| connection.id == id)
        {
            match event {
                ClientEvent::Reply { tag: CATCH_UP, result } => connection.caught_up = Some(result),
                event => connection.events.push_back(event),
            }
        }
    }

    pub fn step(
        &mut self,
        nodes: &mut [Node],
        ledger: &mut Ledger,
        now_ms: u64,
        random: &mut Rng,
    ) -> Result<(), Violation> {
        self.abandoned.retain(|connection| {
            let node = &mut nodes[connection.ordinal];
            node.sittings == connection.sitting
                && node.awake().map(|shard| shard.disconnect(connection.id)).is_none()
        });
        for (client, slot) in &mut self.all {
            let Some(connection) = slot else {
                let node = &mut nodes[random.usize(..nodes.len())];
                *slot = Connection::open(ClientId(self.last_id + 1), node, ledger, now_ms);
                self.last_id += u64::from(slot.is_some());
                continue;
            };
            let _span = tracing::error_span!("shard", ordinal = connection.ordinal).entered();
            let node = &mut nodes[connection.ordinal];
            let is_open = node.sittings == connection.sitting;
            let then = match node.awake().filter(|shard| is_open && shard.phase() == Phase::Serving)
            {
                Some(_) if matches!(connection.caught_up, Some(Err(_))) => {
                    let detail = || format!("catching up gave {:?}", connection.caught_up);
                    Promise::Availability.unless(!ledger.is_gentle, detail)?;
                    Then::Leave
                }
                Some(shard) => {
                    connection.heard_ms = now_ms;
                    client.act(&mut Visit {
                        shard,
                        id: connection.id,
                        opened: connection.opened,
                        is_caught_up: connection.caught_up.is_some(),
                        events: &mut connection.events,
                        ledger,
                        random,
                        now_ms,
                        is_ending: self.is_ending,
                    })?
                }
                None if is_open && now_ms < connection.heard_ms + HEARTBEAT_MS => Then::Stay,
                None => Then::Leave,
            };
            if let Then::Leave = then {
                client.reset(ledger);
                self.abandoned.extend(slot.take());
            }
        }
        Ok(())
    }
}
