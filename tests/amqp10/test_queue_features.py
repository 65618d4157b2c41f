"""Delay, deduplication, replay and the marks on kept values, with Proton."""

import time
import uuid

import pika
import pytest
from proton import Delivery, Described, symbol, timestamp
from proton.reactor import DurableSubscription, Filter

from harness import wait_for
from proton_tools import Refused, settle


@pytest.fixture(scope="module")
def archive(shared_cluster):
    last_value = {"keyHeader": "key", "missingKey": "Deliver", "allowDurable": True}
    return shared_cluster({"shards": 2, "retention": {}, "lastValue": last_value})


def since(start, described=True):
    name = symbol("x-replay-from")
    return Filter({name: Described(name, start) if described else start})


def test_a_delivery_time_or_delay_holds_a_message_back(a, b, queue):
    assert "DELAYED_DELIVERY" in a.blocking.conn.remote_offered_capabilities
    sender, receiver, started = a.sender(queue), b.receiver(queue), time.time()
    at_ms = int(started * 1000) + 1500
    sender.send("at", annotations={symbol("x-opt-delivery-time"): at_ms})
    sender.send("after", annotations={symbol("x-opt-delivery-delay"): 700})
    sender.send("past", annotations={symbol("x-opt-delivery-time"): timestamp(1000)})
    for body, earliest in [("past", started), ("after", started + 0.7), ("at", at_ms / 1000)]:
        assert receiver.take(1) == [body] and time.time() >= earliest


@pytest.mark.parametrize(("name", "value"), [("delay", -5), ("time", "noon"), ("time", 10**15)])
def test_a_bad_one_is_refused_by_name(a, name, value):
    annotations = {symbol(f"x-opt-delivery-{name}"): value}
    with pytest.raises(Refused, match=f"invalid x-opt-delivery-{name}"):
        a.sender("prices/x").offer(annotations=annotations)


def test_every_type_of_id_is_taken_once_across_protocols(a, b, old, name):
    old.queue_declare(name, durable=True, arguments={"x-message-deduplication": True})
    ids = ["text", 7, uuid.uuid4(), b"\xff\x00"]
    for client in [a, b]:
        sender = client.sender(f"/queues/{name}")
        for index, each in enumerate(ids):
            sender.send(index, id=each)
    old.basic_publish("", name, b"again", pika.BasicProperties(message_id="text"))
    assert a.receiver(f"/queues/{name}").drain() == [0, 1, 2, 3]


def test_a_redrive_is_counted_in_an_annotation(cluster, a, queue, name):
    a.sender(queue).send("job", annotations={symbol("x-own"): 1})
    receiver = a.receiver(queue)
    settle(receiver.next(), Delivery.REJECTED)
    a.sync()
    rows = wait_for("its row", lambda: cluster.api(0, "/dead-letters", queue=name)["items"])
    cluster.api(0, "/dead-letters/redrive", {"queue": name, "ids": [rows[0]["id"]]})
    annotations = receiver.next().annotations
    assert (annotations["x-redrive-count"], annotations["x-own"]) == (1, 1)


def test_a_source_filter_replays(archive, connect, topic, name):
    client, before_ms = connect(archive.urls[0]), int(time.time() * 1000) - 1
    client.sender(topic).send("a", "b")
    for index, option in enumerate(
        [since("first"), since("1h", False), since(timestamp(before_ms))]
    ):
        assert connect(archive.urls[1]).receiver(topic, option).drain() == ["a", "b"], index
    assert client.receiver(f"{topic}::{name}", since("first")).filters() == ["first"]
    for address, start in [(topic, "noon"), (f"/queues/{name}", "first")]:
        with pytest.raises(Refused, match="x-replay-from"):
            connect(archive.urls[1]).receiver(address, since(start))


def test_a_durable_subscription_is_the_same_whatever_it_says_of_its_start(archive, connect, topic):
    client = connect(archive.urls[0])
    sender = client.sender(topic)
    sender.send("past")
    receiver = client.receiver(topic, DurableSubscription(), since("first"), name="audit")
    assert receiver.take(1) == ["past"]
    receiver.detach()
    sender.send("while away")
    assert client.receiver(topic, DurableSubscription(), name="audit").drain() == ["while away"]


def test_kept_values_are_marked(archive, connect, topic):
    client = connect(archive.urls[0])
    sender = client.sender(topic)
    for key in "ab":
        sender.send(key, properties={"key": topic + key})
    receiver = client.receiver(topic)
    sender.send("live")
    marks = [receiver.next().annotations.get("x-last-value") for _ in range(3)]
    assert marks == ["kept", "last", None]
