"""Fixtures for all the tests that are written in Python."""

import contextlib
import uuid

import pika
import pytest

from harness import Cluster


@contextlib.contextmanager
def _running(directory, spec, **options):
    with Cluster(directory, spec, **options) as cluster:
        yield cluster
    # `up` restarts a process that panics, so a test could miss it.
    assert "panicked at" not in cluster.log(), cluster.log()[-8000:]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Three shards of the address `prices`, shared by the tests that break nothing."""
    with _running(tmp_path_factory.mktemp("cluster"), {"shards": 3}) as cluster:
        yield cluster


def _starter(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield lambda spec, **options: stack.enter_context(
            _running(tmp_path_factory.mktemp("cluster"), spec, **options)
        )


@pytest.fixture
def start_cluster(tmp_path_factory):
    """Gives a test addresses of its own: `start_cluster({"shards": 2}, flags=["--no-restart"])`."""
    yield from _starter(tmp_path_factory)


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    """As `start_cluster`, for the tests of one file to share."""
    yield from _starter(tmp_path_factory)


@pytest.fixture
def channel_to():
    """`channel_to(url)` gives a pika channel on a connection of its own."""
    connections = []

    def channel_to(url, user=None, password=None, *, name=None, confirms=True):
        parameters = pika.URLParameters(url + "?heartbeat=0")
        if user:
            parameters.credentials = pika.PlainCredentials(user, password or user)
        if name:
            parameters.client_properties = {"connection_name": name}
        connections.append(pika.BlockingConnection(parameters))
        channel = connections[-1].channel()
        if confirms:
            channel.confirm_delivery()
        return channel

    yield channel_to
    for connection in connections:
        # The test may have closed it, or killed its shard.
        with contextlib.suppress(pika.exceptions.AMQPError):
            connection.close()


@pytest.fixture
def open_channel(channel_to):
    """`open_channel(cluster, shard)` gives a channel with confirms, or with transactions."""

    def open_channel(cluster, shard, *, prefetch=0, tx=False):
        channel = channel_to(cluster.urls[shard], confirms=not tx)
        channel.basic_qos(prefetch_count=prefetch)
        if tx:
            channel.tx_select()
        return channel

    return open_channel


@pytest.fixture
def name():
    """A name that no other test uses."""
    return f"t{uuid.uuid4().hex[:12]}"
