"""Logins, rights, limits, blocking and bad frames."""

import os
import re
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trustme
from proton import ConnectionException, Delivery, Message, SSLDomain
from proton.reactor import DurableSubscription
from proton.utils import ConnectionClosed

from frames import BEGIN, HEADER, OPEN, attach, frame, performative, string
from harness import DEADLINE, secret, wait_for
from proton_tools import Refused, settle


def peak_memory(cluster):
    status = Path(f"/proc/{cluster.pid(0)}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) << 10


def without_login(url):
    return "amqp://" + urlsplit(url).netloc.rpartition("@")[2]


def test_a_client_with_no_name_is_guest_where_guest_has_its_default_password(connect, cluster):
    url = without_login(cluster.urls[0])
    connect(url).sync()
    connect(url, sasl_enabled=False).sync()
    with pytest.raises(ConnectionException, match="Authentication failed"):
        connect(url, user="guest", password="wrong", allowed_mechs="PLAIN")


def test_a_vhost_must_exist(connect, cluster):
    connect(cluster.urls[0], virtual_host="vhost:/").sync()
    with pytest.raises(ConnectionClosed, match="not-found.*spec.virtualHosts"):
        connect(cluster.urls[0], virtual_host="vhost:other").sync()


def test_tls_carries_large_messages_and_proves_the_broker(start_cluster, connect, tmp_path):
    def trusting(authority):
        authority.cert_pem.write_to_path(tmp_path / "trusted.pem")
        domain = SSLDomain(SSLDomain.MODE_CLIENT)
        domain.set_trusted_ca_db(str(tmp_path / "trusted.pem"))
        domain.set_peer_authentication(SSLDomain.VERIFY_PEER)
        return domain

    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_pem.write_to_path(tmp_path / "tls.key")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
    cluster = start_cluster({}, flags=["--client-tls-dir", tmp_path])
    url = cluster.state()["shards"][0]["amqps"]

    client, body = connect(url, ssl_domain=trusting(authority)), os.urandom(3 << 20)
    assert client.connection.transport.ssl().protocol_name().startswith("TLS")
    receiver = client.receiver("prices")
    client.sender("prices").send(body)
    assert receiver.take(1) == [body]
    with pytest.raises(ConnectionException, match="certificate verify failed"):
        connect(url, ssl_domain=trusting(trustme.CA()))


def test_users_have_the_rights_and_limits_that_they_have_over_0_9_1(start_cluster, connect):
    login = {"passwordSecretRef": {"name": "logins"}}
    users = [
        {"name": "guest", **login, "publish": ["prices"]},
        {"name": "reader", **login, "subscribe": ["durable:app:*"]},
    ]
    spec = {"shards": 1, "users": users, "limits": {"maxMessageSize": "1Mi"}}
    cluster = start_cluster(spec, documents=[secret("logins", password="sesame")])
    url = without_login(cluster.urls[0])
    with pytest.raises(ConnectionException, match="Authentication failed"):
        connect(url)
    with pytest.raises(ConnectionClosed, match="unauthorized-access.*SASL PLAIN"):
        connect(url, sasl_enabled=False).sync()

    writer, reader = (connect(url, "app", user=u["name"], password="sesame") for u in users)
    receiver = reader.receiver("prices", DurableSubscription())
    for attempt in (
        lambda: writer.receiver("prices", DurableSubscription()),
        lambda: writer.sender("/exchanges/amq.topic/a"),
        lambda: reader.sender("prices").send(1),
        lambda: reader.sender(None).send(1, address="prices/a"),
        lambda: reader.receiver("/queue/other"),
    ):
        with pytest.raises(Refused, match="unauthorized-access"):
            attempt()

    largest = b"x" * (1 << 20)
    for body in (largest + b"x", largest * 2):
        with pytest.raises(Refused, match="message-size-exceeded.*maxMessageSize"):
            writer.sender("prices").send(body)
    writer.sender("prices").send(largest)
    assert receiver.take(1) == [largest]

    path = cluster.data_dir / "secrets/users.json"
    path.with_suffix(".new").write_text(path.read_text().replace("durable:app:*", "other"))
    path.with_suffix(".new").replace(path)
    with pytest.raises(Refused, match="unauthorized-access"):
        receiver.next()


def test_a_blocked_sender_waits_and_its_connection_still_receives(start_cluster, connect):
    cluster = start_cluster(
        {"shards": 1, "deadLetters": {"maxRows": 1, "whenFull": "BlockPublishers"}}
    )
    client = connect(cluster.urls[0])
    sender, receiver = client.sender("/queue/q"), client.receiver("q", credit=1)
    sender.send("bad", "good")
    settle(receiver.next(), Delivery.REJECTED)
    client.sync()
    wait_for("the block", lambda: "maxRows" in cluster.run("status").stdout)

    delivery = sender.link.send(Message("held"))
    assert receiver.drain(5) == ["good"]
    assert receiver.drain(5) == []
    assert [row["state"] for row in cluster.ask("connections", "list")] == ["blocked"]
    assert not delivery.settled
    cluster.run("dead-letters", "purge", "--queue", "q", "--yes")
    assert sender.outcome(delivery) == Delivery.ACCEPTED
    assert receiver.drain(5) == ["held"]


def test_the_example_in_the_manual_runs(cluster):
    manual = (Path(__file__).parents[2] / "docs/amqp10.md").read_text()
    example = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    example = example.replace("amqp://guest:guest@localhost:5672", cluster.urls[0])
    assert subprocess.check_output([sys.executable, "-c", example], timeout=DEADLINE) == b"1.08\n"


def test_accepted_waits_for_enough_copies(start_cluster, connect):
    cluster = start_cluster({"shards": 2, "copies": 2})
    client = connect(cluster.urls[0])
    sender, receiver = client.sender("prices"), client.receiver("prices")
    with cluster.paused(1):
        delivery = sender.link.send(Message("waits"))
        assert receiver.take(1) == ["waits"]
        client.sync()
        assert not delivery.settled
    sender.outcome(delivery)

    cluster.process.terminate()
    with pytest.raises(ConnectionException, match="amqp:connection:forced"):
        receiver.next()


def test_the_connection_shows_in_the_admin_api(connect, cluster, name, topic):
    client = connect(cluster.urls[0], name)
    client.receiver(topic)
    [row] = [row for row in cluster.ask("connections", "list") if row["name"] == name]
    assert (row["user"], row["channels"], row["consumers"]) == ("guest", 1, 1)


def test_attaches_that_wait_hold_bounded_memory(start_cluster, connect):
    """The answer to each echoes its large source, and waits for a queue that cannot be made."""
    cluster = start_cluster({"shards": 1})
    url, registry = urlsplit(cluster.urls[0]), cluster.state()["registryPid"]
    source = [string(b"s" * 100_000)]
    links = (attach(n, source, [string(b"/queue/%d" % n)]) for n in range(1000))
    unsent = memoryview(HEADER + OPEN + BEGIN + b"".join(links))
    before = peak_memory(cluster)
    os.kill(registry, signal.SIGSTOP)
    try:
        with socket.create_connection((url.hostname, url.port), DEADLINE) as raw:
            while unsent and select.select([], [raw], [], 1)[1]:
                unsent = unsent[raw.send(unsent[: 1 << 20]) :]
            connect(cluster.urls[0]).sync()
            assert peak_memory(cluster) - before < 50 << 20
    finally:
        os.kill(registry, signal.SIGCONT)


@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        (b"AMQP\x02\x01\x00\x00", b"AMQP\x03\x01\x00\x00"),
        (HEADER + BEGIN, b"amqp:illegal-state"),
        (HEADER + OPEN + b"\x7f\xff\xff\xff\x02\x00\x00\x00", b"amqp:connection:framing-error"),
        (HEADER + OPEN + frame(b"\x00" * 5000), b"amqp:decode-error"),
        (HEADER + OPEN + BEGIN + BEGIN, b"already has a session"),
        (HEADER + OPEN + BEGIN + performative(0x14, b"\x52\x07"), b"no link has handle 7"),
    ],
    ids=lambda value: value[-20:].hex(),
)
def test_a_bad_frame_closes_its_connection_with_the_reason(cluster, a, sent, answer):
    url = urlsplit(cluster.urls[0])
    with socket.create_connection((url.hostname, url.port), DEADLINE) as raw:
        raw.sendall(sent)
        assert answer in raw.makefile("rb").read()
    a.sync()


def test_a_close_is_answered_though_the_client_has_shut_its_half_of_the_socket(cluster):
    url = urlsplit(cluster.urls[0])
    with socket.create_connection((url.hostname, url.port), DEADLINE) as raw:
        # So that the close and the end of the input are read together.
        with cluster.paused(0):
            raw.sendall(HEADER + OPEN + BEGIN + performative(0x18))
            raw.shutdown(socket.SHUT_WR)
        assert b"\x00\x53\x18" in raw.makefile("rb").read()[-16:]
