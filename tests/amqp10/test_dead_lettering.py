"""The history of a message's deaths, over AMQP 1.0 and between the protocols."""

import contextlib

import pytest
from pamqp.commands import Basic

from harness import wait_for
from pika_tools import await_get, declare
from proton_tools import settle
from wire import Wire


def delay(channel, queue, following):
    arguments = {"dead_letter_exchange": "", "dead_letter_routing_key": following}
    return declare(channel, queue, message_ttl=1, **arguments)


def test_a_retry_that_carries_its_history_is_no_cycle_in_either_protocol(a, old, name, queue):
    first = delay(old, f"{name}-first", delay(old, f"{name}-second", name))
    sender, receiver = a.sender(f"/queues/{first}"), a.receiver(queue, credit=0)
    sender.send(b"job")
    for is_old in [False, False, True, True, False]:
        if is_old:
            _, properties, body = await_get(old, name)
            old.basic_publish("", first, body, properties)
        else:
            receiver.link.flow(1)
            message = settle(receiver.next())
            sender.send(message.body, annotations=message.annotations)
    _, properties, body = await_get(old, name)
    assert (body, [death["count"] for death in properties.headers["x-death"]]) == (b"job", [6, 6])


@pytest.mark.parametrize("properties", [{"x-death": "mine"}, {"a": "." * (124 * 1024 - 20)}])
def test_a_cycle_ends_whatever_the_application_properties(cluster, a, old, name, properties):
    delay(old, name, delay(old, f"{name}-back", name))
    a.sender(f"/queues/{name}").send("job", properties=properties)
    [row] = wait_for("the row", lambda: cluster.ask("dead-letters", "list", "-q", f"{name}-back"))
    assert "cycle" in row["detail"]


@pytest.mark.parametrize(("frame_max", "size"), [(4096, 4000), (131072, 124 * 1024 - 20)])
def test_the_history_costs_an_old_consumer_no_property(cluster, a, old, name, frame_max, size):
    sender = a.sender(f"/queues/{delay(old, f'{name}-delay', declare(old, name))}")
    sender.send("job", properties={"z": "." * size})
    with contextlib.closing(Wire(cluster.urls[1])) as wire:
        wire.open(frame_max=frame_max).call(Basic.Consume(queue=name, no_ack=True))
        assert len(wire.receive().properties.headers["z"]) == size
