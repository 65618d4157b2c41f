"""Stock RabbitMQ on loopback, started by the testbed crate."""

import contextlib
import os
import subprocess

from harness import BINARY

LAUNCHER = os.environ.get("RABBITMQ_LAUNCHER", BINARY.parent / "examples/rabbitmq")


@contextlib.contextmanager
def running(*settings):
    """Gives the node's URL. `settings` are lines for `rabbitmq.conf`."""
    pipe = subprocess.PIPE
    with subprocess.Popen([LAUNCHER, *settings], stdin=pipe, stdout=pipe, text=True) as launcher:
        url = launcher.stdout.readline().strip()
        assert url, "RabbitMQ did not start"
        yield url
