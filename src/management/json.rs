//! Field tables as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value as Json;

use crate::message::{Table, Value};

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

/// Adds the fields of `more` to an object.
pub fn extend(object: &mut Json, more: Json) {
    if let (Json::Object(object), Json::Object(more)) = (object, more) {
        object.extend(more);
    }
}

/// Adds numbers to numbers and lists to lists, field by field.
pub fn add(sum: &mut Json, more: Json) {
    match (sum, more) {
        (Json::Object(sum), Json::Object(more)) => {
            for (key, more) in more {
                add(sum.entry(key).or_insert(Json::Null), more);
            }
        }
        (Json::Array(sum), Json::Array(more)) => sum.extend(more),
        (sum, more) => match (sum.as_u64().zip(more.as_u64()), sum.as_f64().zip(more.as_f64())) {
            (Some((a, b)), _) => *sum = (a + b).into(),
            (_, Some((a, b))) => *sum = (a + b).into(),
            _ => {}
        },
    }
}
