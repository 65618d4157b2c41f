"""Consuming, acking and getting, through shards that are not the queue's home."""

import pytest

from harness import wait_for
from pika_tools import Consumer, await_get, counts, declare, drain, publish, refused


def test_get_gives_the_remaining_count_and_the_redelivered_flag(a, b, name):
    declare(a, name, *"12")
    first = b.basic_get(name)[0]
    assert (first.delivery_tag, first.message_count, first.redelivered) == (1, 1, False)
    b.basic_reject(first.delivery_tag)
    again, _, body = b.basic_get(name)
    assert (again.delivery_tag, again.redelivered, body) == (2, True, b"1")


def test_prefetch_is_for_each_consumer(a, b, name):
    declare(a, name, *"123456789")
    b.basic_qos(prefetch_count=2)
    first = Consumer(b, name)
    # Before the second starts, or their delivery tags could alternate.
    assert first.wait(2) == ["1", "2"]
    assert Consumer(b, name).wait(2) == ["3", "4"]
    assert counts(a, name) == (5, 2)
    b.basic_ack(2, multiple=True)
    assert first.wait(4) == list("1256")
    assert counts(a, name) == (3, 2)


def test_global_prefetch_is_for_the_channel(a, b, name):
    queues = [declare(a, f"{name}-{number}", *"1234") for number in range(2)]
    b.basic_qos(prefetch_count=3, global_qos=True)
    consumers = [Consumer(b, queue) for queue in queues]

    def received():
        b.basic_qos(prefetch_count=3, global_qos=True)
        return sum(len(consumer.poll()) for consumer in consumers)

    assert wait_for("three deliveries", lambda: (n := received()) >= 3 and n) == 3
    b.basic_ack(1)
    assert wait_for("one more", lambda: (n := received()) >= 4 and n) == 4


def test_global_prefetch_leaves_the_rest_for_other_workers(a, b, c, name):
    declare(a, name, *"123456")
    b.basic_qos(prefetch_count=1, global_qos=True)
    busy = Consumer(b, name)
    assert (busy.wait(1), counts(c, name)) == (["1"], (5, 1))
    b.basic_qos(prefetch_count=2, global_qos=True)
    assert busy.wait(2) == ["1", "2"]
    assert Consumer(c, name).wait(4) == list("3456")


@pytest.mark.parametrize("limited", ["before consuming", "after"])
def test_no_job_waits_for_a_busy_channel_beside_an_idle_one(a, b, c, name, limited):
    first, second = declare(a, f"{name}-1"), declare(a, f"{name}-2")
    if limited == "before consuming":
        b.basic_qos(prefetch_count=1, global_qos=True)
    busy = [Consumer(b, queue) for queue in (first, second)]
    if limited == "after":
        b.basic_qos(prefetch_count=1, global_qos=True)
    publish(a, "", first, "long")
    busy[0].wait(1)
    idle = Consumer(c, second)
    publish(a, "", second, *"1234")
    assert (sorted(idle.wait(4)), busy[1].poll()) == (list("1234"), [])


def test_consumers_on_all_shards_take_turns(a, b, c, name):
    declare(a, name)
    consumers = [Consumer(channel, name) for channel in (a, b, c)]
    publish(b, "", name, *"123456789")
    wait_for("all nine", lambda: sum(len(consumer.poll()) for consumer in consumers) == 9)
    assert sorted("".join(consumer.poll()) for consumer in consumers) == ["147", "258", "369"]


def test_unacked_messages_come_back_first_and_in_order(a, b, c, name):
    declare(a, name, *"12345")
    b.basic_qos(prefetch_count=3)
    Consumer(b, name).wait(3)
    b.connection._impl._transport._sock.shutdown(2)
    wait_for("the messages to return", lambda: counts(c, name) == (5, 0))
    consumer = Consumer(c, name)
    assert consumer.wait(5) == list("12345")
    assert [method.redelivered for method, _, _ in consumer.deliveries] == [True] * 3 + [False] * 2


def test_nack_of_several_requeues_or_drops_them(a, b, name):
    declare(a, name, *"12345")
    for _ in range(5):
        b.basic_get(name)
    b.basic_ack(3)
    b.basic_nack(2, multiple=True, requeue=False)
    b.basic_nack(0, multiple=True, requeue=True)
    assert drain(b, name) == ["4", "5"]


def test_recover_delivers_again(a, b, name):
    declare(a, name, *"12")
    consumer = Consumer(b, name)
    consumer.wait(2)
    b.basic_recover(requeue=True)
    assert consumer.wait(4) == list("1212")
    assert consumer.deliveries[3][0].redelivered


def test_a_cancelled_consumer_can_still_ack(a, b, name):
    declare(a, name, *"12")
    consumer = Consumer(b, name)
    consumer.wait(2)
    b.basic_cancel(consumer.tag)
    assert counts(a, name) == (0, 0)
    b.basic_ack(1)
    b.close()
    assert await_get(a, name)[2] == b"2"
    assert drain(a, name) == []


def test_acking_twice_is_refused(a, b, name):
    declare(a, name, "m")
    with refused(b, 406, "unknown delivery tag 1") as spare:
        spare.basic_get(name)
        spare.basic_ack(1)
        spare.basic_ack(1)


def test_deleting_a_queue_cancels_its_consumers(a, b, c, name):
    declare(a, name, "held")
    cancels = []
    b.add_on_cancel_callback(cancels.append)
    consumer = Consumer(b, name)
    consumer.wait(1)
    c.queue_delete(name)
    wait_for("the cancel", lambda: consumer.poll() and cancels)
    assert cancels[0].method.consumer_tag == consumer.tag
    b.basic_ack(1)
    b.basic_qos()


def test_an_exclusive_consumer_is_alone_in_the_address(a, b, c, name):
    declare(a, name)
    consumer = Consumer(b, name, exclusive=True)
    with refused(c, 403, "exclusive") as spare:
        Consumer(spare, name)
    b.basic_cancel(consumer.tag)
    Consumer(c, name)
    with refused(b, 403, "exclusive") as spare:
        Consumer(spare, name, exclusive=True)


def test_a_single_active_consumer_hands_over_to_the_next(a, b, c, name):
    declare(a, name, single_active_consumer=True)
    active, standby = Consumer(b, name), Consumer(c, name)
    publish(a, "", name, *"1234")
    assert active.wait(4) == list("1234")
    b.basic_ack(3, multiple=True)
    b.close()
    publish(a, "", name, "5")
    assert standby.wait(2) == ["4", "5"]


def test_on_a_quorum_queue_a_higher_priority_takes_over_once_the_active_one_has_settled(
    a, b, c, name
):
    declare(a, name, "1", queue_type="quorum", single_active_consumer=True)
    low = Consumer(b, name)
    low.wait(1)
    high = Consumer(c, name, arguments={"x-priority": 5})
    publish(a, "", name, "2")
    assert (counts(a, name)[0], low.poll(), high.poll()) == (1, ["1"], [])
    b.basic_ack(1)
    assert (high.wait(1), low.poll()) == (["2"], ["1"])


def test_a_lower_priority_consumer_gets_only_the_overflow(a, b, c, name):
    declare(a, name)
    low = Consumer(a, name)
    b.basic_qos(prefetch_count=3)
    high = Consumer(b, name, arguments={"x-priority": 10})
    publish(c, "", name, *"12345")
    assert (high.wait(3), low.wait(2)) == (list("123"), list("45"))


@pytest.mark.parametrize(
    "argument", ["x-priority", pytest.param("x-stream-offset", marks=pytest.mark.differs)]
)
def test_a_bad_consumer_argument_is_refused_by_name(a, name, argument):
    with refused(a, 406, argument) as spare:
        Consumer(spare, declare(a, name), arguments={argument: "first"})


def test_a_quorum_queue_counts_deliveries(a, b, name):
    declare(a, name, "m", queue_type="quorum")
    b.basic_reject(b.basic_get(name)[0].delivery_tag)
    assert await_get(b, name)[1].headers["x-delivery-count"] == 1
