//! Queues with `x-single-active-consumer`.

use super::kit::*;

fn single(kind: &str) -> queue::Declare {
    typed_queue(kind, "jobs", [("x-single-active-consumer", true.into())])
}

fn ranked(tag: &str, priority: i32) -> basic::Consume {
    consume_with(tag, "jobs", [("x-priority", priority.into())])
}

#[test]
fn standby_gets_nothing_even_when_the_active_consumer_is_full() {
    on_either_type(|broker, kind| {
        let mut client = broker.connect();
        client.call(single(kind));
        client.start_consumer(2, consume_as("active", "jobs"));
        client.start_consumer(2, consume_as("standby", "jobs"));

        client.put("jobs", &["a", "b", "c"]);

        assert_eq!(client.shares(2), ["active a", "active b"]);
        client.assert_held_back("jobs", 1);
    });
}

#[test]
fn oldest_standby_takes_over_after_a_cancel() {
    on_either_type(|broker, kind| {
        let mut client = broker.connect();
        client.call(single(kind));
        for tag in ["first", "second", "third", "fourth"] {
            client.call(consume_as(tag, "jobs"));
        }

        client.call(cancel("second"));
        client.call(cancel("first"));
        client.put("jobs", &["a", "b"]);

        assert_eq!(client.shares(2), ["third a", "third b"]);
    });
}

#[test]
fn successor_starts_with_what_a_lost_consumer_held() {
    on_either_type(|broker, kind| {
        let (mut active, mut standby) = (broker.connect(), broker.connect());
        active.call(single(kind));
        active.start_consumer(2, consume("jobs"));
        standby.call(consume("jobs"));
        standby.put("jobs", &["a", "b", "c"]);
        assert_eq!(active.deliveries(2), ["a", "b"]);

        drop(active);

        assert_eq!(standby.deliveries(3), ["a", "b", "c"]);
    });
}

#[test]
fn successor_does_not_wait_for_a_cancelled_consumers_acks() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(single("classic"));
        client.start_consumer(1, consume_as("first", "jobs"));
        client.start_consumer(1, consume_as("second", "jobs"));
        client.put("jobs", &["a", "b"]);
        assert_eq!(client.shares(1), ["first a"]);

        client.call(cancel("first"));

        assert_eq!(client.shares(1), ["second b"]);
    });
}

#[test]
fn classic_queue_counts_its_standbys_allows_get_and_ignores_priorities() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(single("classic"));
        client.start_consumer(1, ranked("low", 0));
        client.start_consumer(1, ranked("high", 9));

        client.put("jobs", &["a", "b"]);

        assert_eq!(client.shares(1), ["low a"]);
        assert_eq!(client.call(passive_queue("jobs")).consumer_count, 2);
        assert_eq!(client.fetch("jobs").text(), "b");
    });
}

#[test]
fn quorum_queue_counts_one_consumer_and_refuses_get() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(single("quorum"));
        client.call(consume("jobs"));
        client.call(consume("jobs"));

        assert_eq!(client.call(passive_queue("jobs")).consumer_count, 1);
        assert_eq!(client.refusal(get("jobs")), Closed::Channel(405));
    });
}

#[test]
fn quorum_queue_hands_over_to_a_higher_priority_once_all_is_acked() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(single("quorum"));
        client.start_consumer(10, ranked("low", 0));
        client.put("jobs", &["a"]);
        assert_eq!(client.shares(1), ["low a"]);

        client.start_consumer(10, ranked("high", 9));
        client.put("jobs", &["b"]);
        client.assert_held_back("jobs", 1);
        client.send(ack(1));

        assert_eq!(client.shares(1), ["high b"]);
    });
}

#[test]
fn exclusive_consumer_gets_403() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(single("classic"));
        let exclusive = basic::Consume { exclusive: true, ..consume("jobs") };
        assert_eq!(client.refusal(exclusive), Closed::Channel(403));
    });
}

#[test]
fn queue_still_has_one_active_consumer_after_kills() {
    on_leveret_with(SMALL_LOG, |broker| {
        broker.connect().call(single("classic"));

        let mut client = crash(broker);

        client.call(consume_as("active", "jobs"));
        client.call(consume_as("standby", "jobs"));
        client.put("jobs", &["a", "b"]);
        assert_eq!(client.shares(2), ["active a", "active b"]);
    });
}
