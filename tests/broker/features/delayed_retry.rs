//! `x-delayed-retry-*`: a requeued message waits, longer after each failure.
//!
//! As in RabbitMQ 4.3, `basic.reject` is a failure and `basic.nack` a mere return.

use super::kit::*;

fn retrying<'a>(
    when: &str,
    min: i32,
    with: impl IntoIterator<Item = Argument<'a>>,
) -> queue::Declare {
    let retry = [("x-delayed-retry-type", text(when)), ("x-delayed-retry-min", min.into())];
    queue_with("jobs", with.into_iter().chain(retry))
}

fn at_most(milliseconds: i32) -> Argument<'static> {
    ("x-delayed-retry-max", milliseconds.into())
}

/// Rejects the only message once for each of `delays`, and checks that it stays away that long.
#[track_caller]
fn assert_delays(client: &mut Client, delays: &[u64]) {
    client.put("jobs", &["a"]);
    client.call(consume("jobs"));
    let mut delivery = client.delivery();
    for &delay in delays {
        let start = Instant::now();
        client.send(requeue(delivery.delivery_tag));
        delivery = client.delivery();
        assert_not_before(start, delay);
        assert!(delivery.redelivered);
    }
}

#[test]
fn delay_grows_by_the_minimum_with_each_failure() {
    for kind in ["classic", "quorum"] {
        on_leveret(|broker| {
            let mut client = broker.connect();
            client.call(retrying("all", 50, [at_most(HOUR), ("x-queue-type", text(kind))]));
            assert_delays(&mut client, &[50, 100, 150]);
        });
    }
}

#[test]
fn delay_stops_at_the_maximum_which_is_the_minimum_unless_given() {
    // Delays that kept growing would add up to 80 seconds, which is beyond `PATIENCE`.
    const FAILURES: usize = 400;
    for maximum in [None, Some(at_most(2))] {
        on_leveret(|broker| {
            let mut client = broker.connect();
            client.call(retrying("all", 1, maximum.clone()));
            let start = Instant::now();
            assert_delays(&mut client, &[1; FAILURES]);
            assert!(start.elapsed() < PATIENCE);
        });
    }
}

#[test]
fn type_says_whether_failures_or_returns_wait() {
    for (when, at_once) in [
        ("all", &[][..]),
        ("failed", &["nacked (again)"]),
        ("returned", &["rejected (again)"]),
        ("disabled", &["rejected (again)", "nacked (again)"]),
    ] {
        on_leveret(|broker| {
            let mut client = broker.connect();
            client.call(retrying(when, HOUR, []));
            client.put("jobs", &["rejected", "nacked"]);
            let [first, second] = [(); 2].map(|()| client.fetch("jobs").delivery_tag);

            client.send(requeue(first));
            client.send(nack(second, true));

            assert_eq!(client.drain("jobs"), at_once, "with {when}");
        });
    }
}

#[test]
fn lost_connection_is_a_failure() {
    on_leveret(|broker| {
        let (mut client, mut worker) = (broker.connect(), broker.connect());
        client.call(retrying("failed", 150, []));
        client.put("jobs", &["a"]);
        worker.fetch("jobs");
        client.call(consume("jobs"));

        let start = Instant::now();
        drop(worker);

        assert!(client.delivery().redelivered);
        assert_not_before(start, 150);
    });
}

#[test]
fn waiting_message_holds_no_credit_is_not_ready_and_lets_others_pass() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(retrying("all", HOUR, []));
        client.put("jobs", &["a", "b"]);
        client.start_consumer(1, consume("jobs"));
        assert_eq!(client.deliveries(1), ["a"]);

        client.send(requeue(1));

        assert_eq!(client.deliveries(1), ["b"]);
        client.assert_held_back("jobs", 0);
    });
}

#[test]
fn message_that_is_due_goes_before_the_backlog() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(retrying("all", 50, []));
        client.put("jobs", &["a", "b"]);
        let tag = client.fetch("jobs").delivery_tag;

        client.send(requeue(tag));

        client.await_ready("jobs", 2);
        assert_eq!(client.drain("jobs"), ["a (again)", "b"]);
    });
}

#[test]
fn last_failure_and_outright_rejection_make_dead_letters_without_waiting() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(retrying("all", HOUR, [("x-delivery-limit", 0.into())]));
        client.put("jobs", &["a", "b"]);
        let [first, second] = [(); 2].map(|()| client.fetch("jobs").delivery_tag);

        client.send(requeue(first));
        assert_eq!(client.await_message(MORGUE).deaths(), ["jobs delivery_limit 1"]);
        client.send(discard(second));
        assert_eq!(client.await_message(MORGUE).deaths(), ["jobs rejected 1"]);
    });
}

#[test]
fn waiting_message_takes_room_until_it_is_purged() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        let limit = [("x-max-length", 1.into()), ("x-overflow", text("reject-publish"))];
        client.call(retrying("all", HOUR, limit));
        client.put("jobs", &["a"]);
        let tag = client.fetch("jobs").delivery_tag;
        client.send(requeue(tag));

        assert!(!client.is_accepted(to_queue("jobs", "b")));
        client.call(purge("jobs"));
        assert!(client.is_accepted(to_queue("jobs", "c")));
    });
}

#[test]
fn type_without_a_minimum_or_a_maximum_below_it_gets_406() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        let no_minimum = queue_with("jobs", [("x-delayed-retry-type", text("all"))]);
        client.assert_refused_for("x-delayed-retry-min", no_minimum);
        client.assert_refused_for("x-delayed-retry-max", retrying("all", 100, [at_most(99)]));
    });
}

#[test]
fn messages_wait_out_their_delay_across_kills() {
    with_each_backlog(|broker, count| {
        let mut client = broker.connect();
        client.call(retrying("all", 2000, []));
        client.publish_confirmed(numbered("jobs", 0..count).map(|(_, job)| job));
        let start = Instant::now();
        client.call(consume_as("worker", "jobs"));
        (0..count).for_each(|_| drop(client.delivery()));
        client.call(cancel("worker"));
        for tag in 1..=count {
            if tag % 2 == 0 { client.send(ack(tag)) } else { client.send(requeue(tag)) }
        }
        client.close();

        let mut client = crash(broker);

        client.call(consume_no_ack("jobs"));
        for number in (0..count).step_by(2) {
            let delivery = client.delivery();
            assert_not_before(start, 2000);
            assert_eq!((number_of(&delivery.body), delivery.redelivered), (number, true));
        }
        client.assert_held_back("jobs", 0);
    });
}
