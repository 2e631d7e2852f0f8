//! Every way in which the broker says no. The texts follow RabbitMQ's, which programs match on.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Mutex;

use serde::{Deserialize, Deserializer, Serialize};

use super::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    Exchange,
    Queue,
}

/// The exchange or the queue that a refusal is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub kind: Kind,
    pub vhost: Name,
    pub name: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Right {
    Configure,
    Write,
    Read,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Refusal {
    #[error("broker forced connection closure with reason 'shutdown'")]
    Shutdown,
    #[error("{0}")]
    Forced(String),
    #[error("Login was refused using authentication mechanism {0}")]
    LoginRefused(Name),
    #[error("vhost {0} not found")]
    UnknownVhost(Name),
    #[error("access to vhost '{vhost}' refused for user '{user}'{reason}")]
    VhostRefused { vhost: Name, user: Name, reason: String },
    #[error("{what} limit ({limit}) is reached")]
    LimitReached {
        #[serde(deserialize_with = "intern")]
        what: Text,
        limit: usize,
    },
    #[error("negotiated {what} = {value} is outside the allowed range, {min} to {max}")]
    BadTuning {
        #[serde(deserialize_with = "intern")]
        what: Text,
        value: u32,
        min: u32,
        max: u32,
    },

    #[error("{0}")]
    MalformedFrame(#[serde(deserialize_with = "intern")] Text),
    #[error("frame of {size} bytes is larger than the negotiated maximum, {max}")]
    FrameTooLarge { size: usize, max: usize },
    #[error("field tables are nested deeper than the limit of {0}")]
    TableTooDeep(usize),
    #[error("{0}")]
    UnexpectedFrame(#[serde(deserialize_with = "intern")] Text),
    #[error("{0}")]
    WrongChannel(#[serde(deserialize_with = "intern")] Text),
    #[error("{0}")]
    InvalidCommand(#[serde(deserialize_with = "intern")] Text),
    #[error("{0}")]
    NotImplemented(#[serde(deserialize_with = "intern")] Text),
    #[error("attempt to reuse consumer tag '{0}'")]
    DuplicateTag(Name),

    #[error("no {0}")]
    NotFound(Subject),
    #[error("{right} access to {to} refused for user '{user}'")]
    Forbidden { right: Right, to: Subject, user: Name },
    #[error("{right} access to topic '{key}' in {to} refused for user '{user}'")]
    TopicForbidden { right: Right, key: String, to: Subject, user: Name },
    #[error("no previously declared queue")]
    NoQueueDeclared,
    #[error("cannot obtain exclusive access to locked {0}")]
    Locked(Subject),
    #[error("{0} name '{1}' contains reserved prefix 'amq.*'")]
    ReservedName(Kind, Name),
    #[error("operation not permitted on the default exchange")]
    DefaultExchange,
    #[error("cannot publish to internal {0}")]
    InternalExchange(Subject),
    #[error("{0} in exclusive use")]
    ExclusiveUse(Subject),

    #[error("inequivalent arg '{what}' for {of}: received {received} but current is {current}")]
    Inequivalent {
        of: Subject,
        #[serde(deserialize_with = "intern")]
        what: Text,
        received: String,
        current: String,
    },
    #[error("invalid arg '{argument}' for {of}: {reason}")]
    InvalidArgument {
        of: Subject,
        #[serde(deserialize_with = "intern")]
        argument: Text,
        reason: String,
    },
    #[error("unknown exchange type '{0}'")]
    UnknownExchangeType(Name),
    #[error("{0} in use")]
    InUse(Subject),
    #[error("{0} not empty")]
    NotEmpty(Subject),
    #[error("{0} is full, so nothing was committed")]
    QueueFull(Subject),
    #[error("unknown delivery tag {0}")]
    UnknownTag(u64),
    #[error("message size {size} is larger than configured max size {max}")]
    MessageTooLarge { size: u64, max: usize },
    #[error("transaction is larger than the configured limit of {0} bytes")]
    TransactionTooLarge(usize),
    #[error("user_id property set to '{claimed}' but authenticated user was '{user}'")]
    WrongUser { claimed: Name, user: Name },
    #[error("invalid expiration '{0}': not a number of milliseconds from 0 to ten years")]
    InvalidExpiration(Name),
    #[error("{0}")]
    Precondition(#[serde(deserialize_with = "intern")] Text),
    #[error("cannot declare queue '{queue}': queue limit in vhost '{vhost}' ({limit}) is reached")]
    TooManyQueues { queue: Name, vhost: Name, limit: usize },

    #[error("{0} is unavailable: its node is down, or most of its replicas are")]
    Unavailable(Subject),
    #[error("most of the cluster's nodes are out of reach, so this change may not have been made")]
    NoQuorum,
    #[error("{0} went out of reach during the commit, which took effect whole or not at all")]
    InDoubt(Subject),

    // Only operators meet these.
    #[error("user {0} not found")]
    UnknownUser(Name),
    #[error("vhost {0} is protected from deletion")]
    Protected(Name),
    #[error("{0}")]
    Invalid(String),
    /// With the index of the command that was refused.
    #[error("{1}")]
    InBatch(usize, Box<Refusal>),
}

/// Words that are part of the program.
type Text = &'static str;

/// Keeps another node's words for good. It runs the same program, so they are few.
fn intern<'de, D: Deserializer<'de>>(from: D) -> Result<Text, D::Error> {
    static KNOWN: Mutex<BTreeSet<Text>> = Mutex::new(BTreeSet::new());
    let (text, mut known) = (String::deserialize(from)?, KNOWN.lock().expect("a panic aborts"));
    if !known.contains(&*text) && known.len() < 1024 {
        known.insert(text.clone().leak());
    }
    Ok(known.get(&*text).unwrap_or(&"refused by another node"))
}

impl Subject {
    pub fn new(kind: Kind, vhost: &Name, name: impl Into<Name>) -> Self {
        Self { kind, vhost: vhost.clone(), name: name.into() }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}' in vhost '{}'", self.kind, self.name, self.vhost)
    }
}

impl fmt::Display for Right {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Configure => "configure",
            Self::Write => "write",
            Self::Read => "read",
        })
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exchange => "exchange",
            Self::Queue => "queue",
        })
    }
}
