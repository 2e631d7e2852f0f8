//! What an operator can see of connections, channels and consumers.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use crate::base::{ChannelId, ConnectionId, Name, Time, Traffic};
use crate::mail::ConsumerId;
use crate::message::TableBuf;
use crate::topology::QueueSpec;

/// The two ends of a socket.
#[derive(Clone, Copy, Debug)]
pub struct Ends {
    pub peer: SocketAddr,
    pub local: SocketAddr,
}

/// What a TLS handshake settled.
#[derive(Clone, Debug, Default)]
pub struct Security {
    pub protocol: &'static str,
    pub cipher: &'static str,
    pub certificate: Option<Certificate>,
}

/// A client's certificate, which has been verified.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub subject: String,
    pub issuer: String,
    /// Whom it logs in as, with the mechanism EXTERNAL.
    pub user: Option<Name>,
}

/// What stays the same for as long as a connection is open.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub ends: Ends,
    /// There if it has no socket, and its client is a link of this broker.
    pub pipe: Option<ConnectionId>,
    /// The one queue that gets all that such a link publishes, whatever exchange and key it names.
    pub funnel: Option<Name>,
    pub connected_at: Time,
    pub is_amqp10: bool,
    pub security: Option<Box<Security>>,
    pub mechanism: Name,
    pub client_properties: TableBuf,
    pub user: Name,
    pub vhost: Name,
    pub frame_max: u32,
    pub channel_max: u16,
    pub heartbeat: Duration,
}

#[derive(Debug)]
pub struct ConnectionReport {
    pub id: ConnectionId,
    pub profile: Arc<Profile>,
    pub is_blocked: bool,
    /// Received and sent.
    pub octets: [u64; 2],
    pub channels: Vec<ChannelReport>,
}

#[derive(Debug)]
pub struct ChannelReport {
    pub id: ChannelId,
    pub prefetch: u16,
    pub unacked: usize,
    /// Present in confirm mode.
    pub unconfirmed: Option<usize>,
    /// Present in a transaction: its publishes and its acks.
    pub uncommitted: Option<[usize; 2]>,
    pub traffic: Traffic,
    pub consumers: Vec<ConsumerReport>,
}

#[derive(Clone, Debug)]
pub struct ConsumerReport {
    pub id: ConsumerId,
    pub tag: Name,
    pub queue: Arc<QueueSpec>,
    pub no_ack: bool,
    pub exclusive: bool,
    pub prefetch: u16,
    /// How long it may keep a delivery unacked.
    pub timeout: Duration,
    pub arguments: TableBuf,
}

/// How many have been opened and closed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Churn {
    pub opened: u64,
    pub closed: u64,
}

/// Each connection keeps what its client said of itself, for operators to see.
const CLIENT_PROPERTIES_MAX: usize = 16 << 10;

impl Profile {
    pub fn describe_client(&mut self, properties: TableBuf) {
        if properties.0.len() <= CLIENT_PROPERTIES_MAX {
            self.client_properties = properties;
        }
    }
}

impl Churn {
    pub fn open(self) -> u64 {
        self.opened - self.closed
    }
}

impl Default for Ends {
    fn default() -> Self {
        let address = (Ipv4Addr::LOCALHOST, 0).into();
        Self { peer: address, local: address }
    }
}
