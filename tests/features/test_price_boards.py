"""Conflating queues, the marks on kept values, and routing keys as keys."""

import pytest

from pika_tools import Consumer, counts, declare, drain, publish, refused


@pytest.fixture(scope="module")
def feed(shared_cluster):
    return shared_cluster({"shards": 3, "lastValue": {"keyFrom": "RoutingKey"}})


@pytest.fixture
def quote(feed, open_channel, name):
    """Publishes each value under its first letter."""
    channel = open_channel(feed, 0)
    return lambda *values: [publish(channel, "prices", f"{name}.{it[0]}", it) for it in values]


def board(channel, name):
    channel.queue_bind(declare(channel, name, conflate=True), "prices", f"{name}.*")
    return name


def marks(consumer, count):
    consumer.wait(count)
    return [
        (body.decode(), (it.headers or {}).get("x-last-value"))
        for _, it, body in consumer.deliveries
    ]


def test_kept_values_are_marked_on_any_queue_and_live_ones_are_not(feed, open_channel, name, quote):
    quote("a1", "b1", "c1", "a2")
    channel = open_channel(feed, 1)
    channel.queue_declare(name, exclusive=True)
    channel.queue_bind(name, "prices", f"{name}.*")
    consumer = Consumer(channel, name, auto_ack=True)
    quote("b2")
    assert marks(consumer, 4) == [("b1", "kept"), ("c1", "kept"), ("a2", "last"), ("b2", None)]


def test_a_slow_board_gets_only_the_latest_of_each_key(feed, open_channel, name, quote):
    channel = open_channel(feed, 2, prefetch=1)
    consumer = Consumer(channel, board(open_channel(feed, 1), name))
    quote("a0")
    consumer.wait(1)
    quote(*(f"{key}{number}" for number in range(1, 51) for key in "bac"), "b51")
    assert counts(channel, name) == (3, 1)
    for count in [2, 3, 4]:
        channel.basic_ack(consumer.deliveries[-1][0].delivery_tag)
        consumer.wait(count)
    assert consumer.poll() == ["a0", "b51", "a50", "c50"]


def test_a_board_with_a_fixed_name_starts_again_with_every_value(feed, open_channel, name, quote):
    quote("a1", "b1")
    for shard, latest in enumerate(["b1", "b2", "b3"]):
        quote(latest)
        channel = open_channel(feed, shard)
        consumer = Consumer(channel, board(channel, name), auto_ack=True)
        assert marks(consumer, 2) == [("a1", "kept"), (latest, "last")]
        channel.connection.close()
    channel = open_channel(feed, 0)
    assert drain(channel, board(channel, name)) == ["a1", "b3"]


def test_a_removal_replaces_the_value_that_waits(feed, open_channel, name, quote):
    channel = open_channel(feed, 1)
    board(channel, name)
    quote("a1", "b1")
    publish(channel, "prices", f"{name}.a", "delisted", headers={"IsLVCache": False})
    assert drain(channel, name) == ["delisted", "b1"]


def test_what_cannot_work_is_refused_with_what_would(feed, cluster, open_channel, name):
    with refused(open_channel(cluster, 0), 406, "set spec.lastValue") as spare:
        declare(spare, name, conflate=True)
    channel = open_channel(feed, 0)
    with refused(channel, 406, "split complete groups") as spare:
        declare(spare, name, conflate=True, group_mode="complete")
    with refused(channel, 406, "needs a routing key") as spare:
        publish(spare, "prices", "", "no key")
