//! Direct reply-to: replies that reach a requester without a queue.

use crate::support::*;

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

fn replies() -> basic::Consume {
    basic::Consume { no_ack: true, ..consume_as("replies", REPLY_TO) }
}

fn request() -> Message {
    to_queue("requests", "ping").with(|properties| properties.with_reply_to(REPLY_TO.into()))
}

/// Sends a request and returns the address that its server is told to reply to.
fn reply_address(requester: &mut Client) -> String {
    requester.call(transient_queue("requests"));
    requester.call(replies());
    requester.publish(request());
    requester.fetch("requests").properties().reply_to().clone().unwrap().into()
}

#[test]
fn each_reply_reaches_its_own_requester() {
    on_any_broker(|broker| {
        let mut requesters = [(); 4].map(|()| broker.connect());
        let addresses = requesters.each_mut().map(reply_address);
        let mut server = broker.connect();

        server.publish_confirmed(addresses.iter().map(|to| to_queue(to, to).mandatory()));

        assert!(server.inbox.returns.is_empty());
        for (requester, address) in requesters.iter_mut().zip(addresses) {
            assert!(address.starts_with("amq.rabbitmq.reply-to."), "{address}");
            let reply = requester.delivery();
            assert_eq!((reply.consumer_tag.as_str(), reply.text()), ("replies", &*address));
        }
    });
}

#[test]
fn declaring_an_address_tells_whether_its_requester_is_there() {
    on_any_broker(|broker| {
        let (mut requester, mut server) = (broker.connect(), broker.connect());
        let address = reply_address(&mut requester);

        let counts = server.call(transient_queue(&address));
        assert_eq!((counts.message_count, counts.consumer_count), (0, 1));

        requester.call(cancel("replies"));
        assert_eq!(server.refusal(transient_queue(&address)), Closed::Channel(404));
    });
}

#[test]
fn mandatory_reply_to_a_bogus_address_is_returned() {
    on_any_broker(|broker| {
        let mut server = broker.connect();
        server.publish(to_queue("amq.rabbitmq.reply-to.bogus", "pong").mandatory());
        assert_eq!(server.returned().reply_code, 312);
    });
}

#[test]
fn reply_consumer_must_be_no_ack_alone_and_on_the_publishing_channel() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        assert_eq!(client.refusal(consume(REPLY_TO)), Closed::Channel(406));

        client.call(replies());
        assert_eq!(client.refusal(consume_no_ack(REPLY_TO)), Closed::Channel(406));

        client.call(replies());
        assert_eq!(client.open_channel(2).publish_refusal(request()), Closed::Channel(406));
    });
}
