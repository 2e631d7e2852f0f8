//! The writer's rules for vhosts, users, permissions, limits and policies.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::writer::{Scope, Writer};
use super::{Change, Edit, Outcome, Policy, Vhost};
use crate::base::Refusal;

impl Writer {
    pub(super) fn set(&mut self, mut change: Change) -> Result<Outcome, Refusal> {
        self.carry_tallies_over(&mut change);
        match &change {
            Change::Vhost(name, None) => self.within(name)?.clear_out()?,
            Change::UserLimit(name, ..) => _ = self.topology.account(name)?,
            Change::Vhost(..) | Change::User(..) | Change::Global(..) => {}
            Change::Member(..) => unreachable!("members change by order"),
            Change::In(vhost, edit) => {
                return Ok(Outcome::Done { existed: self.within(vhost)?.set(edit.clone())? });
            }
        }
        Ok(Outcome::Done { existed: self.change(change, true) })
    }

    /// A vhost or a user that is set again keeps its counts of connections and channels.
    pub(super) fn carry_tallies_over(&self, change: &mut Change) {
        match change {
            Change::Vhost(name, Some(new)) if let Ok(old) = self.topology.vhost(name) => {
                Arc::make_mut(new).connections = old.spec.connections.clone();
            }
            Change::User(name, Some(new)) if let Ok(old) = self.topology.account(name) => {
                let new = Arc::make_mut(new);
                new.connections = old.user.connections.clone();
                new.channels = old.user.channels.clone();
            }
            _ => {}
        }
    }
}

impl Scope<'_> {
    fn set(&mut self, edit: Edit) -> Result<bool, Refusal> {
        match &edit {
            Edit::Permission(user, _) | Edit::TopicPermission { user, .. } => {
                self.writer.topology.account(user)?;
            }
            Edit::Policy(kind, name, new) => {
                new.iter().try_for_each(|policy| policy.check(*kind))?;
                let old = self.vhost().policies.get(&(*kind, name.clone())).cloned();
                if old == *new {
                    return Ok(old.is_some());
                }
                let vhost = self.vhost().name.clone();
                self.writer
                    .policies_changed
                    .entry(vhost)
                    .or_default()
                    .extend(old.into_iter().chain(new.clone()));
            }
            Edit::Limit(..) | Edit::Parameter(..) => {}
            _ => unreachable!("exchanges, queues and bindings change by order"),
        }
        Ok(self.edit(edit))
    }

    /// Matches again whatever a policy that has come or gone fits.
    pub(super) fn apply_policies(&mut self, changed: &[Arc<Policy>]) {
        let vhost = self.vhost();
        let is_touched = |name: &str, kind| changed.iter().any(|policy| policy.fits(name, kind));
        let sharded = |vhost: &Vhost| -> BTreeSet<_> {
            let sharded = vhost.exchanges().filter(|it| it.sharding().is_some());
            sharded.filter(|it| is_touched(&it.name, None)).map(|it| it.name.clone()).collect()
        };
        let were_sharded = sharded(vhost);
        let queues = vhost.queues().filter(|it| {
            is_touched(&it.name, Some(it.kind())) && it.policies != vhost.policies_of_queue(it)
        });
        let queues = queues.cloned().map(|mut spec| {
            vhost.govern_queue(Arc::make_mut(&mut spec));
            Edit::Queue(spec.name.clone(), Some(spec))
        });
        let exchanges = vhost.exchanges().filter(|it| {
            is_touched(&it.name, None) && it.policies != vhost.policies_for(&it.name, None)
        });
        let exchanges = exchanges.cloned().map(|mut spec| {
            vhost.govern_exchange(Arc::make_mut(&mut spec));
            Edit::Exchange(spec.name.clone(), Some(spec))
        });
        let edits: Vec<_> = queues.chain(exchanges).collect();
        edits.into_iter().for_each(|edit| self.imply(edit));
        sharded(self.vhost()).union(&were_sharded).for_each(|exchange| self.reshard(exchange));
        self.replenish_all();
    }

    /// For a vhost that is to be deleted.
    fn clear_out(&mut self) -> Result<(), Refusal> {
        if self.vhost().spec.is_protected {
            return Err(Refusal::Protected(self.vhost().name.clone()));
        }
        let names: Vec<_> = self.vhost().queues().map(|queue| queue.name.clone()).collect();
        names.into_iter().for_each(|name| self.imply(Edit::Queue(name, None)));
        Ok(())
    }
}
