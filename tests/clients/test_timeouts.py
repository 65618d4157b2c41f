"""Consumers that keep a message for too long."""

import time

import pytest
from pamqp.commands import Basic, Channel, Tx

from pika_tools import await_get, declare, publish, refused
from wire import closure

# RabbitMQ looks for these only once a minute.
pytestmark = pytest.mark.differs


def take(wire, queue, **options):
    wire.call(Basic.Consume(queue=queue, consumer_tag="slow", **options))
    assert wire.receive().name == "Basic.Deliver"


def get(wire, queue):
    assert wire.call(Basic.Get(queue=queue)).name == "Basic.GetOk"


def take_and_cancel(wire, queue):
    take(wire, queue)
    wire.call(Basic.Cancel("slow"))


def ack_and_never_commit(wire, queue):
    wire.call(Tx.Select())
    take(wire, queue)
    wire.send(Basic.Ack(1))


def assert_times_out(wire, timeout_ms):
    close = wire.receive()
    assert closure(close) == ("Channel", 406)
    assert f"timed out after {timeout_ms} ms" in close.reply_text


@pytest.mark.parametrize("keep", [take, get, take_and_cancel, ack_and_never_commit])
def test_a_kept_message_goes_back_to_its_queue(b, wire, name, keep):
    keep(wire, declare(b, name, "job", consumer_timeout=500))
    assert_times_out(wire, 500)
    method, _, body = await_get(b, name)
    assert (method.redelivered, body) == (True, b"job")


def test_later_acks_do_not_excuse_an_earlier_message(b, wire, name):
    take(wire, declare(b, name, "kept", consumer_timeout=500))
    for tag in range(2, 10_000):
        publish(b, "", name, "settled")
        if (answer := wire.receive()).name != "Basic.Deliver":
            break
        wire.send(Basic.Ack(tag))
    assert closure(answer) == ("Channel", 406)


@pytest.mark.parametrize("no_ack", [False, True])
def test_a_consumer_that_holds_nothing_stays(b, wire, name, no_ack):
    take(wire, declare(b, name, "job", consumer_timeout=1000), no_ack=no_ack)
    if not no_ack:
        wire.send(Basic.Ack(1))
    assert wire.is_silent_for(1.5)
    assert wire.call(Channel.Flow(True)).name == "Channel.FlowOk"


def test_the_consumer_overrides_its_queue_and_that_the_address(start_cluster, channel_to, wire_to):
    [url] = start_cluster({"shards": 1, "limits": {"consumerTimeout": "1s"}}).urls
    channel, longer = channel_to(url), {"consumer_timeout": 1500}
    cases = [(500, longer, {"x-consumer-timeout": 500}), (1000, {}, {}), (1500, longer, {})]
    wires, began = [wire_to(url).open() for _ in cases], time.monotonic()
    for wire, (timeout_ms, of_queue, own) in zip(wires, cases, strict=True):
        take(wire, declare(channel, f"jobs-{timeout_ms}", "job", **of_queue), arguments=own)
    for wire, (timeout_ms, *_) in zip(wires, cases, strict=True):
        assert_times_out(wire, timeout_ms)
        assert time.monotonic() - began >= timeout_ms / 1000


@pytest.mark.parametrize("timeout", [0, "30m"])
def test_a_timeout_that_is_no_time_is_refused(a, b, name, timeout):
    arguments = {"x-consumer-timeout": timeout}
    with refused(a, 406, "x-consumer-timeout") as channel:
        declare(channel, name, consumer_timeout=timeout)
    with refused(b, 406, "x-consumer-timeout") as channel:
        channel.basic_consume(declare(channel, name), print, arguments=arguments)
