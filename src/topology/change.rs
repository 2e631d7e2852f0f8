//! Changes to the topology, as shards learn them and as the definitions log stores them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Binding, Component, ExchangeSpec, Member, Permission, Policy, PolicyKind, QueueSpec,
    TopicPermission, User, VhostSpec,
};
use crate::base::{Name, NodeId};

/// A change says what a name stands for from now on, and `None` removes it with all that hangs on
/// it. So applying a change twice does no harm.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Vhost(Name, Option<Arc<VhostSpec>>),
    User(Name, Option<Arc<User>>),
    UserLimit(Name, Limit, Option<usize>),
    /// A global parameter, as JSON.
    Global(Name, Option<Arc<str>>),
    In(Name, Edit),
    Member(NodeId, Option<Arc<Member>>),
}

/// A change within one vhost. Permissions go by their user's name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    Exchange(Name, Option<Arc<ExchangeSpec>>),
    Queue(Name, Option<Arc<QueueSpec>>),
    Bind(Arc<Binding>),
    Unbind(Arc<Binding>),
    Policy(PolicyKind, Name, Option<Arc<Policy>>),
    Permission(Name, Option<Arc<Permission>>),
    TopicPermission {
        user: Name,
        exchange: Name,
        to: Option<Arc<TopicPermission>>,
    },
    Limit(Limit, Option<usize>),
    /// As JSON.
    Parameter(Component, Name, Option<Arc<str>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Limit {
    #[serde(rename = "max-connections")]
    Connections,
    /// For a user.
    #[serde(rename = "max-channels")]
    Channels,
    /// For a vhost.
    #[serde(rename = "max-queues")]
    Queues,
}

pub type Limits = BTreeMap<Limit, usize>;

impl Change {
    /// The queue that this adds or alters.
    pub fn queue(&self) -> Option<&Arc<QueueSpec>> {
        if let Self::In(_, Edit::Queue(_, spec)) = self { spec.as_ref() } else { None }
    }

    /// Whether it may alter what an open connection is allowed.
    pub fn concerns_access(&self) -> bool {
        matches!(
            self,
            Self::Vhost(_, None)
                | Self::User(..)
                | Self::In(_, Edit::Permission(..) | Edit::TopicPermission { .. })
        )
    }

    /// Whether it gives its name a value.
    pub fn is_put(&self) -> bool {
        use Edit::*;
        !matches!(
            self,
            Self::Vhost(_, None)
                | Self::User(_, None)
                | Self::UserLimit(.., None)
                | Self::Global(_, None)
                | Self::Member(_, None)
                | Self::In(
                    _,
                    Exchange(_, None)
                        | Queue(_, None)
                        | Unbind(_)
                        | Policy(.., None)
                        | Permission(_, None)
                        | TopicPermission { to: None, .. }
                        | Limit(_, None)
                        | Parameter(.., None)
                )
        )
    }
}

/// Gives a key a value or none, and returns what it had.
pub(super) fn set<K: Ord + Clone, V: Clone>(
    map: &mut BTreeMap<K, V>,
    key: &K,
    value: &Option<V>,
) -> Option<V> {
    match value {
        Some(value) => map.insert(key.clone(), value.clone()),
        None => map.remove(key),
    }
}
