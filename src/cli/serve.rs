//! `leveret serve`, and `leveret check-config`, which takes the same options.

use std::error::Error;
use std::io::{Write, stdout};
use std::path::PathBuf;
use std::sync::Arc;

use rustix::fs::Mode;

use super::Outcome;
use crate::config::Config;
use crate::links::Shovel;
use crate::management::{DefinitionsFile, Management};
use crate::runtime::{Broker, ClusterKey, Port, Protocol, Tls};

type Fallible<T> = Result<T, Box<dyn Error>>;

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
    /// This node's name in its cluster [default: leveret@HOST]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// Where to listen for the other nodes. Needs LEVERET_CLUSTER_SECRET [default: no cluster]
    #[arg(long, value_name = "ADDR")]
    cluster_listen: Option<String>,
    /// The cluster's nodes, this one included, and the same on each
    #[arg(long, value_name = "ADDR,ADDR,ADDR")]
    peers: Option<String>,
    /// Any other setting, such as limits.message_size=64MiB
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

pub fn run(options: &Options) -> Outcome {
    let mut config = options.config()?;
    start_logging(&config);
    abort_on_panic();
    rustix::process::umask(Mode::from_raw_mode(0o077));

    let (tls, definitions) = read_files(&config)?;
    let wanted = [
        (config.amqp.plain, Protocol::Amqp),
        (config.amqp.tls, Protocol::Amqps),
        (config.http.plain, Protocol::Http),
        (config.http.tls, Protocol::Https),
        (config.cluster.listen, Protocol::Cluster),
    ];
    let ports =
        wanted.into_iter().filter_map(|(address, protocol)| Some(Port::bind(address?, protocol)));
    let mut ports: Vec<_> = ports.collect::<Result<_, _>>()?;
    let listeners: Vec<_> = ports.iter().map(|port| (port.protocol, port.address)).collect();
    let for_peers = ports.pop_if(|port| port.protocol == Protocol::Cluster);
    config.cluster.listen = for_peers.as_ref().map(|port| port.address);
    let for_peers = for_peers.zip(ClusterKey::open(&config.cluster)?);
    let (amqp, http): (Vec<_>, _) = ports
        .into_iter()
        .partition(|port| matches!(port.protocol, Protocol::Amqp | Protocol::Amqps));

    let mut broker = Broker::start(config, tls.clone())?;
    let management = Management::new(broker.shards().clone(), tls, listeners.clone())?;
    let is_clustered = for_peers.is_some();
    for_peers.map_or(Ok(()), |(port, key)| broker.open_to_peers(port, key))?;
    let prepared = management.serve(http, definitions)?;
    // A node may wait for its peers for any length of time, and must heed signals meanwhile.
    let mut outcome = (!is_clustered).then(|| prepared.recv()).transpose()?;
    if !broker
        .mind(|| outcome.is_some() || prepared.try_recv().map(|it| outcome = Some(it)).is_ok())
    {
        return Ok(broker.run()?);
    }
    outcome.transpose()?;
    amqp.into_iter().try_for_each(|port| broker.open(port))?;

    let listeners =
        listeners.iter().map(|(protocol, address)| format!("{}={address} ", protocol.scheme()));
    let (listeners, shards) = (listeners.collect::<String>(), broker.shards().ids().len());
    // Nobody need be reading.
    writeln!(stdout(), "leveret ready {listeners}shards={shards}").ok();
    super::readiness::notify_ready();

    Ok(broker.run()?)
}

/// `leveret check-config`.
pub fn check(options: &Options) -> Outcome {
    let config = options.config()?;
    ClusterKey::open(&config.cluster)?;
    if let (_, Some(definitions)) = read_files(&config)? {
        definitions.try_on_a_new_broker(&config)?;
    }
    Ok(writeln!(stdout(), "the configuration is valid")?)
}

/// The certificates and the definitions that the settings name.
fn read_files(config: &Config) -> Fallible<(Option<Arc<Tls>>, Option<DefinitionsFile>)> {
    let definitions = config.access.definitions_file.as_deref().map(DefinitionsFile::read);
    Ok((Tls::open(&config.tls)?, definitions.transpose()?))
}

fn start_logging(config: &Config) {
    let logs = tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(config.log_level)
        .with_target(false)
        .log_internal_errors(false);
    if config.logs_json { logs.json().flatten_event(true).init() } else { logs.init() }
}

impl Options {
    fn config(&self) -> Fallible<Config> {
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
            ("--node", "cluster.node", &self.node),
            ("--cluster-listen", "cluster.listen", &self.cluster_listen),
            ("--peers", "cluster.peers", &self.peers),
        ] {
            value.iter().try_for_each(|value| config.set(flag, key, value))?;
        }
        config.check()?;
        for (name, json) in &config.shovels {
            Shovel::read(serde_json::from_str(json.expose())?)
                .map_err(|fault| format!("shovels.{name}: {fault}"))?;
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
