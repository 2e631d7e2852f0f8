//! Reads one log back, and tells a torn tail from damage.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::disk::Disk;
use super::file::{File, LogFile};
use super::frame::{BLOCK, Frame, Place};
use super::record::{BatchHeader, FORMAT_VERSION};

#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error("cannot read {path}: {source}")]
    Unreadable { path: String, source: io::Error },
    #[error(
        "{path} has format version {version}, and this Leveret reads up to {FORMAT_VERSION}; \
         run a newer Leveret"
    )]
    NewerFormat { path: String, version: u32 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage {
    pub file: File,
    pub offset: usize,
}

/// A log's files, mapped, with the batches that were found in them.
pub struct Replay {
    files: Vec<Mapped>,
    /// The header of the last whole batch.
    last: Option<BatchHeader>,
}

struct Mapped {
    file: LogFile,
    bytes: Bytes,
    batches: Vec<(usize, BatchHeader)>,
}

impl RecoveryError {
    pub(super) fn at(path: impl ToString) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Unreadable { path: path.to_string(), source }
    }
}

/// Refuses a file whose first frame is sound and names a later version.
pub(super) fn check_version(file: File, first: Option<Frame<'_>>) -> Result<(), RecoveryError> {
    match first.and_then(|frame| frame.payload.first_chunk().copied()).map(u32::from_le_bytes) {
        Some(version) if version > FORMAT_VERSION => {
            Err(RecoveryError::NewerFormat { path: file.to_string(), version })
        }
        _ => Ok(()),
    }
}

impl Replay {
    /// `files` are one log's, in order.
    pub fn open(disk: &impl Disk, files: &[LogFile]) -> Result<Self, RecoveryError> {
        // Newest first, since the last batch says which of the older files matter.
        let mut replay = Self { files: Vec::new(), last: None };
        let mut may_be_torn = true;
        for file in files.iter().rev() {
            if replay.last.is_some_and(|last| file.number < last.first_file) {
                break;
            }
            let mut mapped = Mapped::open(disk, *file)?;
            if let Some(batch) = mapped.batches.last()
                && std::mem::take(&mut may_be_torn)
                && !mapped.is_whole(batch)
            {
                mapped.batches.pop();
            }
            replay.last = replay.last.or(mapped.batches.last().map(|(_, header)| *header));
            if replay.last.is_some() {
                replay.files.push(mapped);
            }
        }
        replay.files.reverse();
        Ok(replay)
    }

    /// The files that matter.
    pub fn files(&self) -> impl DoubleEndedIterator<Item = LogFile> {
        self.files.iter().map(|mapped| mapped.file)
    }

    /// The latest complete checkpoint.
    pub fn checkpoint(&self) -> u32 {
        self.last.map_or(0, |last| last.checkpoint)
    }

    /// Passes each sound record, with the mapping that it lies in. `apply` says if it understood it.
    pub fn records(&self, damage: &mut Vec<Damage>, mut apply: impl FnMut(&Bytes, &[u8]) -> bool) {
        if let (Some(last), Some(first)) = (self.last, self.files.first())
            && first.file.number > last.first_file
        {
            damage.push(Damage { file: File::Log(first.file), offset: 0 });
        }
        for (index, mapped) in self.files.iter().enumerate() {
            let mut read = |range| mapped.read(range, damage, &mut apply);
            let mut end = 0;
            for batch in &mapped.batches {
                // A gap is a batch that has lost its header; its records may still be sound.
                read(end..batch.0);
                read(records_of(batch));
                end = end_of(batch);
            }
            let following = self.files[index + 1..].iter().find_map(|next| next.batches.first());
            let continues = |(_, next): &(usize, BatchHeader)| {
                mapped.batches.last().is_some_and(|(_, last)| last.number + 1 == next.number)
            };
            // Batches are missing. If the next file has a flawed start, they may all lie there.
            let may_be_here = || {
                self.files[index + 1].batches.first().is_some_and(|(offset, _)| *offset == 0)
                    || Place::start_of(mapped.file.salt).frames(&mapped.bytes, end).next().is_some()
            };
            if following.is_some_and(|next| !continues(next)) && may_be_here() {
                read(end..mapped.bytes.len().max(end + 1));
            }
        }
    }
}

impl Mapped {
    fn open(disk: &impl Disk, file: LogFile) -> Result<Self, RecoveryError> {
        let bytes = disk.map(&file.to_string()).map_err(RecoveryError::at(file))?;
        let place = Place::start_of(file.salt);
        check_version(File::Log(file), place.frame_at(&bytes, 0))?;
        let (mut batches, mut offset) = (Vec::new(), 0);
        while offset < bytes.len() {
            let frame = place.frame_at(&bytes, offset);
            // A record can begin on a block too, but none begins as a header does.
            let header = frame
                .filter(|frame| frame.end - frame.start == BatchHeader::FRAMED_LEN)
                .and_then(|frame| postcard::from_bytes::<BatchHeader>(frame.payload).ok())
                .filter(|header| header.version == FORMAT_VERSION)
                .filter(|header| (BatchHeader::FRAMED_LEN as u64..1 << 40).contains(&header.len));
            batches.extend(header.map(|header| (offset, header)));
            offset = header.map_or(offset + BLOCK, |header| end_of(&(offset, header)));
        }
        Ok(Self { file, bytes, batches })
    }

    fn is_whole(&self, batch: &(usize, BatchHeader)) -> bool {
        let mut flaws = Vec::new();
        self.read(records_of(batch), &mut flaws, &mut |_, _| true);
        flaws.is_empty()
    }

    /// Reads a range that should hold nothing but records.
    fn read(
        &self,
        range: Range<usize>,
        damage: &mut Vec<Damage>,
        apply: &mut impl FnMut(&Bytes, &[u8]) -> bool,
    ) {
        let mut flaw = |offset| damage.push(Damage { file: File::Log(self.file), offset });
        let bytes = &self.bytes[..range.end.min(self.bytes.len())];
        let mut end = range.start;
        for frame in Place::start_of(self.file.salt).frames(bytes, range.start) {
            if !apply(&self.bytes, frame.payload) || frame.start != end {
                flaw(end);
            }
            end = frame.end;
        }
        if end < range.end {
            flaw(end);
        }
    }
}

fn records_of((offset, header): &(usize, BatchHeader)) -> Range<usize> {
    offset + BatchHeader::FRAMED_LEN..offset + header.len as usize
}

fn end_of(batch: &(usize, BatchHeader)) -> usize {
    records_of(batch).end.next_multiple_of(BLOCK)
}
