//! A session. To queues it is a channel, and like one it does one thing at a time: while it waits
//! for answers, its frames wait too.

mod attach;
mod browse;
mod deliver;
mod detach;
mod management;
mod publish;
mod receiver;
mod sender;
mod settle;
mod source;
mod subscription;
mod transaction;

use std::collections::VecDeque;

use fe2o3_amqp_types::performatives::{Begin, Detach, End};

use super::Remote;
use super::fault::Fault;
use super::frame::{Disposition, Flow, MALFORMED, Performative, Transfer};
use super::output::{Credit, Frames, INCOMING_WINDOW, OUTGOING_WINDOW, Windows};
use crate::base::{ChannelId, Event, HashMap, IndexMap, IndexSet, Name, Refusal, Seat, Traffic};
use crate::front::{ChannelReport, Confirms, Context, Peer, Shards, Unacked};
use crate::mail::{Answer, ConsumerId, Notice};
use crate::message::amqp10::code;
use attach::{Joining, Node};
use deliver::Unfinished;
use receiver::{Incoming, Receiver};
use sender::Sender;
use transaction::Transactions;

pub use detach::Parting;

#[derive(Debug)]
pub struct Session {
    pub id: ChannelId,
    /// The broker has ended it, and waits for the client to agree.
    is_ending: bool,
    waiting: Option<Box<Waiting>>,
    /// Frames that came meanwhile, so that they need not hold up the other sessions'.
    deferred: VecDeque<Box<[u8]>>,
    windows: Windows,
    /// How many more frames the client may send before it must hear of the window again.
    incoming_room: u32,
    /// How many more frames the client will take.
    outgoing_room: u32,

    // Links by handle, named for the broker's role. It uses the client's handles as its own.
    receivers: IndexMap<u32, Receiver>,
    senders: IndexMap<u32, Sender>,
    /// The broker has detached these, and waits for the client to agree.
    detached: IndexSet<u32>,
    /// What was made for a link, and goes with it.
    nodes: IndexMap<u32, Node>,
    handles: HashMap<ConsumerId, u32>,
    /// Some link has been a queue browser.
    has_browsers: bool,

    confirms: Confirms,
    /// The delivery id of each publish that waits for its confirm.
    unconfirmed: VecDeque<u32>,
    /// A delivery's tag is one more than its id, and does not wrap.
    unacked: Unacked,
    unfinished: Option<Box<Unfinished>>,
    transactions: Transactions,
    /// Where acks may be waiting for a sync.
    acked_on: Shards,
    traffic: Traffic,
    /// Its place within its user's limit.
    _seat: Seat,
}

#[derive(Debug)]
struct Waiting {
    answers: usize,
    refusal: Option<Refusal>,
    then: Then,
}

/// What to do with the last answer.
#[derive(Debug)]
enum Then {
    /// Try again, now that the queue of this name has been declared or deleted.
    Attach(Joining, Name),
    Publish(Incoming, Name),
    Consume(Joining),
    Page(u32),
    Manage(management::Job),
    Commit(transaction::Commit),
    Detach {
        handle: u32,
        closed: bool,
    },
    End,
}

const DEFERRED_MAX: usize = 32;
const DEFERRED_SIZE_MAX: usize = 512;

impl Session {
    pub fn begin(id: ChannelId, begin: &Begin, seat: Seat, peer: &mut Peer, cx: &Context) -> Self {
        let session = Self {
            id,
            is_ending: false,
            waiting: None,
            deferred: VecDeque::new(),
            windows: Windows { next_incoming_id: begin.next_outgoing_id, next_outgoing_id: 0 },
            incoming_room: INCOMING_WINDOW,
            outgoing_room: begin.incoming_window,
            receivers: IndexMap::default(),
            senders: IndexMap::default(),
            detached: IndexSet::default(),
            nodes: IndexMap::default(),
            handles: HashMap::default(),
            has_browsers: false,
            confirms: Confirms::default(),
            unconfirmed: VecDeque::new(),
            unacked: Unacked::default(),
            unfinished: None,
            transactions: Transactions::default(),
            acked_on: Shards::default(),
            traffic: Traffic::default(),
            _seat: seat,
        };
        frames(id, peer).control(&Begin {
            remote_channel: Some(id.number - 1),
            next_outgoing_id: 0,
            incoming_window: INCOMING_WINDOW,
            outgoing_window: OUTGOING_WINDOW,
            handle_max: (cx.config.limits.consumers as u32 - 1).into(),
            offered_capabilities: None,
            desired_capabilities: None,
            properties: None,
        });
        session
    }

    pub fn report(&self) -> ChannelReport {
        let consumers = self.senders.values().filter_map(Sender::consumer);
        ChannelReport {
            id: self.id,
            prefetch: 0,
            unacked: self.unacked.count(),
            unconfirmed: Some(self.confirms.pending()),
            uncommitted: self.transactions.size(),
            traffic: self.traffic,
            consumers: consumers.filter(|about| !about.queue.is_internal()).cloned().collect(),
        }
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// Says whether there was room for the frame.
    pub fn defer(&mut self, body: &[u8]) -> bool {
        let has_room = self.deferred.len() < DEFERRED_MAX && body.len() <= DEFERRED_SIZE_MAX;
        self.deferred.extend(has_room.then(|| body.into()));
        has_room
    }

    #[inline]
    pub fn receive(
        &mut self,
        performative: Performative<'_>,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let (list, depth_max) = (performative.list, cx.config.limits.table_depth);
        match performative.code {
            _ if self.is_ending => remote.peer.channel_ended = performative.code == code::END,
            code::TRANSFER => {
                self.count_transfer(remote);
                let transfer = Transfer::parse(list).ok_or(MALFORMED)?;
                self.transfer(transfer, performative.payload, remote, cx)?
            }
            code::DISPOSITION => {
                self.settle(Disposition::parse(list).ok_or(MALFORMED)?, remote, cx)?
            }
            code::FLOW => self.flow(Flow::parse(list).ok_or(MALFORMED)?, remote, cx)?,
            code::ATTACH => self.attach(performative.decode(depth_max)?, remote, cx)?,
            code::DETACH => self.detach(&performative.decode::<Detach>(depth_max)?, remote, cx)?,
            code::END => {
                self.end(performative.decode::<End>(depth_max)?.error.is_none(), remote, cx)
            }
            _ => return Err(Refusal::UnexpectedFrame("unexpected frame in a session").into()),
        }
        Ok(())
    }

    pub fn notice(
        &mut self,
        notice: Notice,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        match notice {
            _ if self.is_ending => {}
            Notice::Accepted(accepted) => self.confirm(accepted, remote, cx),
            Notice::Drained(_, consumer, until) => self.drained(consumer, until, remote, cx),
            Notice::Cancelled(_, consumer) => self.cancelled(consumer, remote, cx),
            Notice::Answer(_, answer) => {
                self.answer(*answer, remote, cx)?;
                while !self.is_waiting()
                    && !remote.peer.channel_ended
                    && let Some(body) = self.deferred.pop_front()
                {
                    self.receive(Performative::read(&body)?, remote, cx)?;
                }
                self.browse(remote, cx);
            }
            Notice::Deliver(..) | Notice::Prepared { .. } | Notice::Landed(_) => {
                unreachable!("these take other ways")
            }
        }
        Ok(())
    }

    fn answer(
        &mut self,
        answer: Result<Answer, Refusal>,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let mut waiting = self.waiting.take().expect("every answer is waited for");
        waiting.answers -= 1;
        if waiting.answers > 0 {
            waiting.refusal = waiting.refusal.or(answer.err());
            self.waiting = Some(waiting);
            return Ok(());
        }
        self.finish(waiting.then, waiting.refusal.map_or(answer, Err), remote, cx)
    }

    fn finish(
        &mut self,
        then: Then,
        answer: Result<Answer, Refusal>,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        // Another client may have been first to declare the queue, and differently.
        let unless_there = |queue: &Name, answer: Result<Answer, Refusal>| match answer {
            Err(Refusal::Inequivalent { of, .. }) if of.name == *queue => Ok(()),
            other => other.map(drop),
        };
        match then {
            Then::Attach(joining, queue) => match unless_there(&queue, answer) {
                Ok(()) => self.join(joining, remote, cx),
                Err(refusal) => self.refuse(joining, &refusal.into(), remote, cx),
            },
            Then::Publish(incoming, queue) => match unless_there(&queue, answer) {
                Ok(()) => return self.take_in(incoming.head, &incoming.payload, remote, cx),
                Err(refusal) => self.reject(incoming.head, &refusal.into(), remote, cx),
            },
            Then::Consume(joining) => self.consuming(joining, answer, remote, cx),
            Then::Page(handle) => self.browsed(handle, answer, remote, cx),
            Then::Manage(job) => return self.managed(job, answer, remote, cx),
            Then::Commit(commit) => self.committed(commit, answer.err(), remote),
            Then::Detach { handle, closed } => {
                let error = answer.err().map(|refusal| Fault::from(refusal).error());
                let detach = Detach { handle: handle.into(), closed, error };
                frames(self.id, &mut remote.peer).control(&detach);
            }
            Then::End => {
                frames(self.id, &mut remote.peer).control(&End { error: None });
                remote.peer.channel_ended = true;
            }
        }
        Ok(())
    }

    fn flow(&mut self, flow: Flow, remote: &mut Remote, cx: &mut Context) -> Result<(), Fault> {
        let unseen = self.windows.next_outgoing_id.wrapping_sub(flow.next_incoming_id.unwrap_or(0));
        let was_shut = self.outgoing_room == 0;
        self.outgoing_room = flow.incoming_window.saturating_sub(unseen);
        match flow.handle {
            None if flow.echo => self.say_flow(None, remote),
            None => {}
            Some(handle) if self.senders.contains_key(&handle) => {
                self.grant(handle, flow, remote, cx)
            }
            Some(handle) => match self.receivers.get(&handle) {
                Some(receiver) if flow.echo => self.say_flow(Some(receiver.credit(handle)), remote),
                Some(_) => {}
                None => self.check_detached(handle)?,
            },
        }
        if was_shut {
            self.send_all_waiting(remote, cx);
        }
        self.browse(remote, cx);
        Ok(())
    }

    #[inline]
    fn count_transfer(&mut self, remote: &mut Remote) {
        self.windows.next_incoming_id = self.windows.next_incoming_id.wrapping_add(1);
        self.incoming_room -= 1;
        if self.incoming_room <= INCOMING_WINDOW / 2 {
            self.say_flow(None, remote);
        }
    }

    fn say_flow(&mut self, link: Option<Credit>, remote: &mut Remote) {
        self.incoming_room = INCOMING_WINDOW;
        frames(self.id, &mut remote.peer).flow(self.windows, link);
    }

    #[inline]
    fn count(&mut self, event: Event, times: u64, cx: &mut Context) {
        self.traffic[event] += times;
        cx.counts.traffic[event] += times;
    }

    fn wait(&mut self, answers: usize, then: Then) {
        self.waiting = Some(Box::new(Waiting { answers, refusal: None, then }));
    }

    fn after(&mut self, answers: usize, then: Then, remote: &mut Remote, cx: &mut Context) {
        match answers {
            0 => self.finish(then, Ok(Answer::Done), remote, cx).expect("leaving cannot fail"),
            _ => self.wait(answers, then),
        }
    }
}

#[inline]
fn frames(session: ChannelId, peer: &mut Peer) -> Frames<'_> {
    Frames { output: &mut peer.output, channel: session.number - 1 }
}
