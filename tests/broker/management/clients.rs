//! Connections, channels and consumers.

use super::kit::*;

/// The path of the vhost's only connection.
#[track_caller]
fn only_connection(api: &Api) -> String {
    let found = api.await_has("vhosts/VHOST/connections", json!([{"state": "running"}]));
    format!("connections/{}", encoded(&each(&found, "name")[0]))
}

#[test]
fn connection_tells_what_was_agreed_and_goes_when_closed() {
    on_any_broker(|broker| {
        let login = Login {
            channel_max: Some(9),
            frame_max: Some(8192),
            heartbeat_seconds: 600,
            ..Login::default()
        };
        let (api, mut client) = (broker.api(), broker.log_in(login).unwrap());
        client.open_channel(2);
        let path = only_connection(&api);

        let found = api.await_has(
            &path,
            json!({
                "user": "guest", "vhost": broker.vhost, "protocol": "AMQP 0-9-1", "ssl": false,
                "auth_mechanism": "PLAIN", "channels": 2, "channel_max": 9, "frame_max": 8192,
                "timeout": 600, "port": broker.amqp.port(), "peer_host": "127.0.0.1",
                "client_properties": {"capabilities": {"basic.nack": true}},
            }),
        );

        assert_eq!(found["name"], format!("127.0.0.1:{} -> {}", found["peer_port"], broker.amqp));
        assert!(found["connected_at"].as_u64() > Some(1_600_000_000_000), "it is in milliseconds");
        assert_fields(&found, Value::is_u64, "recv_oct send_oct");
        assert_fields(&found, Value::is_string, "node host");
        client.close();
        eventually("it is gone", || api.get(&path).status == 404);
    });
}

#[test]
fn closing_a_connection_tells_it_why_and_requeues_what_it_held() {
    on_any_broker(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.call(durable_queue("jobs"));
        client.put("jobs", &["a"]);
        client.fetch("jobs");
        let path = only_connection(&api);
        let mut bystander = broker.connect();

        api.with("X-Reason", "spring cleaning").delete(&path).is(204);

        assert_eq!(client.closed(), Closed::Connection(320));
        assert_eq!(client.inbox.reason, "CONNECTION_FORCED - spring cleaning");
        bystander.await_ready("jobs", 1);
        api.delete("connections/nobody").is(404);
    });
}

#[test]
fn reason_too_long_for_amqp_is_cut() {
    on_leveret(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        api.with("X-Reason", &"é".repeat(300)).delete(&only_connection(&api)).is(204);
        assert_eq!(client.closed(), Closed::Connection(320));
    });
}

#[test]
fn all_of_a_users_connections_are_closed_at_once() {
    on_any_broker(|broker| {
        let (api, ann) = (broker.api(), broker.admit("ann", "", EVERYTHING));
        let (mut bystander, mut hers) = (broker.connect(), [ann.connect(), ann.connect()]);
        let (path, one) =
            (ann.path("connections/username"), json!({"user": ann.name, "vhost": broker.vhost}));
        api.await_has(&path, json!([one, one]));

        api.delete(&path).is(204);

        assert_eq!(hers.each_mut().map(Client::closed), [Closed::Connection(320); 2]);
        bystander.round_trip();
    });
}

#[test]
fn channel_tells_its_modes_and_what_it_holds() {
    on_any_broker(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.call(durable_queue("jobs"));
        client.put("jobs", &["a", "b", "c"]);
        client.start_consumer(2, consume_as("worker", "jobs"));
        client.deliveries(2);
        client.open_channel(7).call(tx::Select {});
        client.publish(to_queue("jobs", "d"));

        let found = api.await_has(&format!("{}/channels?sort=number", only_connection(&api)), json!([
            {
                "number": 1, "user": "guest", "vhost": broker.vhost, "state": "running",
                "confirm": true, "transactional": false, "prefetch_count": 2, "consumer_count": 1,
                "messages_unacknowledged": 2, "messages_unconfirmed": 0,
            },
            {"number": 7, "confirm": false, "transactional": true, "messages_uncommitted": 1},
        ]));

        let connection = &found[0]["connection_details"];
        assert!(connection["peer_host"].is_string() && connection["peer_port"].is_u64());
        let name = format!("{} (1)", connection["name"].as_str().unwrap());
        let detailed = json!({"name": name, "consumer_details": [{"consumer_tag": "worker"}]});
        api.await_has(&format!("channels/{}", encoded(&name)), detailed);
        api.get("channels/nobody").is(404);
    });
}

#[test]
fn consumer_tells_its_queue_its_channel_and_its_terms() {
    on_any_broker(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.call(durable_queue("jobs"));
        client.start_consumer(3, consume_with("worker", "jobs", [("x-priority", 4.into())]));

        let found = api.await_has(
            "consumers/VHOST",
            json!([{
                "consumer_tag": "worker", "queue": {"name": "jobs", "vhost": broker.vhost},
                "ack_required": true, "exclusive": false, "active": true, "prefetch_count": 3,
                "arguments": {"x-priority": 4}, "consumer_timeout": 1_800_000,
                "channel_details": {"number": 1, "user": "guest"},
            }]),
        );

        let channel = &found[0]["channel_details"];
        assert_fields(channel, Value::is_string, "name connection_name node peer_host");
        client.call(cancel("worker"));
        api.await_has("consumers/VHOST", json!([]));
    });
}

#[test]
fn standby_consumer_is_shown_as_waiting() {
    on_any_broker(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.call(queue_with("jobs", [("x-single-active-consumer", true.into())]));
        client.call(consume_as("a", "jobs"));
        client.call(consume_as("b", "jobs"));

        api.await_has(
            "consumers/VHOST?sort=consumer_tag",
            json!([
                {"active": true, "activity_status": "single_active"},
                {"active": false, "activity_status": "waiting"},
            ]),
        );
        api.await_has("queues/VHOST/jobs", json!({"single_active_consumer_tag": "a"}));
        let chosen = api.read("queues/VHOST/jobs?columns=consumer_details.exclusive");
        assert_eq!(chosen["consumer_details"][0], json!({"exclusive": false}));
    });
}
