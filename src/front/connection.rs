//! A connection, as its shard sees it.

use std::any::Any;
use std::fmt::Debug;
use std::sync::Arc;

use super::{ConnectionReport, Context, Input, Output, Profile, Security};
use crate::base::{ChannelId, Time};
use crate::mail::{Delivery, Notice};

/// Whatever holds a slot on a shard, and so has addresses that queues can send mail to.
pub trait Connection: Any + Debug + Send {
    fn socket(&self) -> Socket;

    fn output(&self) -> &Output;

    /// Its TLS handshake is over, and none of its input has come yet.
    fn secure(&mut self, security: Security);

    /// `read` fills a buffer and returns how much it put there. `resume` then acts on it.
    fn read(&mut self, cx: &mut Context, read: &mut dyn FnMut(&mut [u8]) -> usize);

    fn wrote(&mut self, len: usize, cx: &mut Context);

    /// Whether it has input that it has yet to act on.
    fn is_stalled(&self) -> bool;

    /// Acts on input. Says whether it stopped only to give others a turn.
    fn resume(&mut self, cx: &mut Context) -> bool;

    /// Gives up the socket, if the client turns out to speak AMQP 1.0.
    fn hand_over(&mut self) -> Option<Handover> {
        None
    }

    /// Takes the whole run.
    fn deliver(&mut self, run: &mut Run<'_>, cx: &mut Context);

    /// Any notice but a delivery.
    fn notice(&mut self, to: ChannelId, notice: Notice, cx: &mut Context);

    /// Ends a turn in which something happened here, and returns when `tick` is due.
    fn end_turn(&mut self, cx: &mut Context) -> Time;

    fn tick(&mut self, cx: &mut Context);

    /// Users, permissions or policies have changed.
    fn review(&mut self, cx: &mut Context);

    /// `None` unless it is open.
    fn profile(&self) -> Option<&Profile>;

    fn report(&self) -> Option<ConnectionReport>;

    fn force_close(&mut self, reason: &str, cx: &mut Context);

    /// The broker is stopping.
    fn shut_down(&mut self, cx: &mut Context);

    /// The socket is closed, or is to be.
    fn vanish(&mut self, cx: &mut Context);
}

/// What a connection wants done with its socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Socket {
    Read,
    /// Leave the input where it is for now.
    Wait,
    /// Shut down the sending half, and read.
    HangUp,
    Close,
}

/// A client that has said no more than its protocol header, which is still in the input.
#[derive(Debug)]
pub struct Handover {
    pub profile: Arc<Profile>,
    pub input: Input,
    /// When its time for the handshake runs out.
    pub expires: Time,
}

/// The deliveries for one address that lie at the front of some notices.
#[derive(Debug)]
pub struct Run<'a> {
    pub to: ChannelId,
    pub rest: &'a [Notice],
}

impl<'a> Iterator for Run<'a> {
    type Item = &'a Delivery;

    #[inline]
    fn next(&mut self) -> Option<&'a Delivery> {
        let [Notice::Deliver(to, delivery), after @ ..] = self.rest else { return None };
        (*to == self.to).then_some(delivery).inspect(|_| self.rest = after)
    }
}
