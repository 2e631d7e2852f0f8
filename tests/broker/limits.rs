//! Each limit admits what is within it and refuses what is not.

use crate::support::*;

#[test]
fn message_size_is_checked_at_the_header() {
    on_leveret_with(&["limits.message_size=1KiB"], |broker| {
        let mut client = broker.connect();
        client.call(transient_queue("inbox"));
        client.publish(to_queue("inbox", [0; KIB]));

        for size in [KIB + 1, usize::MAX] {
            client.send(to_queue("inbox", "").method);
            client.send_bytes(&wire::header(1, size, wire::NO_PROPERTIES));
            assert_eq!(client.closed(), Closed::Channel(406));
        }

        assert_eq!(client.ready("inbox"), 1);
    });
}

#[test]
fn frame_size_is_offered_and_checked_before_the_payload() {
    on_leveret_with(&["limits.frame_size=8192"], |broker| {
        assert_eq!(broker.offer().frame_max, 8192);
        let mut client = broker.connect();
        let frames = to_queue("inbox", [0; 8185]).frames(1, 8193);

        client.send_bytes(&[&frames[0], &frames[1], &frames[2][..100]].concat());

        assert_eq!(client.closed(), Closed::Connection(501));
    });
}

#[test]
fn table_depth_is_limited() {
    let nested = |depth| {
        let arguments = (1..depth).fold(table([]), |inner, _| table([("inner", inner.into())]));
        queue::Declare { arguments, ..transient_queue("deep") }
    };
    on_leveret_with(&["limits.table_depth=8"], |broker| {
        let mut client = broker.connect();
        client.call(nested(7));
        assert_eq!(client.refusal(nested(10)), Closed::Connection(502));
    });
}

#[test]
fn headers_nested_thousands_deep_get_502() {
    let arrays =
        (0..20_000).fold(b"V".to_vec(), |inner, _| [&b"A"[..], &wire::sized(&inner)].concat());
    let properties = wire::headers_property(&[&b"\x04deep"[..], &arrays].concat());
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.subscribe("amq.headers", "", "inbox");

        client.send(to("amq.headers", "", "").method);
        client.send_bytes(&wire::header(1, 0, &properties));

        assert_eq!(client.closed(), Closed::Connection(502));
    });
}

#[test]
fn channels_are_limited() {
    on_leveret_with(&["limits.channels=2"], |broker| {
        assert_eq!(broker.offer().channel_max, 2);
        let mut client = broker.connect();
        client.open_channel(2);
        assert_eq!(client.on(3).refusal(channel::Open {}), Closed::Connection(530));
    });
}

#[test]
fn consumers_are_limited_on_each_channel() {
    on_leveret_with(&["limits.consumers=2"], |broker| {
        let mut client = broker.connect();
        client.call(transient_queue("jobs"));
        client.call(consume("jobs"));
        client.open_channel(2).call(consume_as("first", "jobs"));
        client.call(consume("jobs"));
        client.call(cancel("first"));
        client.call(consume("jobs"));

        assert_eq!(client.refusal(consume("jobs")), Closed::Connection(530));
    });
}

#[test]
fn connections_are_limited_across_all_shards() {
    on_leveret_with(&["limits.connections=2"], |broker| {
        let [leaving, _staying] = [(); 2].map(|()| broker.connect());
        assert_eq!(broker.log_in(Login::default()).err(), Some(Closed::Connection(530)));

        drop(leaving);

        eventually("its place is free", || broker.log_in(Login::default()).is_ok());
    });
}

#[test]
fn transaction_size_is_limited_and_counted_afresh_each_time() {
    on_leveret_with(&["limits.transaction_size=64KiB"], |broker| {
        let mut client = broker.connect();
        client.call(transient_queue("inbox"));
        client.call(tx::Select {});
        let over_half = || to_queue("inbox", [0; 40 * KIB]);
        client.publish(over_half());
        client.call(tx::Commit {});
        client.publish(over_half());
        client.call(tx::Rollback {});
        client.publish(over_half());
        client.round_trip();

        assert_eq!(client.publish_refusal(over_half()), Closed::Channel(406));

        assert_eq!(client.ready("inbox"), 1);
    });
}

#[test]
fn handshake_time_drops_only_those_who_have_not_finished() {
    on_leveret_with(&["limits.handshake_time=2s"], |broker| {
        let mut finished = broker.connect();
        let mute = Client::dial(broker.amqp);
        let (stalled, _) = broker.greet();

        for mut client in [mute, stalled] {
            assert!(matches!(client.closed(), Closed::Silently | Closed::Connection(_)));
        }

        assert!(finished.has_exchange("amq.direct"));
    });
}

#[test]
fn unacked_time_cancels_the_consumer_and_spares_its_channel() {
    on_leveret_with(&["limits.unacked_time=1s"], |broker| {
        broker.fill("jobs", ["slow"]);
        let mut client = broker.connect();
        client.call(transient_queue("quiet"));
        client.call(consume_as("idle", "quiet"));
        client.call(consume_as("stuck", "jobs"));
        let overdue = client.delivery().delivery_tag;

        assert_eq!(client.expect::<basic::Cancel>().consumer_tag.as_str(), "stuck");
        client.send(ack(overdue));

        assert_eq!(client.drain("jobs"), ["slow (again)"]);
        assert_eq!(client.call(passive_queue("jobs")).consumer_count, 0);
        assert_eq!(client.call(passive_queue("quiet")).consumer_count, 1);
    });
}

#[test]
fn transaction_cannot_commit_what_it_made_of_a_delivery_that_timed_out() {
    on_leveret_with(&["limits.unacked_time=200ms"], |broker| {
        broker.fill("jobs", ["slow"]);
        broker.fill("results", NOTHING);
        let mut client = broker.connect();
        client.call(tx::Select {});
        client.call(consume("jobs"));
        let overdue = client.delivery().delivery_tag;
        client.expect::<basic::Cancel>();

        client.publish(to_queue("results", "done"));

        assert_eq!(client.refusal(ack(overdue)), Closed::Channel(406));
        assert_eq!([client.ready("jobs"), client.ready("results")], [1, 0]);
    });
}

#[test]
fn auto_delete_queue_of_a_consumer_that_timed_out_goes_with_its_channel() {
    on_leveret_with(&["limits.unacked_time=200ms"], |broker| {
        let mut client = broker.connect();
        client.call(queue::Declare { auto_delete: true, ..transient_queue("jobs") });
        client.publish(to_queue("jobs", "slow"));
        client.call(consume("jobs"));
        client.expect::<basic::Cancel>();
        assert_eq!(client.ready("jobs"), 1);

        client.close_channel();

        assert!(!client.open_channel(2).has_queue("jobs"));
    });
}

#[test]
fn messages_begun_and_not_finished_are_limited_on_each_connection() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        for channel in 2..=17 {
            client.open_channel(channel).send(to_queue("inbox", "").method);
            client.send_bytes(&wire::header(channel, 16 * MIB, wire::NO_PROPERTIES));
        }
        assert_eq!(client.closed(), Closed::Connection(530));
    });
}
