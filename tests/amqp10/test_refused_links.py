"""An attach that is refused leaves no queue, binding or consumer behind."""

import pytest
from proton.reactor import DurableSubscription

from harness import wait_for
from proton_tools import Refused, capabilities

KINDS = {
    "plain": [],
    "durable": [DurableSubscription()],
    "shared": [capabilities("shared")],
}


@pytest.fixture(scope="module")
def full(shared_cluster):
    """An address with room for one binding."""
    return shared_cluster({"shards": 1, "limits": {"maxBindings": 1}})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("address", "reason"), [("/exchanges/missing", "not-found"), ("prices/b", "maxBindings")]
)
def test_a_refused_subscription_leaves_no_queue(full, connect, kind, address, reason):
    def queues():
        return [queue["name"] for queue in full.api(0, "/subscriptions")["items"]]

    client = connect(full.urls[0], "app")
    client.receiver("prices/a", DurableSubscription(), name="first").detach()
    with pytest.raises(Refused, match=reason):
        client.receiver(address, *KINDS[kind])
    wait_for("its queue to go", lambda: queues() == ["durable:app:first"], deadline=20)


def test_a_refused_receiver_leaves_the_queue_as_it_was(cluster, a, old, queue, name):
    old.basic_consume(name, lambda *_: None, exclusive=True)
    with pytest.raises(Refused, match="resource-locked"):
        a.receiver(queue)
    assert len(cluster.api(0, "/subscriptions/consumers", queue=name)) == 1
