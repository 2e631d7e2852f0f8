//! A connection: it cuts its input into frames, hands them to channels, and opens and closes.
//!
//! A frame that cannot be acted on yet stays in the input, and the socket is not read until it has
//! been. That is all the back-pressure there is, and what keeps a channel's operations in order.

mod closing;

use std::sync::Arc;
use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, channel, connection};
use bytes::Bytes;

use super::channel::Channel;
use super::frame::{
    BASIC_PUBLISH, CONNECTION_CLOSE, CONNECTION_CLOSE_OK, Frame, FrameType, MethodId,
    PROTOCOL_HEADER,
};
use super::handshake::{self, Progress, Step};
use super::method::{self, Scope};
use crate::base::{ChannelId, ConnectionId, IndexMap, Refusal, Time};
use crate::front::{
    Connection, ConnectionReport, Context, Ends, Handover, Heartbeat, Input, Judgement, Output,
    Peer, Profile, Pulse, Run, Seats, Security, Shortage, Socket,
};
use crate::mail::Notice;

#[derive(Debug)]
pub struct Amqp091 {
    state: State,
    /// When the present state runs out.
    expires: Time,
    input: Input,
    peer: Peer,
    channels: IndexMap<u16, Box<Channel>>,
    channels_opened: u32,
    /// The input holds a whole frame.
    stalled: bool,
    /// It cannot act on that frame yet, so the client's silence and slowness are not its own fault.
    held_up: bool,
    /// It has been told `connection.blocked`, or would have been if it could hear it.
    blocked: bool,
    /// The broker is stopping, so the link at the other end of its pipe is about to close it.
    is_stopping: bool,
    heartbeat: Heartbeat,
    seats: Option<Seats>,
    /// Received and sent.
    octets: [u64; 2],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Greeting,
    /// The client has asked for AMQP 1.0.
    Foreign,
    Handshake(Step),
    /// The verdict on its login is kept from it until the state runs out.
    Judged {
        is_admitted: bool,
    },
    Open,
    /// The client has closed, and gets its `close-ok` after this many answers.
    Releasing(usize),
    /// The broker has closed, and waits for `close-ok`.
    Closing,
    /// Nothing more will be said. Closing a socket with unread input would reset it and could
    /// destroy the last words, so it is read to its end.
    Draining {
        hang_up: bool,
    },
    Gone,
}

impl Amqp091 {
    pub fn new(id: ConnectionId, ends: Ends, cx: &Context) -> Self {
        Self {
            state: State::Greeting,
            expires: cx.now + cx.config.limits.handshake_time,
            input: Input::default(),
            peer: Peer::new(id, ends, cx),
            channels: IndexMap::default(),
            channels_opened: 0,
            stalled: false,
            held_up: false,
            blocked: false,
            is_stopping: false,
            heartbeat: Heartbeat::new(Duration::ZERO, cx.now),
            seats: None,
            octets: [0; 2],
        }
    }

    /// For a link of this broker.
    pub fn piped(id: ConnectionId, cx: &Context) -> Self {
        let mut connection = Self::new(id, Ends::default(), cx);
        Arc::make_mut(&mut connection.peer.profile).pipe = Some(id);
        connection
    }
}

impl Connection for Amqp091 {
    fn is_stalled(&self) -> bool {
        self.stalled
    }

    fn socket(&self) -> Socket {
        match self.state {
            State::Gone => Socket::Close,
            State::Draining { hang_up: true } if self.peer.output.is_empty() => Socket::HangUp,
            _ if self.stalled => Socket::Wait,
            _ => Socket::Read,
        }
    }

    fn output(&self) -> &Output {
        &self.peer.output
    }

    fn read(&mut self, cx: &mut Context, read: &mut dyn FnMut(&mut [u8]) -> usize) {
        let len = self.input.fill(&mut cx.buffers, Frame::size, read);
        (self.stalled, self.octets[0]) = (len > 0, self.octets[0] + len as u64);
        self.heartbeat.received |= self.stalled;
    }

    fn wrote(&mut self, len: usize, cx: &mut Context) {
        self.heartbeat.sent = self.heartbeat.sent.saturating_add(len);
        self.octets[1] += len as u64;
        self.peer.output.advance(len);
        self.peer.repay(&mut cx.post);
    }

    fn resume(&mut self, cx: &mut Context) -> bool {
        if cx.shortage.is_none() {
            self.set_blocked(None);
        }
        let input = std::mem::take(&mut self.input.unread);
        let mut rest = &input[..];
        self.stalled = true;
        let has_more = cx.take_share(|cx| self.step(&input, &mut rest, cx));
        self.input.keep(&input, rest);
        self.held_up = self.stalled && !has_more;
        has_more
    }

    fn deliver(&mut self, run: &mut Run<'_>, cx: &mut Context) {
        let to = run.to;
        let mut channel = self.channels.get_mut(&to.number).filter(|found| found.id == to);
        for delivery in run {
            if self.state == State::Open {
                self.peer.owe(delivery.queue.shard, delivery.message.weight());
            }
            match &mut channel {
                Some(channel) => channel.deliver(delivery, &mut self.peer, cx),
                None => delivery.bounce(&mut cx.post),
            }
        }
    }

    fn notice(&mut self, to: ChannelId, notice: Notice, cx: &mut Context) {
        match &notice {
            Notice::Accepted(accepted) => self.peer.in_flight -= accepted.weight,
            Notice::Answer(..) if to.number == 0 => return self.count_down(cx),
            _ => {}
        }
        let Some(channel) = self.channels.get_mut(&to.number).filter(|found| found.id == to) else {
            return notice.bounce(&mut cx.post);
        };
        let (outcome, method) = (channel.notice(notice, &mut self.peer, cx), channel.method);
        self.conclude(to.number, method, outcome, cx);
    }

    fn end_turn(&mut self, cx: &mut Context) -> Time {
        // A publisher that is waiting for confirms would not otherwise learn why they do not come.
        if cx.shortage.is_none() || self.peer.in_flight > 0 {
            self.set_blocked(cx.shortage);
        }
        self.peer.repay(&mut cx.post);
        self.expires.min(self.heartbeat.due).min(self.peer.next_ack_check(cx.now))
    }

    fn tick(&mut self, cx: &mut Context) {
        if self.expires <= cx.now {
            let State::Judged { is_admitted } = self.state else { return self.vanish(cx) };
            self.expires = cx.now + cx.config.limits.handshake_time;
            let outcome = self.give_verdict(is_admitted, cx);
            return self.conclude(0, (0, 0), outcome, cx);
        }
        if self.heartbeat.due <= cx.now {
            match self.heartbeat.check(cx.now, !self.held_up) {
                Pulse::SendOne if self.peer.output.is_empty() => self.peer.output.heartbeat(),
                Pulse::Fine | Pulse::SendOne => {}
                Pulse::PeerIsSilent => {
                    tracing::warn!(peer = %self.peer.profile.ends.peer, "closing a connection that missed heartbeats");
                    return self.vanish(cx);
                }
            }
        }
        if self.peer.begin_ack_check(cx.now, !self.held_up) {
            self.channels.values_mut().for_each(|channel| channel.check_acks(&mut self.peer, cx));
        }
    }

    fn hand_over(&mut self) -> Option<Handover> {
        (self.state == State::Foreign).then(|| Handover {
            profile: self.peer.profile.clone(),
            input: std::mem::take(&mut self.input),
            expires: self.expires,
        })
    }

    fn secure(&mut self, security: Security) {
        self.peer.secure(security);
    }

    fn review(&mut self, cx: &mut Context) {
        if self.state == State::Open {
            self.peer.review(&cx.topology);
            self.channels.values_mut().for_each(|channel| channel.review(&mut self.peer, cx));
        }
    }

    fn profile(&self) -> Option<&Profile> {
        (self.state == State::Open).then_some(&self.peer.profile)
    }

    fn report(&self) -> Option<ConnectionReport> {
        self.profile().map(|_| ConnectionReport {
            id: self.peer.id,
            profile: self.peer.profile.clone(),
            is_blocked: self.blocked,
            octets: self.octets,
            channels: self.channels.values().map(|channel| channel.report()).collect(),
        })
    }

    fn force_close(&mut self, reason: &str, cx: &mut Context) {
        if self.state == State::Open {
            self.fail(&Refusal::Forced(reason.into()), (0, 0), cx);
        }
    }

    fn shut_down(&mut self, cx: &mut Context) {
        self.close_for_shutdown(cx);
    }

    fn vanish(&mut self, cx: &mut Context) {
        self.release(None, false, cx);
        (self.state, self.expires) = (State::Gone, Time::NEVER);
    }
}

impl Amqp091 {
    /// Acts on one frame, and says whether it did.
    #[inline]
    fn step(&mut self, input: &Bytes, rest: &mut &[u8], cx: &mut Context) -> bool {
        match self.state {
            State::Open | State::Handshake(_) | State::Closing => {}
            State::Greeting => return self.greet(rest, cx),
            State::Judged { .. } | State::Foreign => return false,
            State::Releasing(_) | State::Draining { .. } | State::Gone => *rest = &[],
        }
        let mut after = *rest;
        let frame = match Frame::read(&mut after, self.peer.output.frame_max) {
            Ok(Some(frame)) => frame,
            Ok(None) => {
                self.stalled = false;
                return false;
            }
            Err(refusal) => {
                if self.state != State::Closing {
                    self.fail(&refusal, (0, 0), cx);
                }
                // There is no telling where the next frame begins.
                self.enter(State::Draining { hang_up: true }, cx);
                return true;
            }
        };
        let method = frame.method();
        if self.state == State::Open && self.must_wait(frame, cx) {
            return false;
        }
        let outcome = match self.channels.get_mut(&frame.channel) {
            Some(channel) if channel.is_waiting() => return false,
            Some(channel) => channel.receive(frame, input, &mut after, &mut self.peer, cx),
            None => self.receive(frame, cx),
        };
        *rest = after;
        self.conclude(frame.channel, method, outcome, cx);
        true
    }

    fn greet(&mut self, rest: &mut &[u8], cx: &mut Context) -> bool {
        if let [b'A', b'M', b'Q', b'P', 0 | 3, 1, 0, 0, ..] = rest {
            self.state = State::Foreign;
            return false;
        }
        let Some(header) = rest.split_off(..PROTOCOL_HEADER.len()) else {
            self.stalled = false;
            return false;
        };
        if header == PROTOCOL_HEADER {
            self.peer.output.method(0, handshake::start(&self.peer.profile, cx));
            self.state = State::Handshake(Step::StartOk);
        } else {
            self.peer.output.raw(PROTOCOL_HEADER);
            self.enter(State::Draining { hang_up: true }, cx);
        }
        true
    }

    #[inline]
    fn must_wait(&mut self, frame: Frame<'_>, cx: &Context) -> bool {
        self.peer.is_choked()
            || match frame.method() {
                BASIC_PUBLISH => self.is_blocked(frame.channel, cx) || !self.peer.may_publish(cx),
                CONNECTION_CLOSE => self.channels.values().any(|channel| channel.is_waiting()),
                _ => false,
            }
    }

    #[inline]
    fn is_blocked(&mut self, channel: u16, cx: &Context) -> bool {
        let Some(shortage) = cx.shortage else { return false };
        if self.channels.get(&channel).is_some_and(|channel| channel.is_hoarding(cx)) {
            return false;
        }
        self.set_blocked(Some(shortage));
        true
    }

    fn set_blocked(&mut self, shortage: Option<Shortage>) {
        let has_changed = std::mem::replace(&mut self.blocked, shortage.is_some()) != self.blocked;
        if has_changed && self.peer.client.hears_blocked && self.state == State::Open {
            let method = match shortage {
                Some(shortage) => connection::AMQPMethod::Blocked(connection::Blocked {
                    reason: shortage.reason().into(),
                }),
                None => connection::AMQPMethod::Unblocked(connection::Unblocked {}),
            };
            self.peer.output.method(0, method);
        }
    }

    /// A frame that is for no open channel.
    fn receive(&mut self, frame: Frame<'_>, cx: &mut Context) -> Result<(), Refusal> {
        match (self.state, frame.channel, frame.kind) {
            (State::Closing, 0, _) if frame.method() == CONNECTION_CLOSE_OK => self.vanish(cx),
            (State::Closing, 0, _) if frame.method() == CONNECTION_CLOSE => self.say_goodbye(cx),
            (State::Closing, ..) | (_, 0, FrameType::Heartbeat) => {}
            (_, 0, FrameType::Method) => match method::decode(frame)? {
                AMQPClass::Connection(method) => self.control(method, cx)?,
                _ => return Err(Refusal::WrongChannel("channel 0 takes only connection methods")),
            },
            (State::Open, 1.., FrameType::Method) => match method::decode(frame)? {
                AMQPClass::Channel(channel::AMQPMethod::Open(_)) => self.open(frame.channel, cx)?,
                // The end of two closes that crossed.
                AMQPClass::Channel(channel::AMQPMethod::CloseOk(_)) => {}
                _ => return Err(Refusal::WrongChannel("expected 'channel.open'")),
            },
            (State::Open, 1.., FrameType::Header | FrameType::Body) => {
                return Err(Refusal::WrongChannel("expected 'channel.open'"));
            }
            _ => return Err(Refusal::UnexpectedFrame("unexpected frame on this channel")),
        }
        Ok(())
    }

    fn control(&mut self, method: connection::AMQPMethod, cx: &mut Context) -> Result<(), Refusal> {
        match (self.state, method) {
            (_, connection::AMQPMethod::Close(_)) => self.close(cx),
            (State::Handshake(step), method) => match step.advance(method, &mut self.peer, cx)? {
                Progress::Next(step) => self.state = State::Handshake(step),
                Progress::Judged(Judgement { is_admitted, delay: Duration::ZERO }) => {
                    self.give_verdict(is_admitted, cx)?
                }
                Progress::Judged(Judgement { is_admitted, delay }) => {
                    (self.state, self.expires) = (State::Judged { is_admitted }, cx.now + delay);
                }
                Progress::Done(seats) => {
                    (self.state, self.expires, self.seats) =
                        (State::Open, Time::NEVER, Some(seats));
                    self.heartbeat = Heartbeat::new(self.peer.profile.heartbeat, cx.now);
                    cx.counts.connections.opened += 1;
                    let Profile { ends, user, vhost, .. } = &*self.peer.profile;
                    tracing::debug!(peer = %ends.peer, user = &**user, vhost = &**vhost, "connection opened");
                }
            },
            _ => return Err(Refusal::InvalidCommand("unexpected method on an open connection")),
        }
        Ok(())
    }

    fn give_verdict(&mut self, is_admitted: bool, cx: &Context) -> Result<(), Refusal> {
        if !is_admitted {
            return Err(Refusal::LoginRefused(self.peer.profile.mechanism.clone()));
        }
        self.peer.output.method(0, handshake::tune(cx));
        self.state = State::Handshake(Step::TuneOk);
        Ok(())
    }

    fn open(&mut self, number: u16, cx: &mut Context) -> Result<(), Refusal> {
        let channel_max = self.peer.profile.channel_max;
        if number > channel_max {
            return Err(Refusal::LimitReached { what: "channel", limit: channel_max.into() });
        }
        let seat = self.peer.open_channel(cx)?;
        self.channels_opened = self.channels_opened.wrapping_add(1);
        let id = ChannelId { connection: self.peer.id, number, serial: self.channels_opened };
        self.channels.insert(number, Box::new(Channel::new(id, seat)));
        self.peer.output.method(number, channel::AMQPMethod::OpenOk(channel::OpenOk {}));
        Ok(())
    }

    /// Deals with how a frame or a notice turned out.
    #[inline]
    fn conclude(
        &mut self,
        number: u16,
        method: MethodId,
        outcome: Result<(), Refusal>,
        cx: &mut Context,
    ) {
        match outcome {
            Ok(()) if std::mem::take(&mut self.peer.channel_ended) => {
                self.channels.swap_remove(&number);
                cx.counts.channels.closed += 1;
            }
            Ok(()) => {}
            Err(refusal) => match (method::reply(&refusal).0, self.channels.get_mut(&number)) {
                (Scope::Channel, Some(channel)) => channel.fail(&refusal, &mut self.peer, cx),
                _ => self.fail(&refusal, method, cx),
            },
        }
    }
}
