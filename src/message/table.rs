//! Field tables, read in place, with RabbitMQ's type letters.

use std::fmt;

use bytes::BufMut;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use super::Reader;
use crate::base::Refusal;

/// The entries of a field table, without its length.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Table<'a>(pub &'a [u8]);

/// The values of a field array, without its length.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Array<'a>(pub &'a [u8]);

/// Integers of every width are one variant, since RabbitMQ compares them by value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Void,
    Bool(bool),
    Int(i64),
    Float(f64),
    Decimal([u8; 5]),
    Timestamp(u64),
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Array(Array<'a>),
    Table(Table<'a>),
}

/// A table that owns its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableBuf(#[serde(with = "serde_bytes")] pub Vec<u8>);

const MALFORMED: Refusal = Refusal::MalformedFrame("malformed field table");

impl<'a> Table<'a> {
    /// Stops at the first entry that is malformed; `check` is what reports one.
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        self.entries().map(|(key, value, _)| (key, value))
    }

    /// With each value's type letter, which tells how wide a number was.
    pub fn typed(self) -> impl Iterator<Item = (&'a [u8], u8, Value<'a>)> {
        self.entries().map(|(key, value, entry)| (key, entry[1 + key.len()], value))
    }

    pub fn get(self, key: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.iter().find(|(found, _)| *found == key.as_ref()).map(|(_, value)| value)
    }

    /// The strings in the array under this key.
    pub fn texts(self, key: &str) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        self.get(key).and_then(Value::array).unwrap_or_default().iter().filter_map(Value::text)
    }

    /// A copy without the unwanted keys. The other entries keep their bytes.
    pub fn without(self, unwanted: impl Fn(&[u8]) -> bool) -> TableBuf {
        let mut kept = Vec::with_capacity(self.0.len() + 32);
        for (_, _, entry) in self.entries().filter(|(key, ..)| !unwanted(key)) {
            kept.extend_from_slice(entry);
        }
        TableBuf(kept)
    }

    /// Refuses a table that is malformed or that nests more than `depth_max` levels, itself included.
    pub fn check(self, depth_max: usize) -> Result<(), Refusal> {
        Value::Table(self).check(depth_max, depth_max)
    }

    fn entries(self) -> impl Iterator<Item = (&'a [u8], Value<'a>, &'a [u8])> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(move || {
            let start = reader;
            Some((reader.short()?, Value::read(&mut reader)?, reader.since(start)))
        })
    }
}

impl<'a> Array<'a> {
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        self.typed().map(|(_, value)| value)
    }

    /// With each value's type letter.
    pub fn typed(self) -> impl Iterator<Item = (u8, Value<'a>)> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(move || Some((*reader.0.first()?, Value::read(&mut reader)?)))
    }
}

impl<'a> Value<'a> {
    pub fn int(self) -> Option<i64> {
        if let Self::Int(int) = self { Some(int) } else { None }
    }

    pub fn text(self) -> Option<&'a [u8]> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn array(self) -> Option<Array<'a>> {
        if let Self::Array(array) = self { Some(array) } else { None }
    }

    pub fn table(self) -> Option<Table<'a>> {
        if let Self::Table(table) = self { Some(table) } else { None }
    }

    /// A hash that is the same in every process and release, and for integers of any width.
    pub fn fingerprint(self) -> u128 {
        if let Self::Text(text) = self {
            return xxh3_128(text);
        }
        let mut bytes = Vec::new();
        self.write(&mut bytes);
        xxh3_128_with_seed(&bytes, 1)
    }

    /// Appends the type letter and the value, numbers at their widest.
    pub fn write(self, out: &mut Vec<u8>) {
        let mut put = |letter: u8, fixed: &[u8], rest: &[u8]| {
            out.put_u8(letter);
            out.put_slice(fixed);
            out.put_slice(rest);
        };
        let len = |bytes: &[u8]| (bytes.len() as u32).to_be_bytes();
        match self {
            Self::Void => put(b'V', &[], &[]),
            Self::Bool(flag) => put(b't', &[u8::from(flag)], &[]),
            Self::Int(int) => put(b'l', &int.to_be_bytes(), &[]),
            Self::Float(float) => put(b'd', &float.to_be_bytes(), &[]),
            Self::Decimal(decimal) => put(b'D', &decimal, &[]),
            Self::Timestamp(seconds) => put(b'T', &seconds.to_be_bytes(), &[]),
            Self::Text(text) => put(b'S', &len(text), text),
            Self::Bytes(bytes) => put(b'x', &len(bytes), bytes),
            Self::Array(Array(values)) => put(b'A', &len(values), values),
            Self::Table(Table(entries)) => put(b'F', &len(entries), entries),
        }
    }

    fn read(reader: &mut Reader<'a>) -> Option<Self> {
        Some(match reader.u8()? {
            b'V' => Self::Void,
            b't' => Self::Bool(reader.u8()? != 0),
            b'b' => Self::Int(reader.u8()?.cast_signed().into()),
            b'B' => Self::Int(reader.u8()?.into()),
            b's' => Self::Int(reader.u16()?.cast_signed().into()),
            b'u' => Self::Int(reader.u16()?.into()),
            b'I' => Self::Int(reader.u32()?.cast_signed().into()),
            b'i' => Self::Int(reader.u32()?.into()),
            b'l' | b'L' => Self::Int(reader.u64()?.cast_signed()),
            b'f' => Self::Float(f32::from_bits(reader.u32()?).into()),
            b'd' => Self::Float(f64::from_bits(reader.u64()?)),
            b'D' => Self::Decimal(reader.array()?),
            b'T' => Self::Timestamp(reader.u64()?),
            b'S' => Self::Text(reader.long()?),
            b'x' => Self::Bytes(reader.long()?),
            b'A' => Self::Array(Array(reader.long()?)),
            b'F' => Self::Table(Table(reader.long()?)),
            _ => return None,
        })
    }

    fn check(self, levels_left: usize, depth_max: usize) -> Result<(), Refusal> {
        let (mut reader, keyed) = match self {
            Self::Array(Array(values)) => (Reader(values), false),
            Self::Table(Table(entries)) => (Reader(entries), true),
            _ => return Ok(()),
        };
        let levels_left = levels_left.checked_sub(1).ok_or(Refusal::TableTooDeep(depth_max))?;
        while !reader.0.is_empty() {
            if keyed {
                reader.short().ok_or(MALFORMED)?;
            }
            Self::read(&mut reader).ok_or(MALFORMED)?.check(levels_left, depth_max)?;
        }
        Ok(())
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(flag) => flag.fmt(f),
            Self::Int(int) => int.fmt(f),
            Self::Float(float) => float.fmt(f),
            Self::Text(text) => String::from_utf8_lossy(text).fmt(f),
            other => write!(f, "{other:?}"),
        }
    }
}

impl TableBuf {
    pub fn table(&self) -> Table<'_> {
        Table(&self.0)
    }

    pub fn push(&mut self, key: impl AsRef<[u8]>, value: Value<'_>) {
        self.0.put_u8(key.as_ref().len() as u8);
        self.0.put_slice(key.as_ref());
        value.write(&mut self.0);
    }
}

impl<'a, K: AsRef<[u8]>> FromIterator<(K, Value<'a>)> for TableBuf {
    fn from_iter<I: IntoIterator<Item = (K, Value<'a>)>>(entries: I) -> Self {
        let mut table = Self::default();
        entries.into_iter().for_each(|(key, value)| table.push(key, value));
        table
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nested(depth: usize) -> TableBuf {
        (1..depth).fold(TableBuf::default(), |inner, _| {
            [("inner", Value::Table(inner.table()))].into_iter().collect()
        })
    }

    #[test]
    fn integers_are_equal_across_widths() {
        let table = Table(b"\x01ab\xff\x01bs\xff\xff\x01cB\xff");
        let values: Vec<_> = table.iter().map(|(_, value)| value).collect();
        assert_eq!(values, [Value::Int(-1), Value::Int(-1), Value::Int(255)]);
    }

    #[test]
    fn nesting_is_allowed_up_to_the_limit() {
        assert_eq!(nested(4).table().check(4), Ok(()));
        assert_eq!(nested(5).table().check(4), Err(Refusal::TableTooDeep(4)));
    }

    #[test]
    fn a_table_cut_anywhere_is_malformed() {
        let whole = nested(3).0;
        for len in 1..whole.len() {
            assert_eq!(Table(&whole[..len]).check(8), Err(MALFORMED));
        }
    }

    #[test]
    fn removing_a_key_keeps_the_others_bytes() {
        let kept = Table(b"\x01ab\x07\x03BCCV\x01cu\0\x09").without(|key| key == b"BCC");
        assert_eq!(kept.0, b"\x01ab\x07\x01cu\0\x09");
    }
}
