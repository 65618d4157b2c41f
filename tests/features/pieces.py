"""Publishing the pieces of message groups, and looking at the groups that are open."""

from harness import wait_for
from pika_tools import publish


def send(channel, queue, group, *numbers, size=None, last=None):
    """The body of piece 2 of the group `a` is `a2`."""
    for number in numbers:
        headers = {"JMSXGroupID": group, "JMSXGroupSeq": number}
        headers |= {"x-group-size": size, "x-group-last": last}
        headers = {name: value for name, value in headers.items() if value is not None}
        publish(channel, "", queue, f"{group}{number}", headers=headers)


def send_together(channel, *arguments, **options):
    """In one transaction, so that no timeout can come between the pieces."""
    with channel.connection.channel() as together:
        together.tx_select()
        send(together, *arguments, **options)
        together.tx_commit()


def await_open(cluster, queue, expected, shard=0):
    """Waits until the open groups and their gaps are `expected`."""

    def gaps():
        return {g["id"]: g["gaps"] for g in cluster.api(shard, "/groups", queue=queue)["items"]}

    wait_for(f"the open groups to be {expected}", lambda: gaps() == expected)
