//! Brings a replica up to date without the entries that it has missed.
//!
//! A committed message keeps its number for ever. So the leader first sends, in chunks, those that
//! the replica lacks and that are still unsettled. The snapshot proper is then an image of which
//! numbers are live, and costs little however long the queue is.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::lane::Lane;
use super::notes::Notes;
use super::record::{Record, SEQ_END};
use super::replica::{Line, Op};
use super::{Found, LaneKey, Store};
use crate::base::QueueId;

/// For each lane, the number below which a replica has every message that is not settled.
pub type Ends = BTreeMap<Line, u64>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Chunk {
    line: Line,
    /// The numbers that it accounts for.
    seqs: Range<u64>,
    pushes: Bytes,
}

#[derive(Debug)]
pub enum Reading {
    Chunk(Chunk),
    /// The replica is woken when the disk has been read.
    Paging,
    Done,
}

#[derive(Debug, Serialize, Deserialize)]
struct Image {
    line: Line,
    next_seq: u64,
    delivered: u64,
    live: Vec<Range<u64>>,
    notes: Notes,
}

impl Store {
    pub fn ends(&self, id: QueueId) -> Ends {
        self.lanes_of(id).map(|(line, key)| (line, self.lanes[key.0].next_seq)).collect()
    }

    /// Reads committed messages beyond `ends`, and moves that on.
    pub fn read_chunk(&mut self, id: QueueId, ends: &mut Ends) -> Reading {
        let mut own = self.ends(id).into_iter();
        let Some((line, end)) = own.find(|(line, end)| ends.get(line).unwrap_or(&0) < end) else {
            return Reading::Done;
        };
        let (key, cursor, mut pushes) =
            (self.line(id, line), ends.entry(line).or_default(), vec![]);
        let start = *cursor;
        while *cursor < end && pushes.len() < self.chunk_size() {
            *cursor = self.lanes[key.0].first_unsettled(*cursor).unwrap_or(end);
            if *cursor < end {
                let Found::Message(at, message) = self.get_committed(key, *cursor) else { break };
                Op::Push(*cursor, at, message.parts()).write(line, &mut pushes);
                *cursor += 1;
            }
        }
        match start < *cursor {
            true => Reading::Chunk(Chunk { line, seqs: start..*cursor, pushes: pushes.into() }),
            false => Reading::Paging,
        }
    }

    /// Says whether the chunk went on from what the replica has.
    pub fn take_chunk(&mut self, id: QueueId, Chunk { line, seqs, pushes }: Chunk) -> bool {
        let key = self.line(id, line);
        if seqs.start > self.lanes[key.0].next_seq || seqs.end >= SEQ_END / 2 {
            return false;
        }
        for (_, op) in Op::all(&pushes) {
            if let Op::Push(seq, at, message) = op
                && self.place(key, seq, at, &pushes, message, self.log.file())
            {
                let copies = [(line.lane(id), seq)].into_iter().collect();
                self.log.append(&Record::Enqueue { at, copies, message });
            }
        }
        let lane = &mut self.lanes[key.0];
        if lane.next_seq < seqs.end {
            self.log.append(&Record::Settle(lane.id, lane.next_seq..seqs.end));
            lane.next_seq = seqs.end;
        }
        true
    }

    pub fn image(&self, id: QueueId) -> Vec<u8> {
        let images = self.lanes_of(id).map(|(line, key)| {
            let lane = &self.lanes[key.0];
            let notes = lane.notes.as_deref().cloned().unwrap_or_default();
            let (next_seq, delivered) = (lane.next_seq, lane.lease.delivered_to);
            Image { line, next_seq, delivered, live: lane.live(), notes }
        });
        postcard::to_stdvec(&images.collect::<Vec<_>>()).expect("images serialize")
    }

    /// Whether the replica has every message that an image needs.
    pub fn can_install(&self, id: QueueId, image: &[u8]) -> bool {
        let (images, ends) = (postcard::from_bytes::<Vec<Image>>(image), self.ends(id));
        images
            .is_ok_and(|all| all.iter().all(|it| it.next_seq <= *ends.get(&it.line).unwrap_or(&0)))
    }

    pub fn install(&mut self, id: QueueId, image: &[u8]) {
        for image in postcard::from_bytes::<Vec<Image>>(image).unwrap_or_default() {
            let (key, mut from) = (self.line(id, image.line), 0);
            for run in image.live.into_iter().chain(std::iter::once(image.next_seq..image.next_seq))
            {
                if self.first_unsettled(key, from).is_some_and(|seq| seq < run.start) {
                    self.settle(key, from..run.start);
                }
                from = run.end;
            }
            self.set_delivered(key, image.delivered.min(image.next_seq));
            self.copy_notes(key, &image.notes);
        }
    }

    fn copy_notes(&mut self, key: LaneKey, notes: &Notes) {
        notes.messages().for_each(|(seq, note)| self.note(key, seq, note));
        for (death, seqs) in notes.dead() {
            seqs.iter().for_each(|seq| self.note_death(key, seq, *death));
        }
        self.keep_keys(key, 0);
        notes.seen().iter().for_each(|seen| self.remember(key, *seen));
        notes.heard().iter().for_each(|(sender, heard)| self.hear(key, *sender, Some(*heard)));
    }
}

impl Lane {
    fn live(&self) -> Vec<Range<u64>> {
        let spilled = self.segments.iter().flat_map(|segment| {
            let (first, mut indices) = (segment.state.first_seq, segment.state.live.iter());
            let runs = std::iter::from_fn(move || indices.next_range());
            runs.map(move |run| first + u64::from(*run.start())..first + u64::from(*run.end()) + 1)
        });
        let mut runs: Vec<Range<u64>> = Vec::new();
        for next in spilled.chain(self.tail.range(0).map(|(seq, _)| seq..seq + 1)) {
            match runs.last_mut() {
                Some(run) if run.end == next.start => run.end = next.end,
                _ => runs.push(next),
            }
        }
        runs
    }
}
