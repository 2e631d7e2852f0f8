//! Message groups. A group is unacked at one consumer at most, in order, while the others flow.
//!
//! A message whose group is busy is parked. Only a group's first parked message is put back at a
//! time, so that a long blocked group is not looked through again at each ack.

use roaring::RoaringTreemap;

use super::{Queue, Site};
use crate::base::{HashMap, IndexMap};
use crate::mail::{ConsumerId, Delivery, MessageId};
use crate::message::Message;

/// Groups go by the hashes of their names. Two that collided would only be served as one.
#[derive(Debug, Default)]
pub struct Groups {
    busy: IndexMap<u64, Group>,
    of_unacked: HashMap<MessageId, u64>,
}

#[derive(Debug, Default)]
struct Group {
    /// `None` for `basic.get`.
    holder: Option<ConsumerId>,
    unacked: u32,
    /// Messages that wait for a retry.
    retrying: u32,
    parked: RoaringTreemap,
}

pub enum Claim {
    Free,
    HeldBy(ConsumerId),
    Blocked,
}

impl Groups {
    pub fn purge(&mut self) {
        self.busy.retain(|_, group| {
            group.parked.clear();
            group.unacked > 0
        });
    }
}

impl Queue {
    pub(super) fn set_grouping(&mut self, is_on: bool) {
        if is_on {
            self.groups.get_or_insert_default();
        } else if let Some(groups) = self.groups.take() {
            let parked = groups.busy.values().flat_map(|group| &group.parked);
            parked.for_each(|id| _ = self.backlog.unpark(MessageId(id)));
        }
    }

    #[inline]
    pub(super) fn group_of(&self, message: &Message) -> Option<u64> {
        self.groups.as_ref()?;
        Some(message.properties().group()?.fingerprint() as u64)
    }

    pub(super) fn group_holding(&self, id: MessageId) -> Option<u64> {
        self.groups.as_ref()?.of_unacked.get(&id).copied()
    }

    /// Who may have this message of the group.
    pub(super) fn claim(&self, group: u64, id: MessageId) -> Claim {
        let Some(group) = self.groups.as_ref().and_then(|groups| groups.busy.get(&group)) else {
            return Claim::Free;
        };
        match (group.unacked, group.holder) {
            _ if group.retrying > 0 || group.parked.min().is_some_and(|first| first < id.0) => {
                Claim::Blocked
            }
            (0, _) => Claim::Free,
            (_, holder) => holder.map_or(Claim::Blocked, Claim::HeldBy),
        }
    }

    pub(super) fn park(&mut self, group: u64, id: MessageId, site: &Site) {
        self.backlog.park(id, &site.store);
        self.groups.get_or_insert_default().busy.entry(group).or_default().parked.insert(id.0);
    }

    pub(super) fn hold_group(
        &mut self,
        group: u64,
        delivery: &Delivery,
        holder: Option<ConsumerId>,
    ) {
        if delivery.needs_ack {
            self.groups.get_or_insert_default().of_unacked.insert(delivery.id, group);
        }
        self.update_group(group, |group| {
            group.holder = holder;
            group.unacked += u32::from(delivery.needs_ack);
        });
    }

    pub(super) fn release_group(&mut self, id: MessageId) {
        if let Some(group) = self.groups.as_mut().and_then(|groups| groups.of_unacked.remove(&id)) {
            self.update_group(group, |group| group.unacked -= 1);
        }
    }

    /// A ready message of the group has been taken out.
    pub(super) fn leave_group(&mut self, group: u64, id: MessageId) {
        self.update_group(group, |group| _ = group.parked.remove(id.0));
    }

    pub(super) fn block_group(&mut self, group: u64) {
        self.update_group(group, |group| group.retrying += 1);
    }

    pub(super) fn unblock_group(&mut self, group: u64) {
        // The retry may have begun before grouping was last turned on.
        self.update_group(group, |group| group.retrying = group.retrying.saturating_sub(1));
    }

    /// For when a message of an unknown group has been lost.
    pub(super) fn unpark_all(&mut self) {
        let busy = self.groups.iter().flat_map(|groups| groups.busy.keys().copied());
        busy.collect::<Vec<_>>().into_iter().for_each(|group| self.update_group(group, |_| {}));
    }

    /// Any change may let the group's next message go.
    fn update_group(&mut self, key: u64, change: impl FnOnce(&mut Group)) {
        let Some(groups) = &mut self.groups else { return };
        let group = groups.busy.entry(key).or_default();
        change(group);
        while let Some(first) = group.parked.min()
            && group.parked.remove(first)
            && !self.backlog.unpark(MessageId(first))
        {}
        if group.unacked == 0 && group.retrying == 0 && group.parked.is_empty() {
            groups.busy.swap_remove(&key);
        }
    }
}
