"""Small volumes and little memory: what is taken fits, and the rest waits or is refused by name."""

import os
from concurrent.futures import ThreadPoolExecutor

import pika
import pytest
from pamqp.commands import Basic, Queue

from harness import wait_for
from pika_tools import await_get, counts, refused
from wire import method_frame

MIB = 1 << 20


def with_memory(limit, **spec):
    return {"resources": {"limits": {"memory": limit}}, **spec}


def publish_from_each(urls, count, body):
    """Starts a publisher for each URL. Gives their futures, and why they were blocked."""
    reasons = []

    def publish(url):
        with pika.BlockingConnection(pika.URLParameters(url + "?heartbeat=0")) as connection:
            connection.add_on_connection_blocked_callback(
                lambda _, frame: reasons.append(frame.method.reason)
            )
            channel = connection.channel()
            channel.confirm_delivery()
            for _ in range(count):
                channel.basic_publish("", "work", body)
                connection.process_data_events()

    pool = ThreadPoolExecutor(len(urls))
    publishers = [pool.submit(publish, url) for url in urls]
    pool.shutdown(wait=False)
    return publishers, reasons


def take(channel, count, body):
    channel.basic_qos(prefetch_count=1)
    for taken, (method, _, received) in enumerate(
        channel.consume("work", inactivity_timeout=60), 1
    ):
        assert received == body, f"message {taken} of {count}"
        channel.basic_ack(method.delivery_tag)
        if taken == count:
            return


def disk_bytes(cluster, shard):
    return sum(file.stat().st_size for file in (cluster.data_dir / f"shard-{shard}").glob("*.log"))


def test_the_largest_messages_on_the_smallest_volumes_only_block(start_cluster, channel_to):
    cluster = start_cluster({"shards": 3, "storage": {"size": "64Mi"}})
    channel, body = channel_to(cluster.urls[0]), os.urandom(16 * MIB)
    channel.queue_declare("work", durable=True)
    epoch = cluster.api(0, "/status")["view"]["epoch"]
    publishers, reasons = publish_from_each(cluster.urls, 2, body)

    def blocked():
        states = [it["state"] for it in cluster.api(0, "/connections")["items"]]
        return states.count("blocked") >= 2 and counts(channel, "work")[0] == 2

    wait_for("the publishers to be blocked", blocked)
    assert all(disk_bytes(cluster, shard) <= 52 * MIB for shard in range(3))
    channel.basic_publish("", "nobody", b"small messages go on")
    take(channel, 6, body)
    for publisher in publishers:
        publisher.result(60)
    assert any("low on disk" in reason for reason in reasons)
    assert cluster.api(0, "/status")["view"]["epoch"] == epoch


def test_an_ack_passes_a_large_message_that_waits_for_room(start_cluster, wire_to):
    cluster = start_cluster({"storage": {"size": "64Mi"}})
    client, body = wire_to(cluster.urls[0]).open(), bytes(16 * MIB)
    client.call(Queue.Declare(queue="work", durable=True))
    for _ in range(2):
        client.publish("", "work", body)
    client.call(Basic.Consume(queue="work"))
    assert [client.receive().method.delivery_tag for _ in range(2)] == [1, 2]
    client.publish("", "work", body)
    assert client.receive().name == "Connection.Blocked"
    client.send(Basic.Ack(delivery_tag=1))
    assert client.receive().name == "Connection.Unblocked"
    assert client.receive().method.delivery_tag == 3


@pytest.mark.parametrize("limit_mib", [64, 256])
def test_publishers_of_the_largest_messages_stay_within_the_memory_limit(
    start_cluster, channel_to, limit_mib
):
    cluster = start_cluster(with_memory(f"{limit_mib}Mi", shards=3))
    channel, body = channel_to(cluster.urls[1]), os.urandom((limit_mib - 32) * MIB // 14)
    channel.queue_declare("work", durable=True)
    publishers, _ = publish_from_each(cluster.urls[:1] * 4 + cluster.urls[1:], 2, body)
    for publisher in publishers:
        publisher.result(60)
    take(channel, 12, body)
    for shard in range(3):
        assert cluster.peak_heap_bytes(shard) < (limit_mib - 16) * MIB


def test_a_message_that_memory_cannot_take_is_refused_by_that_name(start_cluster, channel_to):
    channel = channel_to(start_cluster(with_memory("64Mi")).urls[0])
    with refused(channel, 406, "resources.limits.memory") as spare:
        spare.basic_publish("", "work", bytes(15_000_000))


def test_bindings_are_refused_before_they_outgrow_the_memory_limit(start_cluster, wire_to):
    cluster = start_cluster(with_memory("64Mi"))
    client = wire_to(cluster.urls[0]).open()
    client.call(Queue.Declare(queue="work", durable=True))
    binds = (
        method_frame(Queue.Bind(queue="work", exchange="prices", routing_key=key, nowait=True))
        for key in (f"{number}.{'word.' * 40}end" for number in range(3000))
    )
    client.write(b"".join(binds))
    assert "resources.limits.memory" in client.receive().reply_text
    assert cluster.peak_heap_bytes(0) < 48 * MIB
    cluster.kill(0)
    cluster.wait_ready(0)
    assert cluster.peak_heap_bytes(0) < 48 * MIB


def test_consumers_that_stop_reading_do_not_each_keep_a_large_message(
    start_cluster, channel_to, wire_to
):
    cluster = start_cluster(with_memory("128Mi"))
    channel, body = channel_to(cluster.urls[0]), bytes(6 * MIB)
    channel.queue_declare("work", durable=True)
    for _ in range(20):
        channel.basic_publish("", "work", body)
    for _ in range(20):
        stuck = wire_to(cluster.urls[0]).open()
        stuck.call(Basic.Qos(prefetch_count=1))
        stuck.send(Basic.Consume(queue="work"))
    wait_for("one to be shed", lambda: "has stopped reading" in cluster.log())
    assert cluster.peak_heap_bytes(0) < 112 * MIB
    assert await_get(channel, "work")[2] == body
