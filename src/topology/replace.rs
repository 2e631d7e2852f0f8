//! How a node that is too far behind takes on another's topology whole.

use std::collections::HashSet;

use super::writer::{Executed, Writer};
use super::{Change, Edit, Outcome, Topology};

impl Writer {
    /// What the two have in common stays open throughout.
    pub fn replace(&mut self, snapshot: Vec<Change>) -> Executed {
        let new = Topology::restore(snapshot.into_iter(), self.shards());
        let kept: HashSet<_> = new.iter().map(identity).collect();
        let old: Vec<_> = self.topology.snapshot().collect();
        for change in old.into_iter().rev().filter(|change| !kept.contains(&identity(change))) {
            self.change(change.removal(), true);
        }
        for mut change in new {
            self.carry_tallies_over(&mut change);
            self.change(change, true);
        }
        self.conclude(Ok(Outcome::Done { existed: true }))
    }
}

impl Change {
    fn removal(&self) -> Self {
        match self.clone() {
            Self::Vhost(name, _) => Self::Vhost(name, None),
            Self::User(name, _) => Self::User(name, None),
            Self::UserLimit(name, limit, _) => Self::UserLimit(name, limit, None),
            Self::Global(name, _) => Self::Global(name, None),
            Self::Member(node, _) => Self::Member(node, None),
            Self::In(vhost, edit) => Self::In(vhost, edit.removal()),
        }
    }
}

impl Edit {
    fn removal(self) -> Self {
        match self {
            Self::Exchange(name, _) => Self::Exchange(name, None),
            Self::Queue(name, _) => Self::Queue(name, None),
            Self::Bind(binding) | Self::Unbind(binding) => Self::Unbind(binding),
            Self::Policy(kind, name, _) => Self::Policy(kind, name, None),
            Self::Permission(user, _) => Self::Permission(user, None),
            Self::TopicPermission { user, exchange, .. } => {
                Self::TopicPermission { user, exchange, to: None }
            }
            Self::Limit(limit, _) => Self::Limit(limit, None),
            Self::Parameter(component, name, _) => Self::Parameter(component, name, None),
        }
    }
}

/// Equal for two changes that set the same thing. A queue of the same name may be another.
fn identity(change: &Change) -> Vec<u8> {
    let identity = (change.removal(), change.queue().map(|queue| queue.id));
    postcard::to_stdvec(&identity).expect("changes serialize")
}
