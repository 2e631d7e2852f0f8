//! Runs the store's jobs: appends to segments through io_uring, and the rest on threads that may block.

use std::cell::RefCell;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, mpsc};

use bytes::Bytes;
use glommio::io::{BufferedFile, OpenOptions};

use super::mailbox::Envelope;
use super::retry::{RETRY_DELAY, Retry};
use super::{Shared, log_writer};
use crate::base::ShardId;
use crate::mail::WRITER_SHARD;
use crate::store::{Done, File, Job, SegmentFile};

pub struct Files {
    shard: ShardId,
    shared: Arc<Shared>,
    /// The writers of the shard's own log and, on one shard, of the definitions.
    logs: Vec<mpsc::Sender<Job>>,
    segment: RefCell<Option<(SegmentFile, BufferedFile)>>,
}

impl Files {
    pub fn new(shard: ShardId, shared: Arc<Shared>) -> io::Result<Rc<Self>> {
        let logs =
            (0..=u8::from(shard == WRITER_SHARD)).map(|_| log_writer::start(shard, shared.clone()));
        let logs = logs.collect::<io::Result<_>>()?;
        Ok(Rc::new(Self { shard, shared, logs, segment: RefCell::default() }))
    }

    pub fn start(self: &Rc<Self>, job: Job) {
        let thread = match job {
            Job::WriteLog { .. } => &self.logs[usize::from(job.is_for_definitions())],
            Job::Remove(file) => {
                // An open descriptor would keep its space from coming back.
                self.segment.borrow_mut().take_if(|(open, _)| File::Segment(*open) == file);
                &self.shared.removals
            }
            _ => return drop(glommio::spawn_local(self.clone().run_until_done(job)).detach()),
        };
        thread.send(job).expect("these threads outlive the shards");
    }

    async fn run_until_done(self: Rc<Self>, job: Job) {
        let mut retry = Retry::new(self.shared.clone());
        loop {
            let error = match self.run(&job).await {
                Ok(mapped) => {
                    return self.shared.send(self.shard, Envelope::Done(Done { job, mapped }));
                }
                Err(error) => error,
            };
            retry.note(&job, &error);
            glommio::timer::sleep(RETRY_DELAY).await;
            if let Job::PrepareLog { .. } = job {
                let (job, shared) = (job.clone(), self.shared.clone());
                let draw = move || Retry::draw_on_reserve(&shared, &job, &error);
                glommio::executor().spawn_blocking(draw).await;
            }
        }
    }

    async fn run(&self, job: &Job) -> io::Result<Bytes> {
        if let Job::Append { file, offset, bytes } = job {
            return self.append(*file, *offset, bytes).await.map(|()| Bytes::new());
        }
        let (job, shared) = (job.clone(), self.shared.clone());
        glommio::executor().spawn_blocking(move || job.run(&shared.data_dir)).await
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

fn progress(written: usize) -> io::Result<usize> {
    if written == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(written) }
}
