//! What a seed decides before its story begins. Each seed leans its own way, which finds more
//! than an even mix of everything would.

use std::time::Duration;

use amq_protocol::protocol::queue;
use leveret::config::Config;

use crate::dice::Dice;

#[derive(Debug)]
pub struct Plan {
    pub queues: Vec<QueuePlan>,
    log_file_size: usize,
    body_size_max: usize,
    /// One message in this many is transient.
    transient_odds: usize,
}

/// A queue feature begins here, as a field that `declaration` turns into an argument.
#[derive(Clone, Copy, Debug)]
pub struct QueuePlan {
    pub durable: bool,
    /// Bound to the fan-out exchange.
    pub fans_out: bool,
    pub is_purged: bool,
    pub is_deleted: bool,
}

/// A queue's place in the plan. It stays the same when the queue is deleted and declared again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueId(pub usize);

impl Plan {
    pub fn new(dice: &mut Dice) -> Self {
        Self {
            queues: (0..dice.within(1..=5)).map(|_| QueuePlan::new(dice)).collect(),
            log_file_size: dice.pick(&[64 << 10, 64 << 10, 64 << 10, 128 << 10]),
            body_size_max: dice.pick(&[200, 1500, 1500, 4000]),
            transient_odds: dice.pick(&[2, 10, 1000]),
        }
    }

    /// Each start has its own number of shards.
    pub fn config(&self, dice: &mut Dice) -> Config {
        let (shards, log_file_size) = (Some(dice.within(1..=4)), self.log_file_size);
        let mut config = Config { shards, log_file_size, ..Config::default() };
        // A timer that is always running would hide a lost wake-up.
        let never = Duration::from_hours(87_600);
        (config.limits.handshake_time, config.limits.unacked_time) = (never, never);
        config
    }

    pub fn queue_ids(&self) -> impl Iterator<Item = QueueId> + use<> {
        (0..self.queues.len()).map(QueueId)
    }

    pub fn any_queue(&self, dice: &mut Dice) -> QueueId {
        QueueId(dice.within(..self.queues.len()))
    }

    pub fn queue(&self, queue: QueueId) -> &QueuePlan {
        &self.queues[queue.0]
    }

    /// A few bodies are larger than a segment, or than a log file.
    pub fn body_size(&self, dice: &mut Dice) -> usize {
        let max = if dice.one_in(300) { 100 << 10 } else { self.body_size_max };
        dice.within(..=max)
    }

    pub fn is_persistent(&self, dice: &mut Dice) -> bool {
        !dice.one_in(self.transient_odds)
    }

    pub fn declaration(&self, queue: QueueId) -> queue::Declare {
        let QueuePlan { durable, .. } = *self.queue(queue);
        queue::Declare { queue: queue.name().into(), durable, ..Default::default() }
    }
}

impl QueuePlan {
    fn new(dice: &mut Dice) -> Self {
        Self {
            durable: !dice.one_in(8),
            fans_out: dice.one_in(2),
            is_purged: dice.one_in(3),
            is_deleted: dice.one_in(4),
        }
    }
}

impl QueueId {
    pub fn name(self) -> String {
        self.0.to_string()
    }

    pub fn named(name: &str) -> Self {
        Self(name.parse().expect("a queue's name"))
    }
}
