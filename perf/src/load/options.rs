//! The flags that describe a load, spelled as PerfTest spells them.

use std::time::Duration;

use amq_protocol::types::{AMQPValue, FieldTable};
use anyhow::{Context, Result, bail, ensure};
use clap::{ArgAction, ArgGroup, Parser, ValueEnum, value_parser};

use crate::amqp::{QueueSettings, short_string};
use crate::units::{parse_count, parse_positive, parse_seconds};

/// A stream refuses a consumer that has no prefetch.
const STREAM_PREFETCH: u16 = 200;

#[derive(Clone, Debug, Parser)]
#[command(group = ArgGroup::new("named").args(["queue", "queue_pattern"]))]
#[command(group = ArgGroup::new("replicated").args(["quorum_queue", "stream_queue"]))]
pub struct Options {
    /// Publishing connections
    #[arg(short = 'x', long, default_value_t = 1, value_name = "N")]
    pub producers: u16,
    /// Consuming connections
    #[arg(short = 'y', long, default_value_t = 1, value_name = "N")]
    pub consumers: u16,
    /// Body size; order, duplicates and latency need at least 16
    #[arg(short, long, default_value_t = 16, value_name = "BYTES")]
    pub size: u32,
    /// Stop after this long
    #[arg(short = 'z', long, value_parser = parse_seconds, value_name = "SECONDS")]
    pub time: Option<Duration>,
    /// Run for this long first, and leave it out of the rates and latencies
    #[arg(long, value_parser = parse_seconds, value_name = "SECONDS")]
    #[arg(conflicts_with_all = ["pmessages", "cmessages"])]
    pub warmup: Option<Duration>,
    /// Messages for each producer to publish
    #[arg(short = 'C', long, value_parser = parse_count, value_name = "N")]
    pub pmessages: Option<u64>,
    /// Messages for each consumer to receive
    #[arg(short = 'D', long, value_parser = parse_count, value_name = "N")]
    pub cmessages: Option<u64>,
    /// Messages a second from each producer [default: flat out]
    #[arg(short, long, value_parser = parse_positive, value_name = "N")]
    pub rate: Option<f64>,
    /// Use confirms, with at most this many outstanding for each producer
    #[arg(short, long, value_parser = parse_count, value_name = "N")]
    pub confirm: Option<u64>,
    /// Message flag; persistent also makes the queues durable
    #[arg(short, long)]
    pub flag: Option<Flag>,
    /// Headers of text on each message
    #[arg(long, value_parser = value_parser!(u16).range(1..=100), value_name = "N")]
    pub headers: Option<u16>,
    /// Make a system call for each frame, as some clients do
    #[arg(long)]
    pub write_each_frame: bool,
    /// Most messages published but not yet delivered; 0 for no limit
    #[arg(long, default_value_t = 20_000, value_name = "N")]
    pub in_flight: u64,
    /// Give up on a broker that owes something and has done nothing for this long
    #[arg(long, default_value = "30", value_parser = parse_seconds, value_name = "SECONDS")]
    pub patience: Duration,

    /// Consume without acknowledgements
    #[arg(short, long, conflicts_with_all = ["multi_ack_every", "qos"])]
    pub autoack: bool,
    /// Acknowledge this many deliveries at a time [default: 1]
    #[arg(short = 'A', long, value_parser = parse_count, value_name = "N")]
    pub multi_ack_every: Option<u64>,
    /// Prefetch of each subscription [default: no limit, or 200 on a stream]
    #[arg(short, long, value_name = "N")]
    pub qos: Option<u16>,
    /// Time that a consumer works on each message, one after another, before it acknowledges
    #[arg(short = 'L', long, requires = "qos", value_name = "MICROSECONDS")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub consumer_latency: Option<u32>,
    /// Arguments of basic.consume (-ca)
    #[arg(long, value_parser = parse_table, value_name = "KEY=VALUE,...")]
    pub consumer_args: Option<FieldTable>,

    /// Exchange to publish to; "" is the default exchange [default: the name of its type]
    #[arg(short, long, value_name = "NAME")]
    pub exchange: Option<String>,
    /// Type of the exchange
    #[arg(short = 't', long = "type", default_value = "direct", value_name = "TYPE")]
    pub exchange_type: ExchangeType,
    /// Bind every queue with this key, and publish with it [default: each queue's name]
    #[arg(short = 'k', long, value_name = "KEY")]
    pub routing_key: Option<String>,
    /// Spread this many topic patterns over the queues, and publish to each in turn
    #[arg(long, requires = "named", conflicts_with = "routing_key", value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub bindings: Option<u32>,
    /// One queue for all consumers [default: a server-named queue for each]
    #[arg(short = 'u', long, value_name = "NAME")]
    pub queue: Option<String>,
    /// Many queues, numbered in place of %d or %03d (-qp)
    #[arg(long, requires_all = ["queue_pattern_from", "queue_pattern_to"], value_name = "PATTERN")]
    pub queue_pattern: Option<String>,
    /// Number of the first queue (-qpf)
    #[arg(long, requires = "queue_pattern", conflicts_with = "queue", value_name = "N")]
    pub queue_pattern_from: Option<u32>,
    /// Number of the last queue (-qpt)
    #[arg(long, requires = "queue_pattern", conflicts_with = "queue", value_name = "N")]
    pub queue_pattern_to: Option<u32>,
    /// Arguments of queue.declare (-qa)
    #[arg(long, value_parser = parse_table, value_name = "KEY=VALUE,...")]
    pub queue_args: Option<FieldTable>,
    /// Whether a queue goes with its last consumer (-ad) [default: true for classic queues]
    #[arg(long, action = ArgAction::Set, value_name = "BOOL")]
    pub auto_delete: Option<bool>,
    /// Make the server-named queues exclusive
    #[arg(short = 'E', long, conflicts_with = "named")]
    pub exclusive: bool,
    /// Use quorum queues and persistent messages (-qq)
    #[arg(long, requires = "named")]
    pub quorum_queue: bool,
    /// Use streams and persistent messages (-sq)
    #[arg(long, requires = "named")]
    pub stream_queue: bool,
    /// Declare and bind nothing
    #[arg(short, long, requires = "named")]
    #[arg(conflicts_with_all = ["queue_args", "auto_delete"])]
    pub predeclared: bool,

    /// Stop once the consumers have caught up with the producers' schedule.
    #[arg(skip)]
    pub catch_up: Option<CatchUp>,
    /// Stop once the broker has blocked publishing for this long in all.
    #[arg(skip)]
    pub blocked_seconds_max: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct CatchUp {
    /// Messages that were published before the run, and are still queued.
    pub backlog: u64,
    /// How far behind still counts as having caught up.
    pub lag: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Flag {
    Persistent,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum ExchangeType {
    Direct,
    Fanout,
    Topic,
}

impl ExchangeType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
        }
    }
}

impl Options {
    /// Parses flags that are separated by spaces.
    pub fn from_flags(flags: &str) -> Result<Self> {
        let words = ["run"].into_iter().chain(flags.split_whitespace()).map(String::from);
        Ok(Self::try_parse_from(expand_perftest_flags(words)?)?)
    }

    /// Refuses the combinations in which a flag would have no effect, or the run could not move.
    pub fn validate(&self) -> Result<()> {
        ensure!(self.producers > 0 || self.consumers > 0, "-x and -y cannot both be 0");
        let for_producers = self.pmessages.or(self.confirm).is_some()
            || self.rate.is_some()
            || self.headers.is_some()
            || self.write_each_frame;
        ensure!(
            self.producers > 0 || !for_producers,
            "-C, -c, -r, --headers and --write-each-frame need a producer"
        );
        let for_consumers = self.cmessages.or(self.multi_ack_every).is_some()
            || self.autoack
            || self.qos.is_some()
            || self.consumer_args.is_some();
        ensure!(self.consumers > 0 || !for_consumers, "-D, -A, -a, -q and -ca need a consumer");
        ensure!(self.consumer_latency.is_none() || self.qos > Some(0), "-L needs a prefetch");
        if let (Some(every), Some(prefetch @ 1..)) = (self.multi_ack_every, self.prefetch()) {
            ensure!(
                every <= prefetch.into(),
                "-A {every} is never reached with prefetch {prefetch}"
            );
        }
        ensure!(
            self.queue_type().is_none() || self.queue_type_argument().is_none(),
            "the queue type is given twice"
        );
        Ok(())
    }

    pub fn persistent(&self) -> bool {
        self.flag == Some(Flag::Persistent) || self.queue_type().is_some()
    }

    pub fn streams(&self) -> bool {
        self.stream_queue || self.queue_type_argument().is_some_and(|kind| kind == b"stream")
    }

    pub fn prefetch(&self) -> Option<u16> {
        self.qos.or(self.streams().then_some(STREAM_PREFETCH))
    }

    pub fn queue_settings(&self) -> QueueSettings {
        let mut arguments = self.queue_args.clone().unwrap_or_default();
        if let Some(kind) = self.queue_type() {
            arguments.insert("x-queue-type".into(), AMQPValue::LongString(kind.into()));
        }
        QueueSettings {
            durable: self.persistent(),
            exclusive: self.exclusive,
            auto_delete: self.auto_delete.unwrap_or(self.queue_type().is_none()),
            arguments,
        }
    }

    fn queue_type(&self) -> Option<&'static str> {
        self.quorum_queue.then_some("quorum").or(self.stream_queue.then_some("stream"))
    }

    fn queue_type_argument(&self) -> Option<&[u8]> {
        Some(self.queue_args.as_ref()?.inner().get("x-queue-type")?.as_long_string()?.as_bytes())
    }
}

/// Rewrites PerfTest's flags of several letters in long form, and refuses those that we lack.
/// Left alone, `-udsc` would pass for `-u dsc`.
pub fn expand_perftest_flags(words: impl Iterator<Item = String>) -> Result<Vec<String>> {
    let expand = |word: String| {
        let long = match word.strip_prefix('-') {
            Some("ad") => "--auto-delete",
            Some("ca") => "--consumer-args",
            Some("qa") => "--queue-args",
            Some("qp") => "--queue-pattern",
            Some("qpf") => "--queue-pattern-from",
            Some("qpt") => "--queue-pattern-to",
            Some("qq") => "--quorum-queue",
            Some("sq") => "--stream-queue",
            Some(name) if name.len() > 1 && name.bytes().all(|b| b.is_ascii_alphabetic()) => {
                bail!("the flag {word} is not supported; see --help")
            }
            _ => return Ok(word),
        };
        Ok(long.to_owned())
    };
    words.map(expand).collect()
}

pub fn parse_table(text: &str) -> Result<FieldTable> {
    let mut table = FieldTable::default();
    for pair in text.split_terminator(',') {
        let (key, value) =
            pair.split_once('=').with_context(|| format!("`{pair}` has no value"))?;
        let value = match (value.parse(), value.parse()) {
            (Ok(number), _) => AMQPValue::LongLongInt(number),
            (_, Ok(boolean)) => AMQPValue::Boolean(boolean),
            _ => AMQPValue::LongString(value.into()),
        };
        table.insert(short_string(key)?, value);
    }
    Ok(table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quorum_queues_are_durable_and_stay() {
        let options = Options::from_flags("-qq -u orders -qa x-max-length=5,x-flag=true").unwrap();
        let settings = options.queue_settings();

        assert!(options.persistent() && settings.durable && !settings.auto_delete);
        let expected = parse_table("x-queue-type=quorum,x-max-length=5,x-flag=true").unwrap();
        assert_eq!(settings.arguments, expected);
        assert_eq!(expected.inner()["x-max-length"], AMQPValue::LongLongInt(5));
        assert_eq!(expected.inner()["x-flag"], AMQPValue::Boolean(true));
    }

    #[test]
    fn a_flag_that_cannot_work_is_refused() {
        for flags in [
            "-udsc",
            "-f mandatory",
            "-a -A 10",
            "-q 10 -A 11",
            "-x 0 -r 5",
            "-y 0 -q 5",
            "-L 100",
            "-L 100 -q 0",
            "-x 0 -y 0",
            "-qq",
            "-qq -sq -u q",
            "-qq -u q -qa x-queue-type=stream",
            "-qp q-%d",
            "-u q -qpf 1",
            "-u q -E",
            "-C 5 --warmup 1",
        ] {
            assert!(Options::from_flags(flags).and_then(|o| o.validate()).is_err(), "{flags}");
        }
    }
}
