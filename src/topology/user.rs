//! Users, and their passwords in RabbitMQ's format: a salt, then the hash of salt and password.

use std::fmt;

use md5::Md5;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

use crate::base::Tally;

/// Its password is well known, so it logs in only from this machine.
pub const GUEST: &str = "guest";
/// Whom a link acts as in its own broker, unless it names a user. Nobody can log in as this.
pub const BROKER: &str = "(broker)";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    pub password: Password,
    pub tags: Vec<String>,
    #[serde(skip)]
    pub connections: Tally,
    #[serde(skip)]
    pub channels: Tally,
}

/// An empty hash admits nobody.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Password {
    pub hashing: Hashing,
    pub hash: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Hashing {
    #[default]
    #[serde(rename = "rabbit_password_hashing_sha256")]
    Sha256,
    #[serde(rename = "rabbit_password_hashing_sha512")]
    Sha512,
    #[serde(rename = "rabbit_password_hashing_md5")]
    Md5,
}

const SALT_LEN: usize = 4;

impl User {
    pub fn new(password: Password, tags: Vec<String>) -> Self {
        Self { password, tags, connections: Tally::default(), channels: Tally::default() }
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.iter().any(|own| own == tag)
    }
}

impl Password {
    pub fn new(password: &[u8], salt: u32) -> Self {
        let (hashing, salt) = (Hashing::default(), salt.to_be_bytes());
        Self { hashing, hash: [&salt[..], &hashing.digest(&salt, password)].concat() }
    }

    pub fn is_well_formed(&self) -> bool {
        self.hash.is_empty() || self.hash.len() == SALT_LEN + self.hashing.digest(&[], &[]).len()
    }

    pub fn admits(&self, password: &[u8]) -> bool {
        let Some((salt, digest)) = self.hash.split_at_checked(SALT_LEN) else { return false };
        !password.is_empty() && self.hashing.digest(salt, password).ct_eq(digest).into()
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password")
    }
}

impl Hashing {
    fn digest(self, salt: &[u8], password: &[u8]) -> Vec<u8> {
        let salted = [salt, password].concat();
        match self {
            Self::Sha256 => Sha256::digest(salted).to_vec(),
            Self::Sha512 => Sha512::digest(salted).to_vec(),
            Self::Md5 => Md5::digest(salted).to_vec(),
        }
    }
}
