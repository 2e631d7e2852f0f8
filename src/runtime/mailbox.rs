//! A shard's one inbox and one waker.

use std::sync::mpsc;
use std::task::Waker;

use atomic_waker::AtomicWaker;
use crossbeam::queue::SegQueue;
use tokio::sync::oneshot;

use crate::base::{ChannelId, Refusal};
use crate::front::{Ends, Shortage};
use crate::mail::{Answer, Parcel, Post};
use crate::shard::Shard;
use crate::store::Done;

/// It needs no bound of its own: credit bounds the mail that carries messages.
#[derive(Debug, Default)]
pub struct Mailbox {
    envelopes: SegQueue<Envelope>,
    waker: AtomicWaker,
}

pub enum Envelope {
    Parcel(Parcel),
    Done(Done),
    /// The socket in this slot may be readable or writable.
    Ready(usize),
    Accepted(socket2::Socket, Ends, Option<Box<rustls::ServerConnection>>),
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
