"""Addresses, credit, outcomes and large messages, with Qpid Proton."""

import os
import time

import pytest
from proton import Delivery, Endpoint, Message, Timeout
from proton.reactor import AtMostOnce, Selector

from harness import wait_for
from proton_tools import Configure, Refused, capabilities, settle


def test_each_subscriber_gets_what_its_pattern_matches_through_any_shard(a, b, topic):
    everything, euros = a.receiver(f"{topic}.#"), b.receiver(f"{topic}.eur.*")
    whole_address = b.receiver("prices", Selector(f"JMSCorrelationID = '{topic}'"))
    a.sender(f"{topic}.usd.jpy").send(1, correlation_id=topic)
    a.sender("prices").send(
        2, correlation_id=topic, subject=topic.removeprefix("prices/") + ".eur.usd"
    )
    assert everything.take(2) == whole_address.take(2) == [1, 2]
    assert euros.next().annotations["x-routing-key"].endswith(".eur.usd")


def test_more_messages_than_one_grant_of_credit_arrive_in_order(a, b, topic):
    receiver = b.receiver(topic, credit=4500)
    a.sender(topic).send(*range(4500))
    assert receiver.take(4500) == list(range(4500))


def test_rabbitmqs_addresses_work_and_release_what_nobody_gets(a, b, old, name, queue):
    old.queue_bind(name, "amq.direct", f"{name}/ü")
    a.sender(f"/exchanges/amq.direct/{name}%2F%C3%BC").send(1)
    a.sender(queue).send(2)
    a.sender(name).send(3)
    assert b.receiver(queue).take(3) == [1, 2, 3]

    assert a.sender(f"/exchanges/amq.topic/{name}.x").offer() == Delivery.RELEASED
    assert a.sender(f"prices/{name}").offer() == Delivery.ACCEPTED
    wildcard = b.receiver(f"/topic/{name}.*")
    a.sender(f"/exchange/amq.topic/{name}.x").send(4)
    assert wildcard.take(1) == [4]


def test_a_jms_queue_is_made_on_first_use(a, b, name):
    a.sender(name, capabilities("queue")).send(1)
    assert b.receiver(name, capabilities("queue")).take(1) == [1]


@pytest.mark.parametrize(
    ("address", "error"),
    [
        ("pirces", "amqp:not-found: there is no queue 'pirces'.*'prices'"),
        ("/queues/missing", "amqp:not-found"),
        ("/exchanges/missing/key", "amqp:not-found.*missing"),
        ("/nowhere", "amqp:invalid-field.*/queues/QUEUE"),
    ],
)
def test_a_bad_address_refuses_the_link_and_spares_the_connection(a, address, error):
    for attach in (a.sender, a.receiver):
        with pytest.raises(Refused, match=error):
            attach(address)
    a.sync()


def test_the_anonymous_relay_answers_a_dynamic_address(a, b, topic):
    requests, replies = b.receiver(topic), a.receiver(None, dynamic=True)
    reply_to = replies.link.remote_source.address
    assert "ANONYMOUS-RELAY" in list(a.connection.remote_offered_capabilities)
    a.sender(None).send("ping", address=topic, reply_to=reply_to)
    relay = b.sender(None)
    relay.send("pong", address=requests.next().reply_to)
    assert replies.take(1) == ["pong"]

    replies.close()
    wait_for("the queue to go", lambda: relay.offer(address=reply_to) == Delivery.RELEASED)
    with pytest.raises(Refused, match="needs a 'to'"):
        relay.send("lost")


def test_a_link_gets_no_more_than_its_credit_and_keeps_nothing_from_others(a, b, queue):
    idle, slow = a.receiver(queue, credit=0), b.receiver(queue, credit=2)
    a.sender(queue).send(*range(10))
    assert slow.take(2) == [0, 1]
    eager = a.receiver(queue)
    assert eager.take(8) == list(range(2, 10))
    b.sync()
    assert not idle.inbox and not slow.inbox


def test_drain_gives_what_there_is_and_then_gives_up_the_credit(a, b, queue):
    sender = a.sender(queue)
    receivers = [client.receiver(queue, credit=0) for client in (a, b)]
    for receiver, other in (receivers, receivers[::-1]):
        assert receiver.drain(5) == []
        sender.send(1, 2, 3)
        assert receiver.drain(2) == [1, 2]
        assert receiver.drain(5) == [3]
        sender.send(4)
        assert other.drain(5) == [4]


def test_drain_gives_all_of_a_long_queue(a, b, queue):
    a.sender(queue).send(*range(2500))
    assert b.receiver(queue, credit=0).drain(3000) == list(range(2500))


def test_a_drain_waits_for_a_message_that_is_read_from_the_disk(start_cluster, connect, channel_to):
    cluster = start_cluster({"shards": 2, "resources": {"limits": {"memory": "64Mi"}}})
    channel = channel_to(cluster.urls[0])
    channel.queue_declare("old", durable=True)
    for _ in range(20):
        channel.basic_publish("", "old", bytes(500_000))
    receiver = connect(cluster.urls[1]).receiver("/queues/old", credit=0)
    assert [len(receiver.drain(1)) for _ in range(20)] == [1] * 20


def test_large_messages_on_a_small_volume_wait_for_room(start_cluster, connect, channel_to):
    cluster = start_cluster({"storage": {"size": "64Mi"}})
    channel_to(cluster.urls[0]).queue_declare("work", durable=True)
    client, body = connect(cluster.urls[0]), bytes(16 << 20)
    sender, receiver = client.sender("/queues/work"), client.receiver("/queues/work")
    sender.send(body, body)
    held = [receiver.next(), receiver.next()]
    third = sender.link.send(Message(body))

    client.wait("the third to be sent", lambda: not third.pending)
    assert cluster.subscription("work")["backlog"] == 2 and not third.remote_state
    for message in held:
        settle(message)
    assert sender.outcome(third) == Delivery.ACCEPTED


def test_credit_that_is_taken_back_frees_the_queue(a, b, queue):
    stopped = b.receiver(queue, credit=10)
    b.sync()
    stopped.link.flow(-10)
    b.sync()
    a.sender(queue).send(1, 2)
    assert sorted(a.receiver(queue).take(2)) == [1, 2]


def test_the_four_outcomes(a, b, cluster, name, queue):
    sender, receiver = a.sender(queue), b.receiver(queue)
    sender.send("poison")
    first = settle(receiver.next(), Delivery.RELEASED)
    second = settle(receiver.next(), Delivery.MODIFIED, failed=True)
    third = settle(receiver.next(), Delivery.REJECTED)
    history = [(m.first_acquirer, m.delivery_count) for m in (first, second, third)]
    assert history == [(True, 0), (False, 0), (False, 1)]

    sender.send("good", "unwanted")
    settle(receiver.next())
    settle(receiver.next(), Delivery.MODIFIED, undeliverable=True)
    receiver.close()
    assert a.receiver(queue).drain() == []

    def dead_letters():
        rows = cluster.ask("dead-letters", "list", "--queue", name)
        return len(rows) == 2 and rows

    assert [row["reason"] for row in wait_for("the dead letters", dead_letters)] == ["rejected"] * 2


def test_a_receiver_that_always_releases_is_slowed_and_fails_nothing(a, b, queue):
    a.sender(queue).send("unwanted")
    receiver, started = b.receiver(queue), time.monotonic()
    for _ in range(6):
        settle(receiver.next(), Delivery.RELEASED)
    assert receiver.next().delivery_count == 0
    assert time.monotonic() - started > 0.1 + 0.2 + 0.4


def test_what_a_link_leaves_unsettled_comes_again_and_what_was_presettled_does_not(a, b, queue):
    a.sender(queue).send(*range(5))
    receiver = b.receiver(queue)
    messages = [receiver.next() for _ in range(5)]
    settle(messages[1])
    settle(messages[3])
    receiver.close()
    once = b.receiver(queue, AtMostOnce())
    assert [once.next().body for _ in range(3)] == [0, 2, 4]
    once.close()
    assert a.receiver(queue).drain() == []


def test_a_receiver_may_leave_the_settling_to_the_broker(a, queue):
    a.sender(queue).send(1)
    receiver = a.receiver(queue)
    delivery = receiver.next().delivery
    delivery.update(Delivery.ACCEPTED)
    receiver.wait("the broker to settle", lambda: delivery.settled)


def test_presettled_messages_outlive_a_sender_that_closes_at_once(a, b, queue):
    sender = a.sender(queue, AtMostOnce())
    sender.wait("credit", lambda: sender.link.credit)
    for number in range(100):
        sender.link.send(Message(number))
    a.close()
    assert b.receiver(queue).take(100) == list(range(100))


def test_large_messages_cross_small_frames_and_a_small_session_window(a, connect, cluster, topic):
    small = connect(cluster.urls[1], max_frame_size=1024)
    receiver = small.receiver(topic)
    bodies = [os.urandom(size) for size in (3 << 20, 0, 900, 1000, 70_000)]
    a.sender(topic).send(*bodies)
    assert receiver.take(5) == bodies

    session = small.connection.session()
    session.incoming_capacity = 8 * 1024
    session.open()
    narrow = small.receiver(topic, session=session)
    bodies = [os.urandom(2500) for _ in range(40)]
    small.sender(topic).send(*bodies)
    assert narrow.take(40) == bodies


def test_an_aborted_message_leaves_no_trace(a, queue):
    sender = a.sender(queue)
    sender.wait("credit", lambda: sender.link.credit)
    delivery = sender.link.delivery("half")
    sender.link.stream(Message(b"x" * 1000).encode()[:500])
    a.sync()
    delivery.abort()
    sender.send("whole")
    assert a.receiver(queue).drain() == ["whole"]


def test_a_receiver_that_cannot_take_a_message_leaves_it_in_the_queue(a, queue):
    a.sender(queue).send("x" * 2000)
    small = a.receiver(queue, Configure(lambda link: setattr(link, "max_message_size", 1000)))
    with pytest.raises(Refused, match="message-size-exceeded"):
        small.next()
    assert a.receiver(queue).take(1) == ["x" * 2000]


def test_a_full_queue_rejects_and_a_deleted_one_detaches(a, b, old, name):
    old.queue_declare(name, arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    sender = a.sender(name)
    sender.send(1)
    with pytest.raises(Refused, match="resource-limit-exceeded"):
        sender.send(2)
    receiver = b.receiver(name)
    assert receiver.take(1) == [1]
    old.queue_delete(name)
    with pytest.raises(Refused, match="resource-deleted"):
        receiver.next()


def test_heartbeats_keep_an_impatient_client(connect, cluster):
    client = connect(cluster.urls[0], heartbeat=4)
    transport, start = client.connection.transport, time.monotonic()
    before = transport.frames_input
    client.container.timeout = 0.1
    client.blocking.wait(lambda: transport.frames_input >= before + 2, timeout=60)
    assert time.monotonic() - start > 0.9, "they are paced"
    assert transport.remote_idle_timeout == 60


@pytest.mark.parametrize("ending", ["link", "session", "connection"])
def test_a_close_is_answered_once_the_queues_home_has_the_messages_back(
    cluster, a, b, queue, ending
):
    sender = a.sender(queue)
    sender.send("held")
    leaver = b.receiver(queue)
    assert leaver.next().body == "held"
    standby = a.receiver(queue)
    endpoint = leaver.link if ending == "link" else getattr(leaver.link, ending)
    # Or Proton's blocking wrapper stops waiting once it has sent the connection's close.
    b.blocking.closing = ending == "connection"

    def is_closed():
        return endpoint.state & Endpoint.REMOTE_CLOSED

    with cluster.paused(2), pytest.raises(Timeout):
        endpoint.close()
        b.blocking.wait(is_closed, timeout=0.2)
    b.wait("the close", is_closed)
    sender.send("later")
    assert standby.take(2) == ["held", "later"]


def test_a_receiver_that_keeps_a_message_too_long_loses_its_link(a, b, old, name):
    old.queue_declare(name, durable=True, arguments={"x-consumer-timeout": 1000})
    a.sender(f"/queues/{name}").send("job")
    slow = a.receiver(f"/queues/{name}")
    slow.next()
    with pytest.raises(Refused, match="timed out after 1000 ms"):
        slow.next()
    assert b.receiver(f"/queues/{name}").take(1) == ["job"]
