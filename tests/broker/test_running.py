"""The broker as a process: probes, metrics, certificates, its disk, its memory and its end."""

import os
import signal
import socket
import ssl
from urllib.parse import urlsplit

import pika
import pytest
import trustme

from broker_tools import Api, metrics, send, write_certificate
from harness import wait_for


def test_metrics_count_traffic_and_names_stay_text(start_cluster, channel_to):
    cluster = start_cluster({"shards": 2, "copies": 2})
    queue = 'a"b\\c\n} 1'
    channel = channel_to(cluster.urls[0])
    channel.queue_declare(queue, durable=True)
    for _ in range(3):
        channel.basic_publish("", queue, "m")
    channel.basic_get(queue, auto_ack=True)
    wait_for("the backlog", lambda: metrics(cluster, 0).get(("subscription_backlog", queue)) == 2)

    home, other = metrics(cluster, 0), metrics(cluster, 1)
    expected = {
        ("published_total",): 3,
        ("delivered_total",): 1,
        ("connections",): 1,
        ("ready",): 1,
        ("registry_connected",): 1,
        ("peer_in_sync", "1"): 1,
    }
    assert {key: home[key] for key in expected} == expected
    assert home["confirm_seconds_count",] >= 3 <= home["fsync_seconds_count",]
    assert ("subscription_backlog", queue) not in other


def test_only_the_largest_backlogs_get_series(start_cluster, channel_to):
    kind = {"apiVersion": "topicmesh.io/v1alpha1", "kind": "DurableSubscription"}
    spec = {"address": "prices"}
    queues = [{**kind, "metadata": {"name": f"q{n:03}"}, "spec": spec} for n in range(300)]
    cluster = start_cluster({}, documents=queues)
    wait_for("the queues", lambda: len(Api(cluster).all("/subscriptions", limit=1000)) == 300)
    channel_to(cluster.urls[0]).basic_publish("", "q299", "m")
    series = {k[1]: v for k, v in metrics(cluster, 0).items() if k[0] == "subscription_backlog"}
    assert (len(series), series["q299"]) == (200, 1)


def test_a_shard_that_cannot_serve_is_alive_but_not_ready(start_cluster, channel_to):
    cluster = start_cluster({"shards": 2})
    registry = cluster.state()["registryPid"]
    os.kill(registry, signal.SIGSTOP)
    try:
        # With an empty volume it has to become a member again, which takes the service.
        os.kill(cluster.pid(1), signal.SIGSTOP)
        (cluster.data_dir / "shard-1").rename(cluster.directory / "old-volume")
        cluster.kill(1)
        assert cluster.get(1, "/livez") == "alive\n"
        wait_for("the reason", lambda: b"waits for" in send(cluster.http(1), "GET", "/readyz")[2])
        assert send(cluster.http(1), "GET", "/readyz")[0] == 503
        with pytest.raises(pika.exceptions.AMQPConnectionError, match="this shard is starting"):
            channel_to(cluster.urls[1])
        assert cluster.get(0, "/readyz") == "ready\n"
    finally:
        os.kill(registry, signal.SIGCONT)
    cluster.wait_ready(1)


def test_idle_http_connections_do_not_shut_out_a_probe(cluster):
    address = urlsplit(cluster.http(0))
    idle = [socket.create_connection((address.hostname, address.port), 60) for _ in range(520)]
    try:
        assert cluster.get(0, "/readyz") == "ready\n"
        assert idle[0].recv(1) == b""
    finally:
        for connection in idle:
            connection.close()


def test_sigterm_closes_clients_hands_over_and_exits_cleanly(start_cluster, channel_to):
    cluster = start_cluster({"shards": 3}, flags=["--no-restart"])
    channel = channel_to(cluster.urls[0])
    channel.queue_declare("work", durable=True)
    for body in "ab":
        channel.basic_publish("", "work", body)
    channel.basic_ack(channel.basic_get("work")[0].delivery_tag)
    channel.basic_qos()

    os.kill(cluster.pid(0), signal.SIGTERM)
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="320"):
        wait_for("the close", channel.connection.process_data_events)
    wait_for("the exit", lambda: "broker-0 ended (exit status: 0)" in cluster.log())
    assert channel_to(cluster.urls[1]).basic_get("work")[2] == b"b"


def test_a_failed_write_ends_the_process_with_the_reason(start_cluster, channel_to):
    cluster = start_cluster({"shards": 2, "storage": {"size": "64Mi"}}, flags=["--no-restart"])
    channel = channel_to(cluster.urls[0])
    # The next segment cannot be made.
    (cluster.data_dir / "shard-0").rename(cluster.directory / "moved")
    with pytest.raises(pika.exceptions.StreamLostError):
        for _ in range(256):
            channel.basic_publish("prices", "key", bytes(256 << 10))
    wait_for("the exit", lambda: "broker-0 ended (exit status: 1)" in cluster.log())
    assert "cannot write the log" in cluster.log()


def test_a_new_certificate_is_served_without_a_restart(start_cluster, tmp_path):
    def issue():
        authority = trustme.CA()
        write_certificate(authority.issue_cert("127.0.0.1"), tmp_path)
        context = ssl.create_default_context()
        authority.configure_trust(context)
        return context

    def connect(context):
        port = urlsplit(cluster.state()["shards"][0]["amqps"]).port
        options = pika.SSLOptions(context, "127.0.0.1")
        try:
            return pika.BlockingConnection(
                pika.ConnectionParameters("127.0.0.1", port, ssl_options=options)
            )
        except ssl.SSLCertVerificationError:
            return None

    old = issue()
    cluster = start_cluster({}, flags=["--client-tls-dir", tmp_path])
    with connect(old) as established:
        new = issue()
        wait_for("the new certificate", lambda: connect(new)).close()
        assert connect(old) is None
        channel, body = established.channel(), os.urandom(3 << 20)
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.basic_publish("", queue, body)
        assert next(channel.consume(queue))[2] == body
    assert metrics(cluster, 0)["certificate_seconds_left", "clients"] > 0


def test_clients_that_stop_reading_are_shed_when_memory_is_short(
    start_cluster, channel_to, monkeypatch
):
    monkeypatch.setenv("TOPICMESH_MEMORY_LIMIT", str(256 << 20))
    cluster = start_cluster({})
    assert metrics(cluster, 0)["memory_budget_bytes",] == 32 << 20
    publisher, body = channel_to(cluster.urls[0]), bytes(16 << 20)
    publisher.queue_declare("work", durable=True)
    for _ in range(2):
        stuck = channel_to(cluster.urls[0])
        stuck.basic_qos(prefetch_count=1)
        stuck.basic_consume("work", print)
    for _ in range(2):
        publisher.basic_publish("", "work", body)

    wait_for("the client to be shed", lambda: "has stopped reading" in cluster.log())
    assert metrics(cluster, 0)["connections",] == 2
    method, _, received = publisher.basic_get("work")
    assert (method.redelivered, received == body) == (True, True)


def test_up_is_ready_once_the_manifests_subscriptions_are_bound_or_refused(start_cluster):
    def subscription(name, exchange):
        return {
            "apiVersion": "topicmesh.io/v1alpha1",
            "kind": "DurableSubscription",
            "metadata": {"name": name},
            "spec": {"address": "prices", "bindings": [{"exchange": exchange}]},
        }

    names = [f"audit-{number}" for number in range(300)]
    documents = [subscription("lost", "nowhere"), *(subscription(n, "prices") for n in names)]
    cluster = start_cluster({"shards": 1}, documents=documents)
    cluster.run("publish", "oil", "first")
    queues = cluster.api(0, "/subscriptions", limit=1000)["items"]
    assert {queue["name"] for queue in queues if queue["backlog"] == 1} == set(names)
    assert "no exchange 'nowhere'" in cluster.log() and "not in force yet" not in cluster.log()
