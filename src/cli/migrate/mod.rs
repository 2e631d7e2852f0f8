//! `leveret migrate`: copies a RabbitMQ's definitions, and has the broker shovel its messages over.
//!
//! It keeps no state. Whatever has not been confirmed here is still there, so a run that is cut short
//! is simply run again.

mod haul;
mod report;
mod source;
mod survey;

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use hyper::Method;
use serde_json::Value;
use signal_hook::consts::{SIGINT, SIGTERM};

use super::Outcome;
use super::ctl::{Client, Output, Request, TargetOptions, harmless};
use haul::Haul;
use source::Source;
use survey::Survey;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    from: source::Options,
    /// Only this virtual host, and the users who may use it
    #[arg(short = 'p', long)]
    vhost: Option<String>,
    /// List what would not carry over, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go ahead without the definitions that cannot carry over
    #[arg(long)]
    partial: bool,
    /// Move no messages
    #[arg(long, conflicts_with = "follow")]
    definitions_only: bool,
    /// Keep moving messages as they come, until interrupted
    #[arg(long)]
    follow: bool,
    /// How many queues to move at once
    #[arg(long, value_name = "N", default_value_t = 16, conflicts_with = "follow")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    parallel: u16,
    /// Give up on a queue that makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value_t = 60, conflicts_with = "follow")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    patience: u32,
    #[command(flatten, next_help_heading = "The Leveret to move to")]
    target: TargetOptions,
    #[command(flatten, next_help_heading = "Output")]
    output: Output,
}

type Fallible<T> = Result<T, Box<dyn Error>>;

/// An export of many queues takes RabbitMQ minutes.
const REQUEST_TIME: Duration = Duration::from_secs(600);

pub fn run(options: &Options) -> Outcome {
    // An error may quote a name that a client chose.
    migrate(options).map_err(|error| harmless(&error.to_string()).into())
}

fn migrate(options: &Options) -> Outcome {
    let (source, output) = (Source::open(&options.from)?, &options.output);
    let mut survey = Survey::take(&source, options.vhost.as_deref())?;
    output.progress(&survey.summary());
    if options.dry_run {
        report::findings(&survey.findings, output)?;
        return survey.verdict(options.partial);
    }
    for finding in &survey.findings {
        output.progress(&format!("not carried over: {}: {}", finding.what, finding.why));
    }
    survey.verdict(options.partial)?;

    let target = Client::new(options.target.resolve()?, REQUEST_TIME)?;
    survey.spare(&target)?;
    target.send(Request::new(Method::POST).segment("definitions").json(&survey.definitions))?;
    output.progress("Copied the definitions");
    if options.definitions_only {
        return Ok(());
    }

    let is_interrupted = Arc::<AtomicBool>::default();
    for signal in [SIGINT, SIGTERM] {
        // A second one ends it at once.
        signal_hook::flag::register_conditional_default(signal, is_interrupted.clone())?;
        signal_hook::flag::register(signal, is_interrupted.clone())?;
    }
    let mut haul = Haul::new(&source, &target, survey.queues, options);
    let outcome = haul.run(&is_interrupted);
    report::counts(&haul.loads, &source, &target, output)?;
    outcome
}

fn get(client: &Client, path: &[&str]) -> Fallible<Value> {
    Ok(client.send(request(Method::GET, path))?)
}

fn request(method: Method, path: &[&str]) -> Request {
    path.iter().fold(Request::new(method), |request, segment| request.segment(segment))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
