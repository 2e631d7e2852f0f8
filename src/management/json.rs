//! Field tables as JSON, and back.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value as Json};

use super::failure::Fallible;
use super::fields::short;
use crate::message::{Array, Table, TableBuf, Value};

pub fn from_table(table: Table<'_>) -> Json {
    table.iter().map(|(key, value)| (String::from_utf8_lossy(key), from_value(value))).collect()
}

pub fn from_value(value: Value<'_>) -> Json {
    match value {
        Value::Void => Json::Null,
        Value::Bool(flag) => flag.into(),
        Value::Int(int) => int.into(),
        Value::Float(float) => float.into(),
        Value::Decimal([scale, digits @ ..]) => {
            (f64::from(u32::from_be_bytes(digits)) / 10f64.powi(scale.into())).into()
        }
        Value::Timestamp(seconds) => seconds.into(),
        Value::Text(bytes) | Value::Bytes(bytes) => match str::from_utf8(bytes) {
            Ok(text) => text.into(),
            Err(_) => format!("Not UTF-8, base64 is: {}", BASE64_STANDARD.encode(bytes)).into(),
        },
        Value::Array(array) => array.iter().map(from_value).collect(),
        Value::Table(table) => from_table(table),
    }
}

/// The parser has bounded the depth.
pub fn to_table(fields: &Map<String, Json>) -> Fallible<TableBuf> {
    let mut table = TableBuf::default();
    for (key, value) in fields {
        let key = short("a key", key)?;
        with_value(value, &mut |value| table.push(&*key, value))?;
    }
    Ok(table)
}

/// Adds the fields of `more` to an object.
pub fn extend(object: &mut Json, more: Json) {
    if let (Json::Object(object), Json::Object(more)) = (object, more) {
        object.extend(more);
    }
}

fn with_value(json: &Json, take: &mut dyn FnMut(Value<'_>)) -> Fallible<()> {
    match json {
        Json::Null => take(Value::Void),
        Json::Bool(flag) => take(Value::Bool(*flag)),
        Json::Number(number) => {
            take(
                number
                    .as_i64()
                    .map_or(Value::Float(number.as_f64().unwrap_or_default()), Value::Int),
            );
        }
        Json::String(text) => take(Value::Text(text.as_bytes())),
        Json::Array(values) => {
            let mut bytes = Vec::new();
            values
                .iter()
                .try_for_each(|it| with_value(it, &mut |value| value.write(&mut bytes)))?;
            take(Value::Array(Array(&bytes)));
        }
        Json::Object(fields) => take(Value::Table(to_table(fields)?.table())),
    }
    Ok(())
}
