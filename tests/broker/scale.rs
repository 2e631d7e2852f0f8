//! Many queues and many connections, within the usual limits on descriptors and mappings.
//!
//! They are small here. `make scale` runs them at full size and shows what each step took.

use std::time::Instant;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::*;

const MESSAGES_EACH: u64 = 3;
/// Besides one for each connection. The usual soft limit is 1024.
const DESCRIPTORS_MAX: usize = 300;
/// The usual limit is 65,530.
const MAPPINGS_MAX: usize = 5000;

/// Checks and prints what the broker holds after a step, and starts the clock for the next.
fn account(broker: &Broker, connections: usize, began: &mut Instant, step: &str) {
    let (seconds, process) = (began.elapsed().as_secs_f64(), &broker.process);
    let (descriptors, mappings) = (process.open_descriptors(), process.mappings());
    println!(
        "{step}: {seconds:.2} s, {} MiB of memory, {} MiB of disk, {descriptors} descriptors, \
         {mappings} mappings",
        process.anonymous_memory() / MIB,
        broker.disk_used() / MIB,
    );
    assert!(descriptors < connections + DESCRIPTORS_MAX && mappings < MAPPINGS_MAX);
    *began = Instant::now();
}

#[test]
fn many_queues_keep_their_messages_across_restarts() {
    only_leveret(|| {
        let queues = number_from_env("LEVERET_QUEUES", 500);
        let name = |number: u64| format!("queue-{}", number % queues);
        let (mut broker, clock) = (Broker::start(2, &[]), &mut Instant::now());

        let mut client = broker.connect();
        // A channel waits for each declare's sync, so many channels share one.
        let channels: Vec<_> = (2..202).map(|number| client.open_channel(number).channel).collect();
        for first in (0..queues).step_by(channels.len()) {
            let batch = (first..queues).zip(&channels);
            for (number, channel) in batch.clone() {
                client.on(*channel).send(durable_queue(&name(number)));
            }
            for _ in batch {
                let (_, reply) = client.wait(|inbox| inbox.methods.pop_front());
                assert!(queue::DeclareOk::from_class(&reply).is_some(), "{reply:?}");
            }
        }
        account(&broker, 1, clock, &format!("declared {queues} queues"));

        let message = |number| to_queue(&name(number), numbered_body(number, 100)).persistent();
        client.on(1).publish_confirmed((0..queues * MESSAGES_EACH).map(message));
        account(&broker, 1, clock, &format!("published {MESSAGES_EACH} messages to each"));

        broker.kill();
        broker.shards = 3;
        broker.start_again();
        account(&broker, 1, clock, "killed and restarted");

        eventually("each shard has a checkpoint", || {
            !broker.metric("leveret_checkpoints_total").contains(&0)
        });
        broker.stop();
        broker.shards = 2;
        broker.start_again();
        account(&broker, 1, clock, "checkpointed, stopped and restarted");

        let mut client = broker.connect();
        let mut next: Vec<_> = (0..queues).collect();
        for batch in next.clone().chunks(500) {
            // Half the limit on a channel's consumers.
            if batch[0] % 32_000 == 0 {
                client.open_channel(client.channel + 1);
            }
            for number in batch {
                let name = name(*number);
                client.send(basic::Consume { nowait: true, ..consume_no_ack(&name) });
            }
            for _ in 0..batch.len() as u64 * MESSAGES_EACH {
                let number = number_of(&client.delivery().body);
                let expected = &mut next[(number % queues) as usize];
                assert_eq!(number, std::mem::replace(expected, number + queues));
            }
        }
        account(&broker, 1, clock, "consumed every message");
    });
}

#[test]
fn many_connections_are_all_served() {
    only_leveret(|| {
        let count = number_from_env("LEVERET_CONNECTIONS", 150) as usize;
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
        let needed = (count + DESCRIPTORS_MAX) as u64;
        assert!(maximum.is_none_or(|limit| limit >= needed), "raise `ulimit -Hn` to {needed}");
        let (mut broker, clock) = (Broker::start(2, &[]), &mut Instant::now());

        let mut clients: Vec<_> = (0..count).map(|_| broker.connect()).collect();
        account(&broker, count, clock, &format!("opened {count} connections"));

        for client in &mut clients {
            let name = client.call(exclusive_queue("")).queue.to_string();
            client.call(bind("amq.fanout", "", &name));
            client.call(consume_no_ack(&name));
        }
        account(&broker, count, clock, "gave each a queue and a consumer");

        broker.connect().publish_confirmed([to("amq.fanout", "", "to all")]);
        clients.iter_mut().for_each(|client| assert_eq!(client.deliveries(1), ["to all"]));
        account(&broker, count, clock, "delivered one message to all");

        drop(clients);
        eventually("their queues are gone", || broker.metric("leveret_queues") == [0, 0]);
        account(&broker, 0, clock, "closed them");
        broker.stop();
    });
}
