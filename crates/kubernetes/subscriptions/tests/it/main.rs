//! The service over its file store, through real gRPC. `make e2e` covers the Kubernetes store.

use std::{fs, path::PathBuf, time::Duration};

use tempfile::TempDir;
use tokio::task::JoinHandle;
use tonic::{Code, Streaming};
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

fn home(ordinal: u32) -> Option<Member> {
    Some(Member { ordinal, volume: 100 + u64::from(ordinal) })
}

impl Shard {
    async fn watch(&mut self) -> (WatchEvent, Streaming<WatchEvent>) {
        let mut events =
            self.0.watch(WatchRequest { address: address() }).await.unwrap().into_inner();
        (events.message().await.unwrap().unwrap(), events)
    }

    async fn create(&mut self, name: &str, id: u64) -> Option<Subscription> {
        let new =
            Subscription { name: name.into(), id, home: home(0), epoch: 1, ..Default::default() };
        let request = CreateRequest { address: address(), subscription: Some(new) };
        self.0.create(request).await.unwrap().into_inner().subscription
    }

    async fn claim(&mut self, id: u64, ordinal: u32, epoch: u64) -> Subscription {
        let request = ClaimRequest {
            address: address(),
            name: "orders".into(),
            id,
            home: home(ordinal),
            epoch,
        };
        self.0.claim(request).await.unwrap().into_inner().subscription.unwrap()
    }

    async fn delete(&mut self, id: u64) {
        self.0
            .delete(DeleteRequest { address: address(), name: "orders".into(), id })
            .await
            .unwrap();
    }

    async fn swap(&mut self, expected_version: u64, version: u64) -> u64 {
        let members = Some(Members { version, members: home(0).into_iter().collect() });
        let request = SwapMembersRequest { address: address(), expected_version, members };
        self.0.swap_members(request).await.unwrap().into_inner().version
    }
}

#[tokio::test]
async fn of_racing_shards_exactly_one_wins() {
    let mut fixture = Fixture::new();
    let shard = fixture.start().await;
    let race = (1..=8).map(|i| {
        let mut shard = shard.clone();
        async move {
            let id = shard.create("orders", i.into()).await.unwrap().id;
            (id, shard.claim(id, i, 2).await.home, shard.swap(0, i.into()).await)
        }
    });
    let outcomes = futures::future::join_all(race).await;
    assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "{outcomes:?}");
}

#[tokio::test]
async fn a_call_with_an_old_id_changes_nothing_and_a_deleted_id_stays_deleted() {
    let mut fixture = Fixture::new();
    let mut shard = fixture.start().await;
    let (listing, mut events) = shard.watch().await;
    assert!(listing.reset && listing.complete && listing.target_members == 3);

    shard.create("orders", 1).await;
    shard.delete(1).await;
    assert_eq!(shard.create("orders", 1).await, None);
    shard.create("orders", 2).await;
    shard.delete(1).await;
    assert_eq!(shard.claim(1, 2, 9).await.epoch, 1);

    assert_eq!(events.message().await.unwrap().unwrap().changed[0].id, 1);
    assert_eq!(events.message().await.unwrap().unwrap().deleted, [1]);
    assert_eq!(events.message().await.unwrap().unwrap().changed[0].id, 2);
}

#[tokio::test]
async fn what_was_answered_survives_rewrites_and_a_torn_tail() {
    let mut fixture = Fixture::new();
    let mut shard = fixture.start().await;
    shard.swap(0, 5).await;
    let name = "q".repeat(255);
    for id in 1..=300 {
        shard.create(&format!("{id}{}", &name[3..]), id).await;
    }
    for tail in [&[9, 9, 9, 9, 200, 0, 0, 0, 1][..], &[0; 4096]] {
        fs::write(fixture.file(), [&fs::read(fixture.file()).unwrap()[..], tail].concat()).unwrap();
        shard = fixture.start().await;
        shard.create(&format!("after {}", tail.len()), tail.len() as u64 + 1000).await;
    }
    let (listing, _) = fixture.start().await.watch().await;
    assert_eq!((listing.changed.len(), listing.members.unwrap().version), (302, 5));
}

#[tokio::test]
async fn a_damaged_or_newer_file_is_refused_and_left_as_it_is() {
    let mut fixture = Fixture::new();
    let mut shard = fixture.start().await;
    shard.create("orders", 1).await;
    shard.create("returns", 2).await;
    let good = fs::read(fixture.file()).unwrap();
    for (byte, expected) in [(19, "not a version 1"), (40, "is damaged at byte")] {
        let mut bad = good.clone();
        bad[byte] ^= 2;
        fs::write(fixture.file(), &bad).unwrap();
        let error = topicmesh_subscriptions::run(fixture.args()).await.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(fs::read(fixture.file()).unwrap(), bad);
    }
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
    assert_eq!(shard.watch().await.0.changed[0].epoch, 0);

    let adopted = shard.create("orders", 7).await.unwrap();
    assert_eq!((adopted.id, adopted.bindings[0].routing_key.as_str()), (7, "eu.*"));
    assert_eq!(fixture.start().await.watch().await.0.changed, [adopted]);
}

#[tokio::test]
async fn a_caller_without_the_token_is_refused() {
    let mut fixture = Fixture::new();
    fixture.start().await;
    let other = TempDir::new().unwrap();
    fs::write(other.path().join("token"), "guess").unwrap();
    let refusal = fixture.dial(&other).await.0.watch(WatchRequest { address: address() }).await;
    assert_eq!(refusal.unwrap_err().code(), Code::Unauthenticated);
}
