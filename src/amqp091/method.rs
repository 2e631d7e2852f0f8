//! Control methods, which amq-protocol reads and writes, and the reply that each refusal gets.

use amq_protocol::frame::{AMQPFrame, WriteContext, gen_frame};
use amq_protocol::protocol::{
    AMQPClass, access, basic, channel, confirm, connection, exchange, parse_class, queue, tx,
};
use amq_protocol::types::generation::gen_field_table;
use amq_protocol::types::{FieldTable, ShortString};

use super::frame::Frame;
use crate::base::Refusal;
use crate::message::TableBuf;

/// A method of any class.
#[derive(Debug)]
pub struct Method(AMQPClass);

macro_rules! method_of_class {
    ($($class:ident => $variant:ident),*) => {$(
        impl From<$class::AMQPMethod> for Method {
            fn from(method: $class::AMQPMethod) -> Self {
                Self(AMQPClass::$variant(method))
            }
        }
    )*};
}

method_of_class!(
    access => Access, basic => Basic, channel => Channel, confirm => Confirm,
    connection => Connection, exchange => Exchange, queue => Queue, tx => Tx
);

/// What a refusal closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Channel,
    Connection,
}

pub fn decode(frame: Frame<'_>) -> Result<AMQPClass, Refusal> {
    let malformed = |_| Refusal::MalformedFrame("unknown method or malformed arguments");
    let (_, method) = parse_class(frame.payload).map_err(malformed)?;
    // These come back in replies, and a short string with a zero byte cannot be encoded.
    let echoed = match &method {
        AMQPClass::Queue(queue::AMQPMethod::Declare(declare)) => &declare.queue,
        AMQPClass::Basic(basic::AMQPMethod::Consume(consume)) => &consume.consumer_tag,
        AMQPClass::Basic(basic::AMQPMethod::Cancel(cancel)) => &cancel.consumer_tag,
        _ => return Ok(method),
    };
    match echoed.as_str().contains('\0') {
        true => Err(Refusal::MalformedFrame("zero byte in a queue name or a consumer tag")),
        false => Ok(method),
    }
}

pub fn encode(channel: u16, method: impl Into<Method>) -> Vec<u8> {
    let frame = AMQPFrame::Method(channel, method.into().0);
    gen_frame(&frame)(WriteContext::from(Vec::new())).expect("our own methods encode").write
}

/// Encodes a method's arguments with their keys sorted, so that equal tables have equal bytes.
pub fn table(fields: &FieldTable, depth_max: usize) -> Result<TableBuf, Refusal> {
    let written = gen_field_table(fields)(WriteContext::from(Vec::new()));
    let mut bytes = written.map_err(|_| Refusal::MalformedFrame("malformed field table"))?.write;
    let table = TableBuf(bytes.split_off(4));
    table.table().check(depth_max)?;
    Ok(table)
}

pub fn short(text: &str) -> ShortString {
    ShortString::truncated(text.replace('\0', "\\0"))
}

/// What the refusal closes, with its reply code and text.
pub fn reply(refusal: &Refusal) -> (Scope, u16, ShortString) {
    use Refusal::*;
    use Scope::{Channel, Connection};
    let (scope, code, token) = match refusal {
        Shutdown | Forced(_) => (Connection, 320, "CONNECTION_FORCED"),
        LoginRefused(_) => (Connection, 403, "ACCESS_REFUSED"),
        MalformedFrame(_) | FrameTooLarge { .. } => (Connection, 501, "FRAME_ERROR"),
        TableTooDeep(_) => (Connection, 502, "SYNTAX_ERROR"),
        InvalidCommand(_) => (Connection, 503, "COMMAND_INVALID"),
        WrongChannel(_) => (Connection, 504, "CHANNEL_ERROR"),
        UnexpectedFrame(_) => (Connection, 505, "UNEXPECTED_FRAME"),
        UnknownVhost(_)
        | VhostRefused { .. }
        | LimitReached { .. }
        | BadTuning { .. }
        | DuplicateTag(_) => (Connection, 530, "NOT_ALLOWED"),
        NotImplemented(_) => (Connection, 540, "NOT_IMPLEMENTED"),
        ReservedName(..)
        | DefaultExchange
        | InternalExchange(_)
        | ExclusiveUse(_)
        | Forbidden { .. }
        | TopicForbidden { .. } => (Channel, 403, "ACCESS_REFUSED"),
        NoQuorum => (Connection, 541, "INTERNAL_ERROR"),
        NotFound(..) | Unavailable(_) | NoQueueDeclared | UnknownUser(_) => {
            (Channel, 404, "NOT_FOUND")
        }
        Locked(_) => (Channel, 405, "RESOURCE_LOCKED"),
        Inequivalent { .. }
        | InvalidArgument { .. }
        | UnknownExchangeType(_)
        | InUse(..)
        | NotEmpty(_)
        | QueueFull(_)
        | InDoubt(_)
        | UnknownTag(_)
        | MessageTooLarge { .. }
        | TransactionTooLarge(_)
        | WrongUser { .. }
        | InvalidExpiration(_)
        | TooManyQueues { .. }
        | Protected(_)
        | Invalid(_)
        | InBatch(..)
        | Precondition(_) => (Channel, 406, "PRECONDITION_FAILED"),
    };
    (scope, code, short(&format!("{token} - {refusal}")))
}
