//! Leveret, an AMQP 0-9-1 and 1.0 broker with one shard for each core.
//!
//! The modules are layers, and each imports only from those listed before it. Up to `shard` they
//! are pure: time and bytes come in as arguments, and effects go out into buffers.
//! `docs/architecture.md` is the guide.

pub mod base;

pub mod config;

pub mod message;

pub mod routing;

pub mod topology;

pub mod store;

pub mod mail;

pub mod queue;

pub mod cluster;

pub mod front;

pub mod amqp091;

pub mod amqp10;

pub mod links;

pub mod shard;

pub mod runtime;

pub mod management;

pub mod cli;
