//! The readiness loop, and the stages of a run: subscribe, publish, drain and close.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use mio::{Events, Poll, Token};

use super::Progress;
use super::audit::Audit;
use super::clock::{Clock, Nanos, Schedule, nanos};
use super::consumer::Consumer;
use super::fleet::Fleet;
use super::link::{Link, State};
use super::meter::Meter;
use super::options::Options;
use super::producer::Producer;
use super::report::{Report, Window};
use crate::amqp::{FRAME_BYTES_MAX, HEAD_BYTES};
use crate::interrupt;

/// Room for an unfinished frame, and as much again to read into.
const SCRATCH_BYTES: usize = 2 * FRAME_BYTES_MAX as usize;
/// Sleeps are rounded up to a millisecond and then overshoot. That error would be charged to the
/// broker as latency, so the last stretch before a send is spent polling.
const SPIN: Nanos = 2_000_000;
const PATIENCE_ONCE_INTERRUPTED: Nanos = 2_000_000_000;

pub struct Engine<'a> {
    options: &'a Options,
    observer: &'a mut dyn FnMut(Progress),
    fleet: Fleet,
    poll: Poll,
    events: Events,
    scratch: Vec<u8>,
    clock: Clock,
    meter: Meter,
    audit: Audit,
    publishing: bool,
    /// When the producers' schedules began.
    started: Option<Nanos>,
    /// Producers take turns, so that all get a share of the cap on messages in flight.
    next_producer: usize,
    warmup_ends: Option<Nanos>,
    time_limit: Option<Nanos>,
    /// Present once the measured window has closed.
    window: Option<Window>,
    last_progress: Nanos,
    blocked_seconds: u64,
}

impl<'a> Engine<'a> {
    pub fn new(
        mut fleet: Fleet,
        options: &'a Options,
        run: u16,
        observer: &'a mut dyn FnMut(Progress),
    ) -> Result<Self> {
        let poll = Poll::new()?;
        for (index, link) in fleet.links_mut().enumerate() {
            link.register(poll.registry(), Token(index))?;
        }
        let clock = Clock::start();
        Ok(Self {
            options,
            observer,
            fleet,
            poll,
            events: Events::with_capacity(1024),
            scratch: vec![0; SCRATCH_BYTES],
            meter: Meter::new(clock.now()),
            audit: Audit::new(run),
            publishing: false,
            started: None,
            next_producer: 0,
            warmup_ends: None,
            time_limit: None,
            window: None,
            last_progress: clock.now(),
            blocked_seconds: 0,
            clock,
        })
    }

    pub fn run(mut self) -> Result<Report> {
        (self.observer)(Progress::WindowOpened);
        let subscribed = |engine: &Self| engine.fleet.consumers.iter().all(Consumer::is_subscribed);
        ensure!(self.turn_until(subscribed)?, "the broker did not answer basic.consume");

        // A broker that accepted the load and then closes on it has failed rather than refused,
        // so only the text of such an error is kept.
        self.drive().map_err(|error| anyhow!("{error:#}"))
    }

    fn drive(&mut self) -> Result<Report> {
        self.start();
        let mut moving = self.turn_until(Self::is_over)?;
        self.publishing = false;
        moving = moving && self.turn_until(|engine| !engine.is_owed())?;
        let window = self.close_window();
        let report = self.report(window, moving);

        self.fleet.consumers.iter_mut().for_each(Consumer::close);
        self.fleet.links_mut().for_each(Link::close);
        if moving {
            // A broker reads nothing from a connection that it blocks, not even a close.
            let settled = |link: &Link| link.state == State::Closed || link.blocked.is_some();
            self.turn_until(|engine| engine.fleet.links().all(settled))?;
        }
        Ok(report)
    }

    fn start(&mut self) {
        // A run that drains a backlog began with its first subscription.
        if !self.fleet.producers.is_empty() && self.options.catch_up.is_none() {
            self.open_window();
        }
        let now = self.clock.now();
        self.warmup_ends = self.options.warmup.map(|warmup| now + nanos(warmup));
        self.time_limit =
            self.options.time.map(|time| self.warmup_ends.unwrap_or(now) + nanos(time));
        let count = self.fleet.producers.len() as f64;
        for (index, producer) in self.fleet.producers.iter_mut().enumerate() {
            let phase = index as f64 / count;
            producer.schedule = self.options.rate.map(|rate| Schedule::new(now, rate, phase));
        }
        self.started = Some(now);
        self.publishing = true;
    }

    /// Returns `false` if patience ran out first.
    fn turn_until(&mut self, done: impl Fn(&Self) -> bool) -> Result<bool> {
        self.last_progress = self.clock.now();
        while !done(self) {
            let before = self.meter.counts;
            self.wait()?;
            self.receive()?;
            self.flush();
            self.publish();

            let now = self.clock.now();
            self.keep_time(now);
            if self.meter.counts != before || self.is_excused() {
                self.last_progress = now;
            } else if now - self.last_progress > self.patience() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn wait(&mut self) -> Result<()> {
        let timeout = Duration::from_nanos(self.next_work().saturating_sub(self.clock.now()));
        match self.poll.poll(&mut self.events, Some(timeout)) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            result => result?,
        }
        for event in &self.events {
            self.fleet.link_mut(event.token().0).note_readiness(event);
        }
        Ok(())
    }

    /// When there is next something to do, if no socket becomes ready before then.
    fn next_work(&self) -> Nanos {
        if self.fleet.links().any(Link::has_work) {
            return 0;
        }
        let producers = if self.room() > 0 { self.fleet.producers.as_slice() } else { &[] };
        let sends = producers.iter().filter_map(Producer::next_due);
        let work = self.fleet.consumers.iter().filter_map(Consumer::work_ends);
        sends
            .chain(work)
            .map(|due| due.saturating_sub(SPIN))
            .chain(self.warmup_ends)
            .chain(self.time_limit)
            .fold(self.meter.second_ends(), Nanos::min)
    }

    /// Reads once from each ready connection, so that a busy one cannot starve the rest.
    fn receive(&mut self) -> Result<()> {
        for consumer in self.fleet.consumers.iter_mut().filter(|c| c.link.readable()) {
            let input = consumer.link.read(&mut self.scratch)?;
            consumer.handle(input, self.clock.now(), &mut self.meter, &mut self.audit)?;
            consumer.link.flush();
        }
        if self.options.consumer_latency.is_some() {
            let now = self.clock.now();
            for consumer in &mut self.fleet.consumers {
                consumer.finish_work(now, &mut self.meter, &mut self.audit)?;
            }
        }
        for producer in self.fleet.producers.iter_mut().filter(|p| p.link.readable()) {
            let input = producer.link.read(&mut self.scratch)?;
            producer.handle(input, self.clock.now(), &mut self.meter)?;
        }
        Ok(())
    }

    fn flush(&mut self) {
        self.fleet.producers.iter_mut().for_each(Producer::flush);
        self.fleet.consumers.iter_mut().for_each(|consumer| consumer.link.flush());
    }

    /// Sends one batch from each producer that has something due.
    fn publish(&mut self) {
        let (mut room, mut now) = (self.room(), self.clock.now());
        let count = self.fleet.producers.len();
        for index in (self.next_producer..count).chain(0..self.next_producer) {
            if room == 0 {
                self.next_producer = index;
                break;
            }
            let producer = &mut self.fleet.producers[index];
            if producer.next_due().is_some_and(|due| due <= now) {
                let sent = producer.publish(now, room);
                self.meter.counts.sent += sent;
                room -= sent;
                now = self.clock.now();
            }
        }
    }

    fn keep_time(&mut self, now: Nanos) {
        if now >= self.meter.second_ends() {
            let second = self.meter.end_second(now, self.fleet.blocked().cloned());
            self.blocked_seconds += u64::from(second.blocked.is_some());
            self.fleet.links_mut().for_each(|link| link.keep_alive(second.number));
            (self.observer)(Progress::Second(second));
        }
        if self.warmup_ends.take_if(|at| now >= *at).is_some() && self.window.is_none() {
            self.open_window();
        }
        if self.time_limit.take_if(|at| now >= *at).is_some()
            || interrupt::requested()
            || self.has_caught_up(now)
            || self.options.blocked_seconds_max.is_some_and(|most| self.blocked_seconds >= most)
        {
            self.close_window();
        }
    }

    /// Goes by the schedule rather than by what was sent, since a broker may hold producers back.
    fn has_caught_up(&self, now: Nanos) -> bool {
        let (Some(goal), Some(started)) = (self.options.catch_up, self.started) else {
            return false;
        };
        let seconds = (now - started).saturating_sub(nanos(goal.lag)) as f64 / 1e9;
        let rate = self.options.rate.unwrap_or(0.0) * f64::from(self.options.producers);
        self.meter.counts.received >= (goal.backlog + (rate * seconds) as u64) * self.fleet.copies
    }

    fn open_window(&mut self) {
        (self.observer)(Progress::WindowOpened);
        self.meter.restart_window(self.clock.now());
    }

    fn close_window(&mut self) -> Window {
        *self.window.get_or_insert_with(|| {
            let window = self.meter.window(self.clock.now());
            (self.observer)(Progress::WindowClosed);
            window
        })
    }

    /// How many more messages may be published now.
    fn room(&self) -> u64 {
        if !self.publishing {
            return 0;
        }
        // Once a consumer has left, nothing may ever free the room that its messages take up.
        if self.options.in_flight == 0 || self.fleet.copies == 0 || self.a_consumer_has_left() {
            return u64::MAX;
        }
        self.options.in_flight.saturating_sub(self.undelivered().div_ceil(self.fleet.copies))
    }

    /// Deliveries that this run's publishes should still cause.
    fn undelivered(&self) -> u64 {
        let counts = self.meter.counts;
        let arrived = if self.is_stamping() { self.audit.arrived } else { counts.received };
        ((counts.sent - counts.nacked) * self.fleet.copies).saturating_sub(arrived)
    }

    fn is_stamping(&self) -> bool {
        self.options.size as usize >= HEAD_BYTES
    }

    fn a_consumer_has_left(&self) -> bool {
        self.options.cmessages.is_some() && self.fleet.consumers.iter().any(Consumer::has_met_quota)
    }

    fn is_over(&self) -> bool {
        let Fleet { producers, consumers, .. } = &self.fleet;
        let quota_met = match (self.options.pmessages, self.options.cmessages) {
            (Some(_), _) => producers.iter().all(Producer::has_met_quota),
            (None, Some(_)) => consumers.iter().all(Consumer::has_met_quota),
            (None, None) => false,
        };
        quota_met || self.window.is_some()
    }

    /// Whether the broker has yet to read, confirm or deliver something that we published.
    fn is_owed(&self) -> bool {
        let counts = self.meter.counts;
        (self.options.confirm.is_some() && counts.confirmed + counts.nacked < counts.sent)
            || (self.undelivered() > 0 && !self.fleet.consumers.iter().all(Consumer::has_met_quota))
            || self.fleet.producers.iter().any(Producer::is_writing)
    }

    /// Whether it is right that nothing moves: the broker has said that it is blocking us, or we
    /// are waiting for nothing but time.
    fn is_excused(&self) -> bool {
        let awaits_backlog = self.fleet.producers.is_empty() && self.options.cmessages.is_some();
        self.publishing && (self.fleet.blocked().is_some() || !(awaits_backlog || self.is_owed()))
    }

    fn patience(&self) -> Nanos {
        let patience = nanos(self.options.patience);
        if interrupt::requested() { patience.min(PATIENCE_ONCE_INTERRUPTED) } else { patience }
    }

    fn report(&mut self, window: Window, moving: bool) -> Report {
        let totals = self.meter.counts;
        let gaps = self.audit.gaps().saturating_sub(totals.nacked * self.fleet.copies);
        // What is undelivered is lost only if we waited for it, and it could have come.
        let waited = !self.a_consumer_has_left() && self.fleet.blocked().is_none();
        let checked = self.audit.has_seen_stamps();
        Report {
            broker: self.fleet.broker.clone(),
            totals,
            wire_bytes: self.fleet.links().map(|link| link.wire_bytes).sum(),
            window,
            delivery_latency: self.meter.delivery_latency.percentiles(),
            confirm_latency: self.meter.confirm_latency.percentiles(),
            lost: if waited { gaps.max(self.undelivered()) } else { gaps },
            duplicated: checked.then_some(self.audit.duplicated),
            out_of_order: checked.then_some(self.audit.out_of_order),
            blocked_seconds: self.blocked_seconds,
            stalled: !moving,
        }
    }
}
