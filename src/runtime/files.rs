//! Runs the store's jobs: appends to segments through io_uring, and the rest on threads that may block.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::yield_now;
use glommio::io::{BufferedFile, OpenOptions};
use glommio::timer::Timer;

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
    /// Jobs that are glommio's tasks.
    tasks: Cell<usize>,
    /// glommio may have been asked for something that it has yet to submit.
    has_asked: Cell<bool>,
}

/// Long enough to be registered with the reactor, and short enough to be due when it looks.
const AT_ONCE: Duration = Duration::from_nanos(200);
/// A completion in io_uring interrupts the shard's wait, but the kernel does not promise that.
const LOOK_INTERVAL: Duration = Duration::from_millis(1);

impl Files {
    pub fn new(shard: ShardId, shared: Arc<Shared>) -> io::Result<Rc<Self>> {
        let logs =
            (0..=u8::from(shard == WRITER_SHARD)).map(|_| log_writer::start(shard, shared.clone()));
        let logs = logs.collect::<io::Result<_>>()?;
        let (segment, tasks, has_asked) = Default::default();
        Ok(Rc::new(Self { shard, shared, logs, segment, tasks, has_asked }))
    }

    pub fn start(self: &Rc<Self>, job: Job) {
        let thread = match job {
            Job::WriteLog { .. } => &self.logs[usize::from(job.is_for_definitions())],
            Job::Remove(file) => {
                // An open descriptor would keep its space from coming back.
                self.segment.borrow_mut().take_if(|(open, _)| File::Segment(*open) == file);
                self.has_asked.set(true);
                &self.shared.removals
            }
            _ => return self.clone().spawn(job),
        };
        thread.send(job).expect("these threads outlive the shards");
    }

    /// Lets glommio move its jobs on, and returns how long they can now do without it.
    pub async fn attend(&self) -> Duration {
        if !self.has_asked.take() && self.tasks.get() == 0 {
            return Duration::MAX;
        }
        run_reactor().await;
        if self.has_asked.get() { Duration::ZERO } else { LOOK_INTERVAL }
    }

    fn spawn(self: Rc<Self>, job: Job) {
        self.tasks.update(|count| count + 1);
        let task = glommio::spawn_local(async move {
            let mut work = pin!(self.run_until_done(job));
            poll_fn(|cx| {
                self.has_asked.set(true);
                work.as_mut().poll(cx)
            })
            .await;
            self.tasks.update(|count| count - 1);
        });
        task.detach();
    }

    async fn run_until_done(&self, job: Job) {
        let mut retry = Retry::new(self.shared.clone());
        while let Err(error) = self.run(&job).await {
            retry.note(&job, &error);
            glommio::timer::sleep(RETRY_DELAY).await;
            if let Job::PrepareLog { .. } = job {
                let (job, shared) = (job.clone(), self.shared.clone());
                let draw = move || Retry::draw_on_reserve(&shared, &job, &error);
                glommio::executor().spawn_blocking(draw).await;
            }
        }
    }

    async fn run(&self, job: &Job) -> io::Result<()> {
        let (done, shared, shard) = (job.clone(), self.shared.clone(), self.shard);
        if let Job::Append { file, offset, bytes } = job {
            self.append(*file, *offset, bytes).await?;
            shared.send(shard, Envelope::Done(Done { job: done, mapped: Bytes::new() }));
            return Ok(());
        }
        // The pool's thread reports for itself, since glommio could not wake the shard.
        let run = move || {
            let mapped = done.run(&shared.data_dir)?;
            shared.send(shard, Envelope::Done(Done { job: done, mapped }));
            Ok(())
        };
        glommio::executor().spawn_blocking(run).await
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

/// A task that only yields runs again before glommio submits or reaps any I/O. So this one waits
/// for a timer, which only the reactor can fire, and then lets the tasks that were woken go first.
async fn run_reactor() {
    let (mut delay, mut timer) = (AT_ONCE, None);
    poll_fn(|cx| {
        if timer.is_some() {
            return Poll::Ready(());
        }
        while Pin::new(timer.insert(Timer::new(delay))).poll(cx).is_ready() {
            delay *= 2;
        }
        Poll::Pending
    })
    .await;
    yield_now().await;
}

fn progress(written: usize) -> io::Result<usize> {
    if written == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(written) }
}
