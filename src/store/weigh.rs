//! Counts the bytes that a recovered lane holds.

use roaring::MultiOps;

use super::disk::{Disk, unless_missing};
use super::frame::Place;
use super::lane::Lane;
use super::record::SegmentRecord;
use super::replay::RecoveryError;

const READS_MAX: usize = 2;

impl Lane {
    /// Reads only the segments that are partly settled. Unless the count must be exact, it reads
    /// few, so that a start is quick whatever the backlog, and errs low. Dead letters take no room.
    pub(super) fn weigh(&mut self, disk: &impl Disk, exactly: bool) -> Result<(), RecoveryError> {
        let mut reads = if exactly { usize::MAX } else { READS_MAX };
        let dead = self.notes.iter().flat_map(|notes| notes.dead().values()).union();
        let counts = |seq| !dead.contains(seq);
        let tail = self.tail.range(0).filter(|(seq, _)| counts(*seq));
        let mut total: u64 = tail.map(|(_, entry)| entry.message.body().len() as u64).sum();
        for segment in &self.segments {
            if segment.state.live.len() == segment.state.messages && dead.is_empty() {
                total = total.saturating_add(segment.state.body_bytes);
                continue;
            } else if reads == 0 {
                continue;
            }
            reads -= 1;
            let file = self.file(segment);
            let bytes =
                unless_missing(disk.map(&file.to_string())).map_err(RecoveryError::at(file))?;
            for frame in Place::start_of(file.salt).frames(&bytes, 1) {
                if let Some(SegmentRecord { seq, message, .. }) =
                    SegmentRecord::decode(frame.payload)
                    && segment.state.live.contains(segment.index(seq))
                    && counts(seq)
                {
                    total = total.saturating_add(message.body.len() as u64);
                }
            }
        }
        self.body_bytes_at_start = total;
        Ok(())
    }
}
