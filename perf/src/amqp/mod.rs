//! The client's side of AMQP 0-9-1, sharing no code with the brokers that it measures.
//!
//! Control methods go through `amq-protocol`. Whatever is sent or received for every message is
//! encoded and parsed by hand, without allocating.

mod client;
mod decode;
pub mod encode;
mod socket;

use std::fmt;

use amq_protocol::types::ShortString;
use anyhow::{Context, Result};

pub use client::{Client, Endpoint, QueueSettings};
pub use decode::{Confirm, Decoder, Delivery, Event, HEAD_BYTES};
pub use socket::{Socket, Trust};

/// The largest frame that we agree to, which is also RabbitMQ's default.
pub const FRAME_BYTES_MAX: u32 = 128 * 1024;

/// The broker closed the channel or the connection instead of doing what was asked.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub text: String,
}

impl Refusal {
    pub fn new(code: u16, text: &ShortString) -> Self {
        Self { code, text: text.to_string() }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the broker answered {} {}", self.code, self.text)
    }
}

impl std::error::Error for Refusal {}

pub fn short_string(text: &str) -> Result<ShortString> {
    ShortString::try_new(text).ok().with_context(|| format!("`{text}` is longer than 255 bytes"))
}

/// Every connection opens this one channel.
const CHANNEL: u16 = 1;

const FRAME_METHOD: u8 = 1;
const FRAME_HEADER: u8 = 2;
const FRAME_BODY: u8 = 3;
const FRAME_HEARTBEAT: u8 = 8;
const FRAME_END: u8 = 0xCE;
/// Type, channel and payload size.
const FRAME_PREFIX_BYTES: usize = 7;

// Class and method ids, as they appear on the wire.
const BASIC_PUBLISH: [u8; 4] = [0, 60, 0, 40];
const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];
const BASIC_ACK: [u8; 4] = [0, 60, 0, 80];
const BASIC_NACK: [u8; 4] = [0, 60, 0, 120];
