//! What each policy key does to a queue that is already at work.

use std::collections::BTreeSet;

use super::kit::*;

/// Sets the policy, and waits until `jobs` has it.
#[track_caller]
fn impose(broker: &Endpoint, definition: Value) {
    broker.govern(definition.clone());
    broker.api().await_has("queues/VHOST/jobs", json!({"effective_policy_definition": definition}));
}

#[test]
fn max_length_trims_at_once_into_the_dead_letter_exchange() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a", "b", "c"]);
        broker.fill(MORGUE, NOTHING);
        let mut client = broker.connect();

        impose(
            broker,
            json!({"max-length": 1, "dead-letter-exchange": "", "dead-letter-routing-key": MORGUE}),
        );

        client.await_ready(MORGUE, 2);
        assert_eq!(client.fetch(MORGUE).deaths(), ["jobs maxlen 1"]);
        assert_eq!(client.drain("jobs"), ["c"]);
    });
}

#[test]
fn max_length_bytes_counts_what_is_there_already() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["aaaa", "bbbb", "cccc"]);
        let mut client = broker.connect();

        impose(broker, json!({"max-length-bytes": 9}));

        client.await_ready("jobs", 2);
        assert_eq!(client.drain("jobs"), ["bbbb", "cccc"]);
    });
}

#[test]
fn overflow_refuses_publishes_until_the_policy_goes() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a"]);
        let mut client = broker.connect();

        impose(broker, json!({"max-length": 1, "overflow": "reject-publish"}));
        assert!(!client.is_accepted(to_queue("jobs", "b")));

        broker.api().delete("policies/VHOST/rule").is(204);
        eventually("there is room", || client.is_accepted(to_queue("jobs", "c")));
        assert_eq!(client.drain("jobs"), ["a", "c"]);
    });
}

#[test]
fn message_ttl_expires_later_messages() {
    on_either_type(|broker, kind| {
        let mut client = broker.connect();
        client.declare_with_morgue(typed_queue(kind, "jobs", []));

        impose(broker, json!({"message-ttl": 1}));
        client.put("jobs", &["a"]);

        assert_eq!(client.await_message(MORGUE).deaths(), ["jobs expired 1"]);
    });
}

#[test]
fn message_ttl_expires_messages_that_were_waiting_too() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        impose(broker, json!({"message-ttl": 1}));
        broker.connect().await_ready("jobs", 0);
    });
}

#[test]
fn expires_deletes_an_unused_queue() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a"]);
        broker.govern(json!({"expires": 20}));
        eventually("it is gone", || broker.api().get("queues/VHOST/jobs").status == 404);
    });
}

#[test]
fn delivery_limit_ends_the_requeues() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(typed_queue("quorum", "jobs", []));
        client.put("jobs", &["a"]);

        impose(broker, json!({"delivery-limit": 1}));
        for _ in 0..2 {
            let tag = client.await_message("jobs").delivery_tag;
            client.send(requeue(tag));
        }

        assert_eq!(client.await_message(MORGUE).deaths(), ["jobs delivery_limit 1"]);
    });
}

#[test]
fn delivery_limit_may_be_raised_above_the_default() {
    on_any_broker(|broker| {
        let api = broker.api();
        broker.connect().call(typed_queue("quorum", "jobs", []));
        api.await_has("queues/VHOST/jobs", json!({"delivery_limit": 20}));

        broker.govern(json!({"delivery-limit": 100_000}));
        api.await_has("queues/VHOST/jobs", json!({"delivery_limit": 100_000}));
        broker.govern(json!({"delivery-limit": -1}));
        api.await_has("queues/VHOST/jobs", json!({"delivery_limit": "unlimited"}));
    });
}

#[test]
fn alternate_exchange_takes_what_is_unroutable_unless_an_argument_names_another() {
    on_any_broker(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.subscribe("amq.fanout", "", "by-policy");
        client.subscribe("amq.topic", "#", "by-argument");
        client.call(durable_exchange("events", "direct"));
        let arguments = table([("alternate-exchange", text("amq.topic"))]);
        client.call(exchange::Declare { arguments, ..durable_exchange("events.own", "direct") });

        let definition = json!({"alternate-exchange": "amq.fanout"});
        api.set("policies/VHOST/rule", json!({"pattern": "^events", "definition": definition}));
        api.await_has("exchanges/VHOST/events", json!({"policy": "rule"}));
        client.publish_confirmed([to("events", "k", "a"), to("events.own", "k", "b")]);
        api.delete("policies/VHOST/rule").is(204);
        client.publish_confirmed([to("events", "k", "c")]);

        assert_eq!(client.drain("by-policy"), ["a"]);
        assert_eq!(client.drain("by-argument"), ["b"]);
    });
}

#[test]
fn max_age_and_max_length_bytes_trim_a_stream() {
    for definition in [json!({"max-length-bytes": 1}), json!({"max-age": "1s"})] {
        on_leveret_with(SMALL_LOG, |broker| {
            let mut client = broker.connect();
            let segment = ("x-stream-max-segment-size-bytes", 20_000.into());
            client.call(typed_queue("stream", "jobs", [segment]));
            client.publish_confirmed(numbered("jobs", 0..600).map(|(_, message)| message));

            impose(broker, definition.clone());

            eventually("the stream is trimmed", || client.ready("jobs") < 600);
        });
    }
}

#[test]
fn consumer_timeout_takes_back_what_a_consumer_holds() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        let mut client = broker.connect();
        client.call(consume_as("slow", "jobs"));
        client.delivery();

        impose(broker, json!({"consumer-timeout": 20}));

        assert_eq!(client.expect::<basic::Cancel>().consumer_tag.as_str(), "slow");
        client.await_ready("jobs", 1);
    });
}

#[test]
fn max_priority_orders_new_messages_and_loses_none_when_it_goes() {
    on_leveret(|broker| {
        broker.fill("jobs", ["old"]);
        let mut client = broker.connect();
        let urgent = |body, priority| to_queue("jobs", body).persistent().priority(priority);

        impose(broker, json!({"max-priority": 5}));
        client.publish_confirmed([urgent("later", 0), urgent("soon", 2), urgent("now", 5)]);
        assert_eq!(broker.api().browse("jobs"), ["now", "soon", "old", "later"]);
        kill_and_reshard(broker);
        assert_eq!(broker.api().browse("jobs"), ["now", "soon", "old", "later"]);

        broker.api().delete("policies/VHOST/rule").is(204);
        kill_and_reshard(broker);
        broker.connect().publish_confirmed([urgent("last", 5)]);
        assert_eq!(broker.connect().drain("jobs"), ["now", "soon", "old", "later", "last"]);
    });
}

#[test]
fn single_active_consumer_stands_the_others_by_until_it_goes() {
    on_leveret(|broker| {
        broker.fill("jobs", NOTHING);
        let mut client = broker.connect();
        client.start_consumer(2, consume_as("first", "jobs"));
        client.start_consumer(2, consume_as("second", "jobs"));

        impose(broker, json!({"single-active-consumer": true}));
        client.put("jobs", &["a", "b", "c"]);
        assert_eq!(client.shares(2), ["first a", "first b"]);
        client.assert_held_back("jobs", 1);

        broker.api().delete("policies/VHOST/rule").is(204);
        assert_eq!(client.shares(1), ["second c"]);
    });
}

#[test]
fn message_groups_hold_a_group_at_one_consumer_until_they_go() {
    on_leveret(|broker| {
        broker.fill("jobs", NOTHING);
        let mut client = broker.connect();
        let grouped = |body: &str| to_queue("jobs", body).header("x-group-id", text(&body[..1]));
        client.publish_confirmed(["a1", "a2", "b1"].map(grouped));

        impose(broker, json!({"message-groups": true}));
        client.start_consumer(1, consume_as("first", "jobs"));
        assert_eq!(client.shares(1), ["first a1"]);
        client.start_consumer(2, consume_as("second", "jobs"));
        assert_eq!(client.shares(1), ["second b1"]);

        broker.api().delete("policies/VHOST/rule").is(204);
        assert_eq!(client.shares(1), ["second a2"]);
    });
}

#[test]
fn deduplication_starts_survives_a_kill_and_stops() {
    on_leveret(|broker| {
        broker.fill("jobs", NOTHING);
        let job = |id, body| to_queue("jobs", body).persistent().id(id);

        impose(broker, json!({"message-deduplication": true}));
        broker.connect().publish_confirmed([job(1, "a"), job(1, "copy")]);
        kill_and_reshard(broker);
        broker.connect().publish_confirmed([job(1, "late copy")]);
        broker.api().delete("policies/VHOST/rule").is(204);
        broker.connect().publish_confirmed([job(1, "b")]);

        assert_eq!(broker.api().browse("jobs"), ["a", "b"]);
    });
}

#[test]
fn cache_size_and_cache_ttl_bound_what_is_remembered() {
    on_leveret(|broker| {
        broker.fill("jobs", NOTHING);
        let mut client = broker.connect();
        let job = |id: &str| to_queue("jobs", id).id(id);

        impose(broker, json!({"message-deduplication": true, "cache-size": 1}));
        client.publish_confirmed(["a", "a", "b", "a"].map(job));
        assert_eq!(client.drain("jobs"), ["a", "b", "a"]);

        impose(broker, json!({"message-deduplication": true, "cache-ttl": 1}));
        eventually("a key is forgotten", || {
            client.publish_confirmed([job("c")]);
            client.ready("jobs") > 1
        });
    });
}

#[test]
fn delayed_retry_holds_a_requeued_message_back() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a", "b"]);
        let mut client = broker.connect();
        let tag = client.fetch("jobs").delivery_tag;

        impose(
            broker,
            json!({"delayed-retry-type": "all", "delayed-retry-min": HOUR, "delayed-retry-max": HOUR}),
        );
        client.send(requeue(tag));

        assert_eq!(client.drain("jobs"), ["b"]);
    });
}

#[test]
fn policy_cannot_change_the_type_of_a_queue() {
    on_any_broker(|broker| {
        let policy = json!({"pattern": "", "definition": {"queue-type": "stream"}});
        broker.api().put("policies/VHOST/rule", policy).refuses(400, &["queue-type"]);
    });
}

#[test]
fn no_message_is_lost_while_keys_come_and_go_under_deliveries_and_kills() {
    let definitions = [
        json!({"max-priority": 2}),
        json!({"max-priority": 4, "message-groups": true}),
        json!({"message-groups": true, "single-active-consumer": true}),
        json!({"message-deduplication": true, "message-ttl": HOUR}),
        json!({"delayed-retry-type": "all", "delayed-retry-min": 2, "message-groups": true}),
        json!({"dead-letter-exchange": "", "max-length": 100_000, "delivery-limit": 1000}),
        json!({"expires": HOUR}),
    ];
    const ROUNDS: u64 = 30;
    const BATCH: u64 = 20;
    on_leveret_with(SMALL_LOG, |broker| {
        let mut rng = fastrand::Rng::with_seed(number_from_env("LEVERET_TEST_SEED", 1));
        let kind = if rng.bool() { "classic" } else { "quorum" };
        let mut unseen = BTreeSet::from_iter(0..ROUNDS * BATCH);
        let mut take = |client: &mut Client, keeps: bool| {
            let delivery = client.delivery();
            if keeps {
                unseen.remove(&number_of(&delivery.body));
                client.send(ack(delivery.delivery_tag));
            } else {
                client.send(requeue(delivery.delivery_tag));
            }
        };
        let join = |broker: &Broker| {
            let mut client = broker.connect();
            client.call(typed_queue(kind, "jobs", [("x-delivery-limit", 1000.into())]));
            client.start_consumer(3, consume("jobs"));
            client.start_consumer(3, consume("jobs"));
            client
        };

        let mut client = join(broker);
        for round in 0..ROUNDS {
            let batch = numbered("jobs", round * BATCH..(round + 1) * BATCH);
            client.publish_confirmed(batch.map(|(number, message)| {
                message.id(number).priority(rng.u8(..6)).header("x-group-id", rng.i32(0..4))
            }));
            broker.govern(rng.choice(&definitions).unwrap().clone());
            (0..BATCH / 2).for_each(|_| take(&mut client, rng.bool()));
            if round % 10 == 9 {
                kill_and_reshard(broker);
                client = join(broker);
            }
        }

        client.close();
        let api = broker.api();
        api.await_has(
            "queues/VHOST/jobs",
            json!({"messages_unacknowledged": 0, "messages_delayed": 0}),
        );
        broker.connect().numbers("jobs").iter().for_each(|number| _ = unseen.remove(number));
        assert_eq!(unseen, BTreeSet::new());
        api.await_has("queues/VHOST/jobs", json!({"messages": 0, "message_bytes": 0}));
    });
}
