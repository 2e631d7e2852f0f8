//! The read model: what exists, and how changes alter it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::exchange_options::delayed_exchange_of;
use super::{Binding, Change, Destination, ExchangeSpec, QueueSpec};
use crate::base::{ConnectionId, IndexMap, Kind, Name, QueueRef, Refusal};
use crate::message::{TableBuf, Value};
use crate::routing::{ExchangeType, Matcher};

#[derive(Debug)]
pub struct Topology {
    pub(super) exchanges: IndexMap<Name, Exchange>,
    pub(super) queues: IndexMap<Name, Queue>,
}

#[derive(Debug)]
pub(super) struct Exchange {
    pub spec: Arc<ExchangeSpec>,
    pub matcher: Matcher<Target>,
    pub alternate: Option<Name>,
    pub waiting_room: Option<Name>,
    pub outgoing: Bindings,
    pub incoming: Bindings,
}

#[derive(Debug)]
pub(super) struct Queue {
    pub spec: Arc<QueueSpec>,
    /// A copy, so that routing touches no memory that other shards share.
    pub reference: QueueRef,
    /// A waiting room is reached only through its exchange.
    pub is_hidden: bool,
    pub incoming: Bindings,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Target {
    Queue(QueueRef),
    Exchange(Name),
}

pub(super) type Bindings = BTreeSet<Arc<Binding>>;

const BUILT_IN: [(&str, ExchangeType); 6] = [
    ("amq.direct", ExchangeType::Direct),
    ("amq.fanout", ExchangeType::Fanout),
    ("amq.topic", ExchangeType::Topic),
    ("amq.headers", ExchangeType::Headers),
    ("amq.match", ExchangeType::Headers),
    (TRACE, ExchangeType::Topic),
];
const TRACE: &str = "amq.rabbitmq.trace";

impl Default for Topology {
    fn default() -> Self {
        let mut topology = Self { exchanges: IndexMap::default(), queues: IndexMap::default() };
        for (name, kind) in BUILT_IN {
            topology.apply(&Change::AddExchange(Arc::new(ExchangeSpec {
                name: name.into(),
                kind,
                durable: true,
                auto_delete: false,
                internal: name == TRACE,
                arguments: TableBuf::default(),
            })));
        }
        topology
    }
}

impl Topology {
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::AddExchange(spec) => {
                self.exchanges.entry(spec.name.clone()).or_insert_with(|| Exchange::new(spec));
            }
            Change::AddQueue(spec) => {
                self.queues.entry(spec.name.clone()).or_insert_with(|| Queue {
                    spec: spec.clone(),
                    reference: spec.reference(),
                    is_hidden: delayed_exchange_of(&spec.name).is_some(),
                    incoming: Bindings::new(),
                });
            }
            Change::RemoveExchange(name) => {
                let Some(exchange) = self.exchanges.get(name) else { return };
                let bindings: Vec<_> =
                    exchange.outgoing.union(&exchange.incoming).cloned().collect();
                bindings.iter().for_each(|binding| self.unbind(binding));
                self.exchanges.swap_remove(name);
            }
            Change::RemoveQueue(name) => {
                let Some(queue) = self.queues.get(name) else { return };
                queue.incoming.clone().iter().for_each(|binding| self.unbind(binding));
                self.queues.swap_remove(name);
            }
            Change::Bind(binding) => self.bind(binding),
            Change::Unbind(binding) => self.unbind(binding),
        }
    }

    pub fn exchange(&self, name: &str) -> Option<&ExchangeSpec> {
        self.exchanges.get(name.as_bytes()).map(|exchange| &*exchange.spec)
    }

    pub fn queue(&self, name: &str) -> Option<&Arc<QueueSpec>> {
        self.queues.get(name.as_bytes()).map(|queue| &queue.spec)
    }

    /// The queue, if it exists and is not another connection's own.
    pub fn queue_for(&self, name: &str, user: ConnectionId) -> Result<&Arc<QueueSpec>, Refusal> {
        let queue = self.queue(name).ok_or_else(|| Refusal::NotFound(Kind::Queue, name.into()))?;
        match queue.owner {
            Some(owner) if owner != user => Err(Refusal::Locked(queue.name.clone())),
            _ => Ok(queue),
        }
    }

    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueSpec>> {
        self.queues.values().map(|queue| &queue.spec)
    }

    /// The changes that build everything that outlives a restart.
    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        let exchanges = self.exchanges.values();
        let bindings = exchanges.clone().flat_map(|exchange| &exchange.outgoing);
        exchanges
            .map(|exchange| Change::AddExchange(exchange.spec.clone()))
            .chain(self.queues().cloned().map(Change::AddQueue))
            .chain(bindings.cloned().map(Change::Bind))
            .filter(|change| self.is_durable(change))
    }

    /// Whether a change, not yet applied, concerns something that outlives a restart.
    pub(super) fn is_durable(&self, change: &Change) -> bool {
        let exchange = |name: &Name| self.exchange(name).is_some_and(|spec| spec.durable);
        let queue = |name: &Name| self.queue(name).is_some_and(|spec| spec.is_stored());
        match change {
            Change::AddExchange(spec) => spec.durable,
            Change::AddQueue(spec) => spec.is_stored(),
            Change::RemoveExchange(name) => exchange(name),
            Change::RemoveQueue(name) => queue(name),
            Change::Bind(binding) | Change::Unbind(binding) => match &binding.destination {
                Destination::Queue(name) => exchange(&binding.source) && queue(name),
                Destination::Exchange(name) => exchange(&binding.source) && exchange(name),
            },
        }
    }

    pub(super) fn bindings_to(
        &self,
        destination: &Destination,
    ) -> impl Iterator<Item = &Arc<Binding>> {
        let incoming = match destination {
            Destination::Queue(name) => self.queues.get(name).map(|queue| &queue.incoming),
            Destination::Exchange(name) => {
                self.exchanges.get(name).map(|exchange| &exchange.incoming)
            }
        };
        incoming.into_iter().flatten()
    }

    fn bind(&mut self, binding: &Arc<Binding>) {
        if !self.exchanges.contains_key(&binding.source) {
            return;
        }
        let Some((target, incoming)) = self.far_end(binding) else { return };
        if incoming.insert(binding.clone()) {
            let source = &mut self.exchanges[&binding.source];
            let (Destination::Queue(name) | Destination::Exchange(name)) = &binding.destination;
            source.matcher.bind(binding.key.as_bytes(), binding.arguments.table(), name, target);
            source.outgoing.insert(binding.clone());
        }
    }

    fn unbind(&mut self, binding: &Arc<Binding>) {
        let Some((target, incoming)) = self.far_end(binding) else { return };
        if incoming.remove(binding) {
            let source = &mut self.exchanges[&binding.source];
            source.matcher.unbind(binding.key.as_bytes(), binding.arguments.table(), &target);
            source.outgoing.remove(binding);
        }
    }

    fn far_end(&mut self, binding: &Binding) -> Option<(Target, &mut Bindings)> {
        match &binding.destination {
            Destination::Queue(name) => {
                let queue = self.queues.get_mut(name)?;
                Some((Target::Queue(queue.reference), &mut queue.incoming))
            }
            Destination::Exchange(name) => {
                Some((Target::Exchange(name.clone()), &mut self.exchanges.get_mut(name)?.incoming))
            }
        }
    }
}

impl Exchange {
    fn new(spec: &Arc<ExchangeSpec>) -> Self {
        let alternate = spec.arguments.table().get("alternate-exchange");
        Self {
            spec: spec.clone(),
            matcher: Matcher::new(spec.routing_type(), spec.arguments.table()),
            waiting_room: spec.waiting_room(),
            alternate: alternate.and_then(Value::text).map(Name::from),
            outgoing: Bindings::new(),
            incoming: Bindings::new(),
        }
    }
}
