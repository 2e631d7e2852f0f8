//! Draining: an AMQP 1.0 consumer asks for what there is, and to hear when that is all.

use super::consumers::Seat;
use super::{Queue, Site};
use crate::mail::{LinkCredit, Notice, Post};

impl Queue {
    /// Follows a dispatch. Whatever stopped that short has the queue tended again.
    pub(super) fn end_drains(&mut self, site: &mut Site, post: &mut Post) {
        let mut draining = std::mem::take(&mut self.consumers.draining);
        draining.retain(|id| {
            let Some(seat) = self.consumers.seat(*id) else { return false };
            let Some(LinkCredit { until, drains: true }) = self.consumers[seat].terms.link else {
                return false;
            };
            if self.has_more_for(seat, site) {
                return true;
            }
            let consumer = &mut self.consumers[seat];
            consumer.terms.link = Some(LinkCredit { until: consumer.delivered, drains: false });
            let notice = Notice::Drained(consumer.channel, *id, until);
            self.send(notice, site, post);
            false
        });
        self.consumers.draining = draining;
    }

    fn has_more_for(&mut self, seat: Seat, site: &Site) -> bool {
        let consumer = &self.consumers[seat];
        if self.is_paused || self.backlog.ready() == 0 {
            false
        } else if !consumer.has_credit() {
            // Its session has no room just now, and will ask again.
            consumer.terms.paused
        } else if let Some(stream) = &self.stream {
            !stream.is_at_the_end(consumer.id)
        } else if consumer.is_selective {
            self.has_more_to_select(consumer.id, site)
        } else {
            self.backlog.head(&site.store).is_some_and(|id| self.may_hand_out(id, site))
        }
    }
}
