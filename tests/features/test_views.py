"""What clients see when shards leave the view. Partitions are in crates/cli/tests/it."""

import signal
from urllib.error import HTTPError

import pika
import pytest

from harness import wait_for
from pika_tools import Consumer, await_get, declare, drain, exists, publish
from upheavals import STAY_DEAD

THREE = {"shards": 3}


def test_the_status_shows_the_view_in_force(start_cluster):
    cluster = start_cluster({"shards": 4}, flags=STAY_DEAD)
    first = cluster.wait_view([0, 1, 2, 3])
    printed = cluster.run("status").stdout
    assert f"shards 0, 1, 2, 3, led by shard {first['leader']} ({first['name']})" in printed
    assert "3 of 4 shards, before a message is confirmed" in printed

    cluster.kill(first["leader"])
    left = [shard for shard in range(4) if shard != first["leader"]]
    second = cluster.wait_view(left)
    assert second["epoch"] > first["epoch"] and second["leader"] in left
    assert "2 of 3 shards, before a message is confirmed" in cluster.run("status").stdout
    page = cluster.get(second["leader"], "/metrics")
    for line in ["view_members 3", f"view_epoch {second['epoch']}", "leader 1", "copies 2"]:
        assert f"topicmesh_broker_{line}\n" in page


def test_stopping_and_starting_up_changes_no_view(start_cluster):
    cluster = start_cluster(THREE)
    before = cluster.wait_view([0, 1, 2])
    cluster.stop()
    cluster.start()
    assert cluster.wait_view([0, 1, 2]) == before


def test_a_shard_without_a_majority_closes_its_clients_and_turns_unready(
    start_cluster, open_channel
):
    cluster = start_cluster(THREE)
    idle, publisher = open_channel(cluster, 0), open_channel(cluster, 0)
    declare(publisher, "jobs", "confirmed")
    with cluster.paused(1), cluster.paused(2):
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="320"):
            publish(publisher, "", "jobs", "unconfirmed")
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="320"):
            wait_for("the close", idle.connection.process_data_events)
        with pytest.raises(HTTPError, match="503"):
            cluster.get(0, "/readyz")
    cluster.wait_view([0, 1, 2])
    assert await_get(open_channel(cluster, 0), "jobs")[2] == b"confirmed"


def test_a_pause_loses_nothing_even_without_confirms(start_cluster, channel_to):
    cluster = start_cluster(THREE)
    bodies = [str(n) for n in range(200)]
    declare(worker := channel_to(cluster.urls[1]), "jobs")
    hasty = channel_to(cluster.urls[0], confirms=False)
    publish(hasty, "", "jobs", *bodies[:100])
    with cluster.paused(0):
        # These wait in the paused shard's socket.
        publish(hasty, "", "jobs", *bodies[100:])
        cluster.wait_view([1, 2])
    consumer = Consumer(worker, "jobs")
    wait_for("every message", lambda: set(consumer.poll()) == set(bodies))
    assert list(dict.fromkeys(consumer.poll())) == bodies
    unflagged = [body for method, _, body in consumer.deliveries if not method.redelivered]
    assert len(unflagged) == len(set(unflagged))


@pytest.mark.parametrize("leads", [True, False], ids=["leader", "follower"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["crash", "stop"])
def test_a_departed_shards_queues_go_or_move_with_the_view(
    start_cluster, open_channel, leads, number
):
    cluster = start_cluster(THREE, flags=STAY_DEAD)
    doomed = (cluster.wait_view([0, 1, 2])["leader"] + (not leads)) % 3
    left = [shard for shard in range(3) if shard != doomed]
    caller, server = open_channel(cluster, doomed), open_channel(cluster, left[0])
    replies = caller.queue_declare("", exclusive=True).method.queue
    declare(server, "work")
    onward = {"dead_letter_exchange": "", "dead_letter_routing_key": "work"}
    declare(caller, "delay", message_ttl=500, **onward)
    publish(server, "", replies, "heard", mandatory=True)

    cluster.kill(doomed, number)
    cluster.wait_view(left)
    # This is answered after all that the new leader wrote on taking over.
    declare(server, "later")
    with pytest.raises(pika.exceptions.UnroutableError):
        publish(server, "", replies, "unheard", mandatory=True)
    assert cluster.subscription("delay", left[0])["home"] in left
    publish(server, "", "delay", "job")
    assert await_get(server, "work")[2] == b"job"


def test_queues_and_bindings_come_and_go_without_the_subscription_service(
    start_cluster, open_channel
):
    cluster = start_cluster(THREE)
    channels = [open_channel(cluster, shard) for shard in range(3)]
    with cluster.without_service():
        for shard, channel in enumerate(channels):
            declare(channel, f"q{shard}")
            channel.queue_bind(f"q{shard}", "prices", f"for.{shard}")
            publish(channels[shard - 1], "prices", f"for.{shard}", "bound")
            assert await_get(channels[shard - 2], f"q{shard}")[2] == b"bound"
        channels[1].queue_delete("q0")
        assert not exists(channels[2], "q0")
    journal = cluster.data_dir / "subscriptions.journal"
    wait_for("the mirrors", lambda: all(name in journal.read_bytes() for name in [b"q1", b"q2"]))


@pytest.mark.parametrize("shard", range(3))
def test_an_applied_binding_takes_force_with_its_exchanges_declare(
    start_cluster, open_channel, shard
):
    audit = {
        "apiVersion": "topicmesh.io/v1alpha1",
        "kind": "DurableSubscription",
        "metadata": {"name": "audit"},
        "spec": {"address": "prices", "bindings": [{"exchange": "later"}]},
    }
    cluster = start_cluster(THREE, documents=[audit])
    declarer, publisher = open_channel(cluster, shard), open_channel(cluster, shard - 1)
    for body in "first", "again":
        declarer.exchange_declare("later", "topic", durable=True)
        publish(publisher, "later", "key", body, mandatory=True)
        assert drain(publisher, "audit") == [body]
        declarer.exchange_delete("later")
