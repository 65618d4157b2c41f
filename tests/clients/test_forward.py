"""`topicmesh forward` from RabbitMQ 3.13 and 4.2 into an address, and back."""

import contextlib
import re
import socket
import subprocess
import urllib.request

import pytest
import trustme
from pamqp.commands import Basic

import rabbitmq
from harness import BINARY, DEADLINE, spawn, wait_for
from pika_tools import counts, declare, drain, exists, publish
from wire import METHOD, frame, header_frame, short, sized

NUMBERS = [str(number) for number in range(100)]
# Not UTF-8, and with a NUL, which lapin would not send.
ODD = b"\xff\0\xfe"


@pytest.fixture(scope="module", params=["3.13", "4.2"])
def rabbit(request):
    if request.param == "4.2":
        yield request.getfixturevalue("rabbitmq_url")
    else:
        with rabbitmq.running(home="RABBITMQ_3_HOME") as url:
            yield url


class Forwarder:
    def __init__(self, source, target, exchange, flags, log):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.http = f"127.0.0.1:{free.getsockname()[1]}"
        command = [BINARY, "forward", "--from", source, "--to", f"there={target}", *flags]
        self.process = spawn([*command, "--exchange", exchange, "--http", self.http], stderr=log)

    def metric(self, name):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError):
            text = opener.open(f"http://{self.http}/metrics", timeout=DEADLINE).read().decode()
            return sum(map(int, re.findall(rf"^topicmesh_forwarder_{name}\S* (\d+)$", text, re.M)))
        return 0

    def wait(self, name, least):
        wait_for(f"{name} to reach {least}", lambda: self.metric(name) >= least)

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def forward(name):
    """Copies the exchange `name`, by way of the queue `link_queue`."""
    with contextlib.ExitStack() as stack:

        def start(source, target, *flags, log=None):
            forwarder = Forwarder(source, target, name, flags, log)
            stack.callback(forwarder.stop)
            return forwarder

        yield start


@pytest.fixture
def link_queue(name):
    return f"topicmesh.{name}.to.there"


@pytest.fixture
def source(channel_to, rabbit, name):
    channel = channel_to(rabbit)
    channel.exchange_declare(name, "fanout", durable=True)
    return channel


@pytest.fixture
def target(channel_to, cluster):
    return channel_to(cluster.urls[1])


def subscribe(channel, name):
    """Makes the exchange `name` in one step with its route to the queue `name`."""
    channel.exchange_declare(f"{name}.all", "fanout")
    channel.queue_bind(declare(channel, name), f"{name}.all")
    channel.exchange_declare(name, "fanout", arguments={"alternate-exchange": f"{name}.all"})


def collect(channel, queue, expected):
    got = []
    wait_for("every message", lambda: got.extend(drain(channel, queue)) or set(got) >= {*expected})
    return got


def test_no_message_is_lost_however_often_a_link_breaks(
    rabbit, source, cluster, target, forward, name, link_queue
):
    # The target lacks the exchange, and so ends the link at each publish.
    forwarder = forward(rabbit, cluster.urls[0])
    forwarder.wait("link_up", 1)
    publish(source, name, "key", *NUMBERS, delivery_mode=2)
    forwarder.wait("link_failures_total", 3)
    forwarder.stop()

    # The forwarder's pauses would make a slow way past RabbitMQ 4's default limit of 20.
    for _ in range(25):
        with source.connection.channel() as holder:
            wait_for("a message", lambda: holder.basic_get(link_queue)[0])  # noqa: B023

    subscribe(target, name)
    forward(rabbit, cluster.urls[0])
    assert sorted(collect(target, name, NUMBERS)) == sorted(NUMBERS)


def test_a_queue_with_a_negative_delivery_limit_loses_nothing(
    rabbit, source, cluster, target, forward, name, link_queue
):
    """Release 0.1 made such queues."""
    outbound = f"topicmesh.{name}.outbound"
    source.exchange_declare(outbound, "fanout", durable=True, internal=True)
    declare(source, link_queue, queue_type="quorum", delivery_limit=-1)
    source.queue_bind(link_queue, outbound, "")
    source.exchange_bind(outbound, name)
    publish(source, name, "key", *NUMBERS[:50], delivery_mode=2)
    source.exchange_unbind(outbound, name)

    forwarder = forward(rabbit, cluster.urls[0])
    forwarder.wait("link_failures_total", 2)
    publish(source, name, "key", *NUMBERS[50:], delivery_mode=2)
    subscribe(target, name)
    assert sorted(collect(target, name, NUMBERS)) == sorted(NUMBERS)
    forwarder.wait("link_up", 1)
    assert not exists(source, f"topicmesh.{name}.by.there")

    target.exchange_delete(name)
    failures = forwarder.metric("link_failures_total")
    publish(source, name, "key", "later", delivery_mode=2)
    forwarder.wait("link_failures_total", failures + 2)
    subscribe(target, name)
    assert collect(target, name, ["later"]) == ["later"]


def odd_properties(more_headers=b""):
    """Each short string that a client may choose freely, and header names at two depths."""
    inner = short(ODD) + b"S" + sized(ODD)
    # RabbitMQ sorts the headers, so this one is named to come first.
    headers = short(b"a" + ODD) + b"F" + sized(inner) + more_headers
    # The content type and encoding, headers, correlation id, reply-to, message id, type and app id.
    return b"\xe6\xa8" + short(ODD) * 2 + sized(headers) + short(ODD) * 5


@pytest.mark.parametrize("towards", ["address", "rabbitmq"])
def test_strings_that_are_not_utf_8_are_carried(
    rabbit, cluster, channel_to, wire_to, forward, name, towards
):
    ends = [rabbit, cluster.urls[0]]
    origin, destination = ends if towards == "address" else ends[::-1]
    (source := channel_to(origin)).exchange_declare(name, "fanout", durable=True)
    subscribe(target := channel_to(destination), name)
    forwarder = forward(origin, destination)
    forwarder.wait("link_up", 1)

    sender = wire_to(origin).open()
    basic_publish = b"\0\x3c\0\x28\0\0" + short(name.encode()) + short(ODD) + b"\0"
    sender.write(frame(METHOD, 1, basic_publish) + header_frame(0, odd_properties()))
    wait_for("the odd message", lambda: counts(target, name)[0] == 1)
    publish(source, name, "key", large := "x" * 300_000)
    wait_for("the one after it", lambda: counts(target, name)[0] == 2)

    receiver = wire_to(destination).open()
    receiver.send(Basic.Get(queue=name, no_ack=True))
    (_, _, get_ok), (_, _, header) = receiver.read_frame(), receiver.read_frame()
    assert get_ok[:-4].endswith(short(name.encode()) + short(ODD))
    mark = short(b"topicmesh-forwarded") + b"S" + sized(name.encode())
    assert header[12:] == odd_properties(mark)
    assert drain(target, name) == [large]
    assert forwarder.metric("link_failures_total") == 0


def test_a_mark_from_an_earlier_hop_is_replaced(rabbit, source, cluster, target, forward, name):
    subscribe(target, name)
    forward(rabbit, cluster.urls[0]).wait("link_up", 1)
    kept = {"a": [1, {"b": None}], "z": b"\0"}
    publish(source, name, "key", "hop", headers={"topicmesh-forwarded": "elsewhere", **kept})
    _, properties, _ = next(target.consume(name, inactivity_timeout=DEADLINE))
    assert properties.headers == {"topicmesh-forwarded": name, **kept}


def test_a_missing_exchange_leaves_nothing_on_the_source(
    rabbit, cluster, channel_to, forward, name, link_queue
):
    forwarder = forward(rabbit, cluster.urls[0], log=subprocess.PIPE)
    with forwarder.process.stderr as log:
        assert f"no exchange '{name}'".encode() in log.readline()
    assert not exists(channel := channel_to(rabbit), link_queue)
    assert not exists(channel, exchange=f"topicmesh.{name}.outbound")


def test_a_link_with_tls_at_both_ends(start_cluster, channel_to, forward, name, tmp_path):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.crt")
    certificate = authority.issue_cert("127.0.0.1", "localhost")
    certificate.private_key_pem.write_to_path(tmp_path / "tls.key")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "tls.crt")
    ends = [start_cluster({"shards": 1}, flags=["--client-tls-dir", tmp_path]) for _ in range(2)]
    source, target = (channel_to(end.urls[0]) for end in ends)
    source.exchange_declare(name, "fanout")
    subscribe(target, name)
    secure = (end.state()["shards"][0]["amqps"] for end in ends)
    forward(*secure, "--ca-file", tmp_path / "ca.crt").wait("link_up", 1)
    publish(source, name, "key", *(bodies := ["x" * 3_000_000, *NUMBERS]))
    assert collect(target, name, bodies) == bodies
