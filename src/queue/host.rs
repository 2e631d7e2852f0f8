//! The queues of one shard, and the mail that comes for them.

use std::sync::Arc;

use super::mover::Mover;
use super::{Queue, Site};
use crate::base::{ChannelId, ConnectionId, HashMap, IndexMap, Name, QueueId, ShardId, Time};
use crate::mail::{
    Accepted, Answer, Ask, Move, MoveKey, Notice, Post, Publish, Room, Settlement, Share,
};
use crate::message::Message;
use crate::store::{Copies, Lane, LaneId, MoveId, Store, UnfinishedMove};
use crate::topology::QueueSpec;

#[derive(Debug)]
pub struct Host {
    queues: IndexMap<QueueId, Box<Queue>>,
    site: Site,
    mover: Mover,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct QueueCounts {
    pub queues: u64,
    pub consumers: u64,
    pub messages_ready: u64,
}

/// What became of a message at the queues that it was offered to.
#[derive(Default)]
struct Intake {
    taken: bool,
    logged: bool,
    /// Some queue's disk is behind.
    throttled: bool,
}

impl Host {
    pub fn new(store: Store, now: Time) -> Self {
        let (outlets, receipts, runnable) = Default::default();
        let site = Site { now, store, outlets, receipts, runnable };
        Self { queues: IndexMap::default(), site, mover: Mover::default() }
    }

    /// Brings back the stored queues, and finishes the moves that a crash cut short.
    pub fn recover<'a>(
        &mut self,
        specs: impl Iterator<Item = &'a Arc<QueueSpec>>,
        mut lanes: HashMap<LaneId, Lane>,
        moves: &[UnfinishedMove],
        post: &mut Post,
    ) {
        for spec in specs {
            let queue = Queue::new(spec.clone(), |id| lanes.remove(&id), &mut self.site.store);
            self.queues.insert(spec.id, Box::new(queue));
        }
        for UnfinishedMove { id, publishes } in moves {
            for (message, queues) in publishes {
                self.note_move(*id, queues.iter().copied());
                self.enqueue(message.clone(), queues, false, post);
            }
        }
        self.queues.values_mut().for_each(|queue| queue.backlog.open(&mut self.site.store));
    }

    pub fn store(&self) -> &Store {
        &self.site.store
    }

    pub fn store_mut(&mut self) -> &mut Store {
        &mut self.site.store
    }

    pub fn add_queue(&mut self, spec: &Arc<QueueSpec>) {
        let queue = Queue::new(spec.clone(), |_| None, &mut self.site.store);
        self.queues.insert(spec.id, Box::new(queue));
    }

    pub fn remove_queue(&mut self, id: QueueId, post: &mut Post) {
        let Some(mut queue) = self.queues.swap_remove(&id) else { return };
        queue.retire(post);
        queue.backlog.lanes().for_each(|lane| self.site.store.remove_lane(lane));
    }

    /// Lets queues go on with what they were waiting for, or had no time for.
    pub fn begin_turn(&mut self, now: Time, post: &mut Post) {
        self.site.now = now;
        self.site.runnable.extend(self.site.store.take_woken());
        if !self.site.runnable.is_empty() {
            for queue in std::mem::take(&mut self.site.runnable) {
                self.with_queue(queue, post, |_, _, _| {});
            }
        }
    }

    /// Sends the confirms and other notices whose wait is over.
    pub fn release(&mut self, post: &mut Post) {
        self.site.receipts.release(&self.site.store, post);
        self.mover.advance(&self.site.store, post);
    }

    pub fn deadline(&self) -> Time {
        if self.site.runnable.is_empty() { self.site.store.deadline() } else { Time(0) }
    }

    #[inline]
    pub fn publish(&mut self, publish: Publish, post: &mut Post) {
        let Publish { from, number, immediate, message, queues } = publish;
        let weight = message.weight();
        let intake = self.enqueue(message, &queues, immediate, post);
        let store = &mut self.site.store;
        let mark = intake.logged.then(|| if number == 0 { store.mark() } else { store.hurry() });
        let accepted = Accepted { channel: from, first: number, count: 1, weight, rejected: false };
        self.site.receipts.accept(accepted, mark, intake.throttled);
        if immediate {
            post.answer(Some(from), Ok(Answer::Taken(intake.taken)));
        }
    }

    #[inline]
    pub fn settle(&mut self, settlement: &Settlement, post: &mut Post) {
        self.with_queue(settlement.queue.id, post, |queue, site, _| queue.settle(settlement, site));
    }

    pub fn ask(&mut self, from: Option<ChannelId>, queue: QueueId, ask: Ask, post: &mut Post) {
        if !self.queues.contains_key(&queue) {
            return post.answer(from, Ok(Answer::Gone));
        }
        self.with_queue(queue, post, |queue, site, post| queue.ask(from, ask, site, post));
    }

    pub fn credit(&mut self, connection: ConnectionId, weight: usize, post: &mut Post) {
        let outlet = self.site.outlets.key(connection);
        self.site.outlets[outlet].unwritten -= weight;
        while let Some((queue, consumer)) = self.site.outlets[outlet].next_waiting() {
            self.with_queue(queue, post, |queue, _, _| queue.consumers.leave_outlet(consumer));
        }
    }

    pub fn disconnected(&mut self, connection: ConnectionId) {
        self.site.outlets.remove(connection);
    }

    pub fn barrier(&mut self, from: ChannelId) {
        let notice = Notice::Answer(from, Box::new(Ok(Answer::Done)));
        self.site.receipts.add(notice, Some(self.site.store.hurry()), false);
    }

    pub fn begin_move(&mut self, from: ChannelId, changes: Move, post: &mut Post) {
        self.mover.begin(from, changes, post);
    }

    pub fn prepare(&mut self, key: MoveKey, room: &[Room], sync: bool, post: &Post) {
        let store = &mut self.site.store;
        let mut queues = room.iter().filter_map(|room| self.queues.get(&room.queue));
        let throttled = queues.any(|queue| queue.backlog.lanes().any(|lane| store.is_behind(lane)));
        let notice = Notice::Prepared { key, by: post.home, full: None };
        self.site.receipts.add(notice, sync.then(|| store.hurry()), throttled);
    }

    pub fn abort(&mut self, _room: &[Room]) {}

    pub fn prepared(&mut self, key: MoveKey, by: ShardId, full: Option<Name>, post: &mut Post) {
        self.mover.prepared(key, by, full, &mut self.site.store, post);
    }

    pub fn apply(&mut self, key: MoveKey, share: Share, post: &mut Post) {
        if let Some(id) = share.logged_as {
            self.note_move(id, share.room.iter().map(|room| room.queue));
        }
        for (message, queues) in share.publishes {
            self.enqueue(message, &queues, false, post);
        }
        share.settlements.iter().for_each(|settlement| self.settle(settlement, post));
        if share.logged_as.is_some() {
            self.site.receipts.add(Notice::Landed(key), Some(self.site.store.mark()), false);
        }
    }

    pub fn landed(&mut self, key: MoveKey) {
        self.mover.landed(key, &mut self.site.store);
    }

    /// For a clean stop: records exactly what was delivered.
    pub fn end_leases(&mut self) {
        self.queues.values().for_each(|queue| queue.end_leases(&mut self.site.store));
    }

    pub fn counts(&self) -> QueueCounts {
        let queues = || self.queues.values();
        QueueCounts {
            queues: self.queues.len() as u64,
            consumers: queues().map(|queue| queue.consumers.len() as u64).sum(),
            messages_ready: queues().map(|queue| queue.backlog.ready()).sum(),
        }
    }

    /// Logs the message once for all of its queues.
    #[inline]
    fn enqueue(
        &mut self,
        message: Message,
        queues: &[QueueId],
        immediate: bool,
        post: &mut Post,
    ) -> Intake {
        let (mut intake, mut copies, site) = (Intake::default(), Copies::new(), &mut self.site);
        let persistent = message.traits().persistent.then(|| message.clone());
        for (id, message) in queues.iter().zip(std::iter::repeat_n(message, queues.len())) {
            let Some(queue) = self.queues.get_mut(id) else { continue };
            if !immediate || queue.has_idle_consumer(site) {
                queue.enqueue(message, &mut copies, site, post);
                intake.taken = true;
                intake.throttled |= site.store.is_behind(queue.backlog.lane(0));
            }
        }
        if let Some(message) = persistent.filter(|_| !copies.is_empty()) {
            site.store.log_enqueue(message.parts(), site.now, copies);
            intake.logged = true;
        }
        intake
    }

    fn note_move(&mut self, id: MoveId, queues: impl Iterator<Item = QueueId>) {
        for queue in queues.filter_map(|queue| self.queues.get(&queue)) {
            self.site.store.note_move(queue.backlog.lane(0), id);
        }
    }

    /// Acts on a queue if it is still there, and then lets it deliver.
    #[inline]
    fn with_queue(
        &mut self,
        id: QueueId,
        post: &mut Post,
        act: impl FnOnce(&mut Queue, &mut Site, &mut Post),
    ) {
        if let Some(queue) = self.queues.get_mut(&id) {
            act(queue, &mut self.site, post);
            queue.dispatch(&mut self.site, post);
        }
    }
}
