//! Verifies a stopped broker's directory, down to every unsettled message, and changes nothing.

use super::disk::{Disk, unless_missing};
use super::file::File;
use super::frame::Place;
use super::lane::Lane;
use super::record::SegmentRecord;
use super::recovery;
use super::replay::{Damage, RecoveryError, check_version};
use crate::topology::Change;

#[derive(Debug)]
pub struct Report {
    pub queues: usize,
    /// The sound ones.
    pub messages: u64,
    pub damage: Vec<Damage>,
}

pub fn check(disk: &impl Disk) -> Result<Report, RecoveryError> {
    let (recovered, _) = recovery::read(disk, 1)?;
    let queues = recovered.definitions.iter().filter_map(Change::queue);
    let mut report = Report { queues: queues.count(), messages: 0, damage: recovered.damage };
    recovered.lanes.values().try_for_each(|lane| check_lane(disk, lane, &mut report))?;
    report.damage.sort_unstable_by_key(|damage| (damage.file, damage.offset));
    report.damage.dedup();
    Ok(report)
}

fn check_lane(disk: &impl Disk, lane: &Lane, report: &mut Report) -> Result<(), RecoveryError> {
    report.messages += lane.tail.len() as u64;
    for segment in &lane.segments {
        let (file, place) =
            (File::Segment(lane.file(segment)), Place::start_of(segment.state.salt));
        let bytes = unless_missing(disk.map(&file.to_string())).map_err(RecoveryError::at(file))?;
        check_version(file, place.frame_at(&bytes, 0))?;
        let records = place
            .frames(&bytes, 1)
            .filter_map(|frame| Some((SegmentRecord::decode(frame.payload)?.seq, frame.end)));
        let (mut records, mut offset) = (records.peekable(), 0);
        for seq in segment.live() {
            let mut last = None;
            while let Some((found, end)) = records.next_if(|(found, _)| *found <= seq) {
                (last, offset) = (Some(found), end);
            }
            match last == Some(seq) {
                true => report.messages += 1,
                false => report.damage.push(Damage { file, offset }),
            }
        }
    }
    Ok(())
}
