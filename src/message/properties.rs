//! The properties of the basic class, read in place.

use std::time::Duration;

use bytes::BufMut;

use super::amqp10::{Envelope, field};
use super::{Reader, Table, Traits, Value};

/// Each property's value without its length. Absent and empty stay distinct.
#[derive(Clone, Copy, Debug, Default)]
pub struct Properties<'a>([Option<&'a [u8]>; SHAPES.len()]);

#[derive(Clone, Copy)]
enum Shape {
    Short,
    Long,
    Fixed(usize),
}

use Shape::{Fixed, Long, Short};

/// In the order of the flags, from the highest bit down.
const SHAPES: [Shape; 15] = [
    Short,
    Short,
    Long,
    Fixed(1),
    Fixed(1),
    Short,
    Short,
    Short,
    Short,
    Fixed(8),
    Short,
    Short,
    Short,
    Short,
    Long,
];
const NAMES: [&str; 14] = [
    "content_type",
    "content_encoding",
    "headers",
    "delivery_mode",
    "priority",
    "correlation_id",
    "reply_to",
    "expiration",
    "message_id",
    "timestamp",
    "type",
    "user_id",
    "app_id",
    "cluster_id",
];

/// Each one's place among the flags.
#[derive(Clone, Copy, Debug)]
pub(super) enum Property {
    ContentType,
    ContentEncoding,
    Headers,
    DeliveryMode,
    Priority,
    CorrelationId,
    ReplyTo,
    Expiration,
    MessageId,
    Timestamp,
    Type,
    UserId,
    AppId,
    /// The broker's own, under a flag that the basic class leaves unused.
    Envelope = 14,
}

/// Appends properties, which must come in the order of their flags.
pub(super) struct Writer<'a> {
    out: &'a mut Vec<u8>,
    flags_at: usize,
}

/// Ten years, as in RabbitMQ.
pub const TTL_MAX: Duration = Duration::from_hours(10 * 365 * 24);

impl<'a> Properties<'a> {
    /// Does not look inside the headers: see `Table::check`.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let mut reader = Reader(bytes);
        let mut flags = reader.u16()?;
        let mut properties = Self::default();
        while flags != 0 {
            let index = flags.leading_zeros() as usize;
            flags ^= 0x8000 >> index;
            properties.0[index] = Some(match SHAPES.get(index)? {
                Short => reader.short()?,
                Long => reader.long()?,
                Fixed(len) => reader.take(*len)?,
            });
        }
        reader.0.is_empty().then_some(properties)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes =
            Vec::with_capacity(2 + self.0.iter().flatten().map(|it| 4 + it.len()).sum::<usize>());
        bytes.put_u16(0);
        let mut flags = 0u16;
        for (index, value) in self.0.iter().enumerate() {
            let Some(value) = value else { continue };
            flags |= 0x8000 >> index;
            match SHAPES[index] {
                Short => bytes.put_u8(value.len() as u8),
                Long => bytes.put_u32(value.len() as u32),
                Fixed(_) => {}
            }
            bytes.put_slice(value);
        }
        bytes[..2].copy_from_slice(&flags.to_be_bytes());
        bytes
    }

    /// Cuts properties that parse into their flags, with that of the headers set, and what lies
    /// before the headers, in them and after them. So one can be added without a copy of the rest.
    #[inline]
    pub fn around_headers(bytes: &[u8]) -> ([u8; 2], [&[u8]; 3]) {
        const HEADERS: usize = Property::Headers as usize;
        let mut reader = Reader(bytes);
        let (flags, start) = (reader.u16().unwrap_or(0), reader);
        let has = |index: usize| flags & 0x8000 >> index != 0;
        (0..HEADERS).filter(|index| has(*index)).for_each(|_| _ = reader.short());
        let before = reader.since(start);
        let headers = has(HEADERS).then(|| reader.long()).flatten().unwrap_or_default();
        ((flags | 0x8000 >> HEADERS).to_be_bytes(), [before, headers, reader.0])
    }

    /// Encodes the properties that a table names. Fails with one whose value does not suit it.
    pub fn encode_named(named: Table<'_>) -> Result<Vec<u8>, &'static str> {
        let numbers = NAMES.map(|name| named.get(name).and_then(Value::int).map(i64::to_be_bytes));
        let mut properties = Properties::default();
        for (index, name) in NAMES.into_iter().enumerate() {
            properties.0[index] = match (named.get(name), SHAPES[index], &numbers[index]) {
                (None | Some(Value::Void), ..) => None,
                (Some(Value::Text(text)), Short, _) if text.len() <= 255 => Some(text),
                (Some(Value::Table(table)), Long, _) => Some(table.0),
                (_, Fixed(len), Some(number))
                    if number[..8 - len].iter().all(|high| *high == 0) =>
                {
                    Some(&number[8 - len..])
                }
                _ => return Err(name),
            };
        }
        Ok(properties.encode())
    }

    /// Those that are there, by name.
    pub fn named(&self) -> impl Iterator<Item = (&'static str, Value<'a>)> {
        NAMES.into_iter().zip(SHAPES).zip(self.0).filter_map(|((name, shape), bytes)| {
            let value = match shape {
                Short => Value::Text(bytes?),
                Long => Value::Table(Table(bytes?)),
                Fixed(_) => {
                    Value::Int(bytes?.iter().fold(0, |high, low| high << 8 | i64::from(*low)))
                }
            };
            Some((name, value))
        })
    }

    #[inline]
    pub fn traits(&self) -> Traits {
        Traits {
            persistent: self.get(Property::DeliveryMode) == Some(&[2]),
            expires: self.get(Property::Expiration).is_some(),
            priority: self.get(Property::Priority).map_or(0, |priority| priority[0]),
            is_amqp10: self.get(Property::Envelope).is_some(),
            ..Traits::default()
        }
    }

    #[inline]
    pub(super) fn get(&self, property: Property) -> Option<&'a [u8]> {
        self.0[property as usize]
    }

    #[inline]
    pub fn envelope(&self) -> Option<Envelope<'a>> {
        Envelope::parse(self.get(Property::Envelope)?)
    }

    /// The name of the message's group, in whichever way its publisher gave it.
    #[inline]
    pub fn group(&self) -> Option<Value<'a>> {
        let own = || self.envelope()?.property(field::GROUP_ID).text().map(Value::Text);
        self.headers().get("x-group-id").or_else(|| self.headers().get("JMSXGroupID")).or_else(own)
    }

    pub(super) fn remove_envelope(&mut self) {
        self.0[Property::Envelope as usize] = None;
    }

    /// Empty if the message has none.
    #[inline]
    pub fn headers(&self) -> Table<'a> {
        Table(self.get(Property::Headers).unwrap_or_default())
    }

    pub fn reply_to(&self) -> Option<&'a [u8]> {
        self.get(Property::ReplyTo)
    }

    pub fn expiration(&self) -> Option<&'a [u8]> {
        self.get(Property::Expiration)
    }

    /// The expiration, if it is there and is a number of milliseconds.
    pub fn ttl(&self) -> Option<Duration> {
        let millis = str::from_utf8(self.expiration()?).ok()?.parse().ok()?;
        Some(Duration::from_millis(millis)).filter(|ttl| *ttl <= TTL_MAX)
    }

    pub fn correlation_id(&self) -> Option<&'a [u8]> {
        self.get(Property::CorrelationId)
    }

    pub fn message_id(&self) -> Option<&'a [u8]> {
        self.get(Property::MessageId)
    }

    pub fn timestamp(&self) -> Option<&'a [u8]> {
        self.get(Property::Timestamp)
    }

    pub fn user_id(&self) -> Option<&'a [u8]> {
        self.get(Property::UserId)
    }

    pub fn set_headers(&mut self, headers: Table<'a>) {
        self.0[Property::Headers as usize] = Some(headers.0);
    }

    pub fn remove_expiration(&mut self) {
        self.0[Property::Expiration as usize] = None;
    }

    pub fn remove_user_id(&mut self) {
        self.0[Property::UserId as usize] = None;
    }

    /// Takes on those properties that `other` has.
    pub fn overlay(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own = other.or(*own));
    }

    pub fn set_reply_to(&mut self, address: &'a [u8]) {
        self.0[Property::ReplyTo as usize] = Some(address);
    }
}

impl<'a> Writer<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        out.put_u16(0);
        Self { flags_at: out.len() - 2, out }
    }

    /// Leaves out a value that is too long.
    #[inline]
    pub fn short(&mut self, property: Property, value: Option<impl AsRef<[u8]>>) {
        if let Some(value) = value.filter(|value| value.as_ref().len() <= 255) {
            self.out.push(value.as_ref().len() as u8);
            self.fixed(property, Some(value));
        }
    }

    #[inline]
    pub fn fixed(&mut self, property: Property, value: Option<impl AsRef<[u8]>>) {
        if let Some(value) = value {
            self.out[self.flags_at + property as usize / 8] |= 0x80 >> (property as usize % 8);
            self.out.extend_from_slice(value.as_ref());
        }
    }

    /// Leaves it out if `fill` appends nothing.
    #[inline]
    pub fn long(&mut self, property: Property, fill: impl FnOnce(&mut Vec<u8>)) {
        let start = self.out.len();
        self.out.put_u32(0);
        fill(self.out);
        let len = (self.out.len() - start - 4) as u32;
        self.out[start..start + 4].copy_from_slice(&len.to_be_bytes());
        match len {
            0 => self.out.truncate(start),
            _ => self.fixed(property, Some([])),
        }
    }
}

#[cfg(test)]
mod tests {
    use amq_protocol::frame::WriteContext;
    use amq_protocol::protocol::basic::{AMQPProperties, gen_properties};
    use amq_protocol::types::{AMQPValue, FieldTable};

    use super::*;

    #[test]
    fn any_set_of_properties_reads_and_writes_as_amq_protocol_does() {
        let mut headers = FieldTable::default();
        headers.insert("n".into(), AMQPValue::ShortInt(7));
        let setters: [&dyn Fn(AMQPProperties) -> AMQPProperties; 8] = [
            &|p| p.with_content_type("".into()),
            &|p| p.with_headers(headers.clone()),
            &|p| p.with_delivery_mode(2),
            &|p| p.with_priority(9),
            &|p| p.with_expiration("60".into()),
            &|p| p.with_timestamp(5),
            &|p| p.with_user_id("guest".into()),
            &|p| p.with_cluster_id("c".into()),
        ];
        for chosen in 0..=u8::MAX {
            let has = |index: usize| chosen >> index & 1 == 1;
            let source = (0..8).filter(|index| has(*index));
            let source = source.fold(AMQPProperties::default(), |p, index| setters[index](p));
            let bytes = gen_properties(&source)(WriteContext::from(Vec::new())).unwrap().write;

            let read = Properties::parse(&bytes).unwrap();

            assert_eq!(read.encode(), bytes);
            assert_eq!(read.headers().get("n"), has(1).then_some(Value::Int(7)));
            let priority = if has(3) { 9 } else { 0 };
            assert_eq!(
                read.traits(),
                Traits { persistent: has(2), expires: has(4), priority, ..Traits::default() }
            );
            assert_eq!(read.ttl(), has(4).then_some(Duration::from_millis(60)));
            assert_eq!(read.user_id(), has(6).then_some(&b"guest"[..]));
            assert!(Properties::parse(&bytes[..bytes.len() - 1]).is_none());
        }
    }

    #[test]
    fn flags_beyond_the_basic_class_are_malformed() {
        assert!(Properties::parse(&[0, 1, 0, 0]).is_none());
    }
}
