//! `x-message-deduplication`, and moving messages exactly once with it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{panic, thread};

use super::kit::*;

const KEY: &str = "x-deduplication-header";

fn unique<'a>(name: &str, with: impl IntoIterator<Item = Argument<'a>>) -> queue::Declare {
    queue_with(name, with.into_iter().chain([("x-message-deduplication", true.into())]))
}

fn job(id: &str, body: &str) -> Message {
    to_queue("jobs", body).persistent().id(id)
}

fn identified(queue: &str, count: u64) -> impl Iterator<Item = Message> {
    numbered(queue, 0..count).map(|(number, message)| message.id(number))
}

#[test]
fn duplicate_is_confirmed_and_dropped_without_a_return_or_a_dead_letter() {
    for kind in ["classic", "quorum"] {
        on_leveret(|broker| {
            let mut client = broker.connect();
            client.declare_with_morgue(unique("jobs", [("x-queue-type", text(kind))]));

            client.publish_confirmed([job("1", "a"), job("1", "copy").mandatory(), job("2", "b")]);

            assert_eq!(client.drain("jobs"), ["a", "b"]);
            assert_eq!(client.drain(MORGUE), NOTHING);
            assert!(client.inbox.returns.is_empty());
        });
    }
}

#[test]
fn header_is_the_key_or_else_the_message_id() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(unique("jobs", []));

        client.publish_confirmed([
            job("1", "a").header(KEY, text("red")),
            job("2", "same header").header(KEY, text("red")),
            job("1", "b").header(KEY, text("blue")),
            job("1", "c"),
            job("3", "d").header(KEY, 7),
            job("4", "same number").header(KEY, long(7)),
            to_queue("jobs", "no key"),
            to_queue("jobs", "no key"),
        ]);

        assert_eq!(client.drain("jobs"), ["a", "b", "c", "d", "no key", "no key"]);
    });
}

#[test]
fn key_is_remembered_after_its_message_is_consumed_but_a_requeue_is_no_duplicate() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(unique("jobs", []));
        client.publish(job("1", "a"));
        let tag = client.fetch("jobs").delivery_tag;
        client.send(requeue(tag));
        assert_eq!(client.drain("jobs"), ["a (again)"]);

        client.publish_confirmed([job("1", "copy")]);

        assert_eq!(client.drain("jobs"), NOTHING);
    });
}

#[test]
fn keys_belong_to_one_queue_and_go_with_it() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        for declare in [unique("jobs", []), unique("other", []), durable_queue("plain")] {
            let name = client.call(declare).queue;
            client.call(bind("amq.fanout", "", name.as_str()));
        }
        client.publish_confirmed([job("1", "a")]);

        client.publish_confirmed(["b", "c"].map(|body| to("amq.fanout", "", body).id("1")));

        assert_eq!(client.drain("jobs"), ["a"]);
        assert_eq!(client.drain("other"), ["b"]);
        assert_eq!(client.drain("plain"), ["b", "c"]);
        client.call(delete_queue("jobs"));
        client.call(unique("jobs", []));
        client.publish_confirmed([job("1", "d")]);
        assert_eq!(client.drain("jobs"), ["d"]);
    });
}

#[test]
fn key_is_forgotten_after_the_cache_ttl_however_often_it_is_repeated() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(unique("jobs", [("x-cache-ttl", 200.into())]));
        let start = Instant::now();

        eventually("a copy gets through", || {
            client.publish_confirmed([job("1", "a")]);
            client.ready("jobs") == 2
        });

        assert_not_before(start, 200);
    });
}

#[test]
fn only_the_last_keys_are_remembered() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(unique("jobs", [("x-cache-size", 2.into())]));
        client.publish_confirmed(["a", "b", "c", "b", "c", "a"].map(|id| job(id, id)));
        assert_eq!(client.drain("jobs"), ["a", "b", "c", "a"]);
    });
}

#[test]
fn refused_message_leaves_no_key_and_a_duplicate_needs_no_room() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        let limit = [("x-max-length", 1.into()), ("x-overflow", text("reject-publish"))];
        client.call(unique("jobs", limit));
        assert!(client.is_accepted(job("1", "a")));

        assert!(client.is_accepted(job("1", "copy")));
        assert!(!client.is_accepted(job("2", "b")));
        assert_eq!(client.drain("jobs"), ["a"]);

        assert!(client.is_accepted(job("2", "b")));
        assert_eq!(client.drain("jobs"), ["b"]);
    });
}

#[test]
fn transaction_leaves_keys_only_if_it_commits() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(unique("jobs", []));
        client.call(tx::Select {});
        client.publish(job("1", "rolled back"));
        client.call(tx::Rollback {});

        client.publish(job("1", "a"));
        client.publish(job("1", "copy"));
        client.call(tx::Commit {});

        assert_eq!(client.drain("jobs"), ["a"]);
    });
}

#[test]
fn racing_publishers_get_each_key_in_once() {
    on_leveret(|broker| {
        broker.connect().call(unique("jobs", []));

        thread::scope(|scope| {
            for mut client in [(); 3].map(|()| broker.connect()) {
                scope.spawn(move || client.publish_confirmed(identified("jobs", 500)));
            }
        });

        assert!(broker.connect().numbers("jobs").into_iter().eq(0..500));
    });
}

#[test]
fn keys_of_consumed_and_of_queued_messages_survive_kills() {
    with_each_backlog(|broker, count| {
        let mut client = broker.connect();
        client.call(unique("jobs", []));
        client.publish_confirmed(identified("jobs", count / 2));
        client.numbers("jobs");
        client.publish_confirmed(identified("jobs", count));
        client.close();

        let mut client = crash(broker);
        client.publish_confirmed(identified("jobs", count + 1));

        assert!(client.numbers("jobs").into_iter().eq(count / 2..=count));
    });
}

#[test]
fn keys_age_while_the_broker_is_down() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(unique("jobs", [("x-cache-ttl", 500.into())]));
        client.publish_confirmed([job("1", "a")]);

        broker.kill();
        sleep(550);
        broker.start_again();

        let mut client = broker.connect();
        client.publish_confirmed([job("1", "b")]);
        assert_eq!(client.ready("jobs"), 2);
    });
}

/// The recipe: the producer sends again whatever was not confirmed, to a queue that deduplicates,
/// and each worker acks its input and publishes its output in one transaction. The output queue
/// does not deduplicate, so it would show any slip.
#[test]
fn resending_and_transactions_move_each_message_exactly_once_across_kills() {
    const BATCH: u64 = 400;
    on_leveret_with(SMALL_LOG, |broker| {
        let mut client = broker.connect();
        client.call(unique("input", [("x-cache-ttl", HOUR.into())]));
        client.call(durable_queue("output"));
        let (total, moved) = (kills() * BATCH, &AtomicU64::new(0));
        let mut confirmed = 0;

        for round in 0..kills() {
            let goal = moved.load(Relaxed) + 1 + round * 37 % 100;
            let (producer, workers) = (broker.connect(), [(); 2].map(|()| worker(broker)));
            confirmed = thread::scope(|scope| {
                let producer =
                    scope.spawn(move || produce(producer, confirmed, (round + 1) * BATCH));
                for worker in workers {
                    scope.spawn(|| work(worker, moved));
                }
                // The threads end only with the broker, so it must go even if the wait fails.
                let reached = panic::catch_unwind(|| {
                    eventually("the workers have got far enough", || moved.load(Relaxed) >= goal);
                });
                kill_and_reshard(broker);
                reached.unwrap();
                producer.join().unwrap()
            });
        }

        assert_eq!(produce(broker.connect(), confirmed, total), total);
        let (mut client, mut last) = (broker.connect(), worker(broker));
        for _ in u64::from(client.ready("output"))..total {
            move_one(&mut last).expect("the socket stays open");
        }
        last.assert_held_back("input", 0);
        let mut numbers = client.numbers("output");
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..total));
    });
}

/// Publishes up to `end`, and returns the first number that is not known to be confirmed. It starts
/// a little before `start`, so that there are duplicates wherever the kill fell.
fn produce(mut client: Client, start: u64, end: u64) -> u64 {
    let first = start.saturating_sub(20);
    if client.try_call(confirm::Select::default()).is_none() {
        return start;
    }
    client.inbox.confirms.entry(client.channel).or_default();
    for (number, message) in numbered("input", first..end) {
        client.publish(message.id(number));
        if client.try_await_confirms(20).is_none() {
            break;
        }
    }
    client.try_await_confirms(0);
    let confirms = client.confirms();
    first + confirms.outstanding.first().map_or(confirms.published, |tag| tag - 1)
}

fn worker(broker: &Endpoint) -> Client {
    let mut client = broker.connect();
    client.call(tx::Select {});
    client.start_consumer(10, consume("input"));
    client
}

fn work(mut worker: Client, moved: &AtomicU64) {
    while move_one(&mut worker).is_some() {
        moved.fetch_add(1, Relaxed);
    }
}

fn move_one(worker: &mut Client) -> Option<tx::CommitOk> {
    let delivery = worker.try_delivery()?;
    worker.publish(to_queue("output", &delivery.body).persistent());
    worker.send(ack(delivery.delivery_tag));
    worker.try_call(tx::Commit {})
}
