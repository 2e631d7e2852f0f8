//! Runs the store's jobs: writes through io_uring, and the rest on threads that may block.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use glommio::io::{BufferedFile, DmaFile, OpenOptions};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::Shared;
use super::mailbox::Envelope;
use crate::base::ShardId;
use crate::store::{Done, File, Job, LogFile, SegmentFile};

pub struct Files {
    shard: ShardId,
    shared: Arc<Shared>,
    /// The file that each log is writing: the shard's own, and that of the definitions.
    logs: [RefCell<Option<OpenLog>>; 2],
    segment: RefCell<Option<(SegmentFile, BufferedFile)>>,
}

struct OpenLog {
    name: LogFile,
    /// `None` on a file system without direct I/O.
    direct: Option<DmaFile>,
}

const RETRY_DELAY: Duration = Duration::from_millis(250);

impl Files {
    pub fn new(shard: ShardId, shared: Arc<Shared>) -> Rc<Self> {
        Rc::new(Self { shard, shared, logs: Default::default(), segment: RefCell::default() })
    }

    pub fn start(self: &Rc<Self>, job: Job) {
        if let Job::Remove(file) = job {
            // An open descriptor would keep its space from coming back.
            self.segment.borrow_mut().take_if(|(open, _)| File::Segment(*open) == file);
            return self.shared.removals.send(job).expect("the remover outlives the shards");
        }
        let files = self.clone();
        glommio::spawn_local(async move {
            let mapped = files.run_until_done(&job).await;
            files.shared.send(files.shard, Envelope::Done(Done { job, mapped }));
        })
        .detach();
    }

    async fn run_until_done(&self, job: &Job) -> Bytes {
        let mut has_waited = false;
        loop {
            let error = match self.run(job).await {
                Ok(mapped) => {
                    if has_waited {
                        self.shared.starved_jobs.fetch_sub(1, Relaxed);
                    }
                    return mapped;
                }
                Err(error) if !is_shortage(&error) => give_up(job, &error),
                Err(error) => error,
            };
            if !std::mem::replace(&mut has_waited, true) {
                tracing::warn!(%error, "waiting to {job}");
                self.shared.starved_jobs.fetch_add(1, Relaxed);
            }
            glommio::timer::sleep(RETRY_DELAY).await;
            // By now publishers are blocked, so the reserve goes to settles and not to messages.
            if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
                self.draw_on_reserve(job).await;
            }
        }
    }

    async fn draw_on_reserve(&self, job: &Job) {
        let name = match job {
            Job::PrepareLog { file, recycle: None, .. } => {
                Some(self.shared.data_dir.root().join(file.to_string()))
            }
            Job::WriteLog { .. } => None,
            _ => return,
        };
        let shared = self.shared.clone();
        let drawn =
            glommio::executor().spawn_blocking(move || shared.reserve.draw(name.as_deref()));
        if let Err(error) = drawn.await {
            tracing::warn!(%error, "cannot draw on the reserve to {job}");
        }
    }

    async fn run(&self, job: &Job) -> io::Result<Bytes> {
        match job {
            Job::WriteLog { file, offset, bytes }
                if self.write_log(*file, *offset, bytes).await? => {}
            Job::Append { file, offset, bytes } => self.append(*file, *offset, bytes).await?,
            _ => {
                let (job, shared) = (job.clone(), self.shared.clone());
                return glommio::executor().spawn_blocking(move || job.run(&shared.data_dir)).await;
            }
        }
        Ok(Bytes::new())
    }

    /// One direct write that returns only once it is durable. Says whether that was possible.
    async fn write_log(&self, name: LogFile, offset: usize, bytes: &[u8]) -> io::Result<bool> {
        let slot = &self.logs[usize::from(name.log.shard.is_none())];
        let open = match slot.take().filter(|open| open.name == name) {
            Some(open) => open,
            None => OpenLog { name, direct: self.open_direct(name).await? },
        };
        let mut written = 0;
        while let Some(file) = open.direct.as_ref().filter(|_| written < bytes.len()) {
            let mut buffer = file.alloc_dma_buffer(bytes.len() - written);
            buffer.as_bytes_mut().copy_from_slice(&bytes[written..]);
            written += progress(file.write_at(buffer, (offset + written) as u64).await?)?;
        }
        slot.replace(Some(open));
        Ok(written > 0)
    }

    async fn open_direct(&self, name: LogFile) -> io::Result<Option<DmaFile>> {
        let path = self.shared.data_dir.root().join(name.to_string());
        let flags = OFlags::DSYNC.bits().cast_signed();
        match OpenOptions::new()
            .write(true)
            .custom_flags(flags)
            .dma_open(path)
            .await
            .map_err(io::Error::from)
        {
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(None),
            opened => opened.map(Some),
        }
    }

    async fn append(&self, name: SegmentFile, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let file = match self.segment.take().filter(|(open, _)| *open == name) {
            Some((_, file)) => file,
            None => {
                let path = self.shared.data_dir.root().join(name.to_string());
                OpenOptions::new().write(true).create(true).buffered_open(path).await?
            }
        };
        let mut written = 0;
        while written < bytes.len() {
            let at = (offset + written) as u64;
            written += progress(file.write_at(bytes[written..].to_vec(), at).await?)?;
        }
        self.segment.replace(Some((name, file)));
        Ok(())
    }
}

/// After a failed write or sync, nothing says what the disk holds. Recovery finds out.
fn give_up(job: &Job, error: &io::Error) -> ! {
    tracing::error!(%error, "stopping, with nothing more confirmed: cannot {job}");
    std::process::abort()
}

fn progress(written: usize) -> io::Result<usize> {
    if written == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(written) }
}

/// glommio keeps an error's kind but not always its number, and two shortages have no kind.
fn is_shortage(error: &io::Error) -> bool {
    let shortages = [Errno::NOSPC, Errno::DQUOT, Errno::NOMEM, Errno::MFILE, Errno::NFILE];
    let text = error.to_string();
    error.kind() != io::ErrorKind::Other
        && shortages.iter().any(|errno| text.contains(&io::Error::from(*errno).to_string()))
}
