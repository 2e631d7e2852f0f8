//! `leveret check-data`.

use std::io::{Write, stdout};
use std::path::Path;

use super::Outcome;
use crate::runtime::DataDir;
use crate::store::{self, Damage, Report};

pub fn run(data_dir: &Path) -> Outcome {
    let Report { queues, messages, damage } = store::check(&DataDir::open(data_dir)?)?;
    for Damage { file, offset } in &damage {
        writeln!(stdout(), "damaged: {file} at offset {offset}")?;
    }
    writeln!(stdout(), "durable queues: {queues}\nsound messages: {messages}")?;
    match damage.is_empty() {
        true => Ok(()),
        false => Err("found damage; a broker will skip it and keep the files in damaged/".into()),
    }
}
