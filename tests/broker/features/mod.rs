//! What arguments make of queues, consumers and exchanges: one file for each feature.
//!
//! RabbitMQ needs the plugins named in `hash_exchanges`. `LEVERET_KILLS` lengthens the stories that
//! kill the broker under load here too.

pub mod kit;

mod arguments;
mod consumer_priorities;
mod dead_letters;
mod deduplication;
mod delayed_exchange;
mod delayed_retry;
mod expiry;
mod groups;
mod hash_exchanges;
mod immediate;
mod length_limits;
mod priorities;
mod quorum;
mod selectors;
mod single_active;
mod stream_offsets;
mod streams;
mod together;
