"""Volumes that are lost, or come back from a backup."""

import re
import subprocess

import pytest

import volumes
from address import Address, numbers, publish, subscribe, take
from kube import condition, eventually
from load import under_load


def recover(address, survivors):
    """Waits until the address asks for a recovery, and does as its status says."""
    address.await_condition("NeedsRecovery", "topicmesh.io/recover")
    available = condition(address.get(), "Available")
    assert (available["status"], available["reason"]) == ("False", "NeedsRecovery")
    plan = f"-from-{survivors}. "
    eventually("every survivor", lambda: plan in condition(address.get(), "Available")["message"])
    message = condition(address.get(), "Available")["message"]
    name = re.search(r"recover=(\S+)\. ", message)[1]
    address.annotate("topicmesh.io/recover", name)
    assert "halted" not in address.wait().get()["status"]
    assert address.view()["lineage"].zfill(16) not in name


def lose(address, shards):
    """Parked, the view cannot shrink between one loss and the next."""
    count, view = address.get()["spec"]["shards"], address.view()
    assert address.scale(0).wait("Parked").view() == view
    for shard in shards:
        volumes.discard(address.namespace, f"data-prices-{shard}")
    address.scale(count)


def test_an_address_that_has_lost_too_many_volumes_waits_to_be_told_to_go_on(namespace):
    prices = Address(namespace).apply(shards=3).wait()
    with prices.channel(2) as channel:
        subscribe(channel, "survivor", "#")
        publish(channel, "oil", range(30))
        assert take(channel, "survivor", 10) == numbers(0, 10)
    lose(prices, [0, 1])
    recover(prices, "2")
    with prices.channel(1) as channel:
        assert take(channel, "survivor", 20) == numbers(10, 30)

    # The annotation is still there, and is no leave for the next loss.
    lose(prices, [0, 1, 2])
    prices.await_condition("NeedsRecovery", "-from-none")
    assert "Recovered" in subprocess.check_output(prices.command("recover", "--yes"), text=True)
    prices.wait()
    with prices.channel(0) as channel:
        subscribe(channel, "survivor", "#")
        publish(channel, "oil", ["anew"])
        assert take(channel, "survivor", 1) == ["anew"]


@pytest.mark.own_cluster
def test_a_restored_volume_is_a_new_member_and_brings_back_nothing(namespace, tmp_path):
    prices, claim = Address(namespace).apply(shards=3).wait(), "data-prices-0"
    with prices.channel(0) as channel:
        subscribe(channel, "current", "#")
        publish(channel, "oil", range(10))
    volumes.save(prices.scale(0).wait("Parked").namespace, claim, tmp_path)
    with prices.scale(3).wait().channel(0) as channel:
        publish(channel, "oil", range(10, 30))
        assert take(channel, "current", 20) == numbers(0, 20)
    before = prices.volumes()

    prices.scale(0).wait("Parked")
    volumes.discard(namespace, claim)
    volumes.restore(namespace, claim, tmp_path)
    after = prices.scale(3).wait().volumes()
    assert [shard for shard in range(3) if after[shard] != before[shard]] == [0]
    with prices.channel(0) as channel:
        assert take(channel, "current", 10) == numbers(20, 30)


@pytest.mark.own_cluster
def test_an_address_is_restored_from_a_snapshot_of_one_volume_under_load(namespace, tmp_path):
    claim = "data-prices-1"

    def apply_audit():
        namespace.apply("DurableSubscription", "audit", {"address": "prices", "bindings": [{}]})
        namespace.kubectl("wait", "--for=condition=Ready", "dsub/audit", "--timeout=2m")

    prices = Address(namespace).apply(shards=2, storage={"whenDeleted": "Delete"}).wait()
    apply_audit()
    with prices.channel(1) as channel:
        subscribe(channel, "saved", "#")
        publish(channel, "oil", range(30))
        assert take(channel, "saved", 10) == numbers(0, 10)
    with under_load(prices, range(2)):
        # As a snapshot is, the copy is of one moment.
        namespace.signal("prices-1", "broker", "SIGSTOP")
        volumes.save(namespace, claim, tmp_path)
        namespace.signal("prices-1", "broker", "SIGCONT")

    # The accident that the backup is for. Git brings back the applied subscription, but empty.
    namespace.kubectl("delete", "durablesubscriptions", "--all")
    eventually("the queues to go", lambda: not prices.admin(0, "/subscriptions")["items"])
    apply_audit()

    namespace.kubectl("delete", "multicastaddress", "prices")
    namespace.kubectl("delete", "dsub", "--field-selector=spec.address=prices")
    eventually("its volumes to go", lambda: not prices.claims())
    volumes.restore(namespace, claim, tmp_path)
    # Copies cannot know what happened after them, so going on from them takes somebody's word.
    recover(prices.apply(shards=2), "1")
    apply_audit()
    with prices.wait().channel(0) as channel:
        assert take(channel, "saved", 20) == numbers(10, 30)
        assert take(channel, "audit", 30) == numbers(0, 30)
