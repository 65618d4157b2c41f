"""`topicmesh subscriptions move`, for those who keep failures in dead-letter queues."""

import json
import os
import signal
import subprocess

import pytest

from harness import DEADLINE, wait_for
from pika_tools import Consumer, await_get, counts, declare, drain, publish


@pytest.fixture
def channel(cluster, open_channel, name):
    """Has the queues NAME.a and NAME.b, whose failures go to the queue NAME."""
    channel = open_channel(cluster, 1)
    declare(channel, name)
    for shard, queue in [(0, f"{name}.a"), (2, f"{name}.b")]:
        declare(
            open_channel(cluster, shard),
            queue,
            dead_letter_exchange="",
            dead_letter_routing_key=name,
        )
    return channel


def fail(channel, queue, *bodies):
    dead = queue.split(".")[0]
    before = counts(channel, dead)[0]
    publish(channel, "", queue, *bodies, headers={"kept": 1})
    for _ in bodies:
        channel.basic_reject(await_get(channel, queue, auto_ack=False)[0].delivery_tag, False)
    wait_for("the failures", lambda: counts(channel, dead)[0] == before + len(bodies))


def test_each_goes_back_to_where_it_failed(cluster, channel, name):
    fail(channel, f"{name}.a", "a1", "a2")
    fail(channel, f"{name}.b", "b1")
    publish(channel, "", name, "never failed")
    assert "subscriptions move" in cluster.run("dead-letters", "redrive", "--queue", name).stderr
    done = cluster.run("subscriptions", "move", name)
    assert done.stdout.startswith("Moved 3 messages") and "Left 1 message" in done.stderr
    method, properties, _ = await_get(channel, f"{name}.b")
    assert (method.routing_key, properties.headers["kept"]) == (f"{name}.b", 1)
    assert (drain(channel, f"{name}.a"), drain(channel, name)) == (["a1", "a2"], ["never failed"])


def test_filters_choose_and_a_dry_run_moves_nothing(cluster, channel, name):
    fail(channel, f"{name}.a", "order-1", "order-2", "refund-3")
    publish(channel, "", f"{name}.a", "order-late", expiration="0")
    wait_for("the expiry", lambda: counts(channel, name)[0] == 4)

    def move(*flags):
        return cluster.ask("subscriptions", "move", name, "--to", f"{name}.b", *flags)["count"]

    assert [move("--dry-run"), move("--until", "1h"), move("--reason", "expired")] == [4, 0, 1]
    assert move("--id", cluster.ask("subscriptions", "peek", name)[1]["id"]) == 1
    assert move("--search", "order", "--since", "1h") == 1
    assert (drain(channel, f"{name}.b"), drain(channel, name)) == (
        ["order-late", "order-2", "order-1"],
        ["refund-3"],
    )


def test_what_is_held_or_has_nowhere_to_go_stays(cluster, channel, open_channel, name):
    publish(channel, "", name, *"1234")
    holder = open_channel(cluster, 2, prefetch=1)
    Consumer(holder, name).wait(1)
    declare(channel, f"{name}.small", max_length=2)
    for to, cause in [("none", "no queue"), (name, "name another"), (f"{name}.small", "no room")]:
        assert cause in cluster.run("subscriptions", "move", name, "--to", to, status=1).stderr
    holder.close()
    assert (drain(channel, f"{name}.small"), drain(channel, name)) == (list("23"), list("14"))


@pytest.mark.parametrize("victim", ["the source's home", "the shard that is asked"])
def test_a_kill_in_the_middle_loses_and_doubles_nothing(start_cluster, open_channel, victim):
    cluster = start_cluster({"shards": 3})
    declare(open_channel(cluster, 0), "failed")
    declare(open_channel(cluster, 1), "jobs")
    home, bodies = cluster.subscription("failed")["home"], [str(i) for i in range(20_000)]
    asked, witness = (home + 1) % 3, (home + 2) % 3
    cluster.run("publish", "--exchange", "", "failed", input="\n".join(bodies))
    move = ["subscriptions", "move", "failed", "--to", "jobs"]
    with subprocess.Popen(cluster.command(*move, "--shard", asked)) as mover:
        wait_for("the move to begin", lambda: cluster.subscription("jobs", witness)["backlog"])
        os.kill(cluster.pid(asked if "asked" in victim else home), signal.SIGKILL)
        mover.wait(DEADLINE)
    cluster.wait_view([0, 1, 2])
    channel = open_channel(cluster, witness)

    def is_done():
        subprocess.run(cluster.command(*move), timeout=DEADLINE)
        return cluster.subscription("failed", witness)["backlog"] == 0

    wait_for("the rest to move", is_done)
    assert counts(channel, "jobs")[0] == len(bodies)
    assert sorted(Consumer(channel, "jobs", auto_ack=True).wait(len(bodies)), key=int) == bodies


def test_a_queue_that_is_gone_or_full_holds_up_no_other(cluster, channel, name):
    full = declare(channel, f"{name}.full", "in the way", max_length=1)
    for queue, count in [(f"{name}.gone", 1), (full, 1000), (f"{name}.a", 1)]:
        history = json.dumps([{"queue": queue, "reason": "rejected", "count": 1}])
        cluster.run(
            "publish", "--exchange", "", name, "-H", f"x-death:={history}", input="x\n" * count
        )
    said = cluster.run("subscriptions", "move", name, status=1).stderr
    assert "moved 1 message" in said and "no room" in said
    assert (drain(channel, f"{name}.a"), counts(channel, name)[0]) == (["x"], 1001)
