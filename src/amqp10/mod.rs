//! AMQP 1.0: frames, and the state machines of connections, sessions and links. It also maps JMS,
//! as Qpid JMS speaks it, onto queues and exchanges.

mod address;
mod connection;
mod fault;
pub mod frame;
mod output;
mod session;

use crate::base::{Name, Time};
use crate::front::Peer;

pub use connection::Amqp10;

/// The client's container, as its sessions share it.
#[derive(Debug)]
struct Remote {
    peer: Peer,
    container_id: Name,
    /// Marks what it publishes, for consumers that want none of their own.
    origin: i64,
    /// The weight of the deliveries that wait for link credit or a session's window.
    held_back: usize,
    /// When a queue browser is to try again.
    browse_due: Time,
}

/// What clients are told that a broker with no name of its own is called.
const NODE: &str = "leveret";
