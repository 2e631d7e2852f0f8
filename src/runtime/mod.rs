//! Threads, sockets, files and the clock. This is the only layer that names glommio.

mod data_dir;
mod dial;
mod driver;
mod files;
mod listener;
mod log_writer;
mod mailbox;
mod monitor;
mod peers;
mod poller;
mod reserve;
mod retry;
mod shards;
mod sockets;
mod stream;
mod tls;

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::base::{NodeId, ShardId, Time};
use crate::config::Config;
use crate::shard::Setup;
use crate::store::{self, Job, Recovered, RecoveryError};
use crate::topology::{Change, Logins};
use dial::Dialler;
use mailbox::{Envelope, Mailbox};
use monitor::Monitor;
use reserve::Reserve;
use shards::News;

pub use data_dir::{DataDir, with_ctl_socket};
pub use listener::{Port, Protocol};
pub use monitor::Resources;
pub use peers::{ClusterKey, Inquiry, Peers};
pub use shards::Shards;
pub use tls::{Tls, client_config, cryptography};

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}: {source}; free the port or choose another with {flag}")]
    Port { address: SocketAddr, flag: &'static str, source: io::Error },
    #[error("cannot write to {path:?}: {source}; fix that or choose another with --data-dir")]
    Unwritable { path: PathBuf, source: io::Error },
    #[error("{0:?} is in use by another Leveret; stop that one or choose another with --data-dir")]
    DataDirInUse(PathBuf),
    #[error("{path:?} is not a Leveret data directory: {source}")]
    NotADataDir { path: PathBuf, source: io::Error },
    #[error(
        "cannot use io_uring: {0}; it needs Linux 5.8, the sysctl kernel.io_uring_disabled=0, \
         `ulimit -l` of 1 MiB a shard, and in a container a seccomp profile that allows it"
    )]
    NoIoUring(String),
    #[error("cpus names CPU {0}, which this process may not use")]
    ForeignCpu(usize),
    #[error("cannot use {path:?} as {setting}: {reason}")]
    Tls { setting: &'static str, path: PathBuf, reason: String },
    #[error("the cluster's secret must have at least {0} characters; try `openssl rand -hex 32`")]
    WeakSecret(usize),
    #[error("{0:?} belongs to a node of a cluster; start it with --cluster-listen and the secret")]
    InCluster(PathBuf),
    #[error("{path:?} belongs to the node '{name}', and a node cannot be renamed")]
    OtherName { path: PathBuf, name: String },
    #[error("cannot go on in the cluster: {0}")]
    Cluster(String),
    #[error("stopped before the disk took the last writes; nothing confirmed is lost")]
    Unsynced,
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

/// A broker whose shards are running.
#[derive(Debug)]
pub struct Broker {
    shards: Shards,
    monitor: Monitor,
    tls: Option<Arc<Tls>>,
    acceptors: Vec<(Arc<socket2::Socket>, JoinHandle<()>)>,
    is_signalled: Arc<AtomicBool>,
    must_reload: Arc<AtomicBool>,
}

#[derive(Debug)]
struct Shared {
    config: Arc<Config>,
    clock: Clock,
    data_dir: DataDir,
    mailboxes: Vec<Arc<Mailbox>>,
    /// Removing a file can take long and nothing waits for it, so one thread does them all.
    removals: mpsc::Sender<Job>,
    /// Jobs that are waiting for disk space.
    starved_jobs: AtomicUsize,
    reserve: Reserve,
    logins: Arc<Logins>,
    news: News,
    dialler: Dialler,
    /// In a cluster.
    peers: Option<Arc<Peers>>,
    /// Why the node must stop, if its cluster says so.
    verdict: OnceLock<String>,
    sockets_allowed: usize,
}

/// Reads the wall clock once, and counts on with the monotonic one.
#[derive(Debug)]
struct Clock {
    started: Instant,
    started_at: Time,
}

const MONITOR_INTERVAL: Duration = Duration::from_millis(50);
/// Only a disk that is full or hung makes a stop take this long.
const STOP_TIME_MAX: Duration = Duration::from_secs(20);
/// Sockets for clients that are still logging in, or being told that there is no room.
const SPARE_SOCKETS: usize = 32;

impl Broker {
    /// Recovers the data directory. No client gets in before `open`.
    pub fn start(mut config: Config, tls: Option<Arc<Tls>>) -> Result<Self, StartError> {
        let (is_signalled, must_reload) = (Arc::<AtomicBool>::default(), Arc::default());
        signal_hook::flag::register(SIGHUP, Arc::clone(&must_reload))?;
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register(signal, is_signalled.clone())?;
        }
        probe_io_uring()?;
        let count = count_shards(&config)?;
        let sockets_allowed = listener::sockets_allowed(count);
        config
            .limits
            .connections
            .get_or_insert(sockets_allowed.saturating_sub(SPARE_SOCKETS + 8 * count).max(1));
        config.limits.memory.get_or_insert_with(monitor::default_memory_limit);

        let (shards, mut monitor) =
            (Shards(start_shards(config, count, sockets_allowed)?), Monitor::default());
        monitor.check(&shards.0);
        Ok(Self { shards, monitor, tls, acceptors: Vec::new(), is_signalled, must_reload })
    }

    /// Begins to link up with the other nodes.
    pub fn open_to_peers(&self, port: Port, key: ClusterKey) -> Result<(), StartError> {
        peers::start(self.shards.0.clone(), port, key)
    }

    /// Minds the broker until `is_over`, and says false if it is to stop first.
    pub fn mind(&mut self, mut is_over: impl FnMut() -> bool) -> bool {
        let shared = &self.shards.0;
        while !self.is_signalled.load(Relaxed) && shared.verdict.get().is_none() {
            if is_over() {
                return true;
            }
            thread::sleep(MONITOR_INTERVAL);
            self.monitor.check(shared);
            if self.must_reload.swap(false, Relaxed) {
                self.tls.iter().for_each(|tls| tls.reload());
            }
        }
        false
    }

    /// Lets AMQP clients in.
    pub fn open(&mut self, port: Port) -> Result<(), StartError> {
        let tls = self.tls.clone().filter(|_| port.protocol.is_tls());
        let listener = Arc::new(port.listen()?);
        let (shared, accepting) = (self.shards.0.clone(), listener.clone());
        let acceptor = spawn("accept", move || listener::accept_all(&accepting, tls, &shared))?;
        self.acceptors.push((listener, acceptor));
        Ok(())
    }

    pub fn shards(&self) -> &Shards {
        &self.shards
    }

    /// Serves until SIGTERM or SIGINT.
    pub fn run(mut self) -> Result<(), StartError> {
        self.mind(|| false);
        let shared = &self.shards.0;
        tracing::info!("stopping");
        for (listener, acceptor) in self.acceptors {
            if listener.shutdown(Shutdown::Read).is_ok() {
                acceptor.join().ok();
            }
        }
        let is_synced = [Envelope::CloseConnections, Envelope::Seal].into_iter().all(|step| {
            let (done, all_done) = mpsc::channel();
            shared.send_to_all(|| step(done.clone()));
            drop(done);
            all_done.recv_timeout(STOP_TIME_MAX) == Err(mpsc::RecvTimeoutError::Disconnected)
        });
        match shared.verdict.get() {
            Some(verdict) => Err(StartError::Cluster(verdict.clone())),
            None => is_synced.then_some(()).ok_or(StartError::Unsynced),
        }
    }
}

impl Shared {
    fn send(&self, to: ShardId, envelope: Envelope) {
        self.mailboxes[to.index()].send(envelope);
    }

    fn send_to_all(&self, mut envelope: impl FnMut() -> Envelope) {
        self.mailboxes.iter().for_each(|mailbox| mailbox.send(envelope()));
    }
}

impl Clock {
    fn new() -> Self {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self { started: Instant::now(), started_at: Time(0) + since_1970 }
    }

    fn now(&self) -> Time {
        self.started_at + self.started.elapsed()
    }
}

fn count_shards(config: &Config) -> Result<usize, StartError> {
    let allowed = rustix::thread::sched_getaffinity(None).map_err(io::Error::from)?;
    if let Some(cpu) = config.cpus.iter().find(|cpu| !allowed.is_set(**cpu)) {
        return Err(StartError::ForeignCpu(*cpu));
    }
    Ok(match (config.shards, config.cpus.len()) {
        (Some(count), _) | (None, count @ 1..) => count,
        (None, 0) => thread::available_parallelism()?.get(),
    })
}

/// Gives a node the name that its data has, and a new one its host's.
fn name_node(config: &mut Config, recovered: &Recovered) -> Result<(), StartError> {
    let (node, path) = (recovered.inheritance.node(), config.data_dir.clone());
    let Some(listen) = config.cluster.listen else {
        return (node == NodeId::default()).then_some(()).ok_or(StartError::InCluster(path));
    };
    let stored = recovered.definitions.iter().find_map(|change| match change {
        Change::Member(id, Some(member)) if *id == node => Some(member.name.to_string()),
        _ => None,
    });
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let given =
        config.cluster.node.get_or_insert(stored.clone().unwrap_or(format!("leveret@{host}")));
    if let Some(name) = stored.filter(|stored| stored != given) {
        return Err(StartError::OtherName { path, name });
    }
    let by_name = listen.ip().is_unspecified().then(|| format!("{host}:{}", listen.port()));
    config.cluster.advertise.get_or_insert(by_name.unwrap_or(listen.to_string()));
    Ok(())
}

fn start_shards(
    mut config: Config,
    count: usize,
    sockets_allowed: usize,
) -> Result<Arc<Shared>, StartError> {
    let data_dir = DataDir::create(&config.data_dir)?;
    let recovered = store::recover(&data_dir, count)?;
    name_node(&mut config, &recovered)?;
    let (removals, to_remove) = mpsc::channel::<Job>();
    let mailboxes = (0..count).map(|_| Mailbox::new().map(Arc::new)).collect::<io::Result<_>>()?;
    let (clock, starved_jobs) = (Clock::new(), AtomicUsize::new(0));
    let reserve = Reserve::new(data_dir.root(), count, config.log_file_size);
    let config = Arc::new(config);
    let setups = Setup::for_all(config.clone(), count, recovered, fastrand::u64(..));
    let (logins, news) = (setups[0].logins(), News::default());
    let peers = setups[0].node().map(|node| Peers::new(node, &config.cluster.peers));
    let shared = Arc::new(Shared {
        config,
        clock,
        data_dir,
        mailboxes,
        removals,
        starved_jobs,
        reserve,
        logins,
        news,
        dialler: Dialler::default(),
        peers,
        verdict: OnceLock::new(),
        sockets_allowed,
    });

    let remover = shared.clone();
    spawn("remove", move || {
        for job in to_remove {
            if let Err(error) = job.run(&remover.data_dir) {
                tracing::warn!(%error, "cannot {job}");
            }
        }
    })?;
    let (started, outcomes) = mpsc::channel();
    for (id, setup) in (0..).zip(setups) {
        let (shared, started) = (shared.clone(), started.clone());
        spawn(&format!("shard-{id}"), move || driver::run(ShardId(id), setup, shared, started))?;
    }
    outcomes.iter().take(count).collect::<Result<(), StartError>>()?;
    mimalloc::collect(true);
    Ok(shared)
}

/// Where io_uring is forbidden, glommio would panic and blame the kernel's version.
fn probe_io_uring() -> Result<(), StartError> {
    // SAFETY: the parameters are zeroed, so they name no descriptor and no memory.
    #[expect(unsafe_code)]
    let ring = unsafe { rustix::io_uring::io_uring_setup(1, &mut Default::default()) };
    ring.map(drop).map_err(|error| StartError::NoIoUring(error.to_string()))
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(work)
}
