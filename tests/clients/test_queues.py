"""The life of a queue, seen from shards that are not its home."""

import os
import signal
import socket
import threading
import time

import pytest

from harness import wait_for
from pika_tools import Consumer, counts, declare, drain, exists, publish, refused


def test_a_passive_declare_gives_true_counts_at_once(a, b, c, name):
    declare(a, name)
    for number in range(1, 10):
        publish([a, b, c][number % 3], "", name, "m")
        assert [counts(channel, name) for channel in (a, b, c)] == [(number, 0)] * 3
    b.basic_qos(prefetch_count=2)
    Consumer(b, name).wait(2)
    assert [counts(channel, name) for channel in (a, b, c)] == [(7, 1)] * 3
    assert c.queue_declare(name, durable=True).method.message_count == 7


def test_a_channel_sees_its_own_publishes_without_confirms(a, channel_to, urls, name):
    declare(a, name)
    for url in urls:
        channel = channel_to(url, confirms=False)
        for number in range(10):
            publish(channel, "", name, str(number))
            assert drain(channel, name) == [str(number)]


def test_what_is_published_just_before_a_close_is_there_after_it(a, channel_to, urls, name):
    declare(a, name)
    for number in range(6):
        channel = channel_to(urls[number % 3], confirms=False)
        publish(channel, "", name, str(number))
        channel.connection.close()
        assert drain(a, name) == [str(number)]


def test_purge_spares_unacked_messages(a, b, c, name):
    declare(a, name, *"123")
    held = b.basic_get(name)[0]
    assert c.queue_purge(name).method.message_count == 2
    b.basic_nack(held.delivery_tag)
    assert drain(b, name) == ["1"]


def test_conditional_delete(a, b, c, name):
    declare(a, name, *"12")
    with refused(b, 406, "not empty") as spare:
        spare.queue_delete(name, if_empty=True)
    consumer = Consumer(c, name)
    consumer.wait(2)
    with refused(b, 406, "in use") as spare:
        spare.queue_delete(name, if_unused=True)
    c.close()
    wait_for("the messages to return", lambda: counts(b, name) == (2, 0))
    assert b.queue_delete(name, if_unused=True).method.message_count == 2
    with refused(a, 404, f"NOT_FOUND - no queue '{name}' in vhost '/'") as spare:
        counts(spare, name)


def test_a_queue_that_is_declared_again_starts_empty_and_unbound(a, b, c, name):
    declare(a, name, "old")
    a.queue_bind(name, "amq.direct", name)
    b.queue_delete(name)
    declare(c, name, "new", max_length=5)
    publish(a, "amq.direct", name, "unbound")
    assert drain(b, name) == ["new"]


@pytest.mark.parametrize("durable", [False, True])
def test_an_auto_delete_queue_goes_with_its_last_consumer(a, b, c, name, durable):
    a.queue_declare(name, durable=durable, auto_delete=True)
    publish(a, "", name, "a get is not a consumer")
    assert len(drain(b, name)) == 1
    first, _ = Consumer(b, name), Consumer(c, name)
    b.basic_cancel(first.tag)
    assert exists(a, name)
    c.connection.close()
    wait_for("the queue to go", lambda: not exists(a, name))


def test_an_exclusive_queue_is_locked_on_every_shard_until_its_owner_leaves(a, b, name):
    a.queue_declare(name, exclusive=True)
    for attempt in [
        lambda spare: spare.queue_declare(name, exclusive=True),
        lambda spare: spare.queue_declare(name, passive=True),
        lambda spare: spare.queue_bind(name, "amq.direct"),
        lambda spare: spare.basic_get(name),
        lambda spare: Consumer(spare, name),
        lambda spare: spare.queue_purge(name),
        lambda spare: spare.queue_delete(name),
    ]:
        with refused(b, 405, "RESOURCE_LOCKED") as spare:
            attempt(spare)


def test_a_client_that_reconnects_elsewhere_gets_its_exclusive_name_again(channel_to, urls, name):
    for number in range(12):
        channel = channel_to(urls[number % 3])
        assert channel.queue_declare(name, exclusive=True).method.message_count == 0
        publish(channel, "", name, "dies with the queue")
        channel.connection.close()


def test_x_expires_deletes_only_an_unused_queue(a, b, c, name):
    used, unused = declare(a, f"{name}-used", expires=3000), f"{name}-unused"
    Consumer(b, used)
    declare(a, unused, expires=3000)

    def is_gone():
        # Asking would renew the lease.
        time.sleep(3.5)
        return not exists(c, unused)

    wait_for("the queue to expire", is_gone)
    assert exists(c, used)


def test_an_empty_name_is_generated_and_then_stands_for_the_last_queue(a, b, name):
    queue = a.queue_declare("").method.queue
    assert queue.startswith("amq.gen-")
    a.queue_bind("", "amq.direct", name)
    publish(b, "amq.direct", name, "found")
    assert drain(a, "") == ["found"]
    with refused(b, 403, "reserved prefix") as spare:
        spare.queue_declare(f"amq.{name}")


def test_a_redeclaration_must_agree_on_what_is_known(a, b, name):
    declare(a, name, message_ttl=60000, unknown="x")
    declare(b, name, message_ttl=60000, queue_type="classic", other=1)
    with refused(b, 406, f"inequivalent arg 'x-message-ttl' for queue '{name}'") as spare:
        declare(spare, name, message_ttl=1)
    with refused(b, 406, "inequivalent arg 'x-message-ttl'") as spare:
        declare(spare, name)
    with refused(b, 406, "inequivalent arg 'durable'") as spare:
        spare.queue_declare(name, arguments={"x-message-ttl": 60000})


@pytest.mark.parametrize(
    "arguments",
    [
        {"queue_type": "classic", "queue_mode": "lazy", "queue_version": 2},
        {"queue_type": "quorum", "delivery_limit": 5, "quorum_initial_group_size": 1},
        {
            "queue_type": "quorum",
            "dead_letter_exchange": "",
            "dead_letter_strategy": "at-least-once",
            "overflow": "reject-publish",
        },
    ],
)
def test_classic_and_quorum_queues_are_accepted(a, b, name, arguments):
    declare(a, name, "m", **arguments)
    declare(b, name, **arguments)
    assert drain(b, name) == ["m"]


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("x-message-ttl", "1000"),
        ("x-message-ttl", -1),
        ("x-expires", 0),
        ("x-max-length", -1),
        ("x-max-priority", 256),
        ("x-overflow", "sideways"),
        ("x-dead-letter-exchange", 1),
        ("x-dead-letter-routing-key", "without an exchange"),
        ("x-single-active-consumer", "yes"),
        pytest.param("x-queue-type", "stream", marks=pytest.mark.differs),
        pytest.param("x-max-age", "1D", marks=pytest.mark.differs),
    ],
)
def test_a_bad_or_unsupported_argument_is_refused_by_name(a, name, argument, value):
    with refused(a, 406, argument) as spare:
        spare.queue_declare(name, durable=True, arguments={argument: value})
    assert not exists(a, name)


@pytest.mark.differs
def test_an_auto_delete_queue_that_lost_its_shard_stays_if_it_is_declared_again(
    start_cluster, open_channel
):
    cluster = start_cluster({"shards": 3}, flags=["--no-restart"])
    lost, other = open_channel(cluster, 1), open_channel(cluster, 2)
    for queue in ["declared", "forgotten"]:
        lost.queue_declare(queue, auto_delete=True)
        Consumer(lost, queue)
    wait_for(
        "both consumers to be checkpointed",
        lambda: [row["consumers"] for row in cluster.api(2, "/subscriptions")["items"]] == [1, 1],
    )
    cluster.kill(1)

    wait_for(
        "a new home",
        lambda: (
            other.queue_declare("declared", auto_delete=True)
            and cluster.api(2, "/subscriptions/show", queue="declared")["home"] != 1
        ),
    )
    other.queue_declare("declared", auto_delete=True)
    wait_for("the other queue to go", lambda: not exists(other, "forgotten"))
    assert exists(other, "declared")


@pytest.mark.differs
def test_a_home_that_wakes_deletes_nothing_that_is_in_use_elsewhere(start_cluster, open_channel):
    cluster = start_cluster({"shards": 3})
    stale, other, watcher = (open_channel(cluster, shard) for shard in range(3))
    declare(stale, "expiring", expires=3000)
    stale.exchange_declare("events", "fanout", auto_delete=True)
    stale.queue_declare("shared", auto_delete=True)
    stale.queue_declare("own", exclusive=True)
    stale.queue_bind("own", "events")
    Consumer(stale, "shared")

    with cluster.paused(0):
        # Its client gives up on it, which is the first that it hears when it wakes.
        stale.connection._impl._transport._sock.shutdown(socket.SHUT_RDWR)
        expiring, shared = Consumer(other, "expiring"), Consumer(other, "shared")
        wait_for("its exclusive queue to go", lambda: not exists(watcher, "own"))
        other.exchange_declare("events", "fanout", auto_delete=True)
        other.queue_bind("shared", "events")
        wait_for("a new home", lambda: counts(other, "expiring") == (0, 1))

    cluster.wait_view([0, 1, 2])
    woken = open_channel(cluster, 0)
    publish(woken, "", "expiring", "direct")
    publish(woken, "events", "", "routed")
    assert (expiring.wait(1), shared.wait(1)) == (["direct"], ["routed"])


@pytest.mark.differs
def test_a_conditional_delete_waits_for_the_shards_that_know_better(start_cluster, open_channel):
    cluster = start_cluster({"shards": 2})
    home, other = open_channel(cluster, 0), open_channel(cluster, 1)
    declare(home, "jobs")
    forwarder = cluster.state()["shards"][1]["forwarderPid"]
    os.kill(forwarder, signal.SIGSTOP)
    # For longer than a shard waits for a peer's records before it answers an ordinary request.
    resume = threading.Timer(4, os.kill, [forwarder, signal.SIGCONT])
    resume.start()
    try:
        publish(other, "", "jobs", "confirmed")
        with refused(home, 406, "not empty") as spare:
            spare.queue_delete("jobs", if_empty=True)
    finally:
        resume.join()
    assert drain(home, "jobs") == ["confirmed"]


@pytest.mark.differs
def test_if_empty_does_not_take_a_queues_dead_letters(a, b, cluster, name):
    declare(a, name, "bad")
    b.basic_reject(b.basic_get(name)[0].delivery_tag, requeue=False)
    with refused(b, 406, "it has dead letters (1); redrive or purge them") as spare:
        spare.queue_delete(name, if_empty=True)
    cluster.run("dead-letters", "redrive", "--queue", name)
    assert drain(b, name) == ["bad"]
    b.queue_delete(name, if_empty=True)
    assert not exists(a, name)


@pytest.mark.parametrize("ending", ["cancel", "if-empty"])
def test_an_auto_delete_queue_goes_though_its_consumer_rejected_messages(a, b, name, ending):
    a.queue_declare(name, auto_delete=True)
    publish(a, "", name, "unwanted")
    b.basic_reject(b.basic_get(name)[0].delivery_tag, requeue=False)
    if ending == "cancel":
        b.basic_cancel(Consumer(b, name).tag)
    else:
        b.queue_delete(name, if_empty=True)
    assert not exists(b, name)


@pytest.mark.differs
def test_an_auto_delete_queue_stays_for_a_message_that_kept_failing(a, b, cluster, name):
    a.queue_declare(name, auto_delete=True, arguments={"x-delivery-limit": 0})
    publish(a, "", name, "poison")
    b.basic_nack(b.basic_get(name)[0].delivery_tag)
    b.basic_cancel(Consumer(b, name).tag)
    assert [row["reason"] for row in cluster.ask("dead-letters", "list", "--queue", name)] == [
        "delivery_limit"
    ]
    cluster.run("dead-letters", "purge", "--queue", name, "--yes")
    wait_for("the queue to go", lambda: not exists(b, name))


@pytest.mark.differs
def test_a_bind_that_is_repeated_while_a_shard_is_away_is_one_binding(start_cluster, open_channel):
    spec = {"shards": 3, "limits": {"maxBindings": 2}, "lastValue": {}}
    cluster = start_cluster(spec, flags=["--no-restart"])
    channels = first, second = open_channel(cluster, 0), open_channel(cluster, 1)
    first.queue_declare("watch")
    publish(second, "prices", "fx.eur", "kept", headers={"LVCacheKey": "eur"})
    first.queue_bind("watch", "prices", "#")
    assert drain(first, "watch") == ["kept"]
    cluster.kill(2)

    for number in range(100):
        channels[number % 2].queue_bind("watch", "prices", "#")
    first.queue_bind("watch", "prices", "another")
    publish(second, "prices", "fx.gbp", "live", headers={"LVCacheKey": "gbp"})
    assert drain(first, "watch") == ["live"]
