//! AMQP URIs, with the query parameters of RabbitMQ's. No error or display shows a password.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use url::Url;

use crate::base::Name;
use crate::config::FRAME_SIZE_MIN;
use crate::topology::DEFAULT_VHOST;

#[derive(Clone, PartialEq)]
pub struct Uri {
    /// `None` for this broker.
    pub server: Option<Server>,
    pub vhost: Name,
    pub(super) user: Option<String>,
    pub(super) password: Option<String>,
    pub(super) mechanism: Mechanism,
    /// In seconds.
    pub(super) heartbeat: u16,
    pub(super) frame_max: u32,
    pub(super) channel_max: u16,
    names_vhost: bool,
    shown: Name,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub host: String,
    pub port: u16,
    /// For the socket and TLS, and again for AMQP's handshake.
    pub timeout: Duration,
    pub tls: Option<ClientTls>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClientTls {
    /// In place of the system's authorities.
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    /// In place of the host, as what the server's certificate must name.
    pub server_name: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mechanism {
    Plain,
    AmqPlain,
    External,
}

pub(super) const CONNECTION_TIME: Duration = Duration::from_secs(10);
const HEARTBEAT: u16 = 10;
/// Every read buffer has room for two frames of this size.
const FRAME_MAX: u32 = 128 << 10;
/// `url` refuses a user without a host, which is how a link logs in to this broker.
const NO_HOST: &str = "this-broker.invalid";

impl Uri {
    pub(super) fn local(vhost: &Name) -> Self {
        Self { vhost: vhost.clone(), .."amqp://".parse().expect("this is a URI") }
    }

    pub(super) fn or_vhost(self, vhost: &Name) -> Self {
        if self.names_vhost { self } else { Self { vhost: vhost.clone(), ..self } }
    }

    /// Without its login and its query.
    pub fn shown(&self) -> &Name {
        &self.shown
    }

    /// Fails with what is wrong with the parameter.
    fn set(&mut self, key: &str, value: &str) -> Result<(), &'static str> {
        fn number<T: FromStr>(value: &str) -> Result<T, &'static str> {
            value.parse().map_err(|_| "must be a whole number in its range")
        }
        let tls = self.server.as_mut().and_then(|server| server.tls.as_mut());
        let tls = tls.ok_or("needs amqps");
        match key {
            "heartbeat" => self.heartbeat = number(value)?,
            "channel_max" => self.channel_max = number(value)?,
            "frame_max" => match number(value)? {
                0 => {}
                size => self.frame_max = u32::clamp(size, FRAME_SIZE_MIN as u32, FRAME_MAX),
            },
            "connection_timeout" => {
                let timeout = Duration::from_millis(number::<u32>(value)?.into());
                self.server.iter_mut().for_each(|server| server.timeout = timeout);
            }
            "auth_mechanism" => {
                self.mechanism = match value.to_lowercase().as_str() {
                    "plain" => Mechanism::Plain,
                    "amqplain" => Mechanism::AmqPlain,
                    "external" => Mechanism::External,
                    _ => return Err("must be plain, amqplain or external"),
                }
            }
            "cacertfile" => tls?.ca_file = Some(value.into()),
            "certfile" => tls?.certificate_file = Some(value.into()),
            "keyfile" => tls?.key_file = Some(value.into()),
            "server_name_indication" if value != "disable" => tls?.server_name = Some(value.into()),
            "verify" if value == "verify_peer" => _ = tls?,
            "verify" | "server_name_indication" => {
                return Err("cannot turn off the check of the server's certificate");
            }
            // It means something only to a server, in RabbitMQ too.
            "fail_if_no_peer_cert" => {}
            _ => return Err("is not supported"),
        }
        Ok(())
    }
}

impl FromStr for Uri {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let url = parse(text)?;
        let decode = |part: &str| {
            let decoded = percent_decode_str(part).decode_utf8().ok();
            let decoded = decoded.filter(|it| it.len() <= 255 && !it.contains('\0'));
            decoded.map(String::from).ok_or("the URI has a part that AMQP cannot carry")
        };
        let host = url.host_str().filter(|host| !["", NO_HOST].contains(host));
        let tls = (url.scheme() == "amqps").then(ClientTls::default);
        if host.is_none() && tls.is_some() {
            return Err("an amqps URI needs a host".into());
        }
        let vhost = url.path().strip_prefix('/').filter(|vhost| !vhost.is_empty());
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let shown = format!("{}://{}{port}{}", url.scheme(), host.unwrap_or_default(), url.path());
        let mut uri = Self {
            server: host.map(|host| Server {
                host: host.trim_matches(['[', ']']).into(),
                port: url.port().unwrap_or(if tls.is_some() { 5671 } else { 5672 }),
                timeout: CONNECTION_TIME,
                tls,
            }),
            vhost: decode(vhost.unwrap_or(DEFAULT_VHOST))?.as_str().into(),
            user: Some(decode(url.username())?).filter(|user| !user.is_empty()),
            password: url.password().map(decode).transpose()?,
            mechanism: Mechanism::Plain,
            heartbeat: if host.is_some() { HEARTBEAT } else { 0 },
            frame_max: FRAME_MAX,
            channel_max: 0,
            names_vhost: vhost.is_some(),
            shown: shown.as_str().into(),
        };
        for (key, value) in url.query_pairs() {
            uri.set(&key, &value).map_err(|reason| format!("the URI's {key} {reason}"))?;
        }
        match uri.server.as_ref().and_then(|server| server.tls.as_ref()) {
            Some(tls) if tls.certificate_file.is_some() != tls.key_file.is_some() => {
                Err("the URI needs both certfile and keyfile, or neither".into())
            }
            _ => Ok(uri),
        }
    }
}

impl fmt::Debug for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

fn parse(text: &str) -> Result<Url, String> {
    let rest = text.strip_prefix("amqp://").or_else(|| text.strip_prefix("amqps://"));
    let rest = rest.ok_or("a URI must begin with amqp:// or amqps://")?;
    let after = &rest[rest.find(['/', '?', '#']).unwrap_or(rest.len())..];
    // The end of a password would otherwise pass for a vhost, and be shown.
    if after.contains(['@', '#']) {
        return Err("a URI needs each @ / ? and # in its login or vhost percent-encoded".into());
    }
    let before = &text[..text.len() - after.len()];
    let host = if before.ends_with('@') { NO_HOST } else { "" };
    let url = Url::parse(&format!("{before}{host}{after}"));
    let url = url.map_err(|error| format!("the URI is malformed: {error}"))?;
    match url.path().matches('/').count() {
        0 | 1 => Ok(url),
        _ => Err("a URI needs each / in its vhost written as %2F".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_is_shown_without_its_login_or_query() {
        for (text, shown, vhost, host) in [
            ("amqp://", "amqp://", "/", None),
            ("amqp:///eu", "amqp:///eu", "eu", None),
            ("amqp://ann:s3cret@/a%2Fb", "amqp:///a%2Fb", "a/b", None),
            ("amqp://ann:s3@cret@far/", "amqp://far/", "/", Some(("far", 5672))),
            ("amqps://ann:s3cret@[::1]?heartbeat=5", "amqps://[::1]", "/", Some(("::1", 5671))),
            ("amqp://far:1/%2F", "amqp://far:1/%2F", "/", Some(("far", 1))),
        ] {
            let uri: Uri = text.parse().unwrap();
            assert_eq!((format!("{uri:?}").as_str(), &*uri.vhost), (shown, vhost));
            assert_eq!(uri.server.as_ref().map(|it| (it.host.as_str(), it.port)), host);
        }
    }

    #[test]
    fn a_bad_uri_is_refused_without_being_quoted() {
        for text in [
            "http://ann:s3cret@far",
            "amqp://ann:12/s3cret@far",
            "amqp://ann:12?s3cret@far",
            "amqp://ann:s3cret",
            "amqp://ann:s3cret@far/a/b",
            "amqps://ann:s3cret@",
            "amqps://far?password=s3cret",
            "amqps://far?verify=verify_none",
            "amqps://far?certfile=s3cret",
            "amqp://far?cacertfile=s3cret",
        ] {
            assert!(!text.parse::<Uri>().unwrap_err().contains("s3cret"), "{text}");
        }
    }
}
