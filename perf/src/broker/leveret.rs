//! Starts `leveret serve`.

use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Launcher, Server};
use crate::process::Process;

const START_TIMEOUT: Duration = Duration::from_secs(300);

pub fn spawn(launcher: &Launcher, data: &Path, log: File) -> Result<Server> {
    let mut command = Command::new(&launcher.program);
    command.args(["serve", "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0"]);
    command.arg("--data-dir").arg(data).arg("--shards").arg(launcher.shards.to_string());
    for setting in &launcher.settings {
        command.arg("--set").arg(setting);
    }
    let mut process = Process::spawn(command.stdout(Stdio::piped()).stderr(log), &launcher.cpus)?;

    let line = process.next_line(START_TIMEOUT)?.context("it exited")?;
    let address = parse_ready(&line).with_context(|| format!("it printed `{line}`"))?;
    Ok(Server { address, process, _port_mapper: None })
}

fn parse_ready(line: &str) -> Option<SocketAddr> {
    let mut fields = line.strip_prefix("leveret ready ")?.split(' ');
    fields.find_map(|field| field.strip_prefix("amqp="))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ready_line_gives_the_amqp_address() {
        let line = "leveret ready amqp=127.0.0.1:5672 http=127.0.0.1:15672 shards=4";

        assert_eq!(parse_ready(line), Some(([127, 0, 0, 1], 5672).into()));
        assert_eq!(parse_ready("leveret starting amqp=127.0.0.1:5672"), None);
    }
}
