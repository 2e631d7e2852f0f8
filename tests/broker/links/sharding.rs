//! Sharded queues.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Barrier;
use std::thread;

use super::kit::*;

fn shard(at: &Endpoint, kind: &str, count: u32) -> Client {
    let mut client = at.connect();
    at.set_policy("^jobs$", json!({"shards-per-node": count}));
    client.call(durable_exchange("jobs", kind));
    client
}

fn bound(at: &Endpoint) -> Vec<String> {
    at.api().list("exchanges/VHOST/jobs/bindings/source", "destination")
}

fn field_of_each(at: &Endpoint, field: &str) -> Vec<u64> {
    at.api()
        .read("queues/VHOST")
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it[field].as_u64().unwrap())
        .collect()
}

#[test]
fn consumers_of_the_exchanges_name_share_its_queues_and_each_key_keeps_its_order() {
    on_any_broker(|broker| {
        let mut client = shard(broker, "x-modulus-hash", 3);
        eventually("the queues are bound", || bound(broker).len() == 3);
        assert!(bound(broker).iter().all(|name| name.starts_with("sharding: jobs - ")));
        client.call(durable_queue("jobs"));
        for _ in 0..3 {
            client.call(consume_no_ack("jobs"));
        }

        client.publish_confirmed(
            (0..600)
                .map(|number| to("jobs", &format!("{}", number % 30), numbered_body(number, 16))),
        );

        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for delivery in (0..600).map(|_| client.delivery()) {
            let place = (number_of(&delivery.body) % 30, delivery.consumer_tag.to_string());
            by_key.entry(place).or_default().push(number_of(&delivery.body));
        }
        assert!(by_key.len() == 30 && by_key.values().all(|numbers| numbers.is_sorted()));
        assert_eq!(by_key.keys().map(|(_, tag)| tag).collect::<BTreeSet<_>>().len(), 3);
        assert_eq!(client.refusal(purge("jobs")), Closed::Channel(406));
        assert_eq!(client.refusal(delete_queue("jobs")), Closed::Channel(406));
        assert_eq!(client.refusal(bind("amq.direct", "key", "jobs")), Closed::Channel(406));
    });
}

#[test]
fn consumers_that_come_at_the_same_moment_spread_evenly() {
    on_leveret(|broker| {
        shard(broker, "x-consistent-hash", 4);
        let (start, broker) = (Barrier::new(12), &**broker);
        let join = || {
            let mut client = broker.connect();
            start.wait();
            client.call(consume("jobs"));
            client
        };

        let _clients = thread::scope(|scope| {
            [(); 12].map(|()| scope.spawn(join)).map(|it| it.join().unwrap())
        });

        assert_eq!(field_of_each(broker, "consumers"), [3; 4]);
    });
}

#[test]
fn each_queue_has_a_core_of_its_own_and_a_kill_loses_nothing() {
    only_leveret(|| {
        let mut broker = Broker::start(4, &[]);
        let mut client = shard(&broker, "x-consistent-hash", 4);
        client.publish_confirmed(
            (0..200).map(|key| to("jobs", &format!("{key}"), "job").persistent()),
        );

        for _ in 0..2 {
            assert_eq!(BTreeSet::from_iter(field_of_each(&broker, "shard")).len(), 4);
            assert!(field_of_each(&broker, "messages").iter().all(|count| *count > 0));
            assert_eq!(broker.connect().ready("jobs"), 200);
            broker.kill();
            broker.start_again();
        }
        assert_eq!(broker.connect().drain("jobs").len(), 200);
    });
}

#[test]
fn a_changed_policy_binds_and_unbinds_queues_and_deletes_none() {
    on_leveret(|broker| {
        broker.connect().call(durable_exchange("jobs", "x-consistent-hash"));
        for (definition, count) in [
            (json!({"shards-per-node": 2}), 2),
            (json!({"shards-per-node": 5, "routing-key": "7"}), 5),
            (json!({"shards-per-node": 3}), 3),
        ] {
            broker.set_policy("^jobs$", definition.clone());
            let keys = broker.api().list("exchanges/VHOST/jobs/bindings/source", "routing_key");
            assert_eq!(keys, vec![definition["routing-key"].as_str().unwrap_or("1"); count]);
        }
        let copy = Broker::start(2, &[]);
        copy.api().post("definitions", broker.api().read("definitions")).is(204);
        assert_eq!(bound(&copy), bound(broker));

        broker.api().delete("policies/VHOST/rule").is(204);

        assert_eq!((bound(broker).len(), field_of_each(broker, "shard").len()), (0, 5));
        assert_eq!(broker.connect().refusal(consume("jobs")), Closed::Channel(404));
    });
}

#[test]
fn a_consumer_needs_the_right_to_read_the_queues_themselves() {
    on_leveret(|broker| {
        shard(broker, "x-modulus-hash", 2);
        let ann = broker.admit("ann", "", ["", "", "^jobs$"]);
        assert_eq!(ann.connect().refusal(consume("jobs")), REFUSED);
        assert_eq!(ann.connect().refusal(get("jobs")), REFUSED);

        ann.permit(["", "", "^sharding: jobs - "]);

        ann.connect().call(consume("jobs"));
    });
}

#[test]
fn a_weight_that_is_no_number_leaves_the_queues_bound() {
    on_any_broker(|broker| {
        only_leveret(|| {
            shard(broker, "x-consistent-hash", 2);
            broker.set_policy("^jobs$", json!({"shards-per-node": 2, "routing-key": "heavy"}));
            assert_eq!(bound(broker).len(), 2);
        });
    });
}
