//! Settlement, in both directions.

use super::kit::*;

#[test]
fn publish_is_accepted_rejected_or_released_as_its_queues_decide() {
    on_any_broker(|broker| {
        let limit = [("x-max-length", 1.into()), ("x-overflow", text("reject-publish"))];
        broker.connect().call(queue_with("jobs", limit));
        let mut client = broker.connect10();
        let (bounded, unbound) =
            (client.publisher("/queues/jobs"), client.publisher("/exchanges/amq.direct/none"));

        assert_eq!(client.publish(bounded, &plain("fits")), ACCEPTED);
        assert!(client.publish(bounded, &plain("too many")).is_rejected());
        assert_eq!(client.publish(unbound, &plain("lost")), RELEASED);
    });
}

#[test]
fn bad_message_is_rejected_and_its_link_goes_on() {
    on_leveret(|broker| {
        broker.fill("jobs", NOTHING);
        let mut client = broker.connect10();
        let publisher = client.publisher("/queues/jobs");
        let deep = (0..40).fold(Field::Null, |inner, _| map([(symbol("x-a"), inner)]));
        let forged = described(0x73, [Field::Null, Field::Binary(b"boss".to_vec().into())]);

        for (payload, expected) in [
            (b"not sections".to_vec(), "amqp:decode-error"),
            (encode([data("body"), described(0x70, [])]), "amqp:decode-error"),
            (encode([section(0x72, deep), data("")]), "amqp:decode-error"),
            (encode([forged, data("")]), "amqp:unauthorized-access"),
        ] {
            assert_eq!(rejection(client.publish(publisher, &payload)), expected);
        }

        assert_eq!(client.publish(publisher, &plain("good")), ACCEPTED);
        assert_eq!(broker.connect().drain("jobs"), ["good"]);
    });
}

#[test]
fn each_outcome_has_its_effect() {
    for kind in ["classic", "quorum"] {
        on_leveret(|broker| {
            let mut old = broker.connect();
            old.declare_with_morgue(typed_queue(kind, "jobs", []));
            old.put("jobs", &["accepted", "rejected", "undeliverable", "failed"]);
            let mut client = broker.connect10();
            let consumer = client.consume("/queues/jobs", 10);
            (0..4).for_each(|_| assert_eq!(client.receive(consumer).history(), (true, 0)));

            client.settle(0, 0, ACCEPTED);
            client.settle(1, 1, DeliveryState::Rejected(Rejected { error: None }));
            client.settle(2, 2, modified(true, true));
            client.settle(3, 3, modified(true, false));

            let again = client.receive(consumer);
            assert_eq!((again.text(), again.history()), ("failed".into(), (false, 1)));
            assert_eq!(old.await_message(MORGUE).text(), "rejected");
            assert_eq!(old.await_message(MORGUE).text(), "undeliverable");
        });
    }
}

#[test]
fn released_range_comes_back_in_order_and_has_not_failed() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a", "b", "c"]);
        let mut client = broker.connect10();
        let consumer = client.consume("/queues/jobs", 3);
        client.texts(consumer, 3);

        client.settle(0, 1, RELEASED);
        client.grant(consumer, 3, 2, false);

        let again = [(); 2].map(|()| client.receive(consumer)).map(|it| (it.text(), it.history()));
        assert_eq!(again, [("a".into(), (false, 0)), ("b".into(), (false, 0))]);
    });
}

#[test]
fn outcome_that_the_client_has_not_settled_is_settled_for_it() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        let mut client = broker.connect10();
        let consumer = client.consume("/queues/jobs", 1);
        assert!(!client.receive(consumer).settled);

        client.send(&Disposition { settled: false, ..outcome(0, 0, ACCEPTED) });

        assert!(client.disposition(Role::Sender).settled);
        client.close();
        assert_eq!(broker.connect().ready("jobs"), 0);
    });
}

#[test]
fn presettled_link_consumes_a_queue_or_reads_a_stream_without_outcomes() {
    on_leveret(|broker| {
        let mut old = broker.connect();
        for (kind, left) in [("classic", 0), ("stream", 2)] {
            old.call(typed_queue(kind, kind, []));
            let mut client = broker.connect10();
            let attach =
                Attach { snd_settle_mode: SenderSettleMode::Settled, ..receiving_from(kind) };
            let (consumer, _) = client.attach(attach);
            client.grant(consumer, 0, 2, false);
            old.put(kind, &["a", "b"]);

            assert!(client.receive(consumer).settled && client.receive(consumer).settled);

            client.close();
            assert_eq!(old.ready(kind), left);
        }
    });
}

#[test]
fn what_a_link_holds_goes_back_however_the_link_ends() {
    on_leveret_with(&["limits.unacked_time=1s"], |broker| {
        broker.fill("jobs", ["a"]);
        let endings: [fn(Client10, u32); 4] = [
            |mut client, consumer| assert_eq!(client.detach(consumer), ""),
            |mut client, _| {
                client.send(&End { error: None });
                assert_eq!(client.ended(), "");
            },
            |client, _| drop(client),
            |mut client, consumer| {
                assert_eq!(client.detached(consumer), "amqp:precondition-failed")
            },
        ];
        for (failures, end) in (0..).zip(endings) {
            let mut client = broker.connect10();
            let consumer = client.consume("/queues/jobs", 1);
            assert_eq!(client.receive(consumer).history(), (failures == 0, failures));
            end(client, consumer);
        }
        broker.connect().await_ready("jobs", 1);
    });
}

#[test]
fn annotating_a_quorum_queues_message_is_refused_and_loses_nothing() {
    on_leveret(|broker| {
        let mut old = broker.connect();
        old.call(typed_queue("quorum", "jobs", []));
        old.put("jobs", &["a"]);
        let mut client = broker.connect10();
        let consumer = client.consume("/queues/jobs", 1);
        client.receive(consumer);

        let message_annotations = Some([("x-why".into(), Field::Null)].into_iter().collect());
        let state =
            Modified { delivery_failed: None, undeliverable_here: Some(true), message_annotations };
        client.settle(0, 0, DeliveryState::Modified(state));

        assert_eq!(client.detached(consumer), "amqp:not-implemented");
        old.await_ready("jobs", 1);
    });
}

#[test]
fn dynamic_node_goes_with_its_link_and_a_deleted_queue_takes_its_links() {
    on_leveret(|broker| {
        broker.fill("jobs", NOTHING);
        let (mut old, mut client) = (broker.connect(), broker.connect10());
        let consumer = client.consume("/queues/jobs", 1);
        let (dynamic, reply) =
            client.attach(receiving(Source { dynamic: true, ..Source::default() }));
        let address = reply.source.unwrap().address.unwrap();
        let path = format!("queues/VHOST/{}", address.strip_prefix("/queues/").unwrap());
        broker.api().await_has(&path, json!({"exclusive": true}));

        client.detach(dynamic);
        old.call(delete_queue("jobs"));

        eventually("the node is gone", || broker.api().get(&path).status == 404);
        assert_eq!(client.detached(consumer), "amqp:resource-deleted");
    });
}
