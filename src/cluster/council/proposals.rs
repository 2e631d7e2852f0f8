//! A node's commands on their way into the topology's log.
//!
//! One proposal is out at a time, and is made again until it is seen applied. The group remembers
//! each node's last, so none is applied twice and they keep their order.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::base::{ChannelId, NodeId, Refusal, Time};
use crate::cluster::group::Group;
use crate::cluster::net::Net;
use crate::cluster::wire::Signal;
use crate::mail::Post;
use crate::topology::{ClusterOrder, Command, Order, ReplicaId, ReplicaOrder};

#[derive(Debug)]
pub struct Proposals {
    era: u32,
    number: u64,
    waiting: VecDeque<(Time, Option<ChannelId>, Command)>,
    out: Option<Out>,
}

#[derive(Debug)]
struct Out {
    data: Bytes,
    senders: Vec<Option<ChannelId>>,
    since: Time,
    /// To which leader, in which term, and when.
    sent: Option<(ReplicaId, u64, Time)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub node: NodeId,
    era: u32,
    number: u64,
    pub commands: Vec<Command>,
}

/// The era and the number of each node's last.
type Applied = BTreeMap<NodeId, (u32, u64)>;

const COMMANDS_AT_ONCE: usize = 1024;
const RESEND_DELAY: Duration = Duration::from_secs(1);
const WAIT_MAX: Duration = Duration::from_secs(10);

impl Proposal {
    pub fn read(data: &[u8]) -> Option<Self> {
        postcard::from_bytes(data).ok()
    }

    /// If it is, `summary` says from now on that it is not.
    pub fn is_new(&self, summary: &mut Vec<u8>) -> bool {
        let mut applied: Applied = postcard::from_bytes(summary).unwrap_or_default();
        let last = applied.insert(self.node, (self.era, self.number));
        let is_new = last.is_none_or(|(era, number)| era != self.era || number < self.number);
        if is_new {
            *summary = postcard::to_stdvec(&applied).expect("numbers serialize");
        }
        is_new
    }
}

impl Proposals {
    pub fn new(era: u32) -> Self {
        Self { era, number: 0, waiting: VecDeque::new(), out: None }
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.out.is_none()
    }

    pub fn are_moving(&self, now: Time) -> bool {
        let since = self.out.as_ref().map(|out| out.since).or(self.waiting.front().map(|it| it.0));
        since.is_none_or(|since| now < since + RESEND_DELAY)
    }

    pub fn push(&mut self, from: Option<ChannelId>, command: Command, now: Time) {
        self.waiting.push_back((now, from, command));
    }

    pub fn push_first(&mut self, command: Command, now: Time) {
        self.waiting.push_front((now, None, command));
    }

    pub fn link_changed(&mut self, node: NodeId) {
        self.out.iter_mut().for_each(|out| _ = out.sent.take_if(|(to, ..)| to.node() == node));
    }

    /// Returns when to look again.
    pub fn send(&mut self, group: &mut Group, net: &mut Net, now: Time) -> Time {
        let Some(leader) = group.leader() else { return Time::NEVER };
        if self.out.is_none() && !self.waiting.is_empty() {
            let (since, count) = (self.waiting[0].0, self.waiting.len().min(COMMANDS_AT_ONCE));
            let (senders, commands) =
                self.waiting.drain(..count).map(|(_, from, it)| (from, it)).unzip();
            self.number += 1;
            let proposal = Proposal { node: net.me, era: self.era, number: self.number, commands };
            let data = postcard::to_stdvec(&proposal).expect("commands serialize").into();
            self.out = Some(Out { data, senders, since, sent: None });
        }
        let Some(out) = &mut self.out else { return Time::NEVER };
        let is_fresh =
            |(to, term, at)| (to, term) == (leader, group.term()) && now < at + RESEND_DELAY;
        if !out.sent.is_some_and(is_fresh) {
            out.sent = Some((leader, group.term(), now));
            match group.can_propose() {
                true => group.propose(out.data.to_vec()),
                false => group.send(leader, Signal::Propose(out.data.clone()), net),
            }
        }
        out.sent.map_or(Time::NEVER, |(.., at)| at + RESEND_DELAY)
    }

    /// Who is to hear of each command of a proposal of this node's.
    pub fn take_applied(&mut self, proposal: &Proposal) -> Vec<Option<ChannelId>> {
        let is_out = (proposal.era, proposal.number) == (self.era, self.number);
        self.out.take_if(|_| is_out).map(|out| out.senders).unwrap_or_default()
    }

    /// The senders of a proposal that came within a snapshot, so that its outcome is unknown.
    pub fn take_overtaken(&mut self, summary: &[u8], me: NodeId) -> Vec<ChannelId> {
        let applied: Applied = postcard::from_bytes(summary).unwrap_or_default();
        let out = self.out.take_if(|_| applied.get(&me) == Some(&(self.era, self.number)));
        out.into_iter().flat_map(|out| out.senders).flatten().collect()
    }

    /// Refuses what has waited too long.
    pub fn give_up(&mut self, post: &mut Post, now: Time) {
        let mut refuse = |from: &mut Option<_>| post.answer(from.take(), Err(Refusal::NoQuorum));
        let out = self.out.iter_mut().filter(|out| out.since + WAIT_MAX <= now);
        out.flat_map(|out| &mut out.senders).for_each(&mut refuse);
        self.waiting.retain_mut(|(since, from, command)| {
            let is_late = *since + WAIT_MAX <= now;
            if is_late {
                refuse(from);
            }
            !is_late || must_be_made(command)
        });
    }
}

/// Nobody would give these again.
fn must_be_made(command: &Command) -> bool {
    match command {
        Command::Disconnect(_) | Command::In(_, Order::DeleteQueue { .. }) => true,
        Command::Cluster(ClusterOrder::Started { .. }) => true,
        Command::Cluster(ClusterOrder::Replicas { order, .. }) => {
            matches!(order, ReplicaOrder::Rebuild { .. })
        }
        _ => false,
    }
}
