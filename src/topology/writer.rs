//! The one place where topology commands are checked and ordered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::placement::Loads;
use super::{Change, Command, Edit, Outcome, Policy, Topology, Vhost, VhostKey, sharding};
use crate::base::{ConnectionId, Name, NodeId, QueueId, Refusal, ShardId};

/// Its model runs ahead of the shards', which see a change only once it is durable.
#[derive(Debug)]
pub struct Writer {
    pub(super) topology: Topology,
    queues_on_shard: Vec<usize>,
    pub(super) loads: Loads,
    /// In a cluster, the node that the present command comes from.
    pub(super) origin: NodeId,
    /// Each connection's exclusive queues, by vhost and name.
    exclusive: BTreeMap<ConnectionId, BTreeSet<(Name, Name)>>,
    next_id: QueueId,
    /// What the current command has changed: each change, whether to store it, and its undoing.
    made: Vec<(Change, bool, Change)>,
    /// By vhost, the policies that it has set or removed. They are applied once, at its end.
    pub(super) policies_changed: BTreeMap<Name, Vec<Arc<Policy>>>,
}

#[derive(Debug)]
pub struct Executed {
    pub outcome: Result<Outcome, Refusal>,
    /// Each with whether it must be stored.
    pub changes: Vec<(Change, bool)>,
}

/// The writer, at work in one vhost.
pub(super) struct Scope<'a> {
    pub writer: &'a mut Writer,
    key: VhostKey,
}

impl Writer {
    pub fn new(definitions: &[Change], shards: usize, epoch: u32) -> Self {
        let mut writer = Self {
            topology: Topology::default(),
            queues_on_shard: vec![0; shards],
            loads: Loads::default(),
            origin: NodeId::default(),
            exclusive: BTreeMap::new(),
            next_id: QueueId::first_of_epoch(epoch),
            made: Vec::new(),
            policies_changed: BTreeMap::new(),
        };
        definitions.iter().for_each(|change| drop(writer.apply(change)));
        writer
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Every node's writer runs each entry of a cluster's log, and must make the same of it.
    pub fn begin_entry(&mut self, index: u64, origin: NodeId) {
        (self.next_id, self.origin) = (QueueId::first_of_entry(index), origin);
    }

    /// A command that is refused changes nothing.
    pub fn execute(&mut self, command: Command) -> Executed {
        let outcome = self.run(command);
        self.conclude(outcome)
    }

    pub(super) fn conclude(&mut self, outcome: Result<Outcome, Refusal>) -> Executed {
        for (vhost, changed) in std::mem::take(&mut self.policies_changed) {
            self.within(&vhost).iter_mut().for_each(|scope| scope.apply_policies(&changed));
        }
        let mut made = std::mem::take(&mut self.made);
        if outcome.is_err() {
            made.drain(..).rev().for_each(|(.., undoing)| drop(self.apply(&undoing)));
        }
        Executed { outcome, changes: made.into_iter().map(|(it, store, _)| (it, store)).collect() }
    }

    pub(super) fn within(&mut self, vhost: &str) -> Result<Scope<'_>, Refusal> {
        Ok(Scope { key: self.topology.vhost_key(vhost)?, writer: self })
    }

    /// Says whether the name had a value before.
    pub(super) fn change(&mut self, change: Change, must_be_stored: bool) -> bool {
        let undoing = self.apply(&change);
        let existed = undoing.is_put();
        self.made.push((change, must_be_stored, undoing));
        existed
    }

    pub(super) fn home_for(&self, queue: &str) -> ShardId {
        sharding::home(queue, self.queues_on_shard.len()).unwrap_or_else(|| self.emptiest_shard())
    }

    pub(super) fn emptiest_shard(&self) -> ShardId {
        let loads = (0..).map(ShardId).zip(&self.queues_on_shard);
        loads.min_by_key(|(_, queues)| **queues).map(|(shard, _)| shard).unwrap_or_default()
    }

    pub(super) fn shards(&self) -> usize {
        self.queues_on_shard.len()
    }

    pub(super) fn new_id(&mut self) -> QueueId {
        self.next_id.0 += 1;
        self.next_id
    }

    fn run(&mut self, command: Command) -> Result<Outcome, Refusal> {
        match command {
            Command::In(vhost, order) => return self.within(&vhost)?.carry_out(order),
            Command::Set(change) => return self.set(change),
            Command::Cluster(order) => self.run_for_cluster(order)?,
            Command::Disconnect(connection) => {
                for (vhost, name) in self.exclusive.remove(&connection).unwrap_or_default() {
                    self.within(&vhost)?.remove_queue(&name);
                }
            }
            Command::Batch(commands) => {
                for (index, command) in commands.into_iter().enumerate() {
                    self.run(command).map_err(|it| Refusal::InBatch(index, Box::new(it)))?;
                }
            }
        }
        Ok(Outcome::Done { existed: true })
    }

    /// Returns the change's undoing.
    fn apply(&mut self, change: &Change) -> Change {
        let undoing = self.topology.apply(change);
        if let Some(old) = undoing.queue() {
            self.queues_on_shard[old.shard.index()] -= 1;
            self.loads.count(old, -1);
            if let Some(own) = old.owner.and_then(|owner| self.exclusive.get_mut(&owner)) {
                own.remove(&(old.vhost.clone(), old.name.clone()));
            }
        }
        if let Some(new) = change.queue() {
            self.queues_on_shard[new.shard.index()] += 1;
            self.loads.count(new, 1);
            if let Some(owner) = new.owner {
                let own = self.exclusive.entry(owner).or_default();
                own.insert((new.vhost.clone(), new.name.clone()));
            }
        }
        undoing
    }
}

impl Scope<'_> {
    pub fn vhost(&self) -> &Vhost {
        &self.writer.topology[self.key]
    }

    /// Says whether the name had a value before.
    pub fn edit(&mut self, edit: Edit) -> bool {
        let must_be_stored = self.writer.topology.is_clustered() || self.vhost().is_durable(&edit);
        self.writer.change(Change::In(self.vhost().name.clone(), edit), must_be_stored)
    }

    /// For an edit that follows from another, and so need not be stored.
    pub fn imply(&mut self, edit: Edit) {
        self.writer.change(Change::In(self.vhost().name.clone(), edit), false);
    }
}
