//! `leveret ctl`: rabbitmqctl's verbs, and ours, as a client of the HTTP API.
//!
//! Each subject has a file with a table of its verbs.

mod access;
mod call;
mod client;
mod cluster;
mod connections;
mod definitions;
mod limits;
mod links;
mod messages;
mod output;
mod policies;
mod status;
mod target;
mod topology;
mod verb;

use std::time::Duration;

use self::call::Call;
use self::verb::{Invocation, Verb};
use super::Outcome;

pub use self::client::{Client, Request, if_found};
pub use self::output::{Output, harmless, write_out};
pub use self::target::{Options as TargetOptions, Target};
pub use self::verb::Column;

const SUBJECTS: [&[Verb]; 10] = [
    status::VERBS,
    cluster::VERBS,
    topology::VERBS,
    messages::VERBS,
    connections::VERBS,
    access::VERBS,
    limits::VERBS,
    policies::VERBS,
    links::VERBS,
    definitions::VERBS,
];

#[derive(clap::Args)]
pub struct Options {
    /// The virtual host, for a verb that acts in one [default: /]
    #[arg(short = 'p', long, global = true)]
    vhost: Option<String>,
    #[command(flatten)]
    output: output::Output,
    #[command(flatten)]
    target: target::Options,
    /// Do nothing unless the broker has this node name
    #[arg(short, long, global = true)]
    node: Option<String>,
    /// How long to wait for the broker
    #[arg(short, long, global = true, value_name = "SECONDS", default_value_t = 300)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    #[command(subcommand)]
    invocation: Invocation,
}

pub fn run(options: &Options) -> Outcome {
    // An error may quote a name that a client chose.
    invoke(options).map_err(|error| output::harmless(&error.to_string()).into())
}

fn invoke(options: &Options) -> Outcome {
    let Invocation { verb, arguments } = &options.invocation;
    if options.vhost.is_some() && !verb.takes_vhost() {
        return Err(format!("{} takes no --vhost", verb.name()).into());
    }
    let client =
        Client::new(options.target.resolve()?, Duration::from_secs(options.timeout.into()))?;
    let (vhost, output) = (options.vhost.as_deref(), &options.output);
    let call = Call { verb, arguments, vhost, client, output };
    if verb.name() == status::AWAIT_STARTUP {
        call.client.await_listener()?;
    }
    options.node.iter().try_for_each(|node| status::check_node(&call, node))?;
    (verb.run)(&call)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_shows_every_verb_as_it_is_typed() {
        let manual = include_str!("../../../docs/ctl.md");
        for Verb { usage, .. } in verb::all() {
            assert!(manual.contains(&format!("`{usage}`")), "{usage} is missing");
        }
    }
}
