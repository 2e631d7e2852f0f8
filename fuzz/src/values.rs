//! AMQP 1.0 values and messages: well formed, in any encoding, with names that meet.

use arbitrary::{Result, Unstructured};
use leveret::message::amqp10::{Put, code};

use crate::methods::bytes;

pub const ADDRESSES: [&str; 12] = [
    "/queues/a",
    "a",
    "/queues/b",
    "c",
    "/management",
    "topic://t",
    "/exchanges/amq.topic/t",
    "/exchanges/x",
    "/queues/a/messages",
    "/bindings",
    "/bindings?src=x&dstq=a&key=",
    "/bindings/src=x;dstq=a;key=;args=",
];
const WORDS: [&str; 28] = [
    "a",
    "x",
    "n",
    "n > 1",
    "PUT",
    "GET",
    "POST",
    "DELETE",
    "x-cc",
    "x-group-id",
    "x-opt-jms-dest",
    "x-opt-delivery-time",
    "x-basic-type",
    "arguments",
    "exclusive",
    "auto_delete",
    "type",
    "source",
    "destination_queue",
    "x-queue-type",
    "quorum",
    "stream",
    "first",
    "x-max-length",
    "x-dead-letter-exchange",
    "x-single-active-consumer",
    "x-delivery-limit",
    "rabbitmq:priority",
];

pub type Bytes = Vec<u8>;

pub fn encoded(put: impl FnOnce(&mut Bytes) -> &mut Bytes) -> Bytes {
    std::mem::take(put(&mut Vec::new()))
}

pub fn null() -> Bytes {
    encoded(Put::null)
}

pub fn string(text: &str) -> Bytes {
    encoded(|out| out.string(text))
}

pub fn symbol(name: &str) -> Bytes {
    encoded(|out| out.symbol(name))
}

pub fn compound(format: u8, items: &[Bytes]) -> Bytes {
    encoded(|out| out.compound(format, |out| items.iter().map(|it| _ = out.raw(it)).count() as u32))
}

pub fn described(code: u64, fields: &[Bytes]) -> Bytes {
    encoded(|out| out.descriptor(code).raw(&compound(0xd0, fields)))
}

pub fn any(levels: u32, input: &mut Unstructured) -> Result<Bytes> {
    let inner = |input: &mut Unstructured| any(levels - 1, input);
    Ok(match input.int_in_range(0..=if levels == 0 { 5 } else { 10 })? {
        0 => null(),
        1 => string(input.choose(&WORDS)?),
        2 => string(input.choose(&ADDRESSES)?),
        3 => {
            vec![*input.choose(&[0x51, 0x52, 0x53, 0x54, 0x55, 0x56])?, input.int_in_range(0..=3)?]
        }
        4 => {
            let format: u8 = input.int_in_range(0x40..=0x9f)?;
            let width = (1 << (format >> 4)) / 32;
            [&[format], input.bytes(width)?].concat()
        }
        5 => {
            let (format, text) = (*input.choose(&[0xa0, 0xa1, 0xa3])?, bytes(input)?);
            encoded(|out| out.size(format, text.len()).raw(text))
        }
        6 => compound(
            0xd0,
            &(0..input.int_in_range(0..=4)?).map(|_| inner(input)).collect::<Result<Vec<_>>>()?,
        ),
        7 | 8 => map(levels - 1, input)?,
        9 => {
            let (element, count) = (inner(input)?, input.int_in_range(0..=3)?);
            let repeat =
                |out: &mut Bytes| (0..count).map(|_| _ = out.raw(&element[1..])).count() as u32;
            encoded(|out| out.array(element[0], repeat))
        }
        _ => [vec![0, 0x53, input.arbitrary()?], inner(input)?].concat(),
    })
}

pub fn map(levels: u32, input: &mut Unstructured) -> Result<Bytes> {
    let mut items = Vec::new();
    for _ in 0..input.int_in_range(0..=3)? {
        items.extend([symbol(input.choose(&WORDS)?), any(levels, input)?]);
    }
    Ok(compound(0xd1, &items))
}

pub fn message(input: &mut Unstructured) -> Result<Bytes> {
    let (mut out, chosen) = (Vec::new(), input.arbitrary::<u8>()?);
    for section in (code::HEADER..=code::VALUE).filter(|it| chosen >> (it - code::HEADER) & 1 == 1)
    {
        let value = match section {
            code::HEADER => compound(0xd0, &[vec![0x41], any(0, input)?, any(0, input)?]),
            code::PROPERTIES => {
                let fields = (0..input.int_in_range(0..=13)?).map(|_| any(0, input));
                compound(0xd0, &fields.collect::<Result<Vec<_>>>()?)
            }
            code::DATA => {
                let body = vec![7; (1 << input.int_in_range(0..=16)?) - 1];
                encoded(|out| out.binary(&body))
            }
            code::SEQUENCE if input.ratio(1, 8)? => any(2, input)?,
            code::SEQUENCE => continue,
            _ => map(3, input)?,
        };
        out.descriptor(section).raw(&value);
    }
    Ok(out)
}
