//! Federated exchanges.

use super::kit::*;

/// Declares the topic exchange `fed`, with the queue `seen` bound to it.
fn listen(at: &Endpoint, key: &str) -> Client {
    let mut client = at.connect();
    client.call(durable_exchange("fed", "topic"));
    client.subscribe("fed", key, "seen");
    client
}

fn say(at: &Endpoint, keys: &[&str]) {
    at.connect().publish_confirmed(keys.iter().map(|key| to("fed", key, key)));
}

#[test]
fn bindings_go_upstream_and_bring_just_what_they_ask_for() {
    on_each_pair(|pair| {
        let mut reader = listen(&pair.near, "eu.*");
        pair.federate(json!({}));
        let link =
            json!({"type": "exchange", "exchange": "fed", "upstream": "up", "status": "running"});
        pair.near.await_links(json!([link]));
        reader.subscribe("fed", "us.*", "other");
        reader.call(bind("fed", "eu.*", "other"));
        pair.far.await_bound("fed", &["eu.*", "us.*"]);

        let own = |it: BasicProperties| it.with_user_id("guest".into());
        pair.far
            .connect()
            .publish_confirmed([to("fed", "asia.jp", "no"), to("fed", "eu.fr", "yes").with(own)]);

        let message = reader.await_message("seen");
        assert_eq!((message.text(), message.routing_key.as_str()), ("yes", "eu.fr"));
        assert_eq!(message.properties().user_id(), &None);
        let hop = message.trail("x-received-from").remove(0);
        assert_eq!(
            (&hop.inner()["exchange"], &hop.inner()["vhost"]),
            (&text("fed"), &text(&pair.far.vhost))
        );
        assert!(hop.contains_key("cluster-name"));
        reader.call(delete_queue("other"));
        pair.far.await_bound("fed", &["eu.*"]);
        reader.call(unbind("fed", "eu.*", "seen"));
        pair.far.await_bound("fed", &[]);
    });
}

/// As a link does that is cut off while it rebuilds its exchange upstream.
fn leave_half_a_gate(upstream: &Endpoint) {
    let (api, names) = (upstream.api(), upstream.api().list("exchanges/VHOST", "name"));
    let gate = names.iter().find(|name| name.starts_with("federation: ")).unwrap();
    let twin =
        format!("{}{}", &gate[..gate.len() - 1], if gate.ends_with('A') { 'B' } else { 'A' });
    let path = |name| format!("exchanges/VHOST/{}", encoded(name));
    api.put(&path(&twin), api.read(&path(gate))).is(201);
}

#[test]
fn messages_wait_upstream_while_the_link_is_down_and_bindings_catch_up() {
    with_leveret_near(|pair| {
        let mut reader = listen(&pair.near, "kept");
        reader.call(bind("fed", "stale", "seen"));
        let arguments = table([("ballast", text(&"x".repeat(128 * KIB - 100)))]);
        reader.call(queue::Bind { arguments, ..bind("fed", "too large", "seen") });
        pair.federate(json!({"bind-nowait": true, "channel-use-mode": "single"}));
        pair.near.await_links(json!([{"status": "running"}]));
        for (old, new) in [("stale", "new"), ("new", "newer")] {
            pair.cable.lead_to(pair.far.http);
            pair.cable.cut();
            pair.near.api().await_has("federation-links/state/down", json!([{"status": "error"}]));

            reader.call(unbind("fed", old, "seen"));
            reader.call(bind("fed", new, "seen"));
            say(&pair.far, &["kept"]);
            if new == "newer" {
                leave_half_a_gate(&pair.far);
            }
            pair.cable.lead_to(pair.far.amqp);
            pair.cable.cut();

            pair.far.await_bound("fed", &["kept", new]);
            assert_eq!(reader.await_message("seen").text(), "kept");
        }
    });
}

#[test]
fn a_link_takes_its_queue_with_it_only_when_it_is_removed() {
    with_leveret_near(|pair| {
        listen(&pair.near, "#");
        let queues = || pair.far.api().list("queues/VHOST", "name");
        for (mode, left) in [("default", 0), ("never", 1)] {
            pair.federate(
                json!({"resource-cleanup-mode": mode, "expires": HOUR, "queue-type": "quorum"}),
            );
            let link = pair.near.await_links(json!([{"status": "running"}]))[0].take();
            let arguments = json!({"x-expires": HOUR, "x-queue-type": "quorum"});
            pair.far.api().await_has("queues/VHOST", json!([{"arguments": arguments}]));

            let (id, node) = (link["id"].as_str().unwrap(), link["node"].as_str().unwrap());
            pair.near
                .api()
                .delete(&format!("federation-links/vhost/VHOST/{id}/{node}/restart"))
                .is(204);
            pair.federate(json!({"resource-cleanup-mode": mode, "expires": HOUR + 1}));
            pair.near.await_links(json!([{"status": "running"}]));
            assert_has(&pair.far.api().read("queues/VHOST"), json!([{"arguments": arguments}]));

            pair.near.api().delete("policies/VHOST/rule").is(204);
            pair.near.await_links(json!([]));
            pair.far.api().await_has("vhosts/VHOST/connections", json!([]));
            eventually("the link has tidied up", || queues().len() == left);
        }
    });
}

#[test]
fn a_backlog_outlives_a_change_to_another_upstream_on_the_same_broker() {
    with_leveret_near(|pair| {
        let mut reader = listen(&pair.near, "#");
        let full = [("x-max-length", 0.into()), ("x-overflow", text("reject-publish"))];
        reader.call(typed_queue("classic", "full", full));
        reader.call(bind("fed", "#", "full"));
        pair.federate(json!({"prefetch-count": 1}));
        pair.far.await_bound("fed", &["#"]);
        pair.far.send_numbers("fed", "key", 0..20);

        pair.near.set_parameter("federation-upstream", "next", json!({"uri": pair.far_uri()}));
        pair.near.set_policy("^fed", json!({"federation-upstream": "next"}));
        pair.near.await_links(json!([{"upstream": "next", "status": "running"}]));
        reader.call(delete_queue("full"));
        let mut seen = std::collections::BTreeSet::new();
        while seen.len() < 20 {
            seen.insert(number_of(&reader.await_message("seen").body));
        }
        assert_eq!(Vec::from_iter(seen), Vec::from_iter(0..20));
    });
}

/// Each takes from the one before it. With a RabbitMQ, that is the second.
fn in_a_ring(max_hops: u32, story: impl Fn(&[Node; 3], &mut [Client; 3])) {
    let second = BorrowedVhost::if_asked().map_or_else(|| Node::leveret(2), Node::Rabbit);
    let ring = [Node::leveret(1), second, Node::leveret(4)];
    let mut readers = [0, 1, 2].map(|at| listen(&ring[at], &format!("#.{at}.#")));
    for at in 0..3 {
        ring[(at + 1) % 3].federate_with(&ring[at].uri(), json!({"max-hops": max_hops}));
    }
    for (at, node) in ring.iter().enumerate() {
        let mut keys: Vec<_> =
            (1..=max_hops.min(2) as usize).map(|hops| format!("#.{}.#", (at + hops) % 3)).collect();
        keys.sort();
        node.await_bound("fed", &keys.iter().map(String::as_str).collect::<Vec<_>>());
    }
    story(&ring, &mut readers);
}

#[test]
fn a_message_goes_round_a_ring_once_however_many_hops_are_allowed() {
    in_a_ring(10, |ring, readers| {
        for (at, node) in ring.iter().enumerate() {
            // The second follows any echo of the first.
            for key in ["0.1.2.first", "0.1.2.second"] {
                say(node, &[key]);
                for (hops, reader) in [0, 1, 2].map(|hops| (hops, (at + hops) % 3)) {
                    let message = readers[reader].await_message("seen");
                    assert_eq!(
                        (message.text(), message.trail("x-received-from").len()),
                        (key, hops)
                    );
                }
            }
        }
        // It passes through one that has no use for it.
        say(&ring[0], &["2"]);
        assert_eq!(readers[2].await_message("seen").text(), "2");
        assert_eq!(readers.each_mut().map(|reader| reader.ready("seen")), [0; 3]);
    });
}

#[test]
fn a_message_stops_after_max_hops() {
    in_a_ring(1, |ring, readers| {
        for at in 0..3 {
            let (next, last) = ((at + 1) % 3, (at + 2) % 3);
            say(&ring[at], &[&format!("{next}.{last}")]);
            readers[next].await_message("seen");
            say(&ring[next], &[&format!("{last}")]);
            assert_eq!(readers[last].await_message("seen").text(), format!("{last}"));
        }
    });
}

#[test]
fn policies_choose_upstreams_by_set_and_by_pattern() {
    on_leveret(|broker| {
        let mut reader = listen(broker, "#");
        let [eu, _] = ["eu", "us"].map(|name| {
            broker.set_parameter(
                "federation-upstream",
                name,
                json!({"uri": format!("amqp:///{name}")}),
            );
            broker.add_vhost(name)
        });
        broker.set_parameter(
            "federation-upstream-set",
            "some",
            json!([{"upstream": "eu", "exchange": "news"}, {"upstream": "none"}]),
        );
        let link = |upstream, exchange| json!({"upstream": upstream, "upstream_exchange": exchange, "status": "running"});

        broker.set_policy("^fed", json!({"federation-upstream-set": "all"}));
        broker.await_links(json!([link("eu", "fed"), link("us", "fed")]));
        broker.set_policy("^fed", json!({"federation-upstream-pattern": "^u"}));
        broker.await_links(json!([link("us", "fed")]));
        broker.set_policy("^fed", json!({"federation-upstream-set": "some"}));
        broker.await_links(json!([link("eu", "news")]));

        eu.connect().publish_confirmed([to("news", "key", "extra")]);
        assert_eq!(reader.await_message("seen").exchange.as_str(), "fed");
        reader.call(delete_exchange("fed"));
        broker.await_links(json!([]));
        eu.api().await_has("queues/VHOST", json!([]));
    });
}
