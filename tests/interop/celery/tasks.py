"""A small Celery application. Run as a script, it is the worker: tasks.py KIND QUEUE."""

import os
import sys
import time

from celery import Celery, Task, shared_task
from kombu import Exchange, Queue

DEFAULT_URL = "amqp://guest:guest@127.0.0.1:5672/%2F"
QUEUE_ARGUMENTS: dict[str, dict[str, object]] = {
    "classic": {"x-max-priority": 9},
    "quorum": {"x-queue-type": "quorum"},
}


def application(kind: str, queue: str) -> Celery:
    """Configure an application that shares no queue and no control exchange with any other."""
    app = Celery(queue, broker=os.environ.get("AMQP_URL", DEFAULT_URL), backend="rpc://")
    # Native delays do not work through a direct exchange.
    exchange = Exchange(queue, type="topic" if kind == "quorum" else "direct")
    app.conf.update(
        task_queues=[Queue(queue, exchange, queue, queue_arguments=QUEUE_ARGUMENTS[kind])],
        task_default_queue=queue,
        task_acks_late=True,
        task_reject_on_worker_lost=True,
        worker_prefetch_multiplier=1,
        control_exchange=queue,
        event_exchange=f"{queue}.events",
        broker_transport_options={"confirm_publish": True},
    )
    return app


@shared_task(name="add")
def add(left: int, right: int) -> int:
    return left + right


@shared_task(name="divide")
def divide(left: int, right: int) -> float:
    return left / right


@shared_task(name="clock")
def clock() -> float:
    return time.time()


@shared_task(name="flaky", bind=True)
def flaky(task: Task, failures: int, countdown: float) -> int:
    """Fail that many times, and return the number of retries."""
    if task.request.retries < failures:
        raise task.retry(countdown=countdown)
    return int(task.request.retries)


@shared_task(name="fatal", bind=True)
def fatal(task: Task) -> str:
    """Take the pool's process down, unless the broker says that this is a redelivery."""
    if not task.request.delivery_info["redelivered"]:
        os._exit(1)
    return "survived"


@shared_task(name="waited_in", bind=True)
def waited_in(task: Task) -> list[str]:
    """Return the queues that this task's message expired from, the latest first."""
    return [death["queue"] for death in task.request.get("x-death", [])]


if __name__ == "__main__":
    kind, queue = sys.argv[1:]
    options = ["--concurrency=1", "--loglevel=INFO", f"--hostname=worker@{queue}"]
    application(kind, queue).worker_main(["worker", *options])
