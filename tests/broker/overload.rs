//! Memory stays bounded whatever clients do, and a shortage blocks only publishers.

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use crate::support::*;

const BODY_SIZE: usize = 32 * KIB;
const FLOOD_COUNT: u64 = (256 * MIB / BODY_SIZE) as u64;

/// Half of the flood: far above any honest buffering, and far below keeping it all.
const GROWTH_ALLOWED: usize = 128 * MIB;

/// Publishes transient messages without confirms, so that only the broker can slow the sender.
fn flood(broker: &Broker, queue: &str) {
    let ceiling = broker.process.anonymous_memory() + GROWTH_ALLOWED;
    let mut publisher = broker.connect();
    for number in 0..FLOOD_COUNT {
        publisher.publish(to_queue(queue, numbered_body(number, BODY_SIZE)));
        if number % 64 == 63 {
            let used = broker.process.anonymous_memory();
            assert!(used < ceiling, "{} MiB in use after {number} messages", used / MIB);
        }
    }
    publisher.ready(queue);
    assert!(broker.process.anonymous_memory() < ceiling);
}

#[test]
fn fast_publisher_cannot_fill_memory() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("flooded"));

        flood(broker, "flooded");

        let numbers = client.consume_all("flooded", |delivery| number_of(&delivery.body));
        assert!(numbers.into_iter().eq(0..FLOOD_COUNT));
    });
}

#[test]
fn consumer_that_does_not_read_cannot_fill_memory_and_misses_nothing() {
    on_leveret(|broker| {
        let mut sleeper = broker.connect();
        sleeper.call(transient_queue("flooded"));
        sleeper.call(consume_no_ack("flooded"));

        flood(broker, "flooded");

        assert!(broker.connect().ready("flooded") > 0);
        assert!((0..FLOOD_COUNT).all(|number| number_of(&sleeper.delivery().body) == number));
    });
}

#[test]
fn small_messages_do_not_pin_the_buffers_that_they_came_in() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("lingering"));
        let ceiling = broker.process.anonymous_memory() + 48 * MIB;

        for _ in 0..2000 {
            client.publish(to_queue("lingering", "small"));
            client.publish(to_queue("nowhere", [0; 60 * KIB]));
        }

        assert_eq!(client.ready("lingering"), 2000);
        assert!(broker.process.anonymous_memory() < ceiling);
    });
}

/// Makes and abandons connections, channels, consumers, bindings and temporary queues.
fn churn(broker: &Broker, connections: usize) {
    for round in 0..connections {
        let mut client = broker.connect();
        for channel in 2..5 {
            let temporary = queue::Declare { auto_delete: true, ..transient_queue("") };
            let declare = queue::Declare { exclusive: channel == 2, ..temporary };
            let name = client.open_channel(channel).call(declare).queue.to_string();
            client.call(bind("amq.topic", &format!("{name}.#"), &name));
            client.call(consume(&name));
            client.publish(to("amq.topic", &name, [0; 16 * KIB]));
            client.delivery();
        }
        if round % 2 == 0 {
            client.close();
        }
    }
    for gauge in ["leveret_connections", "leveret_queues"] {
        eventually(gauge, || broker.metric(gauge) == vec![0; broker.shards]);
    }
}

#[test]
fn churn_leaves_nothing_behind() {
    on_leveret(|broker| {
        churn(broker, 100);
        let memory = broker.process.anonymous_memory();
        let descriptors = broker.process.open_descriptors();

        churn(broker, 600);

        eventually("sockets are closed", || broker.process.open_descriptors() < descriptors + 20);
        let growth = broker.process.anonymous_memory().saturating_sub(memory);
        assert!(growth < 16 * MIB, "memory grew by {} KiB", growth / KIB);
    });
}

/// The broker may take a moment to notice a shortage, and confirms publishes until it does.
fn publish_until_blocked(publisher: &mut Client, queue: &str) {
    publisher.select_confirms();
    eventually("the publisher is blocked", || {
        publisher.publish(to_queue(queue, "x").persistent());
        publisher.wait(|inbox| {
            let is_confirmed = inbox.confirms[&1].outstanding.is_empty();
            (inbox.blocked || is_confirmed).then_some(inbox.blocked)
        })
    });
}

/// Restarts with a limit that can never be met, and checks who is made to wait.
fn shortage_blocks_only_publishers(setting: &str) {
    on_leveret(|broker| {
        broker.fill("jobs", ["a", "b", "c"]);
        broker.fill("inbox", NOTHING);
        broker.stop();
        broker.settings.push(setting.into());
        broker.start_again();

        let mut publisher = broker.connect();
        publish_until_blocked(&mut publisher, "inbox");

        let mut consumer = broker.connect();
        consumer.call(prefetch(1));
        consumer.call(consume("jobs"));
        assert_eq!(consumer.deliveries(1), ["a"]);
        consumer.send(ack(1));
        assert_eq!(consumer.deliveries(1), ["b"]);
        assert_eq!(consumer.call(purge("jobs")).message_count, 1);
        consumer.open_channel(2).call(delete_queue("inbox"));
        consumer.close();
        broker.stop();
    });
}

#[test]
fn shortage_of_memory_blocks_only_publishers() {
    shortage_blocks_only_publishers("limits.memory=1KiB");
}

#[test]
fn shortage_of_disk_blocks_only_publishers() {
    shortage_blocks_only_publishers("limits.disk_free=1000000GiB");
}

#[test]
fn blocked_publisher_stays_connected_and_resumes_when_space_returns() {
    only_leveret(|| {
        let directory = env!("CARGO_TARGET_TMPDIR");
        let disk = statvfs(directory).unwrap();
        let free = disk.f_bavail * disk.f_frsize;
        // Large, so that what other tests write and delete meanwhile does not tip the balance.
        let ballast_size = (free / 4).min(4096 * MIB as u64);
        let limit_mib = (free - ballast_size / 2) / MIB as u64;
        let broker = Broker::start(4, &[&format!("limits.disk_free={limit_mib}MiB")]);
        let login = Login { heartbeat_seconds: 1, ..Login::default() };
        broker.fill("inbox", NOTHING);

        let ballast = tempfile::tempfile_in(directory).unwrap();
        fallocate(&ballast, FallocateFlags::empty(), 0, ballast_size).unwrap();
        let mut publisher = broker.log_in(login).unwrap();
        publish_until_blocked(&mut publisher, "inbox");

        // The broker has stopped reading these heartbeats, and must not take that for silence.
        for _ in 0..7 {
            publisher.heartbeat();
        }
        drop(ballast);
        eventually("the publisher is unblocked", || {
            publisher.heartbeat();
            !publisher.inbox.blocked
        });

        publisher.publish_confirmed([to_queue("inbox", "last").persistent()]);
        assert_eq!(u64::from(publisher.ready("inbox")), publisher.confirms().published);
    });
}

#[test]
fn transaction_that_causes_a_shortage_of_memory_is_refused_and_the_shortage_ends() {
    on_leveret_with(&["limits.memory=48MiB"], |broker| {
        let mut client = broker.connect();
        client.call(transient_queue("inbox"));
        client.call(tx::Select {});

        eventually("the transaction is refused", || {
            client.publish(to_queue("inbox", vec![0; MIB]));
            client.send(passive_exchange("amq.direct"));
            client.outcome::<exchange::DeclareOk>().is_err()
        });

        assert!(client.inbox.reason.contains("short of memory"), "{}", client.inbox.reason);
        broker.fill("jobs", ["a"]);
    });
}
