//! The load generator: one thread that drives any number of producers and consumers.

mod audit;
pub mod circuit;
mod clock;
mod confirms;
mod consumer;
mod engine;
mod fleet;
mod latency;
mod link;
mod meter;
mod options;
mod outbox;
mod producer;
mod publisher;
mod report;
mod stamp;
mod topology;

use std::hash::{BuildHasher, RandomState};

use anyhow::Result;

use crate::amqp::Client;
pub use audit::{Audit, Trail};
use engine::Engine;
use fleet::Fleet;
pub use latency::{Latency, Percentiles};
pub use options::{CatchUp, Options, expand_perftest_flags, parse_table};
pub use publisher::Publisher;
pub use report::{Report, Second};
pub use stamp::{Origin, Stamp};

/// What an observer hears during a run. It is called on the generator's thread, so it must be quick.
pub enum Progress {
    /// Measuring starts, or starts over because what came before was preparation.
    WindowOpened,
    Second(Second),
    WindowClosed,
}

/// Runs a load to its end. `dial` opens a connection for each consumer and then each producer.
///
/// The error is a [`crate::amqp::Refusal`] if the broker would not let the load be set up.
pub fn run(
    options: &Options,
    dial: impl FnMut() -> Result<Client>,
    mut observer: impl FnMut(Progress),
) -> Result<Report> {
    options.validate()?;
    let run = RandomState::new().hash_one(()) as u16;
    let fleet = Fleet::connect(options, run, dial)?;
    Engine::new(fleet, options, run, &mut observer)?.run()
}
