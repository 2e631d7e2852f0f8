//! Virtual hosts and their limits.

use super::kit::*;

#[test]
fn vhost_is_made_changed_and_deleted() {
    on_any_broker(|broker| {
        let shop = broker.at(&broker.own("shop/北"));
        let api = shop.api();
        api.get("vhosts/VHOST").is(404);

        api.put("vhosts/VHOST", json!({"description": "Lamps", "tags": "eu,live"})).is(201);
        let expected = json!({"name": shop.vhost, "description": "Lamps", "tags": ["eu", "live"]});
        assert_has(&api.read("vhosts/VHOST"), expected);
        api.put("vhosts/VHOST", json!({"description": "Shades", "tags": ["eu"]})).is(204);
        assert_has(&api.read("vhosts/VHOST"), json!({"description": "Shades", "tags": ["eu"]}));
        assert!(api.list("vhosts", "name").contains(&shop.vhost));

        api.delete("vhosts/VHOST").is(204);
        api.delete("vhosts/VHOST").is(404);
        assert_eq!(shop.log_in(Login::default()).err(), Some(Closed::Connection(530)));
    });
}

#[test]
fn new_vhost_needs_no_body_and_has_the_standard_exchanges_and_its_creator() {
    on_any_broker(|broker| {
        let shop = broker.at(&broker.own("shop"));
        shop.api().send("PUT", "vhosts/VHOST", "").is(201);

        let full = json!([{"user": "guest", "configure": ".*", "write": ".*", "read": ".*"}]);
        assert_has(&shop.api().read("vhosts/VHOST/permissions"), full);
        let mut client = shop.connect();
        for name in ["amq.direct", "amq.fanout", "amq.topic", "amq.headers", "amq.match"] {
            assert!(client.has_exchange(name), "{name} is missing");
        }
    });
}

#[test]
fn vhosts_share_no_queue_exchange_or_policy() {
    on_any_broker(|broker| {
        let other = broker.add_vhost("other");
        let (mut here, mut there) = (broker.connect(), other.connect());
        other.govern(json!({"max-length": 1}));
        here.call(durable_exchange("events", "fanout"));
        here.subscribe("amq.fanout", "", "jobs");
        there.subscribe("amq.fanout", "", "jobs");

        here.publish_confirmed([to("amq.fanout", "", "a"), to_queue("jobs", "b")]);
        there.publish_confirmed([to("amq.fanout", "", "c")]);

        assert!(!there.has_exchange("events"));
        assert_eq!(here.drain("jobs"), ["a", "b"]);
        assert_eq!(there.drain("jobs"), ["c"]);
    });
}

#[test]
fn dead_letters_stay_in_their_vhost() {
    on_any_broker(|broker| {
        let (mut here, mut there) = (broker.connect(), broker.add_vhost("other").connect());
        here.declare_with_morgue(durable_queue("jobs"));
        there.declare_with_morgue(durable_queue("jobs"));
        there.put("jobs", &["a"]);

        there.discard_next("jobs");

        there.await_ready(MORGUE, 1);
        assert_eq!(here.ready(MORGUE), 0);
    });
}

#[test]
fn deleting_a_vhost_closes_its_connections_and_takes_all_that_it_held() {
    on_any_broker(|broker| {
        let shop = broker.add_vhost("shop");
        let ann = shop.admit("ann", "", EVERYTHING);
        shop.fill("jobs", ["a"]);
        shop.govern(json!({"max-length": 5}));
        shop.api().set("vhost-limits/VHOST/max-queues", json!({"value": 9}));
        let (mut bystander, mut clients) = (broker.connect(), [shop.connect(), ann.connect()]);
        clients[0].call(durable_exchange("events", "topic"));

        shop.api().delete("vhosts/VHOST").is(204);

        for client in &mut clients {
            assert_eq!(client.closed(), Closed::Connection(320));
        }
        bystander.round_trip();
        let api = broker.add_vhost("shop").api();
        for area in ["queues", "policies", "vhost-limits"] {
            assert_eq!(api.read(&format!("{area}/VHOST")), json!([]));
        }
        api.get("exchanges/VHOST/events").is(404);
        assert_eq!(ann.log_in().err(), Some(Closed::Connection(530)));
    });
}

#[test]
fn default_queue_type_is_that_of_a_queue_which_names_none() {
    on_any_broker(|broker| {
        let shop = broker.at(&broker.own("shop"));
        let api = shop.api();
        api.set("vhosts/VHOST", json!({"default_queue_type": "quorum"}));
        let mut client = shop.connect();

        client.call(durable_queue("jobs"));
        client.call(durable_queue("jobs"));
        client.call(typed_queue("quorum", "jobs", []));
        client.call(typed_queue("classic", "plain", []));
        client.call(exclusive_queue("mine"));

        assert_eq!(api.read("vhosts/VHOST")["default_queue_type"], "quorum");
        assert_eq!(api.list("queues/VHOST", "type"), ["quorum", "classic", "classic"]);
    });
}

#[test]
fn queue_limit_refuses_only_new_queues() {
    on_any_broker(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        api.put("vhost-limits/VHOST/max-queues", json!({"value": 1})).is(204);
        client.call(durable_queue("first"));

        assert_eq!(client.refusal(durable_queue("second")), Closed::Channel(406));
        assert!(client.inbox.reason.contains("limit"));
        api.put("queues/VHOST/second", json!({"durable": true})).refuses(400, &["limit"]);
        client.call(durable_queue("first"));

        client.call(delete_queue("first"));
        client.call(durable_queue("second"));
        api.delete("vhost-limits/VHOST/max-queues").is(204);
        client.call(durable_queue("third"));
    });
}

#[test]
fn connection_limit_counts_the_whole_broker_and_frees_a_place_on_close() {
    on_any_broker(|broker| {
        let shop = broker.add_vhost("shop");
        shop.api().set("vhost-limits/VHOST/max-connections", json!({"value": 2}));
        let (first, _second) = (shop.connect(), shop.connect());

        eventually("it is full", || {
            shop.log_in(Login::default()).err() == Some(Closed::Connection(530))
        });
        broker.connect();

        first.close();
        eventually("there is room", || shop.log_in(Login::default()).is_ok());
    });
}

#[test]
fn limit_of_zero_admits_nobody_and_a_negative_one_everybody() {
    on_any_broker(|broker| {
        let api = broker.api();
        api.set("vhost-limits/VHOST/max-connections", json!({"value": 0}));
        assert_eq!(broker.log_in(Login::default()).err(), Some(Closed::Connection(530)));

        api.set("vhost-limits/VHOST/max-connections", json!({"value": -1}));
        broker.connect();
    });
}

#[test]
fn limits_are_listed_and_bad_ones_refused() {
    on_any_broker(|broker| {
        let api = broker.api();
        api.set("vhost-limits/VHOST/max-queues", json!({"value": 7}));
        api.set("vhost-limits/VHOST/max-connections", json!({"value": 3}));

        api.put("vhost-limits/VHOST/max-hares", json!({"value": 1})).is(400);
        api.put("vhost-limits/VHOST/max-queues", json!({"value": "many"})).is(400);

        let limits =
            json!({"vhost": broker.vhost, "value": {"max-connections": 3, "max-queues": 7}});
        assert_eq!(api.read("vhost-limits/VHOST"), json!([limits]));
        assert!(api.read("vhost-limits").as_array().unwrap().contains(&limits));
    });
}

#[test]
fn vhosts_their_messages_and_their_deletion_survive_a_kill() {
    on_leveret(|broker| {
        let (kept, gone) = (broker.add_vhost("kept"), broker.add_vhost("gone"));
        kept.api().set("vhost-limits/VHOST/max-queues", json!({"value": 1}));
        kept.fill("jobs", ["a"]);
        gone.fill("jobs", ["b"]);
        gone.api().delete("vhosts/VHOST").is(204);

        kill_and_reshard(broker);

        assert_eq!(broker.api().list("vhosts", "name"), ["/", "kept"]);
        let mut client = broker.at("kept").connect();
        assert_eq!(client.ready("jobs"), 1);
        assert_eq!(client.refusal(durable_queue("more")), Closed::Channel(406));
        assert!(!broker.add_vhost("gone").connect().has_queue("jobs"));
    });
}

#[test]
fn deleted_default_vhost_does_not_come_back() {
    on_leveret(|broker| {
        broker.api().delete("vhosts/VHOST").is(204);
        kill_and_reshard(broker);
        assert_eq!(broker.api().read("vhosts"), json!([]));
    });
}

#[test]
fn deleted_vhost_gives_back_its_disk() {
    on_leveret_with(SMALL_LOG, |broker| {
        let shop = broker.add_vhost("shop");
        let later = json!({"type": "x-delayed-message", "durable": true, "arguments": {"x-delayed-type": "fanout"}});
        shop.api().set("exchanges/VHOST/later", later);
        let mut client = shop.connect();
        client.call(durable_queue("jobs"));
        // A few at a time, since a log file grows to hold a large batch, and is kept.
        for number in 0..200 {
            let body = numbered_body(number, 25 * KIB);
            let delayed = to("later", "", &body).header("x-delay", HOUR);
            client.publish_confirmed([to_queue("jobs", body), delayed].map(Message::persistent));
        }

        shop.api().delete("vhosts/VHOST").is(204);

        eventually("the space is free", || broker.disk_used() < 4 * MIB);
    });
}

#[test]
fn protected_vhost_is_not_deleted() {
    on_any_broker(|broker| {
        let api = broker.add_vhost("shop").api();
        assert!(
            [201, 204].contains(&api.send("POST", "vhosts/VHOST/deletion/protection", "").status)
        );
        api.delete("vhosts/VHOST").is(412);
        api.delete("vhosts/VHOST/deletion/protection").is(204);
        api.delete("vhosts/VHOST").is(204);
    });
}
