//! Runs the topology's writer: it stores each change, tells every shard, and only then answers.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::base::{ChannelId, Refusal, ShardId, Time};
use crate::mail::{Answer, Post};
use crate::store::{Definitions, Job, Mark};
use crate::topology::{Change, Command, Outcome, Writer};

#[derive(Debug)]
pub struct Registrar {
    writer: Writer,
    pub definitions: Definitions,
    /// In order, since even a command that changed nothing may rest on one that did.
    syncing: VecDeque<(Mark, Vec<Change>, Reply)>,
    /// Each waits until every shard has this version.
    spreading: VecDeque<(u64, Reply)>,
    version: u64,
    learnt: Vec<u64>,
    checkpointed: usize,
}

type Reply = (Option<ChannelId>, Result<Outcome, Refusal>);

impl Registrar {
    pub fn new(writer: Writer, definitions: Definitions, shards: usize) -> Self {
        let (syncing, spreading) = Default::default();
        let learnt = vec![0; shards];
        Self { writer, definitions, syncing, spreading, version: 0, learnt, checkpointed: 0 }
    }

    pub fn execute(&mut self, from: Option<ChannelId>, command: Command) {
        let (outcome, changes) = self.writer.execute(command);
        let durable = changes.iter().filter(|(_, durable)| *durable);
        let mark = durable.map(|(change, _)| self.definitions.record(change.clone())).max();
        let changes = changes.into_iter().map(|(change, _)| change).collect();
        self.syncing.push_back((mark.unwrap_or_default(), changes, (from, outcome)));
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
        while let Some((_, mut changes, reply)) =
            self.syncing.pop_front_if(|(mark, ..)| self.definitions.is_synced(*mark))
        {
            batch.append(&mut changes);
            self.spreading.push_back((self.version + u64::from(!batch.is_empty()), reply));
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
