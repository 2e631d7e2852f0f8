"""Takes real Celery workers through their features against the broker at AMQP_URL."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import tasks
from celery import Celery
from celery.result import AsyncResult

PATIENCE_SECONDS = 60
HOUR = 3600


def eventually(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)


def result(task: AsyncResult) -> Any:  # noqa: ANN401
    return task.get(timeout=PATIENCE_SECONDS)


def ask(app: Celery, command: str, **arguments: object) -> Any:  # noqa: ANN401
    """Send a remote command, and return the only worker's reply."""
    replies = app.control.broadcast(
        command, arguments=arguments, reply=True, limit=1, timeout=PATIENCE_SECONDS
    )
    return replies[0][f"worker@{app.main}"]


def counts(app: Celery) -> tuple[int, int]:
    """Return how many messages are ready in the task queue, and how many consumers it has."""
    with app.connection() as connection:
        _, ready, consumers = connection.default_channel.queue_declare(app.main, passive=True)
    return ready, consumers


def tasks_return_results_and_errors(app: Celery) -> None:
    sums = [app.send_task("add", (number, 1)) for number in range(20)]
    assert [result(task) for task in sums] == list(range(1, 21))
    error = app.send_task("divide", (1, 0)).get(timeout=PATIENCE_SECONDS, propagate=False)
    assert isinstance(error, ZeroDivisionError), error


def failed_task_is_retried(app: Celery) -> None:
    assert result(app.send_task("flaky", (2, 1))) == 2


def task_of_a_lost_process_is_redelivered(app: Celery) -> None:
    assert result(app.send_task("fatal")) == "survived"


def remote_control_reaches_the_worker(app: Celery) -> None:
    assert ask(app, "ping") == {"ok": "pong"}
    assert [queue["name"] for queue in ask(app, "active_queues")] == [app.main]
    assert "ok" in ask(app, "rate_limit", task_name="divide", rate_limit="100/s")


def events_reach_a_monitor(app: Celery) -> None:
    heard: list[object] = []
    with app.connection() as connection:
        receiver = app.events.Receiver(connection, handlers={"worker-heartbeat": heard.append})
        receiver.capture(limit=1, timeout=PATIENCE_SECONDS, wakeup=True)
    assert heard


def urgent_tasks_run_first(app: Celery) -> None:
    ask(app, "cancel_consumer", queue=app.main)
    eventually("the worker pauses", lambda: counts(app) == (0, 0))
    sent = {priority: app.send_task("clock", priority=priority) for priority in (1, 9, 0, 5)}

    ask(app, "add_consumer", queue=app.main)

    ran_at = {priority: result(task) for priority, task in sent.items()}
    assert sorted(ran_at, key=ran_at.__getitem__) == [9, 5, 1, 0], ran_at


def worker_that_holds_eta_tasks_keeps_taking_work(app: Celery) -> str | None:
    # The worker raises its prefetch by one for each task that it holds. Recent releases do so per
    # consumer on RabbitMQ too, which applies that only to consumers that start later.
    with app.connection() as connection:
        product = connection.connection.server_properties["product"]
        if product == "RabbitMQ" and connection.qos_semantics_matches_spec:
            return "RabbitMQ keeps a running consumer's prefetch"

    for _ in range(3):
        app.send_task("clock", countdown=HOUR)

    assert result(app.send_task("add", (1, 2))) == 3
    assert len(ask(app, "scheduled")) == 3
    return None


def countdown_is_spent_in_the_broker(app: Celery) -> None:
    delayed = app.send_task("waited_in", countdown=3)
    assert result(app.send_task("add", (1, 2))) == 3
    assert result(delayed) == ["celery_delayed_0", "celery_delayed_1"]


@contextmanager
def running_worker(kind: str) -> Iterator[Celery]:
    """Start a worker on a new queue, and yield its application. It must then stop when told to."""
    queue = f"celery-{kind}-{uuid.uuid4().hex[:8]}"
    app = tasks.application(kind, queue)
    with tempfile.NamedTemporaryFile("r") as log, open(log.name, "a") as output:
        command = [sys.executable, "-B", tasks.__file__, kind, queue]
        worker = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)

        def logged() -> str:
            log.seek(0)
            return log.read()

        try:
            eventually("the worker starts", lambda: " ready." in logged() or worker.poll())
            assert worker.poll() is None, "the worker could not start"
            yield app
            app.control.shutdown()
            assert worker.wait(PATIENCE_SECONDS) == 0
            # A worker reconnects after an error from the broker, which would hide it.
            assert logged().count("Connected to amqp") == 1, "the worker lost its connection"
        except BaseException:
            print(f"--- the worker's log\n{logged()}", file=sys.stderr)
            raise
        finally:
            with suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()

    with app.connection() as connection:
        connection.default_channel.queue_delete(queue)
        for suffix in ("", ".pidbox", ".events"):
            connection.default_channel.exchange_delete(queue + suffix)
        connection.default_channel.exchange_delete(f"reply.{queue}.pidbox")


Story = Callable[[Celery], str | None]
COMMON: list[Story] = [
    tasks_return_results_and_errors,
    failed_task_is_retried,
    task_of_a_lost_process_is_redelivered,
    remote_control_reaches_the_worker,
]
STORIES: dict[str, list[Story]] = {
    "classic": [
        *COMMON,
        events_reach_a_monitor,
        urgent_tasks_run_first,
        worker_that_holds_eta_tasks_keeps_taking_work,
    ],
    "quorum": [*COMMON, countdown_is_spent_in_the_broker],
}


def main() -> None:
    for kind, stories in STORIES.items():
        with running_worker(kind) as app:
            for story in stories:
                name = f"{kind}: {story.__name__.replace('_', ' ')}"
                excuse = story(app)
                print(f"skipped {name} ({excuse})" if excuse else f"ok {name}", flush=True)


if __name__ == "__main__":
    main()
