"""Clients go on, and nothing confirmed is lost, while parts of the cluster fail."""

import pytest

from address import numbers, publish, subscribe, take
from kube import eventually, partition
from load import under_load


def ips(namespace):
    return [pod["status"]["podIP"] for pod in namespace.list("pods")]


@pytest.mark.own_cluster
def test_every_pod_is_cut_off_from_the_api_server(prices, installation):
    with prices.channel(0) as channel:
        subscribe(channel, "no-api", "no-api")
    away = (prices.home("no-api") + 1) % 3
    cut = ips(prices.namespace) + [pod["status"]["podIP"] for pod in installation.pods("registry")]

    with under_load(prices) as flows, partition(from_api=cut):
        # A forwarder that starts now has to find its peers in DNS.
        prices.namespace.kill(f"prices-{away}", "forwarder")
        with prices.channel(away) as channel:
            subscribe(channel, "made-meanwhile", "no-api")
            publish(channel, "no-api", range(20))
            for queue in "no-api", "made-meanwhile":
                assert take(channel, queue, 20) == numbers(0, 20)
        flows()
        assert not prices.subscription("made-meanwhile")
    eventually("its resource", lambda: prices.subscription("made-meanwhile"))


def test_clients_go_on_and_reconnect_without_the_operator_and_the_service(prices, installation):
    with prices.channel(0) as channel:
        subscribe(channel, "alone", "alone")
    home = prices.home("alone")
    with under_load(prices) as flows, installation.without("operator", "registry"):
        eventually("the shards to notice", lambda: prices.metric(0, "registry_connected") == 0)
        flows()
        # Even a shard that starts now serves, with the queues that it is the home of.
        with prices.replacing(home):
            pass
        for shard in range(3):
            with prices.channel(shard) as channel:
                subscribe(channel, "alone", "alone")
                publish(channel, "alone", range(10))
            with prices.channel((shard + 1) % 3) as channel:
                assert take(channel, "alone", 10) == numbers(0, 10)
        flows()


def test_a_shard_whose_claim_is_deleted_is_rebuilt(prices):
    with prices.channel(2) as channel:
        subscribe(channel, "orphan", "orphan")
        publish(channel, "orphan", range(100))
    home, before = prices.home("orphan"), prices.volumes()
    with under_load(prices):
        prices.namespace.delete("persistentvolumeclaims", f"data-prices-{home}")
        with prices.replacing(home):
            pass
    after = prices.volumes()
    assert [shard for shard in range(3) if after[shard] != before[shard]] == [home]
    with prices.channel(home) as channel:
        assert take(channel, "orphan", 100) == numbers(0, 100)


@pytest.mark.own_cluster
def test_the_standby_operator_takes_over_from_a_frozen_leader(prices, installation):
    old = installation.leader()
    installation.namespace.signal(old, "operator", "SIGSTOP")
    try:
        prices.namespace.delete("poddisruptionbudgets", "prices")
        with under_load(prices):
            eventually("the repair", lambda: prices.namespace.get("poddisruptionbudgets", "prices"))
        assert installation.leader() != old
    finally:
        installation.namespace.signal(old, "operator", "SIGCONT")
    eventually(
        "the old leader to stand by",
        lambda: "the lease is lost" in installation.namespace.logs()[f"{old}/operator"],
    )
