//! The flags that say where the brokers' programs are, and where their data goes.

use std::fs;
use std::path::{self, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::{Kind, Launcher, rabbitmq};

const TMPFS_MAGIC: rustix::fs::FsWord = 0x0102_1994;
const LEVERET: &str = "target/release/leveret";

#[derive(Args)]
pub struct Programs {
    /// Leveret's binary [default: target/release/leveret]
    #[arg(long, value_name = "PATH")]
    leveret: Option<PathBuf>,
    /// A setting for Leveret
    #[arg(long = "set", value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// RabbitMQ's rabbitmq-server script [default: install one from conda-forge]
    #[arg(long, value_name = "PATH")]
    rabbitmq: Option<PathBuf>,
    /// Where data, logs and downloads go; must be on a disk
    #[arg(long, default_value = "target/perf", value_name = "DIR")]
    dir: PathBuf,
}

impl Programs {
    /// Leveret gets a shard for each CPU.
    pub fn launcher(&self, kind: Kind, cpus: Vec<usize>) -> Result<Launcher> {
        let directory = self.directory()?;
        let (program, remedy) = match (kind, &self.rabbitmq) {
            (Kind::Leveret, _) => (
                self.leveret.clone().unwrap_or_else(|| LEVERET.into()),
                "build it, or name it with --leveret",
            ),
            (Kind::Rabbitmq, Some(program)) => (program.clone(), "check --rabbitmq"),
            (Kind::Rabbitmq, None) => (rabbitmq::install(&directory)?, "delete its directory"),
        };
        ensure!(program.is_file(), "there is no {}; {remedy}", program.display());
        let settings = if kind == Kind::Leveret { self.settings.clone() } else { Vec::new() };
        let program = path::absolute(program)?;
        Ok(Launcher {
            kind,
            program,
            shards: cpus.len(),
            cpus,
            settings,
            plugins: &[],
            is_tls: false,
            directory,
        })
    }

    /// Refuses the flags that belong to the other broker.
    pub fn check_only(&self, kind: Kind) -> Result<()> {
        match kind {
            Kind::Leveret => ensure!(self.rabbitmq.is_none(), "--rabbitmq is not for Leveret"),
            Kind::Rabbitmq => ensure!(
                self.leveret.is_none() && self.settings.is_empty(),
                "--leveret and --set are not for RabbitMQ"
            ),
        }
        Ok(())
    }

    /// Creates the working directory, and returns its absolute path.
    pub fn directory(&self) -> Result<PathBuf> {
        let shown = self.dir.display();
        fs::create_dir_all(&self.dir).with_context(|| format!("cannot create {shown}"))?;
        ensure!(
            rustix::fs::statfs(&self.dir)?.f_type != TMPFS_MAGIC,
            "{shown} is in memory, where a sync costs nothing; choose a disk with --dir"
        );
        Ok(self.dir.canonicalize()?)
    }
}
