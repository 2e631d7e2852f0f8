//! Blocking requests to the HTTP API, over one connection.

use std::cell::Cell;
use std::error::Error;
use std::fmt::Display;
use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::runtime::{self, Runtime};
use tokio::time;

use super::target::Target;

pub struct Client {
    target: Target,
    timeout: Duration,
    /// With when it was last used.
    connection: Cell<Option<(Connection, Instant)>>,
    runtime: Runtime,
}

pub struct Request {
    method: Method,
    path: String,
    /// The objects that the path names, the innermost first, for an error.
    objects: Vec<String>,
    reason: Option<String>,
    body: Bytes,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Other(String),
}

type Connection = SendRequest<Full<Bytes>>;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
/// A server closes an idle connection, and nothing here is listening for that.
const IDLE_MAX: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

impl Client {
    pub fn new(target: Target, timeout: Duration) -> io::Result<Self> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { target, timeout, connection: Cell::new(None), runtime })
    }

    /// Nobody logs in on the local socket.
    pub fn user(&self) -> Option<&str> {
        if let Target::Remote(remote) = &self.target { Some(&remote.user) } else { None }
    }

    /// An answer without a body is `null`.
    pub fn send(&self, request: Request) -> Result<Value, Failure> {
        let objects = request.objects.join(", ");
        let (status, body) = self.wait(self.exchange(request))?;
        let answer = if body.is_empty() { Ok(Value::Null) } else { serde_json::from_slice(&body) };
        if status.is_success() {
            return answer
                .map_err(|error| self.failure(format!("its answer is not JSON: {error}")));
        }
        let reason = answer.as_ref().ok().and_then(|answer| answer["reason"].as_str());
        let reason = reason.map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
        Err(match (status, reason) {
            (StatusCode::NOT_FOUND, _) if !objects.is_empty() => {
                Failure::NotFound(format!("not found: {objects}"))
            }
            (StatusCode::UNAUTHORIZED, Some(reason)) => {
                Failure::Other(format!("access refused: {reason}"))
            }
            (StatusCode::NOT_FOUND, _) | (_, None) => self.failure(format!("it answered {status}")),
            (_, Some(reason)) => Failure::Other(reason),
        })
    }

    /// Waits out only what a broker that is yet to start would cause.
    pub fn await_listener(&self) -> Result<(), Failure> {
        use io::ErrorKind::{ConnectionRefused, NotFound};
        self.wait(async {
            loop {
                match self.target.open().await {
                    Err(error) if matches!(error.kind(), ConnectionRefused | NotFound) => {}
                    opened => return Ok(opened.map(drop)?),
                }
                time::sleep(RETRY_INTERVAL).await;
            }
        })
    }

    /// Unlike a sleeping thread, this notices if the broker closes the connection meanwhile.
    pub fn pause(&self, span: Duration) {
        self.runtime.block_on(async { time::sleep(span).await });
    }

    fn wait<T>(&self, work: impl Future<Output = Result<T, Box<dyn Error>>>) -> Result<T, Failure> {
        match self.runtime.block_on(async { time::timeout(self.timeout, work).await }) {
            Ok(outcome) => outcome.map_err(|error| self.failure(error)),
            Err(_) => Err(self.failure(format!("no answer in {:?}", self.timeout))),
        }
    }

    fn failure(&self, cause: impl Display) -> Failure {
        Failure::Other(format!("cannot reach a broker {}: {cause}", self.target))
    }

    async fn exchange(&self, request: Request) -> Result<(StatusCode, Bytes), Box<dyn Error>> {
        let Request { method, path, reason, body, .. } = request;
        let head =
            hyper::Request::builder().method(method).header(CONTENT_TYPE, "application/json");
        let head = reason.into_iter().fold(head, |head, reason| head.header("x-reason", reason));
        let head = match &self.target {
            Target::Local(_) => head.uri(format!("/api{path}")).header(HOST, "localhost"),
            Target::Remote(remote) => head
                .uri(format!("{}/api{path}", remote.prefix))
                .header(HOST, &remote.authority)
                .header(AUTHORIZATION, &remote.authorization),
        };
        let mut connection = self.connect().await?;
        let (head, body) = connection.send_request(head.body(body.into())?).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        self.connection.set(Some((connection, Instant::now())));
        Ok((head.status, body))
    }

    async fn connect(&self) -> Result<Connection, Box<dyn Error>> {
        if let Some((mut connection, used)) = self.connection.take()
            && used.elapsed() < IDLE_MAX
            && connection.ready().await.is_ok()
        {
            return Ok(connection);
        }
        let (connection, driver) =
            http1::handshake(TokioIo::new(self.target.open().await?)).await?;
        tokio::spawn(driver);
        Ok(connection)
    }
}

impl Request {
    pub fn new(method: Method) -> Self {
        Self { method, path: String::new(), objects: Vec::new(), reason: None, body: Bytes::new() }
    }

    pub fn segment(mut self, segment: &str) -> Self {
        self.path.push('/');
        self.path.extend(utf8_percent_encode(segment, ESCAPED));
        self
    }

    /// Adds an object's name to the path.
    pub fn named(mut self, kind: &str, name: &str) -> Result<Self, Failure> {
        // The path would otherwise stand for the object's parent, as an unset shell variable might.
        if name.is_empty() {
            return Err(Failure::Other(format!("an empty name was given for the {kind}")));
        }
        self.objects.insert(0, format!("{kind} {name:?}"));
        Ok(self.segment(name))
    }

    /// The value must need no escaping.
    pub fn query(mut self, key: &str, value: impl Display) -> Self {
        let mark = if self.path.contains('?') { '&' } else { '?' };
        self.path += &format!("{mark}{key}={value}");
        self
    }

    /// What a connection that is closed will be told. A header cannot hold control characters.
    pub fn reason(self, reason: &str) -> Self {
        Self { reason: Some(reason.replace(char::is_control, " ")), ..self }
    }

    pub fn json(self, body: &Value) -> Self {
        self.body(body.to_string().into())
    }

    pub fn body(self, body: Bytes) -> Self {
        Self { body, ..self }
    }
}

/// Takes an object's absence for an answer.
pub fn if_found(outcome: Result<Value, Failure>) -> Result<Option<Value>, Failure> {
    match outcome {
        Err(Failure::NotFound(_)) => Ok(None),
        other => other.map(Some),
    }
}
