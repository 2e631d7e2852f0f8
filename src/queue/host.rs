//! The queues of one shard, and the mail that comes for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::map::Entry;

use super::intake::Intake;
use super::mover::Mover;
use super::{Demand, Life, Queue, QueueReport, Site, Tenure};
use crate::base::{
    ChannelId, ConnectionId, HashMap, IndexMap, QueueId, Refusal, ShardId, Time, Waits,
};
use crate::mail::{
    Accepted, Answer, Ask, Cargo, Move, MoveKey, Notice, Origin, Post, Publish, Room, Settlement,
    Share,
};
use crate::message::Message;
use crate::store::{Lane, LaneId, MoveId, Store, UnfinishedMove};
use crate::topology::{QueueSpec, Topology};

#[derive(Debug)]
pub struct Host {
    pub(super) queues: IndexMap<QueueId, Box<Queue>>,
    pub(super) site: Site,
    mover: Mover,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct QueueCounts {
    /// The copies of messages that queues have taken.
    pub routed: u64,
    pub waits: Waits,
    /// Those that had nowhere to go.
    pub dead_letters_dropped: u64,
}

impl Host {
    pub fn new(store: Store, now: Time) -> Self {
        let (outlets, receipts, timers, stirred, runnable, counts) = Default::default();
        let site = Site { now, store, outlets, receipts, timers, stirred, runnable, counts };
        Self { queues: IndexMap::default(), site, mover: Mover::default() }
    }

    /// Brings back the stored queues, and finishes the moves that a crash cut short.
    pub fn recover<'a>(
        &mut self,
        specs: impl Iterator<Item = &'a Arc<QueueSpec>>,
        lanes: impl Iterator<Item = (LaneId, Lane)>,
        moves: &[UnfinishedMove],
        post: &mut Post,
    ) {
        let mut by_queue: HashMap<_, BTreeMap<_, _>> = HashMap::default();
        for (id, lane) in lanes {
            by_queue.entry(id.queue).or_default().insert(id.index, self.site.store.add_lane(lane));
        }
        for spec in specs {
            let lanes = by_queue.remove(&spec.id).unwrap_or_default();
            let queue = Queue::new(spec.clone(), Tenure::default(), lanes, &mut self.site);
            self.queues.insert(spec.id, Box::new(queue));
        }
        for UnfinishedMove { id, publishes } in moves {
            for (message, queues) in publishes {
                self.note_move(*id, queues.iter().copied());
                self.take_moved(message.clone(), queues, post);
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

    /// Opens a new queue, or has one take on a new spec.
    pub fn put_queue(&mut self, spec: &Arc<QueueSpec>) {
        match self.queues.entry(spec.id) {
            Entry::Occupied(queue) => queue.into_mut().reconfigure(spec, &mut self.site),
            Entry::Vacant(place) => {
                let (tenure, lanes) = Default::default();
                place.insert(Box::new(Queue::new(spec.clone(), tenure, lanes, &mut self.site)));
            }
        }
    }

    pub fn remove_queue(&mut self, id: QueueId, post: &mut Post) {
        // Synced mail that is still held must leave before anything new does.
        self.site.receipts.release(&self.site.store, post);
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.remove(&mut self.site, post);
        }
    }

    /// Wakes the queues whose wait is over, or that had no time in the last turn.
    pub fn begin_turn(&mut self, now: Time, post: &mut Post) {
        let site = &mut self.site;
        site.now = now;
        site.receipts.release(&site.store, post);
        site.runnable.extend(site.store.take_woken());
        while let Some(id) = site.timers.due(now) {
            site.timers.set(id, &mut self.queues[&id].armed, Time::NEVER);
            site.runnable.insert(id);
        }
        while let Some(id) = site.runnable.pop() {
            self.queues.get_mut(&id).into_iter().for_each(|queue| queue.stir(site));
        }
    }

    /// Ends a batch of mail: lets the queues that it stirred act, and sends what need not wait.
    pub fn end_batch(&mut self, topology: &Topology, post: &mut Post) {
        while let Some(id) = self.site.stirred.pop() {
            let Entry::Occupied(mut entry) = self.queues.entry(id) else { continue };
            entry.get_mut().tend(topology, &mut self.site, post);
            if entry.get().is_finished() {
                let mut queue = entry.swap_remove();
                self.site.timers.set(id, &mut queue.armed, Time::NEVER);
                queue.backlog.lanes().for_each(|(_, lane)| self.site.store.remove_lane(lane));
            }
        }
        self.release(post);
    }

    /// Sends the confirms and other notices whose wait is over.
    pub fn release(&mut self, post: &mut Post) {
        self.site.receipts.release(&self.site.store, post);
        self.mover.advance(&self.site.store, post);
    }

    pub fn deadline(&self) -> Time {
        let is_idle = self.site.runnable.is_empty() && self.site.stirred.is_empty();
        if is_idle { self.site.store.deadline().min(self.site.timers.next()) } else { Time(0) }
    }

    /// Says whether some queue turned the message away.
    #[inline]
    pub fn publish(&mut self, publish: Publish, post: &mut Post) -> bool {
        let Publish { from, number, immediate, message, mut queues } = publish;
        if immediate {
            queues.retain(|id| self.has_idle_consumer(*id, post));
            post.answer(Some(from), Ok(Answer::Taken(!queues.is_empty())));
        }
        let weight = message.weight();
        let Intake { needs_sync, rejected, throttled, .. } =
            self.enqueue(message, &queues, false, post);
        let store = &mut self.site.store;
        let mark = needs_sync.then(|| if number == 0 { store.mark() } else { store.hurry() });
        let accepted = Accepted { channel: from, first: number, count: 1, weight, rejected };
        self.site.receipts.accept(accepted, mark, throttled);
        rejected
    }

    pub fn has_idle_consumer(&mut self, queue: QueueId, post: &mut Post) -> bool {
        self.queues.get_mut(&queue).is_some_and(|it| it.has_idle_consumer(&mut self.site, post))
    }

    #[inline]
    pub fn settle(&mut self, settlement: &Settlement) {
        if let Some(queue) = self.queues.get_mut(&settlement.queue.id) {
            queue.settle(settlement, &mut self.site);
        }
    }

    pub fn ask(&mut self, from: Option<ChannelId>, queue: QueueId, ask: Ask, post: &mut Post) {
        match self.queues.get_mut(&queue) {
            Some(queue) => queue.ask(from, ask, &mut self.site, post),
            None => post.answer(from, Ok(Answer::Gone)),
        }
    }

    pub fn credit(&mut self, connection: ConnectionId, weight: usize, post: &mut Post) {
        let outlet = self.site.outlets.key(connection);
        self.site.outlets[outlet].unwritten -= weight;
        while let Some((queue, consumer)) = self.site.outlets[outlet].next_waiting() {
            let Some(queue) = self.queues.get_mut(&queue) else { continue };
            queue.consumers.leave_outlet(consumer);
            queue.stir(&mut self.site);
            queue.dispatch(&mut self.site, post);
        }
    }

    pub fn disconnected(&mut self, connection: ConnectionId) {
        self.site.outlets.remove(connection);
    }

    pub fn barrier(&mut self, from: ChannelId) {
        let notice = Notice::Answer(from, Box::new(Ok(Answer::Done)));
        self.site.receipts.add(notice, Some(self.site.store.hurry()), false);
    }

    pub fn begin_move(&mut self, from: Origin, changes: Move, post: &mut Post) {
        self.mover.begin(from, changes, post);
    }

    pub fn prepare(&mut self, key: MoveKey, rooms: &[Room], sync: bool, post: &mut Post) {
        let full = rooms.iter().find_map(|room| self.check_room(room, key.cargo, post).err());
        let queues = rooms.iter().filter_map(|room| self.queues.get(&room.queue));
        let mut lanes = queues.flat_map(|queue| queue.backlog.lanes());
        let throttled = lanes.any(|(_, lane)| self.site.store.is_behind(lane));
        drop(lanes);
        if full.is_none() {
            self.for_rooms(rooms, Queue::reserve);
        }
        let (notice, site) =
            (Notice::Prepared { key, by: post.home, full: full.map(Box::new) }, &mut self.site);
        site.receipts.add(notice, sync.then(|| site.store.hurry()), throttled);
    }

    pub fn check_room(
        &mut self,
        room: &Room,
        cargo: Cargo,
        post: &mut Post,
    ) -> Result<(), Refusal> {
        let queue = self.queues.get_mut(&room.queue);
        let Some(queue) = queue.filter(|it| cargo != Cargo::Chosen || it.is_live()) else {
            return cargo.check_without_target();
        };
        match queue.has_room_for(room, cargo, &mut self.site, post) {
            true => Ok(()),
            false => Err(Refusal::QueueFull(queue.spec.subject())),
        }
    }

    pub fn abort(&mut self, rooms: &[Room]) {
        self.for_rooms(rooms, Queue::unreserve);
    }

    pub fn prepared(
        &mut self,
        key: MoveKey,
        by: ShardId,
        full: Option<Box<Refusal>>,
        post: &mut Post,
    ) {
        self.mover.prepared(key, by, full, &mut self.site.store, post);
    }

    pub fn apply(&mut self, key: MoveKey, share: Share, post: &mut Post) {
        self.for_rooms(&share.room, Queue::unreserve);
        if let Some(id) = share.logged_as {
            self.note_move(id, share.room.iter().map(|room| room.queue));
        }
        share.settlements.iter().for_each(|it| self.settle_moved(it, key.cargo));
        for (message, queues) in share.publishes {
            self.take_moved(message, &queues, post);
        }
        if share.logged_as.is_some() {
            self.site.receipts.add(Notice::Landed(key), Some(self.site.store.mark()), false);
        }
    }

    pub fn settle_moved(&mut self, settlement: &Settlement, cargo: Cargo) {
        match self.queues.get_mut(&settlement.queue.id) {
            Some(queue) if cargo == Cargo::DeadLetters => {
                queue.forget_letters(settlement, &mut self.site)
            }
            _ => self.settle(settlement),
        }
    }

    /// For a message that a move has found room for.
    pub fn take_moved(&mut self, message: Message, queues: &[QueueId], post: &mut Post) {
        self.enqueue(message, queues, true, post);
    }

    pub fn landed(&mut self, key: MoveKey) {
        self.mover.landed(key, &mut self.site.store);
    }

    pub fn dead_letters_moved(&mut self, queue: QueueId, had_room: bool) {
        if let Some(queue) = self.queues.get_mut(&queue) {
            queue.dead_letters_moved(had_room, &mut self.site);
        }
    }

    /// For a clean stop: records exactly what was delivered, and starts nothing more.
    pub fn stop(&mut self, post: &mut Post) {
        for queue in self.queues.values_mut() {
            queue.retire(Life::Stopped, &mut self.site, post);
            queue.end_leases(&mut self.site.store);
        }
    }

    pub fn counts(&self) -> QueueCounts {
        self.site.counts
    }

    pub fn demand(&self, queue: QueueId) -> Demand {
        self.queues.get(&queue).map_or(Demand::Absent, |queue| queue.demand())
    }

    pub fn report(&self, queue: QueueId) -> Option<QueueReport> {
        self.queues.get(&queue)?.report()
    }

    /// Each place from this one on, so that a caller can go through them a few at a time.
    pub fn reports(&self, from: usize) -> impl Iterator<Item = Option<QueueReport>> {
        let rest = self.queues.get_range(from..).unwrap_or_default();
        rest.values().map(|queue| queue.report())
    }

    /// Logs the message once for all of its queues.
    #[inline(always)]
    fn enqueue(
        &mut self,
        mut message: Message,
        queues: &[QueueId],
        has_room: bool,
        post: &mut Post,
    ) -> Intake {
        let (mut intake, site) = (Intake { has_room, ..Intake::default() }, &mut self.site);
        if has_room && message.traits().is_moved {
            intake.is_moved = true;
            message.set_moved(false);
        }
        let mut to_log = None;
        for (id, message) in queues.iter().zip(std::iter::repeat_n(message, queues.len())) {
            let queue = self.queues.get_mut(id).filter(|queue| queue.life != Life::Removed);
            let Some(queue) = queue else { continue };
            if to_log.is_none() && queue.reference.logs(message.traits().persistent) {
                to_log = Some(message.clone());
            }
            queue.enqueue(message, &mut intake, site, post);
        }
        if let Some(mut message) = to_log.filter(|_| !intake.copies.is_empty()) {
            message.persist();
            site.store.log_enqueue(message.parts(), site.now, std::mem::take(&mut intake.copies));
            intake.needs_sync = true;
        }
        if intake.is_urgent {
            site.store.hurry();
        }
        intake
    }

    fn note_move(&mut self, id: MoveId, queues: impl Iterator<Item = QueueId>) {
        for queue in queues.filter_map(|queue| self.queues.get(&queue)) {
            self.site.store.note_move(queue.backlog.lane(0), id);
        }
    }

    fn for_rooms(&mut self, rooms: &[Room], act: fn(&mut Queue, &Room)) {
        for room in rooms {
            self.queues.get_mut(&room.queue).into_iter().for_each(|queue| act(queue, room));
        }
    }
}
