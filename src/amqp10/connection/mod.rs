//! A connection: it cuts its input into frames, hands them to sessions, and opens and closes.
//!
//! As in AMQP 0-9-1, a frame that cannot be acted on yet stays in the input, and the socket is not
//! read until it has been.

mod closing;
mod handshake;

use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp_types::performatives::Begin;

use super::Remote;
use super::fault::{Fault, RESOURCE_LIMIT};
use super::frame::{Frame, Performative};
use super::output::Frames;
use super::session::{Parting, Session};
use crate::base::{ChannelId, ConnectionId, IndexMap, Name, Refusal, Time};
use crate::front::{
    Connection, ConnectionReport, Context, Handover, Heartbeat, Input, Output, Peer, Profile,
    Pulse, Run, Seats, Security, Socket,
};
use crate::mail::Notice;
use crate::message::amqp10::code;

#[derive(Debug)]
pub struct Amqp10 {
    state: State,
    /// When the present state runs out.
    expires: Time,
    input: Input,
    remote: Remote,
    /// By channel.
    sessions: IndexMap<u16, Box<Session>>,
    sessions_begun: u32,
    /// The input holds a whole frame.
    stalled: bool,
    /// It cannot act on that frame yet, so the client's silence is not its own fault.
    held_up: bool,
    /// During a shortage: how much has been published since credit was taken away.
    overdraft: Option<usize>,
    /// Each side has an idle time-out of its own.
    listening: Heartbeat,
    speaking: Heartbeat,
    seats: Option<Seats>,
    /// Received and sent.
    octets: [u64; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    SaslHeader,
    SaslInit,
    SaslResponse,
    /// The verdict on its login is kept from it until the state runs out.
    Judged {
        is_admitted: bool,
    },
    Header,
    Opening,
    /// Its container id is being reserved.
    Claiming,
    Open,
    /// The client has closed, and gets its reply after this many answers.
    Releasing(usize),
    /// Nothing more will be said, and the input is read to its end.
    Draining {
        hang_up: bool,
    },
    Gone,
}

/// What may have been on its way when credit was taken away. Beyond it, the socket is not read.
const OVERDRAFT_MAX: usize = 4 << 20;
/// Up to this much, a link or a session that takes no deliveries holds up no other.
const HELD_BACK_MAX: usize = 16 << 20;

impl Amqp10 {
    pub fn new(id: ConnectionId, handover: Handover, cx: &Context) -> Self {
        let Handover { mut profile, input, expires } = handover;
        Arc::make_mut(&mut profile).is_amqp10 = true;
        let mut peer = Peer::new(id, profile.ends, cx);
        peer.profile = profile;
        let (container_id, browse_due) = (Name::default(), Time::NEVER);
        Self {
            state: State::SaslHeader,
            expires,
            octets: [input.unread.len() as u64, 0],
            input,
            remote: Remote { peer, container_id, origin: 0, held_back: 0, browse_due },
            sessions: IndexMap::default(),
            sessions_begun: 0,
            stalled: true,
            held_up: false,
            overdraft: None,
            listening: Heartbeat::new(Duration::ZERO, cx.now),
            speaking: Heartbeat::new(Duration::ZERO, cx.now),
            seats: None,
        }
    }

    /// Acts on one frame, and says whether it did.
    #[inline]
    fn step(&mut self, rest: &mut &[u8], cx: &mut Context) -> bool {
        match self.state {
            State::Open | State::SaslInit | State::SaslResponse | State::Opening => {}
            State::SaslHeader | State::Header => return self.greet(rest, cx),
            State::Judged { .. } | State::Claiming => return false,
            State::Releasing(_) | State::Draining { .. } | State::Gone => *rest = &[],
        }
        let mut after = *rest;
        let outcome = match Frame::read(&mut after, cx.config.limits.frame_size) {
            Ok(Some(frame)) => self.receive(frame, cx),
            Ok(None) => {
                self.stalled = false;
                return false;
            }
            Err(refusal) => Err(refusal.into()),
        };
        let has_acted = outcome.unwrap_or_else(|fault| {
            self.fail(&fault, cx);
            true
        });
        if has_acted {
            *rest = after;
        }
        has_acted
    }

    /// Says whether it could act on the frame.
    #[inline]
    fn receive(&mut self, frame: Frame<'_>, cx: &mut Context) -> Result<bool, Fault> {
        if frame.body.is_empty() {
            return Ok(true);
        }
        let performative = Performative::read(frame.body)?;
        if self.state != State::Open || frame.is_sasl {
            return self.shake_hands(frame.is_sasl, performative, cx).map(|()| true);
        } else if self.must_wait(&performative, cx) {
            return Ok(false);
        }
        match (performative.code, self.sessions.get_mut(&frame.channel)) {
            (code::CLOSE, _) => self.close(cx),
            (code::BEGIN, None) => {
                self.begin(frame.channel, &performative.decode(cx.config.limits.table_depth)?, cx)?
            }
            (_, Some(session)) if session.is_waiting() => return Ok(session.defer(frame.body)),
            (_, Some(session)) => {
                let outcome = session.receive(performative, &mut self.remote, cx);
                self.conclude(frame.channel, outcome, cx);
            }
            (_, None) => return Err(Refusal::WrongChannel("no session on this channel").into()),
        }
        Ok(true)
    }

    #[inline]
    fn must_wait(&mut self, performative: &Performative<'_>, cx: &Context) -> bool {
        let peer = &self.remote.peer;
        match performative.code {
            _ if peer.is_choked() => true,
            code::TRANSFER if !peer.may_publish(cx) => true,
            code::TRANSFER if cx.shortage.is_some() => {
                let overdraft = self.overdraft.as_mut();
                overdraft.is_some_and(|overdraft| {
                    *overdraft = overdraft.saturating_add(performative.payload.len());
                    *overdraft > OVERDRAFT_MAX
                })
            }
            code::CLOSE => self.sessions.values().any(|session| session.is_waiting()),
            _ => false,
        }
    }

    fn begin(&mut self, channel: u16, begin: &Begin, cx: &mut Context) -> Result<(), Fault> {
        let peer = &mut self.remote.peer;
        if channel >= peer.profile.channel_max {
            let limit = peer.profile.channel_max.into();
            return Err(Refusal::LimitReached { what: "session", limit }.into());
        } else if begin.remote_channel.is_some() {
            return Err(Refusal::WrongChannel("the broker began no session").into());
        }
        let seat = peer.open_channel(cx)?;
        self.sessions_begun = self.sessions_begun.wrapping_add(1);
        // Number 0 is the connection's own.
        let id =
            ChannelId { connection: peer.id, number: channel + 1, serial: self.sessions_begun };
        self.sessions.insert(channel, Box::new(Session::begin(id, begin, seat, peer, cx)));
        Ok(())
    }

    /// Deals with how a frame or a notice turned out.
    #[inline]
    fn conclude(&mut self, channel: u16, outcome: Result<(), Fault>, cx: &mut Context) {
        match (outcome, self.sessions.get_mut(&channel)) {
            (Ok(()), _) => {}
            (Err(fault), Some(session)) if !fault.ends_connection() => {
                session.fail(&fault, &mut self.remote, cx)
            }
            (Err(fault), _) => self.fail(&fault, cx),
        }
        if std::mem::take(&mut self.remote.peer.channel_ended) {
            cx.counts.channels.closed += u64::from(self.sessions.swap_remove(&channel).is_some());
        }
    }

    fn repay(&mut self, cx: &mut Context) {
        if self.remote.held_back < HELD_BACK_MAX {
            self.remote.peer.repay(&mut cx.post);
        }
    }

    fn frames(&mut self) -> Frames<'_> {
        Frames { output: &mut self.remote.peer.output, channel: 0 }
    }
}

impl Connection for Amqp10 {
    fn socket(&self) -> Socket {
        match self.state {
            State::Gone => Socket::Close,
            State::Draining { hang_up: true } if self.output().is_empty() => Socket::HangUp,
            _ if self.stalled => Socket::Wait,
            _ => Socket::Read,
        }
    }

    fn output(&self) -> &Output {
        &self.remote.peer.output
    }

    fn secure(&mut self, security: Security) {
        self.remote.peer.secure(security);
    }

    fn read(&mut self, cx: &mut Context, read: &mut dyn FnMut(&mut [u8]) -> usize) {
        let len = self.input.fill(&mut cx.buffers, Frame::size, read);
        (self.stalled, self.octets[0]) = (len > 0, self.octets[0] + len as u64);
        self.listening.received |= self.stalled;
    }

    fn wrote(&mut self, len: usize, cx: &mut Context) {
        self.speaking.sent = self.speaking.sent.saturating_add(len);
        self.octets[1] += len as u64;
        self.remote.peer.output.advance(len);
        self.repay(cx);
    }

    fn is_stalled(&self) -> bool {
        self.stalled
    }

    fn resume(&mut self, cx: &mut Context) -> bool {
        let input = std::mem::take(&mut self.input.unread);
        let mut rest = &input[..];
        self.stalled = true;
        let has_more = cx.take_share(|cx| self.step(&mut rest, cx));
        self.input.keep(&input, rest);
        self.held_up = self.stalled && !has_more;
        has_more
    }

    fn deliver(&mut self, run: &mut Run<'_>, cx: &mut Context) {
        let to = run.to;
        let mut session = self.sessions.get_mut(&(to.number - 1)).filter(|found| found.id == to);
        for delivery in run {
            if self.state == State::Open {
                self.remote.peer.owe(delivery.queue.shard, delivery.message.weight());
            }
            match &mut session {
                Some(session) => session.deliver(delivery, &mut self.remote, cx),
                None => delivery.bounce(&mut cx.post),
            }
        }
    }

    fn notice(&mut self, to: ChannelId, notice: Notice, cx: &mut Context) {
        if let Notice::Accepted(accepted) = &notice {
            self.remote.peer.in_flight -= accepted.weight;
        }
        let Some(channel) = to.number.checked_sub(1) else {
            return match (self.state, notice) {
                (State::Claiming, Notice::Answer(_, answer)) => self.claimed(answer.is_ok(), cx),
                _ => self.count_down(cx),
            };
        };
        if let Some(session) = self.sessions.get_mut(&channel).filter(|found| found.id == to) {
            let outcome = session.notice(notice, &mut self.remote, cx);
            self.conclude(channel, outcome, cx);
        }
    }

    fn end_turn(&mut self, cx: &mut Context) -> Time {
        if cx.shortage.is_some() != self.overdraft.is_some() {
            self.overdraft = cx.shortage.map(|_| 0);
            self.sessions.values_mut().for_each(|session| session.ration(&mut self.remote, cx));
        }
        self.repay(cx);
        let own = self.expires.min(self.listening.due).min(self.speaking.due);
        own.min(self.remote.browse_due).min(self.remote.peer.next_ack_check(cx.now))
    }

    fn tick(&mut self, cx: &mut Context) {
        if self.expires <= cx.now {
            let State::Judged { is_admitted } = self.state else { return self.vanish(cx) };
            self.expires = cx.now + cx.config.limits.handshake_time;
            return self.give_verdict(is_admitted, cx);
        }
        if self.speaking.due <= cx.now
            && self.speaking.check(cx.now, false) == Pulse::SendOne
            && self.output().is_empty()
        {
            self.frames().heartbeat();
        }
        if self.listening.due <= cx.now
            && self.listening.check(cx.now, !self.held_up) == Pulse::PeerIsSilent
        {
            let text = "the client has been silent for twice the idle time-out";
            return self.fail(&Fault::new(RESOURCE_LIMIT, text), cx);
        }
        let (remote, sessions) = (&mut self.remote, &mut self.sessions);
        if remote.browse_due <= cx.now {
            remote.browse_due = Time::NEVER;
            sessions.values_mut().for_each(|session| session.browse(remote, cx));
        }
        if remote.peer.begin_ack_check(cx.now, !self.held_up) {
            sessions.values_mut().for_each(|session| session.check_acks(remote, cx));
        }
    }

    fn review(&mut self, cx: &mut Context) {
        if self.state == State::Open {
            self.remote.peer.review(&cx.topology);
            self.sessions.values_mut().for_each(|session| session.review(&mut self.remote, cx));
        }
    }

    fn profile(&self) -> Option<&Profile> {
        matches!(self.state, State::Open | State::Claiming).then_some(&self.remote.peer.profile)
    }

    fn report(&self) -> Option<ConnectionReport> {
        self.profile().map(|_| ConnectionReport {
            id: self.remote.peer.id,
            profile: self.remote.peer.profile.clone(),
            is_blocked: self.overdraft.is_some() && self.sessions.values().any(|it| it.publishes()),
            octets: self.octets,
            channels: self.sessions.values().map(|session| session.report()).collect(),
        })
    }

    fn force_close(&mut self, reason: &str, cx: &mut Context) {
        if self.profile().is_some() {
            self.fail(&Refusal::Forced(reason.into()).into(), cx);
        }
    }

    fn shut_down(&mut self, cx: &mut Context) {
        self.close_for_shutdown(cx);
    }

    fn vanish(&mut self, cx: &mut Context) {
        self.release(None, Parting::Lost, cx);
        (self.state, self.expires) = (State::Gone, Time::NEVER);
    }
}
