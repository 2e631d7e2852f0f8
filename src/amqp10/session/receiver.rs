//! A link on which the client sends: its credit, and the joining of transfers into messages.

use crate::amqp10::Remote;
use crate::amqp10::address::Address;
use crate::amqp10::fault::{Fault, INVALID_FIELD, NOT_IMPLEMENTED};
use crate::amqp10::frame::Transfer;
use crate::amqp10::output::Credit;
use crate::base::{Name, Refusal};
use crate::config::Limits;
use crate::front::Context;

#[derive(Debug)]
pub struct Receiver {
    pub sink: Sink,
    delivery_count: u32,
    /// What the client was last granted and has not used. It may use that even after a shortage has
    /// taken it away, since it may not have heard yet.
    credit: u32,
    is_rationed: bool,
    unfinished: Option<Box<Incoming>>,
}

#[derive(Debug)]
pub enum Sink {
    Node(Address),
    /// Each message says where it is to go.
    Relay,
    Coordinator,
    /// With the name that it shares with the link for replies.
    Management(Name),
}

/// What the first transfer of a message says.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub handle: u32,
    pub id: u32,
    pub settled: bool,
    pub transaction: Option<u64>,
}

#[derive(Debug)]
pub struct Incoming {
    pub head: Head,
    pub payload: Vec<u8>,
}

/// In messages. Bytes are bounded by the connection's publish credit.
const LINK_CREDIT: u32 = 1 << 13;

impl Receiver {
    pub fn new(sink: Sink, delivery_count: u32) -> Self {
        Self { sink, delivery_count, credit: 0, is_rationed: false, unfinished: None }
    }

    pub fn credit(&self, handle: u32) -> Credit {
        let credit = if self.is_rationed { 0 } else { self.credit };
        Credit { handle, delivery_count: self.delivery_count, credit, drain: false }
    }

    /// In a shortage publishers get none, and the connection goes on consuming and committing.
    pub fn renew(&mut self, handle: u32, cx: &Context) -> Credit {
        self.is_rationed = self.publishes() && cx.shortage.is_some();
        if !self.is_rationed {
            self.credit = LINK_CREDIT;
        }
        self.credit(handle)
    }

    pub fn assembled(&self) -> usize {
        self.unfinished.as_ref().map_or(0, |incoming| incoming.payload.len())
    }

    pub fn publishes(&self) -> bool {
        matches!(self.sink, Sink::Node(_) | Sink::Relay)
    }

    #[inline]
    pub fn is_running_low(&self) -> bool {
        self.credit <= LINK_CREDIT / 2 && !self.is_rationed
    }

    /// Gives the message that this transfer ends, if any. One that came in pieces is put in `whole`.
    #[inline]
    pub fn take<'a>(
        &mut self,
        transfer: &Transfer<'_>,
        payload: &'a [u8],
        whole: &'a mut Option<Box<Incoming>>,
        remote: &mut Remote,
        limits: &Limits,
    ) -> Result<Option<(Head, &'a [u8])>, Fault> {
        if transfer.more || transfer.aborted || self.unfinished.is_some() {
            *whole = self.assemble(transfer, payload, remote, limits)?;
            return Ok(whole.as_deref().map(|incoming| (incoming.head, &incoming.payload[..])));
        }
        check_size(payload.len(), limits)?;
        Ok(Some((self.begin(transfer)?, payload)))
    }

    /// Counts a message that this transfer begins.
    #[inline]
    fn begin(&mut self, transfer: &Transfer<'_>) -> Result<Head, Fault> {
        let Transfer { handle, settled, transaction, .. } = *transfer;
        let id = transfer
            .delivery_id
            .ok_or_else(|| Fault::new(INVALID_FIELD, "a transfer needs an id"))?;
        if transfer.format != 0 {
            return Err(Fault::new(NOT_IMPLEMENTED, format!("message format {}", transfer.format)));
        }
        let overdrawn =
            || Fault::new("amqp:link:transfer-limit-exceeded", "the link has no credit");
        self.credit = self.credit.checked_sub(1).ok_or_else(overdrawn)?;
        self.delivery_count = self.delivery_count.wrapping_add(1);
        Ok(Head { handle, id, settled, transaction: transaction.map(number_of) })
    }

    /// Adds a piece of a message, and gives the message back if that was its last.
    fn assemble(
        &mut self,
        transfer: &Transfer<'_>,
        piece: &[u8],
        remote: &mut Remote,
        limits: &Limits,
    ) -> Result<Option<Box<Incoming>>, Fault> {
        remote.peer.assembling -= self.assembled();
        let mut incoming = match self.unfinished.take() {
            Some(incoming) => incoming,
            None => Box::new(Incoming { head: self.begin(transfer)?, payload: Vec::new() }),
        };
        check_size(incoming.payload.len() + piece.len(), limits)?;
        incoming.payload.extend_from_slice(piece);
        incoming.head.settled |= transfer.settled;
        if transfer.aborted || !transfer.more {
            return Ok(Some(incoming).filter(|_| !transfer.aborted));
        }
        let len = self.unfinished.insert(incoming).payload.len();
        remote.peer.begin_assembling(len, limits)?;
        Ok(None)
    }
}

/// A transaction's id is its number. None has the number 0.
pub fn number_of(transaction: &[u8]) -> u64 {
    transaction.try_into().map_or(0, u64::from_be_bytes)
}

#[inline]
fn check_size(size: usize, limits: &Limits) -> Result<(), Fault> {
    match size <= limits.message_size {
        true => Ok(()),
        false => {
            Err(Refusal::MessageTooLarge { size: size as u64, max: limits.message_size }.into())
        }
    }
}
