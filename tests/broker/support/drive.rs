//! A drive with a write cache, which a test can stall, break and cut off. FUSE serves it as one file.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use fuser::{
    Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, INodeNo, KernelConfig,
    LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyEmpty, ReplyOpen, ReplyWrite, Request,
    WriteFlags,
};
use rustix::process::{getgid, getuid};

use super::PATIENCE;

#[derive(Clone)]
pub struct Drive(Arc<Mutex<State>>);

/// What a broken drive refuses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Writes,
    Flushes,
}

/// Flushes wait until this is dropped. Writes still reach the cache.
pub struct Stall<'a>(&'a Drive);

#[derive(Default)]
struct State {
    bytes: Vec<u8>,
    /// What each write since the last flush has replaced.
    undo: Vec<(usize, Vec<u8>)>,
    fault: Option<Fault>,
    /// The flushes that wait, during a stall.
    held: Option<Vec<ReplyEmpty>>,
}

impl Drive {
    pub fn new(size: usize) -> Self {
        Self(Arc::new(Mutex::new(State { bytes: vec![0; size], ..State::default() })))
    }

    /// A process that waits for a flush cannot be killed, so drop the stall before its broker.
    pub fn stall(&self) -> Stall<'_> {
        self.state().held = Some(Vec::new());
        Stall(self)
    }

    pub fn fail(&self, fault: Fault) {
        self.state().fault = Some(fault);
    }

    /// Forgets what was not flushed, and works again.
    pub(super) fn power_cycle(&self) {
        let State { bytes, undo, fault, .. } = &mut *self.state();
        for (offset, old) in undo.drain(..).rev() {
            bytes[offset..][..old.len()].copy_from_slice(&old);
        }
        *fault = None;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl Stall<'_> {
    pub fn holds_a_flush(&self) -> bool {
        self.0.state().held.as_ref().is_some_and(|held| !held.is_empty())
    }
}

impl Drop for Stall<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.held.take().into_iter().flatten().for_each(|reply| state.flush(reply));
    }
}

impl State {
    fn flush(&mut self, reply: ReplyEmpty) {
        match &mut self.held {
            Some(held) => held.push(reply),
            None if self.fault == Some(Fault::Flushes) => reply.error(Errno::EIO),
            None => {
                self.undo.clear();
                reply.ok();
            }
        }
    }
}

impl Filesystem for Drive {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        // Where the kernel has this, a test that is killed while it uses the drive can still exit.
        config.set_request_timeout(3 * PATIENCE).ok();
        Ok(())
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let (size, time) = (self.state().bytes.len() as u64, SystemTime::UNIX_EPOCH);
        let attributes = FileAttr {
            ino,
            size,
            blocks: size / 512,
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind: FileType::RegularFile,
            perm: 0o600,
            nlink: 1,
            uid: getuid().as_raw(),
            gid: getgid().as_raw(),
            rdev: 0,
            blksize: 4096,
            flags: 0,
        };
        reply.attr(&Duration::MAX, &attributes);
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        // The page cache would remember what a power cut must forget.
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let state = self.state();
        let rest = state.bytes.get(offset as usize..).unwrap_or_default();
        reply.data(&rest[..rest.len().min(size as usize)]);
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let State { bytes, undo, fault, .. } = &mut *self.state();
        if *fault == Some(Fault::Writes) {
            return reply.error(Errno::EIO);
        }
        let place = &mut bytes[offset as usize..][..data.len()];
        undo.push((offset as usize, place.to_vec()));
        place.copy_from_slice(data);
        reply.written(data.len() as u32);
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        self.state().flush(reply);
    }
}
