//! From the stored form to AMQP 1.0, by RabbitMQ's rules of conversion.

use uuid::Uuid;

use super::{ENCODED_BODY, Put, QUEUES, Sections, code, escape};
use crate::message::properties::Property;
use crate::message::{DELIVERY_COUNT, Message, Properties, STREAM_OFFSET, Table, Value};

/// What a delivery says of the message's time in its queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    pub redelivered: bool,
    pub offset: Option<u64>,
}

/// The annotations that only the broker may write.
const OWN: [&[u8]; 4] = [b"x-exchange", b"x-routing-key", DEATHS, STREAM_OFFSET.as_bytes()];
const DEATHS: &[u8] = b"x-opt-deaths";

impl Message {
    /// Appends the message's sections, except some of the body at their end, which it returns.
    #[inline]
    pub fn write_amqp10(&self, history: History, out: &mut Vec<u8>) -> &[u8] {
        let properties = self.properties();
        self.write_header(&properties, history, out);
        out.descriptor(code::MESSAGE_ANNOTATIONS)
            .map(|out| self.write_annotations(&properties, history, out));
        match properties.envelope() {
            Some(envelope) => envelope.unseal(self.body(), out),
            None => self.write_converted(&properties, out),
        }
    }

    #[inline]
    fn write_header(&self, properties: &Properties<'_>, history: History, out: &mut Vec<u8>) {
        let failures = || properties.headers().get(DELIVERY_COUNT)?.int()?.try_into().ok();
        out.descriptor(code::HEADER).list(|out| {
            out.bool(properties.traits().persistent);
            match properties.get(Property::Priority) {
                Some(priority) => out.raw(&[0x50]).raw(priority),
                None => out.null(),
            };
            match properties.ttl() {
                Some(ttl) => out.uint(ttl.as_millis().try_into().unwrap_or(u32::MAX)),
                None => out.null(),
            };
            out.bool(!history.redelivered);
            out.uint(history.redelivered.then(failures).flatten().unwrap_or(0));
            5
        });
    }

    #[inline]
    fn write_annotations(
        &self,
        properties: &Properties<'_>,
        history: History,
        out: &mut Vec<u8>,
    ) -> u32 {
        let ((exchange, key), has_died) = (self.route(), self.traits().has_died);
        out.symbol(OWN[0]).string(exchange).symbol(OWN[1]).string(key);
        let mut count = 2;
        if let Some(offset) = history.offset {
            out.symbol(STREAM_OFFSET).long(offset.cast_signed());
            count += 1;
        }
        let is_about_death = |key: &[u8]| {
            has_died && (key.starts_with(b"x-first-death-") || key.starts_with(b"x-last-death-"))
        };
        let envelope = properties.envelope();
        for (key, value) in envelope.iter().flat_map(|envelope| envelope.annotations.entries()) {
            if !OWN.contains(&key) && !is_about_death(key) {
                out.symbol(key).datum(value);
                count += 1;
            }
        }
        if envelope.is_some() && !has_died {
            return count;
        }
        for (key, letter, value) in properties.headers().typed() {
            match key {
                b"x-death" if has_died => put_deaths(value, out.symbol(DEATHS)),
                _ if envelope.is_some() && !is_about_death(key) => continue,
                _ if OWN.contains(&key) || key == DELIVERY_COUNT.as_bytes() => continue,
                b"CC" => put_value(letter, value, out.symbol("x-cc")),
                [b'x', b'-', ..] if key.is_ascii() => put_value(letter, value, out.symbol(key)),
                _ => continue,
            }
            count += 1;
        }
        if let Some(kind) = properties.get(Property::Type).filter(|_| envelope.is_none()) {
            out.symbol("x-basic-type").string(kind);
            count += 1;
        }
        count
    }

    fn write_converted(&self, properties: &Properties<'_>, out: &mut Vec<u8>) -> &[u8] {
        out.descriptor(code::PROPERTIES).list(|out| put_properties(properties, out));
        let is_plain = |(key, _, value): &(&[u8], u8, Value<'_>)| {
            !key.starts_with(b"x-")
                && str::from_utf8(key).is_ok()
                && !matches!(value, Value::Array(_) | Value::Table(_))
        };
        let mut headers = properties.headers().typed().filter(is_plain).peekable();
        if headers.peek().is_some() {
            out.descriptor(code::APPLICATION_PROPERTIES)
                .map(|out| put_entries(headers, false, out));
        }
        // A publisher may give any body this type, and a consumer must not choke on it.
        let is_encoded = properties.get(Property::Type) == Some(ENCODED_BODY)
            && Sections::parse(self.body(), 1).is_ok_and(|it| it.body[..] == [self.body()]);
        if !is_encoded {
            out.descriptor(code::DATA).size(0xa0, self.body().len());
        }
        self.body()
    }
}

/// A field table as a map with strings for keys.
pub fn put_table(table: Table<'_>, out: &mut Vec<u8>) {
    out.map(|out| put_entries(table.typed(), false, out));
}

fn put_properties(properties: &Properties<'_>, out: &mut Vec<u8>) -> u32 {
    type Write = fn(&[u8], &mut Vec<u8>);
    let symbol: Write = |name, out| _ = if name.is_ascii() { out.symbol(name) } else { out.null() };
    let text: Write = |text, out| _ = out.string(&*String::from_utf8_lossy(text));
    let id: Write = |id, out| match id.strip_prefix(b"urn:uuid:").map(Uuid::try_parse_ascii) {
        Some(Ok(uuid)) => _ = out.raw(&[0x98]).raw(uuid.as_bytes()),
        _ => _ = out.string(id),
    };
    let queue: Write = |name, out| {
        out.string(format!("{QUEUES}{}", escape(&String::from_utf8_lossy(name))));
    };
    let time: Write = |time, out| _ = out.timestamp(time.try_into().map_or(0, u64::from_be_bytes));
    let fields: [Option<(Property, Write)>; _] = [
        Some((Property::MessageId, id)),
        Some((Property::UserId, |user, out| _ = out.binary(user))),
        None,
        None,
        Some((Property::ReplyTo, queue)),
        Some((Property::CorrelationId, id)),
        Some((Property::ContentType, symbol)),
        Some((Property::ContentEncoding, symbol)),
        None,
        Some((Property::Timestamp, time)),
        Some((Property::AppId, text)),
    ];
    for field in fields {
        match field.and_then(|(property, write)| Some((properties.get(property)?, write))) {
            Some((value, write)) => write(value, out),
            None => _ = out.null(),
        }
    }
    fields.len() as u32
}

fn put_entries<'a>(
    entries: impl Iterator<Item = (&'a [u8], u8, Value<'a>)>,
    has_symbols: bool,
    out: &mut Vec<u8>,
) -> u32 {
    let put = |(key, letter, value): (&[u8], _, _)| {
        let out = if has_symbols && key.is_ascii() { out.symbol(key) } else { out.string(key) };
        put_value(letter, value, out);
    };
    entries.map(put).count() as u32
}

/// Numbers keep their widths.
fn put_value(letter: u8, value: Value<'_>, out: &mut Vec<u8>) {
    match value {
        Value::Void => out.null(),
        Value::Bool(flag) => out.bool(flag),
        Value::Int(int) => {
            let (format, width) = match letter {
                b'B' => (0x50, 1),
                b'b' => (0x51, 1),
                b'u' => (0x60, 2),
                b's' => (0x61, 2),
                b'i' => (0x70, 4),
                b'I' => (0x71, 4),
                _ => (0x81, 8),
            };
            out.raw(&[format]).raw(&int.to_be_bytes()[8 - width..])
        }
        Value::Float(float) if letter == b'f' => {
            out.raw(&[0x72]).raw(&(float as f32).to_be_bytes())
        }
        Value::Float(float) => out.raw(&[0x82]).raw(&float.to_be_bytes()),
        Value::Decimal([scale, digits @ ..]) => {
            let float = f64::from(i32::from_be_bytes(digits)) / 10f64.powi(scale.into());
            out.raw(&[0x82]).raw(&float.to_be_bytes())
        }
        Value::Timestamp(seconds) => out.timestamp(seconds),
        Value::Text(text) if !text.contains(&0) => out.string(text),
        Value::Text(bytes) | Value::Bytes(bytes) => out.binary(bytes),
        Value::Array(array) => out.list(|out| {
            array.typed().map(|(letter, value)| put_value(letter, value, out)).count() as u32
        }),
        Value::Table(table) => out.map(|out| put_entries(table.typed(), true, out)),
    };
}

/// An array of maps. Only the time of the first death of each kind is kept, so it is also the last.
fn put_deaths(deaths: Value<'_>, out: &mut Vec<u8>) {
    let put = |death: Table<'_>, out: &mut Vec<u8>| {
        let text = |key| death.get(key).and_then(Value::text).unwrap_or_default();
        let time = if let Some(Value::Timestamp(time)) = death.get("time") { time } else { 0 };
        let count = death.get("count").and_then(Value::int).unwrap_or(1);
        out.symbol("queue").string(text("queue")).symbol("reason").symbol(text("reason"));
        out.symbol("count").ulong(count.cast_unsigned());
        out.symbol("first-time").timestamp(time).symbol("last-time").timestamp(time);
        out.symbol("exchange").string(text("exchange"));
        out.symbol("routing-keys").strings(death.texts("routing-keys"));
        let ttl = str::from_utf8(text("original-expiration")).ok().and_then(|it| it.parse().ok());
        7 + u32::from(ttl.map(|ttl| out.symbol("ttl").uint(ttl)).is_some())
    };
    out.array(0xd1, |out| {
        let deaths = deaths.array().unwrap_or_default().iter().filter_map(Value::table);
        deaths.map(|death| _ = out.raw(&Vec::new().map(|map| put(death, map))[1..])).count() as u32
    });
}
