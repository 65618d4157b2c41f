"""Proton and pika connections that close after the test."""

import contextlib

import pika
import pytest

from proton_tools import Client


@pytest.fixture
def connect():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            contextlib.closing(Client(*arguments, **options))
        )


@pytest.fixture
def a(connect, cluster):
    """Proton on shard 0. `b` is on shard 1."""
    return connect(cluster.urls[0])


@pytest.fixture
def b(connect, cluster):
    return connect(cluster.urls[1])


@pytest.fixture
def old(cluster):
    """A confirming 0-9-1 channel on shard 2."""
    with pika.BlockingConnection(pika.URLParameters(cluster.urls[2])) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        yield channel


@pytest.fixture
def topic(name):
    return f"prices/{name}"


@pytest.fixture
def queue(old, name):
    """The address of a durable queue called `name`."""
    old.queue_declare(name, durable=True)
    return f"/queues/{name}"
