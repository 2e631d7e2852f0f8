//! The kinds of field in a link's definition. A bad one is refused by its name.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value as Json};

use super::Uri;
use crate::base::Name;
use crate::message::TableBuf;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AckMode {
    #[default]
    OnConfirm,
    OnPublish,
    NoAck,
}

/// One URI, or a list of them that is not empty.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Json")]
pub struct Uris(pub Vec<Uri>);

/// A string that AMQP can carry as a name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Short(pub Name);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Json")]
pub struct Arguments(pub TableBuf);

/// The longest wait before connecting again, given in seconds. Zero means that it never does.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub struct Delay(pub Duration);

/// How many deliveries may wait for their acks. Zero means any number.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub struct Prefetch(pub u16);

/// A field that is `null` counts as absent.
pub fn object(value: Json) -> Result<Map<String, Json>, String> {
    match value {
        Json::Object(fields) => Ok(fields.into_iter().filter(|(_, it)| !it.is_null()).collect()),
        // RabbitMQ writes an empty object so.
        Json::Array(none) if none.is_empty() => Ok(Map::new()),
        _ => Err("expected an object".into()),
    }
}

pub fn read<T: DeserializeOwned>(fields: Map<String, Json>) -> Result<T, String> {
    serde_path_to_error::deserialize(Json::Object(fields)).map_err(|error| error.to_string())
}

impl TryFrom<Json> for Uris {
    type Error = String;

    fn try_from(value: Json) -> Result<Self, String> {
        let texts = match value {
            Json::Array(texts) if !texts.is_empty() => texts,
            one => vec![one],
        };
        let parse = |text: &Json| text.as_str().ok_or("expected a URI or a list of them")?.parse();
        texts.iter().map(parse).collect::<Result<_, String>>().map(Self)
    }
}

impl TryFrom<String> for Short {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let fits = text.len() <= 255 && !text.contains('\0');
        fits.then(|| Self(text.as_str().into()))
            .ok_or("expected at most 255 bytes, none of them zero")
    }
}

impl TryFrom<Json> for Arguments {
    type Error = String;

    fn try_from(value: Json) -> Result<Self, String> {
        TableBuf::from_json(&object(value)?).map(Self).map_err(|refusal| refusal.to_string())
    }
}

impl TryFrom<f64> for Delay {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        let is_sane = seconds == 0.0 || (0.01..=1e9).contains(&seconds);
        is_sane
            .then(|| Self(Duration::from_secs_f64(seconds)))
            .ok_or("expected 0, or at least 0.01 seconds")
    }
}

impl Default for Delay {
    fn default() -> Self {
        Self(Duration::from_secs(5))
    }
}

impl Default for Prefetch {
    fn default() -> Self {
        Self(1000)
    }
}
