//! Who may call: logins, tags, and keeping other sites' pages out.

use std::net::IpAddr;
use std::sync::Arc;

use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::Api;
use super::failure::{Failure, Fallible};
use crate::base::{Kind, Name, Refusal, Right};
use crate::topology::{Proof, User, Vhost};

/// Where a request came from.
#[derive(Clone, Copy, Debug)]
pub enum Source {
    Network(IpAddr),
    /// The socket in the data directory, which only the broker's own user can open.
    Local,
}

/// The tag that a path needs. An administrator has them all, and each of them has `Management`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tag {
    Management,
    Policymaker,
    Monitoring,
    Administrator,
}

pub struct Caller {
    pub name: Name,
    /// `None` on the local socket, where everything is allowed.
    pub user: Option<Arc<User>>,
}

pub const NO_LOGIN: &str = "not_authorized";

pub async fn admit(api: &Api, source: Source, headers: &HeaderMap, needs: Tag) -> Fallible<Caller> {
    let Source::Network(peer) = source else {
        return Ok(Caller { name: "local".into(), user: None });
    };
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header(HOST.as_str());
    if is_from_another_site(header("sec-fetch-site"), header(ORIGIN.as_str()), host) {
        let reason = "a page of another origin may not call this API";
        return Err(Failure::new(StatusCode::FORBIDDEN, "forbidden", reason));
    }
    let refused = || Failure::new(StatusCode::UNAUTHORIZED, NO_LOGIN, "Not_Authorized");
    let (name, password) = header(AUTHORIZATION.as_str()).and_then(basic).ok_or_else(refused)?;
    // A site can point its own name at this machine, and then its page is of the same origin.
    let is_local = peer.is_loopback() && host.is_none_or(names_this_machine);
    let claim = (&name, Proof::Password(&password));
    let login =
        api.shards.logins().check(&api.topology(), claim, (peer, is_local), api.shards.now());
    if !login.delay.is_zero() {
        tokio::time::sleep(login.delay).await;
    }
    let caller = Caller { name, user: Some(login.user.ok_or_else(refused)?) };
    let reason = match needs {
        _ if caller.is(needs) => return Ok(caller),
        _ if !caller.is(Tag::Management) => "Not management user",
        Tag::Management | Tag::Policymaker => "Not policymaker user",
        Tag::Monitoring => "Not monitor user",
        Tag::Administrator => "Not administrator user",
    };
    Err(Failure::unauthorised(reason))
}

impl Caller {
    pub fn is(&self, tag: Tag) -> bool {
        let tags: &[_] = match tag {
            Tag::Management => &["management", "policymaker", "monitoring"],
            Tag::Policymaker => &["policymaker"],
            Tag::Monitoring => &["monitoring"],
            Tag::Administrator => &[],
        };
        let has_one =
            |user: &User| tags.iter().chain(&["administrator"]).any(|it| user.has_tag(it));
        self.user.as_deref().is_none_or(has_one)
    }

    /// Whether it has any permission in the vhost.
    pub fn is_in(&self, vhost: &Vhost) -> bool {
        self.user.is_none() || vhost.permissions.contains_key(&self.name)
    }

    /// Whether it may list what is in the vhost.
    pub fn sees(&self, vhost: &Vhost) -> bool {
        self.is_in(vhost) || self.is(Tag::Monitoring)
    }

    /// Runs a check of a user's permissions, unless the caller needs none.
    pub fn check(&self, check: impl FnOnce(&Name) -> Result<(), Refusal>) -> Fallible<()> {
        Ok(self.user.as_ref().map_or(Ok(()), |_| check(&self.name))?)
    }

    pub fn permit(&self, vhost: &Vhost, right: Right, kind: Kind, name: &str) -> Fallible<()> {
        self.check(|user| vhost.permit(user, right, kind, name))
    }
}

/// Browsers send `Sec-Fetch-Site` only to secure and local origins, and `Origin` with every request
/// that could change something. No page can forge either.
fn is_from_another_site(site: Option<&str>, origin: Option<&str>, host: Option<&str>) -> bool {
    match (site, origin) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => host.is_none() || origin.split_once("://").map(|it| it.1) != host,
        (None, None) => false,
    }
}

fn names_this_machine(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let host = authority.host().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn basic(header: &str) -> Option<(Name, Vec<u8>)> {
    let (scheme, encoded) = header.split_once(' ')?;
    let pair = BASE64_STANDARD.decode(encoded.trim()).ok()?;
    let mut parts = pair.splitn(2, |byte| *byte == b':');
    scheme.eq_ignore_ascii_case("basic").then_some((parts.next()?.into(), parts.next()?.to_vec()))
}
