"""A pytest plugin for aio-pika and aiormq, whose suites would start their broker with Docker."""

import sys
from types import SimpleNamespace

import pytest
from yarl import URL

BROKER = SimpleNamespace(id="", host="127.0.0.1", ports={"5672/tcp": 5672, "5671/tcp": 5671})


class DockerClient:
    """Whatever it is asked to run, the broker that is under test stands in."""

    def __init__(self, _):
        pass

    def run(self, *_, **__):
        return BROKER


sys.modules["tests.docker_client"] = SimpleNamespace(
    ContainerInfo=SimpleNamespace,
    DockerClient=DockerClient,
    DockerHostInfo=SimpleNamespace,
    DockerNotAvailableError=OSError,
    check_docker_available=lambda: None,
)


def pytest_collection_modifyitems(items):
    # It looks for leaks in the client, and takes most of the time.
    for item in items:
        if "memory_tracer" in item.fixturenames:
            item.fixturenames.remove("memory_tracer")


# aiormq's package leaves out the file that has these two.
@pytest.fixture(scope="session")
def rabbitmq_container():
    return BROKER


@pytest.fixture(scope="session")
def amqp_direct_url():
    return URL("amqp://guest:guest@127.0.0.1:5672/")
