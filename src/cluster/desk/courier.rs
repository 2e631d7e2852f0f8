//! Brings what a queue's moves have recorded to their targets, each lot once.
//!
//! A lot is a message in the queue's outbox, a lane like any other, so it is recorded together
//! with the move's settlements and outlives whatever they do. It is sent until its target has it,
//! under its number in that lane, and a target passes over a number that it has heard.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::base::{NodeId, QueueId, Time};
use crate::cluster::{Awaited, Cx};
use crate::mail::{Ask, Errand, Request};
use crate::message::{Message, Parts, Traits};
use crate::queue::Tenure;
use crate::store::{Copies, Found, LaneKey, Line, Mark, Store};
use crate::topology::{Command, QueueSpec};

#[derive(Debug, Default)]
pub struct Courier {
    pub lane: Option<LaneKey>,
    /// The next lot to read.
    cursor: u64,
    /// Lots that are not in this node's log yet: from each number on, they wait for its mark.
    unsynced: VecDeque<(u64, Mark)>,
    routes: BTreeMap<QueueId, Route>,
    watchers: Vec<Watcher>,
}

#[derive(Debug, Default)]
struct Route {
    lots: VecDeque<(u64, Vec<Message>)>,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Waiting(Time),
    Sending(usize),
    /// This node knows no such queue, which may mean that its topology is behind. Whatever it has
    /// not heard of once a command has gone round has been deleted.
    Asking(usize),
    Asked(usize),
}

/// A node, a session and a ticket.
type Asker = (NodeId, u32, u32);

#[derive(Debug)]
struct Watcher {
    asker: Asker,
    targets: Vec<QueueId>,
    end: u64,
    until: Time,
}

const RETRY_DELAY: Duration = Duration::from_millis(100);
/// The move is made by then, so there is no need to keep its client waiting for a node that is down.
const WATCH_TIME: Duration = Duration::from_secs(10);
const LOTS_AT_ONCE: usize = 256;

impl Default for State {
    fn default() -> Self {
        Self::Waiting(Time(0))
    }
}

impl Courier {
    pub fn new(lane: Option<LaneKey>) -> Self {
        Self { lane, ..Self::default() }
    }

    pub fn is_empty(&self, store: &Store) -> bool {
        self.lane.is_none_or(|lane| store.first_unsettled(lane, 0).is_none())
    }

    pub fn awaited(&self) -> Option<Mark> {
        self.unsynced.front().map(|(_, mark)| *mark)
    }

    pub fn record(
        &mut self,
        owner: QueueId,
        durable: bool,
        target: QueueId,
        messages: &[Message],
        cx: &mut Cx<'_>,
    ) {
        let (store, mut copies) = (cx.host.store_mut(), Copies::new());
        let lane = *self.lane.get_or_insert_with(|| store.open_lane(owner, Line::Outbox, durable));
        let body = postcard::to_stdvec(&(target, messages)).expect("messages serialize");
        let traits = Traits { persistent: true, ..Traits::default() };
        let lot =
            Message::copied(Parts { traits, route: &[0; 2], properties: &[0; 2], body: &body });
        let seq = store.push(lane, lot.clone(), cx.now, &mut copies);
        if !copies.is_empty() {
            store.log_enqueue(lot.parts(), cx.now, copies);
            self.unsynced.push_back((seq, store.hurry()));
        }
    }

    pub fn watch(&mut self, targets: Vec<QueueId>, asker: Asker, cx: &Cx<'_>) {
        let end = self.lane.map_or(0, |lane| cx.host.store().next_seq(lane));
        self.watchers.push(Watcher { asker, targets, end, until: cx.now + WATCH_TIME });
    }

    /// Those whose wait is over.
    pub fn take_landed(&mut self, now: Time) -> Vec<Asker> {
        let (routes, cursor) = (&self.routes, self.cursor);
        let is_over = |watcher: &mut Watcher| {
            let mut next = watcher.targets.iter().filter_map(|it| routes.get(it)?.lots.front());
            let has_landed = cursor >= watcher.end && next.all(|(seq, _)| *seq >= watcher.end);
            has_landed || watcher.until <= now
        };
        self.watchers.extract_if(.., is_over).map(|watcher| watcher.asker).collect()
    }

    /// Returns when to look again.
    pub fn advance(&mut self, queue: &QueueSpec, tenure: Tenure, cx: &mut Cx<'_>) -> Time {
        let Some(lane) = self.lane else { return Time::NEVER };
        self.read(lane, cx.host.store_mut());
        let mut due = self.watchers.iter().map(|it| it.until).min().unwrap_or(Time::NEVER);
        for (target, route) in &mut self.routes {
            let awaited =
                Awaited::Landing { queue: queue.id, tenure: tenure.number, target: *target };
            match (route.state, cx.site.shards_of.get(target).copied()) {
                (State::Waiting(until), _) if cx.now < until => due = due.min(until),
                (State::Waiting(_) | State::Asked(_), Some(shard)) => {
                    let lots = route.lots.iter().take(LOTS_AT_ONCE);
                    let lots: Vec<_> = lots.map(|(seq, lot)| (seq + 1, lot.clone())).collect();
                    route.state = State::Sending(lots.len());
                    let era = queue.replication().map_or(0, |replication| replication.era);
                    let ask = Ask::Errand(Box::new(Errand::Take { from: queue.id, era, lots }));
                    let from = Some(cx.site.await_answer(awaited));
                    cx.post.requests.push(shard, Request::Ask { from, queue: *target, ask });
                }
                (State::Waiting(_), None) => {
                    route.state = State::Asking(route.lots.len());
                    cx.post
                        .command(Some(cx.site.await_answer(awaited)), Command::Batch(Vec::new()));
                }
                (State::Asked(count), None) => {
                    route.settle(count, lane, cx.host.store_mut());
                    due = cx.now;
                }
                (State::Sending(_) | State::Asking(_), _) => {}
            }
        }
        self.routes.retain(|_, route| !route.lots.is_empty());
        due
    }

    pub fn answered(&mut self, target: QueueId, is_done: bool, cx: &mut Cx<'_>) {
        let (Some(route), Some(lane)) = (self.routes.get_mut(&target), self.lane) else { return };
        match route.state {
            State::Sending(count) if is_done => route.settle(count, lane, cx.host.store_mut()),
            State::Asking(count) if is_done => route.state = State::Asked(count),
            _ => route.state = State::Waiting(cx.now + RETRY_DELAY),
        }
        self.routes.retain(|_, route| !route.lots.is_empty());
    }

    /// Takes up the lots that no crash or failover can undo.
    fn read(&mut self, lane: LaneKey, store: &mut Store) {
        while self.unsynced.pop_front_if(|(_, mark)| store.is_synced(*mark)).is_some() {}
        let end = self.unsynced.front().map_or(store.lane(lane).end(), |(seq, _)| *seq);
        while self.cursor < end {
            self.cursor = store.first_unsettled(lane, self.cursor).map_or(end, |seq| seq.min(end));
            let lot = match (self.cursor < end).then(|| store.get(lane, self.cursor)) {
                Some(Found::Message(_, lot)) => postcard::from_bytes(lot.body()).ok(),
                Some(Found::Lost) => None,
                Some(Found::Paging) | None => return,
            };
            match lot {
                Some((target, lot)) => {
                    self.routes.entry(target).or_default().lots.push_back((self.cursor, lot))
                }
                None => _ = store.settle(lane, self.cursor..self.cursor + 1),
            }
            self.cursor += 1;
        }
    }
}

impl Route {
    fn settle(&mut self, count: usize, lane: LaneKey, store: &mut Store) {
        self.lots.drain(..count).for_each(|(seq, _)| _ = store.settle(lane, seq..seq + 1));
        self.state = State::default();
    }
}
