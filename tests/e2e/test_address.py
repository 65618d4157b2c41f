"""The main job: apply an address, publish on any shard, receive on all, delete it."""

import time

import pika
import pytest
from pika.exceptions import ConnectionClosedByBroker

from address import Address, numbers, publish, series, subscribe, take
from kube import IS_OWN, ROOT, Refused, eventually
from load import FAULTS, bench, report, under_load

OWNED = {
    "statefulsets": ["prices"],
    "services": ["prices", "prices-peers"],
    "secrets": ["prices-credentials", "prices-internal"],
    "serviceaccounts": ["prices-shard"],
    "roles": ["prices-shard"],
    "rolebindings": ["prices-shard"],
    "poddisruptionbudgets": ["prices"],
}


def owned(address):
    return {kind: address.namespace.names(kind, address.selector) for kind in OWNED}


def test_the_example_from_apply_to_delete(namespace):
    example = ROOT / "deploy/examples/prices.yaml"
    namespace.kubectl("apply", "--filename", example)
    namespace.kubectl("wait", "--for=condition=Ready", "multicastaddress/prices", "--timeout=2m")
    prices = Address(namespace).wait()
    host = f"prices.{namespace.name}.svc"
    row = namespace.kubectl("get", "multicastaddress", "--no-headers").split()
    assert row[:-1] == ["prices", "3", "3", "2", "Ready", f"amqp://{host}:5672"]
    assert prices.get()["status"]["observedGeneration"] == 1
    assert owned(prices) == OWNED
    credentials = prices.secret()
    assert set(credentials) == {
        "username",
        "password",
        "host",
        "port",
        "uri",
        "jmsUri",
        "httpUri",
        "ca.crt",
    }
    # Spring Boot does not decode a path, and Qpid JMS refuses a login before the host.
    assert credentials["uri"].endswith(":5672") and "@" not in credentials["jmsUri"]

    with bench(prices, range(3), "--messages=100000") as process:
        found = report(process, [*FAULTS, "redelivered"])
    assert (found["confirmed"], found["deliveries"]) == (100_000, 300_000)

    # Only our own cluster lets us reach a Service from here.
    uri = credentials["uri"] if IS_OWN else prices.url(0)
    with pika.BlockingConnection(pika.URLParameters(uri)) as connection:
        subscribe(connection.channel(), "left-behind", "#")
    eventually("its resource", lambda: prices.subscription("left-behind"))

    namespace.kubectl("delete", "--filename", example)
    eventually("its objects to go", lambda: not any(owned(prices).values()) and not prices.pods())
    eventually("its subscriptions to go", lambda: not namespace.list("durablesubscriptions"))


def test_a_pod_is_deleted_under_load_and_its_subscription_resumes_through_another(prices):
    with prices.channel(1) as channel:
        subscribe(channel, "offline", "eu.#")
        publish(channel, "eu.oil", range(50))
        assert take(channel, "offline", 20) == numbers(0, 20)
    home = prices.home("offline")
    old = prices.pod(home)["metadata"]["uid"]
    assert "prices-offline-" in prices.namespace.kubectl("get", "durablesubscriptions")

    with under_load(prices), prices.replacing(home), prices.channel((home + 1) % 3) as channel:
        eventually("the home to go", lambda: old not in str(prices.pod(home)))
        publish(channel, "eu.oil", range(50, 100))
        assert take(channel, "offline", 80) == numbers(20, 100)


def test_a_stopping_shard_tells_its_clients_to_reconnect(prices):
    with under_load(prices):
        client = pika.BlockingConnection(pika.URLParameters(prices.url(0)))
        with prices.replacing(0), pytest.raises(ConnectionClosedByBroker, match="320"):
            eventually("the close", client.process_data_events)


def test_drift_is_repaired(prices):
    namespace, before = prices.namespace, prices.incarnations()
    with under_load(prices):
        for kind in "services", "roles", "poddisruptionbudgets":
            namespace.delete(kind, OWNED[kind][0])
        namespace.patch("services", "prices-peers", {"spec": {"publishNotReadyAddresses": False}})
        namespace.patch("secrets", "prices-credentials", {"stringData": {"port": "1"}})
        namespace.kubectl("set", "image", "statefulset/prices", "broker=stray")
        eventually(
            "the repairs",
            lambda: (
                owned(prices) == OWNED
                and namespace.get("services", "prices-peers")["spec"].get(
                    "publishNotReadyAddresses"
                )
                and prices.secret()["port"] == "5672"
                and "stray" not in str(namespace.get("statefulsets", "prices")["spec"])
            ),
        )
    assert prices.incarnations() == before


def test_a_paused_address_is_left_alone(prices):
    with prices.paused():
        prices.change(service={"labels": {"team": "a"}}).wait("Paused")
        assert not prices.namespace.list("services", "team=a")
    assert prices.wait().namespace.names("services", "team=a") == ["prices"]


def test_a_settled_address_causes_no_writes(prices, installation):
    watched = [*OWNED, "pods", "persistentvolumeclaims", "multicastaddresses"]
    watched += ["durablesubscriptions", "networkpolicies"]

    def writes():
        """The API server also counts the writes that change nothing."""
        counts = series(installation.kube.request("GET", "/metrics")).items()
        return sum(
            count
            for name, count in counts
            if name.startswith("apiserver_request_total{")
            and any(
                f'resource="{kind}",scope="resource",subresource="{part}"' in name
                for kind in watched
                for part in ("", "status")
            )
            and not any(f'verb="{verb}"' in name for verb in ("GET", "LIST", "WATCH"))
        )

    def only_our_write_in_six_seconds():
        before = writes()
        # This makes the operator go over the address.
        poke = {"metadata": {"annotations": {"poked": str(time.time())}}}
        prices.namespace.patch("multicastaddresses", "prices", poke)
        time.sleep(6)
        return writes() == before + 1

    eventually("a quiet spell", only_our_write_in_six_seconds)


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ({"shards": -1}, "greater than or equal to 0"),
        ({"shard": 3}, 'unknown field "spec.shard"'),
        ({"shards": 2, "copies": 3}, "lower copies or raise shards"),
        ({"storage": {"size": "1Mi"}}, "must be from 64Mi"),
        ({"limits": {"maxMessageSize": "lots"}}, "spec.limits.maxMessageSize"),
        ({"limits": {"maxLag": "1Ti"}}, "from 1Mi to storage.size"),
        ({"storage": {"size": "64Mi"}, "limits": {"maxMessageSize": "17Mi"}}, "a quarter of"),
        ({"limits": {"consumerTimeout": "30"}}, "at least 1s, with a unit"),
        ({"lastValue": {"missingKey": "Drop"}}, "Unsupported value"),
        ({"users": [{"name": "admin", "passwordSecretRef": {"name": "a"}}]}, "are taken"),
    ],
)
def test_a_bad_spec_is_refused_at_apply(prices, spec, complaint):
    with pytest.raises(Refused, match=complaint):
        Address(prices.namespace, "bad").apply(**spec)


def test_every_example_is_accepted(prices):
    prices.namespace.kubectl("apply", "--dry-run=server", "--filename", ROOT / "deploy/examples")


def test_an_object_of_somebody_elses_is_left_alone(prices):
    prices.namespace.kubectl("create", "service", "clusterip", "shop", "--tcp=80")
    Address(prices.namespace, "shop").apply().wait("NameTaken", "Service shop already exists")
    assert prices.namespace.get("services", "shop")["spec"]["ports"][0]["port"] == 80
