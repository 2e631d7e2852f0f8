//! `x-queue-type=stream`: reading without taking, filters, retention and refusals.

use super::kit::*;

pub fn stream<'a>(with: impl IntoIterator<Item = Argument<'a>>) -> queue::Declare {
    typed_queue("stream", "events", with)
}

pub fn read_from(offset: AMQPValue) -> basic::Consume {
    consume_with("", "events", [("x-stream-offset", offset)])
}

/// A new connection that reads the stream and has credit for more than any story publishes.
pub fn reader(broker: &Endpoint, consume: basic::Consume) -> Client {
    let mut client = broker.connect();
    client.start_consumer(10_000, consume);
    client
}

#[track_caller]
pub fn offset_of(delivery: &Content<basic::Deliver>) -> u64 {
    let offset = delivery.header("x-stream-offset").expect("a stream's delivery has an offset");
    offset.as_long_long_int().expect("type l") as u64
}

/// Confirms each message before the next, so that no two are stored in one batch.
pub fn append_singly(client: &mut Client, messages: impl IntoIterator<Item = Message>) {
    messages.into_iter().for_each(|message| client.publish_confirmed([message]));
}

fn oldest_offset(broker: &Endpoint) -> u64 {
    let mut client = broker.connect();
    client.start_consumer(1, read_from(text("first")));
    offset_of(&client.delivery())
}

fn filtered<'a>(with: impl IntoIterator<Item = Argument<'a>>) -> basic::Consume {
    consume_with("", "events", with.into_iter().chain([("x-stream-offset", text("first"))]))
}

fn coloured(colour: &str) -> Message {
    to_queue("events", colour).header("x-stream-filter-value", text(colour))
}

fn small_segments(retention: Argument) -> queue::Declare {
    stream([("x-stream-max-segment-size-bytes", 10_000.into()), retention])
}

#[test]
fn every_consumer_reads_every_message_whatever_the_others_ack() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(stream([]));
        client.put("events", &["a", "b", "c"]);

        for _ in 0..2 {
            let mut reader = reader(broker, read_from(text("first")));
            assert_eq!(reader.deliveries(3), ["a", "b", "c"]);
            reader.send(ack_through(3));
            reader.close();
        }

        client.await_ready("events", 3);
    });
}

#[test]
fn delivery_has_its_offset_and_its_original_route_and_properties() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(stream([]));
        client.call(bind("amq.topic", "#", "events"));
        let event = to("amq.topic", "lamp.lit", "a").id("one").header("colour", text("red"));
        client.publish_confirmed([event.clone(), event]);

        let mut reader = reader(broker, read_from(text("first")));

        for offset in 0..2 {
            let event = reader.delivery();
            assert_eq!((offset_of(&event), event.redelivered), (offset, false));
            assert_eq!(
                (event.exchange.as_str(), event.routing_key.as_str()),
                ("amq.topic", "lamp.lit")
            );
            assert_eq!(event.properties().message_id(), &Some("one".into()));
            assert_eq!(event.header("colour"), Some(text("red")));
        }
    });
}

#[test]
fn tables_and_arrays_in_headers_are_kept_and_no_delivery_mode_is_made_up() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(stream([]));
        let headers = [("list", texts(&["a"])), ("table", table([("size", 1.into())]).into())];
        client.publish_confirmed([to_queue("events", "a").headers(table(headers.clone()))]);

        let event = reader(broker, read_from(text("first"))).delivery();

        for (name, value) in headers {
            assert_eq!(event.header(name), Some(value));
        }
        assert_eq!(event.properties().delivery_mode(), &None);
    });
}

#[test]
fn the_offset_replaces_a_publishers_own_and_disturbs_no_property() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(stream([]));
        let typed =
            to_queue("events", "a").with(|it| it.with_content_type("text/plain".into())).id("one");
        client.publish_confirmed([typed.clone(), typed.clone().header("x-stream-offset", 99)]);

        let mut reader = reader(broker, read_from(text("first")));
        for offset in 0..2_i64 {
            let expected = BasicProperties::default()
                .with_content_type("text/plain".into())
                .with_message_id("one".into())
                .with_headers(table([("x-stream-offset", offset.into())]));
            assert_eq!(reader.delivery().properties(), expected);
        }
    });
}

#[test]
fn settling_in_any_way_only_grants_credit() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(stream([]));
        append_singly(&mut client, ["a", "b", "c", "d"].map(|body| to_queue("events", body)));
        client.start_consumer(1, read_from(text("first")));
        assert_eq!(client.deliveries(1), ["a"]);
        client.assert_held_back("events", 4);

        client.send(ack(1));
        assert_eq!(client.deliveries(1), ["b"]);
        client.send(requeue(2));
        assert_eq!(client.deliveries(1), ["c"]);
        client.send(discard(3));
        assert_eq!(client.deliveries(1), ["d"]);
    });
}

#[test]
fn expiration_does_not_remove_a_message() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(stream([]));
        client.publish_confirmed([to_queue("events", "a").expiration(1)]);
        sleep(20);
        assert_eq!(reader(broker, read_from(text("first"))).deliveries(1), ["a"]);
    });
}

#[test]
fn stream_can_collect_dead_letters() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(stream([]));
        client.call(queue_with("jobs", dead_letters_to("events")));
        client.put("jobs", &["a"]);
        client.discard_next("jobs");
        let letter = reader(broker, read_from(text("first"))).delivery();
        assert_eq!(letter.deaths(), ["jobs rejected 1"]);
    });
}

#[test]
fn deleting_a_stream_cancels_its_readers_and_a_new_one_starts_at_zero() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(stream([]));
        client.put("events", &["old"]);
        let mut early = reader(broker, read_from(text("first")));
        early.delivery();

        client.call(delete_queue("events"));
        early.expect::<basic::Cancel>();

        let mut client = broker.connect();
        client.call(stream([]));
        client.put("events", &["new"]);
        let event = reader(broker, read_from(text("first"))).delivery();
        assert_eq!((event.text(), offset_of(&event)), ("new", 0));
    });
}

#[test]
fn consuming_without_a_prefetch_gets_406() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(stream([]));
        assert_eq!(client.refusal(consume("events")), Closed::Channel(406));
    });
}

#[test]
fn consumer_priority_gets_406() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(stream([]));
        client.call(prefetch(1));
        client.assert_refused_for("x-priority", filtered([("x-priority", 1.into())]));
    });
}

#[test]
fn taking_messages_away_gets_540() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(stream([]));
        client.call(prefetch(1));

        assert_eq!(client.refusal(consume_no_ack("events")), Closed::Connection(540));
        assert_eq!(broker.connect().refusal(get("events")), Closed::Connection(540));
        assert_eq!(broker.connect().refusal(purge("events")), Closed::Connection(540));
    });
}

#[test]
fn filter_selects_by_one_value_or_several_and_may_admit_the_unlabelled() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(stream([]));
        let plain = to_queue("events", "plain");
        append_singly(&mut client, [coloured("red"), coloured("green"), plain]);
        append_singly(&mut client, ["blue", "red"].map(coloured));
        let red = ("x-stream-filter", text("red"));

        let mut one = reader(broker, filtered([red.clone()]));
        let mut two = reader(broker, filtered([("x-stream-filter", texts(&["green", "blue"]))]));
        let mut wide = reader(broker, filtered([red, ("x-stream-match-unfiltered", true.into())]));

        assert_eq!([(); 2].map(|()| offset_of(&one.delivery())), [0, 4]);
        assert_eq!(two.deliveries(2), ["green", "blue"]);
        assert_eq!(wide.deliveries(3), ["red", "plain", "red"]);
        assert_eq!(reader(broker, filtered([])).deliveries(3), ["red", "green", "plain"]);
    });
}

#[test]
fn filter_is_exact_across_a_backlog_and_kills() {
    with_each_backlog(|broker, count| {
        let mut client = broker.connect();
        client.call(stream([]));
        client.publish_confirmed(numbered("events", 0..count).map(|(number, event)| {
            event.header("x-stream-filter-value", text(&(number % 12).to_string()))
        }));

        let mut client = crash(broker);

        client.start_consumer(1, filtered([("x-stream-filter", text("11"))]));
        for number in (11..count).step_by(12) {
            let event = client.delivery();
            assert_eq!((offset_of(&event), number_of(&event.body)), (number, number));
            client.send(ack(event.delivery_tag));
        }
    });
}

#[test]
fn retention_by_size_drops_the_oldest_and_keeps_the_offsets() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(small_segments(("x-max-length-bytes", 40_000.into())));

        append_singly(&mut client, numbered("events", 0..150).map(|(_, event)| event));

        eventually("the oldest are dropped", || oldest_offset(broker) >= 100);
        let mut reader = reader(broker, read_from(long(0)));
        let first = reader.delivery();
        let oldest = number_of(&first.body);
        assert!((75..135).contains(&oldest), "about 40 messages fit, but {oldest} is the oldest");
        // RabbitMQ spends an offset of its own on each segment.
        assert!(offset_of(&first) >= oldest);
        assert!((oldest + 1..150).all(|number| number_of(&reader.delivery().body) == number));
    });
}

#[test]
fn retention_by_age_drops_old_messages_as_new_ones_come() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(small_segments(("x-max-age", text("1s"))));
        let start = Instant::now();

        eventually("the oldest are dropped", || {
            append_singly(&mut client, numbered("events", 0..12).map(|(_, event)| event));
            sleep(100);
            oldest_offset(broker) > 0
        });

        assert_not_before(start, 1000);
    });
}

#[test]
fn retention_gives_space_back_and_holds_across_kills() {
    const COUNT: u64 = 20_000;
    on_leveret_with(SMALL_LOG, |broker| {
        let mut client = broker.connect();
        let segments = ("x-stream-max-segment-size-bytes", 250_000.into());
        client.call(stream([segments, ("x-max-length-bytes", 1_000_000.into())]));
        client.publish_confirmed(numbered("events", 0..COUNT).map(|(_, event)| event));
        eventually("the space is given back", || broker.disk_used() < 10 * MIB);

        crash(broker).put("events", &["last"]);

        eventually("the oldest are gone", || oldest_offset(broker) > COUNT - 2000);
        let last = reader(broker, read_from(long(COUNT as i64))).delivery();
        assert_eq!((last.text(), offset_of(&last)), ("last", COUNT));
    });
}
