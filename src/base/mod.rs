//! The vocabulary that every layer shares: addresses, names, time, counts and refusals.

mod address;
mod name;
mod numbered;
mod outbox;
mod refusal;
mod tally;
mod time;
mod traffic;

pub use address::{ChannelId, ConnectionId, NodeId, QueueId, QueueRef, ShardId};
pub use name::Name;
pub use numbered::Numbered;
pub use outbox::Outbox;
pub use refusal::{Kind, Refusal, Right, Subject};
pub use tally::{Seat, Tally};
pub use time::{Time, Timers};
pub use traffic::{Event, Sizes, Traffic, Waits};

pub type HashMap<K, V> = std::collections::HashMap<K, V, ahash::RandomState>;
/// Iterates in an order that depends on its history alone, so simulations repeat.
pub type IndexMap<K, V> = indexmap::IndexMap<K, V, ahash::RandomState>;
pub type IndexSet<T> = indexmap::IndexSet<T, ahash::RandomState>;
