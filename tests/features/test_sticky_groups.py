"""Groups that stay with one consumer: the modes `sticky` and `exclusive`."""

import pika
import pytest

import upheavals
from harness import wait_for
from pieces import send
from pika_tools import Consumer, counts, declare, publish
from upheavals import SMALL, STAY_DEAD


def await_total(consumers, count):
    wait_for(f"{count} deliveries", lambda: sum(len(c.poll()) for c in consumers) >= count)
    return [consumer.poll() for consumer in consumers]


def test_by_default_a_group_stays_with_one_consumer_in_order(cluster, open_channel, name):
    publisher = open_channel(cluster, 0)
    declare(publisher, name)
    consumers = [Consumer(open_channel(cluster, shard), name, auto_ack=True) for shard in range(3)]
    for number in range(1, 9):
        for group in "abcdefg":
            send(publisher, name, group, number)
    received = await_total(consumers, 56)
    for group in "abcdefg":
        shares = [[body for body in got if body[0] == group] for got in received]
        assert [share for share in shares if share] == [[f"{group}{n}" for n in range(1, 9)]]
    assert sum(map(bool, received)) > 1, "one consumer got every group"


def test_a_stuck_group_holds_up_no_other_and_moves_once_settled(cluster, open_channel, name):
    publisher = open_channel(cluster, 0)
    declare(publisher, name, group_mode="sticky")
    stuck = Consumer(open_channel(cluster, 1, prefetch=1), name)
    send(publisher, name, "a", 1, 2, 3)
    stuck.wait(1)
    other = Consumer(open_channel(cluster, 2), name)
    send(publisher, name, "b", 1, 2)
    assert other.wait(2) == ["b1", "b2"]

    stuck.channel.basic_cancel(stuck.tag)
    publish(publisher, "", name, "ungrouped")
    assert other.wait(3)[2:] == ["ungrouped"]
    stuck.channel.basic_ack(1)
    assert other.wait(5)[3:] == ["a2", "a3"]


def test_the_group_of_a_lost_consumer_goes_on_in_order(cluster, open_channel, name):
    publisher = open_channel(cluster, 0)
    declare(publisher, name)
    lost = Consumer(open_channel(cluster, 1, prefetch=2), name)
    send(publisher, name, "a", 1, 2, 3, 4)
    lost.wait(2)
    heir = Consumer(open_channel(cluster, 2), name)
    lost.channel.basic_ack(1)
    lost.channel.connection.close()
    assert heir.wait(3) == ["a2", "a3", "a4"]


def test_an_exclusive_consumer_holds_one_open_group_at_a_time(cluster, open_channel, name):
    publisher = open_channel(cluster, 0)
    declare(publisher, name, group_mode="exclusive")
    first = Consumer(open_channel(cluster, 1), name, auto_ack=True)
    send(publisher, name, "a", 1)
    send(publisher, name, "b", 1)
    send(publisher, name, "c", 1)
    send(publisher, name, "a", 2)
    assert first.wait(2) == ["a1", "a2"]
    second = Consumer(open_channel(cluster, 2), name, auto_ack=True)
    send(publisher, name, "b", 2)
    assert second.wait(2) == ["b1", "b2"]
    send(publisher, name, "a", 3, last=True)
    assert first.wait(4) == ["a1", "a2", "a3", "c1"]


def stuck_group(cluster, open_channel, name, **arguments):
    """The group `g` is with a busy consumer, and an idle one has the queue look past it."""
    declare(channel := open_channel(cluster, 0), name, **arguments)
    busy = Consumer(open_channel(cluster, 1, prefetch=1), name)
    send(channel, name, "g", 1)
    busy.wait(1)
    Consumer(open_channel(cluster, 2), name)
    return channel, busy


@pytest.mark.parametrize("limit", [{"max_length": 2}, {"max_length_bytes": 4}])
def test_a_length_limit_drops_what_waits_for_its_group(cluster, open_channel, name, limit):
    channel, busy = stuck_group(cluster, open_channel, name, **limit)
    send(channel, name, "g", *range(2, 8))
    assert counts(channel, name)[0] == 2
    busy.channel.basic_ack(1)
    assert busy.wait(2) == ["g1", "g6"]


@pytest.mark.parametrize("limit", [{"max_length": 2}, {"max_length_bytes": 4}])
def test_a_group_that_waits_can_fill_the_queue(cluster, open_channel, name, limit):
    channel, _ = stuck_group(cluster, open_channel, name, overflow="reject-publish", **limit)
    send(channel, name, "g", 2, 3)
    with pytest.raises(pika.exceptions.NackError):
        send(channel, name, "g", 4)


def test_what_waits_for_its_group_expires(cluster, open_channel, name):
    channel, _ = stuck_group(cluster, open_channel, name)
    publish(channel, "", name, "brief", headers={"JMSXGroupID": "g"}, expiration="100")
    wait_for("the expiry", lambda: counts(channel, name)[0] == 0)


def test_groups_keep_order_over_compaction_restart_and_takeover(start_cluster, open_channel):
    cluster = start_cluster(SMALL, flags=STAY_DEAD)
    publisher = open_channel(cluster, 0)
    declare(publisher, "work")
    for number in range(1, 6):
        for group in "abc":
            send(publisher, "work", group, number)
    upheavals.compact(cluster, open_channel)
    upheavals.restart(cluster)
    left = upheavals.lose_home(cluster, "work")
    consumers = [Consumer(open_channel(cluster, shard, prefetch=15), "work") for shard in left]
    received = await_total(consumers, 15)
    for group in "abc":
        shares = [[body for body in got if body[0] == group] for got in received]
        assert [share for share in shares if share] == [[f"{group}{n}" for n in range(1, 6)]]
