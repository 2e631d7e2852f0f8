//! What the tests are written with: a broker to run, a client to drive it, and patience.

mod broker;
mod client;
mod cluster;
mod drive;
mod http;
mod login;
mod message;
mod methods;
mod mount;
mod process;
mod verbs;
pub mod wire;

use std::io::{Write, stderr};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use amq_protocol::protocol::{BasicProperties, basic, channel, confirm, connection};
pub use amq_protocol::protocol::{exchange, queue, tx};
pub use amq_protocol::types::{AMQPValue, FieldTable};
pub use serde_json::{Value, json};

pub use self::broker::{
    BorrowedVhost, Broker, Endpoint, on_any_broker, on_leveret, on_leveret_with,
    once_on_any_broker, only_leveret,
};
pub use self::client::{Client, Closed};
pub use self::cluster::Cluster;
pub use self::drive::Fault;
pub use self::http::{Api, assert_has, encoded, has};
pub use self::login::Login;
pub use self::message::{Content, Message, number_of, numbered_body, to, to_queue};
pub use self::methods::*;
pub use self::mount::on_a_volume;
pub use self::process::{Process, assert_refused, leveret, serve};

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

/// What `Client::drain` returns for an empty queue.
pub const NOTHING: [&str; 0] = [];

/// How long any one wait may last. It only turns a hang into a failure, so it is generous.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `condition` holds.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

pub fn number_from_env(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("a whole number"))
}

/// Says why a test cannot run here. Unlike `eprintln!`, this shows although the test passes.
pub fn skip(reason: &str) {
    writeln!(stderr(), "skipped {}: {reason}", thread::current().name().unwrap_or("a test")).ok();
}
