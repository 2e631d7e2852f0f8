//! One virtual host in the read model.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::change::set;
use super::exchange_options::is_waiting_room;
use super::{
    Binding, Component, Destination, Edit, ExchangeSpec, Limits, Permission, Policy, PolicyKind,
    QueueSpec, TopicPermission, VhostSpec,
};
use crate::base::{ConnectionId, IndexMap, Kind, Name, QueueRef, Refusal, Subject};
use crate::routing::{ExchangeType, Matcher};

#[derive(Debug)]
pub struct Vhost {
    pub name: Name,
    pub spec: Arc<VhostSpec>,
    pub limits: Limits,
    pub permissions: BTreeMap<Name, Arc<Permission>>,
    /// By user and exchange.
    pub topic_permissions: BTreeMap<Name, BTreeMap<Name, Arc<TopicPermission>>>,
    pub policies: BTreeMap<(PolicyKind, Name), Arc<Policy>>,
    /// Each as JSON.
    pub parameters: BTreeMap<(Component, Name), Arc<str>>,
    pub(super) exchanges: IndexMap<Name, Exchange>,
    pub(super) queues: IndexMap<Name, Queue>,
    pub(super) default_flow: Flow,
}

#[derive(Debug)]
pub(super) struct Exchange {
    pub spec: Arc<ExchangeSpec>,
    pub matcher: Matcher<Target>,
    pub alternate: Option<Name>,
    pub waiting_room: Option<Name>,
    pub outgoing: Bindings,
    pub incoming: Bindings,
    pub flow: Flow,
}

/// This shard's publishes to an exchange, and the copies that queues got of them.
pub(super) type Flow = Cell<[u64; 2]>;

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

impl Vhost {
    pub fn subject(&self, kind: Kind, name: impl Into<Name>) -> Subject {
        Subject::new(kind, &self.name, name)
    }

    pub fn exchange(&self, name: &str) -> Result<&Arc<ExchangeSpec>, Refusal> {
        let spec = self.exchanges.get(name.as_bytes()).map(|exchange| &exchange.spec);
        spec.ok_or_else(|| Refusal::NotFound(self.subject(Kind::Exchange, name)))
    }

    pub fn queue(&self, name: &str) -> Result<&Arc<QueueSpec>, Refusal> {
        let spec = self.queues.get(name.as_bytes()).map(|queue| &queue.spec);
        spec.ok_or_else(|| Refusal::NotFound(self.subject(Kind::Queue, name)))
    }

    /// The queue, if it exists and is not another connection's own.
    pub fn queue_for(
        &self,
        name: &str,
        asker: Option<ConnectionId>,
    ) -> Result<&Arc<QueueSpec>, Refusal> {
        let queue = self.queue(name)?;
        match queue.owner.is_none() || queue.owner == asker {
            true => Ok(queue),
            false => Err(Refusal::Locked(queue.subject())),
        }
    }

    pub fn exchanges(&self) -> impl Iterator<Item = &Arc<ExchangeSpec>> {
        self.exchanges.values().map(|exchange| &exchange.spec)
    }

    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueSpec>> {
        self.queues.values().map(|queue| &queue.spec)
    }

    pub fn bindings(&self) -> impl Iterator<Item = &Arc<Binding>> {
        self.exchanges.values().flat_map(|exchange| &exchange.outgoing)
    }

    pub fn bindings_from(&self, source: &str) -> impl Iterator<Item = &Arc<Binding>> + use<'_> {
        self.exchanges.get(source.as_bytes()).into_iter().flat_map(|exchange| &exchange.outgoing)
    }

    pub fn bindings_to(&self, to: &Destination) -> impl Iterator<Item = &Arc<Binding>> + use<'_> {
        let incoming = match to {
            Destination::Queue(name) => self.queues.get(name).map(|queue| &queue.incoming),
            Destination::Exchange(name) => {
                self.exchanges.get(name).map(|exchange| &exchange.incoming)
            }
        };
        incoming.into_iter().flatten()
    }

    /// The exchanges that this shard has published to, with publishes in and copies out.
    pub fn flows(&self) -> impl Iterator<Item = (Name, [u64; 2])> {
        let named = self.exchanges.iter().map(|(name, it)| (name, it.flow.get()));
        let default = (Name::default(), self.default_flow.get());
        let used = named.filter(|(_, flow)| flow[0] > 0).map(|(name, flow)| (name.clone(), flow));
        used.chain(Some(default).filter(|(_, flow)| flow[0] > 0))
    }

    pub(super) fn new(name: &Name, spec: &Arc<VhostSpec>) -> Self {
        let mut vhost = Self {
            name: name.clone(),
            spec: spec.clone(),
            limits: Limits::new(),
            permissions: BTreeMap::new(),
            topic_permissions: BTreeMap::new(),
            policies: BTreeMap::new(),
            parameters: BTreeMap::new(),
            exchanges: IndexMap::default(),
            queues: IndexMap::default(),
            default_flow: Flow::default(),
        };
        for (exchange, kind) in BUILT_IN {
            let spec = ExchangeSpec::built_in(name, exchange, kind);
            vhost.put_exchange(&Arc::new(ExchangeSpec { internal: exchange == TRACE, ..spec }));
        }
        vhost
    }

    /// Returns the edit that puts back the name's earlier value.
    pub(super) fn apply(&mut self, edit: &Edit) -> Edit {
        match edit.clone() {
            Edit::Exchange(name, Some(spec)) => Edit::Exchange(name, self.put_exchange(&spec)),
            Edit::Exchange(name, None) => Edit::Exchange(name.clone(), self.remove_exchange(&name)),
            Edit::Queue(name, Some(spec)) => Edit::Queue(name, self.put_queue(&spec)),
            Edit::Queue(name, None) => Edit::Queue(name.clone(), self.remove_queue(&name)),
            Edit::Bind(binding) => {
                self.bind(&binding);
                Edit::Unbind(binding)
            }
            Edit::Unbind(binding) => {
                self.unbind(&binding);
                Edit::Bind(binding)
            }
            Edit::Policy(kind, name, to) => {
                Edit::Policy(kind, name.clone(), set(&mut self.policies, &(kind, name), &to))
            }
            Edit::Permission(user, to) => {
                Edit::Permission(user.clone(), set(&mut self.permissions, &user, &to))
            }
            Edit::TopicPermission { user, exchange, to } => {
                let of_user = self.topic_permissions.entry(user.clone()).or_default();
                let to = set(of_user, &exchange, &to);
                if of_user.is_empty() {
                    self.topic_permissions.remove(&user);
                }
                Edit::TopicPermission { user, exchange, to }
            }
            Edit::Parameter(component, name, to) => {
                let old = set(&mut self.parameters, &(component, name.clone()), &to);
                Edit::Parameter(component, name, old)
            }
            Edit::Limit(limit, to) => Edit::Limit(limit, set(&mut self.limits, &limit, &to)),
        }
    }

    pub(super) fn forget_user(&mut self, user: &Name) {
        self.permissions.remove(user);
        self.topic_permissions.remove(user);
    }

    /// The edits that build everything in it.
    pub(super) fn snapshot(&self) -> impl Iterator<Item = Edit> {
        let limits = self.limits.iter().map(|(limit, to)| Edit::Limit(*limit, Some(*to)));
        let permissions = (self.permissions.iter())
            .map(|(user, to)| Edit::Permission(user.clone(), Some(to.clone())));
        let topics = self.topic_permissions.iter().flat_map(|(user, of_user)| {
            of_user.clone().into_iter().map(|(exchange, to)| Edit::TopicPermission {
                user: user.clone(),
                exchange,
                to: Some(to),
            })
        });
        let policies = (self.policies.iter())
            .map(|((kind, name), to)| Edit::Policy(*kind, name.clone(), Some(to.clone())));
        let parameters = (self.parameters.iter())
            .map(|((of, name), to)| Edit::Parameter(*of, name.clone(), Some(to.clone())));
        (limits.chain(permissions).chain(topics).chain(policies).chain(parameters))
            .chain(self.exchanges().map(|it| Edit::Exchange(it.name.clone(), Some(it.clone()))))
            .chain(self.queues().map(|it| Edit::Queue(it.name.clone(), Some(it.clone()))))
            .chain(self.bindings().cloned().map(Edit::Bind))
    }

    /// Whether an edit, not yet applied, concerns something that outlives a restart.
    pub(super) fn is_durable(&self, edit: &Edit) -> bool {
        let exchange = |name| self.exchanges.get::<Name>(name).is_some_and(|it| it.spec.durable);
        let queue = |name| self.queues.get::<Name>(name).is_some_and(|it| it.reference.durable);
        match edit {
            Edit::Exchange(_, Some(spec)) => spec.durable,
            Edit::Queue(_, Some(spec)) => spec.is_stored(),
            Edit::Exchange(name, None) => exchange(name),
            Edit::Queue(name, None) => queue(name),
            Edit::Bind(binding) | Edit::Unbind(binding) => match &binding.destination {
                Destination::Queue(name) => exchange(&binding.source) && queue(name),
                Destination::Exchange(name) => exchange(&binding.source) && exchange(name),
            },
            _ => true,
        }
    }

    fn put_exchange(&mut self, spec: &Arc<ExchangeSpec>) -> Option<Arc<ExchangeSpec>> {
        if let Some(exchange) = self.exchanges.get_mut(&spec.name)
            && (exchange.spec.kind, &exchange.spec.arguments) == (spec.kind, &spec.arguments)
        {
            exchange.alternate = spec.alternate();
            return Some(std::mem::replace(&mut exchange.spec, spec.clone()));
        }
        let old = self.remove_exchange(&spec.name);
        let exchange = Exchange {
            spec: spec.clone(),
            matcher: Matcher::new(spec.routing_type(), spec.arguments.table()),
            alternate: spec.alternate(),
            waiting_room: spec.waiting_room(),
            outgoing: Bindings::new(),
            incoming: Bindings::new(),
            flow: Flow::default(),
        };
        self.exchanges.insert(spec.name.clone(), exchange);
        old
    }

    fn remove_exchange(&mut self, name: &Name) -> Option<Arc<ExchangeSpec>> {
        let exchange = self.exchanges.get(name)?;
        let bindings: Vec<_> = exchange.outgoing.union(&exchange.incoming).cloned().collect();
        bindings.iter().for_each(|binding| self.unbind(binding));
        self.exchanges.swap_remove(name).map(|exchange| exchange.spec)
    }

    fn put_queue(&mut self, spec: &Arc<QueueSpec>) -> Option<Arc<QueueSpec>> {
        let (reference, mut bindings) = (spec.reference(), Bindings::new());
        match self.queues.get_mut(&spec.name) {
            Some(queue) if queue.reference == reference => {
                return Some(std::mem::replace(&mut queue.spec, spec.clone()));
            }
            // The matchers hold its old reference.
            Some(queue) if queue.reference.id == spec.id => bindings.clone_from(&queue.incoming),
            // If damage has taken a queue's removal, the next queue of that name still prevails.
            _ => {}
        }
        let old = self.remove_queue(&spec.name);
        let (is_hidden, incoming) = (is_waiting_room(&spec.name), Bindings::new());
        let queue = Queue { spec: spec.clone(), reference, is_hidden, incoming };
        self.queues.insert(spec.name.clone(), queue);
        bindings.iter().for_each(|binding| self.bind(binding));
        old
    }

    fn remove_queue(&mut self, name: &Name) -> Option<Arc<QueueSpec>> {
        self.queues.get(name)?.incoming.clone().iter().for_each(|binding| self.unbind(binding));
        self.queues.swap_remove(name).map(|queue| queue.spec)
    }

    fn bind(&mut self, binding: &Arc<Binding>) {
        if !self.exchanges.contains_key(&binding.source) {
            return;
        }
        let Some((target, incoming)) = self.far_end(binding) else { return };
        if incoming.insert(binding.clone()) {
            let source = &mut self.exchanges[&binding.source];
            let (_, name) = binding.destination.parts();
            source.matcher.bind(binding.key.as_bytes(), binding.arguments(), name, target);
            source.outgoing.insert(binding.clone());
        }
    }

    fn unbind(&mut self, binding: &Arc<Binding>) {
        let Some((target, incoming)) = self.far_end(binding) else { return };
        if incoming.remove(binding) {
            let source = &mut self.exchanges[&binding.source];
            source.matcher.unbind(binding.key.as_bytes(), binding.arguments(), &target);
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
