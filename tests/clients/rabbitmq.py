"""Stock RabbitMQ on loopback, started by the testbed crate."""

import contextlib
import os
import socket
import subprocess

from harness import BINARY

LAUNCHER = os.environ.get("RABBITMQ_LAUNCHER", BINARY.parent / "examples/rabbitmq")


@contextlib.contextmanager
def running(*settings, home="RABBITMQ_HOME", plugins=()):
    """Gives the node's URL. `settings` are lines for `rabbitmq.conf`, and `home` is the variable
    that names the installation."""
    assert home in os.environ, f"{home} is not set; run this through make"
    command, env = [LAUNCHER, *settings], os.environ | {"RABBITMQ_HOME": os.environ[home]}
    if plugins:
        env["RABBITMQ_ENABLED_PLUGINS"] = ",".join(plugins)
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env) as launcher:
        url = launcher.stdout.readline().strip()
        assert url, "RabbitMQ did not start"
        yield url


@contextlib.contextmanager
def managed(home="RABBITMQ_HOME"):
    """Gives the node's URL, and that of its management API."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = [
        "management.tcp.ip = 127.0.0.1",
        f"management.tcp.port = {port}",
        "collect_statistics_interval = 200",
    ]
    plugins = ["rabbitmq_management", "rabbitmq_consistent_hash_exchange"]
    with running(*settings, home=home, plugins=plugins) as url:
        yield url, f"http://127.0.0.1:{port}"
