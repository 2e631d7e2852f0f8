//! Finds the entries of a definitions file that an import would refuse or leave out.

use serde_json::Value;

use super::definitions::{self, SECTIONS};
use super::failure::{Failure, Fallible};
use super::fields::Fields;
use crate::config::Config;
use crate::topology::{Change, Command, Edit, Topology, Writer};

pub struct Rejection {
    pub section: &'static str,
    pub entry: Value,
    pub reason: String,
}

/// Tries each entry on a new broker, and takes out those that fail, and so those that need them.
pub fn screen(file: &mut Value) -> Vec<Rejection> {
    let (config, mut rejections) = (Config::default(), Vec::new());
    let first = Topology::first_changes(&config.access, &mut fastrand::Rng::new());
    let mut writer = Writer::new(&first, 1, 1);
    for section in SECTIONS {
        let Some(entries) = file.get_mut(section).and_then(Value::as_array_mut) else { continue };
        entries.retain(|entry| {
            let fault = try_entry(section, entry, &mut writer, &config).err();
            let reject =
                |fault: Failure| Rejection { section, entry: entry.clone(), reason: fault.reason };
            fault.map(|fault| rejections.push(reject(fault))).is_none()
        });
    }
    rejections
}

fn try_entry(section: &str, entry: &Value, writer: &mut Writer, config: &Config) -> Fallible<()> {
    let (fields, depth_max) = (Fields::of(entry.clone())?, config.limits.table_depth);
    let mut commands = definitions::read(section, &fields, None, writer.topology(), depth_max)?;
    if section == "bindings" && commands.is_empty() {
        return Err(Failure::bad("Leveret has no such exchange"));
    }
    // An import sets limits last.
    commands.retain(|it| !matches!(it, Command::Set(Change::In(_, Edit::Limit(..)))));
    writer.execute(Command::Batch(commands)).outcome.map(drop).map_err(Failure::bad)
}
