"""A durable subscription that a manifest applies is not its subscriber's to delete."""

import pytest
from proton.reactor import DurableSubscription

from harness import secret
from proton_tools import NULL_SOURCE, Refused

QUEUE = "durable:app:audit"


def test_a_subscriber_neither_closes_nor_replaces_an_applied_subscription(start_cluster, connect):
    applied = {
        "apiVersion": "topicmesh.io/v1alpha1",
        "kind": "DurableSubscription",
        "metadata": {"name": "audit"},
        "spec": {"address": "prices", "queue": QUEUE, "bindings": [{"routingKey": "eu"}]},
    }
    user = {"name": "reader", "passwordSecretRef": {"name": "reader"}, "subscribe": ["*"]}
    cluster = start_cluster(
        {"users": [user]}, documents=[secret("reader", password="sesame"), applied]
    )
    [url] = cluster.urls
    cluster.run("publish", "eu", "kept")
    reader = connect(url.replace("guest:guest", "reader:sesame"), "app")

    reader.receiver("prices/eu", DurableSubscription(), name="audit", credit=0).close()
    with pytest.raises(Refused, match="unauthorized-access.*DurableSubscription audit"):
        reader.receiver("prices/us", DurableSubscription(), name="audit", credit=0)
    reader.sync()
    with pytest.raises(Refused, match="unauthorized-access.*DurableSubscription audit"):
        reader.receiver(None, NULL_SOURCE, name="audit", credit=0).close()
    assert cluster.subscription(QUEUE)["backlog"] == 1

    connect(url, "app").receiver(None, NULL_SOURCE, name="audit", credit=0).close()
    assert cluster.api(0, "/subscriptions")["items"] == []
