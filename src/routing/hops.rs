//! What keeps federation from looping. Each link that a message or a binding crosses adds a table
//! to the front of its trail.

use crate::base::Name;
use crate::message::{Array, Table, TableBuf, Value};

/// The header that holds a message's trail.
pub const RECEIVED_FROM: &str = "x-received-from";

/// A vhost of some broker or cluster.
#[derive(Clone, Debug, Default)]
pub struct Place {
    pub cluster: Name,
    pub vhost: Name,
}

/// Decides which messages may cross a link.
#[derive(Clone, Debug, Default)]
pub struct Fence {
    pub hops_max: i64,
    pub downstream: Place,
}

const MAX_HOPS: &str = "x-max-hops";
const DOWNSTREAM_NAME: &str = "x-downstream-name";
const DOWNSTREAM_VHOST: &str = "x-downstream-vhost";

impl Place {
    pub fn is_on(&self, trail: Array<'_>) -> bool {
        let own = self.entries();
        let is_here = |hop: Table<'_>| own.iter().all(|(key, value)| hop.get(key) == Some(*value));
        trail.iter().filter_map(Value::table).any(is_here)
    }

    /// As a trail names it.
    pub fn entries(&self) -> [(&'static str, Value<'_>); 2] {
        [("cluster-name", &self.cluster), ("vhost", &self.vhost)]
            .map(|(key, name)| (key, Value::Text(name.as_bytes())))
    }
}

impl Fence {
    /// From the arguments of an `x-federation-upstream` exchange. Names the one that is missing.
    pub fn parse(arguments: Table<'_>) -> Result<Self, &'static str> {
        let hops_max = arguments.get(MAX_HOPS).and_then(Value::int).ok_or(MAX_HOPS)?;
        let [cluster, vhost] = [DOWNSTREAM_NAME, DOWNSTREAM_VHOST]
            .map(|key| arguments.get(key).and_then(Value::text).unwrap_or_default().into());
        Ok(Self { hops_max, downstream: Place { cluster, vhost } })
    }

    pub fn arguments(&self) -> TableBuf {
        TableBuf::from_iter([
            (MAX_HOPS, Value::Int(self.hops_max)),
            (DOWNSTREAM_NAME, Value::Text(self.downstream.cluster.as_bytes())),
            (DOWNSTREAM_VHOST, Value::Text(self.downstream.vhost.as_bytes())),
        ])
    }

    pub fn admits(&self, headers: Table<'_>) -> bool {
        headers.get(RECEIVED_FROM).and_then(Value::array).is_none_or(|trail| {
            (trail.iter().count() as i64) < self.hops_max && !self.downstream.is_on(trail)
        })
    }
}
