//! Writes AMQP 1.0's types, for the message path.

use std::ops::DerefMut;

use bytes::BytesMut;

use super::Datum;

/// Each method appends one value.
pub trait Put: DerefMut<Target = [u8]> {
    fn raw(&mut self, bytes: &[u8]) -> &mut Self;

    /// A list or a map of what `fill` appends, which returns how many values that is.
    #[inline]
    fn compound(&mut self, format: u8, fill: impl FnOnce(&mut Self) -> u32) -> &mut Self {
        let start = self.raw(&[format, 0, 0, 0, 0, 0, 0, 0, 0]).len() - 4;
        let count = fill(self);
        let size = (self.len() - start) as u32;
        self[start - 4..start].copy_from_slice(&size.to_be_bytes());
        self[start..start + 4].copy_from_slice(&count.to_be_bytes());
        self
    }

    #[inline]
    fn list(&mut self, fill: impl FnOnce(&mut Self) -> u32) -> &mut Self {
        self.compound(0xd0, fill)
    }

    /// `fill` returns how many entries it appended.
    #[inline]
    fn map(&mut self, fill: impl FnOnce(&mut Self) -> u32) -> &mut Self {
        self.compound(0xd1, |out| 2 * fill(out))
    }

    /// Describes the value that follows.
    #[inline]
    fn descriptor(&mut self, code: u64) -> &mut Self {
        self.raw(&[0, 0x53, code as u8])
    }

    #[inline]
    fn null(&mut self) -> &mut Self {
        self.raw(&[0x40])
    }

    #[inline]
    fn bool(&mut self, flag: bool) -> &mut Self {
        self.raw(&[0x42 - u8::from(flag)])
    }

    #[inline]
    fn uint(&mut self, uint: u32) -> &mut Self {
        let [a, b, c, d] = uint.to_be_bytes();
        self.raw(&[0x70, a, b, c, d])
    }

    fn ulong(&mut self, ulong: u64) -> &mut Self {
        self.raw(&[0x80]).raw(&ulong.to_be_bytes())
    }

    fn long(&mut self, long: i64) -> &mut Self {
        self.raw(&[0x81]).raw(&long.to_be_bytes())
    }

    fn timestamp(&mut self, seconds: u64) -> &mut Self {
        self.raw(&[0x83]).raw(&seconds.saturating_mul(1000).min(i64::MAX as u64).to_be_bytes())
    }

    #[inline]
    fn binary(&mut self, bytes: &[u8]) -> &mut Self {
        self.size(0xa0, bytes.len()).raw(bytes)
    }

    /// Bytes that are not UTF-8 make a binary instead.
    #[inline]
    fn string(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        let text = text.as_ref();
        let is_text = text.is_ascii() || str::from_utf8(text).is_ok();
        self.size(if is_text { 0xa1 } else { 0xa0 }, text.len()).raw(text)
    }

    #[inline]
    fn symbol(&mut self, name: impl AsRef<[u8]>) -> &mut Self {
        self.size(0xa3, name.as_ref().len()).raw(name.as_ref())
    }

    /// Elements of one format, which `fill` appends without it and counts.
    fn array(&mut self, format: u8, fill: impl FnOnce(&mut Self) -> u32) -> &mut Self {
        self.compound(0xf0, |out| fill(out.raw(&[format])))
    }

    fn strings<'a>(&mut self, texts: impl Iterator<Item = &'a [u8]>) -> &mut Self {
        self.array(0xb1, |out| {
            let put = |text: &[u8]| {
                let text = String::from_utf8_lossy(text);
                out.raw(&(text.len() as u32).to_be_bytes()).raw(text.as_bytes());
            };
            texts.map(put).count() as u32
        })
    }

    /// A value as it was read.
    fn datum(&mut self, Datum { format, bytes }: Datum<'_>) -> &mut Self {
        match format >> 4 {
            0xa | 0xc | 0xe => self.raw(&[format, bytes.len() as u8]),
            0xb | 0xd | 0xf => self.raw(&[format]).raw(&(bytes.len() as u32).to_be_bytes()),
            _ => self.raw(&[format]),
        }
        .raw(bytes)
    }

    /// Begins a value of variable width, given the format code of its short form.
    #[inline]
    fn size(&mut self, format: u8, len: usize) -> &mut Self {
        match u8::try_from(len) {
            Ok(len) => self.raw(&[format, len]),
            Err(_) => self.raw(&[format + 0x10]).raw(&(len as u32).to_be_bytes()),
        }
    }
}

impl Put for Vec<u8> {
    #[inline]
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }
}

impl Put for BytesMut {
    #[inline]
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.extend_from_slice(bytes);
        self
    }
}
