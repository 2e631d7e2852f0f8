//! Declaring, binding and deleting exchanges.

use crate::support::*;

#[test]
fn standard_exchanges_exist_and_may_be_redeclared_as_they_are() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        for (name, kind) in [
            ("amq.direct", "direct"),
            ("amq.fanout", "fanout"),
            ("amq.topic", "topic"),
            ("amq.headers", "headers"),
            ("amq.match", "headers"),
        ] {
            assert!(client.has_exchange(name), "{name}");
            client.call(durable_exchange(name, kind));
        }
    });
}

#[test]
fn reserved_names_get_403() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("jobs"));

        let refused = Closed::Channel(403);
        assert_eq!(client.refusal(durable_exchange("amq.mine", "direct")), refused);
        assert_eq!(client.refusal(delete_exchange("amq.direct")), refused);
        assert_eq!(client.refusal(durable_exchange("", "direct")), refused);
        assert_eq!(client.refusal(delete_exchange("")), refused);
        assert_eq!(client.refusal(bind("", "key", "jobs")), refused);
        assert_eq!(client.refusal(unbind("", "jobs", "jobs")), refused);
        assert_eq!(client.refusal(bind_exchange("", "key", "amq.direct")), refused);
        assert_eq!(client.refusal(bind_exchange("amq.direct", "key", "")), refused);
    });
}

#[test]
fn redeclaring_differently_gets_406() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        let original = || durable_exchange("events", "topic");
        client.call(original());
        client.call(exchange::Declare { arguments: table([("unknown", 1.into())]), ..original() });

        let alternate = table([("alternate-exchange", text("other"))]);
        for different in [
            durable_exchange("events", "fanout"),
            exchange::Declare { durable: false, ..original() },
            exchange::Declare { auto_delete: true, ..original() },
            exchange::Declare { internal: true, ..original() },
            exchange::Declare { arguments: alternate, ..original() },
        ] {
            assert_eq!(client.refusal(different), Closed::Channel(406));
        }
    });
}

#[test]
fn unknown_type_gets_406() {
    on_any_broker(|broker| {
        let declare = transient_exchange("events", "sideways");
        assert_eq!(broker.connect().refusal(declare), Closed::Channel(406));
    });
}

#[test]
fn missing_exchange_gets_404_except_from_delete_and_unbind() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("jobs"));

        let not_found = Closed::Channel(404);
        assert_eq!(client.refusal(bind("missing", "", "jobs")), not_found);
        assert_eq!(client.refusal(bind_exchange("missing", "", "amq.direct")), not_found);
        assert_eq!(client.refusal(bind_exchange("amq.direct", "", "missing")), not_found);
        assert_eq!(client.publish_refusal(to("missing", "", "x")), not_found);

        client.call(unbind("missing", "", "jobs"));
        client.call(unbind_exchange("missing", "", "amq.direct"));
        client.call(delete_exchange("missing"));
    });
}

#[test]
fn internal_exchange_is_reached_only_through_another() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(exchange::Declare { internal: true, ..transient_exchange("inner", "fanout") });
        client.call(bind_exchange("amq.fanout", "", "inner"));
        client.subscribe("inner", "", "inbox");

        assert_eq!(client.publish_refusal(to("inner", "", "directly")), Closed::Channel(403));
        client.publish(to("amq.fanout", "", "indirectly"));

        assert_eq!(client.drain("inbox"), ["indirectly"]);
    });
}

#[test]
fn auto_delete_follows_the_last_binding_and_cascades_upstream() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        for name in ["upstream", "downstream"] {
            client.call(exchange::Declare {
                auto_delete: true,
                ..transient_exchange(name, "direct")
            });
        }
        client.call(bind_exchange("upstream", "", "downstream"));
        client.subscribe("downstream", "a", "inbox");
        client.subscribe("downstream", "b", "inbox");

        client.call(unbind("downstream", "a", "inbox"));
        assert!(client.has_exchange("downstream"));

        client.call(delete_queue("inbox"));
        assert!(!client.has_exchange("downstream"));
        assert!(!client.has_exchange("upstream"));
    });
}

#[test]
fn if_unused_counts_only_outgoing_bindings() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(transient_exchange("source", "fanout"));
        client.call(transient_exchange("destination", "fanout"));
        client.call(bind_exchange("source", "", "destination"));
        let if_unused = |name| exchange::Delete { if_unused: true, ..delete_exchange(name) };

        assert_eq!(client.refusal(if_unused("source")), Closed::Channel(406));
        client.call(if_unused("destination"));
        client.call(if_unused("source"));
    });
}

#[test]
fn deleted_exchange_takes_its_bindings_with_it() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(transient_exchange("events", "fanout"));
        client.subscribe("events", "", "inbox");
        client.publish(to("events", "", "before"));

        client.call(delete_exchange("events"));
        client.call(transient_exchange("events", "fanout"));
        client.publish(to("events", "", "after"));

        assert_eq!(client.drain("inbox"), ["before"]);
    });
}

#[test]
fn binding_is_identified_by_its_arguments_too() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        let arguments = table([("note", text("second"))]);
        client.subscribe("amq.direct", "key", "inbox");
        client.call(bind("amq.direct", "key", "inbox"));
        client.call(queue::Bind {
            arguments: arguments.clone(),
            ..bind("amq.direct", "key", "inbox")
        });
        client.publish(to("amq.direct", "key", "both"));

        client.call(unbind("amq.direct", "key", "inbox"));
        client.publish(to("amq.direct", "key", "one"));
        client.call(queue::Unbind { arguments, ..unbind("amq.direct", "key", "inbox") });
        client.publish(to("amq.direct", "key", "none"));

        assert_eq!(client.drain("inbox"), ["both", "one"]);
    });
}

#[test]
fn every_connection_routes_by_a_binding_once_it_is_answered() {
    on_any_broker(|broker| {
        let mut admin = broker.connect();
        let mut publishers = [(); 4].map(|()| broker.connect());

        for round in 0..10 {
            let name = format!("inbox-{round}");
            admin.subscribe("amq.topic", &name, &name);
            for publisher in &mut publishers {
                publisher.publish(to("amq.topic", &name, "seen"));
                assert_eq!(publisher.drain(&name), ["seen"]);
            }
        }
    });
}
