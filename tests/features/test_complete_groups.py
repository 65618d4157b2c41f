"""Groups that are held back until they are whole: the mode `complete`."""

import itertools
import random
import re

import pytest

import upheavals
from dead_rows import await_dead, bodies
from harness import wait_for
from pieces import await_open, send, send_together
from pika_tools import Consumer, declare, publish, refused
from upheavals import SMALL, STAY_DEAD


@pytest.fixture
def channels(cluster, open_channel):
    return [open_channel(cluster, shard) for shard in range(3)]


@pytest.fixture
def queue(channels, name):
    return declare(channels[0], name, group_mode="complete")


def test_nothing_is_sent_until_the_group_is_closed_and_has_no_gaps(cluster, channels, queue):
    consumer = Consumer(channels[2], queue)
    send(channels[0], queue, "gap", 4, size=4)
    send(channels[1], queue, "gap", 1, 3)
    send(channels[1], queue, "open", 1, 2)
    await_open(cluster, queue, {"gap": "2", "open": "3-"})
    send(channels[0], queue, "whole", 1, size=1)
    assert consumer.wait(1) == ["whole1"]
    send(channels[2], queue, "gap", 2)
    assert consumer.wait(5)[1:] == ["gap1", "gap2", "gap3", "gap4"]


@pytest.mark.parametrize(
    ("first", "number", "last"),
    [({"size": 3}, 3, {}), ({}, 3, {"size": 3}), ({}, 3, {"last": True}), ({}, -1, {})],
    ids=["size on the first", "size on the last", "x-group-last", "sequence -1"],
)
def test_each_way_to_close_a_group(channels, queue, first, number, last):
    send(channels[1], queue, "a", 2, **first)
    send(channels[1], queue, "a", 1)
    send(channels[1], queue, "a", number, **last)
    assert Consumer(channels[2], queue).wait(3) == ["a1", "a2", f"a{number}"]


def test_shuffled_pieces_reach_one_consumer_in_order_with_nothing_between(
    cluster, open_channel, channels, queue
):
    consumers = [Consumer(open_channel(cluster, shard, prefetch=2), queue) for shard in range(3)]
    pieces = list(itertools.product("abcdefghijkl", range(1, 6)))
    chance = random.Random(5)
    chance.shuffle(pieces)
    for group, number in pieces:
        send(chance.choice(channels), queue, group, number, size=5)
    acked = [0, 0, 0]

    def ack_what_came():
        for index, consumer in enumerate(consumers):
            if (count := len(consumer.poll())) > acked[index]:
                consumer.channel.basic_ack(count, multiple=True)
                acked[index] = count
        return sum(acked) >= len(pieces)

    wait_for("every piece", ack_what_came)
    runs = [c.poll()[at : at + 5] for c in consumers for at in range(0, len(c.poll()), 5)]
    assert sorted(runs) == [[f"{group}{n}" for n in range(1, 6)] for group in "abcdefghijkl"]


@pytest.mark.parametrize("failure", ["disconnect", "requeue"])
def test_acks_free_a_prefetch_of_one_but_count_only_with_the_last(
    cluster, open_channel, channels, queue, failure
):
    send(channels[0], queue, "a", 1, 2, 3, size=3)
    failing = Consumer(open_channel(cluster, 1, prefetch=1), queue)
    for count in [1, 2]:
        assert len(failing.wait(count)) == count
        failing.channel.basic_ack(count)
    failing.wait(3)
    heir = Consumer(open_channel(cluster, 2, prefetch=1), queue)
    if failure == "disconnect":
        failing.channel.connection.close()
    else:
        failing.channel.basic_cancel(failing.tag)
        failing.channel.basic_nack(3, requeue=True)
    for count in [1, 2, 3]:
        assert heir.wait(count)[-1] == f"a{count}"
        heir.channel.basic_ack(count)
    assert all(method.redelivered for method, _, _ in heir.deliveries)
    cluster.wait_backlog(queue, 0)


@pytest.mark.parametrize("commit", [True, False])
def test_in_a_transaction_the_acks_count_with_the_commit(
    cluster, open_channel, channels, queue, commit
):
    totals = Consumer(channels[0], declare(channels[0], f"{queue}.totals"))
    send(channels[0], queue, "a", 1, 2, 3, size=3)
    reducer = Consumer(open_channel(cluster, 1, prefetch=1, tx=True), queue)
    for count in [1, 2, 3]:
        reducer.wait(count)
        reducer.channel.basic_ack(count)
    publish(reducer.channel, "", f"{queue}.totals", "total")
    if commit:
        reducer.channel.tx_commit()
    reducer.channel.connection.close()
    if commit:
        assert totals.wait(1) == ["total"]
        cluster.wait_backlog(queue, 0)
    else:
        assert Consumer(channels[2], queue).wait(3) == ["a1", "a2", "a3"]
        assert totals.poll() == []


def test_a_repeated_number_is_dropped_and_counted(cluster, channels, queue):
    def repeats():
        pattern = r"^topicmesh_broker_repeated_pieces_total (\d+)"
        pages = [cluster.get(shard, "/metrics") for shard in range(3)]
        return sum(int(re.search(pattern, page, re.MULTILINE)[1]) for page in pages)

    before = repeats()
    send(channels[1], queue, "a", 1, 1, 2, size=2)
    send(channels[1], queue, "b", 1, size=1)
    assert Consumer(channels[2], queue).wait(3) == ["a1", "a2", "b1"]
    assert repeats() == before + 1
    assert cluster.ask("dead-letters", "list", "--queue", queue) == []


def test_a_group_that_times_out_is_dead_lettered_together_with_its_gaps(cluster, channels, name):
    declare(channels[0], name, group_mode="complete", group_timeout=500)
    send_together(channels[1], name, "a", 1, 3, 7, size=7)
    rows = await_dead(cluster, name, 3)
    assert bodies(rows) == ["a1", "a3", "a7"]
    assert {(row["reason"], row["detail"]) for row in rows} == {("group_timeout", "missing 2, 4-6")}
    await_open(cluster, name, {})

    patient = declare(channels[0], f"{name}.patient", group_mode="complete")
    cluster.run("dead-letters", "reroute", "--queue", name, rows[0]["id"], "--to", patient)
    send(channels[1], patient, "a", 2, 4, 5, 6)
    assert Consumer(channels[2], patient).wait(7) == [f"a{number}" for number in range(1, 8)]


def test_a_piece_for_a_group_that_is_done_is_late_but_its_id_can_return(cluster, channels, queue):
    consumer = Consumer(channels[2], queue, auto_ack=True)
    send(channels[1], queue, "a", 1, last=True)
    consumer.wait(1)
    cluster.wait_backlog(queue, 0)
    send(channels[1], queue, "a", 2)
    assert [row["reason"] for row in await_dead(cluster, queue, 1)] == ["late_sequence"]
    send(channels[1], queue, "a", 1, 2, size=2)
    publish(channels[1], "", queue, "ungrouped")
    assert sorted(consumer.wait(4)[1:]) == ["a1", "a2", "ungrouped"]


@pytest.mark.parametrize(
    "arguments", [{"group_mode": "all"}, {"group_mode": "complete", "message_ttl": 5}]
)
def test_arguments_that_cannot_work_are_refused(channels, name, arguments):
    with refused(channels[0], 406, "complete") as spare:
        declare(spare, name, **arguments)


def test_a_bad_or_late_number_is_dead_lettered_with_the_reason(cluster, channels, queue):
    send(channels[1], queue, "a", 1, size=2)
    send(channels[1], queue, "a", 0, "two", 3, 2)
    assert Consumer(channels[2], queue).wait(2) == ["a1", "a2"]
    rows = await_dead(cluster, queue, 3)
    reasons = {row["message"]["body"]: row["reason"] for row in rows}
    assert reasons == {"a0": "bad_sequence", "atwo": "bad_sequence", "a3": "late_sequence"}
    assert all(row["detail"] for row in rows)


def test_numbers_may_be_text_but_a_close_must_make_sense(cluster, channels, queue):
    send(channels[1], queue, "a", "2", "1", size="2")
    send(channels[1], queue, "b", 1, last="yes")
    send(channels[1], queue, "c", 1, size=3, last=True)
    assert Consumer(channels[2], queue).wait(2) == ["a1", "a2"]
    rows = await_dead(cluster, queue, 2)
    assert all(row["reason"] == "bad_sequence" and "x-group-last" in row["detail"] for row in rows)


def test_one_row_stands_for_its_group_in_a_count_and_a_purge(cluster, channels, name):
    declare(channels[0], name, group_mode="complete", group_timeout=100)
    send_together(channels[1], name, "a", 1, 2, size=3)
    first, second = await_dead(cluster, name, 2)
    assert second["group"] == {"first": first["id"], "rows": 2}
    for verb in ["redrive", "--dry-run"], ["purge", "--dry-run"], ["purge", "--yes"]:
        assert cluster.ask("dead-letters", *verb, "--queue", name, second["id"])["count"] == 2
    assert await_dead(cluster, name, 0) == []


@pytest.mark.parametrize("reason", ["rejected", "delivery_limit"])
def test_a_group_that_fails_is_dead_lettered_and_redriven_whole(
    cluster, open_channel, channels, name, reason
):
    declare(channels[0], name, group_mode="complete", delivery_limit=0)
    send(channels[0], name, "a", 3, 1, 2, size=3)
    consumer = Consumer(open_channel(cluster, 1, prefetch=1), name)
    consumer.wait(1)
    consumer.channel.basic_ack(1)
    consumer.wait(2)
    consumer.channel.basic_reject(2, requeue=reason == "delivery_limit")
    rows = await_dead(cluster, name, 3)
    assert {row["reason"] for row in rows} == {reason}
    assert cluster.ask("dead-letters", "redrive", "--queue", name, rows[1]["id"])["count"] == 3
    for count in [3, 4, 5]:
        consumer.wait(count)
        consumer.channel.basic_ack(count)
    assert consumer.poll() == ["a1", "a2", "a1", "a2", "a3"]
    await_dead(cluster, name, 0)


def test_groups_list_shows_age_and_gaps_through_any_shard(cluster, channels, queue):
    send(channels[1], queue, "job", 1, 3, 8, size=8)
    await_open(cluster, queue, {"job": "2, 4-7"})
    for shard in range(3):
        [group] = cluster.ask("groups", "list", "--queue", queue, "--shard", shard)
        assert (group["pieces"], group["size"], group["gaps"]) == (3, 8, "2, 4-7")
    wait_for("it to age", lambda: cluster.ask("groups", "list", "-q", queue)[0]["ageMs"] > 200)
    assert re.search(rf"{queue} +job +\d+s +3 of 8 +2, 4-7", cluster.run("groups", "list").stdout)


def test_open_groups_survive_compaction_restart_and_takeover(start_cluster, open_channel):
    cluster = start_cluster(SMALL, flags=STAY_DEAD)
    declare(open_channel(cluster, 0), "reduce", group_mode="complete")
    send(open_channel(cluster, 1), "reduce", "a", 4, size=4)
    send(open_channel(cluster, 2), "reduce", "a", 1)
    upheavals.compact(cluster, open_channel)
    upheavals.restart(cluster)
    await_open(cluster, "reduce", {"a": "2-3"})

    # A group that is half acknowledged when its consumer's shard and home go comes again whole.
    home = cluster.subscription("reduce")["home"]
    doomed = Consumer(open_channel(cluster, home, prefetch=1), "reduce")
    send(open_channel(cluster, 0), "reduce", "a", 3)
    send(open_channel(cluster, 0), "reduce", "b", 1, 2, size=2)
    doomed.wait(1)
    doomed.channel.basic_ack(1)
    doomed.wait(2)
    first, second = upheavals.lose_home(cluster, "reduce")
    heir = Consumer(open_channel(cluster, first), "reduce")
    assert heir.wait(2) == ["b1", "b2"]
    heir.channel.basic_ack(2, multiple=True)
    await_open(cluster, "reduce", {"a": "2"}, shard=second)
    send(open_channel(cluster, second), "reduce", "a", 2)
    assert heir.wait(6)[2:] == ["a1", "a2", "a3", "a4"]
