//! Nothing from a socket or a disk may make a shard panic, spin or run out of memory.
//!
//! Each target reads its input as a series of choices, so it needs no corpus to start from.

pub mod frames;
mod methods;
mod mutations;
pub mod recovery;
#[path = "../../tests/rig/mod.rs"]
pub mod rig;
/// The store's own framing, with which a mutated record gets valid checksums.
#[path = "../../src/store/frame.rs"]
pub mod store_frame;

use leveret::config::Config;

/// Small enough for a short input to reach segments, checkpoints and each limit.
fn config() -> Config {
    let mut config = Config { log_file_size: 64 << 10, ..Config::default() };
    config.limits.message_size = 200 << 10;
    config.limits.transaction_size = 100 << 10;
    config.limits.channels = 4;
    config.limits.consumers = 4;
    config
}
