"""Applied subscriptions, metrics, logs and the command line."""

import json
import os
import re
import time

from address import http_get, numbers, publish, series, subscribe, take
from harness import BINARY
from installation import CHART, render
from kube import ROOT, condition, eventually, run
from load import under_load


def test_an_applied_subscription_collects_and_shows_its_figures(prices):
    namespace = prices.namespace

    def row():
        return namespace.kubectl("get", "durablesubscription", "audit", "--no-headers").split()

    def shows(**figures):
        return figures.items() <= namespace.get("durablesubscriptions", "audit")["status"].items()

    namespace.kubectl("apply", "--filename", ROOT / "deploy/examples/subscription.yaml")
    namespace.kubectl("wait", "--for=condition=Ready", "durablesubscription/audit", "--timeout=2m")
    detail = prices.admin(0, "/subscriptions/show?queue=audit")
    assert detail["arguments"] == {"x-delivery-limit": 5}

    with under_load(prices), prices.channel(1) as channel:
        publish(channel, "us.oil", ["elsewhere"])
        publish(channel, "eu.oil", range(10))
        channel.basic_reject(channel.basic_get("audit")[0].delivery_tag, requeue=False)
        channel.basic_consume("audit", lambda *_: None)
        eventually("its figures", lambda: shows(backlog=9, consumers=1, deadLetters=1))
        assert row()[1:-1] == ["prices", f"prices-{detail['home']}", "9", "1", "1", "Ready"]
    with prices.channel(2) as channel:
        assert take(channel, "audit", 9) == numbers(1, 10)
    assert "Ready" in namespace.event_reasons("DurableSubscription")

    namespace.delete("durablesubscriptions", "audit")
    eventually(
        "its queue to go", lambda: not prices.admin(0, "/subscriptions?search=audit")["items"]
    )


def test_status_writes_are_throttled(prices):
    namespace, versions = prices.namespace, set()
    namespace.apply("DurableSubscription", "busy", {"address": "prices", "bindings": [{}]})

    def is_settled():
        resource = namespace.get("durablesubscriptions", "busy")
        is_claimed = "topicmesh.io/claim" in resource["metadata"]["annotations"]
        return is_claimed and condition(resource).get("status") == "True"

    eventually("the queue", is_settled)
    started = time.monotonic()
    with prices.channel(0) as channel:

        def has_shown_a_backlog():
            publish(channel, "oil", ["tick"])
            resource = namespace.get("durablesubscriptions", "busy")
            versions.add(resource["metadata"]["resourceVersion"])
            return resource["status"].get("backlog", 0) > 10

        eventually("a backlog in the status", has_shown_a_backlog)
    # The version it had, and one write in every ten seconds that has begun.
    assert len(versions) <= 2 + (time.monotonic() - started) // 10


def test_a_subscription_that_cannot_work_says_why(prices):
    namespace = prices.namespace
    for name, spec, reason in [
        ("homeless", {"address": "nowhere"}, "AddressNotFound"),
        ("unbound", {"address": "prices", "bindings": [{"exchange": "nowhere"}]}, "Refused"),
    ]:
        namespace.apply("DurableSubscription", name, spec)
        wanted = f"--for=jsonpath={{.status.conditions[0].reason}}={reason}"
        namespace.kubectl("wait", wanted, f"durablesubscription/{name}", "--timeout=2m")
        assert "nowhere" in condition(namespace.get("durablesubscriptions", name))["message"]


def monitored(namespace):
    """The pods and ports that the chart's PodMonitor picks, as Prometheus would."""
    monitor = render("monitoring.podMonitor.enabled=true")["PodMonitor", "topicmesh"]["spec"]
    labels = ",".join(map("=".join, monitor["selector"]["matchLabels"].items()))
    wanted = [endpoint["port"] for endpoint in monitor["podMetricsEndpoints"]]
    return [
        namespace.reach(pod["metadata"]["name"], port["containerPort"])
        for pod in namespace.list("pods", labels)
        for container in pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
        for port in container["ports"]
        if port["name"] in wanted
    ]


def test_the_pod_monitor_finds_every_metric_that_the_chart_uses(prices, installation):
    files = "".join(path.read_text() for path in (CHART / "files").iterdir())
    targets = monitored(prices.namespace) + monitored(installation.namespace)
    assert len(targets) == 10, "three brokers and forwarders, two operators and services"
    with under_load(prices):
        samples = [name for target in targets for name in series(http_get(target, "/metrics"))]
        assert prices.metric(0, "confirm_seconds_count") > 0
        assert prices.metric(0, "fsync_seconds_count") > 0
    assert set(re.findall(r"topicmesh_\w+", files)) - {s.split("{")[0] for s in samples} == set()


def test_every_component_logs_json(prices, installation):
    logs = prices.namespace.logs() | installation.namespace.logs()
    spoke = set()
    for name, log in logs.items():
        for line in log.splitlines():
            assert {"timestamp", "level", "message"} <= set(json.loads(line)), line
            spoke.add(name.partition("/")[2])
    assert spoke == {"broker", "forwarder", "operator", "registry"}


def test_the_command_line_finds_its_own_way_in_as_a_kubectl_plugin(prices, tmp_path, monkeypatch):
    (tmp_path / "kubectl-topicmesh").symlink_to(BINARY)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    where = "--context", prices.namespace.kube.context, "--namespace", prices.namespace.name

    def topicmesh(*arguments):
        return run("kubectl", "topicmesh", *arguments, *where)

    with prices.channel(0) as channel:
        subscribe(channel, "greetings", "greeting")
        topicmesh("publish", "greeting", "hello")
        assert take(channel, "greetings", 1) == ["hello"]
    shards = json.loads(topicmesh("status", "prices", "-o", "json"))["shards"]
    assert [shard["report"]["phase"] for shard in shards] == ["serving"] * 3
    assert "greetings" in topicmesh("subscriptions", "list", "--shard", "1")
    assert "<html" in prices.console_page()
