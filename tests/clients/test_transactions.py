"""`tx`: publishes and acks happen together or not at all."""

import contextlib
import threading

import pika
import pytest

from harness import wait_for
from pika_tools import Consumer, await_get, counts, declare, drain, publish, refused


@pytest.fixture
def tx(channel_to, urls):
    channel = channel_to(urls[1], confirms=False)
    channel.tx_select()
    return channel


def test_publishes_appear_only_on_commit(a, c, tx, name):
    declare(a, name)
    publish(tx, "", name, "rolled back")
    tx.tx_rollback()
    publish(tx, "", name, *"12")
    assert counts(tx, name) == (0, 0)
    tx.tx_commit()
    assert drain(c, name) == ["1", "2"]


def test_only_committed_acks_count(a, c, tx, name):
    declare(a, name, *"123")
    for _ in range(3):
        tx.basic_get(name)
    tx.basic_ack(3, multiple=True)
    tx.tx_rollback()
    tx.basic_ack(1)
    tx.tx_commit()
    tx.basic_ack(2)
    tx.close()
    wait_for("the messages to return", lambda: counts(c, name) == (2, 0))
    assert drain(c, name) == ["2", "3"]


def test_a_reject_takes_effect_on_commit(a, tx, name):
    declare(a, name, "m")
    tx.basic_reject(tx.basic_get(name)[0].delivery_tag)
    assert counts(tx, name) == (0, 0)
    tx.tx_commit()
    assert await_get(a, name)[0].redelivered


def test_an_unroutable_message_is_returned_on_commit(tx, name):
    returned = []
    tx.add_on_return_callback(lambda *arguments: returned.append(arguments[3]))
    publish(tx, "", name, "rolled back", mandatory=True)
    tx.tx_rollback()
    publish(tx, "", name, "committed", mandatory=True)
    tx.tx_commit()
    wait_for("the return", lambda: tx.connection.process_data_events(0) or returned)
    assert returned == [b"committed"]


@pytest.mark.parametrize("limit", ["max_length", "max_length_bytes"])
def test_a_full_queue_refuses_a_commit(a, name, limit):
    declare(a, name, "1", **{limit: 1}, overflow="reject-publish")
    with refused(a, 406) as spare:
        spare.tx_select()
        publish(spare, "", name, "2")
        spare.tx_commit()
    assert drain(a, name) == ["1"]


@pytest.mark.differs
def test_a_length_limit_never_splits_a_transaction(a, b, c, tx, name):
    jobs = declare(c, f"{name}-jobs", "job")
    roomy = declare(b, f"{name}-roomy", max_length=9, overflow="reject-publish")
    declare(a, name, "1", max_length=2, overflow="reject-publish")
    with refused(tx, 406, f"queue '{name}' in vhost '/' has no room") as spare:
        spare.tx_select()
        spare.basic_ack(spare.basic_get(jobs)[0].delivery_tag)
        for queue in roomy, name:
            publish(spare, "", queue, *"23")
        spare.tx_commit()
    assert await_get(c, jobs)[2] == b"job"
    assert (drain(c, roomy), drain(c, name)) == ([], ["1"])


@pytest.mark.differs
def test_a_commit_that_is_let_past_a_limit_shows_at_once(a, c, tx, name):
    declare(a, name, max_length=1, overflow="reject-publish")
    c.basic_qos(prefetch_count=1)
    consumer = Consumer(c, name)
    publish(tx, "", name, *"1234")
    tx.tx_commit()
    assert consumer.wait(1) == ["1"]
    assert counts(a, name) == (3, 1)


def test_transactions_and_confirms_exclude_each_other(a):
    with refused(a, 406, "not transactional") as spare:
        spare.tx_commit()
    with refused(a, 406, "tx to confirm") as spare:
        spare.tx_select()
        spare.confirm_delivery()
    with refused(a, 406, "confirm to tx") as spare:
        spare.confirm_delivery()
        spare.tx_select()


def test_a_crash_never_splits_a_transaction(start_cluster, channel_to):
    """Each transaction moves a message from one queue to two others, all with different homes."""
    cluster = start_cluster({"shards": 3})
    bodies = [str(number) for number in range(200)]
    for url, queue in zip(cluster.urls, ["source", "left", "right"], strict=True):
        declare(channel_to(url), queue)
    filler = channel_to(cluster.urls[0], confirms=False)
    filler.tx_select()
    publish(filler, "", "source", *bodies, delivery_mode=2)
    filler.tx_commit()
    committed = []

    def move(channel):
        with contextlib.suppress(pika.exceptions.AMQPError):
            channel.tx_select()
            while (got := channel.basic_get("source"))[0]:
                publish(channel, "", "left", got[2], delivery_mode=2)
                channel.basic_ack(got[0].delivery_tag)
                publish(channel, "", "right", got[2], delivery_mode=2)
                channel.tx_commit()
                committed.append(got[2].decode())

    for shard in 1, 2:
        channel = channel_to(cluster.urls[shard], confirms=False)
        mover = threading.Thread(target=move, args=[channel])
        goal = len(committed) + 10
        mover.start()
        wait_for("some commits", lambda goal=goal: len(committed) >= goal)
        cluster.crash()
        mover.join()
        cluster.start()

    channel = channel_to(cluster.urls[0])
    left, right = drain(channel, "left"), drain(channel, "right")
    waiting, _ = counts(channel, "source")
    source = Consumer(channel, "source").wait(waiting)
    assert sorted(left) == sorted(right)
    assert set(committed) <= set(left)
    assert sorted(source + left) == sorted(bodies)
