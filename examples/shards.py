"""Connects the examples to the `topicmesh up` that runs in the current directory."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pika
from pika.adapters.blocking_connection import BlockingChannel

CLUSTER_FILE = Path(".topicmesh/cluster.json")


class Delivery(NamedTuple):
    tag: int
    headers: dict[str, Any]
    body: str


def connect(shard: int) -> BlockingChannel:
    if not CLUSTER_FILE.exists():
        sys.exit("Start `topicmesh up` in this directory first, on a file in deploy/examples.")
    shards = json.loads(CLUSTER_FILE.read_text())["shards"]
    url = shards[shard % len(shards)]["amqp"]
    return pika.BlockingConnection(pika.URLParameters(url)).channel()


def consume(channel: BlockingChannel, queue: str) -> Iterator[Delivery]:
    for method, properties, body in channel.consume(queue):
        assert method and method.delivery_tag and properties and body is not None
        yield Delivery(method.delivery_tag, properties.headers or {}, body.decode())


def waiting(channel: BlockingChannel, queue: str) -> int:
    return channel.queue_declare(queue, passive=True).method.message_count or 0
