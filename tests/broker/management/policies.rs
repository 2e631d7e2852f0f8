//! Which policy applies, and how it meets arguments and operator policies.

use super::kit::*;

fn policy(pattern: &str, priority: i32, definition: Value) -> Value {
    json!({"pattern": pattern, "priority": priority, "definition": definition})
}

/// How many of ten messages the queue keeps.
#[track_caller]
fn room(client: &mut Client, queue: &str) -> usize {
    client.put(queue, &["a"; 10]);
    client.drain(queue).len()
}

#[test]
fn policy_is_made_changed_listed_and_deleted() {
    for area in ["policies", "operator-policies"] {
        on_any_broker(|broker| {
            let (api, path) = (broker.api(), format!("{area}/VHOST/rule"));
            api.get(&path).is(404);

            api.put(&path, json!({"pattern": "^a", "definition": {"max-length": 1}})).is(201);
            assert_has(&api.read(&path), json!({"apply-to": "all", "priority": 0}));
            let changed = json!({
                "vhost": broker.vhost, "name": "rule", "pattern": "^b", "apply-to": "queues",
                "priority": -2, "definition": {"message-ttl": 5},
            });
            api.put(&path, changed.clone()).is(204);

            assert_eq!(api.read(&format!("{area}/VHOST")), json!([changed]));
            assert!(api.read(area).as_array().unwrap().contains(&changed));
            api.delete(&path).is(204);
            api.delete(&path).is(404);
        });
    }
}

#[test]
fn bad_policy_is_refused() {
    on_any_broker(|broker| {
        let (api, good) = (broker.api(), json!({"max-length": 1}));
        for bad in [
            policy("(", 0, good.clone()),
            policy("", 0, json!({})),
            policy("", 0, json!({"max-length": -1})),
            policy("", 0, json!({"max-length": "5"})),
            policy("", 0, json!({"overflow": "spill"})),
            policy("", 0, json!({"expires": 0})),
            policy("", 0, json!({"dead-letter-exchange": 7})),
            json!({"pattern": "", "apply-to": "hares", "definition": good}),
            json!({"definition": good}),
        ] {
            println!("{bad}");
            api.put("policies/VHOST/rule", bad).refuses(400, &[]);
        }
        let misspelt = policy("", 0, json!({"max-lenght": 1}));
        api.put("policies/VHOST/rule", misspelt).refuses(400, &["max-lenght"]);
        let rerouting = policy("", 0, json!({"dead-letter-exchange": "x"}));
        api.put("operator-policies/VHOST/cap", rerouting).refuses(400, &["dead-letter-exchange"]);
        assert_eq!(api.read("policies/VHOST"), json!([]));
    });
}

#[test]
fn keys_that_tune_rabbitmqs_storage_and_cluster_are_taken() {
    on_any_broker(|broker| {
        broker.govern(json!({
            "queue-mode": "lazy", "queue-version": 2, "queue-leader-locator": "balanced",
            "target-group-size": 3, "dead-letter-strategy": "at-most-once",
        }));
        broker.fill("jobs", ["a"]);
    });
}

#[test]
fn only_the_highest_matching_policy_applies_and_the_next_follows_it() {
    on_any_broker(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.call(durable_queue("jobs"));
        api.set("policies/VHOST/low", policy("ob", 1, json!({"max-length": 2})));
        api.set("policies/VHOST/high", policy("^(?!x)", 2, json!({"message-ttl": HOUR})));
        api.set("policies/VHOST/other", policy("^x", 3, json!({"max-length": 1})));

        let found = api.await_has("queues/VHOST/jobs", json!({"policy": "high"}));
        assert_eq!(found["effective_policy_definition"], json!({"message-ttl": HOUR}));
        assert_eq!(room(&mut client, "jobs"), 10);

        api.delete("policies/VHOST/high").is(204);
        api.await_has("queues/VHOST/jobs", json!({"policy": "low"}));
        assert_eq!(room(&mut client, "jobs"), 2);

        api.delete("policies/VHOST/low").is(204);
        api.await_has(
            "queues/VHOST/jobs",
            json!({"policy": null, "effective_policy_definition": {}}),
        );
        assert_eq!(room(&mut client, "jobs"), 10);
    });
}

#[test]
fn apply_to_picks_the_kind() {
    on_any_broker(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        for kind in ["classic", "quorum", "stream"] {
            client.call(typed_queue(kind, kind, []));
        }
        for (target, governed) in [
            ("classic_queues", [true, false, false]),
            ("quorum_queues", [false, true, false]),
            ("streams", [false, false, true]),
            ("exchanges", [false; 3]),
            ("queues", [true; 3]),
        ] {
            let definition = json!({"max-length-bytes": 1_000_000});
            api.set(
                "policies/VHOST/rule",
                json!({"pattern": "", "apply-to": target, "definition": definition}),
            );
            let expected = governed.map(|is| json!({"policy": is.then_some("rule")}));
            api.await_has("queues/VHOST", json!(expected));
        }
    });
}

#[test]
fn lowest_limit_of_argument_policy_and_operator_policy_wins() {
    on_any_broker(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        for (name, [argument, user, operator]) in
            [("a", [2, 4, 6]), ("b", [6, 2, 4]), ("c", [4, 6, 2])]
        {
            let limit = |length| policy(name, 0, json!({"max-length": length}));
            api.set(&format!("policies/VHOST/{name}"), limit(user));
            api.set(&format!("operator-policies/VHOST/{name}"), limit(operator));
            client.call(queue_with(name, [("x-max-length", argument.into())]));
            assert_eq!(room(&mut client, name), 2, "{name}");
        }
    });
}

#[test]
fn operator_policy_is_merged_with_the_policy() {
    on_any_broker(|broker| {
        let api = broker.api();
        broker.fill("jobs", NOTHING);
        broker.govern(json!({"max-length": 9, "message-ttl": HOUR}));
        api.set(
            "operator-policies/VHOST/cap",
            policy("", 0, json!({"max-length": 3, "expires": HOUR})),
        );

        let merged = json!({"max-length": 3, "message-ttl": HOUR, "expires": HOUR});
        let expected = json!({"policy": "rule", "operator_policy": "cap", "effective_policy_definition": merged});
        api.await_has("queues/VHOST/jobs", expected);
    });
}

#[test]
fn dead_letter_argument_beats_the_policy_key_by_key() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.subscribe("amq.direct", "by-policy", MORGUE);
        broker.govern(
            json!({"dead-letter-exchange": "amq.fanout", "dead-letter-routing-key": "by-policy"}),
        );
        client.call(queue_with("jobs", [("x-dead-letter-exchange", text("amq.direct"))]));
        client.put("jobs", &["a"]);

        client.discard_next("jobs");

        assert_eq!(client.await_message(MORGUE).exchange.as_str(), "amq.direct");
    });
}

#[test]
fn policy_is_no_part_of_a_queues_arguments() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        broker.govern(json!({"max-length": 2}));
        client.call(durable_queue("jobs"));

        client.call(durable_queue("jobs"));
        client.assert_refused_for("x-max-length", queue_with("jobs", [("x-max-length", 2.into())]));
        assert_eq!(
            broker.api().read("queues/VHOST/jobs")["arguments"]["x-max-length"],
            Value::Null
        );
    });
}

#[test]
fn key_that_a_type_of_queue_lacks_does_it_no_harm() {
    on_leveret(|broker| {
        broker.govern(
            json!({"max-length": 1, "max-priority": 3, "max-age": "1h", "message-ttl": HOUR}),
        );
        let mut client = broker.connect();
        client.call(typed_queue("stream", "jobs.log", []));
        client.call(durable_queue("jobs"));

        client.put("jobs.log", &["a", "b"]);

        assert_eq!(client.ready("jobs.log"), 2);
        assert_eq!(room(&mut client, "jobs"), 1);
    });
}

#[test]
fn policies_govern_old_and_new_queues_after_a_crash() {
    on_leveret_with(SMALL_LOG, |broker| {
        broker.fill("jobs", NOTHING);
        broker.govern(json!({"max-length": 3}));
        broker.api().set("operator-policies/VHOST/cap", policy("new", 0, json!({"max-length": 2})));
        broker.api().set("policies/VHOST/gone", policy("jobs", 9, json!({"max-length": 1})));
        broker.api().delete("policies/VHOST/gone").is(204);

        let mut client = crash(broker);

        client.call(durable_queue("jobs.new"));
        assert_eq!([room(&mut client, "jobs"), room(&mut client, "jobs.new")], [3, 2]);
    });
}
