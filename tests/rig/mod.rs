//! Real shards with no threads, sockets or files, for tests, benchmarks and fuzz targets.
//!
//! Mail and jobs are done at once, and time passes only on request.

pub mod disk;
pub mod wire;

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use leveret::base::Time;
use leveret::config::Config;
use leveret::front::Socket;
use leveret::shard::{Effects, Setup, Shard};
use leveret::store::{self, Done, RecoveryError};

use disk::MemoryDisk;

pub struct Rig {
    pub disk: MemoryDisk,
    pub shards: Vec<Shard>,
    pub peers: Vec<Peer>,
    now: Time,
    effects: Effects,
}

/// The client's end of a connection.
pub struct Peer {
    shard: usize,
    /// `None` once the socket is closed.
    slot: Option<usize>,
    unread: BytesMut,
    pub received: Vec<u8>,
    /// It leaves the broker's output where it is.
    pub is_deaf: bool,
}

/// Shards that are still busy after this many turns, with no new input or time, never will rest.
const TURNS_MAX: usize = 100_000;

impl Rig {
    pub fn start(disk: MemoryDisk, shards: usize, config: Config) -> Result<Self, RecoveryError> {
        let (now, recovered) = (Time(1 << 50), store::recover(&disk, shards)?);
        // File names come from the seed, and must differ from those of earlier starts.
        let seed = recovered.epoch.into();
        let setups = Setup::for_all(Arc::new(config), shards, recovered, seed);
        let shards = setups.into_iter().map(|setup| setup.build(now)).collect();
        let mut rig = Self { disk, shards, peers: Vec::new(), now, effects: Effects::default() };
        rig.settle();
        Ok(rig)
    }

    /// Returns the new peer's index. Peers are dealt out to the shards in turn.
    pub fn dial(&mut self) -> usize {
        let shard = self.peers.len() % self.shards.len();
        let slot = Some(self.shards[shard].accept(Default::default(), self.now));
        let (unread, received) = Default::default();
        self.peers.push(Peer { shard, slot, unread, received, is_deaf: false });
        self.peers.len() - 1
    }

    /// As `dial`, and then logs in and opens channel 1.
    pub fn connect(&mut self) -> usize {
        let peer = self.dial();
        self.send(peer, &wire::handshake().concat());
        peer
    }

    pub fn is_open(&self, peer: usize) -> bool {
        let Peer { shard, slot, .. } = self.peers[peer];
        slot.is_some_and(|slot| self.shards[shard].connection(slot).profile().is_some())
    }

    /// Sends bytes, and lets all happen that follows from them.
    pub fn send(&mut self, peer: usize, bytes: &[u8]) {
        self.offer(peer, bytes);
        self.settle();
    }

    /// Sends bytes, which the shard reads if it can, but has no turn to act on.
    pub fn offer(&mut self, peer: usize, bytes: &[u8]) {
        let peer = &mut self.peers[peer];
        peer.unread.extend_from_slice(bytes);
        peer.serve(&mut self.shards[peer.shard]);
    }

    pub fn hang_up(&mut self, peer: usize) {
        let peer = &mut self.peers[peer];
        peer.slot.take().into_iter().for_each(|slot| self.shards[peer.shard].disconnect(slot));
        self.settle();
    }

    pub fn wait(&mut self, span: Duration) {
        self.now = self.now + span;
        self.settle();
    }

    fn settle(&mut self) {
        let is_quiet = (0..TURNS_MAX).any(|_| {
            let mut was_busy = false;
            for peer in &mut self.peers {
                was_busy |= peer.serve(&mut self.shards[peer.shard]);
            }
            for shard in 0..self.shards.len() {
                was_busy |= self.turn(shard);
            }
            !was_busy
        });
        assert!(is_quiet, "the shards never come to rest");
    }

    /// Says whether there may be more to do.
    pub fn turn(&mut self, shard: usize) -> bool {
        self.shards[shard].turn(self.now, &mut self.effects);
        let Effects { parcels, jobs, sockets, .. } = &mut self.effects;
        let had_effects = !(parcels.is_empty() && jobs.is_empty() && sockets.is_empty());
        parcels.drain(..).for_each(|(to, parcel)| self.shards[to.index()].receive(parcel));
        for job in jobs.drain(..) {
            let mapped = job.run(&self.disk).expect("memory takes every write");
            self.shards[shard].complete(Done { job, mapped });
        }
        sockets.clear();
        had_effects || self.shards[shard].deadline() <= self.now
    }
}

impl Peer {
    /// Does what a socket would, and says whether that was anything.
    fn serve(&mut self, shard: &mut Shard) -> bool {
        let Some(slot) = self.slot else { return false };
        let output = shard.connection(slot).output();
        let written = if self.is_deaf { 0 } else { output.len() };
        if written > 0 {
            output.slices().for_each(|slice| self.received.extend_from_slice(slice));
            shard.wrote(slot, written);
        }
        match shard.connection(slot).socket() {
            Socket::Close => {
                self.slot = None;
                shard.disconnect(slot);
            }
            Socket::Read | Socket::HangUp if !self.unread.is_empty() => {
                shard.read(slot, |buffer| {
                    let len = buffer.len().min(self.unread.len());
                    self.unread.copy_to_slice(&mut buffer[..len]);
                    len
                })
            }
            _ => return written > 0,
        }
        true
    }
}
