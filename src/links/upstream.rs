//! Federation's parameters: upstreams, and sets of them.

use std::num::NonZeroU64;

use serde::Deserialize;
use serde_json::{Map, Value as Json};

use super::fields::{self, AckMode, Delay, Prefetch, Short, Uris};
use crate::base::Name;
use crate::topology::{Component, Upstreams, Vhost};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Upstream {
    pub(super) uri: Uris,
    #[serde(default)]
    pub(super) ack_mode: AckMode,
    #[serde(default)]
    pub(super) prefetch_count: Prefetch,
    #[serde(default)]
    pub(super) reconnect_delay: Delay,
    #[serde(default)]
    pub(super) trust_user_id: bool,

    #[serde(default)]
    pub(super) exchange: Short,
    pub(super) max_hops: Option<u16>,
    pub(super) expires: Option<NonZeroU64>,
    pub(super) message_ttl: Option<u64>,
    pub(super) queue_type: Option<QueueType>,
    pub(super) resource_cleanup_mode: Option<Cleanup>,
    #[serde(default)]
    pub(super) bind_nowait: bool,
    pub(super) channel_use_mode: Option<Channels>,

    #[serde(default)]
    pub(super) queue: Short,
    consumer_tag: Option<Short>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum QueueType {
    Classic,
    Quorum,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Cleanup {
    Default,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Channels {
    Multiple,
    Single,
}

/// An upstream's name, and the fields that take the place of its own.
type Member = (Name, Map<String, Json>);

/// The set that every upstream is in.
const ALL: &str = "all";

impl Upstream {
    pub(super) fn read(value: Json) -> Result<Self, String> {
        fields::read(fields::object(value)?)
    }

    pub(super) fn check_set(value: Json) -> Result<(), String> {
        members(value)?.into_iter().try_for_each(|(name, mut changes)| {
            // Its upstream may be yet to come.
            changes.entry("uri").or_insert("amqp://".into());
            fields::read::<Self>(changes).map(drop).map_err(|fault| format!("{name}: {fault}"))
        })
    }

    /// Those of a vhost that a policy chooses, with their names.
    pub(super) fn chosen(choice: &Upstreams, vhost: &Vhost) -> Vec<(Name, Self)> {
        let value = |component, name: &Name| -> Option<Json> {
            serde_json::from_str(vhost.parameters.get(&(component, name.clone()))?).ok()
        };
        let all = vhost.parameters_of(Component::Upstream).map(|name| (name.clone(), Map::new()));
        let members = match choice {
            Upstreams::One(name) => vec![(name.clone(), Map::new())],
            Upstreams::Set(name) if &**name == ALL => all.collect(),
            Upstreams::Set(name) => value(Component::UpstreamSet, name)
                .and_then(|set| members(set).ok())
                .unwrap_or_default(),
            Upstreams::Matching(pattern) => {
                all.filter(|(name, _)| pattern.is_match(name)).collect()
            }
        };
        let resolve = |(name, changes): Member| {
            let mut given = fields::object(value(Component::Upstream, &name)?).ok()?;
            given.extend(changes);
            Some((name, fields::read(given).ok()?))
        };
        members.into_iter().filter_map(resolve).collect()
    }

    /// What its link to a queue calls itself there.
    pub fn consumer_tag(&self, name: &str) -> Name {
        let given = self.consumer_tag.clone().filter(|tag| !tag.0.is_empty());
        given.map_or_else(|| format!("federation-link-{name}").as_str().into(), |tag| tag.0)
    }
}

fn members(set: Json) -> Result<Vec<Member>, String> {
    let Json::Array(members) = set else { return Err("expected a list".into()) };
    let member = |member| {
        let mut changes = fields::object(member)?;
        match changes.remove("upstream") {
            Some(Json::String(name)) => Ok((name.as_str().into(), changes)),
            _ => Err("each member needs the field `upstream`, with a name".into()),
        }
    };
    members.into_iter().map(member).collect()
}
