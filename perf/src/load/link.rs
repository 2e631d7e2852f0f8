//! A non-blocking connection, and the housekeeping that producers and consumers share.

use std::io::{ErrorKind, Write};
use std::os::fd::AsRawFd;

use amq_protocol::protocol::{AMQPClass, basic, channel, connection};
use anyhow::{Context, Result, bail};
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use crate::amqp::{Client, Decoder, Event, Refusal, Socket, encode};

pub struct Link {
    /// Whole frames waiting to be written.
    pub outgoing: Vec<u8>,
    /// The reason given, while the broker blocks publishing.
    pub blocked: Option<String>,
    pub state: State,
    /// Read and written so far.
    pub wire_bytes: u64,
    socket: Socket,
    decoder: Decoder,
    /// The start of a frame whose end has not arrived.
    unread: Vec<u8>,
    heartbeat_seconds: u16,
    readable: bool,
    writable: bool,
    hung_up: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Open,
    Closing,
    Closed,
}

impl Link {
    pub fn new(client: Client) -> Result<Self> {
        client.socket.tcp().set_nonblocking(true)?;
        Ok(Self {
            outgoing: Vec::new(),
            blocked: client.blocked,
            state: State::Open,
            wire_bytes: 0,
            socket: client.socket,
            decoder: client.decoder,
            unread: client.unread,
            heartbeat_seconds: client.heartbeat_seconds,
            readable: true,
            writable: true,
            hung_up: false,
        })
    }

    pub fn register(&mut self, registry: &Registry, token: Token) -> Result<()> {
        let descriptor = self.socket.tcp().as_raw_fd();
        Ok(registry.register(
            &mut SourceFd(&descriptor),
            token,
            Interest::READABLE | Interest::WRITABLE,
        )?)
    }

    pub fn note_readiness(&mut self, event: &mio::event::Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.writable |= event.is_writable();
    }

    pub fn readable(&self) -> bool {
        self.readable && self.state != State::Closed
    }

    pub fn has_work(&self) -> bool {
        self.readable()
            || (self.writable && (!self.outgoing.is_empty() || self.socket.has_backlog()))
    }

    /// Reads once, and returns all the bytes not yet decoded. Every link reads into the same
    /// `scratch`, which therefore stays in the cache however many there are.
    pub fn read<'s>(&mut self, scratch: &'s mut [u8]) -> Result<&'s [u8]> {
        let (kept, free) = scratch.split_at_mut(self.unread.len());
        kept.copy_from_slice(&self.unread);
        let length = match self.socket.read_available(free) {
            Ok(length @ 1..) => length,
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            _ if self.state == State::Closing => {
                self.state = State::Closed;
                0
            }
            Ok(0) => bail!("the broker dropped a connection"),
            Err(error) => return Err(error).context("cannot read from the broker"),
        };
        // A short read emptied the socket, which spares a call just to hear `WouldBlock`. The
        // exception is a hang-up behind the data, for which no further event will come.
        self.readable = length == free.len() || self.hung_up;
        self.wire_bytes += length as u64;
        Ok(&scratch[..self.unread.len() + length])
    }

    /// Takes the next event that is not mere housekeeping. Call it until it returns `None`.
    #[inline]
    pub fn next_event(&mut self, input: &mut &[u8]) -> Result<Option<Event>> {
        while let Some(event) = self.decoder.next(input)? {
            let handled = match &event {
                Event::Method(method) => self.housekeep(method)?,
                _ => false,
            };
            if !handled && self.state == State::Open {
                return Ok(Some(event));
            }
        }
        self.unread.clear();
        self.unread.extend_from_slice(input);
        Ok(None)
    }

    /// Writes as much as the socket takes, and returns how much that was.
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        let mut written = 0;
        while self.writable && (written < bytes.len() || self.socket.has_backlog()) {
            match self.socket.write(&bytes[written..]) {
                Ok(length) => written += length,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                // Left for the next read to report, since the broker may have said why.
                Err(_) => (self.writable, self.readable, self.hung_up) = (false, true, true),
            }
        }
        self.wire_bytes += written as u64;
        written
    }

    pub fn flush(&mut self) {
        if !self.outgoing.is_empty() || self.socket.has_backlog() {
            let mut outgoing = std::mem::take(&mut self.outgoing);
            let written = self.write(&outgoing);
            outgoing.drain(..written);
            self.outgoing = outgoing;
        }
    }

    /// Call once a second. Queues a heartbeat twice in each agreed interval.
    pub fn keep_alive(&mut self, second: u64) {
        let period = u64::from(self.heartbeat_seconds).div_ceil(2);
        if period > 0 && second.is_multiple_of(period) && self.state == State::Open {
            encode::heartbeat(&mut self.outgoing);
        }
    }

    pub fn close(&mut self) {
        if self.state == State::Open {
            encode::connection_close(&mut self.outgoing);
            self.state = State::Closing;
        }
    }

    /// Returns whether `method` was dealt with.
    #[cold]
    fn housekeep(&mut self, method: &AMQPClass) -> Result<bool> {
        use connection::AMQPMethod::{Blocked, Close, CloseOk, Unblocked};
        match method {
            AMQPClass::Connection(Blocked(why)) => self.blocked = Some(why.reason.to_string()),
            AMQPClass::Connection(Unblocked(_)) => self.blocked = None,
            AMQPClass::Connection(CloseOk(_)) => self.state = State::Closed,
            AMQPClass::Connection(Close(close)) => {
                bail!(Refusal::new(close.reply_code, &close.reply_text))
            }
            AMQPClass::Channel(channel::AMQPMethod::Close(close)) => {
                bail!(Refusal::new(close.reply_code, &close.reply_text))
            }
            _ if self.state != State::Open => {}
            AMQPClass::Channel(channel::AMQPMethod::Flow(flow)) => {
                self.blocked = (!flow.active).then(|| "channel.flow".to_owned());
                let reply = channel::AMQPMethod::FlowOk(channel::FlowOk { active: flow.active });
                encode::method(&mut self.outgoing, AMQPClass::Channel(reply));
            }
            AMQPClass::Basic(basic::AMQPMethod::Cancel(_)) => {
                bail!("the broker cancelled a consumer; was its queue deleted?")
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}
