//! Arguments that are invalid, that belong to another type of queue, or that differ from before.

use super::kit::*;

const TEN_YEARS: i64 = 315_360_000_000;

fn assert_all_refused<'a>(
    client: &mut Client,
    kind: &str,
    all: impl IntoIterator<Item = Argument<'a>>,
) {
    for (name, value) in all {
        client.assert_refused_for(name, typed_queue(kind, "jobs", [(name, value)]));
    }
    assert!(!client.has_queue("jobs"));
}

/// Checks that the argument cannot be changed, dropped or added once a queue exists.
fn assert_fixed(
    client: &mut Client,
    kind: &str,
    fixed: &[Argument],
    name: &str,
    values: [AMQPValue; 2],
) {
    let declare = |value: Option<&AMQPValue>| {
        let argument = value.map(|value| (name, value.clone()));
        typed_queue(kind, "jobs", fixed.iter().cloned().chain(argument))
    };
    let [first, second] = values.each_ref().map(Some);
    client.call(declare(first));
    client.call(declare(first));
    client.assert_refused_for(name, declare(second));
    client.assert_refused_for(name, declare(None));
    client.call(delete_queue("jobs"));

    client.call(declare(None));
    client.assert_refused_for(name, declare(first));
    client.call(delete_queue("jobs"));
}

#[test]
fn invalid_value_gets_406_with_the_arguments_name() {
    on_either_type(|broker, kind| {
        let invalid = [
            ("x-message-ttl", (-1).into()),
            ("x-message-ttl", text("1000")),
            ("x-message-ttl", 1000.0_f64.into()),
            ("x-message-ttl", long(TEN_YEARS + 1)),
            ("x-expires", 0.into()),
            ("x-expires", (-1).into()),
            ("x-expires", long(TEN_YEARS + 1)),
            ("x-max-length", (-1).into()),
            ("x-max-length", text("10")),
            ("x-max-length-bytes", (-1).into()),
            ("x-max-length-bytes", true.into()),
            ("x-overflow", text("spill")),
            ("x-overflow", 1.into()),
            ("x-dead-letter-exchange", 1.into()),
            ("x-dead-letter-routing-key", text("without-an-exchange")),
            ("x-dead-letter-strategy", text("twice")),
            ("x-max-priority", (-1).into()),
            ("x-max-priority", 256.into()),
            ("x-max-priority", text("5")),
            ("x-single-active-consumer", text("true")),
            ("x-single-active-consumer", 1.into()),
            ("x-quorum-initial-group-size", 0.into()),
            ("x-queue-leader-locator", text("nearest")),
        ];
        assert_all_refused(&mut broker.connect(), kind, invalid);
    });
}

#[test]
fn integers_of_any_width_are_accepted_up_to_the_bounds() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        let widths = [1_i8.into(), 1_u8.into(), 1_i16.into(), 1_u16.into(), 1_u32.into(), long(1)];
        for one in widths {
            client.call(queue_with("narrow", [("x-max-length", one)]));
        }
        let bounds = [("x-message-ttl", TEN_YEARS), ("x-expires", TEN_YEARS)]
            .into_iter()
            .chain([("x-max-length", i64::MAX), ("x-max-length-bytes", i64::MAX)]);
        client.call(queue_with("wide", bounds.map(|(name, value)| (name, long(value)))));

        client.put("wide", &["a"]);
        assert_eq!(client.drain("wide"), ["a"]);
    });
}

#[test]
fn argument_of_another_type_of_queue_gets_406() {
    let of_streams =
        || [("x-max-age", text("1h")), ("x-stream-max-segment-size-bytes", 1000.into())];
    let of_quorum = || {
        [
            ("x-dead-letter-strategy", text("at-least-once")),
            ("x-quorum-initial-group-size", 1.into()),
        ]
    };
    let lazy = || [("x-queue-mode", text("lazy"))];
    on_any_broker(|broker| {
        let mut client = broker.connect();
        assert_all_refused(&mut client, "classic", of_streams().into_iter().chain(of_quorum()));
        assert_all_refused(&mut client, "quorum", of_streams().into_iter().chain(lazy()));
        assert_all_refused(&mut client, "stream", of_quorum().into_iter().chain(lazy()));
        let of_queues = [
            ("x-message-ttl", 1000.into()),
            ("x-expires", 1000.into()),
            ("x-dead-letter-exchange", text("dead")),
            ("x-max-length", 10.into()),
            ("x-overflow", text("drop-head")),
            ("x-max-priority", 5.into()),
            ("x-single-active-consumer", true.into()),
            ("x-delivery-limit", 5.into()),
        ];
        assert_all_refused(&mut client, "stream", of_queues);
    });
}

#[test]
fn quorum_queue_or_stream_must_be_durable_shared_and_named() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        for kind in ["quorum", "stream"] {
            let plain = || typed_queue(kind, "jobs", []);
            for declare in [
                queue::Declare { durable: false, ..plain() },
                queue::Declare { exclusive: true, ..plain() },
                queue::Declare { auto_delete: true, ..plain() },
                typed_queue(kind, "", []),
            ] {
                assert_eq!(client.refusal(declare.clone()), Closed::Channel(406), "{declare:?}");
            }
        }
    });
}

#[test]
fn consumer_argument_of_a_stream_gets_406_elsewhere() {
    on_either_type(|broker, kind| {
        let mut client = broker.connect();
        client.call(typed_queue(kind, "jobs", []));
        for (name, value) in [("x-stream-offset", "first"), ("x-stream-filter", "red")] {
            client.assert_refused_for(name, consume_with("", "jobs", [(name, text(value))]));
        }
    });
}

#[test]
fn type_cannot_change() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        let kinds = ["classic", "quorum", "stream"];
        for kind in kinds {
            client.call(typed_queue(kind, kind, []));
            for other in kinds.into_iter().filter(|&other| other != kind) {
                client.assert_refused_for("x-queue-type", typed_queue(other, kind, []));
            }
        }
        client.assert_refused_for("x-queue-type", durable_queue("quorum"));
        client.assert_refused_for("x-queue-type", durable_queue("stream"));
    });
}

#[test]
fn argument_cannot_be_changed_dropped_or_added() {
    let numbers = || [HOUR.into(), (2 * HOUR).into()];
    on_any_broker(|broker| {
        let client = &mut broker.connect();
        for name in ["x-message-ttl", "x-expires", "x-max-length", "x-max-length-bytes"] {
            assert_fixed(client, "classic", &[], name, numbers());
        }
        for (kind, name, values) in [
            ("classic", "x-max-priority", [1.into(), 2.into()]),
            ("classic", "x-overflow", ["drop-head", "reject-publish"].map(text)),
            ("classic", "x-dead-letter-exchange", ["one", "other"].map(text)),
            ("classic", "x-single-active-consumer", [false.into(), true.into()]),
            ("quorum", "x-delivery-limit", numbers()),
            ("stream", "x-max-age", ["1h", "60m"].map(text)),
            ("stream", "x-stream-max-segment-size-bytes", numbers()),
        ] {
            assert_fixed(client, kind, &[], name, values);
        }
        let exchange = [("x-dead-letter-exchange", text("dead"))];
        let keys = ["one", "other"].map(text);
        assert_fixed(client, "classic", &exchange, "x-dead-letter-routing-key", keys);
    });
}

#[test]
fn arguments_about_placement_are_accepted() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        for (kind, name, value) in [
            ("classic", "x-queue-leader-locator", text("client-local")),
            ("classic", "x-queue-master-locator", text("client-local")),
            ("stream", "x-queue-leader-locator", text("balanced")),
            ("stream", "x-initial-cluster-size", 3.into()),
        ] {
            client.call(typed_queue(kind, &format!("{kind} {name}"), [(name, value)]));
        }
    });
}

#[test]
fn age_takes_each_unit() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        for age in ["1Y", "2M", "3D", "4h", "5m", "6s"] {
            client.call(typed_queue("stream", age, [("x-max-age", text(age))]));
        }
    });
}

#[test]
fn malformed_age_gets_406() {
    on_leveret(|broker| {
        let ages = ["", "h", "10", "0s", "-1h", "1w", "1 h", "99999999999999999999Y"].map(text);
        let ages = ages.into_iter().chain([10.into()]).map(|age| ("x-max-age", age));
        assert_all_refused(&mut broker.connect(), "stream", ages);
    });
}

#[test]
fn invalid_value_for_one_of_leverets_own_arguments_gets_406() {
    on_leveret(|broker| {
        let invalid = [
            ("x-delivery-limit", text("5")),
            ("x-delayed-retry-type", text("sometimes")),
            ("x-delayed-retry-min", 0.into()),
            ("x-delayed-retry-max", text("1s")),
            ("x-message-deduplication", text("yes")),
            ("x-cache-ttl", (-1).into()),
            ("x-cache-size", 0.into()),
            ("x-message-groups", text("yes")),
        ];
        assert_all_refused(&mut broker.connect(), "classic", invalid);
    });
}

#[test]
fn leverets_own_arguments_cannot_change_either() {
    let flags = || [true.into(), false.into()];
    let numbers = || [1000.into(), 2000.into()];
    on_leveret(|broker| {
        let client = &mut broker.connect();
        assert_fixed(client, "classic", &[], "x-message-groups", flags());
        assert_fixed(client, "classic", &[], "x-message-deduplication", flags());
        let unique = [("x-message-deduplication", true.into())];
        assert_fixed(client, "classic", &unique, "x-cache-ttl", numbers());
        assert_fixed(client, "classic", &unique, "x-cache-size", numbers());
        let retry = [("x-delayed-retry-type", text("all")), ("x-delayed-retry-min", 10.into())];
        assert_fixed(client, "classic", &retry, "x-delayed-retry-max", numbers());
    });
}
