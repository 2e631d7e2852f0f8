//! The sections of a message as a client sends them. Its body is not looked into.

use smallvec::SmallVec;

use super::{Datum, code};
use crate::base::Refusal;
use crate::message::Reader;

#[derive(Debug)]
pub struct Sections<'a> {
    pub durable: bool,
    pub priority: Option<u8>,
    pub ttl_millis: Option<u64>,
    pub annotations: Datum<'a>,
    pub properties: [Datum<'a>; field::COUNT],
    pub application: Datum<'a>,
    /// The bare message and the footer, which no broker may change.
    pub sealed: &'a [u8],
    /// Within that: the contents of each data section, or else the body's sections whole.
    pub(super) body: SmallVec<[&'a [u8]; 1]>,
    pub(super) is_data: bool,
}

/// Where each field lies in the properties section.
pub mod field {
    pub const MESSAGE_ID: usize = 0;
    pub const USER_ID: usize = 1;
    pub const TO: usize = 2;
    pub const SUBJECT: usize = 3;
    pub const REPLY_TO: usize = 4;
    pub const CORRELATION_ID: usize = 5;
    pub const CONTENT_TYPE: usize = 6;
    pub const CONTENT_ENCODING: usize = 7;
    pub const EXPIRY_TIME: usize = 8;
    pub const CREATION_TIME: usize = 9;
    pub const GROUP_ID: usize = 10;
    pub const GROUP_SEQUENCE: usize = 11;
    pub const COUNT: usize = 12;
}

const MALFORMED: Refusal = Refusal::MalformedFrame("malformed message section");
const DISORDERED: Refusal =
    Refusal::MalformedFrame("a message section is unknown, repeated or out of order");

impl<'a> Sections<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8], depth_max: usize) -> Result<Self, Refusal> {
        let mut sections = Self {
            durable: false,
            priority: None,
            ttl_millis: None,
            annotations: Datum::NULL,
            properties: [Datum::NULL; _],
            application: Datum::NULL,
            sealed: payload,
            body: SmallVec::new(),
            is_data: true,
        };
        let (mut reader, mut last, mut body_start) = (Reader(payload), 0, None);
        while !reader.0.is_empty() {
            let start = reader;
            let (section, value) = Datum::read_described(&mut reader).ok_or(MALFORMED)?;
            let is_body = |section| (code::DATA..=code::VALUE).contains(&section);
            let repeats = section == last && matches!(section, code::DATA | code::SEQUENCE);
            if !repeats && (section <= last || (is_body(section) && is_body(last))) {
                return Err(DISORDERED);
            }
            last = section;
            match section {
                code::DATA => sections.body.push(value.binary().ok_or(MALFORMED)?),
                code::SEQUENCE | code::VALUE => {
                    let whole = reader.since(*body_start.get_or_insert(start));
                    (sections.body, sections.is_data) = ([whole].into(), false);
                }
                _ => {
                    value.check(depth_max)?;
                    sections.note(section, value)?;
                }
            }
            if section < code::PROPERTIES {
                sections.sealed = reader.0;
            }
        }
        Ok(sections)
    }

    /// What a body of one value holds, unchecked.
    pub fn value(&self) -> Option<Datum<'a>> {
        let body = self.body.first().filter(|_| !self.is_data)?;
        Datum::read_described(&mut Reader(body)).filter(|it| it.0 == code::VALUE).map(|it| it.1)
    }

    #[inline]
    fn note(&mut self, section: u64, value: Datum<'a>) -> Result<(), Refusal> {
        let map = || (value.is_map() || value.is_null()).then_some(value).ok_or(MALFORMED);
        match section {
            code::HEADER => {
                let [durable, priority, ttl] = value.fields().ok_or(MALFORMED)?;
                self.durable = durable.bool() == Some(true);
                self.priority = priority.uint().map(|priority| priority.min(255) as u8);
                self.ttl_millis = ttl.uint();
            }
            code::MESSAGE_ANNOTATIONS => self.annotations = map()?,
            code::PROPERTIES => self.properties = value.fields().ok_or(MALFORMED)?,
            code::APPLICATION_PROPERTIES => self.application = map()?,
            code::DELIVERY_ANNOTATIONS | code::FOOTER => _ = map()?,
            _ => return Err(DISORDERED),
        }
        Ok(())
    }
}
