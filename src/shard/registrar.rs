//! Runs the topology's writer: it stores each change, tells every shard, and only then answers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::footprint::{Footprint, Footprints};
use crate::base::{ChannelId, Refusal, ShardId, Time};
use crate::cluster::Registry;
use crate::mail::{Answer, Post};
use crate::store::{Definitions, Job, Mark, Pen};
use crate::topology::{Change, Command, Executed, Outcome, Writer};

#[derive(Debug)]
pub struct Registrar {
    writer: Writer,
    pub definitions: Definitions,
    /// By the point in the log that each waits for. Even a command that stored nothing may rest on
    /// one that did.
    syncing: BTreeMap<Mark, Vec<(Vec<Change>, Reply)>>,
    footprints: Footprints,
    /// Each waits until every shard has this version.
    spreading: VecDeque<(u64, Reply)>,
    version: u64,
    learnt: Vec<u64>,
    checkpointed: usize,
}

type Reply = (Option<ChannelId>, Result<Outcome, Refusal>);

impl Registrar {
    pub fn new(writer: Writer, definitions: Definitions, shards: usize) -> Self {
        let (syncing, footprints, spreading, version, checkpointed) = Default::default();
        let learnt = vec![0; shards];
        Self { writer, definitions, syncing, footprints, spreading, version, learnt, checkpointed }
    }

    pub fn execute(&mut self, from: Option<ChannelId>, command: Command) {
        let footprint = Footprint::of(&command);
        let executed = self.writer.execute(command);
        self.take_on(executed, footprint, from);
    }

    fn take_on(&mut self, executed: Executed, mut footprint: Footprint, from: Option<ChannelId>) {
        let Executed { outcome, changes } = executed;
        let stored = changes.iter().filter(|(_, must_be_stored)| *must_be_stored);
        let own = stored.map(|(change, _)| self.definitions.record(change.clone())).max();
        let changes: Vec<_> = changes.into_iter().map(|(change, _)| change).collect();
        changes.iter().for_each(|change| footprint.add(change));
        let mark = self.footprints.order(footprint, own.unwrap_or_default());
        self.syncing.entry(mark).or_default().push((changes, (from, outcome)));
    }

    pub fn learnt(&mut self, shard: ShardId, version: u64) {
        self.learnt[shard.index()] = version;
    }

    pub fn checkpointed(&mut self) {
        self.checkpointed += 1;
        if self.checkpointed == self.learnt.len() {
            self.definitions.supersede(self.writer.topology());
        }
    }

    pub fn advance(&mut self, post: &mut Post) {
        let mut batch = Vec::new();
        while let Some(entry) =
            self.syncing.first_entry().filter(|entry| self.definitions.is_synced(*entry.key()))
        {
            self.footprints.forget_through(*entry.key());
            for (mut changes, reply) in entry.remove() {
                batch.append(&mut changes);
                self.spreading.push_back((self.version + u64::from(!batch.is_empty()), reply));
            }
        }
        if !batch.is_empty() {
            self.version += 1;
            let batch: Arc<[Change]> = batch.into();
            let shards = (0..self.learnt.len() as u16).map(ShardId);
            shards.for_each(|shard| post.changes.push(shard, batch.clone()));
        }
        while let Some((_, (to, outcome))) = self
            .spreading
            .pop_front_if(|(version, _)| self.learnt.iter().all(|learnt| learnt >= version))
        {
            post.answer(to, outcome.map(Answer::from));
        }
    }

    pub fn flush(&mut self, now: Time, jobs: &mut Vec<Job>) {
        self.definitions.flush(now, self.writer.topology(), jobs);
    }
}

impl Registry for Registrar {
    fn writer(&mut self) -> &mut Writer {
        &mut self.writer
    }

    fn pen(&mut self) -> Pen<'_> {
        self.definitions.pen()
    }

    fn execute(&mut self, from: Option<ChannelId>, command: Command) {
        self.execute(from, command);
    }

    fn rewrite(&mut self, act: impl FnOnce(&mut Writer) -> Executed) {
        let executed = act(&mut self.writer);
        self.take_on(executed, Footprint::everywhere(), None);
    }
}
