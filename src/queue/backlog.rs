//! Which of a queue's unsettled messages are ready, and which comes next.
//!
//! The store holds the messages. Here there is only a cursor for each lane and the numbers that
//! came back, so memory does not grow with the backlog.

use std::ops::Range;

use roaring::RoaringTreemap;
use smallvec::SmallVec;

use crate::base::Time;
use crate::mail::MessageId;
use crate::message::Message;
use crate::store::{Copies, Found, Lane, LaneKey, Store, Stored};

#[derive(Debug, Default)]
pub struct Backlog {
    lines: SmallVec<[Line; 1]>,
    ready: u64,
}

/// A lane, as its queue reads it.
#[derive(Debug)]
struct Line {
    lane: LaneKey,
    /// Messages from this number on are ready, and have not left since the broker started.
    cursor: u64,
    /// The ready ones below the cursor.
    returned: RoaringTreemap,
    delivered_before_start: u64,
}

/// The message that is next in line.
#[derive(Debug)]
pub struct Head {
    pub id: MessageId,
    pub redelivered: bool,
    pub message: Message,
}

impl Backlog {
    pub fn add_lane(&mut self, lane: Lane, store: &mut Store) {
        self.ready += lane.count();
        let (lane, returned) = (store.add_lane(lane), RoaringTreemap::new());
        self.lines.push(Line { lane, cursor: 0, returned, delivered_before_start: 0 });
    }

    /// Ends recovery.
    pub fn open(&mut self, store: &mut Store) {
        for line in &mut self.lines {
            line.delivered_before_start = store.delivered_before_start(line.lane);
        }
    }

    #[inline]
    pub fn ready(&self) -> u64 {
        self.ready
    }

    #[inline]
    pub fn lane(&self, index: u8) -> LaneKey {
        self.lines[usize::from(index)].lane
    }

    pub fn lanes(&self) -> impl Iterator<Item = LaneKey> {
        self.lines.iter().map(|line| line.lane)
    }

    #[inline]
    pub fn push(&mut self, message: Message, at: Time, store: &mut Store, copies: &mut Copies) {
        store.push(self.lines[0].lane, message, at, copies);
        self.ready += 1;
    }

    /// `None` if nothing is ready, or if the queue must wait to be woken.
    #[inline]
    pub fn head(&mut self, store: &mut Store) -> Option<Head> {
        while self.ready > 0 {
            let line = &self.lines[0];
            let from = line.returned.min().unwrap_or(line.cursor);
            match store.first_from(line.lane, from) {
                Found::Message(Stored { seq, message, .. }) => {
                    let redelivered = seq < line.cursor.max(line.delivered_before_start);
                    return Some(Head { id: MessageId::new(0, seq), redelivered, message });
                }
                Found::Lost(seq) => {
                    self.take(MessageId::new(0, seq));
                    self.settle(0, seq..seq + 1, store);
                }
                Found::Paging => return None,
                Found::End => unreachable!("a ready message is unsettled"),
            }
        }
        None
    }

    /// The head leaves. It stays in the store until it is settled.
    #[inline]
    pub fn take(&mut self, id: MessageId) {
        let line = &mut self.lines[usize::from(id.lane())];
        if id.seq() < line.cursor {
            line.returned.remove(id.seq());
        } else {
            line.cursor = id.seq() + 1;
        }
        self.ready -= 1;
    }

    /// Messages that had left go back to their places.
    pub fn restore(&mut self, lane: u8, seqs: Range<u64>) {
        self.ready += self.lines[usize::from(lane)].returned.insert_range(seqs);
    }

    /// Forgets messages that have left.
    #[inline]
    pub fn settle(&mut self, lane: u8, seqs: Range<u64>, store: &mut Store) {
        store.settle(self.lane(lane), seqs);
    }

    /// Forgets every ready message, and returns how many there were.
    pub fn purge(&mut self, store: &mut Store) -> u64 {
        for line in &mut self.lines {
            for seq in std::mem::take(&mut line.returned) {
                store.settle(line.lane, seq..seq + 1);
            }
            store.settle(line.lane, line.cursor..u64::MAX);
        }
        std::mem::take(&mut self.ready)
    }
}
