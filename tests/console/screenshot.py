"""Takes docs/console.png, of an address under real load. Run it with `make screenshot`."""

import contextlib
import math
import sys
import tempfile
import threading
import time

import pika
from playwright.sync_api import sync_playwright

import chromium
from harness import Cluster
from pika_tools import declare

SECONDS = 45
# Each queue, what it is bound to, and how many consumers it has.
QUEUES = [("billing", "order.#", 2), ("shipping", "order.paid", 1), ("search-index", "#", 1)]
QUEUES += [("audit", "order.paid", 0), ("refunds", "order.cancelled", 1)]


def connect(cluster, shard):
    return pika.BlockingConnection(pika.URLParameters(cluster.urls[shard % 3])).channel()


def produce(channel, key, rate, period):
    while True:
        for _ in range(round(rate / 10 * (1 + 0.4 * math.sin(time.time() / period)))):
            channel.basic_publish("orders", key, '{"total": 42}')
        channel.connection.sleep(0.1)


def consume(channel, queue):
    for method, _, _ in channel.consume(queue):
        if queue == "refunds" and method.delivery_tag % 3 == 0:
            channel.basic_reject(method.delivery_tag, requeue=False)
        else:
            channel.basic_ack(method.delivery_tag)


def in_background(work, *arguments):
    def until_the_address_stops():
        with contextlib.suppress(pika.exceptions.AMQPError):
            work(*arguments)

    threading.Thread(target=until_the_address_stops, daemon=True).start()


def load(cluster):
    for shard, (queue, pattern, consumers) in enumerate(QUEUES):
        channel = connect(cluster, shard)
        channel.queue_bind(declare(channel, queue), "orders", pattern)
        channel.connection.close()
        for number in range(consumers):
            in_background(consume, connect(cluster, shard + number), queue)
    for shard, (event, rate) in enumerate([("new", 200), ("paid", 120), ("cancelled", 40)]):
        in_background(produce, connect(cluster, shard), f"order.{event}", rate, 3 + shard)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as directory,
        Cluster(directory, {"shards": 3}, name="orders") as cluster,
        sync_playwright() as playwright,
    ):
        browser = chromium.launch(playwright)
        page = browser.new_page(viewport={"width": 1280, "height": 860}, device_scale_factor=1.5)
        load(cluster)
        page.goto(cluster.ask("console", "--no-open")["url"])
        page.wait_for_timeout(SECONDS * 1000)
        page.screenshot(path=sys.argv[1])
