//! What clients and operators ask of the topology's writer.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Binding, Change, ClusterOrder, ExchangeSpec, QueueSpec};
use crate::base::{ConnectionId, Name};
use crate::message::TableBuf;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    In(Name, Order),
    /// Sets or removes a vhost, a user, a permission, a policy, a limit or a parameter.
    Set(Change),
    /// Deletes a connection's exclusive queues.
    Disconnect(ConnectionId),
    /// Takes effect whole or not at all.
    Batch(Vec<Command>),
    Cluster(ClusterOrder),
}

/// A command for an exchange, a queue or a binding. An operator's has no connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    DeclareExchange(ExchangeSpec),
    DeleteExchange {
        name: Name,
        if_unused: bool,
    },
    DeclareQueue(QueueDeclaration),
    /// Sent by the queue itself, which alone knows whether it is empty or in use.
    DeleteQueue {
        queue: Arc<QueueSpec>,
        messages: u32,
    },
    Pause {
        queue: Name,
        is_paused: bool,
    },
    ChangeArguments {
        queue: Name,
        arguments: TableBuf,
    },
    Bind(Binding, Option<ConnectionId>),
    Unbind(Binding, Option<ConnectionId>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueueDeclaration {
    pub name: Name,
    /// The broker chose the name, so it may be a reserved one.
    pub is_generated: bool,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: TableBuf,
    pub by: Option<ConnectionId>,
}

#[derive(Clone, Debug)]
pub enum Outcome {
    /// Says whether the name had a value before.
    Done {
        existed: bool,
    },
    Declared {
        queue: Arc<QueueSpec>,
        existed: bool,
    },
    Deleted {
        messages: u32,
    },
}
