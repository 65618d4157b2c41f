"""Queues that a manifest applies: who may delete them, what outlives a rename, and `status`."""

import contextlib
import os
import signal

import pytest
from pika.exceptions import ChannelClosedByBroker

from broker_tools import Api, basic, with_users
from harness import wait_for

RIGHTS = {"reader": {"subscribe": ["*"]}, "keeper": {"admin": ["*"]}}


def subscription(name, **spec):
    return {
        "apiVersion": "topicmesh.io/v1alpha1",
        "kind": "DurableSubscription",
        "metadata": {"name": name},
        "spec": {"address": "prices", "bindings": [{}], **spec},
    }


def start(start_cluster, *subscriptions):
    options = with_users({"shards": 2}, **RIGHTS)
    return start_cluster(options["spec"], documents=[*options["documents"], *subscriptions])


def apply(cluster, *subscriptions):
    """Starts again with these in place of the manifest's subscriptions."""
    cluster.stop()
    cluster.documents[1:] = subscriptions
    cluster.start()


def queues(cluster):
    return {queue["name"] for queue in Api(cluster).all("/subscriptions")}


@contextlib.contextmanager
def refused(saying):
    with pytest.raises(ChannelClosedByBroker, match=f"403.*{saying}"):
        yield


def test_only_an_administrator_deletes_an_applied_queue(start_cluster, channel_to):
    cluster = start(start_cluster, *map(subscription, ["audit", "by-amqp", "by-route"]))
    for url in cluster.urls:
        with refused("DurableSubscription audit"):
            channel_to(url, "reader").queue_delete("audit")
        with refused("DurableSubscription audit"):
            channel_to(url, "reader").queue_unbind("audit", "prices", "#")
    reader = Api(cluster, 0, basic("reader"))
    assert reader.call("POST", "/subscriptions/delete", {"queue": "audit"})[0] == 403

    own = channel_to(cluster.urls[0], "reader")
    own.queue_bind("audit", "prices", "own.#")
    own.queue_unbind("audit", "prices", "own.#")
    own.queue_declare("own", durable=True)
    own.queue_delete("own")
    channel_to(cluster.urls[1], "keeper").queue_delete("by-amqp")
    Api(cluster, 1, basic("keeper")).post("/subscriptions/delete", queue="by-route")
    assert queues(cluster) == {"audit"}
    cluster.run("publish", "oil", "kept")
    cluster.wait_backlog("audit", 1)


def test_an_applied_queue_is_known_as_such_without_the_service(start_cluster, channel_to):
    cluster = start(start_cluster)
    channel_to(cluster.urls[0], "reader").queue_declare("adopted", durable=True)
    apply(cluster, subscription("adopted"), subscription("audit"))
    # Once this is answered, both shards have stored what was written before it.
    channel_to(cluster.urls[0]).queue_declare("later", durable=True)

    registry = cluster.state()["registryPid"]
    os.kill(registry, signal.SIGSTOP)
    try:
        for shard in 0, 1:
            cluster.kill(shard)
            cluster.wait_ready(shard)
            for queue in "adopted", "audit":
                with refused(f"DurableSubscription {queue}"):
                    channel_to(cluster.urls[shard], "reader").queue_delete(queue)
    finally:
        os.kill(registry, signal.SIGCONT)


def test_a_backlog_outlives_adoption_a_rename_and_leaving_the_manifest(start_cluster, channel_to):
    cluster = start(start_cluster)
    channel = channel_to(cluster.urls[0])
    channel.queue_declare("orders", durable=True)
    channel.basic_publish("", "orders", "declared")
    for backlog, name in enumerate(["old-name", "new-name"], 2):
        apply(cluster, subscription(name, queue="orders"))
        cluster.run("publish", "oil", name)
        cluster.wait_backlog("orders", backlog)
        with refused(f"DurableSubscription {name};"):
            channel_to(cluster.urls[1], "reader").queue_delete("orders")

    def deletion():
        with contextlib.suppress(ChannelClosedByBroker):
            return channel_to(cluster.urls[1], "reader").queue_delete("orders")

    apply(cluster)
    assert wait_for("the queue to be the clients' again", deletion).method.message_count == 3


def test_status_names_each_subscription_that_is_not_in_force(start_cluster, channel_to):
    def problems():
        return sorted(p for p in cluster.ask("status")["problems"] if "not in force" in p)

    cluster = start(start_cluster, subscription("changed"))
    apply(
        cluster,
        subscription("changed", arguments={"x-max-length": 5}),
        subscription("sound"),
        subscription("unbound", bindings=[{"exchange": "later"}]),
    )
    changed, unbound = wait_for("two problems", lambda: len(p := problems()) == 2 and p)
    assert "DurableSubscription changed " in changed and "x-max-length" in changed
    assert "DurableSubscription unbound " in unbound and "no exchange 'later'" in unbound
    assert unbound in cluster.run("status").stdout

    channel_to(cluster.urls[0]).exchange_declare("later", "topic", durable=True)
    wait_for("the binding", lambda: problems() == [changed])
    apply(cluster, subscription("changed"))
    assert problems() == []
