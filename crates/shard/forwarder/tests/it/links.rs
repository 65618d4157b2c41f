use std::{fs, time::Duration};

use amq_protocol::{
    frame::AMQPFrame,
    protocol::{
        AMQPClass,
        basic::{self, AMQPMethod as Basic},
        channel, connection,
    },
};
use tempfile::TempDir;
use tokio::sync::watch;
use topicmesh_forwarder::{Args, Deadlines, sidecar};
use topicmesh_net::{Peers, Tls, shard_server_name};
use topicmesh_testbed::{DEADLINE, probe, wait_until, write_certificates};

use crate::scripted::{Port, Script, TOKEN};

/// Longer than any test waits, so that only the cause under test can end a link.
const NEVER: Duration = DEADLINE.saturating_mul(2);
const SHORT: Duration = Duration::from_millis(1500);
const PATIENT: Deadlines = Deadlines { answer: NEVER, confirm: NEVER };

/// Shard 0's forwarder, between a scripted local broker and a scripted shard 1.
struct Rig {
    local: Port,
    peer: Port,
    peers: watch::Sender<Peers>,
    dir: TempDir,
}

impl Rig {
    async fn start(deadlines: Deadlines, tls: bool) -> Self {
        let dir = TempDir::new().unwrap();
        let path = dir.path().to_owned();
        fs::write(path.join("token"), TOKEN).unwrap();
        let (mut local, mut peer) = (Port::bind().await, Port::bind().await);
        if tls {
            write_certificates(&path, &shard_server_name("prices", "shop")).unwrap();
            local.tls = Some(Tls::mutual(&path).unwrap());
            peer.tls = local.tls.clone();
        }
        let peers = watch::Sender::new(Peers::from([(0, local.peer()), (1, peer.peer())]));
        let args = Args {
            name: "prices".to_owned(),
            namespace: "shop".to_owned(),
            ordinal: 0,
            secrets_dir: path.clone(),
            local: None,
            http: "127.0.0.1:0".parse().unwrap(),
            tls_dir: tls.then(|| path.clone()),
            run_dir: Some(path),
        };
        tokio::spawn(sidecar::forward(args, peers.subscribe(), deadlines));
        Self { local, peer, peers, dir }
    }

    /// The local end and the peer's end of the next link.
    async fn link(&self, holdings: &[u8]) -> (Script, Script) {
        let peer = self.peer.accept_as_peer(holdings).await;
        (self.local.accept_as_local(holdings).await, peer)
    }

    /// Checks that the link ends with nothing more acked, and that the next one works.
    async fn starts_again(&self, mut local: Script) {
        assert_eq!(local.acked().await, None, "acked what the peer had not stored");
        let (mut local, mut peer) = self.link(b"other holdings").await;
        relay(&mut local, &mut peer, 1, b"again").await;
    }

    async fn wait_for_metric(&self, series: &'static str, value: Option<f64>) {
        let file = fs::read(self.dir.path().join("forwarder-0.json")).unwrap();
        let addresses: serde_json::Value = serde_json::from_slice(&file).unwrap();
        let http = format!("http://{}", addresses["http"].as_str().unwrap());
        let check = move || {
            probe::http_get(&format!("{http}/livez"))?;
            let series = format!("topicmesh_forwarder_{series}");
            wait_until(&series, || probe::metric(&http, &series) == value)
        };
        tokio::task::spawn_blocking(check).await.unwrap().unwrap();
    }
}

async fn relay(local: &mut Script, peer: &mut Script, tag: u64, body: &[u8]) {
    local.deliver(tag, body).await;
    assert!(peer.published().await == body);
    peer.confirm(tag).await;
    assert_eq!(local.acked().await, Some(tag));
}

/// A link on which message 1 is stored, and messages 2 and 3 wait for the peer's answer.
async fn two_in_flight(rig: &Rig) -> (Script, Script) {
    let (mut local, mut peer) = rig.link(b"holdings").await;
    relay(&mut local, &mut peer, 1, b"one").await;
    local.deliver(2, b"two").await;
    local.deliver(3, b"three").await;
    assert_eq!([peer.published().await, peer.published().await], [&b"two"[..], b"three"]);
    (local, peer)
}

#[tokio::test]
async fn bodies_of_any_size_pass_untouched_with_and_without_tls() {
    for tls in [false, true] {
        let rig = Rig::start(PATIENT, tls).await;
        let (mut local, mut peer) = rig.link(&[0, 255, 1]).await;
        for (tag, size) in (1..).zip([1, 1 << 20, 20 << 20]) {
            let pattern: Vec<u8> = (0..251).collect();
            relay(&mut local, &mut peer, tag, &pattern.repeat(size / 251 + 1)[..size]).await;
        }
        rig.wait_for_metric("bytes_total{peer=\"1\"}", Some(f64::from(1 + (21 << 20)))).await;
        rig.wait_for_metric("unconfirmed_bytes", Some(0.0)).await;
    }
}

#[tokio::test]
async fn waits_until_the_peer_can_state_its_holdings() {
    let rig = Rig::start(PATIENT, false).await;
    let mut peer = rig.peer.accept().await;
    peer.log_in().await;
    peer.enable_confirms().await;
    for answer in [None, None, Some(&b"now"[..])] {
        peer.state_holdings(answer).await;
    }
    relay(&mut rig.local.accept_as_local(b"now").await, &mut peer, 1, b"one").await;
}

#[tokio::test]
async fn a_nack_is_not_stored_even_if_a_later_message_is_confirmed() {
    let rig = Rig::start(PATIENT, false).await;
    let (local, mut peer) = two_in_flight(&rig).await;
    peer.confirm(3).await;
    peer.basic(Basic::Nack(basic::Nack { delivery_tag: 2, multiple: false, requeue: false })).await;
    rig.starts_again(local).await;
    rig.wait_for_metric("link_failures_total{peer=\"1\",reason=\"nack\"}", Some(1.0)).await;
}

#[tokio::test]
async fn a_returned_message_is_not_stored_although_it_is_acked() {
    let rig = Rig::start(PATIENT, false).await;
    let (local, mut peer) = two_in_flight(&rig).await;
    peer.content(Basic::Return(basic::Return { reply_code: 312, ..Default::default() }), b"two")
        .await;
    peer.basic(Basic::Ack(basic::Ack { delivery_tag: 3, multiple: true })).await;
    rig.starts_again(local).await;
}

#[tokio::test]
async fn a_peer_that_hangs_up_in_mid_publish_has_stored_nothing() {
    let rig = Rig::start(PATIENT, false).await;
    let (mut local, mut peer) = rig.link(b"holdings").await;
    local.deliver(1, &vec![7; 20 << 20]).await;
    peer.publish_begins().await;
    drop(peer);
    rig.starts_again(local).await;
}

#[tokio::test]
async fn a_peer_that_closes_its_channel_or_connection_has_stored_nothing() {
    let close_channel = channel::Close { reply_code: 406, ..Default::default() };
    let close_connection = connection::Close { reply_code: 200, ..Default::default() };
    for close in [
        AMQPFrame::Method(1, AMQPClass::Channel(channel::AMQPMethod::Close(close_channel))),
        AMQPFrame::Method(
            0,
            AMQPClass::Connection(connection::AMQPMethod::Close(close_connection)),
        ),
    ] {
        let rig = Rig::start(PATIENT, false).await;
        let (local, mut peer) = two_in_flight(&rig).await;
        peer.send(close.clone()).await;
        rig.starts_again(local).await;

        // With nothing in flight too, since the peer may come back holding less.
        let (local, mut peer) = rig.link(b"holdings").await;
        peer.send(close).await;
        rig.starts_again(local).await;
    }
}

#[tokio::test]
async fn a_peer_that_never_confirms_is_cut_off() {
    let rig = Rig::start(Deadlines { confirm: SHORT, ..PATIENT }, false).await;
    let (mut local, mut peer) = rig.link(b"holdings").await;
    local.deliver(1, b"one").await;
    peer.ends().await;
    rig.wait_for_metric("link_failures_total{peer=\"1\",reason=\"deadline\"}", Some(1.0)).await;
    assert_eq!(local.acked().await, None);
}

#[tokio::test]
async fn a_peer_that_stops_reading_is_cut_off() {
    let rig = Rig::start(Deadlines { confirm: SHORT, ..PATIENT }, false).await;
    let (mut local, _peer) = rig.link(b"holdings").await;
    local.deliver(1, &vec![7; 40 << 20]).await;
    assert_eq!(local.acked().await, None);
    rig.wait_for_metric("link_failures_total{peer=\"1\",reason=\"deadline\"}", Some(1.0)).await;
}

#[tokio::test]
async fn each_step_of_starting_a_link_has_a_deadline() {
    let rig = Rig::start(Deadlines { answer: SHORT, ..PATIENT }, false).await;
    for steps_answered in 0..3 {
        let mut peer = rig.peer.accept().await;
        if steps_answered > 0 {
            peer.log_in().await;
        }
        if steps_answered > 1 {
            peer.enable_confirms().await;
        }
        peer.ends().await;
    }
    let _peer = rig.peer.accept_as_peer(b"holdings").await;
    let mut local = rig.local.accept().await;
    local.log_in().await;
    local.ends().await;
}

#[tokio::test]
async fn the_link_starts_again_when_the_local_broker_cancels_or_dies() {
    let rig = Rig::start(PATIENT, false).await;
    let (mut local, mut peer) = rig.link(b"first").await;
    local
        .basic(Basic::Cancel(basic::Cancel { consumer_tag: "forwarder".into(), nowait: true }))
        .await;
    peer.ends().await;
    let (local, mut peer) = rig.link(b"second").await;
    drop(local);
    peer.ends().await;
    let (mut local, mut peer) = rig.link(b"third").await;
    relay(&mut local, &mut peer, 1, b"one").await;
}

#[tokio::test]
async fn links_follow_discovery_and_a_stuck_peer_holds_up_no_other() {
    let rig = Rig::start(PATIENT, false).await;
    let (mut stuck_local, _stuck_peer) = two_in_flight(&rig).await;

    for holdings in [&b"joined"[..], b"moved"] {
        let port = Port::bind().await;
        rig.peers.send_modify(|peers| drop(peers.insert(2, port.peer())));
        let mut peer = port.accept_as_peer(holdings).await;
        let mut local = rig.local.accept_as_local(holdings).await;
        relay(&mut local, &mut peer, 1, b"one").await;
        rig.wait_for_metric("link_up", Some(2.0)).await;
        // Still open when its successor appears, so only discovery can end this link.
        tokio::spawn(async move { tokio::join!(local.ends(), peer.ends()) });
    }

    rig.peers.send_modify(|peers| drop(peers.remove(&1)));
    assert_eq!(stuck_local.acked().await, None);
    rig.wait_for_metric("link_up{peer=\"1\"}", None).await;
}
