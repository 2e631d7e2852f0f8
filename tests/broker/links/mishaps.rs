//! Every kind of link under load, with the network cut or silent and either broker killed.
//!
//! `LEVERET_LINK_ROUNDS` repeats the faults.

use std::collections::BTreeSet;

use super::kit::*;

#[derive(Clone, Copy, Debug)]
enum Mishap {
    Cut,
    Silence,
    NearKilled,
    FarKilled,
}

const BATCH: u64 = 1500;
const WINDOW: u16 = 100;

/// A RabbitMQ's classic queue confirms before it has written.
fn declare(at: &Endpoint, queue: &str) {
    at.connect().call(typed_queue("quorum", queue, []));
}

fn watchful(pair: &Pair) -> String {
    format!("{}?heartbeat=1", pair.far_uri())
}

/// Sends numbers to `route` at the source, and reads them from `queue` at the target.
fn suffer(pair: &mut Pair, pulls: bool, (exchange, key): (&str, &str), queue: &str) {
    use Mishap::*;
    pair.cable.slow_down();
    let (mut seen, mut sent, mut deliveries) = (BTreeSet::new(), 0, 0);
    let mishaps = [Cut, NearKilled, Silence, FarKilled]
        .repeat(number_from_env("LEVERET_LINK_ROUNDS", 1) as usize);
    for mishap in mishaps.iter().map(Some).chain([None]) {
        let (source, target) =
            if pulls { (&pair.far, &pair.near) } else { (&pair.near, &pair.far) };
        source.send_numbers(exchange, key, sent..sent + BATCH);
        sent += BATCH;
        let mut reader = target.connect();
        reader.start_consumer(WINDOW, consume(queue));
        while (seen.len() as u64) < if mishap.is_some() { sent - BATCH * 3 / 4 } else { sent } {
            let delivery = reader.delivery();
            seen.insert(number_of(&delivery.body));
            reader.send(ack(delivery.delivery_tag));
            deliveries += 1;
        }
        println!("{mishap:?} at {} of {sent}, after {deliveries} deliveries", seen.len());
        match mishap {
            Some(Cut) => pair.cable.cut(),
            Some(Silence) => pair.cable.silence(),
            Some(NearKilled) => pair.near.crash(),
            Some(FarKilled) => pair.crash_far(),
            None => {}
        }
    }
    assert!(seen.into_iter().eq(0..sent));
}

#[test]
fn a_shovel_that_pulls_loses_nothing() {
    on_each_pair(|pair| {
        declare(&pair.far, "jobs");
        declare(&pair.near, "done");
        pair.pull(json!({"src-uri": watchful(pair), "src-queue": "jobs", "dest-queue": "done", "src-prefetch-count": WINDOW}));
        suffer(pair, true, ("", "jobs"), "done");
    });
}

#[test]
fn a_shovel_that_pushes_loses_nothing() {
    on_each_pair(|pair| {
        declare(&pair.near, "jobs");
        declare(&pair.far, "done");
        pair.push(json!({"dest-uri": watchful(pair), "src-queue": "jobs", "dest-queue": "done", "src-prefetch-count": WINDOW}));
        suffer(pair, false, ("", "jobs"), "done");
    });
}

#[test]
fn a_federated_exchange_loses_nothing() {
    on_each_pair(|pair| {
        declare(&pair.near, "done");
        let mut client = pair.near.connect();
        client.call(durable_exchange("fed", "direct"));
        client.call(bind("fed", "key", "done"));
        pair.federate(
            json!({"uri": watchful(pair), "queue-type": "quorum", "prefetch-count": WINDOW}),
        );
        pair.far.await_bound("fed", &["key"]);
        suffer(pair, true, ("fed", "key"), "done");
    });
}

#[test]
fn a_federated_queue_loses_nothing() {
    on_each_pair(|pair| {
        declare(&pair.far, "fed");
        declare(&pair.near, "fed");
        pair.federate(json!({"uri": watchful(pair), "prefetch-count": WINDOW}));
        suffer(pair, true, ("", "fed"), "fed");
    });
}
