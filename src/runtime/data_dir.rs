//! The data directory: its lock, its format file, and blocking access to its files.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use memmap2::{Advice, Mmap};

use super::StartError;
use crate::store::{Disk, FORMAT_VERSION, LOG_DIR, RecoveryError, SEGMENT_DIR};

#[derive(Debug)]
pub struct DataDir {
    root: PathBuf,
    /// The format file, locked for as long as the process lives.
    _lock: File,
}

const FORMAT_FILE: &str = "format";
const FORMAT_PREFIX: &str = "leveret ";
const PAGE: usize = 4096;

impl DataDir {
    /// Makes the directory if need be.
    pub fn create(root: &Path) -> Result<Self, StartError> {
        let unusable = |source| StartError::Unwritable { path: root.into(), source };
        // One that is shared, or is not ours to change, stays as it is. What goes into it is private.
        if fs::read_dir(root).is_ok_and(|mut entries| entries.next().is_none()) {
            fs::set_permissions(root, Permissions::from_mode(0o700)).ok();
        }
        let mut private = DirBuilder::new();
        for dir in [LOG_DIR, SEGMENT_DIR] {
            private.recursive(true).mode(0o700).create(root.join(dir)).map_err(unusable)?;
        }
        let file =
            File::options().read(true).append(true).create(true).open(root.join(FORMAT_FILE));
        let (dir, is_new) = Self::lock(root, file.map_err(unusable)?)?;
        if is_new {
            dir.write_format().map_err(unusable)?;
        }
        Ok(dir)
    }

    /// Changes nothing.
    pub fn open(root: &Path) -> Result<Self, StartError> {
        let missing = |source| StartError::NotADataDir { path: root.into(), source };
        Ok(Self::lock(root, File::open(root.join(FORMAT_FILE)).map_err(missing)?)?.0)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Also says whether the format file is empty.
    fn lock(root: &Path, mut file: File) -> Result<(Self, bool), StartError> {
        let unreadable = |source| StartError::NotADataDir { path: root.into(), source };
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Err(StartError::DataDirInUse(root.into())),
            locked => locked.map_err(|error| unreadable(error.into()))?,
        }
        let mut text = String::new();
        file.read_to_string(&mut text).map_err(unreadable)?;
        let version = text.strip_prefix(FORMAT_PREFIX).and_then(|rest| rest.trim().parse().ok());
        match version {
            Some(version) if version > FORMAT_VERSION => {
                let path = root.display().to_string();
                Err(RecoveryError::NewerFormat { path, version }.into())
            }
            None if !text.is_empty() => {
                Err(unreadable(io::Error::other("its format file is not ours")))
            }
            _ => Ok((Self { root: root.into(), _lock: file }, text.is_empty())),
        }
    }

    /// The format file is written last, so that one which is there vouches for the names above it.
    fn write_format(&self) -> io::Result<()> {
        for dir in self.root.canonicalize()?.ancestors() {
            // One that we may not read was not made by us, and so needs no sync.
            File::open(dir).map_or(Ok(()), |dir| dir.sync_all())?;
        }
        writeln!(&self._lock, "{FORMAT_PREFIX}{FORMAT_VERSION}")?;
        self._lock.sync_all()
    }
}

/// Opens a data directory's socket for `leveret ctl`, however long the directory's path is.
pub fn with_ctl_socket<T>(root: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(root)?;
    open(Path::new(&format!("/proc/self/fd/{}/ctl.sock", dir.as_raw_fd())))
}

impl Disk for DataDir {
    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.root.join(dir))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn map(&self, path: &str) -> io::Result<Bytes> {
        let file = File::open(self.root.join(path))?;
        // SAFETY: the lock keeps other brokers out, and this one neither shortens a file nor writes
        // to a part of it that a reader looks at.
        #[expect(unsafe_code)]
        let map = unsafe { Mmap::map(&file)? };
        // Paging in here keeps faults off the shard's thread, and a bad sector from being a SIGBUS.
        match map.is_empty() || map.advise(Advice::PopulateRead).is_ok() {
            true => Ok(Bytes::from_owner(map)),
            false => Ok(read_what_can_be_read(&file, map.len())),
        }
    }

    fn allocate(&self, path: &str, len: usize) -> io::Result<()> {
        let path = self.root.join(path);
        // It is there already if it was drawn from the reserve.
        let mut file = File::options().write(true).create(true).truncate(false).open(&path)?;
        // Blocks that are only reserved would make each synced write a change of metadata too.
        static ZEROS: [u8; 64 * PAGE] = [0; 64 * PAGE];
        let mut pieces =
            (0..len).step_by(ZEROS.len()).map(|at| &ZEROS[..ZEROS.len().min(len - at)]);
        if let Err(error) = pieces.try_for_each(|piece| file.write_all(piece)) {
            fs::remove_file(&path)?;
            return Err(error);
        }
        file.set_len(len as u64)?;
        file.sync_data().map_err(never_retried)?;
        Ok(rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?)
    }

    fn write(&self, path: &str, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let file =
            File::options().write(true).create(true).truncate(false).open(self.root.join(path))?;
        file.write_all_at(bytes, offset as u64)
    }

    fn sync(&self, path: &str) -> io::Result<()> {
        File::open(self.root.join(path))?.sync_all().map_err(never_retried)
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.root.join(from), self.root.join(to))
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        let to = self.root.join(to);
        to.parent().map_or(Ok(()), fs::create_dir_all)?;
        self.sync("")?;
        fs::hard_link(self.root.join(from), to)
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        fs::remove_file(self.root.join(path))
    }
}

/// Pages that cannot be read stay zeros, which the store takes for damage.
fn read_what_can_be_read(file: &File, len: usize) -> Bytes {
    let mut bytes = vec![0; len];
    for (page, offset) in bytes.chunks_mut(PAGE).zip((0..).step_by(PAGE)) {
        file.read_exact_at(page, offset).ok();
    }
    bytes.into()
}

fn never_retried(error: io::Error) -> io::Error {
    io::Error::other(format!("sync failed: {error}"))
}
