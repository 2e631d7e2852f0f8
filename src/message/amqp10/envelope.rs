//! What a message that came in AMQP 1.0 keeps beside its conversion.
//!
//! It is the origin, the message annotations, and then pieces: each is some of the publisher's bytes
//! and the length of the part of the body that follows them.

use xxhash_rust::xxh3::xxh3_64;

use super::{Datum, Put, Sections, code, field};
use crate::message::Reader;

#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    /// Stands for the container that published the message.
    pub origin: i64,
    pub annotations: Datum<'a>,
    pieces: Reader<'a>,
}

pub fn origin_of(container_id: &str) -> i64 {
    (xxh3_64(container_id.as_bytes()) >> 1).cast_signed()
}

impl<'a> Envelope<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let (origin, annotations) = (reader.u64()?.cast_signed(), Datum::read(&mut reader)?);
        Some(Self { origin, annotations, pieces: reader })
    }

    /// A field of the properties section.
    pub fn property(mut self, index: usize) -> Datum<'a> {
        let first = self.pieces.long().and_then(|it| Datum::read_described(&mut Reader(it)));
        let fields = first.filter(|(section, _)| *section == code::PROPERTIES);
        fields
            .and_then(|(_, it)| it.fields::<{ field::COUNT }>())
            .map_or(Datum::NULL, |it| it[index])
    }

    #[inline]
    pub(super) fn write(origin: i64, sections: &Sections<'_>, out: &mut Vec<u8>) {
        out.raw(&origin.to_be_bytes()).datum(sections.annotations);
        let mut rest = sections.sealed;
        let mut put = |before: &[u8], len: usize| {
            out.raw(&(before.len() as u32).to_be_bytes()).raw(before);
            out.raw(&(len as u32).to_be_bytes());
        };
        for part in &sections.body {
            let (before, after) = rest.split_at(part.as_ptr().addr() - rest.as_ptr().addr());
            put(before, part.len());
            rest = &after[part.len()..];
        }
        if !rest.is_empty() {
            put(rest, 0);
        }
    }

    /// Appends the publisher's bytes, except the part of the body at their end, which it returns.
    #[inline]
    pub(super) fn unseal<'b>(mut self, body: &'b [u8], out: &mut Vec<u8>) -> &'b [u8] {
        let (mut body, mut part) = (Reader(body), &body[..0]);
        while let Some((before, len)) = self.pieces.long().zip(self.pieces.u32()) {
            out.raw(part).raw(before);
            part = body.take(len as usize).unwrap_or_default();
        }
        part
    }
}
