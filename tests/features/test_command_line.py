"""The admin verbs, as somebody on call uses them."""

import json
import os
import pty
import re
import signal
import subprocess
import time
import urllib.request

import pika
import pytest
import yaml

from harness import BINARY, DEADLINE, spawn, wait_for
from pika_tools import Consumer, await_get, declare, drain, exists, publish
from upheavals import disk_used

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b31m\u202e"


def topicmesh(*arguments, program=BINARY, **options):
    """Runs with no kubeconfig and outside any pod, so that it can reach no cluster."""
    environment = {"KUBECONFIG": "/nonexistent", **options.pop("env", {})}
    command = [program, *map(str, arguments)]
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=DEADLINE, **options
    )


@pytest.fixture
def channel(cluster, open_channel):
    return open_channel(cluster, 1)


@pytest.fixture
def bound(channel, name):
    """A queue that gets the routing key of the same name."""
    channel.queue_bind(declare(channel, name), "prices", name)
    return name


@pytest.fixture
def start():
    """Starts a command that goes on, and waits for its first remark."""
    processes = []

    def start(command):
        processes.append(spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True))
        assert "Ctrl-C" in processes[-1].stderr.readline()
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


def test_status_shows_the_shards_in_each_format(cluster):
    status = cluster.ask("status")
    assert [shard["report"]["phase"] for shard in status["shards"]] == ["serving"] * 3
    assert yaml.safe_load(cluster.run("status", "-o", "yaml").stdout).keys() == status.keys()
    assert re.search(r"\n2 +serving .* of 10.00 GiB +0: .*, 1: ", cluster.run("status").stdout)


def test_status_and_tail_outlive_the_shard_that_they_used(start_cluster, start):
    cluster = start_cluster({"shards": 3}, flags=["--no-restart"])
    wait_for("a clean status", lambda: "No problems" in cluster.run("status").stdout)
    tail = start(cluster.command("tail", "--durable", "audit", "--count", 1, "--raw"))
    cluster.kill(0)
    lost = re.compile(r"\n0 +unreachable.*Problems:.*shard 0", re.DOTALL)
    wait_for("the status to tell", lambda: lost.search(cluster.run("status").stdout))
    wait_for("the others to notice", lambda: cluster.run("status").stdout.count("out of sync") >= 2)
    assert [problem for problem in cluster.ask("status")["problems"] if "sync" in problem] == []
    cluster.run("publish", "key", "after")
    assert tail.communicate(timeout=DEADLINE)[0] == "after"


def test_publish_takes_arguments_a_file_or_lines(cluster, channel, bound, tmp_path):
    (tmp_path / "body").write_bytes(b"\xff\x00\n")
    assert cluster.run("publish", bound, "one", "-2").stdout == "Published 2 messages.\n"
    lines = [f"line {number}" for number in range(1500)]
    assert cluster.ask("publish", bound, input="\r\n".join(lines) + "\n")["confirmed"] == 1500
    cluster.run("publish", bound, "--file", tmp_path / "body")
    consumer = Consumer(channel, bound, auto_ack=True)
    wait_for("them all", lambda: channel.connection.sleep(0) or len(consumer.deliveries) == 1503)
    expected = [b"one", b"-2", *(line.encode() for line in lines), b"\xff\x00\n"]
    assert [body for _, _, body in consumer.deliveries] == expected


def test_publish_takes_any_body_up_to_the_limit_and_names_the_limit(start_cluster):
    cluster = start_cluster({"limits": {"maxMessageSize": "1Mi"}})
    from_input = ["publish", "key", "--file", "-"]
    assert cluster.ask(*from_input, input=bytes(1 << 20))["confirmed"] == 1
    for size in [(1 << 20) + 1, 20 << 20]:
        assert b"maxMessageSize" in cluster.run(*from_input, input=bytes(size), status=1).stderr


def test_publish_says_that_it_waits_for_confirms(start_cluster):
    cluster = start_cluster({"shards": 2, "copies": 2})
    paused = cluster.pid(1)
    os.kill(paused, signal.SIGSTOP)
    with spawn(cluster.command("publish", "key", "body"), stderr=subprocess.PIPE) as publisher:
        remark = publisher.stderr.readline()
        os.kill(paused, signal.SIGCONT)
        assert b"Still waiting for confirms" in remark
        assert publisher.wait(DEADLINE) == 0


def test_publish_sets_typed_headers(cluster, channel, bound):
    headers = ["text=a=b", "number=7", "code=007", "flag=false", 'digits:="7"']
    flags = [flag for header in headers for flag in ("-H", header)]
    cluster.run("publish", bound, "{}", "--content-type", "application/json", *flags)
    _, properties, _ = await_get(channel, bound)
    expected = {"text": "a=b", "number": 7, "code": "007", "flag": False, "digits": "7"}
    assert (properties.headers, properties.content_type) == (expected, "application/json")


def test_publish_says_when_a_message_went_nowhere(cluster, channel, name):
    assert "No subscription" in cluster.run("publish", name, "a", "-e", "amq.direct").stderr
    declare(channel, name, max_length=1, overflow="reject-publish")
    assert "refused 1" in cluster.run("publish", name, "a", "b", "-e", "", status=1).stderr


def test_tail_follows_a_pattern_until_interrupted(cluster, channel, name, start):
    tail = start(cluster.command("tail", f"{name}.*", "-o", "json"))
    publish(channel, "prices", f"{name}.too.deep", "unwanted")
    publish(channel, "prices", f"{name}.eur", "1.08", headers={"venue": "x"})
    message = json.loads(tail.stdout.readline())
    assert (message["body"], message["headers"]) == ("1.08", {"venue": "x"})
    tail.send_signal(signal.SIGINT)
    assert tail.wait(DEADLINE) == 0


def test_a_durable_tail_goes_on_where_the_last_one_stopped(cluster, channel, name):
    tail = ["tail", name, "--durable", name, "--raw", "--count"]
    cluster.run(*tail, 0)
    publish(channel, "prices", name, *"abcde")
    assert cluster.run(*tail, 2).stdout == "a\nb\n"
    assert cluster.run(*tail, 3, "--shard", 2).stdout == "c\nd\ne\n"
    cluster.wait_backlog(name, 0)


def test_a_durable_tail_without_a_pattern_binds_only_a_new_queue(cluster, bound):
    for queue, keys in [(bound, [bound]), (f"{bound}.new", ["#"])]:
        cluster.run("tail", "--durable", queue, "--count", 0)
        bindings = cluster.ask("subscriptions", "show", queue)["bindings"]
        assert [binding["key"] for binding in bindings] == keys
        cluster.run("subscriptions", "delete", queue, "--yes")


def test_subscriptions_say_why_one_is_behind(cluster, channel, bound):
    publish(channel, "prices", bound, "first", "second")
    cluster.wait_backlog(bound, 2)
    [listed] = cluster.ask("subscriptions", "list", "--search", bound)
    assert (listed["name"], listed["backlog"], listed["consumers"]) == (bound, 2, 0)
    shown = cluster.run("subscriptions", "show", bound).stdout
    assert "no consumer" in shown and f"prices: {bound}" in shown
    peeked = cluster.ask("subscriptions", "peek", bound, "--limit", 1)
    assert [message["body"] for message in peeked] == ["first"]
    assert drain(channel, bound) == ["first", "second"]


def test_show_names_the_consumer_that_holds_the_messages(cluster, channel, channel_to, name):
    declare(channel, name, "a", "b", "c")
    for shard, client, prefetch in [(2, "stuck", 3), (1, "idle", 0)]:
        own = channel_to(cluster.urls[shard], name=client)
        own.basic_qos(prefetch_count=prefetch)
        Consumer(own, name).wait(prefetch)
    stuck, idle = cluster.ask("subscriptions", "show", name)["consumerList"]
    assert (stuck["name"], stuck["shard"], stuck["unacked"]) == ("stuck", 2, 3)
    assert (idle["name"], idle["shard"], idle["unacked"]) == ("idle", 1, 0)
    shown = cluster.run("subscriptions", "show", name).stdout
    assert re.search(rf"\n{stuck['connection']} +stuck +127.0.0.1:\d+ +3 +3\n", shown)


@pytest.mark.parametrize("verb", ["purge", "delete"])
def test_destroying_a_backlog_needs_consent(cluster, channel, name, verb):
    declare(channel, name, "a", "b")
    cluster.wait_backlog(name, 2)
    assert "2 messages" in cluster.run("subscriptions", verb, name, input="\n", status=1).stderr
    assert cluster.ask("subscriptions", verb, name, "--dry-run") == {"count": 2, "dryRun": True}
    assert cluster.ask("subscriptions", verb, name, "--yes") == {"count": 2, "dryRun": False}
    assert exists(channel, name) == (verb == "purge")
    assert verb == "delete" or drain(channel, name) == []


def test_a_purge_does_not_count_what_a_consumer_holds(cluster, open_channel, name):
    channel = open_channel(cluster, 2, prefetch=1)
    Consumer(channel, declare(channel, name, "held", "b", "c")).wait(1)
    cluster.wait_backlog(name, 3)
    for flag in ["--dry-run", "--yes"]:
        assert cluster.ask("subscriptions", "purge", name, flag)["count"] == 2


def test_compact_reports_only_the_disk_that_it_gave_back(start_cluster):
    cluster = start_cluster({})
    cluster.run("publish", "nobody", "body")

    def is_quiet():
        segments = (cluster.data_dir / "shard-0").glob("*.log")
        return time.time() - max(segment.stat().st_mtime for segment in segments) > 1

    # A record follows the publish. After the compaction, it would begin a new segment.
    wait_for("the log to be quiet", is_quiet)
    [before] = disk_used(cluster)
    [compacted] = cluster.ask("compact")
    assert compacted["freedBytes"] == pytest.approx(before - disk_used(cluster)[0], abs=1 << 20)


def test_a_connection_of_another_shard_can_be_closed(cluster, name):
    parameters = pika.URLParameters(cluster.urls[2])
    parameters.client_properties = {"connection_name": name}
    connection = pika.BlockingConnection(parameters)
    [listed] = [row for row in cluster.ask("connections", "list") if row["name"] == name]
    cluster.run("connections", "close", listed["id"], "--dry-run")
    connection.channel()
    cluster.run("connections", "close", listed["id"], "--yes")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="320"):
        connection.sleep(DEADLINE)


@pytest.mark.parametrize("output", ["text", "json", "yaml"])
def test_terminal_escapes_and_binary_bodies_are_shown_safely(cluster, channel, name, output):
    queue = declare(channel, name + ESCAPES)
    publish(channel, "", queue, ESCAPES, b"\xff\x1b[2J", headers={ESCAPES: ESCAPES})
    cluster.wait_backlog(queue, 2)
    for command in [("list", "--search", name), ("show", queue), ("peek", queue)]:
        printed = cluster.run("subscriptions", *command, "-o", output).stdout
        assert "title" in printed
        assert not set(printed) & set("\x1b\x07\x9b")
    if output == "text":
        assert r"\x1b[2J\u{9b}31m\u{202e}" in printed and "ff 1b 5b 32 4a" in printed
    else:
        assert yaml.safe_load(printed)[0]["body"] == ESCAPES
    assert "\x1b" not in cluster.run("subscriptions", "show", ESCAPES, status=1).stderr


def test_a_terminal_sees_progress(cluster, name):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as stderr:
        command = cluster.command("publish", name, "body")
        subprocess.run(command, stderr=stderr, env={"TERM": "xterm"}, check=True)
        assert b"Publishing 1" in terminal.read(4096)


def test_console_forwards_a_port(cluster, start):
    link = start(cluster.command("console", "--port", 0, "--no-open")).stdout.readline()
    assert "/#ticket=" in link and not link.startswith(cluster.http(0) + "/")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert b"<title>topicmesh" in direct.open(link.strip(), timeout=DEADLINE).read()


def test_the_address_is_found_as_kubectl_users_expect(cluster, tmp_path):
    (tmp_path / ".topicmesh").symlink_to(cluster.data_dir)
    for arguments in [["status"], ["status", "prices"], ["-a", "prices", "status"]]:
        assert "default/prices" in topicmesh(*arguments, cwd=tmp_path).stdout
    before = topicmesh("--data-dir", cluster.data_dir, "-ojson", "--shard=2", "status")
    assert json.loads(before.stdout)["servedBy"] == 2
    plugin = tmp_path / "kubectl-topicmesh"
    plugin.symlink_to(BINARY)
    assert "Usage: kubectl topicmesh status" in topicmesh("status", "-h", program=plugin).stdout


def test_errors_name_the_remedy(cluster, tmp_path):
    here = ["--data-dir", cluster.data_dir]
    for arguments, environment, remedy in [
        (["status"], {}, "pass --data-dir"),
        (["status", "--data-dir", tmp_path], {}, "topicmesh up FILE"),
        (["status", "-n", "trading", *here], {}, "give one or the other"),
        (["status", "orders", *here], {}, "does not hold the address orders"),
        (["status", "--shard", 7, *here], {}, "leave out --shard"),
        (["status", "--user", "guest", *here], {}, "TOPICMESH_PASSWORD"),
        (["status", "--user", "guest", *here], {"TOPICMESH_PASSWORD": "no"}, "check --user"),
        (["subscriptions", "show", "misspelt", *here], {}, "subscriptions list"),
        (["groups", "list", "--queue", "misspelt", *here], {}, "subscriptions list"),
        (["publish", "k" * 256, "body", *here], {}, "routing key has at most 255"),
        (["publish", "key", "body", "-H", "=7", *here], {}, "needs a name"),
        (["--log-level", "warning", "status"], {}, "use error, warn, info"),
        (["last-values", "list", *here], {}, "set spec.lastValue"),
        (["connections", "close", "0.999999", *here], {}, "connections list"),
        (["dead-letters", "list", "--reason", "rejected", *here], {}, "--queue"),
        (["dead-letters", "list", "-q", "q", "--since", "soon", *here], {}, "such as 90s"),
    ]:
        done = topicmesh(*arguments, env=environment, cwd=tmp_path)
        assert done.returncode != 0 and remedy in done.stderr, done


def test_the_examples_in_each_verbs_help_parse(tmp_path):
    verbs = ["status", "console", "publish", "tail", "subscriptions", "connections"]
    for verb in [*verbs, "dead-letters", "groups", "last-values", "compact"]:
        examples = topicmesh(verb, "--help").stdout.split("Examples:\n")[1]
        for example in examples.splitlines():
            environment = {"PATH": f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}"}
            done = topicmesh("-c", example, program="bash", env=environment, cwd=tmp_path, input="")
            remedy = "--kubeconfig" if "-A" in example.split() else "--data-dir"
            assert remedy in done.stderr and done.returncode == 1, done


def test_each_action_has_examples_of_its_own():
    for verb in ["subscriptions", "connections", "dead-letters", "groups", "last-values"]:
        commands = topicmesh(verb, "--help").stdout.split("Commands:")[1].split("\n  help ")[0]
        for action in re.findall(r"\n  (\w+)", commands):
            examples = topicmesh(verb, action, "--help").stdout.split("Examples:\n")[1]
            assert {line.split()[2] for line in examples.splitlines()} == {action}


def test_bash_completes_verbs_and_flags():
    script = topicmesh("completions", "bash").stdout
    ask = "COMP_WORDS=(topicmesh tail --dur); COMP_CWORD=2; _topicmesh topicmesh --dur tail"
    completed = topicmesh(program="bash", input=f"{script}\n{ask}; echo $COMPREPLY")
    assert completed.stdout == "--durable\n"
