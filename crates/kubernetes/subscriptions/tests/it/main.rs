//! The service over its file store, through real gRPC. `make e2e` covers the Kubernetes store.

use std::{fs, path::PathBuf, time::Duration};

use tempfile::TempDir;
use tokio::task::JoinHandle;
use tonic::{Code, Status, Streaming};
use topicmesh_net::{
    Token,
    grpc::{self, Channel, Credentials},
    run_dir,
};
use topicmesh_proto::v1::{registry_client::RegistryClient, *};
use topicmesh_subscriptions::Args;

struct Fixture {
    dir: TempDir,
    manifest: Option<PathBuf>,
    server: Option<JoinHandle<anyhow::Result<()>>>,
}

#[derive(Clone)]
struct Shard(RegistryClient<Channel>);

impl Fixture {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        fs::write(dir.path().join("token"), "secret").unwrap();
        Self { dir, manifest: None, server: None }
    }

    fn file(&self) -> PathBuf {
        self.dir.path().join("registry")
    }

    fn args(&self) -> Args {
        Args {
            grpc: "127.0.0.1:0".parse().unwrap(),
            http: None,
            tls_dir: None,
            file: Some(self.file()),
            target_members: Some(3),
            apply: self.manifest.clone(),
            secrets_dir: Some(self.dir.path().into()),
            run_dir: Some(self.dir.path().into()),
        }
    }

    /// Starts the service, after cutting off the one before.
    async fn start(&mut self) -> Shard {
        if let Some(server) = self.server.take() {
            server.abort();
            fs::remove_file(self.dir.path().join("registry.json")).unwrap();
        }
        let server = self.server.insert(tokio::spawn(topicmesh_subscriptions::run(self.args())));
        while run_dir::registry(self.dir.path()).is_none() {
            assert!(!server.is_finished(), "{:?}", server.await);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        self.dial(&self.dir).await
    }

    async fn dial(&self, secrets: &TempDir) -> Shard {
        let credentials = Credentials::Token(Token::open(secrets.path()).unwrap());
        let address = run_dir::registry(self.dir.path()).unwrap();
        Shard(RegistryClient::new(grpc::dial(&address, "", &credentials).await.unwrap()))
    }
}

fn address() -> Option<AddressRef> {
    Some(AddressRef { namespace: "default".into(), name: "prices".into() })
}

fn view(id: u64) -> Option<View> {
    Some(View { id, members: vec![Member { ordinal: 0, volume: 100 }], ..View::default() })
}

impl Shard {
    async fn try_watch(&mut self, format: u32) -> Result<Streaming<WatchEvent>, Status> {
        Ok(self.0.watch(WatchRequest { address: address(), format }).await?.into_inner())
    }

    async fn watch(&mut self) -> (WatchEvent, Streaming<WatchEvent>) {
        let mut events = self.try_watch(2).await.unwrap();
        (events.message().await.unwrap().unwrap(), events)
    }

    async fn listed(&mut self) -> Vec<Subscription> {
        self.watch().await.0.changed
    }

    async fn views(&mut self) -> Views {
        self.watch().await.0.views.unwrap()
    }

    async fn swap(&mut self, version: u64, active: Option<View>) -> Result<Views, Status> {
        let views = Some(Views { version, active, proposed: None });
        Ok(self.0.swap_views(SwapViewsRequest { address: address(), views }).await?.into_inner())
    }

    async fn activate(&mut self, id: u64) -> Views {
        let version = self.views().await.version;
        self.swap(version, view(id)).await.unwrap()
    }

    async fn mirror(&mut self, name: &str, id: u64) {
        let subscription = Some(Subscription { name: name.into(), id, ..Default::default() });
        self.0.mirror(MirrorRequest { address: address(), subscription }).await.unwrap();
    }

    async fn remove(&mut self, id: u64, view: u64) -> Result<(), Status> {
        let request = RemoveRequest {
            address: address(),
            name: "orders".into(),
            id,
            view,
            ..Default::default()
        };
        self.0.remove(request).await.map(drop)
    }
}

#[tokio::test]
async fn of_racing_shards_exactly_one_wins() {
    let mut fixture = Fixture::new();
    let mut shard = fixture.start().await;
    let version = shard.views().await.version;
    let race = (1..=8).map(|id| {
        let mut shard = shard.clone();
        async move { shard.swap(version, view(id)).await.unwrap() }
    });
    let outcomes = futures::future::join_all(race).await;
    assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "{outcomes:?}");
    assert_eq!(outcomes[0].version, version.wrapping_add(1));

    let emptying = shard.swap(outcomes[0].version, None).await;
    assert_eq!(emptying.unwrap_err().code(), Code::InvalidArgument);
}

#[tokio::test]
async fn a_swap_that_was_meant_for_a_lost_file_fails() {
    let mut fixture = Fixture::new();
    let empty = fixture.start().await.views().await;
    assert_eq!(fixture.start().await.views().await, empty);

    fs::remove_file(fixture.file()).unwrap();
    let stored = fixture.start().await.swap(empty.version, view(1)).await.unwrap();
    assert_eq!(stored.active, None);
}

#[tokio::test]
async fn a_removal_with_an_old_id_changes_nothing_and_a_deleted_id_stays_deleted() {
    let mut fixture = Fixture::new();
    let mut shard = fixture.start().await;
    shard.activate(5).await;
    let (listing, mut events) = shard.watch().await;
    assert!(listing.reset && listing.complete && listing.target_members == 3);

    shard.mirror("orders", 1).await;
    shard.remove(1, 5).await.unwrap();
    shard.mirror("orders", 1).await;
    shard.mirror("orders", 2).await;
    shard.remove(1, 5).await.unwrap();
    shard.mirror("orders", 3).await;

    let mut next = async || events.message().await.unwrap().unwrap();
    assert_eq!(next().await.changed[0].id, 1);
    assert_eq!(next().await.deleted, [1]);
    assert_eq!(next().await.changed[0].id, 2);
    let replaced = next().await;
    assert_eq!((replaced.changed[0].id, replaced.missing, replaced.deleted), (3, vec![2], vec![]));
}

#[tokio::test]
async fn a_leader_that_was_replaced_removes_nothing() {
    let mut fixture = Fixture::new();
    let mut shard = fixture.start().await;
    shard.activate(5).await;
    shard.mirror("orders", 1).await;
    shard.activate(6).await;
    assert_eq!(shard.remove(1, 5).await.unwrap_err().code(), Code::FailedPrecondition);
    assert_eq!(shard.listed().await.len(), 1);
}

#[tokio::test]
async fn what_was_answered_survives_rewrites_and_a_torn_tail() {
    let mut fixture = Fixture::new();
    let mut shard = fixture.start().await;
    let views = shard.activate(5).await;
    let name = "q".repeat(255);
    for id in 1..=300 {
        shard.mirror(&format!("{id}{}", &name[3..]), id).await;
    }
    for tail in [&[9, 9, 9, 9, 200, 0, 0, 0, 1][..], &[0; 4096]] {
        fs::write(fixture.file(), [&fs::read(fixture.file()).unwrap()[..], tail].concat()).unwrap();
        shard = fixture.start().await;
        shard.mirror(&format!("after {}", tail.len()), tail.len() as u64 + 1000).await;
    }
    let (listing, _) = fixture.start().await.watch().await;
    assert_eq!((listing.changed.len(), listing.views), (302, Some(views)));
}

#[tokio::test]
async fn a_damaged_or_newer_file_is_refused_and_left_as_it_is() {
    let mut fixture = Fixture::new();
    let mut shard = fixture.start().await;
    shard.mirror("orders", 1).await;
    shard.mirror("returns", 2).await;
    let good = fs::read(fixture.file()).unwrap();
    let flipped = |byte: usize| {
        let mut bad = good.clone();
        bad[byte] ^= 1;
        bad
    };
    // A length of 2, then field 9 with the value 1.
    let unknown = [2, 0, 0, 0, 9 << 3, 1];
    let with_unknown = [&good[..], &crc32fast::hash(&unknown).to_le_bytes(), &unknown].concat();
    for (bad, expected) in [
        (flipped(19), "not a registry file of version 1 or 2"),
        (flipped(32), "is damaged at byte"),
        (with_unknown, "that this release does not know"),
    ] {
        fs::write(fixture.file(), &bad).unwrap();
        let error = topicmesh_subscriptions::run(fixture.args()).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(fs::read(fixture.file()).unwrap(), bad);
    }
}

/// Release 0.1's `topicmesh up` wrote the sample, with two shards. `audit` and `refused` were in
/// its manifest. A client declared `jobs`, and declared and deleted a fourth queue.
#[tokio::test]
async fn a_file_of_version_1_keeps_its_queues_and_has_no_views() {
    let mut fixture = Fixture::new();
    fs::write(fixture.file(), include_bytes!("../samples/0.1.journal")).unwrap();
    let (listing, _) = fixture.start().await.watch().await;
    let views = listing.views.as_ref().unwrap();
    assert_eq!((&views.active, &views.proposed), (&None, &None));
    let [audit, jobs, refused] = &listing.changed[..] else { panic!("{listing:?}") };
    assert!(audit.claimed && jobs.claimed && !refused.claimed);
    assert_eq!(audit.bindings[0].routing_key, "eu.#");
    assert_eq!((jobs.name.as_str(), jobs.id, jobs.durable), ("jobs", 0x7b25_3dcd_5ef6_00c1, true));
    assert_eq!(jobs.arguments["x-message-ttl"].kind, Some(value::Kind::Integer(60_000)));

    assert!(fs::read(fixture.file()).unwrap().starts_with(b"topicmesh registry 2\n"));
    let (again, _) = fixture.start().await.watch().await;
    assert_eq!((again.changed, again.views), (listing.changed, listing.views));
}

#[tokio::test]
async fn an_applied_subscription_takes_on_the_id_that_the_shards_know() {
    let mut fixture = Fixture::new();
    let manifest = fixture.manifest.insert(fixture.dir.path().join("prices.yaml"));
    let head = "apiVersion: topicmesh.io/v1alpha1";
    let text = format!(
        "{{{head}, kind: MulticastAddress, metadata: {{name: prices}}, spec: {{}}}}\n---\n\
         {{{head}, kind: DurableSubscription, metadata: {{name: orders}},\
           spec: {{address: prices, bindings: [{{routingKey: eu.*}}]}}}}"
    );
    fs::write(manifest, text).unwrap();
    let mut shard = fixture.start().await;
    let applied = shard.listed().await.remove(0);
    assert!(!applied.claimed && applied.bindings[0].routing_key == "eu.*");

    shard.mirror("orders", 7).await;
    let adopted = Subscription { id: 7, claimed: true, ..applied };
    assert_eq!(fixture.start().await.listed().await, [adopted]);
}

#[tokio::test]
async fn a_shard_from_before_views_is_refused() {
    let refusal = Fixture::new().start().await.try_watch(0).await.unwrap_err();
    assert!(refusal.message().contains("from before views"), "{refusal}");
}

#[tokio::test]
async fn a_caller_without_the_token_is_refused() {
    let mut fixture = Fixture::new();
    fixture.start().await;
    let other = TempDir::new().unwrap();
    fs::write(other.path().join("token"), "guess").unwrap();
    let refusal = fixture.dial(&other).await.try_watch(2).await;
    assert_eq!(refusal.unwrap_err().code(), Code::Unauthenticated);
}
