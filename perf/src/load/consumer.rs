//! A consuming connection, with a subscription for each of its queues.

use std::collections::VecDeque;

use amq_protocol::protocol::{AMQPClass, basic};
use anyhow::{Context, Result, bail};

use super::audit::{Audit, Trail};
use super::clock::Nanos;
use super::link::Link;
use super::meter::Meter;
use super::options::Options;
use super::stamp::Stamp;
use crate::amqp::{Delivery, Event, encode, short_string};

pub struct Consumer {
    pub link: Link,
    /// Indexed by consumer tag.
    trails: Vec<Trail>,
    subscriptions_pending: usize,
    /// Absent with automatic acknowledgement.
    ack_every: Option<u64>,
    unacked: u64,
    last_tag: u64,
    quota_left: u64,
    /// A run that publishes nothing times the messages of other runs instead of its own.
    times_other_runs: bool,
    /// How long each message is worked on.
    work: Option<Nanos>,
    /// Deliveries in hand, and when the work on each ends. The prefetch bounds them.
    in_hand: VecDeque<(Nanos, Delivery)>,
}

impl Consumer {
    pub fn new(link: Link, options: &Options) -> Self {
        Self {
            link,
            trails: Vec::new(),
            subscriptions_pending: 0,
            ack_every: (!options.autoack).then(|| options.multi_ack_every.unwrap_or(1)),
            unacked: 0,
            last_tag: 0,
            quota_left: options.cmessages.unwrap_or(u64::MAX),
            times_other_runs: options.producers == 0,
            work: options.consumer_latency.map(|micros| Nanos::from(micros) * 1_000),
            in_hand: VecDeque::new(),
        }
    }

    /// Queues the request. Its reply may come among deliveries, so the readiness loop awaits it.
    pub fn subscribe(&mut self, queue: &str, audience: usize, options: &Options) -> Result<()> {
        let consume = basic::AMQPMethod::Consume(basic::Consume {
            queue: short_string(queue)?,
            consumer_tag: self.trails.len().to_string().into(),
            no_ack: options.autoack,
            arguments: options.consumer_args.clone().unwrap_or_default(),
            ..Default::default()
        });
        encode::method(&mut self.link.outgoing, AMQPClass::Basic(consume));
        self.trails.push(Trail::new(audience));
        self.subscriptions_pending += 1;
        Ok(())
    }

    pub fn is_subscribed(&self) -> bool {
        self.subscriptions_pending == 0 || self.has_met_quota()
    }

    pub fn has_met_quota(&self) -> bool {
        self.quota_left == 0
    }

    pub fn handle(
        &mut self,
        mut input: &[u8],
        now: Nanos,
        meter: &mut Meter,
        audit: &mut Audit,
    ) -> Result<()> {
        while let Some(event) = self.link.next_event(&mut input)? {
            match event {
                Event::Delivery(delivery) => match self.work {
                    None => self.receive(delivery, now, meter, audit)?,
                    Some(work) => {
                        let starts = self.in_hand.back().map_or(now, |&(ends, _)| ends.max(now));
                        self.in_hand.push_back((starts + work, delivery));
                    }
                },
                Event::Method(method) if is_consume_ok(&method) && !self.is_subscribed() => {
                    self.subscriptions_pending -= 1;
                }
                _ => bail!("the broker sent a consumer {event:?}"),
            }
        }
        Ok(())
    }

    pub fn work_ends(&self) -> Option<Nanos> {
        self.in_hand.front().map(|&(ends, _)| ends)
    }

    /// Counts the messages whose work has ended. Their latency runs up to when it began.
    pub fn finish_work(&mut self, now: Nanos, meter: &mut Meter, audit: &mut Audit) -> Result<()> {
        while let Some((ends, delivery)) = self.in_hand.pop_front_if(|(ends, _)| *ends <= now) {
            self.receive(delivery, ends - self.work.unwrap_or(0), meter, audit)?;
        }
        Ok(())
    }

    /// Acknowledges what was counted, and leaves the rest to be requeued.
    pub fn close(&mut self) {
        if self.unacked > 0 {
            self.ack();
        }
        self.in_hand.clear();
        self.link.close();
    }

    #[inline]
    fn receive(
        &mut self,
        delivery: Delivery,
        now: Nanos,
        meter: &mut Meter,
        audit: &mut Audit,
    ) -> Result<()> {
        let trail = self.trails.get_mut(delivery.subscription).context("unknown consumer tag")?;
        meter.counts.received += 1;
        if let Some(stamp) = delivery.head.and_then(Stamp::decode) {
            audit.record(trail, stamp, delivery.redelivered);
            if audit.is_ours(stamp) || self.times_other_runs {
                meter.delivery_latency.record(stamp.age(now));
            }
        }
        if let Some(every) = self.ack_every {
            self.last_tag = delivery.tag;
            self.unacked += 1;
            if self.unacked == every {
                self.ack();
            }
        }
        self.quota_left -= 1;
        if self.has_met_quota() {
            self.close();
        }
        Ok(())
    }

    #[inline]
    fn ack(&mut self) {
        encode::ack(&mut self.link.outgoing, self.last_tag, self.unacked > 1);
        self.unacked = 0;
    }
}

fn is_consume_ok(method: &AMQPClass) -> bool {
    matches!(method, AMQPClass::Basic(basic::AMQPMethod::ConsumeOk(_)))
}
