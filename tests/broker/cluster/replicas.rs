//! Where replicas are, and how they are moved and mended.

use std::fs;

use super::*;

fn leads(cluster: &Cluster, asked: usize, queues: usize) -> [usize; 3] {
    let leaders: Vec<_> = (0..queues).map(|it| cluster.leader(asked, &format!("q{it}"))).collect();
    [0, 1, 2].map(|node| leaders.iter().filter(|leader| **leader == node).count())
}

#[test]
fn leaders_leave_a_drained_node_and_come_back_with_a_rebalance() {
    on_a_cluster(|cluster| {
        (0..6).for_each(|it| _ = quorum(cluster, &format!("q{it}"), []));
        run(&cluster[0], "rebalance");
        eventually("they are even", || leads(cluster, 0, 6) == [2, 2, 2]);
        let mut client = cluster[1].connect();
        run(&cluster[1], "check_if_node_is_quorum_critical");
        run(&cluster[1], "drain");
        assert_eq!(client.closed(), Closed::Connection(320));
        eventually("it leads nothing", || leads(cluster, 0, 6)[1] == 0);
        cluster[1].api().get("health/checks/is-in-service").is(503);

        run(&cluster[0], "revive n1");
        run(&cluster[0], "rebalance");
        eventually("they are even again", || leads(cluster, 0, 6) == [2, 2, 2]);
        cluster[1].connect().round_trip();
        cluster[2].stop();
        eventually("it is critical", || {
            cluster[0].api().get("health/checks/node-is-quorum-critical").status == 503
        });
    });
}

#[test]
fn a_replica_that_was_away_catches_up_from_segments() {
    only_leveret(|| {
        let mut cluster = Cluster::start(3, SMALL_LOG);
        let leader = quorum(&cluster, "orders", []);
        let mut client = cluster[leader].connect();
        client.publish_confirmed(messages("orders", 0..2000));
        cluster[leader + 1].kill();
        client.call(purge("orders"));
        client.publish_confirmed(messages("orders", 2000..20_000));
        cluster[leader + 1].start_again();
        eventually("it has a snapshot", || {
            cluster[leader + 1].metric("leveret_raft_snapshots_installed_total").contains(&1)
        });

        for step in [0, 2] {
            run(&cluster[leader], &format!("delete_member orders n{}", (leader + step) % 3));
        }
        assert_eq!(cluster.await_replicas(leader + 1, "orders", 1), [(leader + 1) % 3]);
        assert_refused(
            &mut ctl(&cluster[0], &format!("delete_member orders n{}", (leader + 1) % 3)),
            &["must keep one"],
        );
        assert_eq!(numbers(&cluster[leader], "orders"), Vec::from_iter(2000..20_000));
        eventually("the others give their disk back", || {
            [0, 2].iter().all(|step| {
                fs::read_dir(cluster[leader + step].data_dir().join("segments")).unwrap().count()
                    == 0
            })
        });
    });
}

#[test]
fn a_mirroring_policy_replicates_a_queue_with_its_messages_and_consumers() {
    on_a_cluster(|cluster| {
        cluster[0].fill("plain", ["held", "kept"]);
        let mut client = cluster[1].connect();
        client.publish_confirmed([to_queue("plain", "transient")]);
        client.start_consumer(1, consume("plain"));
        let held = client.delivery();

        let policy = |definition| json!({"pattern": "^plain$", "definition": definition});
        let api = cluster[2].api();
        api.put("policies/VHOST/ha", policy(json!({"ha-mode": "exactly"})))
            .refuses(400, &["ha-params"]);
        api.set("policies/VHOST/ha", policy(json!({"ha-mode": "all"})));
        eventually("it is mirrored", || api.read("queues/VHOST/plain").get("members").is_some());
        cluster.await_replicas(2, "plain", 3);
        client.send(ack(held.delivery_tag));
        assert_eq!(client.deliveries(1), ["kept"]);
        client.close();

        api.set(
            "policies/VHOST/ha",
            policy(json!({"ha-mode": "nodes", "ha-params": ["n1", "n2"]})),
        );
        assert_eq!(cluster.await_replicas(2, "plain", 2), [1, 2]);
        cluster[0].kill();
        assert_eq!(cluster[2].connect().drain("plain"), ["kept (again)", "transient"]);
    });
}

#[test]
fn a_damaged_replica_is_rebuilt_and_skips_nothing() {
    for dir in ["log", "segments"] {
        only_leveret(|| {
            let mut cluster = Cluster::start(3, SMALL_LOG);
            let leader = quorum(&cluster, "orders", []);
            cluster[leader].connect().publish_confirmed(messages("orders", 0..3000));
            cluster[leader].stop();
            for file in fs::read_dir(cluster[leader].data_dir().join(dir)).unwrap() {
                let path = file.unwrap().path();
                let mut bytes = fs::read(&path).unwrap();
                if path.to_string_lossy().contains("definitions") || bytes.len() < 1000 {
                    continue;
                }
                bytes[..1000].iter_mut().skip(60).for_each(|byte| *byte ^= 0x40);
                fs::write(path, bytes).unwrap();
            }
            cluster[leader].start_again();
            eventually("it leads again", || {
                run(&cluster[leader], "rebalance");
                cluster.leader(leader, "orders") == leader
            });
            // Damage to a segment is found by reading it, so the lead may move in mid-drain.
            let (mut client, mut next) = (cluster[leader].connect(), 0);
            client.start_consumer(100, consume("orders"));
            while next < 3000 {
                let delivery = client.delivery();
                client.send(ack(delivery.delivery_tag));
                let number = number_of(&delivery.body);
                assert!(
                    number == next || (number < next && delivery.redelivered),
                    "{number} came for {next}"
                );
                next += u64::from(number == next);
            }
            assert!(cluster[leader].process.stderr().contains("will be rebuilt"));
        });
    }
}

#[test]
fn an_operator_can_force_a_queue_back_onto_its_last_replica() {
    on_a_cluster(|cluster| {
        cluster[0].connect().call(typed_queue(
            "quorum",
            "pair",
            [("x-quorum-initial-group-size", 2.into())],
        ));
        let pair = cluster.await_replicas(0, "pair", 2);
        cluster[0].connect().publish_confirmed(messages("pair", 0..500));
        cluster[pair[0]].kill();
        cluster[pair[1]].api().await_has("queues/VHOST/pair", json!({"state": "minority"}));
        run(&cluster[pair[1]], &format!("force_member pair n{}", pair[1]));
        assert_eq!(numbers(&cluster[pair[1]], "pair"), Vec::from_iter(0..500));
    });
}
