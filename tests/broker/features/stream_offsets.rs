//! Where `x-stream-offset` makes a stream's consumer start.

use std::time::{SystemTime, UNIX_EPOCH};

use super::kit::*;
use super::streams::{append_singly, offset_of, read_from, reader, stream};

/// Declares the stream with `a`, `b` and `c` in it.
fn writer(broker: &Endpoint) -> Client {
    let mut client = broker.connect();
    client.call(stream([]));
    append_singly(&mut client, ["a", "b", "c"].map(|body| to_queue("events", body)));
    client
}

fn seconds_now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

/// Waits for a second to begin, and returns it: all that was published so far is older.
fn next_second() -> u64 {
    sleep(20);
    let now = seconds_now();
    eventually("a second begins", || seconds_now() > now);
    sleep(20);
    now + 1
}

#[test]
fn reader_starts_where_it_asks_to_and_then_follows_the_stream() {
    on_any_broker(|broker| {
        let mut client = writer(broker);
        let readers = [
            (text("first"), &["a", "b", "c", "d"][..]),
            (text("last"), &["c", "d"]),
            (text("next"), &["d"]),
            (long(0), &["a", "b", "c", "d"]),
            (long(-1), &["a", "b", "c", "d"]),
            (1_i8.into(), &["b", "c", "d"]),
            (2.into(), &["c", "d"]),
            (long(3), &["d"]),
            (text("1h"), &["a", "b", "c", "d"]),
            (AMQPValue::Timestamp(0), &["a", "b", "c", "d"]),
            (AMQPValue::Timestamp(seconds_now() + 3600), &["d"]),
        ]
        .map(|(offset, expected)| (reader(broker, read_from(offset.clone())), offset, expected));

        client.put("events", &["d"]);

        for (mut reader, offset, expected) in readers {
            assert_eq!(reader.deliveries(expected.len()), expected, "from {offset:?}");
        }
    });
}

#[test]
fn reader_starts_with_the_next_message_by_default() {
    on_any_broker(|broker| {
        let mut client = writer(broker);
        let mut reader = reader(broker, consume("events"));
        client.put("events", &["d"]);
        assert_eq!(reader.deliveries(1), ["d"]);
    });
}

#[test]
fn reader_of_an_empty_stream_gets_its_first_message() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(stream([]));
        let readers = ["first", "last", "next", "1D"].map(|it| reader(broker, read_from(text(it))));

        client.put("events", &["a"]);

        for mut reader in readers {
            assert_eq!(offset_of(&reader.delivery()), 0);
        }
    });
}

#[test]
fn offset_is_exact_within_a_batch() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(stream([]));
        client.publish_confirmed(numbered("events", 0..100).map(|(_, event)| event));
        assert_eq!(number_of(&reader(broker, read_from(long(57))).delivery().body), 57);
    });
}

#[test]
fn offset_beyond_the_end_waits_for_that_message() {
    on_any_broker(|broker| {
        let mut client = writer(broker);
        let mut reader = reader(broker, read_from(long(5)));
        append_singly(&mut client, ["d", "e", "f"].map(|body| to_queue("events", body)));
        assert_eq!(reader.deliveries(1), ["f"]);
    });
}

#[test]
fn timestamp_and_interval_skip_what_arrived_earlier() {
    on_any_broker(|broker| {
        let mut client = writer(broker);
        sleep(1000);
        let boundary = next_second();
        client.put("events", &["d"]);

        let mut since = reader(broker, read_from(AMQPValue::Timestamp(boundary)));
        let mut recent = reader(broker, read_from(text("1s")));
        client.put("events", &["e"]);

        assert_eq!(since.deliveries(2), ["d", "e"]);
        assert!(offset_of(&recent.delivery()) >= 3);
    });
}

#[test]
fn malformed_offset_gets_406() {
    on_leveret(|broker| {
        let mut client = writer(broker);
        for offset in [text("middle"), text("5"), text("1w"), text(""), true.into()] {
            client.call(prefetch(1));
            client.assert_refused_for("x-stream-offset", read_from(offset));
        }
    });
}

#[test]
fn offsets_and_times_survive_kills_and_reading() {
    with_each_backlog(|broker, count| {
        let append = |client: &mut Client, numbers: std::ops::Range<u64>| {
            client.publish_confirmed(numbers.map(|it| to_queue("events", numbered_body(it, KIB))));
        };
        let mut client = broker.connect();
        client.call(stream([]));
        append(&mut client, 0..count / 2);
        let boundary = next_second();
        append(&mut client, count / 2..count);
        client.start_consumer(10, read_from(text("first")));
        (0..10).for_each(|_| drop(client.delivery()));
        client.send(ack_through(10));
        client.close();

        append(&mut crash(broker), count..count + 1);

        for (offset, first) in [
            (text("first"), 0),
            (long(count as i64 / 3), count / 3),
            (AMQPValue::Timestamp(boundary), count / 2),
        ] {
            let mut reader = reader(broker, read_from(offset));
            for number in first..=count {
                let event = reader.delivery();
                assert_eq!((offset_of(&event), number_of(&event.body)), (number, number));
            }
        }
    });
}
