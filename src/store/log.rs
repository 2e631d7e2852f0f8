//! A write-ahead log: records gather in a batch while the previous batch is being synced.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;

use super::disk::Job;
use super::file::{File, LogFile, LogId};
use super::frame::{BLOCK, Place};
use super::record::{BatchHeader, FORMAT_VERSION};
use crate::base::Time;

/// A point in a log: the number of batches that must be synced to reach it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mark(u64);

/// A batch survives a crash whole or not at all, and `flush` alone ends one.
#[derive(Debug)]
pub struct Log {
    files: Files,
    /// The open batch, with room for its header; empty if there is none.
    batch: Vec<u8>,
    spare_batch: Vec<u8>,
    /// Where the open batch will go.
    offset: usize,
    /// The header of the open batch, but for its length.
    header: BatchHeader,
    /// The `first_file` of the batch that is being written.
    writing: Option<u32>,
    synced: Mark,
    urgent: bool,
    /// When to write although nobody is waiting.
    due: Time,
    appended: u64,
    /// When the last write began, until it is counted in `writes`.
    write_began: Option<Time>,
    writes: Writes,
}

/// A log's synced writes so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Writes {
    pub count: u64,
    pub bytes: u64,
    pub time: Duration,
}

#[derive(Debug)]
struct Files {
    size: usize,
    closed: VecDeque<(LogFile, usize)>,
    current: LogFile,
    next: LogFile,
    /// Files up to this number exist, durably.
    prepared: u32,
    preparing: bool,
    recyclable: Vec<LogFile>,
    random: fastrand::Rng,
}

/// Acks wait this long for a batch to ride in, rather than delay the next confirm with their own.
const LAZY_DELAY: Duration = Duration::from_millis(10);
const LAZY_BYTES_MAX: usize = 1 << 20;
/// An empty batch follows an idle log's last, so that damage there is not taken for a torn write.
const SEAL_DELAY: Duration = Duration::from_secs(1);
/// The first file is small, so that a new broker need not wait for it.
const FIRST_FILE_SIZE_MAX: usize = 1 << 20;
const RECYCLABLE_MAX: usize = 2;

impl Log {
    pub fn new(log: LogId, file_size: usize, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let [current, next] = [1, 2].map(|number| LogFile { log, number, salt: random.u64(..) });
        Self {
            files: Files {
                size: file_size.next_multiple_of(BLOCK),
                closed: VecDeque::new(),
                current,
                next,
                prepared: 0,
                preparing: false,
                recyclable: Vec::new(),
                random,
            },
            batch: Vec::new(),
            spare_batch: Vec::new(),
            offset: 0,
            header: BatchHeader { version: FORMAT_VERSION, first_file: 1, ..Default::default() },
            writing: None,
            synced: Mark(0),
            urgent: false,
            due: Time::NEVER,
            appended: 0,
            write_began: None,
            writes: Writes::default(),
        }
    }

    pub fn id(&self) -> LogId {
        self.files.current.log
    }

    /// The number of the file that takes the records appended now.
    pub fn file(&self) -> u32 {
        self.files.current.number
    }

    #[inline]
    pub fn append(&mut self, record: &impl Serialize) {
        self.open_batch();
        let before = self.batch.len();
        self.place().put(&mut self.batch, record);
        self.appended += (self.batch.len() - before) as u64;
    }

    /// Bytes of records so far.
    pub fn appended(&self) -> u64 {
        self.appended
    }

    /// The point after everything appended so far.
    #[inline]
    pub fn mark(&self) -> Mark {
        Mark(self.header.number + u64::from(!self.batch.is_empty()))
    }

    /// The point after whatever is appended before the next `flush`.
    pub fn mark_of_next_record(&self) -> Mark {
        Mark(self.header.number + 1)
    }

    /// As `mark`, for a caller who is waiting: the next `flush` writes.
    #[inline]
    pub fn hurry(&mut self) -> Mark {
        self.urgent = !self.batch.is_empty();
        self.mark()
    }

    #[inline]
    pub fn is_synced(&self, mark: Mark) -> bool {
        mark <= self.synced
    }

    pub fn writes(&self) -> Writes {
        self.writes
    }

    /// How many checkpoints are complete.
    pub fn checkpoints(&self) -> u32 {
        self.header.checkpoint
    }

    /// The bytes that a checkpoint would free if it kept the files from `first_file` on.
    pub fn bytes_before(&self, first_file: u32) -> u64 {
        let closed = self.files.closed.iter();
        let numbers = self.header.first_file..first_file;
        let freed = closed.filter(|(file, _)| numbers.contains(&file.number));
        freed.map(|(_, len)| *len as u64).sum()
    }

    /// Declares that replay can begin at `first_file`. Earlier files go once this is synced.
    pub fn complete_checkpoint(&mut self, first_file: u32) -> Mark {
        self.header.checkpoint += 1;
        self.header.first_file = self.header.first_file.max(first_file);
        self.open_batch();
        self.hurry()
    }

    /// For a clean stop: drives the log to a sealed end, and says whether it is there.
    pub fn seal(&mut self) -> bool {
        if self.due != Time::NEVER || !self.batch.is_empty() {
            self.due = Time(0);
        }
        self.due == Time::NEVER && self.writing.is_none()
    }

    pub fn deadline(&self) -> Time {
        if self.can_write() { self.due } else { Time::NEVER }
    }

    pub fn flush(&mut self, now: Time, jobs: &mut Vec<Job>) {
        if let Some(began) = self.write_began.take_if(|_| self.writing.is_none()) {
            self.writes.time += now.since(began);
        }
        if !self.batch.is_empty() {
            self.due = self.due.min(now + LAZY_DELAY);
        }
        let wanted = self.urgent || self.due <= now || self.batch.len() >= LAZY_BYTES_MAX;
        if wanted && self.can_write() {
            self.write_batch(now, jobs);
        }
        // An unused log gets no second file.
        self.files.prepare(self.header.number > 0, jobs);
    }

    /// Takes back a `PrepareLog` or a `WriteLog`.
    pub fn complete(&mut self, job: Job, jobs: &mut Vec<Job>) {
        let Job::WriteLog { mut bytes, .. } = job else {
            self.files.preparing = false;
            self.files.prepared += 1;
            return;
        };
        self.synced.0 += 1;
        self.writes.count += 1;
        self.writes.bytes += bytes.len() as u64;
        let first_file = self.writing.take().expect("a write was in flight");
        self.files.release_before(first_file, jobs);
        if self.due == Time::NEVER && self.batch.is_empty() {
            (self.batch, self.spare_batch) = Default::default();
        } else {
            bytes.clear();
            self.spare_batch = bytes;
        }
    }

    fn can_write(&self) -> bool {
        self.writing.is_none() && self.files.current.number <= self.files.prepared
    }

    fn place(&self) -> Place {
        Place { salt: self.files.current.salt, offset: self.offset }
    }

    #[inline]
    fn open_batch(&mut self) {
        if self.batch.is_empty() {
            self.batch.resize(BatchHeader::FRAMED_LEN, 0);
        }
    }

    fn write_batch(&mut self, now: Time, jobs: &mut Vec<Job>) {
        let is_seal = self.batch.is_empty();
        self.open_batch();
        let mut bytes = std::mem::replace(&mut self.batch, std::mem::take(&mut self.spare_batch));
        let mut header = Vec::with_capacity(BatchHeader::FRAMED_LEN);
        self.place().put(&mut header, &BatchHeader { len: bytes.len() as u64, ..self.header });
        bytes[..BatchHeader::FRAMED_LEN].copy_from_slice(&header);
        let len = bytes.len().next_multiple_of(BLOCK);
        bytes.resize(len, 0);
        jobs.push(Job::WriteLog { file: self.files.current, offset: self.offset, bytes });

        (self.writing, self.write_began) = (Some(self.header.first_file), Some(now));
        self.header.number += 1;
        self.urgent = false;
        self.due = if is_seal { Time::NEVER } else { now + SEAL_DELAY };
        self.offset += len;
        // A write that grows its file is slow, so move on if one more like this would not fit.
        if self.offset + len > self.files.size_of(self.files.current) {
            self.files.roll(std::mem::take(&mut self.offset));
        }
    }
}

impl Files {
    fn size_of(&self, file: LogFile) -> usize {
        if file.number == 1 { self.size.min(FIRST_FILE_SIZE_MAX) } else { self.size }
    }

    fn roll(&mut self, written: usize) {
        self.closed.push_back((self.current, written.max(self.size_of(self.current))));
        self.current = self.next;
        self.next =
            LogFile { number: self.next.number + 1, salt: self.random.u64(..), ..self.next };
    }

    fn prepare(&mut self, ahead: bool, jobs: &mut Vec<Job>) {
        let file = if self.prepared < self.current.number { self.current } else { self.next };
        if !self.preparing && self.prepared < file.number && (ahead || file == self.current) {
            self.preparing = true;
            let (len, recycle) = (self.size_of(file), self.recyclable.pop());
            jobs.push(Job::PrepareLog { file, len, recycle });
        }
    }

    fn release_before(&mut self, first_file: u32, jobs: &mut Vec<Job>) {
        let released = self.closed.partition_point(|(file, _)| file.number < first_file);
        for (file, len) in self.closed.drain(..released) {
            let fits = (self.size..2 * self.size).contains(&len);
            if fits && self.recyclable.len() < RECYCLABLE_MAX {
                self.recyclable.push(file);
            } else {
                jobs.push(Job::Remove(File::Log(file)));
            }
        }
    }
}
