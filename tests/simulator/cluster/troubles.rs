//! What can befall a cluster, and what its operator does.

use std::time::Duration;

use leveret::message::Value;
use leveret::store::{Disk, LOG_DIR, SEGMENT_DIR};
use leveret::topology::{ClusterOrder, Command, ReplicaOrder};
use tracing::debug;

use super::machines::name;
use super::{QUEUES, Story, WORK, policy};
use crate::world::{SimDisk, Trouble};

impl Story {
    pub(super) fn make_trouble(&mut self) {
        let (count, machines) = (self.machines.all.len(), &mut self.machines);
        let (index, span) = (self.dice.within(..count), self.dice.pause(Duration::from_secs(8)));
        let what = match self.dice.within(..16) {
            0 | 1 => {
                machines.kill(index, self.dice.one_in(2));
                "crashes"
            }
            2 => {
                (0..count).for_each(|index| machines.kill(index, true));
                "power cuts on all nodes"
            }
            3 => {
                machines.all[index].is_paused = true;
                "pauses"
            }
            4 | 5 => {
                let sides: Vec<_> =
                    (0..count).map(|it| it == index || self.dice.one_in(4)).collect();
                let pairs = (0..count).flat_map(|a| (0..count).map(move |b| (a, b)));
                machines.network.cuts.extend(pairs.filter(|(a, b)| sides[*a] != sides[*b]));
                "partitions"
            }
            6 => {
                let pairs = (0..count).flat_map(|other| [(index, other), (other, index)]);
                machines.network.cuts.extend(pairs.filter(|_| self.dice.one_in(3)));
                "one-way cuts"
            }
            7 => {
                let Some(world) = machines.world(index) else { return };
                if self.dice.one_in(3) {
                    world.foresee(Trouble::DiskFull(true), Duration::ZERO);
                    world.foresee(Trouble::DiskFull(false), span);
                } else {
                    world.foresee(Trouble::DiskStalls(span), Duration::ZERO);
                }
                "stalled disks"
            }
            8..=10 => self.give_an_order(index),
            11 if count < 6 => {
                machines.add();
                "nodes that join"
            }
            _ => return self.lose_a_disk_or_a_node(index),
        };
        debug!(now = self.machines.now.0, what, index, cuts = ?self.machines.network.cuts);
        self.machines.tally.add(what, 1);
    }

    pub(super) fn mend_some(&mut self) {
        if self.dice.one_in(2) {
            self.machines.network.cuts.clear();
        }
        for index in 0..self.machines.all.len() {
            if !self.dice.one_in(3) {
                self.mend(index);
            }
        }
    }

    pub(super) fn mend_all(&mut self) {
        self.machines.network.cuts.clear();
        (0..self.machines.all.len()).for_each(|index| self.mend(index));
    }

    fn mend(&mut self, index: usize) {
        self.machines.all[index].is_paused = false;
        if self.machines.world(index).is_none() && !self.machines.all[index].is_leaving {
            self.machines.start(index);
        }
    }

    /// None of these leaves a queue with fewer than three replicas, in whatever order they land.
    fn give_an_order(&mut self, index: usize) -> &'static str {
        let (queue, node) = (self.dice.pick(&QUEUES), name(index).as_str().into());
        let size = Value::Int(self.dice.within(3..=5) as i64);
        self.machines.command(match self.dice.within(..5) {
            0 => Command::Cluster(ClusterOrder::Rebalance),
            1 => Command::Cluster(ClusterOrder::Drain { node, is_drained: !self.dice.one_in(3) }),
            2 => Command::Cluster(ClusterOrder::Replicas {
                vhost: "/".into(),
                queue: queue.into(),
                order: ReplicaOrder::Add(node),
            }),
            _ if queue == WORK[2] => Command::Cluster(ClusterOrder::Rebalance),
            _ => policy(queue, queue, [("target-group-size", size)]),
        });
        "orders"
    }

    /// A cluster outlives one such loss at a time, so the last must have been made good.
    fn lose_a_disk_or_a_node(&mut self, index: usize) {
        if self.has_damage
            || self.machines.all[index].is_paused
            || self.machines.check_health(false).is_err()
        {
            return;
        }
        let staying = self.machines.all.iter().filter(|it| !it.is_leaving).count();
        let forget = Command::Cluster(ClusterOrder::Forget {
            node: name(index).as_str().into(),
            force: false,
        });
        let what = match self.dice.within(..3) {
            _ if self.machines.all[index].is_leaving => return,
            0 => return self.damage(index),
            1 if staying > 3 => {
                self.machines.all[index].is_leaving = true;
                "nodes that leave"
            }
            _ => {
                self.machines.kill(index, true);
                self.machines.all[index].disk = SimDisk::default();
                "wiped nodes"
            }
        };
        self.mend_all();
        let is_forgotten = |story: &Self, old| {
            let mut topologies =
                story.machines.running().into_iter().filter_map(|it| story.machines.topology(it));
            topologies.any(|it| it.is_clustered() && !it.members.contains_key(&old))
        };
        let others =
            self.machines.running().into_iter().filter_map(|it| self.machines.topology(it));
        let old =
            others.flat_map(|it| it.node_named(&name(index))).next().expect("it was a member");
        // Once only, since a second would forget its successor.
        self.machines.command(forget);
        self.machines.tally.add(what, 1);
        for _ in 0..600 {
            if is_forgotten(self, old) {
                return;
            }
            self.machines.run_for(Duration::from_millis(100));
        }
        panic!("n{index} is never forgotten");
    }

    /// Only after a clean stop, since damage to a log's last write passes for a torn one.
    fn damage(&mut self, index: usize) {
        let Some(world) = self.machines.world(index).filter(|world| !world.has_old_logs()) else {
            return;
        };
        world.stop();
        self.machines.kill(index, false);
        let disk = &self.machines.all[index].disk;
        let paths = [disk.paths(LOG_DIR), disk.paths(SEGMENT_DIR)].concat();
        for _ in 0..self.dice.scale(8) {
            let path = &paths[self.dice.within(..paths.len())];
            let bytes = disk.map(path).expect("it is listed");
            let used: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at] != 0).collect();
            if !used.is_empty() {
                debug!(index, path, "is damaged");
                disk.flip(path, self.dice.pick(&used), self.dice.within(1..256) as u8);
            }
        }
        self.has_damage = true;
        self.machines.tally.add("damaged disks", 1);
    }
}
