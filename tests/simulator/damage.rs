//! Flips a byte of a stopped broker's files, and compares what is served with what was before.

use std::collections::BTreeSet;
use std::ops::Range;

use leveret::store::{self, Damage, Disk, LOG_DIR, LogFile, SEGMENT_DIR, SegmentFile};
use leveret::topology::GUEST;
use tracing::debug;

use crate::campaign::Tally;
use crate::dice::Dice;
use crate::model::{Found, MessageId, Stock};
use crate::story::{DAMAGED_DIR, Story};
use crate::world::{SimDisk, id_at};

/// The frame that a flipped byte lies in.
#[derive(Debug)]
struct Wound {
    path: String,
    frame: Range<usize>,
    /// The messages whose bodies the frame holds.
    messages: BTreeSet<MessageId>,
    /// It holds one message, and nothing about any other.
    is_plain: bool,
}

const FLIPS: usize = 4;
const FRAME_HEADER_LEN: usize = 12;
const BLOCK: usize = 4096;
const ENQUEUE: u8 = 0;

pub fn flipped_bytes(seed: u64) -> Tally {
    let (mut story, mut remains) = Story::begin(seed);
    if story.dice.one_in(2) {
        let mut world = story.restart(remains);
        story.work(&mut world);
        remains = story.bring_down(world);
    }
    let mut world = story.restart(remains);
    story.work(&mut world);
    // Damage to the last batch of a log looks like a torn write. An idle or stopped log is sealed,
    // but not one that an earlier crash has left.
    while world.has_old_logs() && world.step() {}
    if story.dice.one_in(2) {
        world.come_to_rest();
    } else {
        world.stop();
    }
    let sound = story.kill(world).disk;
    let before = story.audit(sound.clone());
    for _ in 0..FLIPS {
        let disk = sound.clone();
        if let Some(wound) = Wound::inflict(&disk, &mut story.dice) {
            wound.examine(disk, &before, &mut story);
        }
    }
    story.tally
}

impl Wound {
    fn inflict(disk: &SimDisk, dice: &mut Dice) -> Option<Self> {
        let paths = [disk.paths(LOG_DIR), disk.paths(SEGMENT_DIR)].concat();
        let files = paths.into_iter().map(|path| (frames(&path, disk), path));
        let mut files: Vec<_> = files.filter(|(frames, _)| !frames.is_empty()).collect();
        if files.is_empty() {
            return None;
        }
        let (mut frames, path) = files.swap_remove(dice.within(..files.len()));
        let frame = frames.swap_remove(dice.within(..frames.len()));
        let payload = disk.map(&path).unwrap().slice(frame.start + FRAME_HEADER_LEN..frame.end);
        // Without its user or its permission, the auditor could not look.
        if payload.windows(GUEST.len()).any(|bytes| bytes == GUEST.as_bytes()) {
            return None;
        }
        let messages = bodies_in(&payload);
        let is_plain =
            path.starts_with(SEGMENT_DIR) || (payload[0] == ENQUEUE && !messages.is_empty());
        disk.flip(&path, frame.start + dice.scale(frame.len()) - 1, dice.within(1..256) as u8);
        Some(Self { path, frame, messages, is_plain })
    }

    fn examine(&self, disk: SimDisk, before: &Stock, story: &mut Story) {
        debug!(wound = ?self);
        let (damage, damaged) =
            (store::check(&disk).unwrap().damage, disk.map(&self.path).unwrap());
        self.assert_blamed(&damage, &disk);

        let mut world = story.start_aside(disk);
        let after = story.take_stock(&mut world);
        while world.step() {}
        story.tally.add("flips", 1);
        if damage.is_empty() {
            let is_same = before.iter().map(ids).eq(after.iter().map(ids));
            return assert!(is_same, "{self:?} has changed the queues, and is not reported");
        }
        story.tally.add("flips reported", 1);
        let kept = world.disk.map(&format!("{DAMAGED_DIR}/{}", self.path.replace('/', "-")));
        assert!(kept.is_ok_and(|kept| kept == damaged), "{self:?} is not kept as it was");

        for (before, after) in before.iter().map(ids).zip(after.iter().map(ids)) {
            if self.is_in_definitions() && after.is_empty() && !before.is_empty() {
                // The record was the queue's own. Its messages must be kept for an operator.
                let files = world.disk.paths(DAMAGED_DIR).into_iter();
                let kept: BTreeSet<_> =
                    files.flat_map(|path| bodies_in(&world.disk.map(&path).unwrap())).collect();
                assert!(before.iter().all(|id| kept.contains(id)), "{self:?} has deleted messages");
            } else {
                story.tally.add("messages lost to flips", self.compare(before, after) as u64);
            }
        }
    }

    fn assert_blamed(&self, damage: &[Damage], disk: &SimDisk) {
        let (here, elsewhere): (Vec<&Damage>, _) =
            damage.iter().partition(|found| found.file.to_string() == self.path);
        let is_placed = here.first().is_some_and(|first| first.offset <= self.frame.start);
        assert!(damage.is_empty() || is_placed, "{self:?} is reported as {damage:?}");
        // With the record of an ack or of an epoch's end lost, files rightly removed are missed.
        let is_sound = |found: &&Damage| disk.map(&found.file.to_string()).is_ok();
        let is_fair = self.is_in_definitions() || !elsewhere.iter().any(is_sound);
        assert!(is_fair, "sound files are blamed for {self:?}: {elsewhere:?}");
    }

    /// Returns how many messages were lost.
    fn compare(&self, mut before: Vec<MessageId>, mut after: Vec<MessageId>) -> usize {
        let lost: Vec<_> = before.extract_if(.., |id| !after.contains(id)).collect();
        assert!(lost.iter().all(|id| self.messages.contains(id)), "{self:?} has cost {lost:?}");
        if !self.is_plain {
            // The record may have been of an ack, or of a move that is now made again.
            let mut expected: BTreeSet<_> = before.iter().copied().collect();
            after.retain(|id| expected.remove(id));
        }
        assert_eq!(before, after, "{self:?} has disturbed other messages");
        lost.len()
    }

    fn is_in_definitions(&self) -> bool {
        self.path.contains("definitions")
    }
}

fn ids(found: &Option<Vec<Found>>) -> Vec<MessageId> {
    found.iter().flatten().map(|found| found.id).collect()
}

fn bodies_in(bytes: &[u8]) -> BTreeSet<MessageId> {
    (0..bytes.len()).filter_map(|at| id_at(&bytes[at..])).collect()
}

/// Finds a file's frames by `docs/storage-format.md`, without the broker's help.
pub fn frames(path: &str, disk: &SimDisk) -> Vec<Range<usize>> {
    let (_, name) = path.split_once('/').unwrap();
    let salt = LogFile::parse(name).map(|file| file.salt);
    let salt = salt.or(SegmentFile::parse(name).map(|file| file.salt)).unwrap();
    let (bytes, mut frames, mut start) = (disk.map(path).unwrap(), Vec::new(), 0);
    while let Some(header) = bytes.get(start..start + FRAME_HEADER_LEN) {
        let [len, check] = [0, 1].map(|word| u32::from_le_bytes(header.as_chunks().0[word]));
        let end = start + FRAME_HEADER_LEN + len as usize;
        if check == length_check(salt, start, len) && end <= bytes.len() {
            frames.push(start..end);
            start = end;
        } else {
            start = (start + 1).next_multiple_of(BLOCK);
        }
    }
    frames
}

fn length_check(salt: u64, offset: usize, len: u32) -> u32 {
    let mut key = salt ^ (offset as u64).rotate_left(32) ^ u64::from(len);
    key = (key ^ key >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    key = (key ^ key >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    (key ^ key >> 31) as u32
}
