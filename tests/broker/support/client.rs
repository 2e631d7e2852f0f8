//! One blocking connection: it writes what it is told to and sorts whatever arrives.
//!
//! The `try_` methods return `None` once the socket has closed. Anything else unexpected panics.

use std::any::type_name;
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use amq_protocol::protocol::{AMQPClass, parse_class};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::wire::{self, Frame};
use super::{Content, Method, PATIENCE, Request, basic, channel, connection};

/// How the broker ended a channel or a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Closed {
    Channel(u16),
    Connection(u16),
    /// The socket closed without a `connection.close`.
    Silently,
}

pub struct Client {
    socket: BufReader<TcpStream>,
    /// The channel that methods and messages go out on.
    pub channel: u16,
    pub frame_max: usize,
    pub inbox: Inbox,
}

/// What has been read from the socket and not yet taken by the test.
#[derive(Default)]
pub struct Inbox {
    pub methods: VecDeque<(u16, AMQPClass)>,
    pub deliveries: VecDeque<Content<basic::Deliver>>,
    pub fetched: Option<Content<basic::GetOk>>,
    pub returns: VecDeque<Content<basic::Return>>,
    /// By channel, for those in confirm mode.
    pub confirms: HashMap<u16, Confirms>,
    pub heartbeats: usize,
    pub blocked: bool,
    /// The reply text of the last close.
    pub reason: String,
}

#[derive(Default)]
pub struct Confirms {
    pub published: u64,
    pub outstanding: BTreeSet<u64>,
}

impl Client {
    /// A socket on which nothing has been said yet.
    pub fn dial(address: SocketAddr) -> Self {
        let socket = TcpStream::connect(address).expect("the AMQP port accepts");
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self {
            socket: BufReader::new(socket),
            channel: 0,
            frame_max: 4096,
            inbox: Inbox::default(),
        }
    }

    pub fn on(&mut self, channel: u16) -> &mut Self {
        self.channel = channel;
        self
    }

    /// A closed socket is left for the next read to report, after any reason that came first.
    #[track_caller]
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        if let Err(error) = self.socket.get_mut().write_all(bytes) {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "the broker has stopped reading");
        }
    }

    #[track_caller]
    pub fn send(&mut self, method: impl Method) {
        self.send_bytes(&wire::method(self.channel, method));
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, request: R) -> R::Reply {
        self.send(request);
        self.expect()
    }

    #[track_caller]
    pub fn try_call<R: Request>(&mut self, request: R) -> Option<R::Reply> {
        self.send(request);
        self.try_expect()
    }

    /// The next method that is not a delivery, a return or a confirm. It must be an `M`.
    #[track_caller]
    pub fn expect<M: Method>(&mut self) -> M {
        self.try_expect().expect("the socket stays open")
    }

    #[track_caller]
    pub fn try_expect<M: Method>(&mut self) -> Option<M> {
        let (channel, class) = self.try_wait(|inbox| inbox.methods.pop_front())?;
        let Some(method) = M::from_class(&class) else {
            panic!("expected {}, got {class:?}", type_name::<M>());
        };
        assert_eq!(channel, self.channel, "{method:?} came on another channel");
        Some(method)
    }

    /// Waits for an `M`, or for the close that comes in its place.
    #[track_caller]
    pub fn outcome<M: Method>(&mut self) -> Result<M, Closed> {
        let first = self.try_wait(|inbox| inbox.methods.front().map(|(_, m)| M::from_class(m)));
        match first.flatten() {
            Some(_) => Ok(self.expect()),
            None => Err(self.closed()),
        }
    }

    /// Sends a method that the broker must answer with a close.
    #[track_caller]
    pub fn refusal(&mut self, method: impl Method) -> Closed {
        self.send(method);
        self.closed()
    }

    /// Waits for a close and acknowledges it. A closed channel is opened again.
    #[track_caller]
    pub fn closed(&mut self) -> Closed {
        let Some((channel, class)) = self.try_wait(|inbox| inbox.methods.pop_front()) else {
            return Closed::Silently;
        };
        if let Some(close) = connection::Close::from_class(&class) {
            self.inbox.reason = close.reply_text.into();
            self.on(0).send(connection::CloseOk {});
            return Closed::Connection(close.reply_code);
        }
        let Some(close) = channel::Close::from_class(&class) else {
            panic!("expected a close, got {class:?}");
        };
        assert_eq!(channel, self.channel, "another channel was closed: {close:?}");
        self.inbox.reason = close.reply_text.into();
        self.send(channel::CloseOk {});
        self.open_channel(channel);
        Closed::Channel(close.reply_code)
    }

    /// Whether nothing has arrived that is still unread. It does not wait.
    pub fn has_heard_nothing(&self) -> bool {
        let peeked = recv(self.socket.get_ref(), &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        self.socket.buffer().is_empty() && peeked.err() == Some(Errno::AGAIN)
    }

    /// Every byte up to the end of the stream, framed or not.
    pub fn remaining_bytes(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = self.socket.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        bytes
    }

    /// Reads until `take` finds what it wants. Any method that it passes over is a surprise.
    #[track_caller]
    pub fn try_wait<T>(&mut self, mut take: impl FnMut(&mut Inbox) -> Option<T>) -> Option<T> {
        loop {
            if let Some(found) = take(&mut self.inbox) {
                return Some(found);
            }
            assert!(self.inbox.methods.is_empty(), "unexpected {:?}", self.inbox.methods);
            self.receive()?;
        }
    }

    #[track_caller]
    pub fn wait<T>(&mut self, take: impl FnMut(&mut Inbox) -> Option<T>) -> T {
        self.try_wait(take).expect("the socket stays open")
    }

    #[track_caller]
    fn receive(&mut self) -> Option<()> {
        use basic::AMQPMethod::{Ack, Deliver, GetOk, Return};
        use connection::AMQPMethod::{Blocked, Unblocked};

        let Frame { kind, channel, payload } = self.read_frame()?;
        if kind == wire::HEARTBEAT {
            self.inbox.heartbeats += 1;
            return Some(());
        }
        assert_eq!(kind, wire::METHOD, "content came without a method");
        match parse_class(&payload[..]).expect("the broker's methods parse").1 {
            AMQPClass::Basic(Deliver(method)) => {
                let content = self.read_content(channel, method)?;
                self.inbox.deliveries.push_back(content);
            }
            AMQPClass::Basic(Return(method)) => {
                let content = self.read_content(channel, method)?;
                self.inbox.returns.push_back(content);
            }
            AMQPClass::Basic(GetOk(method)) => {
                self.inbox.fetched = Some(self.read_content(channel, method)?);
            }
            AMQPClass::Basic(Ack(ack)) => {
                self.inbox.confirms.get_mut(&channel).expect("confirms were selected").settle(&ack);
            }
            AMQPClass::Connection(Blocked(_)) => self.inbox.blocked = true,
            AMQPClass::Connection(Unblocked(_)) => self.inbox.blocked = false,
            class => self.inbox.methods.push_back((channel, class)),
        }
        Some(())
    }

    #[track_caller]
    fn read_content<M>(&mut self, channel: u16, method: M) -> Option<Content<M>> {
        let mut header = self.read_frame()?;
        assert_eq!((header.kind, header.channel), (wire::HEADER, channel));
        let raw_properties = header.payload.split_off(12);
        let size = u64::from_be_bytes(*header.payload.last_chunk().unwrap()) as usize;

        let mut body = Vec::with_capacity(size);
        while body.len() < size {
            let part = self.read_frame()?;
            assert_eq!((part.kind, part.channel), (wire::BODY, channel));
            body.extend_from_slice(&part.payload);
        }
        assert_eq!(body.len(), size, "the body is longer than its header said");
        Some(Content { method, raw_properties, body })
    }

    #[track_caller]
    fn read_frame(&mut self) -> Option<Frame> {
        match wire::read_frame(&mut self.socket, self.frame_max) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("the broker is silent"),
            frame => frame.ok(),
        }
    }
}

impl Confirms {
    fn settle(&mut self, ack: &basic::Ack) {
        let tag = ack.delivery_tag;
        assert!(self.outstanding.remove(&tag), "publish {tag} was confirmed twice or never sent");
        if ack.multiple {
            self.outstanding = self.outstanding.split_off(&tag);
        }
    }
}
