//! How a leader brings its group's members into line with the topology, one change at a time.

use raft::eraftpb::{ConfChange, ConfChangeType};
use serde::{Deserialize, Serialize};

use super::Group;
use crate::base::Time;
use crate::cluster::net::Net;
use crate::topology::ReplicaId;

/// What a replica knows of its group.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GroupReport {
    pub leader: Option<ReplicaId>,
    pub term: u64,
    pub commit: u64,
    pub voters: Vec<ReplicaId>,
    /// A leader's: each member that answers, with the last entry that it is known to have.
    pub matched: Vec<(ReplicaId, u64)>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
enum Step {
    Teach(u64),
    Promote(u64),
    Remove(u64),
}

/// A learner that is this many entries behind, or fewer, is made a voter.
const LAG_MAX: u64 = 64;

impl Group {
    pub fn members(&self) -> impl Iterator<Item = ReplicaId> {
        self.standing.voters.iter().chain(&self.standing.learners).copied().map(ReplicaId)
    }

    pub fn report(&self) -> GroupReport {
        let matched = |id: ReplicaId| {
            let progress = self.node.raft.prs().get(id.0)?;
            (progress.recent_active || id == self.id()).then_some((id, progress.matched))
        };
        GroupReport {
            leader: self.leader(),
            term: self.term(),
            commit: self.standing.commit,
            voters: self.standing.voters.iter().copied().map(ReplicaId).collect(),
            matched: self
                .members()
                .filter(|_| self.reign().is_some())
                .filter_map(matched)
                .collect(),
        }
    }

    /// Takes a step towards `wanted`, and says whether the group is there. This node's topology
    /// may be behind an earlier leader's, so only a member that it `is_dismissed` by is removed.
    pub fn seek(
        &mut self,
        wanted: &[ReplicaId],
        is_dismissed: impl Fn(ReplicaId) -> bool,
        net: &Net,
        now: Time,
    ) -> bool {
        if !self.is_serving() || !self.can_propose() || self.node.raft.has_pending_conf() {
            return false;
        }
        let (voters, learners) = (&self.standing.voters, &self.standing.learners);
        let is_whole = wanted.iter().all(|id| voters.contains(&id.0));
        let dismissed: Vec<_> = self.members().filter(|id| is_dismissed(*id)).collect();
        let joining = wanted.iter().filter(|id| !voters.contains(&id.0) && self.reaches(id.0, net));
        let mut joining = joining.filter_map(|id| match learners.contains(&id.0) {
            true => self.keeps_up(id.0).then_some(Step::Promote(id.0)),
            false => Some(Step::Teach(id.0)),
        });
        // A voter stays until its successor has everything, unless it is of no use meanwhile.
        let can_go = |id: &&ReplicaId| {
            let rest = voters.iter().filter(|voter| **voter != id.0);
            let sound = rest.clone().filter(|it| self.reaches(**it, net) && self.keeps_up(**it));
            let is_spare = is_whole || !self.reaches(id.0, net);
            learners.contains(&id.0) || (is_spare && 2 * sound.count() > rest.count())
        };
        let leaving = dismissed.iter().filter(can_go).max_by_key(|id| **id != self.id());
        match joining.next().or(leaving.map(|id| Step::Remove(id.0))) {
            Some(Step::Remove(id)) if id == self.id().0 => {
                self.hand_over(|heir| wanted.contains(&heir), net, now);
            }
            Some(step) => {
                let context = postcard::to_stdvec(&step).expect("a step serializes");
                self.node.propose_conf_change(context, step.for_raft()).ok();
            }
            None => return is_whole && dismissed.is_empty(),
        }
        false
    }

    pub(super) fn change_members(&mut self, step: &[u8]) {
        let step = postcard::from_bytes::<Step>(step).ok();
        if let Some(Ok(members)) = step.map(|step| self.node.apply_conf_change(&step.for_raft())) {
            (self.standing.voters, self.standing.learners) = (members.voters, members.learners);
            self.standing.voters.sort_unstable();
            self.standing.learners.sort_unstable();
            self.counts.member_changes += 1;
        }
    }

    fn keeps_up(&self, id: u64) -> bool {
        let progress = self.node.raft.prs().get(id);
        let progress = progress.filter(|it| it.recent_active || id == self.id().0);
        progress.is_some_and(|it| it.matched > 0 && it.matched + LAG_MAX >= self.standing.commit)
    }
}

impl Step {
    fn for_raft(self) -> ConfChange {
        let (change_type, node_id) = match self {
            Self::Teach(id) => (ConfChangeType::AddLearnerNode, id),
            Self::Promote(id) => (ConfChangeType::AddNode, id),
            Self::Remove(id) => (ConfChangeType::RemoveNode, id),
        };
        ConfChange { change_type, node_id, ..Default::default() }
    }
}
