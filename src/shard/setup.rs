//! Deals what recovery found out to the shards.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::linking::Linking;
use super::registrar::Registrar;
use super::{Phase, Shard};
use crate::base::{HashMap, NodeId, QueueId, ShardId, Tally, Time};
use crate::cluster::{Cluster, Council, Founding};
use crate::config::Config;
use crate::front::{Context, Door};
use crate::mail::WRITER_SHARD;
use crate::queue::Host;
use crate::store::{
    Definitions, Inheritance, Journal, Lane, LaneId, Recovered, Store, UnfinishedMove,
};
use crate::topology::{Change, Logins, Member, ReplicaId, Topology, Writer};

/// What one shard starts from. Each builds itself, on its own thread.
#[derive(Debug)]
pub struct Setup {
    id: ShardId,
    common: Arc<Common>,
    lanes: BTreeMap<LaneId, Lane>,
    journals: BTreeMap<QueueId, Journal>,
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
    seat: Option<Seat>,
}

/// This node, as its cluster is to know it.
#[derive(Debug)]
struct Seat {
    member: Member,
    founding: Founding,
    /// Some shard's log is damaged, and there is no telling whose records it has lost.
    is_damaged: bool,
}

impl Setup {
    pub fn for_all(
        config: Arc<Config>,
        shards: usize,
        recovered: Recovered,
        seed: u64,
    ) -> Vec<Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        let seat = config.cluster.listen.map(|_| Seat::new(&config, &recovered, &mut random));
        let Recovered { epoch, mut definitions, lanes, journals, moves, inheritance, .. } =
            recovered;
        let is_new = definitions.is_empty() && seat.is_none();
        if is_new {
            definitions = Topology::first_changes(&config.access, &mut random);
        }
        let queues = definitions.iter().filter_map(Change::queue);
        let node = inheritance.node();
        let homes = queues.flat_map(|it| it.stored_on(node).into_iter().map(|id| (id, it.shard)));
        let homes: HashMap<_, _> = homes.collect();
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
            seat,
        });
        let setup = |id| {
            let (common, (lanes, journals), seed) =
                (common.clone(), Default::default(), random.u64(..));
            Self { id: ShardId(id), common, lanes, journals, inheritance: None, seed }
        };
        let mut setups: Vec<_> = (0..shards as u16).map(setup).collect();
        for (id, lane) in lanes {
            setups[homes[&id.owner()].index()].lanes.insert(id, lane);
        }
        for (id, journal) in journals {
            setups[homes[&id].index()].journals.insert(id, journal);
        }
        setups[WRITER_SHARD.index()].inheritance = Some(inheritance);
        setups
    }

    pub fn node(&self) -> Option<NodeId> {
        self.common.seat.as_ref().map(|seat| seat.member.replica.node())
    }

    pub fn logins(&self) -> Arc<Logins> {
        self.common.door.logins.clone()
    }

    pub fn build(self, now: Time) -> Shard {
        let Self { id, common, mut lanes, mut journals, inheritance, seed } = self;
        let Common {
            config,
            shards,
            epoch,
            definitions,
            moves,
            needs_checkpoints,
            is_new,
            door,
            seat,
        } = &*common;
        let mut random = fastrand::Rng::with_seed(seed);
        let mut cx = Context::new(config.clone(), (id, *shards), door.clone(), random.u64(..));
        cx.now = now;
        definitions.iter().for_each(|change| drop(cx.topology.apply(change)));

        let mut host = Host::new(Store::new(*epoch, id, config.log_file_size, random.u64(..)), now);
        let mut cluster = seat.as_ref().map(|Seat { member, founding, .. }| {
            cx.post.node = member.replica.node();
            let council = || Council::new(member.clone(), founding.clone(), random.u64(..));
            let council = inheritance.is_some().then(council);
            Box::new(Cluster::new(member.replica, (id, *shards), council, random.u64(..)))
        });
        let is_damaged = seat.as_ref().is_some_and(|seat| seat.is_damaged);
        // The cluster takes the replicas and their lanes, and leaves the host the rest.
        let open: Vec<_> = (cx.topology.queues())
            .filter(|queue| match &mut cluster {
                Some(it) => it.recover(queue, &mut lanes, &mut journals, is_damaged, &mut host),
                None => queue.shard == id,
            })
            .collect();
        let post = cluster.as_mut().map_or(&mut cx.post, |cluster| cluster.inner_post());
        host.recover(open.into_iter(), lanes.into_iter(), moves, post);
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
            cluster,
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

impl Seat {
    fn new(config: &Config, recovered: &Recovered, random: &mut fastrand::Rng) -> Self {
        let damaged = |is_definitions| {
            let logs = recovered.damage.iter().filter_map(|damage| damage.file.log());
            logs.into_iter().any(|log| log.shard.is_none() == is_definitions)
        };
        let text = |text: &Option<String>| text.as_deref().unwrap_or_default().into();
        let (name, address) = (text(&config.cluster.node), text(&config.cluster.advertise));
        let known = recovered.inheritance.journal.as_ref().map(|it| it.standing.replica);
        let known = known.filter(|known| *known != ReplicaId::default());
        // Damage may have taken the one record of the journal that names the replica.
        let listed = recovered.definitions.iter().find_map(|change| match change {
            Change::Member(node, Some(member)) if damaged(true) && member.name == name => {
                Some(*node)
            }
            _ => None,
        });
        let replica = known.filter(|_| !damaged(true)).unwrap_or_else(|| {
            let node = known.map(ReplicaId::node).or(listed);
            ReplicaId::new(node.unwrap_or_else(|| NodeId(random.u16(1..))), random.u32(..))
        });
        let peers = config.cluster.peers.iter().map(|peer| peer.as_str().into()).collect();
        let is_new = recovered.definitions.is_empty();
        let first = if is_new { Topology::first_changes(&config.access, random) } else { vec![] };
        Self {
            member: Member { name, address, replica, ..Member::default() },
            founding: Founding { peers, first },
            is_damaged: damaged(false),
        }
    }
}
