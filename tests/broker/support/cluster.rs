//! Several Leverets in one cluster.

use std::ops::{Index, IndexMut};

use super::{Broker, Value, eventually};

pub const SECRET: &str = "cluster.secret=for the tests and nothing else";

pub struct Cluster {
    pub nodes: Vec<Broker>,
    /// Each node has a loopback address of its own, so that its port is known before it starts.
    network: String,
}

impl Cluster {
    /// The nodes are named `n0`, `n1` and so on, and have different numbers of shards.
    pub fn start(size: usize, settings: &[&str]) -> Self {
        let mut cluster = Self::empty();
        let peers: Vec<_> = (0..size).map(|node| cluster.address(node)).collect();
        let peers = format!("cluster.peers={}", peers.join(","));
        (0..size).for_each(|_| cluster.spawn(&[settings, &[&peers]].concat()));
        cluster.nodes.iter_mut().for_each(Broker::await_ready);
        cluster.await_voters(size);
        cluster
    }

    pub fn empty() -> Self {
        let network = format!("127.{}.{}", fastrand::u8(1..), fastrand::u8(..));
        Self { nodes: Vec::new(), network }
    }

    pub fn address(&self, node: usize) -> String {
        format!("{}.{}:25672", self.network, node + 1)
    }

    pub fn settings_of(&self, node: usize) -> Vec<String> {
        let listen = format!("cluster.listen={}", self.address(node));
        vec![format!("cluster.node=n{node}"), listen, SECRET.into()]
    }

    /// Starts one more node, and does not wait for it.
    pub fn spawn(&mut self, settings: &[&str]) {
        let (node, own) = (self.nodes.len(), self.settings_of(self.nodes.len()));
        let own: Vec<_> = own.iter().map(String::as_str).collect();
        self.nodes.push(Broker::spawn([2, 1, 3][node % 3], &[&own, settings].concat()));
    }

    pub fn await_voters(&self, count: usize) {
        let api = self.nodes[0].api();
        eventually("every node votes", || {
            api.read("cluster")["voters"].as_array().is_some_and(|voters| voters.len() == count)
        });
    }

    /// Waits until all of a queue's replicas are voters that keep up, and returns them.
    pub fn await_replicas(&self, asked: usize, queue: &str, count: usize) -> Vec<usize> {
        let (api, mut found) = (self[asked].api(), Value::Null);
        eventually("the queue has its replicas", || {
            found = api.read(&format!("queues/VHOST/{queue}"));
            found["members"].as_array().is_some_and(|all| all.len() == count)
                && found["members"] == found["online"]
        });
        found["members"].as_array().unwrap().iter().map(number_of_node).collect()
    }

    /// As the node `asked` sees it, once there is one.
    pub fn leader(&self, asked: usize, queue: &str) -> usize {
        let (api, mut leader) = (self[asked].api(), Value::Null);
        eventually("the queue has a leader", || {
            leader = api.read(&format!("queues/VHOST/{queue}"))["leader"].take();
            leader.is_string()
        });
        number_of_node(&leader)
    }
}

fn number_of_node(name: &Value) -> usize {
    name.as_str().and_then(|name| name.strip_prefix('n')?.parse().ok()).expect("a node's name")
}

impl Index<usize> for Cluster {
    type Output = Broker;

    /// Counts round, so that `leader + 1` is another node.
    fn index(&self, node: usize) -> &Broker {
        &self.nodes[node % self.nodes.len()]
    }
}

impl IndexMut<usize> for Cluster {
    fn index_mut(&mut self, node: usize) -> &mut Broker {
        let count = self.nodes.len();
        &mut self.nodes[node % count]
    }
}
