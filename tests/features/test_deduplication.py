"""Queues that take each id once."""

import collections
import concurrent.futures
import contextlib
import itertools
import random
import threading

import pika
import pytest
from pika.adapters.utils import connection_workflow

import upheavals
from harness import wait_for
from pika_tools import await_get, counts, declare, drain, publish, refused


def test_the_header_comes_before_the_message_id_and_neither_is_needed(cluster, open_channel, name):
    channels = [open_channel(cluster, shard) for shard in range(3)]
    declare(channels[1], name, message_deduplication=True)
    plain = declare(channels[1], f"{name}.plain")
    for channel, number in zip(channels, [7, "7", 7], strict=True):
        for queue in [name, plain]:
            publish(channel, "", queue, "id", message_id="a")
        headers = {"x-deduplication-header": number}
        publish(channel, "", name, "header", message_id=str(id(channel)), headers=headers)
        publish(channel, "", name, "neither")
    assert sorted(drain(channels[0], name)) == ["header", "id", *["neither"] * 3]
    assert drain(channels[0], plain) == ["id"] * 3


def test_an_id_may_come_again_after_its_window(cluster, open_channel, name):
    channel = open_channel(cluster, 0)
    declare(channel, name, message_deduplication=True, cache_ttl=1000)
    sent = itertools.count(1)

    def is_taken_again():
        publish(channel, "", name, str(next(sent)), message_id="a")
        return counts(channel, name)[0] == 2

    wait_for("the window to end", is_taken_again)
    assert drain(channel, name)[1] != "2"


def test_a_retry_by_way_of_a_dead_letter_exchange_is_no_repeat(cluster, open_channel, name):
    channel = open_channel(cluster, 0)
    back = {"dead_letter_exchange": "", "dead_letter_routing_key": name}
    declare(channel, name, message_deduplication=True, **back)
    publish(channel, "", name, "job", message_id="a")
    for _ in range(3):
        channel.basic_reject(await_get(channel, name, False)[0].delivery_tag, requeue=False)
    assert await_get(channel, name)[1].headers["x-death"][0]["count"] == 3


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"message_deduplication": "yes"}, "x-message-deduplication"),
        ({"message_deduplication": True, "cache_ttl": 0}, "x-cache-ttl"),
        ({"cache_ttl": 1000}, "set x-message-deduplication"),
    ],
)
def test_a_bad_argument_is_refused_by_name(cluster, open_channel, name, arguments, named):
    with refused(open_channel(cluster, 0), 406, named) as spare:
        declare(spare, name, **arguments)


class Retrier:
    """Sends a hundred at a time, and all of them again unless the last is confirmed."""

    def __init__(self, cluster, prefix):
        self.cluster, self.prefix = cluster, prefix
        self.confirmed, self.retries = [], 0

    def run(self, stop):
        while not stop.is_set():
            ids = [f"{self.prefix}.{len(self.confirmed) + index}" for index in range(100)]
            while not self.attempt(ids):
                self.retries += 1
            self.confirmed += ids

    def attempt(self, ids):
        url = random.choice(self.cluster.urls) + "?heartbeat=1&socket_timeout=1&stack_timeout=2"
        failures = (pika.exceptions.AMQPError, connection_workflow.AMQPConnectorException, OSError)
        with contextlib.suppress(*failures):
            with pika.BlockingConnection(pika.URLParameters(url)) as connection:
                stream, last = connection.channel(), connection.channel()
                last.confirm_delivery()
                for each in ids:
                    channel = last if each == ids[-1] else stream
                    publish(channel, "", "orders", each, message_id=each)
            return True
        return False


def test_publishers_that_retry_put_each_message_in_once(start_cluster, open_channel):
    cluster = start_cluster({"shards": 3})
    declare(open_channel(cluster, 0), "orders", message_deduplication=True)
    retriers, stop = [Retrier(cluster, prefix) for prefix in "abc"], threading.Event()

    def make_progress():
        cluster.wait_view([0, 1, 2])
        before = [len(retrier.confirmed) for retrier in retriers]
        wait_for("confirms", lambda: all(map(lambda r, n: len(r.confirmed) > n, retriers, before)))

    with concurrent.futures.ThreadPoolExecutor() as pool:
        runs = [pool.submit(retrier.run, stop) for retrier in retriers]
        try:
            for _ in range(3):
                make_progress()
                cluster.kill(cluster.subscription("orders")["home"])
            make_progress()
            home = cluster.subscription("orders")["home"]
            # To the others, and to its clients, that is a partition.
            with cluster.paused(home):
                cluster.wait_view([shard for shard in range(3) if shard != home])
            make_progress()
        finally:
            stop.set()
        for run in runs:
            run.result()

    upheavals.restart(cluster)
    for retrier in retriers:
        wait_for("a late retry", lambda it=retrier: it.attempt(it.confirmed[:100]))
    channel = open_channel(cluster, 0, prefetch=1000)
    count, deliveries = counts(channel, "orders")[0], channel.consume("orders", auto_ack=True)
    taken = [body.decode() for *_, body in itertools.islice(deliveries, count)]
    assert sum(retrier.retries for retrier in retriers) > 0
    sent = [each for retrier in retriers for each in retrier.confirmed]
    assert collections.Counter(taken) == collections.Counter(sent)
