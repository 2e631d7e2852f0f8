//! `x-message-groups`: a group's messages keep their order and are unacked at one consumer at most.

use std::collections::{HashMap, VecDeque};

use super::kit::*;

fn grouped<'a>(with: impl IntoIterator<Item = Argument<'a>>) -> queue::Declare {
    queue_with("jobs", with.into_iter().chain([("x-message-groups", true.into())]))
}

/// A message whose group is the first letter of its body.
fn member(body: &str) -> Message {
    to_queue("jobs", body).persistent().header("x-group-id", text(&body[..1]))
}

fn worker(broker: &Endpoint, credit: u16) -> Client {
    let mut client = broker.connect();
    client.start_consumer(credit, consume_as("worker", "jobs"));
    client
}

/// One worker that holds `a1` and has no more credit, and another that has plenty.
fn holder_and_other(broker: &Endpoint) -> (Client, Client) {
    broker.connect().call(grouped([]));
    let mut holder = worker(broker, 1);
    holder.publish_confirmed([member("a1")]);
    assert_eq!(holder.deliveries(1), ["a1"]);
    (holder, worker(broker, 10))
}

#[test]
fn group_waits_for_its_consumer_while_the_rest_flows_past() {
    on_leveret(|broker| {
        let (_holder, mut other) = holder_and_other(broker);

        other.publish_confirmed([
            member("a2"),
            member("b1"),
            to_queue("jobs", "free"),
            member("b2"),
        ]);

        assert_eq!(other.deliveries(3), ["b1", "free", "b2"]);
        other.assert_held_back("jobs", 1);
    });
}

#[test]
fn consumer_may_hold_several_of_its_group() {
    for kind in ["classic", "quorum"] {
        on_leveret(|broker| {
            let mut client = broker.connect();
            client.call(grouped([("x-queue-type", text(kind))]));
            client.start_consumer(10, consume("jobs"));
            client.start_consumer(10, consume("jobs"));

            client.publish_confirmed(["a1", "a2", "a3"].map(member));

            let all = [(); 3].map(|()| client.delivery());
            assert_eq!(all.each_ref().map(Content::text), ["a1", "a2", "a3"]);
            assert!(all.iter().all(|it| it.consumer_tag == all[0].consumer_tag));
        });
    }
}

#[test]
fn jms_header_names_the_same_groups() {
    on_leveret(|broker| {
        let (_holder, mut other) = holder_and_other(broker);
        let jms = |body: &str| to_queue("jobs", body).header("JMSXGroupID", text(&body[..1]));

        other.publish_confirmed(["a2", "b1"].map(jms));

        assert_eq!(other.deliveries(1), ["b1"]);
        other.assert_held_back("jobs", 1);
    });
}

#[test]
fn header_means_nothing_to_a_queue_without_groups() {
    on_any_broker(|broker| {
        broker.fill("jobs", NOTHING);
        let mut workers = [(); 2].map(|()| worker(broker, 1));
        broker.connect().publish_confirmed(["a1", "a2"].map(member));
        workers.iter_mut().for_each(|worker| drop(worker.delivery()));
    });
}

#[test]
fn group_moves_in_order_when_its_consumer_is_lost() {
    on_leveret(|broker| {
        let (holder, mut other) = holder_and_other(broker);
        other.publish_confirmed(["a2", "a3"].map(member));

        drop(holder);

        assert_eq!(other.deliveries(3), ["a1", "a2", "a3"]);
    });
}

#[test]
fn cancelled_consumer_keeps_its_group_until_it_has_acked() {
    on_leveret(|broker| {
        let (mut holder, mut other) = holder_and_other(broker);
        holder.call(cancel("worker"));
        other.publish_confirmed(["a2", "b1"].map(member));
        assert_eq!(other.deliveries(1), ["b1"]);
        other.assert_held_back("jobs", 1);

        holder.send(ack(1));

        assert_eq!(other.deliveries(1), ["a2"]);
    });
}

#[test]
fn requeued_message_stays_first_in_its_group() {
    on_leveret(|broker| {
        let (mut holder, mut other) = holder_and_other(broker);
        other.publish_confirmed([member("a2")]);
        holder.call(cancel("worker"));

        holder.send(requeue(1));

        assert_eq!(other.deliveries(2), ["a1", "a2"]);
    });
}

#[test]
fn message_that_waits_for_a_retry_holds_its_group_back() {
    on_leveret(|broker| {
        let retry = [("x-delayed-retry-type", text("all")), ("x-delayed-retry-min", 100.into())];
        broker.connect().call(grouped(retry));
        let mut worker = worker(broker, 1);
        worker.publish_confirmed(["a1", "a2"].map(member));
        assert_eq!(worker.deliveries(1), ["a1"]);

        worker.send(requeue(1));

        assert_eq!(worker.deliveries(1), ["a1"]);
    });
}

#[test]
fn get_passes_over_a_group_that_a_consumer_holds() {
    on_leveret(|broker| {
        let (_holder, mut other) = holder_and_other(broker);
        other.call(cancel("worker"));
        other.publish_confirmed(["a2", "b1"].map(member));
        assert_eq!(other.drain("jobs"), ["b1"]);
    });
}

#[test]
fn messages_that_wait_for_their_group_can_expire_and_be_purged() {
    on_leveret(|broker| {
        let (mut holder, mut other) = holder_and_other(broker);
        other.publish_confirmed([member("a2"), member("a3").expiration(20)]);

        other.await_ready("jobs", 1);
        assert_eq!(other.call(purge("jobs")).message_count, 1);

        holder.call(cancel("worker"));
        holder.send(ack(1));
        other.publish(member("a4"));
        assert_eq!(other.deliveries(1), ["a4"]);
    });
}

#[test]
fn other_groups_pass_a_blocked_backlog_after_kills() {
    with_each_backlog(|broker, count| {
        let mut client = broker.connect();
        client.call(grouped([]));
        let jobs = numbered("jobs", 0..count).map(|(_, job)| job.header("x-group-id", text("a")));
        client.publish_confirmed(jobs.chain([member("b1")]));

        crash(broker);

        let mut holder = worker(broker, 1);
        assert_eq!(number_of(&holder.delivery().body), 0);
        let mut other = worker(broker, 0);
        assert_eq!(other.deliveries(1), ["b1"]);
        drop(holder);
        assert!((0..count).all(|number| number_of(&other.delivery().body) == number));
    });
}

#[test]
fn busy_consumers_never_share_a_group_or_reorder_it() {
    const GROUPS: u64 = 12;
    with_each_backlog(|broker, count| {
        let mut random = fastrand::Rng::with_seed(count);
        let groups: Vec<_> = (0..count).map(|_| random.u64(..GROUPS)).collect();
        let mut client = broker.connect();
        client.call(grouped([]));
        client.publish_confirmed(numbered("jobs", 0..count).map(|(number, job)| {
            job.header("x-group-id", text(&groups[number as usize].to_string()))
        }));
        // One channel, so that the order of all deliveries and acks is known.
        (0..4).for_each(|_| client.start_consumer(3, consume("jobs")));

        let (mut latest, mut held) = (HashMap::new(), VecDeque::new());
        for _ in 0..count {
            while client.inbox.deliveries.is_empty() && !held.is_empty() {
                let (_, _, tag) = held.remove(random.usize(..held.len())).unwrap();
                client.send(ack(tag));
                client.ready("jobs");
            }
            let delivery = client.delivery();
            let (number, consumer) = (number_of(&delivery.body), delivery.consumer_tag.clone());
            let group = groups[number as usize];
            assert!(latest.insert(group, number) < Some(number), "{number} is out of order");
            let is_shared = held.iter().any(|(it, holder, _)| *it == group && *holder != consumer);
            assert!(!is_shared, "{number} went to a second consumer");
            held.push_back((group, consumer, delivery.delivery_tag));
        }
    });
}
