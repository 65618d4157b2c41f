"""`topicmesh up` with no file, as the image runs it."""

import contextlib
import json
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pika
import pytest

from harness import BINARY, DEADLINE, spawn, wait_for
from management import Api
from pika_tools import declare, drain

# On Linux all of 127/8 is this machine, and a listener on 127.0.0.1 alone does not answer here.
ELSEWHERE = "127.0.0.2"
LOGIN = {"RABBITMQ_DEFAULT_USER": "dev", "RABBITMQ_DEFAULT_PASS": "p@ss word"}


@contextlib.contextmanager
def up(directory, *flags, **environment):
    log = directory / "up.log"
    with (
        log.open("w") as output,
        spawn(
            [BINARY, *flags], cwd=directory, env=environment, stdout=output, stderr=output
        ) as process,
    ):
        try:
            wait_for("the start", lambda: "Server startup complete" in log.read_text())
            [shard] = json.loads((directory / ".topicmesh/cluster.json").read_text())["shards"]
            yield shard, log.read_text()
        finally:
            process.terminate()


def free_port():
    """One that is free, and ten thousand higher too."""
    for port in range(10_100, 11_000):
        with (
            contextlib.suppress(OSError),
            socket.create_server(("127.0.0.1", port)),
            socket.create_server(("127.0.0.1", port + 10_000)),
        ):
            return port


def image_arguments():
    [line] = [
        it
        for it in (Path(__file__).parents[2] / "Dockerfile").read_text().splitlines()
        if it.startswith("CMD")
    ]
    return json.loads(line.removeprefix("CMD"))


def test_one_shard_has_http_ten_thousand_higher_and_keeps_its_data(tmp_path, channel_to):
    port = free_port()
    with up(tmp_path, "up", "--port", str(port)) as (shard, _):
        assert shard["http"] == f"http://127.0.0.1:{port + 10_000}"
        assert Api(shard["http"]).get("whoami")["name"] == "guest"
        declare(channel_to(shard["amqp"]), "jobs", "kept")
    with (
        socket.create_server(("127.0.0.1", port + 10_000)),
        up(tmp_path, "up", "--port", str(port)) as (shard, _),
    ):
        assert Api(shard["http"]).get("queues")[0]["name"] == "jobs"
        assert drain(channel_to(shard["amqp"]), "jobs") == ["kept"]


def test_guest_is_not_offered_to_a_network(tmp_path):
    with up(tmp_path, *image_arguments(), "--port", "0") as (shard, log):
        assert "set RABBITMQ_DEFAULT_USER and RABBITMQ_DEFAULT_PASS" in log
        for url in [shard["amqp"], shard["http"]]:
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection((ELSEWHERE, urlsplit(url).port))


def test_a_chosen_login_takes_guests_place(tmp_path, channel_to):
    flags = ["up", "--bind", ELSEWHERE, "--port", "0"]
    with up(tmp_path, *flags, **LOGIN, RABBITMQ_DEFAULT_VHOST="shop") as (shard, log):
        assert urlsplit(shard["amqp"]).hostname == ELSEWHERE and "word" not in log + str(shard)
        url = f"amqp://{ELSEWHERE}:{urlsplit(shard['amqp']).port}/shop"
        declare(channel_to(url, *LOGIN.values()), "jobs")
        with pytest.raises(pika.exceptions.ProbableAuthenticationError):
            channel_to(url, "guest")
        listed = subprocess.check_output(
            [BINARY, "subs", "list"], cwd=tmp_path, text=True, timeout=DEADLINE
        )
        assert listed.splitlines()[1].split()[:2] == ["shop", "jobs"]


def test_half_a_login_is_refused(tmp_path):
    done = subprocess.run(
        [BINARY, "up", "--port", "0"],
        cwd=tmp_path,
        env={"RABBITMQ_DEFAULT_USER": "dev"},
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )
    assert done.returncode == 1 and "RABBITMQ_DEFAULT_PASS" in done.stderr
