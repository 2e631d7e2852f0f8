//! Consumes and gets, and acks, requeues, rejects or sits on what it is given. One that works in
//! transactions publishes in them too.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use amq_protocol::protocol::basic::{self, AMQPMethod};
use amq_protocol::protocol::{AMQPClass, channel, tx};

use super::{Pace, any_route};
use crate::dice::Dice;
use crate::model::{CopyId, Found, Model, Order, Presence, Reading, Tick, TransactionId};
use crate::plan::QueueId;
use crate::world::{Cx, Heard, Next, Role};

#[derive(Debug)]
pub struct Worker {
    channel: Tick,
    pace: Pace,
    habits: Habits,
    stage: Stage,
    awaited: Option<Request>,
    consumers: BTreeMap<QueueId, Reading>,
    orders: BTreeMap<QueueId, Order>,
    /// Deliveries by tag: those that it will deal with, and those that it keeps to the end.
    held: BTreeMap<u64, CopyId>,
    hoard: BTreeMap<u64, CopyId>,
    /// Settled outside a transaction, and so not for certain until a `close-ok`.
    settled: Vec<CopyId>,
}

#[derive(Debug)]
struct Habits {
    sources: Vec<QueueId>,
    transacts: bool,
    /// It does nothing but publish, in its transactions.
    only_commits: bool,
    only_gets: bool,
    no_ack: bool,
    prefetch: basic::Qos,
    hoarding_odds: usize,
}

#[derive(Debug, PartialEq)]
enum Stage {
    New,
    Working,
    Closing,
}

#[derive(Debug)]
enum Request {
    Consume,
    Cancel(QueueId),
    Get(Reading),
    Commit(TransactionId),
    Rollback,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Ack,
    Reject,
    Requeue,
}

impl Worker {
    pub fn new(model: &mut Model, dice: &mut Dice) -> Self {
        // Asking for a deleted queue closes the channel, which would requeue what it has of other
        // queues before the model could know. So such a queue is a worker's only source.
        let mut sources: Vec<_> = (0..dice.scale(3)).map(|_| model.plan.any_queue(dice)).collect();
        if sources.iter().any(|queue| model.plan.queue(*queue).is_deleted) {
            sources.truncate(1);
        }
        let transacts = dice.one_in(2);
        let prefetch_count = dice.pick(&[0, 0, 1, 10, 100]);
        let habits = Habits {
            sources,
            transacts,
            only_commits: dice.one_in(4),
            only_gets: dice.one_in(5),
            no_ack: !transacts && dice.one_in(8),
            prefetch: basic::Qos { prefetch_count, global: dice.one_in(5) },
            hoarding_odds: dice.pick(&[4, 15, 10_000]),
        };
        Self {
            channel: model.tick(),
            pace: Pace::new(40, dice),
            habits,
            stage: Stage::New,
            awaited: None,
            consumers: BTreeMap::new(),
            orders: BTreeMap::new(),
            held: BTreeMap::new(),
            hoard: BTreeMap::new(),
            settled: Vec::new(),
        }
    }

    fn begin(&mut self, Cx { wire, .. }: &mut Cx) {
        self.stage = Stage::Working;
        wire.basic(AMQPMethod::Qos(self.habits.prefetch.clone()));
        if self.habits.transacts {
            wire.send(AMQPClass::Tx(tx::AMQPMethod::Select(tx::Select {})));
        }
    }

    fn ask_for_more(&mut self, Cx { wire, model, dice }: &mut Cx) -> Option<Request> {
        let (source, no_ack) = (dice.pick(&self.habits.sources), self.habits.no_ack);
        let [queue, consumer_tag] = [source.name(), source.name()].map(Into::into);
        if matches!(model.presence(source), Presence::Absent | Presence::Coming) {
            None
        } else if self.habits.only_gets || dice.one_in(8) {
            wire.basic(AMQPMethod::Get(basic::Get { queue, no_ack }));
            Some(Request::Get(model.begin_reading(source, no_ack)))
        } else if let Entry::Vacant(vacant) = self.consumers.entry(source) {
            let consume = basic::Consume { queue, consumer_tag, no_ack, ..Default::default() };
            wire.basic(AMQPMethod::Consume(consume));
            vacant.insert(model.begin_reading(source, no_ack));
            Some(Request::Consume)
        } else if dice.one_in(8) {
            wire.basic(AMQPMethod::Cancel(basic::Cancel { consumer_tag, nowait: false }));
            Some(Request::Cancel(source))
        } else {
            None
        }
    }

    /// Sends a verdict on some of what it holds.
    fn judge(&mut self, Cx { wire, dice, .. }: &mut Cx) -> Vec<(u64, CopyId, Verdict)> {
        let Some((&last, _)) = self.held.last_key_value() else { return Vec::new() };
        if self.hoard.is_empty() && dice.one_in(3) {
            wire.basic(AMQPMethod::Ack(basic::Ack { delivery_tag: last, multiple: true }));
            let all = std::mem::take(&mut self.held);
            return all.into_iter().map(|(tag, copy)| (tag, copy, Verdict::Ack)).collect();
        }
        let mut verdicts = Vec::new();
        for (delivery_tag, copy) in std::mem::take(&mut self.held) {
            let verdict = match dice.within(..16) {
                0 | 1 => {
                    self.held.insert(delivery_tag, copy);
                    continue;
                }
                2 => Verdict::Requeue,
                3 => Verdict::Reject,
                _ => Verdict::Ack,
            };
            let requeue = verdict == Verdict::Requeue;
            wire.basic(match verdict {
                Verdict::Ack => AMQPMethod::Ack(basic::Ack { delivery_tag, multiple: false }),
                _ => AMQPMethod::Reject(basic::Reject { delivery_tag, requeue }),
            });
            verdicts.push((delivery_tag, copy, verdict));
        }
        verdicts
    }

    fn settle(&mut self, cx: &mut Cx) {
        for (_, copy, verdict) in self.judge(cx) {
            match verdict {
                Verdict::Requeue => cx.model.returned(copy),
                Verdict::Ack | Verdict::Reject => self.note_settled(copy, cx.model),
            }
        }
    }

    fn note_settled(&mut self, copy: CopyId, model: &mut Model) {
        model.settled(copy);
        self.settled.push(copy);
    }

    fn transact(&mut self, cx: &mut Cx) -> Request {
        let verdicts = self.judge(cx);
        let Cx { wire, model, dice } = cx;
        let published: Vec<_> = (0..dice.within(..6))
            .map(|_| model.compose(any_route(&model.plan, dice), self.channel, dice))
            .inspect(|message| wire.publish(message))
            .collect();
        if dice.one_in(10) {
            wire.send(AMQPClass::Tx(tx::AMQPMethod::Rollback(tx::Rollback {})));
            model.rolled_back(&published);
            self.held.extend(verdicts.into_iter().map(|(tag, copy, _)| (tag, copy)));
            return Request::Rollback;
        }
        wire.send(AMQPClass::Tx(tx::AMQPMethod::Commit(tx::Commit {})));
        let mut settled = Vec::new();
        for (_, copy, verdict) in verdicts {
            match verdict {
                Verdict::Requeue => model.returned(copy),
                Verdict::Ack | Verdict::Reject => settled.push(copy),
            }
        }
        Request::Commit(model.committing(&published, settled))
    }

    fn receive(&mut self, reading: Reading, tag: u64, found: Found, cx: &mut Cx) {
        let copy = (reading.queue, found.id);
        if self.stage == Stage::Closing && !reading.no_ack {
            return cx.model.glimpsed(copy);
        }
        cx.model.delivered(reading, found, self.orders.entry(reading.queue).or_default());
        if reading.no_ack {
            self.note_settled(copy, cx.model);
        } else if cx.dice.one_in(self.habits.hoarding_odds) {
            self.hoard.insert(tag, copy);
        } else {
            self.held.insert(tag, copy);
        }
    }

    fn end_consumer(&mut self, queue: QueueId, model: &mut Model) {
        self.consumers.remove(&queue).into_iter().for_each(|reading| model.end_reading(reading));
    }

    fn let_go(&mut self, model: &mut Model) {
        let all = [&mut self.held, &mut self.hoard].map(std::mem::take);
        all.into_iter().flatten().for_each(|(_, copy)| model.returned(copy));
    }
}

impl Role for Worker {
    fn act(&mut self, cx: &mut Cx) -> Next {
        if cx.dice.one_in(150) {
            return Next::Vanish;
        } else if self.awaited.is_some() {
            return Next::Wait;
        } else if self.pace.is_over() {
            self.stage = Stage::Closing;
            self.let_go(cx.model);
            return Next::Close;
        } else if self.stage == Stage::New {
            self.begin(cx);
        }
        if !self.habits.transacts {
            self.settle(cx);
        }
        let commits = self.habits.transacts && (self.habits.only_commits || cx.dice.one_in(2));
        self.awaited = match commits {
            true => Some(self.transact(cx)),
            false => self.ask_for_more(cx),
        };
        self.pace.pause(cx.dice)
    }

    fn hear(&mut self, heard: Heard, cx: &mut Cx) {
        use AMQPClass::{Basic, Channel, Tx};
        let method = match heard {
            Heard::Method(method) => method,
            Heard::Message { consumer: Some(consumer), tag, redelivered, id } => {
                let reading = self.consumers[&QueueId::named(&consumer)];
                return self.receive(reading, tag, Found { id, redelivered }, cx);
            }
            Heard::Message { consumer: None, tag, redelivered, id } => {
                let Some(Request::Get(reading)) = self.awaited.take() else { panic!("no get") };
                self.receive(reading, tag, Found { id, redelivered }, cx);
                return cx.model.end_reading(reading);
            }
        };
        let may_be_refused = cx.model.plan.queue(self.habits.sources[0]).is_deleted;
        match (method, &self.awaited) {
            (Basic(AMQPMethod::QosOk(_)) | Tx(tx::AMQPMethod::SelectOk(_)), _) => return,
            (Basic(AMQPMethod::Cancel(cancel)), _) if may_be_refused => {
                return self.end_consumer(QueueId::named(cancel.consumer_tag.as_str()), cx.model);
            }
            (Channel(channel::AMQPMethod::Close(close)), Some(_))
                if may_be_refused && close.reply_code == 404 => {}
            (Basic(AMQPMethod::ConsumeOk(_)), Some(Request::Consume))
            | (Tx(tx::AMQPMethod::RollbackOk(_)), Some(Request::Rollback)) => {}
            (Basic(AMQPMethod::CancelOk(_)), Some(Request::Cancel(queue))) => {
                self.end_consumer(*queue, cx.model);
            }
            (Basic(AMQPMethod::GetEmpty(_)), Some(Request::Get(reading))) => {
                cx.model.end_reading(*reading);
            }
            (Tx(tx::AMQPMethod::CommitOk(_)), Some(Request::Commit(id))) => cx.model.committed(*id),
            (method, awaited) => panic!("a worker that awaits {awaited:?} has heard {method:?}"),
        }
        self.awaited = None;
    }

    fn end(&mut self, is_clean: bool, model: &mut Model) {
        self.let_go(model);
        if is_clean {
            self.settled.iter().for_each(|copy| model.settled_for_good(*copy));
            self.consumers.values().for_each(|reading| model.cut_off_reading(*reading));
        } else {
            self.settled.iter().for_each(|copy| model.returned(*copy));
        }
    }
}
