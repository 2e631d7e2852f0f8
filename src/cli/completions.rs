//! `leveret completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::ctl::write_out;
use super::{Command, Outcome};

pub fn run(shell: Shell) -> Outcome {
    // Written straight to a closed pipe, it would panic.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "leveret", &mut script);
    write_out(script)
}
