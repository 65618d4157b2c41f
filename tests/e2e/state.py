"""One of each thing that an address stores, to be found again after an upheaval."""

from address import numbers, publish, subscribe, take
from kube import eventually


def leave_state_on(address, shard):
    """An offline subscription, a dead letter, a last value and an open group."""
    with address.channel(shard) as channel:
        subscribe(channel, "offline", "offline", "amq.topic")
        publish(channel, "offline", range(30), "amq.topic")
        channel.basic_reject(
            eventually("a message", lambda: channel.basic_get("offline")[0]).delivery_tag,
            requeue=False,
        )
        assert take(channel, "offline", 9) == numbers(1, 10)
        publish(channel, "oil", ["old", "new"], LVCacheKey="oil")
        subscribe(channel, "jobs", "jobs", "amq.topic", **{"x-group-mode": "complete"})
        publish(channel, "jobs", ["first"], "amq.topic", JMSXGroupID="job", JMSXGroupSeq=1)
    assert address.home("offline") == address.home("jobs") == shard


def find_state_through(address, shard):
    rows = address.admin(shard, "/dead-letters?queue=offline&bodyBytes=9")["items"]
    assert [row["message"]["body"] for row in rows] == ["0"]
    with address.channel(shard) as channel:
        assert take(channel, "offline", 20) == numbers(10, 30)
        last = {"JMSXGroupID": "job", "JMSXGroupSeq": 2, "x-group-last": True}
        publish(channel, "jobs", ["second"], "amq.topic", **last)
        assert take(channel, "jobs", 2) == ["first", "second"]
        values = channel.queue_declare("", exclusive=True).method.queue
        channel.queue_bind(values, "prices", "#")
        assert take(channel, values, 1) == ["new"]
