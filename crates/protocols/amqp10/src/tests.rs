//! What takes too long on a real clock. Tests with real clients are in `tests/amqp10`.

use std::sync::Arc;

use topicmesh_engine::{ClientEvent, ClientId, Config, Now, Reply, Shard};
use topicmesh_log::Directory;
use topicmesh_session::{AllRights, ClientEndpoint, Connection, Endpoint, Output, Settings};

use crate::{
    Amqp10, BothDialects,
    handshake::{AMQP_HEADER, SASL_HEADER},
    wire::{Binary, Encode, PutFrame, Symbol, code},
};

struct Rig {
    connection: Connection<Amqp10>,
    shard: Shard,
    _directory: tempfile::TempDir,
}

impl Rig {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let disk = Arc::new(Directory::open(directory.path()).unwrap());
        let now = Now { wall_us: 1 << 50, steady_ms: 0 };
        Self {
            connection: Connection::new(ClientId(1), Arc::new(Settings::new("prices")), 7, 0),
            shard: Shard::open(Config::new("prices"), disk, Box::new(BothDialects), 7, now)
                .unwrap(),
            _directory: directory,
        }
    }

    /// Gives the input one byte at a time, and returns the output.
    fn at(&mut self, now_ms: u64, input: &[u8]) -> String {
        let Self { connection, shard, .. } = self;
        input.chunks(1).for_each(|byte| connection.handle_input(byte, shard, now_ms));
        if let Some(login) = connection.poll_login() {
            assert_eq!((login.user.as_str(), login.password.as_str()), ("ann", "sesame"));
            connection.handle_login(Some(Arc::new(AllRights)));
        }
        connection.drive(shard, now_ms);
        let output = connection.take_output().into_bytes();
        connection.handle_unsent(0);
        String::from_utf8_lossy(&output).into_owned()
    }

    /// Plays the shard's part, once it has caught up with its peers, and returns the output.
    fn catch_up(&mut self) -> String {
        let reply = ClientEvent::Reply { tag: u64::MAX, result: Ok(Reply::Done) };
        self.connection.handle_event(reply, &mut self.shard);
        self.at(0, b"")
    }
}

/// A whole handshake, sent without waiting for any answer.
fn handshake(idle_ms: u32) -> Vec<u8> {
    let mut out = Output::new(512);
    out.raw(SASL_HEADER);
    out.send(0, code::SASL_INIT, &[&Symbol("PLAIN")]);
    out.send(0, code::SASL_RESPONSE, &[&Binary(b"\0ann\0sesame")]);
    out.raw(AMQP_HEADER);
    out.send(0, code::OPEN, &[&"app" as &dyn Encode, &(), &(), &(), &idle_ms]);
    out.take().into_bytes()
}

const HEARTBEAT: &str = "\0\0\0\x08\x02\0\0\0";

#[test]
fn the_open_is_answered_only_once_the_shard_has_caught_up() {
    let mut rig = Rig::new();
    assert!(!rig.at(0, &handshake(0)).contains("SHARED-SUBS"));
    assert!(rig.catch_up().contains("SHARED-SUBS"));
}

#[test]
fn a_client_is_told_if_its_shard_is_cut_off_while_it_catches_up() {
    let mut rig = Rig::new();
    rig.at(0, &handshake(0));
    rig.connection.close("the shard is cut off", &mut rig.shard, 0);
    let output = rig.at(0, b"");
    assert!(output.contains("amqp:connection:forced") && output.contains("the shard is cut off"));
}

#[test]
fn a_client_that_is_silent_for_twice_the_idle_timeout_is_closed() {
    let mut rig = Rig::new();
    rig.at(0, &handshake(0));
    rig.catch_up();
    assert_eq!(rig.at(119_000, HEARTBEAT.as_bytes()), "");
    assert_eq!(rig.connection.deadline(), Some(239_000));
    assert!(rig.at(239_000, b"").contains("sent nothing for 120 s"));
    rig.at(rig.connection.deadline().unwrap(), b"");
    assert!(rig.connection.is_finished());
}

#[test]
fn heartbeats_come_at_half_the_clients_idle_timeout() {
    let mut rig = Rig::new();
    rig.at(0, &handshake(4000));
    rig.catch_up();
    assert_eq!(
        [1999, 2000, 3999, 4000].map(|now_ms| rig.at(now_ms, b"")),
        ["", HEARTBEAT, "", HEARTBEAT]
    );
}

#[test]
fn a_handshake_that_stalls_is_ended() {
    let mut rig = Rig::new();
    rig.at(0, &handshake(0)[..20]);
    rig.at(rig.connection.deadline().unwrap(), b"");
    assert_eq!(rig.connection.failure(), Some("the handshake took too long"));
}

#[test]
fn a_shard_that_is_not_serving_says_so_once_the_client_can_hear_it() {
    let mut rig = Rig::new();
    rig.connection.close("the shard is starting", &mut rig.shard, 0);
    let output = rig.at(0, &handshake(0));
    assert!(output.contains("amqp:connection:forced") && output.contains("the shard is starting"));
    assert_eq!(rig.connection.user(), None);
}
