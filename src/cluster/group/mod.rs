//! One replica's part in a Raft group. Consensus is the `raft` crate's. This stores what the crate
//! says must be stored, sends nothing before it may be sent, and applies what is committed.

mod members;
mod timing;

use std::collections::VecDeque;
use std::fmt;
use std::ops::AddAssign;
use std::time::Duration;

use raft::eraftpb::Message;
use raft::eraftpb::MessageType::{MsgAppend, MsgHeartbeat, MsgSnapshot};
use raft::{Config, ProgressState, RawNode, Ready, SnapshotStatus, StateRole};

use super::net::Net;
use super::raft_log::{self, RaftLog};
use super::wire::{Frame, RaftMessage, Signal, Snapshot};
use crate::base::{QueueId, Time};
use crate::store::{Entry, JournalRecord, Mark, Pen, Point, Standing};
use crate::topology::ReplicaId;

pub use members::GroupReport;

/// What a group's entries act on.
pub trait Machine {
    fn pen(&mut self) -> Pen<'_>;
    fn apply(&mut self, entry: &Entry, summary: &mut Vec<u8>);
    fn install(&mut self, image: &[u8]);
    /// More would only add to what the disk is behind with.
    fn is_congested(&self) -> bool;
}

pub struct Group {
    node: RawNode<RaftLog>,
    /// `None` for the topology's.
    queue: Option<QueueId>,
    lot: u16,
    standing: Standing,
    unsynced: VecDeque<Unsynced>,
    is_leading: bool,
    /// A leader's next heartbeat, or when a replica without one stands for election.
    due: Time,
    patience: Duration,
    /// The term when `due` was last looked at.
    term_timed: u64,
    /// When a leader last saw its group commit, or had nothing for it to.
    progressed: Time,
    handing_over_until: Time,
    random: fastrand::Rng,
    pub counts: GroupCounts,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct GroupCounts {
    pub elections: u64,
    pub snapshots: u64,
    pub member_changes: u64,
}

/// What may happen once the log is synced up to `mark`.
struct Unsynced {
    mark: Mark,
    since: Time,
    ready: u64,
    messages: Vec<Message>,
}

/// Where every group begins, so that a blank replica can only be served by a snapshot.
const FOUNDING: Point = Point { index: 1, term: 1 };
const BYTES_AT_ONCE: u64 = 1 << 20;
const APPENDS_IN_FLIGHT: usize = 64;

impl Group {
    /// Begins a journal afresh. Without founders, the replica waits to be sent a snapshot.
    pub fn found(pen: &mut Pen<'_>, replica: ReplicaId, founders: &[ReplicaId], summary: Vec<u8>) {
        let mut standing = Standing { replica, summary, ..Standing::default() };
        if !founders.is_empty() {
            // An index must not be used again, since the topology makes queues' ids of them.
            let skipped = if pen.journal().standing.applied.index > 0 { 1 << 20 } else { 0 };
            let index = FOUNDING.index + pen.journal().standing.commit + skipped;
            (standing.applied, standing.commit) = (Point { index, ..FOUNDING }, index);
            (standing.term, standing.voters) = (1, founders.iter().map(|id| id.0).collect());
        }
        standing.voters.sort_unstable();
        pen.write(JournalRecord::Restart(standing));
    }

    pub fn new(pen: &Pen<'_>, queue: Option<QueueId>, lot: u16, seed: u64) -> raft::Result<Self> {
        let standing = pen.journal().standing.clone();
        let config = Config {
            id: standing.replica.0,
            applied: standing.applied.index,
            pre_vote: true,
            // The crate is never ticked. This has a replica that knows a leader ignore candidates.
            check_quorum: true,
            // A queue's followers lose nothing by hearing of a commit with the next append.
            skip_bcast_commit: queue.is_some(),
            max_size_per_msg: BYTES_AT_ONCE,
            max_committed_size_per_ready: BYTES_AT_ONCE,
            max_inflight_msgs: APPENDS_IN_FLIGHT,
            ..Config::default()
        };
        let silence = slog::Logger::root(slog::Discard, slog::o!());
        Ok(Self {
            node: RawNode::new(&config, RaftLog::new(pen.journal()), &silence)?,
            queue,
            lot,
            term_timed: standing.term,
            standing,
            unsynced: VecDeque::new(),
            is_leading: false,
            due: Time::NEVER,
            patience: timing::PATIENCE_MIN,
            progressed: Time(0),
            handing_over_until: Time::NEVER,
            random: fastrand::Rng::with_seed(seed),
            counts: GroupCounts::default(),
        })
    }

    pub fn id(&self) -> ReplicaId {
        self.standing.replica
    }

    pub fn standing(&self) -> &Standing {
        &self.standing
    }

    pub fn leader(&self) -> Option<ReplicaId> {
        Some(ReplicaId(self.node.raft.leader_id)).filter(|leader| leader.0 != raft::INVALID_ID)
    }

    pub fn term(&self) -> u64 {
        self.node.raft.term
    }

    /// The term in which it leads.
    pub fn reign(&self) -> Option<u64> {
        (self.node.raft.state == StateRole::Leader).then_some(self.term())
    }

    /// Whether it leads, and has applied all that earlier leaders committed.
    pub fn is_serving(&self) -> bool {
        self.reign() == Some(self.standing.applied.term)
    }

    pub fn can_propose(&self) -> bool {
        let raft = &self.node.raft;
        self.reign().is_some() && raft.lead_transferee.is_none() && raft.promotable()
    }

    pub fn propose(&mut self, data: Vec<u8>) {
        self.node.propose(Vec::new(), data).expect("the caller has asked whether it can");
    }

    pub fn send(&self, to: ReplicaId, signal: Signal, net: &mut Net) {
        let (queue, from, signal) = (self.queue, self.id(), Box::new(signal));
        net.send(to.node(), self.lot, Frame::Group { queue, from, to, signal });
    }

    /// Says false if the sender knows this replica to have had entries that it now lacks.
    pub fn step(&mut self, from: ReplicaId, message: RaftMessage) -> bool {
        let Some(message) = raft_log::message_to_raft(from, self.id(), message) else {
            return true;
        };
        let last = self.node.raft.raft_log.last_index();
        if message.msg_type == MsgHeartbeat && message.commit > last {
            return false;
        }
        // It fails only for an answer from a replica that is no longer a member.
        self.node.step(message).ok();
        true
    }

    /// Does all that can be done. `bytes_kept` bounds what it holds for replicas that lag.
    pub fn advance(
        &mut self,
        machine: &mut impl Machine,
        net: &mut Net,
        now: Time,
        bytes_kept: usize,
    ) {
        let is_held_back = machine.is_congested() && self.reign().is_none();
        loop {
            let is_free = |it: &mut Unsynced| !is_held_back && machine.pen().is_synced(it.mark);
            if let Some(synced) = self.unsynced.pop_front_if(is_free) {
                self.node.on_persist_ready(synced.ready);
                self.send_all(synced.messages, net);
            } else if self.node.has_ready() {
                let ready = self.node.ready();
                self.handle(ready, machine, net, now);
            } else {
                break;
            }
            // The crate counts a snapshot as applied only once it is synced.
            let applied = self.standing.applied.index.min(self.node.raft.raft_log.persisted);
            self.node.advance_apply_to(applied);
        }
        self.trim(net, bytes_kept);
        self.keep_time(net, now);
    }

    /// The point in the log that it is waiting for.
    pub fn awaited(&self) -> Option<Mark> {
        self.unsynced.front().map(|unsynced| unsynced.mark)
    }

    /// The replicas that have been found to need a snapshot since the last call.
    pub fn take_stragglers(&mut self) -> impl Iterator<Item = ReplicaId> + use<> {
        self.node.store().stragglers.take().into_iter()
    }

    /// `image` is the machine as it stands.
    pub fn send_snapshot(&mut self, to: ReplicaId, image: &[u8]) {
        let Some(progress) = self.node.raft.mut_prs().get_mut(to.0) else { return };
        progress.become_probe();
        let Standing { applied, voters, learners, summary, .. } = self.standing.clone();
        let mut data = postcard::to_stdvec(&summary).expect("bytes serialize");
        data.extend_from_slice(image);
        let snapshot = Snapshot { at: applied, voters, learners, data: data.into() };
        self.node.store().snapshot.replace(Some(snapshot));
        self.node.raft.send_append(to.0);
        self.node.store().snapshot.take();
        // A link loses nothing without saying so.
        self.node.report_snapshot(to.0, SnapshotStatus::Finish);
    }

    fn handle(&mut self, mut ready: Ready, machine: &mut impl Machine, net: &mut Net, now: Time) {
        let before = self.standing.clone();
        self.send_all(ready.take_messages(), net);
        if let Some(hard) = ready.hs() {
            (self.standing.term, self.standing.vote, self.standing.commit) =
                (hard.term, hard.vote, hard.commit);
        }
        if !ready.snapshot().is_empty() {
            self.install(raft_log::snapshot_from_raft(ready.snapshot()), machine);
        }
        for entry in ready.take_entries().into_iter().map(raft_log::entry_from_raft) {
            machine.pen().write(JournalRecord::Entry(entry.clone()));
            self.node.mut_store().push(entry);
        }
        let (committed, messages) =
            (ready.take_committed_entries(), ready.take_persisted_messages());
        let (number, must_sync) = (ready.number(), ready.must_sync());
        self.node.advance_append_async(ready);

        for entry in committed.into_iter().map(raft_log::entry_from_raft) {
            if entry.is_for_group {
                self.change_members(&entry.data);
            } else if !entry.data.is_empty() {
                machine.apply(&entry, &mut self.standing.summary);
            }
            (self.standing.applied, self.progressed) = (entry.at, now);
        }
        let mut pen = machine.pen();
        if self.standing != before {
            pen.write(JournalRecord::Standing(self.standing.clone()));
        }
        let mark = if must_sync { pen.hurry() } else { Mark::default() };
        match self.unsynced.back_mut() {
            Some(last) if last.mark >= mark => {
                last.ready = number;
                last.messages.extend(messages);
            }
            _ => self.unsynced.push_back(Unsynced { mark, since: now, ready: number, messages }),
        }
    }

    fn install(&mut self, snapshot: Snapshot, machine: &mut impl Machine) {
        let (summary, image) = snapshot.parts();
        machine.install(image);
        let Snapshot { at, voters, learners, .. } = snapshot;
        self.standing = Standing { applied: at, voters, learners, summary, ..self.standing };
        machine.pen().write(JournalRecord::Restart(self.standing.clone()));
        self.node.mut_store().restart(at);
        self.counts.snapshots += 1;
    }

    fn send_all(&self, mut messages: Vec<Message>, net: &mut Net) {
        // The crate goes through its peers in the order of a hash table.
        messages.sort_by_key(|message| message.to);
        // Coming after its resignation, these would have it taken for the leader again.
        let is_a_leaders =
            |it: &Message| matches!(it.msg_type, MsgAppend | MsgHeartbeat | MsgSnapshot);
        messages.retain(|message| self.reign().is_some() || !is_a_leaders(message));
        for message in messages {
            let to = ReplicaId(message.to);
            let message = raft_log::message_from_raft(message);
            message.into_iter().for_each(|message| self.send(to, Signal::Raft(message), net));
        }
    }

    fn trim(&mut self, net: &Net, bytes_kept: usize) {
        let raft = &self.node.raft;
        let (applied, first) = (raft.raft_log.applied, raft.raft_log.first_index());
        let others = raft.prs().iter().filter(|(id, _)| self.reaches(**id, net) && self.is_leading);
        let held = others.map(|(_, progress)| match progress.state {
            ProgressState::Replicate => progress.matched,
            _ => progress.next_idx - 1,
        });
        let spent = held.filter(|held| held + 1 >= first).fold(applied, u64::min);
        // A snapshot of the topology is dear, so its replicas keep what they can for each other.
        self.node.mut_store().trim(spent, if self.queue.is_some() { 0 } else { bytes_kept });
        self.node.mut_store().trim(applied, bytes_kept);
    }

    /// A damaged replica may still be a member, on the node where its successor runs.
    fn reaches(&self, replica: u64, net: &Net) -> bool {
        let node = ReplicaId(replica).node();
        if node == net.me { replica == self.id().0 } else { net.reaches(node) }
    }
}

impl AddAssign for GroupCounts {
    fn add_assign(&mut self, other: Self) {
        self.elections += other.elections;
        self.snapshots += other.snapshots;
        self.member_changes += other.member_changes;
    }
}

impl Snapshot {
    /// The summary and the image.
    pub fn parts(&self) -> (Vec<u8>, &[u8]) {
        postcard::take_from_bytes(&self.data).unwrap_or_default()
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?}", self.node.raft.state, self.standing)
    }
}
