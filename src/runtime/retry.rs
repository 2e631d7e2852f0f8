//! What becomes of a job that fails: it waits out a shortage, and anything else stops the broker.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rustix::io::Errno;

use super::Shared;
use crate::store::Job;

/// Once it has noted a failure, publishers are blocked until it is dropped.
pub struct Retry {
    shared: Arc<Shared>,
    has_waited: bool,
}

pub const RETRY_DELAY: Duration = Duration::from_millis(250);

impl Retry {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { shared, has_waited: false }
    }

    /// Returns only if the job is worth trying again.
    pub fn note(&mut self, job: &Job, error: &io::Error) {
        if !is_shortage(error) {
            // After a failed write or sync, nothing says what the disk holds. Recovery finds out.
            tracing::error!(%error, "stopping, with nothing more confirmed: cannot {job}");
            std::process::abort();
        } else if !std::mem::replace(&mut self.has_waited, true) {
            tracing::warn!(%error, "waiting to {job}");
            self.shared.starved_jobs.fetch_add(1, Relaxed);
        }
    }

    /// For after the delay. By then publishers are blocked, so the reserve goes to settles and not
    /// to messages. It may block.
    pub fn draw_on_reserve(shared: &Shared, job: &Job, error: &io::Error) {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        let name = match job {
            _ if !matches!(error.kind(), StorageFull | QuotaExceeded) => return,
            Job::PrepareLog { file, recycle: None, .. } => {
                Some(shared.data_dir.root().join(file.to_string()))
            }
            Job::WriteLog { .. } => None,
            _ => return,
        };
        if let Err(error) = shared.reserve.draw(name.as_deref()) {
            tracing::warn!(%error, "cannot draw on the reserve to {job}");
        }
    }
}

impl Drop for Retry {
    fn drop(&mut self) {
        if self.has_waited {
            self.shared.starved_jobs.fetch_sub(1, Relaxed);
        }
    }
}

/// glommio keeps an error's kind but not always its number, and two shortages have no kind.
fn is_shortage(error: &io::Error) -> bool {
    let shortages = [Errno::NOSPC, Errno::DQUOT, Errno::NOMEM, Errno::MFILE, Errno::NFILE];
    let text = error.to_string();
    error.kind() != io::ErrorKind::Other
        && shortages.iter().any(|errno| text.contains(&io::Error::from(*errno).to_string()))
}
