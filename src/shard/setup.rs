//! Deals what recovery found out to the shards.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use super::registrar::Registrar;
use super::{Phase, Shard};
use crate::amqp091::Context;
use crate::base::{HashMap, ShardId, Time};
use crate::config::Config;
use crate::mail::WRITER_SHARD;
use crate::queue::Host;
use crate::store::{Definitions, Inheritance, Lane, LaneId, Recovered, Store, UnfinishedMove};
use crate::topology::{Change, Writer};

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
    seats_taken: Arc<AtomicUsize>,
}

impl Setup {
    pub fn for_all(
        config: Arc<Config>,
        shards: usize,
        recovered: Recovered,
        seed: u64,
    ) -> Vec<Self> {
        let Recovered { epoch, definitions, lanes, moves, inheritance, .. } = recovered;
        let homes: HashMap<_, _> = (definitions.iter())
            .filter_map(|change| match change {
                Change::AddQueue(spec) => Some((spec.id, spec.shard)),
                _ => None,
            })
            .collect();
        let (needs_checkpoints, seats_taken) = (inheritance.needs_checkpoints(), Arc::default());
        let common =
            Common { config, shards, epoch, definitions, moves, needs_checkpoints, seats_taken };
        let (common, mut random) = (Arc::new(common), fastrand::Rng::with_seed(seed));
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

    pub fn build(self, now: Time) -> Shard {
        let Self { id, common, lanes, inheritance, seed } = self;
        let Common { config, shards, epoch, definitions, moves, needs_checkpoints, seats_taken } =
            &*common;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut cx =
            Context::new(config.clone(), (id, *shards), seats_taken.clone(), random.u64(..));
        cx.now = now;
        definitions.iter().for_each(|change| cx.topology.apply(change));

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
            let writer = Writer::new(definitions, *shards, *epoch, random.u64(..));
            let log = Definitions::new(*epoch, inheritance, config.log_file_size, random.u64(..));
            Box::new(Registrar::new(writer, log, *shards))
        });
        Shard {
            cx,
            host,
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
