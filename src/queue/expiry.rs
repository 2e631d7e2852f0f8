//! Message TTLs, and the delays of a delayed exchange's waiting room.
//!
//! A queue's own TTL runs out in the order of arrival, so it needs only each lane's first message.
//! Deadlines that messages bring with them go into a `Schedule`.

use std::ops::Range;

use super::backlog::{Item, Paging};
use super::schedule::{Entry, Step};
use super::{Queue, SHARE, Site};
use crate::base::Time;
use crate::mail::MessageId;
use crate::message::Message;
use crate::store::{Death, Lane};
use crate::topology::QueueType;

impl Queue {
    #[inline]
    pub(super) fn own_deadline(&self, at: Time, message: &Message) -> Time {
        let span = match self.options.kind {
            QueueType::WaitingRoom => Some(message.delay().unwrap_or_default()),
            QueueType::Classic | QueueType::Quorum if message.traits().expires => {
                message.properties().ttl()
            }
            _ => None,
        };
        span.map_or(Time::NEVER, |span| at + span)
    }

    /// A message with a TTL of 0 may still leave in the turn in which it came.
    #[inline]
    pub(super) fn has_expired(&self, Item { at, message, .. }: &Item, now: Time) -> bool {
        self.options.message_ttl.is_some_and(|ttl| *at + ttl < now)
            || self.own_deadline(*at, message) < now
    }

    /// Minds the deadline of a message that has just come, unless it has left already.
    pub(super) fn watch(&mut self, id: MessageId, deadline: Time, site: &mut Site) {
        if deadline != Time::NEVER {
            // Its presence is what has the deadlines of requeued messages looked up.
            self.schedule.get_or_insert_default();
        }
        if self.backlog.ready() == 0 {
            return;
        }
        self.stir(site);
        if let Some(ttl) = self.options.message_ttl {
            self.ttl_due = self.ttl_due.min(site.now + ttl);
        }
        if deadline != Time::NEVER {
            self.schedule_entry((deadline, id), site);
        }
        if deadline.min(self.ttl_due) <= site.now {
            self.expire(site);
        }
    }

    /// Minds the deadlines of messages that have come back, and who may have passed them by.
    pub(super) fn watch_again(&mut self, lane: u8, seqs: Range<u64>) {
        self.selections.iter_mut().for_each(|selections| selections.revisit(lane, seqs.clone()));
        self.ttl_due = Time(0);
        if let Some(schedule) = &mut self.schedule {
            schedule
                .unknown
                .push_back(MessageId::new(lane, seqs.start)..MessageId::new(lane, seqs.end));
        }
    }

    /// Minds the deadlines of a recovered lane. They are read in the background.
    pub(super) fn survey(&mut self, index: u8, lane: &Lane) {
        let all = self.options.kind == QueueType::WaitingRoom;
        for seqs in lane.ranges(all).filter(|_| self.stream.is_none()) {
            let ids = MessageId::new(index, seqs.start)..MessageId::new(index, seqs.end);
            self.schedule.get_or_insert_default().unknown.push_back(ids);
        }
    }

    /// Takes out what is due, and returns when to look again.
    pub(super) fn expire(&mut self, site: &mut Site) -> Time {
        if self.dead_letters.as_ref().is_some_and(|letters| letters.is_crowded()) {
            return Time::NEVER;
        }
        let by_queue = self.expire_by_queue_ttl(site).unwrap_or(Time::NEVER);
        by_queue.min(self.expire_by_schedule(site).unwrap_or(Time::NEVER))
    }

    fn expire_by_queue_ttl(&mut self, site: &mut Site) -> Result<Time, Paging> {
        let Some(ttl) = self.options.message_ttl else { return Ok(Time::NEVER) };
        if self.ttl_due > site.now {
            return Ok(self.ttl_due);
        }
        let (mut due, mut budget) = (Time::NEVER, SHARE);
        for lane in (0..=self.last_lane).rev() {
            while let Some(id) = self.backlog.first_ready(MessageId::new(lane, 0), &site.store) {
                let Some(item) = self.read_ready(id, site)? else { continue };
                budget = budget.saturating_sub(1);
                if item.at + ttl > site.now || budget == 0 {
                    due = due.min(item.at + ttl);
                    break;
                }
                self.discard(&item, Death::Expired, site);
            }
        }
        self.ttl_due = due;
        Ok(due)
    }

    fn expire_by_schedule(&mut self, site: &mut Site) -> Result<Time, Paging> {
        let mut work = 0;
        while work < SHARE {
            let Some(schedule) = &mut self.schedule else { return Ok(Time::NEVER) };
            work += 1;
            if let Some(ids) = schedule.unknown.front().cloned() {
                self.read_unknown(ids, site)?;
                continue;
            }
            match schedule.next(site.now) {
                Step::Wait(due) => return Ok(due),
                Step::Due(id) if self.backlog.is_ready(id, &site.store) => {
                    self.expire_scheduled(id, site)?
                }
                Step::Due(_) => {}
                Step::Read(block) => {
                    let (mut entries, mut ids) = (Vec::new(), block.clone());
                    while let Some(entry) = self.read_deadline(&mut ids, site)? {
                        work += 1;
                        entries.extend(Some(entry).filter(|(due, _)| *due != Time::NEVER));
                    }
                    self.schedule.get_or_insert_default().refill(&block, entries, site.now);
                }
            }
        }
        Ok(site.now)
    }

    fn expire_scheduled(&mut self, id: MessageId, site: &mut Site) -> Result<(), Paging> {
        // A waiting room counts no bytes and has no groups, so it needs only the number.
        if self.options.kind == QueueType::WaitingRoom {
            self.take_out(id, 0, site);
            self.bury(id, Death::Expired, site);
            return Ok(());
        }
        let item =
            self.read_ready(id, site).inspect_err(|_| self.schedule_entry((Time(0), id), site))?;
        item.inspect(|item| self.discard(item, Death::Expired, site));
        Ok(())
    }

    fn read_unknown(&mut self, mut ids: Range<MessageId>, site: &mut Site) -> Result<(), Paging> {
        let entry = self.read_deadline(&mut ids, site)?;
        let unknown = &mut self.schedule.get_or_insert_default().unknown;
        match entry {
            Some(_) => unknown[0] = ids,
            None => _ = unknown.pop_front(),
        }
        entry
            .filter(|(due, _)| *due != Time::NEVER)
            .inspect(|entry| self.schedule_entry(*entry, site));
        Ok(())
    }

    /// Takes the first ready message off the front of `ids`.
    fn read_deadline(
        &mut self,
        ids: &mut Range<MessageId>,
        site: &mut Site,
    ) -> Result<Option<Entry>, Paging> {
        let first = self.backlog.first_ready(ids.start, &site.store);
        let Some(id) = first.filter(|id| *id < ids.end) else { return Ok(None) };
        let item = self.read_ready(id, site)?;
        ids.start = MessageId(id.0 + 1);
        Ok(Some((item.map_or(Time::NEVER, |item| self.own_deadline(item.at, &item.message)), id)))
    }

    fn schedule_entry(&mut self, entry: Entry, site: &Site) {
        let schedule = self.schedule.get_or_insert_default();
        if schedule.insert(entry, site.now) {
            let first = self.backlog.first_ready(MessageId::new(entry.1.lane(), 0), &site.store);
            schedule.forget_before(first.unwrap_or(entry.1));
        }
    }
}
