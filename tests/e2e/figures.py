"""Measures the figures in docs/operations.md, on tests/testcluster: `make e2e-figures`."""

import argparse
import contextlib
import os
import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from address import Address
from installation import Installation
from kube import IS_OWN, Kube, Namespace, condition, containers, eventually, run


def seconds_to_ready(kube, attempt):
    namespace = Namespace(kube, f"topicmesh-ready-{attempt}").create()
    started = time.monotonic()
    Address(namespace).apply(shards=3).await_condition("Ready")
    seconds = time.monotonic() - started
    namespace.remove()
    eventually("the namespace to go", lambda: not namespace.exists())
    return seconds


def park(namespace, addresses, subscriptions):
    def create(plural, kind, name, spec):
        resource = {"apiVersion": "topicmesh.io/v1alpha1", "kind": kind, "spec": spec}
        namespace.kube.request(
            "POST", namespace.path(plural), resource | {"metadata": {"name": name}}
        )

    def subscription(i):
        spec = {"address": f"a{i % addresses}", "bindings": [{"routingKey": f"key.{i}.#"}]}
        create("durablesubscriptions", "DurableSubscription", f"s{i}", spec)

    def all_have(plural, reason):
        time.sleep(5)
        return all(condition(each).get("reason") == reason for each in namespace.list(plural))

    for i in range(addresses):
        create("multicastaddresses", "MulticastAddress", f"a{i}", {"shards": 0})
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(subscription, range(subscriptions)))
    eventually("the addresses", lambda: all_have("multicastaddresses", "Parked"), 1200)
    eventually("the subscriptions", lambda: all_have("durablesubscriptions", "Pending"), 1200)


def peak_mebibytes(pod):
    """Of the process itself. Its id is one in the cluster's own namespace, as is that /proc."""
    (container,) = containers(pod)
    tasks = dict(line.split()[:2] for line in run("ctr", "tasks", "list").splitlines())
    pid = tasks[container["containerID"].split("//")[1]]
    init = Path(os.environ["TESTCLUSTER_DIR"], "init.pid").read_text().strip()
    status = Path(f"/proc/{init}/root/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--addresses", type=int, default=200)
    parser.add_argument("--subscriptions", type=int, default=5000)
    args = parser.parse_args()
    assert IS_OWN, "the figures are measured on tests/testcluster; leave out E2E_CONTEXT"
    with tempfile.TemporaryDirectory() as directory, contextlib.closing(Kube(directory)) as kube:
        installation = Installation(kube)
        installation.ensure()
        times = [seconds_to_ready(kube, attempt) for attempt in range(args.runs)]
        median = statistics.median(times)
        print(f"apply to Ready, three shards: median {median:.1f} s, slowest {max(times):.1f} s")

        park(Namespace(kube, "topicmesh-parked").create(), args.addresses, args.subscriptions)
        print(f"with {args.addresses} parked addresses and {args.subscriptions} subscriptions:")
        for component in "operator", "registry":
            peak = max(map(peak_mebibytes, installation.pods(component)))
            print(f"  {component}: peak {peak:.0f} MiB resident")


if __name__ == "__main__":
    main()
