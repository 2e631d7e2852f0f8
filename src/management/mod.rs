//! The HTTP ports: RabbitMQ's management API, metrics and the web UI.
//!
//! They have one thread, with a copy of the topology of its own, so that no list of names costs a
//! shard anything. Counts are fetched from the shards a few at a time, and changes go by mail.

mod bindings;
mod browse;
mod call;
mod clients;
mod cluster;
mod definitions;
mod exchanges;
mod failure;
mod fellows;
mod fields;
mod gather;
mod guard;
mod health;
mod json;
mod links;
mod listing;
mod messages;
mod metrics;
mod overview;
mod parameters;
mod permissions;
mod policies;
mod queues;
mod rates;
mod routes;
mod screening;
mod server;
mod ui;
mod users;
mod vhosts;

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::Instant;

use tokio::runtime::Runtime;

use crate::base::{QueueRef, Refusal, Traffic};
use crate::mail::{Answer, Ask, WRITER_SHARD};
use crate::runtime::{Port, Protocol, Shards, Tls};
use crate::topology::{Command, Topology};
use gather::Census;
use rates::Rates;

pub use definitions::DefinitionsFile;
pub use screening::{Rejection, screen};

pub struct Management {
    api: Arc<Api>,
    runtime: Runtime,
}

/// What all requests share.
struct Api {
    shards: Shards,
    tls: Option<Arc<Tls>>,
    listeners: Vec<(Protocol, SocketAddr)>,
    node: String,
    topology: Mutex<Topology>,
    rates: Mutex<Rates>,
    /// The last one, and when it goes stale.
    census: Mutex<Option<(Instant, Census)>>,
    /// What has been published and got through the API itself.
    traffic: Mutex<Traffic>,
}

impl Management {
    pub fn new(
        shards: Shards,
        tls: Option<Arc<Tls>>,
        listeners: Vec<(Protocol, SocketAddr)>,
    ) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let host = || format!("leveret@{}", rustix::system::uname().nodename().to_string_lossy());
        let node = shards.config().cluster.node.clone().unwrap_or_else(host);
        let (topology, rates, census, traffic) = Default::default();
        let api = Arc::new(Api { shards, tls, listeners, node, topology, rates, census, traffic });
        Ok(Self { api, runtime })
    }

    /// The receiver hears when the broker is ready for clients, or why it never will be. Until then
    /// only `leveret ctl` is served, by which a new node can be told what to join.
    pub fn serve(
        self,
        ports: Vec<Port>,
        definitions: Option<DefinitionsFile>,
    ) -> Result<mpsc::Receiver<Result<(), String>>, Box<dyn Error>> {
        let (Self { api, runtime }, (prepared, outcome)) = (self, mpsc::channel());
        let mut listeners = runtime.block_on(async { server::listen(ports, &api) })?;
        let serve = async move {
            // The first news comes with the writer's first turn, and so before a second visit.
            for _ in 0..2 {
                api.shards.visit(WRITER_SHARD, |_| ()).await;
            }
            listeners.serve_local(&api);
            tokio::spawn(fellows::answer_all(api.clone()));
            api.catch_up().await;
            let imported = match definitions {
                Some(file) => file.import(&api).await.map_err(|error| error.to_string()),
                None => Ok(()),
            };
            imported.iter().for_each(|()| listeners.serve_ports(&api));
            prepared.send(imported).ok();
            rates::sample_for_ever(&api).await
        };
        std::thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(serve))?;
        Ok(outcome)
    }
}

impl Api {
    /// Up to date with every change that has been answered.
    fn topology(&self) -> MutexGuard<'_, Topology> {
        let mut topology = lock(&self.topology);
        for batch in self.shards.take_news() {
            batch.iter().for_each(|change| drop(topology.apply(change)));
        }
        topology
    }

    /// Waits until the topology is up to date. A member that cannot reach most of its cluster goes
    /// on with what it knows.
    async fn catch_up(&self) {
        while self.command(Command::Batch(Vec::new())).await.is_err() {
            if self.topology().is_clustered() {
                return tracing::warn!(
                    "most of the cluster is out of reach; starting all the same"
                );
            }
        }
    }

    async fn command(&self, command: Command) -> Result<Answer, Refusal> {
        self.shards.request(|from, post| post.command(Some(from), command)).await
    }

    async fn ask(&self, queue: QueueRef, ask: Ask) -> Result<Answer, Refusal> {
        self.shards.request(move |from, post| post.ask(Some(from), queue, ask)).await
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic aborts")
}
