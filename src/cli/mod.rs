//! The `leveret` command.

mod check_data;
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
    /// Verify the data directory of a stopped broker, changing nothing
    CheckData {
        #[arg(value_name = "DIR")]
        data_dir: PathBuf,
    },
}

type Outcome = Result<(), Box<dyn Error>>;

pub fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(options) => serve::run(&options),
        Command::CheckData { data_dir } => check_data::run(&data_dir),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
