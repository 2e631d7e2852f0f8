//! What an operator may see and do on a shard, between its turns.

use super::Shard;
use crate::base::{ChannelId, ConnectionId, Time};
use crate::cluster::{Cluster, GroupCounts};
use crate::front::{Churn, ClientCounts, Connection, Profile, Shortage};
use crate::mail::Post;
use crate::queue::{Host, QueueCounts};
use crate::store::StoreCounts;
use crate::topology::Topology;

/// A shard's running totals.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub clients: ClientCounts,
    pub queue_churn: Churn,
    pub queues: QueueCounts,
    pub store: StoreCounts,
    pub groups: GroupCounts,
    pub letters_sent: u64,
    pub shortage: Option<Shortage>,
}

impl Shard {
    pub fn visit(&mut self, now: Time, act: impl FnOnce(&mut Self)) {
        self.cx.now = now;
        act(self);
    }

    pub fn counts(&self) -> Counts {
        Counts {
            clients: self.cx.counts,
            queue_churn: self.queue_churn,
            queues: self.host.counts(),
            store: self.host.store().counts(),
            groups: self.cluster.as_ref().map(|cluster| cluster.counts()).unwrap_or_default(),
            letters_sent: self.cx.post.letters_sent,
            shortage: self.cx.shortage,
        }
    }

    pub fn queues(&self) -> &Host {
        &self.host
    }

    pub fn cluster(&self) -> Option<&Cluster> {
        self.cluster.as_deref()
    }

    pub fn topology(&self) -> &Topology {
        &self.cx.topology
    }

    /// Each slot from this one on, so that a caller can go through them a few at a time.
    pub fn slots(&self, from: usize) -> impl Iterator<Item = Option<&dyn Connection>> {
        self.connections.slots(from)
    }

    /// Gives the address that mail is sent from, if its answer is to come back under this ticket.
    pub fn operator_post(&mut self, ticket: u32) -> (ChannelId, &mut Post) {
        (ChannelId::operator(self.cx.post.home, ticket), &mut self.cx.post)
    }

    pub fn close_connection(&mut self, id: ConnectionId, reason: &str) {
        if self.connections.has(id) {
            self.connections.update(id.slot as usize, |it| it.force_close(reason, &mut self.cx));
        }
    }

    pub(super) fn close_those(&mut self, is_chosen: impl Fn(&Profile) -> bool, reason: &str) {
        let chosen = self.connections.ids(|it| it.profile().is_some_and(&is_chosen));
        chosen.into_iter().for_each(|id| self.close_connection(id, reason));
    }
}
