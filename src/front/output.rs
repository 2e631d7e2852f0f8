//! The bytes that wait for a connection's socket.

use std::collections::VecDeque;

use bytes::{Buf, Bytes, BytesMut};

/// Small frames gather in one buffer. Large bodies are sent from where they lie.
#[derive(Debug)]
pub struct Output {
    sealed: VecDeque<Bytes>,
    sealed_len: usize,
    open: BytesMut,
    /// An idle connection holds no buffer. The next one starts at the size that the last needed.
    size_hint: usize,
    pub frame_max: usize,
}

const SIZE_HINT_MAX: usize = 1 << 20;

impl Output {
    /// Below this, a copy costs less than another slice in the write.
    pub const SHARED_MIN: usize = 16 << 10;

    pub fn new(frame_max: usize) -> Self {
        let (sealed, open) = Default::default();
        Self { sealed, sealed_len: 0, open, size_hint: 0, frame_max }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.sealed_len + self.open.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn slices(&self) -> impl Iterator<Item = &[u8]> {
        let slices = self.sealed.iter().map(|bytes| &bytes[..]).chain([&self.open[..]]);
        slices.filter(|slice| !slice.is_empty())
    }

    /// Forgets bytes that the socket has taken.
    pub fn advance(&mut self, mut len: usize) {
        while let Some(first) = self.sealed.front_mut() {
            let taken = len.min(first.len());
            first.advance(taken);
            (len, self.sealed_len) = (len - taken, self.sealed_len - taken);
            if !first.is_empty() {
                return;
            }
            self.sealed.pop_front();
        }
        if len == self.open.len() {
            (self.open, self.size_hint) = (BytesMut::new(), len.min(SIZE_HINT_MAX));
        } else {
            self.open.advance(len);
        }
    }

    pub fn raw(&mut self, bytes: &[u8]) {
        self.open.extend_from_slice(bytes);
    }

    /// Adds bytes without a copy.
    pub fn share(&mut self, bytes: Bytes) {
        self.sealed_len += self.open.len() + bytes.len();
        self.sealed.extend([self.open.split().freeze(), bytes]);
    }

    /// The buffer to add to, with room for this much.
    #[inline(always)]
    pub fn room(&mut self, len: usize) -> &mut BytesMut {
        if self.open.capacity() - self.open.len() < len {
            self.open.reserve(len + std::mem::take(&mut self.size_hint).max(256));
        }
        &mut self.open
    }
}
