//! Bindings, and the `properties_key` that names one.

use super::kit::*;

const PAIR: &str = "bindings/VHOST/e/amq.topic/q/jobs";

#[test]
fn binding_routes_and_is_found_and_deleted_at_its_location() {
    on_any_broker(|broker| {
        broker.fill("jobs", NOTHING);
        let (api, mut client) = (broker.api(), broker.connect());
        for (key, properties_key) in
            [("a.#", "a.%23"), ("a b", "a+b"), ("", "~"), ("é/~", "%C3%A9%2F%7E")]
        {
            let reply = api.post(PAIR, json!({"routing_key": key})).is(201);
            let (_, location) = reply.header("Location").unwrap().rsplit_once("jobs/").unwrap();
            let path = format!("{PAIR}/{location}");

            let binding = json!({
                "vhost": broker.vhost, "source": "amq.topic", "destination": "jobs",
                "destination_type": "queue", "routing_key": key, "arguments": {},
                "properties_key": properties_key,
            });
            assert_eq!(api.read(&path), binding);
            assert_eq!(api.read(&format!("{PAIR}/{}", encoded(properties_key))), binding);
            assert_eq!(api.read(PAIR), json!([binding]));
            client.publish_confirmed([to("amq.topic", key, "a")]);
            assert_eq!(client.drain("jobs"), ["a"]);

            api.delete(&path).is(204);
            api.delete(&path).is(404);
        }
    });
}

#[test]
fn bindings_that_differ_only_in_arguments_are_told_apart() {
    on_any_broker(|broker| {
        broker.fill("jobs", NOTHING);
        let api = broker.api();
        let [red, _] = ["red", "blue"].map(|colour| {
            let reply =
                api.post(PAIR, json!({"routing_key": "k", "arguments": {"colour": colour}}));
            reply.is(201).header("Location").unwrap().rsplit('/').next().unwrap().to_owned()
        });

        api.delete(&format!("{PAIR}/{red}")).is(204);

        assert_has(&api.read(PAIR), json!([{"arguments": {"colour": "blue"}}]));
    });
}

#[test]
fn key_that_spells_anothers_properties_key_is_not_taken_for_it() {
    on_any_broker(|broker| {
        broker.fill("jobs", NOTHING);
        let api = broker.api();
        for key in ["a+b", "a b", "~", "", "%23", "#"] {
            api.post(PAIR, json!({"routing_key": key})).is(201);
        }

        for properties_key in ["a+b", "~", "%23"] {
            api.delete(&format!("{PAIR}/{}", encoded(properties_key))).is(204);
        }

        assert_eq!(api.list(PAIR, "routing_key"), ["%23", "a+b", "~"]);
    });
}

#[test]
fn binding_made_over_amqp_is_deleted_by_its_listed_key() {
    on_any_broker(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.call(durable_queue("jobs"));
        let arguments = table([("size", AMQPValue::ShortInt(3)), ("at", AMQPValue::Timestamp(9))]);
        client.call(queue::Bind { arguments, ..bind("amq.topic", "k", "jobs") });

        let key = api.list(PAIR, "properties_key").remove(0);
        api.delete(&format!("{PAIR}/{}", encoded(&key))).is(204);

        assert_eq!(api.read(PAIR), json!([]));
    });
}

#[test]
fn bindings_are_listed_from_either_end_with_the_default_ones() {
    on_any_broker(|broker| {
        broker.fill("jobs", NOTHING);
        let api = broker.api();
        api.post(PAIR, json!({"routing_key": "q"})).is(201);
        api.post("bindings/VHOST/e/amq.direct/e/amq.topic", json!({"routing_key": "e"})).is(201);

        let keys = |path| api.list(path, "routing_key");
        assert_eq!(keys("bindings/VHOST"), ["jobs", "e", "q"]);
        assert_eq!(keys("queues/VHOST/jobs/bindings"), ["jobs", "q"]);
        assert_eq!(keys("exchanges/VHOST/amq.topic/bindings/source"), ["q"]);
        assert_eq!(keys("exchanges/VHOST/amq.topic/bindings/destination"), ["e"]);
        assert_eq!(
            api.list("bindings/VHOST/e/amq.direct/e/amq.topic", "destination_type"),
            ["exchange"]
        );
        api.delete("bindings/VHOST/e/amq.direct/e/amq.topic/e").is(204);
        assert_eq!(keys("bindings/VHOST"), ["jobs", "q"]);
    });
}

#[test]
fn binding_to_something_missing_is_refused() {
    on_any_broker(|broker| {
        let api = broker.api();
        api.post(PAIR, json!({})).refuses(404, &["jobs"]);
        api.post("bindings/VHOST/e/missing/e/amq.topic", json!({})).refuses(404, &["missing"]);
    });
}
