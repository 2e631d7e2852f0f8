//! What sets up links: a vhost's runtime parameters, and the policy keys that choose among them.

use serde::{Deserialize, Serialize};

use super::{Pattern, Policies, Vhost};
use crate::base::{Name, Refusal};
use crate::message::Table;

/// What a parameter is for. Its value is JSON, which `links` reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Component {
    Shovel,
    Upstream,
    UpstreamSet,
}

/// The upstreams that a policy federates with.
#[derive(Debug)]
pub enum Upstreams {
    One(Name),
    Set(Name),
    Matching(Pattern),
}

impl Component {
    const ALL: [Self; 3] = [Self::Shovel, Self::Upstream, Self::UpstreamSet];

    pub fn parse(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|component| component.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Shovel => "shovel",
            Self::Upstream => "federation-upstream",
            Self::UpstreamSet => "federation-upstream-set",
        }
    }
}

impl Upstreams {
    pub(super) const KEYS: [&str; 3] =
        ["federation-upstream", "federation-upstream-set", "federation-upstream-pattern"];

    pub(super) fn read(definition: Table<'_>) -> Result<Option<Self>, Refusal> {
        let mut given = Self::KEYS.iter().filter_map(|key| Some((*key, definition.get(key)?)));
        let Some((key, value)) = given.next() else { return Ok(None) };
        let invalid = |reason: &str| Refusal::Invalid(format!("{key} {reason}"));
        if let Some((other, _)) = given.next() {
            return Err(invalid(&format!("cannot be given with {other}")));
        }
        let text = Name::from(value.text().ok_or_else(|| invalid("must be a string"))?);
        Ok(Some(match key {
            "federation-upstream" => Self::One(text),
            "federation-upstream-set" => Self::Set(text),
            _ => Self::Matching(Pattern::new(&text).map_err(|why| invalid(&why.to_string()))?),
        }))
    }
}

impl Vhost {
    pub fn parameters_of(&self, component: Component) -> impl Iterator<Item = &Name> {
        self.parameters.keys().filter(move |(of, _)| *of == component).map(|(_, name)| name)
    }
}

impl Policies {
    pub fn is_federated(&self) -> bool {
        let has_key = |table: Table<'_>| Upstreams::KEYS.iter().any(|key| table.get(key).is_some());
        self.regular.as_ref().is_some_and(|policy| has_key(policy.definition.table()))
    }

    pub fn upstreams(&self) -> Option<Upstreams> {
        Upstreams::read(self.regular.as_ref()?.definition.table()).ok()?
    }
}
