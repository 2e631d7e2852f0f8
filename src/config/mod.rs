//! The broker's settings, and how each is read from text.

mod sources;

use std::collections::BTreeMap;
use std::fmt;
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
    /// The CPUs that shards are pinned to, in turn. Empty leaves them to the kernel.
    pub cpus: Vec<usize>,
    /// How long a shard looks for more work before it sleeps.
    pub busy_poll: Duration,
    pub amqp: Addresses,
    pub http: Addresses,
    pub heartbeat: Duration,
    pub log_file_size: usize,
    pub limits: Limits,
    pub access: Access,
    pub tls: TlsSettings,
    pub cluster: ClusterSettings,
    pub log_level: tracing::Level,
    pub logs_json: bool,
    /// By name, each as the JSON of a shovel's parameter. `links` reads and checks them.
    pub shovels: BTreeMap<String, Secret>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Addresses {
    pub plain: Option<SocketAddr>,
    pub tls: Option<SocketAddr>,
}

/// Where a new broker's users come from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub admin_user: Option<String>,
    pub admin_password: Option<Secret>,
    pub definitions_file: Option<PathBuf>,
}

/// The broker is in a cluster if it has a port for one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterSettings {
    pub node: Option<String>,
    pub listen: Option<SocketAddr>,
    /// Where the others reach this node, if not at `listen`.
    pub advertise: Option<String>,
    pub peers: Vec<String>,
    pub secret: Option<Secret>,
    pub secret_file: Option<PathBuf>,
}

#[derive(Clone, PartialEq)]
pub struct Secret(String);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TlsSettings {
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub client_ca: Option<PathBuf>,
    pub client_certificate_is_optional: bool,
    pub login_from: LoginFrom,
}

/// The part of a client's certificate that names its user.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum LoginFrom {
    #[default]
    DistinguishedName,
    CommonName,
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
pub const MESSAGE_SIZE_MAX: usize = 512 * MIB;
pub const TIMEOUT_MIN: Duration = Duration::from_millis(10);

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const SECOND: Duration = Duration::from_secs(1);
const TIMEOUTS: RangeInclusive<Duration> = TIMEOUT_MIN..=Duration::from_hours(87_600);

impl Default for Config {
    fn default() -> Self {
        Self {
            data_dir: "leveret-data".into(),
            shards: None,
            cpus: Vec::new(),
            busy_poll: Duration::ZERO,
            amqp: Addresses { plain: Some((Ipv4Addr::LOCALHOST, 5672).into()), tls: None },
            http: Addresses { plain: Some((Ipv4Addr::LOCALHOST, 15672).into()), tls: None },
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
            access: Access::default(),
            tls: TlsSettings::default(),
            cluster: ClusterSettings::default(),
            log_level: tracing::Level::INFO,
            logs_json: false,
            shovels: BTreeMap::new(),
        }
    }
}

impl Config {
    /// Refuses a setting that would have no effect without another.
    pub fn check(&self) -> Result<(), ConfigError> {
        let Self { amqp, http, access, tls, cluster, .. } = self;
        let secrets =
            usize::from(cluster.secret.is_some()) + usize::from(cluster.secret_file.is_some());
        let names_peers = !cluster.peers.is_empty() || cluster.advertise.is_some();
        let has_tls_port = amqp.tls.or(http.tls).is_some();
        let checks_clients =
            tls.client_certificate_is_optional || tls.login_from != LoginFrom::default();
        let needs = [
            (!self.busy_poll.is_zero() && self.cpus.is_empty(), "busy_poll", "cpus"),
            (has_tls_port && tls.certificate.is_none(), "a TLS port", "tls.certificate"),
            (tls.certificate.is_some() && tls.key.is_none(), "tls.certificate", "tls.key"),
            (tls.key.is_some() && !has_tls_port, "tls.key", "amqp.tls_listen or http.tls_listen"),
            (tls.client_ca.is_some() && amqp.tls.is_none(), "tls.client_ca", "amqp.tls_listen"),
            (checks_clients && tls.client_ca.is_none(), "a client certificate", "tls.client_ca"),
            (names_peers && cluster.listen.is_none(), "a cluster", "--cluster-listen"),
            (
                cluster.listen.is_some() && secrets != 1,
                "a cluster port",
                "either LEVERET_CLUSTER_SECRET or cluster.secret_file",
            ),
            (amqp.plain.or(amqp.tls).is_none(), "amqp.listen = none", "amqp.tls_listen"),
            (
                access.admin_user.is_some() && access.admin_password.is_none(),
                "access.admin_user",
                "access.admin_password",
            ),
        ];
        let unmet = needs.into_iter().find(|(is_unmet, ..)| *is_unmet);
        unmet.map_or(Ok(()), |(_, what, needs)| Err(ConfigError::Incomplete { what, needs }))
    }
}

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// Reads a setting's text into the configuration, or says what was expected instead.
type Setter = fn(&mut Config, &str) -> Result<(), String>;

const SETTINGS: &[(&str, Setter)] = &[
    ("data_dir", |c, v| path(v).map(|v| c.data_dir = v)),
    ("shards", |c, v| count(v, 1..=1024).map(|v| c.shards = Some(v))),
    ("cpus", |c, v| cpus(v).map(|v| c.cpus = v)),
    ("busy_poll", |c, v| span(v, Duration::ZERO..=*TIMEOUTS.end()).map(|v| c.busy_poll = v)),
    ("amqp.listen", |c, v| address(v).map(|v| c.amqp.plain = v)),
    ("amqp.tls_listen", |c, v| address(v).map(|v| c.amqp.tls = v)),
    ("amqp.heartbeat", |c, v| heartbeat(v).map(|v| c.heartbeat = v)),
    ("http.listen", |c, v| address(v).map(|v| c.http.plain = v)),
    ("http.tls_listen", |c, v| address(v).map(|v| c.http.tls = v)),
    ("tls.certificate", |c, v| path(v).map(|v| c.tls.certificate = Some(v))),
    ("tls.key", |c, v| path(v).map(|v| c.tls.key = Some(v))),
    ("tls.client_ca", |c, v| path(v).map(|v| c.tls.client_ca = Some(v))),
    ("tls.client_certificate", |c, v| {
        choice(v, [("required", false), ("optional", true)])
            .map(|v| c.tls.client_certificate_is_optional = v)
    }),
    ("tls.login_from", |c, v| {
        let parts = [
            ("distinguished_name", LoginFrom::DistinguishedName),
            ("common_name", LoginFrom::CommonName),
        ];
        choice(v, parts).map(|v| c.tls.login_from = v)
    }),
    ("access.admin_user", |c, v| text(v).map(|v| c.access.admin_user = Some(v))),
    ("access.admin_password", |c, v| text(v).map(|v| c.access.admin_password = Some(Secret(v)))),
    ("cluster.node", |c, v| node_name(v).map(|v| c.cluster.node = Some(v))),
    ("cluster.listen", |c, v| address(v).map(|v| c.cluster.listen = v)),
    ("cluster.advertise", |c, v| peer(v).map(|v| c.cluster.advertise = Some(v))),
    ("cluster.peers", |c, v| {
        v.split(',')
            .map(|it| peer(it.trim()))
            .collect::<Result<_, _>>()
            .map(|v| c.cluster.peers = v)
    }),
    ("cluster.secret", |c, v| text(v).map(|v| c.cluster.secret = Some(Secret(v)))),
    ("cluster.secret_file", |c, v| path(v).map(|v| c.cluster.secret_file = Some(v))),
    ("definitions.file", |c, v| path(v).map(|v| c.access.definitions_file = Some(v))),
    ("log.level", |c, v| {
        use tracing::Level;
        let levels = [
            ("error", Level::ERROR),
            ("warn", Level::WARN),
            ("info", Level::INFO),
            ("debug", Level::DEBUG),
        ];
        choice(v, levels).map(|v| c.log_level = v)
    }),
    ("log.format", |c, v| choice(v, [("text", false), ("json", true)]).map(|v| c.logs_json = v)),
    ("store.log_file_size", |c, v| size(v, 64 * KIB..=1024 * MIB).map(|v| c.log_file_size = v)),
    ("limits.message_size", |c, v| {
        size(v, 1..=MESSAGE_SIZE_MAX).map(|v| c.limits.message_size = v)
    }),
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

fn text(text: &str) -> Result<String, String> {
    if text.is_empty() { Err("some text".into()) } else { Ok(text.into()) }
}

fn choice<T: Copy, const N: usize>(text: &str, of: [(&str, T); N]) -> Result<T, String> {
    let chosen = of.iter().find(|(name, _)| *name == text).map(|(_, value)| *value);
    chosen.ok_or_else(|| of.map(|(name, _)| name).join(" or "))
}

fn address(text: &str) -> Result<Option<SocketAddr>, String> {
    let address = (text != "none").then(|| text.parse()).transpose();
    address.map_err(|_| "an IP address and a port, such as 0.0.0.0:5672, or none".into())
}

/// Its host is looked up each time that it is dialled.
pub fn peer(text: &str) -> Result<String, String> {
    let parts =
        text.rsplit_once(':').filter(|(host, _)| !host.is_empty() && !host.contains([' ', '/']));
    let port = parts.and_then(|(_, port)| port.parse::<u16>().ok()).filter(|port| *port > 0);
    port.map(|_| text.into()).ok_or_else(|| "a host and a port, such as node-1:25672".into())
}

fn node_name(text: &str) -> Result<String, String> {
    let is_plain = text.chars().all(|it| it.is_ascii_alphanumeric() || "-_.@".contains(it));
    let name = Some(text.into()).filter(|_| is_plain && (1..=128).contains(&text.len()));
    name.ok_or_else(|| "up to 128 letters, digits and any of - _ . @".into())
}

fn count(text: &str, range: RangeInclusive<usize>) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| range.contains(count));
    count.ok_or_else(|| format!("a whole number from {} to {}", range.start(), range.end()))
}

/// A list as `taskset` takes it.
fn cpus(text: &str) -> Result<Vec<usize>, String> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let [first, last] = [first, last].map(|cpu| count(cpu.trim(), 0..=1023).ok());
        Some(first?..=last?).filter(|range| !range.is_empty())
    };
    let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
    Ok(ranges.ok_or("a list of CPUs, such as \"2-5,8\"")?.into_iter().flatten().collect())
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
