"""What counts against a message that comes back, and how long it waits."""

import itertools
import time

import pytest
from pamqp.commands import Basic

from harness import wait_for
from pika_tools import Consumer, await_get, counts, declare, drain, publish

pytestmark = pytest.mark.differs


@pytest.fixture
def strict(a, name):
    """Declares `name` with a low delivery limit, and gives what reads its dead letters."""
    dead = declare(a, f"{name}-dead")

    def strict(*bodies):
        to_dead = {"dead_letter_exchange": "", "dead_letter_routing_key": dead}
        declare(a, name, *bodies, delivery_limit=2, **to_dead)
        return dead

    return strict


@pytest.mark.parametrize("ending", ["channel", "connection", "pika's cancel"])
def test_an_orderly_end_counts_against_no_message(a, urls, channel_to, name, strict, ending):
    dead = strict(*map(str, range(20)))
    for done in range(8):
        worker = channel_to(urls[1])
        if ending == "pika's cancel":
            # It rejects, with requeue, what the application has not asked for yet.
            deliveries = worker.consume(name)
            method, _, body = next(deliveries)
            wait_for("the rest", lambda: counts(worker, name) == (0, 1))  # noqa: B023
            worker.basic_ack(method.delivery_tag)
            worker.cancel()
        else:
            body = Consumer(worker, name).wait(20 - done)[0].encode()
            worker.basic_ack(1)
        (worker if ending == "channel" else worker.connection).close()
        assert int(body) == done
    assert (drain(a, dead), drain(a, name)) == ([], [str(number) for number in range(8, 20)])


def test_only_the_message_that_kills_its_consumers_is_dead_lettered(a, urls, wire_to, name, strict):
    """The consumer works on all that it has been sent at once, and dies before it acks any."""
    dead = strict("a", "b", "poison", "c", "d")
    handled = []
    for crashes in itertools.count():
        if counts(a, dead)[0]:
            break
        assert crashes < 10
        worker = wire_to(urls[1]).open()
        worker.call(Basic.Consume(0, name))
        for _ in range(5 if crashes < 2 else 0):
            worker.receive()
        while crashes >= 2 and (message := worker.receive()).body != b"poison":
            handled.append(message.body.decode())
            worker.send(Basic.Ack(message.method.delivery_tag))
        worker.close()
        wait_for("the crash to be seen", lambda: counts(a, name)[1] == 0)
        wait_for(
            "its messages", lambda: counts(a, name)[0] + counts(a, dead)[0] == 5 - len(handled)
        )
    assert (drain(a, dead), handled + drain(a, name)) == (["poison"], list("abcd"))


def test_an_outage_does_not_burn_through_the_delivery_limit(cluster, a, b, name):
    declare(a, name, *"abc")
    returns = []

    def nack(channel, method, _, body):
        returns.append(body)
        channel.basic_nack(method.delivery_tag)

    started = time.monotonic()
    b.basic_consume(name, nack)
    wait_for("seven returns each", lambda: b.connection.process_data_events(0) or len(returns) > 23)
    assert time.monotonic() - started > 0.1 + 0.2 + 0.4 + 0.8
    b.close()
    assert cluster.subscription(name)["deadLetters"] == 0
    assert sorted(await_get(a, name)[2] for _ in range(3)) == [b"a", b"b", b"c"]


@pytest.mark.parametrize("order", ["single active", "exclusive", "group"])
def test_nothing_overtakes_a_message_that_waits(a, b, name, order):
    declare(a, name, single_active_consumer=order == "single active")
    publish(
        a, "", name, "first", "second", headers={"JMSXGroupID": "g"} if order == "group" else {}
    )
    b.basic_qos(prefetch_count=1)
    consumer = Consumer(b, name, exclusive=order == "exclusive")
    for tag in range(1, 6):
        consumer.wait(tag)
        b.basic_nack(tag)
    consumer.wait(6)
    b.basic_ack(6)
    assert consumer.wait(7) == ["first"] * 6 + ["second"]
