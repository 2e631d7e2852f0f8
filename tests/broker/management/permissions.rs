//! The configure, write and read patterns.

use super::kit::*;

#[test]
fn permission_is_set_listed_and_cleared() {
    on_any_broker(|broker| {
        let (api, ann) = (broker.api(), broker.add_user("ann", ""));
        let path = ann.path("permissions/VHOST");
        let granted = json!({"user": ann.name, "vhost": broker.vhost, "configure": "^a", "write": "", "read": ".*"});
        api.get(&path).is(404);
        assert_eq!(ann.log_in().err(), Some(Closed::Connection(530)));

        api.put(&path, granted.clone()).is(201);
        api.put(&path, granted.clone()).is(204);

        ann.connect();
        assert_eq!(api.read(&path), granted);
        assert_eq!(api.read(&format!("{}/permissions", ann.path("users"))), json!([granted]));
        for list in ["permissions", "vhosts/VHOST/permissions"] {
            assert!(api.read(list).as_array().unwrap().contains(&granted));
        }
        api.delete(&path).is(204);
        api.delete(&path).is(404);
        assert_eq!(ann.log_in().err(), Some(Closed::Connection(530)));
    });
}

#[test]
fn bad_permission_is_refused() {
    on_any_broker(|broker| {
        let (api, ann) = (broker.api(), broker.add_user("ann", ""));
        let reading = |read| json!({"configure": "", "write": "", "read": read});
        api.put(&ann.path("permissions/VHOST"), reading("(")).is(400);
        api.put(&ann.path("permissions/VHOST"), json!({"read": ".*"})).is(400);
        api.put("permissions/VHOST/nobody", reading("")).is(400);
        api.put(&ann.path("permissions/nowhere"), reading("")).is(400);
    });
}

#[test]
fn declaring_and_deleting_need_configure() {
    on_any_broker(|broker| {
        broker.fill("theirs", NOTHING);
        let ann = broker.admit("ann", "", ["^mine", ".*", ".*"]);
        let mut client = ann.connect();

        client.call(durable_queue("mine"));
        client.call(durable_exchange("mine", "direct"));
        assert_eq!(client.refusal(durable_exchange("theirs", "direct")), REFUSED);
        assert_eq!(client.refusal(delete_exchange("theirs")), REFUSED);
        assert_eq!(client.refusal(exclusive_queue("")), REFUSED);
        assert_eq!(client.refusal(durable_queue("theirs")), REFUSED);
        assert_eq!(client.refusal(delete_queue("theirs")), REFUSED);

        let (vhost, name) = (&broker.vhost, &ann.name);
        let reason = format!(
            "configure access to queue 'theirs' in vhost '{vhost}' refused for user '{name}'"
        );
        assert_eq!(client.inbox.reason, format!("ACCESS_REFUSED - {reason}"));
        client.call(passive_queue("theirs"));
        client.call(delete_queue("mine"));
    });
}

#[test]
fn server_named_queue_is_checked_under_the_name_that_it_gets() {
    on_any_broker(|broker| {
        let mut client = broker.admit("ann", "", [r"^amq\.gen-"; 3]).connect();
        let name = client.call(exclusive_queue("")).queue;
        client.call(consume(name.as_str()));
        client.call(purge(""));
    });
}

#[test]
fn publishing_needs_write_on_the_exchange() {
    on_any_broker(|broker| {
        broker.fill("jobs", NOTHING);
        let ann = broker.admit("ann", "", ["", r"^(jobs|amq\.direct)$", ""]);
        let mut client = ann.connect();

        client.publish_confirmed([to("amq.direct", "", "a")]);
        assert_eq!(client.publish_refusal(to("amq.fanout", "", "b")), REFUSED);
        assert_eq!(client.publish_refusal(to_queue("jobs", "c")), REFUSED);
        client.call(tx::Select {});
        assert_eq!(client.publish_refusal(to_queue("jobs", "d")), REFUSED);

        ann.permit(["", r"^amq\.default$", ""]);
        ann.connect().put("jobs", &["e"]);
        assert_eq!(broker.connect().drain("jobs"), ["e"]);
    });
}

#[test]
fn getting_consuming_and_purging_need_read() {
    on_any_broker(|broker| {
        broker.fill("mine", ["a"]);
        broker.fill("theirs", ["b"]);
        let mut client = broker.admit("ann", "", [".*", ".*", "^mine$"]).connect();

        assert_eq!(client.refusal(get("theirs")), REFUSED);
        assert_eq!(client.refusal(consume("theirs")), REFUSED);
        assert_eq!(client.refusal(purge("theirs")), REFUSED);
        assert_eq!(client.refusal(get("missing")), REFUSED);
        client.call(durable_queue("theirs"));
        assert_eq!(client.refusal(get("")), REFUSED);

        assert_eq!(client.drain("mine"), ["a"]);
        assert_eq!(client.ready("theirs"), 1);
    });
}

#[test]
fn binding_needs_read_on_the_source_and_write_on_the_destination() {
    on_any_broker(|broker| {
        let mut client = broker.admit("ann", "", [".*", "^sink$", "^source$"]).connect();
        for name in ["source", "sink", "other"] {
            client.call(durable_exchange(name, "direct"));
            client.call(durable_queue(name));
        }

        client.call(bind("source", "", "sink"));
        client.call(bind_exchange("source", "", "sink"));
        for (from, to) in [("other", "sink"), ("source", "other")] {
            assert_eq!(client.refusal(bind(from, "", to)), REFUSED);
            assert_eq!(client.refusal(unbind(from, "", to)), REFUSED);
            assert_eq!(client.refusal(bind_exchange(from, "", to)), REFUSED);
            assert_eq!(client.refusal(unbind_exchange(from, "", to)), REFUSED);
        }
    });
}

#[test]
fn dead_letter_and_alternate_exchanges_need_write_on_them_and_read_on_their_source() {
    on_any_broker(|broker| {
        let mut client = broker.admit("ann", "", [".*", "^open$", "^mine$"]).connect();
        let dying = |name, to| queue_with(name, [("x-dead-letter-exchange", text(to))]);
        let spilling = |name, to| exchange::Declare {
            arguments: table([("alternate-exchange", text(to))]),
            ..durable_exchange(name, "direct")
        };

        for (name, to) in [("mine", "shut"), ("other", "open")] {
            assert_eq!(client.refusal(dying(name, to)), REFUSED);
            assert_eq!(client.refusal(spilling(name, to)), REFUSED);
        }
        client.call(dying("mine", "open"));
        client.call(spilling("mine", "open"));
    });
}

#[test]
fn pattern_matches_anywhere_may_look_ahead_and_if_empty_matches_nothing() {
    on_any_broker(|broker| {
        let ann = broker.add_user("ann", "");
        for (pattern, allowed) in [
            ("job", [true, true, false]),
            (r"^(?!secret\.).*", [true, false, true]),
            ("^почта$|^jobs$", [true, false, true]),
            ("", [false; 3]),
        ] {
            ann.permit([pattern, "", ""]);
            let mut client = ann.connect();
            let declared = ["jobs", "secret.jobs", "почта"].map(|name| {
                client.send(durable_queue(name));
                client.outcome::<queue::DeclareOk>().is_ok()
            });
            assert_eq!(declared, allowed, "{pattern}");
        }
    });
}

#[test]
fn pattern_that_backtracks_without_end_refuses_instead_of_stalling_the_shard() {
    on_leveret(|broker| {
        let mut client = broker.admit("ann", "", ["^((?=a)a+)+$", "", ""]).connect();
        assert_eq!(client.refusal(durable_queue(&format!("{}!", "a".repeat(200)))), REFUSED);
    });
}

#[test]
fn change_reaches_an_open_channel_before_it_is_answered() {
    on_leveret(|broker| {
        let ann = broker.admit("ann", "", EVERYTHING);
        let mut client = ann.connect();
        client.call(durable_queue("jobs"));
        client.put("jobs", &["a"]);
        assert_eq!(client.drain("jobs"), ["a"]);

        ann.permit([".*", "", ".*"]);
        assert_eq!(client.publish_refusal(to_queue("jobs", "b")), REFUSED);
        ann.permit(EVERYTHING);
        client.put("jobs", &["c"]);
        assert_eq!(client.drain("jobs"), ["c"]);
        ann.permit([".*", ".*", ""]);
        assert_eq!(client.refusal(get("jobs")), REFUSED);
    });
}

#[test]
fn consumer_that_loses_read_is_cancelled_and_the_others_go_on() {
    on_leveret(|broker| {
        broker.fill("shut", NOTHING);
        broker.fill("open", NOTHING);
        let ann = broker.admit("ann", "", EVERYTHING);
        let mut client = ann.connect();
        client.call(consume_as("loser", "shut"));
        client.call(consume_as("keeper", "open"));

        ann.permit([".*", ".*", "^open$"]);

        assert_eq!(client.expect::<basic::Cancel>().consumer_tag.as_str(), "loser");
        client.put("shut", &["a"]);
        client.put("open", &["b"]);
        assert_eq!(client.deliveries(1), ["b"]);
        client.assert_held_back("shut", 1);
    });
}

#[test]
fn user_whose_permission_is_cleared_gets_no_more_messages() {
    on_leveret(|broker| {
        broker.fill("jobs", NOTHING);
        let ann = broker.admit("ann", "", EVERYTHING);
        let mut client = ann.connect();
        client.call(consume_no_ack("jobs"));

        broker.api().delete(&ann.path("permissions/VHOST")).is(204);

        broker.api().await_has("queues/VHOST/jobs", json!({"consumers": 0}));
        broker.fill("jobs", ["a"]);
        assert_eq!(broker.api().browse("jobs"), ["a"]);
    });
}

#[test]
fn direct_reply_to_needs_no_configure_and_counts_as_no_queue() {
    on_any_broker(|broker| {
        const REPLY_TO: &str = "amq.rabbitmq.reply-to";
        broker.fill("jobs", NOTHING);
        broker.api().set("vhost-limits/VHOST/max-queues", json!({"value": 1}));
        let mut asker = broker.admit("ann", "", ["", ".*", r"^amq\.rabbitmq\.reply-to$"]).connect();
        let mut server = broker.admit("bob", "", ["", ".*", "^jobs$"]).connect();
        asker.call(consume_no_ack(REPLY_TO));

        asker.publish(to_queue("jobs", "ask").with(|it| it.with_reply_to(REPLY_TO.into())));
        let address = server.await_message("jobs").properties().reply_to().clone().unwrap();
        server.publish(to_queue(address.as_str(), "answer"));

        assert_eq!(asker.deliveries(1), ["answer"]);
        assert_eq!(each(&broker.api().read("definitions/VHOST")["queues"], "name"), ["jobs"]);
    });
}
