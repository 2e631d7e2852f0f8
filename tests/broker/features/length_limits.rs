//! `x-max-length`, `x-max-length-bytes`, and what `x-overflow` does at either.

use super::kit::*;

fn limited(length: i32, overflow: &str) -> queue::Declare {
    queue_with("jobs", [("x-max-length", length.into()), ("x-overflow", text(overflow))])
}

#[test]
fn oldest_messages_make_room_by_default() {
    on_either_type(|broker, kind| {
        let mut client = broker.connect();
        client.declare_with_morgue(typed_queue(kind, "jobs", [("x-max-length", 2.into())]));

        client.put("jobs", &["a", "b", "c", "d"]);

        assert_eq!(client.drain("jobs"), ["c", "d"]);
        client.await_ready(MORGUE, 2);
        assert_eq!(client.fetch(MORGUE).deaths(), ["jobs maxlen 1"]);
        assert_eq!(client.drain(MORGUE), ["b"]);
    });
}

#[test]
fn byte_limit_counts_bodies_only() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(queue_with("jobs", [("x-max-length-bytes", 6.into())]));
        let padded = |body| to_queue("jobs", body).header("padding", text(&"x".repeat(100)));

        client.publish_confirmed(["aa", "bb", "cc"].map(padded));
        assert_eq!(client.ready("jobs"), 3);
        client.put("jobs", &["ddd"]);

        assert_eq!(client.drain("jobs"), ["cc", "ddd"]);
    });
}

#[test]
fn message_over_the_byte_limit_empties_the_queue_and_goes_too() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(queue_with("jobs", [("x-max-length-bytes", 4.into())]));
        client.put("jobs", &["a", "too long"]);
        assert_eq!(client.drain("jobs"), NOTHING);
    });
}

#[test]
fn whichever_limit_is_reached_first_applies() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(queue_with(
            "jobs",
            [("x-max-length", 2.into()), ("x-max-length-bytes", 6.into())],
        ));

        client.put("jobs", &["a", "b", "c"]);
        assert_eq!(client.drain("jobs"), ["b", "c"]);
        client.put("jobs", &["dddd", "eeee"]);
        assert_eq!(client.drain("jobs"), ["eeee"]);
    });
}

#[test]
fn limit_of_zero_passes_messages_only_to_a_consumer_with_credit() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(limited(0, "drop-head"));
        client.put("jobs", &["no consumer"]);
        client.start_consumer(1, consume("jobs"));

        client.put("jobs", &["taken", "no credit"]);

        assert_eq!(client.deliveries(1), ["taken"]);
        client.assert_held_back("jobs", 0);
    });
}

#[test]
fn unacked_message_takes_no_room_until_it_is_requeued() {
    for (overflow, left) in
        [("drop-head", &["b", "c"][..]), ("reject-publish", &["a (again)", "b", "c"])]
    {
        on_any_broker(|broker| {
            let mut client = broker.connect();
            client.call(limited(2, overflow));
            client.put("jobs", &["a"]);
            let tag = client.fetch("jobs").delivery_tag;
            client.put("jobs", &["b", "c"]);
            assert_eq!(client.ready("jobs"), 2);

            client.send(requeue(tag));

            assert_eq!(client.drain("jobs"), left);
        });
    }
}

#[test]
fn reject_publish_nacks_until_there_is_room_again() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(limited(2, "reject-publish"));
        client.put("jobs", &["a", "b"]);

        assert!(!client.is_accepted(to_queue("jobs", "refused").mandatory()));
        client.fetch("jobs");
        assert!(client.is_accepted(to_queue("jobs", "c")));

        assert_eq!(client.drain("jobs"), ["b", "c"]);
        assert_eq!(client.drain(MORGUE), NOTHING);
        assert!(client.inbox.returns.is_empty(), "a refused message was still routed");
    });
}

#[test]
fn reject_publish_refuses_only_what_would_not_fit() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        let limit = [("x-max-length-bytes", 4.into()), ("x-overflow", text("reject-publish"))];
        client.call(queue_with("jobs", limit));

        let accepted =
            ["aaa", "bb", "c", "d"].map(|body| client.is_accepted(to_queue("jobs", body)));

        assert_eq!(accepted, [true, false, true, false]);
    });
}

#[test]
fn reject_publish_drops_silently_without_confirms() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(limited(1, "reject-publish"));
        ["a", "b"].into_iter().for_each(|body| client.publish(to_queue("jobs", body)));
        assert_eq!(client.drain("jobs"), ["a"]);
    });
}

#[test]
fn one_full_queue_earns_a_nack_though_the_others_keep_their_copy() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(limited(0, "reject-publish"));
        client.call(bind("amq.fanout", "", "jobs"));
        client.subscribe("amq.fanout", "", "roomy");

        assert!(!client.is_accepted(to("amq.fanout", "", "a").persistent()));

        assert_eq!(client.drain("roomy"), ["a"]);
    });
}

#[test]
fn reject_publish_dlx_nacks_and_makes_a_dead_letter_of_the_newcomer() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(limited(1, "reject-publish-dlx"));
        client.put("jobs", &["a"]);

        assert!(!client.is_accepted(to_queue("jobs", "b")));

        let letter = client.await_message(MORGUE);
        assert_eq!((letter.text(), letter.deaths()), ("b", vec!["jobs maxlen 1".into()]));
        assert_eq!(client.drain("jobs"), ["a"]);
    });
}

#[test]
fn commit_into_a_full_queue_gets_406() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(limited(0, "reject-publish"));
        client.call(tx::Select {});
        client.publish(to_queue("jobs", "a"));
        assert_eq!(client.refusal(tx::Commit {}), Closed::Channel(406));
    });
}

#[test]
fn commit_that_does_not_fit_does_nothing_at_all() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(limited(2, "reject-publish"));
        client.call(durable_queue("roomy"));
        broker.fill("source", ["input"]);
        client.call(tx::Select {});
        let tag = client.fetch("source").delivery_tag;
        client.send(ack(tag));
        for queue in ["roomy", "jobs", "jobs", "jobs"] {
            client.publish(to_queue(queue, "output").persistent());
        }

        assert_eq!(client.refusal(tx::Commit {}), Closed::Channel(406));

        assert_eq!([client.ready("roomy"), client.ready("jobs")], [0, 0]);
        assert_eq!(client.await_message("source").text(), "input");
    });
}

#[test]
fn dropped_heads_stay_dropped_and_bytes_stay_counted_across_kills() {
    with_each_backlog(|broker, count| {
        let mut client = broker.connect();
        let half = long((count as usize / 2 * KIB) as i64);
        client.declare_with_morgue(queue_with("jobs", [("x-max-length-bytes", half)]));
        client.publish_confirmed(numbered("jobs", 0..count).map(|(_, job)| job));

        let mut client = crash(broker);
        client.publish_confirmed(numbered("jobs", count..count + 3).map(|(_, job)| job));

        assert!(client.numbers("jobs").into_iter().eq(count / 2 + 3..count + 3));
        client.await_ready(MORGUE, count / 2 + 3);
        assert!(client.numbers(MORGUE).into_iter().eq(0..count / 2 + 3));
    });
}

#[test]
fn full_queue_is_still_full_after_kills() {
    with_each_backlog(|broker, count| {
        let mut client = broker.connect();
        client.call(limited(count as i32, "reject-publish"));
        client.publish_confirmed(numbered("jobs", 0..count).map(|(_, job)| job));
        assert!(!client.is_accepted(to_queue("jobs", "refused").persistent()));

        let mut client = crash(broker);

        assert!(!client.is_accepted(to_queue("jobs", "refused again")));
        assert!(client.numbers("jobs").into_iter().eq(0..count));
        assert!(client.is_accepted(to_queue("jobs", "welcome")));
    });
}
