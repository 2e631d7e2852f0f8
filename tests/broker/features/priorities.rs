//! Queues with `x-max-priority`.

use std::cmp::Reverse;

use super::kit::*;

fn ranked<'a>(with: impl IntoIterator<Item = Argument<'a>>) -> queue::Declare {
    queue_with("jobs", with.into_iter().chain([("x-max-priority", 5.into())]))
}

fn put_ranked(client: &mut Client, jobs: &[(&str, u8)]) {
    client
        .publish_confirmed(jobs.iter().map(|&(body, rank)| to_queue("jobs", body).priority(rank)));
}

#[test]
fn higher_priorities_go_first_and_equals_keep_their_order() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(ranked([]));
        put_ranked(&mut client, &[("d", 1), ("a", 5), ("c", 3), ("e", 1), ("b", 5)]);

        assert_eq!(client.ready("jobs"), 5);
        client.call(consume("jobs"));
        assert_eq!(client.deliveries(5), ["a", "b", "c", "d", "e"]);
    });
}

#[test]
fn no_priority_is_zero() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(ranked([]));
        put_ranked(&mut client, &[("b", 0)]);
        client.put("jobs", &["c"]);
        put_ranked(&mut client, &[("d", 0), ("a", 1)]);
        assert_eq!(client.drain("jobs"), ["a", "b", "c", "d"]);
    });
}

#[test]
fn priority_above_the_maximum_counts_as_the_maximum_and_is_kept() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(ranked([]));
        put_ranked(&mut client, &[("c", 4), ("a", 5), ("b", 200)]);

        let priorities = [(); 3].map(|()| *client.fetch("jobs").properties().priority());

        assert_eq!(priorities, [5, 200, 4].map(Some));
    });
}

#[test]
fn maximum_may_be_anything_from_0_to_255() {
    for (maximum, order) in [(None, ["a", "b"]), (Some(0), ["a", "b"]), (Some(255), ["b", "a"])] {
        on_any_broker(|broker| {
            let mut client = broker.connect();
            client.call(queue_with("jobs", maximum.map(|it: i32| ("x-max-priority", it.into()))));
            put_ranked(&mut client, &[("a", 254), ("b", 255)]);
            assert_eq!(client.drain("jobs"), order);
        });
    }
}

#[test]
fn urgent_message_overtakes_all_that_is_not_yet_delivered() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(ranked([]));
        client.start_consumer(1, consume("jobs"));
        put_ranked(&mut client, &[("started", 0), ("waiting", 0), ("urgent", 5)]);
        assert_eq!(client.deliveries(1), ["started"]);

        client.send(ack(1));

        assert_eq!(client.deliveries(1), ["urgent"]);
    });
}

#[test]
fn requeued_message_returns_to_the_front_of_its_own_priority() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(ranked([]));
        put_ranked(&mut client, &[("b", 2), ("c", 2), ("d", 1)]);
        let tag = client.fetch("jobs").delivery_tag;
        put_ranked(&mut client, &[("a", 3)]);

        client.send(requeue(tag));

        assert_eq!(client.drain("jobs"), ["a", "b (again)", "c", "d"]);
    });
}

#[test]
fn purge_empties_every_priority() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(ranked([]));
        put_ranked(&mut client, &[("a", 0), ("b", 3), ("c", 5)]);
        assert_eq!(client.call(purge("jobs")).message_count, 3);
        assert_eq!(client.drain("jobs"), NOTHING);
    });
}

#[test]
fn length_limit_spans_the_priorities_and_drops_the_head_however_urgent() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(ranked([("x-max-length", 2.into())]));
        put_ranked(&mut client, &[("high", 5), ("low", 1), ("middle", 3)]);
        assert_eq!(client.drain("jobs"), ["middle", "low"]);
    });
}

#[test]
fn message_expires_behind_a_higher_priority() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.declare_with_morgue(ranked([]));
        put_ranked(&mut client, &[("lasting", 5)]);
        client.publish(to_queue("jobs", "brief").expiration(20));
        assert_eq!(client.await_message(MORGUE).text(), "brief");
    });
}

#[test]
fn priorities_and_acks_survive_kills() {
    let priority = |number: u64| (number % 6) as u8;
    with_each_backlog(|broker, count| {
        let mut client = broker.connect();
        client.call(ranked([]));
        let jobs = numbered("jobs", 0..count);
        client.publish_confirmed(jobs.map(|(number, job)| job.priority(priority(number))));
        (0..count / 4).for_each(|_| drop(client.fetch("jobs")));
        client.send(ack_through(count / 4));
        client.close();

        let mut client = crash(broker);

        let mut expected: Vec<_> = (0..count).collect();
        expected.sort_by_key(|&number| Reverse(priority(number)));
        assert_eq!(client.numbers("jobs"), expected[count as usize / 4..]);
    });
}
