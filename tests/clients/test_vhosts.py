"""Virtual hosts keep names and rights apart."""

import pika
import pytest

from harness import secret, wait_for
from management import Api, path
from pika_tools import Consumer, await_get, counts, declare, drain, exists, publish, refused


def test_one_name_is_two_things_in_two_virtual_hosts(estate, name):
    inside, outside = estate.channel(1), estate.channel(2, "/")
    for channel, kind, limit in [(inside, "fanout", 5), (outside, "direct", 6)]:
        channel.exchange_declare(name, kind)
        channel.queue_bind(declare(channel, name, max_length=limit), name, "key")
        channel.queue_bind(name, "amq.topic", name)
    for channel, body in [(estate.channel(0), "in"), (estate.channel(0, "/"), "out")]:
        for exchange, key in [("", name), (name, "key"), ("amq.topic", name)]:
            publish(channel, exchange, key, body)
    assert (drain(inside, name), drain(outside, name)) == (["in"] * 3, ["out"] * 3)
    inside.queue_delete(name)
    inside.exchange_delete(name)
    assert exists(outside, name) and exists(outside, exchange=name)
    with refused(inside, 404, f"in vhost '{estate.vhost}'") as spare:
        spare.basic_get(name)


def test_a_dead_letter_and_an_alternate_stay_in_their_virtual_host(estate, name):
    inside, outside = estate.channel(0), estate.channel(1, "/")
    for channel in [inside, outside]:
        channel.exchange_declare(name, "fanout")
        channel.queue_bind(declare(channel, name), name)
    declare(inside, "brief", "expired", message_ttl=0, dead_letter_exchange=name)
    assert await_get(estate.channel(2), name)[2] == b"expired"
    inside.exchange_declare("front", "direct", arguments={"alternate-exchange": name})
    publish(inside, "front", "nobody", "unrouted")
    assert (drain(inside, name), drain(outside, name)) == (["unrouted"], [])


def test_a_virtual_host_that_is_not_there_is_refused(estate, name):
    with pytest.raises(pika.exceptions.ProbableAccessDeniedError, match=f"530.*{name}.* not found"):
        estate.channel(1, name)


def test_deleting_one_closes_its_clients_and_a_namesake_starts_empty(estate):
    channel = estate.channel(2)
    channel.exchange_declare("events", "topic", durable=True)
    declare(channel, "jobs", "old")
    estate.policy("cap", "", {"max-length": 1})
    estate.api.ok("DELETE", path("vhosts", estate.vhost))
    with pytest.raises(pika.exceptions.AMQPConnectionError):
        wait_for("the close", lambda: channel.connection.process_data_events(0))
    estate.apis[1].ok("PUT", path("vhosts", estate.vhost))
    channel = estate.channel(2)
    assert not exists(channel, "jobs") and not exists(channel, exchange="events")
    assert estate.api.get(estate.path("policies")) == []


def test_rights_hold_in_their_own_virtual_host_only(start_cluster, channel_to):
    rights = [{"name": "shop", "publish": ["*"], "subscribe": ["eu.*"]}]
    user = {"name": "ann", "passwordSecretRef": {"name": "ann"}, "virtualHosts": rights}
    spec = {"shards": 2, "virtualHosts": ["shop", "billing"], "users": [user]}
    cluster = start_cluster(spec, documents=[secret("ann", password="ann")])
    for vhost in ["%2F", "billing"]:
        declare(channel_to(f"{cluster.urls[0]}/{vhost}"), "eu.hidden", "private")
        with pytest.raises(
            pika.exceptions.ProbableAccessDeniedError, match="refused for user 'ann'"
        ):
            channel_to(f"{cluster.urls[1]}/{vhost}", "ann")
    declare(channel_to(f"{cluster.urls[0]}/shop"), "us.orders")
    channel = channel_to(f"{cluster.urls[1]}/shop", "ann")
    declare(channel, "eu.orders", "mine")
    with refused(channel, 403, "in vhost 'shop'") as spare:
        spare.basic_get("us.orders")

    api = Api(cluster.http(1), "ann", "ann")
    assert [it["name"] for it in api.get("vhosts")] == ["shop"]
    assert [(it["vhost"], it["name"]) for it in api.get("queues")] == [("shop", "eu.orders")]
    assert {it["destination"] for it in api.get("bindings")} == {"eu.orders"}
    assert {it["user"] for it in api.get("connections")} == {"ann"}
    take = {"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"}
    for request in [
        ("GET", "queues/billing"),
        ("GET", "queues/shop/us.orders"),
        ("POST", "queues/%2F/eu.hidden/get", take),
        ("DELETE", "queues/billing/eu.hidden/contents"),
        ("PUT", "policies/shop/all", {"pattern": "", "definition": {"message-ttl": 0}}),
        ("PUT", "vhosts/mine"),
        ("DELETE", "vhosts/shop"),
        ("GET", "definitions"),
        ("POST", "definitions/shop", {"queues": [{"name": "eu.new"}]}),
        ("GET", "v1/subscriptions/peek?queue=eu.hidden&vhost=billing"),
    ]:
        assert api.call(*request)[0] in (401, 403), request
    assert Api(cluster.http(1), "ann", "wrong").call("GET", "overview")[0] == 401


def test_all_that_is_in_one_outlives_its_home_and_a_crash_of_everything(start_cluster, channel_to):
    resource = {
        "apiVersion": "topicmesh.io/v1alpha1",
        "kind": "DurableSubscription",
        "metadata": {"name": "audit"},
        "spec": {"address": "prices", "virtualHost": "shop", "bindings": [{"exchange": "inner"}]},
    }
    inner = {
        "name": "inner",
        "virtualHost": "shop",
        "type": "fanout",
        "bindings": [{"routingKey": "eu.#"}],
    }
    cap = {
        "name": "cap",
        "virtualHost": "shop",
        "pattern": "^audit$",
        "definition": {"max-length": 3},
    }
    spec = {"shards": 3, "virtualHosts": ["shop"], "exchanges": [inner], "policies": [cap]}
    cluster = start_cluster(spec, documents=[resource])

    def shop(shard):
        return channel_to(f"{cluster.urls[shard]}/shop")

    api = Api(cluster.http(0))
    api.ok("PUT", "vhosts/made")
    api.policy("made", "own", "", {"max-length": 1})
    for owned in ["vhosts/shop", "exchanges/shop/inner", "policies/shop/cap"]:
        status, answer = api.call("DELETE", owned)
        assert status in (400, 401) and "spec" in answer["reason"], answer
    publish(channel_to(cluster.urls[0]), "prices", "eu.x", "in another")
    home = cluster.api(0, "/subscriptions/show", queue="audit", vhost="shop")["home"]
    survivor = shop((home + 1) % 3)
    publish(survivor, "prices", "eu.x", *"1234")
    cluster.kill(home)
    publish(survivor, "prices", "eu.x", "5")
    wait_for("the limit to hold", lambda: counts(survivor, "audit") == (3, 0))
    cluster.wait_view([0, 1, 2])
    cluster.ask("compact")
    cluster.crash()
    cluster.start()
    assert Consumer(shop(1), "audit").wait(3) == list("345")
    made = channel_to(f"{cluster.urls[2]}/made")
    assert drain(made, declare(made, "jobs", *"12")) == ["2"]

    cluster.stop()
    del spec["policies"], inner["bindings"]
    cluster.start()
    assert Api(cluster.http(1)).get("policies/shop") == []
    publish(shop(0), "prices", "eu.x", "unbound")
    publish(shop(0), "inner", "", *"67")
    assert drain(shop(2), "audit") == list("34567")
