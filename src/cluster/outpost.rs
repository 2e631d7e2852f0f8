//! All that a shard has of one queue: a proxy if its node's clients use it, a replica if the
//! topology puts one here, and a desk if the queue is served here.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Cx;
use super::desk::Desk;
use super::proxy::Proxy;
use super::replica::Replica;
use super::wire::{Call, Frame, Reply, Signal};
use crate::base::{NodeId, QueueId, Time};
use crate::store::{Journal, Lane, LaneId, LaneKey, Line, Mark, Store};
use crate::topology::{QueueSpec, ReplicaId, ReplicaOrder};

#[derive(Debug)]
pub struct Outpost {
    pub queue: Arc<QueueSpec>,
    pub proxy: Option<Box<Proxy>>,
    pub desk: Option<Box<Desk>>,
    pub replica: Option<Box<Replica>>,
    /// What the lanes of the replicas here go by, whether or not they run.
    pub stored: Vec<QueueId>,
    /// A recovered one, until the desk opens.
    outbox: Option<LaneKey>,
    /// The term in which a replica's desk opened.
    term: u64,
    /// The leader that the proxy was last told of.
    suggested: Option<NodeId>,
    /// It has been found damaged, and is not to run again.
    retired: Option<ReplicaId>,
    /// The queue's contents went with the last run of this node, and it is about to be deleted.
    is_lost: bool,
    pub armed: Time,
    /// The point in the log at which it is to be stirred.
    pub awaited: Option<Mark>,
}

/// A leader makes no more while this many are uncommitted, so the next gathers more.
const PROPOSALS_MAX: u64 = 4;

impl Outpost {
    pub fn new(queue: Arc<QueueSpec>) -> Self {
        let (proxy, desk, replica, stored, outbox, suggested, retired, awaited) =
            Default::default();
        let (term, is_lost, armed) = (0, false, Time::NEVER);
        Self {
            queue,
            proxy,
            desk,
            replica,
            stored,
            outbox,
            term,
            suggested,
            retired,
            is_lost,
            armed,
            awaited,
        }
    }

    /// As `Cluster::recover`.
    pub fn recover(
        &mut self,
        me: NodeId,
        lanes: &mut BTreeMap<LaneId, Lane>,
        journals: &mut BTreeMap<QueueId, Journal>,
        is_damaged: bool,
        store: &mut Store,
    ) -> bool {
        let (queue, mut opens) = (&self.queue, false);
        self.is_lost = !queue.is_stored() && queue.replication().is_none();
        for id in queue.stored_on(me).into_iter().filter(|_| !self.is_lost) {
            let outbox = lanes.remove(&LaneId::outbox(id)).map(|lane| store.add_lane(lane));
            let own = queue.replication().and_then(|replication| replication.on(me));
            let suspect = own.filter(|replica| is_damaged && replica.stored_as == id);
            // Until its group has begun, a queue is what it was without one.
            let was_plain =
                queue.replication().is_none_or(|it| it.founders.len() == 1 && id == queue.id);
            let journal = journals.remove(&id);
            if was_plain && journal.is_none() && suspect.is_none() {
                (opens, self.outbox) = (true, outbox);
                continue;
            }
            let own = lanes.extract_if(
                Line::Priority(0).lane(id)..=Line::Priority(u8::MAX).lane(id),
                |_, _| true,
            );
            let keys = own.map(|(_, lane)| store.add_lane(lane)).chain(outbox).collect();
            store.add_replica(id, journal.unwrap_or_default(), keys);
            suspect.inspect(|replica| store.suspect(id, replica.id));
            self.stored.push(id);
        }
        opens
    }

    pub fn proxy(&mut self) -> &mut Proxy {
        self.proxy.get_or_insert_with(|| Box::new(Proxy::new(self.queue.clone())))
    }

    /// Starts and stops what the queue's spec now asks of this node.
    pub fn reconcile(&mut self, cx: &mut Cx<'_>) {
        let (queue, me) = (self.queue.clone(), cx.site.net.me);
        self.proxy.iter_mut().for_each(|proxy| proxy.queue = queue.clone());
        if let Some(desk) = &mut self.desk {
            desk.queue = queue.clone();
            cx.host.open(&queue, desk.tenure);
        }
        let Some(placement) = &queue.placement else { return };
        let Some(replication) = &placement.replication else {
            // Damage may have taken the change that gave the queue replicas, or that deleted it.
            let may_serve = cx.site.is_admitted && !cx.site.is_stopping;
            if placement.home == me && self.desk.is_none() && !self.is_lost && may_serve {
                self.desk = Some(Box::new(Desk::open(queue.clone(), None, self.outbox.take(), cx)));
            }
            return;
        };
        let own =
            replication.on(me).filter(|it| cx.site.is_admitted && Some(it.id) != self.retired);
        if self.replica.as_ref().map(|replica| replica.group.id()) != own.map(|own| own.id) {
            self.stop_replica(cx);
        }
        let stored = queue.stored_on(me);
        for id in stored.iter().filter(|id| !cx.host.store().has_replica(**id)).collect::<Vec<_>>()
        {
            let outbox = self.desk.as_ref().map_or(self.outbox, |desk| desk.courier.lane);
            let lanes =
                cx.host.lanes(queue.id).into_iter().chain(outbox).filter(|_| *id == queue.id);
            let lanes = lanes.collect();
            cx.host.store_mut().add_replica(*id, Journal::default(), lanes);
        }
        if let Some(own) = own.filter(|_| self.replica.is_none()) {
            self.replica = Replica::start(&queue, own, cx).map(Box::new);
        }
        if self.desk.as_ref().is_none_or(|desk| desk.tenure.replica.is_none()) {
            self.adopt_open_queue(cx);
        }
        for id in std::mem::replace(&mut self.stored, stored) {
            if !self.stored.contains(&id) {
                cx.host.store_mut().remove_replica(id);
            }
        }
    }

    /// For a clean stop: the other nodes take over, and what was delivered here is recorded exactly.
    pub fn stop(&mut self, cx: &mut Cx<'_>) {
        self.stop_replica(cx);
        let lanes = self.desk.take().map(|desk| desk.close(None, cx)).unwrap_or_default();
        lanes.into_iter().for_each(|lane| cx.host.store_mut().end_lease(lane));
    }

    /// The queue has been deleted.
    pub fn remove(mut self, cx: &mut Cx<'_>) {
        self.proxy.take().into_iter().for_each(|proxy| proxy.end(cx));
        self.stop_replica(cx);
        let lanes = self.desk.take().map(|desk| desk.close(None, cx)).unwrap_or_default();
        let lanes = [lanes, cx.host.close(self.queue.id)].concat();
        lanes.into_iter().for_each(|lane| cx.host.store_mut().remove_lane(lane));
        self.stored.iter().for_each(|id| cx.host.store_mut().remove_replica(*id));
    }

    pub fn call(&mut self, from: NodeId, session: u32, call: Call, cx: &mut Cx<'_>) {
        self.check_reign(cx);
        match (&mut self.desk, call) {
            (Some(desk), call) => desk.hear(from, session, call, cx),
            (None, Call::Open { lot, .. }) => {
                let reply = Reply::Closed(self.leader());
                cx.site.net.send(from, lot, Frame::Reply(self.queue.id, session, reply));
            }
            (None, _) => {}
        }
    }

    pub fn signal(&mut self, from: ReplicaId, to: ReplicaId, signal: Signal, cx: &mut Cx<'_>) {
        if let Some(replica) = self.replica.as_mut().filter(|replica| replica.group.id() == to) {
            replica.hear(from, signal, cx);
        }
    }

    pub fn link_changed(&mut self, node: NodeId, cx: &mut Cx<'_>) {
        self.replica.iter_mut().for_each(|it| it.group.link_changed(node, &cx.site.net, cx.now));
        self.desk.iter_mut().for_each(|desk| desk.link_changed(node, cx));
        self.proxy.iter_mut().for_each(|proxy| proxy.link_changed(node, cx));
    }

    /// Does all that can be done, and returns when to look again. At the end of a turn, a leader
    /// also proposes what its queue has done.
    pub fn attend(&mut self, ends_turn: bool, cx: &mut Cx<'_>) -> Time {
        let mut due = self.attend_replica(ends_turn, cx);
        if let Some(desk) = &mut self.desk {
            due = due.min(desk.advance(cx));
        }
        if let Some(proxy) = &mut self.proxy {
            due = due.min(proxy.advance(cx));
        }
        let mut mark = self.desk.as_ref().and_then(|desk| desk.courier.awaited());
        match self.replica.as_ref().map(|replica| replica.awaited(cx.host.store(), cx.now)) {
            Some(Ok(other)) => mark = mark.into_iter().chain(other).min(),
            Some(Err(soon)) => due = due.min(soon),
            None => {}
        }
        if let Some(mark) = mark.filter(|mark| self.awaited.replace(*mark) != Some(*mark)) {
            cx.site.syncing.insert((mark, self.queue.id));
        }
        due
    }

    /// Whether a leader's queue has done something that it can propose.
    pub fn has_proposal(&self, cx: &Cx<'_>) -> bool {
        let store = cx.host.store();
        self.replica.as_ref().filter(|_| self.desk.is_some()).is_some_and(|replica| {
            replica.group.can_propose()
                && store.has_changes(replica.stored_as)
                && store.uncommitted_proposals(replica.stored_as) < PROPOSALS_MAX
        })
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.replica.as_ref()?.group.leader().map(ReplicaId::node)
    }

    fn attend_replica(&mut self, ends_turn: bool, cx: &mut Cx<'_>) -> Time {
        let Some(replica) = &mut self.replica else { return Time::NEVER };
        if replica.is_damaged(cx.host.store()) {
            tracing::error!(queue = ?self.queue.name, "a replica is damaged, and will be rebuilt");
            let (queue, replica) = (self.queue.id, *self.retired.insert(replica.group.id()));
            cx.order_replicas(&self.queue, ReplicaOrder::Rebuild { queue, replica });
            self.stop_replica(cx);
            return Time::NEVER;
        }
        replica.group.tick(&cx.site.net, cx.now);
        // Drafts must go before another leader's entries are applied, or those would pass for ours.
        self.check_reign(cx);
        let proposes = ends_turn && self.has_proposal(cx);
        let Some(replica) = &mut self.replica else { return Time::NEVER };
        let id = replica.stored_as;
        if proposes {
            let body_bytes = cx.host.body_bytes(self.queue.id);
            replica.group.propose(cx.host.store_mut().take_proposal(id, body_bytes));
        }
        replica.advance(cx);
        let due = replica.lead(&self.queue, cx);
        replica.advance(cx);
        let is_opening = self.desk.is_none() && replica.group.is_serving();
        let due = due.min(replica.group.deadline());
        if is_opening {
            self.open_desk(id, cx);
        }
        let leader = self.leader();
        if let Some(leader) = leader.filter(|_| is_opening || self.suggested != leader) {
            self.proxy.iter_mut().for_each(|proxy| proxy.suggest(leader));
        }
        self.suggested = leader;
        due
    }

    fn open_desk(&mut self, id: QueueId, cx: &mut Cx<'_>) {
        let store = cx.host.store_mut();
        store.begin_drafts(id);
        let outbox = store.lanes_of(id).find(|(line, _)| *line == Line::Outbox).map(|(_, key)| key);
        self.term = self.replica.as_ref().map_or(0, |replica| replica.group.term());
        match &mut self.desk {
            Some(desk) => desk.replicate(id, cx),
            None => {
                self.desk = Some(Box::new(Desk::open(self.queue.clone(), Some(id), outbox, cx)))
            }
        }
    }

    /// A queue that was open before it had replicas stays open, if its group begins with it alone.
    fn adopt_open_queue(&mut self, cx: &mut Cx<'_>) {
        if !cx.host.is_open(self.queue.id) {
            return;
        }
        let first = self.replica.as_ref().filter(|it| it.stored_as == self.queue.id);
        if first.is_some_and(|replica| replica.group.reign().is_some()) {
            return self.open_desk(self.queue.id, cx);
        }
        self.desk.take().into_iter().for_each(|desk| drop(desk.close(None, cx)));
        cx.host.close(self.queue.id);
    }

    fn check_reign(&mut self, cx: &mut Cx<'_>) {
        if self.replica.as_ref().is_some_and(|replica| replica.group.reign() != Some(self.term)) {
            self.close_desk(cx);
        }
    }

    fn close_desk(&mut self, cx: &mut Cx<'_>) {
        if let Some(desk) = self.desk.take_if(|desk| desk.tenure.replica.is_some()) {
            let replica = desk.tenure.replica;
            desk.close(self.leader().filter(|leader| *leader != cx.site.net.me), cx);
            replica.inspect(|id| cx.host.store_mut().drop_drafts(*id));
        }
    }

    fn stop_replica(&mut self, cx: &mut Cx<'_>) {
        self.close_desk(cx);
        self.replica.take().into_iter().for_each(|mut it| it.group.leave(&mut cx.site.net));
    }
}
