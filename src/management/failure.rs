//! How a request is refused.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::base::Refusal;

#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Failure {
    pub status: StatusCode,
    pub error: &'static str,
    pub reason: String,
}

pub type Fallible<T> = Result<T, Failure>;
pub type Reply = Fallible<Response>;

impl Failure {
    pub fn new(status: StatusCode, error: &'static str, reason: impl ToString) -> Self {
        Self { status, error, reason: reason.to_string() }
    }

    pub fn bad(reason: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "bad_request", reason)
    }

    /// For a path that names nothing.
    pub fn missing() -> Self {
        Self::new(StatusCode::NOT_FOUND, "Object Not Found", "Not Found")
    }

    /// RabbitMQ says 401 for a lack of rights too.
    pub fn unauthorised(reason: impl ToString) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "not_authorised", reason)
    }

    /// Says where in a larger input the fault lies.
    pub fn at(self, place: &str) -> Self {
        Self::bad(format!("{place}: {}", self.reason))
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NotFound(_) => Self::new(StatusCode::NOT_FOUND, "not_found", refusal),
            Refusal::UnknownVhost(_) => {
                Self::new(StatusCode::NOT_FOUND, "not_found", "vhost_not_found")
            }
            Refusal::UnknownUser(_) => {
                Self::new(StatusCode::NOT_FOUND, "not_found", "user_not_found")
            }
            Refusal::Protected(_) => {
                Self::new(StatusCode::PRECONDITION_FAILED, "precondition_failed", refusal)
            }
            Refusal::Unavailable(_) | Refusal::NoQuorum | Refusal::InDoubt(_) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "service_unavailable", refusal)
            }
            Refusal::Forbidden { .. }
            | Refusal::TopicForbidden { .. }
            | Refusal::ReservedName(..)
            | Refusal::DefaultExchange => Self::unauthorised(refusal),
            _ => Self::bad(refusal),
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.status, Json(json!({"error": self.error, "reason": self.reason}))).into_response()
    }
}

/// For looking up what a path names.
pub trait OrMissing<T> {
    fn or_missing(self) -> Fallible<T>;
}

impl<T> OrMissing<T> for Option<T> {
    fn or_missing(self) -> Fallible<T> {
        self.ok_or_else(Failure::missing)
    }
}

impl<T> OrMissing<T> for Result<T, Refusal> {
    fn or_missing(self) -> Fallible<T> {
        self.ok().or_missing()
    }
}
