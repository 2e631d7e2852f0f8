//! `x-queue-type=quorum` on one node, and the delivery counts that it brings.

use super::kit::*;

const COUNT: &str = "x-delivery-count";

fn quorum<'a>(with: impl IntoIterator<Item = Argument<'a>>) -> queue::Declare {
    typed_queue("quorum", "jobs", with)
}

fn limit(deliveries: i32) -> [Argument<'static>; 1] {
    [("x-delivery-limit", deliveries.into())]
}

/// Requeues the next `times` deliveries.
fn fail(client: &mut Client, times: usize) {
    for _ in 0..times {
        let tag = client.delivery().delivery_tag;
        client.send(requeue(tag));
    }
}

#[test]
fn every_way_back_to_the_queue_raises_the_delivery_count() {
    let ways: [fn(&mut Client, u64); 4] = [
        |client, tag| client.send(requeue(tag)),
        |client, tag| client.send(nack(tag, true)),
        |client, _| _ = client.call(basic::Recover { requeue: true }),
        |client, _| {
            client.close_channel();
            client.open_channel(1);
        },
    ];
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(quorum([]));
        client.put("jobs", &["a"]);
        client.start_consumer(1, consume_as("first", "jobs"));
        let first = client.delivery();
        assert_eq!((first.header(COUNT), first.redelivered), (None, false));
        client.call(cancel("first"));

        let mut tag = first.delivery_tag;
        for (count, give_back) in (1..).zip(ways) {
            give_back(&mut client, tag);
            let again = client.await_message("jobs");
            assert_eq!((again.header(COUNT), again.redelivered), (Some(long(count)), true));
            tag = again.delivery_tag;
        }
    });
}

#[test]
fn classic_queue_shows_no_delivery_count() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a"]);
        let mut client = broker.connect();
        client.call(consume("jobs"));
        fail(&mut client, 1);
        assert_eq!(client.delivery().header(COUNT), None);
    });
}

#[test]
fn limit_allows_that_many_redeliveries_and_is_twenty_by_default() {
    for (given, deliveries) in [(Some(0), 1), (Some(2), 3), (None, 21)] {
        on_any_broker(|broker| {
            let mut client = broker.connect();
            client.declare_with_morgue(quorum(given.into_iter().flat_map(limit)));
            client.put("jobs", &["poison"]);
            client.call(consume("jobs"));

            fail(&mut client, deliveries);

            assert_eq!(client.await_message(MORGUE).deaths(), ["jobs delivery_limit 1"]);
            client.assert_held_back("jobs", 0);
        });
    }
}

#[test]
fn limit_of_minus_one_is_no_limit() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(quorum(limit(-1)));
        client.put("jobs", &["poison"]);
        client.call(consume("jobs"));
        fail(&mut client, 30);
        assert_eq!(client.delivery().header(COUNT), Some(long(30)));
    });
}

#[test]
fn message_that_takes_its_consumers_down_runs_into_the_limit() {
    on_any_broker(|broker| {
        broker.connect().call(quorum(limit(1)));
        broker.connect().put("jobs", &["poison", "good"]);

        let seen = [(); 3].map(|()| {
            let mut worker = broker.connect();
            worker.start_consumer(1, consume("jobs"));
            let body = worker.delivery().text().to_owned();
            drop(worker);
            let mut client = broker.connect();
            eventually("it is gone", || client.call(passive_queue("jobs")).consumer_count == 0);
            body
        });

        assert_eq!(seen, ["poison", "poison", "good"]);
    });
}

#[test]
fn count_starts_afresh_in_the_next_queue() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(typed_queue("quorum", "next", limit(1)));
        client.call(quorum(limit(1).into_iter().chain(dead_letters_to("next"))));
        client.put("jobs", &["poison"]);
        client.call(consume("jobs"));
        client.call(consume("next"));

        fail(&mut client, 3);

        let letter = client.delivery();
        assert_eq!((letter.routing_key.as_str(), letter.header(COUNT)), ("next", Some(long(1))));
    });
}

#[test]
fn priorities_above_four_are_served_two_to_one() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(quorum([]));
        let jobs = [("n1", 0), ("n2", 4), ("n3", 2), ("h1", 5), ("h2", 9), ("h3", 5), ("h4", 200)];
        client.publish_confirmed(jobs.map(|(body, rank)| to_queue("jobs", body).priority(rank)));

        assert_eq!(client.drain("jobs"), ["h1", "h2", "n1", "h3", "h4", "n2", "n3"]);
    });
}

#[test]
fn reject_publish_refuses_at_the_limit_or_just_after() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(quorum([("x-max-length", 2.into()), ("x-overflow", text("reject-publish"))]));
        client.put("jobs", &["a", "b"]);

        eventually("it refuses", || !client.is_accepted(to_queue("jobs", "c")));

        assert_eq!(client.drain("jobs")[..2], ["a", "b"]);
        eventually("it accepts again", || client.is_accepted(to_queue("jobs", "d")));
    });
}

#[test]
fn arguments_for_clusters_and_for_safe_dead_letters_are_accepted() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(quorum([
            ("x-quorum-initial-group-size", 3.into()),
            ("x-queue-leader-locator", text("balanced")),
            ("x-dead-letter-strategy", text("at-least-once")),
            ("x-overflow", text("reject-publish")),
            ("x-max-in-memory-length", 0.into()),
        ]));
        client.put("jobs", &["a"]);
        client.discard_next("jobs");
        assert_eq!(client.await_message(MORGUE).deaths(), ["jobs rejected 1"]);
    });
}

#[test]
fn global_prefetch_applies() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(quorum([]));
        client.call(basic::Qos { prefetch_count: 2, global: true });
        client.call(consume("jobs"));
        client.call(consume("jobs"));

        client.put("jobs", &["a", "b", "c"]);

        client.deliveries(2);
        client.assert_held_back("jobs", 1);
    });
}

#[test]
fn exclusive_consumers_and_conditional_deletes_work() {
    let if_unused = || queue::Delete { if_unused: true, ..delete_queue("jobs") };
    let if_empty = || queue::Delete { if_empty: true, ..delete_queue("jobs") };
    on_leveret(|broker| {
        let (mut client, mut owner) = (broker.connect(), broker.connect());
        client.call(quorum([]));
        owner.start_consumer(1, basic::Consume { exclusive: true, ..consume("jobs") });
        client.put("jobs", &["a", "b"]);

        assert_eq!(client.refusal(consume("jobs")), Closed::Channel(403));
        assert_eq!(client.refusal(if_unused()), Closed::Channel(406));
        assert_eq!(client.refusal(if_empty()), Closed::Channel(406));

        owner.close();
        client.await_ready("jobs", 2);
        client.call(purge("jobs"));
        client.call(queue::Delete { if_empty: true, ..if_unused() });
    });
}

#[test]
fn classic_queue_takes_a_delivery_limit_but_has_none_by_default() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(queue_with("jobs", limit(2)));
        client.put("jobs", &["poison"]);
        client.call(consume("jobs"));
        fail(&mut client, 3);

        client.call(consume(MORGUE));
        fail(&mut client, 30);

        assert_eq!(client.delivery().deaths(), ["jobs delivery_limit 1"]);
    });
}

#[test]
fn quorum_queue_takes_strict_priorities() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(quorum([("x-max-priority", 9.into())]));
        let jobs = [("e", 0), ("d", 1), ("b", 8), ("c", 8), ("a", 9)];
        client.publish_confirmed(jobs.map(|(body, rank)| to_queue("jobs", body).priority(rank)));
        assert_eq!(client.drain("jobs"), ["a", "b", "c", "d", "e"]);
    });
}

#[test]
fn messages_survive_kills_even_if_not_marked_persistent() {
    with_each_backlog(|broker, count| {
        let mut client = broker.connect();
        client.call(quorum([]));
        client.publish_confirmed((0..count).map(|it| to_queue("jobs", numbered_body(it, KIB))));

        let mut client = crash(broker);

        client.call(quorum([]));
        assert!(client.numbers("jobs").into_iter().eq(0..count));
    });
}

#[test]
fn delivery_count_survives_kills() {
    with_each_backlog(|broker, count| {
        let mut client = broker.connect();
        client.declare_with_morgue(quorum(limit(3)));
        client.publish_confirmed(numbered("jobs", 0..count).map(|(_, job)| job));
        for _ in 0..3 {
            let tag = client.fetch("jobs").delivery_tag;
            client.send(requeue(tag));
        }
        // Its confirm shows that the log is synced past the requeues.
        client.put("jobs", &["last"]);

        let mut client = crash(broker);

        let poison = client.fetch("jobs");
        assert_eq!((number_of(&poison.body), poison.header(COUNT)), (0, Some(long(3))));
        client.send(requeue(poison.delivery_tag));
        assert_eq!(client.await_message(MORGUE).deaths(), ["jobs delivery_limit 1"]);
    });
}
