//! Declaring, reading and deleting exchanges.

use super::kit::*;

#[test]
fn exchange_is_declared_read_and_deleted() {
    on_any_broker(|broker| {
        let (api, path) = (broker.api(), "exchanges/VHOST/events");
        let body = json!({
            "name": "events", "vhost": broker.vhost, "type": "topic", "durable": true,
            "auto_delete": false, "internal": true, "arguments": {"alternate-exchange": "rest"},
        });

        api.put(path, body.clone()).is(201);
        api.put(path, body.clone()).is(204);

        assert_has(&api.read(path), body);
        api.put(path, json!({"type": "direct", "durable": true})).refuses(400, &["inequivalent"]);
        assert!(broker.connect().has_exchange("events"));
        api.delete(path).is(204);
        api.delete(path).is(404);
        api.get(path).is(404);
    });
}

#[test]
fn exchange_is_direct_and_transient_by_default() {
    on_any_broker(|broker| {
        broker.api().put("exchanges/VHOST/events", json!({})).is(201);
        broker.connect().call(transient_exchange("events", "direct"));
    });
}

#[test]
fn bad_exchange_is_refused() {
    on_any_broker(|broker| {
        let api = broker.api();
        api.put("exchanges/VHOST/events", json!({"type": "sideways"})).refuses(400, &["sideways"]);
        api.put("exchanges/VHOST/amq.mine", json!({"type": "direct"})).is(401);
        api.delete("exchanges/VHOST/amq.topic").is(401);
        api.put("exchanges/nowhere/events", json!({"type": "direct"})).is(404);
    });
}

#[test]
fn default_exchange_is_listed_without_a_name_and_found_as_amq_default() {
    on_any_broker(|broker| {
        let api = broker.api();
        assert_eq!(api.list("exchanges/VHOST", "name")[..3], ["", "amq.direct", "amq.fanout"]);
        let expected = json!({"name": "", "type": "direct", "durable": true, "arguments": {}});
        assert_has(&api.read("exchanges/VHOST/amq.default"), expected);
    });
}

#[test]
fn delete_honours_if_unused() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(durable_exchange("events", "fanout"));
        client.subscribe("events", "", "inbox");
        broker.api().delete("exchanges/VHOST/events?if-unused=true").refuses(400, &["in use"]);
        assert!(client.has_exchange("events"));
    });
}

#[test]
fn delayed_exchange_shows_no_queue_of_its_own() {
    on_leveret(|broker| {
        let api = broker.api();
        let later = json!({"type": "x-delayed-message", "durable": true, "arguments": {"x-delayed-type": "topic"}});
        api.put("exchanges/VHOST/later", later.clone()).is(201);

        assert_has(&api.read("exchanges/VHOST/later"), later.clone());
        assert_eq!([api.read("queues"), api.read("bindings")], [json!([]), json!([])]);
        assert_has(&api.read("definitions"), json!({"queues": [], "exchanges": [later]}));
        assert_eq!(api.read("overview")["object_totals"]["queues"], 0);
    });
}
