//! Whether a cluster has recovered: every group has the members that it should, and they agree.

use std::collections::BTreeMap;

use leveret::base::QueueId;
use leveret::cluster::GroupReport;
use leveret::topology::{QueueSpec, ReplicaId};

use super::machines::Machines;

impl Machines {
    /// Says what is amiss, if anything is. With `at_rest`, no replica may lag at all.
    pub fn check_health(&self, at_rest: bool) -> Result<(), String> {
        let staying = (0..self.all.len()).filter(|index| !self.all[*index].is_leaving);
        let staying: Vec<_> = staying.collect();
        let encoded = |index: &usize| {
            let changes = self.topology(*index).ok_or("a node is down")?.snapshot();
            let changes = changes.map(|it| (postcard::to_stdvec(&it).unwrap(), it));
            Ok::<_, String>(changes.collect::<BTreeMap<_, _>>())
        };
        let first = encoded(&staying[0])?;
        for index in &staying[1..] {
            let other = encoded(index)?;
            let odd = first.iter().chain(&other);
            let odd = odd.filter(|(it, _)| first.contains_key(*it) != other.contains_key(*it));
            let odd: Vec<_> = odd.map(|(_, change)| change).collect();
            if !odd.is_empty() {
                return Err(format!("the topology of n{index} differs in {odd:?}"));
            }
        }
        let topology = self.topology(staying[0]).expect("it is up");
        if topology.members.len() != staying.len()
            || topology.members.values().any(|it| it.is_absent)
        {
            return Err(format!("the members are {:?}", topology.members));
        }
        self.check_group(
            None,
            topology.members.values().map(|member| member.replica).collect(),
            at_rest,
        )?;
        for queue in topology.queues() {
            let replication =
                queue.replication().filter(|it| it.leaving.is_empty() && it.replicas.len() > 2);
            let replication =
                replication.ok_or_else(|| format!("{} has {:?}", queue.name, queue.placement))?;
            self.check_group(
                Some(queue.id),
                replication.replicas.iter().map(|it| it.id).collect(),
                at_rest,
            )?;
            if at_rest {
                self.check_copies(queue)?;
            }
        }
        Ok(())
    }

    fn check_group(
        &self,
        queue: Option<QueueId>,
        mut wanted: Vec<ReplicaId>,
        at_rest: bool,
    ) -> Result<(), String> {
        let shards = self.all.iter().filter_map(|it| it.world.as_ref()).flat_map(|it| it.shards());
        let reports: Vec<_> = shards.filter_map(|shard| shard.cluster()?.report(queue)).collect();
        wanted.sort_unstable();
        let is_sound = |report: &GroupReport| {
            let agrees = (report.leader, report.term) == (reports[0].leader, reports[0].term);
            report.leader.is_some()
                && agrees
                && report.voters == wanted
                && (!at_rest || report.commit == reports[0].commit)
        };
        match reports.len() == wanted.len() && reports.iter().all(is_sound) {
            true => Ok(()),
            false => Err(format!("{queue:?} wants {wanted:?}, and has {reports:?}")),
        }
    }

    fn check_copies(&self, queue: &QueueSpec) -> Result<(), String> {
        let worlds = self.all.iter().filter_map(|machine| machine.world.as_ref());
        let copies = worlds.filter_map(|world| {
            let id = queue.replication()?.on(world.node?)?.stored_as;
            let store =
                world.shards().map(|it| it.queues().store()).find(|it| it.has_replica(id))?;
            let lanes = store
                .lanes_of(id)
                .map(|(line, key)| (line, store.lane(key).end(), store.lane(key).count()));
            Some(lanes.filter(|(_, end, _)| *end > 0).collect::<Vec<_>>())
        });
        let copies: Vec<_> = copies.collect();
        let has_no_lots = copies[0]
            .iter()
            .all(|(line, _, count)| *line != leveret::store::Line::Outbox || *count == 0);
        match has_no_lots && copies.iter().all(|copy| *copy == copies[0]) {
            true => Ok(()),
            false => Err(format!("the replicas of {} hold {copies:?}", queue.name)),
        }
    }
}
