"""Short ways to say the usual things with pika."""

import contextlib

import pika
import pytest

from harness import wait_for


def publish(channel, exchange, key, *bodies, mandatory=False, **properties):
    for body in bodies:
        channel.basic_publish(exchange, key, body, pika.BasicProperties(**properties), mandatory)


def declare(channel, queue, *bodies, **arguments):
    """A durable queue that holds `bodies`. `max_length=1` stands for `x-max-length`."""
    arguments = {"x-" + name.replace("_", "-"): value for name, value in arguments.items()}
    channel.queue_declare(queue, durable=True, arguments=arguments)
    publish(channel, "", queue, *bodies)
    return queue


def drain(channel, queue):
    """Takes all that is in the queue now."""
    bodies = []
    while (body := channel.basic_get(queue, auto_ack=True)[2]) is not None:
        bodies.append(body.decode())
    return bodies


def await_get(channel, queue, auto_ack=True):
    def attempt():
        got = channel.basic_get(queue, auto_ack)
        return got[0] and got

    return wait_for(f"a message in {queue}", attempt)


def counts(channel, queue):
    """(messages, consumers)"""
    method = channel.queue_declare(queue, passive=True).method
    return method.message_count, method.consumer_count


def exists(channel, queue=None, exchange=None):
    """Asks on another channel, so that this one survives the answer."""
    try:
        with channel.connection.channel() as spare:
            if queue:
                spare.queue_declare(queue, passive=True)
            else:
                spare.exchange_declare(exchange, passive=True)
    except pika.exceptions.ChannelClosedByBroker as error:
        return error.reply_code != 404
    return True


@contextlib.contextmanager
def refused(channel, code, text=""):
    """Gives another channel of the same connection, which the broker must close."""
    with pytest.raises(pika.exceptions.ChannelClosedByBroker) as caught:
        spare = channel.connection.channel()
        yield spare
        spare.basic_qos()
    assert caught.value.reply_code == code, caught.value
    assert text in caught.value.reply_text


class Consumer:
    def __init__(self, channel, queue, **options):
        self.channel = channel
        self.deliveries = []
        self.tag = channel.basic_consume(queue, lambda _, *d: self.deliveries.append(d), **options)

    def poll(self):
        """The bodies that have come so far."""
        self.channel.connection.process_data_events(0)
        return [body.decode() for _, _, body in self.deliveries]

    def wait(self, count):
        wait_for(f"{count} deliveries", lambda: len(self.poll()) >= count)
        return self.poll()
