//! A disk that promises no more than POSIX does.
//!
//! A file's bytes are safe once the file is synced, and its name once the directory is. A power
//! cut keeps any part of the rest.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::Bytes;
use leveret::store::Disk;

use crate::dice::Dice;

/// A clone shares its bytes until either is written, so it is cheap.
#[derive(Clone, Default)]
pub struct SimDisk(RefCell<State>);

#[derive(Clone, Default)]
struct State {
    inodes: BTreeMap<usize, Inode>,
    names: Names,
    synced_names: Names,
    unsynced_names: Vec<Naming>,
    inodes_made: usize,
    is_full: bool,
}

type Names = BTreeMap<String, usize>;

#[derive(Clone, Default)]
struct Inode {
    synced: Arc<Vec<u8>>,
    unsynced: Vec<(usize, Bytes)>,
}

/// One atomic change to a directory: a new name, a removal, or with both a rename.
#[derive(Clone)]
struct Naming {
    from: Option<String>,
    to: Option<String>,
    inode: usize,
}

/// What a power cut does to one unsynced write.
#[derive(Clone, Copy)]
enum Fate {
    Dropped,
    Kept,
    /// Any of its sectors are kept.
    Torn,
    /// One of the blocks that it touches is left as noise, beyond the write's own bytes too.
    Garbled,
}

struct Mapping(Arc<Vec<u8>>);

const SECTOR: usize = 512;
const BLOCK: usize = 4096;

impl SimDisk {
    /// While the disk is full, no file can be made or grow by a block.
    pub fn set_full(&self, is_full: bool) {
        self.0.borrow_mut().is_full = is_full;
    }

    pub fn cut_power(&self, dice: &mut Dice) {
        let State { inodes, names, synced_names, unsynced_names, .. } = &mut *self.0.borrow_mut();
        for naming in unsynced_names.drain(..).filter(|_| dice.one_in(2)) {
            naming.apply(synced_names);
        }
        names.clone_from(synced_names);
        inodes.retain(|number, _| names.values().any(|named| named == number));
        let fates = dice.pick(&[
            &[Fate::Dropped][..],
            &[Fate::Dropped, Fate::Kept],
            &[Fate::Dropped, Fate::Kept, Fate::Torn, Fate::Garbled],
        ]);
        inodes.values_mut().for_each(|inode| inode.cut_power(fates, dice));
    }

    /// Changes a byte behind the broker's back.
    pub fn flip(&self, path: &str, offset: usize, bits: u8) {
        let mut state = self.0.borrow_mut();
        let inode = state.inode(path).expect("the file exists");
        inode.sync();
        Arc::make_mut(&mut inode.synced)[offset] ^= bits;
    }

    pub fn paths(&self, dir: &str) -> Vec<String> {
        self.0.borrow().names.keys().filter(|path| dir_of(path) == dir).cloned().collect()
    }
}

impl Disk for SimDisk {
    fn list(&self, dir: &str) -> io::Result<Vec<String>> {
        Ok(self.paths(dir).iter().map(|path| path[dir.len() + 1..].into()).collect())
    }

    fn map(&self, path: &str) -> io::Result<Bytes> {
        let mut cached = self.0.borrow_mut().inode(path)?.clone();
        cached.sync();
        Ok(Bytes::from_owner(Mapping(cached.synced)))
    }

    fn allocate(&self, path: &str, len: usize) -> io::Result<()> {
        self.0.borrow_mut().create(path)?.unsynced.push((0, vec![0; len].into()));
        Ok(())
    }

    fn write(&self, path: &str, offset: usize, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.0.borrow_mut();
        let (is_full, exists) = (state.is_full, state.names.contains_key(path));
        let inode = if exists { state.inode(path)? } else { state.create(path)? };
        let end = if is_full { inode.len().next_multiple_of(BLOCK) } else { usize::MAX };
        let fitting = &bytes[..bytes.len().min(end.saturating_sub(offset))];
        if !fitting.is_empty() {
            inode.unsynced.push((offset, Bytes::copy_from_slice(fitting)));
        }
        if fitting.len() < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn sync(&self, path: &str) -> io::Result<()> {
        let state = &mut *self.0.borrow_mut();
        if path.contains('/') {
            return state.inode(path).map(Inode::sync);
        }
        for naming in state.unsynced_names.extract_if(.., |naming| naming.is_in(path)) {
            naming.apply(&mut state.synced_names);
        }
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.0.borrow_mut();
        state.number(from).map(|inode| state.name(inode, Some(from), Some(to)))
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.0.borrow_mut();
        if state.names.contains_key(to) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        state.number(from).map(|inode| state.name(inode, None, Some(to)))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let mut state = self.0.borrow_mut();
        state.number(path).map(|inode| state.name(inode, Some(path), None))
    }
}

impl State {
    fn number(&self, path: &str) -> io::Result<usize> {
        self.names.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn inode(&mut self, path: &str) -> io::Result<&mut Inode> {
        let number = self.number(path)?;
        Ok(self.inodes.get_mut(&number).expect("a name keeps its inode"))
    }

    fn create(&mut self, path: &str) -> io::Result<&mut Inode> {
        if self.is_full {
            return Err(ErrorKind::StorageFull.into());
        }
        self.inodes_made += 1;
        self.name(self.inodes_made, None, Some(path));
        Ok(self.inodes.entry(self.inodes_made).or_default())
    }

    fn name(&mut self, inode: usize, from: Option<&str>, to: Option<&str>) {
        let naming = Naming { from: from.map(Into::into), to: to.map(Into::into), inode };
        naming.apply(&mut self.names);
        self.unsynced_names.push(naming);
    }
}

impl Naming {
    fn is_in(&self, dir: &str) -> bool {
        self.from.iter().chain(&self.to).all(|path| dir_of(path) == dir)
    }

    fn apply(&self, names: &mut Names) {
        if let Some(from) = &self.from {
            names.remove(from);
        }
        names.extend(self.to.clone().map(|to| (to, self.inode)));
    }
}

impl Inode {
    fn len(&self) -> usize {
        let ends = self.unsynced.iter().map(|(offset, bytes)| offset + bytes.len());
        ends.fold(self.synced.len(), usize::max)
    }

    fn sync(&mut self) {
        for (offset, bytes) in std::mem::take(&mut self.unsynced) {
            self.persist(offset, &bytes);
        }
    }

    /// Each write meets its own fate, so a later one may outlive an earlier.
    fn cut_power(&mut self, fates: &[Fate], dice: &mut Dice) {
        for (offset, bytes) in std::mem::take(&mut self.unsynced) {
            let end = offset + bytes.len();
            match dice.pick(fates) {
                Fate::Dropped => {}
                Fate::Kept => self.persist(offset, &bytes),
                Fate::Torn => {
                    let odds = 1 + dice.scale(16);
                    let sectors = (offset / SECTOR * SECTOR..end).step_by(SECTOR);
                    for sector in sectors.filter(|_| !dice.one_in(odds)) {
                        let (from, to) = (sector.max(offset), end.min(sector + SECTOR));
                        self.persist(from, &bytes[from - offset..to - offset]);
                    }
                }
                Fate::Garbled => {
                    let mut noise = [0; BLOCK];
                    dice.fill(&mut noise);
                    self.persist(offset, &bytes);
                    self.persist(dice.within(offset..end) / BLOCK * BLOCK, &noise);
                }
            }
        }
    }

    fn persist(&mut self, offset: usize, bytes: &[u8]) {
        let file = Arc::make_mut(&mut self.synced);
        file.resize(file.len().max(offset), 0);
        let (inside, beyond) = bytes.split_at(bytes.len().min(file.len() - offset));
        file[offset..offset + inside.len()].copy_from_slice(inside);
        file.extend_from_slice(beyond);
    }
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn dir_of(path: &str) -> &str {
    path.split_once('/').map_or("", |(dir, _)| dir)
}
