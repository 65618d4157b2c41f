"""An address takes nothing of its neighbours', and shows the outside only what it is told to."""

import json
import os

from address import Address
from installation import CRDS
from kube import eventually, is_ready

SPEC = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties"


def create_claim(namespace, name):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"metadata": {"name": name, "labels": {"app": "rabbitmq"}}, "spec": spec}
    namespace.kube.request("POST", namespace.path("persistentvolumeclaims"), claim)


def ports(address):
    service = address.namespace.get("services", address.name)
    return [port["port"] for port in service["spec"]["ports"]]


def test_another_applications_claim_is_never_mounted(namespace):
    create_claim(namespace, "data-rabbitmq-1")
    address = Address(namespace, "rabbitmq").apply(shards=2)
    address.wait("NameTaken", "PersistentVolumeClaim data-rabbitmq-1")
    assert not namespace.list("statefulsets")

    address.scale(1).wait()
    address.scale(2).wait("NameTaken", "data-rabbitmq-1")
    assert namespace.get("statefulsets", "rabbitmq")["spec"]["replicas"] == 1
    address.scale(1).wait()
    assert "deletionTimestamp" not in str(
        namespace.get("persistentvolumeclaims", "data-rabbitmq-1")
    )


def test_a_pod_with_the_address_label_is_no_shard(namespace):
    prices = Address(namespace).apply(shards=1).wait()
    shard = prices.pod(0)
    broker = shard["spec"]["containers"][0]
    container = {"name": "app", "image": os.environ["E2E_IMAGE"], "args": ["--help"]}
    container |= {key: broker[key] for key in ("securityContext", "ports")}
    spec = {"containers": [container], "securityContext": shard["spec"]["securityContext"]}
    for name in "shop", "prices-7":
        metadata = {"name": name, "labels": {"topicmesh.io/address": "prices"}}
        pod = {"metadata": metadata, "spec": {**spec, "restartPolicy": "Never"}}
        namespace.kube.request("POST", namespace.path("pods"), pod)

    prices.change(service={"labels": {"seen": "since"}}).wait()
    assert prices.get()["status"]["shards"] == 1
    assert prices.pod(0)["metadata"]["uid"] == shard["metadata"]["uid"]
    for name in "shop", "prices-7":
        assert not {"ownerReferences", "annotations"} & set(namespace.get("pods", name)["metadata"])
    selectors = [
        namespace.get("services", n)["spec"]["selector"] for n in ("prices", "prices-peers")
    ]
    selectors += [
        namespace.get("poddisruptionbudgets", "prices")["spec"]["selector"]["matchLabels"]
    ]
    for selector in selectors:
        assert namespace.names("pods", ",".join(map("=".join, selector.items()))) == ["prices-0"]


def test_a_stateful_set_that_selects_by_that_label_is_replaced_and_its_pods_run_on(namespace):
    prices = Address(namespace).apply(shards=1).wait()
    before, old = prices.incarnations(), namespace.get("statefulsets", "prices")
    old["metadata"] = {key: old["metadata"][key] for key in ("name", "labels", "ownerReferences")}
    old["spec"]["selector"] = {"matchLabels": {"topicmesh.io/address": "prices"}}
    with prices.paused():
        namespace.kubectl("delete", "statefulset", "prices", "--cascade=orphan")
        namespace.kubectl("create", "--filename=-", stdin=json.dumps(old))

    def is_replaced():
        found = namespace.get("statefulsets", "prices")
        return found and found["spec"]["selector"] != old["spec"]["selector"]

    eventually("a new StatefulSet", is_replaced)
    assert prices.wait().incarnations() == before and is_ready(prices.pod(0))


def test_an_address_that_cannot_be_read_says_so_until_it_is_mended(namespace):
    def spread(skew):
        rule = {"maxSkew": skew, "topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
        return {"topologySpreadConstraints": [rule]}

    prices = Address(namespace).apply(shards=0, pods=spread(99_999_999_999))
    prices.wait("InvalidSpec", "spec.pods.topologySpreadConstraints[0].maxSkew")
    prices.apply(shards=0, pods=spread(1)).wait("Parked")


def test_a_service_for_the_outside_offers_plaintext_only_if_told_to(namespace):
    prices = Address(namespace).apply(shards=0).wait("Parked")
    assert ports(prices) == [5672, 5671, 15672, 15671]
    for kind in "NodePort", "LoadBalancer":
        prices.apply(shards=0, service={"type": kind}).wait("Parked")
        assert ports(prices) == [5671, 15671] and prices.secret()["uri"].startswith("amqps://")
    prices.change(tls={"allowPlaintext": True}).wait("Parked")
    assert ports(prices) == [5672, 5671, 15671]


def test_the_defaults_that_an_earlier_crd_stored_are_nobodys_word(namespace, installation):
    kube, outside = installation.kube, {"shards": 0, "service": {"type": "NodePort"}}
    said = {"tls": {"allowPlaintext": True}, "deadLetters": {"whenFull": "BlockPublishers"}}
    defaults = {
        f"{SPEC}/{parent}/properties/{field}/default": value
        for parent, fields in said.items()
        for field, value in fields.items()
    }

    def send(name, spec, *command):
        address = {"apiVersion": "topicmesh.io/v1alpha1", "kind": "MulticastAddress", "spec": spec}
        address["metadata"] = {"name": name}
        return namespace.kubectl(*command, "--filename=-", stdin=json.dumps(address))

    def change_defaults(operation):
        patch = [{"op": operation, "path": at, "value": value} for at, value in defaults.items()]
        kube.kubectl("patch", "crd", CRDS[0], "--type=json", "--patch", json.dumps(patch))

        def is_in_force():
            filled = send("trial", {}, "create", "--dry-run=server", "--output=json")
            return ("allowPlaintext" in filled) == (operation == "add")

        eventually("the changed CRD", is_in_force)

    def in_force(name):
        """Whether the Service offers plaintext, and whether the brokers are told to block."""
        address = Address(namespace, name).wait("Parked")
        eventually("the StatefulSet", lambda: namespace.get("statefulsets", name))
        template = namespace.get("statefulsets", name)["spec"]["template"]
        return 5672 in ports(address), "BlockPublishers" in str(template)

    ways = {"client": ["apply"], "server": ["apply", "--server-side"], "created": ["create"]}
    with installation.without("operator"):
        change_defaults("add")
        try:
            for name, command in ways.items():
                send(name, outside, *command)
                send(f"{name}-said", outside | said, *command)
        finally:
            change_defaults("remove")
        # As the earlier operator left it.
        seen = {"status": {"observedGeneration": 1, "seats": 0}}
        namespace.patch("multicastaddresses", "created/status", seen)

    assert in_force("client") == in_force("server") == (False, False)
    assert {in_force(f"{name}-said") for name in ways} == {(True, True)}
    assert in_force("created") == (False, True)
    assert Address(namespace, "created").get()["status"]["allowPlaintextIgnored"]

    send("client", outside | said, "apply")
    send("created", {"tls": said["tls"]}, "apply", "--server-side")
    for name in "client", "created":
        eventually(f"plaintext for {name}", lambda name=name: in_force(name) == (True, True))
