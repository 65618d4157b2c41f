"""The view follows the shards that can be reached, and the status shows the one in force."""

import contextlib

import pika
import pytest
from pika.exceptions import ConnectionClosedByBroker

from address import Address, http_get, numbers, publish, series, subscribe, take
from kube import condition, eventually, is_ready, partition
from load import under_load

SHARDS = {0, 1, 2}


@contextlib.contextmanager
def frozen(address, shard):
    pod = f"{address.name}-{shard}"
    address.namespace.signal(pod, "broker", "SIGSTOP")
    try:
        yield
    finally:
        address.namespace.signal(pod, "broker", "SIGCONT")


@contextlib.contextmanager
def quota(namespace, hard):
    body = {"metadata": {"name": "limit"}, "spec": {"hard": hard}}
    namespace.kube.request("POST", namespace.path("resourcequotas"), body)
    yield
    namespace.delete("resourcequotas", "limit")


@pytest.mark.own_cluster
def test_a_leader_that_is_cut_off_sends_its_clients_away_and_the_others_go_on(prices):
    leader = prices.view()["leader"]
    others = sorted(SHARDS - {leader})
    ips = {shard: prices.namespace.ip(f"prices-{shard}") for shard in SHARDS}
    before = prices.incarnations()
    with under_load(prices) as flows:
        client = pika.BlockingConnection(pika.URLParameters(prices.url(leader)))
        with partition([(ips[leader], ips[other]) for other in others]):
            with pytest.raises(ConnectionClosedByBroker, match="320"):
                eventually("the close", client.process_data_events)
            prices.await_members(others)
            flows(through=others)
            eventually("it to turn unready", lambda: not is_ready(prices.pod(leader)))
            # A restart would not help it.
            assert prices.answers(leader, "/livez")
            assert prices.admin(others[0], "/status")["problems"]
            prices.await_condition("ShardsNotReady", f"prices-{leader}")
            assert condition(prices.get(), "Available")["status"] == "True"
        prices.await_members(SHARDS).wait()
    assert prices.incarnations() == before and len(prices.claims()) == 3


@pytest.mark.own_cluster
def test_a_leader_is_frozen_and_its_successor_is_killed(prices):
    leader = prices.view()["leader"]
    with under_load(prices) as flows:
        with frozen(prices, leader):
            prices.await_members(SHARDS - {leader})
            flows(through=SHARDS - {leader})
        successor = prices.await_members(SHARDS).wait().view()
        flows()
        prices.namespace.kill(f"prices-{successor['leader']}", "broker")
        eventually("another view", lambda: prices.view()["epoch"] > successor["epoch"])
        prices.await_members(SHARDS).wait()


@pytest.mark.own_cluster
def test_a_failover_is_two_writes_however_many_queues_move(prices, installation):
    queues = [f"moving-{i}" for i in range(100)]

    def mirrors():
        every = prices.namespace.list("durablesubscriptions")
        return [each for each in every if each["spec"]["queue"] in queues]

    def homes():
        return [each.get("status", {}).get("home") for each in mirrors()]

    def calls_about_queues():
        pods = installation.pod_names("registry")
        pages = [http_get(installation.namespace.reach(pod, 8080), "/metrics") for pod in pods]
        samples = [sample for page in pages for sample in series(page).items()]
        return sum(count for name, count in samples if '"mirror"' in name or '"remove"' in name)

    def version():
        return int(prices.get()["status"]["membership"]["version"], 16)

    lost = prices.view()["leader"]
    others = sorted(SHARDS - {lost})
    with prices.channel(lost) as channel:
        for queue in queues:
            subscribe(channel, queue, "moving")
        publish(channel, "moving", ["kept"])
    eventually("their resources", lambda: homes() == [f"prices-{lost}"] * len(queues))
    before, calls = version(), calls_about_queues()
    assert calls >= len(queues)

    with frozen(prices, lost):
        prices.await_members(others)
        with prices.channel(others[0]) as channel:
            assert [take(channel, queue, 1) for queue in queues] == [["kept"]] * len(queues)
        spread = {f"prices-{shard}" for shard in others}
        eventually("the new homes to show", lambda: set(homes()) == spread)
        assert ((version() - before) % 2**64, calls_about_queues()) == (2, calls)
    prices.await_members(SHARDS)


def test_a_queue_works_although_a_quota_refuses_its_resource(namespace):
    prices = Address(namespace).apply(shards=1).wait()

    def mirroring(status):
        found = condition(prices.get(), "Mirrored")
        return found["status"] == status and found["message"]

    with quota(namespace, {"count/durablesubscriptions.topicmesh.io": "0"}):
        with prices.channel(0) as channel:
            subscribe(channel, "uncounted", "#")
            publish(channel, "oil", range(10))
            assert take(channel, "uncounted", 10) == numbers(0, 10)
        complaint = eventually("the complaint", lambda: mirroring("False"))
        assert "uncounted" in complaint and "quota" in complaint
        assert not prices.subscription("uncounted")
    eventually("its resource", lambda: prices.subscription("uncounted") and mirroring("True"))


def test_a_scale_up_that_is_stuck_shows_the_copies_in_force_and_can_be_taken_back(namespace):
    prices = Address(namespace)
    with quota(namespace, {"pods": "1"}):
        # An address is founded by all of its shards, or by fewer if it is scaled down.
        prices.apply(shards=2).wait("Refused", "refuses prices-1")
        prices.scale(1).wait()

        prices.scale(3).wait("Refused", "exceeded quota")
        address = prices.get()
        assert (address["status"]["copies"], address["status"]["wantedCopies"]) == (1, 2)
        available = condition(address, "Available")
        assert available["status"] == "True" and "a confirm needs 1" in available["message"]
        with prices.channel(0) as channel:
            subscribe(channel, "single", "#")
            publish(channel, "oil", range(10))
        prices.scale(1).wait()

    assert prices.scale(3).wait().get()["status"]["copies"] == 2
    with prices.channel(2) as channel:
        assert take(channel, "single", 10) == numbers(0, 10)
