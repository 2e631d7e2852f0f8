//! Evaluates a selector in three-valued logic. `None` is unknown, or null.

use std::cmp::Ordering;

use smallvec::{SmallVec, smallvec};

use super::{Comparison, Expression, Header, Operator, Selector};
use crate::message::amqp10::field;
use crate::message::properties::Property;
use crate::message::{Properties, Value};

/// What one message has for a selector's names.
struct Values<'a> {
    properties: &'a [Option<Value<'a>>],
    headers: &'a [Option<Value<'a>>],
}

impl Selector {
    pub(super) fn truth(&self, of: &Properties<'_>) -> Option<bool> {
        let mut properties: SmallVec<[Option<Value<'_>>; 4]> =
            smallvec![None; self.properties.len()];
        for (name, value) in of.headers().iter() {
            let value = match value {
                Value::Void => continue,
                Value::Timestamp(seconds) => millis(seconds),
                value => value,
            };
            self.properties
                .get_index_of(name)
                .inspect(|at| _ = properties[*at].get_or_insert(value));
        }
        let headers: SmallVec<[_; 2]> =
            self.headers.iter().map(|header| header.value(of)).collect();
        self.condition.truth(&Values { properties: &properties, headers: &headers })
    }
}

impl Expression {
    fn truth(&self, of: &Values<'_>) -> Option<bool> {
        match self {
            Self::Not(inner) => inner.truth(of).map(|truth| !truth),
            Self::All(parts) => decide(parts.iter().map(|part| part.truth(of)), false),
            Self::Any(parts) => decide(parts.iter().map(|part| part.truth(of)), true),
            Self::Compare(sides, comparison) => {
                Some(comparison.holds(sides[0].value(of)?, sides[1].value(of)?))
            }
            Self::Between(parts) => {
                let [value, low, high] = parts.each_ref().map(|part| part.value(of));
                let in_order = |a, b| Some(Comparison::AtMost.holds(a?, b?));
                decide([in_order(low, value), in_order(value, high)].into_iter(), false)
            }
            Self::In(left, texts) => {
                Some(left.value(of)?.text().is_some_and(|it| texts.contains(it)))
            }
            Self::Like(left, pattern) => {
                let text = left.value(of)?.text().and_then(|text| str::from_utf8(text).ok());
                Some(text.is_some_and(|text| pattern.is_match(text).unwrap_or(false)))
            }
            Self::IsNull(inner) => Some(inner.value(of).is_none()),
            _ => self.value(of).map(|value| value == Value::Bool(true)),
        }
    }

    fn value<'a>(&'a self, of: &Values<'a>) -> Option<Value<'a>> {
        match self {
            Self::Bool(flag) => Some(Value::Bool(*flag)),
            Self::Int(int) => Some(Value::Int(*int)),
            Self::Float(float) => Some(Value::Float(*float)),
            Self::Text(text) => Some(Value::Text(text.as_bytes())),
            Self::Property(index) => of.properties[*index],
            Self::Header(index) => of.headers[*index],
            Self::Arithmetic(first, rest) => rest
                .iter()
                .try_fold(first.value(of)?, |left, (it, right)| it.apply(left, right.value(of)?)),
            _ => self.truth(of).map(Value::Bool),
        }
    }
}

impl Header {
    /// As a JMS consumer sees it, whichever protocol the message came in.
    fn value<'a>(self, of: &Properties<'a>) -> Option<Value<'a>> {
        let text = |property| of.get(property).map(Value::Text);
        let own = |index| of.envelope().map(|envelope| envelope.property(index));
        let own_int = |index| own(index)?.int().map(Value::Int);
        match self {
            Self::DeliveryMode if of.traits().persistent => Some(Value::Text(b"PERSISTENT")),
            Self::DeliveryMode => Some(Value::Text(b"NON_PERSISTENT")),
            Self::Priority => {
                Some(Value::Int(of.get(Property::Priority).map_or(4, |it| it[0].into())))
            }
            Self::MessageId => text(Property::MessageId),
            Self::CorrelationId => text(Property::CorrelationId),
            Self::UserId => text(Property::UserId),
            Self::Timestamp => own_int(field::CREATION_TIME).or_else(|| {
                let seconds = of.timestamp().and_then(|time| time.try_into().ok());
                Some(millis(seconds.map_or(0, u64::from_be_bytes)))
            }),
            Self::Expiration => own_int(field::EXPIRY_TIME).or(Some(Value::Int(0))),
            Self::Type => {
                own(field::SUBJECT).map_or(text(Property::Type), |it| it.text().map(Value::Text))
            }
            Self::GroupId => of.group(),
            Self::GroupSequence => {
                own_int(field::GROUP_SEQUENCE).or_else(|| of.headers().get("JMSXGroupSeq"))
            }
            Self::Origin => Some(Value::Int(of.envelope().map_or(0, |envelope| envelope.origin))),
        }
    }
}

impl Comparison {
    /// Values of unlike types are neither equal nor unequal.
    fn holds(self, left: Value<'_>, right: Value<'_>) -> bool {
        let order = match (left, right) {
            (Value::Text(_), Value::Text(_)) | (Value::Bool(_), Value::Bool(_)) => {
                return self == if left == right { Self::Equal } else { Self::Unequal };
            }
            (Value::Int(left), Value::Int(right)) => Some(left.cmp(&right)),
            _ => float(left).zip(float(right)).and_then(|(left, right)| left.partial_cmp(&right)),
        };
        order.is_some_and(match self {
            Self::Equal => Ordering::is_eq,
            Self::Unequal => Ordering::is_ne,
            Self::Less => Ordering::is_lt,
            Self::AtMost => Ordering::is_le,
            Self::Greater => Ordering::is_gt,
            Self::AtLeast => Ordering::is_ge,
        })
    }
}

impl Operator {
    /// As Java does it, except that an integer divided by zero is null.
    fn apply(self, left: Value<'_>, right: Value<'_>) -> Option<Value<'static>> {
        if let (Value::Int(left), Value::Int(right)) = (left, right) {
            return Some(Value::Int(match self {
                Self::Add => left.wrapping_add(right),
                Self::Subtract => left.wrapping_sub(right),
                Self::Multiply => left.wrapping_mul(right),
                Self::Divide => (right != 0).then(|| left.wrapping_div(right))?,
            }));
        }
        let (left, right) = (float(left)?, float(right)?);
        Some(Value::Float(match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
        }))
    }
}

/// One part with the decisive truth settles it, whatever is unknown of the others.
fn decide(parts: impl Iterator<Item = Option<bool>>, decisive: bool) -> Option<bool> {
    let mut truth = Some(!decisive);
    for part in parts {
        if part == Some(decisive) {
            return part;
        }
        truth = truth.and(part);
    }
    truth
}

fn float(value: Value<'_>) -> Option<f64> {
    match value {
        Value::Int(int) => Some(int as f64),
        Value::Float(float) => Some(float),
        _ => None,
    }
}

fn millis(seconds: u64) -> Value<'static> {
    Value::Int(seconds.cast_signed().saturating_mul(1000))
}
