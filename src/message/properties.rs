//! The properties of the basic class, read in place.

use std::time::Duration;

use bytes::BufMut;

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
const SHAPES: [Shape; 14] = [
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
];
const NAMES: [&str; SHAPES.len()] = [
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

const HEADERS: usize = 2;
const DELIVERY_MODE: usize = 3;
const PRIORITY: usize = 4;
const CORRELATION_ID: usize = 5;
const REPLY_TO: usize = 6;
const EXPIRATION: usize = 7;
const MESSAGE_ID: usize = 8;
const TIMESTAMP: usize = 9;
const USER_ID: usize = 11;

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
            persistent: self.0[DELIVERY_MODE] == Some(&[2]),
            expires: self.0[EXPIRATION].is_some(),
            priority: self.0[PRIORITY].map_or(0, |priority| priority[0]),
            ..Traits::default()
        }
    }

    /// Empty if the message has none.
    #[inline]
    pub fn headers(&self) -> Table<'a> {
        Table(self.0[HEADERS].unwrap_or_default())
    }

    pub fn reply_to(&self) -> Option<&'a [u8]> {
        self.0[REPLY_TO]
    }

    pub fn expiration(&self) -> Option<&'a [u8]> {
        self.0[EXPIRATION]
    }

    /// The expiration, if it is there and is a number of milliseconds.
    pub fn ttl(&self) -> Option<Duration> {
        let millis = str::from_utf8(self.expiration()?).ok()?.parse().ok()?;
        Some(Duration::from_millis(millis)).filter(|ttl| *ttl <= TTL_MAX)
    }

    pub fn correlation_id(&self) -> Option<&'a [u8]> {
        self.0[CORRELATION_ID]
    }

    pub fn message_id(&self) -> Option<&'a [u8]> {
        self.0[MESSAGE_ID]
    }

    pub fn timestamp(&self) -> Option<&'a [u8]> {
        self.0[TIMESTAMP]
    }

    pub fn user_id(&self) -> Option<&'a [u8]> {
        self.0[USER_ID]
    }

    pub fn set_headers(&mut self, headers: Table<'a>) {
        self.0[HEADERS] = Some(headers.0);
    }

    pub fn remove_expiration(&mut self) {
        self.0[EXPIRATION] = None;
    }

    pub fn remove_user_id(&mut self) {
        self.0[USER_ID] = None;
    }

    /// Takes on those properties that `other` has.
    pub fn overlay(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own = other.or(*own));
    }

    pub fn set_reply_to(&mut self, address: &'a [u8]) {
        self.0[REPLY_TO] = Some(address);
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
