//! The frames that a connection sends, with those of the message path written by hand.

use bytes::BytesMut;
use fe2o3_amqp_types::primitives::{Array, Symbol};
use serde::Serialize;

use super::fault::Fault;
use crate::front::Output;
use crate::message::amqp10::{Put, code};

/// A session's side of an output.
pub struct Frames<'a> {
    pub output: &'a mut Output,
    pub channel: u16,
}

/// What a `flow` says of its session.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    pub next_incoming_id: u32,
    pub next_outgoing_id: u32,
}

/// What a `flow` says of a link.
#[derive(Clone, Copy, Debug)]
pub struct Credit {
    pub handle: u32,
    pub delivery_count: u32,
    pub credit: u32,
    pub drain: bool,
}

/// How the broker settles a transfer.
#[derive(Clone, Copy, Debug)]
pub enum State<'a> {
    Accepted,
    Released,
    Rejected(&'a Fault),
    Declared(&'a [u8]),
    /// Accepted, if this transaction commits.
    Enlisted(&'a [u8]),
}

#[derive(Clone, Copy, Debug)]
pub struct TransferHead {
    pub handle: u32,
    pub delivery_id: u32,
    pub settled: bool,
}

/// In frames. It is renewed when half is used: what holds a publisher back is its link's credit.
pub const INCOMING_WINDOW: u32 = 1 << 16;
pub const OUTGOING_WINDOW: u32 = i32::MAX as u32;
/// A transfer frame without its payload.
pub const TRANSFER_SIZE: usize = 33;
const SMALL_FRAME: usize = 96;

impl Frames<'_> {
    pub fn control(&mut self, performative: &impl Serialize) {
        self.frame(0, |out| _ = out.raw(&encode(performative)));
    }

    pub fn sasl(&mut self, performative: &impl Serialize) {
        self.frame(1, |out| _ = out.raw(&encode(performative)));
    }

    pub fn heartbeat(&mut self) {
        self.frame(0, |_| {});
    }

    pub fn flow(&mut self, windows: Windows, link: Option<Credit>) {
        self.performative(code::FLOW, |out| {
            out.uint(windows.next_incoming_id).uint(INCOMING_WINDOW);
            out.uint(windows.next_outgoing_id).uint(OUTGOING_WINDOW);
            let Some(Credit { handle, delivery_count, credit, drain }) = link else { return 4 };
            out.uint(handle).uint(delivery_count).uint(credit).null().bool(drain);
            9
        });
    }

    /// Settles transfers that the client sent.
    pub fn settle(&mut self, first: u32, last: u32, state: State<'_>) {
        self.performative(code::DISPOSITION, |out| {
            put_state(state, out.bool(true).uint(first).uint(last).bool(true));
            5
        });
    }

    /// Settles deliveries whose outcome the client has given.
    pub fn settle_own(&mut self, first: u32, last: u32) {
        self.performative(code::DISPOSITION, |out| {
            out.bool(false).uint(first).uint(last).bool(true);
            4
        });
    }

    /// Begins a frame, which the caller ends with `len` bytes of payload.
    #[inline]
    pub fn transfer(&mut self, head: TransferHead, more: bool, len: usize) {
        let TransferHead { handle, delivery_id, settled } = head;
        let out = self.output.room(TRANSFER_SIZE + len.min(Output::SHARED_MIN));
        out.raw(&frame_start(0, self.channel, TRANSFER_SIZE + len));
        out.raw(&[0, 0x53, code::TRANSFER as u8, 0xc0, 20, 6]).uint(handle).uint(delivery_id);
        out.binary(&delivery_id.to_be_bytes()).raw(&[0x43]).bool(settled).bool(more);
    }

    fn performative(&mut self, code: u64, fields: impl FnOnce(&mut BytesMut) -> u32) {
        self.frame(0, |out| _ = out.descriptor(code).list(fields));
    }

    fn frame(&mut self, kind: u8, body: impl FnOnce(&mut BytesMut)) {
        let out = self.output.room(SMALL_FRAME);
        let start = out.len();
        body(out.raw(&[0; 8]));
        let header = frame_start(kind, self.channel, out.len() - start);
        out[start..start + header.len()].copy_from_slice(&header);
    }
}

pub fn symbols(names: &[&str]) -> Array<Symbol> {
    Array(names.iter().map(|name| Symbol::from(*name)).collect())
}

pub fn has_symbol(symbols: &Option<Array<Symbol>>, name: &str) -> bool {
    symbols.iter().flat_map(|all| all.iter()).any(|symbol| symbol.as_str() == name)
}

fn encode(performative: &impl Serialize) -> Vec<u8> {
    serde_amqp::to_vec(performative).expect("our own performatives encode")
}

#[inline]
fn frame_start(kind: u8, channel: u16, size: usize) -> [u8; 8] {
    let ([a, b, c, d], [high, low]) = ((size as u32).to_be_bytes(), channel.to_be_bytes());
    [a, b, c, d, 2, kind, high, low]
}

fn put_state(state: State<'_>, out: &mut BytesMut) {
    match state {
        State::Accepted => out.descriptor(code::ACCEPTED).raw(&[0x45]),
        State::Released => out.descriptor(code::RELEASED).raw(&[0x45]),
        State::Rejected(fault) => out.descriptor(code::REJECTED).list(|out| {
            out.raw(&encode(&fault.error()));
            1
        }),
        State::Declared(id) => out.descriptor(code::DECLARED).list(|out| {
            out.binary(id);
            1
        }),
        State::Enlisted(id) => out.descriptor(code::TRANSACTIONAL_STATE).list(|out| {
            put_state(State::Accepted, out.binary(id));
            2
        }),
    };
}
