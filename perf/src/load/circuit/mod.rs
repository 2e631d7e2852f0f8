//! A load that its caller steers stage by stage, for what PerfTest's flags cannot say: one sender
//! whose messages differ in a property, and readers that may refuse or fetch them.

mod reader;
mod sender;

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Result, ensure};
use mio::{Events, Poll, Token};

use super::audit::Audit;
use super::clock::{Clock, Nanos, nanos};
use super::latency::Latency;
use crate::amqp::{Client, FRAME_BYTES_MAX};
use crate::interrupt;
use reader::Reader;
pub use reader::Take;
use sender::Sender;
pub use sender::{Label, Sending};

/// Deliveries to an ack, and `basic.get`s on their way.
const BATCH: u64 = 100;
/// Unconfirmed or uncommitted publishes, and each reader's prefetch.
const WINDOW: u16 = 1000;
const IN_FLIGHT_MAX: u64 = 20_000;
/// After this much silence, a reader settles a batch that is not full.
const LULL: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(60);
const RUN: u16 = 0;

pub struct Circuit {
    sender: Sender,
    readers: Vec<Reader>,
    tally: Tally,
    poll: Poll,
    events: Events,
    scratch: Vec<u8>,
    clock: Clock,
}

/// What the readers have seen between them.
struct Tally {
    audit: Audit,
    lateness: Latency,
    /// Messages that reached the end of the circuit.
    arrived: u64,
    deliveries: u64,
}

impl Circuit {
    pub fn new(client: Client, sending: Sending) -> Result<Self> {
        let (poll, mut sender) = (Poll::new()?, Sender::new(client, sending)?);
        sender.link.register(poll.registry(), Token(0))?;
        let tally =
            Tally { audit: Audit::new(RUN), lateness: Latency::new(), arrived: 0, deliveries: 0 };
        Ok(Self {
            sender,
            readers: Vec::new(),
            tally,
            poll,
            events: Events::with_capacity(16),
            scratch: vec![0; 2 * FRAME_BYTES_MAX as usize],
            clock: Clock::start(),
        })
    }

    pub fn add_reader(&mut self, client: Client, queue: &str, take: Take) -> Result<()> {
        let mut reader = Reader::new(client, queue, take)?;
        reader.link.register(self.poll.registry(), Token(self.readers.len() + 1))?;
        self.readers.push(reader);
        Ok(())
    }

    /// Messages that are labelled to wait will all wait until `span` from now.
    pub fn hold_for(&mut self, span: Duration) {
        self.sender.release = self.clock.now() + nanos(span);
    }

    /// Publishes flat out for `span`, with few messages undelivered. Returns the deliveries, or
    /// the confirms if nobody reads.
    pub fn flow(&mut self, span: Duration) -> Result<u64> {
        let unread = self.readers.is_empty();
        let moved = |it: &Self| if unread { it.sender.confirmed } else { it.tally.deliveries };
        let (before, end) = (moved(self), self.clock.now() + nanos(span));
        let limit = |it: &Self| if unread { u64::MAX } else { it.tally.arrived + IN_FLIGHT_MAX };
        self.turn_until(limit, |it| it.clock.now() >= end)?;
        Ok(moved(self) - before)
    }

    /// Publishes `count` more messages, waits until all are confirmed, and returns that count.
    pub fn fill(&mut self, count: u64) -> Result<u64> {
        let total = self.sender.sent + count;
        self.turn_until(|_| total, |it| it.sender.confirmed == total)?;
        Ok(count)
    }

    /// Waits until every message has arrived, and returns the deliveries that it took.
    pub fn drain(&mut self) -> Result<u64> {
        let before = self.tally.deliveries;
        self.turn_until(|_| 0, |it| it.tally.arrived >= it.sender.sent)?;
        Ok(self.tally.deliveries - before)
    }

    /// Only reads for `span`, and returns the p99 of how long after they were due messages came.
    pub fn lateness(&mut self, span: Duration) -> Result<Option<Duration>> {
        let end = self.clock.now() + nanos(span);
        self.tally.lateness.restart();
        self.turn_until(|_| 0, |it| it.clock.now() >= end)?;
        Ok(self.tally.lateness.percentiles().map(|found| Duration::from_nanos(found.p99_ns)))
    }

    /// Publishes until `limit` messages have been sent in all.
    fn turn_until(
        &mut self,
        limit: impl Fn(&Self) -> u64,
        done: impl Fn(&Self) -> bool,
    ) -> Result<()> {
        let progress = |it: &Self| it.sender.confirmed + it.tally.deliveries;
        let mut last_progress = self.clock.now();
        while !done(self) {
            interrupt::check()?;
            let before = progress(self);
            self.sender.publish(limit(self), self.clock.now());
            self.turn()?;
            self.check()?;
            if progress(self) != before {
                last_progress = self.clock.now();
            }
            self.check_patience(last_progress)?;
        }
        Ok(())
    }

    fn turn(&mut self) -> Result<()> {
        let waiting = self.sender.confirmed.saturating_sub(self.tally.arrived);
        self.readers.iter_mut().for_each(|reader| reader.ask(waiting));
        let busy = self.sender.link.has_work() || self.readers.iter().any(|it| it.link.has_work());
        match self.poll.poll(&mut self.events, Some(if busy { Duration::ZERO } else { LULL })) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        if !busy && self.events.is_empty() {
            self.readers.iter_mut().for_each(Reader::settle);
        }
        for event in &self.events {
            match event.token().0 {
                0 => self.sender.link.note_readiness(event),
                index => self.readers[index - 1].link.note_readiness(event),
            }
        }
        for reader in self.readers.iter_mut().filter(|reader| reader.link.readable()) {
            let input = reader.link.read(&mut self.scratch)?;
            reader.handle(input, self.clock.now(), &mut self.tally)?;
        }
        if self.sender.link.readable() {
            let input = self.sender.link.read(&mut self.scratch)?;
            self.sender.handle(input)?;
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let Audit { duplicated, out_of_order, .. } = self.tally.audit;
        ensure!(duplicated == 0, "{duplicated} messages were duplicated");
        ensure!(
            out_of_order == 0 || self.sender.label.reorders(),
            "{out_of_order} messages were out of order"
        );
        Ok(())
    }

    fn check_patience(&self, last_progress: Nanos) -> Result<()> {
        let (Sender { sent, confirmed, .. }, arrived) = (&self.sender, self.tally.arrived);
        ensure!(
            self.clock.now() - last_progress < nanos(PATIENCE),
            "the broker stopped with {sent} messages sent, {confirmed} confirmed, {arrived} arrived"
        );
        Ok(())
    }
}
