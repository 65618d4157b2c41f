"""A queue lives while any resource names it, and a bad resource harms only itself."""

import json

import pytest
from pika.exceptions import ChannelClosedByBroker

from address import numbers, publish, subscribe, take
from kube import condition, eventually

KIND = "durablesubscriptions"


def apply(prices, name, **spec):
    prices.namespace.apply("DurableSubscription", name, {"address": "prices", **spec})


def wait(prices, name, reason="Ready"):
    """Gives the message that goes with the reason."""

    def message():
        ready = condition(prices.namespace.get(KIND, name))
        return ready.get("reason") == reason and ready["message"]

    return eventually(f"{name} to be {reason}", message)


def wait_to_hold_the_queue(prices, name):
    def has_claim():
        return "topicmesh.io/claim" in prices.namespace.get(KIND, name)["metadata"]["annotations"]

    eventually(f"{name} to take over", has_claim)
    wait(prices, name)


def exists(prices, queue):
    return bool(prices.admin(0, f"/subscriptions?search={queue}")["items"])


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


def test_a_rename_keeps_the_backlog_whichever_half_comes_first(prices):
    namespace, spec = prices.namespace, {"queue": "orders", "bindings": [{"routingKey": "order"}]}
    apply(prices, "first", **spec)
    wait(prices, "first")
    with prices.channel(0) as channel:
        publish(channel, "order", range(10))
        apply(prices, "second", **spec)
        wait(prices, "second")
        namespace.delete(KIND, "first")
        publish(channel, "order", range(10, 20))
        wait_to_hold_the_queue(prices, "second")

        namespace.delete(KIND, "second")
        apply(prices, "third", **spec)
        wait_to_hold_the_queue(prices, "third")
        publish(channel, "order", range(20, 30))
        assert take(channel, "orders", 30) == numbers(0, 30)

    apply(prices, "fourth", **spec)
    namespace.kubectl("delete", KIND, "third", "fourth")
    eventually("the queue to go with its last resource", lambda: not exists(prices, "orders"))


def test_an_applied_resource_adopts_a_declared_queue_and_guards_it(prices, installation):
    namespace, login = prices.namespace, ("reader", "sesame")
    namespace.set_secret("reader", {"password": "sesame"})
    user = {"name": "reader", "passwordSecretRef": {"name": "reader"}, "subscribe": ["*"]}
    prices.change(users=[user]).wait()
    with prices.channel(1) as channel:
        subscribe(channel, "invoices", "invoice")
        publish(channel, "invoice", range(10))
    twin = eventually("its resource", lambda: prices.subscription("invoices"))["metadata"]["name"]
    # With its figures settled, the leader has no reason of its own to report again.
    eventually(
        "its figures", lambda: namespace.get(KIND, twin).get("status", {}).get("backlog") == 10
    )

    apply(prices, "invoices")
    wait(prices, "invoices")
    namespace.delete(KIND, twin)
    wait_to_hold_the_queue(prices, "invoices")
    with installation.without("registry"):
        for shard in range(3):
            with (
                prices.channel(shard, login) as channel,
                pytest.raises(ChannelClosedByBroker, match="403.*DurableSubscription invoices"),
            ):
                channel.queue_delete("invoices")
    with prices.channel(2) as channel:
        assert take(channel, "invoices", 10) == numbers(0, 10)
        channel.queue_delete("invoices")
    eventually("the resource to go with its queue", lambda: not namespace.get(KIND, "invoices"))


def test_a_subscription_that_cannot_be_read_harms_only_itself(prices, installation):
    namespace, bindings = prices.namespace, [{"routingKey": "spoilt"}]
    apply(prices, "spoilt", bindings=bindings)
    wait_to_hold_the_queue(prices, "spoilt")
    # As if it had been changed before its claim was written.
    unclaimed = {"annotations": {"topicmesh.io/claim": None}}
    spoilt = {"bindings": [{"routingKey": "spoilt", "arguments": nested(130)}]}
    namespace.patch(KIND, "spoilt", {"metadata": unclaimed, "spec": spoilt})
    apply(prices, "deep", arguments=nested(130))
    assert "spec.bindings is nested too deeply" in wait(prices, "spoilt", "InvalidSpec")
    assert "spec.arguments is nested too deeply" in wait(prices, "deep", "InvalidSpec")

    # The service has met them in its watch, and now meets them in its first list.
    with installation.without("registry"):
        apply(prices, "sound")
    wait(prices, "sound")
    problems = json.dumps(prices.admin(0, "/status")["problems"])
    assert "DurableSubscription deep is not in force" in problems
    assert not exists(prices, "deep")
    with prices.channel(0) as channel:
        publish(channel, "spoilt", ["collected"])
        assert take(channel, "spoilt", 1) == ["collected"]

    apply(prices, "deep")
    wait(prices, "deep")
    namespace.delete(KIND, "spoilt")
    eventually("its queue to go", lambda: not exists(prices, "spoilt"))


def test_a_queue_that_the_shards_refuse_says_why_until_it_is_mended(prices):
    apply(prices, "soon", arguments={"x-message-ttl": "soon"})
    assert "x-message-ttl" in wait(prices, "soon", "Refused")
    problems = prices.admin(1, "/status")["problems"]
    assert any("DurableSubscription soon is not in force" in problem for problem in problems)
    apply(prices, "soon", arguments={"x-message-ttl": 1000})
    wait(prices, "soon")


def test_a_claim_of_an_unknown_version_is_shown_and_costs_no_message(prices):
    def annotate(claim):
        patch = {"metadata": {"annotations": {"topicmesh.io/claim": claim}}}
        prices.namespace.patch(KIND, "claimed", patch)

    apply(prices, "claimed", bindings=[{"routingKey": "claimed"}])
    wait_to_hold_the_queue(prices, "claimed")
    annotate(json.dumps({"version": 99}))
    assert "is not a claim of version" in wait(prices, "claimed", "InvalidSpec")
    with prices.channel(0) as channel:
        publish(channel, "claimed", range(10))
        annotate(None)
        wait(prices, "claimed")
        assert take(channel, "claimed", 10) == numbers(0, 10)
