//! A shard's sockets. One task serves them all, so that a turn batches across connections.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_lite::{AsyncRead, AsyncWrite};
use glommio::net::TcpStream;
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use smallvec::SmallVec;

use super::mailbox::{Envelope, Mailbox};
use crate::amqp091::{Output, Socket};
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
}

struct Peer {
    stream: TcpStream,
    waker: Waker,
    reading: Reading,
    /// The kernel's buffer is full, and the waker will say when it is not.
    is_full: bool,
    /// Its last read was a large one.
    is_bulk: bool,
    has_hung_up: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Queued,
    /// The waker will say when there is input.
    Watched,
    /// There may be input, and the connection does not want it yet.
    Paused,
}

struct Readiness {
    slot: usize,
    mailbox: Arc<Mailbox>,
}

/// A turn's share of input.
const READ_BYTES_MAX: usize = 256 << 10;
const BULK_READ_MIN: usize = 32 << 10;
const READS_MAX: usize = 256;
const SLICES_MAX: usize = 128;

impl Sockets {
    pub fn add(&mut self, slot: usize, socket: socket2::Socket, mailbox: Arc<Mailbox>) {
        if self.peers.len() <= slot {
            self.peers.resize_with(slot + 1, || None);
        }
        // SAFETY: the descriptor is an open socket, and its owner gives it up here.
        #[expect(unsafe_code)]
        let stream = unsafe { TcpStream::from_raw_fd(socket.into_raw_fd()) };
        let (waker, reading) = (Arc::new(Readiness { slot, mailbox }).into(), Reading::Paused);
        self.peers[slot] = Some(Peer {
            stream,
            waker,
            reading,
            is_full: false,
            is_bulk: false,
            has_hung_up: false,
        });
    }

    pub fn has_input(&self) -> bool {
        !self.readable.is_empty()
    }

    pub fn ready(&mut self, slot: usize, shard: &mut Shard) {
        let Some(peer) = &mut self.peers[slot] else { return };
        if std::mem::replace(&mut peer.reading, Reading::Queued) != Reading::Queued {
            self.readable.push_back(slot);
        }
        if std::mem::take(&mut peer.is_full) {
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
                len = peer.read(buffer);
                peer.is_bulk = len.is_some_and(|len| len >= BULK_READ_MIN);
                len.unwrap_or(0)
            });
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
        while !peer.is_full && !shard.connection(slot).output().is_empty() {
            let Some(len) = peer.write(shard.connection(slot).output()) else {
                return self.close(slot, shard);
            };
            self.traffic += len;
            shard.wrote(slot, len);
        }
        match shard.connection(slot).socket() {
            Socket::Close => return self.close(slot, shard),
            Socket::Wait => return,
            Socket::HangUp if !std::mem::replace(&mut peer.has_hung_up, true) => {
                _ = Pin::new(&mut peer.stream).poll_close(&mut Context::from_waker(&peer.waker));
            }
            Socket::HangUp | Socket::Read => {}
        }
        if peer.reading == Reading::Paused {
            peer.reading = Reading::Queued;
            self.readable.push_back(slot);
        }
    }

    fn close(&mut self, slot: usize, shard: &mut Shard) {
        self.peers[slot] = None;
        shard.disconnect(slot);
    }
}

impl Peer {
    /// `None` if the connection is over.
    fn read(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let (mut cx, mut len) = (Context::from_waker(&self.waker), 0);
        // After a short read, glommio's next makes no system call and only registers the waker.
        while len < buffer.len() {
            match Pin::new(&mut self.stream).poll_read(&mut cx, &mut buffer[len..]) {
                Poll::Ready(Ok(read @ 1..)) => len += read,
                Poll::Ready(_) => return (len > 0).then_some(len),
                Poll::Pending => {
                    self.reading = Reading::Watched;
                    break;
                }
            }
        }
        Some(len)
    }

    /// `None` if the connection is over.
    fn write(&mut self, output: &Output) -> Option<usize> {
        let slices: SmallVec<[_; 8]> = output.slices().take(SLICES_MAX).map(IoSlice::new).collect();
        // glommio would send only the first slice. It still handles a full buffer and errors.
        if slices.len() > 1 {
            // SAFETY: the stream owns the descriptor and outlives this borrow.
            #[expect(unsafe_code)]
            let fd = unsafe { BorrowedFd::borrow_raw(self.stream.as_raw_fd()) };
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            if let Ok(len) = sendmsg(fd, &slices, &mut SendAncillaryBuffer::default(), flags) {
                return Some(len);
            }
        }
        match Pin::new(&mut self.stream)
            .poll_write(&mut Context::from_waker(&self.waker), &slices[0])
        {
            Poll::Ready(written) => written.ok(),
            Poll::Pending => {
                self.is_full = true;
                Some(0)
            }
        }
    }
}

impl Wake for Readiness {
    fn wake(self: Arc<Self>) {
        self.mailbox.send(Envelope::Ready(self.slot));
    }
}
