//! How a node comes to be a member.
//!
//! A new node joins the cluster of any peer that is in one. If none is, it waits for all the peers
//! that it was started with, so that they cannot found two clusters. One of them then founds a
//! cluster of one, and the others join that.

use std::collections::BTreeMap;

use super::{Council, PART, Registry};
use crate::base::{ChannelId, Name, NodeId, Refusal, Time};
use crate::cluster::group::Group;
use crate::cluster::net::Net;
use crate::cluster::wire::{Frame, Greeting, Word};
use crate::mail::{Answer, WRITER_SHARD};
use crate::store::Mark;
use crate::topology::{CLUSTER_ID, Change, ClusterOrder, Command};

/// What a node knows at its start of the cluster that it may have to found.
#[derive(Clone, Debug, Default)]
pub struct Founding {
    pub peers: Vec<Name>,
    /// What a new broker starts with. Empty for one that has run on its own.
    pub first: Vec<Change>,
}

#[derive(Debug)]
pub struct Formation {
    founding: Founding,
    pub has_found_self: bool,
    pub greetings: BTreeMap<NodeId, Greeting>,
    /// Once the log is synced to here, the node keeps its id across a crash.
    seated: Mark,
    applications: usize,
    last_complaint: String,
    pub verdict: Option<String>,
}

/// From here on, a ticket stands for the node whose admission it is.
pub const FIRST_TICKET: u32 = 1 << 31;
pub const REWOUND: &str = "this node's data is older than its cluster knows it to be; remove the \
    node with `leveret ctl forget_cluster_node`, and start it on an empty directory";
const EXPELLED: &str =
    "this node has been removed from its cluster; to join again, start it on an empty directory";
const TWO_PASTS: &str = "this node has data of its own, so it can found a cluster but not join \
    one; start it on an empty directory, or start it first and the others empty";

impl Formation {
    pub fn new(mut founding: Founding) -> Self {
        founding.peers.sort_unstable();
        founding.peers.dedup();
        let (has_found_self, greetings, applications, last_complaint, verdict) = Default::default();
        let seated = Mark::default();
        Self { founding, has_found_self, greetings, seated, applications, last_complaint, verdict }
    }

    pub fn pass_on_verdict(&self, ticket: u32, answer: Result<Answer, Refusal>, net: &mut Net) {
        if let Err(refusal) = answer {
            net.send(NodeId(ticket as u16), 0, Frame::Council(Word::Refused(refusal.to_string())));
        }
    }

    fn complain(&mut self, complaint: String) {
        if self.last_complaint != complaint {
            tracing::warn!(reason = ?complaint, "waiting to become a member of a cluster");
            self.last_complaint = complaint;
        }
    }
}

impl Council {
    pub(super) fn greet_all(&self, net: &mut Net, registry: &mut impl Registry) {
        net.peers().for_each(|peer| self.greet(peer, net, registry));
    }

    pub(super) fn greet(&self, to: NodeId, net: &mut Net, registry: &mut impl Registry) {
        net.send(to, 0, Frame::Council(Word::Greeting(self.greeting(registry))));
        let learnt = self.learnt.get(&net.me).copied();
        let learnt = learnt.or(self.group.as_ref().map(|group| group.standing().applied.index));
        net.send(to, 0, Frame::Council(Word::Learnt(learnt.unwrap_or(0))));
    }

    pub(super) fn hear_of_formation(
        &mut self,
        from: NodeId,
        word: Word,
        registry: &mut impl Registry,
        now: Time,
    ) {
        match word {
            Word::Greeting(greeting) => {
                self.formation.greetings.insert(from, greeting);
                self.next_review = now;
            }
            // It asks again until it is in, so there is no need to queue up its requests.
            Word::Apply(member) if self.is_admitted(registry) && self.proposals.are_moving(now) => {
                let ticket = FIRST_TICKET | u32::from(member.replica.node().0);
                let address = ChannelId::of_cluster(WRITER_SHARD, PART, ticket);
                self.proposals.push(
                    Some(address),
                    Command::Cluster(ClusterOrder::Admit(member)),
                    now,
                );
            }
            Word::Refused(reason) => self.formation.complain(reason),
            Word::Expelled => self.formation.verdict = Some(EXPELLED.into()),
            Word::Apply(_) | Word::Learnt(_) => {}
        }
    }

    pub(super) fn review_formation(
        &mut self,
        net: &mut Net,
        registry: &mut impl Registry,
        now: Time,
    ) {
        if self.group.is_none() {
            self.take_a_seat(net, registry, now);
        }
        let (Some(group), own) = (&self.group, self.greeting(registry)) else { return };
        let (applied, is_alone) = (group.standing().applied.index, group.reign().is_some());
        let members = &registry.writer().topology().members;
        let known = members.get(&net.me).map(|known| known.replica);
        let greetings = self.formation.greetings.iter().filter(|(_, it)| it.cluster.is_some());
        // Damage may have taken the cluster's id.
        let takes_any = own.cluster.as_ref().is_none_or(|id| id.is_empty());
        let ours = greetings.filter(|(_, it)| takes_any || it.cluster == own.cluster);
        let ours: Vec<_> = ours.map(|(node, _)| *node).collect();
        if known == Some(self.me.replica) {
            // Whoever knows less of the topology than we do, and is not in it, has been removed.
            let is_out = |node: &&NodeId| {
                let is_behind = self.learnt.get(node).is_some_and(|it| (1..applied).contains(it));
                is_behind
                    && !members.contains_key(node)
                    && group.members().all(|it| it.node() != **node)
            };
            ours.iter()
                .filter(is_out)
                .for_each(|it| net.send(*it, 0, Frame::Council(Word::Expelled)));
        } else if is_alone && known.is_some() && self.proposals.is_empty() {
            self.proposals.push(None, Command::Cluster(ClusterOrder::Admit(self.me.clone())), now);
        } else if applied == 0
            && !ours.is_empty()
            && registry.pen().is_synced(self.formation.seated)
        {
            self.formation.applications += 1;
            let to = ours[self.formation.applications % ours.len()];
            net.send(to, 0, Frame::Council(Word::Apply(self.me.clone())));
        }
    }

    fn greeting(&self, registry: &mut impl Registry) -> Greeting {
        let (topology, founding) = (registry.writer().topology(), &self.formation.founding);
        let cluster = topology.globals.get(CLUSTER_ID.as_bytes()).map(|id| Name::from(&**id));
        Greeting {
            name: self.me.name.clone(),
            cluster: topology.is_clustered().then(|| cluster.unwrap_or_default()),
            has_data: founding.first.is_empty(),
            founding_list: self.formation.has_found_self.then(|| founding.peers.clone()),
        }
    }

    fn take_a_seat(&mut self, net: &mut Net, registry: &mut impl Registry, now: Time) {
        let (id, own) = (self.me.replica, self.greeting(registry));
        let has_run = registry.pen().journal().standing.replica == id;
        let members = &registry.writer().topology().members;
        let (was_member, is_only_member) = (!members.is_empty(), members.keys().eq([&net.me]));
        let has_a_cluster = self.formation.greetings.values().any(|it| it.cluster.is_some());
        let is_founder = !has_run && !was_member && !has_a_cluster && self.is_founder(&own);
        if has_a_cluster && own.has_data && !has_run && !was_member {
            return self.formation.verdict = Some(TWO_PASTS.into());
        } else if !(has_run || was_member || has_a_cluster || is_founder) {
            return;
        } else if !has_run {
            let founders = Vec::from_iter((is_founder || is_only_member).then_some(id));
            Group::found(&mut registry.pen(), id, &founders, Vec::new());
            self.formation.seated = registry.pen().hurry();
        }
        if is_founder {
            tracing::info!("founding a cluster");
            let first = std::mem::take(&mut self.formation.founding.first);
            registry.rewrite(|writer| writer.found(self.me.clone(), first));
        }
        match Group::new(&registry.pen(), None, 0, self.seed) {
            Ok(group) => {
                let group = self.group.insert(group);
                group.begin(group.standing().voters == [id.0], net, now);
            }
            Err(error) => {
                self.formation.verdict = Some(format!("cannot read the topology's log: {error}"))
            }
        }
    }

    fn is_founder(&mut self, own: &Greeting) -> bool {
        let formation = &mut self.formation;
        if formation.founding.peers.is_empty() {
            return own.has_data;
        }
        let is_fellow =
            |it: &&Greeting| it.founding_list.is_some() && it.founding_list == own.founding_list;
        let fellows: Vec<_> = formation.greetings.values().filter(is_fellow).collect();
        let (found, wanted) =
            (fellows.len() + usize::from(formation.has_found_self), formation.founding.peers.len());
        if found < wanted {
            formation
                .complain(format!("{found} of {wanted} peers are in reach and have the same list"));
            return false;
        }
        if own.has_data && fellows.iter().any(|it| it.has_data) {
            formation.verdict = Some(TWO_PASTS.into());
        } else if fellows.iter().any(|it| it.name == own.name) {
            formation.verdict = Some(format!("another peer is also named '{}'", own.name));
        }
        let rank = |it: &Greeting| (!it.has_data, it.name.clone());
        formation.verdict.is_none() && fellows.iter().all(|fellow| rank(own) < rank(fellow))
    }
}
