//! The read model: what exists, and how changes alter it.

use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;

use slab::Slab;

use super::change::set;
use super::{
    Change, Command, Edit, GUEST, Limits, Member, Order, Password, Permission, QueueSpec, User,
    Vhost, VhostSpec, sharding,
};
use crate::base::{Name, NodeId, Refusal, ShardId};
use crate::config::Access;

#[derive(Debug, Default)]
pub struct Topology {
    vhosts: Slab<Vhost>,
    keys: BTreeMap<Name, VhostKey>,
    pub accounts: BTreeMap<Name, Account>,
    /// Each as JSON.
    pub globals: BTreeMap<Name, Arc<str>>,
    /// Empty unless the broker is in a cluster.
    pub members: BTreeMap<NodeId, Arc<Member>>,
}

/// Finds a vhost without a search. A connection is closed before its vhost's key is used again.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct VhostKey(usize);

#[derive(Debug)]
pub struct Account {
    pub user: Arc<User>,
    pub limits: Limits,
}

pub const DEFAULT_VHOST: &str = "/";
/// The global parameter that tells one broker's data from another's.
pub const CLUSTER_ID: &str = "internal_cluster_id";
pub const CLUSTER_NAME: &str = "cluster_name";

impl Topology {
    /// What a new broker starts with. Definitions that are to be imported bring their own users.
    pub fn first_changes(access: &Access, random: &mut fastrand::Rng) -> Vec<Change> {
        let id = format!("\"{}\"", Name::generate("leveret-cluster-id-", random));
        let description = "Default virtual host".into();
        let mut changes = vec![
            Change::Global(CLUSTER_ID.into(), Some(id.into())),
            Change::Vhost(
                DEFAULT_VHOST.into(),
                Some(Arc::new(VhostSpec { description, ..VhostSpec::default() })),
            ),
        ];
        let (name, password) = match (&access.admin_user, &access.admin_password) {
            (name, Some(password)) => (name.as_deref().unwrap_or(GUEST), password.expose()),
            _ if access.definitions_file.is_some() => return changes,
            _ => (GUEST, GUEST),
        };
        let password = Password::new(password.as_bytes(), random.u32(..));
        let user = User::new(password, vec!["administrator".into()]);
        let everything = Edit::Permission(name.into(), Some(Arc::new(Permission::everything())));
        changes.push(Change::User(name.into(), Some(Arc::new(user))));
        changes.push(Change::In(DEFAULT_VHOST.into(), everything));
        changes
    }

    /// Boils stored changes down to the live ones, with queues dealt out to the shards.
    pub fn restore(stored: impl Iterator<Item = Change>, shards: usize) -> Vec<Change> {
        let mut topology = Self::default();
        for change in stored {
            // The vhost's own record may come later, in a snapshot, or be lost to damage.
            if let Change::In(vhost, _) = &change
                && topology.vhost(vhost).is_err()
            {
                topology.apply(&Change::Vhost(vhost.clone(), Some(Arc::default())));
            }
            topology.apply(&change);
        }
        let mut homes = (0..shards as u16).map(ShardId).cycle();
        let complete = |mut change| {
            if let Change::In(vhost, edit) = &mut change {
                let vhost = &topology[topology.keys[&*vhost]];
                match edit {
                    Edit::Exchange(_, Some(spec)) => vhost.govern_exchange(Arc::make_mut(spec)),
                    Edit::Queue(_, Some(spec)) => {
                        let spec = Arc::make_mut(spec);
                        let placed = spec.placement.as_ref().map(|it| it.shard(shards));
                        let home =
                            placed.or(sharding::home(&spec.name, shards)).or_else(|| homes.next());
                        (spec.vhost, spec.shard) = (vhost.name.clone(), home.unwrap_or_default());
                        vhost.govern_queue(spec);
                    }
                    _ => {}
                }
            }
            change
        };
        topology.snapshot().map(complete).collect()
    }

    /// Returns the change that puts back the name's earlier value.
    pub fn apply(&mut self, change: &Change) -> Change {
        match change {
            Change::Vhost(name, spec) => Change::Vhost(name.clone(), self.set_vhost(name, spec)),
            Change::User(name, user) => Change::User(name.clone(), self.set_user(name, user)),
            Change::UserLimit(name, limit, to) => {
                let account = self.accounts.get_mut(name);
                let old = account.and_then(|account| set(&mut account.limits, limit, to));
                Change::UserLimit(name.clone(), *limit, old)
            }
            Change::Global(name, to) => {
                Change::Global(name.clone(), set(&mut self.globals, name, to))
            }
            Change::Member(node, to) => Change::Member(*node, set(&mut self.members, node, to)),
            Change::In(name, edit) => match self.keys.get(name) {
                Some(key) => Change::In(name.clone(), self.vhosts[key.0].apply(edit)),
                None => change.clone(),
            },
        }
    }

    /// What other brokers know this one by. Unlike a host's name, the id is unique and lasts.
    pub fn cluster_name(&self) -> Name {
        let text = |key: &str| serde_json::from_str(self.globals.get(key.as_bytes())?).ok();
        text(CLUSTER_NAME).or_else(|| text(CLUSTER_ID)).unwrap_or_default()
    }

    pub fn vhost_key(&self, name: &str) -> Result<VhostKey, Refusal> {
        self.keys.get(name.as_bytes()).copied().ok_or_else(|| Refusal::UnknownVhost(name.into()))
    }

    pub fn vhost(&self, name: &str) -> Result<&Vhost, Refusal> {
        Ok(&self[self.vhost_key(name)?])
    }

    /// In the order of their names.
    pub fn vhosts(&self) -> impl Iterator<Item = &Vhost> {
        self.keys.values().map(|key| &self[*key])
    }

    pub fn account(&self, name: &str) -> Result<&Account, Refusal> {
        self.accounts.get(name.as_bytes()).ok_or_else(|| Refusal::UnknownUser(name.into()))
    }

    pub fn queues(&self) -> impl Iterator<Item = &Arc<QueueSpec>> {
        self.vhosts().flat_map(Vhost::queues)
    }

    /// Whether a command declares or binds what is there already, and so can change nothing.
    pub fn has_already(&self, command: &Command) -> bool {
        let Command::In(vhost, order) = command else { return false };
        self.vhost(vhost).is_ok_and(|vhost| match order {
            Order::DeclareExchange(spec) => vhost.exchange(&spec.name).is_ok(),
            // An exclusive one may be on its way out, behind its owner.
            Order::DeclareQueue(queue) => vhost.queue_for(&queue.name, queue.by).is_ok(),
            Order::Bind(binding, _) => {
                vhost.exchanges.get(&binding.source).is_some_and(|it| it.outgoing.contains(binding))
            }
            _ => false,
        })
    }

    pub fn is_clustered(&self) -> bool {
        !self.members.is_empty()
    }

    /// The changes that build everything that outlives a restart. In a cluster, all does.
    pub fn snapshot(&self) -> impl Iterator<Item = Change> {
        let members = self.members.iter().map(|(node, it)| Change::Member(*node, Some(it.clone())));
        let globals =
            self.globals.iter().map(|(name, to)| Change::Global(name.clone(), Some(to.clone())));
        let users = self.accounts.iter().flat_map(|(name, Account { user, limits })| {
            let limit = |(limit, to): (&_, &_)| Change::UserLimit(name.clone(), *limit, Some(*to));
            let user = Change::User(name.clone(), Some(user.clone()));
            [user].into_iter().chain(limits.iter().map(limit))
        });
        let vhosts = self.vhosts().flat_map(|vhost| {
            let edits = vhost.snapshot().filter(|it| self.is_clustered() || vhost.is_durable(it));
            let edits = edits.map(|edit| Change::In(vhost.name.clone(), edit));
            [Change::Vhost(vhost.name.clone(), Some(vhost.spec.clone()))].into_iter().chain(edits)
        });
        members.chain(globals).chain(users).chain(vhosts)
    }

    fn set_vhost(&mut self, name: &Name, spec: &Option<Arc<VhostSpec>>) -> Option<Arc<VhostSpec>> {
        match (self.keys.get(name), spec) {
            (Some(key), Some(spec)) => {
                Some(std::mem::replace(&mut self.vhosts[key.0].spec, spec.clone()))
            }
            (None, Some(spec)) => {
                let key = VhostKey(self.vhosts.insert(Vhost::new(name, spec)));
                self.keys.insert(name.clone(), key);
                None
            }
            (_, None) => self.keys.remove(name).map(|key| self.vhosts.remove(key.0).spec),
        }
    }

    fn set_user(&mut self, name: &Name, user: &Option<Arc<User>>) -> Option<Arc<User>> {
        let (old, limits) = self.accounts.remove(name).map(|it| (it.user, it.limits)).unzip();
        match user.clone() {
            Some(user) => {
                self.accounts
                    .insert(name.clone(), Account { user, limits: limits.unwrap_or_default() });
            }
            None => self.vhosts.iter_mut().for_each(|(_, vhost)| vhost.forget_user(name)),
        }
        old
    }
}

impl Index<VhostKey> for Topology {
    type Output = Vhost;

    #[inline]
    fn index(&self, key: VhostKey) -> &Vhost {
        &self.vhosts[key.0]
    }
}
