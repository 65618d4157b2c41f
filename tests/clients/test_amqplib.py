import os
import subprocess
from pathlib import Path


def test_amqplib(urls):
    script = Path(__file__).with_name("amqplib.test.js")
    subprocess.run(["node", script], env=os.environ | {"AMQP_URLS": " ".join(urls)}, check=True)
