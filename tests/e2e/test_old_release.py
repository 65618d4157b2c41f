"""The upgrade from release 0.1, which had no views. `make e2e` builds it from the history."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from address import Address, numbers, publish, subscribe, take
from kube import condition, eventually
from load import under_load
from state import find_state_through, leave_state_on

pytestmark = pytest.mark.own_cluster
OLD_IMAGE = "topicmesh:0.1"


def seconds_without_a_shard(address):
    """From when the first pod is told to stop until a new one confirms."""
    old = {pod["metadata"]["uid"] for pod in address.pods()}

    def staying():
        pods = [pod["metadata"] for pod in address.pods()]
        return {pod["uid"] for pod in pods if "deletionTimestamp" not in pod}

    eventually("the stop", lambda: not old <= staying())
    stopped = time.monotonic()
    eventually("all to be stopped", lambda: not old & staying())
    assert not address.view(), "the shards were rolled"
    eventually("a view", address.view)
    eventually("confirms", lambda: condition(address.get(), "Available")["status"] == "True")
    return time.monotonic() - stopped


def test_an_upgrade_restarts_all_shards_once_and_leaves_a_pinned_address_running(
    namespace, installation, capsys
):
    installation.ensure({"image.tag": "0.1"}, Path(os.environ["E2E_OLD_RELEASE"], "chart"))
    prices = Address(namespace).apply(shards=3, lastValue={})
    pinned = Address(namespace, "pinned").apply(shards=2, image=OLD_IMAGE)
    bindings = [{"exchange": "amq.topic", "routingKey": "offline"}]
    namespace.apply("DurableSubscription", "audit", {"address": "prices", "bindings": bindings})
    namespace.kubectl("wait", "--for=condition=Ready", "dsub/audit", "--timeout=2m")
    leave_state_on(prices.wait(), 2)
    with pinned.wait().channel(0) as channel:
        subscribe(channel, "held", "#", "pinned")
        publish(channel, "oil", range(10), "pinned")
    resources = {each["metadata"]["uid"] for each in namespace.list("durablesubscriptions")}
    running = pinned.incarnations()

    with under_load(prices), ThreadPoolExecutor() as pool:
        outage = pool.submit(seconds_without_a_shard, prices)
        installation.ensure()
        seconds = outage.result()
        with capsys.disabled():
            print(f"(three shards were away for {seconds:.1f} s)", end=" ")
        prices.wait()
    find_state_through(prices, 0)
    with prices.channel(2) as channel:
        assert take(channel, "audit", 30) == numbers(0, 30)
    assert resources <= {each["metadata"]["uid"] for each in namespace.list("durablesubscriptions")}
    prices.assert_no_crash()

    pinned.wait("OldRelease", "remove spec.image")
    with pinned.channel(1) as channel:
        publish(channel, "oil", range(10, 20), "pinned")
    assert pinned.incarnations() == running
    with pinned.change(image=None).wait().channel(1) as channel:
        assert take(channel, "held", 20) == numbers(0, 20)
    pinned.assert_no_crash()


def test_a_new_address_that_names_the_old_image_says_so(namespace):
    prices = Address(namespace).apply(image=OLD_IMAGE).wait("OldRelease", "remove spec.image")
    assert "oldRelease" not in prices.change(image=os.environ["E2E_IMAGE"]).wait().get()["status"]
