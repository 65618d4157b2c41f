"""The chart's release: the operator and the subscription service."""

import contextlib
import os

import yaml

from kube import ROOT, Namespace, eventually, is_ready, run

CHART = ROOT / "charts/topicmesh"
CRDS = ["multicastaddresses.topicmesh.io", "durablesubscriptions.topicmesh.io"]


def render(*settings):
    """The chart's objects, by kind and name."""
    flags = [f"--set={setting}" for setting in settings]
    text = run("helm", "template", CHART, "--kube-version=1.34.0", *flags)
    return {
        (each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each
    }


class Installation:
    def __init__(self, kube, directory):
        # The tests stop the operator and remove the CRDs.
        assert not kube.kubectl("get", "crd", "--ignore-not-found", *CRDS), (
            f"topicmesh is already installed in {kube.context}; name a cluster without it"
        )
        self.kube = kube
        self.namespace = Namespace(kube, "topicmesh-e2e").create()
        self._values = None
        # As a user gets it, with nothing of the checkout around it.
        run("helm", "package", CHART, "--destination", directory)
        (self._package,) = directory.glob("*.tgz")

    def ensure(self, values=None, chart=None):
        """Installs or upgrades the chart, unless it has these values already."""
        repository, _, tag = os.environ["E2E_IMAGE"].rpartition(":")
        values = {"image.repository": repository, "image.tag": tag, **(values or {})}
        if values != self._values:
            settings = [f"--set-string={key}={value}" for key, value in values.items()]
            self._helm("upgrade", chart or self._package, "--install", *settings)
            self._values = values
            self._wait("operator", 2)
            self._wait("registry", 2)

    def uninstall(self):
        if self._values:
            self._helm("uninstall", "--wait")
            self._values = None

    def remove(self):
        self.uninstall()
        self.kube.kubectl("delete", "crd", "--ignore-not-found", *CRDS)
        self.namespace.remove()

    def pods(self, component):
        return self.namespace.list("pods", f"app.kubernetes.io/component={component}")

    def pod_names(self, component):
        return [pod["metadata"]["name"] for pod in self.pods(component)]

    def leader(self):
        def holder():
            lease = self.namespace.get("leases", "topicmesh-operator")
            return lease and lease["spec"].get("holderIdentity")

        return eventually("a leader", holder)

    def replace_leader(self):
        """The operator does nothing as it stops but release its Lease, so this is as a crash."""
        old = self.leader()
        self.namespace.delete("pods", old)
        eventually("another leader", lambda: self.leader() != old)

    @contextlib.contextmanager
    def without(self, *components):
        try:
            self._scale(components, 0)
            yield
        finally:
            self._scale(components, 2)

    def _scale(self, components, replicas):
        for name in components:
            patch = {"spec": {"replicas": replicas}}
            self.namespace.patch("deployments", f"topicmesh-{name}", patch)
        for name in components:
            self._wait(name, replicas)

    def _wait(self, component, replicas):
        def is_rolled_out():
            deployment = self.namespace.get("deployments", f"topicmesh-{component}")
            status, pods = deployment["status"], self.pods(component)
            return (
                status.get("observedGeneration") == deployment["metadata"]["generation"]
                and status.get("updatedReplicas", 0) == len(pods) == replicas
                and all(map(is_ready, pods))
            )

        eventually(f"{replicas} replicas of the {component}", is_rolled_out)

    def _helm(self, verb, *arguments):
        self.kube.helm(verb, "topicmesh", *arguments, "--namespace", self.namespace.name)
