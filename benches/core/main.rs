//! Benchmarks of the pure layers, with no system calls. `leveret-perf` measures the whole broker.
//!
//! `make bench ARGS=routing` runs one group.

mod framing;
mod log;
mod queue;
#[path = "../../tests/rig/mod.rs"]
pub mod rig;
mod routing;

use criterion::{criterion_group, criterion_main};
use leveret::config::Config;

use rig::Rig;

/// The broker's own.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The messages of one iteration.
const BATCH: usize = 1000;
const BODY_SIZES: [usize; 2] = [16, 1024];

criterion_group!(all, framing::bench, routing::bench, queue::bench, log::bench);
criterion_main!(all);

/// A new broker, on which peer 0 has sent these frames.
fn rig_after(shards: usize, frames: &[Vec<u8>]) -> Rig {
    let mut rig = Rig::start(Default::default(), shards, Config::default()).unwrap();
    let peer = rig.connect();
    rig.send(peer, &frames.concat());
    rig
}

/// Sends `frames` as peer 0, and checks that they caused this many deliveries.
fn exchange(rig: &mut Rig, frames: &[u8], deliveries: usize) {
    let delivered = |rig: &Rig| rig.shards[0].counts().clients.traffic.deliveries() as usize;
    let before = delivered(rig);
    rig.send(0, frames);
    rig.peers[0].received.clear();
    assert!(rig.is_open(0) && delivered(rig) - before == deliveries);
}
