//! Deliveries that wait for an ack, and how long they may.

use std::ops::RangeInclusive;
use std::time::Duration;

use roaring::RoaringTreemap;

use super::watch::ACK_CHECKS;
use super::{Context, Peer};
use crate::base::{IndexSet, Numbered, QueueRef, Refusal, Time};
use crate::config::TIMEOUT_MIN;
use crate::mail::{ConsumerId, Delivery, MessageId, Post, Settlement, Verdict};
use crate::message::TableBuf;
use crate::topology::{Arguments, CONSUMER_TIMEOUT, QueueSpec};

#[derive(Debug, Default)]
pub struct Unacked {
    last_tag: u64,
    held: Numbered<Held>,
    /// Tags that timed out. A late ack for one is ignored.
    abandoned: RoaringTreemap,
}

#[derive(Clone, Copy, Debug)]
pub struct Held {
    queue: QueueRef,
    pub consumer: Option<ConsumerId>,
    id: MessageId,
    body_bytes: u32,
    /// The connection's ack clock when it was sent.
    since: u32,
}

impl Unacked {
    /// Gives a delivery its tag.
    #[inline]
    pub fn issue(&mut self, delivery: &Delivery, peer: &mut Peer) -> u64 {
        self.last_tag += 1;
        if delivery.needs_ack {
            let Delivery { queue, consumer, id, body_bytes, .. } = *delivery;
            self.held.push(
                self.last_tag,
                Held { queue, consumer, id, body_bytes, since: peer.ack_clock },
            );
            peer.has_unacked = true;
        }
        self.last_tag
    }

    /// For what is sent that is no delivery from a queue.
    pub fn skip_tag(&mut self) -> u64 {
        self.last_tag += 1;
        self.last_tag
    }

    pub fn last_tag(&self) -> u64 {
        self.last_tag
    }

    pub fn count(&self) -> usize {
        self.held.len()
    }

    pub fn of_consumers(&self) -> u32 {
        self.held.range(0).filter(|(_, held)| held.consumer.is_some()).count() as u32
    }

    pub fn has_abandoned(&self, tag: u64, multiple: bool) -> bool {
        self.abandoned.contains(tag)
            || (multiple && self.abandoned.min().is_some_and(|first| tag == 0 || first < tag))
    }

    /// Takes back what a transaction had settled.
    pub fn restore(&mut self, taken: impl Iterator<Item = (u64, Held)>) {
        let mut all: Vec<_> = taken.collect();
        if !all.is_empty() {
            all.extend(std::iter::from_fn(|| self.held.pop_first()));
            all.sort_by_key(|(tag, _)| *tag);
            all.into_iter().for_each(|(tag, held)| self.held.push(tag, held));
        }
    }

    #[inline]
    pub fn take(
        &mut self,
        tag: u64,
        multiple: bool,
        mut each: impl FnMut(u64, Held),
    ) -> Result<(), Refusal> {
        if !multiple {
            match self.held.remove(tag) {
                Some(held) => each(tag, held),
                None if self.abandoned.remove(tag) => {}
                None => return Err(Refusal::UnknownTag(tag)),
            }
            return Ok(());
        }
        if tag != 0 && self.held.get(tag).is_none() && !self.abandoned.contains(tag) {
            return Err(Refusal::UnknownTag(tag));
        }
        let last = if tag == 0 { self.last_tag } else { tag };
        while self.held.first().is_some_and(|(first, _)| first <= last) {
            let (tag, held) = self.held.pop_first().expect("there is a first");
            each(tag, held);
        }
        if !self.abandoned.is_empty() {
            self.abandoned.remove_range(..=last);
        }
        Ok(())
    }

    /// Takes the first of these tags that is held.
    #[inline]
    pub fn take_first(&mut self, tags: RangeInclusive<u64>) -> Option<(u64, Held)> {
        let (tag, _) = self.held.first_from(*tags.start()).filter(|(tag, _)| tag <= tags.end())?;
        Some((tag, self.held.remove(tag)?))
    }

    /// Settles those that get a verdict, and returns how many of them were consumers'.
    pub fn requeue(
        &mut self,
        mut judge: impl FnMut(u64, &Held) -> Option<Verdict>,
        post: &mut Post,
    ) -> u32 {
        let (mut freed, mut all) = (0, std::mem::take(&mut self.held));
        while let Some((tag, held)) = all.pop_first() {
            match judge(tag, &held) {
                Some(verdict) => {
                    freed += u32::from(held.consumer.is_some());
                    post.settle(held.settlement(verdict));
                }
                None => self.held.push(tag, held),
            }
        }
        freed
    }

    /// As `requeue`, for deliveries that the client may yet ack.
    pub fn abandon(&mut self, is_chosen: impl Fn(&Held) -> bool, post: &mut Post) -> u32 {
        let mut abandoned = std::mem::take(&mut self.abandoned);
        let judge =
            |tag, held: &Held| (is_chosen(held) && abandoned.insert(tag)).then_some(Verdict::Fail);
        let freed = self.requeue(judge, post);
        self.abandoned = abandoned;
        freed
    }

    /// The periodic check. Returns who has kept a delivery for longer than its timeout.
    pub fn overdue(
        &mut self,
        peer: &mut Peer,
        timeout: impl Fn(Option<ConsumerId>) -> Duration,
    ) -> IndexSet<Option<ConsumerId>> {
        self.held.shrink();
        peer.has_unacked |= !self.held.is_empty();
        let oldest = self.held.range(0).map(|(_, held)| held);
        let old = oldest.take_while(|held| peer.ack_clock - held.since > ACK_CHECKS);
        old.filter(|held| held.age(peer) > timeout(held.consumer)).map(|it| it.consumer).collect()
    }
}

impl Peer {
    /// How long a consumer may keep a delivery. The connection checks often enough from now on.
    pub fn ack_timeout(
        &mut self,
        queue: &QueueSpec,
        arguments: &TableBuf,
        cx: &Context,
    ) -> Result<Duration, Refusal> {
        let arguments = Arguments { of: &queue.subject(), table: arguments.table() };
        let chosen = arguments.millis(CONSUMER_TIMEOUT, 1)?.or(queue.options().consumer_timeout);
        let timeout = chosen.unwrap_or(cx.config.limits.unacked_time).max(TIMEOUT_MIN);
        self.ack_step = self.ack_step.min(timeout / ACK_CHECKS);
        Ok(timeout)
    }

    /// When to look for overdue acks.
    pub fn next_ack_check(&mut self, now: Time) -> Time {
        if self.has_unacked {
            self.ack_check_due = self.ack_check_due.min(now + self.ack_step);
        }
        self.ack_check_due
    }

    /// Says whether the time has come. The clock stands still while the socket is not read.
    pub fn begin_ack_check(&mut self, now: Time, is_listening: bool) -> bool {
        let is_due = self.ack_check_due <= now;
        if is_due {
            (self.ack_check_due, self.has_unacked) = (Time::NEVER, false);
            self.ack_clock += u32::from(is_listening);
        }
        is_due
    }
}

impl Held {
    pub fn age(&self, peer: &Peer) -> Duration {
        peer.ack_step * (peer.ack_clock - self.since)
    }

    #[inline]
    pub fn settlement(&self, verdict: Verdict) -> Settlement {
        let Self { queue, consumer, id, body_bytes, .. } = *self;
        Settlement { queue, consumer, first: id, count: 1, body_bytes: body_bytes.into(), verdict }
    }
}
