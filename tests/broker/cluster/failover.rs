//! What clients see when a node goes.

use rustix::process::Signal;

use super::*;

#[test]
fn a_publisher_goes_on_and_no_message_is_lost_or_doubled() {
    for signal in [Signal::KILL, Signal::STOP, Signal::TERM] {
        on_a_cluster(|cluster| {
            let leader = quorum(cluster, "orders", []);
            let mut publisher = cluster[leader + 1].connect();
            let fail = |number| (number == 2500).then(|| cluster[leader].process.signal(signal));
            publisher.publish_confirmed(
                messages("orders", 0..5000).zip(0..).map(|(it, n)| (it, fail(n)).0),
            );
            assert_eq!(numbers(&cluster[leader + 2], "orders"), Vec::from_iter(0..5000));
        });
    }
}

#[test]
fn a_consumer_goes_on_and_what_it_held_comes_again() {
    on_a_cluster(|cluster| {
        let leader = quorum(cluster, "orders", []);
        let mut client = cluster[leader + 1].connect();
        client.put("orders", &["one", "two", "three"]);
        client.start_consumer(1, consume("orders"));
        client.delivery();
        client.send(ack(1));
        assert_eq!(client.deliveries(1), ["two"]);
        cluster[leader].kill();

        let again = client.delivery();
        assert_eq!((again.text(), again.redelivered), ("two", true));
        client.send(ack(2));
        client.send(ack(again.delivery_tag));
        let next = client.delivery();
        assert_eq!((next.text(), next.redelivered), ("three", false));
    });
}

#[test]
fn a_transaction_that_acks_a_delivery_from_before_is_refused() {
    on_a_cluster(|cluster| {
        let leader = quorum(cluster, "orders", []);
        let mut client = cluster[leader + 1].connect();
        client.put("orders", &["one"]);
        client.open_channel(2).call(tx::Select {});
        client.fetch("orders");
        cluster[leader].kill();
        cluster[leader + 1].connect().await_ready("orders", 1);

        client.send(ack(1));
        client.publish(to_queue("orders", "never"));
        client.assert_refused_for("nothing was committed", tx::Commit {});
        assert_eq!(cluster[leader + 2].connect().drain("orders"), ["one (again)"]);
    });
}

#[test]
fn a_queues_features_survive() {
    on_a_cluster(|cluster| {
        let features = [
            ("x-message-deduplication", true.into()),
            ("x-delivery-limit", 1.into()),
            ("x-max-priority", 5.into()),
        ];
        let leader = quorum(cluster, "orders", features.into_iter().chain(dead_letters_to(MORGUE)));
        quorum(cluster, MORGUE, []);
        let mut client = cluster[leader + 1].connect();
        let message = |body: &str| to_queue("orders", body).id(body);
        client.publish_confirmed([
            message("low"),
            message("high").priority(5),
            message("brief").expiration(1500),
        ]);
        let tag = client.fetch("orders").delivery_tag;
        client.send(requeue(tag));
        client.await_ready("orders", 3);
        cluster[leader].kill();

        client.publish_confirmed([message("low")]);
        let high = client.fetch("orders");
        assert_eq!((high.text(), high.header("x-delivery-count")), ("high", Some(long(1))));
        client.send(requeue(high.delivery_tag));
        client.await_ready(MORGUE, 2);
        assert_eq!(client.drain("orders"), ["low"]);
    });
}

#[test]
fn a_streams_reader_goes_on_from_its_offset() {
    on_a_cluster(|cluster| {
        cluster[0].connect().call(typed_queue("stream", "events", []));
        cluster.await_replicas(0, "events", 3);
        let leader = cluster.leader(0, "events");
        let [mut reader, mut writer] = [1, 2].map(|step| cluster[leader + step].connect());
        writer.put("events", &["old"]);
        reader.start_consumer(10, consume("events"));
        writer.put("events", &["one"]);
        assert_eq!(reader.deliveries(1), ["one"]);
        cluster[leader].kill();
        writer.put("events", &["two", "three"]);
        assert_eq!(reader.deliveries(2), ["two", "three"]);
    });
}

#[test]
fn a_minority_confirms_nothing_and_all_comes_back_after_every_node_is_killed() {
    on_a_cluster(|cluster| {
        let leader = quorum(cluster, "orders", []);
        let mut client = cluster[leader].connect();
        client.publish_confirmed(messages("orders", 0..1000));
        cluster[leader + 1].kill();
        cluster[leader + 2].kill();
        cluster[leader].api().await_has("queues/VHOST/orders", json!({"state": "minority"}));
        assert!(!client.is_accepted(to_queue("orders", "refused")));
        cluster[leader].api().get("health/checks/ready-to-serve-clients").is(503);

        cluster[leader].kill();
        for node in &mut cluster.nodes {
            node.shards += 1;
            node.spawn_again();
        }
        cluster.nodes.iter_mut().for_each(Broker::await_ready);
        assert_eq!(numbers(&cluster[leader + 1], "orders"), Vec::from_iter(0..1000));
    });
}
