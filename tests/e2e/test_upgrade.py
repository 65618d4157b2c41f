"""Upgrading and uninstalling the chart. These change the installation, so they come last."""

import json
import os
import re
import ssl
import time

import pytest

from address import Address, http_get, series, subscribe
from installation import CRDS
from kube import ROOT, eventually, run
from load import under_load


def rotate_authority(prices, installation):
    def accepts(ca):
        try:
            with prices.channel(0, ca=ca):
                return True
        except ssl.SSLCertVerificationError:
            return False

    old = prices.secret()["ca.crt"]
    installation.namespace.delete("secrets", "topicmesh-ca")
    both = eventually("both", lambda: (now := prices.secret()["ca.crt"]) != old and now)
    assert both.count("BEGIN") == 2 and accepts(old)

    def is_over():
        assert accepts(both)
        return old not in prices.secret()["ca.crt"]

    eventually("the old authority to go", is_over)
    assert accepts(prices.secret()["ca.crt"]) and not accepts(old)


@pytest.mark.own_cluster
def test_a_chart_upgrade_brings_its_crds_its_image_and_short_lived_certificates(
    namespace, installation
):
    prices, kube = Address(namespace).apply(shards=3).wait(), installation.kube
    image = "docker.io/library/topicmesh"
    run("ctr", "images", "tag", "--force", f"{image}:e2e", f"{image}:next")
    # As if the older chart had lacked a field.
    pods = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/pods"
    older = json.dumps([{"op": "remove", "path": pods}])
    kube.kubectl("patch", "crd", CRDS[0], "--type=json", "--patch", older)

    with under_load(prices):
        installation.namespace.set_secret("hub", {"token": "secret"})
        values = {"certificateLifetime": "30s", "authorityOverlap": "12s"}
        installation.ensure({"image.tag": "next", "imagePullSecrets[0].name": "hub", **values})
        assert "topologySpreadConstraints" in kube.kubectl("get", "crd", CRDS[0], "--output=json")
        eventually(
            "the new image",
            lambda: (
                [p["spec"]["containers"][0]["image"] for p in prices.pods()]
                == ["topicmesh:next"] * 3
            ),
        )
        before = prices.wait().incarnations()
        assert prices.pod(0)["spec"]["imagePullSecrets"] == [{"name": "hub"}]
        assert namespace.get("secrets", "hub")["data"] == {"token": "c2VjcmV0"}

        def seconds_left():
            left = [
                prices.metric(shard, f'certificate_seconds_left{{certificate="{name}"}}')
                for shard in range(3)
                for name in ("internal", "clients")
            ]
            for pod in installation.pod_names("registry"):
                page = http_get(installation.namespace.reach(pod, 8080), "/metrics")
                left.append(series(page)["topicmesh_registry_certificate_seconds_left"])
            return left

        first = eventually("brief certificates", lambda: max(left := seconds_left()) <= 30 and left)
        all_expired = time.monotonic() + max(first) + 1
        rotate_authority(prices, installation)
        eventually("those certificates to expire", lambda: time.monotonic() > all_expired)
        eventually("their successors", lambda: min(seconds_left()) > 0)
        assert prices.incarnations() == before
        # A new pod makes every component shake hands again.
        with prices.replacing(2), prices.channel(0, ca=prices.secret()["ca.crt"]):
            pass
        with prices.channel(2) as channel:
            subscribe(channel, "renewed", "#")


def test_nothing_hangs_on_an_uninstall_and_the_plain_manifests_take_over(namespace, installation):
    prices, kube = Address(namespace).apply(shards=1).wait(), installation.kube
    manifests = [(ROOT / "deploy" / name).read_text() for name in ("crds.yaml", "topicmesh.yaml")]
    manifests = "---\n".join(manifests).replace("topicmesh-system", installation.namespace.name)
    manifests = re.sub(r"topicmesh:[0-9][\w.-]*", os.environ["E2E_IMAGE"], manifests)

    with under_load(prices, [0]) as flows:
        installation.uninstall()
        eventually("its pods to go", lambda: not installation.namespace.list("pods"))
        flows()
        kube.kubectl("apply", "--filename=-", stdin=manifests)
        prices.change(service={"labels": {"seen": "again"}}).wait()
    with prices.channel(0) as channel:
        subscribe(channel, "left-behind", "#")

    ours = "deployment,clusterrole,clusterrolebinding", "topicmesh-operator", "topicmesh-registry"
    installation.namespace.kubectl("delete", *ours)
    kube.kubectl("delete", "clusterrole", "topicmesh-view", "topicmesh-edit")
    eventually("its pods to go", lambda: not installation.namespace.list("pods"))
    namespace.remove()
    eventually("the namespace to go", lambda: not namespace.exists())
