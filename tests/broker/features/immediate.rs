//! The `immediate` flag: to a consumer now, or back to the publisher.

use super::kit::*;

/// Publishes with `immediate`, and says whether the message stayed. A return precedes its confirm.
fn is_taken(client: &mut Client, message: Message) -> bool {
    client.publish_confirmed([message.immediate()]);
    let Some(back) = client.inbox.returns.pop_front() else { return true };
    assert_eq!((back.reply_code, back.reply_text.as_str()), (313, "NO_CONSUMERS"));
    assert!(client.inbox.returns.is_empty(), "it was returned twice");
    false
}

#[test]
fn returned_message_is_whole_and_is_neither_queued_nor_a_dead_letter() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(durable_queue("jobs"));
        client.call(bind("amq.direct", "key", "jobs"));

        client.publish(to("amq.direct", "key", "a").persistent().id("one").immediate());

        let back = client.returned();
        assert_eq!((back.exchange.as_str(), back.routing_key.as_str()), ("amq.direct", "key"));
        assert_eq!((back.text(), back.properties().message_id()), ("a", &Some("one".into())));
        assert_eq!([client.ready("jobs"), client.ready(MORGUE)], [0, 0]);
    });
}

#[test]
fn consumer_without_credit_is_not_ready() {
    on_leveret(|broker| {
        for kind in ["classic", "quorum"] {
            let mut client = broker.connect();
            client.call(typed_queue(kind, kind, []));
            client.start_consumer(1, consume(kind));

            assert!(is_taken(&mut client, to_queue(kind, "a")));
            assert!(!is_taken(&mut client, to_queue(kind, "b")));
            assert_eq!(client.deliveries(1), ["a"]);
            client.send(ack(1));
            assert!(is_taken(&mut client, to_queue(kind, "c")));
            assert_eq!(client.deliveries(1), ["c"]);
        }
    });
}

#[test]
fn standby_consumer_is_not_ready() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(queue_with("jobs", [("x-single-active-consumer", true.into())]));
        client.start_consumer(1, consume("jobs"));
        client.start_consumer(1, consume("jobs"));
        client.put("jobs", &["a"]);
        assert!(!is_taken(&mut client, to_queue("jobs", "b")));
    });
}

#[test]
fn one_ready_queue_is_enough_and_the_others_keep_no_copy() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        let queues = ["a", "b", "c", "d"];
        queues.iter().for_each(|queue| client.subscribe("amq.fanout", "", queue));
        assert!(!is_taken(&mut client, to("amq.fanout", "", "unwanted")));

        client.call(consume("c"));
        assert!(is_taken(&mut client, to("amq.fanout", "", "wanted")));

        assert_eq!(client.deliveries(1), ["wanted"]);
        assert_eq!(queues.map(|queue| client.ready(queue)), [0; 4]);
    });
}

#[test]
fn unroutable_message_has_no_consumers_or_if_mandatory_no_route() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        assert!(!is_taken(&mut client, to_queue("nowhere", "a")));

        client.publish_confirmed([to_queue("nowhere", "b").mandatory().immediate()]);

        assert_eq!(client.returned().reply_code, 312);
        assert!(client.inbox.returns.is_empty());
    });
}

#[test]
fn message_once_taken_is_requeued_and_kept_like_any_other() {
    on_leveret_with(SMALL_LOG, |broker| {
        let mut client = broker.connect();
        client.call(durable_queue("jobs"));
        assert!(!is_taken(&mut client, to_queue("jobs", "returned").persistent()));
        client.call(consume("jobs"));
        assert!(is_taken(&mut client, to_queue("jobs", "taken").persistent()));
        client.delivery();
        client.close();

        assert_eq!(crash(broker).drain("jobs"), ["taken (again)"]);
    });
}
