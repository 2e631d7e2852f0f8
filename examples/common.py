"""What the examples share: finding the broker, and waiting for messages."""

import os
import sys
from dataclasses import dataclass

import pika
from pika.adapters.blocking_connection import BlockingChannel

DEFAULT_URL = "amqp://guest:guest@127.0.0.1:5672/%2F"
PATIENCE_SECONDS = 30


@dataclass(frozen=True)
class Delivery:
    """A message as a consumer receives it."""

    text: str
    tag: int
    redelivered: bool
    properties: pika.BasicProperties


def connect() -> pika.BlockingConnection:
    """Connect to the broker named by the first argument or by AMQP_URL."""
    url = sys.argv[1] if len(sys.argv) > 1 else os.environ.get("AMQP_URL", DEFAULT_URL)
    return pika.BlockingConnection(pika.URLParameters(url))


def private_queue(channel: BlockingChannel) -> str:
    """Declare a queue that the broker names, and deletes when the connection ends."""
    return str(channel.queue_declare("", exclusive=True).method.queue)


def receive(channel: BlockingChannel, queue: str) -> Delivery:
    """Wait for a message and leave it unacked. The first call starts the channel's consumer."""
    method, properties, body = next(channel.consume(queue, inactivity_timeout=PATIENCE_SECONDS))
    if method is None or method.delivery_tag is None or properties is None or body is None:
        raise TimeoutError(f"nothing arrived from {queue}")
    return Delivery(body.decode(), method.delivery_tag, method.redelivered, properties)


def drain(channel: BlockingChannel, queue: str) -> list[str]:
    """Take every message that the queue holds now."""
    texts = []
    while (body := channel.basic_get(queue, auto_ack=True)[2]) is not None:
        texts.append(body.decode())
    return texts
