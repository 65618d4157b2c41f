"""What the chart renders."""

import json
import re

import pytest
import yaml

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


# By alert: a series, its values while all is well, and its values in trouble.
CASES = {
    "AddressNotReady": ("operator_address_ready", "1+0x30", "0+0x30"),
    "NoShardReady": ("broker_ready", "1+0x30", "0+0x30"),
    "PublishersBlocked": ("broker_publishers_blocked", "0+0x30", "1+0x30"),
    "DiskFilling": ("broker_disk_used_bytes", "60+0x30", "80+0x30"),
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


def test_each_alert_fires_in_its_trouble_alone_and_has_a_remedy(tmp_path):
    def scenario(trouble):
        values = {
            name: bad if alert == trouble else good for alert, (name, good, bad) in CASES.items()
        }
        inputs = [
            {"series": f"topicmesh_{name}", "values": v} for name, v in (values | CONSTANT).items()
        ]
        firing = [{"labels": f'{{alertname="Topicmesh{trouble}"}}', "value": 1}] if trouble else []
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        check = {"expr": query, "eval_time": "25m", "exp_samples": firing}
        return {"interval": "1m", "input_series": inputs, "promql_expr_test": [check]}

    tests = {
        "rule_files": [str(ALERTS)],
        "tests": [scenario(trouble) for trouble in [None, *CASES]],
    }
    (tmp_path / "tests.yaml").write_text(json.dumps(tests))
    run("promtool", "check", "rules", ALERTS)
    run("promtool", "test", "rules", tmp_path / "tests.yaml")

    alerts = set(re.findall(r"alert: Topicmesh(\w+)", ALERTS.read_text()))
    documented = set(re.findall(r"\| `Topicmesh(\w+)`", (ROOT / "docs/operations.md").read_text()))
    assert alerts == set(CASES) == documented
