"""Scaling, rolling, growing and deleting an address."""

import contextlib

import pytest

from address import Address, numbers, publish, subscribe, take
from kube import Refused, eventually, is_ready
from load import under_load
from state import find_state_through, leave_state_on


@contextlib.contextmanager
def held(namespace, kind, name):
    """Keeps an object from going, so that a procedure stands still at that step."""

    def set_finalizers(change):
        metadata = namespace.get(kind, name)["metadata"]
        finalizers = change(set(metadata.get("finalizers", [])), {"topicmesh.io/e2e"})
        # The others may be removed meanwhile, and cannot be put back.
        patch = {"finalizers": list(finalizers), "resourceVersion": metadata["resourceVersion"]}
        with contextlib.suppress(Refused):
            namespace.patch(kind, name, {"metadata": patch})
            return True

    eventually(f"a hold on {name}", lambda: set_finalizers(set.union))
    try:
        yield
    finally:
        eventually(f"the release of {name}", lambda: set_finalizers(set.difference))


def test_five_shards_become_two_whatever_is_killed_and_then_three(namespace, installation):
    prices = Address(namespace).apply(shards=5, lastValue={}).wait()
    leave_state_on(prices, 4)

    with under_load(prices, range(5)):
        with held(namespace, "persistentvolumeclaims", "data-prices-4"):
            with held(namespace, "pods", "prices-4"):
                # Without the subscription service no shard can leave.
                with installation.without("registry"):
                    prices.scale(2).wait("Draining", "prices-4 stays until it has drained")
                    installation.replace_leader()
                    assert is_ready(prices.pod(4)) and len(prices.claims()) == 5
                prices.wait("ScalingDown", "prices-4 has left, and is stopping")
                installation.replace_leader()
            prices.wait("ScalingDown", "deleting the volume of prices-4")
            installation.replace_leader()
            # One shard dies just before it is asked to drain, and the next while it drains.
            namespace.kill("prices-3", "broker")
        eventually("the last drain", lambda: prices.get()["status"]["seats"] == 2)
        # It may have been faster.
        with contextlib.suppress(Refused, KeyError, AttributeError, ValueError):
            namespace.kill("prices-2", "broker")
        prices.wait()

    assert (len(prices.pods()), prices.claims()) == (2, ["data-prices-0", "data-prices-1"])
    assert prices.get()["status"]["copies"] == 2
    assert {"Draining", "ScalingDown", "Ready"} <= namespace.event_reasons("MulticastAddress")
    find_state_through(prices, 0)

    with under_load(prices, range(2)):
        prices.scale(3).wait()
    with prices.channel(2) as channel:
        publish(channel, "offline", ["after"], "amq.topic")
        assert take(channel, "offline", 1) == ["after"]


def test_a_change_of_spec_rolls_one_shard_at_a_time(prices):
    def has_rolled():
        pods = prices.pods()
        assert sum(map(is_ready, pods)) >= 2, "two shards were down at once"
        assert len(prices.view()["members"]) >= 2, "two shards were out of the view at once"
        return sum(is_ready(p) and p["metadata"]["labels"].get("team") == "a" for p in pods) == 3

    spread = prices.pod(0)["spec"]["topologySpreadConstraints"]
    assert [rule["topologyKey"].rpartition("/")[2] for rule in spread] == ["hostname", "zone"]
    budget = prices.metric(0, "memory_budget_bytes")
    pods = {
        "labels": {"team": "a"},
        "annotations": {"note": "b"},
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "tolerations": [{"key": "brokers", "operator": "Exists"}],
    }
    with under_load(prices):
        resources = {"limits": {"memory": "512Mi"}}
        # No load balancer stands in front of these ports, so the roll need not wait for one.
        service = {"type": "NodePort", "settleSeconds": 0}
        prices.change(pods=pods, resources=resources, service=service)
        eventually("the roll", has_rolled)
        prices.wait()

    pod = prices.pod(0)
    assert pod["metadata"]["annotations"]["note"] == "b"
    assert pod["spec"]["nodeSelector"] == pods["nodeSelector"]
    assert pods["tolerations"][0] in pod["spec"]["tolerations"]
    assert prices.namespace.get("services", "prices")["spec"]["type"] == "NodePort"
    assert eventually("metrics", lambda: prices.metric(0, "memory_budget_bytes")) == budget / 2


def test_the_disruption_budget_lets_one_shard_be_evicted_and_no_second(prices):
    def evict(pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"{prices.namespace.path('pods')}/{pod}/eviction"
        prices.namespace.kube.request("POST", path, eviction)

    def allowed():
        return prices.namespace.get("poddisruptionbudgets", "prices")["status"][
            "disruptionsAllowed"
        ]

    eventually("room in the budget", allowed)
    with under_load(prices):
        evict("prices-0")
        with pytest.raises(Refused, match="disruption budget"):
            evict("prices-1")
        eventually("room in the budget again", allowed)


@pytest.mark.own_cluster
def test_volumes_grow_across_an_operator_crash_and_never_shrink(prices, installation):
    namespace = prices.namespace
    with pytest.raises(Refused, match="cannot shrink a volume"):
        prices.change(storage={"size": "5Gi"})
    with under_load(prices):
        # The worst moment: the old StatefulSet is going, and the new one is not there yet.
        with held(namespace, "statefulsets", "prices"):
            prices.change(storage={"size": "20Gi"}).wait("Updating")
            installation.replace_leader()
        prices.wait()
    claims = namespace.list("persistentvolumeclaims")
    assert [claim["status"]["capacity"]["storage"] for claim in claims] == ["20Gi"] * 3
    assert [prices.metric(shard, "disk_limit_bytes") for shard in range(3)] == [20 << 30] * 3


def test_data_outlives_parking_and_deletion_unless_the_user_opts_out(namespace):
    prices = Address(namespace).apply(shards=2, copies=2).wait()
    with prices.channel(1) as channel:
        subscribe(channel, "kept", "#")
        publish(channel, "oil", range(30))

    with under_load(prices, range(2)):
        prices.scale(0).wait("Parked")
        assert (prices.pods(), len(prices.claims())) == ([], 2)
        prices.scale(2).wait()
    with prices.channel(0) as channel:
        assert take(channel, "kept", 10) == numbers(0, 10)

    namespace.delete("multicastaddresses", "prices")
    eventually("its pods to go", lambda: not prices.pods() and not prices.subscription("kept"))
    prices.apply(shards=2, copies=2, storage={"whenDeleted": "Delete"}).wait()
    eventually("the subscription to be listed again", lambda: prices.subscription("kept"))
    with prices.channel(0) as channel:
        assert take(channel, "kept", 20) == numbers(10, 30)

    namespace.delete("multicastaddresses", "prices")
    eventually("its volumes to go", lambda: not prices.claims())
