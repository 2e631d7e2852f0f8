//! Declaring, reading and deleting queues.

use super::kit::*;

#[test]
fn queue_is_declared_as_over_amqp() {
    on_any_broker(|broker| {
        let (api, path) = (broker.api(), "queues/VHOST/jobs");
        let body =
            json!({"durable": true, "arguments": {"x-max-length": 5, "note": ["a", {"b": 1.5}]}});

        api.put(path, body.clone()).is(201);
        api.put(path, body.clone()).is(204);

        api.put(path, json!({"durable": true})).refuses(400, &["inequivalent", "x-max-length"]);
        broker.connect().call(queue_with("jobs", [("x-max-length", 5.into())]));
        let found = api.read(path);
        assert_has(&found, body);
        assert_has(
            &found,
            json!({
                "name": "jobs", "vhost": broker.vhost, "type": "classic", "auto_delete": false,
                "exclusive": false, "arguments": {"x-queue-type": "classic"},
            }),
        );
    });
}

#[test]
fn queue_is_transient_by_default_and_takes_booleans_as_text() {
    on_any_broker(|broker| {
        let api = broker.api();
        api.put("queues/VHOST/a", json!({})).is(201);
        api.put("queues/VHOST/b", json!({"durable": "true", "auto_delete": "false"})).is(201);
        assert_has(&api.read("queues/VHOST"), json!([{"durable": false}, {"durable": true}]));
    });
}

#[test]
fn bad_queue_is_refused() {
    on_any_broker(|broker| {
        let api = broker.api();
        let with = |arguments| json!({"durable": true, "arguments": arguments});
        api.put("queues/VHOST/a", with(json!({"x-message-ttl": -1})))
            .refuses(400, &["x-message-ttl"]);
        api.put("queues/VHOST/a", json!({"durable": "perhaps"})).is(400);
        api.put("queues/VHOST/a", json!({"arguments": {"x-queue-type": "quorum"}})).is(400);
        assert_eq!(api.put("queues/nowhere/a", json!({})).is(404).json()["error"], "not_found");
        assert_eq!(api.get("queues/VHOST/a").is(404).json()["error"], "Object Not Found");
        api.get("queues/nowhere").is(404);
    });
}

#[test]
fn name_may_hold_any_character() {
    on_any_broker(|broker| {
        for name in ["a/b", "a b+c", "100%25", "заказы.注文", "?#&", "detailed"] {
            let path = format!("queues/VHOST/{}", encoded(name));
            broker.api().put(&path, json!({"durable": true})).is(201);
            assert_eq!(broker.api().read(&path)["name"], name);
            assert!(broker.connect().has_queue(name));
        }
    });
}

#[test]
fn delete_honours_if_empty_and_if_unused() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a", "b"]);
        let (api, mut client) = (broker.api(), broker.connect());
        client.start_consumer(1, consume("jobs"));

        api.delete("queues/VHOST/jobs?if-empty=true").refuses(400, &["not empty"]);
        api.delete("queues/VHOST/jobs?if-unused=true").refuses(400, &["in use"]);
        api.delete("queues/VHOST/jobs?if-empty=false").is(204);

        client.expect::<basic::Cancel>();
        api.delete("queues/VHOST/jobs").is(404);
    });
}

#[test]
fn exclusive_queue_names_its_owner_and_is_closed_to_the_api() {
    on_any_broker(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.call(exclusive_queue("mine"));
        let owners = api.await_has("vhosts/VHOST/connections", json!([{"user": "guest"}]));

        let owned = json!({"exclusive": true, "owner_pid_details": {"name": owners[0]["name"]}});
        api.await_has("queues/VHOST/mine", owned);

        api.post("queues/VHOST/mine/get", taking(1, "ack_requeue_false")).is(400);
        api.delete("queues/VHOST/mine/contents").is(400);
    });
}

#[test]
fn counts_follow_the_messages_in_one_queue_in_the_list_and_in_the_vhost() {
    on_either_type(|broker, kind| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.call(typed_queue(kind, "jobs", []));
        client.put("jobs", &["aa", "bb", "cc", "dd"]);
        client.start_consumer(1, consume_as("worker", "jobs"));
        let tag = client.delivery().delivery_tag;
        client.send(ack(tag));
        client.delivery();

        let counts = json!({"messages": 3, "messages_ready": 2, "messages_unacknowledged": 1});
        api.await_has("vhosts/VHOST", counts.clone());
        api.await_has("queues/VHOST", json!([counts]));
        api.await_has("queues/VHOST/jobs", counts);
        api.await_has(
            "queues/VHOST/jobs",
            json!({
                "type": kind, "state": "running", "consumers": 1, "message_bytes_ready": 4,
                "consumer_details": [{"consumer_tag": "worker"}],
                "message_stats": {"publish": 4, "deliver_get": 2, "ack": 1},
            }),
        );
    });
}

#[test]
fn rates_rise_with_traffic() {
    // The first sample takes five seconds.
    once_on_any_broker(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.call(durable_queue("jobs"));
        let mut still = vec![
            ("overview", "/message_stats/publish_details/rate"),
            ("exchanges/VHOST/amq.default", "/message_stats/publish_in_details/rate"),
            ("vhosts/VHOST", "/message_stats/publish_details/rate"),
            ("vhosts/VHOST/channels", "/0/message_stats/confirm_details/rate"),
            ("vhosts/VHOST/connections", "/0/recv_oct_details/rate"),
            ("queues/VHOST/jobs", "/message_stats/deliver_get_details/rate"),
            // What KEDA asks for.
            (
                "queues/VHOST?page=1&use_regex=true&pagination=false&name=%5Ejo&page_size=100",
                "/items/0/message_stats/publish_details/rate",
            ),
        ];

        eventually("every rate has risen", || {
            client.put("jobs", &["a"]);
            client.drain("jobs");
            sleep(100);
            still.retain(|(path, rate)| {
                api.read(path).pointer(rate).and_then(Value::as_f64).is_none_or(|it| it <= 0.0)
            });
            still.is_empty()
        });
    });
}

#[test]
fn counts_are_exact_as_soon_as_a_publish_is_confirmed() {
    on_leveret(|broker| {
        for count in 1..=3 {
            broker.fill("jobs", ["a"]);
            assert_eq!(broker.api().read("queues/VHOST/jobs")["messages"], count);
            assert_eq!(broker.api().read("queues")[0]["messages"], count);
            assert_eq!(broker.api().read("overview")["queue_totals"]["messages"], count);
        }
    });
}

#[test]
fn queue_tells_its_oldest_message_and_how_long_the_others_waited() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a", "b", "c"]);
        let (api, mut client) = (broker.api(), broker.connect());
        let age = || api.read("queues/VHOST/jobs")["oldest_message_age_ms"].as_u64();
        eventually("the oldest has aged", || age() >= Some(20));

        client.drain("jobs");

        assert_eq!(age().unwrap_or(0), 0);
        let queue = api.read("queues/VHOST/jobs");
        assert!(queue["shard"].as_u64().is_some_and(|shard| shard < broker.shards as u64));
        let waits = &queue["time_in_queue"];
        let buckets = waits["buckets"].as_array().unwrap();
        assert_eq!(waits["count"], 3);
        assert!(waits["sum_ms"].as_f64() >= Some(20.0));
        assert_eq!(buckets.iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>(), 3);
        assert!(buckets[0]["le_ms"].is_number() && buckets.last().unwrap()["le_ms"].is_null());
    });
}

#[test]
fn unacked_count_falls_however_a_delivery_ends() {
    type Ending = fn(&mut Client, u64);
    let endings: [(Ending, u64); 6] = [
        (|client, tag| client.send(ack(tag)), 0),
        (|client, tag| client.send(discard(tag)), 0),
        (|client, tag| client.send(requeue(tag)), 1),
        (|client, _| _ = client.call(basic::Recover { requeue: true }), 1),
        (|client, _| client.close_channel(), 1),
        (
            |client, tag| {
                client.call(tx::Select {});
                client.send(ack(tag));
                client.call(tx::Commit {});
            },
            0,
        ),
    ];
    for kind in ["classic", "quorum"] {
        on_leveret(|broker| {
            let api = broker.api();
            for (end, left) in endings {
                let mut client = broker.connect();
                client.declare_with_morgue(typed_queue(kind, "jobs", []));
                client.call(purge("jobs"));
                client.put("jobs", &["four"]);
                let tag = client.open_channel(2).fetch("jobs").delivery_tag;
                let held = json!({"messages_unacknowledged": 1, "message_bytes_unacknowledged": 4});
                assert_has(&api.read("queues/VHOST/jobs"), held);

                end(&mut client, tag);

                let counts = json!({"messages_unacknowledged": 0, "messages": left, "message_bytes": 4 * left});
                api.await_has("queues/VHOST/jobs", counts);
            }
        });
    }
}

#[test]
fn counts_are_back_after_a_kill() {
    with_each_backlog(|broker, count| {
        broker.fill("jobs", (0..count).map(|number| numbered_body(number, KIB)));
        let mut client = broker.connect();
        client.fetch("jobs");

        kill_and_reshard(broker);

        let bytes = count * KIB as u64;
        let counts = json!({"messages": count, "messages_ready": count, "message_bytes": bytes});
        assert_has(&broker.api().read("queues/VHOST/jobs"), counts);
    });
}

#[test]
fn stream_counts_its_messages_once_however_many_read_them() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(typed_queue("stream", "jobs", []));
        client.start_consumer(5, consume("jobs"));
        client.start_consumer(5, consume("jobs"));
        client.put("jobs", &["a", "b"]);
        client.deliveries(4);

        assert_has(&broker.api().read("queues/VHOST/jobs"), json!({"messages": 2, "consumers": 2}));
    });
}
