//! Queues that are far longer than the log, so that their messages pass through checkpoints.

use std::ops::Range;

use crate::support::*;

const SMALL_LOG: &[&str] = &["store.log_file_size=64KiB"];
const BODY_SIZE: usize = 4 * KIB;
const COUNT: u64 = 5000;
const BACKLOG_SIZE: usize = COUNT as usize * BODY_SIZE;

fn bodies(numbers: Range<u64>) -> impl Iterator<Item = Vec<u8>> {
    numbers.map(|number| numbered_body(number, BODY_SIZE))
}

fn consume_numbers(client: &mut Client, queue: &str) -> impl Iterator<Item = u64> + use<> {
    client.consume_all(queue, |delivery| number_of(&delivery.body)).into_iter()
}

#[track_caller]
fn assert_space_is_given_back(broker: &Broker) {
    eventually("the space is given back", || broker.disk_used() < BACKLOG_SIZE / 2);
}

#[test]
fn mixed_backlog_keeps_its_order_and_only_its_persistent_part_survives() {
    let mixed = || {
        bodies(0..COUNT).enumerate().map(|(number, body)| match number % 3 {
            0 => to_queue("backlog", body).persistent(),
            _ => to_queue("backlog", body),
        })
    };
    on_leveret_with(SMALL_LOG, |broker| {
        let mut client = broker.connect();
        client.call(durable_queue("backlog"));
        client.publish_confirmed(mixed());
        assert!(consume_numbers(&mut client, "backlog").eq(0..COUNT));
        client.publish_confirmed(mixed());
        client.close();

        broker.kill();
        broker.start_again();

        assert!(consume_numbers(&mut broker.connect(), "backlog").eq((0..COUNT).step_by(3)));
    });
}

#[test]
fn backlog_with_holes_survives_a_kill_and_new_shards() {
    on_leveret_with(SMALL_LOG, |broker| {
        broker.fill("backlog", bodies(0..COUNT));
        let mut client = broker.connect();
        for number in 0..1000 {
            let tag = client.fetch("backlog").delivery_tag;
            if number % 7 != 0 {
                client.send(ack(tag));
            }
        }
        client.close();
        broker.fill("backlog", bodies(COUNT..COUNT + 500));

        broker.kill();
        assert!(broker.data_is_sound());
        broker.shards = 3;
        broker.start_again();

        let expected = (0..1000).step_by(7).chain(1000..COUNT + 500);
        assert!(consume_numbers(&mut broker.connect(), "backlog").eq(expected));
    });
}

#[test]
fn consumed_space_is_given_back_despite_an_unacked_message_and_an_idle_queue() {
    on_leveret_with(SMALL_LOG, |broker| {
        broker.fill("idle", bodies(0..1));
        broker.fill("backlog", bodies(0..COUNT));
        assert!(broker.disk_used() > BACKLOG_SIZE / 2);
        let mut holder = broker.connect();
        holder.fetch("backlog");

        let mut client = broker.connect();
        assert!(consume_numbers(&mut client, "backlog").eq(1..COUNT));
        client.close();

        assert_space_is_given_back(broker);
        broker.kill();
        broker.start_again();
        for queue in ["idle", "backlog"] {
            assert!(consume_numbers(&mut broker.connect(), queue).eq([0]), "{queue}");
        }
    });
}

#[test]
fn purge_and_delete_give_space_back() {
    on_leveret_with(SMALL_LOG, |broker| {
        let mut client = broker.connect();

        broker.fill("backlog", bodies(0..COUNT));
        assert_eq!(u64::from(client.call(purge("backlog")).message_count), COUNT);
        assert_space_is_given_back(broker);

        broker.fill("backlog", bodies(0..COUNT));
        assert_eq!(u64::from(client.call(delete_queue("backlog")).message_count), COUNT);
        assert_space_is_given_back(broker);
    });
}

#[test]
fn message_larger_than_a_log_file_survives() {
    on_leveret_with(SMALL_LOG, |broker| {
        broker.fill("large", (0..3).map(|number| numbered_body(number, 2 * MIB)));
        broker.kill();
        broker.start_again();
        assert!(consume_numbers(&mut broker.connect(), "large").eq(0..3));
    });
}

#[test]
fn nearly_empty_queues_survive_checkpoints_without_a_descriptor_each() {
    let queues = || (0..400).map(|number| (format!("queue-{number}"), number));
    on_leveret_with(SMALL_LOG, |broker| {
        let mut client = broker.connect();
        for (name, _) in queues() {
            client.send(queue::Declare { nowait: true, ..durable_queue(&name) });
        }
        let strays = queues().map(|(name, number)| to_queue(&name, numbered_body(number, 32)));
        client.publish_confirmed(strays.map(Message::persistent));
        for busy in ["a", "b", "c", "d"] {
            broker.fill(busy, bodies(0..200));
        }
        assert!(broker.process.open_descriptors() < 300);

        broker.kill();
        broker.start_again();

        let mut client = broker.connect();
        for (name, number) in queues() {
            let message = client.fetch(&name);
            assert_eq!((number_of(&message.body), message.message_count), (number, 0));
        }
    });
}
