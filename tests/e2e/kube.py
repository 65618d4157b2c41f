"""The cluster that run.sh names: its API, the way to its pods, and faults on its node."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import threading
import time
import urllib.parse
from pathlib import Path

from harness import spawn, wait_for

ROOT = Path(__file__).parents[2]
# Whether this is tests/testcluster, on whose network and node we then run.
IS_OWN = "E2E_OWN_CLUSTER" in os.environ

_GROUPS = {
    "deployments": "apps/v1",
    "statefulsets": "apps/v1",
    "durablesubscriptions": "topicmesh.io/v1alpha1",
    "multicastaddresses": "topicmesh.io/v1alpha1",
    "leases": "coordination.k8s.io/v1",
    "networkpolicies": "networking.k8s.io/v1",
    "poddisruptionbudgets": "policy/v1",
    "rolebindings": "rbac.authorization.k8s.io/v1",
    "roles": "rbac.authorization.k8s.io/v1",
}


def eventually(what, attempt, deadline=120):
    """`wait_for`, at a pace that leaves the cluster its processors."""
    return wait_for(what, lambda: attempt() or time.sleep(0.15), deadline)


class Refused(Exception):
    """A command failed. The text is what it printed."""


def run(*command, stdin=None):
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=300)
    if done.returncode != 0:
        raise Refused(f"{' '.join(map(str, command))}: {done.stderr}{done.stdout}")
    return done.stdout


def condition(resource, kind="Ready"):
    conditions = (resource or {}).get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {})


def is_ready(pod):
    return condition(pod).get("status") == "True" and "deletionTimestamp" not in pod["metadata"]


def containers(pod):
    status = pod.get("status", {})
    return status.get("initContainerStatuses", []) + status.get("containerStatuses", [])


class Kube:
    def __init__(self, directory):
        self.context = os.environ["E2E_CONTEXT"]
        self.command = ["kubectl", "--context", self.context]
        # Polling through a proxy costs far less than a kubectl for each look.
        self._socket = Path(directory) / "api"
        proxy = [*self.command, "proxy", "--unix-socket", self._socket]
        self._proxy = spawn(proxy, stdout=subprocess.DEVNULL)
        eventually("kubectl proxy", lambda: self._socket.exists() or self._proxy.poll())
        assert self._socket.exists(), f"cannot use the context {self.context}"

    def close(self):
        self._proxy.terminate()
        self._proxy.wait()

    def kubectl(self, *arguments, stdin=None):
        return run(*self.command, *arguments, stdin=stdin)

    def helm(self, *arguments):
        return run("helm", "--kube-context", self.context, *arguments)

    def request(self, method, path, body=None):
        """The reply's body, or `None` if there is no such thing."""
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(str(self._socket))
            kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
            connection.request(method, path, body and json.dumps(body), {"Content-Type": kind})
            reply = connection.getresponse()
            text = reply.read().decode()
        if reply.status >= 400 and (reply.status, method) != (404, "GET"):
            raise Refused(f"{method} {path}: {text}")
        return text if reply.status < 400 else None


class Namespace:
    """Kinds go by their plural names."""

    def __init__(self, kube, name):
        self.kube = kube
        self.name = name
        self._tunnels = {}

    def create(self):
        """Every pod in these tests has to pass Pod Security's `restricted`."""
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        body = {"metadata": {"name": self.name, "labels": labels}}
        self.kube.request("POST", "/api/v1/namespaces", body)
        return self

    def exists(self):
        return self.kube.request("GET", f"/api/v1/namespaces/{self.name}") is not None

    def remove(self):
        for tunnel in self._tunnels.values():
            tunnel.close()
        with contextlib.suppress(Refused):
            self.kube.request("DELETE", f"/api/v1/namespaces/{self.name}")

    def kubectl(self, *arguments, stdin=None):
        return self.kube.kubectl("--namespace", self.name, *arguments, stdin=stdin)

    def apply(self, kind, name, spec):
        resource = {"apiVersion": "topicmesh.io/v1alpha1", "kind": kind, "spec": spec}
        resource["metadata"] = {"name": name}
        self.kubectl("apply", "--filename=-", stdin=json.dumps(resource))

    def path(self, kind):
        group = f"apis/{_GROUPS[kind]}" if kind in _GROUPS else "api/v1"
        return f"/{group}/namespaces/{self.name}/{kind}"

    def get(self, kind, name):
        return json.loads(self.kube.request("GET", f"{self.path(kind)}/{name}") or "null")

    def list(self, kind, labels=""):
        query = urllib.parse.urlencode({"labelSelector": labels})
        return json.loads(self.kube.request("GET", f"{self.path(kind)}?{query}"))["items"]

    def names(self, kind, labels=""):
        return [each["metadata"]["name"] for each in self.list(kind, labels)]

    def patch(self, kind, name, patch):
        self.kube.request("PATCH", f"{self.path(kind)}/{name}", patch)

    def delete(self, kind, name, **options):
        self.kube.request("DELETE", f"{self.path(kind)}/{name}", options or None)

    def set_secret(self, name, data):
        if self.get("secrets", name):
            self.patch("secrets", name, {"stringData": data})
        else:
            secret = {"metadata": {"name": name}, "stringData": data}
            self.kube.request("POST", self.path("secrets"), secret)

    def event_reasons(self, kind):
        events = self.list("events")
        return {event["reason"] for event in events if event["involvedObject"]["kind"] == kind}

    def logs(self):
        """By pod and container, with what the container's last run wrote."""
        found = {}
        for pod in self.list("pods"):
            for container in containers(pod):
                name = pod["metadata"]["name"]
                path = f"{self.path('pods')}/{name}/log?container={container['name']}"
                for previous in ["true"] * (container["restartCount"] > 0) + ["false"]:
                    with contextlib.suppress(Refused):
                        key = f"{name}/{container['name']}"
                        text = self.kube.request("GET", f"{path}&previous={previous}")
                        found[key] = found.get(key, "") + (text or "")
        return found

    def ip(self, pod):
        return self.get("pods", pod)["status"]["podIP"]

    def reach(self, pod, port, host=None):
        """A host and port that lead to the pod. `host` is its name in the cluster's DNS."""
        if IS_OWN:
            return host or self.ip(pod), port
        if (pod, port) not in self._tunnels:
            self._tunnels[pod, port] = _Tunnel(self, pod, port)
        return self._tunnels[pod, port].address()

    def signal(self, pod, container, name):
        (status,) = (c for c in containers(self.get("pods", pod)) if c["name"] == container)
        run("ctr", "tasks", "kill", "--signal", name, status["containerID"].split("//")[1])

    def kill(self, pod, container):
        """As abruptly as this cluster allows."""
        if IS_OWN:
            self.signal(pod, container, "SIGKILL")
        else:
            self.delete("pods", pod, gracePeriodSeconds=1)


class _Tunnel:
    """A local port that leads to a pod of this name, also once the pod was replaced."""

    def __init__(self, namespace, pod, port):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self._command = [*namespace.kube.command, "port-forward", "--namespace", namespace.name]
        self._command += [f"pod/{pod}", f"{self._port}:{port}"]
        self._closed, self._tried = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._keep_open, daemon=True)
        self._thread.start()

    def address(self):
        self._tried.wait()
        return "127.0.0.1", self._port

    def close(self):
        self._closed.set()
        self._thread.join()

    def _keep_open(self):
        while not self._closed.is_set():
            self._tried.clear()
            with spawn(self._command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
                process.stdout.readline()
                self._tried.set()
                threading.Thread(target=_discard, args=[process.stdout], daemon=True).start()
                while process.poll() is None and not self._closed.wait(0.1):
                    pass
                process.terminate()
            self._closed.wait(0.3)


def _discard(stream):
    with contextlib.suppress(ValueError):
        for _ in stream:
            pass


@contextlib.contextmanager
def partition(pairs=(), from_api=()):
    """Drops what passes within each pair of pod IPs, and between `from_api` and the API server."""
    assert IS_OWN, "anywhere else this would change the firewall of the user's machine"
    between = [f"ip saddr {a} ip daddr {b} drop" for pair in pairs for a, b in (pair, pair[::-1])]
    to_api = [f"ip saddr {ip} tcp dport 6443 drop" for ip in from_api]
    answers = [f"ip daddr {ip} tcp sport 6443 drop" for ip in from_api]
    lines = ["table inet e2e {"]
    for hook, rules in ("forward", between), ("input", to_api), ("output", answers):
        lines += [f"chain to_{hook} {{", f"type filter hook {hook} priority -10", *rules, "}"]
    run("nft", "--file", "-", stdin="\n".join([*lines, "}\n"]))
    try:
        yield
    finally:
        run("nft", "delete", "table", "inet", "e2e")
