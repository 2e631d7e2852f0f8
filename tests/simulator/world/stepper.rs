//! Takes blocking disk code one call at a time, without a thread.
//!
//! The code is run again from its start for each step. The calls that it has already made get
//! their recorded outcomes, the next goes to the disk, and the one after is interrupted.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};

use bytes::Bytes;
use leveret::store::Disk;

use super::SimDisk;

/// The calls that a piece of work has made so far.
#[derive(Default)]
pub struct Progress(RefCell<Vec<Result<Bytes, ErrorKind>>>);

pub struct Stepper<'a> {
    disk: &'a SimDisk,
    progress: &'a Progress,
    calls: Cell<usize>,
    calls_max: usize,
}

impl Progress {
    /// A disk that lets the work make this many more calls.
    pub fn allow<'a>(&'a self, calls: usize, disk: &'a SimDisk) -> Stepper<'a> {
        let calls_max = self.0.borrow().len() + calls;
        Stepper { disk, progress: self, calls: Cell::new(0), calls_max }
    }
}

impl Stepper<'_> {
    fn call(&self, call: impl FnOnce(&SimDisk) -> io::Result<Bytes>) -> io::Result<Bytes> {
        let (index, mut outcomes) = (self.calls.get(), self.progress.0.borrow_mut());
        if index == self.calls_max {
            return Err(ErrorKind::Interrupted.into());
        } else if index == outcomes.len() {
            outcomes.push(call(self.disk).map_err(|error| error.kind()));
        }
        self.calls.set(index + 1);
        Ok(outcomes[index].clone()?)
    }

    fn change(&self, call: impl FnOnce(&SimDisk) -> io::Result<()>) -> io::Result<()> {
        self.call(|disk| call(disk).map(|()| Bytes::new())).map(drop)
    }
}

impl Disk for Stepper<'_> {
    /// Only recovery lists, and nothing runs beside it.
    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        self.disk.list(dir)
    }

    fn map(&self, path: &str) -> io::Result<Bytes> {
        self.call(|disk| disk.map(path))
    }

    fn allocate(&self, path: &str, len: usize) -> io::Result<()> {
        self.change(|disk| disk.allocate(path, len))
    }

    fn write(&self, path: &str, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.change(|disk| disk.write(path, offset, bytes))
    }

    fn sync(&self, path: &str) -> io::Result<()> {
        self.change(|disk| disk.sync(path))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.change(|disk| disk.rename(from, to))
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        self.change(|disk| disk.link(from, to))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        self.change(|disk| disk.remove(path))
    }
}
