//! What an operator can see of a queue, and how one takes messages from the middle of it.

use serde::{Deserialize, Serialize};

use super::backlog::{Item, Paging};
use super::{Life, Queue, SHARE, Site};
use crate::base::{QueueId, Time, Traffic, Waits};
use crate::mail::{Answer, Browse, ConsumerId, Delivery, MessageId, Page, Sighting};
use crate::message::Selector;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct QueueReport {
    pub id: QueueId,
    pub is_internal: bool,
    pub ready: u64,
    pub unacked: u64,
    /// Those that wait for a retry.
    pub delayed: u64,
    /// Of the ready and the delayed ones.
    pub ready_bytes: u64,
    pub unacked_bytes: u64,
    pub consumers: u64,
    pub single_active: Option<ConsumerId>,
    pub traffic: Traffic,
    pub waits: Waits,
}

/// The messages that are out with channels.
#[derive(Debug, Default)]
pub struct Unacked {
    pub messages: u64,
    pub bytes: u64,
}

/// Passing over a message needs no read, so a step can do far more of that.
const READ_COST: u64 = 8;
const SKIPS_MAX: u64 = READ_COST * SHARE as u64;
const STEP_BYTES_MAX: usize = 1 << 20;

impl Queue {
    pub(super) fn report(&self) -> Option<QueueReport> {
        (self.life != Life::Removed).then(|| QueueReport {
            id: self.reference.id,
            is_internal: self.is_internal,
            ready: self.backlog.ready(),
            unacked: self.unacked.messages,
            delayed: self.retries.len() as u64,
            ready_bytes: self.backlog.bytes,
            unacked_bytes: self.unacked.bytes,
            consumers: self.consumers.len() as u64,
            single_active: self.consumers.single_active(),
            traffic: self.traffic,
            waits: self.waits,
        })
    }

    /// Takes one bounded step through the ready messages, and disturbs none.
    pub(super) fn browse(
        &mut self,
        mut rest: Browse,
        selector: Option<&Selector>,
        site: &mut Site,
    ) -> Page {
        let (mut found, mut skips, mut bytes) = (Vec::new(), 0, 0);
        while rest.count > 0 && skips < SKIPS_MAX && bytes < STEP_BYTES_MAX {
            let Some(id) = self.first_ready_from(rest.from, site) else {
                rest.count = 0;
                break;
            };
            if rest.skip > 0 && selector.is_none() {
                (rest.skip, skips) = (rest.skip - 1, skips + 1);
            } else {
                let Ok(item) = self.read_ready(id, site) else { break };
                skips += READ_COST;
                let item = item.filter(|item| selector.is_none_or(|it| it.matches(&item.message)));
                if item.is_some() && rest.skip > 0 {
                    rest.skip -= 1;
                } else if let Some(Item { at, message, .. }) = item {
                    (rest.count, bytes) = (rest.count - 1, bytes + message.weight());
                    let (age, redelivered) = (site.now.since(at), self.backlog.is_redelivery(id));
                    found.push(Sighting { id, age, redelivered, message });
                }
            }
            rest.from = MessageId(id.0 + 1);
        }
        Page { found, rest, ready: self.backlog.ready() }
    }

    /// Hands out those of these messages that are ready, to be settled as deliveries are. They have
    /// been browsed, so the operator has their contents.
    pub(super) fn take_chosen(&mut self, chosen: Box<[Sighting]>, site: &mut Site) -> Answer {
        let mut taken = Vec::new();
        for Sighting { id, message, .. } in chosen {
            if self.backlog.is_ready(id, &site.store) {
                self.withdraw(id, &message, site);
                let delivery = Delivery::new(self.reference, id, message);
                self.unacked.add(&delivery);
                taken.push(Delivery { needs_ack: true, ..delivery });
            }
        }
        Answer::Withdrawn(taken)
    }

    /// When the oldest ready message came, or `Time::NEVER` if there is none.
    pub(super) fn oldest(&mut self, site: &mut Site) -> Result<Time, Paging> {
        let mut oldest = Time::NEVER;
        for lane in 0..=self.last_lane {
            if let Some(id) = self.backlog.first_ready(MessageId::new(lane, 0), &site.store) {
                oldest = oldest.min(self.read_ready(id, site)?.map_or(oldest, |item| item.at));
            }
        }
        Ok(oldest)
    }

    pub(super) fn ends(&self, site: &Site) -> Vec<MessageId> {
        self.backlog
            .lanes()
            .map(|(index, lane)| MessageId::new(index, site.store.next_seq(lane)))
            .collect()
    }

    fn first_ready_from(&self, from: MessageId, site: &Site) -> Option<MessageId> {
        let starts = (0..=from.lane().min(self.last_lane))
            .rev()
            .map(|lane| from.max(MessageId::new(lane, 0)));
        starts.into_iter().find_map(|start| self.backlog.first_ready(start, &site.store))
    }
}

impl Unacked {
    #[inline]
    pub fn add(&mut self, delivery: &Delivery) {
        self.messages += 1;
        self.bytes += u64::from(delivery.body_bytes);
    }
}
