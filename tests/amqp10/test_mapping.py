"""What a message looks like to its own protocol and to the other, and what its fields drive."""

import datetime
import uuid

import pika
import pytest
from proton import Delivery, Message, byte, int32, short, symbol, timestamp, ulong
from proton.reactor import DurableSubscription

from harness import wait_for
from proton_tools import Refused, settle

FIELDS = {
    "id": uuid.UUID(int=7),
    "correlation_id": ulong(42),
    "user_id": b"guest",
    "subject": "quote",
    "reply_to": "/queues/my%20replies",
    "content_type": "text/plain",
    "content_encoding": "identity",
    "creation_time": 1_700_000_000.5,
    "priority": 7,
    "ttl": 600,
    "group_id": "job",
    "group_sequence": 3,
}


def receive(channel, queue):
    _, properties, body = next(channel.consume(queue, auto_ack=True))
    return properties, body


def test_between_1_0_clients_nothing_is_converted(a, b, topic):
    fields = {
        **FIELDS,
        "address": "anywhere",
        "reply_to_group_id": "replies",
        "properties": {"tiny": byte(-1), "id": uuid.UUID(int=1), "when": timestamp(1500)},
    }
    body = {"nested": [short(1), symbol("s"), None]}
    receiver = b.receiver(topic)
    a.sender(topic).send(body, annotations={"x-opt-a": 1}, instructions={"x-hop": 1}, **fields)
    message = receiver.next()
    assert {name: getattr(message, name) for name in fields} == fields
    assert repr(message.body) == repr(body)
    assert type(message.properties["tiny"]) is byte
    assert (message.annotations["x-opt-a"], message.instructions) == (1, None)


def test_a_1_0_message_reaches_0_9_1(a, old, name, queue):
    application = {"n": int32(-5), "big": ulong(2**63), "when": timestamp(1500), "ok": True}
    annotations = {"x-list": [1, {"k": "v"}], "x-basic-app-id": "feed"}
    a.sender(queue).send("héllo", properties=application, annotations=annotations, **FIELDS)
    properties, body = receive(old, name)
    assert body == "héllo".encode()
    assert properties.headers.pop("when").replace(tzinfo=None) == datetime.datetime(
        1970, 1, 1, 0, 0, 1
    )
    assert vars(properties) == vars(
        pika.BasicProperties(
            message_id="00000000-0000-0000-0000-000000000007",
            correlation_id="42",
            user_id="guest",
            type="quote",
            reply_to="my replies",
            content_type="text/plain",
            content_encoding="identity",
            timestamp=1_700_000_000,
            priority=7,
            expiration="600000",
            delivery_mode=2,
            app_id="feed",
            headers={
                "n": -5,
                "big": str(2**63),
                "ok": True,
                "x-list": [1, {"k": "v"}],
                "JMSXGroupID": "job",
                "JMSXGroupSeq": 3,
            },
        )
    )


def test_a_0_9_1_message_reaches_1_0(b, old, name, queue):
    headers = {"n": 5, "x-a": "b", "table": {"k": [1]}, "JMSXGroupID": "job", "JMSXGroupSeq": 3}
    properties = pika.BasicProperties(
        message_id="m",
        correlation_id="c",
        user_id="guest",
        type="quote",
        reply_to="my replies",
        content_type="text/plain",
        content_encoding="identity",
        timestamp=1_700_000_000,
        priority=7,
        expiration="600000",
        delivery_mode=2,
        app_id="feed",
        headers=headers,
    )
    old.basic_publish("", name, b"\xff" * 200_000, properties)
    message = b.receiver(queue).next()
    expected = {**FIELDS, "id": "m", "correlation_id": "c", "creation_time": 1_700_000_000}
    assert {field: getattr(message, field) for field in FIELDS} == expected
    assert (message.body, message.inferred) == (b"\xff" * 200_000, True)
    assert (message.durable, message.properties) == (True, {"n": 5})
    assert message.annotations == {
        "x-a": "b",
        "x-basic-header-table": {"k": [1]},
        "x-basic-app-id": "feed",
        "x-exchange": "",
        "x-routing-key": name,
    }


def test_a_structured_body_survives_a_0_9_1_relay(a, old, name, topic, queue):
    receiver = a.receiver(topic)
    a.sender(queue).send({"eur": [1.08, None]}, id=b"\x00binary")
    properties, body = receive(old, name)
    assert (properties.type, properties.headers) == ("amqp-1.0", {"x-message-id": b"\x00binary"})
    old.basic_publish("prices", name, body, properties)
    assert receiver.take(1) == [{"eur": [1.08, None]}]


def test_requests_and_replies_cross_the_protocols(a, old, name, topic, queue):
    replies = a.receiver(None, dynamic=True)
    a.sender(queue).send(b"ping", reply_to=replies.link.remote_source.address)
    old.basic_publish("", receive(old, name)[0].reply_to, b"pong", mandatory=True)
    assert replies.next().body == b"pong"

    requests, caller = a.receiver(topic), old.connection.channel()
    answers = []
    caller.basic_consume("amq.rabbitmq.reply-to", lambda *it: answers.append(it[3]), auto_ack=True)
    caller.basic_publish(
        "prices", name, b"", pika.BasicProperties(reply_to="amq.rabbitmq.reply-to")
    )
    a.sender(requests.next().reply_to).send(b"answer")
    while not answers:
        old.connection.process_data_events(1)
    assert answers == [b"answer"]


def test_group_id_and_sequence_make_whole_groups_with_0_9_1_pieces(a, b, old, name):
    old.queue_declare(name, durable=True, arguments={"x-group-mode": "complete"})
    sender, receiver = a.sender(name), b.receiver(name, credit=1)
    sender.send(b"3", group_id="g", group_sequence=3, properties={"x-group-last": True})
    sender.send(b"1", group_id="g", group_sequence=1)
    assert receiver.drain() == []
    headers = {"JMSXGroupID": "g", "JMSXGroupSeq": 2}
    old.basic_publish("", name, b"2", pika.BasicProperties(headers=headers))
    for sequence in (1, 2, 3):
        receiver.link.flow(1)
        message = settle(receiver.next())
        assert (message.group_id, message.group_sequence) == ("g", sequence)
    receiver.close()
    assert a.receiver(name).drain() == []


def test_a_group_stays_with_one_link(a, b, queue):
    receivers = [client.receiver(queue) for client in (a, b)]
    b.sync()
    sender = a.sender(queue)
    for _ in range(5):
        for group in "wxyz":
            sender.send(group, group_id=group)
    first, second = (receiver.drain() for receiver in receivers)
    assert len(first + second) == 20 and not set(first) & set(second)


def test_rejected_and_expired_messages_go_to_a_dead_letter_exchange(a, old, name, queue):
    arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": name}
    old.queue_declare(f"{name}-work", durable=True, arguments=arguments)
    sender, dead = a.sender(f"{name}-work"), a.receiver(queue, credit=1)
    sender.send({"job": 1}, ttl=0.001, properties={"k": "v"})
    message = settle(dead.next())
    assert (message.body, message.properties, message.ttl) == ({"job": 1}, {"k": "v"}, 0)
    assert message.annotations["x-death"][0]["reason"] == "expired"

    sender.send(b"bad")
    settle(a.receiver(f"{name}-work").next(), Delivery.REJECTED)
    a.sync()
    properties, body = receive(old, name)
    assert (body, properties.headers["x-first-death-reason"]) == (b"bad", "rejected")


def test_application_properties_drive_last_values(start_cluster, connect):
    cluster = start_cluster({"shards": 1, "lastValue": {}})
    client = connect(cluster.urls[0])
    sender = client.sender("prices")
    for key, price in [("eur", 1), ("jpy", 2), ("eur", 3), ("gbp", 4)]:
        sender.send(price, properties={"LVCacheKey": key})
    sender.send(0, properties={"LVCacheKey": "gbp", "IsLVCache": False})
    with pytest.raises(Refused, match="LVCacheKey"):
        sender.send(5)
    with pytest.raises(Refused, match="allowDurable"):
        client.receiver("prices", DurableSubscription())
    wait_for("the refused subscription to go", lambda: not cluster.ask("subscriptions", "list"))
    receiver = client.receiver("prices")
    sender.send(6, properties={"LVCacheKey": "chf"})
    assert receiver.take(3) == [2, 3, 6]
    assert "eur" in cluster.run("last-values", "list").stdout


def test_a_malformed_or_forged_message_is_rejected_and_the_link_goes_on(a, queue):
    sender = a.sender(queue)
    delivery = sender.link.delivery("raw")
    sender.link.stream(Message("cut short").encode()[:-1])
    sender.link.advance()
    with pytest.raises(Refused, match="decode-error"):
        sender.outcome(delivery)
    with pytest.raises(Refused, match="unauthorized-access.*user-id"):
        sender.send("forged", user_id=b"admin")
    sender.send("fine")
    assert a.receiver(queue).drain() == ["fine"]
