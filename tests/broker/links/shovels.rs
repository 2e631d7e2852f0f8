//! Shovels.

use std::collections::BTreeSet;
use std::fs;

use super::kit::*;

fn jobs_to_done(more: Value) -> Value {
    merged(json!({"src-queue": "jobs", "dest-queue": "done"}), more)
}

#[test]
fn messages_of_every_size_cross_whole_and_in_order_in_every_ack_mode() {
    on_each_pair(|pair| {
        let sizes = [16, 100, 20 * KIB, 300 * KIB, 16].repeat(4);
        let bodies: Vec<_> =
            (0..).zip(sizes).map(|(number, size)| numbered_body(number, size)).collect();
        for (mode, pulls) in
            [("on-confirm", true), ("on-confirm", false), ("on-publish", true), ("no-ack", false)]
        {
            let (source, target) =
                if pulls { (&pair.far, &pair.near) } else { (&pair.near, &pair.far) };
            let mut reader = target.connect();
            reader.call(durable_queue("done"));
            source.fill("jobs", &bodies);

            let fields = jobs_to_done(json!({"ack-mode": mode, "src-prefetch-count": 3}));
            if pulls {
                pair.pull(fields)
            } else {
                pair.push(fields)
            }

            reader.await_ready("done", 20);
            assert_eq!(reader.numbers("done"), Vec::from_iter(0..20), "{mode}");
            pair.near.api().delete("parameters/shovel/VHOST/s").is(204);
            source.api().await_has("queues/VHOST/jobs", json!({"messages": 0, "consumers": 0}));
        }
    });
}

#[test]
fn a_shovel_between_exchanges_keeps_keys_and_properties_and_signs_its_work() {
    on_each_pair(|pair| {
        let mut reader = pair.near.connect();
        reader.subscribe("amq.topic", "#", "seen");
        pair.pull(json!({
            "src-exchange": "amq.topic", "src-exchange-key": "eu.*", "dest-exchange": "amq.topic",
            "dest-add-forward-headers": true, "add-timestamp-header": true,
            "dest-publish-properties": {"app_id": "mover", "delivery_mode": 2},
        }));
        pair.near
            .await_shovel(json!({"name": "s", "state": "running", "src_exchange": "amq.topic"}));

        let sent = [("us.ny", "far"), ("eu.fr", "near")]
            .map(|(key, body)| to("amq.topic", key, body).id("7").header("n", 1));
        pair.far.connect().publish_confirmed(sent);

        let message = reader.await_message("seen");
        assert_eq!((message.text(), message.routing_key.as_str()), ("near", "eu.fr"));
        let properties = message.properties();
        assert_eq!(
            (properties.message_id(), properties.app_id()),
            (&Some("7".into()), &Some("mover".into()))
        );
        assert_eq!((properties.delivery_mode(), message.header("n")), (&Some(2), Some(1.into())));
        assert!(message.header("x-shovelled-timestamp").is_some());
        let signature = message.trail("x-shovelled").remove(0);
        assert_eq!(signature.inner()["shovel-name"], text("s"));
        assert_eq!(signature.inner()["src-exchange-key"], text("eu.*"));
        assert_eq!(signature.inner()["src-uri"], text(&pair.far_uri().replace("guest:guest@", "")));
    });
}

#[test]
fn a_shovel_with_a_quota_moves_just_that_many_and_deletes_itself() {
    on_each_pair(|pair| {
        let (mut source, mut target) = (pair.far.connect(), pair.near.connect());
        source.call(durable_queue("jobs"));
        target.call(durable_queue("done"));
        pair.far.send_numbers("", "jobs", 0..500);

        for (quota, moved) in
            [(json!(120), 0..120), (json!("queue-length"), 120..500), (json!("queue-length"), 0..0)]
        {
            pair.pull(jobs_to_done(json!({"src-delete-after": quota, "src-prefetch-count": 50})));
            pair.near.api().await_has("parameters/shovel/VHOST", json!([]));
            source.await_ready("jobs", if moved.is_empty() { 0 } else { 500 - moved.end });
            assert_eq!(target.numbers("done"), Vec::from_iter(moved));
        }
    });
}

#[test]
fn a_shovel_to_the_queues_length_ends_though_messages_go_elsewhere() {
    with_leveret_near(|pair| {
        let mut source = pair.far.connect();
        source.call(queue_with("jobs", [("x-single-active-consumer", true.into())]));
        source.start_consumer(1, consume("jobs"));
        source.put("jobs", &["a", "b", "c"]);

        pair.pull(jobs_to_done(json!({"src-stop-after": "queue-length"})));
        pair.near.await_shovel(json!({"state": "running", "remaining": 2}));
        source.call(purge("jobs"));

        pair.near.await_shovel(json!({"state": "finished", "forwarded": 0, "remaining": 0}));
    });
}

#[test]
fn what_the_target_nacks_stays_in_the_source_and_is_not_counted_against_it() {
    with_leveret_near(|pair| {
        let (mut source, mut target) = (pair.near.connect(), pair.far.connect());
        source.call(typed_queue("quorum", "jobs", [("x-delivery-limit", 1.into())]));
        target.call(queue_with(
            "done",
            [("x-max-length", 2.into()), ("x-overflow", text("reject-publish"))],
        ));
        pair.near.send_numbers("", "jobs", 0..10);

        pair.push(jobs_to_done(json!({})));

        pair.near.await_shovel(json!({"state": "flow", "forwarded": 2, "pending": 8}));
        pair.near.api().await_has("queues/VHOST/jobs", json!({"messages": 8}));
        let mut take = || {
            let message = target.await_message("done");
            number_of(&message.body)
        };
        assert_eq!([(); 6].map(|()| take()), [0, 1, 2, 3, 4, 5]);
        pair.near.await_shovel(json!({"state": "flow", "forwarded": 8}));
        pair.near.api().delete("shovels/vhost/VHOST/s").is(204);
        source.await_ready("jobs", 2);
        assert_eq!(source.numbers("jobs"), [8, 9]);
    });
}

#[test]
fn a_shovel_whose_target_is_short_of_disk_holds_a_bounded_share_and_still_stops() {
    only_leveret(|| {
        let (mut near, far) =
            (Broker::start(2, &[]), Broker::start(1, &["limits.disk_free=1000TB"]));
        near.fill("jobs", (0..80).map(|number| numbered_body(number, MIB)));

        near.shovel(["amqp://", &far.uri()], jobs_to_done(json!({})));

        near.await_shovel(json!({"state": "blocked", "forwarded": 0, "pending": 16}));
        assert!(near.connect().ready("jobs") >= 60);
        near.stop();
        near.start_again();
        near.api().await_has("queues/VHOST/jobs", json!({"messages": 80}));
    });
}

#[test]
fn a_target_queue_that_is_deleted_is_made_again_and_nothing_falls_through() {
    with_leveret_near(|pair| {
        pair.push(jobs_to_done(json!({})));
        pair.near.await_shovel(json!({"state": "running"}));
        let mut target = pair.far.connect();

        target.call(delete_queue("done"));
        pair.near.send_numbers("", "jobs", 0..50);

        pair.near.await_shovel(json!({"state": "running", "forwarded": 50}));
        assert!((0..50).collect::<BTreeSet<_>>() == target.numbers("done").into_iter().collect());
    });
}

#[test]
fn a_message_that_can_never_pass_stops_the_shovel_with_the_reason_and_no_flood_of_repeats() {
    with_leveret_near(|pair| {
        pair.far.admit("ann", "", EVERYTHING);
        let uri = pair
            .far_uri()
            .replace("guest:guest", &format!("{}:{}", pair.far.own("ann"), encoded(PASSWORD)));
        let mut source = pair.near.connect();
        source.call(durable_queue("jobs"));
        source.publish_confirmed([
            to_queue("jobs", "a"),
            to_queue("jobs", "b").with(|it| it.with_user_id("guest".into())),
        ]);

        pair.push(jobs_to_done(json!({"dest-uri": uri, "reconnect-delay": 0.05})));

        let status =
            pair.near.await_shovel(json!({"state": "terminated", "forwarded": 1, "pending": 1}));
        assert!(status["reason"].as_str().unwrap().contains("user_id"), "{status}");
        sleep(300);
        assert!(pair.far.connect().ready("done") <= 2);
    });
}

#[test]
fn a_shovel_moves_on_to_the_uri_that_works_and_shows_no_password() {
    with_leveret_near(|pair| {
        let wrong = pair.far_uri().replace("guest:guest", "guest:s3cret");
        pair.pull(jobs_to_done(json!({"src-uri": wrong})));
        let status = pair.near.await_shovel(json!({"state": "terminated"}));
        assert!(status["reason"].as_str().unwrap().contains("ACCESS_REFUSED"), "{status}");
        let maker = pair.near.admit("maker", "policymaker", EVERYTHING);
        let shown =
            [status, pair.near.api().read("shovels/vhost/VHOST/s"), maker.api().read("parameters")];
        assert!(!format!("{shown:?} {}", pair.near.process().process.stderr()).contains("s3cret"));

        let http = format!("amqp://{}?connection_timeout=200", pair.far.http);
        pair.pull(jobs_to_done(json!({"src-uri": [wrong, http, pair.far_uri()]})));

        pair.near.await_shovel(json!({"state": "running", "reason": null}));
    });
}

#[test]
fn a_shovel_between_vhosts_has_the_rights_of_the_user_that_it_names() {
    on_leveret(|broker| {
        let other = broker.add_vhost("other");
        let ann = other.admit("ann", "", [".*", "^$", ".*"]);
        let mut source = broker.connect();
        source.call(durable_queue("jobs"));
        source.call(durable_queue("spare"));
        source.publish_confirmed([to_queue("jobs", "a").header("CC", texts(&["spare"]))]);
        other.connect().call(durable_queue("spare"));

        broker.shovel(["amqp://", "amqp://other-ann@/other"], jobs_to_done(json!({})));
        eventually("the shovel is refused", || {
            broker.api().get("shovels").body.contains("write access")
        });
        ann.permit(EVERYTHING);

        let mut target = other.connect();
        assert_eq!(target.await_message("done").header("x-original-cc"), Some(texts(&["spare"])));
        assert_eq!(target.ready("spare"), 0);
        let direct = Login { mechanism: "DIRECT", response: b"", ..Login::default() };
        assert_eq!(broker.log_in(direct).err(), Some(Closed::Connection(403)));
        other.api().delete("vhosts/VHOST").is(204);
        broker.await_shovel(json!({"state": "terminated"}));
    });
}

#[test]
fn stopping_restarting_or_changing_a_busy_shovel_repeats_nothing() {
    with_leveret_near(|pair| {
        pair.cable.slow_down();
        pair.near.connect().call(durable_queue("jobs"));
        pair.near.send_numbers("", "jobs", 0..4000);
        let mut target = pair.far.connect();
        target.call(durable_queue("done"));
        let mut await_more = || {
            let before = target.ready("done");
            eventually("more have come", || target.ready("done") > before.min(3999));
        };

        pair.push(jobs_to_done(json!({"src-prefetch-count": 20})));
        await_more();
        pair.near.api().delete("shovels/vhost/VHOST/s/restart").is(204);
        await_more();
        pair.push(jobs_to_done(json!({"src-prefetch-count": 30})));
        await_more();
        let Node::Leveret(near) = &mut pair.near else { unreachable!() };
        near.stop();
        near.start_again();

        pair.near.api().await_has("queues/VHOST/jobs", json!({"messages": 0}));
        assert_eq!(target.numbers("done"), Vec::from_iter(0..4000));
    });
}

#[test]
fn a_shovel_from_a_stream_goes_on_where_it_was_cut_off() {
    with_leveret_near(|pair| {
        pair.far.connect().call(typed_queue("stream", "jobs", []));
        pair.far.send_numbers("", "jobs", 0..30);
        pair.pull(jobs_to_done(json!({"src-consumer-args": {"x-stream-offset": "first"}})));
        pair.near.await_shovel(json!({"forwarded": 30}));

        pair.cable.cut();
        pair.far.send_numbers("", "jobs", 30..40);

        pair.near.await_shovel(json!({"forwarded": 40}));
        assert_eq!(pair.near.connect().numbers("done"), Vec::from_iter(0..40));
    });
}

#[test]
fn a_shovel_in_the_configuration_file_makes_its_declarations_and_runs() {
    only_leveret(|| {
        let dir = tempfile::tempdir().unwrap();
        let (file, text) =
            (dir.path().join("leveret.toml"), include_str!("../../../docs/shovel.md"));
        let example = text.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
        let far = Broker::start(1, &[]);
        let example = example.replace("amqps://archiver:PASSWORD@archive.example.com", &far.uri());
        fs::write(&file, &example).unwrap();
        let mut process =
            Process::spawn(serve(&dir.path().join("data")).arg("--config").arg(&file));
        let near = process.endpoint();

        near.await_shovel(json!({"name": "archive", "type": "static", "state": "running"}));
        near.connect().publish_confirmed([to("amq.topic", "orders.new", "lamp")]);
        assert_eq!(far.connect().await_message("orders").text(), "lamp");

        fs::write(&file, example.replace("routing_key", "routing-key")).unwrap();
        let mentions = ["shovels.archive", "src-declarations[1]", "routing-key"];
        assert_refused(leveret().arg("check-config").arg("--config").arg(&file), &mentions);
    });
}
