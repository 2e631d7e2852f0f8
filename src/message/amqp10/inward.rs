//! From AMQP 1.0 to the stored form, by RabbitMQ's rules of conversion.

use std::borrow::Cow;
use std::time::Duration;

use super::{Datum, ENCODED_BODY, Envelope, Put, QUEUES, Sections, field, unescape};
use crate::message::properties::{Property, Writer};
use crate::message::{Array, Message, TTL_MAX, TableBuf, Traits, Value};

/// What the broker adds to a message as it comes in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stamp<'a> {
    /// Neither may be longer than 255 bytes.
    pub exchange: &'a str,
    pub key: &'a str,
    pub origin: i64,
    pub now_millis: i64,
}

const DEFAULT_PRIORITY: u8 = 4;
/// Room for a conversion's own fields, so that most need no second allocation.
const SLACK: usize = 64;

impl Sections<'_> {
    /// How long the publisher wants the message held back.
    #[inline]
    pub fn delay(&self, now_millis: i64) -> Option<Duration> {
        let due = self.annotations.get("x-opt-delivery-time")?.int()?;
        let millis = due.saturating_sub(now_millis).try_into().ok().filter(|it| *it > 0)?;
        Some(Duration::from_millis(millis).min(TTL_MAX))
    }

    #[inline]
    pub fn to_message(&self, stamp: Stamp<'_>) -> Message {
        let body_len: usize = self.body.iter().map(|part| part.len()).sum();
        let metadata = self.sealed.len() - body_len + self.annotations.bytes.len();
        let route_len = 2 + stamp.exchange.len() + stamp.key.len();
        let mut out = Vec::with_capacity(route_len + 2 * metadata + SLACK + body_len);
        for name in [stamp.exchange, stamp.key] {
            out.raw(&[name.len() as u8]).raw(name.as_bytes());
        }
        let ttl = self.ttl(stamp.now_millis);
        self.write_properties(stamp, ttl, &mut out);
        let properties_len = out.len() - route_len;
        self.body.iter().for_each(|part| out.extend_from_slice(part));
        let traits = Traits {
            persistent: self.durable,
            expires: ttl.is_some(),
            priority: self.priority.unwrap_or(DEFAULT_PRIORITY),
            is_amqp10: true,
            ..Traits::default()
        };
        Message::joined(out, route_len, properties_len, traits)
    }

    /// A time to live runs from when the message reaches its queue, so a delay comes off it.
    fn ttl(&self, now_millis: i64) -> Option<u64> {
        let until = self.properties[field::EXPIRY_TIME].int().filter(|time| *time > 0);
        let left = until.map(|time| time.saturating_sub(now_millis).max(0).cast_unsigned());
        let ttl = self.ttl_millis.or(left)?;
        let delay = self.delay(now_millis).unwrap_or_default().as_millis() as u64;
        Some(ttl.saturating_sub(delay).min(TTL_MAX.as_millis() as u64))
    }

    #[inline]
    fn write_properties(&self, stamp: Stamp<'_>, ttl: Option<u64>, out: &mut Vec<u8>) {
        let (fields, mut writer) = (&self.properties, Writer::new(out));
        let [message_id, correlation_id] =
            [field::MESSAGE_ID, field::CORRELATION_ID].map(|index| short_id(fields[index]));
        writer.short(Property::ContentType, fields[field::CONTENT_TYPE].text());
        writer.short(Property::ContentEncoding, fields[field::CONTENT_ENCODING].text());
        writer.long(Property::Headers, |out| {
            self.write_headers(stamp, out);
            let ids = [
                ("x-message-id", fields[field::MESSAGE_ID], &message_id),
                ("x-correlation-id", fields[field::CORRELATION_ID], &correlation_id),
            ];
            for (name, id, _) in
                ids.iter().filter(|(_, id, short)| short.is_none() && !id.is_null())
            {
                match id.binary() {
                    Some(bytes) => Value::Bytes(bytes).write(put_key(name.as_bytes(), out)),
                    None => put_entry(name.as_bytes(), *id, out),
                }
            }
        });
        writer.fixed(Property::DeliveryMode, Some([1 + u8::from(self.durable)]));
        writer.fixed(Property::Priority, self.priority.map(|priority| [priority]));
        writer.short(Property::CorrelationId, correlation_id);
        writer.short(Property::ReplyTo, fields[field::REPLY_TO].text().and_then(queue_of));
        writer.short(Property::Expiration, ttl.map(|ttl| ttl.to_string()));
        writer.short(Property::MessageId, message_id);
        let created = fields[field::CREATION_TIME].int();
        writer.fixed(Property::Timestamp, created.map(|millis| (millis / 1000).to_be_bytes()));
        let kind = || self.annotations.get("x-basic-type")?.text();
        writer.short(Property::Type, if self.is_data { kind() } else { Some(ENCODED_BODY) });
        writer.short(Property::UserId, fields[field::USER_ID].binary());
        writer.short(Property::AppId, fields[field::GROUP_ID].text());
        writer.long(Property::Envelope, |out| Envelope::write(stamp.origin, self, out));
    }

    #[inline]
    fn write_headers(&self, stamp: Stamp<'_>, out: &mut Vec<u8>) {
        if let Some(delay) = self.delay(stamp.now_millis) {
            Value::Int(delay.as_millis() as i64).write(put_key(b"x-delay", out));
        }
        for (key, value) in self.annotations.entries() {
            match key {
                b"x-cc" => put_entry(b"CC", value, out),
                b"x-exchange" | b"x-routing-key" | b"x-death" | b"x-opt-deaths" => {}
                [b'x', b'-', rest @ ..] if !rest.starts_with(b"basic-") => {
                    put_entry(key, value, out)
                }
                _ => {}
            }
        }
        // Only the annotation above may add routing keys.
        let plain = self.application.entries().filter(|(key, _)| !matches!(*key, b"CC" | b"BCC"));
        plain.for_each(|(key, value)| put_entry(key, value, out));
    }
}

/// A map that has been checked, as a field table.
pub fn table_of(map: Datum<'_>) -> TableBuf {
    let mut table = Vec::new();
    map.entries().for_each(|(key, value)| put_entry(key, value, &mut table));
    TableBuf(table)
}

/// An id as a short string, if it can be one.
#[inline]
fn short_id(id: Datum<'_>) -> Option<Cow<'_, [u8]>> {
    let text = match (id.text(), id.uint(), id.format) {
        (Some(text), ..) => return (text.len() <= 255).then_some(text.into()),
        (_, Some(number), _) => number.to_string(),
        (.., 0x98) => format!("urn:uuid:{}", uuid::Uuid::from_slice(id.bytes).ok()?),
        _ => return None,
    };
    Some(text.into_bytes().into())
}

fn queue_of(address: &[u8]) -> Option<Cow<'_, [u8]>> {
    match address.strip_prefix(QUEUES.as_bytes()) {
        Some(segment) => Some(unescape(segment)?.into_owned().into_bytes().into()),
        None => Some(address.into()),
    }
}

fn put_key<'a>(key: &[u8], out: &'a mut Vec<u8>) -> &'a mut Vec<u8> {
    out.raw(&[key.len() as u8]).raw(key)
}

/// Leaves out what a field table has no place for.
fn put_entry(key: &[u8], value: Datum<'_>, out: &mut Vec<u8>) {
    let start = out.len();
    if key.len() > 255 || put_value(value, put_key(key, out)).is_none() {
        out.truncate(start);
    }
}

/// Numbers keep their widths.
fn put_value(value: Datum<'_>, out: &mut Vec<u8>) -> Option<()> {
    let int = value.int().unwrap_or(0);
    let mut number =
        |letter, width: usize| _ = out.raw(&[letter]).raw(&int.to_be_bytes()[8 - width..]);
    match value.format {
        0x40 => Value::Void.write(out),
        0x41 | 0x42 | 0x56 => Value::Bool(value.bool()?).write(out),
        0x50 => number(b'B', 1),
        0x51 => number(b'b', 1),
        0x60 => number(b'u', 2),
        0x61 => number(b's', 2),
        0x43 | 0x52 | 0x70 => number(b'i', 4),
        0x54 | 0x71 => number(b'I', 4),
        0x44 | 0x53 | 0x55 | 0x80 | 0x81 => number(b'l', 8),
        0x72 => _ = out.raw(b"f").raw(value.bytes),
        0x82 => _ = out.raw(b"d").raw(value.bytes),
        0x83 => Value::Timestamp((int / 1000).cast_unsigned()).write(out),
        0x98 => Value::Text(&short_id(value)?).write(out),
        _ if value.is_map() => Value::Table(table_of(value).table()).write(out),
        _ if value.is_list() || value.is_array() => {
            let mut values = Vec::new();
            value.items().for_each(|item| _ = put_value(item, &mut values));
            Value::Array(Array(&values)).write(out);
        }
        _ => Value::Text(value.text().or(value.binary())?).write(out),
    }
    Some(())
}
