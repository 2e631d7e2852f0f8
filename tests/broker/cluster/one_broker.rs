//! A client on any node uses any queue.

use super::*;

#[test]
fn what_is_made_on_one_node_is_there_on_the_others_at_once() {
    on_a_cluster(|cluster| {
        let [mut first, mut second, mut third] = [0, 1, 2].map(|node| cluster[node].connect());
        second.select_confirms();
        for round in 0..20 {
            let name = format!("round-{round}");
            first.call(transient_exchange(&name, "fanout"));
            first.subscribe(&name, "", &name);
            second.publish_confirmed([to(&name, "", "hello")]);
            assert_eq!(third.drain(&name), ["hello"]);
            assert_eq!(third.call(delete_queue(&name)).message_count, 0);
            assert!(!first.has_queue(&name));
        }
        cluster[1].api().set("vhosts/shop", json!({}));
        cluster[2].at("shop").connect().round_trip();
    });
}

#[test]
fn a_direct_reply_crosses_nodes() {
    on_a_cluster(|cluster| {
        let [mut asker, mut server] = [0, 1].map(|node| cluster[node].connect());
        server.call(transient_queue("rpc"));
        server.call(consume_no_ack("rpc"));
        asker.call(consume_no_ack("amq.rabbitmq.reply-to"));
        asker.publish(
            to_queue("rpc", "ping").with(|it| it.with_reply_to("amq.rabbitmq.reply-to".into())),
        );
        let address = server.delivery().properties().reply_to().clone().unwrap();
        server.publish(to_queue(address.as_str(), "pong"));
        assert_eq!(asker.deliveries(1), ["pong"]);
    });
}

#[test]
fn an_exclusive_queue_is_locked_everywhere_and_goes_with_its_node() {
    on_a_cluster(|cluster| {
        let mut owner = cluster[1].connect();
        owner.call(exclusive_queue("mine"));
        assert_eq!(cluster[0].connect().refusal(consume("mine")), Closed::Channel(405));
        cluster[1].kill();
        eventually("its name is free", || cluster[0].api().get("queues/VHOST/mine").status == 404);
    });
}

#[test]
fn a_classic_queue_nacks_while_its_node_is_down_and_then_goes_on() {
    on_a_cluster(|cluster| {
        cluster[1].fill("plain", ["before"]);
        let [mut publisher, mut consumer] = [0, 2].map(|node| cluster[node].connect());
        consumer.call(consume("plain"));
        assert_eq!(consumer.deliveries(1), ["before"]);
        cluster[1].kill();

        assert!(!publisher.is_accepted(to_queue("plain", "meanwhile").persistent()));
        assert_eq!(cluster[0].connect().refusal(passive_queue("plain")), Closed::Channel(404));
        assert_has(
            &cluster[0].api().read("queues/VHOST/plain"),
            json!({"state": "down", "node": "n1"}),
        );

        cluster[1].start_again();
        assert!(consumer.delivery().redelivered);
        eventually("it is back", || publisher.is_accepted(to_queue("plain", "after")));
        assert_eq!(consumer.deliveries(1), ["after"]);
    });
}

#[test]
fn a_transaction_spans_nodes_and_settles_one_durable_queue() {
    on_a_cluster(|cluster| {
        ["in", "out"].iter().for_each(|name| _ = quorum(cluster, name, []));
        cluster[2].fill("plain", ["other"]);
        let mut client = cluster[0].connect();
        client.put("in", &["one", "two"]);
        client.open_channel(2).call(tx::Select {});
        let tag = client.fetch("in").delivery_tag;
        client.send(ack(tag));
        ["out", "plain"].iter().for_each(|to| client.publish(to_queue(to, "made")));
        client.call(tx::Commit {});
        assert_eq!(["in", "out", "plain"].map(|it| cluster[1].connect().ready(it)), [1, 1, 2]);

        for queue in ["in", "plain"] {
            let tag = client.fetch(queue).delivery_tag;
            client.send(ack(tag));
        }
        client.publish(to_queue("out", "never"));
        client.assert_refused_for("only one durable queue", tx::Commit {});
        let mut checker = cluster[1].connect();
        [("in", 1), ("out", 1), ("plain", 2)]
            .into_iter()
            .for_each(|(it, count)| checker.await_ready(it, count));
    });
}

#[test]
fn each_node_shows_the_whole_cluster() {
    on_a_cluster(|cluster| {
        let leader = quorum(cluster, "orders", []);
        let mut client = cluster[leader + 1].connect();
        client.put("orders", &["one", "two"]);
        client.start_consumer(1, consume_as("worker", "orders"));
        client.delivery();

        let (api, there) = (cluster[leader + 2].api(), format!("n{}", (leader + 1) % 3));
        let queue = api.read("queues/VHOST/orders");
        assert_has(
            &queue,
            json!({"messages_ready": 1, "messages_unacknowledged": 1, "consumers": 1}),
        );
        assert_eq!(queue["consumer_details"][0]["channel_details"]["node"], there);
        api.await_has("overview", json!({"object_totals": {"connections": 1, "queues": 1}, "queue_totals": {"messages": 2}}));
        assert_eq!(api.read("nodes").as_array().unwrap().len(), 3);
        assert!(api.get("/metrics").body.contains("rabbitmq_unreachable_cluster_peers_count 0"));

        let name = api.read("connections")[0]["name"].as_str().unwrap().to_owned();
        api.delete(&format!("connections/{}", encoded(&name))).is(204);
        assert_eq!(client.closed(), Closed::Connection(320));
    });
}

#[test]
fn a_shovel_moves_when_its_node_dies_and_a_sharded_exchange_uses_every_node() {
    on_a_cluster(|cluster| {
        ["from", "to"].iter().for_each(|name| _ = quorum(cluster, name, []));
        let (api, mut client) = (cluster[0].api(), cluster[0].connect());
        api.set(
            "policies/VHOST/sharded",
            json!({"pattern": "^wide$", "definition": {"shards-per-node": 2}}),
        );
        client.call(durable_exchange("wide", "x-modulus-hash"));
        for node in ["n0", "n1", "n2"] {
            let name = encoded(&format!("sharding: wide - {node} - 1"));
            assert_eq!(api.read(&format!("queues/VHOST/{name}"))["node"], node);
        }

        let shovel = json!({"src-uri": "amqp://", "src-queue": "from", "dest-uri": "amqp://", "dest-queue": "to"});
        api.set("parameters/shovel/VHOST/mover", json!({"value": shovel}));
        let node =
            api.await_has("shovels/vhost/VHOST/mover", json!({"state": "running"}))["node"].take();
        assert_eq!(api.read("shovels").as_array().unwrap().len(), 1);
        let node: usize = node.as_str().unwrap()[1..].parse().unwrap();
        cluster[node].kill();
        let mut client = cluster[node + 1].connect();
        client.call(durable_queue("wide"));
        client.call(consume("wide"));
        client.publish_confirmed(messages("from", 0..100));
        client.await_ready("to", 100);
    });
}
