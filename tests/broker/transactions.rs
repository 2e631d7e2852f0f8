//! Publishes and acks that wait for a commit.

use crate::support::*;

fn in_transaction(broker: &Endpoint) -> Client {
    let mut client = broker.connect();
    client.call(durable_queue("jobs"));
    client.call(tx::Select {});
    client
}

#[test]
fn publishes_appear_only_at_commit() {
    on_any_broker(|broker| {
        let (mut client, mut observer) = (in_transaction(broker), broker.connect());
        client.publish(to_queue("jobs", "a").persistent());
        client.publish(to_queue("jobs", "b"));
        client.round_trip();
        assert_eq!(observer.drain("jobs"), NOTHING);

        client.call(tx::Commit {});

        assert_eq!(observer.drain("jobs"), ["a", "b"]);
    });
}

#[test]
fn rollback_forgets_publishes_and_starts_the_next_transaction() {
    on_any_broker(|broker| {
        let mut client = in_transaction(broker);
        client.publish(to_queue("jobs", "forgotten"));
        client.call(tx::Rollback {});
        client.call(tx::Commit {});

        client.publish(to_queue("jobs", "kept"));
        client.call(tx::Commit {});

        assert_eq!(client.drain("jobs"), ["kept"]);
    });
}

#[test]
fn closing_the_channel_rolls_back() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["held"]);
        let mut client = in_transaction(broker);
        client.fetch("jobs");
        client.send(ack(1));
        client.publish(to_queue("jobs", "forgotten"));

        client.close_channel();

        client.open_channel(2);
        eventually("the delivery is back", || client.ready("jobs") > 0);
        assert_eq!(client.drain("jobs"), ["held (again)"]);
    });
}

#[test]
fn ack_frees_prefetch_only_at_commit() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a", "b"]);
        let mut client = in_transaction(broker);
        client.call(prefetch(1));
        client.call(consume("jobs"));
        assert_eq!(client.deliveries(1), ["a"]);

        client.send(ack(1));
        assert_eq!(client.ready("jobs"), 1);

        client.call(tx::Commit {});
        assert_eq!(client.deliveries(1), ["b"]);
    });
}

#[test]
fn rejects_act_only_at_commit() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a", "b"]);
        let mut client = in_transaction(broker);
        client.fetch("jobs");
        client.fetch("jobs");

        client.send(discard(1));
        client.send(requeue(2));
        assert_eq!(client.drain("jobs"), NOTHING);

        client.call(tx::Commit {});
        assert_eq!(client.drain("jobs"), ["b (again)"]);
    });
}

#[test]
fn rollback_leaves_deliveries_unacked_rather_than_requeued() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a"]);
        let mut client = in_transaction(broker);
        client.fetch("jobs");
        client.send(ack(1));

        client.call(tx::Rollback {});
        assert_eq!(client.drain("jobs"), NOTHING);

        client.send(requeue(1));
        client.call(tx::Commit {});
        assert_eq!(client.drain("jobs"), ["a (again)"]);
    });
}

#[test]
fn acking_twice_within_a_transaction_gets_406() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a"]);
        let mut client = in_transaction(broker);
        client.fetch("jobs");
        client.send(ack(1));
        assert_eq!(client.refusal(ack(1)), Closed::Channel(406));
    });
}

#[test]
fn unroutable_mandatory_message_is_returned_during_the_commit() {
    on_any_broker(|broker| {
        let mut client = in_transaction(broker);
        client.publish(to_queue("nowhere", "x").mandatory());
        client.round_trip();
        assert!(client.inbox.returns.is_empty());

        client.call(tx::Commit {});

        assert_eq!(client.inbox.returns.len(), 1);
    });
}

#[test]
fn commit_and_rollback_need_a_select() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        assert_eq!(client.refusal(tx::Commit {}), Closed::Channel(406));
        assert_eq!(client.refusal(tx::Rollback {}), Closed::Channel(406));
    });
}

#[test]
fn transactions_and_confirms_do_not_mix() {
    on_any_broker(|broker| {
        let mut client = in_transaction(broker);
        assert_eq!(client.refusal(confirm::Select::default()), Closed::Channel(406));

        client.select_confirms();
        assert_eq!(client.refusal(tx::Select {}), Closed::Channel(406));
    });
}
