//! One client's socket, plain or under TLS. Nothing here waits: the waker says when to try again.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use futures_lite::{AsyncRead, AsyncWrite};
use glommio::net::TcpStream;
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use rustls::ServerConnection;

pub struct Stream {
    pub wire: Wire,
    pub tls: Option<Box<ServerConnection>>,
}

pub struct Wire {
    socket: TcpStream,
    waker: Waker,
    /// The last read took all that there was, and the waker will say when there is more.
    pub is_watched: bool,
    /// The kernel's buffer is full, and the waker will say when it is not.
    pub is_full: bool,
}

/// What TLS may hold back of one read and give out with the next: one record.
const RECORD_MAX: usize = 19 << 10;
const ENCRYPTED_AT_ONCE: usize = 256 << 10;

impl Stream {
    pub fn new(
        socket: socket2::Socket,
        mut tls: Option<Box<ServerConnection>>,
        waker: Waker,
    ) -> Self {
        // SAFETY: the descriptor is an open socket, and its owner gives it up here.
        #[expect(unsafe_code)]
        let socket = unsafe { TcpStream::from_raw_fd(socket.into_raw_fd()) };
        tls.iter_mut().for_each(|tls| tls.set_buffer_limit(Some(ENCRYPTED_AT_ONCE)));
        Self { wire: Wire { socket, waker, is_watched: false, is_full: false }, tls }
    }

    /// `None` if the connection is over. `scratch` is for what has yet to be decrypted.
    pub fn read(&mut self, buffer: &mut [u8], scratch: &mut Vec<u8>) -> Option<usize> {
        let Some(tls) = &mut self.tls else { return self.wire.read(buffer) };
        // All that is read must fit once it is decrypted, or nothing would wake us for the rest.
        let room = buffer.len() - RECORD_MAX;
        scratch.resize(room.max(scratch.len()), 0);
        let len = self.wire.read(&mut scratch[..room])?;
        decrypt(tls, &scratch[..len], buffer).unwrap_or_else(|error| {
            let peer = self.wire.socket.peer_addr().ok().map(tracing::field::display);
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
        _ = Pin::new(&mut self.wire.socket).poll_close(&mut Context::from_waker(&self.wire.waker));
    }
}

impl Wire {
    /// `None` if the connection is over.
    fn read(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let (mut cx, mut len) = (Context::from_waker(&self.waker), 0);
        self.is_watched = false;
        // After a short read, glommio's next makes no system call and only registers the waker.
        while len < buffer.len() && !self.is_watched {
            match Pin::new(&mut self.socket).poll_read(&mut cx, &mut buffer[len..]) {
                Poll::Ready(Ok(read @ 1..)) => len += read,
                Poll::Ready(_) => return (len > 0).then_some(len),
                Poll::Pending => self.is_watched = true,
            }
        }
        Some(len)
    }
}

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match Pin::new(&mut self.socket).poll_write(&mut Context::from_waker(&self.waker), bytes) {
            Poll::Ready(written) => written,
            Poll::Pending => {
                self.is_full = true;
                Err(ErrorKind::WouldBlock.into())
            }
        }
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        // glommio would send only the first slice. It still handles a full buffer and errors.
        if slices.len() > 1 {
            // SAFETY: the stream owns the descriptor and outlives this borrow.
            #[expect(unsafe_code)]
            let fd = unsafe { BorrowedFd::borrow_raw(self.socket.as_raw_fd()) };
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            if let Ok(len) = sendmsg(fd, slices, &mut SendAncillaryBuffer::default(), flags) {
                return Ok(len);
            }
        }
        self.write(&slices[0])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `None` if the client has said that nothing more will come.
fn decrypt(
    tls: &mut ServerConnection,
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
