"""Measures the figures in docs/last-values.md, docs/groups.md and docs/dead-letters.md.

Run it with `make feature-figures`. Each figure gets a new address of three shards, and its clients
are on different shards. Frames are built beforehand and deliveries are only counted, so that Python
is not what is measured.
"""

import argparse
import contextlib
import re
import statistics
import tempfile
import threading
import time
from pathlib import Path

from pamqp.commands import Basic, Confirm, Queue

from harness import Cluster, wait_for
from wire import BODY, Wire, frame, header_frame, method_frame

# Every body ends with this, and nothing else on the wire does.
MARK = b"<end>"
BODY_BYTES = 100
PATIENCE = 600
SLOT = "#" * 8


class Template:
    """The frames of one publish, in which each `SLOT` is later filled with a number."""

    def __init__(self, exchange, key, headers=None):
        properties = Basic.Properties(delivery_mode=2, headers=headers).marshal()
        publish = method_frame(Basic.Publish(0, exchange, key))
        body = frame(BODY, 1, MARK.rjust(BODY_BYTES))
        self.parts = (publish + header_frame(BODY_BYTES, properties) + body).split(SLOT.encode())

    def fill(self, number):
        return (b"%08d" % number).join(self.parts)


@contextlib.contextmanager
def address(**spec):
    with tempfile.TemporaryDirectory() as at, Cluster(at, {"shards": 3, **spec}) as cluster:
        yield cluster


def connect(cluster, shard):
    wire = Wire(cluster.urls[shard]).open()
    wire.socket.settimeout(PATIENCE)
    return wire


def store(cluster, chunks):
    """Publishes through shard 1, and waits until a last message behind the rest is confirmed."""
    with contextlib.closing(connect(cluster, 1)) as wire:
        for chunk in chunks:
            wire.write(chunk)
        wire.send(Confirm.Select())
        wire.publish("amq.direct", "nobody")
        while (reply := wire.receive()).name != "Basic.Ack":
            assert not reply.name.endswith(".Close"), reply.reply_text


def in_chunks(make, numbers):
    for start in range(0, len(numbers), 1000):
        yield b"".join(map(make, numbers[start : start + 1000]))


def settle(cluster, queue, count, method):
    """Consumes through shard 2, answering each read with `method(delivery_tag)`."""
    with contextlib.closing(connect(cluster, 2)) as wire:
        wire.call(Basic.Qos(prefetch_count=10_000))
        wire.call(Basic.Consume(queue=queue))
        seen, rest = 0, b""
        while seen < count:
            data = wire.reader.read1(1 << 20)
            assert data, "the shard hung up"
            if found := (rest + data).count(MARK + b"\xce"):
                seen += found
                wire.send(method(seen))
            rest = (rest + data)[-len(MARK) :]
        wire.call(Basic.Qos(prefetch_count=1))


def declare(cluster, queue, **arguments):
    """On shard 0, which becomes its home."""
    with contextlib.closing(connect(cluster, 0)) as wire:
        wire.call(Queue.Declare(queue=queue, durable=True, arguments=arguments))


def await_status(cluster, field, count):
    for shard in range(3):
        wait_for(field, lambda at=shard: cluster.api(at, "/status")[field] == count, PATIENCE)


def resident_mb(cluster, shard):
    status = Path(f"/proc/{cluster.pid(shard)}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024 / 1e6


def snapshot(scale):
    keys, price = int(1e6 * scale), Template("prices", f"fx.{SLOT}", {"LVCacheKey": SLOT})
    with address(lastValue={}) as cluster:
        store(cluster, in_chunks(price.fill, range(keys)))
        await_status(cluster, "lastValues", keys)
        for pattern in ["#", f"fx.{keys - 1:08}"]:
            waits = []
            for attempt in range(5):
                with contextlib.closing(connect(cluster, 2)) as wire:
                    queue = f"screen-{len(pattern)}-{attempt}"
                    wire.call(Queue.Declare(queue=queue, exclusive=True))
                    wire.call(Basic.Qos(prefetch_count=100))
                    wire.call(Basic.Consume(queue=queue))
                    began = time.perf_counter()
                    wire.send(Queue.Bind(queue=queue, exchange="prices", routing_key=pattern))
                    while wire.receive().name != "Basic.Deliver":
                        pass
                    waits.append((time.perf_counter() - began) * 1000)
            median, worst = statistics.median(waits), max(waits)
            print(
                f"{keys} keys, bind {pattern} to first message: {median:.1f} ms, worst {worst:.1f}"
            )
        print(f"  resident memory of a shard: {resident_mb(cluster, 0):.0f} MB")


def compaction(scale):
    rounds, price = int(1e4 * scale), Template("prices", f"fx.{SLOT}", {"LVCacheKey": SLOT})
    with address(lastValue={}) as cluster:
        store(cluster, [b"".join(map(price.fill, range(1000)))] * rounds)

        def has_caught_up():
            reports = [shard["report"] for shard in cluster.api(0, "/status")["shards"]]
            return not any(peer["lagBytes"] for report in reports for peer in report["peers"])

        wait_for("the shards to catch up", has_caught_up, PATIENCE)
        cluster.run("compact")
        shards = cluster.data_dir.glob("shard-*")
        used = max(sum(file.stat().st_blocks for file in at.rglob("*")) for at in shards) * 512
        print(f"{rounds * 1000} updates of 1000 keys, compacted: {used / 1e6:.1f} MB a shard")


def groups(scale):
    headers = [{"JMSXGroupID": SLOT, "JMSXGroupSeq": n, "x-group-size": 10} for n in range(1, 11)]
    pieces = [Template("", "reduce", piece) for piece in headers]
    waiting, passing = int(1e5 * scale), int(2e4 * scale)

    def of_groups(pieces, numbers):
        return in_chunks(lambda group: b"".join(piece.fill(group) for piece in pieces), numbers)

    def rate(cluster, turn):
        first = waiting + turn * passing
        chunks = list(of_groups(pieces, range(first, first + passing)))
        publisher = threading.Thread(target=store, args=(cluster, chunks))
        began = time.perf_counter()
        publisher.start()
        settle(cluster, "reduce", passing * 10, lambda tag: Basic.Ack(tag, multiple=True))
        publisher.join()
        return passing / (time.perf_counter() - began)

    with address() as clear, address() as crowded:
        for cluster in [clear, crowded]:
            declare(cluster, "reduce", **{"x-group-mode": "complete"})
        before = resident_mb(crowded, 0)
        store(crowded, of_groups(pieces[:9], range(waiting)))
        await_status(crowded, "backlog", waiting * 9)
        grown = resident_mb(crowded, 0) - before
        print(f"{waiting} open groups, each with 9 pieces of 10: {grown:.0f} MB more on their home")
        rates = [(rate(clear, turn), rate(crowded, turn)) for turn in range(7)]
        alone, beside = map(statistics.median, zip(*rates, strict=True))
        print(f"  other groups a second: {alone:.0f} without them, {beside:.0f} beside them")


def dead_letters(scale):
    def fail(cluster, queue, count):
        store(cluster, in_chunks(Template("", queue).fill, range(count)))
        settle(cluster, queue, count, lambda tag: Basic.Nack(tag, multiple=True, requeue=False))

    def measure(cluster, others, verb):
        fail(cluster, "ours", 100)
        await_status(cluster, "deadLetters", others + 100)
        began = time.perf_counter()
        rows = cluster.api(0, "/dead-letters", queue="ours", limit=1000, bodyBytes=1000)["items"]
        listed = time.perf_counter()
        chosen = {"queue": "ours", "ids": [row["id"] for row in rows]}
        assert cluster.api(0, f"/dead-letters/{verb}", chosen)["count"] == 100
        took = listed - began, time.perf_counter() - listed
        cluster.api(0, "/subscriptions/purge", {"queue": "ours"})
        return took

    each, limit = int(1e5 * scale), {"maxRows": 2_000_000}
    with address(deadLetters=limit) as clear, address(deadLetters=limit) as crowded:
        for number in range(10):
            declare(crowded, f"theirs-{number}")
            fail(crowded, f"theirs-{number}", each)
        samples = {}
        for cluster in [clear, crowded]:
            declare(cluster, "ours")
        for verb in ["redrive", "purge"] * 15:
            for others, cluster in [(0, clear), (10 * each, crowded)]:
                for name, seconds in zip(
                    ["list", verb], measure(cluster, others, verb), strict=True
                ):
                    samples.setdefault(name, {}).setdefault(others, []).append(seconds * 1000)
        for name, by_others in samples.items():
            alone, beside = map(statistics.median, by_others.values())
            print(f"{name} 100 rows: {alone:.1f} ms alone, {beside:.1f} beside {10 * each} others")


FIGURES = {figure.__name__: figure for figure in [snapshot, compaction, groups, dead_letters]}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=FIGURES, action="append")
    parser.add_argument("--scale", type=float, default=1, help="0.01 tries the script out")
    arguments = parser.parse_args()
    for name in arguments.only or FIGURES:
        FIGURES[name](arguments.scale)
