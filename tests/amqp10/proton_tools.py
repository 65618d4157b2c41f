"""Qpid Proton, one step at a time, with credit and settlement in the test's hands."""

import collections
import contextlib

import proton
from proton import Delivery, Endpoint, Message, Terminus, symbol
from proton.handlers import MessagingHandler, TransactionHandler
from proton.reactor import Container, LinkOption
from proton.utils import BlockingConnection

from harness import DEADLINE


class Configure(LinkOption):
    """Calls a function on a link before it is attached."""

    def __init__(self, function):
        self.apply = function


def capabilities(*names):
    def apply(link):
        terminus = link.source if link.is_receiver else link.target
        terminus.capabilities.put_object(
            proton.Array(proton.UNDESCRIBED, proton.Data.SYMBOL, *map(symbol, names))
        )

    return Configure(apply)


# What Qpid JMS attaches with to unsubscribe.
NULL_SOURCE = Configure(lambda link: setattr(link.source, "type", Terminus.UNSPECIFIED))


class Refused(Exception):
    def __init__(self, condition):
        super().__init__(f"{condition.name}: {condition.description}")


class Client:
    def __init__(self, url, container_id=None, **options):
        container = Container()
        container.container_id = container_id or container.container_id
        self.blocking = BlockingConnection(url, DEADLINE, container, **options)
        self.container, self.connection = container, self.blocking.conn
        self._links = 0

    def wait(self, what, condition):
        self.blocking.wait(condition, msg=what)

    def sender(self, address, *options, **arguments):
        return Sender(self, self.container.create_sender, address, options, arguments)

    def receiver(self, address, *options, credit=100, **arguments):
        receiver = Receiver(self, self.container.create_receiver, address, options, arguments)
        receiver.link.flow(credit)
        return receiver

    def sync(self):
        """Returns once the broker has read all that came before."""
        self.sender(None).close()

    def transaction(self, **options):
        return Transaction(self, options)

    def close(self):
        if self.blocking.closing:
            return
        with contextlib.suppress(proton.ProtonException):
            self.connection.close()
            self.wait("the close", lambda: self.connection.state & Endpoint.REMOTE_CLOSED)
        # Proton's own close would wait out its timeout for a broker that is dead.
        self.blocking.timeout = self.container.timeout = 0.01
        with contextlib.suppress(proton.ProtonException):
            self.blocking.close()


class Link(MessagingHandler):
    def __init__(self, client, create, address, options, arguments):
        super().__init__(prefetch=0, auto_accept=False, auto_settle=False)
        self.client = client
        self.inbox = collections.deque()
        self.is_detached = False
        client._links += 1
        arguments = {"name": f"link-{client._links}", **arguments}
        context = arguments.pop("session", client.connection)
        self.link = create(context, address, handler=self, options=list(options), **arguments)
        self.wait("the attach", lambda: not self.link.state & Endpoint.REMOTE_UNINIT)
        theirs = self.link.remote_source if self.link.is_receiver else self.link.remote_target
        if theirs.type == Terminus.UNSPECIFIED and (address or self.link.is_receiver):
            self.wait("the reason", lambda: False)

    def on_link_error(self, event):
        event.link.close()

    def on_link_remote_detach(self, event):
        self.is_detached = True

    def on_message(self, event):
        event.message.delivery = event.delivery
        # Proton's view of a binary points into memory that goes with the message.
        if isinstance(event.message.body, memoryview):
            event.message.body = bytes(event.message.body)
        self.inbox.append(event.message)

    def wait(self, what, condition):
        self.client.wait(what, lambda: self.link.remote_condition or condition())
        if self.link.remote_condition:
            raise Refused(self.link.remote_condition)

    def detach(self):
        self.link.detach()
        self.wait("the detach", lambda: self.is_detached)

    def close(self):
        self.link.close()
        self.wait("the close", lambda: self.link.state & Endpoint.REMOTE_CLOSED)


class Sender(Link):
    def outcome(self, delivery):
        self.wait("an outcome", lambda: delivery.settled)
        delivery.settle()
        if delivery.remote_state == Delivery.REJECTED:
            raise Refused(delivery.remote.condition)
        return delivery.remote_state

    def offer(self, body=None, **fields):
        return self.outcome(self.link.send(Message(body, durable=True, **fields)))

    def send(self, *bodies, **fields):
        """Returns once all are accepted."""
        deliveries = [self.link.send(Message(body, durable=True, **fields)) for body in bodies]
        assert [self.outcome(it) for it in deliveries] == [Delivery.ACCEPTED] * len(bodies)


class Receiver(Link):
    def filters(self):
        """The values of the filters that the broker says it applies."""
        data = self.link.remote_source.filter
        data.rewind()
        return [it.value for it in (data.next() and data.get_object() or {}).values()]

    def next(self):
        """The next message, unsettled."""
        self.wait("a message", lambda: self.inbox)
        return self.inbox.popleft()

    def take(self, count):
        """Accepts that many, and gives their bodies."""
        return [settle(self.next()).body for _ in range(count)]

    def drain(self, credit=0):
        """Accepts all that the broker has for the link now, and gives the bodies."""
        self.link.drain(credit)
        assert self.link.credit, "with no credit the broker is not asked"
        self.wait("the drain", lambda: self.link.credit == 0 and not self.link.queued)
        self.link.drain_mode = False
        return self.take(len(self.inbox))


def settle(message, outcome=Delivery.ACCEPTED, *, failed=False, undeliverable=False):
    message.delivery.local.failed = failed
    message.delivery.local.undeliverable = undeliverable
    message.delivery.update(outcome)
    message.delivery.settle()
    return message


class Transaction(TransactionHandler):
    def __init__(self, client, options):
        self.client, self.news = client, []
        self.proton = client.container.declare_transaction(client.connection, self, **options)
        assert self._next_news() == "declared"

    def on_transaction_declared(self, _):
        self.news.append("declared")

    def on_transaction_committed(self, _):
        self.news.append("committed")

    def on_transaction_aborted(self, _):
        self.news.append("aborted")

    def on_transaction_commit_failed(self, event):
        self.news.append(str(Refused(event.delivery.remote.condition)))

    def _next_news(self):
        self.client.wait("the coordinator", lambda: self.news)
        return self.news.pop()

    def send(self, sender, body, **fields):
        sender.outcome(self.proton.send(sender.link, Message(body, **fields)))

    def accept(self, message):
        self.proton.accept(message.delivery)

    def commit(self):
        self.proton.commit()
        return self._next_news()

    def abort(self):
        self.proton.abort()
        assert self._next_news() == "aborted"
