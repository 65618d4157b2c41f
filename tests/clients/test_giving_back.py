"""A client that hears that its messages are given back finds them in the queue, on any shard."""

import socket

import pytest
from pamqp.commands import Basic, Channel, Connection, Queue

from pika_tools import Consumer, declare, publish
from wire import method_frame

CLOSE = 200, "", 0, 0


@pytest.mark.parametrize(
    ("method", "channel", "answer"),
    [
        (Channel.Close(*CLOSE), 1, "Channel.CloseOk"),
        (Connection.Close(*CLOSE), 0, "Connection.CloseOk"),
        (Basic.Recover(requeue=True), 1, "Basic.RecoverOk"),
        (Basic.Ack(99), 1, "Channel.Close"),
    ],
    ids=["channel.close", "connection.close", "recover", "error"],
)
def test_the_answer_waits_for_the_queues_home(cluster, a, c, wire, name, method, channel, answer):
    declare(a, name, "held")
    assert wire.call(Basic.Get(0, name)).body == b"held"
    standby = Consumer(c, name)
    with cluster.paused(0):
        wire.send(method, channel)
        # Far less than the three seconds after which a shard gives up on a silent peer.
        assert wire.is_silent_for(0.2)
    assert wire.receive().name == answer
    publish(a, "", name, "later")
    assert standby.wait(2) == ["held", "later"]


def test_a_channel_that_never_consumed_closes_at_once(wire):
    wire.write(method_frame(Channel.Close(*CLOSE)) + method_frame(Channel.Open(), 2))
    assert [wire.receive().name for _ in range(2)] == ["Channel.CloseOk", "Channel.OpenOk"]


def test_a_channel_can_be_opened_again_before_its_close_is_answered(a, wire, name):
    declare(a, name, "held")
    wire.call(Basic.Get(0, name))
    methods = Channel.Close(*CLOSE), Channel.Open(), Basic.Get(0, name)
    wire.write(b"".join(map(method_frame, methods)))
    assert [wire.receive().name for _ in range(2)] == ["Channel.CloseOk", "Channel.OpenOk"]
    assert wire.receive().body == b"held"


def test_a_close_is_answered_though_the_client_has_shut_its_half_of_the_socket(a, wire, name):
    declare(a, name, "held")
    wire.call(Basic.Get(0, name))
    wire.send(Connection.Close(*CLOSE), 0)
    wire.socket.shutdown(socket.SHUT_WR)
    assert wire.receive().name == "Connection.CloseOk"
    assert wire.receive() is None


def test_recover_is_answered_before_anything_comes_again(wire, name):
    """lapin drops the deliveries that it has buffered when it hears `recover-ok`."""
    wire.call(Queue.Declare(0, name, durable=True))
    wire.call(Basic.Consume(0, name))
    wire.publish("", name, b"held")
    assert wire.receive().body == b"held"
    assert wire.call(Basic.Recover(requeue=True)).name == "Basic.RecoverOk"
    assert wire.receive().body == b"held"
