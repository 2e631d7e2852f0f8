//! Which of a queue's unsettled messages are ready, and which comes next.
//!
//! The store holds the messages. Here each lane has a cursor, and bitmaps of the exceptions to it,
//! so memory does not grow with the backlog.

use std::ops::Range;

use roaring::RoaringTreemap;
use smallvec::SmallVec;

use crate::base::Time;
use crate::mail::MessageId;
use crate::message::Message;
use crate::store::{Copies, Found, LaneKey, Store};

/// A higher lane is more urgent.
#[derive(Debug, Default)]
pub struct Backlog {
    lines: SmallVec<[Line; 1]>,
    ready: u64,
    /// The bodies of the messages that count against a length limit.
    pub bytes: u64,
    /// For two lanes that are served two to one: how many the higher has had in a row.
    streak: Option<u8>,
}

/// A lane, as its queue reads it.
#[derive(Debug)]
struct Line {
    lane: LaneKey,
    /// From this number on, messages are ready unless they are withheld. Below it, they are ready
    /// only if they have returned or are parked.
    cursor: u64,
    withheld: RoaringTreemap,
    returned: RoaringTreemap,
    /// Ready, but out of the running until their message group is free.
    parked: RoaringTreemap,
    /// Below the cursor, and yet never delivered.
    passed_over: RoaringTreemap,
    /// From the cursor on, and yet delivered.
    picked: RoaringTreemap,
    /// Ready and not parked.
    candidates: u64,
    delivered_before_start: u64,
}

#[derive(Debug)]
pub struct Item {
    pub id: MessageId,
    pub at: Time,
    pub message: Message,
}

/// The queue is woken when the disk has been read.
#[derive(Clone, Copy, Debug)]
pub struct Paging;

impl Backlog {
    pub fn add_lane(&mut self, lane: LaneKey, store: &Store) {
        let candidates = store.lane(lane).count();
        self.ready += candidates;
        self.bytes += store.lane(lane).body_bytes_at_start();
        let (withheld, returned, parked, passed_over, picked) = Default::default();
        let (cursor, delivered_before_start) = (0, 0);
        self.lines.push(Line {
            lane,
            cursor,
            withheld,
            returned,
            parked,
            passed_over,
            picked,
            candidates,
            delivered_before_start,
        });
    }

    pub fn serve_two_to_one(&mut self, is_on: bool) {
        self.streak = is_on.then_some(0);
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

    /// Each lane's index and key, most urgent first.
    pub fn lanes(&self) -> impl Iterator<Item = (u8, LaneKey)> {
        self.lines.iter().enumerate().rev().map(|(index, line)| (index as u8, line.lane))
    }

    /// Most urgent first.
    pub fn lanes_with_ready(&self) -> impl Iterator<Item = u8> {
        let lines = self.lines.iter().enumerate().rev();
        lines.filter(|(_, it)| it.candidates > 0 || !it.parked.is_empty()).map(|(at, _)| at as u8)
    }

    #[inline]
    pub fn push(
        &mut self,
        lane: u8,
        message: Message,
        at: Time,
        store: &mut Store,
        copies: &mut Copies,
    ) -> MessageId {
        let line = &mut self.lines[usize::from(lane)];
        line.candidates += 1;
        self.ready += 1;
        self.bytes += message.body().len() as u64;
        MessageId::new(lane, store.push(line.lane, message, at, copies))
    }

    /// The message to deliver next.
    #[inline]
    pub fn head(&self, store: &Store) -> Option<MessageId> {
        let owes_a_turn = self.streak == Some(2) && self.lines[0].candidates > 0;
        let index =
            if owes_a_turn { 0 } else { self.lines.iter().rposition(|l| l.candidates > 0)? };
        let line = &self.lines[index];
        let seq = match line.returned.is_empty() {
            true => line.first_unread(line.cursor, store),
            false => line.returned.min(),
        };
        Some(MessageId::new(index as u8, seq.expect("a candidate is unsettled")))
    }

    /// The first ready message from this one on in its lane, parked or not.
    pub fn first_ready(&self, from: MessageId, store: &Store) -> Option<MessageId> {
        let line = &self.lines[usize::from(from.lane())];
        let first_in = |set: &RoaringTreemap| {
            let mut seqs = set.iter();
            seqs.advance_to(from.seq());
            seqs.next()
        };
        let sets = [&line.returned, &line.parked].into_iter().filter(|set| !set.is_empty());
        let seq = sets.filter_map(first_in).min();
        let seq = seq.or_else(|| line.first_unread(from.seq().max(line.cursor), store))?;
        Some(MessageId::new(from.lane(), seq))
    }

    pub fn is_ready(&self, id: MessageId, store: &Store) -> bool {
        self.first_ready(id, store) == Some(id)
    }

    #[inline]
    pub fn is_redelivery(&self, id: MessageId) -> bool {
        let (line, seq) = (&self.lines[usize::from(id.lane())], id.seq());
        seq < line.delivered_before_start
            || (seq < line.cursor && !line.passed_over.contains(seq))
            || (!line.picked.is_empty() && line.picked.contains(seq))
    }

    pub fn was_out_before_start(&self, id: MessageId) -> bool {
        id.seq() < self.lines[usize::from(id.lane())].delivered_before_start
    }

    /// Reads an unsettled message. One that is damaged is dropped, and gives `None`.
    #[inline(always)]
    pub fn read(&mut self, id: MessageId, store: &mut Store) -> Result<Option<Item>, Paging> {
        match store.get(self.lane(id.lane()), id.seq()) {
            Found::Message(at, message) => Ok(Some(Item { id, at, message })),
            Found::Paging => Err(Paging),
            Found::Lost => {
                self.lose(id, store);
                Ok(None)
            }
        }
    }

    /// What `head` gave leaves. It stays in the store until it is settled.
    #[inline]
    pub fn take_head(&mut self, id: MessageId, store: &Store) {
        let line = &mut self.lines[usize::from(id.lane())];
        if id.seq() < line.cursor {
            line.returned.remove(id.seq());
            line.passed_over.remove(id.seq());
        } else {
            line.advance_to(id.seq() + 1, store);
        }
        line.candidates -= 1;
        self.ready -= 1;
        if let Some(streak) = &mut self.streak {
            *streak = if id.lane() == 1 { (*streak + 1).min(2) } else { 0 };
        }
    }

    /// A ready message leaves from wherever it stands.
    pub fn take(&mut self, id: MessageId, store: &Store) {
        let (line, seq) = (&mut self.lines[usize::from(id.lane())], id.seq());
        if seq < line.cursor {
            line.returned.remove(seq);
            line.passed_over.remove(seq);
        } else if store.first_unsettled(line.lane, line.cursor) == Some(seq) {
            line.advance_to(seq + 1, store);
        } else {
            line.withheld.insert(seq);
        }
        line.candidates -= u64::from(!line.parked.remove(seq));
        self.ready -= 1;
    }

    /// As `take`, for a message that is being delivered.
    pub fn pick(&mut self, id: MessageId, store: &Store) {
        self.take(id, store);
        let line = &mut self.lines[usize::from(id.lane())];
        if id.seq() >= line.cursor {
            line.picked.insert(id.seq());
        }
    }

    /// Messages that had left go back to their places.
    pub fn restore(&mut self, lane: u8, seqs: Range<u64>) {
        let line = &mut self.lines[usize::from(lane)];
        let split = line.cursor.clamp(seqs.start, seqs.end);
        let restored = line.returned.insert_range(seqs.start..split)
            + line.withheld.remove_range(split..seqs.end);
        line.candidates += restored;
        self.ready += restored;
    }

    /// What `head` gave steps aside.
    pub fn park(&mut self, id: MessageId, store: &Store) {
        let (line, seq) = (&mut self.lines[usize::from(id.lane())], id.seq());
        if !line.returned.remove(seq) {
            line.passed_over.insert(seq);
            line.advance_to(seq + 1, store);
        }
        line.parked.insert(seq);
        line.candidates -= 1;
    }

    /// Says whether the message was still parked.
    pub fn unpark(&mut self, id: MessageId) -> bool {
        let line = &mut self.lines[usize::from(id.lane())];
        let was_parked = line.parked.remove(id.seq()) && line.returned.insert(id.seq());
        line.candidates += u64::from(was_parked);
        was_parked
    }

    /// Forgets messages that have left.
    #[inline]
    pub fn settle(&mut self, lane: u8, seqs: Range<u64>, store: &mut Store) {
        let line = &mut self.lines[usize::from(lane)];
        if seqs.end > line.cursor {
            line.withheld.remove_range(seqs.clone());
        }
        if !line.picked.is_empty() {
            line.picked.remove_range(seqs.clone());
        }
        store.settle(line.lane, seqs);
    }

    /// Forgets every ready message.
    pub fn purge(&mut self, store: &mut Store) {
        for line in &mut self.lines {
            for seq in std::mem::take(&mut line.returned) | std::mem::take(&mut line.parked) {
                store.settle(line.lane, seq..seq + 1);
            }
            let mut from = line.cursor;
            for kept in line.withheld.iter().chain([u64::MAX]) {
                store.settle(line.lane, from..kept);
                from = kept.saturating_add(1);
            }
            (line.passed_over, line.candidates) = Default::default();
            line.picked &= &line.withheld;
            line.advance_to(line.cursor, store);
        }
        (self.ready, self.bytes) = (0, 0);
    }

    #[cold]
    fn lose(&mut self, id: MessageId, store: &mut Store) {
        if self.is_ready(id, store) {
            self.take(id, store);
        }
        self.settle(id.lane(), id.seq()..id.seq() + 1, store);
    }
}

impl Line {
    #[inline(always)]
    fn first_unread(&self, mut from: u64, store: &Store) -> Option<u64> {
        loop {
            let seq = store.first_unsettled(self.lane, from)?;
            if self.withheld.is_empty() || !self.withheld.contains(seq) {
                return Some(seq);
            }
            from = seq + 1;
        }
    }

    /// Also steps over what is withheld, so that the next ready message is found at once.
    #[inline]
    fn advance_to(&mut self, cursor: u64, store: &Store) {
        self.cursor = cursor;
        while !self.withheld.is_empty()
            && let Some(seq) = store.first_unsettled(self.lane, self.cursor)
            && self.withheld.remove(seq)
        {
            self.cursor = seq + 1;
        }
    }
}
