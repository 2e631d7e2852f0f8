//! How a queue takes on its options: when it opens, and when a policy or an operator changes them.

use std::sync::Arc;

use super::tenure::reference;
use super::{Queue, Site};
use crate::base::Time;
use crate::message::Selector;
use crate::store::{LaneKey, Line};
use crate::topology::{QueueSpec, QueueType};

impl Queue {
    pub(super) fn reconfigure(&mut self, spec: &Arc<QueueSpec>, site: &mut Site) {
        let old = std::mem::replace(&mut self.options, spec.options());
        (self.spec, self.is_paused) = (spec.clone(), spec.is_paused);
        self.reference = reference(spec, self.tenure);
        if old.expires != self.options.expires {
            self.last_used = site.now;
        }
        self.equip(|_| None, site);
        self.recall_keys(site);
    }

    /// Gives the queue the lanes and the parts that its options need.
    pub(super) fn equip(
        &mut self,
        mut recovered: impl FnMut(u8) -> Option<LaneKey>,
        site: &mut Site,
    ) {
        let is_quorum = self.options.kind == QueueType::Quorum;
        // Lanes are never taken away, since they may hold messages.
        self.last_lane = self.last_lane.max(self.options.max_priority.unwrap_or(is_quorum.into()));
        for index in (0..=self.last_lane).skip(self.backlog.lanes().count()) {
            let id = self.tenure.replica.unwrap_or(self.spec.id);
            let open = || site.store.open_lane(id, Line::Priority(index), self.reference.durable);
            let lane = recovered(index).unwrap_or_else(open);
            self.survey(index, site.store.lane(lane));
            self.backlog.add_lane(lane, &site.store);
        }
        let has_two_ranks = is_quorum && self.options.max_priority.is_none();
        self.backlog.serve_two_to_one(has_two_ranks);
        self.consumers.set_single_active(self.options.single_active, is_quorum);
        if self.options.dead_letter_exchange.is_some() {
            self.dead_letters.get_or_insert_default();
        }
        self.set_grouping(self.options.groups);
        let selector = self.options.selector.as_deref();
        self.filter = selector.and_then(|text| Selector::parse(text).ok()?).map(Box::new);
        self.ttl_due = Time(0);
        self.stir(site);
    }
}
