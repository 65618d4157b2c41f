"""What the chart renders."""

import json
import re

import pytest
import yaml

from harness import BINARY
from installation import CHART, render
from kube import ROOT, Refused, run

ALERTS = CHART / "files/alerts.yaml"


def test_the_plain_manifests_match_the_chart():
    committed = (ROOT / "deploy/topicmesh.yaml").read_text()
    rendered = run(ROOT / "deploy/render.sh")
    assert list(yaml.safe_load_all(committed)) == list(yaml.safe_load_all(rendered)), (
        "run `make generate`"
    )


@pytest.mark.parametrize("setting", ["image.pullPolicy=Often", "operator.replica=1", "imgae.tag=1"])
def test_the_values_schema_refuses_a_mistake(setting):
    with pytest.raises(Refused, match="schema"):
        render(setting)


def test_values_reach_the_pods():
    objects = render(
        "image.tag=20261225", "registry.nodeSelector.disk=fast", "registry.podLabels.team=a"
    )
    pod = objects["Deployment", "topicmesh-registry"]["spec"]["template"]
    assert pod["spec"]["containers"][0]["image"] == "topicmesh:20261225"
    assert (pod["spec"]["nodeSelector"], pod["metadata"]["labels"]["team"]) == (
        {"disk": "fast"},
        "a",
    )


def test_a_digest_and_pull_secrets_reach_every_pod():
    digest = "sha256:" + "ab" * 32
    objects = render(f"image.digest={digest}", "image.tag=v", "imagePullSecrets[0].name=hub")
    pod = objects["Deployment", "topicmesh-operator"]["spec"]["template"]["spec"]
    (operator,) = pod["containers"]
    assert (operator["image"], pod["imagePullSecrets"]) == (
        f"topicmesh:v@{digest}",
        [{"name": "hub"}],
    )
    assert {f"--image={operator['image']}", "--image-pull-secrets=hub"} <= set(operator["args"])


def test_it_renders_the_same_twice_and_leaves_the_user_to_the_platform():
    objects = render()
    assert objects == render()
    assert not re.search(
        "runAsUser|runAsGroup|fsGroup|0[.]0[.]0[.]0",
        json.dumps([o for o in objects.values() if o["kind"] == "Deployment"]),
    )
    assert objects["Service", "topicmesh-registry"]["spec"]["ports"][0]["appProtocol"] == "tls"


def test_a_release_has_one_version_and_its_archives(tmp_path):
    version = run(BINARY, "--version").split()[1]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    newest = re.search("^## (.*)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert {chart["version"], chart["appVersion"], newest} == {version}
    # A debug build would take long to compress.
    (tmp_path / "small").write_text(f'#!/bin/sh\nexec "{BINARY}" "$@"\n')
    (tmp_path / "small").chmod(0o755)
    run(
        "env", "IMAGE=example.com/tm", ROOT / "deploy/dist.sh", tmp_path / "small", tmp_path / "out"
    )
    (archive,) = (tmp_path / "out").glob(f"topicmesh-v{version}-linux-*.tar.gz")
    run("tar", "--extract", "--file", archive, "--directory", tmp_path)
    run(tmp_path / "topicmesh", "validate", tmp_path / "examples/prices.yaml")
    package = tmp_path / f"out/topicmesh-{version}.tgz"
    assert f"example.com/tm:{version}" in run("helm", "template", package, "--kube-version=1.34.0")


def test_monitoring_is_offered():
    objects = render(
        *(f"monitoring.{x}.enabled=true" for x in ("podMonitor", "alerts", "dashboard"))
    )
    endpoints = objects["PodMonitor", "topicmesh"]["spec"]["podMetricsEndpoints"]
    assert [endpoint["port"] for endpoint in endpoints] == ["http", "forwarder-http"]
    assert objects["PrometheusRule", "topicmesh"]["spec"] == yaml.safe_load(ALERTS.read_text())
    assert json.loads(objects["ConfigMap", "topicmesh-dashboard"]["data"]["topicmesh.json"])[
        "panels"
    ]
    assert ("PodMonitor", "topicmesh") not in render()


def test_promtool_accepts_the_dashboards_queries(tmp_path):
    panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    queries = [panel["targets"][0]["expr"].replace("$__rate_interval", "1m") for panel in panels]
    rules = [{"record": f"panel_{i}", "expr": query} for i, query in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "a", "rules": rules}]}))
    run("promtool", "check", "rules", tmp_path / "rules.yaml")


READY_SHARDS = 'operator_ready_shards{address_namespace="shop",address="prices"}'
UP = 'up{job="topicmesh"}'
# By alert: a series, its values while all is well, and its values in trouble.
CASES = {
    "AddressNotReady": ("operator_address_ready", "1+0x30", "0+0x30"),
    "NoShardReady": ("broker_ready", "1+0x30", "0+0x30"),
    "PublishersBlocked": ("broker_publishers_blocked", "0+0x30", "1+0x30"),
    "DiskFilling": ("broker_disk_used_bytes", "60+0x30", "80+0x30"),
    "DeduplicationCutShort": ("broker_shortened_windows", "0+0x30", "1+0x30"),
    "MetricsMissing": ('up{job="topicmesh"}', "1+0x30", "0+0x30"),
    "ShardOutOfSync": ("broker_peer_in_sync", "1+0x30", "0+0x30"),
    "ForwardingDown": ("forwarder_link_up", "1+0x30", "0+0x30"),
    "SubscriptionBehind": ("broker_subscription_oldest_seconds", "5+0x30", "3600+60x30"),
    "DeadLettersGrowing": ("broker_dead_letters", "7+0x30", "7+1x30"),
    "SlowDisk": ('broker_fsync_seconds_bucket{le="0.1"}', "0+10x30", "0+1x30"),
    "DamagedData": ("broker_damaged_batches_total", "0+0x30", "1+0x30"),
    "ClockSkew": ("broker_peer_clock_skew_seconds", "0.1+0x30", "-3+0x30"),
    "CertificateExpiring": ("registry_certificate_seconds_left", "3000000+0x30", "9000+0x30"),
    "SubscriptionServiceUnreachable": ("broker_registry_connected", "1+0x30", "0+0x30"),
    "OperatorDown": ("operator_leader", "1+0x30", "0+0x30"),
}
CONSTANT = {
    "broker_disk_limit_bytes": "100+0x30",
    'broker_fsync_seconds_bucket{le="2"}': "0+10x30",
    'broker_fsync_seconds_bucket{le="+Inf"}': "0+10x30",
}


WELL = {name: good for name, good, _ in CASES.values()} | CONSTANT | {READY_SHARDS: "3+0x30"}


def scenario(values, *alerts):
    """The names of series lack their prefix, and the shards' lack the labels that a scrape adds."""

    def full(name):
        metric, _, labels = name.rstrip("}").partition("{")
        place = "" if metric.startswith("operator") else 'namespace="shop",address="prices",'
        return f"{'' if metric == 'up' else 'topicmesh_'}{metric}{{{place}{labels}}}"

    inputs = [{"series": full(name), "values": each} for name, each in values.items()]
    firing = [{"labels": f'{{alertname="Topicmesh{alert}"}}', "value": 1} for alert in alerts]
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    check = {"expr": query, "eval_time": "25m", "exp_samples": firing}
    return {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}


def check_rules(directory, scenarios):
    tests = {"rule_files": [str(ALERTS)], "tests": scenarios}
    (directory / "tests.yaml").write_text(json.dumps(tests))
    run("promtool", "test", "rules", directory / "tests.yaml")


def test_an_alert_whose_series_are_gone_leaves_no_silence(tmp_path):
    def without(*prefixes):
        return WELL | {name: "1+0x2 stale" for name in WELL if name.startswith(prefixes)}

    shards = "broker_", "forwarder_", "up"
    scenarios = [
        scenario(without(*shards) | {READY_SHARDS: "0+0x30"}, "NoShardReady"),
        scenario(without(*shards), "MetricsMissing"),
        scenario(without("forwarder_", "registry_") | {UP: "0+0x30"}, "MetricsMissing"),
        scenario(without("operator_"), "OperatorDown"),
        scenario(without("operator_") | {"broker_ready": "0+0x30"}, "OperatorDown", "NoShardReady"),
        scenario(without(""), "OperatorDown"),
        # It is parked.
        scenario(without(*shards, READY_SHARDS)),
    ]
    check_rules(tmp_path, scenarios)


def test_each_alert_fires_in_its_trouble_alone_and_has_a_remedy(tmp_path):
    def trouble(alert, name, bad):
        shards = {READY_SHARDS: "0+0x30"} if alert == "NoShardReady" else {}
        return scenario(WELL | shards | {name: bad}, alert)

    troubles = [trouble(alert, name, bad) for alert, (name, _, bad) in CASES.items()]
    retaining = WELL | {"broker_disk_used_bytes": "80+0x30", "broker_retained_bytes": "40+0x30"}
    run("promtool", "check", "rules", ALERTS)
    check_rules(tmp_path, [scenario(WELL), scenario(retaining), *troubles])

    alerts = set(re.findall(r"alert: Topicmesh(\w+)", ALERTS.read_text()))
    documented = set(re.findall(r"\| `Topicmesh(\w+)`", (ROOT / "docs/operations.md").read_text()))
    assert alerts == set(CASES) == documented
