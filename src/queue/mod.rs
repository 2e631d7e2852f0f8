//! Queues. There is one implementation, with a file for each thing that a queue can do. A queue
//! knows its publishers and consumers only as addresses with credit.

mod asks;
mod backlog;
mod consumers;
mod dead_letters;
mod death;
mod deduplication;
mod demand;
mod dispatch;
mod drain;
mod expiry;
mod groups;
mod host;
mod intake;
mod life;
mod mover;
mod operator;
mod outlets;
mod overflow;
mod receipts;
mod reconfigure;
mod returns;
mod schedule;
mod selection;
mod stream;
mod tenure;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use crate::base::{ChannelId, IndexSet, QueueId, QueueRef, Time, Timers, Traffic, Waits};
use crate::mail::{MessageId, Notice, Post};
use crate::message::Selector;
use crate::store::{LaneKey, Mark, Store};
use crate::topology::{QueueOptions, QueueSpec, QueueType, Topology};
use backlog::Backlog;
use consumers::Consumers;
use dead_letters::DeadLetters;
use deduplication::Keys;
use groups::Groups;
use life::Life;
use operator::Unacked;
use outlets::Outlets;
use overflow::Reserved;
use receipts::Receipts;
use schedule::Schedule;
use selection::Selections;
use stream::Stream;

pub use death::return_address;
pub use demand::Demand;
pub use host::{Host, QueueCounts};
pub use operator::QueueReport;
pub use outlets::DELIVERY_WINDOW;
pub use tenure::Tenure;

#[derive(Debug)]
struct Queue {
    spec: Arc<QueueSpec>,
    reference: QueueRef,
    tenure: Tenure,
    options: QueueOptions,
    is_paused: bool,
    is_internal: bool,
    backlog: Backlog,
    last_lane: u8,
    consumers: Consumers,
    /// `basic.get`s that wait for the disk, with whether each is no-ack.
    getters: VecDeque<(ChannelId, bool)>,
    /// Nothing leaves for a channel until the log is synced this far.
    hold: Mark,
    life: Life,
    is_stirred: bool,
    /// What its timer is set for.
    armed: Time,
    last_used: Time,
    /// No message reaches the queue's own TTL before this.
    ttl_due: Time,
    reserved: Reserved,
    retries: BTreeSet<(Time, MessageId)>,
    unacked: Unacked,
    traffic: Traffic,
    waits: Waits,

    // A queue that has no use for one of these pays only for the pointer.
    schedule: Option<Box<Schedule>>,
    dead_letters: Option<Box<DeadLetters>>,
    groups: Option<Box<Groups>>,
    keys: Option<Box<Keys>>,
    stream: Option<Box<Stream>>,
    /// Present while some consumer has a selector.
    selections: Option<Box<Selections>>,
    filter: Option<Box<Selector>>,
}

/// What the queues of a shard share.
#[derive(Debug)]
struct Site {
    now: Time,
    store: Store,
    outlets: Outlets,
    receipts: Receipts,
    timers: Timers<QueueId>,
    /// Queues to tend once the present batch of mail has been read.
    stirred: Vec<QueueId>,
    /// Queues that stopped at the end of their share of a turn.
    runnable: IndexSet<QueueId>,
    counts: QueueCounts,
}

/// How many messages a queue looks at for one purpose before it gives others a turn.
const SHARE: usize = 1024;

impl Queue {
    fn new(
        spec: Arc<QueueSpec>,
        tenure: Tenure,
        mut recovered: BTreeMap<u8, LaneKey>,
        site: &mut Site,
    ) -> Self {
        let options = spec.options();
        let mut queue = Self {
            reference: tenure::reference(&spec, tenure),
            tenure,
            is_paused: spec.is_paused,
            is_internal: spec.is_internal(),
            backlog: Backlog::default(),
            last_lane: recovered.keys().copied().max().unwrap_or(0),
            consumers: Consumers::default(),
            getters: VecDeque::new(),
            hold: Mark::default(),
            life: Life::Live,
            is_stirred: false,
            armed: Time::NEVER,
            last_used: site.now,
            ttl_due: Time(0),
            reserved: Reserved::default(),
            retries: BTreeSet::new(),
            unacked: Unacked::default(),
            traffic: Traffic::default(),
            waits: Waits::default(),
            schedule: None,
            dead_letters: None,
            groups: None,
            keys: None,
            selections: None,
            filter: None,
            stream: (options.kind == QueueType::Stream).then(Box::default),
            options,
            spec,
        };
        queue.equip(|index| recovered.remove(&index), site);
        queue.recall_notes(site);
        queue.recall_keys(site);
        queue
    }

    /// Asks to be tended before the turn is over.
    #[inline]
    fn stir(&mut self, site: &mut Site) {
        if !std::mem::replace(&mut self.is_stirred, true) {
            site.stirred.push(self.reference.id);
        }
    }

    /// Does whatever is due, so that what a client sees next is up to date.
    fn catch_up(&mut self, site: &mut Site, post: &mut Post) -> Time {
        if !self.is_live() {
            return Time::NEVER;
        }
        let due = self.end_retries(site).min(self.expire(site));
        self.dispatch(site, post);
        self.trim(site);
        due
    }

    fn tend(&mut self, topology: &Topology, site: &mut Site, post: &mut Post) {
        self.selections.iter_mut().for_each(|selections| selections.wake_groups());
        let mut due = self.catch_up(site, post).min(self.forget_old_keys(site));
        self.end_drains(site, post);
        if self.life != Life::Stopped {
            due = due.min(self.send_dead_letters(topology, site, post));
            due = due.min(self.advance_life(site, post));
        }
        self.is_stirred = false;
        // A timer that is too early costs one more look, which is less than moving it each time.
        if due < self.armed {
            site.timers.set(self.reference.id, &mut self.armed, due);
        }
    }

    /// Deliveries and answers share one path, so that a `cancel-ok` overtakes no delivery.
    #[inline(always)]
    fn send(&self, notice: Notice, site: &mut Site, post: &mut Post) {
        match site.store.is_synced(self.hold) {
            true => post.notices.push(notice.shard(), notice),
            false => site.receipts.hold(notice, self.hold),
        }
    }
}
