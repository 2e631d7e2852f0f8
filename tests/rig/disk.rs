//! A disk in memory that never fails.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;

use bytes::{Bytes, BytesMut};
use leveret::store::Disk;

/// A clone shares each file until one side writes to it.
#[derive(Clone, Default)]
pub struct MemoryDisk(pub RefCell<BTreeMap<String, Bytes>>);

impl Disk for MemoryDisk {
    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        let files = self.0.borrow();
        let names = files.keys().filter_map(|path| path.strip_prefix(dir)?.strip_prefix('/'));
        Ok(names.map(String::from).collect())
    }

    fn map(&self, path: &str) -> io::Result<Bytes> {
        self.0.borrow().get(path).cloned().ok_or(io::ErrorKind::NotFound.into())
    }

    fn allocate(&self, path: &str, len: usize) -> io::Result<()> {
        self.0.borrow_mut().insert(path.into(), vec![0; len].into());
        Ok(())
    }

    fn write(&self, path: &str, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let mut files = self.0.borrow_mut();
        let file = files.entry(path.into()).or_default();
        let (mut contents, end) = (BytesMut::from(std::mem::take(file)), offset + bytes.len());
        contents.resize(contents.len().max(end), 0);
        contents[offset..end].copy_from_slice(bytes);
        *file = contents.freeze();
        Ok(())
    }

    fn sync(&self, _path: &str) -> io::Result<()> {
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.link(from, to)?;
        self.remove(from)
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        let contents = self.map(from)?;
        self.0.borrow_mut().insert(to.into(), contents);
        Ok(())
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.0.borrow_mut().remove(path).map(drop).ok_or(io::ErrorKind::NotFound.into())
    }
}
