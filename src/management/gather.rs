//! Reads counts from the shards, a few at a time, so that no listing holds up a message.

use std::ops::AddAssign;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

use serde::{Deserialize, Serialize};

use super::fellows::Question;
use super::{Api, lock};
use crate::base::{HashMap, Name, NodeId, QueueId, ShardId, Traffic};
use crate::cluster::GroupReport;
use crate::front::{Connection, ConnectionReport};
use crate::links::LinkReport;
use crate::queue::QueueReport;
use crate::shard::{Counts, Shard};
use crate::topology::{QueueSpec, Topology};

#[derive(Clone, Copy, Debug)]
pub struct ShardReport {
    pub counts: Counts,
    pub cpu_time: Duration,
}

/// A queue, as the node that serves it sees it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Status {
    /// `None` if no node in reach serves it.
    pub node: Option<NodeId>,
    pub report: QueueReport,
    pub group: Option<GroupReport>,
}

/// The sums over some queues.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub queues: u64,
    pub consumers: u64,
    pub ready: u64,
    pub unacked: u64,
    pub delayed: u64,
}

/// For each shard, the totals of the queues that are listed, and of all.
pub type Census = Vec<(Totals, Totals)>;

/// For each exchange, by vhost and name, its publishes in and its copies out.
pub type Flows = HashMap<(Name, Name), [u64; 2]>;

const QUEUES_AT_ONCE: usize = 2048;
/// A census of this many queues costs a millisecond, and serves for a fifth of a second.
const CENSUS_UNIT: u64 = 4096;
const CENSUS_LIFE: Duration = Duration::from_millis(200);
const CONNECTIONS_AT_ONCE: usize = 256;

impl Api {
    pub async fn shard_reports(&self) -> Vec<ShardReport> {
        let mut reports = Vec::new();
        for shard in self.shards.ids() {
            let report = self.shards.visit(shard, |shard| {
                let cpu_time = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
                ShardReport { counts: shard.counts(), cpu_time }
            });
            reports.push(report.await);
        }
        reports
    }

    /// Over all channels that there have been, and the API.
    pub fn traffic(&self, shards: &[ShardReport]) -> Traffic {
        let mut traffic = *lock(&self.traffic);
        shards.iter().for_each(|shard| traffic += shard.counts.clients.traffic);
        traffic
    }

    /// What `pick` takes from each queue's report. One that has gone meanwhile reports nothing.
    pub async fn queue_reports<T: Clone + Default + Send + 'static>(
        &self,
        queues: &[Arc<QueueSpec>],
        pick: impl Fn(QueueReport) -> T + Copy + Send + 'static,
    ) -> Vec<T> {
        match self.shards.peers() {
            Some(_) => self.statuses(queues).await.into_iter().map(|it| pick(it.report)).collect(),
            None => self.own_queue_reports(queues, pick).await,
        }
    }

    pub async fn statuses(&self, queues: &[Arc<QueueSpec>]) -> Vec<Status> {
        if self.shards.peers().is_none() {
            let status = |report| Status { node: Some(NodeId::default()), report, group: None };
            return self.own_queue_reports(queues, status).await;
        }
        let asked: Vec<_> = queues.iter().map(|queue| (queue.id, queue.lot())).collect();
        let own = self.own_statuses(&asked).await;
        let others = self.ask_fellows::<Vec<(usize, Status)>>(&Question::Statuses(asked)).await;
        let mut all = vec![Status::default(); queues.len()];
        // A leader that has been deposed may not know it yet.
        let rank = |it: &Status| (it.node.is_some(), it.group.as_ref().map(|group| group.term));
        for (index, status) in others.into_iter().flat_map(|(_, found)| found).chain(own) {
            if let Some(known) = all.get_mut(index).filter(|known| rank(known) < rank(&status)) {
                *known = status;
            }
        }
        all
    }

    /// Of those that this node serves, each with its place in the list.
    pub async fn own_statuses(&self, queues: &[(QueueId, u16)]) -> Vec<(usize, Status)> {
        let (node, count) = (self.shards.peers().map(|peers| peers.me), self.shards.ids().len());
        let homes = queues.iter().map(|(id, lot)| (*id, usize::from(*lot) % count));
        let status = move |shard: &Shard, id| {
            let report = shard.queues().report(id)?;
            Some(Status { node, report, group: shard.cluster()?.report(Some(id)) })
        };
        self.look_up(homes, status).await
    }

    /// The listed queues of this node that hold or have carried messages.
    pub async fn busy_queues(&self) -> Vec<(QueueId, Traffic, Totals)> {
        let busy = self.fold_queues(|busy: &mut Vec<_>, queue: QueueReport| {
            let totals = Totals::of(queue);
            let is_idle = queue.traffic == Traffic::default() && totals.messages() == 0;
            busy.extend((!is_idle && !queue.is_internal).then_some((
                queue.id,
                queue.traffic,
                totals,
            )));
        });
        busy.await.concat()
    }

    /// As `queue_reports`, with nothing for a queue that another node serves.
    pub async fn own_queue_reports<T: Clone + Default + Send + 'static>(
        &self,
        queues: &[Arc<QueueSpec>],
        pick: impl Fn(QueueReport) -> T + Copy + Send + 'static,
    ) -> Vec<T> {
        let homes = queues.iter().map(|queue| (queue.id, queue.shard.index()));
        let mut picked = vec![T::default(); queues.len()];
        let found = self.look_up(homes, move |shard, id| shard.queues().report(id).map(pick)).await;
        found.into_iter().for_each(|(index, value)| picked[index] = value);
        picked
    }

    /// What `look` finds of each queue on its shard, with the queue's place in the list.
    async fn look_up<T: Send + 'static>(
        &self,
        homes: impl Iterator<Item = (QueueId, usize)>,
        look: impl Fn(&Shard, QueueId) -> Option<T> + Copy + Send + 'static,
    ) -> Vec<(usize, T)> {
        let (mut by_shard, mut found) = (vec![Vec::new(); self.shards.ids().len()], Vec::new());
        homes.enumerate().for_each(|(index, (id, shard))| by_shard[shard].push((index, id)));
        for (shard, own) in self.shards.ids().zip(by_shard) {
            for chunk in own.chunks(QUEUES_AT_ONCE).map(<[_]>::to_vec) {
                let visit = self.shards.visit(shard, move |shard| {
                    let look = |(index, id)| Some((index, look(shard, id)?));
                    chunk.into_iter().filter_map(look).collect::<Vec<_>>()
                });
                found.extend(visit.await);
            }
        }
        found
    }

    /// A large one is used again for a while, so that scrapes take a fixed small share of a core.
    pub async fn census(&self) -> Census {
        let kept = lock(&self.census).clone();
        if let Some((_, census)) = kept.filter(|(stale_at, _)| Instant::now() < *stale_at) {
            return census;
        }
        let count = self.fold_queues(|(listed, all): &mut (Totals, Totals), queue| {
            *listed += if queue.is_internal { Totals::default() } else { Totals::of(queue) };
            *all += Totals::of(queue);
        });
        let census = count.await;
        let units = census.iter().map(|(_, all)| all.queues).sum::<u64>() / CENSUS_UNIT;
        *lock(&self.census) = Some((Instant::now() + CENSUS_LIFE * units as u32, census.clone()));
        census
    }

    /// Folds each shard's queues, internal ones too, into a value of its own.
    pub async fn fold_queues<T: Default + Send + 'static>(
        &self,
        add: fn(&mut T, QueueReport),
    ) -> Vec<T> {
        let step = move |shard: &Shard, from, sum: &mut T| {
            let reports = shard.queues().reports(from).take(QUEUES_AT_ONCE);
            reports.map(|report| report.map(|report| add(sum, report))).count()
        };
        self.fold(step).await
    }

    /// The open connections that `pick` takes something from.
    pub async fn sweep_connections<T: Send + 'static>(
        &self,
        pick: impl Fn(&dyn Connection) -> Option<T> + Clone + Send + 'static,
    ) -> Vec<T> {
        let step = move |shard: &Shard, from, found: &mut Vec<T>| {
            let slots = shard.slots(from).take(CONNECTIONS_AT_ONCE);
            slots.map(|connection| found.extend(connection.and_then(&pick))).count()
        };
        self.fold(step).await.into_iter().flatten().collect()
    }

    pub async fn connection_reports(&self) -> Vec<ConnectionReport> {
        self.sweep_connections(|it| it.report()).await
    }

    pub async fn link_reports(&self) -> Vec<LinkReport> {
        let step = |shard: &Shard, from, found: &mut Vec<_>| {
            shard.link_reports(from).take(CONNECTIONS_AT_ONCE).map(|it| found.extend(it)).count()
        };
        self.fold(step).await.into_iter().flatten().collect()
    }

    pub async fn flows(&self) -> Flows {
        let of = |topology: &Topology| -> Vec<_> {
            let vhosts = topology.vhosts();
            vhosts
                .flat_map(|it| it.flows().map(|(name, flow)| ((it.name.clone(), name), flow)))
                .collect()
        };
        let (mut all, mut flows) = (of(&self.topology()), Flows::default());
        for shard in self.shards.ids() {
            all.extend(self.shards.visit(shard, move |shard| of(shard.topology())).await);
        }
        for (key, [publishes, copies]) in all {
            let sum = flows.entry(key).or_default();
            *sum = [sum[0] + publishes, sum[1] + copies];
        }
        flows
    }

    /// `step` goes on from a place in a shard, and returns how many places it has looked at.
    async fn fold<T: Default + Send + 'static>(
        &self,
        step: impl Fn(&Shard, usize, &mut T) -> usize + Clone + Send + 'static,
    ) -> Vec<T> {
        let mut sums = Vec::new();
        for shard in self.shards.ids() {
            sums.push(self.fold_shard(shard, step.clone()).await);
        }
        sums
    }

    async fn fold_shard<T: Default + Send + 'static>(
        &self,
        shard: ShardId,
        step: impl Fn(&Shard, usize, &mut T) -> usize + Clone + Send + 'static,
    ) -> T {
        let (mut sum, mut from, mut seen) = (T::default(), 0, CONNECTIONS_AT_ONCE);
        // A short step is the last.
        while seen >= CONNECTIONS_AT_ONCE {
            let step = step.clone();
            (seen, sum) =
                self.shards.visit(shard, move |shard| (step(shard, from, &mut sum), sum)).await;
            from += seen;
        }
        sum
    }
}

impl Totals {
    pub fn of(queue: QueueReport) -> Self {
        let QueueReport { consumers, ready, unacked, delayed, .. } = queue;
        Self { queues: 1, consumers, ready, unacked, delayed }
    }

    pub fn sum(all: impl IntoIterator<Item = Self>) -> Self {
        let mut sum = Self::default();
        all.into_iter().for_each(|totals| sum += totals);
        sum
    }

    pub fn messages(&self) -> u64 {
        self.ready + self.unacked + self.delayed
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.queues += other.queues;
        self.consumers += other.consumers;
        self.ready += other.ready;
        self.unacked += other.unacked;
        self.delayed += other.delayed;
    }
}
