//! Works out the queues and bindings of a load, and who publishes to and consumes from each.

use anyhow::{Context, Result, ensure};

use super::options::{ExchangeType, Options};

pub struct Topology {
    pub exchange: String,
    /// An empty name stands for the server-named queue of the consumer with the same index.
    pub queues: Vec<String>,
    addressing: Addressing,
    producers: usize,
    consumers: usize,
    streams: bool,
}

/// One of the routing keys that a producer cycles through.
#[derive(Debug, PartialEq)]
pub struct Route {
    pub key: String,
    /// Routes that end in the same queues share a lane. A producer numbers its messages within
    /// each lane, so that every queue sees them without gaps.
    pub lane: usize,
}

enum Addressing {
    /// Every queue gets every message.
    Broadcast { key: String },
    /// A queue's name is its routing key.
    ByName,
    /// Each routing key matches exactly one of this many topic patterns.
    Patterns { count: usize },
}

impl Topology {
    /// `run` keeps the server-named queues of simultaneous runs apart.
    pub fn new(options: &Options, run: u16) -> Result<Self> {
        let kind = options.exchange_type;
        let exchange = options.exchange.clone().unwrap_or_else(|| kind.name().to_owned());
        let queues = queue_names(options)?;
        let named = queues.first().is_some_and(|name| !name.is_empty());

        let addressing = if let Some(count) = options.bindings {
            ensure!(kind == ExchangeType::Topic, "--bindings needs -t topic");
            Addressing::Patterns { count: count as usize }
        } else if named && kind != ExchangeType::Fanout && options.routing_key.is_none() {
            Addressing::ByName
        } else {
            let key = options.routing_key.clone().unwrap_or_else(|| format!("perf-{run:04x}"));
            Addressing::Broadcast { key }
        };
        ensure!(
            !exchange.is_empty()
                || (named && kind == ExchangeType::Direct && options.routing_key.is_none()),
            "the default exchange routes by queue name: give -u or -qp, and neither -k nor -t"
        );

        let (producers, consumers) = (options.producers.into(), options.consumers.into());
        let streams = options.streams();
        ensure!(
            !streams || consumers <= queues.len() || consumers % queues.len() == 0,
            "each stream needs the same number of consumers"
        );
        Ok(Self { exchange, queues, addressing, producers, consumers, streams })
    }

    pub fn binding_keys(&self, queue: usize) -> Vec<String> {
        match &self.addressing {
            _ if self.exchange.is_empty() => Vec::new(),
            Addressing::Broadcast { key } => vec![key.clone()],
            Addressing::ByName => vec![self.queues[queue].clone()],
            Addressing::Patterns { count } => (queue..*count)
                .step_by(self.queues.len())
                .map(|index| topic(index, if index % 2 == 0 { "*" } else { "#" }))
                .collect(),
        }
    }

    pub fn routes(&self, producer: usize) -> Vec<Route> {
        let share_of = |count| deal(count, self.producers, producer);
        match &self.addressing {
            Addressing::Broadcast { key } => vec![Route { key: key.clone(), lane: 0 }],
            Addressing::ByName => share_of(self.queues.len())
                .map(|queue| Route { key: self.queues[queue].clone(), lane: queue })
                .collect(),
            Addressing::Patterns { count } => share_of(*count)
                .map(|index| Route { key: topic(index, "event"), lane: index % self.queues.len() })
                .collect(),
        }
    }

    pub fn queues_of(&self, consumer: usize) -> impl Iterator<Item = usize> + use<> {
        deal(self.queues.len(), self.consumers, consumer)
    }

    /// Subscriptions with the same audience share one copy of each message between them. That
    /// is all those of a queue, whereas each reader of a stream gets its own.
    pub fn audience(&self, consumer: usize, queue: usize) -> usize {
        if self.streams && self.consumers > self.queues.len() { consumer } else { queue }
    }

    /// How many deliveries each published message should cause.
    pub fn copies(&self) -> u64 {
        if self.consumers == 0 {
            return 0;
        }
        let broadcast = matches!(self.addressing, Addressing::Broadcast { .. });
        let queues = if broadcast { self.queues.len() } else { 1 };
        let readers = if self.streams { self.consumers.div_ceil(self.queues.len()) } else { 1 };
        (queues * readers) as u64
    }
}

/// Deals `cards` out to `hands`, starting over if they run out so that no hand is empty.
fn deal(cards: usize, hands: usize, hand: usize) -> impl Iterator<Item = usize> {
    (hand % cards..cards).step_by(hands)
}

fn topic(index: usize, last_word: &str) -> String {
    format!("perf.{}.{}.{last_word}", index / 100, index % 100)
}

fn queue_names(options: &Options) -> Result<Vec<String>> {
    match (&options.queue_pattern, options.queue_pattern_from, options.queue_pattern_to) {
        (Some(pattern), Some(from), Some(to)) => {
            ensure!(from <= to, "the queue pattern runs backwards, from {from} to {to}");
            (from..=to)
                .map(|number| fill_pattern(pattern, number))
                .collect::<Option<_>>()
                .with_context(|| format!("`{pattern}` needs one %d, or a padded one such as %03d"))
        }
        _ => match &options.queue {
            Some(name) => {
                ensure!(!name.is_empty(), "-u needs a name");
                Ok(vec![name.clone()])
            }
            None => Ok(vec![String::new(); options.consumers.into()]),
        },
    }
}

fn fill_pattern(pattern: &str, number: u32) -> Option<String> {
    let (before, rest) = pattern.split_once('%')?;
    let (padding, after) = rest.split_once('d')?;
    let width: u8 = if padding.is_empty() { 0 } else { padding.strip_prefix('0')?.parse().ok()? };
    (!after.contains('%')).then(|| format!("{before}{number:0width$}{after}", width = width.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn topology(flags: &str) -> Result<Topology> {
        Topology::new(&Options::from_flags(flags).unwrap(), 0xbeef)
    }

    fn keys(routes: Vec<Route>) -> Vec<String> {
        routes.into_iter().map(|route| route.key).collect()
    }

    #[test]
    fn consumers_without_a_named_queue_each_get_a_copy() {
        let topology = topology("-y 3").unwrap();

        assert_eq!(topology.copies(), 3);
        assert!(topology.queues_of(2).eq([2]));
        assert_eq!(topology.binding_keys(2), keys(topology.routes(0)));
    }

    #[test]
    fn every_queue_is_used_and_every_connection_has_one() {
        let topology = topology("-x 2 -y 7 -qp q-%02d -qpf 8 -qpt 12").unwrap();

        assert_eq!(keys(topology.routes(0)), ["q-08", "q-10", "q-12"]);
        assert_eq!(keys(topology.routes(1)), ["q-09", "q-11"]);
        assert!(topology.queues_of(1).eq([1]) && topology.queues_of(6).eq([1]));
        assert_eq!(topology.copies(), 1);
    }

    #[test]
    fn a_topic_key_takes_the_lane_of_the_queue_that_it_matches() {
        let topology = topology("-t topic --bindings 4 -qp q%d -qpf 1 -qpt 3").unwrap();

        assert_eq!(topology.binding_keys(0), ["perf.0.0.*", "perf.0.3.#"]);
        assert_eq!(topology.routes(0)[3], Route { key: "perf.0.3.event".into(), lane: 0 });
    }

    #[test]
    fn readers_of_a_stream_do_not_compete() {
        let (stream, queue) = (topology("-sq -u s -y 2").unwrap(), topology("-u q -y 2").unwrap());

        assert_eq!((stream.copies(), queue.copies()), (2, 1));
        assert_ne!(stream.audience(0, 0), stream.audience(1, 0));
        assert_eq!(queue.audience(0, 0), queue.audience(1, 0));
    }

    #[test]
    fn an_unroutable_layout_is_refused() {
        for flags in [
            "--exchange=",
            "--exchange= -u q -k other",
            "-u q --bindings 5",
            "-qp q -qpf 1 -qpt 2",
            "-qp q%s -qpf 1 -qpt 2",
            "-qp q%d -qpf 2 -qpt 1",
            "-sq -qp q%d -qpf 1 -qpt 2 -y 3",
        ] {
            assert!(topology(flags).is_err(), "{flags}");
        }
    }
}
