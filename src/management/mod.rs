//! The HTTP ports: RabbitMQ's management API, metrics and the web UI.
//!
//! They have one thread, with a copy of the topology of its own, so that no list of names costs a
//! shard anything. Counts are fetched from the shards a few at a time, and changes go by mail.

mod bindings;
mod browse;
mod call;
mod clients;
mod definitions;
mod exchanges;
mod failure;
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
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use tokio::runtime::Runtime;

use crate::base::{QueueRef, Refusal, Traffic};
use crate::mail::{Answer, Ask};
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
        let node = format!("leveret@{}", rustix::system::uname().nodename().to_string_lossy());
        let (topology, rates, census, traffic) = Default::default();
        let api = Arc::new(Api { shards, tls, listeners, node, topology, rates, census, traffic });
        Ok(Self { api, runtime })
    }

    pub fn import(&self, file: DefinitionsFile) -> Result<(), Box<dyn Error>> {
        self.runtime.block_on(async {
            self.api.await_topology().await;
            Ok(file.import(&self.api).await?)
        })
    }

    pub fn serve(self, ports: Vec<Port>) -> Result<(), Box<dyn Error>> {
        let Self { api, runtime } = self;
        let listeners = runtime.block_on(async { server::listen(ports, &api) })?;
        let serve = async move {
            api.await_topology().await;
            server::start(listeners, &api);
            rates::sample_for_ever(&api).await
        };
        std::thread::Builder::new().name("http".into()).spawn(move || runtime.block_on(serve))?;
        Ok(())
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

    /// The first news comes with the writer's first turn, and so before any answer.
    async fn await_topology(&self) {
        self.command(Command::Batch(Vec::new())).await.ok();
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
