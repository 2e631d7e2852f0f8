//! Reads a JSON object, in a request or a definitions file, and refuses its fields by name.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::failure::{Failure, Fallible};
use crate::base::Name;
use crate::message::TableBuf;
use crate::topology::Pattern;

/// A field that is `null` counts as absent. Tools send flags and numbers as strings too.
#[derive(Clone, Debug, Default)]
pub struct Fields(pub Map<String, Value>);

const NAME_LEN_MAX: usize = 255;

impl Fields {
    /// An empty body has no fields.
    pub fn parse(bytes: &[u8]) -> Fallible<Self> {
        match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes) {
            [] => Ok(Self::default()),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
                Err(Failure::bad("it is UTF-16; save it as UTF-8"))
            }
            bytes => {
                let not_json = |error| Failure::bad(format!("not JSON: {error}"));
                Self::of(serde_json::from_slice(bytes).map_err(not_json)?)
            }
        }
    }

    /// RabbitMQ writes an empty object as `[]` in places.
    pub fn of(value: Value) -> Fallible<Self> {
        match value {
            Value::Object(fields) => Ok(Self(fields)),
            Value::Array(none) if none.is_empty() => Ok(Self::default()),
            _ => Err(Failure::bad("expected a JSON object")),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Value> {
        self.0.get(key).filter(|value| !value.is_null())
    }

    pub fn read<'a, T>(
        &'a self,
        key: &str,
        expected: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Fallible<Option<T>> {
        let refusal = || Failure::bad(format!("{key} must be {expected}"));
        self.get(key).map(|value| convert(value).ok_or_else(refusal)).transpose()
    }

    pub fn text(&self, key: &str) -> Fallible<Option<&str>> {
        self.read(key, "a string", Value::as_str)
    }

    pub fn required(&self, key: &str) -> Fallible<&str> {
        self.text(key)?.ok_or_else(|| missing(key))
    }

    pub fn name(&self, key: &str) -> Fallible<Name> {
        short(key, self.required(key)?)
    }

    pub fn pattern(&self, key: &str) -> Fallible<Pattern> {
        Pattern::new(self.required(key)?).map_err(|refusal| Failure::from(refusal).at(key))
    }

    pub fn flag(&self, key: &str) -> Fallible<Option<bool>> {
        self.read(key, "true or false", |it| it.as_bool().or_else(|| it.as_str()?.parse().ok()))
    }

    pub fn int(&self, key: &str) -> Fallible<Option<i64>> {
        self.read(key, "a whole number", |it| it.as_i64().or_else(|| it.as_str()?.parse().ok()))
    }

    /// A field that holds the name of one of an enum's variants.
    pub fn choice<T: DeserializeOwned>(&self, key: &str) -> Fallible<Option<T>> {
        let chosen = self.get(key).filter(|value| *value != "").map(T::deserialize).transpose();
        chosen.map_err(|error| Failure::bad(error).at(key))
    }

    /// A list of strings, or one string with commas.
    pub fn tags(&self, key: &str) -> Fallible<Option<Vec<String>>> {
        let tags: Option<Vec<_>> = self.read(key, "a list of strings", |value| match value {
            Value::Array(tags) => tags.iter().map(Value::as_str).collect(),
            _ => Some(value.as_str()?.split(',').collect()),
        })?;
        let tidy = |tags: Vec<&str>| {
            tags.into_iter().map(str::trim).filter(|tag| !tag.is_empty()).map(Into::into).collect()
        };
        Ok(tags.map(tidy))
    }

    pub fn object(&self, key: &str) -> Fallible<Self> {
        let object = self.get(key).cloned().map(Self::of).transpose();
        Ok(object.map_err(|failure| failure.at(key))?.unwrap_or_default())
    }

    pub fn table(&self, key: &str, depth_max: usize) -> Fallible<TableBuf> {
        let blame = |refusal| Failure::from(refusal).at(key);
        let table = TableBuf::from_json(&self.object(key)?.0).map_err(blame)?;
        table.table().check(depth_max).map_err(blame)?;
        Ok(table)
    }
}

pub fn missing(key: &str) -> Failure {
    Failure::bad(format!("{key} is missing"))
}

/// A name that AMQP can carry.
pub fn short(what: &str, name: &str) -> Fallible<Name> {
    match name.len() <= NAME_LEN_MAX && !name.contains('\0') {
        true => Ok(name.into()),
        false => Err(Failure::bad(format!("{what} must be at most 255 bytes, none of them zero"))),
    }
}
