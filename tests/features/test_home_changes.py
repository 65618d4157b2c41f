"""A queue's home stops or crashes, and consumers on other shards notice nothing."""

import signal
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError

import pika
import pytest

from harness import DEADLINE, spawn, wait_for
from pieces import send
from pika_tools import Consumer, counts, declare, publish, refused

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def restarting(shared_cluster):
    return shared_cluster({"shards": 3})


@pytest.fixture
def on(restarting, open_channel):
    """`on(shard)` gives a channel. A queue that is declared through shard 0 is at home there."""

    def is_whole():
        shards = restarting.api(1, "/status")["shards"]
        peers = [peer for shard in shards if shard["report"] for peer in shard["report"]["peers"]]
        return sum(peer["inSync"] and peer["linked"] for peer in peers) == 6

    restarting.wait_ready(0)
    wait_for("the shards to have met", is_whole)
    return lambda shard, **options: open_channel(restarting, shard, **options)


@pytest.fixture(params=[signal.SIGTERM, signal.SIGKILL], ids=["stop", "crash"])
def lose_home(request, restarting):
    return lambda: restarting.kill(0, request.param)


def flags(consumer):
    return [method.redelivered for method, _, _ in consumer.deliveries]


@pytest.mark.parametrize("tx", [False, True], ids=["acks", "transaction"])
@pytest.mark.parametrize("prefetch", [1, 100])
def test_a_reducer_gets_the_rest_of_its_group_and_nothing_twice(on, lose_home, name, prefetch, tx):
    declare(publisher := on(0), name, group_mode="complete")
    send(publisher, name, "a", 1, 2, 3, size=3)
    send(publisher, name, "b", 1, 2, 3, size=3)
    reducer = Consumer(on(1, prefetch=prefetch, tx=tx), name)
    for count in range(1, 7):
        reducer.wait(count)
        if count == 2:
            lose_home()
            counts(on(2), name)
        reducer.channel.basic_ack(count)
        if tx and count % 3 == 0:
            reducer.channel.tx_commit()
    send(on(2), name, "c", 1, size=1)
    assert reducer.wait(7) == ["a1", "a2", "a3", "b1", "b2", "b3", "c1"]
    assert flags(reducer)[:3] == [False] * 3


def test_a_reducer_whose_group_went_to_another_loses_its_connection(on, restarting, name):
    declare(home := on(0), name, group_mode="complete")
    send(home, name, "a", 1, 2, size=2)
    cut_off = Consumer(on(1, prefetch=1), name)
    cut_off.wait(1)
    heir = Consumer(on(2), name)
    with restarting.paused(1):
        assert heir.wait(2) == ["a1", "a2"]
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="320"):
        cut_off.channel.start_consuming()
    assert len(cut_off.deliveries) == 1
    restarting.wait_view([0, 1, 2])


def test_the_active_consumer_stays_active(on, lose_home, name):
    pairs = []
    for queue, shards in [(f"{name}-1", (1, 2)), (f"{name}-2", (2, 1))]:
        declare(home := on(0), queue, queue_type="quorum", single_active_consumer=True)
        pairs.append((queue, *(Consumer(on(shard, prefetch=2), queue) for shard in shards)))
        publish(home, "", queue, *"1234")
    assert [active.wait(2) for _, active, _ in pairs] == [["1", "2"]] * 2
    lose_home()
    for queue, active, standby in pairs:
        wait_for("a new home", lambda: counts(standby.channel, queue) == (2, 2))  # noqa: B023
        active.channel.basic_ack(2, multiple=True)
        assert (active.wait(4), standby.poll()) == (list("1234"), [])


def test_an_exclusive_consumer_keeps_its_lock(on, lose_home, name):
    declare(on(0), name)
    holder, rival = Consumer(on(2), name, exclusive=True), on(1)
    lose_home()
    with refused(rival, 403, "exclusive") as spare:
        Consumer(spare, name, exclusive=True)
    publish(rival, "", name, "mine")
    assert holder.wait(1) == ["mine"]


def test_what_a_get_or_a_cancelled_consumer_holds_stays_with_it(on, lose_home, name):
    declare(on(0), name, "got", "kept")
    assert (holder := on(1)).basic_get(name)[2] == b"got"
    cancelled = Consumer(holder, name)
    cancelled.wait(1)
    holder.basic_cancel(cancelled.tag)
    rival = Consumer(on(2), name)
    lose_home()
    publish(holder, "", name, "new")
    assert rival.wait(1) == ["new"]
    holder.basic_reject(2)
    assert rival.wait(2) == ["new", "kept"]


def test_a_stopping_shard_does_not_say_that_an_exclusive_queue_was_deleted(on, restarting):
    channel, cancels = on(0), []
    channel.add_on_cancel_callback(cancels.append)
    Consumer(channel, channel.queue_declare("", exclusive=True).method.queue)
    # Not `channel`'s own: pika does not call that once the connection has closed.
    channel._impl.add_on_cancel_callback(cancels.append)
    restarting.kill(0, signal.SIGTERM)
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker):
        channel.connection.sleep(DEADLINE)
    assert cancels == []


def test_a_crash_flags_only_what_may_have_been_sent(on, restarting, name):
    backlog = [str(number) for number in range(2000)]
    idle, busy = (declare(on(0), f"{name}-{use}") for use in ["idle", "busy"])
    for queue in (idle, busy):
        publish(bulk := on(2, tx=True), "", queue, *backlog)
        bulk.tx_commit()
    Consumer(on(0, prefetch=5), busy).wait(5)
    restarting.kill(0)
    heirs = [Consumer(on(1), queue) for queue in (idle, busy)]
    assert [heir.wait(2000) for heir in heirs] == [backlog] * 2
    assert not any(flags(heirs[0]))
    assert all(flags(heirs[1])[:5]) and not any(flags(heirs[1])[100:])


def test_the_map_reduce_example_is_exact_through_restarts(start_cluster, tmp_path):
    cluster = start_cluster({"shards": 3})
    (tmp_path / ".topicmesh").symlink_to(cluster.data_dir)
    command = [sys.executable, EXAMPLES / "map_reduce.py"]
    example = spawn(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)

    def has_begun():
        try:
            return cluster.subscription("reduce")["backlog"] > 0
        except HTTPError:
            return False

    wait_for("the first piece", has_begun)
    backlogs = []
    for shard in range(3):
        backlogs.append(cluster.subscription("totals", shard)["backlog"])
        cluster.kill(shard, signal.SIGTERM)
        cluster.wait_ready(shard)
    assert "each once and exact" in example.communicate(timeout=DEADLINE)[0]
    assert backlogs[0] < 20, "it was over before the first restart"
    assert cluster.subscription("totals")["backlog"] == 20
