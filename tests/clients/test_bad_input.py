"""Past a limit, a client gets a clear refusal, memory stays bounded and nobody else notices."""

import contextlib
import json
import random
import re
import select
import socket
import struct
from pathlib import Path

import pika
import pytest
from pamqp.commands import Basic, Channel, Confirm, Connection, Exchange, Queue, Tx

from harness import wait_for
from pika_tools import await_get, declare, drain, publish, refused
from wire import (
    BODY,
    METHOD,
    PROTOCOL_HEADER,
    Wire,
    closure,
    frame,
    header_frame,
    method_frame,
    sized,
    with_headers,
)

pytestmark = pytest.mark.differs
MIB = 1 << 20
PUBLISH = method_frame(Basic.Publish(routing_key="nowhere"))


def assert_served(channel):
    queue = channel.queue_declare("", exclusive=True).method.queue
    publish(channel, "", queue, "still here")
    assert drain(channel, queue) == ["still here"]


def peak_memory(cluster):
    status = Path(f"/proc/{cluster.pid(0)}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10


def nested(depth):
    entries = b""
    for _ in range(depth - 1):
        entries = b"\x01kF" + sized(entries)
    return with_headers(entries)


def with_properties(properties):
    return PUBLISH + header_frame(0, properties)


BAD_FRAMES = {
    "an endless frame": (struct.pack(">BHI", BODY, 1, 0xFFFFFFFF), "Connection", 501, "frame_max"),
    "no frame end": (PUBLISH[:-1] + b"\0", "Connection", 501, "frame-end"),
    "an unknown frame type": (frame(9, 1, b""), "Connection", 501, "type 9"),
    "a cut method": (frame(METHOD, 1, b"\0\x32\0\x0a\0\0\xff"), "Connection", 501, "past the end"),
    "an unknown method": (frame(METHOD, 1, b"\0\x63\0\x01"), "Connection", 540, "99.1"),
    "a body alone": (frame(BODY, 1, b"x"), "Connection", 505, "method"),
    "no content header": (PUBLISH + PUBLISH, "Connection", 505, "content header"),
    "a long body": (PUBLISH + header_frame(1) + frame(BODY, 1, b"xx"), "Connection", 501, "longer"),
    "an unopened channel": (method_frame(Tx.Select(), 2), "Connection", 504, "channel.open"),
    "an unknown field": (with_properties(with_headers(b"\x01k?")), "Connection", 501, "field type"),
    "a large message": (PUBLISH + header_frame(16 * MIB + 1), "Channel", 406, "maxMessageSize"),
    "an endless message": (PUBLISH + header_frame(2**64 - 1), "Channel", 406, "maxMessageSize"),
    "nested headers": (with_properties(nested(65)), "Channel", 406, "64 deep"),
    "bottomless headers": (with_properties(nested(15000)), "Channel", 406, "64 deep"),
}


@pytest.mark.parametrize("case", BAD_FRAMES)
def test_a_bad_frame_closes_only_its_sender(wire, b, case):
    data, closes, code, text = BAD_FRAMES[case]
    wire.write(data)
    close = wire.receive()
    assert closure(close) == (closes, code)
    assert text in close.reply_text
    assert_served(b)


def test_headers_may_nest_up_to_the_limit(wire, name):
    wire.call(Queue.Declare(queue=name, exclusive=True))
    wire.publish("", name, b"", nested(64))
    assert wire.call(Basic.Get(queue=name)).raw_properties == nested(64)


def test_another_protocol_is_told_ours(wire_to, urls):
    stranger = wire_to(urls[0])
    stranger.write(b"GET / HT")
    assert stranger.reader.read() == PROTOCOL_HEADER


def test_a_handshake_that_never_ends_is_cut_off(wire_to, urls, a):
    mute, slow, stuck = (wire_to(urls[0]) for _ in range(3))
    slow.write(b"AMQ")
    stuck.log_in()
    assert_served(a)
    assert [stranger.receive() for stranger in (mute, slow, stuck)] == [None] * 3


def test_mangled_conversations_harm_nobody(start_cluster, channel_to):
    cluster = start_cluster({"shards": 1})
    bystander, pid = channel_to(cluster.urls[0]), cluster.pid(0)
    headers = Basic.Properties(headers={"CC": ["q"], "n": {"a": [1, 2.5]}}, expiration="9")
    frames = [
        method_frame(Exchange.Declare(exchange="x", exchange_type="headers")),
        method_frame(Queue.Declare(queue="q", arguments={"x-max-length": 2})),
        method_frame(Queue.Bind(queue="q", exchange="x", arguments={"x-match": "all"})),
        method_frame(Basic.Publish(exchange="x"))
        + header_frame(1, headers.marshal())
        + frame(BODY, 1, b"m"),
        *map(method_frame, [Basic.Get(queue="q"), Basic.Consume(queue="q", consumer_tag="t")]),
        *map(method_frame, [Basic.Nack(0, True), Basic.Ack(0, True), Basic.Recover(True)]),
        *map(method_frame, [Tx.Select(), Tx.Commit(), Tx.Rollback(), Basic.Cancel("t")]),
        method_frame(Channel.Close(200, "", 0, 0)) + method_frame(Channel.Open()),
        method_frame(Queue.Delete(queue="q")),
    ]
    for seed in range(150):
        rng = random.Random(seed)
        data = bytearray(b"".join(frames[:4] + rng.choices(frames, k=20)))
        for _ in range(rng.randrange(3)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        with contextlib.closing(Wire(cluster.urls[0])) as wire:
            wire.open().write(data)
            wire.socket.shutdown(socket.SHUT_WR)
            while wire.read_frame():
                pass
    assert_served(bystander)
    assert cluster.pid(0) == pid


def test_limits_on_connections_queues_and_bindings(start_cluster, channel_to):
    limits = {"maxConnections": 2, "maxQueues": 3, "maxBindings": 4, "maxMessageSize": "1Ki"}
    [url] = start_cluster({"limits": limits}).urls
    first, second = channel_to(url), channel_to(url)
    with pytest.raises(pika.exceptions.AMQPConnectionError, match="maxConnections"):
        channel_to(url)

    for queue in "abc":
        declare(first, queue)
    with refused(first, 406, "maxQueues") as spare:
        declare(spare, "d")
    for key in "1234":
        first.queue_bind("a", "amq.direct", key)
    with refused(first, 406, "maxBindings") as spare:
        spare.queue_bind("a", "amq.direct", "5")
    publish(first, "", "a", b"x" * 1024)
    with refused(first, 406, "maxMessageSize") as spare:
        publish(spare, "", "a", b"x" * 1025)

    first.queue_delete("a")
    assert_served(second)


def test_consumers_that_never_read_hold_bounded_memory(start_cluster, channel_to, wire_to):
    cluster = start_cluster({"shards": 1})
    [url] = cluster.urls
    for queue in "abcdefghijkl":
        deaf = wire_to(url).open()
        deaf.call(Queue.Declare(queue=queue, exclusive=True))
        deaf.call(Queue.Bind(queue=queue, exchange="amq.fanout"))
        deaf.call(Basic.Consume(queue=queue, no_ack=True))
    before, publisher = peak_memory(cluster), wire_to(url).open()
    for _ in range(2000):
        publisher.publish("amq.fanout", "", bytes(32 << 10))
    publisher.call(Channel.Flow(True))
    assert_served(channel_to(url))
    # They are owed 750 MiB.
    assert peak_memory(cluster) - before < 150 * MIB


def leave_unfinished(wires):
    """Sends most of a 16 MiB message on each, as far as the broker reads."""
    data = memoryview(PUBLISH + header_frame(16 * MIB) + frame(BODY, 1, bytes(MIB // 16)) * 250)
    unsent = {wire.socket: data for wire in wires}
    while unsent and (writable := select.select([], list(unsent), [], 1)[1]):
        for sender in writable:
            unsent[sender] = unsent[sender][sender.send(unsent[sender][:MIB]) :]
            if not unsent[sender]:
                del unsent[sender]


def test_silent_senders_of_large_messages_hold_up_no_smaller_one(start_cluster, wire_to):
    [url] = start_cluster({"shards": 1}).urls
    silent, other = [wire_to(url).open() for _ in range(80)], wire_to(url).open()
    leave_unfinished(silent)
    other.call(Confirm.Select())
    other.publish("", "nowhere", bytes(2 * MIB))
    assert other.receive().name == "Basic.Ack"

    # Those that wait for memory are told so, and those that sit on it are closed.
    news = [wire.receive() for wire in silent]
    assert any("memory" in it.reason for it in news if it.name == "Connection.Blocked")
    assert any("for 5 s" in it.reply_text for it in news if it.name == "Connection.Close")


def test_messages_that_never_end_hold_bounded_memory(start_cluster, channel_to, wire_to):
    cluster = start_cluster({"shards": 1})
    before = peak_memory(cluster)
    leave_unfinished([wire_to(cluster.urls[0]).open() for _ in range(48)])
    assert_served(channel_to(cluster.urls[0]))
    # They have 750 MiB to send.
    assert peak_memory(cluster) - before < 400 * MIB


def test_a_reconnect_storm_leaves_nothing_behind(start_cluster, channel_to):
    cluster = start_cluster({"limits": {"maxConnections": 200, "maxQueues": 200}})

    def storm(rounds):
        for number in range(rounds):
            with contextlib.closing(Wire(cluster.urls[0])) as wire:
                if number % 4:
                    wire.open().call(Queue.Declare(exclusive=True))
                    assert wire.call(Basic.Consume()).name == "Basic.ConsumeOk"
                    wire.write(PUBLISH + header_frame(MIB) + frame(BODY, 1, bytes(100_000)))

    storm(50)
    before = peak_memory(cluster)
    storm(600)
    assert_served(channel_to(cluster.urls[0]))
    assert peak_memory(cluster) - before < 20 * MIB


def test_a_fleet_with_an_old_password_locks_nobody_out(start_cluster, channel_to, wire_to):
    [url] = start_cluster({"shards": 1}).urls
    fleet = [wire_to(url) for _ in range(800)]
    capabilities = {"capabilities": {"authentication_failure_close": True}}
    for wire in fleet:
        wire.greet()
    for wire in fleet:
        wire.send(Connection.StartOk(capabilities, "PLAIN", "\0guest\0old", "en_US"), 0)
    assert_served(channel_to(url))
    assert {closure(wire.receive()) for wire in fleet} == {("Connection", 403)}


def test_a_pattern_of_many_wildcards_does_not_take_exponential_time(a, b, name):
    a.exchange_declare(name, "topic")
    for pattern in "#." * 120 + "end", "#.a." * 60 + "end", "#.*." * 60 + "end":
        a.queue_bind(declare(a, name), name, pattern)
    publish(b, name, "a." * 125 + "b", "miss")
    publish(b, name, "a." * 125 + "end", "hit")
    assert drain(b, name) == ["hit"]


def test_a_full_disk_blocks_publishers_until_it_is_freed(start_cluster, channel_to, wire_to):
    [url] = start_cluster({"storage": {"size": "64Mi"}}).urls
    other, wire = channel_to(url), wire_to(url).open()
    declare(other, "backlog")
    wire.call(Confirm.Select())
    for _ in range(256):
        wire.publish("", "backlog", bytes(MIB // 4))
        if (answer := wire.receive()).name != "Basic.Ack":
            break
    assert answer.name == "Connection.Blocked"
    assert "disk" in answer.reason
    other.queue_purge("backlog")
    wait_for("the block to end", lambda: wire.receive().name == "Connection.Unblocked")
    assert_served(other)


def test_too_much_without_its_copies_blocks_publishers_and_loses_nothing(
    start_cluster, channel_to, wire_to
):
    cluster = start_cluster({"shards": 2, "copies": 2, "storage": {"size": "64Mi"}})
    other, wire = channel_to(cluster.urls[0]), wire_to(cluster.urls[0]).open()
    declare(other, "backlog")
    with cluster.paused(1):
        # A little more than may wait, so that the rest fits in the socket's buffers.
        for _ in range(110):
            wire.publish("", "backlog", bytes(MIB // 64))
        answer = wire.receive()
    assert answer.name == "Connection.Blocked"
    assert "enough shards" in answer.reason
    assert wire.receive().name == "Connection.Unblocked"
    wait_for(
        "the rest", lambda: other.queue_declare("backlog", passive=True).method.message_count == 110
    )


def test_clients_cannot_reach_the_forwarding_machinery(cluster, a, b, wire_to, name):
    for queue in "topicmesh.forward", "topicmesh.holdings":
        with refused(a, 404) as spare:
            spare.basic_get(queue)
    with refused(a, 404) as spare:
        publish(spare, "topicmesh.forward", "", "forged")

    # The names mean nothing on this port, so a client may have them, and gets only its own.
    a.exchange_declare("topicmesh.forward", "fanout")
    a.queue_bind(declare(a, "topicmesh.forward"), "topicmesh.forward")
    publish(a, "", declare(b, name), "forwarded")
    publish(b, "topicmesh.forward", "", "ordinary")
    assert await_get(b, name)[2] == b"forwarded"
    assert drain(b, "topicmesh.forward") == ["ordinary"]

    relay = json.loads((cluster.data_dir / "run/shard-0.json").read_text())["relay"]
    for login in "\0guest\0guest", "\0forwarder\0guest", "\0forwarder\0":
        assert closure(wire_to(f"amqp://{relay}").log_in(login)) == ("Connection", 403)
