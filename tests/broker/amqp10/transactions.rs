//! Local transactions.

use fe2o3_amqp_types::messaging::Outcome;
use fe2o3_amqp_types::transaction::{Coordinator, TransactionId, TransactionalState};

use super::kit::*;

struct Transaction {
    coordinator: u32,
    id: TransactionId,
}

impl Transaction {
    fn declare(client: &mut Client10) -> Self {
        let target = Some(Box::new(Coordinator { capabilities: None }.into()));
        let (coordinator, _) = client.attach(Attach { target, ..sending_to(None) });
        let state = client.publish(coordinator, &encode([section(0x77, described(0x31, []))]));
        let DeliveryState::Declared(declared) = state else { panic!("it was {state:?}") };
        Self { coordinator, id: declared.txn_id }
    }

    fn state(&self, outcome: Option<Outcome>) -> DeliveryState {
        DeliveryState::TransactionalState(TransactionalState { txn_id: self.id.clone(), outcome })
    }

    fn accepted(&self) -> DeliveryState {
        self.state(Some(Outcome::Accepted(Accepted {})))
    }

    fn publish(&self, client: &mut Client10, handle: u32, payload: &[u8]) -> DeliveryState {
        client.publish_in(handle, Some(self.state(None)), payload)
    }

    fn discharge(&self, client: &mut Client10, fail: bool) -> DeliveryState {
        let discharge = described(0x32, [Field::Binary(self.id.clone()), Field::Bool(fail)]);
        client.publish(self.coordinator, &encode([section(0x77, discharge)]))
    }
}

/// A client that has taken `job` from `in`, and published `done` to `out`, in an open transaction.
fn at_work(broker: &Endpoint, out: queue::Declare) -> (Client10, Transaction, u32) {
    broker.fill("in", ["job"]);
    broker.connect().call(out);
    let mut client = broker.connect10();
    let (consumer, publisher) = (client.consume("/queues/in", 1), client.publisher("/queues/out"));
    let (id, transaction) = (client.receive(consumer).id, Transaction::declare(&mut client));
    client.settle(id, id, transaction.accepted());
    assert_eq!(transaction.publish(&mut client, publisher, &plain("done")), transaction.accepted());
    (client, transaction, publisher)
}

fn assert_undone(broker: &Endpoint) {
    let mut client = broker.connect();
    assert_eq!(client.await_message("in").text(), "job");
    assert_eq!(client.ready("out"), 0);
}

#[test]
fn commit_takes_effect_whole_and_survives_a_kill() {
    on_leveret(|broker| {
        let (mut client, transaction, _) = at_work(broker, durable_queue("out"));
        assert_eq!(broker.connect().ready("out"), 0);

        assert_eq!(transaction.discharge(&mut client, false), ACCEPTED);
        kill_and_reshard(broker);

        assert_eq!(broker.connect().drain("in"), NOTHING);
        assert_eq!(broker.connect().drain("out"), ["done"]);
    });
}

#[test]
fn commit_to_a_full_queue_is_rolled_back() {
    on_leveret(|broker| {
        let full = [("x-max-length", 0.into()), ("x-overflow", text("reject-publish"))];
        let (mut client, transaction, _) = at_work(broker, queue_with("out", full));

        assert_eq!(
            rejection(transaction.discharge(&mut client, false)),
            "amqp:transaction:rollback"
        );

        assert_undone(broker);
        assert_eq!(
            rejection(transaction.discharge(&mut client, false)),
            "amqp:transaction:unknown-id"
        );
    });
}

#[test]
fn transaction_with_a_refused_publish_cannot_commit() {
    on_leveret(|broker| {
        let (mut client, transaction, publisher) = at_work(broker, durable_queue("out"));

        assert!(transaction.publish(&mut client, publisher, b"not sections").is_rejected());

        assert_eq!(
            rejection(transaction.discharge(&mut client, false)),
            "amqp:transaction:rollback"
        );
        assert_undone(broker);
    });
}

#[test]
fn transaction_is_rolled_back_when_its_coordinator_leaves() {
    on_leveret(|broker| {
        let (mut client, transaction, _) = at_work(broker, durable_queue("out"));

        client.detach(transaction.coordinator);

        assert_undone(broker);
    });
}

#[test]
fn delivery_that_is_not_settled_stays_with_the_client_after_a_rollback() {
    on_leveret(|broker| {
        broker.fill("in", ["job"]);
        let mut client = broker.connect10();
        let consumer = client.consume("/queues/in", 1);
        client.receive(consumer);

        for fail in [true, false] {
            let transaction = Transaction::declare(&mut client);
            client.send(&Disposition { settled: false, ..outcome(0, 0, transaction.accepted()) });
            assert_eq!(transaction.discharge(&mut client, fail), ACCEPTED);
            assert_eq!(broker.connect().ready("in"), 0);
        }

        assert!(client.disposition(Role::Sender).settled);
        client.close();
        assert_eq!(broker.connect().ready("in"), 0);
    });
}
