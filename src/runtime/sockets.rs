//! A shard's sockets. One loop serves them all, so that a turn batches across connections.

use std::collections::VecDeque;
use std::io::IoSlice;

use rustls::Connection;
use smallvec::SmallVec;

use super::poller::{Poller, Readiness};
use super::stream::Stream;
use super::tls;
use crate::config::LoginFrom;
use crate::front::Socket;
use crate::shard::Shard;

/// Indexed by the shard's slots.
#[derive(Default)]
pub struct Sockets {
    peers: Vec<Option<Peer>>,
    readable: VecDeque<usize>,
    /// The last turn left the bulk senders out, so this one must not.
    owes_bulk: bool,
    /// Bytes read and written.
    pub traffic: usize,
    login_from: LoginFrom,
    scratch: Vec<u8>,
}

struct Peer {
    stream: Stream,
    is_handshaking: bool,
    reading: Reading,
    /// Its last read was a large one.
    is_bulk: bool,
    has_hung_up: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Queued,
    /// The poller will say when there is input.
    Watched,
    /// There may be input, and the connection does not want it yet.
    Paused,
}

/// A turn's share of input.
const READ_BYTES_MAX: usize = 256 << 10;
const BULK_READ_MIN: usize = 32 << 10;
const READS_MAX: usize = 256;
const SLICES_MAX: usize = 128;

impl Sockets {
    pub fn new(login_from: LoginFrom) -> Self {
        Self { login_from, ..Self::default() }
    }

    pub fn add(
        &mut self,
        slot: usize,
        socket: socket2::Socket,
        tls: Option<Box<Connection>>,
        poller: &Poller,
        shard: &mut Shard,
    ) {
        if self.peers.len() <= slot {
            self.peers.resize_with(slot + 1, || None);
        }
        if let Err(error) = poller.watch(&socket, slot) {
            tracing::warn!(%error, "closing a connection whose socket cannot be watched");
            return shard.disconnect(slot);
        }
        self.peers[slot] = Some(Peer {
            is_handshaking: tls.is_some(),
            stream: Stream::new(socket, tls),
            reading: Reading::Paused,
            is_bulk: false,
            has_hung_up: false,
        });
    }

    pub fn has_input(&self) -> bool {
        !self.readable.is_empty()
    }

    pub fn ready(&mut self, readiness: Readiness, shard: &mut Shard) {
        let Readiness { slot, is_readable, is_writable, is_ending } = readiness;
        let Some(peer) = &mut self.peers[slot] else { return };
        peer.stream.wire.is_ending |= is_ending;
        if is_readable && std::mem::replace(&mut peer.reading, Reading::Queued) != Reading::Queued {
            self.readable.push_back(slot);
        }
        if is_writable && std::mem::take(&mut peer.stream.wire.is_full) {
            shard.touch(slot);
        }
    }

    /// Acks and requests get a turn of their own ahead of bulk publishes. Their clients can then
    /// work on the answers while the shard works on the bulk.
    pub fn read(&mut self, shard: &mut Shard) {
        let is_bulk = |slot: &usize| self.peers[*slot].as_ref().is_some_and(|peer| peer.is_bulk);
        let has_light = !self.readable.iter().take(READS_MAX).all(is_bulk);
        let skips_bulk = !std::mem::take(&mut self.owes_bulk) && has_light;
        let enough = self.traffic + READ_BYTES_MAX;
        for _ in 0..self.readable.len().min(READS_MAX) {
            let Some(slot) = self.readable.pop_front() else { break };
            let peer = self.peers[slot].as_mut();
            let Some(peer) = peer.filter(|peer| peer.reading == Reading::Queued) else { continue };
            if peer.is_bulk && skips_bulk {
                self.readable.push_back(slot);
                self.owes_bulk = true;
                continue;
            }
            peer.reading = Reading::Paused;
            if matches!(shard.connection(slot).socket(), Socket::Wait | Socket::Close) {
                continue;
            }
            let mut len = None;
            shard.read(slot, |buffer| {
                len = peer.stream.read(buffer, &mut self.scratch);
                peer.is_bulk = len.is_some_and(|len| len >= BULK_READ_MIN);
                len.unwrap_or(0)
            });
            if peer.stream.wire.is_watched {
                peer.reading = Reading::Watched;
            }
            if let Some(tls) = &peer.stream.tls
                && peer.is_handshaking
                && !tls.is_handshaking()
            {
                peer.is_handshaking = false;
                shard.secure(slot, tls::describe(tls, self.login_from));
            }
            match len {
                Some(len) => self.traffic += len,
                None => self.close(slot, shard),
            }
            if self.traffic >= enough {
                break;
            }
        }
    }

    /// Writes a connection's output, and does what else it wants of its socket.
    pub fn serve(&mut self, slot: usize, shard: &mut Shard) {
        let Some(peer) = &mut self.peers[slot] else { return };
        while !peer.stream.wire.is_full
            && (peer.stream.has_backlog() || !shard.connection(slot).output().is_empty())
        {
            let slices = shard.connection(slot).output().slices().take(SLICES_MAX);
            let written =
                peer.stream.write(&slices.map(IoSlice::new).collect::<SmallVec<[_; 8]>>());
            let Some(len) = written else { return self.close(slot, shard) };
            self.traffic += len;
            shard.wrote(slot, len);
        }
        match shard.connection(slot).socket() {
            Socket::Close => return self.close(slot, shard),
            Socket::Wait => return,
            Socket::HangUp if !peer.has_hung_up && !peer.stream.has_backlog() => {
                peer.has_hung_up = true;
                peer.stream.hang_up();
            }
            Socket::HangUp | Socket::Read => {}
        }
        if peer.reading == Reading::Paused {
            peer.reading = Reading::Queued;
            self.readable.push_back(slot);
        }
    }

    fn close(&mut self, slot: usize, shard: &mut Shard) {
        // TLS has an alert to send, or must say that nothing was cut off.
        let secured = self.peers[slot].take().filter(|peer| peer.stream.tls.is_some());
        secured.into_iter().for_each(|mut peer| peer.stream.hang_up());
        shard.disconnect(slot);
    }
}
