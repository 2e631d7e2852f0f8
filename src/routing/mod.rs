//! One matcher for each exchange type. A matcher maps keys and headers to destinations of any type.

mod headers;
mod topic;

use std::hash::Hash;

use serde::{Deserialize, Serialize};

use crate::base::{HashMap, IndexMap};
use crate::message::{Message, Table};
use headers::Headers;
use topic::Trie;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExchangeType {
    Direct,
    Fanout,
    Topic,
    Headers,
}

impl ExchangeType {
    const NAMES: [(Self, &str); 4] = [
        (Self::Direct, "direct"),
        (Self::Fanout, "fanout"),
        (Self::Topic, "topic"),
        (Self::Headers, "headers"),
    ];

    pub fn parse(name: &[u8]) -> Option<Self> {
        Self::NAMES.iter().find(|(_, known)| known.as_bytes() == name).map(|(kind, _)| *kind)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(kind, _)| *kind == self).map_or("", |(_, name)| name)
    }

    /// Says what is wrong with a binding that this type cannot use.
    pub fn check_binding(self, arguments: Table<'_>) -> Result<(), &'static str> {
        match self {
            Self::Headers => headers::check(arguments),
            Self::Direct | Self::Fanout | Self::Topic => Ok(()),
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
    Topic(Trie<D>),
    Headers(Headers<D>),
}

impl<D: Clone + Eq + Hash> Matcher<D> {
    pub fn new(kind: ExchangeType) -> Self {
        Self(match kind {
            ExchangeType::Direct => Rules::Direct(HashMap::default()),
            ExchangeType::Fanout => Rules::Fanout(Destinations::default()),
            ExchangeType::Topic => Rules::Topic(Trie::default()),
            ExchangeType::Headers => Rules::Headers(Headers::default()),
        })
    }

    pub fn bind(&mut self, key: &[u8], arguments: Table<'_>, destination: D) {
        match &mut self.0 {
            Rules::Direct(keys) => keys.entry(key.into()).or_default().add(destination),
            Rules::Fanout(all) => all.add(destination),
            Rules::Topic(trie) => trie.bind(key, destination),
            Rules::Headers(headers) => headers.bind(arguments, destination),
        }
    }

    pub fn unbind(&mut self, key: &[u8], arguments: Table<'_>, destination: &D) {
        match &mut self.0 {
            Rules::Direct(keys) => {
                if keys.get_mut(key).is_some_and(|bound| bound.remove(destination).is_empty()) {
                    keys.remove(key);
                }
            }
            Rules::Fanout(all) => _ = all.remove(destination),
            Rules::Topic(trie) => trie.unbind(key, destination),
            Rules::Headers(headers) => headers.unbind(arguments, destination),
        }
    }

    /// May name a destination more than once.
    #[inline]
    pub fn route<'a>(&'a self, key: &[u8], message: &Message, found: &mut impl FnMut(&'a D)) {
        match &self.0 {
            Rules::Direct(keys) => keys.get(key).into_iter().for_each(|bound| bound.each(found)),
            Rules::Fanout(all) => all.each(found),
            Rules::Topic(trie) => trie.route(key, found),
            Rules::Headers(headers) => headers.route(message.properties().headers(), found),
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
