//! Shovels, federation, sharded queues and migration.

mod cable;
mod kit;

mod federated_exchanges;
mod federated_queues;
mod migration;
mod mishaps;
mod parameters;
mod sharding;
mod shovels;
