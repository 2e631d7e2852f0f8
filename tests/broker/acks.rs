//! Settling deliveries, and what comes back when they are not settled.

use crate::support::*;

/// A client that holds `a` to `d` from the queue `jobs` as tags 1 to 4, while `e` is still ready.
fn holding_four(broker: &Endpoint) -> Client {
    broker.fill("jobs", ["a", "b", "c", "d", "e"]);
    let mut client = broker.connect();
    for _ in 0..4 {
        client.fetch("jobs");
    }
    client
}

/// Closes the client's channel and returns what `jobs` holds once `count` messages are ready.
#[track_caller]
fn left_after_closing(mut client: Client, count: u32) -> Vec<String> {
    client.close_channel();
    client.open_channel(2);
    eventually("the unacked are back", || client.ready("jobs") >= count);
    client.drain("jobs")
}

#[test]
fn ack_and_discard_settle_one_delivery_each() {
    on_any_broker(|broker| {
        let mut client = holding_four(broker);
        client.send(ack(2));
        client.send(discard(4));
        assert_eq!(left_after_closing(client, 3), ["a (again)", "c (again)", "e"]);
    });
}

#[test]
fn multiple_ack_settles_everything_up_to_its_tag() {
    on_any_broker(|broker| {
        let mut client = holding_four(broker);
        client.send(ack(2));
        client.send(ack_through(3));
        assert_eq!(left_after_closing(client, 2), ["d (again)", "e"]);
    });
}

#[test]
fn tag_zero_with_multiple_means_all() {
    on_any_broker(|broker| {
        let mut client = holding_four(broker);
        client.send(ack_through(0));
        assert_eq!(left_after_closing(client, 1), ["e"]);
    });
}

#[test]
fn nack_discards_or_requeues_many() {
    on_any_broker(|broker| {
        let mut client = holding_four(broker);
        client.send(basic::Nack { delivery_tag: 2, multiple: true, requeue: false });
        client.send(basic::Nack { delivery_tag: 4, multiple: true, requeue: true });
        assert_eq!(client.drain("jobs"), ["c (again)", "d (again)", "e"]);
    });
}

#[test]
fn requeue_restores_the_original_order() {
    on_any_broker(|broker| {
        let mut client = holding_four(broker);
        for tag in [3, 1, 4] {
            client.send(requeue(tag));
        }
        assert_eq!(client.drain("jobs"), ["a (again)", "c (again)", "d (again)", "e"]);
    });
}

#[test]
fn recover_requeues_all_that_the_channel_holds() {
    on_any_broker(|broker| {
        let mut client = holding_four(broker);
        client.send(ack_through(2));
        client.call(basic::Recover { requeue: true });
        assert_eq!(client.drain("jobs"), ["c (again)", "d (again)", "e"]);
    });
}

#[test]
fn recover_without_requeue_gets_540() {
    on_any_broker(|broker| {
        let recover = basic::Recover { requeue: false };
        assert_eq!(broker.connect().refusal(recover), Closed::Connection(540));
    });
}

#[test]
fn unknown_tag_gets_406() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        assert_eq!(client.refusal(ack(7)), Closed::Channel(406));
        assert_eq!(client.inbox.reason, "PRECONDITION_FAILED - unknown delivery tag 7");
        assert_eq!(client.refusal(ack(0)), Closed::Channel(406));
        assert_eq!(client.refusal(ack_through(7)), Closed::Channel(406));
        assert_eq!(client.refusal(requeue(7)), Closed::Channel(406));
    });
}

#[test]
fn settled_tag_gets_406_even_with_multiple() {
    on_any_broker(|broker| {
        let mut client = holding_four(broker);
        client.send(ack(4));

        assert_eq!(client.refusal(ack_through(4)), Closed::Channel(406));

        assert_eq!(left_after_closing(client, 4), ["a (again)", "b (again)", "c (again)", "e"]);
    });
}

#[test]
fn no_ack_delivery_is_gone_and_cannot_be_acked() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a"]);
        let mut client = broker.connect();
        client.call(consume_no_ack("jobs"));
        let tag = client.delivery().delivery_tag;

        assert_eq!(client.refusal(ack(tag)), Closed::Channel(406));

        assert_eq!(client.drain("jobs"), NOTHING);
    });
}

#[test]
fn settling_after_the_queue_was_deleted_is_harmless() {
    on_any_broker(|broker| {
        let mut client = holding_four(broker);
        broker.connect().call(delete_queue("jobs"));

        client.send(ack(1));
        client.send(requeue(2));

        assert!(client.has_exchange("amq.direct"));
    });
}

#[test]
fn lost_connections_deliveries_go_to_another_consumer() {
    on_any_broker(|broker| {
        let crashing = holding_four(broker);
        let mut survivor = broker.connect();
        survivor.call(consume("jobs"));
        assert_eq!(survivor.deliveries(1), ["e"]);

        drop(crashing);

        for body in ["a", "b", "c", "d"] {
            let delivery = survivor.delivery();
            assert_eq!((delivery.text(), delivery.redelivered), (body, true));
        }
    });
}

#[test]
fn requeue_frees_the_consumers_prefetch() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a", "b"]);
        let mut client = broker.connect();
        client.call(prefetch(1));
        client.call(consume("jobs"));
        let first = client.delivery();

        client.send(requeue(first.delivery_tag));

        let second = client.delivery();
        assert_eq!((second.text(), second.delivery_tag, second.redelivered), ("a", 2, true));
    });
}

#[test]
fn redelivered_belongs_to_one_queues_copy() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.subscribe("amq.fanout", "", "touched");
        client.subscribe("amq.fanout", "", "untouched");
        client.publish(to("amq.fanout", "", "news"));

        let tag = client.fetch("touched").delivery_tag;
        client.send(requeue(tag));

        assert_eq!(client.drain("touched"), ["news (again)"]);
        assert_eq!(client.drain("untouched"), ["news"]);
    });
}
