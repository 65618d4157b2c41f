"""The Celery application of test_celery.py, for both the worker and the caller."""

import os
import sys
import time
from pathlib import Path

from celery import Celery
from kombu import Exchange, Queue
from kombu.common import Broadcast


def create(broker, queue_type, queue="tasks"):
    app = Celery("tests", broker=broker, backend="rpc://", set_as_current=False)
    # Celery delays a quorum queue's tasks in the broker, but not those of a direct exchange.
    exchange = Exchange(queue, "topic" if queue_type == "quorum" else "direct")
    tasks = Queue(queue, exchange, queue, queue_arguments={"x-queue-type": queue_type})
    app.conf.update(
        broker_transport_options={"confirm_publish": True},
        task_acks_late=True,
        task_default_queue=queue,
        task_queues=[tasks, Broadcast("everyone")],
    )

    @app.task(name="add", shared=False)
    def add(x, y):
        return x + y

    @app.task(name="flaky", bind=True, shared=False)
    def flaky(task):
        if task.request.retries < 2:
            raise task.retry(countdown=1)
        return task.request.retries

    @app.task(name="sign", bind=True, ignore_result=True, shared=False)
    def sign(task, directory):
        (Path(directory) / task.request.hostname).touch()

    @app.task(name="linger", shared=False)
    def linger(path):
        """Makes the file, and lasts until someone writes in it."""
        Path(path).touch()
        while not (text := Path(path).read_text()):
            time.sleep(0.05)
        return text

    return app


if __name__ == "__main__":
    settings = (os.environ[name] for name in ("BROKER", "QUEUE_TYPE", "QUEUE"))
    create(*settings).worker_main(sys.argv[1:])
