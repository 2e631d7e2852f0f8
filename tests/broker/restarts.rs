//! What survives a stop or a kill, and what must not.

use crate::support::*;

/// Tells `before`, restarts the broker and tells `after`, for both ways of ending a process and
/// for a shard count that stays and one that changes. What `before` returns lives until the end.
fn across_a_restart<T>(before: impl Fn(&Endpoint) -> T, after: impl Fn(&mut Client)) {
    let stop: fn(&mut Broker) = Broker::stop;
    for (ending, end) in [("SIGTERM", stop), ("SIGKILL", Broker::kill)] {
        for new_shards in [None, Some(3)] {
            on_leveret(|broker| {
                println!("ended by {ending}, resharded to {new_shards:?}");
                let still_open = before(broker);
                end(broker);
                drop(still_open);
                broker.shards = new_shards.unwrap_or(broker.shards);
                broker.start_again();
                after(&mut broker.connect());
            });
        }
    }
}

/// After a kill, any message may be marked as redelivered, so most stories look only at bodies.
fn bodies(client: &mut Client, queue: &str) -> Vec<String> {
    client.consume_all(queue, |delivery| delivery.text().to_owned())
}

#[test]
fn durable_topology_survives_and_still_routes() {
    let outer = || {
        let arguments = table([("alternate-exchange", text("amq.fanout"))]);
        exchange::Declare { arguments, ..durable_exchange("outer", "topic") }
    };
    let inner = || exchange::Declare { internal: true, ..durable_exchange("inner", "headers") };
    let red = || table([("colour", text("red"))]);
    let matched = || {
        let arguments = table([("x-max-length", 100.into())]);
        queue::Declare { arguments, auto_delete: true, ..durable_queue("matched") }
    };
    across_a_restart(
        |broker| {
            let mut client = broker.connect();
            client.call(outer());
            client.call(inner());
            client.call(matched());
            client.call(durable_queue("rest"));
            client.call(bind_exchange("outer", "news.*", "inner"));
            client.call(queue::Bind { arguments: red(), ..bind("inner", "", "matched") });
            client.call(bind("amq.fanout", "", "rest"));
        },
        |client| {
            client.publish(to("outer", "news.local", "red news").headers(red()));
            client.publish(to("outer", "news.local", "plain news"));
            client.publish(to("outer", "gossip", "gossip"));
            assert_eq!(client.drain("matched"), ["red news"]);
            assert_eq!(client.drain("rest"), ["gossip"]);

            client.call(outer());
            client.call(inner());
            client.call(matched());
        },
    );
}

#[test]
fn transient_things_do_not_survive() {
    across_a_restart(
        |broker| {
            let mut client = broker.connect();
            client.call(transient_exchange("brief", "fanout"));
            client.subscribe("amq.fanout", "", "transient");
            client.call(queue::Declare { durable: true, ..exclusive_queue("exclusive") });
            client.call(durable_queue("durable"));
            client.call(bind("brief", "", "durable"));
            client.publish_confirmed([
                to_queue("transient", "lost").persistent(),
                to_queue("durable", "lost"),
                to_queue("durable", "kept").persistent(),
                to_queue("durable", "lost"),
            ]);
            client
        },
        |client| {
            assert!(!client.has_exchange("brief"));
            assert!(!client.has_queue("transient"));
            assert!(!client.has_queue("exclusive"));

            client.call(transient_exchange("brief", "fanout"));
            client.publish_confirmed([to("brief", "", "no longer bound")]);
            assert_eq!(bodies(client, "durable"), ["kept"]);
        },
    );
}

#[test]
fn confirmed_messages_survive_whole_in_every_queue() {
    const QUEUES: [&str; 5] = ["a", "b", "c", "d", "e"];
    const SIZES: [usize; 3] = [0, 100, 300 * KIB];
    let properties = BasicProperties::default()
        .with_delivery_mode(2)
        .with_message_id("message-1".into())
        .with_headers(table([("colours", texts(&["red", "blue"]))]));
    across_a_restart(
        |broker| {
            let mut client = broker.connect();
            for queue in QUEUES {
                client.call(durable_queue(queue));
                client.call(bind("amq.topic", "#", queue));
            }
            let messages = SIZES.map(|size| to("amq.topic", "news", numbered_body(1, size)));
            client.publish_confirmed(messages.map(|message| message.with(|_| properties.clone())));
        },
        |client| {
            for queue in QUEUES {
                assert_eq!(client.ready(queue), 3);
                for size in SIZES {
                    let message = client.fetch(queue);
                    assert!(message.body == numbered_body(1, size));
                    assert_eq!(message.properties(), properties);
                    assert_eq!(message.exchange.as_str(), "amq.topic");
                    assert_eq!(message.routing_key.as_str(), "news");
                }
            }
        },
    );
}

#[test]
fn messages_settled_before_a_clean_close_stay_gone() {
    across_a_restart(
        |broker| {
            broker.fill("jobs", ["acked", "held", "discarded", "ready"]);
            broker.fill("no-ack", ["taken"]);
            let mut client = broker.connect();
            let [acked, _, discarded] = [(); 3].map(|()| client.fetch("jobs").delivery_tag);
            client.send(ack(acked));
            client.send(discard(discarded));
            client.drain("no-ack");
            client.close();
        },
        |client| {
            assert_eq!(bodies(client, "jobs"), ["held", "ready"]);
            assert_eq!(bodies(client, "no-ack"), NOTHING);
        },
    );
}

#[test]
fn purge_holds_and_spares_the_unacked() {
    across_a_restart(
        |broker| {
            broker.fill("jobs", ["held", "purged", "purged"]);
            let mut client = broker.connect();
            client.fetch("jobs");
            client.call(purge("jobs"));
            client
        },
        |client| assert_eq!(client.drain("jobs"), ["held (again)"]),
    );
}

#[test]
fn deletes_and_unbinds_hold() {
    across_a_restart(
        |broker| {
            broker.fill("deleted", ["old"]);
            broker.fill("reborn", ["old"]);
            let mut client = broker.connect();
            client.call(delete_queue("deleted"));
            client.call(delete_queue("reborn"));
            broker.fill("reborn", ["new"]);
            client.call(durable_exchange("deleted", "direct"));
            client.call(delete_exchange("deleted"));
            client.call(bind("amq.fanout", "", "reborn"));
            client.call(unbind("amq.fanout", "", "reborn"));
        },
        |client| {
            assert!(!client.has_queue("deleted"));
            assert!(!client.has_exchange("deleted"));
            client.publish_confirmed([to("amq.fanout", "", "unbound")]);
            assert_eq!(bodies(client, "reborn"), ["new"]);
        },
    );
}

#[test]
fn whatever_was_delivered_comes_back_marked() {
    across_a_restart(
        |broker| {
            broker.fill("jobs", ["requeued", "fetched"]);
            let mut client = broker.connect();
            let [requeued, _] = [(); 2].map(|()| client.fetch("jobs").delivery_tag);
            client.send(requeue(requeued));
            broker.fill("pushed", ["pushed"]);
            client.call(consume("pushed"));
            client.delivery();
            client
        },
        |client| {
            assert_eq!(client.drain("jobs"), ["requeued (again)", "fetched (again)"]);
            assert_eq!(client.drain("pushed"), ["pushed (again)"]);
        },
    );
}

#[test]
fn committed_transaction_holds_and_an_open_one_does_not() {
    across_a_restart(
        |broker| {
            broker.fill("source", ["committed", "open"]);
            let mut client = broker.connect();
            client.call(durable_queue("target"));
            client.call(tx::Select {});
            let [committed, open] = [(); 2].map(|()| client.fetch("source"));
            for (message, commit) in [(committed, true), (open, false)] {
                client.publish(to_queue("target", &message.body).persistent());
                client.send(ack(message.delivery_tag));
                if commit {
                    client.call(tx::Commit {});
                }
            }
            client.round_trip();
            client
        },
        |client| {
            assert_eq!(bodies(client, "source"), ["open"]);
            assert_eq!(bodies(client, "target"), ["committed"]);
        },
    );
}

#[test]
fn clean_stop_keeps_unconfirmed_work_and_marks_nothing_needlessly() {
    on_leveret(|broker| {
        broker.fill("jobs", ["acked", "waiting"]);
        let mut client = broker.connect();
        let tag = client.fetch("jobs").delivery_tag;
        client.send(ack(tag));
        client.publish(to_queue("jobs", "unconfirmed").persistent());
        assert_eq!(client.ready("jobs"), 2);

        broker.stop();
        assert!(broker.data_is_sound());
        broker.start_again();

        assert_eq!(broker.connect().drain("jobs"), ["waiting", "unconfirmed"]);
    });
}

#[test]
fn order_holds_through_a_series_of_shard_counts() {
    const QUEUES: [&str; 5] = ["a", "b", "c", "d", "e"];
    on_leveret(|broker| {
        let counts = [7, 1, 2, 2, 4];
        for shards in counts {
            QUEUES.iter().for_each(|queue| broker.fill(queue, [format!("before {shards}")]));
            broker.kill();
            broker.shards = shards;
            broker.start_again();
        }

        let mut client = broker.connect();
        for queue in QUEUES {
            assert_eq!(bodies(&mut client, queue), counts.map(|shards| format!("before {shards}")));
        }
    });
}
