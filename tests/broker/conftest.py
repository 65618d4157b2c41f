import contextlib
from urllib.parse import urlsplit

import pika
import pytest

from broker_tools import Api


@pytest.fixture
def channel_to():
    """Opens a confirming channel to a URL, on a connection of its own."""
    connections = []

    def open_channel(url, user="guest", password=None, name=None):
        address = urlsplit(url)
        parameters = pika.ConnectionParameters(
            address.hostname,
            address.port,
            credentials=pika.PlainCredentials(user, password or user),
            client_properties={"connection_name": name} if name else None,
        )
        connections.append(pika.BlockingConnection(parameters))
        channel = connections[-1].channel()
        channel.confirm_delivery()
        return channel

    yield open_channel
    for connection in connections:
        with contextlib.suppress(pika.exceptions.AMQPError):
            connection.close()


@pytest.fixture
def channel(channel_to, cluster):
    """On shard 0."""
    return channel_to(cluster.urls[0])


@pytest.fixture
def api(cluster):
    """On shard 2, so that what it shows and does has crossed shards."""
    return Api(cluster, 2)
