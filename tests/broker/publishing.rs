//! Bodies, properties, returns and confirms.

use std::thread;

use crate::support::*;

#[test]
fn bodies_from_empty_to_16_mib_arrive_whole() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(durable_queue("inbox"));
        let full_frame = client.frame_max - wire::OVERHEAD;

        for size in [0, 1, full_frame - 1, full_frame, full_frame + 1, 16 * MIB] {
            let body = numbered_body(size as u64, size);
            client.publish(to_queue("inbox", &body).persistent());
            assert!(client.fetch("inbox").body == body, "a body of {size} bytes changed");
        }
    });
}

#[test]
fn body_over_16_mib_gets_406() {
    on_any_broker(|broker| {
        let message = to_queue("inbox", vec![0; 16 * MIB + 1]);
        assert_eq!(broker.connect().publish_refusal(message), Closed::Channel(406));
    });
}

#[test]
fn properties_arrive_as_sent_and_empty_differs_from_absent() {
    let absent = BasicProperties::default();
    let empty =
        absent.clone().with_content_type("".into()).with_headers(table([])).with_priority(0);
    let all = BasicProperties::default()
        .with_content_type("text/plain".into())
        .with_content_encoding("utf-8".into())
        .with_headers(table([("colour", text("red"))]))
        .with_delivery_mode(2)
        .with_priority(7)
        .with_correlation_id("request-1".into())
        .with_reply_to("replies".into())
        .with_expiration("600000".into())
        .with_message_id("message-1".into())
        .with_timestamp(1_700_000_000)
        .with_type("greeting".into())
        .with_user_id("guest".into())
        .with_app_id("tests".into())
        .with_cluster_id("north".into());
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(durable_queue("inbox"));
        for sent in [&absent, &empty, &all] {
            client.publish(to_queue("inbox", "x").with(|_| sent.clone()));
            assert_eq!(&client.fetch("inbox").properties(), sent);
        }
    });
}

#[test]
fn every_field_type_arrives_byte_for_byte() {
    let values: [(u8, &[u8]); 17] = [
        (b't', &[1]),
        (b'b', &[0xFF]),
        (b'B', &[0xFF]),
        (b's', &[0x80, 1]),
        (b'u', &[0x80, 1]),
        (b'I', &[0x80, 0, 0, 1]),
        (b'i', &[0x80, 0, 0, 1]),
        (b'l', &[0x80, 0, 0, 0, 0, 0, 0, 1]),
        (b'f', &1.5_f32.to_be_bytes()),
        (b'd', &(-2.25_f64).to_be_bytes()),
        (b'D', &[2, 0, 0, 1, 0x3A]),
        (b'S', &wire::sized(b"not UTF-8: \xFF")),
        (b'x', &wire::sized(&[0, 0xCE, 0xFF])),
        (b'T', &1_700_000_000_u64.to_be_bytes()),
        (b'V', &[]),
        (b'A', &wire::sized(b"t\x00Vb\x07")),
        (b'F', &wire::sized(b"\x01zV\x01aV")),
    ];
    // Each field is named after its type, and they go in the order that RabbitMQ would sort them.
    let mut fields = values.map(|(kind, value)| [&[1, kind, kind], value].concat());
    fields.sort();
    let properties = wire::headers_property(&fields.concat());
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.subscribe("amq.headers", "", "inbox");

        client.send(to("amq.headers", "", "").method);
        client.send_bytes(&wire::header(1, 0, &properties));

        assert_eq!(client.fetch("inbox").raw_properties, properties);
    });
}

#[test]
fn headers_keep_their_order() {
    let properties = wire::headers_property(b"\x01zV\x01aV\x01mV");
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("inbox"));

        client.send(to_queue("inbox", "").method);
        client.send_bytes(&wire::header(1, 0, &properties));

        assert_eq!(client.fetch("inbox").raw_properties, properties);
    });
}

#[test]
fn another_users_id_gets_406() {
    on_any_broker(|broker| {
        let forged = to_queue("inbox", "x").with(|it| it.with_user_id("admin".into()));
        assert_eq!(broker.connect().publish_refusal(forged), Closed::Channel(406));
    });
}

#[test]
fn expiration_that_is_not_a_count_gets_406() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        for expiration in ["-1", "soon", "1.5", ""] {
            let message = to_queue("inbox", "x").with(|it| it.with_expiration(expiration.into()));
            assert_eq!(client.publish_refusal(message), Closed::Channel(406), "{expiration:?}");
        }
    });
}

#[test]
fn unroutable_mandatory_message_is_returned_before_its_confirm() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        let mandatory = to("amq.direct", "nowhere", "returned").mandatory().persistent();

        client.publish_confirmed([to("amq.direct", "nowhere", "dropped"), mandatory]);

        assert_eq!(client.inbox.returns.len(), 1);
        let back = client.returned();
        assert_eq!((back.reply_code, back.reply_text.as_str()), (312, "NO_ROUTE"));
        assert_eq!((back.exchange.as_str(), back.routing_key.as_str()), ("amq.direct", "nowhere"));
        assert_eq!((back.text(), back.properties().delivery_mode()), ("returned", &Some(2)));
    });
}

#[test]
fn immediate_message_is_returned_unless_a_consumer_is_ready() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("inbox"));

        client.publish(to_queue("inbox", "unwanted").immediate());
        let back = client.returned();
        assert_eq!((back.reply_code, back.reply_text.as_str()), (313, "NO_CONSUMERS"));

        client.call(consume("inbox"));
        client.publish(to_queue("inbox", "wanted").immediate());
        assert_eq!(client.deliveries(1), ["wanted"]);
    });
}

#[test]
fn confirms_count_from_the_first_select() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("inbox"));
        client.publish(to_queue("inbox", "uncounted"));

        // Each call selects again, and the client refuses a confirm with any number but the next.
        client.publish_confirmed([to_queue("inbox", "first")]);
        client.publish_confirmed([to_queue("inbox", "second")]);

        assert_eq!(client.drain("inbox"), ["uncounted", "first", "second"]);
    });
}

#[test]
fn every_publish_is_confirmed_once_wherever_it_goes() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        for declare in [durable_queue("a"), durable_queue("b"), transient_queue("c")] {
            let name = client.call(declare).queue;
            client.call(bind("amq.fanout", "", name.as_str()));
        }
        let mix = [
            to("amq.fanout", "", "everywhere").persistent(),
            to_queue("nowhere", "unroutable"),
            to_queue("a", "transient"),
            to_queue("b", "persistent").persistent(),
        ];

        client.publish_confirmed(mix.into_iter().cycle().take(2000));

        assert_eq!(["a", "b", "c"].map(|queue| client.ready(queue)), [1000, 1000, 500]);
    });
}

#[test]
fn publishes_are_confirmed_though_their_queue_is_deleted() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(durable_queue("doomed"));
        client.select_confirms();

        (0..200).for_each(|_| client.publish(to_queue("doomed", "x").persistent()));

        assert_eq!(client.call(delete_queue("doomed")).message_count, 200);
        assert!(client.try_await_confirms(0).is_some());
    });
}

#[test]
fn each_publishers_order_is_kept_among_others() {
    const EACH: u64 = 1000;
    on_any_broker(|broker| {
        let mut consumer = broker.connect();
        consumer.call(durable_queue("inbox"));
        consumer.call(consume_no_ack("inbox"));

        thread::scope(|scope| {
            for publisher in 0..4 {
                let numbers = publisher * EACH..(publisher + 1) * EACH;
                scope.spawn(|| broker.fill("inbox", numbers.map(|n| numbered_body(n, 32))));
            }
            let mut next = [0; 4];
            for _ in 0..4 * EACH {
                let number = number_of(&consumer.delivery().body);
                let next = &mut next[(number / EACH) as usize];
                assert_eq!(number % EACH, *next);
                *next += 1;
            }
        });
    });
}
