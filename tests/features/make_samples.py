"""Stores addresses whose shards were killed while they held different messages.

crates/cli/tests/samples/README.md says how to run it, and crates/cli/tests/it/upgrades.rs what
must be found in them. It relies on what release 0.1 did: any `copies` shards confirmed.
"""

import os
import signal
import sys
import tarfile
import tempfile
from pathlib import Path

import pika

from harness import Cluster, wait_for
from pieces import send
from pika_tools import Consumer, await_get, declare, publish

SAMPLES = Path(__file__).parents[2] / "crates/cli/tests/samples/addresses"
# A small volume has small segments.
SMALL = {"storage": {"size": "64Mi"}}


def connect(cluster, shard, confirms=True):
    channel = pika.BlockingConnection(pika.URLParameters(cluster.urls[shard])).channel()
    if confirms:
        channel.confirm_delivery()
    return channel


def holders(cluster, body):
    logs = cluster.data_dir.glob("shard-*/*.log")
    return {int(log.parent.name[-1]) for log in logs if body.encode() in log.read_bytes()}


def fill(cluster, round):
    """Adds to each kind of thing that an address stores, through each of three shards."""
    channels = [connect(cluster, shard) for shard in range(3)]
    first, second, third = channels
    first.exchange_declare("orders", "topic", durable=True)
    first.exchange_bind("orders", "amq.topic", "orders.#")
    declare(first, "holes")
    declare(second, "failing")
    declare(third, "groups", group_mode="complete")
    second.queue_bind("holes", "orders", "orders.kept")
    second.queue_bind("holes", "orders", "orders.unbound")
    third.queue_unbind("holes", "orders", "orders.unbound")
    first.queue_delete(declare(third, "deleted", "gone"))

    for n in range(6 * round - 5, 6 * round + 1):
        publish(channels[n % 3], "amq.topic", "orders.kept", f"order {n}", delivery_mode=2)
    worker = Consumer(connect(cluster, 1), "holes")
    worker.wait(3 * round + 3)
    for method, _, body in worker.deliveries:
        if int(body.split()[1]) % 2 == 0:
            worker.channel.basic_ack(method.delivery_tag)
    worker.channel.connection.close()

    publish(third, "", "failing", f"poison {round}")
    first.basic_reject(await_get(first, "failing", auto_ack=False)[0].delivery_tag, requeue=False)
    send(channels[round], "groups", "job", round, size=3)
    for shard, body, retain in [(0, "old", True), (1, f"value {round}", True), (2, "", False)]:
        key = f"key {round}" if retain else "key 0"
        publish(first, "prices", "fx", "removed", headers={"LVCacheKey": "key 0"})
        headers = {"LVCacheKey": key, "IsLVCache": retain}
        publish(channels[shard], "prices", "fx", body, headers=headers)

    def is_stored(shard):
        status = cluster.api(shard, "/status")
        backlog = cluster.subscription("holes", shard)["backlog"]
        return (backlog, status["deadLetters"], status["lastValues"]) == (3 * round, round, round)

    wait_for("every shard to have it all", lambda: all(map(is_stored, range(3))))
    for channel in channels:
        # Its confirm shows that all before it is on disk.
        publish(channel, "amq.direct", "nobody", "")


def three_unequal(cluster):
    fill(cluster, 1)
    # A start writes a snapshot, so the first round is in that and the second only in the log.
    cluster.stop()
    cluster.start()
    fill(cluster, 2)
    hasty = [connect(cluster, shard, confirms=False) for shard in range(2)]
    hasty[0].queue_declare("private", exclusive=True)

    cluster.kill(2)
    declare(connect(cluster, 0), "unequal", "confirmed on 0 and 1")
    os.kill(cluster.state()["shards"][0]["forwarderPid"], signal.SIGKILL)
    with cluster.paused(1):
        publish(hasty[0], "", "unequal", "only on 0")
        wait_for("shard 0 to write it", lambda: holders(cluster, "only on 0"))
        cluster.kill(0)
    publish(hasty[1], "", "unequal", "only on 1")
    wait_for("shard 1 to write it", lambda: holders(cluster, "only on 1"))
    return {"confirmed on 0 and 1": {0, 1}, "only on 0": {0}, "only on 1": {1}}


def two_of_five(cluster):
    channel = connect(cluster, 3)
    declare(channel, "unequal", "on all")
    wait_for("every shard to have it", lambda: len(holders(cluster, "on all")) == 5)
    for shard in range(3):
        cluster.kill(shard)
    publish(channel, "", "unequal", "confirmed on 3 and 4")
    return {"confirmed on 3 and 4": {3, 4}}


def store(name, spec, make):
    with (
        tempfile.TemporaryDirectory() as directory,
        Cluster(directory, SMALL | spec, flags=["--no-restart"]) as cluster,
    ):
        expected = make(cluster)
        cluster.crash()
        assert {body: holders(cluster, body) for body in expected} == expected
        # The rest of a data directory is made anew on each start.
        with tarfile.open(SAMPLES / f"{name}.tar.gz", "x:gz") as archive:
            for pattern in ["address.json", "subscriptions.journal", "shard-*"]:
                for path in sorted(cluster.data_dir.glob(pattern)):
                    archive.add(path, path.name)


if __name__ == "__main__":
    (release,) = sys.argv[1:]
    store(f"{release}-three-unequal", {"shards": 3, "lastValue": {}}, three_unequal)
    store(f"{release}-two-of-five", {"shards": 5}, two_of_five)
