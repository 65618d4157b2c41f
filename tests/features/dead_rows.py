"""Looking at the rows of the dead-letter table."""

from harness import wait_for


def await_dead(cluster, queue, count, shards=range(3)):
    """Waits until each of the shards has that many dead letters of the queue, and gives them."""
    for shard in shards:
        wait_for(
            f"{count} dead letters on shard {shard}",
            lambda at=shard: cluster.subscription(queue, at)["deadLetters"] == count,
        )
    return cluster.ask("dead-letters", "list", "--queue", queue, "--shard", shard)


def bodies(rows):
    return sorted(row["message"]["body"] for row in rows)
