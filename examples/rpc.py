"""Requests and replies, paired by correlation id and sent back through direct reply-to."""

import pika
from common import PATIENCE_SECONDS, connect, private_queue, receive
from pika.adapters.blocking_connection import BlockingChannel
from pika.spec import Basic

# Not a real queue: the broker passes what is sent to it straight to the requesting channel.
REPLY_TO = "amq.rabbitmq.reply-to"


def serve_one(server: BlockingChannel, queue: str) -> None:
    """Answer a request with its text in capitals."""
    request = receive(server, queue)
    assert isinstance(request.properties.reply_to, str)
    properties = pika.BasicProperties(correlation_id=request.properties.correlation_id)
    server.basic_publish("", request.properties.reply_to, request.text.upper().encode(), properties)
    server.basic_ack(request.tag)


def main() -> None:
    requests = {"first": "hare", "second": "leveret"}
    replies: dict[str, str] = {}

    def on_reply(
        _channel: BlockingChannel,
        _method: Basic.Deliver,
        properties: pika.BasicProperties,
        body: bytes,
    ) -> None:
        replies[str(properties.correlation_id)] = body.decode()

    with connect() as back_end, connect() as front_end:
        server, client = back_end.channel(), front_end.channel()
        queue = private_queue(server)

        # The reply consumer must start before the first request, and on the same channel.
        client.basic_consume(REPLY_TO, on_reply, auto_ack=True)
        for request_id, word in requests.items():
            properties = pika.BasicProperties(reply_to=REPLY_TO, correlation_id=request_id)
            client.basic_publish("", queue, word.encode(), properties)

        for _ in requests:
            serve_one(server, queue)

        while len(replies) < len(requests):
            front_end.process_data_events(time_limit=PATIENCE_SECONDS)
        print(f"the replies are {replies}")
        assert replies == {"first": "HARE", "second": "LEVERET"}


if __name__ == "__main__":
    main()
