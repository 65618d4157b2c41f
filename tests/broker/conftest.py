import contextlib
import json

import pytest

from broker_tools import Api
from harness import BINARY, spawn, wait_for

ADDRESS = {
    "apiVersion": "topicmesh.io/v1alpha1",
    "kind": "MulticastAddress",
    "metadata": {"name": "prices"},
    "spec": {},
}


@pytest.fixture
def channel(channel_to, cluster):
    """On shard 0."""
    return channel_to(cluster.urls[0])


@pytest.fixture
def api(cluster):
    """On shard 2, so that what it shows and does has crossed shards."""
    return Api(cluster, 2)


@pytest.fixture
def start_broker(tmp_path):
    """Runs a lone broker. Gives its ports, and a way to read its log."""

    def start(ordinal, token, *flags, ports=("amqp",), users='{"version": 1, "users": []}'):
        home = tmp_path / str(ordinal)
        home.mkdir()
        (home / "token").write_text(token)
        (home / "users.json").write_text(users)
        command = [BINARY, "run", "broker", f"--address={json.dumps(ADDRESS)}", *flags]
        command += [f"--ordinal={ordinal}", f"--data-dir={home}/data", f"--secrets-dir={home}"]
        command += [f"--{port}=127.0.0.1:0" for port in (*ports, "relay", "grpc", "http")]
        command += ["--log-format=json", "--log-level=info", f"--run-dir={tmp_path}"]
        with open(home / "log", "wb") as log:
            process = stack.enter_context(spawn(command, stderr=log))
        stack.callback(process.kill)
        published, log = tmp_path / f"shard-{ordinal}.json", (home / "log").read_text
        wait_for("the broker", published.exists)
        # Only the log names the ports that have TLS.
        listening = next(line for line in log().splitlines() if '"listening"' in line)
        return json.loads(listening) | json.loads(published.read_text()), log

    with contextlib.ExitStack() as stack:
        yield start
