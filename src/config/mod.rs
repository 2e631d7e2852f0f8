//! The broker's settings, and how each is read from text.

mod sources;

use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;

pub use sources::ConfigError;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub data_dir: PathBuf,
    /// One for each CPU that the process may use, unless set.
    pub shards: Option<usize>,
    pub amqp_listen: SocketAddr,
    pub http_listen: SocketAddr,
    pub heartbeat: Duration,
    pub log_file_size: usize,
    pub limits: Limits,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub message_size: usize,
    pub frame_size: usize,
    pub table_depth: usize,
    pub channels: usize,
    pub consumers: usize,
    /// What the descriptor limit allows, unless set.
    pub connections: Option<usize>,
    pub transaction_size: usize,
    pub handshake_time: Duration,
    pub unacked_time: Duration,
    /// A share of the machine's or the cgroup's memory, unless set.
    pub memory: Option<usize>,
    pub disk_free: usize,
}

/// The smallest `frame_max` that AMQP allows.
pub const FRAME_SIZE_MIN: usize = 4 * KIB;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const SECOND: Duration = Duration::from_secs(1);
const TIMEOUTS: RangeInclusive<Duration> = Duration::from_millis(10)..=Duration::from_hours(87_600);

impl Default for Config {
    fn default() -> Self {
        Self {
            data_dir: "leveret-data".into(),
            shards: None,
            amqp_listen: (Ipv4Addr::LOCALHOST, 5672).into(),
            http_listen: (Ipv4Addr::LOCALHOST, 15672).into(),
            heartbeat: 60 * SECOND,
            log_file_size: 8 * MIB,
            limits: Limits {
                message_size: 16 * MIB,
                frame_size: 128 * KIB,
                table_depth: 32,
                channels: 2047,
                consumers: 65_536,
                connections: None,
                transaction_size: 256 * MIB,
                handshake_time: 10 * SECOND,
                unacked_time: 30 * 60 * SECOND,
                memory: None,
                disk_free: 256 * MIB,
            },
        }
    }
}

/// Reads a setting's text into the configuration, or says what was expected instead.
type Setter = fn(&mut Config, &str) -> Result<(), String>;

const SETTINGS: [(&str, Setter); 17] = [
    ("data_dir", |c, v| path(v).map(|v| c.data_dir = v)),
    ("shards", |c, v| count(v, 1..=1024).map(|v| c.shards = Some(v))),
    ("amqp.listen", |c, v| address(v).map(|v| c.amqp_listen = v)),
    ("amqp.heartbeat", |c, v| heartbeat(v).map(|v| c.heartbeat = v)),
    ("http.listen", |c, v| address(v).map(|v| c.http_listen = v)),
    ("store.log_file_size", |c, v| size(v, 64 * KIB..=1024 * MIB).map(|v| c.log_file_size = v)),
    ("limits.message_size", |c, v| size(v, 1..=512 * MIB).map(|v| c.limits.message_size = v)),
    ("limits.frame_size", |c, v| size(v, FRAME_SIZE_MIN..=MIB).map(|v| c.limits.frame_size = v)),
    ("limits.table_depth", |c, v| count(v, 4..=60).map(|v| c.limits.table_depth = v)),
    ("limits.channels", |c, v| count(v, 1..=65_535).map(|v| c.limits.channels = v)),
    ("limits.consumers", |c, v| count(v, 1..=1 << 24).map(|v| c.limits.consumers = v)),
    ("limits.connections", |c, v| count(v, 1..=1 << 24).map(|v| c.limits.connections = Some(v))),
    ("limits.transaction_size", |c, v| {
        size(v, 1..=1024 * MIB).map(|v| c.limits.transaction_size = v)
    }),
    ("limits.handshake_time", |c, v| span(v, TIMEOUTS).map(|v| c.limits.handshake_time = v)),
    ("limits.unacked_time", |c, v| span(v, TIMEOUTS).map(|v| c.limits.unacked_time = v)),
    ("limits.memory", |c, v| size(v, 1..=1 << 62).map(|v| c.limits.memory = Some(v))),
    ("limits.disk_free", |c, v| size(v, 0..=1 << 62).map(|v| c.limits.disk_free = v)),
];

fn path(text: &str) -> Result<PathBuf, String> {
    if text.is_empty() { Err("a path".into()) } else { Ok(text.into()) }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    text.parse().map_err(|_| "an IP address and a port, such as 0.0.0.0:5672".into())
}

fn count(text: &str, range: RangeInclusive<usize>) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| range.contains(count));
    count.ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
}

fn size(text: &str, range: RangeInclusive<usize>) -> Result<usize, String> {
    let size = text.parse().ok().map(|ByteSize(bytes)| bytes as usize);
    size.filter(|size| range.contains(size)).ok_or_else(|| {
        let (min, max) = (ByteSize(*range.start() as u64), ByteSize(*range.end() as u64));
        format!("a size from {min} to {max}, such as \"512KiB\"")
    })
}

fn span(text: &str, range: RangeInclusive<Duration>) -> Result<Duration, String> {
    humantime::parse_duration(text).ok().filter(|span| range.contains(span)).ok_or_else(|| {
        let [min, max] = [range.start(), range.end()].map(|end| humantime::format_duration(*end));
        format!("a time with its unit, such as \"30s\", from {min} to {max}")
    })
}

/// AMQP carries the heartbeat as 16 bits of whole seconds.
fn heartbeat(text: &str) -> Result<Duration, String> {
    let span = span(text, Duration::ZERO..=65_535 * SECOND)?;
    if span.subsec_nanos() == 0 { Ok(span) } else { Err("whole seconds".into()) }
}
