//! One core's connections and queues, and the turn that joins them.
//!
//! Whoever drives a shard feeds it input, parcels and finished jobs, calls `turn`, and carries out
//! the effects: news first, then parcels, then the rest. It calls `turn` again by `deadline`.

mod clustering;
mod connections;
mod footprint;
mod linking;
mod operator;
mod registrar;
mod setup;

use std::collections::VecDeque;
use std::sync::Arc;

use crate::base::{Refusal, ShardId, Time};
use crate::cluster::{Cluster, Packet};
use crate::front::{Churn, Connection, Context, Ends, Security, Shortage};
use crate::links::{Server, Ticket};
use crate::mail::{Answer, Notice, Parcel, Request, WRITER_SHARD};
use crate::queue::Host;
use crate::store::{Done, Job};
use crate::topology::{Change, QueueSpec};
use connections::Connections;
use linking::Linking;
use registrar::Registrar;

pub use operator::Counts;
pub use setup::Setup;

#[derive(Debug)]
pub struct Shard {
    cx: Context,
    connections: Connections,
    host: Host,
    linking: Linking,
    /// In a cluster, all mail for queues and for the writer goes through this.
    cluster: Option<Box<Cluster>>,
    /// On one shard only.
    registrar: Option<Box<Registrar>>,
    /// How many batches of changes this shard's topology has had.
    version: u64,
    parcels: VecDeque<Parcel>,
    /// Spare trays for the shard's mail to itself.
    requests: Vec<Request>,
    notices: Vec<Notice>,
    /// Earlier epochs' logs are kept until this shard reports its first checkpoint.
    owes_checkpoint: bool,
    phase: Phase,
    /// On the writer's shard, the changes that operators have yet to be shown.
    news: Vec<Arc<[Change]>>,
    queue_churn: Churn,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Serving,
    Sealing,
    Sealed,
}

#[derive(Debug, Default)]
pub struct Effects {
    pub parcels: Vec<(ShardId, Parcel)>,
    pub jobs: Vec<Job>,
    /// The connections that may have output, or want something else of their sockets.
    pub sockets: Vec<usize>,
    /// Connections that links want. Each is answered with `dialled`.
    pub dials: Vec<(Ticket, Server)>,
    /// For whoever keeps a copy of the topology for operators. Only the writer's shard has any.
    pub news: Vec<Arc<[Change]>>,
    /// Answers to operators, by ticket.
    pub answers: Vec<(u32, Result<Answer, Refusal>)>,
    pub packets: Vec<Packet>,
    /// Why the node can have no part in its cluster, and must stop.
    pub verdict: Option<String>,
}

/// Bounds a turn. In each round, one connection acts on some input and the mail is read.
const ROUNDS_MAX: usize = 256;
/// So does this, since a little input is much work if it goes to many queues.
const COPIES_MAX: usize = 4096;

impl Shard {
    /// Returns the connection's slot.
    pub fn accept(&mut self, ends: Ends, now: Time) -> usize {
        self.cx.now = now;
        let slot = self.connections.accept(ends, &mut self.cx);
        if self.is_drained() {
            self.connections.update(slot, |connection| connection.shut_down(&mut self.cx));
        }
        slot
    }

    pub fn secure(&mut self, slot: usize, security: Security) {
        self.connections.update(slot, |connection| connection.secure(security));
    }

    pub fn connection(&self, slot: usize) -> &dyn Connection {
        self.connections.get(slot)
    }

    /// `read` fills a buffer and returns how much it put there.
    pub fn read(&mut self, slot: usize, mut read: impl FnMut(&mut [u8]) -> usize) {
        self.connections.update(slot, |connection| connection.read(&mut self.cx, &mut read));
    }

    /// Lists a connection among the next turn's sockets.
    pub fn touch(&mut self, slot: usize) {
        self.connections.update(slot, |_| {});
    }

    pub fn wrote(&mut self, slot: usize, len: usize) {
        self.connections.wrote(slot, len, &mut self.cx);
    }

    /// The socket is closed, and its slot is free.
    pub fn disconnect(&mut self, slot: usize) {
        self.connections.remove(slot, &mut self.cx);
    }

    pub fn receive(&mut self, mut parcel: Parcel) {
        self.learn(std::mem::take(&mut parcel.changes));
        self.parcels.push_back(parcel);
    }

    pub fn complete(&mut self, done: Done) {
        match &mut self.registrar {
            Some(registrar) if done.job.is_for_definitions() => {
                registrar.definitions.complete(done.job)
            }
            _ => self.host.store_mut().complete(done),
        }
    }

    pub fn set_shortage(&mut self, shortage: Option<Shortage>) {
        self.cx.shortage = shortage;
        self.connections.update_all(|_| {});
    }

    pub fn turn(&mut self, now: Time, effects: &mut Effects) {
        self.cx.now = now;
        self.connections.tick(&mut self.cx);
        match &mut self.cluster {
            Some(cluster) => cluster.begin_turn(&mut self.host, now),
            None => self.host.begin_turn(now, &mut self.cx.post),
        }
        while let Some(mut parcel) = self.parcels.pop_front_if(|next| next.version <= self.version)
        {
            self.handle_requests(&mut parcel.requests);
            self.handle_notices(&mut parcel.notices);
        }
        self.cx.copies = 0;
        for _ in 0..ROUNDS_MAX {
            self.connections.resume_next(&mut self.cx);
            let has_more = self.read_own_mail() || self.connections.has_runnable();
            if !has_more || self.cx.copies >= COPIES_MAX {
                break;
            }
        }
        self.run_links(&mut effects.dials);
        self.flush(effects);
    }

    /// When the next turn is due, if nothing comes first.
    pub fn deadline(&self) -> Time {
        let can_open = |parcel: &Parcel| parcel.version <= self.version;
        if !self.cx.post.is_empty() || self.parcels.front().is_some_and(can_open) {
            return Time(0);
        }
        let definitions = self.registrar.as_ref().map(|registrar| registrar.definitions.deadline());
        self.connections
            .deadline()
            .min(self.cluster.as_ref().map_or_else(
                || self.host.deadline(),
                |it| it.deadline(&self.host, &self.cx.topology),
            ))
            .min(self.linking.links.deadline(&self.cx))
            .min(definitions.unwrap_or(Time::NEVER))
    }

    /// Gives back memory that only a busy shard needs.
    pub fn rest(&mut self) {
        self.cx.buffers.clear();
    }

    /// The first step of a clean stop.
    pub fn close_connections(&mut self) {
        self.connections.update_all(|connection| connection.shut_down(&mut self.cx));
        self.linking.links.shut_down(&mut self.cx);
    }

    /// Whether the first step is over, and its mail has gone.
    pub fn is_deserted(&self) -> bool {
        self.connections.is_empty() && self.linking.links.is_empty() && self.cx.post.is_empty()
    }

    /// The second step, once every shard is deserted.
    pub fn seal(&mut self) {
        if self.in_cluster(|cluster, around| cluster.stop(around)).is_none() {
            self.host.stop(&mut self.cx.post);
        }
        self.phase = Phase::Sealing;
    }

    pub fn is_sealed(&self) -> bool {
        self.phase == Phase::Sealed
    }

    /// Says whether that may have led to more.
    fn read_own_mail(&mut self) -> bool {
        let home = self.cx.post.home;
        let (mut requests, mut notices) =
            (std::mem::take(&mut self.requests), std::mem::take(&mut self.notices));
        self.cx.post.requests.swap(home, &mut requests);
        self.handle_requests(&mut requests);
        if self.in_cluster(|cluster, around| cluster.advance(around)).is_none() {
            self.host.end_batch(&self.cx.topology, &mut self.cx.post);
        }
        if let Some(registrar) = &mut self.registrar {
            registrar.advance(&mut self.cx.post);
            let changes = self.cx.post.changes.take(home);
            self.learn(changes);
        }
        self.cx.post.notices.swap(home, &mut notices);
        let had_notices = !notices.is_empty();
        self.handle_notices(&mut notices);
        (self.requests, self.notices) = (requests, notices);
        had_notices || !self.cx.post.requests.is_empty_for(home)
    }

    fn handle_requests(&mut self, requests: &mut Vec<Request>) {
        self.pass_to_cluster(requests);
        let (host, post) = (&mut self.host, &mut self.cx.post);
        for request in requests.drain(..) {
            let registrar = self.registrar.as_deref_mut();
            let registrar = || registrar.expect("this is the writer's shard");
            match request {
                Request::Publish(publish) => _ = host.publish(publish, post),
                Request::Settle(settlement) => host.settle(&settlement),
                Request::Ask { from, queue, ask } => {
                    self.linking.links.heed(queue, &mut self.cx.stirred_links);
                    host.ask(from, queue, ask, post)
                }
                Request::Credit { connection, weight } => host.credit(connection, weight, post),
                Request::Disconnected(connection) => host.disconnected(connection),
                Request::Barrier(from) => host.barrier(from),
                Request::Move(from, changes) => host.begin_move(from, changes, post),
                Request::Prepare { key, room, sync } => host.prepare(key, &room, sync, post),
                Request::Abort(room) => host.abort(&room),
                Request::Apply(key, share) => host.apply(key, *share, post),
                Request::DeadLettersMoved { queue, had_room } => {
                    host.dead_letters_moved(queue, had_room)
                }
                Request::Command { from, command } => registrar().execute(from, *command),
                Request::Learnt(shard, version) => registrar().learnt(shard, version),
                Request::Checkpointed => registrar().checkpointed(),
            }
        }
    }

    fn handle_notices(&mut self, notices: &mut Vec<Notice>) {
        let mut notices = notices.drain(..);
        loop {
            let delivered = self.connections.deliver(notices.as_slice(), &mut self.cx);
            let Some(notice) = notices.nth(delivered) else { return };
            let to = match notice {
                Notice::Deliver(..) => unreachable!("those at the front have just been delivered"),
                Notice::Answer(to, answer) if to.is_of_cluster() => {
                    self.in_cluster(|cluster, around| cluster.answered(to, *answer, around));
                    continue;
                }
                Notice::Answer(to, _) | Notice::Cancelled(to, _) | Notice::Drained(to, ..) => to,
                Notice::Accepted(accepted) => {
                    self.cx.in_flight -= accepted.weight;
                    accepted.channel
                }
                Notice::Prepared { key, by, full } => {
                    self.host.prepared(key, by, full, &mut self.cx.post);
                    continue;
                }
                Notice::Landed(key) => {
                    self.host.landed(key);
                    continue;
                }
            };
            self.connections.notify(to, notice, &mut self.cx);
        }
    }

    fn learn(&mut self, mut batches: Vec<Arc<[Change]>>) {
        if batches.is_empty() {
            return;
        }
        let changes = batches.iter().flat_map(|batch| batch.iter());
        if changes.fold(false, |needs_review, change| self.apply(change) | needs_review) {
            self.connections.update_all(|connection| connection.review(&mut self.cx));
        }
        self.version += batches.len() as u64;
        self.cx.post.requests.push(WRITER_SHARD, Request::Learnt(self.cx.post.home, self.version));
        if self.registrar.is_some() {
            self.news.append(&mut batches);
        }
    }

    /// Says whether open connections must look at the topology again.
    fn apply(&mut self, change: &Change) -> bool {
        match change {
            Change::Vhost(name, None) => {
                self.close_those(|it| it.vhost == *name, &format!("vhost '{name}' is deleted"));
            }
            Change::User(name, None) => {
                self.close_those(|it| it.user == *name, &format!("user '{name}' is deleted"));
            }
            Change::Member(node, Some(it)) if *node == self.cx.post.node && it.is_drained => {
                self.close_those(|_| true, "the node is under maintenance");
            }
            _ => {}
        }
        self.linking.links.observe(change, &mut self.cx);
        let undoing = self.cx.topology.apply(change);
        let (old, new, home) = (undoing.queue(), change.queue(), self.cx.post.home);
        let is_counted = |it: &&Arc<QueueSpec>| it.shard == home && !it.is_internal();
        self.queue_churn.opened += u64::from(old.is_none() && new.filter(is_counted).is_some());
        self.queue_churn.closed += u64::from(new.is_none() && old.filter(is_counted).is_some());
        match (&mut self.cluster, old, new) {
            (Some(cluster), ..) => cluster.learn(change, &undoing),
            (_, _, Some(new)) if new.shard == home => self.host.put_queue(new),
            (_, Some(old), None) if old.shard == home => {
                self.host.remove_queue(old.id, &mut self.cx.post)
            }
            _ => {}
        }
        change.concerns_access() || (old.is_some() && new.is_some())
    }

    fn flush(&mut self, effects: &mut Effects) {
        self.end_cluster_turn(effects);
        let store = self.host.store_mut();
        if self.phase != Phase::Serving {
            let definitions = self.registrar.as_mut().is_none_or(|found| found.definitions.seal());
            self.phase = if store.seal() && definitions { Phase::Sealed } else { Phase::Sealing };
        }
        store.flush(self.cx.now, &mut effects.jobs);
        if self.owes_checkpoint && store.has_checkpoint() {
            self.owes_checkpoint = false;
            self.cx.post.requests.push(WRITER_SHARD, Request::Checkpointed);
        }
        // A flush can end the congestion that held confirms back.
        self.host.release(self.cluster.as_mut().map_or(&mut self.cx.post, |it| it.inner_post()));
        if let Some(registrar) = &mut self.registrar {
            registrar.flush(self.cx.now, &mut effects.jobs);
        }
        self.connections.end_turn(&mut self.cx, &mut effects.sockets);
        self.serve_pipes(&mut effects.sockets);
        effects.news = std::mem::take(&mut self.news);
        effects.answers.append(&mut self.connections.answers);
        self.cx.post.pack(self.version, &mut effects.parcels);
    }
}
