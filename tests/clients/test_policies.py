"""Policies change live queues and exchanges, as RabbitMQ's do."""

import pika
import pytest

from harness import wait_for
from management import Api
from pika_tools import Consumer, await_get, counts, declare, drain, exists, publish


def await_policy(estate, queue, name):
    """RabbitMQ applies one a moment after it answers."""
    wait_for(
        "the policy", lambda: estate.api.get(estate.path("queues", queue)).get("policy") == name
    )


@pytest.fixture
def channel(estate):
    """Has the fanout exchange `dead`, and its queue `dead`."""
    channel = estate.channel(1)
    channel.exchange_declare("dead", "fanout")
    channel.queue_bind(declare(channel, "dead"), "dead")
    return channel


def test_a_limit_trims_a_live_queue_and_goes_with_its_policy(estate, channel):
    declare(channel, "jobs", *"1234")
    estate.policy("cap", "^jo", {"max-length": 2, "dead-letter-exchange": "dead"})
    wait_for("the trim", lambda: counts(channel, "dead")[0] == 2)
    assert drain(channel, "dead") == list("12")
    declare(estate.channel(2), "jobs")
    estate.apis[2].ok("DELETE", estate.path("policies", "cap"))
    await_policy(estate, "jobs", None)
    publish(channel, "", "jobs", *"56")
    assert drain(channel, "jobs") == list("3456")


def test_only_the_highest_priority_applies(estate, channel):
    estate.policy("low", "jobs", {"max-length": 1, "dead-letter-exchange": "dead"}, priority=1)
    estate.policy("high", "^(?!amq\\.|dead).*", {"max-length": 3}, priority=2)
    estate.policy("other", "", {"max-length": 2}, priority=3, **{"apply-to": "exchanges"})
    assert drain(channel, declare(channel, "jobs", *"1234")) == list("234")
    assert drain(channel, "dead") == []


@pytest.mark.parametrize(("own", "wanted"), [(2, 3), (3, 2)])
def test_the_tighter_limit_holds(estate, channel, own, wanted):
    estate.policy("cap", "jobs", {"max-length": wanted})
    assert drain(channel, declare(channel, "jobs", *"1234", max_length=own)) == list("34")


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_a_queues_own_dead_letter_exchange_wins(estate, channel, kind):
    estate.policy("dlx", "jobs", {"dead-letter-exchange": "amq.fanout"})
    declare(channel, "jobs", "x", queue_type=kind, dead_letter_exchange="dead")
    channel.basic_reject(await_get(channel, "jobs", auto_ack=False)[0].delivery_tag, False)
    assert await_get(channel, "dead")[2] == b"x"


def test_overflow_refuses_publishers(estate, channel):
    declare(channel, "jobs", "1")
    estate.policy("full", "jobs", {"max-length-bytes": 1, "overflow": "reject-publish"})
    await_policy(estate, "jobs", "full")
    with pytest.raises(pika.exceptions.NackError):
        publish(estate.channel(2), "", "jobs", "2")
    assert drain(channel, "jobs") == ["1"]


def test_a_ttl_is_for_the_messages_that_come_after_it(estate, channel):
    declare(channel, "jobs", "before")
    estate.policy(
        "ttl",
        "jobs",
        {"message-ttl": 1, "dead-letter-exchange": "dead", "dead-letter-routing-key": "late"},
    )
    await_policy(estate, "jobs", "ttl")
    publish(channel, "", "jobs", "after")
    assert await_get(channel, "jobs")[2] == b"before"
    method, _, body = await_get(channel, "dead")
    assert (method.routing_key, body) == ("late", b"after")


def test_an_unused_queue_expires(estate, channel):
    declare(channel, "jobs")
    estate.policy("tidy", "jobs", {"expires": 50})
    wait_for(
        "the queue to go", lambda: estate.api.call("GET", estate.path("queues", "jobs"))[0] == 404
    )
    assert exists(channel, "dead")


def test_a_delivery_limit_ends_a_loop(estate, channel):
    estate.policy("poison", "jobs", {"delivery-limit": 1, "dead-letter-exchange": "dead"})
    declare(channel, "jobs", "x", queue_type="quorum")
    for _ in range(2):
        channel.basic_reject(await_get(channel, "jobs", auto_ack=False)[0].delivery_tag)
    assert await_get(channel, "dead")[1].headers["x-death"][0]["reason"] == "delivery_limit"


def test_an_exchange_gets_and_loses_an_alternate(estate, channel):
    channel.exchange_declare("front", "direct")
    estate.policy("ae", "^front$", {"alternate-exchange": "dead"}, **{"apply-to": "exchanges"})
    publish(estate.channel(2), "front", "nobody", "caught")
    estate.api.ok("DELETE", estate.path("policies", "ae"))
    publish(estate.channel(2), "front", "nobody", "dropped")
    assert drain(channel, "dead") == ["caught"]


def test_a_policy_that_tunes_classic_queues_passes_quorum_queues_by(estate, channel):
    estate.policy("lazy", "jobs", {"queue-mode": "lazy", "max-length": 1})
    assert drain(channel, declare(channel, "jobs", *"12")) == ["2"]
    assert drain(channel, declare(channel, "jobs-q", *"1234", queue_type="quorum")) == list("1234")


@pytest.mark.parametrize(
    ("pattern", "definition", "cause"),
    [
        ("", {"max-lenght": 1}, "max-lenght"),
        ("", {"max-length": -1}, "-1"),
        ("", {"overflow": "spill"}, "spill"),
        ("(", {"max-length": 1}, "pattern"),
    ],
)
def test_a_bad_policy_is_refused_by_name(estate, pattern, definition, cause):
    status, answer = estate.api.call(
        "PUT", estate.path("policies", "bad"), {"pattern": pattern, "definition": definition}
    )
    assert status == 400 and cause in answer["reason"]
    assert estate.api.get(estate.path("policies")) == []


def test_a_consumer_timeout_reaches_a_consumer_that_is_running(ours):
    channel = ours.channel(1)
    consumer = Consumer(channel, declare(ours.channel(2), "jobs"))
    ours.policy("slow", "jobs", {"consumer-timeout": 1000})
    publish(ours.channel(0), "", "jobs", "held")
    consumer.wait(1)
    assert await_get(ours.channel(0), "jobs")[0].redelivered


def test_the_command_line_shows_the_values_in_force(ours, cluster):
    declare(ours.channel(1), "jobs", max_length=5, message_ttl=9000)
    ours.policy("cap", "jobs", {"max-length": 2, "ha-mode": "all"})
    shown = " ".join(
        cluster.run("subscriptions", "show", "jobs", "--vhost", ours.vhost).stdout.split()
    )
    assert (
        "Policy: cap (without effect here: ha-mode) In force: x-max-length=2 x-message-ttl=9000"
        in shown
    )
    listed = cluster.run("subscriptions", "list", "--search", "jobs").stdout.splitlines()
    assert any(row.startswith(ours.vhost) and row.endswith("cap") for row in listed), listed
    assert ours.vhost in cluster.run("status").stdout


def test_a_policy_set_while_the_home_is_paused_holds_when_it_is_back(start_cluster, open_channel):
    cluster = start_cluster({"shards": 3})
    declare(open_channel(cluster, 2), "jobs", *"1234")
    home = cluster.subscription("jobs")["home"]
    other = (home + 1) % 3
    with cluster.paused(home):
        Api(cluster.http(other)).policy("/", "cap", "jobs", {"max-length": 2})
    cluster.wait_view([0, 1, 2])
    channel = open_channel(cluster, home)
    publish(channel, "", "jobs", "5")
    assert drain(channel, "jobs") == list("45")
