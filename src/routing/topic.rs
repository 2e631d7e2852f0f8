//! The topic exchange: a trie of words, run as an automaton so that no pattern can make it backtrack.

use std::hash::Hash;

use slab::Slab;
use smallvec::SmallVec;

use super::Destinations;
use crate::base::HashMap;

#[derive(Debug)]
pub struct Trie<D> {
    nodes: Slab<Node<D>>,
}

#[derive(Debug)]
struct Node<D> {
    words: HashMap<Box<[u8]>, usize>,
    star: Option<usize>,
    hash: Option<usize>,
    /// Reached by `#`, so any word leads back here.
    loops: bool,
    destinations: Destinations<D>,
}

type States = SmallVec<[usize; 8]>;

const ROOT: usize = 0;

impl<D> Default for Trie<D> {
    fn default() -> Self {
        Self { nodes: Slab::from_iter([(ROOT, Node::new(false))]) }
    }
}

impl<D: Eq + Hash> Trie<D> {
    pub fn bind(&mut self, pattern: &[u8], destination: D) {
        let mut at = ROOT;
        for word in words(pattern) {
            at = self.nodes[at].child(word).unwrap_or_else(|| {
                let child = self.nodes.insert(Node::new(word == b"#"));
                self.nodes[at].set_child(word, Some(child));
                child
            });
        }
        self.nodes[at].destinations.add(destination);
    }

    pub fn unbind(&mut self, pattern: &[u8], destination: &D) {
        let mut path = Vec::new();
        let mut at = ROOT;
        for word in words(pattern) {
            let Some(child) = self.nodes[at].child(word) else { return };
            path.push((at, word));
            at = child;
        }
        self.nodes[at].destinations.remove(destination);
        while let Some((parent, word)) = path.pop().filter(|_| self.nodes[at].is_bare()) {
            self.nodes.remove(at);
            self.nodes[parent].set_child(word, None);
            at = parent;
        }
    }

    pub fn route<'a>(&'a self, key: &[u8], found: &mut impl FnMut(&'a D)) {
        let (mut states, mut next) = (&mut States::new(), &mut States::new());
        self.enter(Some(ROOT), states);
        for word in words(key) {
            for at in states.drain(..) {
                let node = &self.nodes[at];
                self.enter(node.words.get(word).copied(), next);
                self.enter(node.star, next);
                self.enter(node.loops.then_some(at), next);
            }
            if next.len() > 1 {
                next.sort_unstable();
                next.dedup();
            }
            std::mem::swap(&mut states, &mut next);
        }
        states.iter().for_each(|at| self.nodes[*at].destinations.each(found));
    }

    /// Adds a node and, since `#` also matches no word at all, the `#` nodes behind it.
    fn enter(&self, mut node: Option<usize>, states: &mut States) {
        while let Some(at) = node {
            states.push(at);
            node = self.nodes[at].hash;
        }
    }
}

impl<D> Node<D> {
    fn new(loops: bool) -> Self {
        let (words, destinations) = Default::default();
        Self { words, star: None, hash: None, loops, destinations }
    }

    fn child(&self, word: &[u8]) -> Option<usize> {
        match word {
            b"*" => self.star,
            b"#" => self.hash,
            _ => self.words.get(word).copied(),
        }
    }

    fn set_child(&mut self, word: &[u8], child: Option<usize>) {
        match (word, child) {
            (b"*", _) => self.star = child,
            (b"#", _) => self.hash = child,
            (_, Some(child)) => _ = self.words.insert(word.into(), child),
            (_, None) => _ = self.words.remove(word),
        }
    }

    fn is_bare(&self) -> bool {
        let childless = self.words.is_empty() && self.star.is_none() && self.hash.is_none();
        childless && self.destinations.0.is_empty()
    }
}

/// The empty key has no words, but `a.` has two.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|byte| *byte == b'.').filter(|_| !key.is_empty())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn matches(pattern: &[&[u8]], key: &[&[u8]]) -> bool {
        match (pattern, key) {
            ([], _) => key.is_empty(),
            ([b"#", rest @ ..], _) => (0..=key.len()).any(|skip| matches(rest, &key[skip..])),
            ([word, rest @ ..], [first, others @ ..]) => {
                (*word == b"*" || word == first) && matches(rest, others)
            }
            (_, []) => false,
        }
    }

    #[test]
    fn routes_as_the_definition_says_and_forgets_what_is_unbound() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut phrase = || {
            let words =
                (0..random.usize(0..5)).map(|_| ["a", "b", "", "*", "#"][random.usize(..5)]);
            words.collect::<Vec<_>>().join(".").into_bytes()
        };
        let patterns: Vec<_> = (0..300).map(|_| phrase()).collect();
        let mut trie = Trie::default();
        patterns.iter().enumerate().for_each(|(index, pattern)| trie.bind(pattern, index));

        for key in (0..500).map(|_| phrase()) {
            let mut routed = BTreeSet::new();
            trie.route(&key, &mut |index| _ = routed.insert(*index));
            let key: Vec<_> = words(&key).collect();
            let fits = |index: &usize| matches(&words(&patterns[*index]).collect::<Vec<_>>(), &key);
            assert_eq!(routed, (0..patterns.len()).filter(fits).collect());
        }

        patterns.iter().enumerate().for_each(|(index, pattern)| trie.unbind(pattern, &index));
        assert_eq!(trie.nodes.len(), 1);
    }
}
