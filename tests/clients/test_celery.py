"""Real Celery workers, on other shards than their callers."""

import contextlib
import os
import sys

import pytest

import celery_app
from harness import DEADLINE, spawn, wait_for


@pytest.fixture
def start_worker():
    workers = []

    def start(hostname, urls, queue_type, queue="tasks"):
        command = [sys.executable, celery_app.__file__, "worker", "--pool=threads", "--task-events"]
        settings = {"BROKER": ";".join(urls), "QUEUE_TYPE": queue_type, "QUEUE": queue}
        command += ["--concurrency=2", f"--hostname={hostname}"]
        workers.append(spawn(command, env=os.environ | settings))

    yield start
    for worker in workers:
        worker.kill()
        worker.wait()


def wait_for_workers(app, *hostnames):
    def answering():
        return {name for reply in app.control.ping(limit=len(hostnames)) for name in reply}

    wait_for("the workers", lambda: answering() == set(hostnames))


def test_tasks_retries_broadcast_and_events(urls, start_worker, tmp_path):
    start_worker("one@test", [urls[1]], "classic")
    start_worker("two@test", [urls[2]], "classic")
    with celery_app.create(urls[0], "classic") as app, app.connection() as connection:
        wait_for_workers(app, "one@test", "two@test")
        events = []
        receiver = app.events.Receiver(connection, handlers={"*": events.append})
        with receiver.consumer_context(wakeup=False) as (listening, _, _):
            sums = [app.send_task("add", (number, 1)) for number in range(20)]
            assert [result.get(DEADLINE) for result in sums] == list(range(1, 21))
            flaky = app.send_task("flaky")
            assert flaky.get(DEADLINE) == 2

            def has_heard_all():
                with contextlib.suppress(TimeoutError):
                    listening.drain_events(timeout=0.1)
                kinds = [event["type"] for event in events if event.get("uuid") == flaky.id]
                return kinds.count("task-retried") == 2 and "task-succeeded" in kinds

            wait_for("the task's events", has_heard_all)

        app.tasks["sign"].apply_async([str(tmp_path)], queue="everyone")
        wait_for("both workers", lambda: sorted(os.listdir(tmp_path)) == ["one@test", "two@test"])


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_countdown_tasks_hold_up_no_other(urls, start_worker, name, queue_type):
    """From a classic queue the worker takes them at once, and raises its prefetch of 8 for each."""
    start_worker(f"{name}@test", [urls[1]], queue_type, name)
    with celery_app.create(urls[0], queue_type, name) as app:
        assert app.send_task("add", (0, 0)).get(DEADLINE) == 0
        distant = [app.send_task("add", (0, 0), countdown=3600) for _ in range(30)]
        soon = [app.send_task("add", (number, 1), countdown=1) for number in range(20)]
        assert app.send_task("add", (2, 2)).get(DEADLINE) == 4
        assert [result.get(DEADLINE) for result in soon] == list(range(1, 21))
        # Each retry is published with the `x-death` of the delays before it.
        assert app.send_task("flaky").get(DEADLINE) == 2
        assert not any(result.ready() for result in distant)


def test_a_worker_survives_the_loss_of_its_shard(start_cluster, start_worker, tmp_path):
    """The lost shard is also the home of the task queue, which the worker declared."""
    cluster = start_cluster({"shards": 3}, flags=["--no-restart"])
    start_worker("one@test", cluster.urls[1:], "quorum")
    with celery_app.create(cluster.urls[0], "quorum") as app:
        wait_for_workers(app, "one@test")
        running = app.send_task("linger", [str(gate := tmp_path / "gate")])
        wait_for("the task to start", gate.exists)

        cluster.kill(1)
        sums = [app.send_task("add", (number, 1)) for number in range(10)]
        gate.write_text("finished")
        assert [result.get(DEADLINE) for result in sums] == list(range(1, 11))
        assert running.get(DEADLINE) == "finished"
        # With a quorum queue, a countdown goes through Celery's 28 levels of dead-letter exchanges.
        assert app.send_task("flaky").get(DEADLINE) == 2
        wait_for_workers(app, "one@test")
