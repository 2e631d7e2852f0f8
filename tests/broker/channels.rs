//! A channel's life: errors, closing, flow and the no-wait forms.

use crate::support::*;

#[test]
fn channel_error_names_its_cause_and_spares_other_channels() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["held"]);
        let mut client = broker.connect();
        let held = client.fetch("jobs");

        client.open_channel(2).send(passive_queue("missing"));
        let close: channel::Close = client.expect();

        assert_eq!((close.reply_code, close.class_id, close.method_id), (404, 50, 10));
        assert!(close.reply_text.as_str().starts_with("NOT_FOUND - no queue 'missing'"));
        client.on(1).send(requeue(held.delivery_tag));
        assert_eq!(client.drain("jobs"), ["held (again)"]);
    });
}

#[test]
fn reply_text_is_cut_to_fit_a_short_string() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        assert_eq!(client.refusal(passive_queue(&"q".repeat(255))), Closed::Channel(404));
        assert!(client.inbox.reason.starts_with("NOT_FOUND - "));
    });
}

#[test]
fn closing_channel_discards_everything_until_close_ok() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("inbox"));

        client.send(passive_queue("missing"));
        client.publish(to_queue("inbox", "too late"));
        client.send(transient_queue("never"));

        assert_eq!(client.closed(), Closed::Channel(404));
        assert_eq!(client.drain("inbox"), NOTHING);
        assert!(!client.has_queue("never"));
    });
}

#[test]
fn crossing_closes_are_both_answered() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.send(passive_queue("missing"));
        assert_eq!(client.expect::<channel::Close>().reply_code, 404);

        client.close_channel();
        client.send(channel::CloseOk {});

        assert!(client.open_channel(2).has_exchange("amq.direct"));
    });
}

#[test]
fn reopened_channel_starts_afresh() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a"]);
        let mut client = broker.connect();
        client.call(tx::Select {});
        client.call(consume_as("worker", "jobs"));
        client.delivery();

        client.close_channel();
        client.open_channel(1).select_confirms();
        client.call(consume_as("worker", "jobs"));

        let again = client.delivery();
        assert_eq!((again.delivery_tag, again.redelivered), (1, true));
    });
}

#[test]
fn opening_more_channels_than_were_agreed_gets_530() {
    on_any_broker(|broker| {
        let mut client = broker.log_in(Login { channel_max: Some(2), ..Login::default() }).unwrap();
        client.open_channel(2);
        assert_eq!(client.on(3).refusal(channel::Open {}), Closed::Connection(530));
    });
}

#[test]
fn flow_on_is_acknowledged() {
    on_any_broker(|broker| assert!(broker.connect().call(channel::Flow { active: true }).active));
}

#[test]
fn flow_off_pauses_deliveries() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(durable_queue("jobs"));
        client.call(consume("jobs"));

        assert!(!client.call(channel::Flow { active: false }).active);
        broker.fill("jobs", ["a", "b"]);
        client.ready("jobs");
        assert!(client.inbox.deliveries.is_empty());

        client.call(channel::Flow { active: true });
        assert_eq!(client.deliveries(2), ["a", "b"]);
    });
}

#[test]
fn no_wait_forms_act_without_answering() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.send(exchange::Declare { nowait: true, ..transient_exchange("in", "fanout") });
        client.send(exchange::Bind { nowait: true, ..bind_exchange("in", "", "amq.fanout") });
        client.send(queue::Declare { nowait: true, ..transient_queue("inbox") });
        client.send(queue::Bind { nowait: true, ..bind("amq.fanout", "", "inbox") });
        client.publish(to("in", "", "purged"));
        client.send(queue::Purge { nowait: true, ..purge("inbox") });
        client.send(basic::Consume { nowait: true, ..consume_as("reader", "inbox") });
        client.publish(to("in", "", "delivered"));
        assert_eq!(client.deliveries(1), ["delivered"]);

        client.send(basic::Cancel { nowait: true, ..cancel("reader") });
        client.send(exchange::Unbind { nowait: true, ..unbind_exchange("in", "", "amq.fanout") });
        client.send(exchange::Delete { nowait: true, ..delete_exchange("in") });
        client.send(queue::Delete { nowait: true, ..delete_queue("inbox") });
        client.send(confirm::Select { nowait: true });
        assert!(!client.has_queue("inbox"));
        assert!(!client.has_exchange("in"));
    });
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        let names = ["a", "b", "c", "d", "e"];

        for name in names {
            client.send(durable_queue(name));
            client.publish(to_queue(name, "x"));
            client.send(purge(name));
            client.send(prefetch(1));
        }

        for name in names {
            assert_eq!(client.expect::<queue::DeclareOk>().queue.as_str(), name);
            assert_eq!(client.expect::<queue::PurgeOk>().message_count, 1);
            client.expect::<basic::QosOk>();
        }
    });
}
