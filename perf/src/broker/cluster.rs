//! Starts several brokers as one cluster, and stops and starts them one by one.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::rabbitmq::PortMapper;
use super::{DataDirectory, Kind, Launcher, Server};
use crate::amqp::{Client, Endpoint};
use crate::namespace::Namespace;
use crate::process::{Process, await_that};

const NODES: usize = 3;
// Below the ephemeral range, so that nothing takes them while a node is down.
const AMQP_PORT: u16 = 31672;
const HTTP_PORT: u16 = 31673;
const PEER_PORT: u16 = 31674;
const PATIENCE: Duration = Duration::from_secs(60);

/// Dropping it kills the nodes and deletes their data.
pub struct Cluster<'a> {
    launcher: &'a Launcher,
    pub seats: Vec<Seat>,
    servers: Vec<Option<Server>>,
    data: DataDirectory,
}

/// What stays the same for a node from one start to the next.
#[derive(Clone)]
pub struct Seat {
    pub index: usize,
    pub amqp: SocketAddr,
    pub(super) http: SocketAddr,
    /// Every node's cluster port, in order.
    pub(super) peers: Vec<SocketAddr>,
    pub(super) secret: String,
    pub(super) port_mapper: Option<Arc<PortMapper>>,
    host: Option<Host>,
}

/// A network namespace, and its address as the other hosts know it.
#[derive(Clone)]
pub struct Host {
    pub address: Ipv4Addr,
    pub namespace: Arc<Namespace>,
}

pub fn node_name(index: usize) -> String {
    format!("n{index}")
}

impl Seat {
    /// Runs `work` where the node's own loopback is.
    pub fn on_host<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        match &self.host {
            Some(host) => host.namespace.within(work),
            None => work(),
        }
    }

    /// A page of Leveret's HTTP port, as `guest`.
    pub fn get(&self, path: &str) -> Result<String> {
        let mut socket = self.on_host(|| Ok(TcpStream::connect(self.http)?))?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let headers = "Host: localhost\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=";
        socket.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n\r\n").as_bytes())?;
        let mut response = String::new();
        socket.read_to_string(&mut response)?;
        let (head, body) = response.split_once("\r\n\r\n").context("the answer is not HTTP")?;
        ensure!(head.split(' ').nth(1) == Some("200"), "GET {path}: {body}");
        Ok(body.to_owned())
    }

    /// Leveret's queues, each with its `name`, `leader`, `members` and those `online`.
    pub fn queues(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.get("/api/queues?columns=name,leader,members,online")?)?)
    }

    /// Without heartbeats, since the node may be paused.
    pub fn connect(&self) -> Result<Client> {
        let mut endpoint = Endpoint::from(self.amqp);
        endpoint.heartbeat_seconds = Some(0);
        self.on_host(|| Client::connect(&endpoint))
    }
}

impl<'a> Cluster<'a> {
    pub fn on_loopback(launcher: &'a Launcher) -> Result<Self> {
        Self::start(launcher, vec![None; NODES])
    }

    pub fn on_hosts(launcher: &'a Launcher, hosts: &[Host]) -> Result<Self> {
        Self::start(launcher, hosts.iter().cloned().map(Some).collect())
    }

    pub fn nodes(&self) -> Vec<usize> {
        (0..self.seats.len()).collect()
    }

    pub fn process(&mut self, node: usize) -> &mut Process {
        &mut self.servers[node].as_mut().expect("the node was started").process
    }

    /// Of each node that was not stopped.
    pub fn cpu_seconds(&self) -> Result<Vec<f64>> {
        self.servers.iter().flatten().map(|server| server.process.cpu_seconds()).collect()
    }

    pub fn check_running(&mut self) -> Result<()> {
        for (node, server) in self.servers.iter_mut().enumerate() {
            if let Some(server) = server {
                ensure!(server.process.is_running()?, "{} has exited", node_name(node));
            }
        }
        Ok(())
    }

    /// Sends SIGKILL, and waits for the exit.
    pub fn kill(&mut self, node: usize) {
        self.servers[node] = None;
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub fn stop(&mut self, node: usize) -> Result<()> {
        let mut process = self.servers[node].take().expect("the node was started").process;
        process.signal(rustix::process::Signal::TERM)?;
        await_that("the node stops", PATIENCE, || Ok(!process.is_running()?))?;
        process.await_success()
    }

    pub fn wipe(&self, node: usize) -> Result<()> {
        Ok(fs::remove_dir_all(self.data_of(node))?)
    }

    /// All at once, because a Leveret is not ready until enough others are there.
    pub fn launch(&mut self, nodes: &[usize]) -> Result<()> {
        let spawn = |node: usize| {
            let (seat, data) = (&self.seats[node], self.data_of(node));
            fs::create_dir_all(&data)?;
            let log = self.log_of(node);
            seat.on_host(|| self.launcher.spawn_logging(&data, Some(seat), &log))
        };
        let started: Vec<_> = thread::scope(|scope| {
            let threads = Vec::from_iter(nodes.iter().map(|&it| scope.spawn(move || spawn(it))));
            threads.into_iter().map(|it| it.join().expect("it does not panic")).collect()
        });
        for (&node, server) in nodes.iter().zip(started) {
            self.servers[node] = Some(server?);
        }
        Ok(())
    }

    /// Runs `leveret ctl` on a node. No word of `verb` may hold a space.
    pub fn ctl(&self, node: usize, verb: &str) -> Result<Value> {
        let mut command = Command::new(&self.launcher.program);
        command.args(["ctl", "--formatter", "json", "-t", "60", "--data-dir"]);
        let output = command.arg(self.data_of(node)).args(verb.split(' ')).output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{verb}` on {}: {}", node_name(node), complaint.trim());
        serde_json::from_slice(&output.stdout).with_context(|| format!("`{verb}` gave no JSON"))
    }

    /// Waits until every Leveret votes, and each queue has a replica on each that keeps up.
    pub fn await_whole(&self) -> Result<()> {
        let is_all = |nodes: &Value| nodes.as_array().map(Vec::len) == Some(self.seats.len());
        let is_well = |node: &Value| node["voter"] == true && node["running"] == true;
        let is_replicated = |queue: &Value| is_all(&queue["members"]) && is_all(&queue["online"]);
        let every = |rows: &Value, test: &dyn Fn(&Value) -> bool| {
            rows.as_array().is_some_and(|rows| rows.iter().all(test))
        };
        let mut seen = String::new();
        await_that("the cluster is whole", PATIENCE, || {
            let nodes = self.ctl(0, "cluster_status name voter running")?;
            let queues = self.seats[0].queues()?;
            seen = format!("nodes {nodes}, queues {:.2000}", queues.to_string());
            Ok(is_all(&nodes) && every(&nodes, &is_well) && every(&queues, &is_replicated))
        })
        .context(seen)
    }

    /// Leaves the nodes' data where it is, for a look at what went wrong.
    pub fn keep_data(self) -> PathBuf {
        let path = self.data.0.clone();
        std::mem::forget(self.data);
        path
    }

    fn start(launcher: &'a Launcher, hosts: Vec<Option<Host>>) -> Result<Self> {
        let mut random = [0; 16];
        File::open("/dev/urandom")?.read_exact(&mut random)?;
        let secret = format!("{:032x}", u128::from_be_bytes(random));
        // A loopback address for each node lets all have the same ports, whatever else is running.
        let (second, third) = (fastrand::u8(1..255), fastrand::u8(..));
        let loopback = |index: usize| Ipv4Addr::new(127, second, third, index as u8 + 1);
        let peer = |(index, host): (usize, &Option<Host>)| {
            SocketAddr::from((host.as_ref().map_or(loopback(index), |it| it.address), PEER_PORT))
        };
        let peers: Vec<_> = hosts.iter().enumerate().map(peer).collect();
        let port_mapper = match launcher.kind {
            Kind::Leveret => None,
            Kind::Rabbitmq => Some(Arc::new(PortMapper::start(launcher)?)),
        };
        let seat = |(index, host)| Seat {
            index,
            amqp: (loopback(index), AMQP_PORT).into(),
            http: (loopback(index), HTTP_PORT).into(),
            peers: peers.clone(),
            secret: secret.clone(),
            port_mapper: port_mapper.clone(),
            host,
        };
        let seats: Vec<_> = hosts.into_iter().enumerate().map(seat).collect();
        let servers = seats.iter().map(|_| None).collect();
        let data = DataDirectory::create(&launcher.directory)?;
        let mut cluster = Self { launcher, seats, servers, data };
        let nodes = cluster.nodes();
        nodes.iter().try_for_each(|&node| File::create(cluster.log_of(node)).map(drop))?;
        match launcher.kind {
            Kind::Leveret => cluster.launch(&nodes).and_then(|()| cluster.await_whole())?,
            // Each joins those before it, and only then listens.
            Kind::Rabbitmq => nodes.iter().try_for_each(|&node| cluster.launch(&[node]))?,
        }
        Ok(cluster)
    }

    fn data_of(&self, node: usize) -> PathBuf {
        self.data.0.join(node_name(node))
    }

    fn log_of(&self, node: usize) -> PathBuf {
        let kind = self.launcher.kind.name().to_lowercase();
        self.launcher.directory.join(format!("{kind}-{}.log", node_name(node)))
    }
}
