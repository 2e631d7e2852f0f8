//! Streams: a queue that is never consumed. Each consumer reads it with a cursor of its own, and a
//! message's number in the lane is its offset. Retention is the queue's TTL and length limit.

use std::ops::Range;
use std::time::Duration;

use super::backlog::{Item, Paging};
use super::consumers::Seat;
use super::{Queue, SHARE, Site};
use crate::base::{IndexSet, QueueRef, Refusal, Time};
use crate::mail::{ConsumerId, Delivery, MessageId, Post, Subscription};
use crate::message::{Message, STREAM_OFFSET as OFFSET, Selector, Value};
use crate::topology::{Arguments, age};

#[derive(Debug, Default)]
pub struct Stream {
    at_the_end: IndexSet<ConsumerId>,
    /// Where the end was for them.
    end: u64,
    pub is_shrinking: bool,
}

#[derive(Debug)]
pub struct Reader {
    /// The start is the next offset to read. Until the search for `since` is over, it ends later.
    offsets: Range<u64>,
    since: Time,
    /// Empty for no filter.
    wanted: IndexSet<Box<[u8]>>,
    wants_unlabelled: bool,
    selector: Option<Selector>,
}

const FILTER: &str = "x-stream-filter";
const UNFILTERED: &str = "x-stream-match-unfiltered";

impl Stream {
    pub fn has_readers_at_the_end(&self) -> bool {
        !self.at_the_end.is_empty()
    }

    pub fn is_at_the_end(&self, reader: ConsumerId) -> bool {
        self.at_the_end.contains(&reader)
    }

    pub fn forget(&mut self, reader: ConsumerId) {
        self.at_the_end.swap_remove(&reader);
    }
}

impl Queue {
    pub(super) fn reader_for(
        &self,
        subscription: &Subscription,
        arguments: Arguments<'_>,
        site: &Site,
    ) -> Result<Option<Box<Reader>>, Refusal> {
        if self.stream.is_none() {
            return arguments
                .forbid(&[OFFSET, FILTER, UNFILTERED], "only a stream takes it")
                .map(|()| None);
        } else if subscription.no_ack {
            return Err(Refusal::NotImplemented(
                "a stream does not support automatic acknowledgement",
            ));
        } else if subscription.terms.prefetch == 0 {
            return Err(Refusal::Precondition("consumer prefetch count is not set for a stream"));
        }
        let end = site.store.next_seq(self.backlog.lane(0));
        let from = |offset: u64| (offset..offset, Time(0));
        let expected = "first, last, next, an offset, a timestamp or an age such as 1h";
        let start = arguments.read(OFFSET, expected, |value| match value {
            Value::Text(b"first") => Some(from(0)),
            Value::Text(b"last") => Some(from(end.saturating_sub(1))),
            Value::Text(b"next") => Some(from(end)),
            Value::Int(offset) => Some(from(offset.clamp(0, MessageId::SEQ_MAX as i64) as u64)),
            Value::Timestamp(seconds) => Some((0..end, Time(0) + Duration::from_secs(seconds))),
            _ => Some((0..end, site.now - age(value)?)),
        })?;
        let wanted =
            arguments.read(FILTER, "a string or an array of strings", |value| match value {
                Value::Array(labels) => {
                    labels.iter().map(|label| label.text().map(Box::from)).collect()
                }
                _ => Some(IndexSet::from_iter([value.text()?.into()])),
            })?;
        let ((offsets, since), wanted) = (start.unwrap_or(from(end)), wanted.unwrap_or_default());
        Ok(Some(Box::new(Reader {
            offsets,
            since,
            wanted,
            wants_unlabelled: arguments.flag(UNFILTERED)?,
            selector: arguments.selector()?.map(|(_, selector)| selector),
        })))
    }

    pub(super) fn feed_readers(&mut self, site: &mut Site, post: &mut Post) {
        let (stream, end) =
            (self.stream.get_or_insert_default(), site.store.next_seq(self.backlog.lane(0)));
        if std::mem::replace(&mut stream.end, end) < end {
            stream.at_the_end.drain(..).for_each(|reader| self.consumers.refresh(reader, |_| {}));
        }
        let mut paging = Vec::new();
        let has_more = (0..SHARE).all(|_| {
            let Some(seat) = self.consumers.next(self.reference.id, &mut site.outlets) else {
                return false;
            };
            if self.feed(seat, site, post).is_err() {
                // One reader's cold read must not hold up the others.
                paging.push(self.consumers[seat].id);
                self.consumers.rest(seat);
            }
            true
        });
        paging.into_iter().for_each(|reader| self.consumers.refresh(reader, |_| {}));
        if has_more {
            site.runnable.insert(self.reference.id);
        }
        site.store.spill_read(self.backlog.lane(0));
    }

    /// Takes one step for a reader: of its search, past a message, or to a delivery.
    fn feed(&mut self, seat: Seat, site: &mut Site, post: &mut Post) -> Result<(), Paging> {
        let consumer = &mut self.consumers[seat];
        let reader = consumer.reader.as_mut().expect("a stream's consumer has one");
        let Range { start, end } = reader.offsets;
        let probe = start + end.saturating_sub(start) / 2;
        let found = site.store.first_unsettled(self.backlog.lane(0), probe);
        let item = found
            .map(|seq| self.backlog.read(MessageId::new(0, seq), &mut site.store))
            .transpose()?;
        match item {
            Some(None) => {}
            Some(Some(item)) if start < end && item.at < reader.since => {
                reader.offsets.start = probe + 1
            }
            _ if start < end => reader.offsets.end = probe,
            None => {
                self.stream.get_or_insert_default().at_the_end.insert(consumer.id);
                self.consumers.rest(seat);
            }
            Some(Some(item)) if !reader.wants(&item.message) => {
                reader.offsets.start = item.id.seq() + 1
            }
            Some(Some(item)) => self.deliver_copy(seat, item, site, post),
        }
        Ok(())
    }

    fn deliver_copy(
        &mut self,
        seat: Seat,
        Item { id, at, message }: Item,
        site: &mut Site,
        post: &mut Post,
    ) {
        let consumer = &mut self.consumers[seat];
        if consumer.claim_credit() {
            consumer.reader.iter_mut().for_each(|reader| reader.offsets.start = id.seq() + 1);
            // An ack only grants credit, so not even a transaction has anything to log for it.
            let queue = QueueRef { durable: false, ..self.reference };
            self.record_wait(at, site);
            self.deliver(
                seat,
                Delivery { shows_offset: true, ..Delivery::new(queue, id, message) },
                site,
                post,
            );
            self.consumers.end_turn();
        }
    }
}

impl Reader {
    /// Its next offset, unless it has yet to search for a time.
    pub fn start(&self) -> Option<u64> {
        self.offsets.is_empty().then_some(self.offsets.start)
    }

    fn wants(&self, message: &Message) -> bool {
        if self.selector.as_ref().is_some_and(|selector| !selector.matches(message)) {
            return false;
        }
        self.wanted.is_empty()
            || match message
                .properties()
                .headers()
                .get("x-stream-filter-value")
                .and_then(Value::text)
            {
                Some(label) => self.wanted.contains(label),
                None => self.wants_unlabelled,
            }
    }
}
