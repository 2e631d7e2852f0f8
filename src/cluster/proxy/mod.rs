//! A queue as this node's channels see it, wherever it is served.
//!
//! A proxy keeps a session with the queue's desk, and opens another when that is lost. It numbers
//! its publishes, and a replicated queue remembers how far it has heard. So after a failover each
//! is confirmed or sent again, and none is doubled.

mod asks;
mod consumers;
mod sends;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Cx;
use super::wire::{Call, Frame, Reply};
use crate::base::{IndexMap, NodeId, Numbered, QueueRef, Refusal, Time};
use crate::mail::{Answer, ConsumerId, Delivery, Settlement};
use crate::topology::QueueSpec;
use asks::Asked;
use consumers::Consumer;
use sends::Send;

pub use consumers::Outlets;
pub use sends::Joins;

#[derive(Debug)]
pub struct Proxy {
    pub queue: Arc<QueueSpec>,
    state: State,
    session: u32,
    patience: Duration,
    /// Counts the attempts, so that each goes to another node.
    attempts: usize,
    /// Those that have had no answer.
    sends: Numbered<Send>,
    last_number: u64,
    /// The last that has gone out in any session.
    last_sent: u64,
    asks: BTreeMap<u32, Asked>,
    last_ticket: u32,
    consumers: IndexMap<ConsumerId, Consumer>,
    /// Since the last request that they be synced.
    has_acks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    /// With when to try again, and where.
    Closed(Time, Option<NodeId>),
    Opening(NodeId),
    /// `is_exact` says that the next session will tell what became of this one's publishes.
    Open {
        at: NodeId,
        is_exact: bool,
    },
}

const PATIENCE_MIN: Duration = Duration::from_millis(2);
const PATIENCE_MAX: Duration = Duration::from_millis(500);
/// How long a publish or a request waits for its queue to have a leader.
const WAIT_MAX: Duration = Duration::from_secs(10);

impl Proxy {
    pub fn new(queue: Arc<QueueSpec>) -> Self {
        let (sends, asks, consumers) = Default::default();
        Self {
            state: State::Closed(Time(0), None),
            session: 0,
            patience: PATIENCE_MIN,
            attempts: 0,
            last_number: 0,
            last_sent: 0,
            last_ticket: 0,
            has_acks: false,
            queue,
            sends,
            asks,
            consumers,
        }
    }

    /// One from an earlier session is void: its message has gone back to the queue.
    pub fn settle(&mut self, settlement: Settlement, cx: &mut Cx<'_>) {
        if self.is_open() && settlement.queue.session == self.session {
            self.has_acks |= settlement.must_be_stored();
            self.call(Call::Settle(settlement), cx);
        }
    }

    pub fn hear(&mut self, session: u32, reply: Reply, cx: &mut Cx<'_>) {
        match (self.state, reply) {
            _ if session != self.session => {}
            (State::Opening(at), Reply::Opened(heard)) => {
                (self.state, self.patience) =
                    (State::Open { at, is_exact: heard.is_some() }, PATIENCE_MIN);
                // A channel waits for its answer, so whatever it has published came before.
                self.send_again(heard, cx);
                self.ask_again(cx);
                self.resubscribe(cx);
            }
            (State::Opening(_) | State::Open { .. }, Reply::Closed(hint)) => self.close(hint, cx),
            (State::Open { .. }, Reply::Accepted { first, count, rejected }) => {
                self.accepted(first..first.saturating_add(count.into()), rejected, cx)
            }
            (State::Open { .. }, Reply::Declined(number)) => self.declined(number, cx),
            (State::Open { .. }, Reply::Deliver(delivery, weight)) => {
                self.deliver(delivery, weight, cx)
            }
            (State::Open { .. }, Reply::Answer(ticket, answer)) => {
                self.answered(ticket, *answer, cx)
            }
            (State::Open { .. }, Reply::Cancelled(consumer)) => self.cancelled(consumer, cx),
            (State::Open { .. }, Reply::Drained(consumer, until)) => {
                self.drained(consumer, until, cx)
            }
            (State::Open { .. }, Reply::Deleting(ticket, messages)) => {
                self.deleting(ticket, messages, cx)
            }
            _ => {}
        }
    }

    pub fn link_changed(&mut self, node: NodeId, cx: &mut Cx<'_>) {
        match self.state {
            State::Opening(at) | State::Open { at, .. } if at == node => self.close(None, cx),
            State::Closed(..) => {
                (self.state, self.patience) = (State::Closed(cx.now, None), PATIENCE_MIN)
            }
            _ => {}
        }
    }

    /// This node's replica has learnt who leads.
    pub fn suggest(&mut self, leader: NodeId) {
        if let State::Closed(..) = self.state {
            self.state = State::Closed(Time(0), Some(leader));
        }
    }

    /// Opens a session if it needs one, and gives up on what has waited too long. Returns when to
    /// look again.
    pub fn advance(&mut self, cx: &mut Cx<'_>) -> Time {
        let is_idle = self.sends.is_empty() && self.asks.is_empty() && self.consumers.is_empty();
        if is_idle || self.is_open() {
            return Time::NEVER;
        }
        let Some(placement) = &self.queue.placement else { return Time::NEVER };
        let mut nodes: Vec<_> = placement.nodes().filter(|it| cx.site.net.reaches(*it)).collect();
        nodes.sort_by_key(|node| *node != placement.home);
        let is_hopeless = nodes.is_empty() && placement.nodes().count() == 1;
        let mut due = Time::NEVER;
        if let State::Closed(retry, hint) = self.state
            && !nodes.is_empty()
        {
            match retry <= cx.now {
                true => self.open(hint.filter(|it| cx.site.net.reaches(*it)), &nodes, cx),
                false => due = retry,
            }
        }
        let too_old = if is_hopeless { Time::NEVER } else { cx.now - WAIT_MAX };
        let oldest = self.give_up_sends(too_old, cx).min(self.give_up_asks(too_old, cx));
        due.min(oldest + WAIT_MAX)
    }

    /// The queue has been deleted.
    pub fn end(mut self, cx: &mut Cx<'_>) {
        self.state = State::Closed(Time::NEVER, None);
        self.drop_sends(cx);
        self.answer_all(|| Ok(Answer::Gone), cx);
        let consumers: Vec<_> = self.consumers.keys().copied().collect();
        consumers.into_iter().for_each(|consumer| self.cancelled(consumer, cx));
    }

    fn is_open(&self) -> bool {
        matches!(self.state, State::Open { .. })
    }

    fn open(&mut self, hint: Option<NodeId>, nodes: &[NodeId], cx: &mut Cx<'_>) {
        let at = hint.unwrap_or(nodes[self.attempts % nodes.len()]);
        self.attempts += usize::from(hint.is_none());
        (self.state, self.session) = (State::Opening(at), cx.site.next_number());
        self.call(Call::Open { era: cx.site.era, lot: self.queue.lot() }, cx);
    }

    fn close(&mut self, hint: Option<NodeId>, cx: &mut Cx<'_>) {
        let is_first = self.patience == PATIENCE_MIN;
        let retry = if is_first { cx.now } else { cx.now + self.patience };
        self.patience = PATIENCE_MAX.min(self.patience * 3 / 2);
        let old = std::mem::replace(&mut self.state, State::Closed(retry, hint));
        if let State::Open { is_exact, .. } = old {
            self.suspend_consumers();
            self.suspend_sends(is_exact, cx);
            self.suspend_asks(cx);
        }
    }

    fn call(&self, call: Call, cx: &mut Cx<'_>) {
        if let State::Opening(at) | State::Open { at, .. } = self.state {
            cx.site.net.send(at, self.queue.lot(), Frame::Call(self.queue.id, self.session, call));
        }
    }

    /// Has a delivery's settlement come back here, and say which session it belongs to.
    fn adopt(&self, delivery: &mut Delivery) {
        let own = self.queue.reference();
        // An ack to a stream only grants credit.
        let durable = own.durable && !delivery.shows_offset;
        delivery.queue = QueueRef { session: self.session, durable, ..own };
    }

    fn unavailable(&self) -> Refusal {
        Refusal::Unavailable(self.queue.subject())
    }
}
