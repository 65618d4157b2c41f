"""Durable and shared subscriptions, selectors and no-local, attached as Qpid JMS attaches them."""

import pika
import pytest
from proton import Described, symbol, ulong
from proton.reactor import DurableSubscription, Filter, Selector

from harness import wait_for
from proton_tools import NULL_SOURCE, Refused, capabilities

DURABLE = DurableSubscription()
NO_LOCAL = Filter({symbol("no-local"): Described(ulong(0x468C00000003), "NoLocalFilter{}")})


def subscriptions(cluster):
    return {row["name"] for row in cluster.ask("subscriptions", "list")}


def test_a_detach_keeps_a_durable_subscription_and_a_close_deletes_it(
    connect, cluster, name, topic
):
    first, second, third = (connect(url, name) for url in cluster.urls)
    sender = first.sender(topic)
    first.receiver(topic, DURABLE, name="audit").detach()
    assert f"durable:{name}:audit" in subscriptions(cluster)
    sender.send(1, 2)

    receiver = second.receiver(topic, DURABLE, name="audit")
    assert receiver.take(1) == [1]
    with pytest.raises(Refused, match="resource-locked"):
        third.receiver(topic, DURABLE, name="audit")
    assert connect(cluster.urls[2]).receiver(topic, DURABLE, name="audit").drain() == []
    second.close()

    receiver = first.receiver(topic, DURABLE, name="audit")
    assert receiver.take(1) == [2]
    receiver.close()
    assert f"durable:{name}:audit" not in subscriptions(cluster)


def test_a_durable_subscriber_resumes_after_its_shard_is_lost(start_cluster, connect):
    cluster = start_cluster({"shards": 3}, flags=["--no-restart"])
    urls = cluster.urls
    sender = connect(urls[1]).sender("prices")
    receiver = connect(urls[0], "app").receiver("prices", DURABLE, Selector("n > 0"), name="audit")
    sender.send(*range(20), properties={"n": 1})
    assert receiver.take(10) == list(range(10))
    seen = [receiver.next().body for _ in range(10)]
    cluster.kill(0)
    sender.send("unwanted", properties={"n": 0})
    sender.send(*range(20, 30), properties={"n": 1})

    receiver = connect(urls[2], "app").receiver("prices", DURABLE, Selector("n > 0"), name="audit")
    messages = [receiver.next()]
    while messages[-1].body != 29:
        messages.append(receiver.next())
    assert [m.body for m in messages] == list(range(min(messages[0].body, 10), 30))
    assert not any(m.first_acquirer for m in messages if m.body <= seen[-1])


def test_another_selector_replaces_a_durable_subscription(a, topic):
    sender = a.sender(topic)
    a.receiver(topic, DURABLE, Selector("n = 1"), name="s").detach()
    sender.send("old", properties={"n": 1})
    with pytest.raises(Refused, match="not-found"):
        a.receiver("/exchanges/missing", DURABLE, name="s")
    a.sync()
    unchanged = a.receiver(topic, DURABLE, Selector("n = 1"), name="s")
    assert unchanged.next().body == "old"
    unchanged.detach()

    changed = a.receiver(topic, DURABLE, Selector("n > 0"), name="s")
    sender.send("new", properties={"n": 2})
    assert changed.take(1) == ["new"]


def test_a_null_source_finds_a_subscription_to_unsubscribe(connect, cluster, name, topic):
    first, second, third = (connect(url, name) for url in cluster.urls)
    first.receiver(topic, DURABLE, Selector("n = 1"), name="s").detach()
    found = second.receiver(None, NULL_SOURCE, name="s", credit=0)
    assert found.link.remote_source.address == topic
    assert found.filters() == ["n = 1"]
    found.close()
    with pytest.raises(Refused, match="not-found: there is no durable subscription 's'"):
        third.receiver(None, NULL_SOURCE, name="s")


@pytest.mark.parametrize("durable", [True, False])
def test_links_of_a_shared_subscription_split_its_messages(a, b, cluster, name, topic, durable):
    assert "SHARED-SUBS" in list(a.connection.remote_offered_capabilities)
    options = [capabilities("topic", "shared", "global"), *([DURABLE] if durable else [])]
    first = a.receiver(topic, *options, name=f"{name}|global", credit=4)
    second = b.receiver(topic, *options, name=f"{name}|global2", credit=6)
    own = b.receiver(topic, capabilities("shared"), name=f"{name}|volatile1")
    a.sender(topic).send(*range(10))
    assert sorted(first.take(4) + second.take(6)) == own.take(10) == list(range(10))
    with pytest.raises(Refused, match="resource-locked"):
        a.receiver(topic, *options, Selector("n = 1"), name=f"{name}|global3")

    queue = f"{'durable' if durable else 'shared'}::{name}"
    first.close()
    assert queue in subscriptions(cluster)
    if durable:
        with pytest.raises(Refused, match="resource-locked"):
            a.receiver(None, NULL_SOURCE, name=f"{name}|global", credit=0).close()
    second.close()
    wait_for("the subscription to go", lambda: queue not in subscriptions(cluster))


def test_a_selector_filters_messages_of_both_protocols(a, b, old, name, topic):
    selector = (
        "color IN ('red', 'blue') AND NOT weight > 10 AND JMSPriority >= 4 OR JMSType = 'end'"
    )
    receiver = b.receiver(topic, Selector(selector))
    assert receiver.filters() == [selector]
    old.queue_declare(name, exclusive=True)
    old.queue_bind(name, "prices", name, {"x-selector": selector})

    cases = [
        ({"color": "red", "weight": 10}, 4),
        ({"color": "red", "weight": 10.5}, 4),
        ({"color": "red"}, 4),
        ({"color": "green", "weight": 1}, 4),
        ({"color": "blue", "weight": -1}, 3),
        ({"color": "blue", "weight": -1}, 9),
    ]
    sender = a.sender(topic)
    for number, (headers, priority) in enumerate(cases):
        sender.send(b"new %d" % number, properties=headers, priority=priority)
        properties = pika.BasicProperties(headers=headers, priority=priority)
        old.basic_publish("prices", name, b"old %d" % number, properties)
    sender.send(b"new end", subject="end")
    old.basic_publish("prices", name, b"old end", pika.BasicProperties(type="end"))

    expected = {b"new 0", b"new 5", b"new end", b"old 0", b"old 5", b"old end"}
    assert set(receiver.take(6)) == expected
    messages = old.consume(name, auto_ack=True)
    assert {next(messages)[2] for _ in range(6)} == expected


def test_a_bad_selector_is_refused_with_its_place(a, old, name, topic, queue):
    with pytest.raises(Refused, match="invalid-field: invalid selector at character 13"):
        a.receiver(topic, Selector("price > 1 OR"))
    with pytest.raises(Refused, match="invalid selector at character 13"):
        a.receiver(queue, Selector("price > 1 OR"))
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="406.*character 7"):
        old.queue_bind(name, "prices", name, {"x-selector": "price ! 1"})


def test_a_filter_that_is_not_applied_is_not_echoed(a, topic):
    unknown = Filter({symbol("selector"): Described(symbol("example:xpath"), "/a")})
    assert a.receiver(topic, unknown).filters() == []


def test_no_local_hides_the_connections_or_the_containers_own(connect, cluster, b, name, topic):
    own, sibling = connect(cluster.urls[0], name), connect(cluster.urls[0], name)
    volatile = own.receiver(topic, NO_LOCAL)
    durable = own.receiver(topic, NO_LOCAL, DURABLE)
    own.sender(topic).send("own")
    sibling.sender(topic).send("sibling")
    b.sender(topic).send("stranger")
    assert set(volatile.take(2)) == {"sibling", "stranger"}
    assert durable.take(1) == ["stranger"]
    assert volatile.drain() == durable.drain() == []
