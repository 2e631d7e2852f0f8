//! One matcher for each exchange type. A matcher maps keys and headers to destinations of any type.

mod hash;
mod headers;
mod hops;
mod topic;

use std::hash::Hash;

use serde::{Deserialize, Serialize};

use crate::base::{HashMap, IndexMap};
use crate::message::{Message, Table};
use hash::Hashed;
use headers::Headers;
use topic::Trie;

pub use hash::Source as HashSource;
pub use hops::{Fence, Place, RECEIVED_FROM};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeType {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    ModulusHash,
    /// Routes as one of the others, once a message's delay is over.
    Delayed,
    /// A fanout that a federation link keeps upstream. It stops what has come far enough.
    FederationUpstream,
}

impl ExchangeType {
    pub const NAMES: [(Self, &str); 8] = [
        (Self::Direct, "direct"),
        (Self::Fanout, "fanout"),
        (Self::Topic, "topic"),
        (Self::Headers, "headers"),
        (Self::ConsistentHash, "x-consistent-hash"),
        (Self::ModulusHash, "x-modulus-hash"),
        (Self::Delayed, "x-delayed-message"),
        (Self::FederationUpstream, "x-federation-upstream"),
    ];

    pub fn parse(name: &[u8]) -> Option<Self> {
        Self::NAMES.iter().find(|(_, known)| known.as_bytes() == name).map(|(kind, _)| *kind)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(kind, _)| *kind == self).map_or("", |(_, name)| name)
    }

    /// Says what is wrong with a binding that this type cannot use.
    pub fn check_binding(self, key: &[u8], arguments: Table<'_>) -> Result<(), &'static str> {
        match self {
            Self::Headers => headers::check(arguments),
            Self::ConsistentHash if hash::weight(key).is_none() => {
                Err("the binding key must be an integer greater than 0")
            }
            _ => Ok(()),
        }
    }
}

/// The caller adds each distinct binding once, and removes only what it added.
#[derive(Debug)]
pub struct Matcher<D>(Rules<D>);

#[derive(Debug)]
enum Rules<D> {
    Direct(HashMap<Box<[u8]>, Destinations<D>>),
    Fanout(Destinations<D>),
    Fenced(Destinations<D>, Box<Fence>),
    Topic(Trie<D>),
    Headers(Headers<D>),
    Hashed(Hashed<D>),
}

impl<D: Clone + Eq + Hash> Matcher<D> {
    pub fn new(kind: ExchangeType, arguments: Table<'_>) -> Self {
        Self(match kind {
            ExchangeType::Direct | ExchangeType::Delayed => Rules::Direct(HashMap::default()),
            ExchangeType::Fanout => Rules::Fanout(Destinations::default()),
            ExchangeType::FederationUpstream => Rules::Fenced(
                Destinations::default(),
                Fence::parse(arguments).unwrap_or_default().into(),
            ),
            ExchangeType::Topic => Rules::Topic(Trie::default()),
            ExchangeType::Headers => Rules::Headers(Headers::default()),
            ExchangeType::ConsistentHash => {
                Rules::Hashed(Hashed::new(HashSource::parse(arguments).ok()))
            }
            ExchangeType::ModulusHash => Rules::Hashed(Hashed::new(None)),
        })
    }

    /// `name` is the destination's.
    pub fn bind(&mut self, key: &[u8], arguments: Table<'_>, name: &str, destination: D) {
        match &mut self.0 {
            Rules::Direct(keys) => keys.entry(key.into()).or_default().add(destination),
            Rules::Fanout(all) | Rules::Fenced(all, _) => all.add(destination),
            Rules::Topic(trie) => trie.bind(key, destination),
            Rules::Headers(headers) => headers.bind(arguments, destination),
            Rules::Hashed(hashed) => hashed.bind(key, name, destination),
        }
    }

    pub fn unbind(&mut self, key: &[u8], arguments: Table<'_>, destination: &D) {
        match &mut self.0 {
            Rules::Direct(keys) => {
                if keys.get_mut(key).is_some_and(|bound| bound.remove(destination).is_empty()) {
                    keys.remove(key);
                }
            }
            Rules::Fanout(all) | Rules::Fenced(all, _) => _ = all.remove(destination),
            Rules::Topic(trie) => trie.unbind(key, destination),
            Rules::Headers(headers) => headers.unbind(arguments, destination),
            Rules::Hashed(hashed) => hashed.unbind(destination),
        }
    }

    /// May name a destination more than once.
    #[inline]
    pub fn route<'a>(&'a self, keys: &[&[u8]], message: &Message, found: &mut impl FnMut(&'a D)) {
        match &self.0 {
            Rules::Direct(bound) => {
                keys.iter().filter_map(|key| bound.get(*key)).for_each(|it| it.each(found))
            }
            Rules::Fanout(all) => all.each(found),
            Rules::Fenced(all, fence) if fence.admits(message.properties().headers()) => {
                all.each(found)
            }
            Rules::Fenced(..) => {}
            Rules::Topic(trie) => keys.iter().for_each(|key| trie.route(key, found)),
            Rules::Headers(headers) => headers.route(message.properties().headers(), found),
            Rules::Hashed(hashed) => {
                keys.first().and_then(|key| hashed.route(key, message)).into_iter().for_each(found)
            }
        }
    }
}

/// Counts the bindings to each destination, since several can differ in ways that routing ignores.
#[derive(Debug)]
struct Destinations<D>(IndexMap<D, u32>);

impl<D> Default for Destinations<D> {
    fn default() -> Self {
        Self(IndexMap::default())
    }
}

impl<D: Eq + Hash> Destinations<D> {
    fn add(&mut self, destination: D) {
        *self.0.entry(destination).or_default() += 1;
    }

    fn remove(&mut self, destination: &D) -> &Self {
        match self.0.get_mut(destination) {
            Some(bindings) if *bindings > 1 => *bindings -= 1,
            _ => _ = self.0.swap_remove(destination),
        }
        self
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn each<'a>(&'a self, found: &mut impl FnMut(&'a D)) {
        self.0.keys().for_each(found);
    }
}
