//! A shard's part in a cluster.
//!
//! Channels send their mail as on one node, to the shard that has the queue. There a **proxy**
//! takes it to the queue's **desk**, on whichever node serves the queue, and the desk to the queue
//! itself. A replicated queue has a Raft **group**, and so has the topology: its **council**.
//! `docs/architecture.md` is the guide.

mod council;
mod desk;
mod group;
mod mail;
mod moves;
mod net;
mod outpost;
mod proxy;
mod raft_log;
mod replica;
mod wire;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use slab::Slab;

use crate::base::{ChannelId, HashMap, IndexMap, IndexSet, NodeId, QueueId, ShardId, Time, Timers};
use crate::mail::Post;
use crate::queue::Host;
use crate::store::{Journal, Lane, LaneId, Mark};
use crate::topology::{
    Change, ClusterOrder, Command, QueueSpec, ReplicaId, ReplicaOrder, Topology,
};
use moves::Underway;
use net::Net;
use outpost::Outpost;
use proxy::{Joins, Outlets};
use wire::{Call, Frame, Reply};

pub use council::{Council, Founding, Registry};
pub use group::{GroupCounts, GroupReport};
pub use net::{Packet, PeerEvent};
pub use wire::PROTOCOL_VERSION;

#[derive(Debug)]
pub struct Cluster {
    site: Site,
    outposts: IndexMap<QueueId, Outpost>,
    /// On the writer's shard.
    council: Option<Box<Council>>,
    council_due: Time,
    /// This node's replica of the topology.
    identity: ReplicaId,
    events: VecDeque<PeerEvent>,
    /// Those whose specs have changed, and those whose queues have been deleted.
    changed: IndexSet<QueueId>,
    removed: Vec<Outpost>,
    stirred: IndexSet<QueueId>,
    /// Leaders that have something to propose when the turn ends.
    proposing: IndexSet<QueueId>,
    timers: Timers<QueueId>,
    /// Where acks may not be durable yet.
    acked: IndexSet<QueueId>,
}

/// What the outposts of a shard share.
#[derive(Debug)]
struct Site {
    net: Net,
    /// What the shard's open queues say, which only their desks hear.
    inner: Post,
    /// The queue of each session at a desk, by its slot.
    sessions: HashMap<u32, QueueId>,
    /// Of every queue in the topology.
    shards_of: HashMap<QueueId, ShardId>,
    /// What each queue's lanes go by, if not its id.
    owners: HashMap<QueueId, QueueId>,
    awaited: Slab<Awaited>,
    joins: Joins,
    outlets: Outlets,
    syncing: BTreeSet<(Mark, QueueId)>,
    /// Federated queues that have opened, closed or been asked something. Their links must look.
    federated: Vec<Arc<QueueSpec>>,
    /// The topology has this node as it now is. Until then its replicas stay still.
    is_admitted: bool,
    is_stopping: bool,
    /// Tells this run's numbers from those of the last.
    era: u32,
    last_number: u32,
    random: fastrand::Rng,
    counts: GroupCounts,
}

/// Why a shard's cluster is waiting for an answer.
#[derive(Debug)]
enum Awaited {
    Move(Box<Underway>),
    Landing {
        queue: QueueId,
        tenure: u32,
        target: QueueId,
    },
    /// With how many answers are to come.
    Barrier(ChannelId, usize),
}

/// The rest of the shard.
#[derive(Debug)]
pub struct Surroundings<'a, R> {
    pub now: Time,
    pub host: &'a mut Host,
    pub post: &'a mut Post,
    pub topology: &'a Topology,
    /// On the writer's shard.
    pub registry: Option<&'a mut R>,
}

/// A shard, as its outposts see it.
struct Cx<'a> {
    now: Time,
    site: &'a mut Site,
    host: &'a mut Host,
    post: &'a mut Post,
    topology: &'a Topology,
}

/// For all the entries that a shard's leaders keep for replicas that lag.
const BYTES_KEPT: usize = 64 << 20;

impl Cluster {
    pub fn new(
        identity: ReplicaId,
        (shard, shards): (ShardId, usize),
        council: Option<Council>,
        seed: u64,
    ) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (sessions, shards_of, owners, awaited, joins, outlets, syncing, counts) =
            Default::default();
        let site = Site {
            net: Net::new(identity.node()),
            inner: Post::new(shard, shards),
            federated: Vec::new(),
            is_admitted: false,
            is_stopping: false,
            era: random.u32(..),
            last_number: random.u32(..),
            sessions,
            shards_of,
            owners,
            awaited,
            joins,
            outlets,
            syncing,
            random,
            counts,
        };
        let (outposts, events, changed, removed, stirred, proposing, timers, acked) =
            Default::default();
        let (council, council_due) = (council.map(Box::new), Time(0));
        Self {
            site,
            outposts,
            council,
            council_due,
            identity,
            events,
            changed,
            removed,
            stirred,
            proposing,
            timers,
            acked,
        }
    }

    /// Takes in a queue that was there at the start, with the lanes of its replicas. Says whether
    /// the host is to open it on those that are left.
    pub fn recover(
        &mut self,
        queue: &Arc<QueueSpec>,
        lanes: &mut BTreeMap<LaneId, Lane>,
        journals: &mut BTreeMap<QueueId, Journal>,
        is_damaged: bool,
        host: &mut Host,
    ) -> bool {
        self.site.shards_of.insert(queue.id, queue.shard);
        if queue.shard != self.site.inner.home {
            return false;
        }
        let mut outpost = Outpost::new(queue.clone());
        let opens =
            outpost.recover(self.site.net.me, lanes, journals, is_damaged, host.store_mut());
        self.outposts.insert(queue.id, outpost);
        self.changed.insert(queue.id);
        opens
    }

    /// Where the shard's host is to post.
    pub fn inner_post(&mut self) -> &mut Post {
        &mut self.site.inner
    }

    pub fn receive(&mut self, event: PeerEvent) {
        self.events.push_back(event);
    }

    /// Notes a change to the topology, given with its undoing. `advance` acts on it.
    pub fn learn(&mut self, change: &Change, undoing: &Change) {
        let home = self.site.inner.home;
        if let Change::Member(node, _) = change {
            self.stirred.extend(self.outposts.keys());
            self.changed.extend(self.outposts.keys().filter(|_| *node == self.site.net.me));
        }
        if let Some(old) =
            undoing.queue().filter(|old| change.queue().is_none_or(|new| new.id != old.id))
        {
            self.site.shards_of.remove(&old.id);
            self.removed.extend(self.outposts.swap_remove(&old.id));
        }
        if let Some(new) = change.queue() {
            self.site.shards_of.insert(new.id, new.shard);
            if new.shard == home {
                self.outposts.entry(new.id).or_insert_with(|| Outpost::new(new.clone())).queue =
                    new.clone();
                self.changed.insert(new.id);
            }
        }
    }

    /// Acts on all that has come, and lets the shard's queues act.
    pub fn advance(&mut self, around: &mut Surroundings<'_, impl Registry>) {
        self.reconcile(around);
        while let Some(event) = self.events.pop_front() {
            self.handle(event, around);
        }
        let (store, site) = (around.host.store(), &mut self.site);
        while let Some(&(_, id)) = site.syncing.first().filter(|(mark, _)| store.is_synced(*mark)) {
            site.syncing.pop_first();
            self.stirred.insert(id);
        }
        while let Some(id) = self.timers.due(around.now) {
            self.timers.set(id, &mut self.outposts[&id].armed, Time::NEVER);
            self.stirred.insert(id);
        }
        self.work(false, around);
    }

    pub fn begin_turn(&mut self, host: &mut Host, now: Time) {
        for stored_as in host.store_mut().take_woken().collect::<Vec<_>>() {
            let id = self.site.owners.get(&stored_as).copied().unwrap_or(stored_as);
            host.wake(id);
            self.stirred.insert(id);
        }
        host.begin_turn(now, &mut self.site.inner);
    }

    /// Proposes what the turn has done. Before the store is flushed.
    pub fn end_turn(&mut self, around: &mut Surroundings<'_, impl Registry>) {
        self.stirred.append(&mut self.proposing);
        self.work(true, around);
        if let (Some(council), Some(registry)) = (&mut self.council, &mut around.registry) {
            self.council_due =
                council.attend(*registry, &mut self.site.net, around.post, around.now);
            self.site.counts += council.take_counts();
        }
    }

    /// Returns why the node cannot go on, if it cannot.
    pub fn pack(&mut self, packets: &mut Vec<Packet>) -> Option<String> {
        self.site.net.pack(packets);
        self.council.as_mut()?.take_verdict()
    }

    pub fn deadline(&self, host: &Host, topology: &Topology) -> Time {
        let council = self.council.as_ref().map_or(Time::NEVER, |_| self.council_due);
        if !topology.is_clustered() {
            return council.min(host.store().deadline());
        }
        let has_mail = !self.site.inner.is_empty() || !self.site.net.own.is_empty();
        let is_idle = !has_mail && self.stirred.is_empty() && self.proposing.is_empty();
        match is_idle && self.changed.is_empty() && self.removed.is_empty() {
            true => self.timers.next().min(council).min(host.deadline()),
            false => Time(0),
        }
    }

    /// For a clean stop, once the shard's clients have gone: the other nodes take over.
    pub fn stop<R>(&mut self, around: &mut Surroundings<'_, R>) {
        (self.site.is_stopping, self.council) = (true, None);
        let cx = &mut around.cx(&mut self.site);
        self.outposts.values_mut().for_each(|outpost| outpost.stop(cx));
    }

    pub fn take_federated(&mut self) -> impl Iterator<Item = Arc<QueueSpec>> {
        self.site.federated.drain(..)
    }

    pub fn counts(&self) -> GroupCounts {
        self.site.counts
    }

    pub fn reaches(&self, node: NodeId) -> bool {
        self.site.net.reaches(node)
    }

    /// `None` is the topology's.
    pub fn report(&self, queue: Option<QueueId>) -> Option<GroupReport> {
        match queue {
            Some(id) => Some(self.outposts.get(&id)?.replica.as_ref()?.group.report()),
            None => self.council.as_ref()?.report(),
        }
    }

    fn reconcile<R>(&mut self, around: &mut Surroundings<'_, R>) {
        let known = around.topology.members.get(&self.site.net.me);
        let site = &mut self.site;
        site.is_admitted = known.is_some_and(|it| it.replica == self.identity) && !site.is_stopping;
        for mut outpost in self.removed.drain(..) {
            self.timers.set(outpost.queue.id, &mut outpost.armed, Time::NEVER);
            outpost.stored.iter().for_each(|id| _ = site.owners.remove(id));
            outpost.remove(&mut around.cx(site));
        }
        for id in self.changed.drain(..) {
            let Some(outpost) = self.outposts.get_mut(&id) else { continue };
            outpost.stored.iter().for_each(|id| _ = site.owners.remove(id));
            outpost.reconcile(&mut around.cx(site));
            site.owners.extend(outpost.stored.iter().map(|stored_as| (*stored_as, id)));
            self.stirred.insert(id);
        }
    }

    fn handle(&mut self, event: PeerEvent, around: &mut Surroundings<'_, impl Registry>) {
        let node = match event {
            PeerEvent::Packet(from, bytes) => {
                return net::frames(from, &bytes).for_each(|it| self.hear(from, it, around));
            }
            PeerEvent::FoundSelf => {
                if let (Some(council), Some(registry)) = (&mut self.council, &mut around.registry) {
                    council.found_self(&mut self.site.net, *registry);
                }
                return;
            }
            PeerEvent::Up(node, link) => {
                self.site.net.link(node, link);
                node
            }
            PeerEvent::Down(node) => {
                self.site.net.unlink(node);
                node
            }
        };
        if let (Some(council), Some(registry)) = (&mut self.council, &mut around.registry) {
            council.link_changed(node, &mut self.site.net, *registry, around.now);
        }
        // What a queue has said to a session must be in its books before they are closed.
        self.read_inner_mail(around);
        let cx = &mut around.cx(&mut self.site);
        self.outposts.values_mut().for_each(|outpost| outpost.link_changed(node, cx));
        self.stirred.extend(self.outposts.keys());
    }

    fn hear(&mut self, from: NodeId, frame: Frame, around: &mut Surroundings<'_, impl Registry>) {
        let id = match (frame, &mut self.council, &mut around.registry) {
            (Frame::Council(word), Some(council), Some(registry)) => {
                return council.hear(from, word, *registry, around.now);
            }
            (Frame::Group { queue: None, from, to, signal }, Some(council), _) => {
                return council.signal(from, to, *signal);
            }
            (Frame::Group { queue: Some(id), from, to, signal }, ..) => {
                let cx = &mut around.cx(&mut self.site);
                self.outposts
                    .get_mut(&id)
                    .into_iter()
                    .zip([signal])
                    .for_each(|(it, signal)| it.signal(from, to, *signal, cx));
                id
            }
            (Frame::Call(id, session, call), ..) => {
                self.call(from, id, session, call, around);
                id
            }
            (Frame::Reply(id, session, reply), ..) => {
                if let Some(proxy) = self.outposts.get_mut(&id).and_then(|it| it.proxy.as_mut()) {
                    proxy.hear(session, reply, &mut around.cx(&mut self.site));
                }
                id
            }
            _ => return,
        };
        self.stir(id);
    }

    fn call<R>(
        &mut self,
        from: NodeId,
        id: QueueId,
        session: u32,
        call: Call,
        around: &mut Surroundings<'_, R>,
    ) {
        let is_member = around.topology.members.contains_key(&from);
        match (self.outposts.get_mut(&id).filter(|_| is_member), call) {
            (Some(outpost), call) => {
                outpost.call(from, session, call, &mut around.cx(&mut self.site))
            }
            (None, Call::Open { lot, .. }) => {
                self.site.net.send(from, lot, Frame::Reply(id, session, Reply::Closed(None)))
            }
            (None, _) => {}
        }
    }

    #[inline]
    fn stir(&mut self, id: QueueId) {
        if self.stirred.last() != Some(&id) {
            self.stirred.insert(id);
        }
    }

    fn work(&mut self, ends_turn: bool, around: &mut Surroundings<'_, impl Registry>) {
        // A queue from before the cluster waits for its desk.
        while around.topology.is_clustered() {
            while let Some(frame) = self.site.net.own.pop_front() {
                self.hear(self.site.net.me, frame, around);
            }
            self.stirred.extend(around.host.stirred());
            around.host.end_batch(around.topology, &mut self.site.inner);
            self.read_inner_mail(around);
            if self.stirred.is_empty() {
                break;
            }
            for id in std::mem::take(&mut self.stirred) {
                let Some(outpost) = self.outposts.get_mut(&id) else { continue };
                let cx = &mut around.cx(&mut self.site);
                let due = outpost.attend(ends_turn, cx);
                if outpost.has_proposal(cx) {
                    self.proposing.insert(id);
                }
                // A timer that is too early costs one more look, which is less than moving it.
                if due < outpost.armed {
                    self.timers.set(id, &mut outpost.armed, due);
                }
            }
        }
    }
}

impl<R> Surroundings<'_, R> {
    fn cx<'a>(&'a mut self, site: &'a mut Site) -> Cx<'a> {
        Cx { now: self.now, site, host: self.host, post: self.post, topology: self.topology }
    }
}

impl Site {
    /// Never 0, which is what a queue has outside a cluster.
    fn next_number(&mut self) -> u32 {
        self.last_number = self.last_number.checked_add(1).unwrap_or(1);
        self.last_number
    }

    fn tell_links(&mut self, queue: &Arc<QueueSpec>) {
        self.federated.extend(queue.policies.is_federated().then(|| queue.clone()));
    }

    fn await_answer(&mut self, awaited: Awaited) -> ChannelId {
        let key = self.awaited.insert(awaited);
        self.address(key)
    }

    fn address(&self, key: usize) -> ChannelId {
        ChannelId::of_cluster(self.inner.home, council::PART + 1, key as u32)
    }

    /// One group's share.
    fn bytes_kept(&self) -> usize {
        (BYTES_KEPT / self.syncing.len().max(4)).max(256 << 10)
    }
}

impl Cx<'_> {
    fn order_replicas(&mut self, queue: &QueueSpec, order: ReplicaOrder) {
        let (vhost, queue) = (queue.vhost.clone(), queue.name.clone());
        self.post.command(None, Command::Cluster(ClusterOrder::Replicas { vhost, queue, order }));
    }
}
