"""What clients and load balancers see of a shard that stops, and on which addresses it listens."""

import os
import signal
import socket
import struct
from urllib.parse import urlsplit

import pika
import pytest

from broker_tools import send
from harness import wait_for


class Handshake:
    """An AMQP 0-9-1 client that takes its time."""

    def __init__(self, address):
        self.socket = socket.create_connection(address, timeout=30)
        self.input = self.socket.makefile("rb")
        self.socket.sendall(pika.frame.ProtocolHeader().marshal())
        assert isinstance(self.read(), pika.spec.Connection.Start)

    def read(self):
        head = self.input.read(7)
        rest = self.input.read(struct.unpack(">I", head[3:])[0] + 1)
        return pika.frame.decode_frame(head + rest)[1].method

    def finish(self):
        connection = pika.spec.Connection
        with self.socket, self.input:
            self.write(connection.StartOk({}, "PLAIN", "\0guest\0guest"))
            tune = self.read()
            self.write(connection.TuneOk(tune.channel_max, tune.frame_max, 0), connection.Open())
            return self.read()

    def write(self, *methods):
        self.socket.sendall(b"".join(pika.frame.Method(0, each).marshal() for each in methods))


def test_it_turns_unready_serves_on_and_then_finishes_every_login_with_320(
    start_cluster, channel_to
):
    cluster = start_cluster({"shards": 2}, flags=["--no-restart"])
    url, http = urlsplit(cluster.urls[1]), cluster.http(1)
    address = url.hostname, url.port
    (cluster.data_dir / "secrets/settle-seconds").write_text("3")
    os.kill(cluster.pid(1), signal.SIGTERM)
    wait_for("it to turn unready", lambda: send(http, "GET", "/readyz")[0] == 503)
    channel_to(cluster.urls[1]).basic_publish("prices", "key", "still served")
    begun = [Handshake(address)]

    def has_stopped():
        try:
            begun.append(Handshake(address))
        except (OSError, struct.error):
            return True
        return False

    wait_for("its port to close", has_stopped)
    assert {each.finish().reply_code for each in begun} == {320}
    wait_for("it to exit", lambda: cluster.pid(1) is None)


@pytest.mark.parametrize(("bind", "hosts"), [("::1", ["[::1]"]), ("::", ["[::1]", "127.0.0.1"])])
def test_it_listens_on_ipv6(start_cluster, channel_to, monkeypatch, bind, hosts):
    monkeypatch.setenv("RABBITMQ_DEFAULT_USER", "dev")
    monkeypatch.setenv("RABBITMQ_DEFAULT_PASS", "dev")
    cluster = start_cluster({"shards": 1}, flags=["--bind", bind])
    port = urlsplit(cluster.urls[0]).port
    for host in hosts:
        channel_to(f"amqp://dev:dev@{host}:{port}").basic_publish("prices", "key", "")
    peers = cluster.run("connections", "list").stdout
    assert all(f" {host}:" in peers for host in hosts)
