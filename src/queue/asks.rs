//! What channels ask of a queue.

use super::schedule::Schedule;
use super::{Queue, Site};
use crate::base::{ChannelId, Refusal, Time};
use crate::mail::{Answer, Ask, ConsumerId, Notice, Post, Subscription};
use crate::message::Selector;
use crate::store::Store;
use crate::topology::{Arguments, QueueType};

const PRIORITY: &str = "x-priority";

impl Queue {
    pub(super) fn ask(
        &mut self,
        from: Option<ChannelId>,
        ask: Ask,
        site: &mut Site,
        post: &mut Post,
    ) {
        self.stir(site);
        // A lost consumer's deliveries come back right behind its cancel, and must go out first.
        if !matches!(ask, Ask::Cancel { .. } | Ask::Tune(..)) {
            self.catch_up(site, post);
        }
        if matches!(ask, Ask::Inspect | Ask::Get { .. } | Ask::Cancel { .. }) {
            self.last_used = site.now;
        }
        let subject = || self.spec.subject();
        let has_one_reader = self.options.kind == QueueType::Quorum && self.options.single_active;
        let answer = match ask {
            _ if !self.is_live() => Ok(Answer::Gone),
            Ask::Inspect => {
                let consumers =
                    self.consumers.len().min(if has_one_reader { 1 } else { usize::MAX });
                Ok(Answer::Counts { messages: self.count(), consumers: consumers as u32 })
            }
            Ask::Get { .. } | Ask::Purge if self.stream.is_some() => {
                Err(Refusal::NotImplemented("a stream does not support basic.get or queue.purge"))
            }
            Ask::Withdraw(_) if self.stream.is_some() => {
                Err(Refusal::NotImplemented("a stream gives up messages only as they age"))
            }
            Ask::Get { .. } if has_one_reader => Err(Refusal::Locked(subject())),
            Ask::Get { no_ack } => {
                self.getters.extend(from.map(|from| (from, no_ack)));
                return self.dispatch(site, post);
            }
            Ask::Purge => return self.purge(from, site),
            Ask::Delete { if_unused: true, .. } if !self.consumers.is_empty() => {
                Err(Refusal::InUse(subject()))
            }
            Ask::Delete { if_empty: true, .. } if self.count() > 0 || !self.retries.is_empty() => {
                Err(Refusal::NotEmpty(subject()))
            }
            Ask::Delete { .. } => return self.delete(from, site, post),
            Ask::ConsumeAmong(most, _) if self.consumers.len() > most as usize => {
                Ok(Answer::Counts {
                    messages: self.count(),
                    consumers: self.consumers.len() as u32,
                })
            }
            Ask::Consume(subscription) | Ask::ConsumeAmong(_, subscription) => {
                self.subscribe(*subscription, site)
            }
            Ask::Tune(consumer, terms) => {
                self.consumers.tune(consumer, terms);
                Ok(Answer::Done)
            }
            Ask::Cancel { consumer, keep_queue } => {
                if self.cancel(consumer, site) && self.spec.auto_delete && !keep_queue {
                    return self.delete(from, site, post);
                }
                Ok(Answer::Done)
            }
            Ask::Browse(browse, selector) => {
                let selector = selector.and_then(|text| Selector::parse(&text).ok()?);
                Ok(Answer::Page(self.browse(*browse, selector.as_ref(), site)))
            }
            Ask::Withdraw(chosen) => Ok(self.take_chosen(chosen, site)),
            Ask::Errand(_) => Err(Refusal::NotImplemented("this broker is not in a cluster")),
            Ask::Ends => Ok(Answer::Ends(self.ends(site))),
            Ask::Oldest => Ok(self.oldest(site).map_or(Answer::Paging, |at| {
                Answer::Oldest((at != Time::NEVER).then(|| site.now.since(at)))
            })),
        };
        if let Some(to) = from {
            self.send(Notice::Answer(to, Box::new(answer)), site, post);
        }
    }

    /// The ready messages, as AMQP counts them.
    pub(super) fn count(&self) -> u32 {
        self.backlog.ready().try_into().unwrap_or(u32::MAX)
    }

    pub(super) fn end_leases(&self, store: &mut Store) {
        self.backlog.lanes().for_each(|(_, lane)| store.end_lease(lane));
    }

    fn subscribe(
        &mut self,
        subscription: Subscription,
        site: &mut Site,
    ) -> Result<Answer, Refusal> {
        let of = self.spec.subject();
        let arguments = Arguments { of: &of, table: subscription.arguments.table() };
        if self.stream.is_some() {
            arguments.forbid(&[PRIORITY], "every consumer of a stream gets every message")?;
        }
        let priority = arguments.int(PRIORITY, i64::MIN..=i64::MAX)?.unwrap_or(0);
        let (id, reader) = (subscription.id, self.reader_for(&subscription, arguments, site)?);
        let start = reader.as_ref().and_then(|reader| reader.start());
        let selector = if reader.is_none() { arguments.selector()? } else { None };
        let selector = selector.map(|(_, selector)| selector);
        if !self.consumers.add(
            subscription,
            priority,
            reader,
            selector.is_some(),
            &mut site.outlets,
        ) {
            return Err(Refusal::ExclusiveUse(of));
        }
        selector.into_iter().for_each(|it| self.selections.get_or_insert_default().add(id, it));
        Ok(start.map_or(Answer::Done, Answer::Reading))
    }

    /// Says whether the last consumer has left.
    fn cancel(&mut self, consumer: ConsumerId, site: &mut Site) -> bool {
        self.stream.iter_mut().for_each(|stream| stream.forget(consumer));
        self.consumers.remove(consumer);
        self.forget_selection(consumer);
        let was_last = self.consumers.are_all_gone();
        if was_last {
            self.end_leases(&mut site.store);
        }
        was_last
    }

    pub(super) fn clear(&mut self, site: &mut Site) {
        self.end_all_retries(site);
        self.backlog.purge(&mut site.store);
        self.schedule.iter_mut().for_each(|schedule| **schedule = Schedule::default());
        self.groups.iter_mut().for_each(|groups| groups.purge());
    }

    fn purge(&mut self, from: Option<ChannelId>, site: &mut Site) {
        let answer = Box::new(Ok(Answer::Removed(self.count())));
        self.clear(site);
        if let Some(from) = from {
            let mark = self.reference.durable.then(|| site.store.hurry());
            site.receipts.add(Notice::Answer(from, answer), mark, false);
        }
    }
}
