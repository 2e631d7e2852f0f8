//! AMQP 1.0's type system, read in place.

use crate::base::Refusal;
use crate::message::Reader;

/// One encoded value. Each accessor gives `None` for a value of another type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Datum<'a> {
    pub format: u8,
    /// What follows the format code and any size.
    pub bytes: &'a [u8],
}

/// The descriptors that are read or written by hand.
pub mod code {
    macro_rules! descriptors {
        ($($constant:ident = $code:literal $name:literal,)*) => {
            $(pub const $constant: u64 = $code;)*
            pub(super) const NAMES: &[(u64, &str)] = &[$(($code, $name)),*];
        };
    }

    descriptors! {
        OPEN = 0x10 "amqp:open:list",
        BEGIN = 0x11 "amqp:begin:list",
        ATTACH = 0x12 "amqp:attach:list",
        FLOW = 0x13 "amqp:flow:list",
        TRANSFER = 0x14 "amqp:transfer:list",
        DISPOSITION = 0x15 "amqp:disposition:list",
        DETACH = 0x16 "amqp:detach:list",
        END = 0x17 "amqp:end:list",
        CLOSE = 0x18 "amqp:close:list",
        ERROR = 0x1d "amqp:error:list",
        RECEIVED = 0x23 "amqp:received:list",
        ACCEPTED = 0x24 "amqp:accepted:list",
        REJECTED = 0x25 "amqp:rejected:list",
        RELEASED = 0x26 "amqp:released:list",
        MODIFIED = 0x27 "amqp:modified:list",
        DELETE_ON_CLOSE = 0x2b "amqp:delete-on-close:list",
        DECLARE = 0x31 "amqp:declare:list",
        DISCHARGE = 0x32 "amqp:discharge:list",
        DECLARED = 0x33 "amqp:declared:list",
        TRANSACTIONAL_STATE = 0x34 "amqp:transactional-state:list",
        SASL_INIT = 0x41 "amqp:sasl-init:list",
        SASL_RESPONSE = 0x43 "amqp:sasl-response:list",
        HEADER = 0x70 "amqp:header:list",
        DELIVERY_ANNOTATIONS = 0x71 "amqp:delivery-annotations:map",
        MESSAGE_ANNOTATIONS = 0x72 "amqp:message-annotations:map",
        PROPERTIES = 0x73 "amqp:properties:list",
        APPLICATION_PROPERTIES = 0x74 "amqp:application-properties:map",
        DATA = 0x75 "amqp:data:binary",
        SEQUENCE = 0x76 "amqp:amqp-sequence:list",
        VALUE = 0x77 "amqp:amqp-value:*",
        FOOTER = 0x78 "amqp:footer:map",
    }
}

const DESCRIBED: u8 = 0;
const MALFORMED: Refusal = Refusal::MalformedFrame("malformed AMQP 1.0 value");

impl<'a> Datum<'a> {
    pub const NULL: Self = Self { format: 0x40, bytes: &[] };

    /// Takes a value off the front without looking inside it.
    #[inline]
    pub fn read(reader: &mut Reader<'a>) -> Option<Self> {
        let mut format = reader.u8()?;
        if format != DESCRIBED {
            return Self::read_as(format, reader);
        }
        let start = *reader;
        while format == DESCRIBED {
            Self::read_as(reader.u8()?, reader)?;
            format = reader.u8()?;
        }
        Self::read_as(format, reader)?;
        Some(Self { format: DESCRIBED, bytes: reader.since(start) })
    }

    /// Takes a value with a known descriptor off the front.
    #[inline]
    pub fn read_described(reader: &mut Reader<'a>) -> Option<(u64, Self)> {
        let descriptor = match reader.0 {
            [DESCRIBED, 0x53, code, ..] => reader.take(3).map(|_| u64::from(*code))?,
            [DESCRIBED, ..] => reader.take(1).and_then(|_| Self::read(reader)?.descriptor())?,
            _ => return None,
        };
        Some((descriptor, Self::read(reader)?))
    }

    #[inline]
    pub fn described(self) -> Option<(u64, Self)> {
        let mut reader = Reader((self.format == DESCRIBED).then_some(self.bytes)?);
        Some((Self::read(&mut reader)?.descriptor()?, Self::read(&mut reader)?))
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.format == Self::NULL.format
    }

    pub fn is_list(self) -> bool {
        matches!(self.format, 0x45 | 0xc0 | 0xd0)
    }

    pub fn is_map(self) -> bool {
        matches!(self.format, 0xc1 | 0xd1)
    }

    pub fn is_array(self) -> bool {
        matches!(self.format, 0xe0 | 0xf0)
    }

    #[inline]
    pub fn bool(self) -> Option<bool> {
        match (self.format, self.bytes) {
            (0x41, _) | (0x56, [1]) => Some(true),
            (0x42, _) | (0x56, [0]) => Some(false),
            _ => None,
        }
    }

    /// An unsigned integer of any width.
    #[inline]
    pub fn uint(self) -> Option<u64> {
        matches!(self.format, 0x43 | 0x44 | 0x50 | 0x52 | 0x53 | 0x60 | 0x70 | 0x80)
            .then(|| self.bytes.iter().fold(0, |high, low| high << 8 | u64::from(*low)))
    }

    /// An integer of any width, or a timestamp.
    pub fn int(self) -> Option<i64> {
        match (self.format, self.bytes) {
            (0x51 | 0x54 | 0x55 | 0x61 | 0x71 | 0x81 | 0x83, [first, rest @ ..]) => {
                let sign = i64::from(first.cast_signed());
                Some(rest.iter().fold(sign, |high, low| high << 8 | i64::from(*low)))
            }
            _ => self.uint().map(u64::cast_signed),
        }
    }

    /// A string or a symbol.
    #[inline]
    pub fn text(self) -> Option<&'a [u8]> {
        matches!(self.format, 0xa1 | 0xb1 | 0xa3 | 0xb3).then_some(self.bytes)
    }

    #[inline]
    pub fn binary(self) -> Option<&'a [u8]> {
        matches!(self.format, 0xa0 | 0xb0).then_some(self.bytes)
    }

    /// The first fields of a list. Those that it leaves out are null.
    #[inline]
    pub fn fields<const N: usize>(self) -> Option<[Self; N]> {
        let (mut fields, (count, mut reader)) = ([Self::NULL; N], self.contents()?);
        for field in fields.iter_mut().take(count) {
            *field = Self::read(&mut reader)?;
        }
        self.is_list().then_some(fields)
    }

    /// What a list, a map or an array holds. Stops where it is malformed; `check` reports that.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let (count, mut reader) = self.contents().unwrap_or((0, Reader(&[])));
        let format = self.is_array().then(|| element_format(&mut reader));
        let next = move || match format {
            Some(format) => Self::read_as(format?, &mut reader),
            None => Self::read(&mut reader),
        };
        std::iter::from_fn(next).take(count.min(self.bytes.len()))
    }

    /// The entries of a map that have text for a key.
    pub fn entries(self) -> impl Iterator<Item = (&'a [u8], Self)> {
        let mut items = if self.is_map() { self } else { Self::NULL }.items();
        std::iter::from_fn(move || Some((items.next()?, items.next()?)))
            .filter_map(|(key, value)| Some((key.text()?, value)))
    }

    pub fn get(self, key: &str) -> Option<Self> {
        self.entries().find(|(found, _)| *found == key.as_bytes()).map(|(_, value)| value)
    }

    /// Refuses a value that is malformed or that nests more than `depth_max` levels. Nor may it
    /// have more elements than bytes, as an array of nulls can, so decoding it takes linear space.
    pub fn check(self, depth_max: usize) -> Result<(), Refusal> {
        self.check_within(depth_max, depth_max)
    }

    fn check_within(self, levels_left: usize, depth_max: usize) -> Result<(), Refusal> {
        if self.format != DESCRIBED && self.format < 0xc0 && !self.is_list() {
            return Ok(());
        }
        let levels_left = levels_left.checked_sub(1).ok_or(Refusal::TableTooDeep(depth_max))?;
        let (count, mut reader) = match self.format {
            DESCRIBED => (2, Reader(self.bytes)),
            _ => self.contents().ok_or(MALFORMED)?,
        };
        let format = self.is_array().then(|| element_format(&mut reader).ok_or(MALFORMED));
        if count > self.bytes.len() || (self.is_map() && count % 2 == 1) {
            return Err(MALFORMED);
        }
        for _ in 0..count {
            let item = match format.clone().transpose()? {
                Some(format) => Self::read_as(format, &mut reader),
                None => Self::read(&mut reader),
            };
            item.ok_or(MALFORMED)?.check_within(levels_left, depth_max)?;
        }
        if reader.0.is_empty() { Ok(()) } else { Err(MALFORMED) }
    }

    /// The high half of a format code says how long the value is.
    #[inline]
    fn read_as(format: u8, reader: &mut Reader<'a>) -> Option<Self> {
        let bytes = match format >> 4 {
            0x4 => &[],
            width @ 0x5..=0x9 => reader.take(1 << (width - 5))?,
            0xa | 0xc | 0xe => reader.short()?,
            0xb | 0xd | 0xf => reader.long()?,
            _ => return None,
        };
        Some(Self { format, bytes })
    }

    #[inline]
    fn contents(self) -> Option<(usize, Reader<'a>)> {
        let mut reader = Reader(self.bytes);
        let count = match self.format {
            0x45 => 0,
            0xc0 | 0xc1 | 0xe0 => reader.u8()?.into(),
            0xd0 | 0xd1 | 0xf0 => reader.u32()? as usize,
            _ => return None,
        };
        Some((count, reader))
    }

    #[inline]
    fn descriptor(self) -> Option<u64> {
        let is_named = |(_, name): &&(u64, &str)| self.text() == Some(name.as_bytes());
        self.uint().or_else(|| code::NAMES.iter().find(is_named).map(|(code, _)| *code))
    }
}

/// Passes over the descriptor that an array's elements may share.
fn element_format(reader: &mut Reader<'_>) -> Option<u8> {
    match reader.u8()? {
        DESCRIBED => Datum::read(reader).filter(|it| it.format < 0xc0).and_then(|it| {
            it.uint().map(drop).or(it.text().map(drop))?;
            reader.u8()
        }),
        format => Some(format),
    }
}

#[cfg(test)]
mod tests {
    use serde_amqp::primitives::Array;
    use serde_amqp::{Value, to_vec};

    use super::*;

    fn read(bytes: &[u8]) -> Datum<'_> {
        Datum::read(&mut Reader(bytes)).unwrap()
    }

    fn nested(depth: usize) -> Vec<u8> {
        to_vec(&(0..depth).fold(Value::Bool(true), |inner, _| Value::List(vec![inner]))).unwrap()
    }

    #[test]
    fn integers_read_as_the_library_writes_them() {
        for int in [0, 1, -1, 127, -128, 128, 70_000, -70_000, i32::MIN] {
            for value in [Value::Int(int), Value::Long(int.into())] {
                assert_eq!(read(&to_vec(&value).unwrap()).int(), Some(int.into()));
            }
            let uint = int.cast_unsigned();
            assert_eq!(read(&to_vec(&uint).unwrap()).uint(), Some(uint.into()));
        }
    }

    #[test]
    fn an_array_gives_its_elements() {
        let bytes = to_vec(&Array(vec!["a".to_owned(), "b".repeat(300)])).unwrap();
        let lens: Vec<_> = read(&bytes).items().map(|it| it.text().unwrap().len()).collect();
        assert_eq!((lens, read(&bytes).check(1)), (vec![1, 300], Ok(())));
    }

    #[test]
    fn nesting_is_allowed_up_to_the_limit() {
        assert_eq!(read(&nested(4)).check(4), Ok(()));
        assert_eq!(read(&nested(5)).check(4), Err(Refusal::TableTooDeep(4)));
        let described = [b"\0\x53\x01".repeat(100_000), vec![0x40]].concat();
        assert_eq!(read(&described).check(4), Err(Refusal::TableTooDeep(4)));
    }

    #[test]
    fn billions_of_nulls_in_ten_bytes_are_malformed() {
        assert_eq!(read(b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40").check(4), Err(MALFORMED));
    }
}
