//! A thread that writes one log.
//!
//! io_uring would begin a direct write on the shard's own thread, and ext4 then waits there for its
//! journal, to change the file's time. So a slow disk would hold up heartbeats and every client.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use bytes::Bytes;
use memmap2::MmapMut;
use rustix::fs::OFlags;

use super::mailbox::Envelope;
use super::retry::{RETRY_DELAY, Retry};
use super::{Shared, spawn};
use crate::base::ShardId;
use crate::store::{Done, Job, LogFile};

struct LogWriter {
    shared: Arc<Shared>,
    /// The file is `None` on a file system without direct I/O.
    open: Option<(LogFile, Option<File>)>,
    /// A mapping, since direct I/O wants whole pages.
    buffer: Option<MmapMut>,
}

/// After this long without a write, the buffer goes back to the system.
const QUIET_TIME: Duration = Duration::from_millis(500);
const BUFFER_MIN: usize = 1 << 20;

/// Returns where to send the log's `WriteLog` jobs.
pub fn start(shard: ShardId, shared: Arc<Shared>) -> io::Result<mpsc::Sender<Job>> {
    let (sender, jobs) = mpsc::channel();
    let mut writer = LogWriter { shared, open: None, buffer: None };
    spawn(&format!("log-{}", shard.0), move || {
        while let Some(job) = writer.next(&jobs) {
            writer.run_until_done(&job);
            writer.shared.send(shard, Envelope::Done(Done { job, mapped: Bytes::new() }));
        }
    })?;
    Ok(sender)
}

impl LogWriter {
    fn next(&mut self, jobs: &mpsc::Receiver<Job>) -> Option<Job> {
        jobs.recv_timeout(QUIET_TIME).ok().or_else(|| {
            self.buffer = None;
            jobs.recv().ok()
        })
    }

    fn run_until_done(&mut self, job: &Job) {
        let mut retry = Retry::new(self.shared.clone());
        while let Err(error) = self.write(job) {
            retry.note(job, &error);
            std::thread::sleep(RETRY_DELAY);
            Retry::draw_on_reserve(&self.shared, job, &error);
        }
    }

    /// One direct write that returns only once it is durable.
    fn write(&mut self, job: &Job) -> io::Result<()> {
        let Job::WriteLog { file: name, offset, bytes } = job else {
            unreachable!("{job} is no write")
        };
        if self.open.as_ref().is_none_or(|(open, _)| open != name) {
            self.open = Some((*name, self.open_direct(*name)?));
        }
        let Some((_, Some(file))) = &self.open else {
            return job.run(&self.shared.data_dir).map(drop);
        };
        let roomy = self.buffer.take().filter(|buffer| buffer.len() >= bytes.len());
        let new = || MmapMut::map_anon(bytes.len().next_power_of_two().max(BUFFER_MIN));
        let aligned = &mut self.buffer.insert(roomy.map_or_else(new, Ok)?)[..bytes.len()];
        aligned.copy_from_slice(bytes);
        file.write_all_at(aligned, *offset as u64)
    }

    fn open_direct(&self, name: LogFile) -> io::Result<Option<File>> {
        let flags = (OFlags::DIRECT | OFlags::DSYNC).bits().cast_signed();
        let path = self.shared.data_dir.root().join(name.to_string());
        match File::options().write(true).custom_flags(flags).open(path) {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(None),
            opened => opened.map(Some),
        }
    }
}
