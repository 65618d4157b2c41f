"""Stock RabbitMQ on loopback, started by the testbed crate."""

import contextlib
import os
import subprocess

from harness import BINARY

LAUNCHER = os.environ.get("RABBITMQ_LAUNCHER", BINARY.parent / "examples/rabbitmq")


@contextlib.contextmanager
def running(*settings, home="RABBITMQ_HOME"):
    """Gives the node's URL. `settings` are lines for `rabbitmq.conf`, and `home` is the variable
    that names the installation."""
    assert home in os.environ, f"{home} is not set; run this through make"
    command, env = [LAUNCHER, *settings], os.environ | {"RABBITMQ_HOME": os.environ[home]}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env) as launcher:
        url = launcher.stdout.readline().strip()
        assert url, "RabbitMQ did not start"
        yield url
