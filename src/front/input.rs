//! Read buffers. A shard lends one for each read, so that an idle connection holds none.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};

use crate::message::{Message, Parts};

#[derive(Debug)]
pub struct ReadBuffers {
    size: usize,
    spare: Option<BytesMut>,
    /// Messages point into these. Each is used again once the last of them is gone.
    lent: VecDeque<Bytes>,
    /// So many are held by lingering messages that new ones are copied out instead.
    is_crowded: bool,
}

/// What a connection has read and not yet acted on.
#[derive(Debug, Default)]
pub struct Input {
    pub unread: Bytes,
    /// A large frame that is arriving in pieces, and how much of it has come.
    filling: Option<(BytesMut, usize)>,
}

const BUFFER_SIZE_MIN: usize = 256 << 10;
const CROWD: usize = 80;
const LENT_MAX: usize = 128;
/// A read this small is copied out, which frees the buffer while it is still in cache.
const COPIED_READ_MAX: usize = 32 << 10;
const COPIED_LEFTOVER_MAX: usize = 4 << 10;

impl ReadBuffers {
    pub fn new(frame_max: usize) -> Self {
        Self {
            size: BUFFER_SIZE_MIN.max(2 * frame_max),
            spare: None,
            lent: VecDeque::new(),
            is_crowded: false,
        }
    }

    /// For a shard that has gone quiet.
    pub fn clear(&mut self) {
        (self.lent, self.is_crowded) = Default::default();
    }

    /// Makes a message of parts that lie in `input`.
    #[inline]
    pub fn message(&self, input: &Bytes, parts: Parts<'_>) -> Message {
        match self.is_crowded {
            true => Message::copied(parts),
            false => Message::within(input, parts),
        }
    }

    fn take(&mut self) -> BytesMut {
        let reclaim = |lent: &mut VecDeque<Bytes>| {
            lent.remove(lent.iter().rposition(Bytes::is_unique)?)?.try_into_mut().ok()
        };
        let used = self.spare.take().or_else(|| reclaim(&mut self.lent));
        used.unwrap_or_else(|| BytesMut::zeroed(self.size))
    }

    fn lend(&mut self, buffer: BytesMut, len: usize) -> Bytes {
        if len <= COPIED_READ_MAX {
            return Bytes::copy_from_slice(&self.spare.insert(buffer)[..len]);
        }
        let buffer = buffer.freeze();
        self.is_crowded = self.lent.iter().filter(|lent| !lent.is_unique()).count() >= CROWD;
        if self.lent.len() == LENT_MAX {
            self.lent.pop_front();
        }
        self.lent.push_back(buffer.clone());
        buffer.slice(..len)
    }
}

impl Input {
    /// Lets `read` add bytes behind the unread part of a frame, and returns how many it added.
    /// `frame_size` gives the whole size of the frame that some bytes begin.
    pub fn fill(
        &mut self,
        buffers: &mut ReadBuffers,
        frame_size: impl FnOnce(&[u8]) -> Option<usize>,
        read: impl FnOnce(&mut [u8]) -> usize,
    ) -> usize {
        let (mut buffer, filled) = self.filling.take().unwrap_or_else(|| {
            let (mut buffer, unread) = (buffers.take(), std::mem::take(&mut self.unread));
            buffer[..unread.len()].copy_from_slice(&unread);
            (buffer, unread.len())
        });
        let added = read(&mut buffer[filled..]);
        let len = filled + added;
        // Copying a large frame in and out at every read would take quadratic time.
        let is_partial = |size| (len + 1..=buffer.len() / 2).contains(&size);
        if len > COPIED_LEFTOVER_MAX && frame_size(&buffer[..len]).is_some_and(is_partial) {
            self.filling = Some((buffer, len));
        } else {
            self.unread = buffers.lend(buffer, len);
        }
        added
    }

    /// Keeps `rest`, the end of `input`, for later.
    #[inline]
    pub fn keep(&mut self, input: &Bytes, rest: &[u8]) {
        self.unread = match rest.len() <= COPIED_LEFTOVER_MAX {
            true => Bytes::copy_from_slice(rest),
            false => input.slice_ref(rest),
        };
    }
}
