//! Messages in AMQP 1.0's format.
//!
//! One is stored as the AMQP 0-9-1 message that it converts to, so that routing, queues and
//! operators know one format only. Its own sections ride along in a hidden property, the envelope,
//! and the body is kept once for both.

mod datum;
mod envelope;
mod inward;
mod outward;
mod put;
mod sections;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};

pub use datum::{Datum, code};
pub use envelope::{Envelope, origin_of};
pub use inward::{Stamp, table_of};
pub use outward::{History, put_table};
pub use put::Put;
pub use sections::{Sections, field};

pub const QUEUES: &str = "/queues/";
/// The `type` of a message whose body is AMQP 1.0 sections other than data.
const ENCODED_BODY: &[u8] = b"amqp-1.0";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// A name as one segment of an address.
pub fn escape(name: &str) -> impl std::fmt::Display {
    utf8_percent_encode(name, RESERVED)
}

pub fn unescape(segment: &[u8]) -> Option<std::borrow::Cow<'_, str>> {
    percent_decode(segment).decode_utf8().ok()
}
