//! One request, as its handler sees it.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use bytes::Bytes;
use serde_json::Value;

use super::Api;
use super::failure::{Failure, Fallible, OrMissing, Reply};
use super::fields::Fields;
use super::guard::{Caller, Tag};
use super::listing::trim_to_columns;
use crate::base::Name;
use crate::mail::Answer;
use crate::topology::{Change, Command, Order, Topology, Vhost};

pub struct Call {
    pub api: Arc<Api>,
    pub caller: Caller,
    pub path: HashMap<String, String>,
    pub query: HashMap<String, String>,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// Parsed, JSON can take a hundred times its own size.
pub const FIELDS_LEN_MAX: usize = 256 << 10;

impl Call {
    /// A part of the path that the route is sure to have.
    pub fn name(&self, part: &str) -> Name {
        self.path[part].as_str().into()
    }

    /// Whether the path has this value for a part, or leaves that part out.
    pub fn selects(&self, part: &str, value: &str) -> bool {
        self.path.get(part).is_none_or(|given| given == value)
    }

    pub fn flag(&self, key: &str) -> bool {
        self.query.get(key).is_some_and(|value| value == "true")
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Fallible<Option<T>> {
        let given = self.query.get(key).filter(|value| !value.is_empty());
        let bad = |_| Failure::bad(format!("{key} must be a whole number that is not negative"));
        given.map(|value| value.parse().map_err(bad)).transpose()
    }

    pub fn fields(&self) -> Fallible<Fields> {
        self.fields_beside(0)
    }

    /// For a body of which `free` bytes are known to be one string.
    pub fn fields_beside(&self, free: usize) -> Fallible<Fields> {
        match self.body.len() - free <= FIELDS_LEN_MAX {
            true => Fields::parse(&self.body),
            false => {
                Err(Failure::bad(format!("the body is over the limit of {FIELDS_LEN_MAX} bytes")))
            }
        }
    }

    /// The vhost that the path names, if the caller may see it.
    pub fn vhost<'a>(&self, topology: &'a Topology) -> Fallible<&'a Vhost> {
        let vhost = topology.vhost(&self.path["vhost"]).or_missing()?;
        let refusal = || Failure::unauthorised("User not authorised to access virtual host");
        self.caller.sees(vhost).then_some(vhost).ok_or_else(refusal)
    }

    /// As `vhost`, for policies and limits, to which monitoring gives no access.
    pub fn own_vhost<'a>(&self, topology: &'a Topology) -> Fallible<&'a Vhost> {
        let vhost = Some(self.vhost(topology)?).filter(|vhost| self.owns(vhost));
        vhost.ok_or_else(|| Failure::unauthorised("User not authorised to access object"))
    }

    pub fn owns(&self, vhost: &Vhost) -> bool {
        self.caller.is_in(vhost) || self.caller.is(Tag::Administrator)
    }

    /// The vhost that the path names, or else all that the caller may see.
    pub fn vhosts<'a>(&self, topology: &'a Topology) -> Fallible<Vec<&'a Vhost>> {
        match self.path.contains_key("vhost") {
            true => Ok(vec![self.vhost(topology)?]),
            false => Ok(topology.vhosts().filter(|vhost| self.caller.sees(vhost)).collect()),
        }
    }

    /// Gives an order in the path's vhost, if the caller may. Says whether its subject existed.
    pub async fn order(&self, order: Order) -> Fallible<bool> {
        let vhost = self.name("vhost");
        {
            let topology = self.api.topology();
            let vhost = topology.vhost(&vhost)?;
            self.caller.check(|user| vhost.permit_order(user, &order))?;
        }
        self.command(Command::In(vhost, order)).await
    }

    /// Says whether its subject existed.
    pub async fn command(&self, command: Command) -> Fallible<bool> {
        let answer = self.api.command(command).await?;
        Ok(!matches!(
            answer,
            Answer::Written { existed: false } | Answer::Declared { existed: false, .. }
        ))
    }

    pub async fn put(&self, change: Change) -> Reply {
        created(self.command(Command::Set(change)).await?)
    }

    pub async fn delete(&self, change: Change) -> Reply {
        deleted(self.command(Command::Set(change)).await?)
    }

    pub fn show(&self, object: Value) -> Reply {
        Ok(Json(trim_to_columns(object, self.query.get("columns"))).into_response())
    }
}

pub fn created(existed: bool) -> Reply {
    Ok(if existed { StatusCode::NO_CONTENT } else { StatusCode::CREATED }.into_response())
}

pub fn deleted(existed: bool) -> Reply {
    existed.then(done).or_missing()?
}

pub fn done() -> Reply {
    Ok(StatusCode::NO_CONTENT.into_response())
}
