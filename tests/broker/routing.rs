//! Which queues a message reaches.

use crate::support::*;

#[test]
fn default_exchange_routes_by_queue_name() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("inbox"));
        client.publish(to_queue("elsewhere", "dropped"));
        client.publish(to_queue("inbox", "kept"));
        assert_eq!(client.drain("inbox"), ["kept"]);
    });
}

#[test]
fn direct_exchange_routes_by_exact_key() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.subscribe("amq.direct", "red", "warm");
        client.subscribe("amq.direct", "red", "all");
        client.subscribe("amq.direct", "blue", "all");

        for key in ["red", "blue", "Red", "#", ""] {
            client.publish(to("amq.direct", key, key));
        }

        assert_eq!(client.drain("warm"), ["red"]);
        assert_eq!(client.drain("all"), ["red", "blue"]);
    });
}

#[test]
fn fanout_gives_each_queue_one_copy() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        let queues = ["a", "b", "c", "d", "e"];
        for queue in queues {
            client.subscribe("amq.fanout", "one", queue);
            client.subscribe("amq.fanout", "two", queue);
        }

        client.publish(to("amq.fanout", "any", "news"));

        for queue in queues {
            assert_eq!(client.drain(queue), ["news"]);
        }
    });
}

#[test]
fn topic_patterns_match_word_by_word() {
    const KEYS: &[&str] = &["", ".", "a", "a.", "a*", "ab", "a.b", "a..c", "a.b.c", "a.b.b.c", "c"];
    let cases: [(&str, &[&str]); 12] = [
        ("", &[""]),
        ("#", KEYS),
        ("#.#", KEYS),
        ("*", &["a", "a*", "ab", "c"]),
        ("*.*", &[".", "a.", "a.b"]),
        ("a*", &["a*"]),
        ("a.b", &["a.b"]),
        ("a.#", &["a", "a.", "a.b", "a..c", "a.b.c", "a.b.b.c"]),
        ("a.*.c", &["a..c", "a.b.c"]),
        ("a.#.c", &["a..c", "a.b.c", "a.b.b.c"]),
        ("#.c", &["a..c", "a.b.c", "a.b.b.c", "c"]),
        ("#.b.#", &["a.b", "a.b.c", "a.b.b.c"]),
    ];
    on_any_broker(|broker| {
        let mut client = broker.connect();
        for (pattern, _) in cases {
            client.subscribe("amq.topic", pattern, &format!("on {pattern}"));
        }

        KEYS.iter().for_each(|key| client.publish(to("amq.topic", key, key)));

        for (pattern, matches) in cases {
            assert_eq!(client.drain(&format!("on {pattern}")), matches, "pattern {pattern:?}");
        }
    });
}

#[test]
fn unbinding_a_pattern_spares_those_that_share_its_prefix() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        for pattern in ["a", "a.*", "a.*.c"] {
            client.subscribe("amq.topic", pattern, "inbox");
        }

        client.call(unbind("amq.topic", "a.*", "inbox"));
        for key in ["a", "a.b", "a.b.c"] {
            client.publish(to("amq.topic", key, key));
        }

        assert_eq!(client.drain("inbox"), ["a", "a.b.c"]);
    });
}

#[test]
fn pattern_full_of_hashes_does_not_stall_routing() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.subscribe("amq.topic", &format!("{}end", "#.a.".repeat(30)), "inbox");

        for last in ["other", "end"] {
            client.publish(to("amq.topic", &format!("{}{last}", "a.".repeat(100)), last));
        }

        assert_eq!(client.drain("inbox"), ["end"]);
    });
}

#[test]
fn headers_exchange_matches_all_or_any() {
    let mode = |name| ("x-match", text(name));
    let (red, one, extra) = (("colour", text("red")), ("size", 1.into()), ("x-extra", text("yes")));
    let messages = [
        ("none", table([])),
        ("red", table([red.clone()])),
        ("blue", table([("colour", text("blue")), ("size", text("1"))])),
        ("both", table([red.clone(), ("size", 1_i64.into())])),
        ("extra", table([red.clone(), extra.clone()])),
    ];
    let cases: [(FieldTable, &[&str]); 10] = [
        (table([red.clone(), one.clone()]), &["both"]),
        (table([mode("all"), red.clone(), one.clone()]), &["both"]),
        (table([mode("any"), red.clone(), one.clone()]), &["red", "both", "extra"]),
        (table([mode("all")]), &["none", "red", "blue", "both", "extra"]),
        (table([mode("any")]), &[]),
        (table([("size", AMQPValue::Void)]), &["blue", "both"]),
        (table([mode("all"), red.clone(), extra.clone()]), &["red", "both", "extra"]),
        (table([mode("any"), one.clone(), extra.clone()]), &["both"]),
        (table([mode("all-with-x"), red, extra.clone()]), &["extra"]),
        (table([mode("any-with-x"), one, extra]), &["both", "extra"]),
    ];
    on_any_broker(|broker| {
        let mut client = broker.connect();
        for (arguments, matches) in &cases {
            client.call(transient_queue("inbox"));
            let arguments = arguments.clone();
            let binding = queue::Bind { arguments, ..bind("amq.headers", "", "inbox") };
            client.call(binding.clone());

            for (body, headers) in &messages {
                client.publish(to("amq.headers", "ignored", body).headers(headers.clone()));
            }

            assert_eq!(client.drain("inbox"), *matches, "{:?}", binding.arguments);
            client.call(delete_queue("inbox"));
        }
    });
}

#[test]
fn invalid_x_match_gets_406() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("inbox"));
        let arguments = table([("x-match", text("most"))]);
        let binding = queue::Bind { arguments, ..bind("amq.headers", "", "inbox") };
        assert_eq!(client.refusal(binding), Closed::Channel(406));
    });
}

#[test]
fn cycle_of_exchanges_delivers_once_under_the_original_name() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(bind_exchange("amq.topic", "news.*", "amq.fanout"));
        client.call(bind_exchange("amq.fanout", "", "amq.topic"));
        client.subscribe("amq.fanout", "", "inbox");
        client.subscribe("amq.topic", "#", "inbox");

        client.publish(to("amq.topic", "news.local", "once"));

        let message = client.fetch("inbox");
        assert_eq!((message.exchange.as_str(), message.message_count), ("amq.topic", 0));
        assert_eq!(message.routing_key.as_str(), "news.local");
    });
}

#[test]
fn unbound_exchange_stops_forwarding() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(bind_exchange("amq.direct", "key", "amq.fanout"));
        client.subscribe("amq.fanout", "", "inbox");
        client.publish(to("amq.direct", "key", "before"));

        client.call(unbind_exchange("amq.direct", "key", "amq.fanout"));
        client.publish(to("amq.direct", "key", "after"));

        assert_eq!(client.drain("inbox"), ["before"]);
    });
}

fn with_alternate(name: &str, alternate: &str) -> exchange::Declare {
    let arguments = table([("alternate-exchange", text(alternate))]);
    exchange::Declare { arguments, ..transient_exchange(name, "direct") }
}

#[test]
fn alternate_exchange_takes_what_nothing_else_matched() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(with_alternate("first", "second"));
        client.call(with_alternate("second", "amq.fanout"));
        client.subscribe("first", "known", "matched");
        client.subscribe("amq.fanout", "", "rest");

        client.publish_confirmed(["known", "other"].map(|key| to("first", key, key).mandatory()));

        assert_eq!(client.drain("matched"), ["known"]);
        assert_eq!(client.drain("rest"), ["other"]);
        assert!(client.inbox.returns.is_empty());
    });
}

#[test]
fn missing_or_circular_alternate_leaves_a_message_unroutable() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        for (name, alternate) in [("dangling", "missing"), ("circular", "circular")] {
            client.call(with_alternate(name, alternate));
            client.publish(to(name, "", name).mandatory());
            assert_eq!(client.returned().text(), name);
        }
    });
}

#[test]
fn binding_to_a_dead_end_suppresses_the_alternate() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(with_alternate("events", "amq.fanout"));
        client.call(bind_exchange("events", "key", "amq.topic"));
        client.subscribe("amq.fanout", "", "rest");

        client.publish(to("events", "key", "nowhere").mandatory());

        assert_eq!(client.returned().text(), "nowhere");
        assert_eq!(client.drain("rest"), NOTHING);
    });
}

#[test]
fn cc_and_bcc_add_keys_and_bcc_is_hidden() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        let queues = ["to", "copied", "blind"];
        queues.iter().for_each(|queue| client.subscribe("amq.direct", queue, queue));
        let cc = ("CC", texts(&["copied", "to"]));

        for exchange in ["", "amq.direct"] {
            let headers = table([cc.clone(), ("BCC", texts(&["blind"]))]);
            client.publish(to(exchange, "to", "memo").headers(headers));

            for queue in queues {
                let message = client.fetch(queue);
                assert_eq!((message.routing_key.as_str(), message.message_count), ("to", 0));
                assert_eq!(message.properties().headers(), &Some(table([cc.clone()])));
            }
        }
    });
}

#[test]
fn cc_or_bcc_that_is_not_an_array_gets_406() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        for name in ["CC", "BCC"] {
            let message = to_queue("inbox", "x").headers(table([(name, text("other"))]));
            assert_eq!(client.publish_refusal(message), Closed::Channel(406));
        }
    });
}
