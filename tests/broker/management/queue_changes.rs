//! Pausing a queue, and changing its arguments in place.

use super::kit::*;

const PAUSE: &str = "queues/VHOST/jobs/pause";
const RESUME: &str = "queues/VHOST/jobs/resume";
const ARGUMENTS: &str = "queues/VHOST/jobs/arguments";

#[test]
fn paused_queue_takes_publishes_and_acks_and_delivers_when_resumed() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        let (api, mut client) = (broker.api(), broker.connect());
        client.call(consume("jobs"));
        let tag = client.delivery().delivery_tag;

        api.send("PUT", PAUSE, "").is(204);
        client.send(ack(tag));
        client.put("jobs", &["b"]);

        assert_eq!(client.drain("jobs"), NOTHING);
        client.assert_held_back("jobs", 1);
        api.await_has("queues/VHOST", json!([{"state": "paused", "messages": 1, "consumers": 1}]));
        api.send("PUT", RESUME, "").is(204);
        assert_eq!(client.deliveries(1), ["b"]);
        assert_eq!(api.read("queues/VHOST/jobs")["state"], "running");
    });
}

#[test]
fn messages_expire_in_a_paused_queue() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(durable_queue("jobs"));
        broker.api().send("PUT", PAUSE, "").is(204);
        client.call(consume("jobs"));

        client.publish_confirmed([
            to_queue("jobs", "a").expiration(0),
            to_queue("jobs", "b").expiration(5),
        ]);

        client.await_ready(MORGUE, 2);
        assert!(client.inbox.deliveries.is_empty());
    });
}

#[test]
fn paused_stream_holds_its_readers() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(typed_queue("stream", "jobs", []));
        client.start_consumer(5, consume("jobs"));

        broker.api().send("PUT", PAUSE, "").is(204);
        client.put("jobs", &["a"]);
        client.assert_held_back("jobs", 1);

        broker.api().send("PUT", RESUME, "").is(204);
        assert_eq!(client.deliveries(1), ["a"]);
    });
}

#[test]
fn pause_outlasts_a_kill_a_redeclare_and_a_policy_but_not_the_queue() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        broker.api().send("PUT", PAUSE, "").is(204);

        kill_and_reshard(broker);
        broker.fill("jobs", ["b"]);
        broker.govern(json!({"max-length": 5}));

        let mut client = broker.connect();
        assert_eq!(client.drain("jobs"), NOTHING);
        client.call(delete_queue("jobs"));
        broker.fill("jobs", ["c"]);
        assert_eq!(client.drain("jobs"), ["c"]);
    });
}

#[test]
fn new_arguments_act_at_once_and_keep_messages_and_consumers() {
    on_leveret(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.call(queue_with("jobs", [("x-message-ttl", HOUR.into())]));
        client.put("jobs", &["a", "b", "c"]);
        client.start_consumer(1, consume("jobs"));
        let tag = client.delivery().delivery_tag;

        api.put(ARGUMENTS, json!({"arguments": {"x-max-length": 1}})).is(204);

        client.await_ready("jobs", 1);
        client.send(ack(tag));
        assert_eq!(client.deliveries(1), ["c"]);
        let arguments = json!({"x-max-length": 1, "x-queue-type": "classic"});
        assert_eq!(api.read("queues/VHOST/jobs")["arguments"], arguments);
    });
}

#[test]
fn after_a_kill_clients_may_declare_the_first_arguments_or_the_latest() {
    on_leveret(|broker| {
        let bounded =
            |length: i32| typed_queue("quorum", "jobs", [("x-max-length", length.into())]);
        broker.connect().call(bounded(9));
        for length in [5, 1] {
            broker.api().put(ARGUMENTS, json!({"arguments": {"x-max-length": length}})).is(204);
        }

        kill_and_reshard(broker);

        let mut client = broker.connect();
        client.call(bounded(1));
        client.call(bounded(9));
        client.assert_refused_for("x-max-length", bounded(5));
        client.put("jobs", &["a", "b"]);
        assert_eq!(client.drain("jobs"), ["b"]);
        let exported = json!([{"arguments": {"x-max-length": 1, "x-queue-type": "quorum"}}]);
        assert_has(&broker.api().read("definitions")["queues"], exported);
    });
}

#[test]
fn bad_change_is_refused_and_changes_nothing() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        let (api, with) = (broker.api(), |arguments| json!({"arguments": arguments}));
        let before = api.read("definitions");

        api.put(ARGUMENTS, with(json!({"x-max-length": -1}))).refuses(400, &["x-max-length"]);
        api.put(ARGUMENTS, with(json!({"x-queue-type": "stream"}))).refuses(400, &["x-queue-type"]);
        api.put("queues/VHOST/missing/arguments", with(json!({}))).is(404);
        api.send("PUT", "queues/VHOST/missing/pause", "").is(404);
        let stranger = broker.admit("ann", "management", ["", ".*", ".*"]);
        for path in [PAUSE, RESUME, ARGUMENTS] {
            stranger.api().put(path, with(json!({}))).is(401);
        }
        stranger.permit([".*", "", ".*"]);
        stranger.api().put(ARGUMENTS, with(json!({"x-dead-letter-exchange": "amq.topic"}))).is(401);

        assert_eq!(api.read("definitions")["queues"], before["queues"]);
        assert_eq!(broker.connect().drain("jobs"), ["a"]);
    });
}
