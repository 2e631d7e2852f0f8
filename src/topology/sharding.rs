//! Sharded queues: a hash exchange under a `shards-per-node` policy, and the queues that it gets.

use std::collections::BTreeSet;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::writer::Scope;
use super::{Binding, Destination, Edit, ExchangeSpec, Order, QueueDeclaration, QueueSpec, Vhost};
use crate::base::{Name, Refusal, ShardId};
use crate::message::Table;
use crate::routing::ExchangeType;

/// What a policy asks for.
#[derive(Debug)]
pub(super) struct Sharding {
    per_node: usize,
    binding_key: Option<Name>,
}

/// A lone broker's name here, which does not change with its host's.
const LONE_NODE: &str = "leveret";
const PREFIX: &str = "sharding: ";
const SEPARATOR: &str = " - ";
const PER_NODE_MAX: i64 = 1024;

impl Sharding {
    pub const KEYS: [&str; 2] = ["shards-per-node", "routing-key"];

    pub fn read(definition: Table<'_>) -> Result<Option<Self>, Refusal> {
        let invalid = |reason: &str| Refusal::Invalid(reason.into());
        let (count, key) = match Self::KEYS.map(|key| definition.get(key)) {
            [None, None] => return Ok(None),
            [None, Some(_)] => return Err(invalid("routing-key needs shards-per-node")),
            [Some(count), key] => (count, key),
        };
        let count = count.int().filter(|count| (0..=PER_NODE_MAX).contains(count));
        let count = count.ok_or_else(|| {
            invalid(&format!("shards-per-node must be a whole number up to {PER_NODE_MAX}"))
        })?;
        let key = key.map(|key| {
            let text = key.text().filter(|text| text.len() <= 255);
            text.map(Name::from).ok_or_else(|| invalid("routing-key must be a short string"))
        });
        Ok(Some(Self { per_node: count as usize, binding_key: key.transpose()? }))
    }
}

impl ExchangeSpec {
    /// The queues that it should have, each with its node.
    pub fn shard_queues<'a>(&self, nodes: &[&'a str]) -> Vec<(&'a str, Name)> {
        let per_node = self.sharding().map_or(0, |sharding| sharding.per_node);
        let places = nodes.iter().flat_map(|node| (0..per_node).map(move |number| (*node, number)));
        let name =
            |node, number| format!("{PREFIX}{}{SEPARATOR}{node}{SEPARATOR}{number}", self.name);
        places.map(|(node, number)| (node, name(node, number).as_str().into())).collect()
    }

    pub(super) fn sharding(&self) -> Option<Sharding> {
        let hashes = matches!(self.kind, ExchangeType::ConsistentHash | ExchangeType::ModulusHash);
        let policy = self.policies.regular.as_ref().filter(|_| hashes)?;
        Sharding::read(policy.definition.table()).ok()?
    }
}

impl Vhost {
    /// Whether a name stands for an exchange's queues. A queue of that name prevails.
    pub fn is_sharded(&self, name: &str) -> bool {
        self.exchanges.get(name.as_bytes()).is_some_and(|it| it.spec.sharding().is_some())
            && !self.queues.contains_key(name.as_bytes())
    }

    pub fn shards_of(&self, name: &str) -> Vec<Arc<QueueSpec>> {
        let bound = self.bindings_from(name).filter(|binding| node_of(binding).is_some());
        let queues =
            bound.filter_map(|binding| self.queue_for(binding.destination.parts().1, None).ok());
        queues.cloned().collect()
    }
}

impl Scope<'_> {
    /// For when the cluster has other members than it had.
    pub(super) fn reshard_all(&mut self) {
        let sharded = self.vhost().exchanges().filter(|it| it.sharding().is_some());
        let names: BTreeSet<_> = sharded.map(|it| it.name.clone()).collect();
        names.iter().for_each(|name| self.reshard(name));
    }

    /// A new exchange gets its queues at the command's end, since an import may bring them too.
    pub(super) fn shard_later(&mut self, spec: &ExchangeSpec) {
        if spec.sharding().is_some() {
            let pending = self.writer.policies_changed.entry(spec.vhost.clone()).or_default();
            pending.extend(spec.policies.regular.clone());
        }
    }

    /// Binds the queues that an exchange should have, and unbinds those that it no longer should.
    /// None is deleted, since it may hold messages.
    pub(super) fn reshard(&mut self, exchange: &Name) {
        let Ok(spec) = self.vhost().exchange(exchange).cloned() else { return };
        let members: Vec<_> = self.writer.topology.members.values().cloned().collect();
        let mut nodes: Vec<_> = members.iter().map(|member| &*member.name).collect();
        nodes.extend(members.is_empty().then_some(LONE_NODE));
        let (sharding, wanted) = (spec.sharding(), spec.shard_queues(&nodes));
        let usual_key = if spec.kind == ExchangeType::ConsistentHash { "1" } else { "" };
        let key =
            sharding.as_ref().and_then(|it| it.binding_key.clone()).unwrap_or(usual_key.into());
        let complain = |reason: &str| {
            tracing::warn!(exchange = &**exchange, reason, "cannot shard an exchange")
        };
        // Before anything is unbound, or the exchange would be left routing to nothing.
        if let Err(reason) = spec.kind.check_binding(key.as_bytes(), Table::default()) {
            return complain(reason);
        }
        // The queues of other nodes, such as those that came with a RabbitMQ's definitions, stay.
        let is_surplus = |binding: &&Arc<Binding>| {
            let is_wanted = wanted.iter().any(|(_, name)| name == binding.destination.parts().1);
            node_of(binding).is_some_and(|node| {
                sharding.is_none() || (nodes.contains(&node) && !(is_wanted && binding.key == key))
            })
        };
        let surplus: Vec<_> =
            self.vhost().bindings_from(exchange).filter(is_surplus).cloned().collect();
        surplus.into_iter().for_each(|binding| _ = self.edit(Edit::Unbind(binding)));
        for (_, name) in wanted {
            if let Err(refusal) = self.add_shard(&spec, name, key.clone()) {
                return complain(&refusal.to_string());
            }
        }
    }

    fn add_shard(&mut self, exchange: &ExchangeSpec, name: Name, key: Name) -> Result<(), Refusal> {
        let (source, to) = (exchange.name.clone(), Destination::Queue(name.clone()));
        let binding = Binding::new(source, to, key, Table::default());
        if name.len() > 255 {
            return Err(Refusal::Precondition("the names of its queues would be too long"));
        } else if self.vhost().queue(&name).is_err() {
            let queue = QueueDeclaration { name, durable: exchange.durable, ..Default::default() };
            self.carry_out(Order::DeclareQueue(queue))?;
        }
        self.carry_out(Order::Bind(binding, None)).map(drop)
    }
}

/// Where a queue lives if it is one of an exchange's, so that each is on the core after the last.
pub(super) fn home(queue: &str, shards: usize) -> Option<ShardId> {
    let (stem, number) = split(queue)?;
    Some(ShardId(((xxh3_64(stem.as_bytes()) as u32 as usize + number) % shards) as u16))
}

/// Whether a queue is one of an exchange's, and is named for this node.
pub(super) fn is_for(queue: &str, node: &str) -> bool {
    split(queue)
        .and_then(|(stem, _)| stem.strip_suffix(node))
        .is_some_and(|it| it.ends_with(SEPARATOR))
}

/// The node in the name of a binding's queue, if that is one of its exchange's.
fn node_of(binding: &Binding) -> Option<&str> {
    let Destination::Queue(queue) = &binding.destination else { return None };
    split(queue)?.0.strip_prefix(&*binding.source)?.strip_prefix(SEPARATOR)
}

/// The exchange and the node, and then the number.
fn split(queue: &str) -> Option<(&str, usize)> {
    let (stem, number) = queue.strip_prefix(PREFIX)?.rsplit_once(SEPARATOR)?;
    Some((stem, number.parse::<u16>().ok()?.into()))
}
