//! Declaring, purging and deleting queues.

use crate::support::*;

fn with_argument(name: &str, value: AMQPValue) -> queue::Declare {
    queue::Declare { arguments: table([(name, value)]), ..durable_queue("jobs") }
}

#[test]
fn declare_counts_ready_messages_and_consumers() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a", "b", "c"]);
        let mut client = broker.connect();
        client.call(prefetch(1));
        client.call(consume("jobs"));
        client.delivery();

        for declare in [durable_queue("jobs"), passive_queue("jobs")] {
            let counts = client.call(declare);
            assert_eq!((counts.message_count, counts.consumer_count), (2, 1));
        }
    });
}

#[test]
fn declare_counts_the_channels_unconfirmed_publishes() {
    on_leveret(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("jobs"));
        (0..100).for_each(|_| client.publish(to_queue("jobs", "x")));
        assert_eq!(client.ready("jobs"), 100);
    });
}

#[test]
fn redeclaring_differently_gets_406() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        let original = with_argument("x-max-length", 10.into());
        client.call(original.clone());

        let added = table([("x-max-length", 10.into()), ("x-message-ttl", 1000.into())]);
        for different in [
            queue::Declare { durable: false, ..original.clone() },
            queue::Declare { auto_delete: true, ..original.clone() },
            queue::Declare { arguments: added, ..original },
            with_argument("x-max-length", 11.into()),
            durable_queue("jobs"),
        ] {
            assert_eq!(client.refusal(different), Closed::Channel(406));
        }
    });
}

#[test]
fn redeclaring_ignores_unknown_arguments_integer_width_and_the_classic_type() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(with_argument("x-max-length", 10_i8.into()));

        for extra in [("colour", text("red")), ("x-queue-type", text("classic"))] {
            let arguments = table([("x-max-length", 10_i64.into()), extra]);
            let declared = client.call(queue::Declare { arguments, ..durable_queue("jobs") });
            assert_eq!(declared.queue.as_str(), "jobs");
        }
    });
}

#[test]
fn invalid_arguments_get_406() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        for (name, value) in [
            ("x-message-ttl", (-1).into()),
            ("x-message-ttl", text("soon")),
            ("x-expires", 0.into()),
            ("x-max-priority", 256.into()),
            ("x-overflow", text("spill")),
            ("x-queue-mode", text("idle")),
            ("x-queue-type", text("stack")),
            ("x-dead-letter-routing-key", text("without-an-exchange")),
        ] {
            assert_eq!(client.refusal(with_argument(name, value)), Closed::Channel(406), "{name}");
        }
        assert!(!client.has_queue("jobs"));
    });
}

#[test]
fn lazy_mode_is_accepted() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(with_argument("x-queue-mode", text("lazy")));
        client.publish(to_queue("jobs", "a"));
        assert_eq!(client.drain("jobs"), ["a"]);
    });
}

#[test]
fn broker_names_unnamed_queues_and_reserves_their_prefix() {
    on_any_broker(|broker| {
        let mut client = broker.connect();

        let [first, second] = [(); 2].map(|()| client.call(exclusive_queue("")).queue);

        assert!(first.as_str().starts_with("amq.gen-"), "{first}");
        assert_ne!(first, second);
        assert!(client.has_queue(first.as_str()));
        assert_eq!(client.refusal(transient_queue("amq.mine")), Closed::Channel(403));
    });
}

#[test]
fn line_breaks_are_stripped_from_names() {
    on_any_broker(|broker| {
        assert_eq!(broker.connect().call(transient_queue("jo\r\nbs\n")).queue.as_str(), "jobs");
    });
}

#[test]
fn empty_name_means_the_channels_last_declared_queue() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        assert_eq!(client.refusal(get("")), Closed::Channel(404));
        client.call(transient_queue("earlier"));
        client.call(transient_queue("latest"));

        client.call(bind("amq.direct", "", ""));
        client.publish(to("amq.direct", "latest", "bound by name"));

        assert_eq!(client.drain(""), ["bound by name"]);
        client.call(delete_queue(""));
        assert!(client.has_queue("earlier") && !client.has_queue("latest"));
    });
}

#[test]
fn missing_queue_gets_404_except_from_delete_and_unbind() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        assert_eq!(client.refusal(bind("amq.direct", "", "missing")), Closed::Channel(404));
        assert_eq!(client.refusal(purge("missing")), Closed::Channel(404));
        assert_eq!(client.refusal(get("missing")), Closed::Channel(404));
        assert_eq!(client.refusal(consume("missing")), Closed::Channel(404));

        client.call(unbind("amq.direct", "", "missing"));
        assert_eq!(client.call(delete_queue("missing")).message_count, 0);
    });
}

#[test]
fn exclusive_queue_is_locked_against_other_connections() {
    on_any_broker(|broker| {
        let mut owner = broker.connect();
        owner.call(exclusive_queue("mine"));
        let mut other = broker.connect();

        let locked = Closed::Channel(405);
        assert_eq!(other.refusal(exclusive_queue("mine")), locked);
        assert_eq!(other.refusal(passive_queue("mine")), locked);
        assert_eq!(other.refusal(bind("amq.direct", "", "mine")), locked);
        assert_eq!(other.refusal(consume("mine")), locked);
        assert_eq!(other.refusal(get("mine")), locked);
        assert_eq!(other.refusal(purge("mine")), locked);
        assert_eq!(other.refusal(delete_queue("mine")), locked);

        other.publish_confirmed([to_queue("mine", "anyone may publish")]);
        assert_eq!(owner.open_channel(2).drain("mine"), ["anyone may publish"]);
    });
}

#[test]
fn shared_queue_cannot_become_exclusive() {
    on_any_broker(|broker| {
        let mut client = broker.connect();
        client.call(transient_queue("shared"));
        assert_eq!(client.refusal(exclusive_queue("shared")), Closed::Channel(405));
    });
}

#[test]
fn exclusive_queue_outlives_its_channel_but_not_its_socket() {
    on_any_broker(|broker| {
        let (mut owner, mut other) = (broker.connect(), broker.connect());
        owner.call(exclusive_queue("mine"));

        owner.close_channel();
        assert!(other.has_queue("mine"));

        drop(owner);
        eventually("the queue is gone", || !other.has_queue("mine"));
    });
}

#[test]
fn exclusive_name_is_free_by_the_time_of_close_ok() {
    on_leveret(|broker| {
        let clients: Vec<_> = (0..20).map(|_| broker.connect()).collect();
        for mut client in clients {
            assert_eq!(client.call(exclusive_queue("mine")).message_count, 0);
            client.publish(to_queue("mine", "left behind"));
            client.close();
        }
    });
}

#[test]
fn auto_delete_queue_goes_with_its_last_consumer() {
    on_any_broker(|broker| {
        let (mut first, mut second) = (broker.connect(), broker.connect());
        first.call(queue::Declare { auto_delete: true, ..transient_queue("brief") });
        assert_eq!(first.drain("brief"), NOTHING);
        first.call(consume_as("first", "brief"));
        second.call(consume("brief"));

        first.call(cancel("first"));
        assert!(first.has_queue("brief"));

        drop(second);
        eventually("the queue is gone", || !first.has_queue("brief"));
    });
}

#[test]
fn purge_spares_unacked_messages() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["held", "b", "c"]);
        let mut client = broker.connect();
        let held = client.fetch("jobs");

        assert_eq!(client.call(purge("jobs")).message_count, 2);

        client.send(requeue(held.delivery_tag));
        assert_eq!(client.drain("jobs"), ["held (again)"]);
    });
}

#[test]
fn delete_takes_messages_and_bindings_with_it() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["held", "b", "c"]);
        let mut client = broker.connect();
        client.call(bind("amq.fanout", "", "jobs"));
        let held = client.fetch("jobs");

        assert_eq!(client.call(delete_queue("jobs")).message_count, 2);

        client.call(durable_queue("jobs"));
        client.send(requeue(held.delivery_tag));
        client.publish(to("amq.fanout", "", "unbound"));
        assert_eq!(client.drain("jobs"), NOTHING);
    });
}

#[test]
fn conditional_delete_spares_a_queue_in_use() {
    on_any_broker(|broker| {
        broker.fill("jobs", ["a"]);
        let (mut client, mut consumer) = (broker.connect(), broker.connect());
        let if_empty = queue::Delete { if_empty: true, ..delete_queue("jobs") };
        let if_unused = queue::Delete { if_unused: true, ..delete_queue("jobs") };

        assert_eq!(client.refusal(if_empty.clone()), Closed::Channel(406));
        consumer.call(consume_no_ack("jobs"));
        assert_eq!(consumer.deliveries(1), ["a"]);
        assert_eq!(client.refusal(if_unused), Closed::Channel(406));

        client.call(if_empty);
        assert!(!client.has_queue("jobs"));
    });
}

#[test]
fn racing_declares_make_one_queue() {
    on_any_broker(|broker| {
        let mut clients = [(); 4].map(|()| broker.connect());

        clients.iter_mut().for_each(|client| client.send(durable_queue("jobs")));
        for client in &mut clients {
            client.expect::<queue::DeclareOk>();
            client.publish_confirmed([to_queue("jobs", "x")]);
        }

        assert_eq!(clients[0].ready("jobs"), 4);
    });
}
