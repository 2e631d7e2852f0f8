//! Patterns for the routing keys of one topic exchange.

use super::kit::*;

fn restrict(broker: &Endpoint, user: &User, exchange: &str, write: &str, read: &str) {
    let body = json!({"exchange": exchange, "write": write, "read": read});
    broker.api().set(&user.path("topic-permissions/VHOST"), body);
}

#[test]
fn topic_permissions_are_listed_and_cleared_singly_or_together() {
    on_any_broker(|broker| {
        let (api, ann) = (broker.api(), broker.add_user("ann", ""));
        let path = ann.path("topic-permissions/VHOST");
        api.get(&path).is(404);
        api.put(&path, json!({"exchange": "a", "write": "(", "read": ""})).is(400);
        restrict(broker, &ann, "a", "^w", "^r");
        restrict(broker, &ann, "b", "", "");

        api.delete(&format!("{path}/b")).is(204);

        let left = json!([{"user": ann.name, "vhost": broker.vhost, "exchange": "a", "write": "^w", "read": "^r"}]);
        assert_eq!(api.read(&path), left);
        assert_eq!(api.read("vhosts/VHOST/topic-permissions"), left);
        assert_eq!(api.read(&format!("{}/topic-permissions", ann.path("users"))), left);
        api.delete(&path).is(204);
        api.get(&path).is(404);
    });
}

#[test]
fn write_is_checked_on_the_routing_key_of_that_exchange_alone() {
    on_any_broker(|broker| {
        let ann = broker.admit("ann", "management", EVERYTHING);
        restrict(broker, &ann, "amq.topic", r"^news\.", ".*");
        restrict(broker, &ann, "amq.direct", "^$", "^$");
        let mut client = ann.connect();
        client.call(durable_exchange("free", "topic"));

        client.publish_confirmed([
            to("amq.topic", "news.frost", "a"),
            to("free", "orders.new", "b"),
            to("amq.direct", "orders.new", "c"),
        ]);

        assert_eq!(client.publish_refusal(to("amq.topic", "orders.new", "d")), REFUSED);
        assert!(client.inbox.reason.contains("topic 'orders.new'"), "{}", client.inbox.reason);
        let by_http =
            ann.api().post("exchanges/VHOST/amq.topic/publish", letter("orders.new", "e"));
        assert!([400, 401].contains(&by_http.status));
    });
}

#[test]
fn read_is_checked_on_the_binding_key() {
    on_any_broker(|broker| {
        let ann = broker.admit("ann", "", EVERYTHING);
        restrict(broker, &ann, "amq.topic", ".*", r"^news\.");
        let mut client = ann.connect();

        client.subscribe("amq.topic", "news.#", "inbox");

        assert_eq!(client.refusal(bind("amq.topic", "#", "inbox")), REFUSED);
        assert_eq!(client.refusal(unbind("amq.topic", "#", "inbox")), REFUSED);
        assert_eq!(client.refusal(bind_exchange("amq.topic", "#", "amq.fanout")), REFUSED);
    });
}

#[test]
fn username_and_vhost_are_expanded() {
    on_any_broker(|broker| {
        let ann = broker.admit("ann", "", EVERYTHING);
        restrict(broker, &ann, "amq.topic", "^{vhost}-{username}$", "");
        let mut client = ann.connect();
        let key = |user: &str| format!("{}-{user}", broker.vhost);

        client.publish_confirmed([to("amq.topic", &key(&ann.name), "a")]);
        assert_eq!(client.publish_refusal(to("amq.topic", &key("bob"), "b")), REFUSED);
    });
}

#[test]
fn copies_cannot_reach_a_forbidden_key() {
    on_leveret(|broker| {
        let ann = broker.admit("ann", "", EVERYTHING);
        restrict(broker, &ann, "amq.topic", "^news$", ".*");
        let mut client = ann.connect();
        client.subscribe("amq.topic", "orders", "orders");

        for header in ["CC", "BCC"] {
            let message = to("amq.topic", "news", "a").header(header, texts(&["orders"]));
            assert_eq!(client.publish_refusal(message), REFUSED);
        }
        assert_eq!(client.drain("orders"), NOTHING);
    });
}

#[test]
fn change_reaches_an_open_channel_before_it_is_answered() {
    on_leveret(|broker| {
        let ann = broker.admit("ann", "", EVERYTHING);
        let (mut client, order) = (ann.connect(), to("amq.topic", "orders", "a"));
        client.publish_confirmed([order.clone()]);

        restrict(broker, &ann, "amq.topic", "^news$", "");
        assert_eq!(client.publish_refusal(order.clone()), REFUSED);

        broker.api().delete(&ann.path("topic-permissions/VHOST")).is(204);
        client.publish_confirmed([order]);
    });
}
