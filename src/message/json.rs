//! Field tables from JSON.

use serde_json::{Map, Value as Json};

use super::{Array, TableBuf, Value};
use crate::base::Refusal;

impl TableBuf {
    /// The parser has bounded the depth.
    pub fn from_json(fields: &Map<String, Json>) -> Result<Self, Refusal> {
        let mut table = Self::default();
        for (key, value) in fields {
            if key.len() > 255 || key.contains('\0') {
                let reason = "a key must be at most 255 bytes, none of them zero";
                return Err(Refusal::Invalid(reason.into()));
            }
            with_value(value, &mut |value| table.push(key, value))?;
        }
        Ok(table)
    }
}

fn with_value(json: &Json, take: &mut dyn FnMut(Value<'_>)) -> Result<(), Refusal> {
    match json {
        Json::Null => take(Value::Void),
        Json::Bool(flag) => take(Value::Bool(*flag)),
        Json::Number(number) => {
            let float = Value::Float(number.as_f64().unwrap_or_default());
            take(number.as_i64().map_or(float, Value::Int));
        }
        Json::String(text) => take(Value::Text(text.as_bytes())),
        Json::Array(values) => {
            let mut bytes = Vec::new();
            values
                .iter()
                .try_for_each(|it| with_value(it, &mut |value| value.write(&mut bytes)))?;
            take(Value::Array(Array(&bytes)));
        }
        Json::Object(fields) => take(Value::Table(TableBuf::from_json(fields)?.table())),
    }
    Ok(())
}
