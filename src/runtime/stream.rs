//! One client's socket, plain or under TLS. Nothing here waits: the poller says when to try again.

use std::io::{self, IoSlice, Read, Write};
use std::net::Shutdown;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, recv, send, sendmsg};
use rustls::Connection;
use socket2::Socket;

pub struct Stream {
    pub wire: Wire,
    pub tls: Option<Box<Connection>>,
}

pub struct Wire {
    socket: Socket,
    /// The last read took all that there was, and the poller will say when there is more.
    pub is_watched: bool,
    /// The kernel's buffer is full, and the poller will say when it is not.
    pub is_full: bool,
    /// The poller has reported the end of the input, and will not do so again.
    pub is_ending: bool,
}

/// What TLS may hold back of one read and give out with the next: one record.
const RECORD_MAX: usize = 19 << 10;
const ENCRYPTED_AT_ONCE: usize = 256 << 10;

impl Stream {
    pub fn new(socket: Socket, mut tls: Option<Box<Connection>>) -> Self {
        tls.iter_mut().for_each(|tls| tls.set_buffer_limit(Some(ENCRYPTED_AT_ONCE)));
        Self { wire: Wire { socket, is_watched: false, is_full: false, is_ending: false }, tls }
    }

    /// `None` if the connection is over. `scratch` is for what has yet to be decrypted.
    pub fn read(&mut self, buffer: &mut [u8], scratch: &mut Vec<u8>) -> Option<usize> {
        let Some(tls) = &mut self.tls else { return self.wire.read(buffer) };
        // All that is read must fit once it is decrypted, or nothing would wake us for the rest.
        let room = buffer.len() - RECORD_MAX;
        scratch.resize(room.max(scratch.len()), 0);
        let len = self.wire.read(&mut scratch[..room])?;
        decrypt(tls, &scratch[..len], buffer).unwrap_or_else(|error| {
            let peer = self.wire.socket.peer_addr().ok().and_then(|peer| peer.as_socket());
            let peer = peer.map(tracing::field::display);
            tracing::warn!(peer, %error, "closing a connection whose TLS failed");
            None
        })
    }

    /// Whether TLS has bytes of its own to send.
    pub fn has_backlog(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    /// Returns how much of `slices` it took, or `None` if the connection is over.
    pub fn write(&mut self, slices: &[IoSlice<'_>]) -> Option<usize> {
        let written = match &mut self.tls {
            None => self.wire.write_vectored(slices),
            Some(tls) if tls.wants_write() => tls.write_tls(&mut self.wire).map(|_| 0),
            Some(tls) => tls.writer().write_vectored(slices),
        };
        written.ok().or(self.wire.is_full.then_some(0))
    }

    /// Shuts the sending half.
    pub fn hang_up(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            tls.write_tls(&mut self.wire).ok();
        }
        self.wire.socket.shutdown(Shutdown::Write).ok();
    }
}

impl Wire {
    /// `None` if the connection is over.
    fn read(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let len = match recv(&self.socket, &mut *buffer, RecvFlags::DONTWAIT) {
            Ok((len @ 1.., _)) => len,
            Err(Errno::AGAIN) => 0,
            Ok(_) | Err(_) => return None,
        };
        self.is_watched = len == 0 || (len < buffer.len() && !self.is_ending);
        Some(len)
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let sent = match slices {
            [only] => send(&self.socket, only, flags),
            _ => sendmsg(&self.socket, slices, &mut SendAncillaryBuffer::default(), flags),
        };
        self.is_full = sent == Err(Errno::AGAIN);
        Ok(sent?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `None` if the client has said that nothing more will come.
fn decrypt(
    tls: &mut Connection,
    mut encrypted: &[u8],
    buffer: &mut [u8],
) -> io::Result<Option<usize>> {
    let mut len = 0;
    while !encrypted.is_empty() {
        tls.read_tls(&mut encrypted)?;
        let state = tls.process_new_packets().map_err(io::Error::other)?;
        let end = buffer.len().min(len + state.plaintext_bytes_to_read());
        tls.reader().read_exact(&mut buffer[len..end])?;
        len = end;
        if state.peer_has_closed() {
            return Ok((len > 0).then_some(len));
        }
    }
    Ok(Some(len))
}
