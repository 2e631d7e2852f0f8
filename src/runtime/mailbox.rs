//! A shard's one inbox, and the bell that wakes it.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::mpsc;

use crossbeam::queue::SegQueue;
use rustix::event::{EventfdFlags, eventfd};
use tokio::sync::oneshot;

use super::dial::Dialled;
use crate::base::{ChannelId, Refusal};
use crate::cluster::PeerEvent;
use crate::front::{Ends, Shortage};
use crate::links::Ticket;
use crate::mail::{Answer, Parcel, Post};
use crate::shard::Shard;
use crate::store::Done;

/// It needs no bound of its own: credit bounds the mail that carries messages.
#[derive(Debug)]
pub struct Mailbox {
    envelopes: SegQueue<Envelope>,
    is_asleep: AtomicBool,
    /// Watched for edges, so it is never read.
    bell: OwnedFd,
}

pub enum Envelope {
    Parcel(Parcel),
    Done(Done),
    Accepted(socket2::Socket, Ends, Option<Box<rustls::Connection>>),
    Dialled(Ticket, Result<Dialled, String>),
    Peer(PeerEvent),
    Shortage(Option<Shortage>),
    Visit(Box<dyn FnOnce(&mut Shard) + Send>),
    /// An operator's.
    Request(Box<Sending>, Reply),
    /// The two steps of a clean stop. The shard drops the sender when it has done one.
    CloseConnections(mpsc::Sender<()>),
    Seal(mpsc::Sender<()>),
}

pub type Sending = dyn FnOnce(ChannelId, &mut Post) + Send;
pub type Reply = oneshot::Sender<Result<Answer, Refusal>>;

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self { envelopes: SegQueue::new(), is_asleep: AtomicBool::new(false), bell })
    }

    pub fn send(&self, envelope: Envelope) {
        self.envelopes.push(envelope);
        // With the fence in `fall_asleep`: either the shard sees this envelope, or we see it asleep.
        fence(Ordering::SeqCst);
        if self.is_asleep.swap(false, Ordering::Relaxed) {
            rustix::io::write(&self.bell, &1_u64.to_ne_bytes()).expect("it counts to 2^64");
        }
    }

    /// What is there now, and no more, so that a busy sender cannot keep a turn from starting.
    pub fn take(&self) -> impl Iterator<Item = Envelope> {
        std::iter::from_fn(|| self.envelopes.pop()).take(self.envelopes.len())
    }

    pub fn is_empty(&self) -> bool {
        self.envelopes.is_empty()
    }

    pub fn bell(&self) -> &OwnedFd {
        &self.bell
    }

    /// Asks the next sender to ring the bell, and says whether there is no mail yet.
    pub fn fall_asleep(&self) -> bool {
        self.is_asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.is_empty()
    }

    pub fn wake_up(&self) {
        self.is_asleep.store(false, Ordering::Relaxed);
    }
}
