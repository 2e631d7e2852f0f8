//! Logins, time-outs, permissions, and what bad input ends.

use super::kit::*;

#[test]
fn client_that_skips_sasl_is_told_to_use_it() {
    on_leveret(|broker| {
        let mut client = Client10::dial(broker);

        client.send_bytes(b"AMQP\0\x01\0\0");

        assert_eq!(client.remaining_bytes(), b"AMQP\x03\x01\0\0");
    });
}

#[test]
fn login_needs_the_password_and_a_vhost_that_admits_the_user() {
    on_leveret(|broker| {
        assert!(Client10::log_in(broker, "PLAIN", "\0guest\0wrong").is_none());
        assert!(Client10::log_in(broker, "AMQPLAIN", "").is_none());
        broker.add_user("stranger", "");

        for (login, vhost, expected) in [
            (format!("\0stranger\0{PASSWORD}"), "/", "amqp:unauthorized-access"),
            ("\0guest\0guest".into(), "nowhere", "amqp:not-found"),
        ] {
            let mut client = Client10::log_in(broker, "PLAIN", &login).unwrap();
            client.send(&open(&broker.at(vhost)));
            assert_eq!(client.closed(), expected);
        }
    });
}

#[test]
fn idle_client_hears_empty_frames_and_a_silent_one_is_closed() {
    on_leveret_with(&["amqp.heartbeat=1s"], |broker| {
        let client = Client10::log_in(broker, "ANONYMOUS", "").unwrap();
        let mut client = client.opened(Open { idle_time_out: Some(200), ..open(broker) });

        assert_eq!(client.frame(), Some((0, vec![])));
        assert_eq!(client.closed(), "amqp:resource-limit-exceeded");
    });
}

#[test]
fn links_need_the_permissions_that_their_operations_do() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        let user = broker.admit("reader", "", ["", "", "^jobs$"]);
        let mut client = broker.connect10_as("reader", PASSWORD);
        let dynamic = receiving(Source { dynamic: true, ..Source::default() });
        for attach in [sending_to(Some("/queues/jobs")), receiving_from("new"), dynamic] {
            assert_eq!(client.refusal(attach), "amqp:unauthorized-access");
        }
        let (relay, _) = client.attach(sending_to(None));
        let to = described(0x73, [Field::Null, Field::Null, Field::String("/queues/jobs".into())]);
        assert_eq!(
            rejection(client.publish(relay, &encode([to, data("b")]))),
            "amqp:unauthorized-access"
        );
        let consumer = client.consume("/queues/jobs", 1);
        assert_eq!(client.texts(consumer, 1), ["a"]);

        user.permit(["", "", ""]);

        assert_eq!(client.detached(consumer), "amqp:unauthorized-access");
        assert_eq!(broker.connect().await_message("jobs").text(), "a");
    });
}

#[test]
fn refused_link_leaves_its_session_working() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        let mut owner = broker.connect();
        owner.call(exclusive_queue("private"));
        let mut client = broker.connect10();
        let filter = Some([("mine".into(), section(1, Field::Bool(true)))].into_iter().collect());
        let filtered =
            receiving(Source { address: Some("jobs".into()), filter, ..Source::default() });

        for (attach, expected) in [
            (receiving_from("/queues/missing"), "amqp:not-found"),
            (sending_to(Some("/exchanges/missing/key")), "amqp:not-found"),
            (sending_to(Some("/exchanges/amq.rabbitmq.trace")), "amqp:unauthorized-access"),
            (receiving_from("/queues/private"), "amqp:resource-locked"),
            (receiving_from("/queue/jobs"), "amqp:invalid-field"),
            (receiving_from("/queues/delayed%0A"), "amqp:invalid-field"),
            (filtered, "amqp:not-implemented"),
        ] {
            assert_eq!(client.refusal(attach), expected);
        }

        let consumer = client.consume("/queues/jobs", 1);
        assert_eq!(client.texts(consumer, 1), ["a"]);
    });
}

#[test]
fn unknown_handle_ends_only_its_session() {
    on_leveret(|broker| {
        let mut client = broker.connect10();

        client.grant(7, 0, 1, false);

        assert_eq!(client.ended(), "amqp:session:unattached-handle");
        client.send(&End { error: None });
        client.begin(0);
        client.close();
    });
}

#[test]
fn malformed_or_deeply_nested_frame_closes_only_its_connection() {
    on_leveret(|broker| {
        let bystander = broker.connect10();
        let nested = (0..10_000).fold(vec![0x45], |inner, _| {
            [&[0xd0][..], &(4 + inner.len() as u32).to_be_bytes(), &[0, 0, 0, 1], &inner].concat()
        });
        for (body, expected) in [
            ([&b"\0\x53\x12"[..], &nested].concat(), "amqp:decode-error"),
            (b"\0\x53\x12\xf0\0\0\0\x05\xff\xff\xff\xff\x40".into(), "amqp:decode-error"),
            (b"\0\x53\x14\xc0\x05\x01".into(), "amqp:decode-error"),
            (b"\0\x53\x10\x45".into(), "amqp:connection:framing-error"),
        ] {
            let mut client = broker.connect10();
            client.send_frame(0, &body);
            assert_eq!(client.closed(), expected);
        }
        let mut client = broker.connect10();
        client.send_bytes(b"\x7f\xff\xff\xff\x02\0\0\0");
        assert_eq!(client.closed(), "amqp:connection:framing-error");
        bystander.close();
    });
}

#[test]
fn operator_sees_sessions_and_links_and_can_close_them() {
    on_leveret(|broker| {
        broker.fill("jobs", ["a"]);
        let (api, mut client) = (broker.api(), broker.connect10());
        let consumer = client.consume("/queues/jobs", 1);
        client.receive(consumer);

        api.await_has("consumers", json!([{"queue": {"name": "jobs"}, "ack_required": true}]));
        api.await_has("channels", json!([{"messages_unacknowledged": 1}]));
        let shown = api.await_has("connections", json!([{"protocol": "AMQP 1-0", "channels": 1}]));
        api.delete(&format!("connections/{}", encoded(shown[0]["name"].as_str().unwrap()))).is(204);

        assert_eq!(client.closed(), "amqp:connection:forced");
        assert!(broker.connect().await_message("jobs").redelivered);
    });
}

#[test]
fn stopping_broker_says_so() {
    on_leveret(|broker| {
        let mut client = broker.connect10();

        broker.stop();

        assert_eq!(client.closed(), "amqp:connection:forced");
    });
}
