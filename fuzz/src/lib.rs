//! Nothing from a socket or a disk may make a shard panic, spin or run out of memory.
//!
//! Each target reads its input as a series of choices, so it needs no corpus to start from.

pub mod amqp10;
pub mod frames;
mod methods;
mod mutations;
pub mod recovery;
#[path = "../../tests/rig/mod.rs"]
pub mod rig;
pub mod sections;
pub mod selectors;
/// The store's own framing, with which a mutated record gets valid checksums.
#[path = "../../src/store/frame.rs"]
pub mod store_frame;
mod values;

use leveret::amqp091::frame::FrameType;
use leveret::config::Config;

use rig::{Rig, wire};

/// Small enough for a short input to reach segments, checkpoints and each limit.
fn config() -> Config {
    let mut config = Config { log_file_size: 64 << 10, ..Config::default() };
    config.limits.message_size = 200 << 10;
    config.limits.transaction_size = 100 << 10;
    config.limits.channels = 4;
    config.limits.consumers = 4;
    config
}

/// Whatever the others did, a new client is served.
fn assert_serves_a_newcomer(rig: &mut Rig) {
    let (newcomer, queue, body) = (rig.connect(), "the newcomer's own", b"still here");
    let publish = wire::publish("", queue, wire::TRANSIENT, body);
    rig.send(newcomer, &[wire::durable_queue(queue), publish, wire::get(queue)].concat());
    let received = &rig.peers[newcomer].received;
    assert!(received.ends_with(&wire::frame(FrameType::Body, 1, body)));
}
