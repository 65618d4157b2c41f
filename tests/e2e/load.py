"""Traffic through the history checker, by way of `topicmesh bench`."""

import contextlib
import json
import os
import signal
import subprocess

from harness import BINARY, spawn
from kube import eventually

# Once and in order, but for repeats that are flagged.
FAULTS = ("lost", "unexpected", "duplicated", "reordered")
_WINDOW = 5


@contextlib.contextmanager
def bench(address, shards, *flags, scheme="amqp"):
    """Runs a publisher and a durable subscription on each of these shards."""
    command = [BINARY, "bench", "--output=json", "--exchange=amq.topic", "--patience=90s", *flags]
    command += [f"--publishers={len(shards)}", f"--subscriptions={len(shards)}"]
    urls = " ".join(address.url(shard, scheme) for shard in shards)
    environment = {**os.environ, "TOPICMESH_URL": urls}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with spawn(command, env=environment, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def report(process, faults):
    """Waits for `bench`, and fails if it found any of these faults."""
    output, errors = process.communicate()
    assert output, errors
    found = json.loads(output)
    assert found["confirmed"] > 0 and found["nacked"] == 0, found
    assert [fault for fault in faults if found["verdict"][fault]["count"]] == [], found
    return found


@contextlib.contextmanager
def under_load(address, shards=range(3), ca_file=None):
    """Steady traffic by clients that reconnect, which must flow before and after the block."""
    flags = ["--reconnect", "--duration=20m", "--rate=50", f"--window={_WINDOW}"]
    flags += [f"--ca-file={ca_file}"] if ca_file else []
    with bench(address, shards, *flags, scheme="amqps" if ca_file else "amqp") as process:

        def flows(through=shards):
            """Waits for more to be published than could be without confirms, and delivered."""
            for name in "published_total", "delivered_total":
                _wait_for_rise(process, address, through, name, _WINDOW * len(shards))

        flows()
        yield flows
        flows()
        process.send_signal(signal.SIGINT)
        report(process, FAULTS)


def _wait_for_rise(process, address, shards, name, amount):
    lowest = {}

    def has_risen():
        assert process.poll() is None, process.communicate()
        rise = 0
        for shard in shards:
            if (now := address.metric(shard, name)) is not None:
                lowest[shard] = min(now, lowest.get(shard, now))
                rise += now - lowest[shard]
        return rise > amount

    eventually(f"{name} to rise", has_risen)
