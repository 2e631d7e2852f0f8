//! Queues in a cluster, which open on whichever node leads them, and close when it stops.

use std::sync::Arc;

use super::{Host, Queue};
use crate::base::{QueueId, QueueRef, Time};
use crate::mail::{Accepted, Post};
use crate::store::{LaneKey, Line};
use crate::topology::QueueSpec;

/// One spell of a queue's being open.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tenure {
    /// Its deliveries and its dead letters carry this.
    pub number: u32,
    /// What its lanes go by, if they are a replica's.
    pub replica: Option<QueueId>,
}

/// A replicated queue works on drafts, and runs as a transient one does: nothing in it waits for
/// this node's log. The cluster holds back all that it says until its group has committed.
pub(super) fn reference(spec: &QueueSpec, tenure: Tenure) -> QueueRef {
    let reference = QueueRef { session: tenure.number, ..spec.reference() };
    match tenure.replica {
        Some(_) => QueueRef { durable: false, keeps_all: false, ..reference },
        None => reference,
    }
}

impl Host {
    /// Opens a queue as after a restart, or has an open one go on under another tenure.
    pub fn open(&mut self, spec: &Arc<QueueSpec>, tenure: Tenure) {
        let site = &mut self.site;
        if let Some(queue) = self.queues.get_mut(&spec.id) {
            queue.tenure = tenure;
            return queue.reconfigure(spec, site);
        }
        let lanes = tenure.replica.into_iter().flat_map(|id| site.store.lanes_of(id));
        let lanes = lanes.filter_map(|(line, key)| match line {
            Line::Priority(index) => Some((index, key)),
            Line::Outbox => None,
        });
        let mut queue = Queue::new(spec.clone(), tenure, lanes.collect(), site);
        queue.backlog.open(&mut site.store);
        queue.backlog.bytes = tenure.replica.map_or(0, |id| site.store.body_bytes(id));
        self.queues.insert(spec.id, Box::new(queue));
    }

    /// Drops a queue without a word to anyone. Returns its lanes, which are still in the store.
    pub fn close(&mut self, id: QueueId) -> Vec<LaneKey> {
        let lanes = self.lanes(id);
        if let Some(mut queue) = self.queues.swap_remove(&id) {
            self.site.timers.set(id, &mut queue.armed, Time::NEVER);
        }
        lanes
    }

    pub fn is_open(&self, id: QueueId) -> bool {
        self.queues.contains_key(&id)
    }

    /// Whether it is open, and not on its way out.
    pub fn is_live(&self, id: QueueId) -> bool {
        self.queues.get(&id).is_some_and(|queue| queue.is_live())
    }

    /// Least urgent first.
    pub fn lanes(&self, id: QueueId) -> Vec<LaneKey> {
        let lanes = self.queues.get(&id).into_iter().flat_map(|queue| queue.backlog.lanes());
        let mut lanes: Vec<_> = lanes.map(|(_, lane)| lane).collect();
        lanes.reverse();
        lanes
    }

    /// The bodies of the messages that would be ready if the queue were opened again now.
    pub fn body_bytes(&self, id: QueueId) -> u64 {
        self.queues.get(&id).map_or(0, |queue| queue.backlog.bytes + queue.unacked.bytes)
    }

    /// Those that are about to act.
    pub fn stirred(&self) -> &[QueueId] {
        &self.site.stirred
    }

    /// The disk has read what the queue may have been waiting for.
    pub fn wake(&mut self, id: QueueId) {
        self.site.runnable.insert(id);
    }

    /// Sends a receipt in the order of the others, once all that has happened is in this node's log.
    pub fn acknowledge(&mut self, accepted: Accepted, needs_sync: bool, post: &mut Post) {
        let site = &mut self.site;
        site.receipts.accept(accepted, needs_sync.then(|| site.store.hurry()), false);
        self.release(post);
    }
}
