//! Discovery against an API server whose every answer the test writes.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::IpAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, body::Body, extract::Query, routing::get};
use futures::channel::mpsc::{UnboundedSender, unbounded};
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
};
use topicmesh_forwarder::discovery::{Kubernetes, Periods, Resolver};
use topicmesh_net::Peers;
use topicmesh_resources::names;

use crate::soon;

const NEVER: Duration = Duration::from_secs(3600);

struct Rig {
    requests: mpsc::UnboundedReceiver<Request>,
    peers: watch::Receiver<Peers>,
    dns: Dns,
}

/// A request whose response stays open until this is dropped.
struct Request {
    query: HashMap<String, String>,
    body: UnboundedSender<Result<String, Infallible>>,
}

#[derive(Clone, Default)]
struct Dns(Arc<Mutex<HashMap<String, IpAddr>>>);

impl Resolver for Dns {
    async fn resolve(&self, host: &str) -> Option<IpAddr> {
        self.0.lock().unwrap().get(host).copied()
    }
}

impl Rig {
    async fn start(relist: Duration) -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        let pods = move |Query(query)| {
            let (body, stream) = unbounded();
            drop(sender.send(Request { query, body }));
            async { Body::from_stream(stream) }
        };
        let routes = Router::new().route("/api/v1/namespaces/shop/pods", get(pods));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, routes).into_future());

        let dns = Dns::default();
        let discovery = Kubernetes {
            client: Some(kube::Config::new(url.parse().unwrap()).try_into().unwrap()),
            name: "prices".to_owned(),
            namespace: "shop".to_owned(),
            periods: Periods { relist, retry: Duration::from_millis(20) },
        };
        Self { requests, peers: discovery.start(dns.clone()), dns }
    }

    /// Skips requests of the other kind, which the client has given up on.
    async fn request(&mut self, watch: bool) -> Request {
        loop {
            let request = soon(self.requests.recv()).await.unwrap();
            assert_eq!(request.query["labelSelector"], names::shard_selector("prices"));
            if request.query.contains_key("watch") == watch {
                return request;
            }
        }
    }

    /// Answers a list, and returns the watch that follows it.
    async fn list(&mut self, pods: &[(u32, u8)]) -> Request {
        self.request(false).await.page(pods, None);
        self.request(true).await
    }

    fn register(&self, ordinal: u32, host: u8) {
        let name = format!("prices-{ordinal}.prices-peers.shop.svc");
        self.dns.0.lock().unwrap().insert(name, [127, 0, 0, host].into());
    }

    fn knows(&self, pods: &[(u32, u8)]) -> bool {
        are(&self.peers.borrow(), pods)
    }

    async fn learns(&mut self, pods: &[(u32, u8)]) {
        soon(self.peers.wait_for(|peers| are(peers, pods))).await.unwrap();
    }
}

impl Request {
    fn page(self, pods: &[(u32, u8)], next: Option<&str>) {
        let items: Vec<_> = pods.iter().map(|&(ordinal, host)| pod(ordinal, host)).collect();
        self.write(
            &json!({ "metadata": { "resourceVersion": "1", "continue": next }, "items": items }),
        );
    }

    fn event(&self, kind: &str, object: Value) {
        self.write(&json!({ "type": kind, "object": object }));
    }

    fn expire(&self) {
        let status =
            json!({ "status": "Failure", "reason": "Expired", "message": "old", "code": 410 });
        self.event("ERROR", status);
    }

    fn write(&self, value: &Value) {
        drop(self.body.unbounded_send(Ok(format!("{value}\n"))));
    }
}

/// A pod that is not ready.
fn pod(ordinal: u32, host: u8) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": format!("prices-{ordinal}"), "resourceVersion": "2" },
        "status": { "podIP": format!("127.0.0.{host}") },
    })
}

fn are(peers: &Peers, pods: &[(u32, u8)]) -> bool {
    let expected = pods.iter().map(|(ordinal, host)| (ordinal, format!("127.0.0.{host}:5673")));
    peers.iter().map(|(ordinal, peer)| (ordinal, peer.relay.clone())).eq(expected)
}

#[tokio::test]
async fn follows_pods_as_they_come_move_and_go() {
    let mut rig = Rig::start(NEVER).await;
    let watch = rig.list(&[(0, 10), (1, 11)]).await;
    assert!(rig.knows(&[(0, 10), (1, 11)]));
    assert_eq!(rig.peers.borrow()[&1].grpc, "127.0.0.11:5674");

    let mut unscheduled = pod(3, 0);
    unscheduled["status"] = json!({});
    watch.event("ADDED", unscheduled);
    let mut foreign = pod(4, 14);
    foreign["metadata"]["ownerReferences"] = json!([{ "apiVersion": "", "kind": "Job", "name": "prices", "uid": "", "controller": true }]);
    watch.event("ADDED", foreign);
    watch.event("ADDED", pod(2, 12));
    watch.event("MODIFIED", pod(1, 21));
    watch.event("DELETED", pod(0, 10));
    rig.learns(&[(1, 21), (2, 12)]).await;
}

#[tokio::test]
async fn an_expired_watch_changes_nothing_until_the_next_list_is_whole() {
    let mut rig = Rig::start(NEVER).await;
    rig.list(&[(0, 10), (1, 11), (2, 12)]).await.expire();
    rig.peers.mark_unchanged();

    rig.request(false).await.page(&[(0, 10)], Some("more"));
    let last_page = rig.request(false).await;
    assert!(!rig.peers.has_changed().unwrap());
    last_page.page(&[(1, 11)], None);
    rig.learns(&[(0, 10), (1, 11)]).await;
}

#[tokio::test]
async fn a_watch_that_stalls_without_closing_is_replaced() {
    let mut rig = Rig::start(Duration::from_secs(2)).await;
    let _stalled = rig.list(&[(0, 10), (1, 11)]).await;
    rig.peers.mark_unchanged();

    let list = rig.request(false).await;
    assert!(!rig.peers.has_changed().unwrap());
    list.page(&[(0, 10), (1, 21)], None);
    rig.learns(&[(0, 10), (1, 21)]).await;
}

#[tokio::test]
async fn dns_stands_in_while_the_first_list_is_unfinished() {
    let mut rig = Rig::start(NEVER).await;
    let list = rig.request(false).await;
    for (ordinal, host) in [(0, 10), (2, 12), (5, 15)] {
        rig.register(ordinal, host);
    }
    rig.learns(&[(0, 10), (2, 12), (5, 15)]).await;
    list.page(&[(0, 10), (1, 11)], None);
    rig.learns(&[(0, 10), (1, 11)]).await;
}

#[tokio::test]
async fn neither_a_broken_list_nor_an_empty_one_nor_a_missing_name_removes_a_peer() {
    let mut rig = Rig::start(NEVER).await;
    rig.list(&[(0, 10), (1, 11)]).await.expire();
    rig.request(false).await.write(&json!("not a list"));
    let _watch = rig.list(&[]).await;
    assert!(rig.knows(&[(0, 10), (1, 11)]));
    rig.register(1, 21);
    rig.learns(&[(0, 10), (1, 21)]).await;
}
