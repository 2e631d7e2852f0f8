//! The exchanges that send each key to one destination: `x-consistent-hash` and `x-modulus-hash`.
//!
//! Both go by the destinations' names, so a key keeps its queue across restarts.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::message::{Message, Table, Value};

#[derive(Debug)]
pub struct Hashed<D> {
    source: Option<Source>,
    /// Sorted by `identity`.
    members: Vec<Member<D>>,
}

/// What a consistent-hash exchange hashes.
#[derive(Debug)]
pub enum Source {
    Key,
    Header(Box<[u8]>),
    MessageId,
    CorrelationId,
    Timestamp,
}

#[derive(Debug)]
struct Member<D> {
    identity: u64,
    weight: f64,
    bindings: u32,
    destination: D,
}

impl Source {
    /// Names the argument that is wrong, and says why.
    pub fn parse(arguments: Table<'_>) -> Result<Self, (&'static str, &'static str)> {
        match (arguments.get("hash-header"), arguments.get("hash-property")) {
            (None, None) => Ok(Self::Key),
            (Some(Value::Text(name)), None) => Ok(Self::Header(name.into())),
            (Some(_), None) => Err(("hash-header", "expected a string")),
            (Some(_), Some(_)) => Err(("hash-header", "cannot be given with hash-property")),
            (None, Some(Value::Text(b"message_id"))) => Ok(Self::MessageId),
            (None, Some(Value::Text(b"correlation_id"))) => Ok(Self::CorrelationId),
            (None, Some(Value::Text(b"timestamp"))) => Ok(Self::Timestamp),
            (None, Some(_)) => {
                Err(("hash-property", "expected message_id, correlation_id or timestamp"))
            }
        }
    }

    fn hash(&self, key: &[u8], message: &Message) -> u64 {
        let value = match self {
            Self::Key => Some(key),
            Self::Header(name) => {
                let value = message.properties().headers().get(name);
                return value.map_or(0, |value| value.fingerprint() as u64);
            }
            Self::MessageId => message.properties().message_id(),
            Self::CorrelationId => message.properties().correlation_id(),
            Self::Timestamp => message.properties().timestamp(),
        };
        xxh3_64(value.unwrap_or_default())
    }
}

pub fn weight(key: &[u8]) -> Option<u32> {
    str::from_utf8(key).ok()?.parse().ok().filter(|weight| *weight > 0)
}

impl<D: PartialEq> Hashed<D> {
    /// Without a source, it is a modulus exchange.
    pub fn new(source: Option<Source>) -> Self {
        Self { source, members: Vec::new() }
    }

    pub fn bind(&mut self, key: &[u8], name: &str, destination: D) {
        let (identity, weight) = (xxh3_64(name.as_bytes()), weight(key).unwrap_or(1).into());
        let at = self.members.partition_point(|member| member.identity < identity);
        let mut namesakes = self.members[at..].iter_mut().take_while(|it| it.identity == identity);
        match namesakes.find(|member| member.destination == destination) {
            Some(member) => member.bindings += 1,
            None => self.members.insert(at, Member { identity, weight, bindings: 1, destination }),
        }
    }

    pub fn unbind(&mut self, destination: &D) {
        self.members.retain_mut(|member| {
            member.bindings -= u32::from(member.destination == *destination);
            member.bindings > 0
        });
    }

    pub fn route(&self, key: &[u8], message: &Message) -> Option<&D> {
        let Some(source) = &self.source else {
            let index = xxh3_64(key).checked_rem(self.members.len() as u64)?;
            return Some(&self.members[index as usize].destination);
        };
        // Weighted rendezvous hashing: each member draws a lot for the key, and the best one wins.
        let hash = source.hash(key, message).to_le_bytes();
        let lots = self.members.iter().map(|member| {
            let uniform = xxh3_64_with_seed(&hash, member.identity) as f64 / u64::MAX as f64;
            (uniform.ln() / member.weight, &member.destination)
        });
        lots.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, destination)| destination)
    }
}
