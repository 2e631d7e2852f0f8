//! What a connection's channels share: its output, its user and its credit in both directions.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;

use super::rights::Rights;
use super::watch::ACK_CHECKS;
use super::{Context, Ends, Output, Profile, Security};
use crate::base::{ChannelId, ConnectionId, Name, Refusal, ShardId, Time};
use crate::mail::{Post, Request};
use crate::queue::DELIVERY_WINDOW;
use crate::topology::{Command, Order, Topology, VhostKey};

#[derive(Debug)]
pub struct Peer {
    pub id: ConnectionId,
    pub output: Output,
    pub profile: Arc<Profile>,
    pub vhost: VhostKey,
    pub rights: Rights,
    pub client: Client,
    /// The weight of the publishes that queues have yet to accept.
    pub in_flight: usize,
    /// The size of the messages that its channels have begun and not finished.
    pub assembling: usize,
    /// For each shard that it has consumed from, the delivery credit to give back.
    owed: SmallVec<[(ShardId, usize); 1]>,
    /// The weight of the deliveries since the output was last empty.
    delivering: usize,
    /// Counts the checks for overdue acks, and stands still while the socket is not read.
    pub ack_clock: u32,
    /// The time between those checks. It only shrinks, so no delivery seems older than it is.
    pub ack_step: Duration,
    pub(super) ack_check_due: Time,
    pub has_unacked: bool,
    pub has_exclusive_queues: bool,
    /// The channel that has just acted is closed, and its number is free.
    pub channel_ended: bool,
    /// Where acks may be waiting for a sync.
    pub acked_on: Shards,
}

/// What a client said of itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Client {
    pub hears_cancel: bool,
    pub hears_blocked: bool,
    pub hears_refused_login: bool,
    /// py-amqp, which Celery uses, counts on a new prefetch reaching its running consumers.
    pub changes_running_prefetch: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Shards(SmallVec<[ShardId; 4]>);

/// Any publisher may have this much in flight, whatever the others have.
const PUBLISH_WINDOW_MIN: usize = 64 << 10;
const PUBLISH_WINDOW: usize = 4 << 20;
const SHARD_PUBLISH_WINDOW: usize = 64 << 20;
/// Past this much unwritten output that is not deliveries, a client's requests wait.
const REPLIES_MAX: usize = 4 << 20;

impl Peer {
    pub fn new(id: ConnectionId, ends: Ends, cx: &Context) -> Self {
        Self {
            id,
            output: Output::new(cx.config.limits.frame_size),
            profile: Arc::new(Profile { ends, connected_at: cx.now, ..Profile::default() }),
            vhost: VhostKey::default(),
            rights: Rights::default(),
            client: Client::default(),
            in_flight: 0,
            assembling: 0,
            owed: SmallVec::new(),
            delivering: 0,
            ack_clock: 0,
            ack_step: cx.config.limits.unacked_time / ACK_CHECKS,
            ack_check_due: Time::NEVER,
            has_unacked: false,
            has_exclusive_queues: false,
            channel_ended: false,
            acked_on: Shards::default(),
        }
    }

    pub fn secure(&mut self, security: Security) {
        Arc::make_mut(&mut self.profile).security = Some(Box::new(security));
    }

    /// Forgets what it had found its user to be allowed.
    pub fn review(&mut self, topology: &Topology) {
        let user = topology.accounts.get(&self.profile.user).map(|account| &*account.user);
        self.rights = Rights::new(&self.profile.user, user, &topology[self.vhost]);
    }

    /// Its user, and whether that one may publish in another's name.
    #[inline]
    pub fn sender(&self) -> (&Name, bool) {
        (&self.profile.user, self.rights.may_impersonate)
    }

    /// Sends an order to the topology's writer, if the user may give it.
    pub fn order(&self, from: ChannelId, order: Order, cx: &mut Context) -> Result<(), Refusal> {
        cx.topology[self.vhost].permit_order(&self.profile.user, &order)?;
        cx.post.command(Some(from), Command::In(self.profile.vhost.clone(), order));
        Ok(())
    }

    /// The address of the connection itself.
    pub fn channel_zero(&self) -> ChannelId {
        ChannelId { connection: self.id, number: 0, serial: 0 }
    }

    /// A publisher that must wait has something in flight, so its own credit wakes it.
    #[inline]
    pub fn may_publish(&self, cx: &Context) -> bool {
        self.in_flight < PUBLISH_WINDOW_MIN
            || (self.in_flight < PUBLISH_WINDOW && cx.in_flight < SHARD_PUBLISH_WINDOW)
    }

    #[inline]
    pub fn is_choked(&self) -> bool {
        self.output.len() > REPLIES_MAX + self.delivering
    }

    /// Notes a delivery from a shard. With a weight of 0, only that there may be some.
    #[inline]
    pub fn owe(&mut self, shard: ShardId, weight: usize) {
        self.delivering += weight;
        match self.owed.iter_mut().find(|(known, _)| *known == shard) {
            Some((_, owed)) => *owed += weight,
            None => self.owed.push((shard, weight)),
        }
    }

    /// A consumer earns credit only by reading.
    pub fn repay(&mut self, post: &mut Post) {
        if !self.output.is_empty() {
            return;
        }
        self.delivering = 0;
        for (shard, owed) in self.owed.iter_mut().filter(|(_, owed)| *owed >= DELIVERY_WINDOW / 8) {
            let weight = std::mem::take(owed);
            post.requests.push(*shard, Request::Credit { connection: self.id, weight });
        }
    }

    /// Gives up its credit and its exclusive queues, and returns how many answers `from` will get.
    pub fn leave(&mut self, from: Option<ChannelId>, post: &mut Post) -> usize {
        for (shard, _) in self.owed.drain(..) {
            post.requests.push(shard, Request::Disconnected(self.id));
        }
        (self.ack_check_due, self.has_unacked) = (Time::NEVER, false);
        let has_queues = std::mem::take(&mut self.has_exclusive_queues);
        if has_queues {
            post.command(from, Command::Disconnect(self.id));
        }
        has_queues.into()
    }
}

impl Shards {
    pub fn insert(&mut self, shard: ShardId) {
        if !self.0.contains(&shard) {
            self.0.push(shard);
        }
    }

    /// Asks each to sync, and returns how many answers will come.
    pub fn sync(&self, from: ChannelId, post: &mut Post) -> usize {
        self.0.iter().for_each(|shard| post.requests.push(*shard, Request::Barrier(from)));
        self.0.len()
    }
}
