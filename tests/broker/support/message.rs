//! Messages on their way to the broker and back from it.

use std::ops::Deref;

use super::{BasicProperties, FieldTable, basic, wire};

pub fn to(exchange: &str, key: &str, body: impl AsRef<[u8]>) -> Message {
    let [exchange, routing_key] = [exchange, key].map(Into::into);
    Message {
        method: basic::Publish { exchange, routing_key, mandatory: false, immediate: false },
        properties: BasicProperties::default(),
        body: body.as_ref().to_vec(),
    }
}

pub fn to_queue(queue: &str, body: impl AsRef<[u8]>) -> Message {
    to("", queue, body)
}

#[derive(Clone)]
pub struct Message {
    pub method: basic::Publish,
    properties: BasicProperties,
    body: Vec<u8>,
}

impl Message {
    pub fn mandatory(mut self) -> Self {
        self.method.mandatory = true;
        self
    }

    pub fn immediate(mut self) -> Self {
        self.method.immediate = true;
        self
    }

    pub fn persistent(self) -> Self {
        self.with(|properties| properties.with_delivery_mode(2))
    }

    pub fn headers(self, headers: FieldTable) -> Self {
        self.with(|properties| properties.with_headers(headers))
    }

    pub fn with(self, change: impl FnOnce(BasicProperties) -> BasicProperties) -> Self {
        Self { properties: change(self.properties), ..self }
    }

    /// The method, header and body frames.
    pub fn frames(&self, channel: u16, frame_max: usize) -> Vec<Vec<u8>> {
        let method = wire::method(channel, self.method.clone());
        let header = wire::header(channel, self.body.len(), &wire::properties(&self.properties));
        let parts = self.body.chunks(frame_max - wire::OVERHEAD);
        let body = parts.map(|part| wire::frame(wire::BODY, channel, part));
        [method, header].into_iter().chain(body).collect()
    }
}

/// A message as it arrived. It dereferences to the method that carried it.
pub struct Content<M> {
    pub method: M,
    pub raw_properties: Vec<u8>,
    pub body: Vec<u8>,
}

impl<M> Content<M> {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn properties(&self) -> BasicProperties {
        basic::parse_properties(&self.raw_properties[..]).unwrap().1
    }
}

impl<M> Deref for Content<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.method
    }
}

/// A body of `size` bytes, at least 16, in which every byte depends on `number`.
pub fn numbered_body(number: u64, size: usize) -> Vec<u8> {
    let unit = [&number.to_be_bytes()[..], &(size as u64).to_be_bytes(), b"."].concat();
    let mut body = unit.repeat(size.div_ceil(unit.len()));
    body.truncate(size);
    body
}

/// The number in a `numbered_body`, which must be intact.
#[track_caller]
pub fn number_of(body: &[u8]) -> u64 {
    let number = u64::from_be_bytes(*body.first_chunk().expect("the body has a number"));
    assert!(body == numbered_body(number, body.len()), "message {number} is damaged");
    number
}
