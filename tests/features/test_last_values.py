"""The last-value cache, with publishers and subscribers on different shards."""

import os
import shutil
import signal
import threading

import pytest

import upheavals
from dead_rows import await_dead
from harness import wait_for
from pika_tools import Consumer, declare, publish, refused
from upheavals import SMALL, STAY_DEAD

CACHING = {**SMALL, "lastValue": {}}


def put(channel, key, *bodies, retain=None, **properties):
    headers = {"LVCacheKey": key} | ({} if retain is None else {"IsLVCache": retain})
    publish(channel, "prices", key, *bodies, headers=headers, **properties)


def cache(cluster, shard, prefix=""):
    page = cluster.api(shard, "/last-values", prefix=prefix, limit=1000)
    return {row["key"]: row["message"] and row["message"]["body"] for row in page["items"]}


def await_cache(cluster, expected, prefix="", shards=range(3)):
    for shard in shards:
        wait_for(f"shard {shard}'s cache", lambda at=shard: cache(cluster, at, prefix) == expected)


def subscribe(channel, pattern, **options):
    queue = channel.queue_declare("", exclusive=True).method.queue
    channel.queue_bind(queue, "prices", pattern)
    return Consumer(channel, queue, **options)


@pytest.fixture(scope="module")
def feed(shared_cluster):
    return shared_cluster(CACHING)


def test_a_new_binding_gets_the_matching_values_and_then_live_traffic(feed, open_channel, name):
    publisher = open_channel(feed, 0)
    put(publisher, f"{name}.fx.eur", "eur 1", "eur 2")
    put(publisher, f"{name}.fx.gbp", "gbp 1", retain=True)
    put(publisher, f"{name}.metal.gold", "gold 1")
    wait_for("the values to reach shard 2", lambda: len(cache(feed, 2, name)) == 3)
    subscriber = subscribe(open_channel(feed, 2), f"{name}.fx.*")
    assert sorted(subscriber.wait(2)) == ["eur 2", "gbp 1"]
    put(publisher, f"{name}.fx.eur", "eur 3")
    assert subscriber.wait(3)[2:] == ["eur 3"]


def test_a_removal_reaches_live_subscribers_and_not_later_ones(feed, open_channel, name):
    publisher = open_channel(feed, 0)
    put(publisher, f"{name}.old", "1")
    early = subscribe(open_channel(feed, 1), f"{name}.*")
    early.wait(1)
    put(publisher, f"{name}.old", "delisted", retain=False)
    assert early.wait(2) == ["1", "delisted"]
    await_cache(feed, {}, name)
    late = subscribe(open_channel(feed, 2), f"{name}.*")
    put(publisher, f"{name}.new", "live")
    assert late.wait(1) == ["live"]


def test_binding_under_traffic_leaves_no_gap_no_double_and_no_step_back(feed, open_channel, name):
    publisher, stop, sent = open_channel(feed, 0), threading.Event(), []

    def count_up():
        while not stop.is_set():
            put(publisher, f"{name}.{len(sent) % 3}", str(len(sent)))
            sent.append(len(sent))

    def is_replaced(shard):
        return min(map(int, cache(feed, shard, name).values()), default=0) > 2

    thread = threading.Thread(target=count_up)
    thread.start()
    try:
        wait_for("every key to have a value", lambda: len(sent) > 6)
        for shard in range(3):
            wait_for("the first values to be replaced", lambda at=shard: is_replaced(at))
        subscribers = []
        for shard in [0, 1, 2] * 3:
            subscribers.append(subscribe(open_channel(feed, shard), f"{name}.*", auto_ack=True))
            subscribers[-1].wait(6)
    finally:
        stop.set()
        thread.join()
    put(publisher, f"{name}.end", "end")
    for subscriber in subscribers:
        wait_for("the last message", lambda one=subscriber: "end" in one.poll())
        numbers = [int(body) for body in subscriber.poll()[:-1]]
        for key in range(3):
            seen = [number for number in numbers if number % 3 == key]
            assert seen[0] > 2, "it began with a value that had been replaced"
            assert seen == sent[seen[0] :: 3]


def test_the_snapshot_obeys_prefetch_and_is_not_copied(feed, open_channel, name):
    publisher = open_channel(feed, 0)
    for number in range(40):
        put(publisher, f"{name}.{number}", f"{number:<50000}")
    wait_for("the values to reach shard 1", lambda: len(cache(feed, 1, name)) == 40)
    before = upheavals.disk_used(feed)[1]
    subscribers = [subscribe(open_channel(feed, 1, prefetch=3), f"{name}.*") for _ in range(10)]
    for subscriber in subscribers:
        subscriber.wait(3)
    # Ten copies would be 20 MB.
    assert upheavals.disk_used(feed)[1] - before < 10_000_000
    subscriber = subscribers[0]
    for count in range(3, 40, 3):
        assert len(subscriber.wait(count)) == count
        subscriber.channel.basic_ack(count, multiple=True)
    assert sorted(map(int, subscriber.wait(40))) == list(range(40))


def test_a_second_binding_adds_only_what_the_first_did_not_match(feed, open_channel, name):
    publisher, channel = open_channel(feed, 0), open_channel(feed, 2)
    for key in ["a", "b"]:
        put(publisher, f"{name}.{key}", key)
    await_cache(feed, {f"{name}.a": "a", f"{name}.b": "b"}, name)
    channel.queue_declare(name, exclusive=True)
    consumer = Consumer(channel, name, auto_ack=True)
    channel.queue_bind(name, "prices", f"{name}.a")
    consumer.wait(1)
    for _ in range(2):
        channel.queue_bind(name, "prices", f"{name}.*")
        consumer.wait(2)
    put(publisher, f"{name}.a", "live")
    assert consumer.wait(3) == ["a", "b", "live"]


def test_an_old_value_comes_back_only_by_redrive_and_is_not_kept(feed, open_channel, name):
    publisher, channel = open_channel(feed, 0), open_channel(feed, 2)
    channel.queue_declare(name, exclusive=True)
    channel.queue_bind(name, "prices", name)
    consumer = Consumer(channel, name)
    put(publisher, name, "requeued", "rejected", "newest")
    consumer.wait(3)
    channel.basic_nack(1, requeue=True)
    channel.basic_nack(2, requeue=False)
    await_dead(feed, name, 1)
    feed.run("dead-letters", "redrive", "--queue", name)
    assert consumer.wait(4)[3:] == ["rejected"]
    await_dead(feed, name, 0)
    await_cache(feed, {name: "newest"}, name)


def test_a_durable_subscription_finishes_its_snapshot_after_a_takeover(start_cluster, open_channel):
    cluster = start_cluster({**SMALL, "lastValue": {"allowDurable": True}}, flags=STAY_DEAD)
    channel, expected = open_channel(cluster, 0), {key: f"{key}1" for key in "abcdef"}
    for key, value in expected.items():
        put(channel, key, f"{key}0", value)
    channel.queue_bind(declare(channel, "screen"), "prices", "#")
    Consumer(open_channel(cluster, 0, prefetch=2), "screen").wait(2)
    first, second = upheavals.lose_home(cluster, "screen")
    heir = Consumer(open_channel(cluster, first), "screen")
    assert sorted(heir.wait(6)) == sorted(expected.values())
    put(open_channel(cluster, second), "a", "a2")
    assert heir.wait(7)[6:] == ["a2"]


def test_expired_values_are_left_out(feed, open_channel, name):
    publisher = open_channel(feed, 0)
    put(publisher, f"{name}.brief", "replaced")
    put(publisher, f"{name}.brief", "expired", expiration="100")
    put(publisher, f"{name}.lasting", "kept", expiration="600000")
    await_cache(feed, {f"{name}.lasting": "kept"}, name)
    subscriber = subscribe(open_channel(feed, 2), f"{name}.*")
    put(publisher, f"{name}.live", "live")
    assert subscriber.wait(2) == ["kept", "live"]


def test_a_message_without_a_key_is_refused_on_the_own_exchange_only(feed, open_channel, name):
    channel = open_channel(feed, 1)
    with refused(channel, 406, "LVCacheKey") as spare:
        publish(spare, "prices", name, "no key")
    declare(channel, name, "no key")
    assert Consumer(open_channel(feed, 2), name).wait(1) == ["no key"]


def test_a_durable_subscription_is_refused_with_the_reason(feed, open_channel, name):
    channel = open_channel(feed, 1)
    with refused(channel, 406, "allowDurable") as spare:
        spare.queue_bind(declare(channel, name), "prices", "#")


def test_a_durable_tail_is_refused_and_leaves_no_queue(feed, name):
    assert "allowDurable" in feed.run("tail", "--durable", name, status=1).stderr
    assert feed.ask("subscriptions", "list", "--search", name) == []


def test_the_settings_rename_the_headers_and_lift_the_refusals(start_cluster, open_channel):
    settings = {"keyHeader": "id", "retainHeader": "keep", "missingKey": "Deliver"}
    cluster = start_cluster({**SMALL, "lastValue": {**settings, "allowDurable": True}})
    publisher, channel = open_channel(cluster, 0), open_channel(cluster, 1)
    publish(publisher, "prices", "a", "cached", headers={"id": "a"})
    publish(publisher, "prices", "b", "removed", headers={"id": "b"})
    publish(publisher, "prices", "b", "removal", headers={"id": "b", "keep": False})
    publish(publisher, "prices", "c", "keyless", headers={"LVCacheKey": "c"})
    await_cache(cluster, {"a": "cached"})
    channel.queue_bind(declare(channel, "durable"), "prices", "#")
    publish(publisher, "prices", "d", "keyless but live")
    assert Consumer(open_channel(cluster, 2), "durable").wait(2) == ["cached", "keyless but live"]


def test_shards_converge_while_their_forwarders_hang(start_cluster, open_channel):
    cluster = start_cluster({**CACHING, "copies": 1})
    left, right = open_channel(cluster, 0), open_channel(cluster, 2)
    put(left, "removed", "before")
    await_cache(cluster, {"removed": "before"})
    forwarders = [shard["forwarderPid"] for shard in cluster.state()["shards"]]
    for pid in forwarders:
        os.kill(pid, signal.SIGSTOP)
    try:
        put(left, "a", "older")
        put(right, "a", "newer")
        put(right, "b", "older")
        put(left, "b", "newer")
        put(left, "removed", "older")
        put(right, "removed", "", retain=False)
        await_cache(cluster, {"a": "newer", "b": "newer"})
    finally:
        for pid in forwarders:
            os.kill(pid, signal.SIGCONT)
    put(left, "c", "later")
    await_cache(cluster, {"a": "newer", "b": "newer", "c": "later"})


def test_the_cache_survives_compaction_restarts_and_new_shards(start_cluster, open_channel):
    cluster = start_cluster(CACHING, flags=STAY_DEAD)
    expected = {f"key{number}": f"value{number}" for number in range(30)}
    channels = [open_channel(cluster, shard) for shard in range(3)]
    for number, (key, value) in enumerate(expected.items()):
        put(channels[number % 3], key, "stale", value)
    put(channels[0], "removed", "stale")
    put(channels[0], "removed", "", retain=False)
    upheavals.compact(cluster, open_channel)
    upheavals.restart(cluster)
    await_cache(cluster, expected)

    cluster.stop()
    shutil.rmtree(cluster.data_dir / "shard-1")
    cluster.spec = {**CACHING, "shards": 4}
    cluster.start()
    await_cache(cluster, expected, shards=[1, 3])
    cluster.kill(0)
    for shard in [1, 3]:
        subscriber = subscribe(open_channel(cluster, shard), "#")
        assert sorted(subscriber.wait(30)) == sorted(expected.values())


def test_flush_on_start_spares_a_rolling_restart(start_cluster, open_channel):
    cluster = start_cluster({**SMALL, "lastValue": {"flushOnStart": True}})
    put(open_channel(cluster, 0), "eur", "1.08")
    for shard in range(3):
        old = cluster.pid(shard)
        os.kill(old, signal.SIGTERM)
        wait_for("a new broker", lambda at=shard, old=old: cluster.pid(at) not in (old, None))
        cluster.wait_ready(shard)
    await_cache(cluster, {"eur": "1.08"})

    cluster.stop()
    cluster.start()
    subscriber = subscribe(open_channel(cluster, 2), "#")
    put(open_channel(cluster, 0), "gbp", "1.27")
    assert subscriber.wait(1) == ["1.27"]
    await_cache(cluster, {"gbp": "1.27"})


def test_the_verbs_list_get_remove_and_flush(start_cluster, open_channel):
    cluster = start_cluster(CACHING)
    assert cluster.ask("last-values", "list") == []
    for key in ["eur", "eur.gbp", "usd"]:
        put(open_channel(cluster, 1), key, key.upper())
    everything = {"eur": "EUR", "eur.gbp": "EUR.GBP", "usd": "USD"}
    await_cache(cluster, everything)
    listed = cluster.ask("last-values", "list", "--prefix", "eur")
    assert [row["key"] for row in listed] == ["eur", "eur.gbp"]
    assert cluster.ask("last-values", "get", "usd")["message"]["body"] == "USD"
    assert cluster.run("last-values", "get", "usd", "--raw").stdout == "USD"
    assert "'chf'" in cluster.run("last-values", "get", "chf", status=1).stderr

    cluster.run("last-values", "remove", "usd", status=1)
    assert cluster.ask("last-values", "flush", "--dry-run") == {"count": 3, "dryRun": True}
    assert cache(cluster, 0) == everything
    cluster.run("last-values", "remove", "usd", "--yes", "--shard", 2)
    await_cache(cluster, {"eur": "EUR", "eur.gbp": "EUR.GBP"})
    assert cluster.ask("last-values", "flush", "--yes")["count"] == 2
    upheavals.restart(cluster)
    await_cache(cluster, {})


def test_a_key_that_is_not_text_is_listed_as_it_can_be_named(feed, open_channel, name):
    channel = open_channel(feed, 0)
    for body, suffix in ("one", b"\xff"), ("other", b"\xfe"):
        publish(channel, "prices", name, body, headers={"LVCacheKey": name.encode() + suffix})
    await_cache(feed, {rf"{name}\xff": "one", rf"{name}\xfe": "other"}, name)
    assert feed.run("last-values", "get", rf"{name}\xfe", "--raw").stdout == "other"
    assert cache(feed, 0, rf"{name}\xfe") == {rf"{name}\xfe": "other"}
    feed.run("last-values", "remove", rf"{name}\xfe", "--yes")
    await_cache(feed, {rf"{name}\xff": "one"}, name)


def test_a_pattern_finds_a_value_by_its_latest_routing_keys(feed, open_channel, name):
    channel, key = open_channel(feed, 0), {"LVCacheKey": name}
    publish(channel, "prices", f"{name}.old", "old", headers=key)
    publish(channel, "prices", f"{name}.new", "new", headers=key | {"CC": [f"{name}.copy"]})
    await_cache(feed, {name: "new"}, name)
    for pattern in f"{name}.new", f"#.{name}.copy":
        assert subscribe(open_channel(feed, 2), pattern).wait(1) == ["new"]
