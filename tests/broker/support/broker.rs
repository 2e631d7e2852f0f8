//! The broker that a test runs against: a fresh Leveret, or a virtual host on a RabbitMQ.

use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::{env, fs};

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::{Client, Cluster, Login, Process, durable_queue, encoded, leveret, serve, to_queue};

const EXTERNAL_BROKER: &str = "LEVERET_TEST_BROKER";

/// Runs a story that holds for RabbitMQ too.
pub fn on_any_broker(story: impl Fn(&Endpoint)) {
    match env::var(EXTERNAL_BROKER) {
        Ok(address) => story(&BorrowedVhost::create(&address).0),
        Err(_) if let Some(cluster) = cluster_if_asked() => story(&cluster[1]),
        Err(_) => on_leveret(|broker| story(broker)),
    }
}

/// Like `on_any_broker`, but only on four shards, for a story that has to wait.
pub fn once_on_any_broker(story: impl Fn(&Endpoint)) {
    match env::var_os(EXTERNAL_BROKER) {
        Some(_) => on_any_broker(story),
        None if let Some(cluster) = cluster_if_asked() => story(&cluster[1]),
        None => story(&Broker::start(4, &[])),
    }
}

fn cluster_if_asked() -> Option<Cluster> {
    env::var_os("LEVERET_TEST_CLUSTER").map(|_| Cluster::start(3, &[]))
}

/// Runs a story that needs Leveret's process or its own behaviour, on one shard and on four.
pub fn on_leveret(story: impl Fn(&mut Broker)) {
    on_leveret_with(&[], story);
}

/// Like `on_leveret`, with `KEY=VALUE` settings.
pub fn on_leveret_with(settings: &[&str], story: impl Fn(&mut Broker)) {
    only_leveret(|| {
        for shards in [1, 4] {
            println!("on {shards} shard(s)");
            let mut broker = Broker::start(shards, settings);
            story(&mut broker);
            assert!(broker.stopped || broker.process.is_running(), "the broker died");
        }
    });
}

/// Runs, once, a story that starts Leveret for itself.
pub fn only_leveret(story: impl FnOnce()) {
    if env::var_os(EXTERNAL_BROKER).is_none() {
        story();
    }
}

/// Where clients connect.
#[derive(Clone)]
pub struct Endpoint {
    pub amqp: SocketAddr,
    pub http: SocketAddr,
    pub vhost: String,
}

impl Endpoint {
    /// A new connection, with channel 1 open.
    #[track_caller]
    pub fn connect(&self) -> Client {
        self.log_in(Login::default()).expect("guest may log in")
    }

    /// A name for a user, vhost or global parameter that no other story on this broker has.
    pub fn own(&self, name: &str) -> String {
        if self.vhost == "/" { name.to_owned() } else { format!("{}-{name}", self.vhost) }
    }

    /// The same broker, entered through another vhost.
    pub fn at(&self, vhost: &str) -> Self {
        Self { vhost: vhost.to_owned(), ..self.clone() }
    }

    /// Declares a durable queue and fills it with confirmed persistent messages.
    #[track_caller]
    pub fn fill(&self, queue: &str, bodies: impl IntoIterator<Item: AsRef<[u8]>>) {
        let mut client = self.connect();
        client.call(durable_queue(queue));
        client.publish_confirmed(bodies.into_iter().map(|body| to_queue(queue, body).persistent()));
        client.close();
    }
}

/// A Leveret process and its data directory, which outlives restarts.
pub struct Broker {
    pub process: Process,
    /// Changes to `shards` and `settings` take effect at the next start.
    pub shards: usize,
    pub settings: Vec<String>,
    endpoint: Option<Endpoint>,
    stopped: bool,
    data_dir: TempDir,
}

impl Broker {
    pub fn start(shards: usize, settings: &[&str]) -> Self {
        // Under the target directory, because /tmp may be memory.
        Self::start_under(env!("CARGO_TARGET_TMPDIR").as_ref(), shards, settings)
    }

    pub fn start_under(parent: &Path, shards: usize, settings: &[&str]) -> Self {
        let mut broker = Self::spawn_under(parent, shards, settings);
        broker.await_ready();
        broker
    }

    /// It has no endpoint until `await_ready`.
    pub fn spawn(shards: usize, settings: &[&str]) -> Self {
        Self::spawn_under(env!("CARGO_TARGET_TMPDIR").as_ref(), shards, settings)
    }

    fn spawn_under(parent: &Path, shards: usize, settings: &[&str]) -> Self {
        let data_dir = TempDir::new_in(parent).unwrap();
        let settings: Vec<_> = settings.iter().map(ToString::to_string).collect();
        let process = launch(data_dir.path(), shards, &settings);
        Self { process, shards, settings, endpoint: None, stopped: false, data_dir }
    }

    pub fn await_ready(&mut self) {
        let endpoint = self.endpoint.insert(self.process.endpoint());
        // The first connection and the first queue would share a shard. Using up that connection
        // makes even a story with one of each cross shards.
        TcpStream::connect(endpoint.amqp).expect("a ready broker accepts");
    }

    #[track_caller]
    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        assert_eq!(self.exit_status().code(), Some(0), "SIGTERM is a clean exit");
    }

    #[track_caller]
    pub fn kill(&mut self) {
        self.process.signal(Signal::KILL);
        let signal = self.exit_status().signal();
        assert_eq!(signal, Some(Signal::KILL.as_raw()), "the broker died before it was killed");
    }

    #[track_caller]
    pub fn exit_status(&mut self) -> ExitStatus {
        self.stopped = true;
        self.process.exit_status()
    }

    pub fn start_again(&mut self) {
        self.spawn_again();
        self.await_ready();
    }

    pub fn spawn_again(&mut self) {
        assert!(std::mem::take(&mut self.stopped));
        self.process = launch(self.data_dir.path(), self.shards, &self.settings);
    }

    /// For a broker that is stopped.
    pub fn wipe(&mut self) {
        self.data_dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    }

    pub fn data_dir(&self) -> &Path {
        self.data_dir.path()
    }

    pub fn data_is_sound(&self) -> bool {
        Process::spawn(leveret().arg("check-data").arg(self.data_dir())).exit_status().success()
    }

    pub fn disk_used(&self) -> usize {
        allocated_bytes(self.data_dir())
    }

    /// The metric's value on each shard.
    pub fn metric(&self, name: &str) -> Vec<u64> {
        let page = self.api().get("/metrics").is(200).body;
        let samples = page.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix('{'));
        samples.map(|sample| sample.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    }
}

impl Deref for Broker {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        self.endpoint.as_ref().expect("the broker is ready")
    }
}

fn launch(data_dir: &Path, shards: usize, settings: &[String]) -> Process {
    let mut command = serve(data_dir);
    command.args(["--shards", &shards.to_string()]);
    command.args(settings.iter().flat_map(|setting| ["--set", setting]));
    Process::spawn(&mut command)
}

/// Files that the broker deletes during the walk count as empty.
fn allocated_bytes(path: &Path) -> usize {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| allocated_bytes(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.blocks() as usize * 512),
    }
}

/// A virtual host on somebody else's broker. It goes when dropped, with all that is named after it.
pub struct BorrowedVhost(pub Endpoint);

impl BorrowedVhost {
    /// On the RabbitMQ that the tests are aimed at, if they are.
    pub fn if_asked() -> Option<Self> {
        env::var(EXTERNAL_BROKER).ok().map(|address| Self::create(&address))
    }

    fn create(address: &str) -> Self {
        let amqp = address.to_socket_addrs().ok().and_then(|mut found| found.next());
        let amqp = amqp.unwrap_or_else(|| panic!("{EXTERNAL_BROKER} must be host:port"));
        let http = SocketAddr::new(amqp.ip(), amqp.port() + 10_000);
        let vhost = format!("leveret-test-{:016x}", fastrand::u64(..));
        let endpoint = Endpoint { amqp, http, vhost };
        endpoint.api().set("vhosts/VHOST", json!({}));
        Self(endpoint)
    }
}

impl Drop for BorrowedVhost {
    fn drop(&mut self) {
        let api = self.0.api();
        for kind in ["vhosts", "users", "global-parameters"] {
            // RabbitMQ fails a listing if something in it is deleted meanwhile.
            let mut lists = (0..10).map(|_| api.get(&format!("{kind}?columns=name")));
            let list = lists.find(|reply| reply.status == 200).expect("it can be listed").json();
            for item in list.as_array().unwrap() {
                let name = item["name"].as_str().unwrap();
                if name.starts_with(&self.0.vhost) {
                    api.delete(&format!("{kind}/{}", encoded(name)));
                }
            }
        }
    }
}
