"""Connections to three shards. `--on-rabbitmq` checks what the tests expect against RabbitMQ."""

import contextlib
import os

import pytest

import rabbitmq
from wire import Wire

pytest.register_assert_rewrite("lockstep")


def pytest_addoption(parser):
    parser.addoption("--on-rabbitmq", action="store_true", help="test RabbitMQ, not topicmesh")


def pytest_collection_modifyitems(config, items):
    def is_portable(item):
        own_cluster = {"cluster", "start_cluster"} & set(item.fixturenames)
        return not own_cluster and not item.get_closest_marker("differs")

    if config.getoption("--on-rabbitmq", False):
        items[:] = filter(is_portable, items)


@pytest.fixture(scope="session")
def rabbitmq_url():
    """`RABBITMQ_URL` saves starting one."""
    url = os.environ.get("RABBITMQ_URL")
    with contextlib.nullcontext(url) if url else rabbitmq.running() as url:
        yield url


@pytest.fixture(scope="session")
def urls(request):
    if request.config.getoption("--on-rabbitmq", False):
        return [request.getfixturevalue("rabbitmq_url")] * 3
    return request.getfixturevalue("cluster").urls


@pytest.fixture
def a(channel_to, urls):
    """A confirming channel on shard 0. `b` and `c` are on the other two."""
    return channel_to(urls[0])


@pytest.fixture
def b(channel_to, urls):
    return channel_to(urls[1])


@pytest.fixture
def c(channel_to, urls):
    return channel_to(urls[2])


@pytest.fixture
def wire_to():
    """Opens a `Wire` to a URL, and closes its socket after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda url: stack.enter_context(contextlib.closing(Wire(url)))


@pytest.fixture
def wire(wire_to, urls):
    """Logged in to shard 1, with channel 1 open."""
    return wire_to(urls[1]).open()
