"""Seeded random operations, played against three shards and against RabbitMQ.

Every reply, reply code, delivery and count must be equal. The sequences avoid the differences in
docs/compatibility.md, and what RabbitMQ itself leaves to chance: timers, equal consumers of one
queue, and two ways into one queue at once. `SEEDS=0:500` plays more.
"""

import contextlib
import os
import random

import pytest
from pamqp.commands import Basic, Channel, Confirm, Exchange, Queue, Tx

from lockstep import Broker, converge, describe

pytestmark = pytest.mark.differs
SEEDS = range(*map(int, os.environ.get("SEEDS", "0:8").split(":")))
STEPS = 120
KEYS = ["", "a", "b", "a.b", "a.b.c"]
PATTERNS = [*KEYS, "#", "#", "*", "a.*", "a.#", "#.c"]
HEADERS = [{}, {"p": 1}, {"p": 2, "q": "x"}, {"p": 1, "q": "x"}]
MATCHES = [{}, {}, {"p": 1}, {"x-match": "any", "p": 2, "q": "x"}, {"x-match": "all", "q": "x"}]


class Game:
    """Each method in `WEIGHTS` makes one random move, with the connection `self.index`."""

    WEIGHTS = {
        "declare_queue": 8,
        "delete_queue": 2,
        "purge": 1,
        "inspect": 3,
        "declare_exchange": 4,
        "delete_exchange": 1,
        "bind": 10,
        "bind_exchanges": 3,
        "publish": 35,
        "get": 8,
        "consume": 5,
        "cancel": 2,
        "settle": 16,
        "recover": 1,
        "end_transaction": 1,
        "reopen": 1,
        "reconnect": 1,
    }

    def __init__(self, seed, prefix, ours, theirs):
        self.rng = random.Random(seed)
        self.ours, self.theirs = ours, theirs
        self.queue_names = [f"{prefix}-q{number}" for number in range(4)]
        self.exchange_names = [f"{prefix}-x{number}" for number in range(3)]
        self.dead = f"{prefix}-dead"
        # By name, the latest declaration that was tried, and the latest that was accepted.
        self.declarations, self.accepted = {}, {}
        self.bindings = {Queue: [], Exchange: []}
        self.consumer_tags = [["unknown"] for _ in range(3)]
        # The queues that exist, each with a connection that may look at it.
        self.queues = {}
        # Of each connection's channel: "plain", "confirm" or "tx".
        self.modes = ["plain"] * 3
        # A deliberate difference: RabbitMQ trims a queue before it offers what was requeued. So in
        # one game, the queues that drop their heads have either consumers or unacked messages.
        self.consumes_trimmed = self.chance(0.5)
        # The queues that may have dead letters.
        self.rejecting = set()
        self.index = self.step = 0

    def play(self):
        self.call(Queue.Declare(queue=self.dead))
        self.queues[self.dead] = 0
        opening = ["declare_exchange", "declare_queue", "bind"] * 5
        moves = self.rng.choices(list(self.WEIGHTS), list(self.WEIGHTS.values()), k=STEPS)
        for self.step, move in enumerate(opening + moves):
            self.index = self.rng.randrange(3)
            getattr(self, move)()
            counts = converge(self.ours, self.theirs, self.queues)
            self.queues = {q: i for q, i in self.queues.items() if counts[q][0] != "Channel.Close"}
        for queue, index in self.queues.items():
            self.index = index
            while self.both(f"drain {queue}", lambda c, q=queue: c.get(q, True)) == "Basic.GetOk":
                pass

    def both(self, what, act):
        """Does it on both brokers, and gives the name of their equal answers."""
        ours, theirs = (act(broker.clients[self.index]) for broker in (self.ours, self.theirs))
        print(f"{self.step}: connection {self.index}: {what} -> {describe(theirs)}")
        assert describe(ours) == describe(theirs), getattr(ours, "reply_text", "")
        if theirs.name in ("Channel.Close", "Channel.CloseOk"):
            self.modes[self.index] = "plain"
        return theirs.name

    def call(self, method):
        return self.both(f"{method.name} {dict(method)}", lambda client: client.call(method))

    def chance(self, probability):
        return self.rng.random() < probability

    def queue(self):
        known = [*self.queues] if self.chance(0.9) else []
        return self.rng.choice(known or self.queue_names)

    def live_queue(self):
        return self.rng.choice([q for q in self.queues if q != self.dead] or self.queue_names)

    def exchange(self):
        return self.rng.choice(self.exchange_names)

    def is_trimmed(self, queue):
        arguments = self.accepted[queue].arguments if queue in self.accepted else {}
        return "x-overflow" not in arguments and any("x-max-length" in name for name in arguments)

    def remembered(self, name, invent):
        """Mostly the same declaration as last time, since a different one is refused."""
        if name not in self.declarations or self.chance(0.15):
            self.declarations[name] = invent()
        return self.declarations[name]

    def declare_queue(self):
        name = self.rng.choice(self.queue_names)

        def invent():
            options = [
                {"x-max-length": self.rng.randrange(4)},
                {"x-max-length-bytes": 12},
                {"x-overflow": self.rng.choice(["reject-publish", "reject-publish-dlx"])},
                {"x-max-priority": 3},
                {"x-single-active-consumer": True},
                {"x-message-ttl": 3_600_000},
            ]
            arguments = {k: v for option in options if self.chance(0.2) for k, v in option.items()}
            if name == self.queue_names[0]:
                arguments |= {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": self.dead}
            flags = [self.chance(0.5), self.chance(0.15), self.chance(0.2)]
            return Queue.Declare(0, name, False, *flags, arguments=arguments)

        if self.call(self.remembered(name, invent)) == "Queue.DeclareOk":
            self.queues[name], self.accepted[name] = self.index, self.declarations[name]

    def delete_queue(self):
        queue, if_unused, if_empty = self.live_queue(), self.chance(0.4), self.chance(0.4)
        # A deliberate difference: topicmesh keeps what was rejected, and `if-empty` counts it.
        if_empty = if_empty and queue not in self.rejecting
        if self.call(Queue.Delete(0, queue, if_unused, if_empty)) == "Queue.DeleteOk":
            self.rejecting.discard(queue)

    def purge(self):
        self.call(Queue.Purge(0, self.queue()))

    def inspect(self):
        self.call(Queue.Declare(0, self.queue(), passive=True))
        self.call(Exchange.Declare(0, self.exchange(), passive=True))

    def declare_exchange(self):
        name = self.exchange()

        def invent():
            kind = self.rng.choice(["direct", "fanout", "topic", "topic", "headers"])
            flags = [self.chance(0.5), self.chance(0.15), self.chance(0.05)]
            arguments = {"alternate-exchange": self.exchange()} if self.chance(0.3) else {}
            return Exchange.Declare(0, name, kind, False, *flags, arguments=arguments)

        self.call(self.remembered(name, invent))

    def delete_exchange(self):
        self.call(Exchange.Delete(0, self.exchange(), self.chance(0.5)))

    def change_binding(self, methods, destination):
        """An unbind repeats an earlier bind, or it would seldom remove anything."""
        earlier = self.bindings[methods]
        if earlier and self.chance(0.25):
            method, (names, arguments) = methods.Unbind, self.rng.choice(earlier)
        else:
            names = destination, self.exchange(), self.rng.choice(PATTERNS)
            method, arguments = methods.Bind, self.rng.choice(MATCHES)
            earlier.append((names, arguments))
        # A deliberate difference: RabbitMQ lets anyone unbind an exclusive queue.
        if names[0] in self.queues and self.accepted[names[0]].exclusive:
            self.index = self.queues[names[0]]
        self.call(method(0, *names, arguments=arguments))

    def bind(self):
        self.change_binding(Queue, self.live_queue())

    def bind_exchanges(self):
        self.change_binding(Exchange, self.exchange())

    def select_mode(self):
        if self.modes[self.index] == "plain":
            mode = "tx" if self.chance(0.2) else "confirm"
            self.call(Tx.Select() if mode == "tx" else Confirm.Select())
            self.modes[self.index] = mode
        return self.modes[self.index]

    def publish(self):
        mode = self.select_mode()
        direct = self.chance(0.4)
        exchange = "" if direct else self.exchange()
        key, copy = (self.live_queue() if direct else self.rng.choice(KEYS) for _ in range(2))
        headers = dict(self.rng.choice(HEADERS))
        if self.chance(0.15):
            headers[self.rng.choice(["CC", "BCC"])] = [copy]
        properties = Basic.Properties(
            headers=headers,
            priority=self.rng.choice([None, 0, 1, 2, 9]),
            delivery_mode=self.rng.choice([1, 2]),
        )
        body, mandatory = f"m{self.step}".encode(), self.chance(0.5)

        def act(client):
            client.wire.publish(exchange, key, body, properties, mandatory=mandatory)
            return client.reply() if mode == "confirm" else client.flush()

        self.both(f"publish {body, exchange, key, mandatory, headers, properties.priority}", act)
        if self.modes[self.index] == "tx":
            self.end_transaction()

    def get(self):
        queue, no_ack = self.queue(), self.chance(0.3)
        no_ack |= self.is_trimmed(queue) and self.consumes_trimmed
        self.both(f"get {queue} no_ack={no_ack}", lambda client: client.get(queue, no_ack))

    def consume(self):
        self.call(Basic.Qos(0, self.rng.choice([0, 1, 1, 2, 3])))
        queue = self.queue()
        if self.is_trimmed(queue) and not self.consumes_trimmed:
            queue = self.dead
        no_ack, exclusive = self.chance(0.2) or self.is_trimmed(queue), self.chance(0.15)
        tag = f"{'auto' if no_ack else 'manual'}{self.step}"
        arguments = {"x-priority": self.rng.randrange(100) * 1000 + self.step}
        # A deliberate difference: RabbitMQ allows no exclusive consumer on such a queue.
        if queue in self.accepted and "x-single-active-consumer" in self.accepted[queue].arguments:
            exclusive = False
        self.call(Basic.Consume(0, queue, tag, False, no_ack, exclusive, False, arguments))
        self.consumer_tags[self.index].append(tag)

    def cancel(self):
        self.call(Basic.Cancel(self.rng.choice(self.consumer_tags[self.index])))

    def settle(self):
        holders = [index for index, client in enumerate(self.theirs.clients) if client.tags]
        if not holders:
            return self.get() if self.chance(0.9) else self.send(Basic.Ack(9999))
        self.index = self.rng.choice(holders)
        tags = self.theirs.clients[self.index].tags
        chosen, requeue = self.rng.choice(sorted(tags)), self.chance(0.6)
        # With several sources, the same tag need not cover the same messages on both brokers.
        multiple = len({source for source, _ in tags}) == 1 and self.chance(0.4)
        covered = [key for key in tags if key == chosen or multiple and key < chosen]
        # A deliberate difference: RabbitMQ dead-letters those of one nack in order of priority.
        dying = self.accepted.get(self.queue_names[0])
        if len(covered) > 1 and dying and "x-max-priority" in dying.arguments:
            requeue = True
        if not requeue:
            self.rejecting.update(self.queues)
        make = self.rng.choice(
            [
                lambda tag: Basic.Ack(tag, multiple),
                lambda tag: Basic.Nack(tag, multiple, requeue),
                lambda tag: Basic.Ack(tag, True) if multiple else Basic.Reject(tag, requeue),
            ]
        )

        def act(client):
            client.wire.send(make(max(client.tags.pop(key) for key in covered)))
            return client.flush()

        self.both(f"{describe(make(0))} of {covered}", act)
        if self.modes[self.index] == "tx":
            self.call(Tx.Commit())

    def send(self, method):
        self.both(describe(method), lambda client: client.wire.send(method) or client.flush())

    def recover(self):
        self.both("recover", lambda client: client.tags.clear() or client.call(Basic.Recover(True)))

    def end_transaction(self):
        # A deliberate difference: RabbitMQ lets a full queue refuse part of a transaction.
        live = (declared for name, declared in self.accepted.items() if name in self.queues)
        may_refuse = any("x-overflow" in declared.arguments for declared in live)
        self.call(Tx.Commit() if self.chance(0.8) and not may_refuse else Tx.Rollback())

    def reopen(self):
        self.call(Channel.Close(200, "", 0, 0))

    def reconnect(self):
        print(f"{self.step}: connection {self.index}: reconnect")
        for broker in self.ours, self.theirs:
            assert broker.reconnect(self.index).name == "Connection.CloseOk"
        self.modes[self.index] = "plain"


@pytest.mark.parametrize("seed", SEEDS)
def test_topicmesh_answers_as_rabbitmq_does(urls, rabbitmq_url, name, seed):
    with (
        contextlib.closing(Broker(urls)) as ours,
        contextlib.closing(Broker([rabbitmq_url] * 3)) as theirs,
    ):
        Game(seed, name, ours, theirs).play()
