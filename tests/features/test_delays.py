"""Delayed delivery through RabbitMQ's plugin interface."""

import time

import pika
import pytest

import upheavals
from harness import wait_for
from pika_tools import Consumer, await_get, counts, declare, drain, publish, refused
from upheavals import SMALL, STAY_DEAD

YEAR_MS = 365 * 86_400_000


def delaying(channel, name, kind="direct", **arguments):
    """An exchange that delays, and a queue behind it, both called `name`."""
    channel.exchange_declare(name, "x-delayed-message", arguments={"x-delayed-type": kind})
    channel.queue_bind(declare(channel, name, **arguments), name, "key")


def later(channel, exchange, delay, *bodies, **properties):
    publish(channel, exchange, "key", *bodies, headers={"x-delay": delay}, **properties)


def test_messages_come_when_they_are_due_and_never_before(cluster, open_channel, name):
    publisher, subscriber = open_channel(cluster, 0), open_channel(cluster, 2)
    delaying(open_channel(cluster, 1), name)
    arrived = {}
    subscriber.basic_consume(name, lambda *got: arrived.setdefault(got[3], time.monotonic()))
    due = {}
    for delay in [2400, 800, "1600", 0]:
        due[str(delay).encode()] = time.monotonic() + int(delay) / 1000
        later(publisher, name, delay, str(delay))
    while len(arrived) < 4:
        subscriber.connection.process_data_events(None)
    assert list(arrived) == [b"0", b"800", b"1600", b"2400"]
    assert all(arrived[body] >= due[body] for body in due)


def test_only_the_queues_behind_a_delaying_exchange_wait(cluster, open_channel, name):
    channel = open_channel(cluster, 0)
    delaying(channel, name, "fanout")
    channel.exchange_declare(f"{name}.front", "fanout")
    channel.exchange_bind(name, f"{name}.front")
    prompt = declare(channel, f"{name}.prompt")
    channel.queue_bind(prompt, f"{name}.front")
    later(channel, f"{name}.front", YEAR_MS, "both", mandatory=True)
    publish(channel, "", prompt, "ignored", headers={"x-delay": -1})
    assert (drain(channel, prompt), drain(channel, name)) == (["both", "ignored"], [])
    assert cluster.subscription(name)["delayed"] == 1


def test_masstransits_topology_delays_a_transaction(cluster, open_channel, name):
    channel, delay = open_channel(cluster, 1, tx=True), f"{name}_delay"
    channel.exchange_declare(name, "fanout")
    channel.queue_bind(declare(channel, name), name)
    channel.exchange_declare(delay, "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    channel.exchange_bind(name, delay)
    started = time.monotonic()
    later(channel, delay, 700, "retry")
    channel.tx_commit()
    assert await_get(channel, name)[1].headers == {"x-delay": 700}
    assert time.monotonic() - started >= 0.7


def test_a_delaying_dead_letter_exchange_spaces_the_retries(cluster, open_channel, name):
    channel = open_channel(cluster, 0)
    delaying(channel, name, dead_letter_exchange=name, dead_letter_routing_key="key")
    publish(channel, "", name, "job", headers={"x-delay": 600})
    tag, started = await_get(channel, name, auto_ack=False)[0].delivery_tag, time.monotonic()
    channel.basic_reject(tag, requeue=False)
    assert await_get(channel, name)[2] == b"job"
    assert time.monotonic() - started >= 0.6


def test_an_expiration_starts_when_the_message_is_due(cluster, open_channel, name):
    channel = open_channel(cluster, 0)
    delaying(channel, name)
    consumer = Consumer(channel, name, auto_ack=True)
    later(channel, name, 1500, "in time", expiration="1000")
    assert consumer.wait(1) == ["in time"]


@pytest.mark.parametrize("delay", [-1, "soon", True, 11 * YEAR_MS])
def test_a_bad_delay_is_refused_by_name(cluster, open_channel, name, delay):
    channel = open_channel(cluster, 0)
    delaying(channel, name)
    with refused(channel, 406, "invalid x-delay") as spare:
        later(spare, name, delay, "never")


def test_the_exchange_must_say_how_it_routes_and_keep_to_that(cluster, open_channel, name):
    channel = open_channel(cluster, 0)
    for arguments in [{}, {"x-delayed-type": "x-delayed-message"}]:
        with refused(channel, 406, "x-delayed-type") as spare:
            spare.exchange_declare(name, "x-delayed-message", arguments=arguments)
    delaying(channel, name, "topic")
    with refused(channel, 406, "inequivalent arg 'x-delayed-type'") as spare:
        delaying(spare, name, "direct")
    with refused(channel, 406, "inequivalent arg 'type'") as spare:
        spare.exchange_declare(name, "topic")
    with pytest.raises(pika.exceptions.UnroutableError):
        publish(channel, name, "unbound", "lost", mandatory=True, headers={"x-delay": 5})


def test_they_are_counted_listed_and_purged_apart_from_ready_ones(cluster, open_channel, name):
    channel = open_channel(cluster, 1)
    delaying(channel, name)
    for delay, body in [(2 * YEAR_MS, "last"), (YEAR_MS, "next"), (0, "now")]:
        later(channel, name, delay, body)
    assert counts(channel, name) == (1, 0)
    wait_for("a checkpoint", lambda: cluster.subscription(name)["delayed"] == 2)
    cluster.wait_backlog(name, 1)
    for flags, bodies in [([], ["now"]), (["--delayed"], ["next", "last"])]:
        assert [it["body"] for it in cluster.ask("subscriptions", "peek", name, *flags)] == bodies
    assert f'subscription_delayed{{queue="{name}"}} 2' in cluster.get(1, "/metrics")
    assert cluster.ask("subscriptions", "purge", name, "--delayed", "--yes")["count"] == 2
    assert drain(channel, name) == ["now"]
    assert cluster.ask("subscriptions", "peek", name, "--delayed") == []


def test_they_outlast_compaction_a_restart_and_their_home(start_cluster, open_channel):
    cluster = start_cluster(SMALL, flags=STAY_DEAD)
    channel = open_channel(cluster, 0)
    delaying(channel, "jobs")
    later(channel, "jobs", YEAR_MS, "next year")
    upheavals.compact(cluster, open_channel)
    upheavals.restart(cluster)
    started = time.monotonic()
    later(open_channel(cluster, 1), "jobs", 2000, "soon")
    left = upheavals.lose_home(cluster, "jobs")
    cluster.wait_view(left)
    assert Consumer(open_channel(cluster, left[0]), "jobs").wait(1) == ["soon"]
    assert time.monotonic() - started >= 2
    delayed = cluster.api(left[1], "/subscriptions/delayed", queue="jobs")
    assert [message["body"] for message in delayed] == ["next year"]
