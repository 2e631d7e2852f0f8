//! Where a queue is served: it takes the calls of every node's proxy to the open queue.
//!
//! A replicated queue acts at once, on drafts. All that it says waits here until its group has
//! committed all that it had done by then, so nobody sees what a failover could undo.

mod courier;
mod session;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::Cx;
use super::wire::{Call, Frame, Reply};
use crate::base::{NodeId, QueueId, Refusal, Time};
use crate::mail::{Accepted, Answer, Ask, Cargo, Errand, Move, Notice, Publish};
use crate::message::Message;
use crate::queue::Tenure;
use crate::store::{Cover, Heard, LaneKey, Sender};
use crate::topology::{Command, Order, QueueSpec};
use courier::Courier;
use session::Session;

#[derive(Debug)]
pub struct Desk {
    pub queue: Arc<QueueSpec>,
    pub tenure: Tenure,
    /// The first lane, whose notes say how far the queue has heard from each sender.
    lane: LaneKey,
    sessions: BTreeMap<NodeId, Session>,
    /// What has been said since the last look at the drafts, and what waits for a commit.
    fresh: Vec<Said>,
    held: VecDeque<(Cover, Vec<Said>)>,
    pub courier: Courier,
    deletion: Option<Deletion>,
}

type Said = (NodeId, u32, Reply);

#[derive(Debug)]
struct Deletion {
    /// The node and the ticket of whoever asked.
    asker: Option<(NodeId, u32)>,
    messages: u32,
    /// When to send the command from here.
    due: Time,
}

/// The asker's own command comes first, unless its node has gone.
const DELETION_DELAY: Duration = Duration::from_secs(1);
/// A deleted queue's last messages may still be on their way for a while.
const SENDER_MEMORY: Duration = Duration::from_hours(1);

impl Desk {
    pub fn open(
        queue: Arc<QueueSpec>,
        replica: Option<QueueId>,
        outbox: Option<LaneKey>,
        cx: &mut Cx<'_>,
    ) -> Self {
        let tenure = Tenure { number: cx.site.next_number(), replica };
        cx.host.open(&queue, tenure);
        cx.site.tell_links(&queue);
        let (lane, courier) = (cx.host.lanes(queue.id)[0], Courier::new(outbox));
        let (sessions, fresh, held, deletion) = Default::default();
        Self { queue, tenure, lane, sessions, fresh, held, courier, deletion }
    }

    /// The open queue has become the first replica of a group.
    pub fn replicate(&mut self, stored_as: QueueId, cx: &mut Cx<'_>) {
        self.tenure.replica = Some(stored_as);
        cx.host.open(&self.queue, self.tenure);
    }

    /// Returns the lanes that the queue had. `heir` is where its proxies should turn.
    pub fn close(self, heir: Option<NodeId>, cx: &mut Cx<'_>) -> Vec<LaneKey> {
        for (node, session) in &self.sessions {
            self.send((*node, session.id, Reply::Closed(heir)), cx);
            session.release(cx);
        }
        cx.site.tell_links(&self.queue);
        let mut lanes = cx.host.close(self.queue.id);
        lanes.extend(self.courier.lane);
        lanes
    }

    pub fn hear(&mut self, from: NodeId, id: u32, call: Call, cx: &mut Cx<'_>) {
        if let Call::Open { era, .. } = call {
            return self.open_session(from, id, era, cx);
        }
        let Some(session) = self.sessions.get_mut(&from).filter(|it| it.id == id) else { return };
        let (queue, inner) = (self.queue.id, &mut cx.site.inner);
        let (number, is_refused) = match call {
            Call::Publish { number, immediate: true, .. }
                if !cx.host.has_idle_consumer(queue, inner) =>
            {
                self.fresh.push((from, id, Reply::Declined(number)));
                (number, true)
            }
            Call::Publish { number, message, .. } => {
                let (from, queues) = (session.address(0), [queue].into_iter().collect());
                let publish = Publish { from, number, immediate: false, message, queues };
                (number, cx.host.publish(publish, inner))
            }
            Call::Commit { number, changes } => {
                let (channel, is_stored) = (session.address(0), self.is_stored_here());
                let rejected = !self.commit(from, *changes, cx);
                let accepted = Accepted { channel, first: number, count: 1, weight: 0, rejected };
                cx.host.acknowledge(accepted, is_stored, &mut cx.site.inner);
                (number, rejected)
            }
            Call::Settle(settlement) => return session.settle(&settlement, cx.host),
            Call::Credit(consumer, weight) => return session.credit(consumer, weight, cx),
            Call::Ask(ticket, Ask::Errand(errand)) => {
                return self.run_errand(from, ticket, *errand, cx);
            }
            Call::Ask(ticket, ask) => {
                cx.site.tell_links(&self.queue);
                return session.ask(queue, ticket, ask, cx);
            }
            Call::Open { .. } => return,
        };
        if self.tenure.replica.is_some() {
            let (store, sender) = (cx.host.store_mut(), Sender::Node(from));
            let heard = store.heard(self.lane, sender).unwrap_or_default();
            let refused = if is_refused { number } else { heard.refused };
            store.hear(self.lane, sender, Some(Heard { last: number, refused, ..heard }));
        }
    }

    /// Takes what the queue says to a node.
    pub fn notice(&mut self, node: NodeId, notice: Notice) {
        let Some(session) = self.sessions.get_mut(&node) else { return };
        self.fresh.extend(session.translate(notice).map(|reply| (node, session.id, reply)));
    }

    pub fn link_changed(&mut self, node: NodeId, cx: &mut Cx<'_>) {
        self.sessions.remove(&node).into_iter().for_each(|it| it.end(self.queue.id, false, cx));
    }

    /// The queue has nothing more to do before it is deleted.
    pub fn delete(&mut self, asker: Option<(NodeId, u32)>, messages: u32, cx: &mut Cx<'_>) {
        // A leader that has been deposed unawares must not delete a queue that others are using. So
        // there is something to commit first.
        cx.host.store_mut().hear(self.lane, Sender::Queue(self.queue.id), None);
        self.deletion = Some(Deletion { asker, messages, due: Time(0) });
    }

    /// Applies a move to this queue, and records what it brings to others.
    pub fn record(&mut self, changes: Move, cargo: Cargo, cx: &mut Cx<'_>) {
        changes.settlements.iter().for_each(|it| cx.host.settle_moved(it, cargo));
        let mut lots: BTreeMap<QueueId, Vec<Message>> = BTreeMap::new();
        for (message, targets) in changes.publishes {
            targets.iter().for_each(|it| lots.entry(it.id).or_default().push(message.clone()));
        }
        for message in lots.remove(&self.queue.id).unwrap_or_default() {
            cx.host.take_moved(message, &[self.queue.id], &mut cx.site.inner);
        }
        let stored_as = self.tenure.replica.unwrap_or(self.queue.id);
        for (target, messages) in lots {
            self.courier.record(stored_as, self.queue.is_stored(), target, &messages, cx);
        }
    }

    /// Sends what may be sent. Returns when to look again.
    pub fn advance(&mut self, cx: &mut Cx<'_>) -> Time {
        let mut due = self.courier.advance(&self.queue, self.tenure, cx);
        for (node, session, ticket) in self.courier.take_landed(cx.now) {
            self.fresh.push((node, session, Reply::Answer(ticket, Box::new(Ok(Answer::Done)))));
        }
        // What the outbox holds would go with the queue.
        if self.courier.is_empty(cx.host.store()) {
            due = due.min(self.advance_deletion(cx));
        }
        let (store, replica) = (cx.host.store(), self.tenure.replica);
        if !self.fresh.is_empty() {
            let cover = replica.map(|id| store.cover(id)).unwrap_or_default();
            self.held.push_back((cover, std::mem::take(&mut self.fresh)));
        }
        let is_free =
            |(cover, _): &(Cover, _)| replica.is_none_or(|id| store.is_committed(id, *cover));
        let free = self.held.iter().take_while(|held| is_free(held)).count();
        for said in self.held.drain(..free).flat_map(|(_, said)| said).collect::<Vec<_>>() {
            self.send(said, cx);
        }
        due
    }

    fn open_session(&mut self, node: NodeId, id: u32, era: u32, cx: &mut Cx<'_>) {
        let new = Session::new(self.queue.id, node, id, cx);
        self.sessions
            .insert(node, new)
            .into_iter()
            .for_each(|old| old.end(self.queue.id, true, cx));
        let heard = self.tenure.replica.map(|_| self.heard(Sender::Node(node), era, cx));
        // Only a leader that can still commit gets to answer.
        heard.inspect(|it| cx.host.store_mut().hear(self.lane, Sender::Node(node), Some(*it)));
        self.fresh.push((node, id, Reply::Opened(heard)));
    }

    /// Says whether the move could be made.
    fn commit(&mut self, from: NodeId, changes: Move, cx: &mut Cx<'_>) -> bool {
        let session = self.sessions.get_mut(&from).filter(|_| cx.host.is_live(self.queue.id));
        let is_valid = session.is_some_and(|session| session.take_all(&changes.settlements));
        if is_valid {
            self.record(changes, Cargo::Transaction, cx);
        }
        is_valid
    }

    fn run_errand(&mut self, from: NodeId, ticket: u32, errand: Errand, cx: &mut Cx<'_>) {
        let Session { id, .. } = self.sessions[&from];
        let needs_sync = self.is_stored_here() && !matches!(errand, Errand::HasRoom(..));
        let answer = match errand {
            Errand::HasRoom(room, cargo) => cx.host.check_room(&room, cargo, &mut cx.site.inner),
            Errand::AwaitLanding(targets) => {
                return self.courier.watch(targets, (from, id, ticket), cx);
            }
            Errand::Take { from, era, lots } => {
                self.take(Sender::Queue(from), era, lots, cx);
                Ok(())
            }
            Errand::Sync => Ok(()),
            Errand::Commit(_) => Err(Refusal::InvalidCommand("a commit must have a number")),
        };
        match answer {
            Ok(()) if needs_sync => cx.host.barrier(self.sessions[&from].address(ticket)),
            _ => self.fresh.push((
                from,
                id,
                Reply::Answer(ticket, Box::new(answer.map(|()| Answer::Done))),
            )),
        }
    }

    fn take(&mut self, from: Sender, era: u32, lots: Vec<(u64, Vec<Message>)>, cx: &mut Cx<'_>) {
        let mut heard = self.heard(from, era, cx);
        if heard.last == 0 {
            self.forget_deleted_senders(cx);
        }
        for (number, messages) in lots {
            if number > heard.last {
                heard.last = number;
                let queue = [self.queue.id];
                messages
                    .into_iter()
                    .for_each(|it| cx.host.take_moved(it, &queue, &mut cx.site.inner));
            }
        }
        cx.host.store_mut().hear(self.lane, from, Some(heard));
    }

    fn heard(&self, sender: Sender, era: u32, cx: &Cx<'_>) -> Heard {
        let known = cx.host.store().heard(self.lane, sender).filter(|heard| heard.era == era);
        Heard { era, at: cx.now, ..known.unwrap_or_default() }
    }

    fn forget_deleted_senders(&mut self, cx: &mut Cx<'_>) {
        let all = cx.host.store().notes(self.lane).map(|notes| notes.heard());
        let all = all.filter(|all| all.len().is_multiple_of(64)).into_iter().flatten();
        let gone = all.filter(|(sender, heard)| {
            heard.at + SENDER_MEMORY < cx.now
                && matches!(sender, Sender::Queue(id) if !cx.site.shards_of.contains_key(id))
        });
        for sender in gone.map(|(sender, _)| *sender).collect::<Vec<_>>() {
            cx.host.store_mut().hear(self.lane, sender, None);
        }
    }

    fn advance_deletion(&mut self, cx: &mut Cx<'_>) -> Time {
        let Some(Deletion { asker, messages, due }) = &mut self.deletion else {
            return Time::NEVER;
        };
        if let Some((node, ticket)) = asker.take()
            && let Some(session) = self.sessions.get(&node)
        {
            self.fresh.push((node, session.id, Reply::Deleting(ticket, *messages)));
            *due = cx.now + DELETION_DELAY;
        }
        let (store, replica) = (cx.host.store(), self.tenure.replica);
        if *due <= cx.now && replica.is_none_or(|id| store.is_committed(id, store.cover(id))) {
            *due = Time::NEVER;
            let order = Order::DeleteQueue { queue: self.queue.clone(), messages: *messages };
            cx.post.command(None, Command::In(self.queue.vhost.clone(), order));
        }
        if *due <= cx.now { Time::NEVER } else { *due }
    }

    /// Whether it is this node's log that makes the queue durable.
    fn is_stored_here(&self) -> bool {
        self.tenure.replica.is_none() && self.queue.is_stored()
    }

    fn send(&self, (node, session, reply): Said, cx: &mut Cx<'_>) {
        cx.site.net.send(node, self.queue.lot(), Frame::Reply(self.queue.id, session, reply));
    }
}
