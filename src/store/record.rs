//! What the files hold. A log's records are encoded with postcard, so the order of variants and
//! fields is part of the format: see `docs/storage-format.md`.

use std::ops::Range;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::file::{LaneId, LogId};
use super::journal::JournalRecord;
use super::notes::{Dead, Death, Heard, Note, Seen, Sender};
use crate::base::{QueueId, Time};
use crate::message::{Parts, Reader, Traits};
use crate::topology::Change;

/// The first four bytes of the first frame of every file.
pub const FORMAT_VERSION: u32 = 1;

/// The first frame of a batch. A batch is written once the one before it is synced, so only the
/// last of a log can be torn, and a flaw in any other is damage.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct BatchHeader {
    #[serde(with = "postcard::fixint::le")]
    pub version: u32,
    /// How many batches of this log were synced before this one.
    #[serde(with = "postcard::fixint::le")]
    pub number: u64,
    /// Bytes up to the end of the last record, this header included.
    #[serde(with = "postcard::fixint::le")]
    pub len: u64,
    /// The latest complete checkpoint. Every batch repeats it, so that damage cannot hide it.
    #[serde(with = "postcard::fixint::le")]
    pub checkpoint: u32,
    /// The first file that this checkpoint leaves to be replayed.
    #[serde(with = "postcard::fixint::le")]
    pub first_file: u32,
}

impl BatchHeader {
    pub const FRAMED_LEN: usize = super::frame::HEADER_LEN + 28;
}

/// A record of a shard's log.
#[derive(Debug, Serialize, Deserialize)]
pub enum Record<'a> {
    Enqueue {
        at: Time,
        copies: SmallVec<[(LaneId, u64); 2]>,
        #[serde(borrow)]
        message: Parts<'a>,
    },
    Settle(LaneId, Range<u64>),
    /// No message from this number on has been sent to a consumer.
    Delivered(LaneId, u64),
    /// Changes to several queues that must all happen, once this record is synced.
    Move {
        number: u64,
        #[serde(borrow)]
        publishes: Vec<(Parts<'a>, SmallVec<[QueueId; 2]>)>,
        settles: Vec<(LaneId, Range<u64>)>,
        /// These become dead letters, or are dropped if their queue makes none.
        rejects: Vec<(LaneId, Range<u64>)>,
    },
    /// The queue has taken its share of a move, in this same batch.
    Moved(QueueId, MoveId),
    Lane(LaneState),
    Note(LaneId, u64, Note),
    /// A deduplication key, with its number in the order of arrival.
    Seen(LaneId, u64, Seen),
    /// The message is to become a dead letter.
    Died(LaneId, u64, Death),
    Heard(LaneId, Sender, Option<Heard>),
    Journal(QueueId, JournalRecord),
}

/// A record of the log of definitions.
#[derive(Debug, Serialize, Deserialize)]
pub enum Definition {
    Change(Change),
    /// Every log has a checkpoint in this epoch, so those of earlier epochs are not needed.
    Supersedes(u32),
    Journal(JournalRecord),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MoveId {
    pub source: LogId,
    pub number: u64,
}

/// A lane as a checkpoint leaves it. It counts only once that checkpoint is complete.
#[derive(Debug, Serialize, Deserialize)]
pub struct LaneState {
    pub lane: LaneId,
    pub checkpoint: u32,
    pub next_seq: u64,
    /// Below this number, a message is live only if a segment says so.
    pub spilled_to: u64,
    pub delivered: u64,
    pub segments: Vec<SegmentState>,
    /// The last move taken from each source.
    pub moves: Vec<MoveId>,
    pub dead: Dead,
}

/// Every message's number is below this.
pub const SEQ_END: u64 = 1 << 56;

impl Record<'_> {
    /// A checksum shows that a record is as it was written, but not that a broker wrote it.
    pub fn is_plausible(&self) -> bool {
        // Half of the numbers are left for the lane to grow into.
        let is_seq = |seq: u64| seq < SEQ_END / 2;
        let is_range = |range: &Range<u64>| range.start <= range.end && is_seq(range.end);
        match self {
            Self::Enqueue { copies, .. } => copies.iter().all(|(_, seq)| is_seq(*seq)),
            Self::Settle(_, range) => is_range(range),
            Self::Delivered(_, seq)
            | Self::Note(_, seq, _)
            | Self::Seen(_, seq, _)
            | Self::Died(_, seq, _) => is_seq(*seq),
            Self::Move { settles, rejects, .. } => {
                settles.iter().chain(rejects).all(|(_, range)| is_range(range))
            }
            Self::Moved(..) | Self::Heard(..) | Self::Journal(..) => true,
            Self::Lane(state) => {
                let dead = state.dead.values().filter_map(|seqs| seqs.max());
                dead.chain([state.next_seq]).all(is_seq) && state.is_in_order()
            }
        }
    }
}

impl LaneState {
    fn is_in_order(&self) -> bool {
        let end = self.segments.iter().try_fold(0, |end, segment| {
            let last =
                segment.live.max().filter(|last| *last < u32::MAX && segment.len < 1 << 40)?;
            segment.first_seq.checked_add(u64::from(last) + 1).filter(|_| end <= segment.first_seq)
        });
        end.is_some_and(|end| end <= self.spilled_to && self.spilled_to <= self.next_seq)
    }

    /// The segment in which this number is unsettled, if there is one.
    pub fn holder_of(&mut self, seq: u64) -> Option<&mut SegmentState> {
        let after = self.segments.partition_point(|segment| segment.first_seq <= seq);
        let segment = self.segments[..after].last_mut()?;
        segment.live.contains(u32::try_from(seq - segment.first_seq).ok()?).then_some(segment)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SegmentState {
    pub salt: u64,
    pub first_seq: u64,
    pub len: usize,
    /// How many messages were written, and the bytes of their bodies.
    pub messages: u64,
    pub body_bytes: u64,
    /// Some have an expiration of their own.
    pub expiring: bool,
    /// The unsettled ones, counted from `first_seq`.
    pub live: RoaringBitmap,
}

/// Every frame of a segment but the first, which holds the format version.
///
/// Its fields have fixed widths, since decoding varints would be a tenth of the cost of a delivery.
#[derive(Debug)]
pub struct SegmentRecord<'a> {
    pub seq: u64,
    pub at: Time,
    pub message: Parts<'a>,
}

impl<'a> SegmentRecord<'a> {
    #[inline]
    pub fn encode(&self, buffer: &mut Vec<u8>) {
        let Parts { traits, route, properties, body } = self.message;
        buffer.extend_from_slice(&self.seq.to_le_bytes());
        buffer.extend_from_slice(&self.at.0.to_le_bytes());
        buffer.extend_from_slice(&traits.to_bytes());
        buffer.extend_from_slice(&(route.len() as u16).to_le_bytes());
        buffer.extend_from_slice(route);
        // A length between two parts also tells `Message::detach` that they lie in a shared buffer.
        buffer.extend_from_slice(&(properties.len() as u32).to_le_bytes());
        buffer.extend_from_slice(properties);
        buffer.extend_from_slice(body);
    }

    #[inline]
    pub fn decode(payload: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(payload);
        let seq = u64::from_le_bytes(reader.array()?);
        let at = Time(u64::from_le_bytes(reader.array()?));
        let traits = Traits::from_bytes(reader.array()?);
        let route_len = u16::from_le_bytes(reader.array()?);
        let route = reader.take(route_len.into())?;
        let properties_len = u32::from_le_bytes(reader.array()?);
        let properties = reader.take(properties_len as usize)?;
        Some(Self { seq, at, message: Parts { traits, route, properties, body: reader.0 } })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_record_has_the_documented_layout() {
        let traits = Traits { persistent: true, has_died: true, priority: 5, ..Traits::default() };
        let message = Parts { traits, route: b"\0\x01k", properties: b"pp", body: b"body" };
        let mut bytes = Vec::new();
        SegmentRecord { seq: 1, at: Time(2), message }.encode(&mut bytes);

        let numbers = b"\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0";
        assert_eq!(bytes, [&numbers[..], b"\x09\x05\x03\0\0\x01k\x02\0\0\0ppbody"].concat());
        let mut again = Vec::new();
        SegmentRecord::decode(&bytes).unwrap().encode(&mut again);
        assert_eq!(again, bytes);
        assert!((0..bytes.len() - 4).all(|len| SegmentRecord::decode(&bytes[..len]).is_none()));
    }
}
