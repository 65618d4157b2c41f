"""A tail that fails to open leaves no queue or binding behind."""

import http.client
import json
from urllib.parse import urlsplit

from broker_tools import Api
from harness import wait_for
from pika_tools import declare, exists


def keys(api, queue):
    return [binding["key"] for binding in api.get("/subscriptions/show", queue=queue)["bindings"]]


def test_a_tail_over_the_limit_makes_nothing(start_cluster, channel_to):
    api = Api(cluster := start_cluster({"shards": 1}))
    declare(channel := channel_to(cluster.urls[0]), "old")
    tails = [api.post("/tails")["id"] for _ in range(256)]
    assert api.call("POST", "/tails", {"queue": "new"})[0] == 429
    assert api.call("POST", "/tails", {"queue": "old", "pattern": "a"})[0] == 429
    assert not exists(channel, "new")
    assert keys(api, "old") == []

    # A tail that is closed or refused gives up its place.
    api.post("/tails/close", id=tails[0], handled=0)
    assert api.call("POST", "/tails", {"queue": "new", "exchange": "missing"})[0] == 404
    assert not exists(channel, "new")
    api.post("/tails", queue="new")


def test_a_tail_that_may_not_consume_takes_back_only_its_own_binding(api, channel, name):
    channel.queue_bind(declare(channel, name), "prices", f"{name}.theirs")
    channel.basic_consume(name, lambda *_: None, exclusive=True)
    for pattern in (f"{name}.ours", f"{name}.theirs"):
        status, reply = api.call("POST", "/tails", {"queue": name, "pattern": pattern})
        assert (status, "exclusive" in reply["error"]) == (403, True)
        assert keys(api, name) == [f"{name}.theirs"]


def test_a_tail_whose_client_leaves_as_it_opens_is_undone(start_cluster, channel_to):
    api = Api(cluster := start_cluster({"shards": 2, "copies": 2}))
    channel = channel_to(cluster.urls[0])
    client = http.client.HTTPConnection(urlsplit(api.base).netloc)
    headers = {"Authorization": api.authorization, "Content-Type": "application/json"}

    def names():
        return [queue["name"] for queue in api.all("/subscriptions")]

    # The queue is made, and its declare then waits for the second copy.
    with cluster.paused(1):
        client.request("POST", "/api/v1/tails", json.dumps({"queue": "new"}), headers)
        wait_for("the queue", lambda: names() == ["new"])
        client.close()
    wait_for("the queue to go", lambda: not exists(channel, "new"))
