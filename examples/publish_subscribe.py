"""A fanout exchange gives every subscriber its own copy of each message."""

from uuid import uuid4

from common import connect, private_queue, receive


def main() -> None:
    exchange = f"weather-{uuid4()}"
    with connect() as station, connect() as farm, connect() as harbour:
        publisher = station.channel()
        # An auto-delete exchange goes when its last subscriber does.
        publisher.exchange_declare(exchange, "fanout", auto_delete=True)

        subscribers = []
        for connection in [farm, harbour]:
            channel = connection.channel()
            queue = private_queue(channel)
            channel.queue_bind(queue, exchange)
            subscribers.append((channel, queue))

        forecasts = ["frost", "thaw"]
        for forecast in forecasts:
            publisher.basic_publish(exchange, routing_key="", body=forecast.encode())

        for channel, queue in subscribers:
            heard = [receive(channel, queue).text for _ in forecasts]
            print(f"{queue} heard {heard}")
            assert heard == forecasts


if __name__ == "__main__":
    main()
