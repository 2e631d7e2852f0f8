//! Three real nodes. The simulator has the rare orders of events, and `make chaos` the networks.

mod failover;
mod forming;
mod one_broker;
mod replicas;

use crate::features::kit::*;

fn on_a_cluster(story: impl FnOnce(&mut Cluster)) {
    only_leveret(|| story(&mut Cluster::start(3, &[])));
}

/// Declares a quorum queue, and returns its leader.
fn quorum<'a>(
    cluster: &Cluster,
    name: &str,
    with: impl IntoIterator<Item = Argument<'a>>,
) -> usize {
    cluster[0].connect().call(typed_queue("quorum", name, with));
    cluster.await_replicas(0, name, 3);
    cluster.leader(0, name)
}

fn messages(queue: &str, numbers: std::ops::Range<u64>) -> impl Iterator<Item = Message> {
    numbers.map(move |number| to_queue(queue, numbered_body(number, 200)).persistent())
}

/// Takes all that the queue has.
fn numbers(node: &Endpoint, queue: &str) -> Vec<u64> {
    node.connect().consume_all(queue, |delivery| number_of(&delivery.body))
}

fn ctl(node: &Broker, line: &str) -> std::process::Command {
    let mut command = leveret();
    command.arg("ctl").args(line.split(' ')).arg("--data-dir").arg(node.data_dir());
    command
}

#[track_caller]
fn run(node: &Broker, line: &str) -> String {
    let output = ctl(node, line).output().unwrap();
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
