//! `x-selector`: on a consumer it takes some messages and leaves the rest, and on a queue it lets
//! only some in.

use super::kit::*;

fn selective(broker: &Endpoint, credit: u16, selector: &str) -> Client {
    let mut client = broker.connect();
    client.start_consumer(credit, consume_with("picker", "jobs", [("x-selector", text(selector))]));
    client
}

/// A message whose colour is the first letter of its body.
fn coloured(body: &str) -> Message {
    to_queue("jobs", body).persistent().header("colour", text(&body[..1]))
}

#[test]
fn consumer_takes_its_own_from_the_middle_and_the_rest_keep_their_order() {
    for kind in ["classic", "quorum"] {
        on_leveret(|broker| {
            let mut client = broker.connect();
            client.call(typed_queue(kind, "jobs", []));
            client.publish_confirmed(["r1", "b1", "r2", "b2"].map(coloured));

            let mut blue = selective(broker, 10, "colour = 'b'");
            client.publish_confirmed(["r3", "b3"].map(coloured));

            assert_eq!(blue.deliveries(3), ["b1", "b2", "b3"]);
            assert_eq!(client.drain("jobs"), ["r1", "r2", "r3"]);
        });
    }
}

#[test]
fn message_that_comes_back_is_found_by_a_consumer_that_had_passed_it() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(durable_queue("jobs"));
        client.publish_confirmed(["r1", "b1", "b2"].map(coloured));
        let mut first = selective(broker, 1, "colour = 'b'");
        assert!(!first.delivery().redelivered);
        let mut second = selective(broker, 10, "colour = 'b'");
        assert_eq!(second.deliveries(1), ["b2"]);

        first.close();

        let again = second.delivery();
        assert_eq!((again.text(), again.redelivered), ("b1", true));
        assert!(!client.fetch("jobs").redelivered);
    });
}

#[test]
fn consumer_that_finds_nothing_in_a_backlog_holds_up_no_other() {
    with_each_backlog(|broker, count| {
        let mut client = broker.connect();
        client.call(durable_queue("jobs"));
        client.publish_confirmed(
            numbered("jobs", 0..count).map(|(n, it)| it.header("n", long(n as i64))),
        );
        let mut idle = broker.connect();
        let arguments = [("x-selector", text("n < 0")), ("x-priority", 9.into())];
        idle.start_consumer(10, consume_with("idle", "jobs", arguments));

        let mut last = selective(broker, 10, &format!("n = {}", count - 1));

        assert_eq!(number_of(&last.delivery().body), count - 1);
        assert!(client.numbers("jobs").into_iter().eq(0..count - 1));
    });
}

#[test]
fn what_was_taken_from_the_middle_stays_gone_after_a_crash() {
    with_each_backlog(|broker, count| {
        let mut client = broker.connect();
        client.call(durable_queue("jobs"));
        client.publish_confirmed(
            numbered("jobs", 0..count).map(|(n, it)| it.header("odd", n % 2 == 1)),
        );
        let mut odd = selective(broker, 5, "odd");
        for number in (1..count).step_by(2) {
            let delivery = odd.delivery();
            assert_eq!(number_of(&delivery.body), number);
            odd.send(ack(delivery.delivery_tag));
        }
        odd.close();

        assert!(crash(broker).numbers("jobs").into_iter().eq((0..count).step_by(2)));
    });
}

#[test]
fn priority_and_expiry_apply_to_what_is_selected() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(queue_with("jobs", [("x-max-priority", 5.into())]));
        let stale = coloured("b stale").priority(5).expiration(1);
        client.publish_confirmed([
            coloured("b low"),
            coloured("r"),
            stale,
            coloured("b high").priority(3),
        ]);
        sleep(10);

        assert_eq!(selective(broker, 10, "colour = 'b'").deliveries(2), ["b high", "b low"]);
    });
}

#[test]
fn group_is_with_one_selective_consumer_at_a_time_and_in_order() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(queue_with("jobs", [("x-message-groups", true.into())]));
        let member = |body: &str| coloured(body).header("x-group-id", text(&body[1..2]));
        client.publish_confirmed(["ra1", "ba2", "ba3", "bz1"].map(member));
        let mut red = selective(broker, 10, "colour = 'r'");
        let held = red.delivery();

        let mut blue = selective(broker, 10, "colour = 'b'");
        assert_eq!(blue.deliveries(1), ["bz1"]);
        blue.assert_held_back("jobs", 2);
        red.send(ack(held.delivery_tag));

        assert_eq!(blue.deliveries(2), ["ba2", "ba3"]);
    });
}

#[test]
fn reader_of_a_stream_can_select() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(typed_queue("stream", "jobs", []));
        client.publish_confirmed(["r1", "b1", "r2", "b2"].map(coloured));

        let arguments = [("x-selector", text("colour = 'b'")), ("x-stream-offset", text("first"))];
        client.start_consumer(10, consume_with("reader", "jobs", arguments));

        assert_eq!(client.deliveries(2), ["b1", "b2"]);
    });
}

#[test]
fn queue_with_a_selector_takes_only_what_matches() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(queue_with("jobs", [("x-selector", text("colour <> 'r'"))]));

        client.publish_confirmed(["r1", "b1", "g1"].map(coloured));

        assert_eq!(client.drain("jobs"), ["b1", "g1"]);
    });
}

#[test]
fn bad_selector_is_refused_with_its_position() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(durable_queue("jobs"));
        let bad = || [("x-selector", text("colour = AND"))];

        client.assert_refused_for("x-selector", queue_with("other", bad()));
        client.assert_refused_for("x-selector", consume_with("picker", "jobs", bad()));

        assert!(client.inbox.reason.ends_with("expected a value at position 10 of the selector"));
    });
}
