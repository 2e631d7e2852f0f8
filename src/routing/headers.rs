//! The headers exchange.

use std::hash::Hash;

use super::Destinations;
use crate::base::IndexMap;
use crate::message::{Table, TableBuf, Value};

/// Bindings with the same arguments are tested once.
#[derive(Debug)]
pub struct Headers<D>(IndexMap<TableBuf, Rule<D>>);

#[derive(Debug)]
struct Rule<D> {
    needs_all: bool,
    wanted: TableBuf,
    destinations: Destinations<D>,
}

pub fn check(arguments: Table<'_>) -> Result<(), &'static str> {
    match arguments.get("x-match") {
        None | Some(Value::Text(b"all" | b"any" | b"all-with-x" | b"any-with-x")) => Ok(()),
        Some(_) => Err("Invalid x-match field value; expected all, any, all-with-x, or any-with-x"),
    }
}

impl<D> Default for Headers<D> {
    fn default() -> Self {
        Self(IndexMap::default())
    }
}

impl<D: Eq + Hash> Headers<D> {
    pub fn bind(&mut self, arguments: Table<'_>, destination: D) {
        let rule = self.0.entry(TableBuf(arguments.0.to_vec())).or_insert_with(|| {
            let mode = arguments.get("x-match").and_then(Value::text).unwrap_or(b"all");
            let skip_x = !mode.ends_with(b"with-x");
            let wanted =
                arguments.without(|key| key == b"x-match" || (skip_x && key.starts_with(b"x-")));
            Rule { needs_all: mode.starts_with(b"all"), wanted, destinations: Default::default() }
        });
        rule.destinations.add(destination);
    }

    pub fn unbind(&mut self, arguments: Table<'_>, destination: &D) {
        let arguments = TableBuf(arguments.0.to_vec());
        let rule = self.0.get_mut(&arguments);
        if rule.is_some_and(|rule| rule.destinations.remove(destination).is_empty()) {
            self.0.swap_remove(&arguments);
        }
    }

    pub fn route<'a>(&'a self, headers: Table<'_>, found: &mut impl FnMut(&'a D)) {
        let mut headers: Vec<_> = headers.iter().collect();
        headers.sort_by_key(|(key, _)| *key);
        let holds = |(key, wanted): (&[u8], Value<'_>)| {
            let position = headers.binary_search_by_key(&key, |(key, _)| key);
            position.is_ok_and(|at| wanted == Value::Void || wanted == headers[at].1)
        };
        for rule in self.0.values() {
            let mut wanted = rule.wanted.table().iter();
            if if rule.needs_all { wanted.all(holds) } else { wanted.any(holds) } {
                rule.destinations.each(found);
            }
        }
    }
}
