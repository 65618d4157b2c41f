"""Connections to three shards. `--on-rabbitmq` checks what the tests expect against RabbitMQ."""

import contextlib
import os
from urllib.parse import quote

import pytest

import rabbitmq
from management import Api, path
from wire import Wire

pytest.register_assert_rewrite("lockstep")


def pytest_addoption(parser):
    parser.addoption("--on-rabbitmq", action="store_true", help="test RabbitMQ, not topicmesh")


def pytest_collection_modifyitems(config, items):
    def is_portable(item):
        own_cluster = {"cluster", "start_cluster", "estate", "ours"} & set(item.fixturenames)
        return not own_cluster and not item.get_closest_marker("differs")

    if config.getoption("--on-rabbitmq", False):
        items[:] = filter(is_portable, items)


@pytest.fixture(scope="session")
def managed_rabbitmq():
    with rabbitmq.managed() as urls:
        yield urls


@pytest.fixture(scope="session")
def rabbitmq_url(request):
    """`RABBITMQ_URL` saves starting one."""
    return os.environ.get("RABBITMQ_URL") or request.getfixturevalue("managed_rabbitmq")[0]


class Estate:
    """A new virtual host on one broker. Each of the three lists goes by shard."""

    def __init__(self, urls, https, vhost, channel_to):
        self.vhost, self.urls, self.https = vhost, urls, https
        self.apis = [Api(url) for url in https]
        self.api, self.channel_to = self.apis[0], channel_to
        self.api.ok("PUT", path("vhosts", vhost), {})

    def channel(self, shard, vhost=None):
        return self.channel_to(f"{self.urls[shard]}/{quote(vhost or self.vhost, safe='')}")

    def path(self, kind, *names):
        return path(kind, self.vhost, *names)

    def policy(self, *arguments, **more):
        self.api.policy(self.vhost, *arguments, **more)


@pytest.fixture
def ours(cluster, channel_to, name):
    return Estate(cluster.urls, [cluster.http(i) for i in range(3)], f"{name}/x", channel_to)


@pytest.fixture
def theirs(managed_rabbitmq, channel_to, name):
    url, http = managed_rabbitmq
    return Estate([url] * 3, [http] * 3, f"{name}/x", channel_to)


@pytest.fixture(params=["ours", "theirs"])
def estate(request):
    """The test must pass on topicmesh and on RabbitMQ alike."""
    return request.getfixturevalue(request.param)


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
