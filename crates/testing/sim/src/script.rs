//! A simulated address that does as a test says, for cases that random runs seldom reach.

use std::{env, mem, sync::Arc};

use topicmesh_engine::{
    ClientEvent, ClientId, Config, Message, Outcome, Phase, Receipt, Refusal, Reply, Request,
    Shard, Vhost,
};

use crate::{
    FakeDisk, FakeRegistry, Plan, Violation, World,
    clients::Clients,
    network,
    node::{Node, Volume},
    plan::ADDRESS,
};

/// The one client of a script, which is connected to every shard.
pub(crate) const CLIENT: ClientId = ClientId(u64::MAX);
const STEP_MS: u64 = 5;
const PATIENCE_MS: u64 = 120_000;

/// Every method that waits panics if it waits in vain.
pub struct Script {
    world: World,
    last_tag: u64,
    /// The one that the client is in.
    vhost: Vhost,
}

impl Script {
    /// Stands for the subscription service in a [`cut`](Self::cut).
    pub const REGISTRY: u32 = network::REGISTRY;

    /// Settings for a small address, which a test can change.
    pub fn config(copies: u32) -> Config {
        Config { copies, storage_bytes: 2 << 20, ..Config::new(ADDRESS) }
    }

    /// Returns once all shards serve. With `TRACE` in the environment, it tells what happens.
    pub fn start(shards: u32, config: Config) -> Self {
        let is_traced = env::var_os("TRACE").is_some();
        let plan = Plan { shards, config, faults: Vec::new(), is_traced, ..Plan::from_seed(0) };
        let mut script =
            Self { world: World::new(plan), last_tag: 0, vhost: Vhost::root().clone() };
        script.world.clients = Clients::default();
        script.await_all();
        // A shard that has only just started takes no other for dead.
        script.pass(2000);
        script
    }

    pub fn shard(&mut self, ordinal: u32) -> &mut Shard {
        self.world.nodes[ordinal as usize].shard.as_mut().expect("the shard is running")
    }

    pub fn is_running(&self, ordinal: u32) -> bool {
        self.world.nodes[ordinal as usize].shard.is_some()
    }

    pub fn is_serving(&self, ordinal: u32) -> bool {
        self.world.nodes[ordinal as usize].is_serving()
    }

    /// How often a shard's clients have been closed, by itself or by its end.
    pub fn closings(&self, ordinal: u32) -> u64 {
        self.world.nodes[ordinal as usize].sittings
    }

    pub fn disk(&self, ordinal: u32) -> Arc<FakeDisk> {
        self.world.nodes[ordinal as usize].volume.disk.clone()
    }

    pub fn registry(&mut self) -> &mut FakeRegistry {
        &mut self.world.registry
    }

    /// The ordinals in the view that the subscription service has as active.
    pub fn members(&self) -> Vec<u32> {
        let active = self.world.registry.views().active.iter();
        active.flat_map(|view| &view.members).map(|member| member.ordinal).collect()
    }

    pub fn leader(&self) -> u32 {
        self.world.registry.views().active.as_ref().expect("there is a view").leader
    }

    #[track_caller]
    pub fn await_members(&mut self, ordinals: &[u32]) {
        self.until(&format!("a view of {ordinals:?}"), |script| script.members() == ordinals);
    }

    pub fn now_ms(&self) -> u64 {
        self.world.now_ms
    }

    pub fn pass(&mut self, duration_ms: u64) {
        let until_ms = self.world.now_ms + duration_ms;
        self.until("the time to pass", |script| script.world.now_ms >= until_ms);
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, mut holds: impl FnMut(&mut Self) -> bool) {
        let until_ms = self.world.now_ms + PATIENCE_MS;
        while !holds(self) {
            assert!(self.world.now_ms < until_ms, "waited in vain for {what}");
            self.step().expect("every promise is kept");
        }
    }

    /// Lets the time pass, in all of which something must hold.
    #[track_caller]
    pub fn throughout(&mut self, duration_ms: u64, mut holds: impl FnMut(&mut Self) -> bool) {
        let until_ms = self.world.now_ms + duration_ms;
        self.until("the time to pass", |script| !holds(script) || script.now_ms() >= until_ms);
        assert!(holds(self), "it held only until {}", self.world.now_ms);
    }

    /// Lets a few milliseconds pass.
    pub fn step(&mut self) -> Result<(), Violation> {
        self.world.step(STEP_MS)
    }

    /// Waits for every shard to serve, and to be level with all the others.
    #[track_caller]
    pub fn await_all(&mut self) {
        let others = self.world.registry.target_members() as usize - 1;
        let is_level = |shard: &Shard| {
            let peers = shard.status().peers;
            let level = peers.iter().filter(|peer| peer.in_sync && peer.lag_bytes == 0);
            shard.phase() == Phase::Serving && level.count() == others
        };
        self.until("the shards to be level", |script| {
            script.world.nodes[..=others].iter().all(|it| it.shard.as_ref().is_some_and(is_level))
        });
    }

    /// Requests and messages are in this virtual host from here on.
    pub fn enter(&mut self, ordinal: u32, vhost: &str) {
        self.vhost = self.shard(ordinal).vhost(vhost).expect("it exists").clone();
    }

    /// Makes a request, and does not wait for its answer.
    pub fn begin(&mut self, ordinal: u32, request: Request) -> u64 {
        self.last_tag += 1;
        let (tag, vhost) = (self.last_tag, self.vhost.clone());
        self.shard(ordinal).request(CLIENT, &vhost, tag, request);
        tag
    }

    #[track_caller]
    pub fn request(&mut self, ordinal: u32, request: Request) -> Reply {
        self.try_request(ordinal, request).expect("the request is granted")
    }

    #[track_caller]
    pub fn try_request(&mut self, ordinal: u32, request: Request) -> Result<Reply, Refusal> {
        let asked = self.begin(ordinal, request);
        self.answer(asked)
    }

    /// Waits for the answer to what was [begun](Self::begin).
    #[track_caller]
    pub fn answer(&mut self, asked: u64) -> Result<Reply, Refusal> {
        let mut answer = None;
        self.until("an answer", |script| {
            answer = script.world.clients.scripted.drain(..).find_map(|event| match event {
                ClientEvent::Reply { tag, result } if tag == asked => Some(result),
                _ => None,
            });
            answer.is_some()
        });
        answer.expect("awaited above")
    }

    /// What the script's client has been told, since this or an answer was last asked for.
    pub fn events(&mut self) -> Vec<ClientEvent> {
        mem::take(&mut self.world.clients.scripted)
    }

    /// Publishes, and does not wait for the confirm.
    #[track_caller]
    pub fn send(&mut self, ordinal: u32, message: Message<'_>) -> Receipt {
        let message = Message { vhost: self.vhost.id, ..message };
        self.shard(ordinal).publish(CLIENT, &message, false).expect("it is taken").receipt
    }

    /// Waits for the confirm.
    #[track_caller]
    pub fn publish(&mut self, ordinal: u32, message: Message<'_>) -> Result<(), Refusal> {
        let message = Message { vhost: self.vhost.id, ..message };
        let receipt = self.shard(ordinal).publish(CLIENT, &message, false)?.receipt;
        self.until("a confirm", |script| receipt < script.shard(ordinal).confirmed());
        Ok(())
    }

    /// Takes and acks all that a queue has, and gives the bodies.
    pub fn take_all(&mut self, ordinal: u32, queue: &str) -> Vec<String> {
        self.take_flagged(ordinal, queue).into_iter().map(|(body, _)| body).collect()
    }

    /// As [`take_all`](Self::take_all), with whether each was flagged `redelivered`.
    pub fn take_flagged(&mut self, ordinal: u32, queue: &str) -> Vec<(String, bool)> {
        let (mut taken, mut known) = (Vec::new(), None);
        let get = |getter| Request::Get { queue: queue.into(), no_ack: false, getter };
        while let Reply::Got { getter, run, .. } = self.request(ordinal, get(known)) {
            let bodies = run.messages().map(|message| String::from_utf8_lossy(message.body));
            taken.extend(bodies.map(|body| (body.into(), run.redelivered)));
            self.shard(ordinal).settle(getter, run.claim, Outcome::Ack);
            known = Some(getter);
        }
        taken
    }

    /// Kills a shard, and waits until it serves again.
    pub fn crash(&mut self, ordinal: u32) {
        self.world.kill(ordinal, false, 0);
        self.await_all();
    }

    /// Kills a shard, which stays down until it is [revived](Self::revive).
    pub fn kill(&mut self, ordinal: u32) {
        self.world.kill(ordinal, false, u64::MAX / 2);
    }

    /// As [`kill`](Self::kill), and it loses what it has not fsynced.
    pub fn cut_power(&mut self, ordinal: u32) {
        self.world.kill(ordinal, true, u64::MAX / 2);
    }

    pub fn launch(&mut self, ordinal: u32) {
        self.world.nodes[ordinal as usize].start_ms = self.world.now_ms;
        self.until("the start", |script| script.world.nodes[ordinal as usize].shard.is_some());
    }

    /// Starts a shard again, and waits until it serves.
    pub fn revive(&mut self, ordinal: u32) {
        self.launch(ordinal);
        self.until("the shard to serve", |script| script.shard(ordinal).phase() == Phase::Serving);
    }

    /// Stops a shard in good order, and waits until it serves again.
    pub fn restart(&mut self, ordinal: u32) {
        self.shard(ordinal).stop();
        self.until("the stop", |script| script.world.nodes[ordinal as usize].shard.is_none());
        self.revive(ordinal);
    }

    pub fn backup(&mut self, ordinal: u32) -> FakeDisk {
        self.disk(ordinal).backup(&mut self.world.random)
    }

    /// Kills a shard, and gives it this disk under a new claim.
    pub fn restore(&mut self, ordinal: u32, backup: FakeDisk) {
        self.kill(ordinal);
        self.world.nodes[ordinal as usize].volume = Volume::claim(backup, &mut self.world.random);
    }

    pub fn set_read_ms(&mut self, ordinal: u32, read_ms: u64) {
        self.world.nodes[ordinal as usize].read_ms = Some(read_ms);
    }

    pub fn set_skew(&mut self, ordinal: u32, skew_ms: i64) {
        self.world.nodes[ordinal as usize].skew_ms = skew_ms;
    }

    pub fn scale(&mut self, shards: u32) {
        for ordinal in self.world.nodes.len() as u32..shards {
            let volume = self.world.new_volume();
            self.world.nodes.push(Node::new(ordinal, volume, self.world.now_ms));
        }
        self.world.registry.set_target_members(shards);
    }

    /// As `topicmesh recover` does, to one shard.
    pub fn recover(&mut self, ordinal: u32, plan: &str) -> Result<(), Refusal> {
        self.shard(ordinal).recover(plan).inspect(|()| self.world.ledger.views.allow_recovery())
    }

    /// As the annotation `topicmesh.io/recover` does.
    pub fn annotate_recover(&mut self, plan: &str) {
        self.world.ledger.views.allow_recovery();
        self.world.registry.annotate_recover(plan.into());
    }

    /// Has the subscription service lose all that it stores.
    pub fn wipe_registry(&mut self) {
        self.world.registry.wipe(self.world.random.u64(..));
    }

    pub fn set_forwarding(&mut self, ordinal: u32, has_forwarder: bool) {
        self.world.nodes[ordinal as usize].has_forwarder = has_forwarder;
    }

    pub fn set_paused(&mut self, ordinal: u32, is_paused: bool) {
        self.world.nodes[ordinal as usize].is_paused = is_paused;
    }

    /// Holds up all that goes between two shards.
    pub fn cut(&mut self, one: u32, other: u32) {
        self.world.network.cuts.extend([(one, other), (other, one)]);
    }

    /// Ends the session between two shards, as a reset of its connection does.
    pub fn reset(&mut self, one: u32, other: u32) {
        self.world.network.close((one, other), self.world.now_ms, &mut self.world.random);
        self.shard(one).peer_disconnected(other);
    }

    /// Cuts a shard off from the others, and leaves it the subscription service.
    pub fn isolate(&mut self, ordinal: u32) {
        let others = (0..self.world.nodes.len() as u32).filter(|&other| other != ordinal);
        others.for_each(|other| self.cut(ordinal, other));
    }

    /// Cuts a shard off from everything.
    pub fn cut_off(&mut self, ordinal: u32) {
        self.isolate(ordinal);
        self.cut(ordinal, Self::REGISTRY);
    }

    pub fn mend(&mut self) {
        self.world.network.cuts.clear();
    }
}
