//! An AMQP 0-9-1 client, for one end of a link. It sends a script of requests, and reports the
//! deliveries and confirms that come back. Anything else that goes wrong ends it.

mod delivery;
mod login;
mod request;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;

use super::uri::CONNECTION_TIME;
use super::{Uri, Wire};
use crate::amqp091::frame::{
    BASIC_ACK, BASIC_NACK, CHANNEL_CLOSE, CHANNEL_CLOSE_OK, CONNECTION_CLOSE, CONNECTION_CLOSE_OK,
    Frame, FrameType, MethodId, PROTOCOL_HEADER, SettleMethod,
};
use crate::base::{Name, Refusal, Time};
use crate::front::{Context, Heartbeat, Output, Pulse};
use crate::message::Reader;
use delivery::Pieces;
use request::Fallback;

pub use delivery::Delivery;
pub use request::{EXCHANGE_DECLARE, MAIN, PRECONDITION_FAILED, Request, Shape};

#[derive(Debug)]
pub struct Client {
    pub uri: Uri,
    /// What the server calls its cluster, if it says.
    pub cluster: Name,
    pub is_blocked: bool,
    /// The queue that was last declared or found, and how many ready messages it had.
    pub declared: Name,
    pub counted: u32,
    /// Whether the last request that had a fallback needed it.
    pub fell_back: bool,
    /// A queue of this broker that is to get whatever it publishes.
    pub funnel: Option<Name>,
    title: Name,
    phase: Phase,
    /// When the handshake runs out.
    expires: Time,
    heartbeat: Heartbeat,
    script: VecDeque<Request>,
    awaited: usize,
    /// That of the one request that is awaited.
    fallback: Option<Fallback>,
    pieces: Option<Pieces>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Greeting,
    Open,
    /// It closes once its script is through.
    Leaving,
    Closing,
    Closed,
}

#[derive(Debug)]
pub enum Event {
    Delivered(Delivery),
    Confirmed { number: u64, multiple: bool, rejected: bool },
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub reason: String,
    /// The reply code and the method, if the server refused one.
    pub refused: Option<(u16, MethodId)>,
}

const MALFORMED: &str = "the server broke the protocol";
const AWAITED_MAX: usize = 256;

impl Client {
    pub fn new(uri: Uri, title: Name, wire: &mut Wire, now: Time) -> Self {
        wire.output.raw(PROTOCOL_HEADER);
        Self {
            expires: now + uri.server.as_ref().map_or(CONNECTION_TIME, |server| server.timeout),
            uri,
            cluster: Name::default(),
            is_blocked: false,
            declared: Name::default(),
            counted: 0,
            fell_back: false,
            funnel: None,
            title,
            phase: Phase::Greeting,
            heartbeat: Heartbeat::new(Duration::ZERO, now),
            script: VecDeque::new(),
            awaited: 0,
            fallback: None,
            pieces: None,
        }
    }

    pub fn ask(&mut self, requests: impl IntoIterator<Item = Request>) {
        self.script.extend(requests);
    }

    /// Whether it is open, and all that it was asked has been done.
    pub fn is_idle(&self) -> bool {
        self.phase == Phase::Open && self.script.is_empty() && self.awaited == 0
    }

    pub fn is_closed(&self) -> bool {
        self.phase == Phase::Closed
    }

    pub fn leave(&mut self) {
        self.phase = if self.phase == Phase::Open { Phase::Leaving } else { Phase::Closed };
    }

    /// Spares the server a warning about a lost client, if it is still listening.
    pub fn abandon(self, wire: &mut Wire) {
        if matches!(self.phase, Phase::Open | Phase::Leaving) {
            say_goodbye(&mut wire.output);
        }
        wire.is_closed = true;
    }

    /// Acts on all the input that there is.
    pub fn listen(
        &mut self,
        wire: &mut Wire,
        cx: &Context,
        events: &mut Vec<Event>,
    ) -> Result<(), Failure> {
        if !std::mem::take(&mut wire.has_news) {
            return Ok(());
        }
        self.heartbeat.received = true;
        let input = std::mem::take(&mut wire.input.unread);
        let mut rest = &input[..];
        if self.phase == Phase::Greeting && rest.starts_with(&PROTOCOL_HEADER[..4]) {
            return Err("the server does not speak AMQP 0-9-1".into());
        }
        while let Some(frame) = Frame::read(&mut rest, wire.output.frame_max)? {
            events.extend(match frame.kind {
                FrameType::Heartbeat => None,
                FrameType::Header | FrameType::Body => self.add_piece(frame)?,
                FrameType::Method => self.hear(frame, (&input, &mut rest), &mut wire.output, cx)?,
            });
        }
        wire.input.keep(&input, rest);
        Ok(())
    }

    /// Sends what is due, and returns when to be called again.
    pub fn speak(&mut self, wire: &mut Wire, now: Time) -> Result<Time, Failure> {
        if self.expires <= now {
            return Err("the server did not finish the handshake in time".into());
        }
        while matches!(self.phase, Phase::Open | Phase::Leaving)
            && self.fallback.is_none()
            && let Some(request) = self.script.pop_front_if(|next| {
                self.awaited < if next.fallback.is_some() { 1 } else { AWAITED_MAX }
            })
        {
            wire.output.request(request.channel, &request.payload);
            self.awaited += usize::from(request.is_answered);
            self.fell_back &= request.fallback.is_none();
            self.fallback = request.fallback;
        }
        if self.phase == Phase::Leaving && self.script.is_empty() && self.awaited == 0 {
            say_goodbye(&mut wire.output);
            self.phase = Phase::Closing;
        }
        if self.heartbeat.due <= now {
            self.heartbeat.sent = std::mem::take(&mut wire.sent);
            match self.heartbeat.check(now, !wire.has_news) {
                Pulse::SendOne if wire.output.is_empty() => wire.output.heartbeat(),
                Pulse::Fine | Pulse::SendOne => {}
                Pulse::PeerIsSilent => return Err("the server missed its heartbeats".into()),
            }
        }
        Ok(self.expires.min(self.heartbeat.due))
    }

    fn hear(
        &mut self,
        frame: Frame<'_>,
        input: (&Bytes, &mut &[u8]),
        output: &mut Output,
        cx: &Context,
    ) -> Result<Option<Event>, Failure> {
        let (method, mut arguments) = (frame.method(), frame.arguments());
        match method {
            _ if self.pieces.is_some() && frame.channel == MAIN => return Err(MALFORMED.into()),
            (60, 60) => {
                return self.begin_delivery(arguments, input, output.frame_max, &cx.buffers);
            }
            BASIC_ACK | BASIC_NACK => {
                let SettleMethod { tag, multiple, .. } =
                    SettleMethod::parse(method, arguments).ok_or(MALFORMED)?;
                let rejected = method == BASIC_NACK;
                return Ok(Some(Event::Confirmed { number: tag, multiple, rejected }));
            }
            (60, 50) => return Err("the queue has gone".into()),
            (60, 30) if self.phase == Phase::Open => {
                return Err("the consumer was cancelled".into());
            }
            (60, 30) => {}
            (10, 10) if self.phase == Phase::Greeting => self.started(arguments, output)?,
            (10, 30) if self.phase == Phase::Greeting => self.tuned(arguments, output, cx.now)?,
            (10, 41) if self.phase == Phase::Greeting => self.opened(),
            (10, 60 | 61) => self.is_blocked = method.1 == 60,
            CONNECTION_CLOSE => {
                output.request(0, &Request::new(CONNECTION_CLOSE_OK).payload);
                self.phase = Phase::Closed;
                return Err(Failure::read(arguments).ok_or(MALFORMED)?);
            }
            CONNECTION_CLOSE_OK if self.phase == Phase::Closing => self.phase = Phase::Closed,
            CHANNEL_CLOSE => {
                output.request(frame.channel, &Request::new(CHANNEL_CLOSE_OK).payload);
                self.fall_back(Failure::read(arguments).ok_or(MALFORMED)?, frame.channel)?;
            }
            _ => {
                self.awaited = self.awaited.checked_sub(1).ok_or(MALFORMED)?;
                self.fallback = None;
                if method == (50, 11) {
                    let (name, count) = arguments.short().zip(arguments.u32()).ok_or(MALFORMED)?;
                    (self.declared, self.counted) = (name.into(), count);
                }
            }
        }
        Ok(None)
    }

    fn fall_back(&mut self, failure: Failure, channel: u16) -> Result<(), Failure> {
        let code = failure.refused.map(|(code, _)| code);
        let (_, instead) = self.fallback.take_if(|(own, _)| Some(*own) == code).ok_or(failure)?;
        instead.into_iter().rev().for_each(|request| self.script.push_front(request));
        self.script.push_front(Request::open_channel(channel));
        (self.awaited, self.fell_back) = (0, true);
        Ok(())
    }
}

fn say_goodbye(output: &mut Output) {
    output.request(0, &Request::new(CONNECTION_CLOSE).u16(200).short("Goodbye").u32(0).payload);
}

impl Failure {
    /// From the arguments of either kind of close.
    fn read(mut close: Reader<'_>) -> Option<Self> {
        let (code, text) = (close.u16()?, String::from_utf8_lossy(close.short()?));
        Some(Self { reason: text.into(), refused: Some((code, (close.u16()?, close.u16()?))) })
    }
}

impl From<&str> for Failure {
    fn from(reason: &str) -> Self {
        Self { reason: reason.into(), refused: None }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        format!("{MALFORMED}: {refusal}").as_str().into()
    }
}
