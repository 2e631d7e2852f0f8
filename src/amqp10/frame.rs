//! Reads frames, and the performatives of the message path, in place. A library reads the others.

use serde::de::DeserializeOwned;

use crate::base::Refusal;
use crate::message::Reader;
use crate::message::amqp10::{Datum, code};

pub const SASL_HEADER: &[u8; 8] = b"AMQP\x03\x01\x00\x00";
pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x01\x00\x00";
pub const FRAME_HEADER_SIZE: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub is_sasl: bool,
    pub channel: u16,
    /// Empty for a heartbeat.
    pub body: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub struct Performative<'a> {
    pub code: u64,
    pub list: Datum<'a>,
    encoded: &'a [u8],
    /// What follows it in its frame.
    pub payload: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Transfer<'a> {
    pub handle: u32,
    pub delivery_id: Option<u32>,
    pub format: u32,
    pub settled: bool,
    pub more: bool,
    pub transaction: Option<&'a [u8]>,
    pub aborted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Flow {
    pub next_incoming_id: Option<u32>,
    pub incoming_window: u32,
    pub handle: Option<u32>,
    pub delivery_count: Option<u32>,
    pub link_credit: Option<u32>,
    pub drain: bool,
    pub echo: bool,
    /// The client wants its deliveries acquired within a transaction.
    pub is_transactional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Disposition<'a> {
    pub is_from_receiver: bool,
    pub first: u32,
    pub last: u32,
    pub settled: bool,
    pub outcome: Option<Outcome>,
    pub transaction: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Accepted,
    Rejected,
    Released,
    Modified { failed: bool, undeliverable: bool, annotates: bool },
}

pub const MALFORMED: Refusal = Refusal::MalformedFrame("malformed performative");

impl<'a> Frame<'a> {
    /// Takes a frame off the front, if all of it is there.
    #[inline]
    pub fn read(input: &mut &'a [u8], frame_max: usize) -> Result<Option<Self>, Refusal> {
        let Some(&[a, b, c, d, offset, kind, high, low]) = input.first_chunk() else {
            return Ok(None);
        };
        let (size, start) = (u32::from_be_bytes([a, b, c, d]) as usize, 4 * usize::from(offset));
        if size > frame_max {
            return Err(Refusal::FrameTooLarge { size, max: frame_max });
        } else if kind > 1 || !(FRAME_HEADER_SIZE..=size).contains(&start) {
            return Err(Refusal::UnexpectedFrame("malformed frame header"));
        }
        let channel = u16::from_be_bytes([high, low]);
        let frame = input.split_off(..size);
        Ok(frame.map(|frame| Self { is_sasl: kind == 1, channel, body: &frame[start..] }))
    }

    pub fn size(input: &[u8]) -> Option<usize> {
        Some(u32::from_be_bytes(*input.first_chunk()?) as usize)
    }
}

impl<'a> Performative<'a> {
    #[inline]
    pub fn read(body: &'a [u8]) -> Result<Self, Refusal> {
        let mut reader = Reader(body);
        let (code, list) = Datum::read_described(&mut reader).ok_or(MALFORMED)?;
        Ok(Self { code, list, encoded: reader.since(Reader(body)), payload: reader.0 })
    }

    /// The library recurses without a limit, so it sees only what has been checked.
    pub fn decode<T: DeserializeOwned>(&self, depth_max: usize) -> Result<T, Refusal> {
        // An attach takes four levels to reach the value of a filter.
        self.list.check(depth_max + 4)?;
        serde_amqp::from_slice(self.encoded).map_err(|_| MALFORMED)
    }
}

impl<'a> Transfer<'a> {
    #[inline]
    pub fn parse(list: Datum<'a>) -> Option<Self> {
        let [handle, id, _, format, settled, more, _, state, _, aborted] = list.fields()?;
        Some(Self {
            handle: number(handle)??,
            delivery_id: number(id)?,
            format: number(format)?.unwrap_or(0),
            settled: flag(settled)?,
            more: flag(more)?,
            transaction: read_state(state)?.0,
            aborted: flag(aborted)?,
        })
    }
}

impl Flow {
    #[inline]
    pub fn parse(list: Datum<'_>) -> Option<Self> {
        let [next, window, _, _, handle, count, credit, _, drain, echo, properties] =
            list.fields()?;
        Some(Self {
            next_incoming_id: number(next)?,
            incoming_window: number(window)??,
            handle: number(handle)?,
            delivery_count: number(count)?,
            link_credit: number(credit)?,
            drain: flag(drain)?,
            echo: flag(echo)?,
            is_transactional: properties.get("txn-id").is_some(),
        })
    }
}

impl<'a> Disposition<'a> {
    #[inline]
    pub fn parse(list: Datum<'a>) -> Option<Self> {
        let [role, first, last, settled, state] = list.fields()?;
        let (first, (transaction, outcome)) = (number(first)??, read_state(state)?);
        let (last, settled) = (number(last)?.unwrap_or(first), flag(settled)?);
        Some(Self { is_from_receiver: role.bool()?, first, last, settled, outcome, transaction })
    }
}

/// The transaction that a delivery's state names, and its outcome.
#[inline]
fn read_state(state: Datum<'_>) -> Option<(Option<&[u8]>, Option<Outcome>)> {
    match state.described() {
        Some((code::TRANSACTIONAL_STATE, list)) => {
            let [id, outcome] = list.fields()?;
            Some((Some(id.binary()?), read_outcome(outcome)?))
        }
        _ => Some((None, read_outcome(state)?)),
    }
}

#[inline]
fn read_outcome(state: Datum<'_>) -> Option<Option<Outcome>> {
    if state.is_null() {
        return Some(None);
    }
    Some(match state.described()? {
        (code::RECEIVED, _) => None,
        (code::ACCEPTED, _) => Some(Outcome::Accepted),
        (code::REJECTED, _) => Some(Outcome::Rejected),
        (code::RELEASED, _) => Some(Outcome::Released),
        (code::MODIFIED, list) => {
            let [failed, undeliverable, annotations] = list.fields()?;
            let (failed, undeliverable) = (flag(failed)?, flag(undeliverable)?);
            let annotates = annotations.items().next().is_some();
            Some(Outcome::Modified { failed, undeliverable, annotates })
        }
        _ => return None,
    })
}

/// `None` if it is neither a number nor null.
#[inline]
fn number(field: Datum<'_>) -> Option<Option<u32>> {
    if field.is_null() { Some(None) } else { field.uint()?.try_into().ok().map(Some) }
}

#[inline]
fn flag(field: Datum<'_>) -> Option<bool> {
    if field.is_null() { Some(false) } else { field.bool() }
}
