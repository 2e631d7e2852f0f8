//! `leveret serve`.

use std::error::Error;
use std::io::{Write, stdout};
use std::path::PathBuf;

use super::Outcome;
use crate::config::Config;
use crate::management;
use crate::runtime::{Broker, Port};

#[derive(clap::Args)]
pub struct Options {
    /// A TOML file of settings. LEVERET_* variables override it, and flags override those
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where messages and definitions are kept [default: leveret-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Where to listen for AMQP [default: 127.0.0.1:5672]
    #[arg(long, value_name = "ADDR")]
    amqp: Option<String>,
    /// Where to listen for HTTP [default: 127.0.0.1:15672]
    #[arg(long, value_name = "ADDR")]
    http: Option<String>,
    /// How many shards to run [default: one for each CPU]
    #[arg(long, value_name = "N")]
    shards: Option<String>,
    /// Any other setting, such as limits.message_size=64MiB
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub fn run(options: &Options) -> Outcome {
    let config = options.config()?;
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    abort_on_panic();

    let (amqp, http) =
        (Port::bind(config.amqp_listen, "--amqp")?, Port::bind(config.http_listen, "--http")?);
    let ready = format!("leveret ready amqp={} http={}", amqp.address, http.address);
    let broker = Broker::start(config, amqp)?;
    management::start(http.listen()?.into(), broker.shards().clone())?;
    // Nobody need be reading.
    writeln!(stdout(), "{ready} shards={}", broker.shards().count()).ok();

    match broker.run() {
        true => Ok(()),
        false => {
            Err("stopped before the disk took the last writes; nothing confirmed is lost".into())
        }
    }
}

impl Options {
    fn config(&self) -> Result<Config, Box<dyn Error>> {
        let mut config = Config::default();
        if let Some(path) = &self.config {
            let text = std::fs::read_to_string(path);
            let text = text.map_err(|error| format!("cannot read {}: {error}", path.display()))?;
            config.set_from_toml(&path.display().to_string(), &text)?;
        }
        for (name, value) in std::env::vars_os() {
            config.set_from_variable(&name.to_string_lossy(), &value.to_string_lossy())?;
        }
        for setting in &self.set {
            let malformed = || format!("--set: expected KEY=VALUE, not {setting:?}");
            let (key, value) = setting.split_once('=').ok_or_else(malformed)?;
            config.set("--set", key.trim(), value)?;
        }
        for (flag, key, value) in [
            ("--data-dir", "data_dir", &self.data_dir),
            ("--amqp", "amqp.listen", &self.amqp),
            ("--http", "http.listen", &self.http),
            ("--shards", "shards", &self.shards),
        ] {
            value.iter().try_for_each(|value| config.set(flag, key, value))?;
        }
        Ok(config)
    }
}

/// A panic would otherwise end one shard and leave the others waiting for it. Recovery is fast.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}
