//! Segment files in use: the writes that are on their way, and the mappings that serve reads.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::Bytes;

use super::Found;
use super::disk::Job;
use super::file::{File, SegmentFile};
use super::frame::Place;
use super::record::SegmentRecord;
use crate::base::IndexMap;
use crate::message::Message;

#[derive(Debug, Default)]
pub struct Segments {
    open: IndexMap<SegmentFile, Open>,
    /// Written one at a time, so that a count says which are done. The first is in flight.
    appends: VecDeque<(SegmentFile, usize)>,
    appends_done: u64,
    unwritten_bytes: usize,
    /// Oldest first. A file that has since been closed only takes up room here.
    mapped: VecDeque<SegmentFile>,
    /// Where in `open` the last read went, and the next most likely will.
    last_read: usize,
}

/// What is known of a file while it is being written or read.
#[derive(Debug, Default)]
struct Open {
    /// Readable at once, so that a slow or full disk does not hold up consumers.
    unwritten: VecDeque<(usize, Bytes)>,
    map: Bytes,
    /// How much the mapping should cover. It covers less if the file has been cut short.
    mapped_to: usize,
    /// Jobs other than appends that are in flight.
    jobs: u32,
    /// Some records' numbers and offsets, learnt by reading.
    index: Vec<(u64, usize)>,
    /// The number and the place of the record that was read last, after which a consumer goes on.
    last: Option<(u64, Range<usize>)>,
    recently_used: bool,
    damaged: bool,
    unwanted: bool,
}

enum Miss {
    NotInMemory,
    Damaged { offset: usize },
}

/// Far below the kernel's usual limit of 65,530 for a whole process, even on many shards.
const MAPPINGS_MAX: usize = 512;
const INDEX_STRIDE: usize = 8 << 10;

impl Segments {
    pub fn append(&mut self, file: SegmentFile, place: Place, bytes: Vec<u8>, jobs: &mut Vec<Job>) {
        self.unwritten_bytes += bytes.len();
        self.appends.push_back((file, bytes.len()));
        self.open.entry(file).or_default().unwritten.push_back((place.offset, bytes.into()));
        if self.appends.len() == 1 {
            self.start_append(jobs);
        }
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.unwritten_bytes
    }

    /// A number for `has_written`, which covers every append so far.
    pub fn appends(&self) -> u64 {
        self.appends_done + self.appends.len() as u64
    }

    pub fn has_written(&self, appends: u64) -> bool {
        appends <= self.appends_done
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    /// Reads a message that the file, of length `len`, is known to hold.
    ///
    /// Inlined so that the message is built where it is wanted. Moving one that has only just been
    /// written stalls the processor.
    #[inline(always)]
    pub fn read(&mut self, file: SegmentFile, len: usize, seq: u64, jobs: &mut Vec<Job>) -> Found {
        let open = self.open_to_read(file);
        match open.find(file.salt, len, seq) {
            Ok((window, SegmentRecord { at, message, .. })) => {
                Found::Message(at, Message::within(window, message))
            }
            Err(Miss::NotInMemory) => {
                open.page_in(file, len, jobs);
                Found::Paging
            }
            Err(Miss::Damaged { offset }) => {
                open.set_aside(file, offset, jobs);
                Found::Lost
            }
        }
    }

    /// Starts to page in a file that will soon be read.
    pub fn read_ahead(&mut self, file: SegmentFile, len: usize, jobs: &mut Vec<Job>) {
        let open = self.open.entry(file).or_default();
        open.recently_used = true;
        if open.mapped_to == 0 {
            open.page_in(file, len, jobs);
        }
    }

    /// Removes a file once no job is using it.
    pub fn remove(&mut self, file: SegmentFile, jobs: &mut Vec<Job>) {
        self.open.entry(file).or_default().unwanted = true;
        self.remove_if_unused(file, jobs);
    }

    /// Closes the files that have not been read since the last call.
    pub fn close_idle(&mut self) {
        self.open.retain(|_, open| std::mem::take(&mut open.recently_used) || open.is_busy());
        self.mapped.retain(|file| self.open.contains_key(file));
    }

    pub fn appended(&mut self, jobs: &mut Vec<Job>) {
        self.finish_append(jobs);
        self.start_append(jobs);
    }

    pub fn paged_in(&mut self, file: SegmentFile, len: usize, map: Bytes, jobs: &mut Vec<Job>) {
        let open = &mut self.open[&file];
        if open.mapped_to == 0 {
            self.mapped.push_back(file);
        }
        (open.map, open.mapped_to) = (map.slice(..len.min(map.len())), len);
        open.recently_used = true;
        self.job_done(file, jobs);
        if self.mapped.len() > MAPPINGS_MAX
            && let Some(open) = self.mapped.pop_front().and_then(|file| self.open.get_mut(&file))
        {
            (open.map, open.mapped_to, open.last) = Default::default();
        }
    }

    pub fn job_done(&mut self, file: SegmentFile, jobs: &mut Vec<Job>) {
        self.open[&file].jobs -= 1;
        self.remove_if_unused(file, jobs);
    }

    #[inline]
    fn open_to_read(&mut self, file: SegmentFile) -> &mut Open {
        if self.open.get_index(self.last_read).is_none_or(|(found, _)| *found != file) {
            let entry = self.open.entry(file);
            self.last_read = entry.index();
            entry.or_default();
        }
        let open = &mut self.open[self.last_read];
        open.recently_used = true;
        open
    }

    fn start_append(&mut self, jobs: &mut Vec<Job>) {
        while let Some(&(file, _)) = self.appends.front() {
            let open = &self.open[&file];
            if !open.unwanted {
                let (offset, bytes) = open.unwritten[0].clone();
                return jobs.push(Job::Append { file, offset, bytes });
            }
            self.finish_append(jobs);
        }
    }

    fn finish_append(&mut self, jobs: &mut Vec<Job>) {
        let (file, len) = self.appends.pop_front().expect("an append was in flight");
        self.appends_done += 1;
        self.unwritten_bytes -= len;
        self.open[&file].unwritten.pop_front();
        self.remove_if_unused(file, jobs);
    }

    fn remove_if_unused(&mut self, file: SegmentFile, jobs: &mut Vec<Job>) {
        let open = &self.open[&file];
        if open.unwanted && !open.is_busy() {
            self.open.swap_remove(&file);
            jobs.push(Job::Remove(File::Segment(file)));
        }
    }
}

impl Open {
    /// A message's record, and the bytes that it lies in.
    fn find(
        &mut self,
        salt: u64,
        len: usize,
        seq: u64,
    ) -> Result<(&Bytes, SegmentRecord<'_>), Miss> {
        let mut offset = self.offset_before(seq);
        while offset < len {
            let (base, window, end) = window(&self.map, self.mapped_to, &self.unwritten, offset)
                .ok_or(Miss::NotInMemory)?;
            let place = Place { salt, offset: base };
            let Some(frame) = place.frame_from(window, offset.max(base)) else {
                if end >= len {
                    break;
                }
                offset = end;
                continue;
            };
            if let Some(record) = SegmentRecord::decode(frame.payload).filter(|_| frame.start > 0) {
                if self.index.last().is_none_or(|(_, start)| frame.start >= start + INDEX_STRIDE) {
                    self.index.push((record.seq, frame.start));
                }
                if record.seq > seq {
                    break;
                } else if record.seq == seq {
                    self.last = Some((seq, frame.start..frame.end));
                    return Ok((window, record));
                }
            }
            offset = frame.end;
        }
        Err(Miss::Damaged { offset })
    }

    /// Where to start looking for a message.
    #[inline]
    fn offset_before(&self, seq: u64) -> usize {
        let after_last = match &self.last {
            Some((last, place)) if *last == seq => return place.start,
            Some((last, place)) if *last + 1 == seq => return place.end,
            Some((last, place)) if *last < seq => place.end,
            _ => 0,
        };
        let indexed = self.index.partition_point(|(known, _)| *known <= seq).checked_sub(1);
        indexed.map_or(0, |at| self.index[at].1).max(after_last)
    }

    fn is_busy(&self) -> bool {
        self.jobs > 0 || !self.unwritten.is_empty()
    }

    fn page_in(&mut self, file: SegmentFile, len: usize, jobs: &mut Vec<Job>) {
        let written = self.unwritten.front().map_or(len, |(offset, _)| *offset);
        if self.jobs == 0 && written > 0 {
            self.jobs += 1;
            jobs.push(Job::Map { file, len: written });
        }
    }

    fn set_aside(&mut self, file: SegmentFile, offset: usize, jobs: &mut Vec<Job>) {
        if !std::mem::replace(&mut self.damaged, true) {
            tracing::error!(%file, offset, "damaged messages are skipped; the file is set aside");
            self.jobs += 1;
            jobs.push(Job::SetAside(File::Segment(file)));
        }
    }
}

/// The bytes that cover an offset, with where they begin and where the next window does.
fn window<'a>(
    map: &'a Bytes,
    mapped_to: usize,
    unwritten: &'a VecDeque<(usize, Bytes)>,
    offset: usize,
) -> Option<(usize, &'a Bytes, usize)> {
    if offset < mapped_to {
        return Some((0, map, mapped_to));
    }
    let at = unwritten.partition_point(|(base, _)| *base <= offset).checked_sub(1)?;
    let (base, bytes) = &unwritten[at];
    Some((*base, bytes, unwritten.get(at + 1).map_or(base + bytes.len(), |(next, _)| *next)))
}
