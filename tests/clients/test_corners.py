"""Unusual requests, which random sequences would not make. RabbitMQ's answers are the reference."""

import contextlib
import copy

import pytest
from pamqp.commands import Basic, Confirm, Exchange, Queue, Tx

from lockstep import Client, describe

pytestmark = pytest.mark.differs
# Stands for a name of the test's own.
N = "NAME"
REPLY_TO = "amq.rabbitmq.reply-to"
GET = Basic.Get(0, N)


def queue(durable=True, exclusive=False, auto_delete=False, **arguments):
    arguments = {"x-" + name.replace("_", "-"): value for name, value in arguments.items()}
    return Queue.Declare(0, N, False, durable, exclusive, auto_delete, arguments=arguments)


def exchange(kind="direct", **options):
    return Exchange.Declare(0, N, kind, **options)


def message(exchange="", key=N, mandatory=True, **properties):
    return exchange, key, Basic.Properties(**properties), mandatory


CASES = {
    "default exchange": [
        Exchange.Declare(0, "", passive=True),
        Exchange.Declare(0, "", durable=True),
        Exchange.Delete(0, ""),
        Exchange.Bind(0, "", "amq.direct"),
        Exchange.Bind(0, "amq.direct", ""),
        queue(),
        Queue.Unbind(0, N, "", N),
    ],
    "predeclared exchanges": [
        Exchange.Declare(0, "amq.direct", "topic", durable=True),
        Exchange.Declare(0, "amq.direct", "direct", durable=False),
        Exchange.Declare(0, "amq.direct", "bogus", passive=True),
        Exchange.Declare(0, "amq.missing", passive=True),
        Exchange.Delete(0, "amq.missing"),
    ],
    "exchange redeclared": [
        exchange(arguments={"alternate-exchange": 1}),
        exchange(""),
        exchange(arguments={"alternate-exchange": "a"}),
        exchange(arguments={"alternate-exchange": "a", "other": 1}),
        exchange(arguments={"alternate-exchange": "b"}),
        exchange(),
        exchange("bogus"),
        message(N),
    ],
    "missing ends of a binding": [
        Queue.Bind(0, N, N),
        Queue.Bind(0, N, "amq.direct"),
        Exchange.Bind(0, N, "amq.direct"),
        Exchange.Bind(0, "amq.direct", N),
        Exchange.Unbind(0, N, N),
        queue(),
        Queue.Unbind(0, N, N),
    ],
    "an exchange bound to itself": [
        exchange("fanout", auto_delete=True),
        Exchange.Bind(0, N, N),
        message(N),
        Exchange.Unbind(0, N, N),
        exchange(passive=True),
    ],
    "no last queue": [
        Queue.Declare(passive=True),
        Queue.Bind(exchange="amq.direct"),
        Queue.Purge(),
        Queue.Delete(),
        Basic.Get(),
        Basic.Consume(),
    ],
    "the last queue": [
        queue(),
        Queue.Bind(exchange="amq.direct"),
        message("amq.direct"),
        Queue.Unbind(exchange="amq.direct"),
        message("amq.direct"),
        # On RabbitMQ a delete can overtake a publish, so the queue is emptied first.
        Basic.Get(no_ack=True),
        Queue.Delete(),
        Queue.Purge(),
    ],
    "bindings differ by arguments": [
        queue(),
        Queue.Bind(0, N, "amq.direct", N, arguments={"a": 1, "x-match": "bogus"}),
        Queue.Unbind(0, N, "amq.direct", N),
        message("amq.direct"),
    ],
    "headers": [
        queue(),
        exchange("headers"),
        Queue.Bind(0, N, N, arguments={"x-match": 1}),
        Queue.Bind(0, N, N, arguments={"present": None}),
        Queue.Bind(0, N, N, arguments={"table": {"a": [1]}}),
        Queue.Bind(0, N, N, arguments={"number": 1}),
        message(N, headers={"present": 5}),
        message(N, headers={"table": {"a": [1]}}),
        message(N, headers={"table": {"a": [2]}}),
        message(N, headers={"number": True}),
        message(N, headers={"number": 1.0}),
    ],
    "exclusive redeclared": [
        queue(exclusive=True),
        queue(),
        queue(exclusive=True, durable=False),
        queue(exclusive=True, auto_delete=True),
    ],
    "shared redeclared": [queue(), queue(exclusive=True), queue(auto_delete=True)],
    "defaults spelt out": [
        queue(),
        queue(overflow="drop-head"),
        queue(single_active_consumer=False),
        queue(queue_mode="default"),
        queue(queue_mode="lazy"),
        queue(queue_type="quorum"),
        queue(max_priority=0),
    ],
    "bad arguments": [
        queue(queue_type="bogus"),
        queue(queue_type=1),
        queue(queue_mode="bogus"),
        queue(message_ttl=2**62),
        queue(expires=2**62),
        queue(max_length="1"),
        queue(max_priority=-1),
        queue(max_priority="5"),
        queue(message_ttl=None),
        queue(dead_letter_exchange=None),
    ],
    "quorum flags": [
        queue(durable=False, queue_type="quorum"),
        queue(exclusive=True, queue_type="quorum"),
        queue(auto_delete=True, queue_type="quorum"),
    ],
    "harmless arguments": [
        queue(queue_leader_locator="balanced", ha_policy="all"),
        Basic.Consume(0, N, "tag", True, arguments={"x-cancel-on-ha-failover": True, "own": 1}),
        message(),
    ],
    "no room at all": [queue(max_length=0), message(), GET],
    "no room, though a consumer waits": [
        queue(max_length=0, overflow="reject-publish"),
        Basic.Consume(0, N, "auto", no_ack=True),
        Tx.Select(),
        message(),
        Tx.Commit(),
    ],
    "tag zero": [Basic.Ack(0, True), Basic.Nack(0, True), Basic.Ack(0), Basic.Reject(0)],
    "tags that are not unacked": [
        queue(),
        *[message()] * 3,
        Basic.Get(0, N, no_ack=True),
        Basic.Ack(1),
        GET,
        Basic.Ack(2, True),
        GET,
        Basic.Recover(True),
        Basic.Ack(1),
    ],
    "a queue deleted under its messages": [
        queue(),
        *[message()] * 2,
        GET,
        Queue.Delete(0, N, if_empty=True),
        GET,
        GET,
        Queue.Delete(0, N, if_empty=True),
        queue(),
        Basic.Nack(1),
        Basic.Ack(2),
        GET,
    ],
    "get beside an exclusive consumer": [queue(), Basic.Consume(0, N, "t", exclusive=True), GET],
    "selected twice": [Confirm.Select(), Confirm.Select(), Tx.Rollback(), Tx.Select(), Tx.Select()],
    "errors in a transaction": [
        Tx.Select(),
        message(N),
        Tx.Select(),
        Basic.Ack(1),
        Tx.Select(),
        Tx.Commit(),
    ],
    "a transaction is routed as it was published": [
        queue(),
        exchange(),
        Tx.Select(),
        Queue.Bind(0, N, N, N),
        message(N),
        Tx.Commit(),
        GET,
    ],
    "odd properties": [
        queue(),
        message(headers={"CC": [1, N], "BCC": []}),
        message(headers={"CC": None}),
        message(headers={"BCC": "text"}),
        message(expiration="0600000"),
        message(expiration="+600000"),
        message(expiration=" 600000"),
        message(expiration="9" * 30),
        GET,
    ],
    "the reply-to pseudo-queue": [
        Queue.Declare(0, REPLY_TO, passive=True),
        Basic.Get(0, REPLY_TO),
        Queue.Bind(0, REPLY_TO, "amq.direct"),
        Queue.Delete(0, REPLY_TO),
        message(key=REPLY_TO + ".gone"),
        Basic.Consume(0, REPLY_TO, "auto", no_ack=True),
        Basic.Cancel("auto"),
        message(reply_to=REPLY_TO),
    ],
}


def play(url, name, steps):
    client, answers = Client(url), []
    with contextlib.closing(client.wire):
        for step in steps:
            if isinstance(step, tuple):
                exchange, key, properties, mandatory = step
                names = (text.replace(N, name) for text in (exchange, key))
                client.wire.publish(*names, b"m", properties, mandatory=mandatory)
                answer = client.flush()
            else:
                method = copy.copy(step)
                for field in (field for field, value in step if value == N):
                    setattr(method, field, name)
                client.wire.send(method)
                answer = client.reply() if method.synchronous else client.flush()
            answers.append((describe(answer), len(client.heard[""])))
    return answers


@pytest.mark.parametrize("case", CASES)
def test_topicmesh_answers_as_rabbitmq_does(urls, rabbitmq_url, name, case):
    ours, theirs = (play(url, name, CASES[case]) for url in (urls[0], rabbitmq_url))
    differences = [
        (index, mine, reference)
        for index, (mine, reference) in enumerate(zip(ours, theirs, strict=True))
        if mine != reference
    ]
    assert differences == []
