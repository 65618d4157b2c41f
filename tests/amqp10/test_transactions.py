"""Local transactions, with Qpid Proton."""

import re

import pytest
from proton import Described, Terminus, symbol

from proton_tools import Configure, Refused


def test_a_commit_publishes_and_accepts_together(a, b, topic, queue):
    results, watcher = a.sender(topic), b.receiver(topic)
    a.sender(queue).send("job")
    jobs = a.receiver(queue)
    transaction = a.transaction()
    job = jobs.next()
    transaction.accept(job)
    transaction.send(results, "first")
    transaction.send(results, "second")
    results.send("outside")
    assert watcher.take(1) == ["outside"]

    assert transaction.commit() == "committed"
    assert job.delivery.settled
    assert watcher.take(2) == ["first", "second"]
    jobs.close()
    assert b.receiver(queue).drain() == []


@pytest.mark.parametrize("settle_first", [False, True])
def test_a_rollback_publishes_nothing_and_brings_the_message_again(a, topic, queue, settle_first):
    results, watcher = a.sender(topic), a.receiver(topic)
    a.sender(queue).send("job")
    jobs = a.receiver(queue)
    transaction = a.transaction(settle_before_discharge=settle_first)
    transaction.accept(jobs.next())
    transaction.send(results, "undone")
    transaction.abort()
    again = jobs.next()
    assert (again.body, again.delivery_count) == ("job", int(settle_first))
    results.send("later")
    assert watcher.take(1) == ["later"]


def test_a_commit_counts_after_the_receiver_has_closed(a, b, queue):
    a.sender(queue).send("job")
    jobs, transaction = b.receiver(queue), b.transaction(settle_before_discharge=True)
    transaction.accept(jobs.next())
    jobs.close()
    assert transaction.commit() == "committed"
    assert b.receiver(queue).drain() == []


def test_a_closed_connection_rolls_back(a, b, queue):
    sender = a.sender(queue)
    sender.send("job")
    transaction = a.transaction(settle_before_discharge=True)
    transaction.accept(a.receiver(queue).next())
    transaction.send(sender, "undone")
    a.close()
    receiver = b.receiver(queue)
    assert receiver.take(1) == ["job"]
    assert receiver.drain() == []


def test_one_refused_message_fails_the_whole_commit(a, queue):
    relay, transaction = a.sender(None), a.transaction()
    transaction.send(relay, "fine", address=queue)
    transaction.send(relay, "lost", address="/exchanges/missing")
    assert transaction.commit().startswith("amqp:transaction:rollback")
    assert a.receiver(queue).drain() == []


def test_a_full_queue_fails_the_whole_commit(a, old, name):
    old.queue_declare(name, arguments={"x-max-length": 1, "x-overflow": "reject-publish"})
    sender, transaction = a.sender(name), a.transaction()
    sender.send("first")
    transaction.send(sender, "refused")
    assert re.match("amqp:transaction:rollback.*has no room", transaction.commit())
    assert a.receiver(name).drain() == ["first"]


def test_a_distributed_or_unknown_transaction_is_refused(a):
    coordinator = a.sender(
        None, Configure(lambda link: setattr(link.target, "type", Terminus.COORDINATOR))
    )
    with pytest.raises(Refused, match="not-implemented: only local transactions"):
        coordinator.offer(Described(symbol("amqp:declare:list"), [b"a global id"]))
    with pytest.raises(Refused, match="transaction:unknown-id"):
        coordinator.offer(Described(symbol("amqp:discharge:list"), [b"none", False]))


def test_a_message_in_a_transaction_that_is_over_is_refused(a, queue):
    sender, transaction = a.sender(queue), a.transaction()
    transaction.abort()
    with pytest.raises(Refused, match="transaction:unknown-id"):
        transaction.send(sender, "late")
    assert a.receiver(queue).drain() == []


def test_two_sessions_take_part_in_one_transaction(a, queue):
    session = a.connection.session()
    session.open()
    senders, transaction = [a.sender(queue), a.sender(queue, session=session)], a.transaction()
    for number, sender in enumerate(senders):
        transaction.send(sender, number)
    assert transaction.commit() == "committed"
    assert a.receiver(queue).drain() == [0, 1]
