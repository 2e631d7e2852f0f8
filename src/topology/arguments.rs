//! Reads the arguments of a queue, an exchange or a consumer, and refuses them by name.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::base::{Name, Refusal, Subject};
use crate::message::{SELECTOR, Selector, TTL_MAX, Table, Value};

/// An object's arguments, with its name for the refusals.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub of: &'a Subject,
    pub table: Table<'a>,
}

type Read<T> = Result<Option<T>, Refusal>;

impl<'a> Arguments<'a> {
    pub fn read<T>(
        &self,
        key: &'static str,
        expected: &str,
        convert: impl FnOnce(Value<'a>) -> Option<T>,
    ) -> Read<T> {
        let Some(value) = self.table.get(key) else { return Ok(None) };
        let refusal = || self.invalid(key, &format!("expected {expected}, not '{value}'"));
        convert(value).ok_or_else(refusal).map(Some)
    }

    pub fn text(&self, key: &'static str) -> Read<Name> {
        let short =
            |value: Value<'a>| str::from_utf8(value.text()?).ok().filter(|text| text.len() <= 255);
        self.read(key, "a string of at most 255 bytes", |value| short(value).map(Name::from))
    }

    pub fn flag(&self, key: &'static str) -> Result<bool, Refusal> {
        let flag = |value| if let Value::Bool(flag) = value { Some(flag) } else { None };
        Ok(self.read(key, "true or false", flag)?.unwrap_or(false))
    }

    pub fn int(&self, key: &'static str, range: RangeInclusive<i64>) -> Read<i64> {
        let expected = format!("an integer from {} to {}", range.start(), range.end());
        self.read(key, &expected, |value| value.int().filter(|int| range.contains(int)))
    }

    pub fn count(&self, key: &'static str, min: i64) -> Read<u64> {
        Ok(self.int(key, min..=i64::MAX)?.map(i64::cast_unsigned))
    }

    pub fn millis(&self, key: &'static str, min: i64) -> Read<Duration> {
        let millis = self.int(key, min..=TTL_MAX.as_millis() as i64)?;
        Ok(millis.map(|millis| Duration::from_millis(millis.cast_unsigned())))
    }

    pub fn choice<T: Copy>(&self, key: &'static str, of: &[(&str, T)]) -> Read<T> {
        let names: Vec<_> = of.iter().map(|(name, _)| *name).collect();
        self.read(key, &names.join(" or "), |value| {
            let chosen = of.iter().find(|(name, _)| value == Value::Text(name.as_bytes()));
            chosen.map(|(_, choice)| *choice)
        })
    }

    /// With its text.
    pub fn selector(&self) -> Read<(&'a str, Selector)> {
        let text = self.read(SELECTOR, "a string", |value| str::from_utf8(value.text()?).ok())?;
        let parsed = Selector::parse(text.unwrap_or_default());
        Ok(text.zip(parsed.map_err(|bad| self.invalid(SELECTOR, &bad.to_string()))?))
    }

    /// Refuses the first of these arguments that is there.
    pub fn forbid(&self, keys: &[&'static str], reason: &str) -> Result<(), Refusal> {
        let found = keys.iter().find(|key| self.table.get(key).is_some());
        found.map_or(Ok(()), |key| Err(self.invalid(key, reason)))
    }

    pub fn invalid(&self, argument: &'static str, reason: &str) -> Refusal {
        Refusal::InvalidArgument { of: self.of.clone(), argument, reason: reason.into() }
    }

    pub(super) fn same_as(
        &self,
        new: Table<'_>,
        mut keys: impl Iterator<Item = &'static str>,
    ) -> Result<(), Refusal> {
        keys.try_for_each(|key| self.same(key, self.table.get(key), new.get(key)))
    }

    pub(super) fn same_flag(
        &self,
        what: &'static str,
        current: bool,
        new: bool,
    ) -> Result<(), Refusal> {
        self.same(what, Some(Value::Bool(current)), Some(Value::Bool(new)))
    }

    pub(super) fn same(
        &self,
        what: &'static str,
        current: Option<Value>,
        new: Option<Value>,
    ) -> Result<(), Refusal> {
        if current == new {
            return Ok(());
        }
        let show = |value: Option<Value>| value.map_or("none".into(), |value| format!("'{value}'"));
        Err(Refusal::Inequivalent {
            of: self.of.clone(),
            what,
            received: show(new),
            current: show(current),
        })
    }
}

/// An age as streams write it, such as `12h`.
pub fn age(value: Value<'_>) -> Option<Duration> {
    const DAY: u64 = 24 * 3600;
    let (unit, digits) = value.text()?.split_last()?;
    let units =
        [(b'Y', 365 * DAY), (b'M', 30 * DAY), (b'D', DAY), (b'h', 3600), (b'm', 60), (b's', 1)];
    let (_, seconds) = units.into_iter().find(|(letter, _)| letter == unit)?;
    let count = str::from_utf8(digits).ok()?.parse::<u64>().ok().filter(|count| *count > 0)?;
    count.checked_mul(seconds).map(Duration::from_secs)
}
