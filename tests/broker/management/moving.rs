//! Moving messages to another queue, and sending dead letters back.

use std::thread;

use super::kit::*;

const MOVE: &str = "queues/VHOST/jobs/messages/move";
const REDRIVE: &str = "queues/VHOST/morgue/messages/redrive";

#[test]
fn chosen_messages_go_to_the_end_of_the_other_queue_for_good() {
    on_leveret(|broker| {
        broker.fill("other", ["first"]);
        broker.fill("jobs", ["a", "b"]);
        broker.connect().publish_confirmed([to_queue("jobs", "c").persistent().id("kept")]);
        let ids = broker.api().ids("jobs");

        let reply = broker.api().post(MOVE, json!({"queue": "other", "ids": [ids[0], ids[2]]}));
        assert_eq!(reply.is(200).json()["count"], 2);
        kill_and_reshard(broker);

        assert_eq!(broker.api().browse("jobs"), ["b"]);
        let moved = broker.api().read("queues/VHOST/other/messages");
        assert_eq!(each(&moved, "payload"), ["first", "a", "c"]);
        assert_eq!(moved[2]["properties"], json!({"delivery_mode": 2, "message_id": "kept"}));
    });
}

#[test]
fn whole_backlog_moves_in_order() {
    with_each_backlog(|broker, count| {
        broker.fill("jobs", (0..count).map(|number| numbered_body(number, KIB)));
        broker.fill("other", NOTHING);

        let reply = broker.api().post(MOVE, json!({"queue": "other", "all": true}));

        assert_eq!(reply.is(200).json()["count"], count);
        let mut client = broker.connect();
        assert_eq!(client.ready("jobs"), 0);
        assert_eq!(client.numbers("other"), Vec::from_iter(0..count));
    });
}

#[test]
fn kill_during_a_move_leaves_each_message_in_one_place() {
    const COUNT: u64 = 3000;
    on_leveret_with(SMALL_LOG, |broker| {
        broker.fill("jobs", (0..COUNT).map(|number| numbered_body(number, KIB)));
        broker.fill("other", NOTHING);
        let (api, mut client) = (broker.api(), broker.connect());
        let body = json!({"queue": "other", "all": true}).to_string();

        let mover = thread::spawn(move || api.try_send("POST", MOVE, body));
        eventually("the move has begun", || client.ready("other") > 0);
        kill_and_reshard(broker);
        mover.join().unwrap();

        let mut client = broker.connect();
        let everywhere = [client.numbers("other"), client.numbers("jobs")].concat();
        assert_eq!(everywhere, Vec::from_iter(0..COUNT));
    });
}

#[test]
fn moving_all_leaves_what_comes_meanwhile_however_much_others_take() {
    const COUNT: u64 = 5000;
    on_leveret(|broker| {
        broker.fill("jobs", (0..COUNT).map(|number| number.to_string()));
        broker.fill("other", NOTHING);
        let (api, mut client) = (broker.api(), broker.connect());

        let mover =
            thread::spawn(move || api.post(MOVE, json!({"queue": "other", "all": true})).is(200));
        eventually("the move has begun", || client.ready("other") > 0);
        client.call(purge("jobs"));
        client.publish_confirmed([to_queue("jobs", "new")]);
        mover.join().unwrap();

        assert_eq!(client.drain("jobs"), ["new"]);
    });
}

#[test]
fn full_target_stops_the_move_and_nothing_is_lost() {
    for overflow in ["reject-publish", "drop-head"] {
        on_leveret(|broker| {
            broker.fill("jobs", ["a", "b", "c", "d", "e"]);
            let api = broker.api();
            let arguments = json!({"x-max-length": 3, "x-overflow": overflow});
            api.set("queues/VHOST/other", json!({"durable": true, "arguments": arguments}));

            api.post(MOVE, json!({"queue": "other", "all": true}))
                .refuses(400, &["after 3", "full"]);

            assert_eq!(api.browse("other"), ["a", "b", "c"]);
            assert_eq!(api.browse("jobs"), ["d", "e"]);
        });
    }
}

#[test]
fn message_that_is_moved_out_and_back_is_no_duplicate() {
    on_leveret(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.call(queue_with("jobs", [("x-message-deduplication", true.into())]));
        client.publish_confirmed([to_queue("jobs", "a").id(1)]);
        broker.fill("other", NOTHING);

        api.post(MOVE, json!({"queue": "other", "all": true})).is(200);
        api.post("queues/VHOST/other/messages/move", json!({"queue": "jobs", "all": true})).is(200);
        client.publish_confirmed([to_queue("jobs", "again").id(1)]);

        assert_eq!(api.browse("jobs"), ["a"]);
    });
}

#[test]
fn redrive_does_not_follow_a_history_that_a_client_wrote() {
    on_leveret(|broker| {
        ["jobs", MORGUE].into_iter().for_each(|queue| broker.fill(queue, NOTHING));
        let death = json!({"queue": "jobs", "exchange": "", "routing-keys": ["jobs"]});
        let mut forged = letter(MORGUE, "forged");
        forged["properties"] = json!({"headers": {"x-death": [death]}});
        broker.api().post("exchanges/VHOST/amq.default/publish", forged).is(200);

        let reply = broker.api().post(REDRIVE, json!({"all": true})).is(200);

        assert_eq!(reply.json(), json!({"count": 0, "skipped": 1}));
    });
}

#[test]
fn move_needs_a_target_and_the_right_to_write_to_it() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        broker.fill("other", NOTHING);
        let (api, all_to) = (broker.api(), |queue| json!({"queue": queue, "all": true}));

        api.post(MOVE, json!({"all": true})).refuses(400, &["queue"]);
        api.post(MOVE, all_to("missing")).refuses(404, &["missing"]);
        for (name, patterns) in [("ann", [".*", "", ".*"]), ("bob", [".*", ".*", "other"])] {
            let stranger = broker.admit(name, "management", patterns).api();
            stranger.post(MOVE, all_to("other")).is(401);
            stranger.post("queues/VHOST/jobs/messages/redrive", json!({"all": true})).is(401);
        }

        assert_eq!(api.browse("jobs"), ["a"]);
    });
}

#[test]
fn move_of_a_queue_into_itself_ends() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a", "b"]);
        let reply = broker.api().post(MOVE, json!({"queue": "jobs", "all": true}));
        assert!([200, 400].contains(&reply.status));
        assert_eq!(broker.api().browse("jobs"), ["a", "b"]);
    });
}

#[test]
fn redrive_sends_each_dead_letter_home_and_skips_the_rest() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        for (dead, queue) in (1..).zip(["jobs", "mail", "gone"]) {
            client.declare_with_morgue(durable_queue(queue));
            client.put(queue, &[&format!("from {queue}")]);
            client.discard_next(queue);
            client.await_ready(MORGUE, dead);
        }
        client.call(delete_queue("gone"));
        client.put(MORGUE, &["alive"]);

        let reply = broker.api().post(REDRIVE, json!({"all": true})).is(200);
        assert_eq!(reply.json(), json!({"count": 2, "skipped": 2}));
        kill_and_reshard(broker);

        let api = broker.api();
        assert_eq!([api.browse("jobs"), api.browse("mail")], [["from jobs"], ["from mail"]]);
        assert_eq!(api.browse(MORGUE), ["from gone", "alive"]);
    });
}

#[test]
fn redriven_message_is_no_duplicate_and_may_die_again() {
    on_leveret(|broker| {
        let (api, mut client) = (broker.api(), broker.connect());
        client.declare_with_morgue(queue_with("jobs", [("x-message-deduplication", true.into())]));
        client.publish_confirmed([to_queue("jobs", "a").id(1)]);
        client.discard_next("jobs");
        client.await_ready(MORGUE, 1);

        api.post(REDRIVE, json!({"ids": api.ids(MORGUE)})).is(200);

        assert_eq!(api.browse("jobs"), ["a"]);
        client.discard_next("jobs");
        assert_eq!(client.await_message(MORGUE).deaths(), ["jobs rejected 2"]);
    });
}
