"""A topic exchange matches dotted keys: `*` stands for one word and `#` for any number."""

from uuid import uuid4

from common import connect, drain, private_queue

READINGS = ["barn.heat", "barn.loft.heat", "field.heat", "field.rain", "barn"]
MATCHES = {
    "barn.#": ["barn.heat", "barn.loft.heat", "barn"],
    "*.heat": ["barn.heat", "field.heat"],
    "field.rain": ["field.rain"],
}


def main() -> None:
    exchange = f"sensors-{uuid4()}"
    with connect() as connection:
        channel = connection.channel()
        channel.exchange_declare(exchange, "topic", auto_delete=True)
        queues = {pattern: private_queue(channel) for pattern in MATCHES}
        for pattern, queue in queues.items():
            channel.queue_bind(queue, exchange, routing_key=pattern)

        for key in READINGS:
            channel.basic_publish(exchange, routing_key=key, body=key.encode())

        for pattern, queue in queues.items():
            matched = drain(channel, queue)
            print(f"{pattern} matched {matched}")
            assert matched == MATCHES[pattern]


if __name__ == "__main__":
    main()
