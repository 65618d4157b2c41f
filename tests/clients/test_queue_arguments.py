"""TTLs, length limits, priorities and dead-letter exchanges."""

import datetime

import pika
import pytest

from harness import wait_for
from pika_tools import Consumer, await_get, counts, declare, drain, publish, refused


@pytest.fixture
def dead(c, name):
    """A fanout exchange, and a queue of the same name that is bound to it."""
    dead = f"{name}-dead"
    c.exchange_declare(dead, "fanout")
    c.queue_bind(declare(c, dead), dead)
    return dead


def deaths(properties):
    return [(d["queue"], d["reason"], d["count"]) for d in properties.headers["x-death"]]


def test_a_queue_ttl_drops_messages(a, b, c, name):
    declare(a, name, message_ttl=100)
    publish(b, "", name, *"12")
    wait_for("the messages to expire", lambda: counts(c, name) == (0, 0))
    assert drain(c, name) == []


def test_the_shorter_ttl_wins(a, b, c, name, dead):
    declare(a, name, message_ttl=600_000, dead_letter_exchange=dead)
    publish(b, "", name, "brief", expiration="50")
    publish(b, "", name, "lasting", expiration="900000")
    _, properties, body = await_get(c, dead)
    assert (body, properties.expiration) == (b"brief", None)
    assert deaths(properties) == [(name, "expired", 1)]
    assert properties.headers["x-death"][0]["original-expiration"] == "50"
    assert drain(c, name) == ["lasting"]


def test_a_ttl_of_zero_reaches_only_a_waiting_consumer(a, b, c, name, dead):
    declare(a, name, message_ttl=0, dead_letter_exchange=dead)
    publish(b, "", name, "too early")
    assert await_get(c, dead)[2] == b"too early"
    consumer = Consumer(c, name)
    publish(b, "", name, *"123")
    assert consumer.wait(3) == list("123")


@pytest.mark.parametrize("expiration", ["soon", "-1", "1.5", ""])
def test_an_expiration_must_be_whole_milliseconds(a, expiration):
    with refused(a, 406, "invalid expiration") as spare:
        publish(spare, "", "any", "m", expiration=expiration)


def test_a_user_id_must_be_the_login(a, b, name):
    publish(a, "", declare(a, name), "m", user_id="guest")
    assert b.basic_get(name)[1].user_id == "guest"
    with refused(a, 406, "user_id") as spare:
        publish(spare, "", name, "m", user_id="admin")


@pytest.mark.parametrize("limit", [{"max_length": 2}, {"max_length_bytes": 5}])
def test_a_full_queue_drops_its_head(a, b, c, name, dead, limit):
    declare(a, name, dead_letter_exchange=dead, **limit)
    publish(b, "", name, "m1", "m2", "m3", "m4")
    assert drain(c, name) == ["m3", "m4"]
    for expected in b"m1", b"m2":
        _, properties, body = await_get(c, dead)
        assert (body, deaths(properties)) == (expected, [(name, "maxlen", 1)])


@pytest.mark.parametrize("overflow", ["reject-publish", "reject-publish-dlx"])
def test_a_full_queue_nacks_the_publisher(a, b, c, name, dead, overflow):
    declare(a, name, *"12", max_length=2, overflow=overflow, dead_letter_exchange=dead)
    for channel in a, b:
        with pytest.raises(pika.exceptions.NackError):
            publish(channel, "", name, "refused")
    assert c.basic_get(name)[2] == b"1"
    publish(b, "", name, "3")
    assert drain(c, name) == ["2", "3"]
    if overflow.endswith("dlx"):
        assert [await_get(c, dead)[2] for _ in range(2)] == [b"refused"] * 2
    assert drain(c, dead) == []


@pytest.mark.parametrize("limit", [{"max_length": 0}, {"max_length_bytes": 1}])
def test_what_could_never_fit_is_nacked_though_a_consumer_waits(a, b, name, limit):
    declare(a, name, overflow="reject-publish", **limit)
    Consumer(a, name)
    with pytest.raises(pika.exceptions.NackError):
        publish(b, "", name, "refused")


def test_messages_from_several_shards_die_in_the_order_of_the_queue(a, b, c, name, dead):
    declare(a, name, dead_letter_exchange=dead)
    for channel, body in zip([a, b, c, c, b, a], "123456", strict=True):
        publish(channel, "", name, body)
    Consumer(b, name).wait(6)
    b.basic_nack(0, multiple=True, requeue=False)
    assert Consumer(c, dead).wait(6) == list("123456")


@pytest.mark.differs
def test_a_requeued_message_is_offered_before_a_length_limit_drops_it(a, b, name):
    consumer = Consumer(b, declare(a, name, max_length=0))
    # The question follows the consumer's credit to the queue's home.
    assert counts(b, name) == (0, 1)
    publish(a, "", name, "m")
    consumer.wait(1)
    b.basic_reject(1)
    assert consumer.wait(2) == ["m", "m"]


@pytest.mark.differs
def test_a_full_queue_takes_a_dead_letter_at_once(a, b, c, name, dead):
    full = declare(b, f"{name}-full", "first", max_length=1, overflow="reject-publish")
    b.queue_bind(full, dead)
    declare(a, name, "rejected", dead_letter_exchange=dead)
    c.basic_reject(c.basic_get(name)[0].delivery_tag, requeue=False)
    assert await_get(c, dead)[2] == b"rejected"
    assert drain(c, full) == ["first", "rejected"]


def test_higher_priorities_come_first(a, b, c, name):
    declare(a, name, max_priority=5)
    for body, priority in [("none", None), ("3", 3), ("5", 5), ("capped", 200), ("3 too", 3)]:
        publish(b, "", name, body, priority=priority)
    assert Consumer(c, name).wait(5) == ["5", "capped", "3", "3 too", "none"]


def test_a_rejected_message_carries_its_history(a, b, c, name, dead):
    declare(a, name, dead_letter_exchange=dead, dead_letter_routing_key="failed")
    a.queue_bind(name, "amq.direct", name)
    publish(b, "amq.direct", name, "m", headers={"own": 1, "CC": ["copy"]}, message_id="id")
    c.basic_reject(c.basic_get(name)[0].delivery_tag, requeue=False)

    method, properties, _ = await_get(b, dead)
    assert (method.exchange, method.routing_key, properties.message_id) == (dead, "failed", "id")
    assert isinstance(properties.headers["x-death"][0].pop("time"), datetime.datetime)
    facts = {"queue": name, "reason": "rejected", "exchange": "amq.direct"}
    assert properties.headers == {
        "own": 1,
        "CC": ["copy"],
        "x-death": [{**facts, "count": 1, "routing-keys": [name, "copy"]}],
        **{f"x-{end}-death-{k}": v for end in ("first", "last") for k, v in facts.items()},
    }


def test_a_retry_loop_through_a_delay_queue_counts_its_rounds(a, b, c, name):
    delay = f"{name}-delay"
    declare(a, name, "m", dead_letter_exchange="", dead_letter_routing_key=delay)
    declare(b, delay, message_ttl=10, dead_letter_exchange="", dead_letter_routing_key=name)
    for _ in range(3):
        c.basic_reject(await_get(c, name, auto_ack=False)[0].delivery_tag, requeue=False)
    properties = await_get(c, name)[1]
    assert deaths(properties) == [(delay, "expired", 3), (name, "rejected", 3)]
    assert properties.headers["x-first-death-reason"] == "rejected"


def test_a_loop_with_no_rejection_in_it_ends(a, b, name, dead):
    declare(a, name, message_ttl=10, dead_letter_exchange=dead)
    a.queue_bind(name, dead)
    publish(b, "", name, "m", "last")
    assert [await_get(b, dead)[2] for _ in range(2)] == [b"m", b"last"]
    assert (counts(b, name), counts(b, dead)) == ((0, 0), (0, 0))


def test_the_delivery_limit_ends_a_poison_message(a, b, c, name, dead):
    declare(a, name, "m", queue_type="quorum", delivery_limit=2, dead_letter_exchange=dead)
    for _ in range(3):
        b.basic_reject(await_get(b, name, auto_ack=False)[0].delivery_tag)
    assert deaths(await_get(c, dead)[1]) == [(name, "delivery_limit", 1)]
    assert drain(c, name) == []
