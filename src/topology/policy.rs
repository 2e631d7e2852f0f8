//! Policies: arguments that an operator gives to every queue or exchange whose name matches.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::sharding::Sharding;
use super::{
    ExchangeSpec, Pattern, QueueSpec, QueueType, Upstreams, Vhost, age, placement, queue_options,
};
use crate::base::{Name, Refusal};
use crate::message::{Table, TableBuf, Value};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub name: Name,
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: i64,
    /// A key is the name of a queue's argument, without its `x-`.
    pub definition: TableBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PolicyKind {
    Regular,
    /// Sets limits that no other policy or argument can raise.
    Operator,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

/// The policies that govern one queue or exchange.
#[derive(Clone, Debug, Default)]
pub struct Policies {
    pub regular: Option<Arc<Policy>>,
    pub operator: Option<Arc<Policy>>,
}

/// Where several sources give one of these, the lowest holds. For any other key the first does.
const LIMITS: [&str; 7] = [
    "consumer-timeout",
    "delivery-limit",
    "expires",
    "max-age",
    "max-length",
    "max-length-bytes",
    "message-ttl",
];
/// These tune RabbitMQ's storage or replicas, and Leveret has no such choice to make.
const INERT: [&str; 8] = [
    "ha-promote-on-failure",
    "ha-promote-on-shutdown",
    "ha-sync-batch-size",
    "ha-sync-mode",
    "max-in-memory-bytes",
    "max-in-memory-length",
    "queue-version",
    "stream-filter-size-bytes",
];
pub(super) const ALTERNATE_EXCHANGE: &str = "alternate-exchange";

impl Policy {
    pub fn check(&self, kind: PolicyKind) -> Result<(), Refusal> {
        let definition = self.definition.table();
        if definition.0.is_empty() {
            return Err(Refusal::Invalid("the policy's definition is empty".into()));
        }
        for (key, value) in definition.iter() {
            let key = &*String::from_utf8_lossy(key);
            let is_for_operators = LIMITS.contains(&key) || key == "overflow";
            let reason = match key {
                _ if INERT.contains(&key) || placement::POLICY_KEYS.contains(&key) => continue,
                _ if kind == PolicyKind::Operator && !is_for_operators => {
                    "is not a recognised operator policy setting"
                }
                _ if Upstreams::KEYS.contains(&key) || Sharding::KEYS.contains(&key) => continue,
                ALTERNATE_EXCHANGE if value.text().is_some_and(|name| name.len() <= 255) => {
                    continue;
                }
                ALTERNATE_EXCHANGE => "must be the name of an exchange",
                _ if queue_options::is_argument(&format!("x-{key}")) => continue,
                _ => "is not a recognised policy setting",
            };
            return Err(Refusal::Invalid(format!("{key} {reason}")));
        }
        Upstreams::read(definition)?;
        Sharding::read(definition)?;
        placement::check_policy(definition)?;
        queue_options::check_policy(as_arguments(definition, |_| true).table())
    }

    /// `None` is an exchange.
    pub(super) fn fits(&self, name: &str, kind: Option<QueueType>) -> bool {
        use QueueType::{Classic, Quorum, Stream};
        let fits_kind = matches!(
            (self.apply_to, kind),
            (ApplyTo::All | ApplyTo::Exchanges, None)
                | (ApplyTo::All | ApplyTo::Queues, Some(Classic | Quorum | Stream))
                | (ApplyTo::ClassicQueues, Some(Classic))
                | (ApplyTo::QuorumQueues, Some(Quorum))
                | (ApplyTo::Streams, Some(Stream))
        );
        fits_kind && self.pattern.is_match(name)
    }
}

impl Policies {
    /// What the two say together.
    pub fn definition(&self) -> TableBuf {
        let [operator, regular] = [&self.operator, &self.regular]
            .map(|policy| policy.as_ref().map(|it| it.definition.table()).unwrap_or_default());
        merge(operator, regular)
    }

    /// A queue's own arguments, with those keys of the policies that its type takes.
    pub(super) fn over(&self, arguments: Table<'_>, takes: impl Fn(&str) -> bool) -> TableBuf {
        merge(arguments, as_arguments(self.definition().table(), takes).table())
    }

    pub(super) fn are_none(&self) -> bool {
        self.regular.is_none() && self.operator.is_none()
    }
}

impl PartialEq for Policies {
    fn eq(&self, other: &Self) -> bool {
        let addresses =
            |of: &Self| [&of.regular, &of.operator].map(|it| it.as_ref().map(Arc::as_ptr));
        addresses(self) == addresses(other)
    }
}

impl Vhost {
    pub(super) fn govern_queue(&self, spec: &mut QueueSpec) {
        spec.policies = self.policies_of_queue(spec);
        spec.keeps_all = spec.options().keeps_all();
    }

    pub(super) fn govern_exchange(&self, spec: &mut ExchangeSpec) {
        spec.policies = self.policies_for(&spec.name, None);
    }

    pub(super) fn policies_of_queue(&self, spec: &QueueSpec) -> Policies {
        match spec.is_internal() {
            true => Policies::default(),
            false => self.policies_for(&spec.name, Some(spec.kind())),
        }
    }

    pub(super) fn policies_for(&self, name: &str, queue: Option<QueueType>) -> Policies {
        let best = |wanted| {
            let own = self.policies.iter().filter(|((kind, _), _)| *kind == wanted);
            let fitting = own.map(|(_, policy)| policy).filter(|policy| policy.fits(name, queue));
            fitting.min_by_key(|policy| Reverse(policy.priority)).cloned()
        };
        let operator = queue.and_then(|_| best(PolicyKind::Operator));
        Policies { regular: best(PolicyKind::Regular), operator }
    }
}

fn as_arguments(definition: Table<'_>, takes: impl Fn(&str) -> bool) -> TableBuf {
    let named = definition.iter().map(|(key, it)| (format!("x-{}", Name::from(key)), it));
    named.filter(|(key, _)| takes(key)).collect()
}

fn merge(first: Table<'_>, second: Table<'_>) -> TableBuf {
    let prevails = |key: &[u8], value| {
        let Some(rival) = first.get(key) else { return true };
        let key = key.strip_prefix(b"x-").unwrap_or(key);
        LIMITS.iter().any(|limit| limit.as_bytes() == key) && size(value) < size(rival)
    };
    let added: TableBuf = second.iter().filter(|(key, value)| prevails(key, *value)).collect();
    let mut merged = first.without(|key| added.table().get(key).is_some());
    merged.0.extend(added.0);
    merged
}

/// A negative limit is none, and so counts as huge.
fn size(limit: Value<'_>) -> Option<u64> {
    limit.int().map(i64::cast_unsigned).or_else(|| age(limit).map(|age| age.as_secs()))
}
