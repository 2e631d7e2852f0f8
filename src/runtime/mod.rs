//! Threads, sockets, files and the clock. This is the only layer that names glommio.

mod data_dir;
mod driver;
mod files;
mod listener;
mod mailbox;
mod monitor;
mod reserve;
mod sockets;

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::sync::oneshot;

use crate::base::{ShardId, Time};
use crate::config::Config;
use crate::shard::{Counts, Setup};
use crate::store::{self, Job, RecoveryError};
use mailbox::{Envelope, Mailbox};
use monitor::Monitor;
use reserve::Reserve;

pub use data_dir::{DataDir, with_ctl_socket};
pub use listener::Port;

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
         `ulimit -l` of 512 KiB a shard, and in a container a seccomp profile that allows it"
    )]
    NoIoUring(String),
    #[error(transparent)]
    Recovery(#[from] RecoveryError),
    #[error("cannot start: {0}")]
    System(#[from] io::Error),
}

/// A broker that is serving.
#[derive(Debug)]
pub struct Broker {
    shards: Shards,
    monitor: Monitor,
    listener: Arc<socket2::Socket>,
    acceptor: JoinHandle<()>,
    is_signalled: Arc<AtomicBool>,
}

/// How other threads reach the shards.
#[derive(Clone, Debug)]
pub struct Shards(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    clock: Clock,
    data_dir: DataDir,
    mailboxes: Vec<Arc<Mailbox>>,
    /// Removing a file can take long and nothing waits for it, so one thread does them all.
    removals: mpsc::Sender<Job>,
    /// Jobs that are waiting for disk space.
    starved_jobs: AtomicUsize,
    reserve: Reserve,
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
    /// Recovers the data directory, and then opens the port.
    pub fn start(mut config: Config, port: Port) -> Result<Self, StartError> {
        let is_signalled = Arc::new(AtomicBool::new(false));
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register(signal, is_signalled.clone())?;
        }
        probe_io_uring()?;
        let count =
            config.shards.map_or_else(|| thread::available_parallelism().map(usize::from), Ok)?;
        let sockets = listener::sockets_allowed(count);
        config
            .limits
            .connections
            .get_or_insert(sockets.saturating_sub(SPARE_SOCKETS + 8 * count).max(1));
        let mut monitor = Monitor::new(&config.limits);

        let shared = start_shards(config, count)?;
        monitor.check(&shared);
        let listener = Arc::new(port.listen()?);
        let (shards, accepting) = (Shards(shared.clone()), listener.clone());
        let acceptor = spawn("accept", move || listener::accept_all(&accepting, sockets, &shared))?;
        Ok(Self { shards, monitor, listener, acceptor, is_signalled })
    }

    pub fn shards(&self) -> &Shards {
        &self.shards
    }

    /// Serves until SIGTERM or SIGINT, and says whether everything was then synced.
    pub fn run(mut self) -> bool {
        let shared = &self.shards.0;
        while !self.is_signalled.load(Relaxed) {
            thread::sleep(MONITOR_INTERVAL);
            self.monitor.check(shared);
        }
        tracing::info!("stopping");
        if self.listener.shutdown(Shutdown::Read).is_ok() {
            self.acceptor.join().ok();
        }
        [Envelope::CloseConnections, Envelope::Seal].into_iter().all(|step| {
            let (done, all_done) = mpsc::channel();
            shared.send_to_all(|| step(done.clone()));
            drop(done);
            all_done.recv_timeout(STOP_TIME_MAX) == Err(mpsc::RecvTimeoutError::Disconnected)
        })
    }
}

impl Shards {
    pub fn count(&self) -> usize {
        self.0.mailboxes.len()
    }

    /// Each shard's counters, in order.
    pub async fn counts(&self) -> Vec<Counts> {
        let mut replies = Vec::new();
        self.0.send_to_all(|| {
            let (reply, counts) = oneshot::channel();
            replies.push(counts);
            Envelope::Count(reply)
        });
        let mut all = Vec::new();
        for reply in replies {
            all.push(reply.await.unwrap_or_default());
        }
        all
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

fn start_shards(config: Config, count: usize) -> Result<Arc<Shared>, StartError> {
    let data_dir = DataDir::create(&config.data_dir)?;
    let recovered = store::recover(&data_dir, count)?;
    let (removals, to_remove) = mpsc::channel::<Job>();
    let mailboxes = std::iter::repeat_with(Arc::default).take(count).collect();
    let (clock, starved_jobs) = (Clock::new(), AtomicUsize::new(0));
    let reserve = Reserve::new(data_dir.root(), count, config.log_file_size);
    let shared = Arc::new(Shared { clock, data_dir, mailboxes, removals, starved_jobs, reserve });

    let remover = shared.clone();
    spawn("remove", move || {
        for job in to_remove {
            if let Err(error) = job.run(&remover.data_dir) {
                tracing::warn!(%error, "cannot {job}");
            }
        }
    })?;
    let (started, outcomes) = mpsc::channel();
    for (id, setup) in
        (0..).zip(Setup::for_all(Arc::new(config), count, recovered, fastrand::u64(..)))
    {
        let (shared, started) = (shared.clone(), started.clone());
        spawn(&format!("shard-{id}"), move || driver::run(ShardId(id), setup, shared, started))?;
    }
    outcomes.iter().take(count).collect::<Result<(), _>>().map_err(StartError::NoIoUring)?;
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
