//! Starts a broker of our own on loopback, with an empty data directory, and watches its process.

mod cluster;
mod leveret;
mod programs;
mod rabbitmq;

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::ValueEnum;

use crate::amqp::{Client, Endpoint, Trust};
use crate::process::Process;
pub use cluster::{Cluster, Host, Seat, node_name};
pub use programs::Programs;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Kind {
    Leveret,
    Rabbitmq,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Leveret => "Leveret",
            Self::Rabbitmq => "RabbitMQ",
        }
    }
}

/// How to start one kind of broker.
#[derive(Clone)]
pub struct Launcher {
    pub kind: Kind,
    pub program: PathBuf,
    pub cpus: Vec<usize>,
    /// Leveret's.
    pub shards: usize,
    /// Each as `KEY=VALUE`: Leveret's `--set` arguments, or lines of `rabbitmq.conf`.
    pub settings: Vec<String>,
    /// The plugins that RabbitMQ starts with.
    pub plugins: &'static [&'static str],
    /// Clients connect by TLS, with a certificate that is made for the run.
    pub is_tls: bool,
    /// Holds the data directory while the broker lives, and its log afterwards.
    pub directory: PathBuf,
}

/// Dropping it kills the broker and deletes its data.
pub struct Broker<'a> {
    launcher: &'a Launcher,
    server: Server,
    data: DataDirectory,
}

impl Launcher {
    /// Returns once the broker can serve.
    pub fn start(&self) -> Result<Broker<'_>> {
        let data = DataDirectory::create(&self.directory)?;
        Ok(Broker { launcher: self, server: self.spawn(&data.0)?, data })
    }

    /// Where it runs and with what settings, for a report.
    pub fn describe(&self) -> String {
        let settings = match self.settings.as_slice() {
            [] => "default settings".to_owned(),
            settings => settings.join(", "),
        };
        match self.kind {
            Kind::Leveret => {
                format!("on CPUs {:?}, with shards={} and {settings}", self.cpus, self.shards)
            }
            Kind::Rabbitmq => format!("on CPUs {:?}, with {settings}", self.cpus),
        }
    }

    fn spawn(&self, data: &Path) -> Result<Server> {
        let log_path = self.directory.join(self.kind.name().to_lowercase()).with_extension("log");
        fs::File::create(&log_path)?;
        self.spawn_logging(data, None, &log_path)
    }

    /// With a `seat`, as a node of a cluster.
    fn spawn_logging(&self, data: &Path, seat: Option<&Seat>, log_path: &Path) -> Result<Server> {
        let (name, log) = (self.kind.name(), fs::File::options().append(true).open(log_path)?);
        let trust = self.is_tls.then(|| self.certify()).transpose()?;
        let server = match self.kind {
            Kind::Leveret => leveret::spawn(self, data, seat, log),
            Kind::Rabbitmq => rabbitmq::spawn(self, data, seat, log),
        }
        .with_context(|| format!("{name} did not start (see {})", log_path.display()))?;
        Ok(Server { trust, ..server })
    }

    fn certify(&self) -> Result<Trust> {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        let [certificate, key] = self.tls_files();
        fs::write(certificate, made.cert.pem())?;
        fs::write(key, made.signing_key.serialize_pem())?;
        Ok(Trust::of([made.cert.der().clone()]))
    }

    /// The certificate and its key.
    fn tls_files(&self) -> [PathBuf; 2] {
        ["certificate.pem", "key.pem"].map(|name| self.directory.join(name))
    }
}

impl Broker<'_> {
    pub fn address(&self) -> SocketAddr {
        self.server.address
    }

    pub fn http_address(&self) -> Option<SocketAddr> {
        self.server.http_address
    }

    pub fn connect(&self) -> Result<Client> {
        let mut endpoint = Endpoint::from(self.address());
        endpoint.trust = self.server.trust.clone();
        Client::connect(&endpoint)
    }

    /// How many cores it may keep busy.
    pub fn cores(&self) -> f64 {
        self.launcher.cpus.len() as f64
    }

    pub fn data_directory(&self) -> &Path {
        &self.data.0
    }

    pub fn process(&self) -> &Process {
        &self.server.process
    }

    /// Sends SIGKILL, and starts the broker again on the data that it left.
    pub fn crash_and_restart(self) -> Result<Self> {
        let Self { launcher, server, data } = self;
        drop(server);
        Ok(Self { launcher, server: launcher.spawn(&data.0)?, data })
    }
}

struct Server {
    address: SocketAddr,
    http_address: Option<SocketAddr>,
    trust: Option<Trust>,
    process: Process,
    _port_mapper: Option<Arc<rabbitmq::PortMapper>>,
}

struct DataDirectory(PathBuf);

impl DataDirectory {
    fn create(parent: &Path) -> Result<Self> {
        let path = parent.join(format!("data-{}", std::process::id()));
        fs::create_dir(&path).with_context(|| format!("cannot create {}", path.display()))?;
        Ok(Self(path))
    }
}

impl Drop for DataDirectory {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir_all(&self.0) {
            eprintln!("cannot delete {}: {error}", self.0.display());
        }
    }
}
