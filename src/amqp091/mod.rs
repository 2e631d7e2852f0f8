//! AMQP 0-9-1: frames, and the state machines of connections and channels.

mod channel;
mod connection;
pub mod frame;
mod handshake;
mod method;
mod output;

pub use connection::Amqp091;
