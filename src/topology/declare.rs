//! The writer's rules for exchanges, queues and bindings.

use std::sync::Arc;

use super::vhost::Bindings;
use super::writer::Scope;
use super::{
    Binding, Destination, Edit, ExchangeSpec, Limit, Order, Outcome, QueueDeclaration, QueueSpec,
    RESERVED_PREFIX,
};
use crate::base::{ConnectionId, Kind, Name, Refusal};
use crate::routing::ExchangeType;

impl Scope<'_> {
    pub(super) fn carry_out(&mut self, order: Order) -> Result<Outcome, Refusal> {
        let existed = match order {
            Order::DeclareExchange(spec) => self.declare_exchange(spec)?,
            Order::DeleteExchange { name, if_unused } => self.delete_exchange(&name, if_unused)?,
            Order::DeclareQueue(queue) => return self.declare_queue(queue),
            Order::DeleteQueue { queue, messages } => {
                if self.vhost().queue(&queue.name).is_ok_and(|found| found.id == queue.id) {
                    self.remove_queue(&queue.name);
                }
                return Ok(Outcome::Deleted { messages });
            }
            Order::Pause { queue, is_paused } => {
                let spec = QueueSpec { is_paused, ..QueueSpec::clone(self.vhost().queue(&queue)?) };
                self.put_queue(spec).1
            }
            Order::ChangeArguments { queue, arguments } => {
                let spec = self.vhost().queue(&queue)?.with_arguments(arguments)?;
                self.put_queue(spec).1
            }
            Order::Bind(binding, by) => self.bind(binding, by)?,
            Order::Unbind(binding, by) => self.unbind(binding, by)?,
        };
        Ok(Outcome::Done { existed })
    }

    pub(super) fn remove_queue(&mut self, name: &Name) {
        let Some(queue) = self.vhost().queues.get(name) else { return };
        let upstream = sources(&queue.incoming);
        self.edit(Edit::Queue(name.clone(), None));
        self.auto_delete(upstream);
    }

    fn declare_exchange(&mut self, mut spec: ExchangeSpec) -> Result<bool, Refusal> {
        refuse_default_exchange(&spec.name)?;
        if let Ok(current) = self.vhost().exchange(&spec.name) {
            return current.check_same(&spec).map(|()| true);
        }
        refuse_reserved(Kind::Exchange, &spec.name)?;
        spec.check()?;
        if let Some(name) = spec.waiting_room() {
            self.add_queue(QueueDeclaration { name, durable: spec.durable, ..Default::default() });
        }
        self.vhost().govern_exchange(&mut spec);
        self.shard_later(&spec);
        Ok(self.edit(Edit::Exchange(spec.name.clone(), Some(Arc::new(spec)))))
    }

    fn delete_exchange(&mut self, name: &Name, if_unused: bool) -> Result<bool, Refusal> {
        refuse_default_exchange(name)?;
        refuse_reserved(Kind::Exchange, name)?;
        let Some(exchange) = self.vhost().exchanges.get(name) else { return Ok(false) };
        if if_unused && !exchange.outgoing.is_empty() {
            return Err(Refusal::InUse(exchange.spec.subject()));
        }
        let upstream = self.remove_exchange(name);
        self.auto_delete(upstream);
        Ok(true)
    }

    /// Returns the exchanges that were bound to it.
    fn remove_exchange(&mut self, name: &Name) -> Vec<Name> {
        let exchange = &self.vhost().exchanges[name];
        let (upstream, waiting_room) = (sources(&exchange.incoming), exchange.waiting_room.clone());
        self.edit(Edit::Exchange(name.clone(), None));
        waiting_room.inspect(|room| self.remove_queue(room));
        upstream
    }

    fn declare_queue(&mut self, mut queue: QueueDeclaration) -> Result<Outcome, Refusal> {
        let vhost = self.vhost();
        let current = vhost.queue(&queue.name).ok();
        let default_type = vhost.spec.default_queue_type;
        if current.is_none_or(|current| current.kind() == default_type) {
            queue.default_to(default_type);
        }
        queue.check(&vhost.name)?;
        if let Some(current) = current {
            vhost.queue_for(&queue.name, queue.by)?;
            if queue.exclusive != current.owner.is_some() {
                return Err(Refusal::Locked(current.subject()));
            }
            current.check_same(&queue)?;
            return Ok(Outcome::Declared { queue: current.clone(), existed: true });
        } else if !queue.is_generated {
            refuse_reserved(Kind::Queue, &queue.name)?;
        }
        // Counting takes time, and is seldom needed, since few queues are internal.
        let is_reached = |limit: &&usize| {
            vhost.queues.len() >= **limit
                && vhost.queues().filter(|queue| !queue.is_internal()).count() >= **limit
        };
        let limit = vhost.limits.get(&Limit::Queues).filter(|_| !super::is_internal(&queue.name));
        match limit.filter(is_reached) {
            Some(&limit) => {
                Err(Refusal::TooManyQueues { queue: queue.name, vhost: vhost.name.clone(), limit })
            }
            None => Ok(Outcome::Declared { queue: self.add_queue(queue), existed: false }),
        }
    }

    fn add_queue(&mut self, queue: QueueDeclaration) -> Arc<QueueSpec> {
        let QueueDeclaration { name, durable, exclusive, auto_delete, arguments, by, .. } = queue;
        let mut spec = QueueSpec {
            id: self.writer.new_id(),
            shard: self.writer.home_for(&name),
            vhost: self.vhost().name.clone(),
            name,
            durable,
            auto_delete,
            arguments,
            first_arguments: None,
            is_paused: false,
            owner: by.filter(|_| exclusive),
            placement: None,
            policies: Default::default(),
            keeps_all: false,
        };
        spec.policies = self.vhost().policies_of_queue(&spec);
        // One set-up connection often declares every shared queue, so its shard says nothing.
        if self.writer.topology.is_clustered() {
            self.writer.place(&mut spec);
        } else if let Some(by) = by.filter(|_| exclusive || spec.options().is_local == Some(true)) {
            spec.shard = by.shard;
        }
        self.put_queue(spec).0
    }

    /// Also says whether it was there before.
    pub(super) fn put_queue(&mut self, mut spec: QueueSpec) -> (Arc<QueueSpec>, bool) {
        spec.keeps_all = spec.options().keeps_all();
        let spec = Arc::new(spec);
        (spec.clone(), self.edit(Edit::Queue(spec.name.clone(), Some(spec))))
    }

    fn bind(&mut self, binding: Binding, by: Option<ConnectionId>) -> Result<bool, Refusal> {
        self.check_ends(&binding, by)?;
        let source = &self.vhost().exchanges[&binding.source];
        let kind = source.spec.routing_type();
        kind.check_binding(binding.key.as_bytes(), binding.arguments())
            .map_err(Refusal::Precondition)?;
        // A destination has one weight, which is the first that it was given.
        let has_weight = kind == ExchangeType::ConsistentHash
            && self.vhost().bindings_to(&binding.destination).any(|to| to.source == binding.source);
        Ok(has_weight
            || source.outgoing.contains(&binding)
            || self.edit(Edit::Bind(Arc::new(binding))))
    }

    fn unbind(&mut self, binding: Binding, by: Option<ConnectionId>) -> Result<bool, Refusal> {
        match self.check_ends(&binding, by) {
            Err(Refusal::NotFound(..)) => return Ok(false),
            checked => checked?,
        }
        let existed = self.vhost().exchanges[&binding.source].outgoing.contains(&binding);
        if existed {
            let source = binding.source.clone();
            self.edit(Edit::Unbind(Arc::new(binding)));
            self.auto_delete(vec![source]);
        }
        Ok(existed)
    }

    fn check_ends(&self, binding: &Binding, by: Option<ConnectionId>) -> Result<(), Refusal> {
        let exchange = |name: &Name| {
            refuse_default_exchange(name)?;
            self.vhost().exchange(name).map(drop)
        };
        refuse_default_exchange(&binding.source)?;
        match &binding.destination {
            Destination::Queue(name) => self.vhost().queue_for(name, by).map(drop)?,
            Destination::Exchange(name) => exchange(name)?,
        }
        exchange(&binding.source)
    }

    /// Removes those of the exchanges that have lost their last binding, and so on upstream.
    fn auto_delete(&mut self, mut candidates: Vec<Name>) {
        while let Some(name) = candidates.pop() {
            let Some(exchange) = self.vhost().exchanges.get(&name) else { continue };
            if exchange.spec.auto_delete && exchange.outgoing.is_empty() {
                candidates.extend(self.remove_exchange(&name));
            }
        }
    }
}

fn sources(bindings: &Bindings) -> Vec<Name> {
    bindings.iter().map(|binding| binding.source.clone()).collect()
}

fn refuse_default_exchange(name: &str) -> Result<(), Refusal> {
    if name.is_empty() { Err(Refusal::DefaultExchange) } else { Ok(()) }
}

fn refuse_reserved(kind: Kind, name: &Name) -> Result<(), Refusal> {
    match name.starts_with(RESERVED_PREFIX) {
        true => Err(Refusal::ReservedName(kind, name.clone())),
        false => Ok(()),
    }
}
