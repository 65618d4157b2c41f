"""The dead-letter table, and the verbs that work on it."""

import itertools
import re
import subprocess
import time
from datetime import UTC, datetime

import pika
import pytest

import upheavals
from dead_rows import await_dead, bodies
from harness import spawn, wait_for
from pika_tools import Consumer, await_get, declare, publish
from upheavals import SMALL, STAY_DEAD


def reject(channel, queue, count, requeue=False):
    """Takes that many messages on a channel of their own, and refuses them."""
    with channel.connection.channel() as spare:
        if requeue:
            # A consumer would be sent them again, and what a cancelled one returns does not count.
            for _ in range(count):
                await_get(spare, queue, auto_ack=False)
        else:
            consumer = Consumer(spare, queue)
            consumer.wait(count)
            spare.basic_cancel(consumer.tag)
        spare.basic_nack(count, multiple=True, requeue=requeue)


def keep_failing(consumer, times):
    for count in range(1, times + 1):
        consumer.wait(count)
        consumer.channel.basic_nack(count, requeue=True)


def summary(cluster, queue, shard=0):
    subscription = cluster.subscription(queue, shard)
    return subscription["backlog"], subscription["deadLetters"]


def dropped(cluster):
    """How many rows have given way, by the shards' metrics."""
    pages = [cluster.get(shard, "/metrics") for shard in range(len(cluster.urls))]
    pattern = r"^topicmesh_broker_dropped_dead_letters_total (\d+)"
    return sum(int(re.search(pattern, page, re.MULTILINE)[1]) for page in pages)


@pytest.fixture
def failed(cluster, open_channel, name):
    """The rows of the queue `name`, whose messages `a`, `b` and `c` were rejected."""
    declare(open_channel(cluster, 0), name, "a", "b", "c")
    reject(open_channel(cluster, 1), name, 3)
    return await_dead(cluster, name, 3)


def test_a_rejected_message_becomes_a_row_on_every_shard(cluster, open_channel, name):
    began = time.time()
    channel = open_channel(cluster, 0)
    channel.queue_bind(declare(channel, name), "prices", name)
    publish(open_channel(cluster, 1), "prices", name, "bad", headers={"order": 7}, type="order")
    reject(open_channel(cluster, 2), name, 1)
    [row] = await_dead(cluster, name, 1)
    assert (row["queue"], row["reason"], row["deliveries"]) == (name, "rejected", 1)
    assert began - 1 <= datetime.fromisoformat(row["time"]).timestamp() <= time.time()
    assert (row["message"]["routingKey"], row["message"]["headers"]) == (name, {"order": 7})
    assert cluster.ask("dead-letters", "show", "--queue", name, row["id"]) == row
    shown = cluster.run("dead-letters", "show", "--queue", name).stdout
    assert all(text in shown for text in [row["id"], "rejected", "order=7", "type=order", "bad"])
    wait_for("it to leave the queue", lambda: summary(cluster, name) == (0, 1))


def test_the_limit_of_the_address_or_of_the_queue_ends_redelivery(start_cluster, open_channel):
    cluster = start_cluster({**SMALL, "deadLetters": {"deliveryLimit": 2}})
    declare(open_channel(cluster, 0), "usual", "poison")
    declare(open_channel(cluster, 0), "patient", "poison", delivery_limit=4)
    for queue, deliveries in [("usual", 3), ("patient", 5)]:
        consumer = Consumer(open_channel(cluster, 1), queue)
        keep_failing(consumer, deliveries)
        [row] = await_dead(cluster, queue, 1)
        assert (row["reason"], row["deliveries"]) == ("delivery_limit", deliveries)
        assert len(consumer.poll()) == deliveries


def test_a_dead_letter_exchange_takes_the_place_of_the_table(cluster, open_channel, name):
    channel = open_channel(cluster, 0)
    declare(channel, f"{name}.failed")
    declare(channel, name, "a", dead_letter_exchange="", dead_letter_routing_key=f"{name}.failed")
    reject(open_channel(cluster, 1), name, 1)
    assert Consumer(open_channel(cluster, 2), f"{name}.failed").wait(1) == ["a"]
    wait_for("the queue to be empty, with no row", lambda: summary(cluster, name) == (0, 0))


@pytest.mark.parametrize(
    ("reason", "limit"), [("expired", {"message_ttl": 1}), ("maxlen", {"max_length": 0})]
)
@pytest.mark.parametrize("exchange_exists", [True, False])
def test_what_the_exchange_routes_nowhere_becomes_a_row(
    cluster, open_channel, name, reason, limit, exchange_exists
):
    channel = open_channel(cluster, 0)
    if exchange_exists:
        channel.exchange_declare(name, "fanout")
    declare(channel, name, "job", dead_letter_exchange=name, **limit)
    [row] = await_dead(cluster, name, 1)
    assert row["reason"] == reason and "no queue" in row["detail"]

    work = declare(channel, f"{name}.work")
    cluster.run("dead-letters", "reroute", "--queue", name, "--reason", reason, "--to", work)
    assert Consumer(open_channel(cluster, 1), work).wait(1) == ["job"]
    await_dead(cluster, name, 0)


def test_redelivery_backs_off_exponentially(start_cluster, open_channel):
    cluster = start_cluster({**SMALL, "deadLetters": {"backoff": {"initialMs": 200}}})
    declare(open_channel(cluster, 0), "work", "flaky")
    consumer = Consumer(open_channel(cluster, 1), "work")
    consumer.wait(1)
    for count, least in enumerate([0.2, 0.4, 0.8], start=1):
        returned = time.monotonic()
        consumer.channel.basic_nack(count, requeue=True)
        consumer.wait(count + 1)
        assert time.monotonic() - returned > least - 0.01


def test_list_counts_by_queue_and_pages(cluster, name, failed):
    assert {"vhost": "/", "queue": name, "count": 3} in cluster.ask("dead-letters", "list")
    first = cluster.run("dead-letters", "list", "--queue", name, "--limit", 2)
    assert [row["id"] in first.stdout for row in failed] == [True, True, False]
    cursor = re.search(r"--after (\S+)", first.stderr)[1]
    assert cluster.ask("dead-letters", "list", "--queue", name, "--after", cursor) == failed[2:]


def test_rows_are_chosen_by_id_reason_time_or_text(cluster, open_channel, name):
    channel = open_channel(cluster, 0)
    declare(channel, name, "early one", "early two", delivery_limit=0)
    reject(channel, name, 2)
    ids = [row["id"] for row in await_dead(cluster, name, 2)]
    between = datetime.now(UTC).isoformat()
    publish(channel, "", name, "late one")
    reject(channel, name, 1, requeue=True)
    await_dead(cluster, name, 3)
    for choice, expected in [
        (ids[1:], ["early two"]),
        (["--id", ",".join(ids)], ["early one", "early two"]),
        (["--reason", "delivery_limit"], ["late one"]),
        (["--since", between], ["late one"]),
        (["--until", between], ["early one", "early two"]),
        (["--until", "3d"], []),
        (["--since", "2020-01-01", "--search", "one"], ["early one", "late one"]),
    ]:
        assert bodies(cluster.ask("dead-letters", "list", "--queue", name, *choice)) == expected
        planned = cluster.ask("dead-letters", "redrive", "--queue", name, *choice, "--dry-run")
        assert planned["count"] == len(expected)
    cluster.run("dead-letters", "purge", "--queue", name, "--reason", "rejected", "--yes")
    assert bodies(await_dead(cluster, name, 1)) == ["late one"]


def test_redrive_reaches_that_subscription_only(cluster, open_channel, name):
    channel = open_channel(cluster, 0)
    for queue in [name, f"{name}.other"]:
        channel.queue_bind(declare(channel, queue), "prices", name)
    other = Consumer(open_channel(cluster, 2), f"{name}.other")
    publish(channel, "prices", name, "order", headers={"id": 7})
    reject(open_channel(cluster, 1), name, 1)
    await_dead(cluster, name, 1)
    assert cluster.ask("dead-letters", "redrive", "--queue", name, "--shard", 2)["count"] == 1
    consumer = Consumer(open_channel(cluster, 1), name)
    assert consumer.wait(1) == ["order"]
    method, properties, _ = consumer.deliveries[0]
    assert (method.exchange, method.routing_key, properties.headers["id"]) == ("prices", name, 7)
    publish(open_channel(cluster, 2), "prices", name, "later")
    assert other.wait(2) == ["order", "later"]
    await_dead(cluster, name, 0)


def test_reroute_reaches_another_queue_and_can_be_repeated(cluster, open_channel, name, failed):
    reroute = ["dead-letters", "reroute", "--queue", name, failed[1]["id"], "--to", f"{name}.v2"]
    assert f"{name}.v2" in cluster.run(*reroute, status=1).stderr
    channel = open_channel(cluster, 0)
    declare(channel, f"{name}.v2")
    assert [cluster.ask(*reroute)["count"] for _ in range(2)] == [1, 0]
    publish(channel, "", f"{name}.v2", "later")
    assert Consumer(open_channel(cluster, 2), f"{name}.v2").wait(2) == ["b", "later"]
    assert bodies(await_dead(cluster, name, 2)) == ["a", "c"]
    wait_for("the first queue to be empty", lambda: summary(cluster, name) == (0, 2))


def test_reroute_stops_at_a_length_limit_and_follows_a_consumer(
    cluster, open_channel, name, failed
):
    declare(open_channel(cluster, 0), f"{name}.v2", max_length=1)
    reroute = ["dead-letters", "reroute", "--queue", name, "--to", f"{name}.v2"]
    error = cluster.run(*reroute, status=1).stderr
    assert "stopped after 1 dead letter," in error and "length limit" in error
    assert bodies(await_dead(cluster, name, 2)) == ["b", "c"]
    consumer = Consumer(open_channel(cluster, 2), f"{name}.v2")
    assert cluster.ask(*reroute)["count"] == 2
    assert consumer.wait(3) == ["a", "b", "c"]


@pytest.mark.parametrize("verb", ["redrive", "reroute"])
def test_an_interrupted_move_can_be_repeated_with_nothing_lost(cluster, open_channel, name, verb):
    numbers, channel = [str(number) for number in range(5000)], open_channel(cluster, 0)
    declare(channel, name)
    destination = name if verb == "redrive" else declare(channel, f"{name}.v2")
    cluster.run("publish", name, "--exchange", "", input="\n".join(numbers))
    reject(channel, name, len(numbers))
    wait_for("the rows", lambda: summary(cluster, name) == (0, len(numbers)))
    move = ["dead-letters", verb, "--queue", name] + ["--to", destination] * (verb == "reroute")
    with spawn(cluster.command(*move), stdout=subprocess.DEVNULL) as interrupted:
        wait_for("the first batch", lambda: summary(cluster, name)[1] < len(numbers))
        interrupted.kill()
    cluster.run(*move)
    publish(channel, "", destination, "end")
    consumer = Consumer(open_channel(cluster, 2), destination, auto_ack=True)
    assert sorted(consumer.wait(len(numbers) + 1)) == sorted([*numbers, "end"])
    await_dead(cluster, name, 0)


def test_a_redrive_whose_shard_dies_can_be_repeated_through_another(start_cluster, open_channel):
    cluster = start_cluster(SMALL, flags=STAY_DEAD)
    numbers, channel = {str(number) for number in range(5000)}, open_channel(cluster, 0)
    declare(channel, "work")
    cluster.run("publish", "work", "--exchange", "", input="\n".join(numbers))
    reject(channel, "work", len(numbers))
    for shard in range(3):
        wait_for("the rows", lambda at=shard: summary(cluster, "work", at) == (0, len(numbers)))
    redrive = ["dead-letters", "redrive", "--queue", "work"]
    with spawn(cluster.command(*redrive, "--shard", 0)):
        wait_for("the first batch", lambda: summary(cluster, "work")[1] < len(numbers))
        cluster.kill(0)
    cluster.run(*redrive)
    consumer = Consumer(open_channel(cluster, 2), "work", auto_ack=True)
    wait_for("every message", lambda: set(consumer.poll()) == numbers)
    await_dead(cluster, "work", 0, shards=[1, 2])


def test_purge_asks_first(cluster, name, failed):
    purge = ["dead-letters", "purge", "--queue", name]
    assert "--yes" in cluster.run(*purge, status=1).stderr
    assert f"Purge 3 dead letters of {name}?" in cluster.run(*purge, input="n\n", status=1).stderr
    assert cluster.run(*purge, "--dry-run").stdout == f"Would purge 3 dead letters of {name}.\n"
    assert await_dead(cluster, name, 3) == failed
    assert cluster.ask(*purge, failed[0]["id"], input="y\n")["count"] == 1
    assert cluster.ask(*purge, "--yes")["count"] == 2
    assert await_dead(cluster, name, 0) == []


def test_rejected_rows_give_way_in_a_full_table_and_the_others_stay(start_cluster, open_channel):
    cluster = start_cluster({**SMALL, "deadLetters": {"maxRows": 4}})
    channel = open_channel(cluster, 1)
    declare(channel, "work", "poison", delivery_limit=0)
    reject(channel, "work", 1, requeue=True)
    declare(channel, "exact", "kept", dead_letter_strategy="at-least-once")
    reject(channel, "exact", 1)
    for body in "abcdef":
        publish(channel, "", "work", body)
        reject(channel, "work", 1)
    wait_for("four rows to give way", lambda: dropped(cluster) == 4)
    assert bodies(await_dead(cluster, "work", 3)) == ["e", "f", "poison"]
    assert bodies(await_dead(cluster, "exact", 1)) == ["kept"]


def test_rejected_rows_give_way_to_a_filling_disk(start_cluster):
    cluster, count = start_cluster({**SMALL, "shards": 1}), 70
    url = f"{cluster.urls[0]}?blocked_connection_timeout=20"
    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        declare(channel, "work")
        for number in range(count):
            publish(channel, "", "work", "." * (1 << 20), message_id=str(number))
            channel.basic_reject(await_get(channel, "work", False)[0].delivery_tag, requeue=False)
    wait_for("the last row", lambda: summary(cluster, "work")[0] == 0)
    rows = cluster.ask("dead-letters", "list", "--queue", "work")
    kept = [int(row["message"]["properties"]["messageId"]) for row in rows]
    assert kept[-1] == count - 1 and kept[0] > 0
    assert dropped(cluster) >= kept[0]


@pytest.mark.parametrize(
    ("settings", "requeue"),
    [({"whenFull": "BlockPublishers"}, False), ({}, True)],
    ids=["if told to", "with rows that may not be dropped"],
)
def test_a_full_table_blocks_publishers(start_cluster, open_channel, settings, requeue):
    cluster = start_cluster({**SMALL, "deadLetters": {"maxRows": 3, **settings}})
    channel = open_channel(cluster, 0)
    declare(channel, "work", *"abcd", delivery_limit=0)
    reject(channel, "work", 4, requeue)
    assert bodies(await_dead(cluster, "work", 4)) == list("abcd")

    def is_blocking():
        return "topicmesh_broker_publishers_blocked 1" in cluster.get(1, "/metrics")

    wait_for("the shard to block publishers", is_blocking)
    assert "deadLetters.maxRows" in cluster.run("status").stdout

    publisher, events = open_channel(cluster, 1).connection.channel(), []
    publisher.connection.add_on_connection_blocked_callback(lambda *_: events.append("blocked"))
    publish(publisher, "", "work", "held back")
    wait_for("the publisher to be blocked", lambda: publisher.connection.sleep(0) or events)
    wait_for("the queue to be empty", lambda: summary(cluster, "work") == (0, 4))
    cluster.run("dead-letters", "purge", "--queue", "work", "--yes")
    assert Consumer(channel, "work").wait(1) == ["held back"]


def test_a_full_table_drops_the_oldest_if_told_to(start_cluster, open_channel):
    cluster = start_cluster({**SMALL, "deadLetters": {"maxRows": 2, "whenFull": "DropOldest"}})
    channel = open_channel(cluster, 1)
    declare(channel, "work", "a")
    reject(channel, "work", 1)
    for pair in itertools.pairwise("abcd"):
        publish(channel, "", "work", pair[1])
        reject(channel, "work", 1)
        wait_for(
            f"the rows {pair}",
            lambda pair=pair: bodies(cluster.ask("dead-letters", "list", "-q", "work")) == [*pair],
        )


def test_rows_survive_compaction_restart_and_takeover(start_cluster, open_channel):
    cluster = start_cluster(SMALL, flags=STAY_DEAD)
    declare(open_channel(cluster, 0), "work", "a", "b", "purged")
    reject(open_channel(cluster, 1), "work", 3)
    *rows, purged = await_dead(cluster, "work", 3)
    cluster.run("dead-letters", "purge", "--queue", "work", purged["id"], "--yes")
    upheavals.compact(cluster, open_channel)
    upheavals.restart(cluster)
    assert await_dead(cluster, "work", 2) == rows
    left = upheavals.lose_home(cluster, "work")
    assert await_dead(cluster, "work", 2, shards=left) == rows
    cluster.run("dead-letters", "redrive", "--queue", "work")
    publish(open_channel(cluster, left[0]), "", "work", "later")
    assert sorted(Consumer(open_channel(cluster, left[1]), "work").wait(3)) == ["a", "b", "later"]


def test_failed_deliveries_are_still_counted_after_a_takeover(start_cluster, open_channel):
    cluster = start_cluster(SMALL, flags=STAY_DEAD)
    channel = open_channel(cluster, 0)
    declare(channel, "work", "poison", delivery_limit=2)
    for _ in range(2):
        reject(channel, "work", 1, requeue=True)
    # The checkpoint that tells the other shards of this message also has the failures before it.
    publish(channel, "", "work", "later")
    for shard in range(3):
        wait_for("a checkpoint", lambda at=shard: summary(cluster, "work", at) == (2, 0))
    left = upheavals.lose_home(cluster, "work")
    reject(open_channel(cluster, left[0]), "work", 1, requeue=True)
    [row] = await_dead(cluster, "work", 1, shards=left)
    assert (row["reason"], row["deliveries"]) == ("delivery_limit", 3)
