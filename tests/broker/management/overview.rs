//! The broker as a whole: overview, node, health, feature flags and parameters.

use super::kit::*;

#[test]
fn overview_has_what_clients_read() {
    on_any_broker(|broker| {
        let overview = broker.api().read("overview");

        let texts = "cluster_name node rabbitmq_version management_version \
            product_name product_version rates_mode";
        assert_fields(&overview, Value::is_string, texts);
        let totals = "connections channels consumers queues exchanges";
        assert_fields(&overview["object_totals"], Value::is_u64, totals);
        assert_fields(&overview, Value::is_object, "queue_totals message_stats churn_rates");
        assert_eq!(overview["disable_stats"], false);
        assert_eq!(overview["rabbitmq_version"], broker.api().read("version"));
        assert!(overview["rabbitmq_version"].as_str().unwrap().starts_with("4."));
        assert!(each(&overview["exchange_types"], "name").contains(&"topic".to_owned()));
        let listeners = overview["listeners"].as_array().unwrap();
        let amqp = listeners.iter().find(|listener| listener["protocol"] == "amqp").unwrap();
        assert_has(amqp, json!({"node": overview["node"], "port": broker.amqp.port()}));
        assert!(amqp["ip_address"].is_string());
    });
}

#[test]
fn overview_adds_up_the_shards() {
    on_leveret(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        for queue in ["a", "b", "c"] {
            client.call(durable_queue(queue));
            client.put(queue, &["x", "y"]);
        }
        client.start_consumer(1, consume("a"));
        client.delivery();

        let overview = api.await_has(
            "overview",
            json!({
                "leveret_version": env!("CARGO_PKG_VERSION"),
                "object_totals": {"connections": 1, "channels": 1, "consumers": 1, "queues": 3},
                "queue_totals": {"messages": 6, "messages_ready": 5, "messages_unacknowledged": 1},
                "message_stats": {"publish": 6, "confirm": 6, "deliver_get": 1},
                "time_in_queue": {"count": 1},
            }),
        );

        assert_eq!(overview["object_totals"]["exchanges"], api.list("exchanges", "name").len());
        let shards = overview["shards"].as_array().unwrap();
        assert_eq!(shards.len(), broker.shards);
        assert_eq!(shards.iter().map(|shard| shard["queues"].as_u64().unwrap()).sum::<u64>(), 3);
        for shard in shards {
            assert_fields(shard, Value::is_number, "id connections mail_rate sync_ms batch_bytes");
            assert!((0.0..=1.0).contains(&shard["load"].as_f64().unwrap()));
        }
    });
}

#[test]
fn node_has_what_clients_read() {
    on_any_broker(|broker| {
        let api = broker.api();
        let name = api.read("overview")["node"].clone();
        api.await_has("nodes", json!([{"name": name, "running": true, "partitions": []}]));
        let node = api.read(&format!("nodes/{}", encoded(name.as_str().unwrap())));

        assert_fields(&node, Value::is_string, "os_pid type rates_mode");
        assert_fields(&node, Value::is_u64, "mem_used mem_limit disk_free disk_free_limit fd_used");
        let small = |value: &Value| value.as_u64().is_some_and(|it| u32::try_from(it).is_ok());
        assert_fields(&node, small, "uptime run_queue processors fd_total proc_total");
        assert_fields(&node, |value| *value == false, "mem_alarm disk_free_alarm being_drained");
        assert_fields(&node, Value::is_array, "enabled_plugins applications");
        assert!(!api.read(&format!("nodes/{}/memory", name.as_str().unwrap()))["memory"].is_null());
        api.send("POST", "rebalance/queues", "").is(204);
        api.get("nodes/nobody@nowhere").is(404);
    });
}

#[test]
fn health_checks_pass_and_those_for_a_missing_listener_fail() {
    on_any_broker(|broker| {
        let api = broker.api();
        let port = format!("port-listener/{}", broker.amqp.port());
        let checks = "alarms local-alarms virtual-hosts node-is-quorum-critical is-in-service \
            ready-to-serve-clients protocol-listener/amqp certificate-expiration/1/days";
        for check in checks.split_whitespace().chain([&*port]) {
            api.await_has(&format!("health/checks/{check}"), json!({"status": "ok"}));
        }
        assert_eq!(api.read("aliveness-test/VHOST"), json!({"status": "ok"}));
        api.get("aliveness-test/nowhere").is(404);

        let failure = api.get("health/checks/port-listener/1").is(503).json();
        assert_has(&failure, json!({"status": "failed", "missing": 1}));
        let failure = api.get("health/checks/protocol-listener/mqtt").is(503).json();
        assert_has(&failure, json!({"status": "failed", "missing": ["mqtt"]}));
    });
}

#[test]
fn shortage_fails_the_alarm_check_and_leaves_the_api_working() {
    on_leveret_with(&["limits.disk_free=1000000GB"], |broker| {
        let api = broker.api();
        api.await_has("nodes", json!([{"disk_free_alarm": true, "mem_alarm": false}]));

        let failure = api.get("health/checks/alarms").is(503).json();

        assert_has(&failure, json!({"status": "failed", "alarms": [{"resource": "disk"}]}));
        api.put("queues/VHOST/jobs", json!({"durable": true})).is(201);
        api.post("exchanges/VHOST/amq.default/publish", letter("jobs", "a")).is(503);
        let mut client = broker.connect();
        client.publish(to_queue("jobs", "a"));
        let blocked = api.await_has("connections", json!([{"state": "blocked"}]));
        api.delete(&format!("connections/{}", encoded(&each(&blocked, "name")[0]))).is(204);
        assert_eq!(client.closed(), Closed::Connection(320));
    });
}

#[test]
fn feature_flags_that_clients_ask_for_are_enabled() {
    on_any_broker(|broker| {
        let flags = broker.api().read("feature-flags");
        for name in ["quorum_queue", "stream_queue"] {
            let flag = flags.as_array().unwrap().iter().find(|flag| flag["name"] == name).unwrap();
            assert_eq!(flag["state"], "enabled");
            assert_fields(flag, Value::is_string, "desc doc_url stability provided_by");
            broker.api().put(&format!("feature-flags/{name}/enable"), json!({})).is(204);
        }
        assert!(broker.api().read("deprecated-features/used").is_array());
    });
}

#[test]
fn cluster_name_is_changed_for_good() {
    on_leveret(|broker| {
        broker.api().put("cluster-name", json!({"name": "warren"})).is(204);
        kill_and_reshard(broker);
        assert_eq!(broker.api().read("cluster-name"), json!({"name": "warren"}));
        assert_eq!(broker.api().read("overview")["cluster_name"], "warren");
    });
}

#[test]
fn global_parameter_holds_any_json() {
    on_any_broker(|broker| {
        let (api, name) = (broker.api(), broker.own("region"));
        let path = format!("global-parameters/{name}");
        let parameter = json!({"name": name, "value": {"zones": [1, "two"], "share": 0.5}});

        api.put(&path, json!({"value": "north"})).is(201);
        api.put(&path, parameter.clone()).is(204);

        assert_eq!(api.read(&path), parameter);
        assert!(api.list("global-parameters", "name").contains(&name));
        api.delete(&path).is(204);
        api.get(&path).is(404);
    });
}

#[test]
fn vhost_limits_are_a_parameter_too() {
    on_any_broker(|broker| {
        let (api, path) = (broker.api(), "parameters/vhost-limits/VHOST/limits");
        let value = json!({"max-queues": 3});

        api.put(path, json!({"value": value})).is(201);

        assert_has(&api.read("vhost-limits/VHOST"), json!([{"value": value}]));
        let listed = json!([{"component": "vhost-limits", "name": "limits", "vhost": broker.vhost, "value": value}]);
        assert_eq!(api.read("parameters/vhost-limits/VHOST"), listed);
        api.delete(path).is(204);
        api.get(path).is(404);
        assert_eq!(api.read("vhost-limits/VHOST"), json!([]));
    });
}

#[test]
fn unknown_path_method_and_body_are_refused() {
    on_any_broker(|broker| {
        let api = broker.api();
        let missing = api.get("burrows").is(404);
        assert_eq!(missing.json(), json!({"error": "Object Not Found", "reason": "Not Found"}));
        assert_eq!(missing.header("Content-Type"), Some("application/json"));
        api.delete("overview").is(405);
        api.send("PUT", "queues/VHOST/jobs", "{\"durable\": ").refuses(400, &[]);
    });
}

#[test]
fn nonsense_in_any_part_of_a_request_is_the_clients_error() {
    on_leveret(|broker| {
        let api = broker.api();
        for body in ["[1]", "7", "\"text\"", &"[".repeat(10_000)] {
            for path in ["queues/VHOST/q", "users/u", "vhosts/v", "policies/VHOST/p"] {
                api.send("PUT", path, body).refuses(400, &[]);
            }
            api.send("POST", "definitions", body).refuses(400, &[]);
        }
        for name in ["a%00b", "%FF", &"n".repeat(256)] {
            for area in ["queues/VHOST", "exchanges/VHOST", "vhosts"] {
                api.put(&format!("{area}/{name}"), json!({"type": "direct"})).is(400);
            }
        }
        let long = "k".repeat(256);
        api.post("exchanges/VHOST/amq.direct/publish", letter(&long, "a")).is(400);
        api.post("bindings/VHOST/e/amq.direct/e/amq.topic", json!({"routing_key": long})).is(400);
        api.put("queues/VHOST/q", json!({"arguments": {long: 1}})).is(400);
    });
}
