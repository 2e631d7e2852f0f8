"""Workers share the jobs in a durable queue, and a job outlives the worker that held it."""

from uuid import uuid4

import pika
from common import connect, receive
from pika.adapters.blocking_connection import BlockingChannel

PERSISTENT = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)


def hire(connection: pika.BlockingConnection) -> BlockingChannel:
    """Open a channel that is given one job at a time, so that no job waits behind a slow one."""
    worker = connection.channel()
    worker.basic_qos(prefetch_count=1)
    return worker


def main() -> None:
    queue = f"jobs-{uuid4()}"
    with connect() as office, connect() as field:
        manager = office.channel()
        manager.queue_declare(queue, durable=True)
        for name in ["dig", "sow", "water"]:
            manager.basic_publish("", queue, name.encode(), PERSISTENT)

        slow, quick = hire(field), hire(field)
        assert receive(slow, queue).text == "dig"
        for name in ["sow", "water"]:
            job = receive(quick, queue)
            quick.basic_ack(job.tag)
            print(f"the quick worker did {job.text!r}")
            assert job.text == name

        # The slow worker never acked, so the broker hands its job to somebody else.
        slow.close()
        job = receive(quick, queue)
        quick.basic_ack(job.tag)
        print(f"the quick worker took over {job.text!r}")
        assert (job.text, job.redelivered) == ("dig", True)

        quick.close()
        assert manager.queue_delete(queue).method.message_count == 0


if __name__ == "__main__":
    main()
