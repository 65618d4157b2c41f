"""Runs the tests that are written for Node.js."""

import os
import subprocess
from pathlib import Path


def test_rhea(cluster):
    environment = {**os.environ, "AMQP_URLS": " ".join(cluster.urls)}
    command = ["node", "--test", "--test-timeout=120000", "rhea.test.js"]
    subprocess.run(command, cwd=Path(__file__).parent, env=environment, check=True)
