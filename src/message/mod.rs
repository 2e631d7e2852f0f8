//! The message: the publisher's own bytes, and views that read them in place.

pub mod amqp10;
mod json;
mod properties;
mod reader;
mod rewrite;
mod selector;
mod table;

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use properties::{Properties, TTL_MAX};
pub use reader::Reader;
pub use selector::{BadSelector, SELECTOR, Selector};
pub use table::{Array, Table, TableBuf, Value};

/// The header in which a delivery from a stream says where it stands.
pub const STREAM_OFFSET: &str = "x-stream-offset";
/// The header in which a redelivery says how often the message has failed.
pub const DELIVERY_COUNT: &str = "x-delivery-count";

/// One slice of a read buffer or of a mapped segment. It begins with the route and ends with the
/// body; framing may lie between the three parts.
#[derive(Clone, Debug)]
pub struct Message {
    bytes: Bytes,
    properties: Range<u32>,
    body_start: u32,
    /// The route's length and the traits. As separate fields, they made each move of a message stall.
    packed: u32,
}

/// A message's parts, borrowed. This is also how the log encodes it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Parts<'a> {
    pub traits: Traits,
    /// The exchange and the routing key as two short strings, ready to copy into a delivery.
    #[serde(with = "serde_bytes")]
    pub route: &'a [u8],
    /// The property flags and the properties, as in a content header.
    #[serde(with = "serde_bytes")]
    pub properties: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub body: &'a [u8],
}

/// What queues need from the properties, noted once so that they need not parse them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traits {
    pub persistent: bool,
    pub expires: bool,
    /// The `BCC` header stays for as long as the message may be routed again, and no client sees it.
    pub has_bcc: bool,
    /// The broker wrote its `x-death` header.
    pub has_died: bool,
    /// An operator is moving it, so it is no duplicate. Its next queue does not keep this.
    pub is_moved: bool,
    /// It came in AMQP 1.0, and its properties hold an envelope that no AMQP 0-9-1 client sees.
    pub is_amqp10: bool,
    pub priority: u8,
}

impl Message {
    /// Shares `buffer`, within which the parts must lie, in order.
    #[inline(always)]
    pub fn within(buffer: &Bytes, parts: Parts<'_>) -> Self {
        let start = parts.route.as_ptr().addr();
        let offset = |part: &[u8]| (part.as_ptr().addr() - start) as u32;
        let (properties, body_start) = (offset(parts.properties), offset(parts.body));
        let from = start - buffer.as_ptr().addr();
        Self {
            bytes: buffer.slice(from..from + body_start as usize + parts.body.len()),
            properties: properties..properties + parts.properties.len() as u32,
            body_start,
            packed: pack(parts.route.len(), parts.traits),
        }
    }

    /// Copies the parts into an allocation of their own.
    pub fn copied(parts: Parts<'_>) -> Self {
        let bytes = [parts.route, parts.properties, parts.body].concat();
        Self::joined(bytes, parts.route.len(), parts.properties.len(), parts.traits)
    }

    /// Takes over bytes that hold the route, the properties and the body with nothing between.
    pub fn joined(bytes: Vec<u8>, route_len: usize, properties_len: usize, traits: Traits) -> Self {
        let body_start = (route_len + properties_len) as u32;
        let properties = route_len as u32..body_start;
        Self { bytes: bytes.into(), properties, body_start, packed: pack(route_len, traits) }
    }

    /// Lets go of the buffer that the message came in, so that 20 bytes cannot pin all of it.
    pub fn detach(&mut self) {
        let gapless = self.properties.start == self.route_len() as u32
            && self.properties.end == self.body_start;
        if !gapless {
            *self = Self::copied(self.parts());
        }
    }

    #[inline]
    pub fn parts(&self) -> Parts<'_> {
        Parts {
            traits: self.traits(),
            route: &self.bytes[..self.route_len()],
            properties: &self.bytes[self.properties.start as usize..self.properties.end as usize],
            body: self.body(),
        }
    }

    #[inline]
    pub fn traits(&self) -> Traits {
        let [_, _, traits @ ..] = self.packed.to_le_bytes();
        Traits::from_bytes(traits)
    }

    /// Has the store keep the message, whatever its delivery mode says.
    #[inline]
    pub fn persist(&mut self) {
        self.packed |= pack(0, Traits { persistent: true, ..Traits::default() });
    }

    pub fn mark_dead(&mut self) {
        self.packed |= pack(0, Traits { has_died: true, ..Traits::default() });
    }

    pub fn set_moved(&mut self, is_moved: bool) {
        self.packed = pack(self.route_len(), Traits { is_moved, ..self.traits() });
    }

    /// The exchange and the routing key.
    #[inline]
    pub fn route(&self) -> (&[u8], &[u8]) {
        let mut route = Reader(&self.bytes[..self.route_len()]);
        (route.short().unwrap_or_default(), route.short().unwrap_or_default())
    }

    /// Properties are checked when they are published, so here they parse.
    pub fn properties(&self) -> Properties<'_> {
        Properties::parse(self.parts().properties).unwrap_or_default()
    }

    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.bytes[self.body_start as usize..]
    }

    /// A piece of this message that can outlive it.
    pub fn share(&self, piece: &[u8]) -> Bytes {
        self.bytes.slice_ref(piece)
    }

    /// The memory that holding this message costs, which is also what it costs in credit.
    #[inline]
    pub fn weight(&self) -> usize {
        self.bytes.len() + 2 * size_of::<Self>()
    }

    #[inline]
    fn route_len(&self) -> usize {
        usize::from(self.packed as u16)
    }
}

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.parts().serialize(to)
    }
}

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Parts::deserialize(from).map(Self::copied)
    }
}

impl Traits {
    /// Whether an AMQP 0-9-1 client must be given `Message::shown` instead.
    #[inline]
    pub fn has_hidden_parts(self) -> bool {
        self.has_bcc | self.is_amqp10
    }

    #[inline]
    pub fn from_bytes([flags, priority]: [u8; 2]) -> Self {
        let [persistent, expires, has_bcc, has_died, is_moved, is_amqp10] =
            [1, 2, 4, 8, 16, 32].map(|bit| flags & bit != 0);
        Self { persistent, expires, has_bcc, has_died, is_moved, is_amqp10, priority }
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; 2] {
        let flags = u8::from(self.persistent)
            | u8::from(self.expires) << 1
            | u8::from(self.has_bcc) << 2
            | u8::from(self.has_died) << 3
            | u8::from(self.is_moved) << 4
            | u8::from(self.is_amqp10) << 5;
        [flags, self.priority]
    }
}

#[inline]
fn pack(route_len: usize, traits: Traits) -> u32 {
    route_len as u32 | u32::from(u16::from_le_bytes(traits.to_bytes())) << 16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_detached_message_keeps_its_parts_and_frees_the_buffer() {
        let buffer = Bytes::from(b"--\x01x\x03key--\0\0--body--".to_vec());
        let (route, properties, body) = (&buffer[2..8], &buffer[10..12], &buffer[14..18]);
        let parts = Parts { traits: Traits::default(), route, properties, body };
        let mut message = Message::within(&buffer, parts);
        assert!(!buffer.is_unique());

        message.detach();

        assert!(buffer.is_unique());
        assert_eq!(message.route(), (&b"x"[..], &b"key"[..]));
        assert_eq!((message.parts().properties, message.body()), (&b"\0\0"[..], &b"body"[..]));
    }
}
