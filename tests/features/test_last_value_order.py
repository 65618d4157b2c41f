"""A key's older value never follows its newer one, whatever order the queue asks for."""

from pika_tools import Consumer, publish


def test_a_value_that_priority_has_overtaken_is_skipped(start_cluster, open_channel):
    channel = open_channel(start_cluster({"shards": 1, "lastValue": {}}), 0)
    queue = channel.queue_declare("", exclusive=True, arguments={"x-max-priority": 5}).method.queue
    channel.queue_bind(queue, "prices", "#")
    for key, body, priority in [("eur", "old", 0), ("eur", "new", 5), ("usd", "other", 0)]:
        publish(channel, "prices", key, body, headers={"LVCacheKey": key}, priority=priority)
    assert Consumer(channel, queue).wait(2) == ["new", "other"]
