//! Federated queues.

use super::kit::*;

fn await_consumers(client: &mut Client, count: u32) {
    eventually("the link has come or gone", || {
        client.call(passive_queue("fed")).consumer_count == count
    });
}

#[test]
fn a_queue_pulls_only_while_it_has_a_consumer() {
    on_each_pair(|pair| {
        let (mut worker, mut upstream) = (pair.near.connect(), pair.far.connect());
        worker.call(durable_queue("fed"));
        pair.federate(json!({}));
        pair.near
            .await_links(json!([{"type": "queue", "upstream_queue": "fed", "status": "running"}]));
        upstream.call(bind("amq.direct", "key", "fed"));
        upstream.publish_confirmed(["a", "b"].map(|body| to("amq.direct", "key", body)));
        let counts = upstream.call(passive_queue("fed"));
        assert_eq!((counts.message_count, counts.consumer_count), (2, 0));

        worker.call(consume_as("worker", "fed"));

        let message = worker.delivery();
        assert_eq!((message.text(), worker.delivery().text()), ("a", "b"));
        assert_eq!(message.header("x-original-exchange"), Some(text("amq.direct")));
        assert_eq!(message.header("x-original-routing-key"), Some(text("key")));
        assert_eq!(message.trail("x-received-from")[0].inner()["visit-count"], long(1));
        worker.call(cancel("worker"));
        await_consumers(&mut upstream, 0);
        upstream.put("fed", &["c"]);
        assert_eq!((upstream.ready("fed"), worker.ready("fed")), (1, 0));
    });
}

#[test]
fn a_consumer_that_is_full_leaves_the_backlog_upstream_until_it_goes_on() {
    with_leveret_near(|pair| {
        let (mut worker, mut upstream) = (pair.near.connect(), pair.far.connect());
        upstream.call(durable_queue("fed"));
        pair.far.send_numbers("", "fed", 0..300);
        worker.call(durable_queue("fed"));
        pair.federate(json!({"prefetch-count": 10}));

        worker.start_consumer(1, consume("fed"));

        let mut delivery = worker.delivery();
        await_consumers(&mut upstream, 0);
        assert!(upstream.ready("fed") >= 260);
        for number in 1..300 {
            worker.send(ack(delivery.delivery_tag));
            delivery = worker.delivery();
            assert_eq!(number_of(&delivery.body), number);
        }
    });
}

#[test]
fn consumers_upstream_come_first_and_two_queues_do_not_juggle() {
    on_each_pair(|pair| {
        let (mut here, mut there) = (pair.near.connect(), pair.far.connect());
        here.call(durable_queue("fed"));
        there.call(durable_queue("fed"));
        pair.federate(json!({}));
        pair.far.federate_with(&pair.near.uri(), json!({}));
        here.call(consume_no_ack("fed"));
        await_consumers(&mut there, 1);

        there.put("fed", &["away"]);
        assert_eq!(here.delivery().trail("x-received-from").len(), 1);
        assert_eq!(here.call(passive_queue("fed")).consumer_count, 1);

        there.call(consume_no_ack("fed"));
        there.put("fed", &["home"; 20]);
        assert_eq!(there.deliveries(20), ["home"; 20]);
    });
}
