"""Sums of squares, which stay exact while the workers and the reducer are killed at random.

Needs `topicmesh up deploy/examples/orders.yaml`. Nothing but the broker remembers anything: each
step acknowledges its input and publishes its output in one transaction, and the queue `reduce`
holds a job's pieces until all are there.
"""

import contextlib
import json
import random
import time
from collections.abc import Callable
from itertools import islice
from multiprocessing import Process
from typing import TypeVar

import pika

from shards import connect, consume

JOBS, PIECES, WORKERS, KILLS = 20, 10, 3, 30
# Long enough that most kills fall in the middle of something.
WORK_SECONDS = 0.01

Result = TypeVar("Result")


def work() -> None:
    channel = connect(shard=random.randrange(3))
    channel.basic_qos(prefetch_count=1)
    channel.tx_select()
    for tag, _, body in consume(channel, "map"):
        job, piece, number = json.loads(body)
        time.sleep(WORK_SECONDS)
        headers = {"JMSXGroupID": job, "JMSXGroupSeq": piece, "x-group-size": PIECES}
        channel.basic_publish("", "reduce", str(number**2), pika.BasicProperties(headers=headers))
        channel.basic_ack(tag)
        channel.tx_commit()


def reduce() -> None:
    channel = connect(shard=random.randrange(3))
    channel.basic_qos(prefetch_count=1)
    channel.tx_select()
    total = 0
    for tag, headers, body in consume(channel, "reduce"):
        total += int(body)
        time.sleep(WORK_SECONDS)
        channel.basic_ack(tag)
        if headers["JMSXGroupSeq"] == PIECES:
            channel.basic_publish("", "totals", json.dumps([headers["JMSXGroupID"], total]))
            channel.tx_commit()
            total = 0


def read_totals() -> dict[str, int]:
    results = islice(consume(connect(shard=random.randrange(3)), "totals"), JOBS)
    return dict(json.loads(result.body) for result in results)


def keep_trying(role: Callable[[], Result]) -> Result:
    """Starts over if its own shard restarts. Another shard's restart does not show."""
    while True:
        with contextlib.suppress(pika.exceptions.AMQPError):
            return role()
        time.sleep(0.1)


def start(role: Callable[[], None]) -> Process:
    process = Process(target=keep_trying, args=[role], daemon=True)
    process.start()
    return process


def main() -> None:
    channel = connect(shard=0)
    channel.confirm_delivery()
    for queue, mode in [("map", "sticky"), ("reduce", "complete"), ("totals", "sticky")]:
        channel.queue_delete(queue)
        # A kill counts as a failed delivery, and here that is no fault of the message.
        arguments = {"x-group-mode": mode, "x-delivery-limit": -1}
        channel.queue_declare(queue, durable=True, arguments=arguments)

    jobs = {f"job-{job}": random.sample(range(1000), PIECES) for job in range(JOBS)}
    for job, numbers in jobs.items():
        for piece, number in enumerate(numbers, start=1):
            channel.basic_publish("", "map", json.dumps([job, piece, number]))

    roles = [work] * WORKERS + [reduce]
    processes = [start(role) for role in roles]
    for _ in range(KILLS):
        time.sleep(random.uniform(0.02, 0.15))
        victim = random.randrange(len(roles))
        processes[victim].kill()
        processes[victim].join()
        processes[victim] = start(roles[victim])

    totals = keep_trying(read_totals)
    expected = {job: sum(number**2 for number in numbers) for job, numbers in jobs.items()}
    if totals != expected:
        raise SystemExit(f"expected {expected}, but got {totals}")
    print(f"{JOBS} totals, each once and exact, after {KILLS} kills")


if __name__ == "__main__":
    main()
