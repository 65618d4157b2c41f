"""Exchanges and bindings: declared through one shard, published to through another."""

import pika
import pytest

from harness import wait_for
from pika_tools import Consumer, declare, drain, exists, publish, refused


def bound(channel, queue, exchange, *keys, arguments=None):
    declare(channel, queue)
    for key in keys or [""]:
        channel.queue_bind(queue, exchange, key, arguments)
    return queue


def test_a_direct_exchange_matches_the_whole_key(a, b, c, name):
    a.exchange_declare(name, "direct")
    bound(b, name, name, "red", "*")
    for key in ["red", "red.dark", "blue", "*"]:
        publish(c, name, key, key)
    assert drain(a, name) == ["red", "*"]


def test_a_fanout_exchange_reaches_a_subscriber_on_every_shard(a, b, c, name):
    a.exchange_declare(name, "fanout")
    consumers = []
    for channel in a, b, c:
        queue = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(queue, name, "ignored")
        consumers.append(Consumer(channel, queue, auto_ack=True))
    bodies = [str(number) for number in range(20)]
    publish(b, name, "any", *bodies)
    assert [consumer.wait(20) for consumer in consumers] == [bodies] * 3


LONG_KEY = ".".join("01" * 15)
KEYS = ["", "a", "a.", "a.b", "a..b", "a.x.b", "a*", "ab", "b.a", LONG_KEY]


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [
        ("#", KEYS),
        ("", [""]),
        ("*", ["a", "a*", "ab"]),
        ("a.*", ["a.", "a.b"]),
        ("a.*.b", ["a..b", "a.x.b"]),
        ("a.#", ["a", "a.", "a.b", "a..b", "a.x.b"]),
        ("#.a.#", ["a", "a.", "a.b", "a..b", "a.x.b", "b.a"]),
        ("a*", ["a*"]),
        ("*." * 27 + "1.#", [LONG_KEY]),
    ],
)
def test_topic_patterns(a, b, c, name, pattern, matches):
    a.exchange_declare(name, "topic")
    bound(b, name, name, pattern)
    for key in KEYS:
        publish(c, name, key, key)
    assert drain(a, name) == matches


@pytest.mark.parametrize(
    ("arguments", "matches"),
    [
        ({"kind": "pdf", "pages": 2}, ["both"]),
        ({"x-match": "all", "kind": "pdf", "x-ignored": 1}, ["both", "kind"]),
        ({"x-match": "any", "kind": "pdf", "pages": 2}, ["both", "kind", "pages"]),
        ({"x-match": "all-with-x", "kind": "pdf", "x-own": 1}, ["kind"]),
        ({"x-match": "any-with-x", "pages": 2, "x-own": 1}, ["both", "kind", "pages"]),
        ({"x-match": "any"}, []),
        ({}, ["both", "kind", "pages", "none"]),
    ],
)
def test_headers_bindings(a, b, c, name, arguments, matches):
    a.exchange_declare(name, "headers")
    bound(b, name, name, arguments=arguments)
    publish(c, name, "", "both", headers={"kind": "pdf", "pages": 2})
    publish(c, name, "", "kind", headers={"kind": "pdf", "pages": "2", "x-own": 1})
    publish(c, name, "", "pages", headers={"pages": 2})
    publish(c, name, "", "none")
    assert drain(a, name) == matches


def test_a_queue_that_several_bindings_match_gets_one_copy(a, b, name):
    bound(a, name, "amq.topic", f"{name}.*", f"{name}.#", f"{name}.x")
    publish(b, "amq.topic", f"{name}.x", "once")
    assert drain(b, name) == ["once"]


def test_a_binding_applies_from_its_bind_until_its_unbind(a, b, c, name):
    declare(a, name)
    for number in range(10):
        publish(c, "amq.direct", name, "before")
        b.queue_bind(name, "amq.direct", name)
        publish(c, "amq.direct", name, str(number))
        a.queue_unbind(name, "amq.direct", name)
    publish(c, "amq.direct", name, "after")
    assert drain(b, name) == list("0123456789")


def test_exchanges_bound_in_a_circle_deliver_once(a, b, c, name):
    outer, inner = f"{name}-outer", f"{name}-inner"
    a.exchange_declare(outer, "topic")
    b.exchange_declare(inner, "fanout", internal=True)
    c.exchange_bind(inner, outer, "eur.*")
    c.exchange_bind(outer, inner)
    bound(a, name, inner)
    publish(b, outer, "eur.usd", "in")
    publish(b, outer, "gbp.usd", "out")
    method, _, body = c.basic_get(name, auto_ack=True)
    assert (method.exchange, method.message_count, body) == (outer, 0, b"in")
    a.exchange_unbind(inner, outer, "eur.*")
    publish(b, outer, "eur.usd", "unbound")
    assert drain(c, name) == []
    with refused(c, 403, "internal") as spare:
        publish(spare, inner, "", "direct")


def test_an_alternate_exchange_takes_what_is_unroutable(a, b, c, name):
    spare = f"{name}-spare"
    a.exchange_declare(name, "direct", arguments={"alternate-exchange": spare})
    a.exchange_declare(spare, "fanout")
    bound(b, name, name, "known")
    bound(b, spare, spare)
    publish(c, name, "known", "routed", mandatory=True)
    publish(c, name, "unknown", "spared", mandatory=True)
    assert (drain(a, name), drain(a, spare)) == (["routed"], ["spared"])


def test_mandatory_is_judged_on_the_whole_address(a, b, name):
    with pytest.raises(pika.exceptions.UnroutableError) as caught:
        publish(b, "amq.direct", name, "lost", mandatory=True, message_id="m1")
    [returned] = caught.value.messages
    assert (returned.method.reply_code, returned.method.reply_text) == (312, "NO_ROUTE")
    assert (returned.properties.message_id, returned.body) == ("m1", b"lost")

    a.queue_declare(name, exclusive=True)
    a.queue_bind(name, "amq.direct", name)
    publish(b, "amq.direct", name, "found", mandatory=True)
    assert drain(a, name) == ["found"]


def test_cc_and_bcc_add_keys_and_bcc_is_removed(a, b, c, name):
    queues = [declare(a, f"{name}-{role}") for role in ("to", "cc", "bcc")]
    publish(b, "", queues[0], "memo", headers={"CC": queues[:2], "BCC": [queues[2]]})
    for queue in queues:
        method, properties, _ = c.basic_get(queue, auto_ack=True)
        assert (method.routing_key, method.message_count) == (queues[0], 0)
        assert properties.headers == {"CC": queues[:2]}
    with refused(b, 406) as spare:
        publish(spare, "", queues[0], "memo", headers={"CC": "not an array"})


@pytest.mark.parametrize("kind", ["direct", "fanout", "topic", "headers", "match"])
def test_predeclared_exchanges_can_be_declared_but_not_deleted(a, kind):
    a.exchange_declare(f"amq.{kind}", kind.replace("match", "headers"), durable=True)
    with refused(a, 403) as spare:
        spare.exchange_delete(f"amq.{kind}")


def test_the_address_has_a_topic_exchange_of_its_name(cluster, a, b, name):
    a.exchange_declare(cluster.name, "topic", durable=True)
    bound(a, name, cluster.name, f"{name}.*")
    publish(b, cluster.name, f"{name}.usd", "1.08")
    assert drain(b, name) == ["1.08"]


def test_reserved_names_and_changed_declarations_are_refused(a, b, name):
    declare(a, name)
    a.exchange_declare(name, "topic")
    with refused(b, 403, "reserved prefix") as spare:
        spare.exchange_declare(f"amq.{name}")
    with refused(b, 403, "default exchange") as spare:
        spare.queue_bind(name, "", "key")
    with refused(b, 406, f"inequivalent arg 'type' for exchange '{name}'") as spare:
        spare.exchange_declare(name, "direct")
    with refused(b, 406, "inequivalent arg 'durable'") as spare:
        spare.exchange_declare(name, "topic", durable=True)
    with refused(b, 406, "unknown exchange type") as spare:
        spare.exchange_declare(f"{name}-new", "bogus")
    with refused(b, 404, f"NOT_FOUND - no exchange '{name}-new' in vhost '/'") as spare:
        publish(spare, f"{name}-new", "", "nowhere")
    with refused(b, 406, "x-match") as spare:
        spare.queue_bind(name, "amq.headers", "", {"x-match": "most"})


def test_deleting_an_exchange_takes_its_bindings(a, b, c, name):
    a.exchange_declare(name, "fanout")
    bound(a, name, name)
    with refused(b, 406, "in use") as spare:
        spare.exchange_delete(name, if_unused=True)
    b.exchange_delete(name)
    assert not exists(c, exchange=name)
    c.exchange_declare(name, "fanout")
    publish(b, name, "", "unbound")
    assert drain(a, name) == []


@pytest.mark.parametrize("ending", ["unbind", "delete", "disconnect"])
def test_an_auto_delete_exchange_goes_with_its_last_binding(a, b, c, name, ending):
    a.exchange_declare(name, "direct", auto_delete=True)
    b.queue_declare(name, exclusive=True)
    b.queue_bind(name, name, "first")
    b.queue_bind(name, name, "last")
    b.queue_unbind(name, name, "first")
    assert exists(c, exchange=name)
    {
        "unbind": lambda: b.queue_unbind(name, name, "last"),
        "delete": lambda: b.queue_delete(name),
        "disconnect": b.connection.close,
    }[ending]()
    wait_for("the exchange to go", lambda: not exists(c, exchange=name))


def test_removing_what_is_not_there_succeeds(a, name):
    assert a.queue_delete(name).method.message_count == 0
    a.exchange_delete(name)
    a.queue_unbind(name, "amq.direct", "key")
    a.queue_unbind(declare(a, name), "amq.direct", "key")
    a.exchange_unbind(name, "amq.direct", "key")
    assert a.is_open
