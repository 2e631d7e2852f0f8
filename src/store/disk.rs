//! What the store needs of a disk, and the jobs that it hands out to be run there.

use std::{fmt, io};

use bytes::Bytes;

use super::file::{DAMAGED_DIR, File, LOG_DIR, LogFile, SEGMENT_DIR, SegmentFile};

/// Paths are relative to the data directory. Nothing is durable until `sync` says so.
pub trait Disk {
    fn list(&self, dir: &str) -> io::Result<Vec<String>>;
    /// The whole file, paged in.
    fn map(&self, path: &str) -> io::Result<Bytes>;
    /// Creates a file of zeros whose blocks are all in place, or leaves no file.
    fn allocate(&self, path: &str, len: usize) -> io::Result<()>;
    /// Creates the file if need be.
    fn write(&self, path: &str, offset: usize, bytes: &[u8]) -> io::Result<()>;
    /// Syncs a file's bytes or a directory's names. If the sync itself fails, the error must not
    /// look like a shortage: the kernel may have dropped the pages, and a retry would then succeed.
    fn sync(&self, path: &str) -> io::Result<()>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Gives the file a second name, and creates that name's directory if need be.
    fn link(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, path: &str) -> io::Result<()>;
}

/// Jobs may run in any order and at the same time. One that fails for lack of space is run again
/// later; any other failure must stop the broker, so the store only ever hears of success.
#[derive(Clone, Debug)]
pub enum Job {
    PrepareLog {
        file: LogFile,
        len: usize,
        recycle: Option<LogFile>,
    },
    /// Done once the bytes are synced.
    WriteLog {
        file: LogFile,
        offset: usize,
        bytes: Vec<u8>,
    },
    Append {
        file: SegmentFile,
        offset: usize,
        bytes: Bytes,
    },
    SyncSegments(Vec<SegmentFile>),
    Map {
        file: SegmentFile,
        len: usize,
    },
    SetAside(File),
    Remove(File),
}

#[derive(Debug)]
pub struct Done {
    pub job: Job,
    /// What `Job::Map` found; empty for the others.
    pub mapped: Bytes,
}

impl Job {
    /// Does the job with blocking calls.
    pub fn run(&self, disk: &impl Disk) -> io::Result<Bytes> {
        match self {
            Self::PrepareLog { file, len, recycle } => {
                let path = file.to_string();
                match recycle {
                    // An earlier attempt may have got past the rename.
                    Some(old) => unless_missing(disk.rename(&old.to_string(), &path))?,
                    None => disk.allocate(&path, *len)?,
                }
                disk.sync(&path)?;
                disk.sync(LOG_DIR)?;
            }
            Self::WriteLog { file, offset, bytes } => {
                disk.write(&file.to_string(), *offset, bytes)?;
                disk.sync(&file.to_string())?;
            }
            Self::Append { file, offset, bytes } => {
                disk.write(&file.to_string(), *offset, bytes)?
            }
            Self::SyncSegments(files) => {
                // One that has been consumed and removed meanwhile needs no sync.
                files.iter().try_for_each(|file| unless_missing(disk.sync(&file.to_string())))?;
                disk.sync(SEGMENT_DIR)?;
            }
            Self::Map { file, .. } => return unless_missing(disk.map(&file.to_string())),
            Self::SetAside(file) => set_aside(disk, *file)?,
            Self::Remove(file) => unless_missing(disk.remove(&file.to_string()))?,
        }
        Ok(Bytes::new())
    }

    /// Whether the job belongs to the log of definitions rather than to a shard's store.
    pub fn is_for_definitions(&self) -> bool {
        matches!(self, Self::PrepareLog { file, .. } | Self::WriteLog { file, .. }
            if file.log.shard.is_none())
    }
}

/// Completes "cannot …".
impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PrepareLog { file, .. } => write!(f, "create {file}"),
            Self::WriteLog { file, offset, .. } => write!(f, "write {file} at offset {offset}"),
            Self::Append { file, offset, .. } => write!(f, "write {file} at offset {offset}"),
            Self::SyncSegments(files) => write!(f, "sync {} segments", files.len()),
            Self::Map { file, .. } => write!(f, "read {file}"),
            Self::SetAside(file) => write!(f, "set {file} aside"),
            Self::Remove(file) => write!(f, "remove {file}"),
        }
    }
}

/// Keeps a damaged file under a second name, which outlives the broker's use of it.
pub(super) fn set_aside(disk: &impl Disk, file: File) -> io::Result<()> {
    let path = file.to_string();
    match disk.link(&path, &format!("{DAMAGED_DIR}/{}", path.replace('/', "-"))) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => unless_missing(linked.and_then(|()| disk.sync(DAMAGED_DIR))),
    }
}

pub(super) fn unless_missing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        other => other,
    }
}
