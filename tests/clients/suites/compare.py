"""Fails if a test of a client's suite passes on RabbitMQ and not on topicmesh. See run.sh.

RabbitMQ's results are kept, in DIR/reports, until they are deleted.
"""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from balancer import balancing

import rabbitmq
from harness import Cluster

# With its own tracebacks, pytest can crash on a failure under Python 3.11, and skip the rest.
PYTEST = [sys.executable, "-mpytest", "-q", "--tb=native", "--timeout=120", "--junitxml={report}"]
# RabbitMQ 4.2 refuses this amqplib's default frame size.
MOCHA = "URL=amqp://localhost?frameMax=8192 node_modules/.bin/mocha --ui=tdd --exit --timeout=10000"
SUITES = {
    # The file left out runs rabbitmqctl in a container.
    "aio_pika": [*PYTEST, "-pno_docker", "tests", "--ignore=tests/test_robust_recovery.py"],
    "aiormq": [*PYTEST, "-pno_docker", "tests"],
    "amqp": [*PYTEST, "t/integration/test_rmq.py"],
    "kombu": [*PYTEST, "t/integration/test_py_amqp.py"],
    "amqplib": ["sh", "-c", MOCHA + " -R xunit test/connect.js test/*_api.js >'{report}'"],
}
# As aiormq configures its own broker.
MAX_MESSAGE_BYTES = 128 << 20


@contextlib.contextmanager
def run_rabbitmq(certs):
    with rabbitmq.running(
        "listeners.ssl.1 = 127.0.0.1:5670",
        f"ssl_options.certfile = {certs}/server.pem",
        f"ssl_options.keyfile = {certs}/server.key",
        f"max_message_size = {MAX_MESSAGE_BYTES}",
    ) as url:
        yield [url], ["amqps://127.0.0.1:5670"]


@contextlib.contextmanager
def run_topicmesh(certs):
    spec = {"shards": 3, "limits": {"maxMessageSize": f"{MAX_MESSAGE_BYTES >> 20}Mi"}}
    with tempfile.TemporaryDirectory() as directory:
        shutil.copy(certs / "server.pem", f"{directory}/tls.crt")
        shutil.copy(certs / "server.key", f"{directory}/tls.key")
        with Cluster(directory, spec, flags=["--client-tls-dir", directory]) as cluster:
            yield cluster.urls, [shard["amqps"] for shard in cluster.state()["shards"]]
        assert "panicked at" not in cluster.log(), cluster.log()


def run(directory, broker, reports):
    with (
        broker(directory / "aiormq/tests/certs") as (plain, secure),
        balancing(5672, plain),
        balancing(5671, secure),
    ):
        for suite, report in reports.items():
            print(f"writing {report}", flush=True)
            report.unlink(missing_ok=True)
            command = [word.format(report=report) for word in SUITES[suite]]
            with report.with_suffix(".log").open("w") as log:
                subprocess.run(command, cwd=directory / suite, stdout=log, stderr=log)


def outcomes(report):
    """Whether each test passed."""
    return {
        f"{case.get('classname')} {case.get('name')}": not any(
            child.tag in ("failure", "error", "skipped") for child in case
        )
        for case in ElementTree.parse(report).iter("testcase")
    }


def main(directory, suites):
    (directory / "reports").mkdir(exist_ok=True)
    theirs, ours = (
        {suite: directory / f"reports/{suite}-{broker}.xml" for suite in suites}
        for broker in ("rabbitmq", "topicmesh")
    )
    if missing := {suite: report for suite, report in theirs.items() if not report.exists()}:
        run(directory, run_rabbitmq, missing)
    run(directory, run_topicmesh, ours)

    faults = []
    for suite in suites:
        expected, seen = outcomes(theirs[suite]), outcomes(ours[suite])
        passes = sum(expected.values()), sum(seen.values())
        print(f"{suite}: of {len(expected)}, RabbitMQ passes {passes[0]} and topicmesh {passes[1]}")
        required = {test for test, passed in expected.items() if passed}
        faults += [f"{suite}: {test}" for test in sorted(required) if not seen.get(test)]
        if not passes[0]:
            faults.append(f"{suite} did not run")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(SUITES))
