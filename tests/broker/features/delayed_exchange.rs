//! `x-delayed-message` exchanges, which route a message when its `x-delay` has passed.

use super::kit::*;

fn delayed(kind: &str) -> exchange::Declare {
    let arguments = table([("x-delayed-type", text(kind))]);
    exchange::Declare { arguments, ..durable_exchange("later", "x-delayed-message") }
}

/// Declares the exchange, and binds the durable queue `due` to it.
fn set_up(broker: &Endpoint) -> Client {
    let mut client = broker.connect();
    client.call(delayed("direct"));
    client.call(durable_queue("due"));
    client.call(bind("later", "key", "due"));
    client
}

fn after(delay: impl Into<AMQPValue>, body: impl AsRef<[u8]>) -> Message {
    to("later", "key", body).persistent().header("x-delay", delay)
}

#[test]
fn messages_arrive_when_due_and_in_that_order() {
    on_leveret(|broker| {
        let mut client = set_up(broker);
        client.call(consume("due"));
        let start = Instant::now();

        let delays = [(HOUR, "never"), (800, "c"), (100, "a"), (100, "b")];
        client.publish_confirmed(delays.map(|(delay, body)| after(delay, body)));

        for (delay, body) in [(100, "a"), (100, "b"), (800, "c")] {
            assert_eq!(client.deliveries(1), [body]);
            assert_not_before(start, delay);
        }
        client.assert_held_back("due", 0);
    });
}

#[test]
fn delivery_keeps_its_route_and_shows_its_delay_negated() {
    on_leveret(|broker| {
        let mut client = set_up(broker);
        client.publish(after(20, "a").id("one"));

        let message = client.await_message("due");

        assert_eq!((message.exchange.as_str(), message.routing_key.as_str()), ("later", "key"));
        assert_eq!(message.properties().message_id(), &Some("one".into()));
        let delay = message.header("x-delay").unwrap();
        assert!(delay == (-20).into() || delay == long(-20), "{delay:?}");
    });
}

#[test]
fn message_without_a_positive_delay_is_routed_at_once() {
    on_leveret(|broker| {
        let mut client = set_up(broker);
        let plain = to("later", "key", "a");
        client.publish_confirmed([
            plain,
            after(0, "b"),
            after(-HOUR, "c"),
            after(text("soon"), "d"),
        ]);
        assert_eq!(client.drain("due"), ["a", "b", "c", "d"]);
    });
}

#[test]
fn delay_may_be_any_kind_of_number_or_a_string() {
    on_leveret(|broker| {
        let mut client = set_up(broker);
        client.publish(after(long((1 << 32) + 1), "never"));
        for delay in [60_u8.into(), 60_i16.into(), long(60), 60.5_f64.into(), text("60")] {
            let start = Instant::now();
            client.publish(after(delay, "a"));
            assert_eq!(client.await_message("due").text(), "a");
            assert_not_before(start, 60);
        }
    });
}

#[test]
fn message_is_routed_by_the_delayed_type_and_the_bindings_of_the_day() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(delayed("topic"));
        client.subscribe("later", "lamp.*", "former");
        client.subscribe("later", "door.*", "other");
        client.subscribe("amq.fanout", "", "new");
        client.publish(to("later", "lamp.lit", "a").header("x-delay", 1000));

        client.call(unbind("later", "lamp.*", "former"));
        client.call(bind_exchange("later", "*.lit", "amq.fanout"));

        assert_eq!(client.await_message("new").text(), "a");
        assert_eq!([client.ready("former"), client.ready("other")], [0, 0]);
    });
}

#[test]
fn message_that_comes_from_another_exchange_or_as_a_dead_letter_is_delayed() {
    on_leveret(|broker| {
        let mut client = set_up(broker);
        client.call(bind_exchange("amq.fanout", "", "later"));
        client.call(queue_with(
            "key",
            [("x-dead-letter-exchange", text("later")), ("x-message-ttl", 0.into())],
        ));

        for exchange in ["amq.fanout", ""] {
            let start = Instant::now();
            client.publish(to(exchange, "key", "a").header("x-delay", 100));
            client.await_message("due");
            assert_not_before(start, 100);
        }
    });
}

#[test]
fn waiting_message_counts_as_routed() {
    on_leveret(|broker| {
        let mut client = set_up(broker);
        client.publish_confirmed([after(HOUR, "a").mandatory()]);
        assert!(client.inbox.returns.is_empty());
    });
}

#[test]
fn expiration_starts_when_the_delay_ends() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(delayed("fanout"));
        client.declare_with_morgue(durable_queue("due"));
        client.call(bind("later", "", "due"));
        let start = Instant::now();

        client.publish(after(150, "a").expiration(100));

        assert_eq!(client.await_message(MORGUE).deaths(), ["due expired 1"]);
        assert_not_before(start, 250);
    });
}

#[test]
fn transaction_schedules_only_what_it_commits() {
    on_leveret(|broker| {
        let mut client = set_up(broker);
        client.call(tx::Select {});
        client.publish(after(10, "rolled back"));
        client.call(tx::Rollback {});
        client.publish(after(50, "committed"));
        client.call(tx::Commit {});
        assert_eq!(client.await_message("due").text(), "committed");
    });
}

#[test]
fn deleting_the_exchange_drops_what_waits_in_it() {
    on_leveret(|broker| {
        let mut client = set_up(broker);
        client.publish(after(1000, "dropped"));
        client.call(delete_exchange("later"));

        let mut client = set_up(broker);
        client.publish(after(1050, "kept"));

        assert_eq!(client.await_message("due").text(), "kept");
    });
}

#[test]
fn delayed_type_must_be_another_known_type_and_cannot_change() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        let untyped = durable_exchange("later", "x-delayed-message");
        for declare in [untyped, delayed("unknown"), delayed("x-delayed-message")] {
            client.assert_refused_for("x-delayed-type", declare);
        }
        client.call(delayed("direct"));
        client.assert_refused_for("x-delayed-type", delayed("topic"));
    });
}

#[test]
fn waiting_messages_survive_kills_and_each_arrives_once() {
    // A quarter is due before the kills, half during or after them, and a quarter never.
    let delay = |number: u64| [1, 500 + number % 700, 2000, HOUR as u64][number as usize % 4];
    with_each_backlog(|broker, count| {
        let start = Instant::now();
        let message = |number| after(long(delay(number) as i64), numbered_body(number, KIB));
        set_up(broker).publish_confirmed((0..count).map(message));

        let mut client = crash(broker);

        client.call(consume_no_ack("due"));
        let arrive = |_| {
            let number = number_of(&client.delivery().body);
            assert_not_before(start, delay(number));
            number
        };
        let mut numbers: Vec<_> = (0..count / 4 * 3).map(arrive).collect();
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq((0..count).filter(|number| number % 4 != 3)));
        client.assert_held_back("due", 0);
    });
}

#[test]
fn waiting_messages_take_no_memory() {
    on_leveret_with(SMALL_LOG, |broker| {
        let mut client = set_up(broker);
        let mut schedule = |count: i32| {
            let messages = (0..count).map(|it| after(HOUR + it * 997, [0; 2 * KIB]));
            client.publish_confirmed(messages);
            broker.process.anonymous_memory()
        };

        let (few, many) = (schedule(5000), schedule(30_000));

        assert!(many < few + 30 * MIB, "60 MiB of messages took it from {few} to {many}");
    });
}
