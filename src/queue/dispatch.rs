//! Hands ready messages to getters and to consumers with credit.

use super::backlog::{Backlog, Item};
use super::consumers::Seat;
use super::groups::Claim;
use super::{Queue, SHARE, Site};
use crate::base::{Event, Time};
use crate::mail::{Answer, Delivery, MessageId, Notice, Post};
use crate::message::Message;
use crate::store::{Death, Store};

impl Queue {
    #[inline]
    pub(super) fn dispatch(&mut self, site: &mut Site, post: &mut Post) {
        if self.is_paused {
            return (0..self.getters.len()).for_each(|_| self.answer_empty(site, post));
        } else if self.stream.is_some() {
            return self.feed_readers(site, post);
        } else if self.selections.is_some() {
            return self.dispatch_selectively(site, post);
        }
        for _ in 0..SHARE {
            if self.backlog.ready() == 0 && self.getters.is_empty() {
                return;
            }
            // `None` stands for the first getter.
            let mut seat = None;
            if self.getters.is_empty() {
                seat = self.consumers.next(self.reference.id, &mut site.outlets);
                if seat.is_none() {
                    return;
                }
            }
            match self.backlog.head(&site.store).filter(|id| self.may_hand_out(*id, site)) {
                Some(id) => match self.read_ready(id, site) {
                    Ok(Some(item)) => self.offer(item, seat, site, post),
                    Ok(None) => {}
                    Err(_paging) => return,
                },
                None if seat.is_none() => self.answer_empty(site, post),
                None => return,
            }
        }
        site.runnable.insert(self.reference.id);
    }

    /// Whether a message that came now would leave at once.
    pub(super) fn has_idle_consumer(&mut self, site: &mut Site, post: &mut Post) -> bool {
        self.dispatch(site, post);
        let has_readers = self.stream.as_ref().is_some_and(|it| it.has_readers_at_the_end());
        !self.is_paused
            && (has_readers || self.consumers.next(self.reference.id, &mut site.outlets).is_some())
    }

    /// The consumer whose turn it is, if it will never ask about its delivery again.
    #[inline]
    pub(super) fn express_consumer(&mut self, site: &mut Site) -> Option<Seat> {
        let seat = self.consumers.next(self.reference.id, &mut site.outlets)?;
        self.consumers[seat].no_ack.then_some(seat)
    }

    #[inline]
    pub(super) fn deliver_express(
        &mut self,
        seat: Seat,
        message: Message,
        site: &mut Site,
        post: &mut Post,
    ) {
        let delivery = Delivery::new(self.reference, MessageId(0), message);
        self.record_wait(site.now, site);
        self.deliver(seat, delivery, site, post);
        self.consumers.end_turn();
    }

    /// The consumer's credit has been claimed.
    #[inline(always)]
    pub(super) fn deliver(
        &mut self,
        seat: Seat,
        mut delivery: Delivery,
        site: &mut Site,
        post: &mut Post,
    ) {
        let consumer = &mut self.consumers[seat];
        (delivery.consumer, delivery.needs_ack) = (Some(consumer.id), !consumer.no_ack);
        delivery.counted = delivery.needs_ack && consumer.terms.shared.is_some();
        consumer.delivered += 1;
        consumer.unacked += u32::from(delivery.needs_ack);
        site.outlets[consumer.outlet].unwritten += delivery.message.weight();
        self.traffic.count_delivery(true, delivery.needs_ack, delivery.redelivered);
        let notice = Notice::Deliver(consumer.channel, delivery);
        self.send(notice, site, post);
    }

    /// Finds the head a taker, unless it has expired or its group is busy.
    #[inline(always)]
    pub(super) fn offer(
        &mut self,
        item: Item,
        mut seat: Option<Seat>,
        site: &mut Site,
        post: &mut Post,
    ) {
        if self.has_expired(&item, site.now) {
            return self.discard(&item, Death::Expired, site);
        }
        let in_turn = seat;
        let group = self.group_of(&item.message);
        if let Some(group) = group {
            match (self.claim(group, item.id), seat) {
                (Claim::Free, _) => {}
                (Claim::HeldBy(holder), Some(_))
                    if let Some(holder) = self.consumers.with_credit(holder, &site.outlets) =>
                {
                    seat = Some(holder);
                }
                _ => return self.park(group, item.id, site),
            }
        }
        if seat.is_some_and(|seat| !self.consumers[seat].claim_credit()) {
            return;
        }
        let delivery = self.hand_over(item, seat, Backlog::take_head, site);
        if let Some(group) = group {
            self.hold_group(group, &delivery, seat.map(|seat| self.consumers[seat].id));
        }
        let Some(seat) = seat else {
            self.traffic.count_delivery(false, delivery.needs_ack, delivery.redelivered);
            return self.answer_getter(
                Answer::Got { delivery, remaining: self.count() },
                site,
                post,
            );
        };
        self.deliver(seat, delivery, site, post);
        if in_turn == Some(seat) {
            self.consumers.end_turn();
        }
    }

    #[inline(always)]
    pub(super) fn hand_over(
        &mut self,
        Item { id, at, message }: Item,
        seat: Option<Seat>,
        take: impl FnOnce(&mut Backlog, MessageId, &Store),
        site: &mut Site,
    ) -> Delivery {
        let no_ack = seat.map_or_else(|| self.getters[0].1, |seat| self.consumers[seat].no_ack);
        let lane = self.backlog.lane(id.lane());
        if message.traits().persistent {
            self.hold = self.hold.max(site.store.lease(lane, id.seq()));
        }
        let mut delivery = Delivery::new(self.reference, id, message);
        (delivery.needs_ack, delivery.redelivered) = (!no_ack, self.backlog.is_redelivery(id));
        if delivery.redelivered {
            self.show_failures(&mut delivery, seat, site);
        }
        take(&mut self.backlog, id, &site.store);
        self.backlog.bytes = self.backlog.bytes.saturating_sub(delivery.body_bytes.into());
        if no_ack {
            self.backlog.settle(id.lane(), id.seq()..id.seq() + 1, &mut site.store);
        } else {
            self.unacked.add(&delivery);
        }
        self.record_wait(at, site);
        delivery
    }

    #[inline]
    pub(super) fn record_wait(&mut self, since: Time, site: &mut Site) {
        let micros = site.now.0.saturating_sub(since.0);
        self.waits.record(micros);
        site.counts.waits.record(micros);
    }

    pub(super) fn answer_empty(&mut self, site: &mut Site, post: &mut Post) {
        self.traffic[Event::GetEmpty] += 1;
        self.answer_getter(Answer::Empty, site, post);
    }

    fn answer_getter(&mut self, answer: Answer, site: &mut Site, post: &mut Post) {
        if let Some((getter, _)) = self.getters.pop_front() {
            self.send(Notice::Answer(getter, Box::new(Ok(answer))), site, post);
        }
    }
}
