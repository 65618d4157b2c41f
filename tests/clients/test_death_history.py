"""`x-death` must neither make a retry look like a cycle, nor make a message too large to take."""

import pytest
from pamqp.commands import Basic, Confirm

from harness import wait_for
from pika_tools import await_get, declare, publish
from wire import closure

# What a frame holds besides a message's properties.
FRAME_EXTRA = 20
FRAME_SIZES = [4096, 131072]


def then(queue):
    return {"dead_letter_exchange": "", "dead_letter_routing_key": queue}


def delays(channel, name, count, last):
    """Queues whose messages expire from each into the next, and in the end into `last`."""
    queues = [f"{name}-delay-{number}" for number in range(count)]
    for queue, following in zip(queues, [*queues[1:], last], strict=True):
        declare(channel, queue, message_ttl=1, **then(following))
    return queues


def filling(frame_max, spare=0, **others):
    """Properties that leave `spare` bytes of a frame."""
    bare = len(Basic.Properties(headers={"own": ""}, **others).marshal())
    own = "." * (frame_max - FRAME_EXTRA - bare - spare)
    return Basic.Properties(headers={"own": own}, **others)


def take(wire, queue):
    """`Wire` fails on a frame that is larger than was agreed."""

    def attempt():
        got = wire.call(Basic.Get(queue=queue))
        return got.name == "Basic.GetOk" and got

    return wait_for(f"a message in {queue}", attempt)


def test_a_message_that_is_published_again_with_its_history_is_no_cycle(a, b, c, name):
    first, *_ = delays(a, name, 3, declare(a, name, "job"))
    for _ in range(4):
        _, properties, body = await_get(c, name)
        b.basic_publish("", first, body, properties)
    assert await_get(c, name)[2] == b"job"


@pytest.mark.differs
def test_a_round_through_the_delivery_limit_is_no_cycle(a, b, name):
    [delay] = delays(a, name, 1, name)
    declare(a, name, "job", delivery_limit=0, **then(delay))
    for _ in range(3):
        b.basic_reject(await_get(b, name, auto_ack=False)[0].delivery_tag)
    assert [death["count"] for death in await_get(b, name)[1].headers["x-death"]] == [3, 3]


def test_a_cycle_ends_as_a_row_whatever_history_the_publisher_claims(cluster, a, b, name):
    queues = delays(a, name, 3, f"{name}-delay-0")
    claimed = [{"queue": queue, "reason": "rejected", "count": 1} for queue in queues]
    publish(b, "", queues[0], "job", headers={"x-death": claimed})
    [row] = wait_for("the row", lambda: cluster.ask("dead-letters", "list", "-q", queues[2]))
    assert (row["reason"], row["message"]["body"]) == ("expired", "job")
    assert "cycle" in row["detail"]


@pytest.mark.differs
@pytest.mark.parametrize("frame_max", FRAME_SIZES)
@pytest.mark.parametrize("spare", [0, 250])
def test_the_history_gives_way_to_what_was_published(a, urls, wire_to, name, frame_max, spare):
    [delay] = delays(a, name, 1, declare(a, name, queue_type="quorum"))
    wire, sent = wire_to(urls[1]).open(frame_max=frame_max), filling(frame_max, spare)
    wire.publish("", delay, b"job", sent)
    wire.send(Basic.Reject(take(wire, name).method.delivery_tag, requeue=True))
    headers = take(wire, name).properties.headers
    assert headers.pop("own") == sent.headers["own"]
    assert set(headers) == ({"x-death", "x-delivery-count"} if spare else set())


@pytest.mark.differs
def test_small_frames_get_the_latest_deaths_and_large_ones_all(a, b, urls, wire_to, name):
    long_name = name.ljust(150, "x")
    queues = delays(a, long_name, 12, declare(a, name))
    publish(a, "", queues[0], "job")
    wire = wire_to(urls[1]).open(frame_max=4096)
    got = take(wire, name)
    deaths = [death["queue"] for death in got.properties.headers["x-death"]]
    assert 1 < len(deaths) < len(queues) and deaths == queues[::-1][: len(deaths)]
    assert got.properties.headers["x-first-death-queue"] == queues[0]

    wire.send(Basic.Reject(got.method.delivery_tag, requeue=True))
    assert [death["queue"] for death in await_get(b, name)[1].headers["x-death"]] == queues[::-1]


@pytest.mark.differs
@pytest.mark.parametrize("frame_max", FRAME_SIZES)
@pytest.mark.parametrize("how", [{"spare": -1}, {"reply_to": "amq.rabbitmq.reply-to"}])
def test_properties_that_would_outgrow_the_frame_are_refused(urls, wire_to, name, frame_max, how):
    wire = wire_to(urls[1]).open(frame_max=frame_max)
    wire.call(Confirm.Select())
    wire.call(Basic.Consume(queue="amq.rabbitmq.reply-to", no_ack=True))
    wire.publish("", name, b"job", filling(frame_max, **how))
    refusal = wire.receive()
    assert closure(refusal) == ("Channel", 406) and "larger than a frame" in refusal.reply_text
