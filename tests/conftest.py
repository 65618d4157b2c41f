"""Fixtures for all the tests that are written in Python."""

import contextlib
import uuid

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


@pytest.fixture
def start_cluster(tmp_path_factory):
    """Gives a test addresses of its own: `start_cluster({"shards": 2}, flags=["--no-restart"])`."""
    with contextlib.ExitStack() as stack:
        yield lambda spec, **options: stack.enter_context(
            _running(tmp_path_factory.mktemp("cluster"), spec, **options)
        )


@pytest.fixture
def name():
    """A name that no other test uses."""
    return f"t{uuid.uuid4().hex[:12]}"
