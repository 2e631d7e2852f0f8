"""A direct exchange delivers to the queues that are bound with the message's exact key."""

from uuid import uuid4

from common import connect, drain, private_queue


def main() -> None:
    exchange = f"harvest-{uuid4()}"
    with connect() as connection:
        channel = connection.channel()
        channel.exchange_declare(exchange, "direct", auto_delete=True)
        press, market = private_queue(channel), private_queue(channel)
        channel.queue_bind(press, exchange, routing_key="apple")
        channel.queue_bind(market, exchange, routing_key="apple")
        channel.queue_bind(market, exchange, routing_key="pear")

        # Nothing is bound with "nettle", so that message is dropped.
        for crop in ["apple", "nettle", "pear"]:
            channel.basic_publish(exchange, routing_key=crop, body=crop.encode())

        pressed, sold = drain(channel, press), drain(channel, market)
        print(f"the press got {pressed} and the market {sold}")
        assert (pressed, sold) == (["apple"], ["apple", "pear"])


if __name__ == "__main__":
    main()
