//! `leveret-perf run`: one load against a broker that is already running.

use anyhow::Result;
use clap::{ArgAction, Args};

use crate::amqp::{Client, Endpoint};
use crate::load::{self, Progress};

#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct Command {
    /// The broker
    #[arg(short = 'h', long, default_value = "amqp://guest:guest@127.0.0.1:5672")]
    uri: Endpoint,
    /// Heartbeat interval; 0 for none [default: the broker's]
    #[arg(short = 'b', long, value_name = "SECONDS")]
    heartbeat: Option<u16>,
    #[command(flatten)]
    load: load::Options,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Print help
    #[arg(long, action = ArgAction::Help)]
    help: Option<bool>,
}

impl Command {
    pub fn run(mut self) -> Result<()> {
        self.uri.heartbeat_seconds = self.heartbeat;
        let show_live = |progress| {
            if let Progress::Second(second) = progress {
                // Formatted first, since stderr would take a system call for each piece.
                let line = format!("{second}\n");
                eprint!("{line}");
            }
        };
        let report = load::run(&self.load, || Client::connect(&self.uri), show_live)?;
        if self.json {
            println!("{}", serde_json::to_string_pretty(&report)?);
        } else {
            print!("{report}");
        }
        report.check()
    }
}
