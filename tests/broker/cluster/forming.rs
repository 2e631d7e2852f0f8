//! How nodes become a cluster, and leave one.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

#[test]
fn a_cluster_port_needs_a_long_secret() {
    only_leveret(|| {
        let dir = tempfile::TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let listening = || {
            let mut command = serve(dir.path());
            command.args(["--cluster-listen", "127.0.0.1:0"]);
            command
        };
        assert_refused(&mut listening(), &["LEVERET_CLUSTER_SECRET"]);
        assert_refused(listening().env("LEVERET_CLUSTER_SECRET", "hunter2"), &["at least 16"]);
        assert_refused(serve(dir.path()).args(["--peers", "a:1,b:1"]), &["--cluster-listen"]);
        assert_refused(listening().args(["--peers", "a:1,b"]), &["a host and a port"]);
    });
}

#[test]
fn a_node_with_another_secret_gets_no_link() {
    on_a_cluster(|cluster| {
        let peers = format!("cluster.peers={}", cluster.address(0));
        cluster.spawn(&[&peers, "cluster.secret=long enough but not the same"]);
        eventually("it says why", || cluster[3].process.stderr().contains("another secret"));

        let mut stranger = TcpStream::connect(cluster.address(0)).unwrap();
        stranger.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        let mut answer = Vec::new();
        stranger.read_to_end(&mut answer).ok();
        assert!(answer.len() < 16, "only a TLS alert");
        assert_eq!(cluster[0].api().read("cluster")["members"].as_array().unwrap().len(), 3);
    });
}

#[test]
fn a_broker_with_data_grows_into_a_cluster() {
    only_leveret(|| {
        let mut cluster = Cluster::empty();
        let mut first = Broker::start(2, &[]);
        let mut client = first.connect();
        client.call(typed_queue("quorum", "orders", []));
        client.call(durable_queue("plain"));
        client.publish_confirmed(messages("orders", 0..3000).chain(messages("plain", 0..10)));
        client.close();
        first.stop();
        first.settings = cluster.settings_of(0);
        first.start_again();
        cluster.nodes.push(first);

        cluster.spawn(&[&format!("cluster.peers={}", cluster.address(0))]);
        cluster.spawn(&[]);
        run(&cluster[2], "await_startup");
        run(&cluster[2], &format!("join_cluster {}", cluster.address(0)));
        cluster.nodes[1..].iter_mut().for_each(Broker::await_ready);
        cluster.await_voters(3);
        cluster.await_replicas(1, "orders", 3);

        assert_eq!(numbers(&cluster[2], "plain"), Vec::from_iter(0..10));
        cluster[0].kill();
        assert_eq!(numbers(&cluster[1], "orders"), Vec::from_iter(0..3000));
    });
}

#[test]
fn a_node_with_data_joins_no_cluster_and_a_member_does_not_run_alone() {
    on_a_cluster(|cluster| {
        let mut other = Broker::start(1, &[]);
        other.fill("own", ["kept"]);
        other.stop();
        other.settings =
            [cluster.settings_of(3), vec![format!("cluster.peers={}", cluster.address(0))]]
                .concat();
        other.spawn_again();
        assert!(!other.exit_status().success());
        assert!(other.process.stderr().contains("has data of its own"));
        other.settings.clear();
        other.start_again();
        assert_eq!(other.connect().drain("own"), ["kept"]);

        cluster[2].stop();
        assert_refused(&mut serve(cluster[2].data_dir()), &["belongs to a node of a cluster"]);
    });
}

#[test]
fn a_wiped_node_is_replaced_once_it_is_forgotten() {
    on_a_cluster(|cluster| {
        quorum(cluster, "orders", []);
        cluster[0].connect().publish_confirmed(messages("orders", 0..2000));
        cluster[2].kill();
        cluster[2].wipe();
        cluster[2].spawn_again();
        eventually("it is told why not", || {
            cluster[2].process.stderr().contains("forget_cluster_node n2")
        });

        run(&cluster[0], "forget_cluster_node n2");
        cluster[2].await_ready();
        cluster.await_voters(3);
        assert_eq!(cluster.await_replicas(2, "orders", 3), [0, 1, 2]);
        cluster[0].kill();
        assert_eq!(numbers(&cluster[2], "orders"), Vec::from_iter(0..2000));
    });
}

#[test]
fn a_node_leaves_only_with_force_if_a_queue_would_go_with_it() {
    on_a_cluster(|cluster| {
        quorum(cluster, "orders", []);
        cluster[2].fill("local", ["lost"]);
        assert_refused(&mut ctl(&cluster[0], "forget_cluster_node n2"), &["'local'", "--force"]);
        assert_refused(&mut ctl(&cluster[0], "forget_cluster_node n9"), &["no node named 'n9'"]);

        run(&cluster[0], "forget_cluster_node n2 --force");
        assert!(!cluster[2].exit_status().success());
        assert!(cluster[2].process.stderr().contains("has been removed from its cluster"));
        assert_eq!(cluster.await_replicas(0, "orders", 2), [0, 1]);
        assert!(!cluster[0].connect().has_queue("local"));
        let status = run(&cluster[1], "cluster_status name running voter");
        assert_eq!(status, "name\trunning\tvoter\nn0\ttrue\ttrue\nn1\ttrue\ttrue\n");
    });
}
