//! Messages that leave without an ack.
//!
//! A dead letter stays in its queue's store, neither ready nor delivered, until one move has put it
//! in its targets and settled it here. So it is never lost or doubled, and can wait for room.

use std::collections::VecDeque;
use std::time::Duration;

use super::backlog::{Item, Paging};
use super::{Queue, SHARE, Site, death};
use crate::base::{QueueRef, Time};
use crate::mail::{MessageId, Move, Origin, Post, Request, Settlement, Verdict};
use crate::message::{Message, Value};
use crate::store::Death;
use crate::topology::{QueueType, Topology, Vhost};

#[derive(Debug, Default)]
pub struct DeadLetters {
    runs: VecDeque<Run>,
    /// How many from the front are in the move that is under way.
    moving: u32,
    /// After a full target, moves start again from one letter and double. 0 for no limit.
    batch_max: u32,
    is_refused: bool,
    not_before: Time,
}

#[derive(Clone, Copy, Debug)]
struct Run {
    first: MessageId,
    count: u32,
    death: Death,
}

const BATCH_BYTES_MAX: usize = 1 << 20;
const RETRY_DELAY: Duration = Duration::from_millis(20);
/// Past this, expiry waits for the letters to leave rather than list more.
const RUNS_MAX: usize = 1 << 14;

impl DeadLetters {
    pub fn is_crowded(&self) -> bool {
        self.runs.len() >= RUNS_MAX
    }

    pub fn runs(&self) -> usize {
        self.runs.len()
    }

    /// Whether some are left that no full target is holding up.
    pub fn are_leaving(&self) -> bool {
        !self.runs.is_empty() && !self.is_refused
    }

    fn push(&mut self, id: MessageId, death: Death) {
        match self.runs.back_mut() {
            Some(run)
                if run.death == death
                    && run.first.0 + u64::from(run.count) == id.0
                    && run.count < u32::MAX =>
            {
                run.count += 1
            }
            _ => self.runs.push_back(Run { first: id, count: 1, death }),
        }
    }

    fn iter(&self) -> impl Iterator<Item = (MessageId, Death)> {
        self.runs.iter().flat_map(|run| {
            (run.first.0..).take(run.count as usize).map(|id| (MessageId(id), run.death))
        })
    }

    fn drop_moved(&mut self) {
        while let Some(run) = self.runs.front_mut().filter(|_| self.moving > 0) {
            let count = run.count.min(self.moving);
            (run.first.0, run.count) = (run.first.0 + u64::from(count), run.count - count);
            self.moving -= count;
            self.runs.pop_front_if(|run| run.count == 0);
        }
    }
}

impl Queue {
    /// Reads a ready message. One that is damaged is dropped, and gives `None`.
    #[inline(always)]
    pub(super) fn read_ready(
        &mut self,
        id: MessageId,
        site: &mut Site,
    ) -> Result<Option<Item>, Paging> {
        let item = self.backlog.read(id, &mut site.store)?;
        if item.is_none() {
            self.unpark_all();
        }
        Ok(item)
    }

    /// A ready message stops being ready, for good.
    pub(super) fn take_out(&mut self, id: MessageId, body_bytes: usize, site: &Site) {
        self.backlog.take(id, &site.store);
        self.backlog.bytes = self.backlog.bytes.saturating_sub(body_bytes as u64);
    }

    /// For a ready message that is too old, or one too many.
    pub(super) fn discard(&mut self, item: &Item, death: Death, site: &mut Site) {
        self.withdraw(item.id, &item.message, site);
        self.bury(item.id, death, site);
    }

    /// As `take_out`, for a message that may be waiting for its group.
    pub(super) fn withdraw(&mut self, id: MessageId, message: &Message, site: &Site) {
        self.take_out(id, message.body().len(), site);
        if let Some(group) = self.group_of(message) {
            self.leave_group(group, id);
        }
    }

    pub(super) fn makes_dead_letters(&self) -> bool {
        self.options.dead_letter_exchange.is_some()
    }

    /// Makes a dead letter of a message that is not ready, or drops it if the queue makes none.
    pub(super) fn bury(&mut self, id: MessageId, death: Death, site: &mut Site) {
        // After a restart, only what has expired would die again by itself.
        if self.makes_dead_letters() && death != Death::Expired {
            site.store.note_death(self.backlog.lane(id.lane()), id.seq(), death);
        }
        self.queue_letter(id, death, site);
    }

    pub(super) fn queue_letter(&mut self, id: MessageId, death: Death, site: &mut Site) {
        let makes_letters = self.makes_dead_letters();
        match self.dead_letters.as_mut().filter(|_| makes_letters) {
            Some(letters) => {
                letters.push(id, death);
                self.stir(site);
            }
            None => self.backlog.settle(id.lane(), id.seq()..id.seq() + 1, &mut site.store),
        }
    }

    /// Starts a move if it can, and returns when to look again.
    pub(super) fn send_dead_letters(
        &mut self,
        topology: &Topology,
        site: &mut Site,
        post: &mut Post,
    ) -> Time {
        let is_idle = |letters: &&DeadLetters| letters.moving == 0 && !letters.runs.is_empty();
        let Some(letters) = self.dead_letters.as_deref().filter(is_idle) else {
            return Time::NEVER;
        };
        if letters.not_before > site.now {
            return letters.not_before;
        }
        let count = if letters.batch_max == 0 { SHARE } else { letters.batch_max as usize };
        let vhost = topology.vhost(&self.spec.vhost).ok();
        let batch: Vec<_> = letters.iter().take(count).collect();
        let (mut changes, mut route, mut bytes, mut moving) = (Move::default(), Vec::new(), 0, 0);
        let mut is_logged = false;
        for (id, death) in batch {
            let Ok(item) = self.backlog.read(id, &mut site.store) else { break };
            is_logged |=
                self.reference.logs(item.as_ref().is_none_or(|it| it.message.traits().persistent));
            if let Some(Item { message, .. }) = item {
                let letter =
                    vhost.and_then(|it| self.address(&message, death, it, site.now, &mut route));
                bytes += message.weight();
                match letter.filter(|_| !route.is_empty()) {
                    Some(letter) => changes.publishes.push((letter, route[..].into())),
                    None => site.counts.dead_letters_dropped += 1,
                }
            }
            let (queue, verdict) = (self.reference, Verdict::Ack);
            changes.settle(Settlement {
                queue,
                consumer: None,
                first: id,
                count: 1,
                body_bytes: 0,
                verdict,
            });
            moving += 1;
            if bytes >= BATCH_BYTES_MAX {
                break;
            }
        }
        // No crash brings transient messages back, so their leaving need not wait for a sync.
        changes.settlements.iter_mut().for_each(|it| it.queue.durable &= is_logged);
        if moving > 0 {
            self.dead_letters.get_or_insert_default().moving = moving;
            post.requests.push(post.home, Request::Move(Origin::Queue(self.reference.id), changes));
        }
        Time::NEVER
    }

    /// The queue's own share of a move of its dead letters.
    pub(super) fn forget_letters(&mut self, moved: &Settlement, site: &mut Site) {
        self.backlog.settle(moved.first.lane(), moved.seqs(), &mut site.store);
    }

    pub(super) fn dead_letters_moved(&mut self, had_room: bool, site: &mut Site) {
        let letters = self.dead_letters.get_or_insert_default();
        // A batch may not fit where its first letter would.
        letters.is_refused = !had_room && letters.moving == 1;
        if had_room {
            letters.drop_moved();
            letters.batch_max = 2 * letters.batch_max % SHARE as u32;
        } else {
            (letters.moving, letters.batch_max, letters.not_before) =
                (0, 1, site.now + RETRY_DELAY);
        }
        self.stir(site);
    }

    /// Returns the letter, and leaves its targets in `route`.
    fn address(
        &self,
        message: &Message,
        death: Death,
        vhost: &Vhost,
        now: Time,
        route: &mut Vec<QueueRef>,
    ) -> Option<Message> {
        let exchange = self.options.dead_letter_exchange.as_deref()?;
        if self.options.kind == QueueType::WaitingRoom {
            // Negated, as the plugin had it, the header delays the message no further.
            let delay = message.delay().unwrap_or_default().as_millis() as i64;
            let letter = message.with_header("x-delay", Value::Int(-delay));
            let own = str::from_utf8(message.route().0).ok().filter(|_| exchange.is_empty());
            vhost.route_from(own.unwrap_or(exchange), &letter, &letter.routing_keys(), route);
            return Some(letter);
        }
        let key = self.options.dead_letter_key.as_deref();
        let letter = death::record(message, &self.spec.name, death, now, exchange, key);
        match key {
            Some(key) => vhost.route_from(exchange, &letter, &[key.as_bytes()], route),
            None => vhost.route_from(exchange, &letter, &letter.routing_keys(), route),
        }
        for visited in death::cycle(&letter).filter_map(|name| vhost.queue(name).ok()) {
            route.retain(|queue| queue.id != visited.id);
        }
        Some(letter)
    }
}
