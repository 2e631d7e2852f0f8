//! A federated queue's link. It consumes upstream only while consumers here want messages.

use std::time::Duration;

use super::{Course, Duty, Fate, disarm_cc, federated, text, trail, with_trail};
use crate::base::{Name, Time};
use crate::links::client::{Client, Delivery, Failure, Request, Shape};
use crate::links::fields::AckMode;
use crate::links::window::Window;
use crate::links::{Key, Site, Upstream, Uri};
use crate::message::{TableBuf, Value};
use crate::queue::Demand;
use crate::routing::RECEIVED_FROM;
use crate::topology::QueueSpec;

#[derive(Debug)]
pub struct Pulling {
    key: Key,
    upstream: Box<Upstream>,
    stage: Stage,
    uri: Name,
    /// When a consumer here last had room and nothing to take.
    last_hungry: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Connecting,
    Declaring,
    Paused,
    Consuming,
}

/// Below that of ordinary consumers, so that those upstream come first and no link feeds another.
const PRIORITY: i64 = -1;
/// Consumers that are only just behind would otherwise cost a round trip for every few messages.
const PATIENCE: Duration = Duration::from_millis(100);
const LOOK_MIN: Duration = Duration::from_millis(1);
const LOOK_MAX: Duration = Duration::from_millis(250);
const VISITS: &str = "visit-count";

impl Pulling {
    pub fn new(key: Key, upstream: Box<Upstream>) -> Self {
        let (uri, last_hungry) = Default::default();
        Self { key, upstream, stage: Stage::Connecting, uri, last_hungry }
    }

    fn declare(&mut self, queue: &QueueSpec, source: &mut Client) {
        let (durable, auto_delete, name) = (queue.durable, queue.auto_delete, &self.key.origin);
        let shape =
            Shape { durable, auto_delete, is_private: false, arguments: queue.arguments.table() };
        source.ask([
            Request::find_queue(name).if_missing([Request::declare_queue(name, shape)]),
            Request::prefetch(self.upstream.prefetch_count.0),
        ]);
        self.uri = source.uri.shown().clone();
    }

    fn set_consuming(&mut self, is_wanted: bool, source: &mut Client) {
        let tag = self.upstream.consumer_tag(&self.key.upstream);
        if is_wanted {
            let arguments = TableBuf::from_iter([("x-priority", Value::Int(PRIORITY))]);
            let no_ack = self.upstream.ack_mode == AckMode::NoAck;
            source.ask([Request::consume(&self.key.origin, &tag, no_ack, arguments.table())]);
        } else {
            source.ask([Request::cancel(&tag)]);
        }
        self.stage = if is_wanted { Stage::Consuming } else { Stage::Paused };
    }
}

impl Duty for Pulling {
    fn steer(
        &mut self,
        source: &mut Client,
        target: Option<&Uri>,
        _: &Window,
        site: &mut Site<'_>,
    ) -> Course {
        let Some(queue) = self.key.owner.queue(&site.cx.topology) else { return Course::Starting };
        let (demand, now) = (site.queues.demand(queue.id), site.cx.now);
        if demand == Demand::Hungry {
            self.last_hungry = now;
        }
        let is_wanted = target.is_some()
            && match demand {
                Demand::Absent => false,
                Demand::Hungry => true,
                Demand::Busy { ready } => {
                    let has_room = ready < self.upstream.prefetch_count.0.max(1).into();
                    self.stage == Stage::Consuming && has_room && now < self.last_hungry + PATIENCE
                }
            };
        match self.stage {
            _ if !source.is_idle() => {}
            Stage::Connecting => {
                self.declare(queue, source);
                self.stage = Stage::Declaring;
            }
            stage if is_wanted != (stage == Stage::Consuming) => {
                self.set_consuming(is_wanted, source)
            }
            Stage::Declaring => self.stage = Stage::Paused,
            Stage::Paused | Stage::Consuming => {}
        }
        // The link is stirred when a consumer comes or goes, but not by every ack.
        let look = (now.since(self.last_hungry) / 4).clamp(LOOK_MIN, LOOK_MAX);
        match (self.stage, demand) {
            (Stage::Connecting | Stage::Declaring, _) => Course::Starting,
            (_, Demand::Absent) => Course::Running { due: Time::NEVER },
            (_, Demand::Hungry) => Course::Running { due: now + LOOK_MAX },
            (_, Demand::Busy { .. }) => Course::Running { due: now + look },
        }
    }

    /// A message may go back and forth any number of times, so its trail counts repeats.
    fn admit(
        &mut self,
        Delivery { redelivered, message, .. }: Delivery,
        _: &Window,
        _: Time,
    ) -> Fate {
        let own = message.properties().headers();
        let mut headers = disarm_cc(own).unwrap_or_else(|| TableBuf(own.0.into()));
        if own.get(RECEIVED_FROM).is_none() {
            let (exchange, key) = message.route();
            let originals = [("x-original-exchange", exchange), ("x-original-routing-key", key)];
            let missing = originals.into_iter().filter(|(name, _)| own.get(name).is_none());
            missing.for_each(|(name, value)| headers.push(name, Value::Text(value)));
        }
        let place = [("uri", text(&self.uri)), ("queue", text(&self.key.origin))];
        let is_here = |hop: &Value<'_>| {
            hop.table().is_some_and(|hop| place.iter().all(|(key, it)| hop.get(key) == Some(*it)))
        };
        let earlier = trail(own, RECEIVED_FROM);
        let visits = earlier.iter().find(is_here).and_then(|hop| hop.table()?.get(VISITS)?.int());
        let visits = Value::Int(visits.unwrap_or(0).saturating_add(1));
        let news = [("redelivered", Value::Bool(redelivered)), (VISITS, visits)];
        let hop: TableBuf = place.into_iter().chain(news).collect();
        let others = earlier.iter().filter(|hop| !is_here(hop));
        let headers = with_trail(headers.table(), RECEIVED_FROM, hop.table(), others);
        federated(&message, &headers, self.upstream.trust_user_id)
    }

    fn lose_source(&mut self, _: &Failure, _: &Window) {
        self.stage = Stage::Connecting;
    }
}
