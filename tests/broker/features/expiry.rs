//! Messages that expire, by `x-message-ttl` or `expiration`, and queues that do, by `x-expires`.

use super::kit::*;

fn ttl(milliseconds: i32) -> [Argument<'static>; 1] {
    [("x-message-ttl", milliseconds.into())]
}

fn expiring_queue(name: &str, milliseconds: i32) -> queue::Declare {
    queue_with(name, [("x-expires", milliseconds.into())])
}

/// Asks by publishing, because even a passive declare would renew the queue.
fn await_deletion(client: &mut Client, queue: &str) {
    eventually("the queue expires", || {
        client.is_accepted(to_queue(queue, "anyone there?").mandatory());
        client.inbox.returns.pop_front().is_some()
    });
}

#[test]
fn message_expires_after_the_lower_of_its_own_ttl_and_the_queues() {
    for (of_queue, of_message) in [(Some(100), None), (None, Some(100))]
        .into_iter()
        .chain([(Some(100), Some(HOUR)), (Some(HOUR), Some(100))])
    {
        on_either_type(|broker, kind| {
            let mut client = broker.connect();
            client.declare_with_morgue(typed_queue(
                kind,
                "jobs",
                of_queue.into_iter().flat_map(ttl),
            ));
            let start = Instant::now();

            client.publish(of_message.into_iter().fold(to_queue("jobs", "a"), Message::expiration));

            assert_eq!(client.await_message(MORGUE).deaths(), ["jobs expired 1"]);
            assert_not_before(start, 100);
            assert_eq!(client.drain("jobs"), NOTHING);
        });
    }
}

#[test]
fn live_message_is_delivered_with_its_expiration_unchanged() {
    on_either_type(|broker, kind| {
        let mut client = broker.connect();
        client.call(typed_queue(kind, "jobs", ttl(HOUR)));
        client.publish_confirmed([to_queue("jobs", "a").expiration(HOUR), to_queue("jobs", "b")]);

        assert_eq!(client.fetch("jobs").properties().expiration(), &Some("3600000".into()));
        assert_eq!(client.fetch("jobs").properties().expiration(), &None);
    });
}

#[test]
fn times_beyond_32_bits_do_not_wrap() {
    const LONG: i64 = (1 << 32) + 1;
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(queue_with("slow", [("x-message-ttl", long(LONG)), ("x-expires", long(LONG))]));
        client.call(durable_queue("plain"));
        client.publish_confirmed([to_queue("slow", "a"), to_queue("plain", "b").expiration(LONG)]);

        sleep(100);

        assert_eq!(client.drain("slow"), ["a"]);
        assert_eq!(client.drain("plain"), ["b"]);
    });
}

#[test]
fn expiration_over_ten_years_gets_406() {
    const TEN_YEARS: u64 = 315_360_000_000;
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(durable_queue("jobs"));
        client.publish_confirmed([to_queue("jobs", "a").expiration(TEN_YEARS)]);
        let too_long = to_queue("jobs", "b").expiration(TEN_YEARS + 1);
        assert_eq!(client.publish_refusal(too_long), Closed::Channel(406));
    });
}

#[test]
fn ttl_of_zero_delivers_only_to_a_consumer_with_credit() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(queue_with("jobs", ttl(0)));
        client.put("jobs", &["no consumer"]);
        client.await_ready(MORGUE, 1);

        client.start_consumer(1, consume("jobs"));
        client.put("jobs", &["taken", "no credit"]);

        assert_eq!(client.deliveries(1), ["taken"]);
        client.await_ready(MORGUE, 2);
        assert_eq!(client.drain(MORGUE), ["no consumer", "no credit"]);
    });
}

#[test]
fn unacked_message_outlives_its_deadline_but_not_a_requeue() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(queue_with("jobs", ttl(200)));
        client.call(consume("jobs"));
        client.put("jobs", &["acked", "requeued"]);
        assert_eq!(client.deliveries(2), ["acked", "requeued"]);

        sleep(300);
        assert_eq!(client.ready(MORGUE), 0);
        client.send(ack(1));
        client.send(requeue(2));

        assert_eq!(client.await_message(MORGUE).text(), "requeued");
        client.assert_held_back("jobs", 0);
    });
}

#[test]
fn expired_message_behind_a_live_one_is_never_delivered() {
    on_either_type(|broker, kind| {
        let mut client = broker.connect();
        client.call(typed_queue(kind, "jobs", []));
        let brief = to_queue("jobs", "brief").expiration(20);
        client.publish_confirmed([to_queue("jobs", "first"), brief, to_queue("jobs", "last")]);

        sleep(100);

        assert_eq!(client.drain("jobs"), ["first", "last"]);
    });
}

#[test]
fn messages_expire_in_the_middle_of_a_queue_in_the_order_of_their_deadlines() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(durable_queue("jobs"));
        let start = Instant::now();
        client.publish_confirmed([
            to_queue("jobs", "first"),
            to_queue("jobs", "later").expiration(700),
            to_queue("jobs", "lasting").expiration(HOUR),
            to_queue("jobs", "sooner").expiration(50),
            to_queue("jobs", "last"),
        ]);

        client.await_ready(MORGUE, 2);

        assert_not_before(start, 700);
        assert_eq!(client.ready("jobs"), 3);
        assert_eq!(client.drain(MORGUE), ["sooner", "later"]);
        assert_eq!(client.drain("jobs"), ["first", "lasting", "last"]);
    });
}

#[test]
fn expiry_in_the_middle_makes_room_under_a_length_limit() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        let limit = [("x-max-length-bytes", 10.into()), ("x-overflow", text("reject-publish"))];
        client.call(queue_with("jobs", limit));
        client.publish_confirmed([
            to_queue("jobs", "first"),
            to_queue("jobs", "brief").expiration(20),
        ]);

        client.await_ready("jobs", 1);

        assert!(client.is_accepted(to_queue("jobs", "third")));
        assert_eq!(client.drain("jobs"), ["first", "third"]);
    });
}

#[test]
fn deadlines_throughout_a_backlog_survive_kills() {
    with_each_backlog(|broker, count| {
        let mut client = broker.connect();
        client.declare_with_morgue(durable_queue("jobs"));
        let start = Instant::now();
        client.publish_confirmed(numbered("jobs", 0..count).map(|(number, job)| {
            match number % 4 {
                0 => job,
                1 => job.expiration(50),
                2 => job.expiration(HOUR),
                _ => job.expiration(1500),
            }
        }));

        let mut client = crash(broker);

        client.await_ready(MORGUE, count / 2);
        assert_not_before(start, 1500);
        let mut expired = client.numbers(MORGUE);
        expired.sort_unstable();
        assert!(expired.into_iter().eq((1..count).step_by(2)));
        assert!(client.numbers("jobs").into_iter().eq((0..count).step_by(2)));
    });
}

#[test]
fn ttl_runs_while_the_broker_is_down() {
    with_each_backlog(|broker, count| {
        let mut client = broker.connect();
        client.call(queue_with("jobs", ttl(600)));
        client.publish_confirmed(numbered("jobs", 0..count).map(|(_, job)| job));

        broker.kill();
        sleep(650);
        broker.start_again();

        assert_eq!(broker.connect().drain("jobs"), NOTHING);
    });
}

#[test]
fn unused_queue_expires_despite_publishes_and_leaves_no_dead_letters() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        let start = Instant::now();
        client.declare_with_morgue(expiring_queue("brief", 200));

        await_deletion(&mut client, "brief");

        assert_not_before(start, 200);
        assert!(!client.has_queue("brief"));
        assert_eq!(client.drain(MORGUE), NOTHING);
    });
}

#[test]
fn queue_does_not_expire_until_its_last_consumer_has_been_gone_that_long() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.send(queue::Declare { nowait: true, ..expiring_queue("brief", 500) });
        client.call(consume_as("only", "brief"));
        sleep(700);

        let start = Instant::now();
        client.call(cancel("only"));

        await_deletion(&mut client, "brief");
        assert_not_before(start, 500);
    });
}

#[test]
fn get_and_declare_renew_a_queue() {
    let renewals: [fn(&mut Client); 3] = [
        |client| drop(client.drain("brief")),
        |client| drop(client.call(expiring_queue("brief", 800))),
        |client| drop(client.call(passive_queue("brief"))),
    ];
    for renew in renewals {
        on_any_broker(|broker| {
            let mut client = broker.connect();
            client.call(expiring_queue("brief", 800));
            sleep(100);

            let start = Instant::now();
            renew(&mut client);

            await_deletion(&mut client, "brief");
            assert_not_before(start, 800);
        });
    }
}

#[test]
fn queue_still_expires_after_a_kill_and_stays_gone() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(expiring_queue("brief", 500));
        client.call(expiring_queue("lasting", HOUR));

        kill_and_reshard(broker);
        await_deletion(&mut broker.connect(), "brief");
        broker.stop();
        broker.start_again();

        let mut client = broker.connect();
        assert!(!client.has_queue("brief"));
        assert!(client.has_queue("lasting"));
    });
}
