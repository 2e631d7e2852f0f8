//! The name of a vhost, a user, an exchange or a queue.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Hashes as bytes, so that a map of names is searched straight from a frame.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name(Arc<str>);

impl Name {
    pub fn generate(prefix: &str, random: &mut fastrand::Rng) -> Self {
        let suffix = std::iter::repeat_with(|| random.alphanumeric()).take(22);
        Self(prefix.chars().chain(suffix).collect::<String>().into())
    }

    /// The name of a queue or an exchange, without the line breaks that RabbitMQ strips.
    pub fn declared(given: &str) -> Self {
        Self(given.replace(['\r', '\n'], "").into())
    }
}

impl From<&str> for Name {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl From<&[u8]> for Name {
    fn from(name: &[u8]) -> Self {
        Self(String::from_utf8_lossy(name).into())
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<[u8]> for Name {
    fn borrow(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl Hash for Name {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_bytes().hash(state);
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
