//! A message keeps its bytes within AMQP 1.0, and crosses to and from 0-9-1 as in RabbitMQ.

use fe2o3_amqp_types::primitives::{Timestamp, Uuid};
use leveret::message::amqp10::Sections;

use super::kit::*;

const UUID_URN: &str = "urn:uuid:07070707-0707-0707-0707-070707070707";

fn string(text: &str) -> Field {
    Field::String(text.into())
}

/// Publishes in 1.0, and returns what a client of 0-9-1 gets.
fn cross(broker: &Endpoint, sections: impl IntoIterator<Item = Field>) -> Content<basic::GetOk> {
    broker.fill("jobs", NOTHING);
    let mut client = broker.connect10();
    let publisher = client.publisher("/queues/jobs");
    assert_eq!(client.publish(publisher, &encode(sections)), ACCEPTED);
    let mut old = broker.connect();
    let got = old.fetch("jobs");
    old.send(ack(got.delivery_tag));
    old.close();
    got
}

#[test]
fn bare_message_and_footer_keep_their_bytes_through_the_disk() {
    // A descriptor by name, wide encodings, a decimal, two data sections and a footer.
    let sealed = |number: u64| {
        let properties = b"\0\xa3\x14amqp:properties:list\xd0\0\0\0\x0a\0\0\0\x01\xb1\0\0\0\x01m";
        let application = b"\0\x53\x74\xc1\x09\x02\xa1\x01d\x74\x01\x02\x03\x04";
        let footer = section(0x78, map([(symbol("x-sum"), Field::Ulong(number))]));
        let rest = encode([data(numbered_body(number, KIB)), data("tail"), footer]);
        [&properties[..], application, &rest].concat()
    };
    with_each_backlog(|broker, count| {
        broker.fill("jobs", NOTHING);
        let mut client = broker.connect10();
        let publisher = client.publisher("/queues/jobs");
        let durable = encode([described(0x70, [Field::Bool(true)])]);
        for number in 0..count {
            let head = client.head(publisher);
            client.transfer(&head, &[durable.clone(), sealed(number)].concat());
        }
        while client.disposition(Role::Receiver).last != Some(count as u32 - 1) {}

        crash(broker);

        let mut client = broker.connect10();
        let consumer = client.consume("/queues/jobs", count as u32);
        assert!(
            (0..count).all(|number| client.receive(consumer).payload.ends_with(&sealed(number)))
        );
    });
}

#[test]
fn sections_become_properties_and_headers() {
    on_any_broker(|broker| {
        let header = described(0x70, [Field::Bool(true), Field::Ubyte(3), Field::Uint(600_000)]);
        let annotations =
            [("x-kept", Field::List(vec![Field::Int(1)])), ("x-basic-type", string("order"))];
        let mut properties = vec![Field::Null; 11];
        properties[0] = Field::Uuid(Uuid::from([7; 16]));
        properties[4] = string("/queues/a%20b");
        properties[5] = Field::Binary(vec![0xff].into());
        properties[6] = symbol("text/plain");
        properties[9] = Field::Timestamp(Timestamp::from_milliseconds(7_500));
        properties[10] = string("group");
        let application =
            [("small", Field::Short(-2)), ("text", string("t")), ("flag", Field::Bool(true))];

        let got = cross(
            broker,
            [
                header,
                section(0x72, map(annotations.map(|(key, value)| (symbol(key), value)))),
                described(0x73, properties),
                section(0x74, map(application.map(|(key, value)| (string(key), value)))),
                data("hel"),
                data("lo"),
            ],
        );

        let headers = table([
            ("x-kept", AMQPValue::FieldArray(vec![AMQPValue::LongInt(1)].into())),
            ("x-correlation-id", AMQPValue::ByteArray(vec![0xff].into())),
            ("small", AMQPValue::ShortInt(-2)),
            ("text", text("t")),
            ("flag", true.into()),
        ]);
        let expected = (BasicProperties::default().with_delivery_mode(2).with_priority(3))
            .with_expiration("600000".into())
            .with_message_id(UUID_URN.into())
            .with_reply_to("a b".into())
            .with_content_type("text/plain".into())
            .with_timestamp(7)
            .with_app_id("group".into())
            .with_type("order".into())
            .with_headers(headers);
        assert_eq!((got.text(), got.properties()), ("hello", expected));
    });
}

#[test]
fn body_that_is_not_data_stays_encoded_and_can_come_back() {
    on_any_broker(|broker| {
        let value = section(0x77, string("hello"));

        let got = cross(broker, [value.clone()]);

        assert_eq!(got.body, encode([value.clone()]));
        assert_eq!(got.properties().kind(), &Some("amqp-1.0".into()));
        broker
            .connect()
            .publish_confirmed([to_queue("jobs", &got.body).with(|_| got.properties())]);
        let mut client = broker.connect10();
        let consumer = client.consume("/queues/jobs", 1);
        assert!(
            matches!(client.receive(consumer).letter().body, Body::Value(it) if it.0 == string("hello"))
        );
    });
}

#[test]
fn properties_and_headers_become_sections() {
    on_any_broker(|broker| {
        let mut old = broker.connect();
        old.call(durable_queue("jobs"));
        let headers =
            table([("n", AMQPValue::LongInt(7)), ("x-own", text("o")), ("list", texts(&["a"]))]);
        let message =
            to_queue("jobs", "hello").persistent().priority(3).id(UUID_URN).headers(headers);
        old.publish_confirmed([
            message.with(|it| it.with_reply_to("a b".into()).with_type("order".into()))
        ]);
        let mut client = broker.connect10();
        let consumer = client.consume("/queues/jobs", 1);

        let got = client.receive(consumer);

        let Letter { header, properties, application_properties, .. } = got.letter();
        assert!(matches!(header, Some(Header { durable: true, priority, .. }) if priority.0 == 3));
        let expected =
            Properties::builder().message_id(Uuid::from([7; 16])).reply_to("/queues/a%20b");
        assert_eq!((got.text(), properties), ("hello".into(), Some(expected.build())));
        assert_eq!(
            application_properties.unwrap().0,
            [("n".into(), 7.into())].into_iter().collect()
        );
        for (key, value) in [
            ("x-own", "o"),
            ("x-basic-type", "order"),
            ("x-exchange", ""),
            ("x-routing-key", "jobs"),
        ] {
            assert_eq!(got.annotation(key), Some(string(value)), "{key}");
        }
    });
}

#[test]
fn dead_letter_keeps_its_bare_message_and_loses_its_ttl() {
    on_any_broker(|broker| {
        broker.connect().declare_with_morgue(durable_queue("jobs"));
        let mut client = broker.connect10();
        let publisher = client.publisher("/queues/jobs");
        let bare = encode([described(0x73, [Field::Ulong(1)]), section(0x77, Field::Int(5))]);
        let header = encode([described(0x70, [Field::Bool(true), Field::Null, Field::Uint(1)])]);

        client.publish(publisher, &[header, bare.clone()].concat());

        let consumer = client.consume(&format!("/queues/{MORGUE}"), 1);
        let letter = client.receive(consumer);
        assert!(letter.payload.ends_with(&bare));
        // The library cannot read an array of maps, such as `x-opt-deaths`.
        let sections = Sections::parse(&letter.payload, 8).unwrap();
        let death = sections.annotations.get("x-opt-deaths").unwrap().items().next().unwrap();
        assert_eq!(death.get("reason").unwrap().text(), Some(&b"expired"[..]));
        assert_eq!((death.get("ttl").unwrap().uint(), sections.ttl_millis), (Some(1), None));
    });
}

#[test]
fn client_of_0_9_1_cannot_forge_an_envelope() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        let mut frames = to_queue("jobs", "").frames(1, 4096);
        let header = [&[0, 60, 0, 0][..], &[0; 8], &[0, 2], &[0; 4]].concat();
        frames[1] = [&[2, 0, 1, 0, 0, 0, header.len() as u8][..], &header, &[0xce]].concat();

        client.send_bytes(&frames.concat());

        assert_eq!(client.closed(), Closed::Connection(501));
    });
}
