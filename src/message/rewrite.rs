//! The headers that the broker reads and writes.

use std::time::Duration;

use super::{Message, Properties, TTL_MAX, Traits, Value};

impl Message {
    /// The routing key, and those of the `CC` and `BCC` headers.
    pub fn routing_keys(&self) -> Vec<&[u8]> {
        let headers = self.properties().headers();
        [self.route().1]
            .into_iter()
            .chain(headers.texts("CC"))
            .chain(headers.texts("BCC"))
            .collect()
    }

    /// The `x-delay` header, if it is a positive number of milliseconds.
    pub fn delay(&self) -> Option<Duration> {
        let millis = match self.properties().headers().get("x-delay")? {
            Value::Int(int) => int,
            Value::Float(float) => float.ceil() as i64,
            Value::Text(text) => str::from_utf8(text).ok()?.parse().ok()?,
            _ => return None,
        };
        (millis > 0).then(|| Duration::from_millis(millis.cast_unsigned()).min(TTL_MAX))
    }

    /// A message with this body under another route and other properties.
    pub fn rewritten(&self, exchange: &[u8], key: &[u8], properties: &Properties<'_>) -> Self {
        let traits = Traits { expires: properties.expiration().is_some(), ..self.traits() };
        let properties = properties.encode();
        let (exchange_len, key_len) = ([exchange.len() as u8], [key.len() as u8]);
        let bytes = [&exchange_len, exchange, &key_len, key, &properties, self.body()].concat();
        Self::joined(bytes, 2 + exchange.len() + key.len(), properties.len(), traits)
    }

    pub fn with_header(&self, name: &str, value: Value<'_>) -> Self {
        self.replace_header(name, Some(value))
    }

    #[cold]
    pub fn without_header(&self, name: &str) -> Self {
        let (mut message, has_bcc) =
            (self.replace_header(name, None), self.traits().has_bcc && name != "BCC");
        message.packed = super::pack(self.route_len(), Traits { has_bcc, ..self.traits() });
        message
    }

    /// The message as an AMQP 0-9-1 client or an operator sees it.
    #[cold]
    pub fn shown(&self) -> Self {
        let ((exchange, key), mut properties) = (self.route(), self.properties());
        let headers = properties.headers().without(|name| name == b"BCC");
        if self.traits().has_bcc {
            properties.set_headers(headers.table());
        }
        properties.remove_envelope();
        let mut message = self.rewritten(exchange, key, &properties);
        let traits = Traits { has_bcc: false, is_amqp10: false, ..self.traits() };
        message.packed = super::pack(self.route_len(), traits);
        message
    }

    fn replace_header(&self, name: &str, value: Option<Value<'_>>) -> Self {
        let ((exchange, key), mut properties) = (self.route(), self.properties());
        let mut headers = properties.headers().without(|found| found == name.as_bytes());
        value.inspect(|value| headers.push(name, *value));
        properties.set_headers(headers.table());
        self.rewritten(exchange, key, &properties)
    }
}
