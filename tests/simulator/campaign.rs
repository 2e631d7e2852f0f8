//! Runs a scenario over many seeds, and reports what they reached and which of them failed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::{env, fmt, panic};

/// How often each thing of note has happened.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tally(BTreeMap<&'static str, u64>);

/// One broken rule tends to fail many seeds, and the first few say it all.
const FAILURES_MAX: usize = 5;

/// `default_count` seeds are run unless the environment asks for others.
pub fn run(name: &str, default_count: u64, scenario: fn(u64) -> Tally) {
    let seeds = seeds(default_count);
    let (mut total, mut failed) = (Tally::default(), Vec::new());
    for seed in seeds.clone() {
        match panic::catch_unwind(|| traced(|| scenario(seed))) {
            Ok(tally) => total.absorb(tally),
            Err(_) => {
                eprintln!(
                    "replay: make simulate SCENARIO={name} FIRST_SEED={seed} SEEDS=1 TRACE=1"
                );
                failed.push(seed);
            }
        }
        if failed.len() == FAILURES_MAX {
            break;
        }
    }
    assert!(failed.is_empty(), "{name} fails with seeds {failed:?}");
    println!("{name}: seeds {seeds:?} pass, and reached\n{total}");
    if seeds == (0..default_count) {
        assert!(total.0.values().all(|count| *count > 0), "the fixed seeds reach too little");
    }
}

fn seeds(default_count: u64) -> Range<u64> {
    let first = setting("FIRST_SEED").unwrap_or(0);
    first..first + setting("SEEDS").unwrap_or(default_count)
}

fn setting(name: &str) -> Option<u64> {
    let text = env::var(format!("SIMULATOR_{name}")).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

fn traced(scenario: impl FnOnce() -> Tally) -> Tally {
    if setting("TRACE").is_none() {
        return scenario();
    }
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
    let subscriber = subscriber.without_time().with_target(false).with_test_writer().finish();
    tracing::subscriber::with_default(subscriber, scenario)
}

impl Tally {
    pub fn add(&mut self, what: &'static str, count: u64) {
        *self.0.entry(what).or_default() += count;
    }

    pub fn absorb(&mut self, other: Self) {
        other.0.into_iter().for_each(|(what, count)| self.add(what, count));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>12} {what}"))
    }
}
