"""`topicmesh import`, on what real RabbitMQ nodes export, and the guide that uses it."""

import contextlib
import itertools
import json
import os
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pika
import pytest
import yaml

import rabbitmq
from harness import BINARY, DEADLINE, spawn, wait_for
from management import Api
from pika_tools import counts, declare, drain, publish, refused

GUIDE = Path(__file__).parents[2] / "docs/move-from-rabbitmq.md"


def convert(content, *flags, status=0):
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    done = subprocess.run(
        [BINARY, "import", "-", *flags], input=content, capture_output=True, timeout=DEADLINE
    )
    assert done.returncode == status, done
    return list(yaml.safe_load_all(done.stdout)), done.stderr.decode()


def run(start_cluster, documents):
    [address] = [it for it in documents if it["kind"] == "MulticastAddress"]
    others = [it for it in documents if it is not address]
    return start_cluster(address["spec"], name=address["metadata"]["name"], documents=others)


@pytest.mark.parametrize("home", ["RABBITMQ_HOME", "RABBITMQ_3_HOME"])
def test_an_export_comes_over_with_its_passwords(home, start_cluster, channel_to):
    with rabbitmq.managed(home) as (url, http):
        api = Api(http)
        api.ok("PUT", "vhosts/shop")
        for user, more in [
            ("ann", {}),
            ("bob", {"hashing_algorithm": "rabbit_password_hashing_sha512"}),
        ]:
            api.ok("PUT", f"users/{user}", {"password": f"sécret of {user}", "tags": "", **more})
            rights = {
                "configure": "^eu\\..*",
                "write": "^(orders|amq\\.default)$",
                "read": "^eu\\..*",
            }
            api.ok("PUT", f"permissions/shop/{user}", rights)
        api.policy("shop", "cap", "^eu", {"max-length": 2})
        channel = channel_to(f"{url}/shop")
        channel.exchange_declare("orders", "topic", durable=True)
        channel.exchange_declare("ring", "x-consistent-hash", durable=True, internal=True)
        channel.exchange_bind("ring", "orders", "eu.#")
        channel.queue_bind(declare(channel, "eu.Orders/1", queue_type="quorum"), "ring", "1")
        channel.queue_bind(
            declare(channel, "us"), "amq.headers", arguments={"x-match": "any", "n": 1}
        )
        channel.queue_bind(declare(channel, "log", queue_type="stream"), "orders", "#")
        documents, remarks = convert(api.get("definitions"))
        [address, *_], _ = convert(api.get("definitions/shop"), "--vhost", "store")
    assert address["spec"]["virtualHosts"] == ["store"]
    assert (
        '"log" in "shop", with its bindings: there are no streams' in remarks
        and '"guest"' in remarks
    )

    cluster = run(start_cluster, documents)
    ann, bob = (
        channel_to(f"{cluster.urls[1]}/shop", it, f"sécret of {it}") for it in ["ann", "bob"]
    )
    declare(bob, "eu.Orders/1", queue_type="quorum")
    publish(ann, "orders", "eu.x", *"123")
    assert drain(bob, "eu.Orders/1") == list("23")
    with refused(ann, 403) as spare:
        spare.basic_get("us")
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        channel_to(f"{cluster.urls[1]}/shop", "ann", "sécret of bob")
    guest = channel_to(f"{cluster.urls[0]}/shop")
    publish(guest, "amq.headers", "", "x", headers={"n": 1})
    assert drain(guest, declare(guest, "us")) == ["x"]


# In the manner of release 3.8: tags as text, mirroring, and plugins' parameters.
OLD = {
    "rabbit_version": "3.8.35",
    "vhosts": [{"name": "/"}],
    "users": [
        {"name": "admin", "password_hash": "", "tags": "administrator"},
        {
            "name": "old",
            "password_hash": "AAAA",
            "hashing_algorithm": "rabbit_password_hashing_md5",
            "tags": "",
        },
    ],
    "permissions": [
        {"user": "old", "vhost": "/", "configure": "", "write": "^(?!amq).*", "read": ".*"}
    ],
    "parameters": [{"component": "shovel", "vhost": "/", "name": "up", "value": {}}],
    "policies": [
        {
            "vhost": "/",
            "name": "ha",
            "pattern": "",
            "apply-to": "all",
            "priority": 0,
            "definition": {"ha-mode": "all", "federation-upstream-set": "all"},
        }
    ],
    "exchanges": [
        {"name": "random", "vhost": "/", "type": "x-random", "durable": True, "arguments": []}
    ],
    "queues": [
        {"name": "no", "vhost": "/", "durable": True, "arguments": {"owner": "\x1b[31m"}},
        {"name": "reply", "vhost": "/", "durable": False, "auto_delete": True},
    ],
    "bindings": [
        {
            "vhost": "/",
            "source": source,
            "destination": "no",
            "destination_type": "queue",
            "routing_key": key,
        }
        for source, key in [("random", ""), *(("amq.direct", str(i)) for i in range(1001))]
    ],
}


def test_all_that_cannot_be_carried_is_listed_with_its_reason():
    documents, remarks = convert(OLD)
    for remark in [
        'user "admin": the name is taken',
        'user "old": its password is hashed with neither',
        "patterns with * cannot say ^(?!amq).*",
        'shovel parameter "up"',
        '"federation-upstream-set" of the policy "ha"',
        "have no effect: ha-mode",
        "unknown exchange type 'x-random'",
        '"owner" of the queue "no"',
        'queue "reply"',
        'from "random" to "no": its exchange is not carried',
    ]:
        assert remark in remarks
    assert [(it["spec"]["queue"], len(it["spec"]["bindings"])) for it in documents[2:]] == [
        ("no", 1000),
        ("no", 1),
    ]
    for encoding in ["utf-8-sig", "utf-16"]:
        assert convert(json.dumps(OLD, indent=1).replace("\n", "\r\n").encode(encoding)) == (
            documents,
            remarks,
        )


@pytest.mark.parametrize(
    ("regex", "patterns"),
    [
        (".*", ["*"]),
        ("^$", []),
        ("", []),
        ("jobs", ["*jobs*"]),
        (
            r"^(amq\.gen.*|eu-[ab]\.(in|out)?)$",
            ["amq.gen*", "eu-a.", "eu-a.in", "eu-a.out", "eu-b.", "eu-b.in", "eu-b.out"],
        ),
        ("^a.b$|c$", ["*c", "a.b"]),
        (r"^a\*$", []),
        ("^a.+", []),
        ("^[^x]*$", []),
    ],
)
def test_a_permission_never_grows(regex, patterns):
    permission = {"user": "u", "vhost": "/", "configure": "", "write": regex, "read": ""}
    [_, address], _ = convert(
        {"users": [{"name": "u", "password": "p"}], "permissions": [permission]}
    )
    assert address["spec"]["users"][0]["virtualHosts"][0].get("publish", []) == patterns


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"queues": [\n{"name": "a"},\n]}', "line 3"),
        ({"queues": [{"name": "a", "durable": 7}]}, "queues[0].durable"),
        ({"queues": [{"name": "a"}, {"name": "a", "durable": False}]}, "queues[1]"),
        ({"exchanges": [{"name": "rabbitmq", "type": "fanout"}]}, "choose another --name"),
        (
            {"vhosts": [{"name": "shop"}], "queues": [{"name": "a", "vhost": "Shop"}]},
            "queues[0].vhost",
        ),
        ({"kind": "Secret"}, "not a section"),
    ],
)
def test_a_bad_file_names_the_place_and_gives_no_manifest(content, cause):
    documents, error = convert(content, status=1)
    assert documents == [] and cause in error


class Publisher:
    """Sends numbers to `events` without a pause, on whichever broker `url` names."""

    def __init__(self, url):
        self.url, self.confirmed, self.stop = url, [], threading.Event()

    def run(self):
        numbers = itertools.count()
        while not self.stop.is_set():
            url = self.url
            with pika.BlockingConnection(pika.URLParameters(url)) as connection:
                channel = connection.channel()
                channel.confirm_delivery()
                while self.url == url and not self.stop.is_set():
                    body = str(next(numbers))
                    publish(channel, "events", "order.new", body, delivery_mode=2)
                    self.confirmed.append(body)

    def go_on(self):
        count = len(self.confirmed)
        wait_for("more messages", lambda: len(self.confirmed) > count + 50)


def test_the_guide_loses_nothing_there_and_back(start_cluster, channel_to, tmp_path):
    blocks = iter(re.findall(r"^```sh\n(.*?)^```", GUIDE.read_text(), re.MULTILINE | re.DOTALL))
    with contextlib.ExitStack() as stack:
        url, http = stack.enter_context(rabbitmq.managed())
        old = channel_to(url)
        old.exchange_declare("events", "topic", durable=True)
        old.queue_bind(declare(old, "billing", queue_type="quorum"), "events", "order.#")
        environment = {
            "PATH": f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}",
            "RABBITMQ_API": http.replace("//", "//guest:guest@"),
            "RABBITMQ": url,
        }

        def step():
            command = ["bash", "-e", "-o", "pipefail", "-c", next(blocks)]
            subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=DEADLINE)

        def forward(source, queue):
            process = spawn(["bash", "-c", f"exec {next(blocks)}"], env=environment)
            stack.callback(process.kill)
            wait_for(
                "the link",
                lambda: [it for it in source.get("consumers") if it["queue"]["name"] == queue],
            )
            return process

        def finish(forwarder, source, queue):
            wait_for(
                "an empty queue", lambda: source.get(f"queues/%2F/{queue}").get("messages") == 0
            )
            forwarder.terminate()
            forwarder.wait(DEADLINE)
            step()

        publisher, got = Publisher(url), []
        running = stack.enter_context(ThreadPoolExecutor()).submit(publisher.run)
        stack.callback(publisher.stop.set)
        publisher.go_on()
        step()
        assert "kubectl apply" in next(blocks)
        cluster = run(start_cluster, list(yaml.safe_load_all((tmp_path / "shop.yaml").read_text())))
        environment |= {
            "ADDRESS": cluster.urls[1],
            "ADDRESS_API": cluster.http(1).replace("//", "//guest:guest@"),
        }
        new = channel_to(cluster.urls[2])

        forwarder = forward(Api(http), "topicmesh.events.to.new")
        publisher.go_on()
        step()
        got += drain(old, "billing")
        publisher.go_on()
        assert counts(old, "billing") == (0, 0)
        publisher.url = cluster.urls[0]
        publisher.go_on()
        finish(forwarder, Api(http), "topicmesh.events.to.new")

        step()
        forwarder = forward(Api(cluster.http(0)), "topicmesh.events.to.old")
        publisher.go_on()
        publisher.url = url
        publisher.go_on()
        finish(forwarder, Api(cluster.http(0)), "topicmesh.events.to.old")
        publisher.stop.set()
        running.result()
        got += drain(new, "billing") + drain(old, "billing")
        assert set(publisher.confirmed) - set(got) == set()
        assert next(blocks, None) is None


def test_no_right_and_no_queue_type_goes_in_silence():
    rights = {"user": "u", "vhost": "/", "configure": ".*", "write": "^app.events$", "read": "^$"}
    documents, remarks = convert(
        {
            "vhosts": [{"name": "/", "metadata": {"default_queue_type": "quorum"}}],
            "users": [{"name": "u", "password": "p", "tags": ["monitoring"]}],
            "permissions": [rights],
            "queues": [{"name": "q", "type": "quorum", "arguments": {"x-expires": 9}}],
        }
    )
    for remark in [
        "configure permission beyond",
        "a lone .",
        "the tag of",
        "default queue type",
        "x-expires",
    ]:
        assert remark in remarks
    assert documents[2]["spec"]["arguments"]["x-queue-type"] == "quorum"
