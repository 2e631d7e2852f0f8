//! A shovel at work.

use std::time::Duration;

use super::{Course, Duty, Fate, disarm_cc, rewritten, text, trail, with_trail};
use crate::base::Time;
use crate::links::client::{Client, Delivery, Failure, Request};
use crate::links::fields::AckMode;
use crate::links::shovel::Quota;
use crate::links::window::Window;
use crate::links::{Owner, Role, Shovel, Site, Uri};
use crate::message::{Message, Properties, STREAM_OFFSET, TableBuf, Value};

#[derive(Debug)]
pub struct Shovelling {
    owner: Owner,
    shovel: Box<Shovel>,
    stage: Stage,
    /// It ends when the window has forwarded this many.
    goal: Option<u64>,
    /// Its entry in `x-shovelled`, if it adds one, and the target that this names.
    signature: Option<(TableBuf, Uri)>,
    /// A stream forgets its readers, so the shovel says where it left off.
    is_stream: bool,
    next_offset: Option<i64>,
    /// The last delivery or count.
    last_heard: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Connecting,
    Declaring,
    Subscribing,
    Consuming,
    /// All is quiet, short of the queue's length. Messages may have expired or gone to others.
    Recounting,
}

const SHOVELLED: &str = "x-shovelled";
const TIMESTAMP: &str = "x-shovelled-timestamp";
const QUIET_TIME: Duration = Duration::from_secs(1);

impl Shovelling {
    pub fn new(owner: Owner, shovel: Box<Shovel>) -> Self {
        Self {
            owner,
            stage: Stage::Connecting,
            goal: if let Quota::Count(count) = shovel.quota() { Some(count) } else { None },
            signature: None,
            is_stream: shovel.src_consumer_args.0.table().get(STREAM_OFFSET).is_some(),
            next_offset: None,
            last_heard: Time(0),
            shovel,
        }
    }

    fn subscribe(&self, source: &mut Client) {
        let (shovel, mut arguments) = (&self.shovel, self.shovel.src_consumer_args.0.clone());
        if let Some(offset) = self.next_offset {
            arguments = arguments.table().without(|key| key == STREAM_OFFSET.as_bytes());
            arguments.push(STREAM_OFFSET, Value::Int(offset));
        }
        let (tag, no_ack) = (&shovel.src_consumer_name.0, shovel.ack_mode == AckMode::NoAck);
        source.ask([
            Request::prefetch(shovel.src_prefetch_count.0),
            Request::consume(&source.declared, tag, no_ack, arguments.table()),
        ]);
    }

    fn sign(&self, source: &Uri, target: &Uri, cluster: &str) -> TableBuf {
        let (Owner { role, vhost, name }, shovel) = (&self.owner, &self.shovel);
        let is_dynamic = *role == Role::Shovel;
        let always = [
            ("shovelled-by", cluster),
            ("shovel-type", if is_dynamic { "dynamic" } else { "static" }),
            ("shovel-name", name),
            ("src-uri", source.shown()),
            ("dest-uri", target.shown()),
        ];
        let ends = shovel.ends().map(|(key, name)| (key, &**name));
        let entries = always.into_iter().chain(is_dynamic.then_some(("shovel-vhost", &**vhost)));
        entries.chain(ends).map(|(key, value)| (key, text(value))).collect()
    }

    fn stamp(&self, message: Message, now: Time) -> Fate {
        let (shovel, mut properties) = (&self.shovel, message.properties());
        let own = properties.headers();
        let mut headers = (shovel.dest_queue.is_some() && !shovel.dest_keep_route)
            .then(|| disarm_cc(own))
            .flatten();
        if let Some((signature, _)) = &self.signature {
            let (table, earlier) =
                (headers.as_ref().map_or(own, TableBuf::table), trail(own, SHOVELLED));
            headers = Some(with_trail(table, SHOVELLED, signature.table(), earlier.iter()));
        }
        if shovel.dest_add_timestamp_header {
            let table = headers.as_ref().map_or(own, TableBuf::table);
            let table = table.without(|key| key == TIMESTAMP.as_bytes());
            headers.insert(table).push(TIMESTAMP, Value::Int((now.0 / 1_000_000).cast_signed()));
        }
        match shovel.dest_publish_properties.0.as_deref().and_then(Properties::parse) {
            None if headers.is_none() => return Fate::Forward(message),
            overrides => properties.overlay(overrides.unwrap_or_default()),
        }
        rewritten(&message, properties, headers.as_ref().map(TableBuf::table))
    }
}

impl Duty for Shovelling {
    fn target_setup(&self) -> Vec<Request> {
        self.shovel.target_setup()
    }

    fn steer(
        &mut self,
        source: &mut Client,
        target: Option<&Uri>,
        window: &Window,
        site: &mut Site<'_>,
    ) -> Course {
        let (now, is_by_length) = (site.cx.now, self.shovel.quota() == Quota::QueueLength);
        if let Some(target) = target.filter(|_| self.shovel.dest_add_forward_headers)
            && self.signature.as_ref().is_none_or(|(_, signed)| signed != target)
        {
            let signature = self.sign(&source.uri, target, &site.cx.topology.cluster_name());
            self.signature = Some((signature, target.clone()));
        }
        let is_quiet = is_by_length && window.len() == 0;
        match self.stage {
            _ if self.remaining(window) == Some(0) => return Course::Finished,
            _ if !source.is_idle() => {}
            Stage::Connecting => {
                source.ask(self.shovel.source_setup());
                self.stage = Stage::Declaring;
            }
            Stage::Declaring if target.is_none() => {}
            // A stream's count lags, and includes what lies before the shovel's offset.
            Stage::Declaring if is_by_length && !self.is_stream && source.counted == 0 => {
                self.goal = Some(window.forwarded);
                return Course::Finished;
            }
            Stage::Declaring => {
                if is_by_length && !self.is_stream {
                    self.goal = Some(window.forwarded + u64::from(source.counted));
                }
                self.subscribe(source);
                self.stage = Stage::Subscribing;
            }
            Stage::Recounting if self.is_stream || source.counted == 0 => {
                self.goal = Some(window.forwarded);
                return Course::Finished;
            }
            Stage::Subscribing | Stage::Recounting => {
                (self.stage, self.last_heard) = (Stage::Consuming, now)
            }
            Stage::Consuming if !is_quiet => self.last_heard = now,
            Stage::Consuming if self.last_heard + QUIET_TIME <= now => {
                source.ask([Request::find_queue(&source.declared)]);
                self.stage = Stage::Recounting;
            }
            Stage::Consuming => {}
        }
        match self.stage {
            Stage::Consuming if is_quiet && source.is_idle() => {
                Course::Running { due: self.last_heard + QUIET_TIME }
            }
            Stage::Consuming | Stage::Recounting => Course::Running { due: Time::NEVER },
            _ => Course::Starting,
        }
    }

    fn admit(&mut self, Delivery { message, .. }: Delivery, window: &Window, now: Time) -> Fate {
        if self.remaining(window).is_some_and(|remaining| remaining <= window.len() as u64) {
            return Fate::Leave;
        }
        (self.stage, self.last_heard) = (Stage::Consuming, now);
        if self.is_stream {
            self.next_offset = offset(&message).map(|offset| offset.saturating_add(1));
        }
        self.stamp(message, now)
    }

    fn lose_source(&mut self, _: &Failure, window: &Window) {
        (self.stage, self.signature) = (Stage::Connecting, None);
        self.next_offset =
            window.first().filter(|_| self.is_stream).and_then(offset).or(self.next_offset);
        // Acks may have been lost too, so the queue is counted again.
        self.goal.take_if(|_| self.shovel.quota() == Quota::QueueLength);
    }

    fn remaining(&self, window: &Window) -> Option<u64> {
        self.goal.map(|goal| goal.saturating_sub(window.forwarded))
    }
}

fn offset(message: &Message) -> Option<i64> {
    message.properties().headers().get(STREAM_OFFSET)?.int()
}
