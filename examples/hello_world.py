"""One message through one queue."""

from common import connect, private_queue, receive


def main() -> None:
    with connect() as sender, connect() as receiver:
        inbox = receiver.channel()
        queue = private_queue(inbox)

        # The nameless default exchange delivers to the queue that the routing key names.
        sender.channel().basic_publish("", routing_key=queue, body=b"Hello, hare!")

        message = receive(inbox, queue)
        inbox.basic_ack(message.tag)
        print(f"received {message.text!r}")
        assert message.text == "Hello, hare!"


if __name__ == "__main__":
    main()
