//! Looking into a queue or a delayed exchange, and deleting chosen messages.

use super::kit::*;

const DELETE: &str = "queues/VHOST/jobs/messages/delete";

#[test]
fn browsing_disturbs_nothing() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a", "b"]);

        let seen = broker.api().read("queues/VHOST/jobs/messages");

        assert_has(
            &seen,
            json!([
                {
                    "payload": "a", "payload_bytes": 1, "payload_encoding": "string", "exchange": "",
                    "routing_key": "jobs", "redelivered": false, "properties": {"delivery_mode": 2},
                },
                {"payload": "b"},
            ]),
        );
        assert!(seen[0]["id"].is_string() && seen[0]["age_ms"].is_number());
        assert_eq!(broker.connect().drain("jobs"), ["a", "b"]);
    });
}

#[test]
fn ready_messages_are_listed_in_the_order_of_delivery() {
    on_leveret(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.call(queue_with("jobs", [("x-max-priority", 3.into())]));
        client.put("jobs", &["back", "held", "acked", "plain"]);
        let [back, _, acked] = [(); 3].map(|()| client.fetch("jobs").delivery_tag);
        client.send(requeue(back));
        client.send(ack(acked));
        client.publish_confirmed([to_queue("jobs", "urgent").priority(3)]);

        assert_eq!(api.browse("jobs"), ["urgent", "back", "plain"]);
        let second = api.read("queues/VHOST/jobs/messages?offset=1&count=1");
        assert_has(&second, json!([{"payload": "back", "redelivered": true}]));
        assert_eq!(api.read("queues/VHOST/jobs/messages?offset=3"), json!([]));
    });
}

#[test]
fn any_page_of_a_backlog_on_disk_can_be_read_and_deleted_from() {
    on_leveret_with(SMALL_LOG, |broker| {
        broker.fill("jobs", (0..1500).map(|number| format!("{number:<1024}")));
        kill_and_reshard(broker);
        let api = broker.api();
        let page =
            |query: &str| api.read(&format!("queues/VHOST/jobs/messages?truncate=4&{query}"));

        let middle = page("offset=1200&count=2");
        assert_has(
            &middle,
            json!([{"payload": "1200", "payload_bytes": 1024}, {"payload": "1201"}]),
        );
        assert_eq!(each(&page(""), "id").len(), 100);
        assert_eq!(each(&page("count=1000"), "id").len(), 1000);
        assert_eq!(
            api.post(DELETE, json!({"ids": each(&middle, "id")})).is(200).json()["count"],
            2
        );

        assert_eq!(each(&page("offset=1199&count=2"), "payload"), ["1199", "1202"]);
        let left: Vec<u32> =
            broker.connect().consume_all("jobs", |it| it.text().trim().parse().unwrap());
        assert_eq!(left, (0..1200).chain(1202..1500).collect::<Vec<_>>());
    });
}

#[test]
fn stream_is_browsed_but_not_deleted_from() {
    on_leveret(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.call(typed_queue("stream", "jobs", []));
        client.put("jobs", &["a", "b"]);

        api.post(DELETE, json!({"all": true})).is(400);

        assert_eq!(api.browse("jobs"), ["a", "b"]);
    });
}

#[test]
fn deleted_messages_make_no_dead_letters_and_stay_deleted_after_a_kill() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(durable_queue("jobs"));
        client.put("jobs", &["held", "a", "b", "c"]);
        let ids = broker.api().ids("jobs");
        client.fetch("jobs");

        let chosen = json!({"ids": [ids[0], ids[2], ids[2]]});
        assert_eq!(broker.api().post(DELETE, chosen.clone()).is(200).json()["count"], 1);
        assert_eq!(broker.api().post(DELETE, chosen).is(200).json()["count"], 0);
        kill_and_reshard(broker);

        let api = broker.api();
        assert_eq!(api.browse("jobs"), ["held", "a", "c"]);
        assert_eq!(api.browse(MORGUE), NOTHING);
        assert_eq!(api.post(DELETE, json!({"all": true})).is(200).json()["count"], 3);
        assert_eq!(api.browse("jobs"), NOTHING);
    });
}

#[test]
fn bad_request_deletes_nothing() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        let api = broker.api();

        for body in
            [json!({}), json!({"all": false}), json!({"ids": ["nonsense"]}), json!({"ids": 1})]
        {
            api.post(DELETE, body).refuses(400, &[]);
        }
        assert_eq!(api.post(DELETE, json!({"ids": []})).is(200).json()["count"], 0);
        api.get("queues/VHOST/jobs/messages?offset=-1").is(400);
        api.get("queues/VHOST/missing/messages").is(404);
        let stranger = broker.admit("ann", "administrator", [".*", ".*", ""]).api();
        stranger.get("queues/VHOST/jobs/messages").is(401);
        stranger.post(DELETE, json!({"all": true})).is(401);

        assert_eq!(api.browse("jobs"), ["a"]);
    });
}

#[test]
fn delayed_messages_are_listed_and_cancelled_for_good() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        let arguments = table([("x-delayed-type", text("fanout"))]);
        client.call(exchange::Declare {
            arguments,
            ..durable_exchange("later", "x-delayed-message")
        });
        let delayed =
            |(body, delay)| to("later", "key", body).persistent().header("x-delay", delay);
        client.publish_confirmed([("a", 2 * HOUR), ("b", HOUR), ("c", HOUR)].map(delayed));
        let (list, cancel) =
            ("exchanges/VHOST/later/delayed", "exchanges/VHOST/later/delayed/cancel");

        let waiting = broker.api().read(list);
        assert_eq!(each(&waiting, "payload"), ["a", "b", "c"]);
        assert_has(&waiting[0], json!({"exchange": "later", "routing_key": "key"}));
        let due = waiting[0]["due_in_ms"].as_i64().unwrap();
        assert!((i64::from(HOUR)..=i64::from(2 * HOUR + 1)).contains(&due));
        let stranger = broker.admit("ann", "management", [".*", ".*", ""]).api();
        stranger.get(list).is(401);
        stranger.post(cancel, json!({"all": true})).is(401);
        let reply = broker.api().post(cancel, json!({"ids": [waiting[1]["id"]]}));
        assert_eq!(reply.is(200).json()["count"], 1);
        kill_and_reshard(broker);

        let api = broker.api();
        assert_eq!(api.list(list, "payload"), ["a", "c"]);
        assert_eq!(api.post(cancel, json!({"all": true})).is(200).json()["count"], 2);
        assert_eq!(api.read(list), json!([]));
        assert!([400, 404].contains(&api.get("exchanges/VHOST/amq.direct/delayed").status));
    });
}

#[test]
fn id_from_another_queue_or_an_earlier_run_deletes_nothing() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        broker.fill("other", ["b"]);
        let (own, foreign) = (broker.api().ids("jobs"), broker.api().ids("other"));

        broker.api().post(DELETE, json!({"ids": foreign})).refuses(400, &["ids"]);
        kill_and_reshard(broker);
        broker.api().post(DELETE, json!({"ids": own})).refuses(400, &["ids"]);

        assert_eq!(broker.api().browse("jobs"), ["a"]);
    });
}

#[test]
fn selector_narrows_what_is_listed_and_what_all_means() {
    on_leveret(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.call(durable_queue("jobs"));
        client.publish_confirmed((0..3000).map(|n| to_queue("jobs", n.to_string()).header("n", n)));
        let selector = "n IN ('x') OR n = 7 OR n >= 2998";
        let path = format!("queues/VHOST/jobs/messages?selector={}", encoded(selector));

        assert_eq!(api.list(&path, "payload"), ["7", "2998", "2999"]);
        assert_eq!(api.list(&format!("{path}&offset=1&count=1"), "payload"), ["2998"]);
        let refusal = api.get("queues/VHOST/jobs/messages?selector=n%20%3D").is(400).json();
        assert_eq!(refusal["reason"], "expected a value at position 4 of the selector");

        let deleted = api.post(DELETE, json!({"all": true, "selector": selector})).is(200).json();
        assert_eq!((&deleted["count"], client.ready("jobs")), (&json!(3), 2997));
    });
}
