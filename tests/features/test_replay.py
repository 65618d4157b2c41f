"""Retention, bindings that start in the past, and rewinds."""

import datetime
import json
import threading

import pytest

import upheavals
from harness import secret, wait_for
from pika_tools import Consumer, counts, declare, drain, publish, refused
from upheavals import SMALL, STAY_DEAD

RETAINING = {**SMALL, "retention": {"maxAge": "1d"}}
CLERK = {"name": "clerk", "passwordSecretRef": {"name": "clerk"}, "admin": ["clerk.*"]}


@pytest.fixture(scope="module")
def archive(shared_cluster):
    spec = {**RETAINING, "users": [CLERK]}
    return shared_cluster(spec, documents=[secret("clerk", password="clerk")])


def replay(channel, queue, start, key=None):
    channel.queue_bind(declare(channel, queue), "prices", key or queue, {"x-replay-from": start})
    return queue


def next_second():
    """Waits for one, since that is what a timestamp of AMQP 0-9-1 can name."""

    def now():
        return datetime.datetime.now(datetime.UTC).replace(microsecond=0)

    before = now()
    wait_for("the next second", lambda: now() > before)
    return now()


def test_a_binding_starts_where_it_says(archive, open_channel, name):
    channel = open_channel(archive, 0)
    publish(channel, "prices", name, "old")
    publish(channel, "prices", "other", "not bound")
    then = next_second()
    publish(open_channel(archive, 1), "prices", name, "new")
    times = [then, then.isoformat(), int(then.timestamp()), int(then.timestamp() * 1000)]
    starts = [(start, ["old", "new"]) for start in ["first", "2h"]]
    for index, (start, bodies) in enumerate(starts + [(start, ["new"]) for start in times]):
        assert drain(channel, replay(channel, f"{name}.{index}", start, name)) == bodies, start
    assert drain(channel, replay(channel, f"{name}.0", "first", name)) == []


def test_a_replay_goes_on_into_live_traffic_with_no_gap_and_no_repeat(archive, open_channel, name):
    stop, sent = threading.Event(), {0: 0, 2: 0}

    def stream(shard):
        channel = open_channel(archive, shard)
        while not stop.is_set():
            publish(channel, "prices", name, f"{shard} {sent[shard]}")
            sent[shard] += 1

    publishers = [threading.Thread(target=stream, args=[shard]) for shard in sent]
    for publisher in publishers:
        publisher.start()
    consumers = []
    try:
        for index in range(6):
            wait_for("traffic", lambda least=30 * (index + 1): min(sent.values()) > least)
            channel = open_channel(archive, index % 3)
            queue = replay(channel, f"{name}.{index}", "first", name)
            consumers.append(Consumer(channel, queue, auto_ack=True))
    finally:
        stop.set()
        for publisher in publishers:
            publisher.join()
    for consumer in consumers:
        got = [body.split() for body in consumer.wait(sum(sent.values()))]
        for shard, count in sent.items():
            assert [int(number) for at, number in got if at == str(shard)] == list(range(count))


@pytest.mark.parametrize("start", ["yesterday", "last", 5, True])
def test_a_time_that_cannot_be_read_is_refused_by_name(archive, open_channel, name, start):
    with refused(open_channel(archive, 0), 406, "'x-replay-from' for a binding: it is") as spare:
        replay(spare, name, start)


def test_without_retention_each_way_to_replay_names_the_setting(cluster, open_channel, name):
    with refused(open_channel(cluster, 0), 406, "spec.retention") as spare:
        replay(spare, name, "first")
    for verb in [["subscriptions", "rewind", name, "--to", "1h"], ["tail", "--since", "1h"]]:
        assert "spec.retention" in cluster.run(*verb, status=1).stderr


def test_a_rewind_says_how_many_and_asks_first(archive, open_channel, name):
    channel = open_channel(archive, 1)
    channel.queue_bind(declare(channel, name), "prices", name)
    publish(channel, "prices", name, "old")
    then = next_second().isoformat()
    publish(channel, "prices", name, "a", "b")
    assert drain(channel, name) == ["old", "a", "b"]
    rewind = ["subscriptions", "rewind", name, "--to"]
    assert archive.ask(*rewind, "first", "--dry-run")["count"] == 3
    assert "2 messages" in archive.run(*rewind, then, input="n\n", status=1).stderr
    assert counts(channel, name) == (0, 0)
    archive.run(*rewind, then, input="y\n")
    method, _, body = channel.basic_get(name, auto_ack=True)
    assert (body, method.redelivered, drain(channel, name)) == (b"a", True, ["b"])
    assert "such as" in archive.run(*rewind, "noon", status=1).stderr


def test_the_past_needs_the_right_to_bind(archive, open_channel, channel_to):
    channel = open_channel(archive, 0)
    channel.exchange_declare("salaries", "fanout")
    publish(channel, "salaries", "", "secret")
    with refused(channel_to(archive.urls[1], "clerk"), 403) as spare:
        spare.queue_bind(declare(spare, "clerk.own"), "salaries", "", {"x-replay-from": "first"})
    channel.queue_bind("clerk.own", "salaries")
    rewind = ["subscriptions", "rewind", "clerk.own", "--to", "1h", "--yes", "--user", "clerk"]
    done = archive.run(*rewind, status=1, env={"TOPICMESH_PASSWORD": "clerk"})
    assert "no subscribe right on 'salaries'" in done.stderr
    assert drain(channel, "clerk.own") == []


def test_tail_reads_the_past(archive, open_channel, name):
    publish(open_channel(archive, 2), "prices", name, "a", "b")
    lines = archive.run("tail", name, "--since", "1h", "--count", 2, "-o", "json").stdout
    assert [json.loads(line)["body"] for line in lines.splitlines()] == ["a", "b"]


def test_the_oldest_give_way_and_the_rest_outlast_a_restart_and_a_shard(
    start_cluster, open_channel
):
    cluster = start_cluster(RETAINING, flags=STAY_DEAD)
    channel, blocks = open_channel(cluster, 0), []
    channel.connection.add_on_connection_blocked_callback(lambda *_: blocks.append(True))
    publish(channel, "prices", "bulk", *(f"{number:<65536}" for number in range(2000)))
    channel.connection.process_data_events(0)
    assert not blocks
    upheavals.restart(cluster)
    cluster.kill(0)
    cluster.wait_view([1, 2])
    channel = open_channel(cluster, 1)
    numbers = [int(body) for body in drain(channel, replay(channel, "bulk", "first"))]
    assert numbers == list(range(numbers[0], 2000)) and 100 < len(numbers) < 1000


def rewind(cluster, queue, to="first"):
    cluster.run("subscriptions", "rewind", queue, "--to", to, "--yes")


def test_a_rewind_brings_nothing_that_was_sent_to_a_namesake(archive, open_channel, name):
    channel = open_channel(archive, 0)
    channel.queue_delete(declare(channel, name, "secret"))
    assert drain(channel, declare(channel, name, "own")) == ["own"]
    rewind(archive, name)
    assert drain(channel, name) == ["own"]


def test_a_rewind_to_between_two_copies_leaves_out_the_repeat(archive, open_channel, name):
    channel = open_channel(archive, 0)
    declare(channel, name, message_deduplication=True)
    publish(channel, "", name, "first", message_id="1")
    then = next_second()
    publish(channel, "", name, "repeat", message_id="1")
    rewind(archive, name, str(int(then.timestamp())))
    assert drain(channel, name) == ["first"]


def test_a_message_waits_that_passed_a_delay_before_the_binding(archive, open_channel, name):
    channel, front = open_channel(archive, 0), f"{name}.front"
    channel.exchange_declare(front, "fanout")
    channel.exchange_declare(name, "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    channel.exchange_bind(name, front)
    publish(channel, front, "", "later", headers={"x-delay": 3_600_000})
    publish(channel, front, "", "now")
    for source, bodies in [(name, ["now"]), (front, ["later", "now"])]:
        channel.queue_bind(declare(channel, source), source, "", {"x-replay-from": "first"})
        assert drain(channel, source) == bodies


def test_each_use_of_a_groups_id_is_replayed(archive, open_channel, name):
    channel = open_channel(archive, 0)
    for body in ["a1", "a2", "b1", "b2"]:
        piece = {"JMSXGroupID": "g", "JMSXGroupSeq": int(body[1]), "x-group-size": 2}
        publish(channel, "prices", name, body, headers=piece)
    declare(channel, name, group_mode="complete")
    channel.queue_bind(name, "prices", name, {"x-replay-from": "first"})
    assert Consumer(channel, name, auto_ack=True).wait(4) == ["a1", "a2", "b1", "b2"]


def test_where_a_binding_starts_is_no_part_of_its_name(archive, open_channel, name):
    channel = open_channel(archive, 0)
    for start in ["1h", "first", "2h"]:
        replay(channel, name, start)
    channel.queue_unbind(name, "prices", name)
    publish(channel, "prices", name, "unbound")
    assert drain(channel, name) == []
    with refused(channel, 406, "put it on the queue's binding") as spare:
        spare.basic_consume(name, print, arguments={"x-replay-from": "first"})


def test_a_replay_leaves_due_messages_in_their_order(archive, open_channel, name):
    channel = open_channel(archive, 0)
    channel.exchange_declare(name, "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    channel.queue_bind(declare(channel, name), name)
    for delay in [1500, 700, 0]:
        publish(channel, name, "", str(delay), headers={"x-delay": delay})
    wait_for("all to be due", lambda: counts(channel, name)[0] == 3)
    assert drain(channel, replay(channel, name, "first")) == ["0", "700", "1500"]


def test_the_history_of_last_values_has_no_gap_and_no_step_back(start_cluster, open_channel):
    spec = {**RETAINING, "shards": 1, "lastValue": {"keyFrom": "RoutingKey", "allowDurable": True}}
    channel = open_channel(start_cluster(spec), 0)
    publish(channel, "prices", "k.x", "a1", "a2", "a3")
    with channel.connection.channel() as crashing:
        Consumer(crashing, replay(channel, "history", "first", "k.x")).wait(3)
    assert drain(channel, "history") == ["a1", "a2", "a3"]
    channel.queue_bind(declare(channel, "board"), "prices", "k.x")
    assert drain(channel, "board") == ["a3"]
    assert drain(channel, replay(channel, "board", "first", "k.*")) == []


@pytest.mark.parametrize("single_active", [False, True])
def test_a_board_that_takes_over_is_loaded(start_cluster, open_channel, single_active):
    cluster = start_cluster({**SMALL, "shards": 1, "lastValue": {"keyFrom": "RoutingKey"}})
    old, new = open_channel(cluster, 0), open_channel(cluster, 0)
    for key in "abcd":
        publish(old, "prices", key, key)
    declare(old, "board", conflate=True, single_active_consumer=single_active)
    old.queue_bind("board", "prices", "#")
    first = Consumer(old, "board", auto_ack=True)
    first.wait(4)
    second = Consumer(new, "board", auto_ack=True)
    assert counts(old, "board") == (0, 2)
    assert (first.poll(), second.poll()) == (list("abcd"), [])
    old.close()
    assert second.wait(4) == list("abcd")
    assert second.deliveries[-1][1].headers["x-last-value"] == "last"
