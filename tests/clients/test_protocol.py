"""What client libraries rely on, frame by frame."""

import struct

import pytest
from pamqp.commands import Basic, Channel, Confirm, Connection, Queue

from wire import (
    BODY,
    HEARTBEAT,
    METHOD,
    PROTOCOL_HEADER,
    closure,
    frame,
    header_frame,
    method_frame,
    short,
    sized,
    with_headers,
)

differs = pytest.mark.differs


@pytest.fixture
def stranger(wire_to, urls):
    return wire_to(urls[0])


@pytest.fixture
def echo(wire, wire_to, urls, name):
    """Publishes on one shard, and gives what a consumer on another gets."""
    receiver = wire_to(urls[2]).open()
    receiver.call(Queue.Declare(queue=name, exclusive=True))
    receiver.call(Basic.Consume(queue=name, no_ack=True))

    def send(*content):
        wire.publish("", name, *content)
        return receiver.receive()

    return send


@pytest.mark.parametrize("header", [PROTOCOL_HEADER, b"AMQP\x01\x01\x00\x09"])
def test_the_server_introduces_itself(stranger, header):
    start = stranger.greet(header)
    properties = start.server_properties
    assert all(properties[key] for key in ["product", "version", "platform", "cluster_name"])
    assert {name for name, offered in properties["capabilities"].items() if offered is True} >= {
        "publisher_confirms",
        "basic.nack",
        "consumer_cancel_notify",
        "exchange_exchange_bindings",
        "connection.blocked",
        "consumer_priorities",
        "authentication_failure_close",
        "per_consumer_qos",
        "direct_reply_to",
    }
    assert {"PLAIN", "AMQPLAIN"} <= set(start.mechanisms.split())
    assert start.locales == "en_US"


def test_amqplain_logs_in_and_is_offered_the_usual_limits(stranger):
    table = b"".join(short(key) + b"S" + sized(b"guest") for key in [b"LOGIN", b"PASSWORD"])
    tune = stranger.log_in(table.decode(), "AMQPLAIN")
    assert (tune.channel_max, tune.frame_max, tune.heartbeat) == (2047, 131072, 60)


def test_a_bad_login_is_explained_only_to_clients_that_ask(wire_to, urls):
    assert closure(wire_to(urls[0]).log_in("\0guest\0wrong")) == ("Connection", 403)
    assert wire_to(urls[0]).log_in("\0guest\0wrong", capabilities=()) is None


def test_an_unknown_vhost_is_refused(stranger):
    stranger.log_in()
    assert closure(stranger.tune(vhost="other")) == ("Connection", 530)


@pytest.mark.parametrize(
    "frame_max", [8192, pytest.param(4096, marks=differs), pytest.param(0, marks=differs)]
)
def test_bodies_are_cut_to_the_agreed_frame_size(stranger, name, frame_max):
    stranger.open(frame_max=frame_max).call(Queue.Declare(queue=name, exclusive=True))
    stranger.publish("", name, body := bytes(range(256)) * 1000)
    assert stranger.call(Basic.Get(queue=name)).body == body


def test_heartbeats_are_sent_and_a_silent_client_is_dropped(stranger):
    stranger.open(heartbeat=1)
    assert {kind for kind, _, _ in iter(stranger.read_frame, None)} == {HEARTBEAT}


@pytest.mark.parametrize("size", [0, 1, 131064, 131065, 16 << 20])
def test_bodies_of_every_size_arrive_whole(echo, size):
    body = (bytes(range(251)) * (size // 251 + 1))[:size]
    assert echo(body).body == body


FIELDS = [
    *(b"t\x01", b"b\xff", b"B\xff", b"s\xff\xfe", b"u\xff\xfe", b"V", b"D\x02\0\0\x01\x3a"),
    *(letter + b"\xff\0\0\x01" for letter in [b"I", b"i"]),
    *(letter + b"\0\0\0\x01\0\0\0\x01" for letter in [b"l", b"T"]),
    *(b"f" + struct.pack(">f", 1.5), b"d" + struct.pack(">d", -0.1)),
    *(b"S" + sized(b"\xff\xfe not UTF-8"), b"x" + sized(b"\0\x01")),
    *(b"A" + sized(b"VV"), b"A" + sized(b""), b"F" + sized(b""), b"F" + sized(b"\x01kb\x01")),
]


def test_every_field_keeps_its_type(echo):
    for field in FIELDS:
        properties = with_headers(short(b"key") + field)
        assert echo(b"", properties).raw_properties == properties


def test_a_long_that_only_py_amqp_writes_arrives_as_everyone_reads_it(echo):
    def properties(letter):
        return with_headers(b"\x01kA" + sized(letter + (1 << 40).to_bytes(8)))

    assert echo(b"", properties(b"L")).raw_properties == properties(b"l")


def test_every_property_arrives(echo):
    texts = b"".join(map(short, [b"correlation", b"reply", b"600000", b"id"]))
    sent = b"\xff\xf8" + short(b"text/plain") + short(b"gzip") + sized(b"\x01kt\x01") + b"\x02\x07"
    sent += texts + (1700000000).to_bytes(8) + short(b"type") + short(b"guest") + short(b"app")
    assert echo(b"body", sent).raw_properties == sent


def test_integer_arguments_are_compared_by_value(wire, name):
    def declare(field):
        head = struct.pack(">HHH", 50, 10, 0) + short(name.encode()) + b"\x02"
        wire.write(frame(METHOD, 1, head + sized(short(b"x-message-ttl") + field)))
        return wire.receive()

    for field in b"b\x64", b"s\0\x64", b"I\0\0\0\x64", b"l" + (100).to_bytes(8):
        assert declare(field).name == "Queue.DeclareOk"
    assert closure(declare(b"d" + struct.pack(">d", 100))) == ("Channel", 406)


def test_confirms_count_from_one_and_follow_the_return(wire, name):
    wire.publish("", name)
    wire.call(Confirm.Select())
    wire.publish("", name, b"lost", mandatory=True)
    assert wire.receive().name == "Basic.Return"
    assert wire.receive().delivery_tag == 1
    wire.publish("", name)
    assert wire.receive().delivery_tag == 2


def test_methods_without_replies_take_effect_in_order(wire, name):
    wire.send(Queue.Declare(queue=name, nowait=True))
    wire.send(Queue.Bind(queue=name, exchange="amq.direct", routing_key=name, nowait=True))
    wire.send(Basic.Consume(queue=name, consumer_tag="amq.mine", nowait=True))
    wire.publish("amq.direct", name, b"first")
    delivery = wire.receive()
    assert (delivery.method.consumer_tag, delivery.body) == ("amq.mine", b"first")
    wire.send(Basic.Cancel("amq.mine", nowait=True))
    wire.send(Queue.Purge(queue=name, nowait=True))
    wire.send(Queue.Delete(queue=name, nowait=True))
    assert wire.call(Basic.Cancel("unknown")).name == "Basic.CancelOk"
    assert closure(wire.call(Basic.Get(queue=name))) == ("Channel", 404)


def test_the_frames_of_two_channels_may_interleave(wire, name):
    wire.call(Channel.Open(), 2)
    wire.call(Queue.Declare(queue=name, exclusive=True))
    for channel in 1, 2:
        wire.send(Basic.Publish(routing_key=name), channel)
    wire.write(header_frame(2, channel=1) + header_frame(2, channel=2))
    for channel, piece in [(1, b"a"), (2, b"x"), (2, b"y"), (1, b"b")]:
        wire.write(frame(BODY, channel, piece))
    wire.call(Basic.Consume(queue=name))
    assert {wire.receive().body, wire.receive().body} == {b"ab", b"xy"}


def test_a_failed_channel_drops_frames_until_the_closes_have_crossed(wire, name):
    wire.write(
        method_frame(Queue.Declare(queue=name, passive=True))
        + method_frame(Queue.Declare(queue=name))
    )
    close = wire.receive()
    assert (close.reply_code, close.class_id, close.method_id) == (404, 50, 10)
    wire.publish("", name, b"dropped")
    assert wire.call(Channel.Close(200, "", 0, 0)).name == "Channel.CloseOk"
    wire.send(Channel.CloseOk())
    assert wire.call(Channel.Open()).name == "Channel.OpenOk"
    assert closure(wire.call(Queue.Declare(queue=name, passive=True))) == ("Channel", 404)


@pytest.mark.parametrize(
    ("method", "code"),
    [
        (Channel.Flow(False), 540),
        (Basic.Recover(requeue=False), 540),
        (Basic.Qos(prefetch_size=1), 540),
        (Channel.Open(), 504),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_what_rabbitmq_refuses_closes_the_connection(wire, method, code):
    assert closure(wire.call(method)) == ("Connection", code)


def test_immediate_is_refused_in_the_words_that_clients_match(wire):
    wire.publish("", "any", immediate=True)
    close = wire.receive()
    assert (close.reply_code, close.reply_text) == (540, "NOT_IMPLEMENTED - immediate=true")


def test_a_consumer_tag_cannot_be_used_twice(wire, name):
    wire.call(Queue.Declare(queue=name, exclusive=True))
    wire.call(Basic.Consume(queue=name, consumer_tag="tag"))
    assert closure(wire.call(Basic.Consume(queue=name, consumer_tag="tag"))) == ("Connection", 530)


def test_a_channel_that_deletes_its_own_queue_hears_the_answer_before_the_cancel(wire, name):
    wire.call(Queue.Declare(queue=name))
    wire.call(Basic.Consume(queue=name))
    assert wire.call(Queue.Delete(queue=name)).name == "Queue.DeleteOk"
    assert wire.receive().name == "Basic.Cancel"


def test_the_secret_can_be_updated(wire):
    assert wire.call(Connection.UpdateSecret("other", "why"), 0).name == "Connection.UpdateSecretOk"
    assert wire.call(Channel.Flow(True)).name == "Channel.FlowOk"


def test_channel_max_limits_how_many_channels_there_are_and_not_their_numbers(stranger):
    wire = stranger.open(channel_max=2)
    assert wire.call(Channel.Open(), 65535).name == "Channel.OpenOk"
    close = wire.call(Channel.Open(), 2)
    assert closure(close) == ("Connection", 530)
    assert "channel_max" in close.reply_text


def test_the_client_hangs_up_first_and_may_repeat_its_close(wire):
    for _ in range(2):
        assert wire.call(Connection.Close(200, "", 0, 0), 0).name == "Connection.CloseOk"
