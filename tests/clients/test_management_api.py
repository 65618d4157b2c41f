"""RabbitMQ's management API: beside the real one, and through tools that are not ours."""

import asyncio
import contextlib
import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
from amqpstorm.management import ManagementApi
from flower.utils.broker import RabbitMQ as Flower

from harness import DEADLINE, wait_for
from management import Api, path
from pika_tools import Consumer, await_get, declare, drain, publish

TAKE = {"count": 5, "ackmode": "ack_requeue_false", "encoding": "auto"}
QUEUE = ["name", "vhost", "durable", "auto_delete", "exclusive", "type", "arguments"]
EXCHANGE = ["name", "vhost", "type", "durable", "auto_delete", "internal", "arguments"]
BINDING = ["source", "vhost", "destination", "destination_type", "routing_key", "arguments"]
MESSAGE = [
    "exchange",
    "routing_key",
    "payload",
    "payload_bytes",
    "payload_encoding",
    "properties",
    "redelivered",
    "message_count",
]
QUORUM = {"durable": True, "arguments": {"x-queue-type": "quorum", "x-max-length": 9}}
CLASSIC = {"durable": True, "arguments": {"x-queue-type": "classic"}}


def message(key, payload="hello", encoding="string", **properties):
    return {
        "routing_key": key,
        "payload": payload,
        "payload_encoding": encoding,
        "properties": properties,
    }


# Each is a method, a path with V for the virtual host, a body, and the fields that must be equal.
SCRIPT = [
    ("GET", "whoami", None, ["name"]),
    ("PUT", "vhosts/V", {}, []),
    ("GET", "vhosts/V", None, ["name"]),
    ("GET", "vhosts/none", None, ["error"]),
    ("GET", "queues/none", None, ["error"]),
    *[("PUT", "queues/V/a%2Fb", QUORUM, [])] * 2,
    ("PUT", "queues/V/a%2Fb", CLASSIC, ["error"]),
    ("PUT", "queues/V/amq.mine", CLASSIC, ["error"]),
    ("PUT", "queues/V/bad", {"durable": True, "arguments": {"x-max-length": "many"}}, ["error"]),
    ("PUT", "queues/V/bad", b"{", ["error"]),
    *[("PUT", f"queues/V/job{i}", CLASSIC, []) for i in range(5)],
    ("GET", "queues/V/a%2Fb", None, QUEUE),
    ("PUT", "queues/V/plain", {"arguments": CLASSIC["arguments"]}, []),
    ("GET", "queues/V/bad", None, ["error"]),
    ("GET", "queues/V", None, QUEUE),
    ("GET", "queues/V?sort=name&sort_reverse=true&columns=name", None, ["name", "durable"]),
    *[
        (
            "GET",
            f"queues/V?{query}",
            None,
            [
                "page",
                "page_size",
                "page_count",
                "item_count",
                "filtered_count",
                "total_count",
                "items",
                "name",
                "error",
            ],
        )
        for query in [
            "page=2&page_size=2",
            "page=1&name=job",
            "page=1&name=%5Ejob%5B12%5D&use_regex=true",
            "page=1&name=none",
            "page=9",
            "page=0",
            "page=1&page_size=501",
        ]
    ],
    *[("PUT", "exchanges/V/events", {"type": "topic", "durable": True}, [])] * 2,
    ("PUT", "exchanges/V/events", {"type": "direct", "durable": True}, ["error"]),
    ("PUT", "exchanges/V/odd", {"type": "odd"}, ["error"]),
    ("PUT", "exchanges/V/inner", {"type": "fanout", "internal": True}, []),
    ("GET", "exchanges/V/inner", None, EXCHANGE),
    ("GET", "exchanges/V/amq.default", None, EXCHANGE),
    ("POST", "bindings/V/e/events/q/job0", {"routing_key": "eu.#"}, []),
    ("POST", "bindings/V/e/events/e/inner", {"routing_key": "us"}, []),
    ("POST", "bindings/V/e/events/q/none", {"routing_key": "x"}, []),
    ("GET", "queues/V/job0/bindings", None, [*BINDING, "properties_key"]),
    ("GET", "bindings/V/e/events/q/job0/eu.%2523", None, BINDING),
    ("GET", "exchanges/V/inner/bindings/destination", None, BINDING),
    (
        "POST",
        "exchanges/V/events/publish",
        message("eu.x", headers={"n": 1}, delivery_mode=2),
        ["routed"],
    ),
    ("POST", "exchanges/V/events/publish", message("nobody"), ["routed"]),
    (
        "POST",
        "exchanges/V/amq.default/publish",
        message("job0", "/wA=", "base64", priority=1),
        ["routed"],
    ),
    ("POST", "exchanges/V/none/publish", message("x"), []),
    ("POST", "queues/V/job0/get", {**TAKE, "count": 1, "ackmode": "ack_requeue_true"}, MESSAGE),
    ("POST", "queues/V/job0/get", TAKE, MESSAGE),
    ("POST", "queues/V/job0/get", TAKE, MESSAGE),
    ("POST", "exchanges/V/events/publish", message("eu.x"), ["routed"]),
    ("DELETE", "queues/V/job0?if-empty=true", None, ["error"]),
    ("DELETE", "queues/V/job0/contents", None, []),
    ("POST", "queues/V/job0/get", TAKE, MESSAGE),
    ("DELETE", "exchanges/V/events?if-unused=true", None, ["error"]),
    ("DELETE", "bindings/V/e/events/q/job0/eu.%2523", None, []),
    ("GET", "exchanges/V/events/bindings/source", None, BINDING),
    *[("PUT", "policies/V/cap", {"pattern": "^job", "definition": {"max-length": 3}}, [])] * 2,
    (
        "GET",
        "policies/V",
        None,
        ["name", "vhost", "pattern", "apply-to", "priority", "definition", "max-length"],
    ),
    *[
        ("DELETE", thing, None, ["error"])
        for thing in ["policies/V/cap", "queues/V/job0", "exchanges/V/events"]
        for _ in range(2)
    ],
    ("GET", "health/checks/alarms", None, ["status"]),
    ("GET", "health/checks/virtual-hosts", None, ["status"]),
]


def only(fields, answer):
    if isinstance(answer, list):
        return [only(fields, each) for each in answer]
    kept = {name: value for name, value in (answer or {}).items() if name in fields}
    return kept | ({"items": only(fields, kept["items"])} if "items" in kept else {})


def test_the_same_requests_get_the_same_answers(ours, theirs):
    def play(estate):
        for step, (method, template, body, fields) in enumerate(SCRIPT):
            target = template.replace("V", path(estate.vhost), 1)
            status, answer = estate.apis[step % 3].call(method, target, body)
            yield method, template, status, only(fields, answer)

    pairs = zip(play(ours), play(theirs), strict=True)
    differences = [f"ours   {one}\ntheirs {other}" for one, other in pairs if one != other]
    assert not differences, "\n".join(differences)


def test_counts_and_consumers_are_those_of_the_whole_address(estate):
    declare(estate.channel(0), "jobs", *"12345")
    worker = estate.channel(1)
    worker.basic_qos(prefetch_count=2)
    Consumer(worker, "jobs", consumer_tag="worker").wait(2)
    wanted = {"messages": 5, "messages_ready": 3, "messages_unacknowledged": 2, "consumers": 1}
    for api in estate.apis:
        wait_for(
            "the counts",
            lambda api=api: only(wanted, api.get(estate.path("queues", "jobs"))) == wanted,
        )
        [consumer] = wait_for("the consumer", lambda api=api: api.get(estate.path("consumers")))
        assert (
            consumer["consumer_tag"],
            consumer["queue"]["name"],
            consumer["prefetch_count"],
        ) == ("worker", "jobs", 2)
        assert api.get("overview")["queue_totals"]["messages_unacknowledged"] >= 2
        assert consumer["active"] and len(api.get("connections/username/guest")) >= 1
        wait_for("both", lambda api=api: len(api.get(estate.path("vhosts", "connections"))) == 2)
    estate.apis[2].ok("DELETE", path("connections", consumer["channel_details"]["connection_name"]))
    assert await_get(estate.channel(0), "jobs")[0].redelivered


def test_the_requests_of_kedas_scaler(estate):
    channel = estate.channel(0)
    declare(channel, "jobs.a", *"123")
    declare(channel, "jobs.b")
    api = estate.apis[1]

    def is_flowing():
        publish(channel, "", "jobs.b", "x")
        stats = api.get(estate.path("queues", "jobs.b")).get("message_stats", {})
        return stats.get("publish_details", {}).get("rate", 0) > 0

    wait_for("a publish rate", is_flowing)
    query = f"?page=1&use_regex=true&pagination=false&name={quote('^jobs.a')}&page_size=100"

    def lengths():
        page = api.get(estate.path("queues") + query)
        return page["page_count"], [
            (it.get("messages"), it.get("messages_ready")) for it in page["items"]
        ]

    wait_for("the length", lambda: lengths() == (1, [(3, 3)]))


def test_flower_sees_the_length_of_a_queue(estate, name):
    for vhost in ["/", estate.vhost]:
        declare(estate.channel(0, vhost), name, *"12")
        http = estate.https[2].replace("//", "//guest:guest@") + "/api/"
        flower = Flower(f"{estate.urls[0]}/{vhost}", http)
        wait_for(
            "the length",
            lambda flower=flower: (
                [it.get("messages") for it in asyncio.run(flower.queues([name]))] == [2]
            ),
        )


def test_amqpstorm(estate):
    api, vhost = ManagementApi(estate.https[1], "guest", "guest"), estate.vhost
    assert api.whoami()["name"] == "guest" and api.overview()["rabbitmq_version"].startswith("4.2")
    assert vhost in [it["name"] for it in api.virtual_host.list()]
    api.exchange.declare("events", "topic", vhost, durable=True)
    for i in range(3):
        api.queue.declare(f"q{i}", vhost, durable=True)
    api.queue.bind("q0", "events", "eu.*", vhost)
    assert [it["name"] for it in api.queue.list(vhost, page_size=2)] == ["q0", "q1", "q2"]
    assert api.basic.publish("hello", "eu.x", "events", vhost) == {"routed": True}
    assert [it.body for it in api.basic.get("q0", vhost)] == ["hello"]
    api.queue.purge("q0", vhost)
    api.queue.delete("q0", vhost)
    assert api.exchange.bindings("events", vhost) == []


def test_rabbitmqadmin(estate, tmp_path):
    [program] = Path(os.environ["RABBITMQ_HOME"]).glob(
        "lib/rabbitmq/plugins/*/priv/www/cli/rabbitmqadmin"
    )

    def admin(*arguments):
        port = urlsplit(estate.https[2]).port
        command = [
            sys.executable,
            program,
            "-H127.0.0.1",
            f"-P{port}",
            f"-V{estate.vhost}",
            "-fraw_json",
            *arguments,
        ]
        done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
        assert done.returncode == 0, done
        return done.stdout

    admin("declare", "exchange", "name=events", "type=fanout")
    admin("declare", "queue", "name=jobs", "durable=true", 'arguments={"x-max-length": 7}')
    admin("declare", "binding", "source=events", "destination=jobs")
    admin(
        "declare",
        "policy",
        "name=cap",
        "pattern=^jobs",
        'definition={"max-length": 2}',
        "priority=3",
    )
    admin("export", tmp_path / "all.json")
    admin("delete", "queue", "name=jobs")
    admin("import", tmp_path / "all.json")
    for body in "123":
        assert "Message published" in admin(
            "publish", "exchange=events", "routing_key=", f"payload={body}"
        )
    assert [it["payload"] for it in json.loads(admin("get", "queue=jobs", "count=5"))] == ["2", "3"]
    admin("purge", "queue", "name=jobs")
    assert drain(estate.channel(0), "jobs") == []
    for kind in ["queues", "exchanges", "bindings", "policies", "vhosts", "nodes"]:
        assert json.loads(admin("list", kind))
    assert json.loads(admin("show", "overview"))


def test_definitions_go_from_rabbitmq_and_back(ours, theirs):
    channel = theirs.channel(0)
    channel.exchange_declare("events", "headers", durable=True)
    declare(channel, "jobs", queue_type="quorum", delivery_limit=3)
    channel.queue_bind("jobs", "events", arguments={"x-match": "any", "n": 1})
    theirs.policy("cap", "jobs", {"max-length": 5})
    ours.api.ok("POST", ours.path("definitions"), theirs.api.get(theirs.path("definitions")))

    theirs.api.ok("DELETE", path("vhosts", theirs.vhost))
    theirs.api.ok("PUT", path("vhosts", theirs.vhost))
    theirs.api.ok("POST", theirs.path("definitions"), ours.apis[1].get(ours.path("definitions")))
    for estate in [ours, theirs]:
        channel = estate.channel(2)
        publish(channel, "events", "", "through", headers={"n": 1})
        assert drain(channel, declare(channel, "jobs", queue_type="quorum", delivery_limit=3)) == [
            "through"
        ]
        assert [it["name"] for it in estate.api.get(estate.path("policies"))] == ["cap"]


@pytest.mark.parametrize(
    ("more", "place"),
    [
        ({"exchanges": [{"name": "x", "type": "odd"}]}, "exchanges[0]"),
        (
            {"exchanges": [{"name": "x", "type": "topic", "durable": "very"}]},
            "exchanges[0].durable",
        ),
        (
            {"bindings": [{"source": "none", "destination": "good", "destination_type": "queue"}]},
            "bindings[0]",
        ),
        ({"policies": [{"name": "p", "pattern": "", "definition": {"colour": 1}}]}, "policies[0]"),
        ({"queus": []}, "queus"),
    ],
)
def test_bad_definitions_name_the_place_and_change_nothing(ours, more, place):
    status, answer = ours.api.call(
        "POST", ours.path("definitions"), {"queues": [{"name": "good"}], **more}
    )
    assert status == 400 and place in answer["reason"], answer
    assert ours.api.get(ours.path("queues")) == []


def test_a_backlog_never_reads_as_empty_while_its_home_is_paused(start_cluster, open_channel):
    cluster = start_cluster({"shards": 3})
    declare(open_channel(cluster, 2), "jobs", *"123")
    home = cluster.subscription("jobs")["home"]
    api = Api(cluster.http((home + 1) % 3))
    wait_for("the copy", lambda: cluster.subscription("jobs", (home + 1) % 3)["backlog"] == 3)
    with cluster.paused(home):

        def has_moved():
            queue = api.get("queues/%2F/jobs")
            assert queue["messages"] == api.get("overview")["queue_totals"]["messages"] == 3
            return queue["state"] == "running" and not queue["node"].endswith(f"-{home}")

        wait_for("another home", has_moved)


def test_a_get_refuses_to_take_a_group_apart(ours):
    declare(ours.channel(0), "jobs", group_mode="complete")
    status, answer = ours.api.call("POST", ours.path("queues", "jobs", "get"), TAKE)
    assert status == 400 and "whole groups" in answer["reason"]


def test_gets_that_never_send_their_body_hold_up_no_publish(ours):
    declare(ours.channel(0), "jobs")
    head = "\r\n".join(
        [
            f"POST /api/{ours.path('queues', 'jobs', 'get')} HTTP/1.1",
            "Host: localhost",
            f"Authorization: Basic {ours.api.login}",
            "Content-Length: 9",
            "Expect: 100-continue",
            "",
            "",
        ]
    )
    with contextlib.ExitStack() as stack:
        for _ in range(5):
            stalled = stack.enter_context(
                socket.create_connection(("127.0.0.1", urlsplit(ours.api.url).port), DEADLINE / 2)
            )
            stalled.sendall(head.encode())
            assert stalled.recv(100).startswith(b"HTTP/1.1 100")
        assert ours.api.ok(
            "POST", ours.path("exchanges", "amq.default", "publish"), message("jobs")
        ) == {"routed": True}
