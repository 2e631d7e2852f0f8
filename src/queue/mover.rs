//! Sees moves through: changes to several queues, on any shards, that a crash must not split.
//!
//! 1. Each shard concerned reserves room, and syncs the messages that the move settles.
//! 2. This shard syncs one record of the whole move. From here on, recovery would finish it.
//! 3. Each shard applies its share. The record is kept until all of them have synced theirs.

use std::collections::{BTreeMap, VecDeque};

use slab::Slab;
use smallvec::SmallVec;

use crate::base::{QueueId, Refusal, ShardId};
use crate::mail::{Answer, Move, MoveKey, Origin, Post, Request, Settlement, Share, Verdict};
use crate::store::{LaneId, Mark, MoveId, Store};

#[derive(Debug, Default)]
pub struct Mover {
    moves: Slab<Underway>,
    /// In the order of their numbers, which is the order in which queues must take them.
    syncing: VecDeque<(Mark, MoveKey)>,
}

#[derive(Debug)]
struct Underway {
    from: Origin,
    changes: Move,
    shares: BTreeMap<ShardId, Share>,
    /// The shards that have yet to finish the present step.
    awaited: usize,
    full: Option<Box<Refusal>>,
    logged_as: Option<MoveId>,
}

impl Mover {
    pub fn begin(&mut self, from: Origin, changes: Move, post: &mut Post) {
        let shares = share_out(&changes);
        if shares.is_empty() {
            return report(from, None, post);
        }
        let cargo = changes.cargo(from);
        let key = MoveKey { shard: post.home, slot: self.moves.vacant_key(), cargo };
        for (shard, share) in &shares {
            // On this shard, the log's own order puts an enqueue before the move that settles it.
            let sync =
                *shard != post.home && share.settlements.iter().any(Settlement::must_be_stored);
            post.requests.push(*shard, Request::Prepare { key, room: share.room.clone(), sync });
        }
        let awaited = shares.len();
        self.moves.insert(Underway { from, changes, shares, awaited, full: None, logged_as: None });
    }

    pub fn prepared(
        &mut self,
        key: MoveKey,
        by: ShardId,
        full: Option<Box<Refusal>>,
        store: &mut Store,
        post: &mut Post,
    ) {
        let underway = &mut self.moves[key.slot];
        if full.is_some() {
            underway.shares.remove(&by);
            underway.full = full;
        }
        underway.awaited -= 1;
        if underway.awaited > 0 {
            return;
        }
        if let Some(refusal) = underway.full.take() {
            return self.moves.remove(key.slot).abort(refusal, post);
        }
        underway.logged_as = log(&underway.changes, store);
        match underway.logged_as {
            Some(_) => self.syncing.push_back((store.hurry(), key)),
            None => self.moves.remove(key.slot).apply(key, post),
        }
    }

    pub fn advance(&mut self, store: &Store, post: &mut Post) {
        while let Some((_, key)) = self.syncing.pop_front_if(|(mark, _)| store.is_synced(*mark)) {
            self.moves[key.slot].apply(key, post);
        }
    }

    pub fn landed(&mut self, key: MoveKey, store: &mut Store) {
        self.moves[key.slot].awaited -= 1;
        if self.moves[key.slot].awaited == 0 {
            store.close_move(self.moves.remove(key.slot).logged_as.expect("only these land"));
        }
    }
}

impl Underway {
    fn apply(&mut self, key: MoveKey, post: &mut Post) {
        (self.awaited, self.changes) = (self.shares.len(), Move::default());
        for (shard, share) in std::mem::take(&mut self.shares) {
            let share = Share { logged_as: self.logged_as, ..share };
            post.requests.push(shard, Request::Apply(key, Box::new(share)));
        }
        report(self.from, None, post);
    }

    fn abort(self, full: Box<Refusal>, post: &mut Post) {
        for (shard, share) in self.shares {
            post.requests.push(shard, Request::Abort(share.room));
        }
        if let Origin::Channel(from) = self.from {
            post.requeue(from, self.changes.settlements);
        }
        report(self.from, Some(full), post);
    }
}

/// `full` says what stopped the move, if anything did.
fn report(to: Origin, full: Option<Box<Refusal>>, post: &mut Post) {
    match to {
        Origin::Channel(channel) => {
            post.answer(Some(channel), full.map_or(Ok(Answer::Done), |full| Err(*full)));
        }
        Origin::Queue(queue) => {
            post.requests
                .push(post.home, Request::DeadLettersMoved { queue, had_room: full.is_none() });
        }
    }
}

fn share_out(changes: &Move) -> BTreeMap<ShardId, Share> {
    let mut shares: BTreeMap<ShardId, Share> = BTreeMap::new();
    for (message, queues) in &changes.publishes {
        for run in queues.chunk_by(|a, b| a.shard == b.shard) {
            let ids = run.iter().map(|queue| queue.id).collect();
            shares.entry(run[0].shard).or_default().publishes.push((message.clone(), ids));
        }
    }
    for (queue, room) in changes.rooms() {
        shares.entry(queue.shard).or_default().room.push(room);
    }
    for settlement in &changes.settlements {
        shares.entry(settlement.queue.shard).or_default().settlements.push(settlement.clone());
    }
    shares
}

/// Logs what must outlive a crash, if anything must.
fn log(changes: &Move, store: &mut Store) -> Option<MoveId> {
    let publishes = changes.publishes.iter().map(|(message, queues)| {
        let logging = queues.iter().filter(|queue| queue.logs(message.traits().persistent));
        (message.parts(), logging.map(|queue| queue.id).collect::<SmallVec<[QueueId; 2]>>())
    });
    let publishes: Vec<_> = publishes.filter(|(_, queues)| !queues.is_empty()).collect();
    let [settles, rejects] = [Verdict::Ack, Verdict::Reject].map(|verdict| {
        let chosen =
            changes.settlements.iter().filter(|it| it.queue.durable && it.verdict == verdict);
        let lane = |it: &Settlement| LaneId { queue: it.queue.id, index: it.first.lane() };
        chosen.map(|settlement| (lane(settlement), settlement.seqs())).collect::<Vec<_>>()
    });
    let is_empty = publishes.is_empty() && settles.is_empty() && rejects.is_empty();
    (!is_empty).then(|| store.open_move(publishes, settles, rejects))
}
