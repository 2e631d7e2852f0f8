//! Opening a connection, keeping it alive and closing it.

use crate::support::*;

#[test]
fn start_offers_the_mechanisms_and_capabilities_that_clients_look_for() {
    on_any_broker(|broker| {
        let (_, start) = broker.greet();

        assert_eq!((start.version_major, start.version_minor), (0, 9));
        let mechanisms = start.mechanisms.to_string();
        for wanted in ["PLAIN", "AMQPLAIN", "ANONYMOUS"] {
            assert!(mechanisms.split(' ').any(|offered| offered == wanted), "{mechanisms}");
        }
        let capabilities =
            start.server_properties.inner()["capabilities"].as_field_table().unwrap();
        let extensions = ["exchange_exchange_bindings", "per_consumer_qos", "direct_reply_to"];
        for &name in Login::default().capabilities.iter().chain(&extensions) {
            assert_eq!(capabilities.inner().get(name), Some(&true.into()), "{name}");
        }
    });
}

#[test]
fn leveret_names_itself_and_the_rabbitmq_that_it_stands_in_for() {
    on_leveret(|broker| {
        let (_, start) = broker.greet();

        let properties = start.server_properties.inner();
        assert_eq!(properties["product"], text("Leveret"));
        assert_eq!(properties["version"], text("4.2.0"));
        assert_eq!(properties["leveret_version"], text(env!("CARGO_PKG_VERSION")));
    });
}

#[test]
fn tune_offers_the_usual_limits() {
    on_any_broker(|broker| {
        let usual = connection::Tune { channel_max: 2047, frame_max: 131_072, heartbeat: 60 };
        assert_eq!(broker.offer(), usual);
    });
}

#[test]
fn amqplain_logs_in_with_the_right_password_only() {
    on_any_broker(|broker| {
        for (password, refusal) in [("guest", None), ("wrong", Some(Closed::Connection(403)))] {
            let fields = table([("LOGIN", text("guest")), ("PASSWORD", text(password))]);
            let response = &wire::fields(&fields);
            let login = Login { mechanism: "AMQPLAIN", response, ..Login::default() };
            assert_eq!(broker.log_in(login).err(), refusal);
        }
    });
}

#[test]
fn anonymous_logs_in_only_while_guest_has_its_first_password() {
    on_leveret(|broker| {
        let anonymous = || Login { mechanism: "ANONYMOUS", response: b"", ..Login::default() };
        assert_eq!(broker.log_in(anonymous()).err(), None);

        let changed = serde_json::json!({"password": "changed", "tags": "administrator"});
        broker.api().set("users/guest", changed);

        assert_eq!(broker.log_in(anonymous()).err(), Some(Closed::Connection(403)));
    });
}

#[test]
fn plain_accepts_an_authorization_identity() {
    on_leveret(|broker| {
        let login = Login { response: b"guest\0guest\0guest", ..Login::default() };
        assert_eq!(broker.log_in(login).err(), None);
    });
}

#[test]
fn bad_credentials_get_403() {
    on_any_broker(|broker| {
        for response in [&b"\0guest\0wrong"[..], b"\0nobody\0guest", b"\0guest\0"] {
            let login = Login { response, ..Login::default() };
            assert_eq!(broker.log_in(login).err(), Some(Closed::Connection(403)));
        }
    });
}

#[test]
fn bad_credentials_are_not_explained_to_a_client_that_did_not_ask() {
    on_any_broker(|broker| {
        let login = Login { response: b"\0guest\0wrong", capabilities: &[], ..Login::default() };
        assert_eq!(broker.log_in(login).err(), Some(Closed::Silently));
    });
}

#[test]
fn unknown_virtual_host_gets_530() {
    on_any_broker(|broker| {
        let nowhere = Endpoint { vhost: "nowhere".into(), ..broker.clone() };
        assert_eq!(nowhere.log_in(Login::default()).err(), Some(Closed::Connection(530)));
    });
}

#[test]
fn login_cannot_be_skipped() {
    on_any_broker(|broker| {
        let (mut client, _) = broker.greet();
        client.send(connection::Open { virtual_host: broker.vhost.as_str().into() });
        assert!(client.outcome::<connection::OpenOk>().is_err());
    });
}

#[test]
fn wrong_version_is_answered_with_the_right_one() {
    on_any_broker(|broker| {
        let mut client = Client::dial(broker.amqp);
        client.send_bytes(b"AMQP\x00\x00\x09\x02");
        assert_eq!(client.remaining_bytes(), wire::PROTOCOL_HEADER);
    });
}

#[test]
fn another_protocol_is_answered_with_an_amqp_header() {
    on_any_broker(|broker| {
        let mut client = Client::dial(broker.amqp);
        client.send_bytes(b"GET / HT");
        let answer = client.remaining_bytes();
        assert!(answer.len() == 8 && answer.starts_with(b"AMQP"), "{answer:?}");
    });
}

#[test]
fn tuning_out_of_range_gets_530() {
    on_leveret(|broker| {
        for login in [
            Login { frame_max: Some(4095), ..Login::default() },
            Login { frame_max: Some(131_073), ..Login::default() },
            Login { channel_max: Some(2048), ..Login::default() },
        ] {
            assert_eq!(broker.log_in(login).err(), Some(Closed::Connection(530)));
        }
    });
}

#[test]
fn tuning_to_zero_takes_the_brokers_limits() {
    on_leveret(|broker| {
        broker.fill("big", [numbered_body(1, 300 * KIB)]);
        let login = Login { frame_max: Some(0), channel_max: Some(0), ..Login::default() };
        let mut client = broker.log_in(login).unwrap();

        assert_eq!(number_of(&client.open_channel(2047).fetch("big").body), 1);
    });
}

#[test]
fn frames_may_be_as_small_as_4096_bytes() {
    on_leveret(|broker| {
        let mut client =
            broker.log_in(Login { frame_max: Some(4096), ..Login::default() }).unwrap();
        client.call(transient_queue("big"));
        client.publish(to_queue("big", numbered_body(1, 20 * KIB)));

        assert_eq!(number_of(&client.fetch("big").body), 1);
    });
}

#[test]
fn heartbeats_in_both_directions_keep_an_idle_connection_open() {
    on_any_broker(|broker| {
        let mut client = broker.log_in(Login { heartbeat_seconds: 1, ..Login::default() }).unwrap();

        // Seven beats outlast the silence for which a peer is dropped.
        for _ in 0..7 {
            client.heartbeat();
        }

        assert!(client.has_exchange("amq.direct"));
    });
}

#[test]
fn silent_peer_is_dropped_and_its_deliveries_are_requeued() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["held"]);
        let mut silent = broker.log_in(Login { heartbeat_seconds: 1, ..Login::default() }).unwrap();
        silent.fetch("jobs");

        let mut client = broker.connect();
        eventually("the delivery is back", || client.ready("jobs") == 1);

        assert!(matches!(silent.closed(), Closed::Silently | Closed::Connection(_)));
        assert_eq!(client.drain("jobs"), ["held (again)"]);
    });
}

#[test]
fn publishes_just_before_a_close_arrive() {
    on_any_broker(|broker| {
        let mut consumer = broker.connect();
        consumer.call(transient_queue("last-words"));
        let mut publisher = broker.connect();
        (0..100).for_each(|_| publisher.publish(to_queue("last-words", "bye")));

        publisher.close();

        eventually("all have arrived", || consumer.ready("last-words") == 100);
    });
}
