"""What OpenShift, a mesh, a load balancer, GitOps and a shared cluster ask of an address."""

import datetime
import json

import yaml

from address import Address, numbers, publish, subscribe, take
from harness import BINARY
from kube import condition, eventually, run

GROUP = 1000680000


def differences(wanted, live, path=""):
    """Where a live object does not have what was applied."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        return [d for k, v in wanted.items() for d in differences(v, live.get(k), f"{path}.{k}")]
    if isinstance(wanted, list) and isinstance(live, list) and len(wanted) == len(live):
        return [d for pair in zip(wanted, live, strict=True) for d in differences(*pair, path)]
    return [] if wanted == live else [path]


def test_nothing_that_the_chart_applies_drifts(installation):
    installation.ensure()
    kube = installation.kube
    manifest = kube.helm("get", "manifest", "topicmesh", "--namespace", installation.namespace.name)
    live = json.loads(kube.kubectl("get", "--filename=-", "--output=json", stdin=manifest))["items"]
    wanted = [each for each in yaml.safe_load_all(manifest) if each]
    assert differences(wanted, live) == []


def test_a_new_resource_does_not_look_healthy(namespace):
    for kind, spec in ("MulticastAddress", {}), ("DurableSubscription", {"address": "prices"}):
        resource = {"apiVersion": "topicmesh.io/v1alpha1", "kind": kind, "spec": spec}
        resource["metadata"] = {"name": "new"}
        made = namespace.kubectl(
            "create", "--filename=-", "--output=json", stdin=json.dumps(resource)
        )
        assert json.loads(made)["status"] == {"observedGeneration": -1}


def test_an_address_in_a_guarded_namespace_behind_a_load_balancer(namespace):
    ranges = f"openshift.io/sa.scc.supplemental-groups={GROUP}/10000"
    namespace.kubectl("annotate", "namespace", namespace.name, ranges)
    namespace.kubectl("create", "quota", "team", "--hard=limits.memory=2Gi")
    prices = Address(namespace).apply(shards=2, service={"settleSeconds": 4})

    # One pod fits the quota.
    prices.await_condition("Refused", "exceeded quota: team")
    assert condition(prices.get(), "Stalled")["status"] == "True"
    listed = run(BINARY, "status", "-A", "--context", namespace.kube.context).splitlines()
    (row,) = (line.split() for line in listed if line.startswith(namespace.name))
    assert row[1:5] == ["prices", "0/2", "no", "Refused"]
    namespace.delete("resourcequotas", "team")
    # The StatefulSet's controller waits ever longer between its attempts, unless it is nudged.
    namespace.patch("statefulsets", "prices", {"metadata": {"annotations": {"nudged": "yes"}}})
    assert not condition(prices.wait().get(), "Stalled")

    for pod in prices.pods():
        assert pod["spec"]["securityContext"]["fsGroup"] == GROUP
        assert "runAsUser" not in json.dumps(pod["spec"]) and "0.0.0.0" not in json.dumps(
            pod["spec"]
        )
    ports = [port for service in namespace.list("services") for port in service["spec"]["ports"]]
    protocols = {port["name"]: port["appProtocol"] for port in ports}
    tls = dict.fromkeys(["amqps", "relay", "grpc"], "tls")
    assert protocols == {"amqp": "tcp", "http": "http", "https": "https", **tls}
    assert namespace.get("services", "prices")["spec"]["ipFamilyPolicy"] == "PreferDualStack"

    with prices.channel(1) as channel:
        subscribe(channel, "declared", "#")
        mirror = eventually("its resource", lambda: prices.subscription("declared"))["metadata"]
        assert "Prune=false" in mirror["annotations"]["argocd.argoproj.io/sync-options"]
        prices.change(pods={"labels": {"rolled": "yes"}})
        eventually("the first to go", lambda: "deletionTimestamp" in prices.pod(1)["metadata"])
        publish(channel, "oil", range(3))

    def next_to_go():
        pod = prices.pod(0)["metadata"]
        return "deletionTimestamp" in pod and pod

    going, when = eventually("the second to go", next_to_go), datetime.datetime.fromisoformat
    told = when(going["deletionTimestamp"]) - datetime.timedelta(
        seconds=going["deletionGracePeriodSeconds"]
    )
    assert (told - when(condition(prices.pod(1))["lastTransitionTime"])).total_seconds() >= 4
    with prices.wait().channel(0) as channel:
        assert take(channel, "declared", 3) == numbers(0, 3)
