//! Disk space that is kept back for the logs.
//!
//! Messages give their space back only once a log has recorded that they are settled. Without a
//! reserve, a full disk could be neither drained nor purged.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{FallocateFlags, fallocate};

use crate::store::LOG_DIR;

/// Files of zeros, each the size of a log file. They lie in the logs' directory, so that the sync
/// of a log's name also covers the name that it had here.
#[derive(Debug)]
pub struct Reserve {
    file_size: u64,
    spares: Mutex<Spares>,
}

#[derive(Debug)]
struct Spares {
    held: Vec<PathBuf>,
    missing: Vec<PathBuf>,
}

/// Besides one for each shard: one for the definitions, and one for a shard that needs a second.
const EXTRA_FILES: usize = 2;

impl Reserve {
    /// Takes over what an earlier start has left. `refill` makes the rest.
    pub fn new(root: &Path, shards: usize, file_size: usize) -> Self {
        let path = |number| root.join(LOG_DIR).join(format!("reserve-{number}"));
        let count = shards + EXTRA_FILES;
        (count..).map(path).take_while(|surplus| fs::remove_file(surplus).is_ok()).for_each(drop);
        let is_whole =
            |path: &PathBuf| fs::metadata(path).is_ok_and(|m| m.len() == file_size as u64);
        let (held, missing) = (0..count).map(path).partition(is_whole);
        Self { file_size: file_size as u64, spares: Mutex::new(Spares { held, missing }) }
    }

    /// Replaces the files that have been drawn, and says whether there was room for them all.
    pub fn refill(&self) -> bool {
        let Spares { held, missing } = &mut *self.spares.lock().expect("a panic aborts");
        while let Some(path) = missing.pop() {
            let Err(error) = self.make(&path) else {
                held.push(path);
                continue;
            };
            fs::remove_file(&path).ok();
            if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
                missing.push(path);
                return false;
            }
            tracing::warn!(%error, "cannot keep {} in reserve", path.display());
        }
        true
    }

    /// Hands a file's blocks over under a new name, where no other writer can take them first, or
    /// else frees them.
    pub fn draw(&self, name: Option<&Path>) -> io::Result<()> {
        let Spares { held, missing } = &mut *self.spares.lock().expect("a panic aborts");
        let Some(spare) = held.last() else { return Ok(()) };
        name.map_or_else(|| fs::remove_file(spare), |name| fs::rename(spare, name))?;
        missing.extend(held.pop());
        Ok(())
    }

    /// A failed `fallocate` holds every free block for a moment, so it is not tried in vain.
    fn make(&self, path: &Path) -> io::Result<()> {
        let disk = rustix::fs::statvfs(path.parent().unwrap_or(path))?;
        if disk.f_bavail.saturating_mul(disk.f_frsize) < self.file_size {
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(fallocate(File::create(path)?, FallocateFlags::empty(), 0, self.file_size)?)
    }
}
