"""Each admin route, through a shard other than the one that the clients use."""

import base64
import os
import signal

import pika
import pytest

from broker_tools import Api
from harness import wait_for


def fill(channel, queue, *bodies, **arguments):
    channel.queue_declare(queue, durable=True, arguments=arguments)
    for body in bodies:
        channel.basic_publish("", queue, body)


def take(channel, queue, count, auto_ack=True):
    def one():
        got = channel.basic_get(queue, auto_ack)
        return got[0] and got

    return [wait_for(f"a message in {queue}", one) for _ in range(count)]


def bodies(messages):
    return [message["body"] for message in messages]


def test_status_has_every_shard_and_no_problem(api):
    status = wait_for("calm", lambda: (s := api.get("/status"))["problems"] == [] and s)
    assert (status["name"], status["servedBy"], status["copies"]) == ("prices", 2, 2)
    for ordinal, shard in zip(range(3), status["shards"], strict=True):
        assert (shard["ordinal"], shard["report"]["phase"]) == (ordinal, "serving")
        peers = [(p["ordinal"], p["inSync"], p["linked"]) for p in shard["report"]["peers"]]
        assert peers == [(other, True, True) for other in range(3) if other != ordinal]


def test_status_names_a_silent_shard_and_a_missing_service(start_cluster):
    cluster = start_cluster({"shards": 2, "copies": 2}, flags=["--no-restart"])
    os.kill(cluster.state()["registryPid"], signal.SIGKILL)
    os.kill(cluster.pid(1), signal.SIGSTOP)
    expected = ["confirms wait", "shard 1 does not answer", "cannot reach the subscription service"]

    def attempt():
        status = Api(cluster).get("/status")
        return all(text in "\n".join(status["problems"]) for text in expected) and status

    assert wait_for("the problems", attempt)["shards"][1]["report"] is None
    os.kill(cluster.pid(1), signal.SIGKILL)


def test_connections_of_all_shards_are_listed_and_closed(cluster, api, channel_to, name):
    channels = [channel_to(url, name=name) for url in cluster.urls * 2]
    ours = [c for c in api.all("/connections", limit=1) if c["name"] == name]
    assert [(c["shard"], c["user"], c["channels"]) for c in ours] == [
        (shard, "guest", 1) for shard in (0, 0, 1, 1, 2, 2)
    ]
    assert api.post("/connections/close", id=ours[2]["id"]) == {"count": 1}
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="administrator 'guest'"):
        wait_for("the close", channels[1].connection.process_data_events)
    channels[4].basic_qos()
    for missing in ("1.999999", "7.1"):
        assert api.call("POST", "/connections/close", {"id": missing})[0] == 404


def test_subscriptions_are_paged_searched_and_sorted(api, channel, name):
    backlogs = {f"{name}-{letter}": n for letter, n in zip("abcde", (1, 3, 0, 4, 2), strict=True)}
    for queue, backlog in backlogs.items():
        fill(channel, queue, *["m"] * backlog)
        api.wait_queue(queue, backlog=backlog)
    listed = api.all("/subscriptions", search=name.upper(), limit=2)
    assert [(q["name"], q["backlog"]) for q in listed] == list(backlogs.items())
    largest = api.all("/subscriptions", search=name, sort="backlog", limit=2)
    assert [q["name"][-1] for q in largest] == list("dbeac")


def test_a_subscription_is_shown_peeked_purged_and_deleted(api, channel, name):
    queue = f"../{name} <&?#é>"
    fill(channel, queue, "één", b"\xff\x00", **{"x-max-length": 10})
    channel.queue_bind(queue, "prices", f"{name}.#")
    shown = api.wait_queue(queue, backlog=2, consumers=0, arguments={"x-max-length": 10})
    assert shown["bindings"] == [{"exchange": "prices", "key": f"{name}.#", "arguments": {}}]
    assert "no consumer" in shown["notes"][0]

    text, binary = api.get("/subscriptions/peek", queue=queue, bodyBytes=3)
    assert (text["body"], text["truncated"], text["sizeBytes"]) == ("é", True, 5)
    assert (binary["encoding"], base64.b64decode(binary["body"])) == ("base64", b"\xff\x00")

    assert api.post("/subscriptions/purge", queue=queue) == {"count": 2}
    assert channel.basic_get(queue)[0] is None
    api.post("/subscriptions/delete", queue=queue)
    for method, route in [("GET", "show"), ("GET", "peek"), ("POST", "purge"), ("POST", "delete")]:
        assert api.call(method, f"/subscriptions/{route}", {"queue": queue})[0] == 404


def test_open_groups_are_paged_with_their_gaps(api, channel, name):
    fill(channel, name, **{"x-group-mode": "complete"})
    for group in "abc":
        headers = {"JMSXGroupID": group, "JMSXGroupSeq": 2, "x-group-size": 4}
        channel.basic_publish("", name, "piece", pika.BasicProperties(headers=headers))
    groups = api.all("/groups", queue=name, limit=2)
    assert [(g["id"], g["size"], g["gaps"]) for g in groups] == [(g, 4, "1, 3-4") for g in "abc"]
    assert [q["name"] for q in api.all("/subscriptions", having="groups", search=name)] == [name]


def test_dead_letters_are_filtered_shown_redriven_and_purged(api, channel, name):
    other = f"{name}-other"
    fill(channel, name, "apple", "banana", "cherry")
    fill(channel, other)
    for method, _, _ in take(channel, name, 3, auto_ack=False):
        channel.basic_reject(method.delivery_tag, requeue=False)
    channel.basic_qos()
    api.wait_queue(name, deadLetters=3)

    rows = api.all("/dead-letters", queue=name, limit=2, bodyBytes=100)
    assert bodies(row["message"] for row in rows) == ["apple", "banana", "cherry"]
    apple, banana, cherry = ids = [row["id"] for row in rows]
    for filters, expected in [
        ({"search": "nan"}, [banana]),
        ({"reason": "rejected", "since": rows[0]["time"]}, ids),
        ({"reason": "delivery_limit"}, []),
        ({"until": "2020-01-01T00:00:00Z"}, []),
    ]:
        assert [row["id"] for row in api.all("/dead-letters", queue=name, **filters)] == expected
    assert api.get("/dead-letters/show", queue=name, id=banana)["message"]["body"] == "banana"

    assert api.post("/dead-letters/redrive", queue=name, ids=[apple]) == {"count": 1}
    assert api.post("/dead-letters/redrive", queue=name, ids=[apple]) == {"count": 0}
    assert api.post("/dead-letters/redrive", queue=name, ids=[banana], to=other) == {"count": 1}
    assert api.call("GET", "/dead-letters/show", {"queue": name, "id": banana})[0] == 404
    assert api.post("/dead-letters/purge", queue=name, ids=[cherry]) == {"count": 1}
    assert [take(channel, queue, 1)[0][2] for queue in (name, other)] == [b"apple", b"banana"]
    assert api.all("/dead-letters", queue=name) == []


def test_last_values_are_listed_shown_removed_and_flushed(start_cluster, api):
    assert "spec.lastValue" in api.call("GET", "/last-values")[1]["error"]
    cluster = start_cluster({"shards": 2, "copies": 2, "lastValue": {}})
    first, second = Api(cluster, 0), Api(cluster, 1)
    keys = ["e", "eur", "eur.gbp", "eur.usd", "gbp"]
    messages = [{"routingKey": k, "body": k.upper(), "headers": {"LVCacheKey": k}} for k in keys]
    first.post("/publish", messages=messages)

    wait_for("the keys", lambda: [v["key"] for v in second.all("/last-values", limit=2)] == keys)
    assert [v["key"] for v in second.all("/last-values", prefix="eur", limit=1)] == keys[1:4]
    assert second.get("/last-values/show", key="gbp")["message"]["body"] == "GBP"
    assert second.post("/last-values/remove", key="gbp") == {"count": 1}
    assert first.call("GET", "/last-values/show", {"key": "gbp"})[0] == 404
    assert second.post("/last-values/flush") == {"count": 4}
    assert first.all("/last-values") == []


def test_a_publish_keeps_its_types_and_counts_what_went_nowhere(api, channel, name):
    fill(channel, name, **{"x-max-length": 1, "x-overflow": "reject-publish"})
    headers = {"n": 7, "ok": True, "list": ["a", None], "table": {"x": "y"}}
    message = {"routingKey": name, "body": "/wA=", "encoding": "base64", "headers": headers}
    messages = [message, message, {"routingKey": f"{name}-nobody", "body": ""}]
    published = api.post("/publish", exchange="", messages=messages)
    assert published == {"confirmed": 2, "unroutable": 1, "rejected": 1}
    [(_, properties, body)] = take(channel, name, 1)
    assert (properties.headers, properties.delivery_mode, body) == (headers, 2, b"\xff\x00")


def test_one_bad_message_refuses_the_whole_publish(api, channel, name):
    fill(channel, name)
    good, bad = {"routingKey": name, "body": "lost"}, {"routingKey": "k" * 256, "body": ""}
    assert api.call("POST", "/publish", {"exchange": "", "messages": [good, bad]})[0] != 200
    assert api.call("POST", "/publish", {"exchange": name, "messages": [good]})[0] == 404
    api.post("/publish", exchange="", messages=[{**good, "body": "kept"}])
    assert take(channel, name, 1)[0][2] == b"kept"


def test_a_tail_follows_a_pattern_and_leaves_nothing_behind(api, channel, name):
    def tails():
        return api.all("/subscriptions", search="amq.gen-tail")

    tail = api.post("/tails", pattern=f"{name}.*")["id"]
    for key in (f"{name}.a.b", f"{name}.a"):
        channel.basic_publish("prices", key, key)
    assert bodies(api.post("/tails/next", id=tail)) == [f"{name}.a"]
    assert len(tails()) == 1
    api.post("/tails/close", id=tail, handled=1)
    assert api.call("POST", "/tails/next", {"id": tail})[0] == 404
    wait_for("the tail's queue to go", lambda: not tails())


def test_a_durable_tail_gives_back_what_was_not_handled(api, channel, name):
    tail = api.post("/tails", pattern=name, queue=name)["id"]
    api.post("/publish", messages=[{"routingKey": name, "body": body} for body in "abcd"])
    assert bodies(api.post("/tails/next", id=tail, limit=1)) == ["a"]
    assert bodies(api.post("/tails/next", id=tail, limit=2)) == ["b", "c"]
    assert api.post("/tails/close", id=tail, handled=1) == {"count": 1}
    assert sorted(body for _, _, body in take(channel, name, 2)) == [b"c", b"d"]
    api.wait_queue(name, backlog=0)


def test_compact_reaches_every_shard(api):
    assert [(c["shard"], c["error"]) for c in api.post("/compact")] == [(i, None) for i in range(3)]


@pytest.mark.parametrize(
    ("method", "path", "fields", "status", "words"),
    [
        ("GET", "/dead-letters", {"queue": "q", "reson": "x"}, 400, "reson"),
        ("GET", "/dead-letters", {"queue": "q", "reason": "x"}, 400, "delivery_limit"),
        ("GET", "/groups", {"queue": "q", "after": "x"}, 400, "`next`"),
        ("POST", "/dead-letters/purge", {"queue": "q", "ids": ["x"]}, 400, "ids look like"),
        ("POST", "/dead-letters/purge", {"queue": "q", "ids": ["x"] * 1001}, 400, "at most 1000"),
        ("POST", "/tails", {"pattern": "#", "queue": "amq.q"}, 400, "amq."),
        ("GET", "/subscriptions/delete", {"queue": "q"}, 405, "POST"),
        ("GET", "/nothing", {}, 404, "no such route"),
    ],
)
def test_a_bad_request_is_explained(api, method, path, fields, status, words):
    answer, reply = api.call(method, path, fields)
    assert answer == status
    assert words in reply["error"]
