//! Starts `leveret serve`.

use std::fs::File;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Launcher, Seat, Server, node_name};
use crate::process::Process;

const START_TIMEOUT: Duration = Duration::from_secs(300);

pub fn spawn(launcher: &Launcher, data: &Path, seat: Option<&Seat>, log: File) -> Result<Server> {
    let mut command = Command::new(&launcher.program);
    let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
    let (amqp, http) = seat.map_or((any_port, any_port), |seat| (seat.amqp, seat.http));
    command.args(["serve", "--amqp", &amqp.to_string(), "--http", &http.to_string()]);
    if let Some(seat) = seat {
        let peers: Vec<_> = seat.peers.iter().map(SocketAddr::to_string).collect();
        command.args(["--node", &node_name(seat.index), "--cluster-listen", &peers[seat.index]]);
        command.args(["--peers", &peers.join(",")]).env("LEVERET_CLUSTER_SECRET", &seat.secret);
    }
    command.arg("--data-dir").arg(data).arg("--shards").arg(launcher.shards.to_string());
    for setting in &launcher.settings {
        command.arg("--set").arg(setting);
    }
    if launcher.is_tls {
        command.args(["--set", "amqp.tls_listen=127.0.0.1:0"]);
        for (setting, file) in ["certificate", "key"].iter().zip(launcher.tls_files()) {
            command.arg("--set").arg(format!("tls.{setting}={}", file.display()));
        }
    }
    let mut process = Process::spawn(command.stdout(Stdio::piped()).stderr(log), &launcher.cpus)?;

    let line = process.next_line(START_TIMEOUT)?.context("it exited")?;
    let scheme = if launcher.is_tls { "amqps" } else { "amqp" };
    let address = parse_ready(&line, scheme).with_context(|| format!("it printed `{line}`"))?;
    let http_address = parse_ready(&line, "http");
    Ok(Server { address, http_address, trust: None, process, _port_mapper: None })
}

fn parse_ready(line: &str, scheme: &str) -> Option<SocketAddr> {
    let mut fields = line.strip_prefix("leveret ready ")?.split(' ');
    fields.find_map(|field| field.strip_prefix(scheme)?.strip_prefix('='))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ready_line_gives_the_amqp_address() {
        let line = "leveret ready amqp=127.0.0.1:5672 http=127.0.0.1:15672 shards=4";

        assert_eq!(parse_ready(line, "amqp"), Some(([127, 0, 0, 1], 5672).into()));
        assert_eq!(parse_ready("leveret starting amqp=127.0.0.1:5672", "amqp"), None);
    }
}
