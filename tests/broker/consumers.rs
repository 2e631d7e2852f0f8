//! Who is given messages, and how many at a time.

use crate::support::*;

#[test]
fn delivery_says_where_it_came_from() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.subscribe("amq.topic", "#", "inbox");
        let tag = client.call(consume("inbox")).consumer_tag;

        broker.connect().publish_confirmed([to("amq.topic", "news.local", "hello")]);

        assert!(tag.as_str().starts_with("amq.ctag-"), "{tag}");
        let expected = basic::Deliver {
            consumer_tag: tag,
            delivery_tag: 1,
            redelivered: false,
            exchange: "amq.topic".into(),
            routing_key: "news.local".into(),
        };
        assert_eq!(client.delivery().method, expected);
    });
}

#[test]
fn consume_ok_comes_before_the_first_delivery() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a"]);
        let mut client = broker.connect();

        client.call(consume("jobs"));

        assert!(client.inbox.deliveries.is_empty());
        assert_eq!(client.deliveries(1), ["a"]);
    });
}

#[test]
fn get_counts_what_is_left_and_shares_the_channels_tags() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a", "b", "c"]);
        let mut client = broker.connect();

        let first = client.fetch("jobs");
        client.call(consume("jobs"));

        assert_eq!((first.text(), first.delivery_tag, first.message_count), ("a", 1, 2));
        assert_eq!([(); 2].map(|()| client.delivery().delivery_tag), [2, 3]);
        assert_eq!(client.drain("jobs"), NOTHING);
    });
}

#[test]
fn consumers_take_turns() {
    on_any_broker(|broker| {
        let mut workers = [(); 3].map(|()| broker.connect());
        for worker in &mut workers {
            worker.call(durable_queue("jobs"));
            worker.call(consume("jobs"));
        }

        broker.fill("jobs", ["a", "b", "c", "d", "e", "f"]);

        let mut shares = workers.each_mut().map(|worker| worker.deliveries(2));
        shares.sort();
        assert_eq!(shares, [["a", "d"], ["b", "e"], ["c", "f"]]);
    });
}

#[test]
fn full_consumer_is_passed_over_until_it_acks() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a", "b", "c", "d"]);
        let mut client = broker.connect();
        client.call(prefetch(2));
        client.call(consume("jobs"));
        assert_eq!(client.deliveries(2), ["a", "b"]);
        assert_eq!(client.ready("jobs"), 2);

        client.send(ack(2));

        assert_eq!(client.deliveries(1), ["c"]);
        assert_eq!(broker.connect().drain("jobs"), ["d"]);
    });
}

#[test]
fn prefetch_applies_to_each_consumer_as_it_starts() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        for (queue, limit) in [("three", 3), ("one", 1)] {
            broker.fill(queue, ["x"; 5]);
            client.call(prefetch(limit));
            client.call(consume(queue));
        }

        client.deliveries(4);

        assert_eq!((client.ready("three"), client.ready("one")), (2, 4));
    });
}

#[test]
fn prefetch_limits_neither_get_nor_no_ack_consumers() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a", "b", "c", "d"]);
        let mut client = broker.connect();
        client.call(prefetch(1));

        assert_eq!([(); 2].map(|()| client.fetch("jobs").body), [b"a", b"b"]);
        client.call(consume_no_ack("jobs"));
        assert_eq!(client.deliveries(2), ["c", "d"]);
    });
}

#[test]
fn global_prefetch_is_shared_by_the_channel() {
    on_any_broker(|broker| {
        let queues = ["left", "right"];
        queues.iter().for_each(|queue| broker.fill(queue, ["x"; 5]));
        let mut client = broker.connect();
        client.call(basic::Qos { global: true, ..prefetch(3) });
        for queue in queues {
            client.call(consume(queue));
        }

        // Taking all ten shows that neither queue is starved once the other is empty.
        for tag in 1..=10 {
            client.wait(|inbox| (inbox.deliveries.len() >= 10.min(tag + 2)).then_some(()));
            client.round_trip();
            assert!(client.inbox.deliveries.len() <= tag + 2, "more than three are unacked");
            client.send(ack(tag as u64));
        }
    });
}

#[test]
fn global_prefetch_goes_round_the_consumers_of_one_queue() {
    on_any_broker(|broker| {
        for (queue, own_prefetch) in [("unlimited", 0), ("limited", 1)] {
            broker.fill(queue, ["x"; 12]);
            let mut client = broker.connect();
            client.call(prefetch(own_prefetch));
            client.call(basic::Qos { global: true, ..prefetch(1) });
            let mut unserved = vec!["a", "b", "c"];
            for tag in &unserved {
                client.call(consume_as(tag, queue));
            }

            for tag in 1..=12 {
                let served = client.delivery().method.consumer_tag;
                unserved.retain(|waiting| *waiting != served.as_str());
                client.send(ack(tag));
            }

            assert!(unserved.is_empty(), "{unserved:?} got nothing from {queue}");
        }
    });
}

#[test]
fn prefetch_size_gets_540() {
    on_any_broker(|broker| {
        let mut qos = wire::method_payload(prefetch(1));
        qos[4..8].copy_from_slice(&1024_u32.to_be_bytes());
        let mut client = broker.connect();

        client.send_bytes(&wire::frame(wire::METHOD, 1, &qos));

        assert_eq!(client.closed(), Closed::Connection(540));
    });
}

#[test]
fn cancel_stops_deliveries_and_leaves_the_unacked_with_the_channel() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["held"]);
        let mut client = broker.connect();
        client.call(consume_as("worker", "jobs"));
        let held = client.delivery();

        assert_eq!(client.call(cancel("worker")).consumer_tag.as_str(), "worker");
        broker.fill("jobs", ["later"]);

        assert_eq!(client.drain("jobs"), ["later"]);
        client.send(requeue(held.delivery_tag));
        assert_eq!(client.drain("jobs"), ["held (again)"]);
    });
}

#[test]
fn cancel_in_mid_stream_loses_and_repeats_nothing() {
    on_any_broker(|broker| {
        broker.fill("jobs", (0..2000).map(|number| numbered_body(number, 32)));
        let mut client = broker.connect();

        client.call(basic::Consume { no_ack: true, ..consume_as("hasty", "jobs") });
        client.call(cancel("hasty"));

        let mut seen: Vec<_> = client.inbox.deliveries.drain(..).map(|it| it.body).collect();
        seen.extend(client.consume_all("jobs", |delivery| delivery.body));
        assert!(seen.iter().map(|body| number_of(body)).eq(0..2000));
    });
}

#[test]
fn cancelling_an_unknown_tag_succeeds() {
    on_any_broker(|broker| {
        assert_eq!(broker.connect().call(cancel("nobody")).consumer_tag.as_str(), "nobody");
    });
}

#[test]
fn cancel_right_behind_its_consume_gets_both_answers() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("jobs"));

        let consume = wire::method(1, consume_as("brief", "jobs"));
        client.send_bytes(&[consume, wire::method(1, cancel("brief"))].concat());

        assert_eq!(client.expect::<basic::ConsumeOk>().consumer_tag.as_str(), "brief");
        assert_eq!(client.expect::<basic::CancelOk>().consumer_tag.as_str(), "brief");
    });
}

#[test]
fn deleting_a_queue_tells_the_consumers_that_asked_to_be_told() {
    on_any_broker(|broker| {
        let mut told = broker.connect();
        let mut untold = broker.log_in(Login { capabilities: &[], ..Login::default() }).unwrap();
        for client in [&mut told, &mut untold] {
            client.call(transient_queue("doomed"));
            client.call(consume_as("worker", "doomed"));
        }

        broker.connect().call(delete_queue("doomed"));

        assert_eq!(
            told.expect::<basic::Cancel>(),
            basic::Cancel { nowait: true, ..cancel("worker") }
        );
        told.call(transient_queue("next"));
        told.call(consume_as("worker", "next"));
        assert!(untold.has_queue("next"));
    });
}

#[test]
fn duplicate_consumer_tag_gets_530() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("jobs"));
        client.call(consume_as("worker", "jobs"));
        client.open_channel(2).call(consume_as("worker", "jobs"));
        assert_eq!(client.refusal(consume_as("worker", "jobs")), Closed::Connection(530));
    });
}

#[test]
fn exclusive_consumer_must_be_alone() {
    on_any_broker(|broker| {
        let (mut first, mut second) = (broker.connect(), broker.connect());
        let exclusive = basic::Consume { exclusive: true, ..consume_as("only", "jobs") };
        first.call(transient_queue("jobs"));

        first.call(exclusive.clone());
        assert_eq!(second.refusal(consume("jobs")), Closed::Channel(403));

        first.call(cancel("only"));
        second.call(consume("jobs"));
        assert_eq!(first.refusal(exclusive), Closed::Channel(403));
    });
}
