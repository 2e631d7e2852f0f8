//! Message selectors: the subset of SQL-92 that JMS defines.

mod evaluate;
mod lexer;
mod parser;

use std::collections::BTreeSet;

use fancy_regex::Regex;

use super::Message;
use crate::base::IndexSet;

#[derive(Debug)]
pub struct Selector {
    condition: Expression,
    /// Each is looked up once for a message, however often the condition names it.
    properties: IndexSet<Box<[u8]>>,
    headers: IndexSet<Header>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason} at position {position} of the selector")]
pub struct BadSelector {
    /// In characters, from 1.
    pub position: usize,
    pub reason: String,
}

/// The argument of a consumer or a queue that holds a selector.
pub const SELECTOR: &str = "x-selector";
/// An identifier of Leveret's own, for the container that published a message, or 0.
const ORIGIN: &str = "JMS_Origin";
const LEN_MAX: usize = 16 << 10;
const DEPTH_MAX: usize = 32;
/// Each is compiled, which takes far longer than the rest of parsing.
const PATTERNS_MAX: usize = 64;

/// Chains are flat, so only brackets, signs and NOT add depth.
#[derive(Debug)]
enum Expression {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    /// By its place in the selector's list.
    Property(usize),
    Header(usize),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
    Compare(Box<[Self; 2]>, Comparison),
    Between(Box<[Self; 3]>),
    Arithmetic(Box<Self>, Vec<(Operator, Self)>),
    In(Box<Self>, BTreeSet<Box<[u8]>>),
    Like(Box<Self>, Regex),
    IsNull(Box<Self>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Header {
    DeliveryMode,
    Priority,
    MessageId,
    CorrelationId,
    Timestamp,
    Expiration,
    Type,
    UserId,
    GroupId,
    GroupSequence,
    Origin,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
}

impl Selector {
    /// A blank text selects every message, and gives `None`.
    pub fn parse(text: &str) -> Result<Option<Self>, BadSelector> {
        let parsed = match text.len() {
            _ if text.trim().is_empty() => return Ok(None),
            ..=LEN_MAX => parser::parse(text),
            _ => Err((LEN_MAX, format!("more than {LEN_MAX} bytes"))),
        };
        parsed.map(Some).map_err(|(offset, reason)| {
            let position = 1 + text.char_indices().take_while(|(at, _)| *at < offset).count();
            BadSelector { position, reason }
        })
    }

    /// The text of a selector that also leaves out what one container published.
    pub fn excluding(origin: i64, text: &str) -> String {
        match text.trim() {
            "" => format!("{ORIGIN} <> {origin}"),
            text => format!("({text}) AND {ORIGIN} <> {origin}"),
        }
    }

    pub fn matches(&self, message: &Message) -> bool {
        self.truth(&message.properties()) == Some(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Parts, Properties, TableBuf, Traits, Value};

    fn message() -> Message {
        let headers = TableBuf::from_iter([
            ("colour", Value::Text(b"blue")),
            ("phrase", Value::Text("it's 100% \u{e9}t\u{e9}\n".as_bytes())),
            ("weight", Value::Int(2500)),
            ("price", Value::Float(9.5)),
            ("urgent", Value::Bool(true)),
            ("x-tenant", Value::Text(b"acme")),
        ]);
        let named = TableBuf::from_iter([
            ("headers", Value::Table(headers.table())),
            ("delivery_mode", Value::Int(2)),
            ("timestamp", Value::Int(7)),
            ("type", Value::Text(b"car")),
        ]);
        let properties = Properties::encode_named(named.table()).unwrap();
        let traits = Traits::default();
        Message::copied(Parts { traits, route: b"\0\0", properties: &properties, body: b"" })
    }

    fn truth(text: &str) -> Option<bool> {
        Selector::parse(text).unwrap().unwrap().truth(&message().properties())
    }

    #[test]
    fn these_are_true() {
        for text in [
            "JMSType = 'car' AND colour = 'blue' and weight > 2499",
            "JMSDeliveryMode = 'PERSISTENT' AND JMSPriority = 4 AND JMSTimestamp = 7000",
            "urgent AND urgent = TRUE AND NOT (urgent <> true)",
            "weight BETWEEN 2500 AND 2500.5 AND price NOT BETWEEN 1 AND 9",
            "1 + 2 * 3 = 7 AND (1 + 2) * 3 = 9 AND 8 - 2 - 1 = 5 AND 7 / 2 = 3 AND 7 / 2.0 = 3.5",
            "-weight = -2.5E3 AND +price = 95e-1 AND .5 = 0.5f AND 7. = 7L AND 0x1F = 037",
            "-9223372036854775808 < 0",
            "colour IN ('red', 'blue') AND colour NOT IN ('green')",
            "colour LIKE 'b_u%' AND colour NOT LIKE 'b.ue' AND colour LIKE '%'",
            r"phrase LIKE 'it''s 100\% _t__' ESCAPE '\'",
            "missing IS NULL AND colour IS NOT NULL AND Colour IS NULL",
            "missing = 1 OR urgent",
            "NOT (missing = 1 AND FALSE)",
            "NOT (colour = 1) AND NOT (weight = '2500')",
            "\"x-tenant\" = 'acme'",
        ] {
            assert_eq!(truth(text), Some(true), "{text}");
        }
    }

    #[test]
    fn these_are_unknown_and_so_are_their_opposites() {
        for text in [
            "missing",
            "missing = 1",
            "missing + 1 > 0",
            "missing = 1 AND urgent",
            "missing = 1 OR FALSE",
            "missing IN ('a')",
            "missing LIKE '%'",
            "missing BETWEEN 1 AND 2",
            "weight / 0 = 1",
        ] {
            assert_eq!([truth(text), truth(&format!("NOT ({text})"))], [None; 2], "{text}");
        }
    }

    #[test]
    fn a_bad_selector_is_refused_with_its_position() {
        let deep = format!("{}a{}", "(".repeat(5000), ")".repeat(5000));
        for (text, position, reason) in [
            ("colour = ", 10, "expected a value"),
            ("\u{e9}t\u{e9} = 'blue", 7, "a quote that is never closed"),
            ("a == 1", 4, "expected a value"),
            ("a != 1", 3, "unexpected '!'"),
            ("a = 1 b", 7, "expected AND, OR or the end"),
            ("a AND 5", 7, "expected a condition"),
            ("a + 1", 1, "expected a condition"),
            ("a > 'b'", 5, "expected a number"),
            ("a IN (1)", 7, "expected a string"),
            ("a LIKE 'b' ESCAPE 'cd'", 19, "expected one character"),
            ("a = NULL", 5, "expected a value"),
            ("a = 9223372036854775808", 5, "a malformed or oversized number"),
            ("JMSRedelivered", 1, "JMSRedelivered cannot be selected on"),
            (&deep, DEPTH_MAX + 1, "more than 32 levels of nesting"),
            (&"a".repeat(LEN_MAX + 1), LEN_MAX + 1, "more than 16384 bytes"),
        ] {
            let expected = BadSelector { position, reason: reason.into() };
            assert_eq!(Selector::parse(text).unwrap_err(), expected, "{text}");
        }
    }

    #[test]
    fn a_long_chain_is_not_deep() {
        assert_eq!(truth(&format!("{}0 = 3000", "1 + ".repeat(3000))), Some(true));
        assert_eq!(truth(&format!("{}urgent", "a OR ".repeat(3000))), Some(true));
    }
}
