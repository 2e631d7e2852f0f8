//! `x-consistent-hash` and `x-modulus-hash`. RabbitMQ needs two plugins for these stories:
//! `rabbitmq_consistent_hash_exchange` and `rabbitmq_sharding`.

use std::collections::BTreeMap;

use super::kit::*;

const CONSISTENT: &str = "x-consistent-hash";
const KINDS: [&str; 2] = [CONSISTENT, "x-modulus-hash"];
const QUEUES: [&str; 3] = ["a", "b", "c"];
const KEYS: usize = 600;

/// The queue that each key went to.
type Placement = BTreeMap<String, &'static str>;

fn hashing<'a>(kind: &str, with: impl IntoIterator<Item = Argument<'a>>) -> exchange::Declare {
    exchange::Declare { arguments: table(with), ..durable_exchange("hash", kind) }
}

fn join(client: &mut Client, queue: &str, weight: &str) {
    client.call(durable_queue(queue));
    client.call(bind("hash", weight, queue));
}

fn spread(broker: &Endpoint, exchange: exchange::Declare) -> Client {
    let mut client = broker.connect();
    client.call(exchange);
    QUEUES.iter().for_each(|queue| join(&mut client, queue, "10"));
    client
}

/// Publishes a message for each key, with the key as its body. Each must reach just one queue.
fn place_by(
    client: &mut Client,
    queues: &[&'static str],
    make: impl Fn(&str) -> Message,
) -> Placement {
    client.publish_confirmed((0..KEYS).map(|number| make(&format!("key-{number}"))));
    let mut placement = Placement::new();
    for &queue in queues {
        for key in client.consume_all(queue, |delivery| delivery.text().to_owned()) {
            assert_eq!(placement.insert(key, queue), None, "a key went to two queues");
        }
    }
    assert_eq!(placement.len(), KEYS);
    placement
}

fn place(client: &mut Client, queues: &[&'static str]) -> Placement {
    place_by(client, queues, |key| to("hash", key, key))
}

fn share(placement: &Placement, queue: &str) -> usize {
    placement.values().filter(|&&chosen| chosen == queue).count()
}

#[track_caller]
fn assert_even(placement: &Placement) {
    let shares = QUEUES.map(|queue| share(placement, queue));
    assert!(shares.iter().all(|&share| share > KEYS / 6), "{shares:?}");
}

#[test]
fn each_key_keeps_to_one_queue_and_the_keys_spread_out() {
    for kind in KINDS {
        on_any_broker(|broker| {
            let mut client = spread(broker, hashing(kind, []));
            let placement = place(&mut client, &QUEUES);
            assert_even(&placement);
            assert_eq!(place(&mut client, &QUEUES), placement);
        });
    }
}

#[test]
fn message_is_unroutable_without_bindings() {
    for kind in KINDS {
        on_any_broker(|broker| {
            let mut client = broker.connect();
            client.call(hashing(kind, []));
            client.publish(to("hash", "key", "a").mandatory());
            assert_eq!(client.returned().reply_code, 312);
        });
    }
}

#[test]
fn keys_of_a_deleted_or_unbound_queue_go_to_the_rest() {
    for kind in KINDS {
        on_any_broker(|broker| {
            let mut client = spread(broker, hashing(kind, []));
            client.call(delete_queue("a"));
            place(&mut client, &["b", "c"]);
            client.call(unbind("hash", "10", "c"));
            place(&mut client, &["b"]);
        });
    }
}

#[test]
fn binding_key_is_a_weight() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(hashing(CONSISTENT, []));
        join(&mut client, "light", "1");
        join(&mut client, "heavy", "4");

        let light = share(&place(&mut client, &["light", "heavy"]), "light");

        assert!((KEYS / 10..KEYS / 3).contains(&light), "{light} is not about a fifth");
    });
}

#[test]
fn weight_that_is_not_a_positive_integer_gets_406() {
    on_any_broker(|broker| {
        let mut client = spread(broker, hashing(CONSISTENT, []));
        client.call(durable_queue("new"));
        for weight in ["heavy", "", "0", "-1", "1.5"] {
            assert_eq!(client.refusal(bind("hash", weight, "new")), Closed::Channel(406));
        }
    });
}

#[test]
fn modulus_hash_takes_any_binding_key() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(hashing("x-modulus-hash", []));
        for (queue, key) in QUEUES.into_iter().zip(["", "anything", "100"]) {
            join(&mut client, queue, key);
        }
        assert_even(&place(&mut client, &QUEUES));
    });
}

#[test]
fn new_queue_takes_keys_from_the_others_and_gives_them_back_when_it_leaves() {
    on_any_broker(|broker| {
        let mut client = spread(broker, hashing(CONSISTENT, []));
        let before = place(&mut client, &QUEUES);

        join(&mut client, "added", "10");

        let after = place(&mut client, &["a", "b", "c", "added"]);
        assert!(share(&after, "added") > KEYS / 8);
        assert!(after.iter().all(|(key, &queue)| queue == "added" || queue == before[key]));
        client.call(unbind("hash", "10", "added"));
        assert_eq!(place(&mut client, &QUEUES), before);
    });
}

#[test]
fn binding_a_queue_again_changes_nothing_whatever_the_weight() {
    on_any_broker(|broker| {
        let mut client = spread(broker, hashing(CONSISTENT, []));
        let before = place(&mut client, &QUEUES);
        join(&mut client, "a", "10");
        join(&mut client, "b", "50");
        assert_eq!(place(&mut client, &QUEUES), before);
    });
}

#[test]
fn header_or_property_can_stand_in_for_the_routing_key() {
    type Label = fn(Message, &str) -> Message;
    let sources: [(_, _, Label); 4] = [
        ("hash-header", "user", |message, key| message.header("user", text(key))),
        ("hash-property", "message_id", |message, key| message.id(key)),
        ("hash-property", "correlation_id", |message, key| {
            message.with(|properties| properties.with_correlation_id(key.into()))
        }),
        ("hash-property", "timestamp", |message, key| {
            message.with(|properties| properties.with_timestamp(key[4..].parse().unwrap()))
        }),
    ];
    for (argument, source, label) in sources {
        on_any_broker(|broker| {
            let mut client = spread(broker, hashing(CONSISTENT, [(argument, text(source))]));

            let [first, second] = ["one", "other"].map(|routing_key| {
                place_by(&mut client, &QUEUES, |key| label(to("hash", routing_key, key), key))
            });

            assert_even(&first);
            assert_eq!(first, second, "by {source}");
            let unlabelled = place(&mut client, &QUEUES);
            assert_eq!(share(&unlabelled, unlabelled["key-0"]), KEYS, "without {source}");
        });
    }
}

#[test]
fn unknown_property_or_two_sources_get_406() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        let unknown = hashing(CONSISTENT, [("hash-property", text("colour"))]);
        assert_eq!(client.refusal(unknown), Closed::Channel(406));
        let both = [("hash-header", text("user")), ("hash-property", text("message_id"))];
        client.assert_refused_for("hash-header", hashing(CONSISTENT, both));
    });
}

#[test]
fn keys_keep_their_queues_across_kills() {
    for kind in KINDS {
        on_leveret_with(SMALL_LOG, |broker| {
            let mut client = broker.connect();
            client.call(hashing(kind, []));
            for (queue, weight) in [("c", "3"), ("gone", "2"), ("a", "1"), ("b", "2")] {
                join(&mut client, queue, weight);
            }
            client.call(delete_queue("gone"));
            let before = place(&mut client, &QUEUES);
            client.close();

            assert_eq!(place(&mut crash(broker), &QUEUES), before);
        });
    }
}
