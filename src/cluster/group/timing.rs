//! When a replica stands for election, and when a leader sends heartbeats or gives up.
//!
//! Whether a node is alive is the business of its link, whose heartbeats serve all groups. So a
//! group that has a leader and nothing to do keeps no timer at all.

use std::collections::BTreeSet;
use std::time::Duration;

use raft::{INVALID_ID, ProgressState};

use super::Group;
use crate::base::{NodeId, Time};
use crate::cluster::net::Net;
use crate::cluster::wire::Signal;
use crate::topology::ReplicaId;

/// The wait before an election doubles each time, until it outlasts a vote's sync.
pub const PATIENCE_MIN: Duration = Duration::from_millis(20);
const PATIENCE_MAX: Duration = Duration::from_secs(1);
/// Once votes are being cast, and synced, they are left at least this long.
const VOTE_TIME: Duration = Duration::from_millis(150);
const HEARTBEAT: Duration = Duration::from_millis(100);
/// A leader whose own disk takes longer hands over.
const SYNC_TIME_MAX: Duration = Duration::from_secs(1);
/// A leader whose group commits nothing for this long resigns, so that its publishers get answers.
const COMMIT_TIME_MAX: Duration = Duration::from_secs(5);
const HAND_OVER_TIME: Duration = Duration::from_secs(1);

impl Group {
    pub fn deadline(&self) -> Time {
        self.due
    }

    /// For a group that is new: its home stands at once, and the others leave it time.
    pub fn begin(&mut self, is_home: bool, net: &Net, now: Time) {
        match is_home {
            true => self.stand(net, now),
            false => self.due = now + 10 * self.pause(),
        }
    }

    pub fn tick(&mut self, net: &Net, now: Time) {
        if self.due > now {
            return;
        }
        self.due = Time::NEVER;
        if self.reign().is_none() {
            return self.stand(net, now);
        }
        if self.handing_over_until <= now {
            self.node.raft.abort_leader_transfer();
            self.handing_over_until = Time::NEVER;
        }
        if self.unsynced.front().is_some_and(|oldest| oldest.since + SYNC_TIME_MAX <= now) {
            self.hand_over(|_| true, net, now);
        }
        match self.progressed + COMMIT_TIME_MAX <= now && self.standing.voters.len() > 1 {
            true => self.resign(),
            false => self.node.ping(),
        }
    }

    pub fn link_changed(&mut self, node: NodeId, net: &Net, now: Time) {
        self.patience = PATIENCE_MIN;
        if self.reign().is_some() {
            let there = self.members().filter(|id| id.node() == node).collect::<Vec<_>>();
            for id in there {
                self.node.report_unreachable(id.0);
                self.node
                    .raft
                    .mut_prs()
                    .get_mut(id.0)
                    .into_iter()
                    .for_each(|it| it.recent_active = false);
            }
            match self.reaches_majority(net) {
                true if net.reaches(node) => self.node.ping(),
                true => {}
                false => self.resign(),
            }
        } else if self.leader().is_some_and(|leader| leader.node() == node) {
            self.node.raft.leader_id = INVALID_ID;
            // All have lost it at once, so one goes first, and not the same one in every group.
            let voters = self.standing.voters.iter().filter(|id| self.reaches(**id, net));
            let voters: BTreeSet<_> = voters.collect();
            let first = voters.iter().copied().cycle().nth(usize::from(self.lot) % 60);
            if first == Some(&self.id().0) {
                self.due = now;
            }
        }
    }

    pub fn leader_resigned(&mut self, leader: ReplicaId) {
        if self.leader() == Some(leader) {
            self.node.raft.leader_id = INVALID_ID;
        }
    }

    /// For a replica that is about to stop.
    pub fn leave(&mut self, net: &mut Net) {
        if std::mem::take(&mut self.is_leading) {
            let others = self.members().filter(|id| *id != self.id());
            others.for_each(|id| self.send(id, Signal::Resigned, net));
        }
    }

    /// Passes the lead to the best placed of the voters that will do. Says whether there was one.
    pub fn hand_over(&mut self, will_do: impl Fn(ReplicaId) -> bool, net: &Net, now: Time) -> bool {
        let others = self.standing.voters.iter().filter(|id| **id != self.id().0);
        let others = others.filter(|id| self.reaches(**id, net) && will_do(ReplicaId(**id)));
        let keeping_up = others.filter_map(|id| {
            let progress = self.node.raft.prs().get(*id)?;
            let has_all = progress.matched == self.node.raft.raft_log.last_index();
            let keeps_up = has_all || progress.state == ProgressState::Replicate;
            (keeps_up && progress.recent_active).then_some((progress.matched, *id))
        });
        let Some((_, heir)) = keeping_up.max().filter(|_| self.can_propose()) else { return false };
        self.node.transfer_leader(heir);
        self.handing_over_until = now + HAND_OVER_TIME;
        true
    }

    pub(super) fn keep_time(&mut self, net: &mut Net, now: Time) {
        if self.reign().is_none() && self.is_leading {
            tracing::debug!(queue = ?self.queue, term = self.term(), "a replica here no longer leads");
            self.leave(net);
            (self.due, self.handing_over_until) = (Time::NEVER, Time::NEVER);
        } else if self.reign().is_some() && !self.is_leading {
            (self.is_leading, self.due, self.progressed) = (true, Time::NEVER, now);
            self.counts.elections += 1;
            tracing::debug!(queue = ?self.queue, term = self.term(), "a replica here leads");
        }
        if self.is_leading {
            let log = &self.node.raft.raft_log;
            // The clock starts with the first proposal after a quiet spell.
            if log.committed == log.last_index() || self.due == Time::NEVER {
                self.progressed = self.progressed.max(now - HEARTBEAT);
            }
            if self.is_busy(net) {
                self.due = self.due.min(now + HEARTBEAT);
            }
        } else if self.leader().is_some() {
            (self.due, self.patience) = (Time::NEVER, PATIENCE_MIN);
        } else if self.term_timed != self.term() && self.can_win(net) {
            self.due = now + self.pause() + VOTE_TIME;
        } else if self.due == Time::NEVER && self.can_win(net) {
            self.due = now + self.pause();
        }
        self.term_timed = self.term();
    }

    fn stand(&mut self, net: &Net, now: Time) {
        let log = &self.node.raft.raft_log;
        let is_synced = self.unsynced.is_empty() && log.persisted == log.last_index();
        if self.leader().is_none() && self.can_win(net) {
            if is_synced {
                self.node.campaign().ok();
            }
            self.due = now + self.pause();
            self.patience = PATIENCE_MAX.min(2 * self.patience);
        }
    }

    fn resign(&mut self) {
        let term = self.term();
        self.node.raft.become_follower(term, INVALID_ID);
    }

    fn pause(&mut self) -> Duration {
        self.patience.mul_f32(1.0 + self.random.f32())
    }

    fn can_win(&self, net: &Net) -> bool {
        self.node.raft.promotable() && self.reaches_majority(net)
    }

    fn reaches_majority(&self, net: &Net) -> bool {
        let voters = &self.standing.voters;
        2 * voters.iter().filter(|id| self.reaches(**id, net)).count() > voters.len()
    }

    /// Whether a leader has anything to watch over.
    fn is_busy(&self, net: &Net) -> bool {
        let log = &self.node.raft.raft_log;
        let mut others = self.node.raft.prs().iter().filter(|(id, _)| **id != self.id().0);
        log.applied < log.last_index()
            || self.handing_over_until != Time::NEVER
            || others.any(|(id, it)| {
                let has_all = it.matched.min(it.committed_index) == log.committed;
                self.reaches(*id, net) && !(has_all && it.recent_active)
            })
    }
}
