//! Every way in which the broker says no. The texts follow RabbitMQ's, which programs match on.

use std::fmt;

use super::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Exchange,
    Queue,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("broker forced connection closure with reason 'shutdown'")]
    Shutdown,
    #[error("Login was refused using authentication mechanism {0}")]
    LoginRefused(String),
    #[error("vhost {0} not found")]
    UnknownVhost(String),
    #[error("{what} limit ({limit}) is reached")]
    LimitReached { what: &'static str, limit: usize },
    #[error("negotiated {what} = {value} is outside the allowed range, {min} to {max}")]
    BadTuning { what: &'static str, value: u32, min: u32, max: u32 },

    #[error("{0}")]
    MalformedFrame(&'static str),
    #[error("frame of {size} bytes is larger than the negotiated maximum, {max}")]
    FrameTooLarge { size: usize, max: usize },
    #[error("field tables are nested deeper than the limit of {0}")]
    TableTooDeep(usize),
    #[error("{0}")]
    UnexpectedFrame(&'static str),
    #[error("{0}")]
    WrongChannel(&'static str),
    #[error("{0}")]
    InvalidCommand(&'static str),
    #[error("{0}")]
    NotImplemented(&'static str),
    #[error("attempt to reuse consumer tag '{0}'")]
    DuplicateTag(Name),

    #[error("no {0} '{1}' in vhost '/'")]
    NotFound(Kind, Name),
    #[error("no previously declared queue")]
    NoQueueDeclared,
    #[error("cannot obtain exclusive access to locked queue '{0}' in vhost '/'")]
    Locked(Name),
    #[error("{0} name '{1}' contains reserved prefix 'amq.*'")]
    ReservedName(Kind, Name),
    #[error("operation not permitted on the default exchange")]
    DefaultExchange,
    #[error("cannot publish to internal exchange '{0}' in vhost '/'")]
    InternalExchange(Name),
    #[error("queue '{0}' in vhost '/' in exclusive use")]
    ExclusiveUse(Name),

    #[error(
        "inequivalent arg '{what}' for {kind} '{name}' in vhost '/': \
         received {received} but current is {current}"
    )]
    Inequivalent { kind: Kind, name: Name, what: String, received: String, current: String },
    #[error("invalid arg '{argument}' for {kind} '{name}' in vhost '/': {reason}")]
    InvalidArgument { kind: Kind, name: Name, argument: &'static str, reason: String },
    #[error("unknown exchange type '{0}'")]
    UnknownExchangeType(Name),
    #[error("{0} '{1}' in vhost '/' in use")]
    InUse(Kind, Name),
    #[error("queue '{0}' in vhost '/' not empty")]
    NotEmpty(Name),
    #[error("queue '{0}' in vhost '/' is full, so nothing was committed")]
    QueueFull(Name),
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
    Precondition(&'static str),
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Exchange => "exchange",
            Self::Queue => "queue",
        })
    }
}
