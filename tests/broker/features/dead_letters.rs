//! Where rejected and expired messages go, and what their headers say about it.

use std::time::{SystemTime, UNIX_EPOCH};

use super::kit::*;

fn dead_exchange(name: &str) -> Argument<'static> {
    ("x-dead-letter-exchange", text(name))
}

/// A queue whose messages expire at once into `next`.
fn relay(name: &str, next: &str) -> queue::Declare {
    queue_with(name, dead_letters_to(next).into_iter().chain([("x-message-ttl", 1.into())]))
}

fn narrow_morgue() -> queue::Declare {
    queue_with(MORGUE, [("x-max-length", 2.into()), ("x-overflow", text("reject-publish"))])
}

/// The queue, reason and exchange in the `x-first-death-*` or `x-last-death-*` headers.
fn summary<M>(letter: &Content<M>, which: &str) -> [AMQPValue; 3] {
    let field = |name| letter.header(&format!("x-{which}-death-{name}")).expect("it is summed up");
    ["queue", "reason", "exchange"].map(field)
}

/// The only table in `x-death`, less its time, which must be about now.
fn only_death<M>(letter: &Content<M>) -> FieldTable {
    let [death] = &letter.death_tables()[..] else { panic!("died as {:?}", letter.deaths()) };
    let mut fields = death.inner().clone();
    let time = fields.remove("time").and_then(|time| time.as_timestamp()).expect("type T");
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    assert!(now.abs_diff(time) < 600, "{time} is not in seconds since 1970");
    fields.into()
}

#[test]
fn rejected_message_says_exactly_how_it_died() {
    on_either_type(|broker, kind| {
        let mut client = broker.connect();
        client.call(typed_queue(kind, "jobs", [dead_exchange("amq.fanout")]));
        client.call(bind("amq.direct", "urgent", "jobs"));
        client.subscribe("amq.fanout", "", MORGUE);
        client.publish(to("amq.direct", "urgent", "a"));

        client.discard_next("jobs");

        let letter = client.await_message(MORGUE);
        assert_eq!(
            (letter.exchange.as_str(), letter.routing_key.as_str()),
            ("amq.fanout", "urgent")
        );
        assert_eq!((letter.text(), letter.redelivered), ("a", false));
        let death = table([
            ("count", long(1)),
            ("reason", text("rejected")),
            ("queue", text("jobs")),
            ("exchange", text("amq.direct")),
            ("routing-keys", texts(&["urgent"])),
        ]);
        assert_eq!(only_death(&letter), death);
        for which in ["first", "last"] {
            assert_eq!(summary(&letter, which), ["jobs", "rejected", "amq.direct"].map(text));
        }
        assert_eq!(client.drain("jobs"), NOTHING);
    });
}

#[test]
fn dead_letter_keeps_its_properties_but_for_the_expiration() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(durable_queue("jobs"));
        let job = to_queue("jobs", "a").persistent().priority(3).id("one").expiration(HOUR);
        client.publish(job.header("colour", text("red")));

        client.discard_next("jobs");

        let letter = client.await_message(MORGUE);
        let headers = letter.properties().headers().clone().unwrap();
        assert_eq!(headers.inner().len(), 8, "its own, x-death and six that sum up: {headers:?}");
        let kept = BasicProperties::default().with_delivery_mode(2).with_priority(3);
        assert_eq!(letter.properties(), kept.with_message_id("one".into()).with_headers(headers));
        assert_eq!(letter.header("colour"), Some(text("red")));
        assert_eq!(only_death(&letter).inner()["original-expiration"], text("3600000"));
    });
}

#[test]
fn queues_ttl_is_no_original_expiration() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(relay("jobs", MORGUE));
        client.publish(to_queue("jobs", "a"));
        assert!(!only_death(&client.await_message(MORGUE)).contains_key("original-expiration"));
    });
}

#[test]
fn multiple_nack_sends_dead_letters_in_order() {
    on_either_type(|broker, kind| {
        let mut client = broker.connect();
        client.declare_with_morgue(typed_queue(kind, "jobs", []));
        client.put("jobs", &["a", "acked", "b", "c", "held"]);
        client.call(consume("jobs"));
        client.deliveries(5);

        client.send(ack(2));
        client.send(basic::Nack { multiple: true, ..nack(4, false) });

        client.await_ready(MORGUE, 3);
        assert_eq!(client.drain(MORGUE), ["a", "b", "c"]);
    });
}

#[test]
fn requeue_purge_and_delete_make_no_dead_letters() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(durable_queue("jobs"));
        client.put("jobs", &["requeued", "purged"]);
        let tag = client.fetch("jobs").delivery_tag;
        client.send(requeue(tag));
        client.call(purge("jobs"));
        client.put("jobs", &["orphaned", "deleted"]);
        let tag = client.fetch("jobs").delivery_tag;
        client.call(delete_queue("jobs"));
        client.send(discard(tag));

        assert_eq!(client.drain(MORGUE), NOTHING);
    });
}

#[test]
fn reject_in_a_transaction_makes_a_dead_letter_at_commit() {
    on_any_broker(|broker| {
        let (mut client, mut worker) = (broker.connect(), broker.connect());
        client.declare_with_morgue(durable_queue("jobs"));
        client.put("jobs", &["a"]);
        worker.call(tx::Select {});

        worker.discard_next("jobs");
        worker.call(tx::Rollback {});
        assert_eq!(client.ready(MORGUE), 0);
        worker.send(discard(1));
        worker.call(tx::Commit {});

        assert_eq!(client.await_message(MORGUE).deaths(), ["jobs rejected 1"]);
    });
}

#[test]
fn cc_and_bcc_keys_route_a_dead_letter_unless_the_queue_gives_a_key() {
    for (key, expected) in [(None, [1, 1, 1, 0]), (Some("given"), [0, 0, 0, 1])] {
        on_any_broker(|broker| {
            let mut client = broker.connect();
            let given = key.map(|key| ("x-dead-letter-routing-key", text(key)));
            client.call(queue_with("jobs", given.into_iter().chain([dead_exchange("amq.direct")])));
            client.call(bind("amq.fanout", "", "jobs"));
            let queues = ["main", "copy", "blind", "given"];
            queues.iter().for_each(|name| client.subscribe("amq.direct", name, name));
            let job = to("amq.fanout", "main", "a").header("CC", texts(&["copy"]));
            client.publish(job.header("BCC", texts(&["blind"])));

            client.discard_next("jobs");

            eventually("it is routed", || queues.map(|name| client.ready(name)) == expected);
            let letter = client.fetch(key.unwrap_or("copy"));
            assert_eq!(letter.routing_key.as_str(), key.unwrap_or("main"));
            assert_eq!(only_death(&letter).inner()["routing-keys"], texts(&["main", "copy"]));
            assert_eq!((letter.header("CC"), letter.header("BCC")), (Some(texts(&["copy"])), None));
        });
    }
}

#[test]
fn dead_letter_exchange_may_be_internal_and_have_an_alternate() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        let arguments = table([("alternate-exchange", text("amq.fanout"))]);
        let dead = durable_exchange("dead", "direct");
        client.call(exchange::Declare { internal: true, arguments, ..dead });
        client.subscribe("amq.fanout", "", MORGUE);
        client.call(queue_with("jobs", [dead_exchange("dead")]));
        client.put("jobs", &["a"]);

        client.discard_next("jobs");

        assert_eq!(client.await_message(MORGUE).exchange.as_str(), "dead");
    });
}

#[test]
fn headers_exchange_can_route_by_the_reason_of_death() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(queue_with("jobs", [dead_exchange("amq.headers")]));
        for reason in ["rejected", "expired"] {
            let wanted = [("x-match", text("all-with-x")), ("x-first-death-reason", text(reason))];
            client.call(durable_queue(reason));
            client
                .call(queue::Bind { arguments: table(wanted), ..bind("amq.headers", "", reason) });
        }
        client.put("jobs", &["a"]);

        client.discard_next("jobs");

        assert_eq!(client.await_message("rejected").text(), "a");
        assert_eq!(client.drain("expired"), NOTHING);
    });
}

#[test]
fn dead_letter_with_nowhere_to_go_is_dropped() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(queue_with("jobs", [dead_exchange("dead")]));
        client.put("jobs", &["no exchange", "no binding", "kept"]);

        client.discard_next("jobs");
        client.await_ready("jobs", 2);
        client.call(durable_exchange("dead", "fanout"));
        client.discard_next("jobs");
        client.await_ready("jobs", 1);
        client.subscribe("dead", "", MORGUE);
        client.discard_next("jobs");

        assert_eq!(client.await_message(MORGUE).text(), "kept");
    });
}

#[test]
fn chain_records_every_death_with_the_latest_first() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(queue_with("third", [("x-max-length", 0.into())]));
        client.call(relay("second", "third"));
        client.call(queue_with("first", dead_letters_to("second")));
        client.call(bind("amq.direct", "start", "first"));
        client.publish(to("amq.direct", "start", "a"));

        client.discard_next("first");

        let letter = client.await_message(MORGUE);
        assert_eq!(letter.deaths(), ["third maxlen 1", "second expired 1", "first rejected 1"]);
        let keys = letter.death_tables().into_iter().map(|it| it.inner()["routing-keys"].clone());
        assert!(keys.eq(["third", "second", "start"].map(|key| texts(&[key]))));
        assert_eq!(summary(&letter, "first"), ["first", "rejected", "amq.direct"].map(text));
        assert_eq!(summary(&letter, "last"), ["third", "maxlen", ""].map(text));
    });
}

#[test]
fn cycle_with_a_rejection_goes_round_and_counts() {
    on_either_type(|broker, kind| {
        let mut client = broker.connect();
        client.call(typed_queue(kind, "jobs", dead_letters_to("wait")));
        client.call(relay("wait", "jobs"));
        client.call(bind("amq.direct", "start", "jobs"));
        client.publish(to("amq.direct", "start", "a"));

        (0..3).for_each(|_| client.discard_next("jobs"));

        let letter = client.await_message("jobs");
        assert_eq!(letter.deaths(), ["wait expired 3", "jobs rejected 3"]);
        // A repeated death changes only the count.
        assert_eq!(letter.death_tables()[1].inner()["exchange"], text("amq.direct"));
    });
}

#[test]
fn cycle_without_a_rejection_ends_only_for_the_queue_already_visited() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(relay("first", "second"));
        client
            .call(queue_with("second", [dead_exchange("amq.fanout"), ("x-message-ttl", 1.into())]));
        client.call(bind("amq.fanout", "", "first"));
        client.subscribe("amq.fanout", "", MORGUE);

        for body in ["a", "b"] {
            client.publish(to_queue("first", body));
            let letter = client.await_message(MORGUE);
            assert_eq!(letter.text(), body);
            assert_eq!(letter.deaths(), ["second expired 1", "first expired 1"]);
            sleep(50);
        }
    });
}

#[test]
fn full_queue_that_is_its_own_target_does_not_spin() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(queue_with("jobs", [dead_exchange(""), ("x-max-length", 1.into())]));
        client.put("jobs", &["a", "b"]);
        assert_eq!(client.drain("jobs"), ["b"]);
    });
}

#[test]
fn history_that_a_client_sends_is_replaced() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(durable_queue("jobs"));
        client.put("jobs", &["a"]);
        client.discard_next("jobs");
        let headers = client.await_message(MORGUE).properties().headers().clone().unwrap();

        for job in [
            to_queue("jobs", "republished").headers(headers),
            to_queue("jobs", "malformed").header("x-death", text("natural causes")),
        ] {
            client.publish(job);
            client.discard_next("jobs");
            assert_eq!(client.await_message(MORGUE).deaths(), ["jobs rejected 1"]);
        }
    });
}

#[test]
fn dead_letters_wait_for_a_full_target_without_holding_up_their_queue() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(narrow_morgue());
        client.call(queue_with("jobs", dead_letters_to(MORGUE)));
        client.put("jobs", &["a", "b", "c", "d", "good"]);
        client.start_consumer(1, consume("jobs"));
        for _ in 0..4 {
            let tag = client.delivery().delivery_tag;
            client.send(discard(tag));
        }
        assert_eq!(client.deliveries(1), ["good"]);
        client.await_ready(MORGUE, 2);

        client.start_consumer(0, consume(MORGUE));

        assert_eq!(client.deliveries(4), ["a", "b", "c", "d"]);
    });
}

#[test]
fn waiting_dead_letters_survive_kills_and_arrive_once() {
    with_each_backlog(|broker, count| {
        let mut client = broker.connect();
        let limit =
            [("x-max-length", long(count as i64 / 4)), ("x-overflow", text("reject-publish"))];
        client.call(queue_with(MORGUE, limit));
        client.call(queue_with("jobs", dead_letters_to(MORGUE)));
        client.publish_confirmed(numbered("jobs", 0..count).map(|(_, job)| job));
        (0..count).for_each(|_| client.discard_next("jobs"));
        client.await_ready(MORGUE, count / 4);
        client.close();

        let mut client = crash(broker);

        assert_eq!(client.ready("jobs"), 0, "rejected messages are back");
        client.start_consumer(0, consume_no_ack(MORGUE));
        for number in 0..count {
            let letter = client.delivery();
            assert_eq!(number_of(&letter.body), number);
            assert_eq!(letter.deaths(), ["jobs rejected 1"]);
        }
        client.assert_held_back(MORGUE, 0);
    });
}

#[test]
fn chain_loses_and_repeats_nothing_when_killed_in_full_flow() {
    const BATCH: u64 = 500;
    on_leveret_with(SMALL_LOG, |broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(relay("second", MORGUE));
        client.call(relay("first", "second"));

        for round in 0..kills() {
            let jobs = numbered("first", round * BATCH..(round + 1) * BATCH);
            broker.connect().publish_confirmed(jobs.map(|(_, job)| job));
            kill_and_reshard(broker);
        }

        let mut client = broker.connect();
        client.await_ready(MORGUE, kills() * BATCH);
        let mut numbers = client.numbers(MORGUE);
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..kills() * BATCH));
    });
}
