//! Errors, as AMQP 1.0 names them.

use fe2o3_amqp_types::definitions::{Error, ErrorCondition};

use crate::base::Refusal;

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub condition: &'static str,
    pub text: String,
}

pub const DECODE_ERROR: &str = "amqp:decode-error";
pub const FRAMING_ERROR: &str = "amqp:connection:framing-error";
pub const INVALID_FIELD: &str = "amqp:invalid-field";
pub const NOT_FOUND: &str = "amqp:not-found";
pub const NOT_IMPLEMENTED: &str = "amqp:not-implemented";
pub const PRECONDITION_FAILED: &str = "amqp:precondition-failed";
pub const RESOURCE_LIMIT: &str = "amqp:resource-limit-exceeded";
pub const TOO_LARGE: &str = "amqp:link:message-size-exceeded";
pub const UNAUTHORIZED: &str = "amqp:unauthorized-access";

/// A text may quote the client, and must still fit in the smallest frame.
const TEXT_MAX: usize = 350;

impl Fault {
    pub fn new(condition: &'static str, text: impl ToString) -> Self {
        let mut text = text.to_string();
        text.truncate(text.floor_char_boundary(TEXT_MAX));
        Self { condition, text }
    }

    /// Whether there is no trusting what else the client sends.
    pub fn ends_connection(&self) -> bool {
        [DECODE_ERROR, FRAMING_ERROR].contains(&self.condition)
    }

    pub fn error(&self) -> Error {
        Error::new(ErrorCondition::Custom(self.condition.into()), self.text.clone(), None)
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        let condition = match refusal {
            InBatch(_, inner) => return (*inner).into(),
            Shutdown | Forced(_) => "amqp:connection:forced",
            FrameTooLarge { .. } | UnexpectedFrame(_) | WrongChannel(_) => FRAMING_ERROR,
            MalformedFrame(_) | TableTooDeep(_) => DECODE_ERROR,
            InvalidCommand(_) | DuplicateTag(_) => "amqp:not-allowed",
            NotImplemented(_) => NOT_IMPLEMENTED,
            LoginRefused(_)
            | VhostRefused { .. }
            | ReservedName(..)
            | DefaultExchange
            | InternalExchange(_)
            | WrongUser { .. }
            | Forbidden { .. }
            | TopicForbidden { .. } => UNAUTHORIZED,
            Unavailable(_) | NoQuorum | InDoubt(_) => "amqp:internal-error",
            NotFound(_) | NoQueueDeclared | UnknownUser(_) | UnknownVhost(_) => NOT_FOUND,
            Locked(_) | ExclusiveUse(_) | InUse(_) => "amqp:resource-locked",
            LimitReached { .. } | QueueFull(_) | TransactionTooLarge(_) | TooManyQueues { .. } => {
                RESOURCE_LIMIT
            }
            MessageTooLarge { .. } => TOO_LARGE,
            BadTuning { .. } | InvalidArgument { .. } | InvalidExpiration(_) | Invalid(_) => {
                INVALID_FIELD
            }
            Inequivalent { .. }
            | UnknownExchangeType(_)
            | NotEmpty(_)
            | UnknownTag(_)
            | Protected(_)
            | Precondition(_) => PRECONDITION_FAILED,
        };
        Self::new(condition, refusal)
    }
}
