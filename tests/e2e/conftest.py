"""Fixtures for the tests on Kubernetes. `make e2e` runs them, through run.sh."""

import contextlib
import os
import tempfile
import uuid

import pytest

from address import Address
from installation import Installation
from kube import IS_OWN, Kube, Namespace, condition

_namespaces = []


def pytest_collection_modifyitems(config, items):
    if not IS_OWN:
        config.hook.pytest_deselected(items=[i for i in items if "own_cluster" in i.keywords])
        items[:] = [item for item in items if "own_cluster" not in item.keywords]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """The cluster ends with the tests, so a failure brings its logs along."""
    report = yield
    for namespace in _namespaces if report.failed else []:
        text = namespace.kubectl("get", "pods,pvc,mca,dsub,events", "--output=wide")[-12_000:]
        text += "".join(f"{condition(each)}\n" for each in namespace.list("multicastaddresses"))
        for name, log in namespace.logs().items():
            text += f"\n{name}:\n" + "\n".join(log.splitlines()[-30:])
        report.sections.append((f"namespace {namespace.name}", text))
    return report


@pytest.fixture(scope="session")
def kube():
    assert os.environ.get("E2E_CONTEXT"), "run these tests with `make e2e`"
    with tempfile.TemporaryDirectory() as directory, contextlib.closing(Kube(directory)) as kube:
        yield kube


@pytest.fixture(scope="session")
def installation(kube, tmp_path_factory):
    installation = Installation(kube, tmp_path_factory.mktemp("dist"))
    _namespaces.append(installation.namespace)
    yield installation
    _namespaces.clear()
    installation.remove()


@contextlib.contextmanager
def _namespace(installation):
    installation.ensure()
    namespace = Namespace(installation.kube, f"topicmesh-e2e-{uuid.uuid4().hex[:6]}").create()
    _namespaces.append(namespace)
    try:
        yield namespace
        Address(namespace).assert_no_crash()
    finally:
        _namespaces.remove(namespace)
        namespace.remove()


@pytest.fixture
def namespace(installation):
    """An empty one, for a test that makes its own address."""
    with _namespace(installation) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def _shared(installation):
    with _namespace(installation) as namespace:
        yield Address(namespace).apply(shards=3)


@pytest.fixture
def prices(_shared):
    """Three ready shards, which the tests of one file share."""
    return _shared.wait()
