//! The one place where topology commands are checked and ordered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::model::Bindings;
use super::{Binding, Change, Destination, ExchangeSpec, QueueSpec, REPLY_TO, Topology};
use crate::base::{ConnectionId, Kind, Name, QueueId, Refusal, ShardId};
use crate::message::TableBuf;
use crate::routing::ExchangeType;

#[derive(Clone, Debug)]
pub enum Command {
    DeclareExchange(ExchangeSpec),
    DeleteExchange {
        name: Name,
        if_unused: bool,
    },
    DeclareQueue(QueueDeclaration),
    /// Makes the queue behind a direct reply-to address.
    DeclareReplyQueue(ConnectionId),
    /// Sent by the queue itself, which alone knows whether it is empty or in use.
    DeleteQueue {
        queue: Arc<QueueSpec>,
        messages: u32,
    },
    Bind(Binding, ConnectionId),
    Unbind(Binding, ConnectionId),
    /// Deletes a connection's exclusive queues.
    Disconnect(ConnectionId),
}

#[derive(Clone, Debug)]
pub struct QueueDeclaration {
    /// Empty asks for a generated name.
    pub name: Name,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: TableBuf,
    pub by: ConnectionId,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    Done,
    Declared(Arc<QueueSpec>),
    Deleted { messages: u32 },
}

/// Its model runs ahead of the shards', which see a change only once it is durable.
#[derive(Debug)]
pub struct Writer {
    topology: Topology,
    queues_on_shard: Vec<usize>,
    exclusive: BTreeMap<ConnectionId, BTreeSet<Name>>,
    next_id: QueueId,
    random: fastrand::Rng,
    /// What the current command has changed, and whether each change must be stored.
    changes: Vec<(Change, bool)>,
}

const RESERVED_PREFIX: &str = "amq.";

impl Writer {
    pub fn new(definitions: &[Change], shards: usize, epoch: u32, seed: u64) -> Self {
        let mut writer = Self {
            topology: Topology::default(),
            queues_on_shard: vec![0; shards],
            exclusive: BTreeMap::new(),
            next_id: QueueId::first_of_epoch(epoch),
            random: fastrand::Rng::with_seed(seed),
            changes: Vec::new(),
        };
        definitions.iter().for_each(|change| writer.topology.apply(change));
        writer.topology.queues().for_each(|queue| writer.queues_on_shard[queue.shard.index()] += 1);
        writer
    }

    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Returns the outcome and the changes made, each with whether it must be stored.
    pub fn execute(&mut self, command: Command) -> (Result<Outcome, Refusal>, Vec<(Change, bool)>) {
        let done = |()| Outcome::Done;
        let outcome = match command {
            Command::DeclareExchange(spec) => self.declare_exchange(spec).map(done),
            Command::DeleteExchange { name, if_unused } => {
                self.delete_exchange(&name, if_unused).map(done)
            }
            Command::DeclareQueue(queue) => self.declare_queue(queue).map(Outcome::Declared),
            Command::DeclareReplyQueue(by) => Ok(Outcome::Declared(self.add_reply_queue(by))),
            Command::DeleteQueue { queue, messages } => {
                if self.topology.queue(&queue.name).is_some_and(|found| found.id == queue.id) {
                    self.remove_queue(&queue.name);
                }
                Ok(Outcome::Deleted { messages })
            }
            Command::Bind(binding, by) => self.bind(binding, by).map(done),
            Command::Unbind(binding, by) => self.unbind(binding, by).map(done),
            Command::Disconnect(connection) => {
                let names = self.exclusive.remove(&connection).unwrap_or_default();
                names.iter().for_each(|name| self.remove_queue(name));
                Ok(Outcome::Done)
            }
        };
        (outcome, std::mem::take(&mut self.changes))
    }

    fn declare_exchange(&mut self, spec: ExchangeSpec) -> Result<(), Refusal> {
        refuse_default_exchange(&spec.name)?;
        if let Some(current) = self.topology.exchange(&spec.name) {
            return current.check_same(&spec);
        }
        refuse_reserved(Kind::Exchange, &spec.name)?;
        spec.check()?;
        if let Some(name) = spec.waiting_room() {
            let (id, shard) = (self.new_id(), self.emptiest_shard());
            let (durable, auto_delete, arguments) = (spec.durable, false, TableBuf::default());
            self.place(QueueSpec { id, name, durable, auto_delete, arguments, owner: None, shard });
        }
        self.change(Change::AddExchange(Arc::new(spec)));
        Ok(())
    }

    fn delete_exchange(&mut self, name: &Name, if_unused: bool) -> Result<(), Refusal> {
        refuse_default_exchange(name)?;
        refuse_reserved(Kind::Exchange, name)?;
        let Some(exchange) = self.topology.exchanges.get(name) else { return Ok(()) };
        if if_unused && !exchange.outgoing.is_empty() {
            return Err(Refusal::InUse(Kind::Exchange, name.clone()));
        }
        let upstream = self.remove_exchange(name);
        self.auto_delete(upstream);
        Ok(())
    }

    /// Returns the exchanges that were bound to it.
    fn remove_exchange(&mut self, name: &Name) -> Vec<Name> {
        let exchange = &self.topology.exchanges[name];
        let (upstream, waiting_room) = (sources(&exchange.incoming), exchange.waiting_room.clone());
        self.change(Change::RemoveExchange(name.clone()));
        waiting_room.inspect(|room| self.remove_queue(room));
        upstream
    }

    fn declare_queue(&mut self, mut queue: QueueDeclaration) -> Result<Arc<QueueSpec>, Refusal> {
        let client_local = queue.check()?.client_local;
        if queue.name.is_empty() {
            queue.name = Name::generate("amq.gen-", &mut self.random);
        } else if self.topology.queue(&queue.name).is_none() {
            refuse_reserved(Kind::Queue, &queue.name)?;
        }
        let Some(current) = self.topology.queue(&queue.name) else {
            return Ok(self.add_queue(queue, client_local));
        };
        self.topology.queue_for(&queue.name, queue.by)?;
        if queue.exclusive != current.owner.is_some() {
            return Err(Refusal::Locked(queue.name));
        }
        current.check_same(&queue)?;
        Ok(current.clone())
    }

    fn add_reply_queue(&mut self, by: ConnectionId) -> Arc<QueueSpec> {
        let name = Name::generate(&format!("{REPLY_TO}."), &mut self.random);
        let arguments = TableBuf::default();
        let (durable, exclusive, auto_delete) = (false, true, true);
        self.add_queue(
            QueueDeclaration { name, durable, exclusive, auto_delete, arguments, by },
            true,
        )
    }

    fn add_queue(&mut self, queue: QueueDeclaration, client_local: bool) -> Arc<QueueSpec> {
        let QueueDeclaration { name, durable, exclusive, auto_delete, arguments, by } = queue;
        // One set-up connection often declares every shared queue, so its shard says nothing.
        let shard = if exclusive || client_local { by.shard } else { self.emptiest_shard() };
        if exclusive {
            self.exclusive.entry(by).or_default().insert(name.clone());
        }
        let (id, owner) = (self.new_id(), exclusive.then_some(by));
        self.place(QueueSpec { id, name, durable, auto_delete, arguments, owner, shard })
    }

    fn place(&mut self, spec: QueueSpec) -> Arc<QueueSpec> {
        let spec = Arc::new(spec);
        self.queues_on_shard[spec.shard.index()] += 1;
        self.change(Change::AddQueue(spec.clone()));
        spec
    }

    fn emptiest_shard(&self) -> ShardId {
        let loads = (0..).map(ShardId).zip(&self.queues_on_shard);
        loads.min_by_key(|(_, queues)| **queues).map(|(shard, _)| shard).unwrap_or_default()
    }

    fn new_id(&mut self) -> QueueId {
        self.next_id.0 += 1;
        self.next_id
    }

    fn remove_queue(&mut self, name: &Name) {
        let Some(queue) = self.topology.queues.get(name) else { return };
        self.queues_on_shard[queue.spec.shard.index()] -= 1;
        if let Some(names) = queue.spec.owner.and_then(|owner| self.exclusive.get_mut(&owner)) {
            names.remove(name);
        }
        let upstream = sources(&queue.incoming);
        self.change(Change::RemoveQueue(name.clone()));
        self.auto_delete(upstream);
    }

    fn bind(&mut self, binding: Binding, by: ConnectionId) -> Result<(), Refusal> {
        self.check_ends(&binding, by)?;
        let source = &self.topology.exchanges[&binding.source];
        let kind = source.spec.routing_type();
        kind.check_binding(binding.key.as_bytes(), binding.arguments.table())
            .map_err(Refusal::Precondition)?;
        // A destination has one weight, which is the first that it was given.
        let has_weight = kind == ExchangeType::ConsistentHash
            && self
                .topology
                .bindings_to(&binding.destination)
                .any(|to| to.source == binding.source);
        if !has_weight && !source.outgoing.contains(&binding) {
            self.change(Change::Bind(Arc::new(binding)));
        }
        Ok(())
    }

    fn unbind(&mut self, binding: Binding, by: ConnectionId) -> Result<(), Refusal> {
        match self.check_ends(&binding, by) {
            Err(Refusal::NotFound(..)) => return Ok(()),
            checked => checked?,
        }
        if self.topology.exchanges[&binding.source].outgoing.contains(&binding) {
            let source = binding.source.clone();
            self.change(Change::Unbind(Arc::new(binding)));
            self.auto_delete(vec![source]);
        }
        Ok(())
    }

    fn check_ends(&self, binding: &Binding, by: ConnectionId) -> Result<(), Refusal> {
        let exchange = |name: &Name| {
            refuse_default_exchange(name)?;
            let missing = || Refusal::NotFound(Kind::Exchange, name.clone());
            self.topology.exchange(name).map(drop).ok_or_else(missing)
        };
        refuse_default_exchange(&binding.source)?;
        match &binding.destination {
            Destination::Queue(name) => self.topology.queue_for(name, by).map(drop)?,
            Destination::Exchange(name) => exchange(name)?,
        }
        exchange(&binding.source)
    }

    /// Removes those of the exchanges that have lost their last binding, and so on upstream.
    fn auto_delete(&mut self, mut candidates: Vec<Name>) {
        while let Some(name) = candidates.pop() {
            let Some(exchange) = self.topology.exchanges.get(&name) else { continue };
            if exchange.spec.auto_delete && exchange.outgoing.is_empty() {
                candidates.extend(self.remove_exchange(&name));
            }
        }
    }

    fn change(&mut self, change: Change) {
        let durable = self.topology.is_durable(&change);
        self.topology.apply(&change);
        self.changes.push((change, durable));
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
