//! `kill -9` under load, then a restart on other shards, then an account of every message.
//!
//! A kill leaves the page cache intact, so these tests cannot see a missing sync.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{panic, thread};

use fastrand::Rng;

use crate::support::*;

/// A message's number is its publisher's id times this, plus how many that publisher sent before.
const NUMBERS_PER_PUBLISHER: u64 = 1 << 32;
const PUBLISHERS: u64 = 3;
const TARGETS: [&str; 3] = ["left", "middle", "right"];

#[test]
fn confirmed_messages_survive_kills() {
    only_leveret(|| {
        let mut random = seeded();
        let mut broker = Broker::start(4, &[]);
        let mut client = broker.connect();
        for queue in ["archive", "idle", "worked"] {
            client.call(durable_queue(queue));
            client.call(bind("amq.fanout", "", queue));
        }

        let mut history = Vec::new();
        for round in 0..kills() {
            let (published, worked) = kill_under_load(&mut broker, round, random.u64(50..3000));
            restart_differently(&mut broker, &mut random);

            let mut client = broker.connect();
            audit(&published, &Worked::default(), &mut client, "idle");
            audit(&published, &worked, &mut client, "worked");
            client.close();
            history.extend(published);
        }

        audit(&history, &Worked::default(), &mut broker.connect(), "archive");
        broker.stop();
        assert!(broker.data_is_sound());
    });
}

#[test]
fn transactions_are_all_or_nothing_across_kills() {
    const BATCH: u64 = 600;
    only_leveret(|| {
        let mut random = seeded();
        let mut broker = Broker::start(4, &[]);
        TARGETS.iter().for_each(|queue| broker.fill(queue, NOTHING));

        for round in 0..kills() {
            let numbers = round * BATCH..(round + 1) * BATCH;
            broker.fill("source", numbers.clone().map(|number| numbered_body(number, 500)));
            let committed = kill_while_moving(&mut broker, random.u64(1..60));
            restart_differently(&mut broker, &mut random);

            let mut client = broker.connect();
            let mut contents = |queue| {
                let mut numbers = client.consume_all(queue, |delivery| number_of(&delivery.body));
                numbers.sort_unstable();
                numbers
            };
            let [moved, others @ ..] = TARGETS.map(&mut contents);
            let mut all = [contents("source"), moved.clone()].concat();
            all.sort_unstable();
            assert!(
                others.iter().all(|other| *other == moved),
                "a commit reached only some queues"
            );
            assert!(all.into_iter().eq(numbers), "a commit's acks and publishes came apart");
            assert!(committed.iter().all(|number| moved.contains(number)), "a commit was lost");
            client.close();
        }
    });
}

fn kills() -> u64 {
    number_from_env("LEVERET_KILLS", 6)
}

fn seeded() -> Rng {
    Rng::with_seed(number_from_env("LEVERET_TEST_SEED", 1))
}

fn restart_differently(broker: &mut Broker, random: &mut Rng) {
    let before = broker.shards;
    broker.shards = (before + random.usize(0..4)) % 5 + 1;
    let log_file_size = random.choice(["64KiB", "64KiB", "1MiB", "16MiB"]).unwrap();
    broker.settings = vec![format!("store.log_file_size={log_file_size}")];
    println!("from {before} to {} shard(s), with log files of {log_file_size}", broker.shards);
    broker.start_again();
}

/// Kills the broker once `progress` reaches `goal`, and even if it never does, so that the threads
/// which load it come to an end.
fn kill_at(broker: &mut Broker, progress: &AtomicU64, goal: u64) {
    let reached = panic::catch_unwind(|| {
        eventually("the load has got far enough", || progress.load(Relaxed) >= goal);
    });
    broker.kill();
    reached.unwrap();
}

/// What one publisher knows of its messages.
struct Published {
    sent: Range<u64>,
    unconfirmed: BTreeSet<u64>,
}

/// What a queue's consumer saw before the kill.
#[derive(Default)]
struct Worked {
    delivered: BTreeSet<u64>,
    acked: BTreeSet<u64>,
}

fn kill_under_load(broker: &mut Broker, round: u64, messages: u64) -> (Vec<Published>, Worked) {
    let progress = &AtomicU64::new(0);
    thread::scope(|scope| {
        let mut consumer = broker.connect();
        consumer.call(consume("worked"));
        let clients = [(); PUBLISHERS as usize].map(|()| broker.connect());
        let worker = scope.spawn(|| work_until_killed(consumer));
        let publishers: Vec<_> = (round * PUBLISHERS..)
            .zip(clients)
            .map(|(id, mut client)| {
                client.select_confirms();
                scope.spawn(move || publish_until_killed(client, id, progress))
            })
            .collect();

        kill_at(broker, progress, messages);

        let published = publishers.into_iter().map(|thread| thread.join().unwrap()).collect();
        (published, worker.join().unwrap())
    })
}

fn publish_until_killed(mut client: Client, id: u64, progress: &AtomicU64) -> Published {
    let mut random = Rng::with_seed(id);
    let window = [0, 20, 200][(id % PUBLISHERS) as usize];
    let first = id * NUMBERS_PER_PUBLISHER;
    while client.try_await_confirms(window).is_some() {
        let size = if random.u8(..) == 0 { 150 * KIB } else { random.usize(16..600) };
        let body = numbered_body(first + client.confirms().published, size);
        client.publish(to("amq.fanout", "", body).persistent());
        progress.fetch_add(1, Relaxed);
    }
    let confirms = client.confirms();
    Published {
        sent: first..first + confirms.published,
        unconfirmed: confirms.outstanding.iter().map(|tag| first + tag - 1).collect(),
    }
}

/// Holds on to every tenth delivery, so that the queue is left with holes.
fn work_until_killed(mut client: Client) -> Worked {
    let mut worked = Worked::default();
    while let Some(delivery) = client.try_delivery() {
        let number = number_of(&delivery.body);
        assert!(worked.delivered.insert(number), "{number:#x} was delivered twice");
        if delivery.delivery_tag % 10 != 0 {
            client.send(ack(delivery.delivery_tag));
            worked.acked.insert(number);
        }
    }
    worked
}

/// Empties `queue` and checks it against what the clients know. A message that was unconfirmed or
/// acked at the kill may be there or not.
fn audit(publishers: &[Published], worked: &Worked, client: &mut Client, queue: &str) {
    let found = client.consume_all(queue, |delivery| {
        let number = number_of(&delivery.body);
        let is_marked = delivery.redelivered || !worked.delivered.contains(&number);
        assert!(is_marked, "{queue}: {number:#x} was delivered before but is not marked");
        number
    });

    let mut accounted = 0;
    for Published { sent, unconfirmed } in publishers {
        let own: Vec<_> = found.iter().copied().filter(|number| sent.contains(number)).collect();
        assert!(own.is_sorted_by(|a, b| a < b), "{queue}: {sent:#x?} is repeated or out of order");
        for number in sent.clone() {
            let is_owed = !unconfirmed.contains(&number) && !worked.acked.contains(&number);
            assert!(!is_owed || own.binary_search(&number).is_ok(), "{queue}: lost {number:#x}");
        }
        accounted += own.len();
    }
    assert_eq!(accounted, found.len(), "{queue}: messages that were settled long ago are back");
}

/// Returns the numbers of the messages whose move was answered with `commit-ok`.
fn kill_while_moving(broker: &mut Broker, commits: u64) -> Vec<u64> {
    let progress = &AtomicU64::new(0);
    let clients = [(); 2].map(|()| {
        let mut client = broker.connect();
        client.call(tx::Select {});
        client.call(prefetch(10));
        client.call(consume("source"));
        client
    });
    thread::scope(|scope| {
        let movers = clients.map(|client| scope.spawn(|| move_until_killed(client, progress)));
        kill_at(broker, progress, commits);
        movers.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

/// Moves messages from the source to every target, three to a transaction.
fn move_until_killed(mut client: Client, progress: &AtomicU64) -> Vec<u64> {
    let (mut committed, mut pending) = (Vec::new(), Vec::new());
    while let Some(delivery) = client.try_delivery() {
        for target in TARGETS {
            client.publish(to_queue(target, &delivery.body).persistent());
        }
        client.send(ack(delivery.delivery_tag));
        pending.push(number_of(&delivery.body));
        if pending.len() == 3 && client.try_call(tx::Commit {}).is_some() {
            committed.append(&mut pending);
            progress.fetch_add(1, Relaxed);
        }
    }
    committed
}
