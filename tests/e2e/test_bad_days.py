"""A node that dies, a size with a slip in it, and a queue that somebody deletes."""

import json
import re
import shlex

import pytest

from address import Address, numbers, publish, subscribe, take
from kube import condition, eventually, run
from load import under_load

pytestmark = pytest.mark.own_cluster


def test_a_shard_on_a_dead_node_is_named_with_a_remedy_that_works(prices):
    namespace, kube = prices.namespace, prices.namespace.kube
    node = prices.pod(2)["spec"]["nodeName"]
    status = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    kube.request("POST", "/api/v1/nodes", {"metadata": {"name": "burnt"}, "status": status})
    try:
        with under_load(prices, range(2)):
            kube.kubectl("cordon", node)
            namespace.delete("pods", "prices-2")
            eventually(
                "a new pod", lambda: (pod := prices.pod(2)) and "nodeName" not in pod["spec"]
            )
            binding = {
                "metadata": {"name": "prices-2"},
                "target": {"kind": "Node", "name": "burnt"},
            }
            kube.request("POST", namespace.path("pods") + "/prices-2/binding", binding)
            kube.kubectl("uncordon", node)
            prices.await_condition("NodeDown", "prices-2 is on the node burnt")
            events = namespace.list("events")
            assert [e["type"] for e in events if e["reason"] == "NodeDown"][:1] == ["Warning"]
            for remedy in reversed(
                re.findall("`kubectl (.*?)`", condition(prices.get())["message"])
            ):
                kube.kubectl(*shlex.split(remedy))
            prices.wait()
    finally:
        kube.kubectl("uncordon", node)
        kube.kubectl("delete", "node", "burnt")


def test_a_size_that_cannot_be_had_is_reported_and_can_be_taken_back(namespace):
    def requested():
        claim = namespace.get("persistentvolumeclaims", "data-prices-0")
        return claim and claim["spec"]["resources"]["requests"]["storage"]

    prices = Address(namespace).apply(shards=1, storage={"size": "100Ti"})
    eventually("a claim", requested)
    prices.change(storage={"size": "1Gi"}).wait()
    prices.change(storage={"size": "100Ti"}).await_condition(
        "VolumeCannotGrow", "no disk is that large"
    )
    prices.change(storage={"size": "1Gi"}).wait()
    assert requested() == "1025Mi"


def test_a_backup_under_load_undoes_a_deletion(prices, tmp_path):
    namespace, audit = prices.namespace, {"address": "prices", "bindings": [{}]}
    namespace.apply("DurableSubscription", "audit", audit)
    namespace.kubectl("wait", "--for=condition=Ready", "dsub/audit", "--timeout=2m")
    with under_load(prices), prices.channel(1) as channel:
        subscribe(channel, "saved", "#")
        publish(channel, "oil", range(30))
        eventually("its resource", lambda: prices.subscription("saved"))
        run(*prices.command("backup", tmp_path / "file"))

    # The accident. Git brings back the applied subscription, but empty.
    namespace.kubectl("delete", "durablesubscriptions", "--all")
    eventually("the queues to go", lambda: not prices.admin(0, "/subscriptions")["items"])
    namespace.apply("DurableSubscription", "audit", audit)
    namespace.kubectl("wait", "--for=condition=Ready", "dsub/audit", "--timeout=2m")

    restored = json.loads(run(*prices.command("restore", tmp_path / "file", "--output=json")))
    assert restored["address"] == "prices"
    prices.await_members(range(3)).wait()
    eventually("its resource again", lambda: prices.subscription("saved"))
    with prices.channel(2) as channel:
        assert take(channel, "saved", 30) == take(channel, "audit", 30) == numbers(0, 30)
