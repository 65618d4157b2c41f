"""Logins, rights, limits, blocking and bad frames."""

import os
import re
import signal
import socket
import struct
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from proton import ConnectionException, Delivery, Message
from proton.reactor import DurableSubscription
from proton.utils import ConnectionClosed

from harness import DEADLINE, wait_for
from proton_tools import Refused, settle

HEADER = b"AMQP\x00\x01\x00\x00"


def frame(body, channel=0):
    return struct.pack(">IBBH", 8 + len(body), 2, 0, channel) + body


def performative(descriptor, *fields):
    content = b"".join(fields)
    return frame(bytes([0, 0x53, descriptor, 0xC0, len(content) + 1, len(fields)]) + content)


OPEN = performative(0x10, b"\xa1\x01c")
BEGIN = performative(0x11, b"\x40", b"\x43", b"\x52\x10", b"\x52\x10")


def without_login(url):
    return "amqp://" + urlsplit(url).netloc.rpartition("@")[2]


def test_a_client_with_no_name_is_guest_where_guest_has_its_default_password(connect, cluster):
    url = without_login(cluster.urls[0])
    connect(url).sync()
    connect(url, sasl_enabled=False).sync()
    with pytest.raises(ConnectionException, match="Authentication failed"):
        connect(url, user="guest", password="wrong", allowed_mechs="PLAIN")


def test_users_have_the_rights_and_limits_that_they_have_over_0_9_1(start_cluster, connect):
    secret = {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "logins"},
        "stringData": {"password": "sesame"},
    }
    login = {"passwordSecretRef": {"name": "logins"}}
    users = [
        {"name": "guest", **login, "publish": ["prices"]},
        {"name": "reader", **login, "subscribe": ["durable:app:*"]},
    ]
    spec = {"shards": 1, "users": users, "limits": {"maxMessageSize": "1Mi"}}
    cluster = start_cluster(spec, documents=[secret])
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
    cluster = start_cluster({"shards": 1, "deadLetters": {"maxRows": 1}})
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
    os.kill(cluster.pid(1), signal.SIGSTOP)
    try:
        delivery = sender.link.send(Message("waits"))
        assert receiver.take(1) == ["waits"]
        client.sync()
        assert not delivery.settled
    finally:
        os.kill(cluster.pid(1), signal.SIGCONT)
    sender.outcome(delivery)

    cluster.process.terminate()
    with pytest.raises(ConnectionException, match="amqp:connection:forced"):
        receiver.next()


def test_the_connection_shows_in_the_admin_api(connect, cluster, name, topic):
    client = connect(cluster.urls[0], name)
    client.receiver(topic)
    [row] = [row for row in cluster.ask("connections", "list") if row["name"] == name]
    assert (row["user"], row["channels"], row["consumers"]) == ("guest", 1, 1)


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
