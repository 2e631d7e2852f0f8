//! The methods that a link sends. They are written by hand, because amq-protocol refuses some of the
//! keys and tables that a binding may have.

use bytes::BufMut;

use crate::amqp091::frame::MethodId;
use crate::message::Table;

/// Messages and acks travel on this channel.
pub const MAIN: u16 = 1;
pub const NOT_FOUND: u16 = 404;
pub const PRECONDITION_FAILED: u16 = 406;
pub const EXCHANGE_DECLARE: MethodId = (40, 10);

#[derive(Clone, Debug)]
pub struct Request {
    pub(super) channel: u16,
    pub(super) payload: Vec<u8>,
    pub(super) is_answered: bool,
    pub(super) fallback: Option<Fallback>,
}

/// What to do, on a fresh channel, if a request is refused with this code.
pub(super) type Fallback = (u16, Vec<Request>);

/// How a queue or an exchange is declared.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shape<'a> {
    pub durable: bool,
    pub auto_delete: bool,
    /// Exclusive for a queue, and internal for an exchange.
    pub is_private: bool,
    pub arguments: Table<'a>,
}

impl Request {
    pub fn open_channel(channel: u16) -> Self {
        Self::new((20, 10)).short("").on(channel)
    }

    pub fn find_exchange(name: &str) -> Self {
        Self::about(EXCHANGE_DECLARE, name).short("").bits([true]).table(Table::default())
    }

    pub fn declare_exchange(name: &str, kind: &str, shape: Shape<'_>) -> Self {
        let bits = [false, shape.durable, shape.auto_delete, shape.is_private];
        Self::about(EXCHANGE_DECLARE, name).short(kind).bits(bits).table(shape.arguments)
    }

    pub fn delete_exchange(name: &str) -> Self {
        Self::about((40, 20), name).bits([])
    }

    /// Binds, or else unbinds.
    pub fn bind_exchange(
        binds: bool,
        (destination, source, key): (&str, &str, &str),
        arguments: Table<'_>,
        nowait: bool,
    ) -> Self {
        let request = Self::about((40, if binds { 30 } else { 40 }), destination);
        Self {
            is_answered: !nowait,
            ..request.short(source).short(key).bits([nowait]).table(arguments)
        }
    }

    pub fn find_queue(name: &str) -> Self {
        Self::about((50, 10), name).bits([true]).table(Table::default())
    }

    pub fn declare_queue(name: &str, shape: Shape<'_>) -> Self {
        let bits = [false, shape.durable, shape.is_private, shape.auto_delete];
        Self::about((50, 10), name).bits(bits).table(shape.arguments)
    }

    pub fn bind_queue(queue: &str, exchange: &str, key: &str, arguments: Table<'_>) -> Self {
        Self::about((50, 20), queue).short(exchange).short(key).bits([]).table(arguments)
    }

    pub fn delete_queue(name: &str) -> Self {
        Self::about((50, 40), name).bits([])
    }

    pub fn prefetch(count: u16) -> Self {
        Self::new((60, 10)).u32(0).u16(count).bits([])
    }

    pub fn consume(queue: &str, tag: &str, no_ack: bool, arguments: Table<'_>) -> Self {
        Self::about((60, 20), queue).short(tag).bits([false, no_ack]).table(arguments)
    }

    pub fn cancel(tag: &str) -> Self {
        Self::new((60, 30)).short(tag).bits([])
    }

    pub fn select_confirms() -> Self {
        Self::new((85, 10)).bits([])
    }

    pub fn on(self, channel: u16) -> Self {
        Self { channel, ..self }
    }

    /// A refusal closes the channel, so this is only for a channel that holds nothing yet.
    pub fn if_refused(self, code: u16, instead: impl Into<Vec<Self>>) -> Self {
        Self { fallback: Some((code, instead.into())), ..self }
    }

    pub fn if_missing(self, instead: impl Into<Vec<Self>>) -> Self {
        self.if_refused(NOT_FOUND, instead)
    }

    pub(super) fn new((class, method): MethodId) -> Self {
        let request =
            Self { channel: MAIN, payload: Vec::new(), is_answered: true, fallback: None };
        request.u16(class).u16(method)
    }

    pub(super) fn u16(mut self, number: u16) -> Self {
        self.payload.put_u16(number);
        self
    }

    pub(super) fn u32(mut self, number: u32) -> Self {
        self.payload.put_u32(number);
        self
    }

    pub(super) fn short(mut self, text: &str) -> Self {
        let text = &text[..text.floor_char_boundary(255)];
        self.payload.put_u8(text.len() as u8);
        self.payload.put_slice(text.as_bytes());
        self
    }

    pub(super) fn long(mut self, bytes: &[u8]) -> Self {
        self.payload.put_u32(bytes.len() as u32);
        self.payload.put_slice(bytes);
        self
    }

    pub(super) fn table(self, table: Table<'_>) -> Self {
        self.long(table.0)
    }

    /// The first is the lowest, and those left out are off.
    pub(super) fn bits<const N: usize>(mut self, bits: [bool; N]) -> Self {
        self.payload.put_u8(bits.into_iter().rev().fold(0, |byte, bit| byte << 1 | u8::from(bit)));
        self
    }

    /// A method that begins with a reserved field and a name.
    fn about(method: MethodId, name: &str) -> Self {
        Self::new(method).u16(0).short(name)
    }
}
