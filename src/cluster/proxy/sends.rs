//! Publishes and commits, from when a proxy takes them until it knows what became of them.

use std::ops::Range;

use slab::Slab;

use super::Proxy;
use crate::base::{ChannelId, Refusal, Time};
use crate::cluster::Cx;
use crate::cluster::wire::Call;
use crate::mail::{Accepted, Answer, Move, Notice, Post};
use crate::message::Message;
use crate::store::Heard;

#[derive(Debug)]
pub struct Send {
    load: Load,
    /// When it began to wait for a session.
    since: Time,
}

#[derive(Debug)]
enum Load {
    Publish(Message, Receipt),
    Commit(Option<ChannelId>, Box<Move>),
}

/// How a publisher hears of one copy of its message.
#[derive(Clone, Copy, Debug)]
pub enum Receipt {
    Whole(Accepted),
    /// With whether the message is only for a consumer that is ready.
    Part(usize, bool),
}

/// Publishes to several queues, each of which gets one answer when all of them have given theirs.
#[derive(Debug, Default)]
pub struct Joins(Slab<Join>);

#[derive(Debug)]
struct Join {
    accepted: Accepted,
    awaited: usize,
    is_taken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Taken,
    Declined,
    Refused,
    /// It never left this node.
    Unsent,
    Unknown,
}

impl Joins {
    /// What to give each of a publish's queues.
    pub fn receipt(&mut self, accepted: Accepted, queues: usize, immediate: bool) -> Receipt {
        if queues == 1 && !immediate {
            return Receipt::Whole(accepted);
        }
        Receipt::Part(self.0.insert(Join { accepted, awaited: queues, is_taken: false }), immediate)
    }

    /// For a queue that is no longer there.
    pub fn pass_over(&mut self, receipt: Receipt, post: &mut Post) {
        self.finish(receipt, Fate::Declined, post);
    }

    fn finish(&mut self, receipt: Receipt, fate: Fate, post: &mut Post) {
        let rejected = !matches!(fate, Fate::Taken | Fate::Declined);
        let accepted = match receipt {
            Receipt::Whole(accepted) => Accepted { rejected, ..accepted },
            Receipt::Part(key, immediate) => {
                let join = &mut self.0[key];
                join.accepted.rejected |= rejected;
                join.is_taken |= fate != Fate::Declined;
                join.awaited -= 1;
                if join.awaited > 0 {
                    return;
                }
                let Join { accepted, is_taken, .. } = self.0.remove(key);
                post.answer(immediate.then_some(accepted.channel), Ok(Answer::Taken(is_taken)));
                accepted
            }
        };
        let shard = accepted.channel.shard();
        if let Some(Notice::Accepted(last)) = post.notices.last_mut(shard)
            && last.absorb(&accepted)
        {
            return;
        }
        post.notices.push(shard, Notice::Accepted(accepted));
    }
}

impl Proxy {
    pub fn publish(&mut self, message: Message, receipt: Receipt, cx: &mut Cx<'_>) {
        self.send(Load::Publish(message, receipt), cx);
    }

    pub(super) fn commit(&mut self, from: Option<ChannelId>, changes: Move, cx: &mut Cx<'_>) {
        self.send(Load::Commit(from, Box::new(changes)), cx);
    }

    pub(super) fn accepted(&mut self, numbers: Range<u64>, rejected: bool, cx: &mut Cx<'_>) {
        let fate = if rejected { Fate::Refused } else { Fate::Taken };
        (numbers.start..numbers.end.min(self.last_number + 1))
            .for_each(|it| self.finish(it, fate, cx));
    }

    pub(super) fn declined(&mut self, number: u64, cx: &mut Cx<'_>) {
        self.finish(number, Fate::Declined, cx);
    }

    pub(super) fn suspend_sends(&mut self, is_exact: bool, cx: &mut Cx<'_>) {
        self.sends.range_mut(0).for_each(|(_, send)| send.since = cx.now);
        if !is_exact {
            self.give_up_sends(Time::NEVER, cx);
        }
    }

    pub(super) fn send_again(&mut self, heard: Option<Heard>, cx: &mut Cx<'_>) {
        let Heard { last, refused, .. } = heard.unwrap_or_default();
        while let Some((number, _)) = self.sends.first().filter(|(number, _)| *number <= last) {
            // Only the latest refusal is remembered, so any before it may have been one too.
            let fate = if number > refused { Fate::Taken } else { Fate::Unknown };
            self.finish(number, fate, cx);
        }
        self.sends.range(0).for_each(|(number, send)| self.call(send.load.call(number), cx));
        self.last_sent = self.last_number;
    }

    /// Returns since when the oldest of the rest has waited.
    pub(super) fn give_up_sends(&mut self, too_old: Time, cx: &mut Cx<'_>) -> Time {
        while let Some((number, send)) = self.sends.first() {
            if send.since > too_old {
                return send.since;
            }
            self.finish(
                number,
                if number > self.last_sent { Fate::Unsent } else { Fate::Unknown },
                cx,
            );
        }
        self.sends.shrink();
        Time::NEVER
    }

    /// A message for a queue that is deleted has gone where it was sent.
    pub(super) fn drop_sends(&mut self, cx: &mut Cx<'_>) {
        let is_publish = |(_, send): &(u64, &Send)| matches!(send.load, Load::Publish(..));
        let publishes: Vec<_> = self.sends.range(0).filter(is_publish).map(|(it, _)| it).collect();
        publishes.into_iter().for_each(|number| self.declined(number, cx));
        self.give_up_sends(Time::NEVER, cx);
    }

    fn send(&mut self, mut load: Load, cx: &mut Cx<'_>) {
        self.last_number += 1;
        if self.is_open() {
            self.call(load.call(self.last_number), cx);
            self.last_sent = self.last_number;
        } else if let Load::Publish(message, _) = &mut load {
            message.detach();
        }
        self.sends.push(self.last_number, Send { load, since: cx.now });
    }

    fn finish(&mut self, number: u64, fate: Fate, cx: &mut Cx<'_>) {
        match self.sends.remove(number).map(|send| send.load) {
            Some(Load::Publish(_, receipt)) => cx.site.joins.finish(receipt, fate, cx.post),
            Some(Load::Commit(from, _)) => {
                let answer = match fate {
                    Fate::Taken => Ok(Answer::Done),
                    Fate::Declined | Fate::Refused => Err(VOID),
                    Fate::Unsent => Err(self.unavailable()),
                    Fate::Unknown => Err(Refusal::InDoubt(self.queue.subject())),
                };
                cx.post.answer(from, answer);
            }
            None => {}
        }
    }
}

const VOID: Refusal = Refusal::Precondition(
    "a queue of this transaction has failed over or been deleted, so nothing was committed",
);

impl Load {
    fn call(&self, number: u64) -> Call {
        match self {
            Self::Publish(message, receipt) => {
                let immediate = matches!(receipt, Receipt::Part(_, true));
                Call::Publish { number, immediate, message: message.clone() }
            }
            Self::Commit(_, changes) => Call::Commit { number, changes: changes.clone() },
        }
    }
}
