"""What every feature must survive."""

from harness import wait_for
from pika_tools import publish

# A small volume has small segments, so a little traffic gives compaction something to do.
SMALL = {"shards": 3, "storage": {"size": "64Mi"}}
STAY_DEAD = ["--no-restart"]
SEGMENT_BYTES = 2 << 20


def disk_used(cluster):
    return [shard["report"]["diskUsedBytes"] for shard in cluster.api(0, "/status")["shards"]]


def compact(cluster, open_channel):
    """Buries what is stored under traffic that nobody wants, and has every shard drop that."""
    filler = [bytes(SEGMENT_BYTES // 8)] * 18
    channel = open_channel(cluster, 0)
    publish(channel, "amq.direct", "nobody", *filler)
    channel.connection.close()

    def has_shrunk():
        assert [shard["error"] for shard in cluster.ask("compact")] == [None] * 3
        # One segment is being written. So the first, which holds what is stored, was rewritten.
        return max(disk_used(cluster)) < 2 * SEGMENT_BYTES

    wait_for("compaction to drop the filler", has_shrunk)


def restart(cluster):
    """Kills every process at once, and starts the address again."""
    cluster.crash()
    cluster.start()


def lose_home(cluster, queue):
    """Kills the queue's home for good, and gives the two shards that are left."""
    home = cluster.subscription(queue)["home"]
    cluster.kill(home)
    return [shard for shard in range(3) if shard != home]
