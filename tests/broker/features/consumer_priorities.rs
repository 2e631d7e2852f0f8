//! Consumers with `x-priority`.

use super::kit::*;

fn ranked(tag: &str, priority: i32) -> basic::Consume {
    consume_with(tag, "jobs", [("x-priority", priority.into())])
}

#[test]
fn highest_priority_takes_everything_while_it_has_credit() {
    on_either_type(|broker, kind| {
        let mut client = broker.connect();
        client.call(typed_queue(kind, "jobs", []));
        client.start_consumer(10, ranked("low", 1));
        client.start_consumer(10, ranked("high", 2));

        client.put("jobs", &["a", "b", "c"]);

        assert_eq!(client.shares(3), ["high a", "high b", "high c"]);
    });
}

#[test]
fn lower_priorities_get_the_overflow_and_the_default_is_zero() {
    on_either_type(|broker, kind| {
        let mut client = broker.connect();
        client.call(typed_queue(kind, "jobs", []));
        client.start_consumer(1, ranked("negative", -1));
        client.start_consumer(1, consume_as("default", "jobs"));
        client.start_consumer(1, ranked("positive", 1));

        client.put("jobs", &["a", "b", "c"]);

        assert_eq!(client.shares(3), ["default b", "negative c", "positive a"]);
    });
}

#[test]
fn ack_puts_the_higher_priority_first_again() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(durable_queue("jobs"));
        client.start_consumer(10, ranked("low", 0));
        client.start_consumer(1, ranked("high", 1));
        client.put("jobs", &["a", "b"]);
        assert_eq!(client.shares(2), ["high a", "low b"]);

        client.send(ack_through(2));
        client.put("jobs", &["c"]);

        assert_eq!(client.shares(1), ["high c"]);
    });
}

#[test]
fn equals_take_turns_and_the_next_priority_follows_when_they_leave() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(durable_queue("jobs"));
        for (tag, priority) in [("left", 5), ("low", 1), ("right", 5)] {
            client.call(ranked(tag, priority));
        }
        client.put("jobs", &["x"; 4]);
        assert_eq!(client.shares(4), ["left x", "left x", "right x", "right x"]);

        client.call(cancel("left"));
        client.call(cancel("right"));
        client.put("jobs", &["y"]);

        assert_eq!(client.shares(1), ["low y"]);
    });
}

#[test]
fn priority_that_is_not_an_integer_gets_406() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(durable_queue("jobs"));
        let consume = consume_with("", "jobs", [("x-priority", text("high"))]);
        client.assert_refused_for("x-priority", consume);
    });
}
