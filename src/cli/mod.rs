//! The `leveret` command.

mod check_data;
mod completions;
mod ctl;
mod migrate;
mod readiness;
mod serve;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Run the broker
    Serve(serve::Options),
    /// Check the settings that `serve` would run with, and the files that they name
    CheckConfig(serve::Options),
    /// Verify the data directory of a stopped broker, changing nothing
    CheckData {
        #[arg(value_name = "DIR")]
        data_dir: PathBuf,
    },
    /// Manage a running broker, with rabbitmqctl's verbs
    Ctl(Box<ctl::Options>),
    /// Copy a running RabbitMQ's definitions to a running broker, and move its messages
    Migrate(Box<migrate::Options>),
    /// Print a script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
}

type Outcome = Result<(), Box<dyn Error>>;

pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(options) => serve::run(&options),
        Command::CheckConfig(options) => serve::check(&options),
        Command::CheckData { data_dir } => check_data::run(&data_dir),
        Command::Ctl(options) => ctl::run(&options),
        Command::Migrate(options) => migrate::run(&options),
        Command::Completions { shell } => completions::run(shell),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
