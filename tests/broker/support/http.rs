//! A client of the HTTP port: one request a connection, with JSON in and out.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::{Endpoint, PATIENCE};

/// A path is under `/api` unless it starts with a slash. `VHOST` in it stands for the endpoint's.
#[derive(Clone)]
pub struct Api {
    address: SocketAddr,
    vhost: String,
    headers: Vec<(&'static str, String)>,
}

pub struct Reply {
    pub status: u16,
    pub body: String,
    head: Vec<String>,
    request: String,
}

impl Endpoint {
    /// The management API, as `guest`.
    pub fn api(&self) -> Api {
        let api = Api { address: self.http, vhost: encoded(&self.vhost), headers: Vec::new() };
        let api = api.with("Host", &self.http.to_string()).with("Content-Type", "application/json");
        api.as_user("guest", "guest")
    }
}

impl Api {
    pub fn as_user(&self, name: &str, password: &str) -> Self {
        let credentials = BASE64_STANDARD.encode(format!("{name}:{password}"));
        self.with("Authorization", &format!("Basic {credentials}"))
    }

    pub fn with(&self, header: &'static str, value: &str) -> Self {
        let mut api = self.without(header);
        api.headers.push((header, value.to_owned()));
        api
    }

    pub fn without(&self, header: &str) -> Self {
        let mut api = self.clone();
        api.headers.retain(|(name, _)| *name != header);
        api
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "")
    }

    pub fn put(&self, path: &str, body: Value) -> Reply {
        self.send("PUT", path, body.to_string())
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.send("POST", path, body.to_string())
    }

    pub fn delete(&self, path: &str) -> Reply {
        self.send("DELETE", path, "")
    }

    /// A `GET` that must succeed.
    #[track_caller]
    pub fn read(&self, path: &str) -> Value {
        self.get(path).is(200).json()
    }

    /// A `PUT` that must succeed, whether it makes or changes the thing.
    #[track_caller]
    pub fn set(&self, path: &str, body: Value) {
        let reply = self.put(path, body);
        if reply.status != 201 {
            reply.is(204);
        }
    }

    /// Reads until the answer `has` what is expected, since RabbitMQ's figures lag.
    #[track_caller]
    pub fn await_has(&self, path: &str, expected: Value) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let reply = self.get(path);
            if reply.status == 200 && has(&reply.json(), &expected) {
                return reply.json();
            }
            assert!(Instant::now() < deadline, "{path} never had {expected}: {}", reply.body);
            thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Reply {
        self.try_send(method, path, body).unwrap_or_else(|| panic!("{method} {path} got no answer"))
    }

    /// Returns `None` if the socket closes first.
    pub fn try_send(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Option<Reply> {
        let root = if path.starts_with('/') { "" } else { "/api/" };
        let request = format!("{method} {root}{}", path.replace("VHOST", &self.vhost));
        let body = body.as_ref();
        // HTTP/1.0 rules out chunks and keep-alive: the body is whatever precedes the close.
        let mut head = format!("{request} HTTP/1.0\r\nContent-Length: {}\r\n", body.len());
        head.extend(self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));

        let mut socket = TcpStream::connect(self.address).expect("the HTTP port accepts");
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(&[head.as_bytes(), b"\r\n", body].concat()).ok()?;

        let mut response = BufReader::new(socket);
        let lines = response.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let status = head.first()?.split(' ').nth(1)?.parse().ok()?;
        Some(Reply { status, body: std::io::read_to_string(response).ok()?, head, request })
    }
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}: {}", self.request, self.body);
        self
    }

    /// Checks the status, and that the error's `reason` has these words.
    #[track_caller]
    pub fn refuses(self, status: u16, mentions: &[&str]) {
        let error = self.is(status).json();
        assert!(error["error"].is_string(), "{error} has no error");
        let reason = error["reason"].as_str().unwrap_or_else(|| panic!("{error} has no reason"));
        for word in mentions {
            assert!(reason.contains(word), "{word:?} is not mentioned in {reason:?}");
        }
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let Ok(json) = serde_json::from_str(&self.body) else {
            panic!("{} gave no JSON: {:?}", self.request, self.body);
        };
        json
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.iter().filter_map(|line| line.split_once(':'));
        headers.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }
}

/// A name as one segment of a path, or as a value in a query.
pub fn encoded(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

#[track_caller]
pub fn assert_has(found: &Value, expected: Value) {
    assert!(has(found, &expected), "{expected} is not part of {found}");
}

/// Equality, except that objects may have more fields than are expected. An empty one may not.
pub fn has(found: &Value, expected: &Value) -> bool {
    match (found, expected) {
        (Value::Object(_), Value::Object(fields)) if !fields.is_empty() => {
            fields.iter().all(|(name, field)| has(&found[name], field))
        }
        (Value::Array(found), Value::Array(items)) => {
            found.len() == items.len() && found.iter().zip(items).all(|(it, item)| has(it, item))
        }
        _ => found == expected,
    }
}
