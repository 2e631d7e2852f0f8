//! A shard's one inbox and one waker.

use std::net::SocketAddr;
use std::sync::mpsc;
use std::task::Waker;

use atomic_waker::AtomicWaker;
use crossbeam::queue::SegQueue;
use tokio::sync::oneshot;

use crate::amqp091::Shortage;
use crate::mail::Parcel;
use crate::shard::Counts;
use crate::store::Done;

/// It needs no bound of its own: credit bounds the mail that carries messages.
#[derive(Debug, Default)]
pub struct Mailbox {
    envelopes: SegQueue<Envelope>,
    waker: AtomicWaker,
}

#[derive(Debug)]
pub enum Envelope {
    Parcel(Parcel),
    Done(Done),
    /// The socket in this slot may be readable or writable.
    Ready(usize),
    Accepted(socket2::Socket, SocketAddr),
    Shortage(Option<Shortage>),
    Count(oneshot::Sender<Counts>),
    /// The two steps of a clean stop. The shard drops the sender when it has done one.
    CloseConnections(mpsc::Sender<()>),
    Seal(mpsc::Sender<()>),
}

impl Mailbox {
    pub fn send(&self, envelope: Envelope) {
        self.envelopes.push(envelope);
        self.waker.wake();
    }

    /// What is there now, and no more, so that a busy sender cannot keep a turn from starting.
    pub fn take(&self) -> impl Iterator<Item = Envelope> {
        std::iter::from_fn(|| self.envelopes.pop()).take(self.envelopes.len())
    }

    /// Asks to be woken by the next envelope, and says whether there is none yet.
    pub fn watch(&self, waker: &Waker) -> bool {
        self.waker.register(waker);
        self.envelopes.is_empty()
    }
}
