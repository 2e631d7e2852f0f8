//! The topology's Raft group, on the writer's shard of every node.
//!
//! Its entries are commands. Each node's writer runs them all, in order, and so makes the same
//! changes. A command is answered once every node that is in reach routes by it.

mod formation;
mod proposals;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::group::{Group, GroupCounts, GroupReport, Machine};
use super::net::Net;
use super::wire::{Frame, Signal, Word};
use crate::base::{ChannelId, NodeId, Refusal, Time};
use crate::mail::{Answer, Post, WRITER_SHARD};
use crate::store::{Entry, Pen};
use crate::topology::{ClusterOrder, Command, Executed, Member, ReplicaId, Writer};
use formation::Formation;
use proposals::{Proposal, Proposals};

pub use formation::Founding;

/// The topology's writer, with its log.
pub trait Registry {
    fn writer(&mut self) -> &mut Writer;
    fn pen(&mut self) -> Pen<'_>;
    /// Answers once the command is in this node's log, and all of its shards have it.
    fn execute(&mut self, from: Option<ChannelId>, command: Command);
    /// For changes that come of no command.
    fn rewrite(&mut self, act: impl FnOnce(&mut Writer) -> Executed);
}

#[derive(Debug)]
pub struct Council {
    me: Member,
    /// `None` until the node knows whether it is to found a cluster or join one.
    group: Option<Group>,
    formation: Formation,
    proposals: Proposals,
    /// What this node's writer is at work on, by ticket.
    executing: BTreeMap<u32, (u64, Option<ChannelId>)>,
    last_ticket: u32,
    /// Answers that wait until the other nodes have learnt an entry, or for long enough.
    spreading: VecDeque<(u64, Time, ChannelId, Result<Answer, Refusal>)>,
    /// How far each node has, this one included.
    learnt: BTreeMap<NodeId, u64>,
    /// These have kept an answer waiting, and are not waited for until they are heard from.
    laggards: BTreeSet<NodeId>,
    /// When each member that is out of reach was last in reach.
    missing: BTreeMap<NodeId, Time>,
    has_started: bool,
    next_review: Time,
    seed: u64,
}

struct Applier<'a, R> {
    registry: &'a mut R,
    proposals: &'a mut Proposals,
    executing: &'a mut BTreeMap<u32, (u64, Option<ChannelId>)>,
    last_ticket: &'a mut u32,
    me: NodeId,
}

/// The part of a shard's cluster address that is the council's.
pub const PART: u16 = 0;
const BYTES_KEPT: usize = 4 << 20;
const SPREAD_TIME_MAX: Duration = Duration::from_secs(2);
/// After this long out of reach, a node's transient queues are deleted, and their names are free.
const ABSENCE: Duration = Duration::from_secs(3);
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);

impl Council {
    pub fn new(me: Member, founding: Founding, seed: u64) -> Self {
        let (executing, spreading, learnt, laggards, missing) = Default::default();
        Self {
            me,
            group: None,
            formation: Formation::new(founding),
            proposals: Proposals::new(seed as u32),
            last_ticket: 0,
            has_started: false,
            next_review: Time(0),
            executing,
            spreading,
            learnt,
            laggards,
            missing,
            seed,
        }
    }

    pub fn report(&self) -> Option<GroupReport> {
        self.group.as_ref().map(Group::report)
    }

    pub fn take_counts(&mut self) -> GroupCounts {
        self.group.as_mut().map(|group| std::mem::take(&mut group.counts)).unwrap_or_default()
    }

    /// Why the node cannot go on, if it cannot.
    pub fn take_verdict(&mut self) -> Option<String> {
        self.formation.verdict.take()
    }

    pub fn submit(
        &mut self,
        from: Option<ChannelId>,
        command: Command,
        registry: &mut impl Registry,
        now: Time,
    ) {
        // Clients declare again whatever they use, and can go on doing so without a majority.
        match self.has_started && registry.writer().topology().has_already(&command) {
            true => registry.execute(from, command),
            false => self.proposals.push(from, command, now),
        }
    }

    pub fn found_self(&mut self, net: &mut Net, registry: &mut impl Registry) {
        self.formation.has_found_self = true;
        self.greet_all(net, registry);
    }

    pub fn link_changed(
        &mut self,
        node: NodeId,
        net: &mut Net,
        registry: &mut impl Registry,
        now: Time,
    ) {
        self.group.iter_mut().for_each(|group| group.link_changed(node, net, now));
        self.proposals.link_changed(node);
        self.formation.greetings.remove(&node);
        self.learnt.remove(&node);
        self.laggards.remove(&node);
        self.greet(node, net, registry);
        self.next_review = now;
    }

    pub fn hear(&mut self, from: NodeId, word: Word, registry: &mut impl Registry, now: Time) {
        match word {
            Word::Learnt(index) => {
                self.learnt.insert(from, index);
                self.laggards.remove(&from);
            }
            word => self.hear_of_formation(from, word, registry, now),
        }
    }

    pub fn signal(&mut self, from: ReplicaId, to: ReplicaId, signal: Signal) {
        let Some(group) = self.group.as_mut().filter(|group| group.id() == to) else { return };
        match signal {
            Signal::Raft(message) => {
                let is_rewound = !group.step(from, message);
                self.formation.verdict =
                    is_rewound.then(|| formation::REWOUND.into()).or(self.formation.verdict.take());
            }
            Signal::Resigned => group.leader_resigned(from),
            Signal::Propose(data) if group.can_propose() => group.propose(data.into()),
            _ => {}
        }
    }

    /// This node's writer has finished with something.
    pub fn answered(
        &mut self,
        ticket: u32,
        answer: Result<Answer, Refusal>,
        net: &mut Net,
        now: Time,
    ) {
        match self.executing.remove(&ticket) {
            Some((index, Some(to))) => {
                self.spreading.push_back((index, now + SPREAD_TIME_MAX, to, answer))
            }
            Some((index, None)) => {
                self.learnt.insert(net.me, index);
                net.peers().for_each(|peer| net.send(peer, 0, Frame::Council(Word::Learnt(index))));
            }
            None => self.formation.pass_on_verdict(ticket, answer, net),
        }
    }

    /// Does all that can be done, and returns when to look again.
    pub fn attend(
        &mut self,
        registry: &mut impl Registry,
        net: &mut Net,
        post: &mut Post,
        now: Time,
    ) -> Time {
        if self.next_review <= now {
            self.next_review = now + REVIEW_INTERVAL;
            self.review_formation(net, registry, now);
            self.review_presence(net, registry, now);
            self.proposals.give_up(post, now);
        }
        let mut due = self.next_review;
        self.advance(registry, net, now);
        let is_admitted = self.is_admitted(registry);
        if is_admitted && !std::mem::replace(&mut self.has_started, true) {
            let address = self.me.address.clone();
            self.proposals.push_first(Command::Cluster(ClusterOrder::Started { address }), now);
            self.greet_all(net, registry);
        }
        if let Some(group) = &mut self.group {
            group.tick(net, now);
            let members = &registry.writer().topology().members;
            let wanted: Vec<_> = members.values().map(|member| member.replica).collect();
            group.seek(&wanted, |id| !wanted.contains(&id), net, now);
            if members.get(&net.me).is_some_and(|me| me.is_drained) {
                group.hand_over(
                    |heir| members.get(&heir.node()).is_some_and(|it| it.is_available()),
                    net,
                    now,
                );
            }
            for straggler in group.take_stragglers() {
                let snapshot: Vec<_> = registry.writer().topology().snapshot().collect();
                group.send_snapshot(
                    straggler,
                    &postcard::to_stdvec(&snapshot).expect("changes serialize"),
                );
            }
            // A damaged node that is alone admits itself.
            if is_admitted || group.reign().is_some() {
                due = due.min(self.proposals.send(group, net, now));
            }
        }
        self.advance(registry, net, now);
        let group = self.group.as_ref().map_or(Time::NEVER, Group::deadline);
        due.min(group).min(self.answer(registry, net, post, now))
    }

    fn is_admitted(&self, registry: &mut impl Registry) -> bool {
        let known = registry.writer().topology().members.get(&self.me.replica.node());
        known.is_some_and(|known| known.replica == self.me.replica)
    }

    fn advance(&mut self, registry: &mut impl Registry, net: &mut Net, now: Time) {
        let Self { group: Some(group), proposals, executing, last_ticket, .. } = self else {
            return;
        };
        let before = group.standing().applied;
        let mut applier = Applier { registry, proposals, executing, last_ticket, me: net.me };
        group.advance(&mut applier, net, now, BYTES_KEPT);
        let standing = group.standing();
        if standing.applied != before {
            applier.execute(standing.applied.index, None, Command::Batch(Vec::new()));
            for from in proposals.take_overtaken(&standing.summary, net.me) {
                self.spreading.push_back((0, now, from, Err(Refusal::NoQuorum)));
            }
        }
    }

    /// Returns when to look again.
    fn answer(
        &mut self,
        registry: &mut impl Registry,
        net: &Net,
        post: &mut Post,
        now: Time,
    ) -> Time {
        while let Some(&(index, until, ..)) = self.spreading.front() {
            let members = registry.writer().topology().members.keys().copied();
            let behind = members.filter(|node| {
                let has_learnt = self.learnt.get(node).is_some_and(|learnt| *learnt >= index);
                *node != net.me
                    && net.reaches(*node)
                    && !has_learnt
                    && !self.laggards.contains(node)
            });
            let behind: Vec<_> = behind.collect();
            if !behind.is_empty() && now < until {
                return until;
            }
            self.laggards.extend(behind);
            self.spreading
                .pop_front()
                .into_iter()
                .for_each(|(.., to, it)| post.answer(Some(to), it));
        }
        Time::NEVER
    }

    /// The leader has the topology say which members are out of reach.
    fn review_presence(&mut self, net: &Net, registry: &mut impl Registry, now: Time) {
        let members = &registry.writer().topology().members;
        self.missing.retain(|node, _| members.contains_key(node) && !net.reaches(*node));
        let may_judge =
            self.group.as_ref().is_some_and(Group::is_serving) && self.proposals.is_empty();
        for (&node, member) in members {
            let is_absent = !net.reaches(node);
            let is_sure = !is_absent || *self.missing.entry(node).or_insert(now) + ABSENCE <= now;
            if may_judge && is_sure && is_absent != member.is_absent {
                self.proposals.push(
                    None,
                    Command::Cluster(ClusterOrder::Presence { node, is_absent }),
                    now,
                );
            }
        }
    }
}

impl<R: Registry> Applier<'_, R> {
    fn execute(&mut self, index: u64, from: Option<ChannelId>, command: Command) {
        *self.last_ticket = self.last_ticket.wrapping_add(1) % formation::FIRST_TICKET;
        self.executing.insert(*self.last_ticket, (index, from));
        let address = ChannelId::of_cluster(WRITER_SHARD, PART, *self.last_ticket);
        self.registry.execute(Some(address), command);
    }
}

impl<R: Registry> Machine for Applier<'_, R> {
    fn pen(&mut self) -> Pen<'_> {
        self.registry.pen()
    }

    fn apply(&mut self, entry: &Entry, summary: &mut Vec<u8>) {
        let Some(proposal) = Proposal::read(&entry.data).filter(|it| it.is_new(summary)) else {
            return;
        };
        let is_own = proposal.node == self.me;
        let mut senders =
            is_own.then(|| self.proposals.take_applied(&proposal)).into_iter().flatten();
        self.registry.writer().begin_entry(entry.at.index, proposal.node);
        for command in proposal.commands {
            match senders.next().flatten() {
                Some(from) => self.execute(entry.at.index, Some(from), command),
                None => self.registry.execute(None, command),
            }
        }
    }

    fn install(&mut self, image: &[u8]) {
        postcard::from_bytes(image)
            .into_iter()
            .for_each(|changes| self.registry.rewrite(|it| it.replace(changes)));
    }

    fn is_congested(&self) -> bool {
        false
    }
}
