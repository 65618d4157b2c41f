"""Seeing why a group is stuck, and giving up on it."""

from harness import wait_for
from pika_tools import Consumer, await_get, declare, publish


def send(channel, queue, group, numbers, size):
    for number in numbers:
        headers = {"JMSXGroupID": group, "JMSXGroupSeq": number, "x-group-size": size}
        publish(channel, "", queue, f"{group}{number}", headers=headers)


def test_one_group_is_failed_and_can_be_finished_later(cluster, open_channel, name):
    channel = open_channel(cluster, 1)
    declare(channel, name, group_mode="complete")
    for group in "ab":
        send(channel, name, group, [1, 3], 3)
    assert cluster.ask("groups", "fail", name, "a")["count"] == 2
    rows = cluster.api(0, "/dead-letters", queue=name)["items"]
    assert [(row["reason"], row["detail"]) for row in rows] == [("group_failed", "missing 2")] * 2
    assert [group["id"] for group in cluster.ask("groups", "list", "--queue", name)] == ["b"]
    assert "no group 'a'" in cluster.run("groups", "fail", name, "a", status=1).stderr
    send(channel, name, "a", [2], 3)
    cluster.api(0, "/dead-letters/redrive", {"queue": name, "ids": [rows[0]["id"]]})
    assert Consumer(channel, name).wait(3) == ["a1", "a2", "a3"]


def test_a_reducer_whose_prefetch_is_too_small_is_named(cluster, open_channel, name):
    channel = open_channel(cluster, 2, prefetch=2)
    declare(open_channel(cluster, 1), name, group_mode="complete")
    send(channel, name, "a", [1, 2, 3], 3)
    send(channel, name, "b", [1, 2], 2)
    consumer = Consumer(channel, name)
    consumer.wait(2)
    remedy = "raise its prefetch to at least 3"
    assert remedy in cluster.run("subscriptions", "show", name).stdout
    assert "a consumer has group 'a'" in cluster.run("groups", "fail", name, "a", status=1).stderr
    assert cluster.ask("groups", "fail", name, "b")["count"] == 2
    channel.basic_ack(2, multiple=True)
    consumer.wait(3)
    assert remedy not in cluster.run("subscriptions", "show", name).stdout


def test_a_message_counts_its_redrives(cluster, open_channel, name):
    channel = open_channel(cluster, 0)
    declare(channel, name, "job")
    for count in [None, 1, 2]:
        method, properties, _ = await_get(channel, name, auto_ack=False)
        assert (properties.headers or {}).get("x-redrive-count") == count
        channel.basic_reject(method.delivery_tag, requeue=False)
        rows = wait_for("its row", lambda: cluster.api(0, "/dead-letters", queue=name)["items"])
        cluster.api(0, "/dead-letters/redrive", {"queue": name, "ids": [rows[0]["id"]]})
