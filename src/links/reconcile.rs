//! Keeps a shard's links in step with the topology, at a cost that follows what has changed.

use std::sync::Arc;

use super::link::{Ending, Link};
use super::plan::runs_on;
use super::{Key, Links, Owner, Role, Site};
use crate::base::Name;
use crate::front::Context;
use crate::topology::{Binding, Change, Component, Destination, Edit, QueueSpec, Vhost};

impl Links {
    /// Has the next turn ask again which links there should be, and which of them run here.
    pub fn recheck_all(&mut self, cx: &Context) {
        self.stale.extend(self.slots.keys().map(|key| key.owner.clone()));
        self.stale.extend(Owner::all(&cx.config, &cx.topology));
    }

    /// For a federated queue that this shard may have begun or ceased to serve.
    pub fn recheck_queue(&mut self, queue: &QueueSpec) {
        self.stale.insert(Owner::new(Role::Queue, &queue.vhost, &queue.name));
    }

    /// Takes note of a change that is about to be applied.
    pub fn observe(&mut self, change: &Change, cx: &mut Context) {
        let (vhost, edit) = match change {
            Change::Vhost(_, None) | Change::Member(..) => return self.recheck_all(cx),
            Change::In(vhost, edit) => (vhost, edit),
            _ => return,
        };
        let (role, name, is_linked) = match edit {
            Edit::Parameter(Component::Shovel, name, _) => (Role::Shovel, name, true),
            Edit::Parameter(..) => {
                return self
                    .stale
                    .extend(cx.topology.vhost(vhost).into_iter().flat_map(Owner::all_in));
            }
            Edit::Exchange(name, to) => {
                (Role::Exchange, name, to.as_ref().is_some_and(|it| it.policies.is_federated()))
            }
            Edit::Queue(name, to) => {
                (Role::Queue, name, to.as_ref().is_some_and(|it| it.policies.is_federated()))
            }
            Edit::Bind(binding) => return self.pass_on(vhost, binding, true, cx),
            Edit::Unbind(binding) => return self.pass_on(vhost, binding, false, cx),
            _ => return,
        };
        if self.all.is_empty() && !is_linked {
            return;
        }
        let owner = Owner::new(role, vhost, name);
        let slots = self.slots_of(&owner);
        for slot in slots.iter().copied() {
            // Setting a shovel that has ended runs it again.
            if !change.is_put() || (role == Role::Shovel && self.all[slot].ended().is_some()) {
                self.stop(slot, Ending::Removed, cx);
            }
        }
        if !change.is_put() {
            if let Some(queue) = owner.queue(&cx.topology) {
                self.queues.remove(&queue.id);
            }
            let lost = cx.topology.vhost(vhost).map(|vhost| bindings_to(&owner, vhost));
            lost.iter().flatten().for_each(|binding| self.pass_on(vhost, binding, false, cx));
        }
        self.stale.extend((is_linked || !slots.is_empty()).then_some(owner));
    }

    /// Starts and stops the links of some of the stale owners.
    pub(super) fn reconcile(&mut self, site: &mut Site<'_>) {
        for _ in 0..OWNERS_AT_ONCE {
            let Some(owner) = self.stale.pop_first() else { return };
            let mut plans = owner.plans(&site.cx.config, &site.cx.topology);
            for slot in self.slots_of(&owner) {
                let link = &self.all[slot];
                match plans.iter().find(|(key, _)| *key == link.key) {
                    None if !plans.iter().any(|(_, it)| it.shares_a_queue_with(&link.plan)) => {
                        self.stop(slot, Ending::Removed, site.cx)
                    }
                    Some((key, plan)) if *plan == *link.plan && self.is_own(key, site) => {}
                    _ => self.stop(slot, Ending::Relieved, site.cx),
                }
            }
            plans.retain(|(key, _)| self.is_own(key, site));
            if let Some(queue) = owner.queue(&site.cx.topology) {
                self.queues.remove(&queue.id);
                self.queues.extend(plans.first().map(|_| (queue.id, owner.clone())));
            }
            for (key, plan) in plans {
                self.slots.entry(key.clone()).or_insert_with(|| {
                    self.started += 1;
                    let slot = self.all.vacant_key();
                    site.cx.stirred_links.insert(slot);
                    self.all.insert(Link::new(key, plan, (slot, self.started), site))
                });
            }
        }
    }

    fn is_own(&self, key: &Key, site: &Site<'_>) -> bool {
        !self.is_stopping && runs_on(key, site)
    }

    fn pass_on(&mut self, vhost: &Name, binding: &Binding, is_bound: bool, cx: &mut Context) {
        if self.all.is_empty() {
            return;
        }
        for slot in self.slots_of(&Owner::new(Role::Exchange, vhost, &binding.source)) {
            self.all[slot].duty.observe(binding, is_bound);
            cx.stirred_links.insert(slot);
        }
    }
}

/// A policy can federate a great many queues in one stroke.
const OWNERS_AT_ONCE: usize = 64;

/// Those that go when a queue or an exchange does, with no change of their own.
fn bindings_to(owner: &Owner, vhost: &Vhost) -> Vec<Arc<Binding>> {
    let destination = match owner.role {
        Role::Queue => Destination::Queue(owner.name.clone()),
        Role::Exchange => Destination::Exchange(owner.name.clone()),
        Role::Shovel | Role::StaticShovel => return Vec::new(),
    };
    vhost.bindings_to(&destination).cloned().collect()
}
