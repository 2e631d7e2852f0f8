//! Deals what recovery found out to the shards.

use std::sync::Arc;

use super::linking::Linking;
use super::registrar::Registrar;
use super::{Phase, Shard};
use crate::base::{HashMap, ShardId, Tally, Time};
use crate::config::Config;
use crate::front::{Context, Door};
use crate::mail::WRITER_SHARD;
use crate::queue::Host;
use crate::store::{Definitions, Inheritance, Lane, LaneId, Recovered, Store, UnfinishedMove};
use crate::topology::{Change, Logins, Topology, Writer};

/// What one shard starts from. Each builds itself, on its own thread.
#[derive(Debug)]
pub struct Setup {
    id: ShardId,
    common: Arc<Common>,
    lanes: HashMap<LaneId, Lane>,
    inheritance: Option<Inheritance>,
    seed: u64,
}

#[derive(Debug)]
struct Common {
    config: Arc<Config>,
    shards: usize,
    epoch: u32,
    definitions: Vec<Change>,
    moves: Vec<UnfinishedMove>,
    needs_checkpoints: bool,
    /// The definitions are those of a new broker, and have yet to be stored.
    is_new: bool,
    door: Door,
}

impl Setup {
    pub fn for_all(
        config: Arc<Config>,
        shards: usize,
        recovered: Recovered,
        seed: u64,
    ) -> Vec<Self> {
        let Recovered { epoch, mut definitions, lanes, moves, inheritance, .. } = recovered;
        let (is_new, mut random) = (definitions.is_empty(), fastrand::Rng::with_seed(seed));
        if is_new {
            definitions = Topology::first_changes(&config.access, &mut random);
        }
        let queues = definitions.iter().filter_map(Change::queue);
        let homes: HashMap<_, _> = queues.map(|spec| (spec.id, spec.shard)).collect();
        let door =
            Door { logins: Arc::new(Logins::new(random.u64(..))), connections: Tally::default() };
        let needs_checkpoints = inheritance.needs_checkpoints();
        let common = Arc::new(Common {
            config,
            shards,
            epoch,
            definitions,
            moves,
            needs_checkpoints,
            is_new,
            door,
        });
        let setup = |id| {
            let (common, lanes, seed) = (common.clone(), HashMap::default(), random.u64(..));
            Self { id: ShardId(id), common, lanes, inheritance: None, seed }
        };
        let mut setups: Vec<_> = (0..shards as u16).map(setup).collect();
        for (id, lane) in lanes {
            setups[homes[&id.queue].index()].lanes.insert(id, lane);
        }
        setups[WRITER_SHARD.index()].inheritance = Some(inheritance);
        setups
    }

    pub fn logins(&self) -> Arc<Logins> {
        self.common.door.logins.clone()
    }

    pub fn build(self, now: Time) -> Shard {
        let Self { id, common, lanes, inheritance, seed } = self;
        let Common { config, shards, epoch, definitions, moves, needs_checkpoints, is_new, door } =
            &*common;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut cx = Context::new(config.clone(), (id, *shards), door.clone(), random.u64(..));
        cx.now = now;
        definitions.iter().for_each(|change| drop(cx.topology.apply(change)));

        let mut host = Host::new(Store::new(*epoch, id, config.log_file_size, random.u64(..)), now);
        host.recover(
            cx.topology.queues().filter(|spec| spec.shard == id),
            lanes,
            moves,
            &mut cx.post,
        );
        if *needs_checkpoints {
            host.store_mut().request_checkpoint();
        }
        let registrar = inheritance.map(|inheritance| {
            let writer = Writer::new(definitions, *shards, *epoch);
            let mut log =
                Definitions::new(*epoch, inheritance, config.log_file_size, random.u64(..));
            definitions
                .iter()
                .filter(|_| *is_new)
                .for_each(|change| _ = log.record(change.clone()));
            Box::new(Registrar::new(writer, log, *shards))
        });
        Shard {
            linking: Linking::new(*shards, &cx),
            cx,
            host,
            news: registrar.iter().map(|_| definitions[..].into()).collect(),
            queue_churn: Default::default(),
            registrar,
            connections: Default::default(),
            version: 0,
            parcels: Default::default(),
            requests: Vec::new(),
            notices: Vec::new(),
            owes_checkpoint: *needs_checkpoints,
            phase: Phase::Serving,
        }
    }
}
