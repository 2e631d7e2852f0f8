//! Publishing, getting and purging.

use super::kit::*;

const PUBLISH: &str = "exchanges/VHOST/amq.default/publish";
const GET: &str = "queues/VHOST/jobs/get";

#[test]
fn publish_says_whether_it_was_routed() {
    on_any_broker(|broker| {
        broker.fill("jobs", NOTHING);
        let api = broker.api();

        assert_eq!(api.post(PUBLISH, letter("jobs", "a")).is(200).json(), json!({"routed": true}));
        assert_eq!(api.post(PUBLISH, letter("none", "b")).is(200).json(), json!({"routed": false}));

        assert_eq!(broker.connect().drain("jobs"), ["a"]);
    });
}

#[test]
fn properties_and_binary_bodies_come_through_whole() {
    on_any_broker(|broker| {
        broker.fill("jobs", NOTHING);
        let (api, mut client) = (broker.api(), broker.connect());
        let message = json!({
            "routing_key": "jobs", "payload": "AP8Q", "payload_encoding": "base64",
            "properties": {
                "content_type": "a/b", "content_encoding": "raw", "delivery_mode": 2, "priority": 3,
                "correlation_id": "c", "reply_to": "r", "expiration": "3600000", "message_id": "m",
                "timestamp": 1_700_000_000, "type": "t", "user_id": "guest", "app_id": "shop",
                "headers": {"text": "é", "count": -7, "share": 0.5, "list": [true, {"deep": 1}]},
            },
        });
        api.post(PUBLISH, message.clone()).is(200);
        api.post(PUBLISH, message.clone()).is(200);

        let fetched = client.fetch("jobs");
        assert_eq!(fetched.body, [0, 255, 16]);
        assert_eq!(*fetched.properties().priority(), Some(3));
        assert_eq!(fetched.header("text"), Some(text("é")));
        assert_has(&api.post(GET, taking(1, "ack_requeue_false")).is(200).json(), json!([message]));
    });
}

#[test]
fn bad_publish_is_refused() {
    on_any_broker(|broker| {
        let api = broker.api();
        let with = |field: &str, value| {
            let mut message = letter("jobs", "not base64!");
            message[field] = value;
            message
        };
        api.post(PUBLISH, json!({"routing_key": "jobs"})).is(400);
        api.post(PUBLISH, with("payload_encoding", json!("morse"))).is(400);
        api.post(PUBLISH, with("properties", json!({"user_id": "somebody"}))).is(400);
        api.post(PUBLISH, with("properties", json!({"expiration": "soon"}))).is(400);
        api.post("exchanges/VHOST/missing/publish", letter("jobs", "a")).is(404);
    });
}

#[test]
fn publish_that_a_queue_or_a_limit_turns_away_is_an_error() {
    on_leveret_with(&["limits.message_size=4KiB"], |broker| {
        let api = broker.api();
        let full = json!({"x-max-length": 0, "x-overflow": "reject-publish"});
        api.set("queues/VHOST/full", json!({"arguments": full}));
        api.set("exchanges/VHOST/inner", json!({"type": "fanout", "internal": true}));

        api.post(PUBLISH, letter("full", "a")).is(400);
        api.post(PUBLISH, letter("none", &"a".repeat(5 * KIB))).is(400);
        api.post("exchanges/VHOST/inner/publish", letter("", "a")).refuses(400, &["internal"]);
    });
}

#[test]
fn get_describes_each_message_and_counts_down() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.subscribe("amq.direct", "key", "jobs");
        client.publish_confirmed(["héllo", "b", "c"].map(|body| to("amq.direct", "key", body)));

        let taken = broker.api().post(GET, taking(2, "ack_requeue_false")).is(200).json();

        assert_has(
            &taken,
            json!([
                {
                    "payload": "héllo", "payload_bytes": 6, "payload_encoding": "string",
                    "exchange": "amq.direct", "routing_key": "key", "redelivered": false,
                    "message_count": 2, "properties": [],
                },
                {"payload": "b", "message_count": 1},
            ]),
        );
        assert_eq!(client.drain("jobs"), ["c"]);
    });
}

#[test]
fn ackmode_decides_what_becomes_of_a_message() {
    on_any_broker(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.declare_with_morgue(durable_queue("jobs"));
        for (ackmode, left, dead) in [
            ("ack_requeue_true", &["a (again)", "b (again)"][..], 0),
            ("reject_requeue_true", &["a (again)", "b (again)"], 0),
            ("ack_requeue_false", &[], 0),
            ("reject_requeue_false", &[], 2),
        ] {
            client.put("jobs", &["a", "b"]);

            assert_eq!(
                each(&api.post(GET, taking(5, ackmode)).is(200).json(), "payload"),
                ["a", "b"]
            );

            client.await_ready("jobs", left.len() as u64);
            assert_eq!(client.drain("jobs"), left);
            client.await_ready(MORGUE, dead);
        }
    });
}

#[test]
fn get_truncates_and_encodes_as_asked() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["abcdef"]);
        let body = json!({"count": "1", "ackmode": "ack_requeue_true", "encoding": "base64", "truncate": 3});
        let expected =
            json!([{"payload": "YWJj", "payload_bytes": 6, "payload_encoding": "base64"}]);
        assert_has(&broker.api().post(GET, body).is(200).json(), expected);
    });
}

#[test]
fn bad_get_is_refused() {
    on_any_broker(|broker| {
        let api = broker.api();
        api.post(GET, taking(1, "ack_requeue_true")).is(404);
        broker.fill("jobs", NOTHING);
        api.post(GET, json!({"count": 1, "encoding": "auto"})).refuses(400, &["ackmode"]);
        assert_eq!(api.post(GET, taking(1, "ack_requeue_true")).is(200).json(), json!([]));
    });
}

#[test]
fn purge_spares_what_is_unacked() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a", "b", "c"]);
        let mut client = broker.connect();
        let tag = client.fetch("jobs").delivery_tag;

        broker.api().delete("queues/VHOST/jobs/contents").is(204);

        client.send(requeue(tag));
        assert_eq!(client.drain("jobs"), ["a (again)"]);
        broker.api().delete("queues/VHOST/missing/contents").is(404);
    });
}

#[test]
fn answered_publish_and_purge_survive_a_kill() {
    on_leveret(|broker| {
        broker.fill("jobs", ["old"]);
        let mut message = letter("jobs", "new");
        message["properties"]["delivery_mode"] = 2.into();

        broker.api().delete("queues/VHOST/jobs/contents").is(204);
        broker.api().post(PUBLISH, message).is(200);
        kill_and_reshard(broker);

        assert_eq!(broker.api().browse("jobs"), ["new"]);
    });
}

#[test]
fn publish_is_copied_delayed_and_deduplicated_as_over_amqp() {
    on_leveret(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        let later = json!({"type": "x-delayed-message", "arguments": {"x-delayed-type": "direct"}});
        api.set("exchanges/VHOST/later", later);
        client.call(queue_with("jobs", [("x-message-deduplication", true.into())]));
        client.call(bind("later", "jobs", "jobs"));
        client.subscribe("later", "copy", "copy");
        let mut message = letter("jobs", "a");
        message["properties"] =
            json!({"message_id": "1", "headers": {"x-delay": 5, "BCC": ["copy"]}});

        for _ in 0..2 {
            api.post("exchanges/VHOST/later/publish", message.clone()).is(200);
        }

        client.await_ready("copy", 2);
        let delivered = client.await_message("jobs");
        assert_eq!([delivered.header("x-delay"), delivered.header("BCC")], [Some(long(-5)), None]);
        assert_eq!(client.drain("jobs"), NOTHING);
    });
}
