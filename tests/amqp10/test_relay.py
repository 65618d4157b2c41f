"""The anonymous relay as a `JMSContext` uses it, and messages that a commit must not go without."""

import pytest
from proton import Delivery, Message, byte, symbol
from proton.reactor import AtMostOnce

from pika_tools import drain, exists
from proton_tools import Refused

JMS_QUEUE = {symbol("x-opt-jms-dest"): byte(0)}
MODES = pytest.mark.parametrize("options", [[], [AtMostOnce()]], ids=["unsettled", "settled"])


def send_unheeded(transaction, sender, body, **fields):
    """Qpid JMS waits for the commit alone."""
    transaction.proton.send(sender.link, Message(body, **fields))


@MODES
@pytest.mark.parametrize("size", [1, 300_000], ids=["one frame", "several"])
def test_a_transacted_send_makes_its_queue(a, old, name, options, size):
    relay, transaction = a.sender(None, *options), a.transaction()
    bodies = [letter * size for letter in "abc"]
    for body in bodies:
        for queue in (name, f"{name}.2"):
            send_unheeded(transaction, relay, body, address=queue, annotations=JMS_QUEUE)
    # Proton takes turns among its links, so the commit could overtake a long message.
    a.wait("the messages to leave", lambda: not relay.link.queued)
    assert transaction.commit() == "committed"
    assert drain(old, name) == drain(old, f"{name}.2") == bodies
    old.queue_declare(name, durable=True)


def test_a_plain_send_makes_its_queue(a, old, name):
    relay = a.sender(None)
    relay.send("a", "b", address=name, annotations=JMS_QUEUE)
    relay.send("c", address=f"/queue/{name}.2")
    assert (drain(old, name), drain(old, f"{name}.2")) == (["a", "b"], ["c"])
    assert relay.offer("d", address=f"/queues/{name}.3") == Delivery.RELEASED
    assert not exists(old, f"{name}.3")


def test_a_queue_that_cannot_be_made_fails_the_commit_and_not_the_link(start_cluster, connect):
    client = connect(start_cluster({"shards": 1, "limits": {"maxQueues": 1}}).urls[0])
    relay, transaction = client.sender(None), client.transaction()
    transaction.send(relay, "undone", address="first", annotations=JMS_QUEUE)
    send_unheeded(transaction, relay, "refused", address="second", annotations=JMS_QUEUE)
    assert "limits.maxQueues" in transaction.commit()
    with pytest.raises(Refused, match="limits.maxQueues"):
        relay.offer("refused", address="second", annotations=JMS_QUEUE)
    relay.send("fine", address="first", annotations=JMS_QUEUE)
    assert client.receiver("first").drain() == ["fine"]


@MODES
def test_a_queue_that_may_not_be_made_fails_the_commit(a, old, queue, name, options):
    relay, transaction = a.sender(None, *options), a.transaction()
    send_unheeded(transaction, relay, "undone", address=queue)
    send_unheeded(transaction, relay, "lost", address=f"{queue}.missing")
    a.wait("the messages to leave", lambda: not relay.link.queued)
    assert f"no queue '{name}.missing'" in transaction.commit()
    assert drain(old, name) == []


@pytest.mark.parametrize("deleted", ["before the send", "after it"])
def test_a_deleted_queue_fails_the_commit(a, old, queue, name, deleted):
    sender, transaction = a.sender(queue), a.transaction()
    if deleted == "before the send":
        old.queue_delete(name)
    transaction.send(sender, "lost")
    old.queue_delete(name)
    assert f"no queue '{name}'" in transaction.commit()


def test_a_reply_to_a_caller_who_has_left_commits(a, b):
    replies = b.receiver(None, dynamic=True)
    address = replies.link.remote_source.address
    replies.close()
    transaction = a.transaction()
    transaction.send(a.sender(None), "too late", address=address)
    assert transaction.commit() == "committed"


def test_a_message_that_ends_its_link_fails_the_commit(start_cluster, connect):
    client = connect(start_cluster({"shards": 1, "limits": {"maxMessageSize": "64Ki"}}).urls[0])
    sender, transaction = client.sender("/queue/jobs"), client.transaction()
    transaction.send(sender, "undone")
    with pytest.raises(Refused, match="message-size-exceeded"):
        transaction.send(sender, "x" * 400_000)
    assert "message-size-exceeded" in transaction.commit()
    assert client.receiver("jobs").drain() == []
