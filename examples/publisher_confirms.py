"""Confirms tell a publisher that the broker has a message, or that no queue took it."""

from uuid import uuid4

import pika
from common import connect
from pika.exceptions import UnroutableError

ORDERS = 100
PERSISTENT = pika.BasicProperties(delivery_mode=pika.DeliveryMode.Persistent)


def main() -> None:
    queue = f"orders-{uuid4()}"
    with connect() as connection:
        channel = connection.channel()
        channel.queue_declare(queue, durable=True)
        channel.confirm_delivery()

        # Each call now waits for its confirm. For a persistent message in a durable queue,
        # Leveret sends that only once the message is synced to disk.
        for number in range(ORDERS):
            channel.basic_publish("", queue, f"order {number}".encode(), PERSISTENT, mandatory=True)
        stored = channel.queue_delete(queue).method.message_count
        print(f"{stored} orders were confirmed and stored")
        assert stored == ORDERS

        # Without `mandatory`, a message that reaches no queue is confirmed and dropped.
        try:
            channel.basic_publish("", queue, b"too late", PERSISTENT, mandatory=True)
        except UnroutableError as error:
            print(f"{error.messages[0].body!r} came back")
        else:
            raise AssertionError("the queue is gone, so the message should have come back")


if __name__ == "__main__":
    main()
