//! Consumes and gets from one queue, and acks, rejects, nacks or sits on what it is given. One that
//! works in transactions publishes in them too.

use std::collections::BTreeMap;

use amq_protocol::protocol::basic::{self, AMQPMethod};
use amq_protocol::protocol::{AMQPClass, channel, tx};

use crate::dice::Dice;
use crate::features::ledger::{ChannelId, ConsumerId, Ledger, TransactionId, Verdict};
use crate::features::plan::{Kind, number};
use crate::model::MessageId;
use crate::plan::QueueId;
use crate::roles::Pace;
use crate::world::{Cx, Heard, Next, Role, Witness};

#[derive(Debug)]
pub struct Worker {
    queue: QueueId,
    channel: ChannelId,
    /// `None` for one that acks everything, and stays.
    pace: Option<Pace>,
    habits: Habits,
    has_begun: bool,
    is_closing: bool,
    awaited: Option<Request>,
    consumer: Option<ConsumerId>,
    held: BTreeMap<u64, MessageId>,
}

#[derive(Debug, Default)]
struct Habits {
    transacts: bool,
    /// It commits to queues that may be full. A refusal closes its channel before the ledger can
    /// know, so it starts no consumer, and leaves no delivery out of a commit.
    risks_refusal: bool,
    no_ack: bool,
    prefetch_count: u16,
    /// One verdict in this many is no ack.
    failing_odds: usize,
}

#[derive(Clone, Copy, Debug)]
enum Request {
    Consume,
    Cancel,
    Get(ConsumerId),
    Commit(TransactionId),
    Rollback,
}

impl Worker {
    pub fn new(queue: QueueId, ledger: &mut Ledger, dice: &mut Dice) -> Self {
        let transacts = dice.one_in(3);
        let no_ack = !transacts && ledger.plan.queue(queue).is_leaky && dice.one_in(3);
        let habits = Habits {
            transacts,
            risks_refusal: transacts && dice.one_in(3),
            no_ack,
            prefetch_count: if no_ack { 0 } else { dice.pick(&[0, 1, 3, 10]) },
            failing_odds: dice.pick(&[1, 2, 5]),
        };
        Self { pace: Some(Pace::new(40, dice)), habits, ..Self::draining(queue, ledger, dice) }
    }

    pub fn draining(queue: QueueId, ledger: &mut Ledger, dice: &mut Dice) -> Self {
        Self {
            queue,
            channel: ledger.open_channel(),
            pace: None,
            habits: Habits { prefetch_count: dice.pick(&[0, 0, 20]), ..Habits::default() },
            has_begun: false,
            is_closing: false,
            awaited: None,
            consumer: None,
            held: BTreeMap::new(),
        }
    }

    fn begin(&mut self, Cx { wire, model, .. }: &mut Cx<Ledger>) {
        if self.habits.no_ack {
            model.begin_leak(self.queue);
        }
        let prefetch_count = self.habits.prefetch_count;
        wire.basic(AMQPMethod::Qos(basic::Qos { prefetch_count, global: false }));
        if self.habits.transacts {
            wire.send(AMQPClass::Tx(tx::AMQPMethod::Select(tx::Select {})));
        }
    }

    fn ask_for_more(&mut self, Cx { wire, model, dice }: &mut Cx<Ledger>) -> Option<Request> {
        let [queue, consumer_tag] = [self.queue.name(), "worker".into()].map(Into::into);
        let (plan, is_fickle) = (model.plan.queue(self.queue), self.pace.is_some());
        let may_get = is_fickle && !(plan.kind == Kind::Quorum && plan.has_single_active);
        let Habits { no_ack, risks_refusal, .. } = self.habits;
        match self.consumer {
            _ if may_get && (risks_refusal || dice.one_in(8)) => {
                wire.basic(AMQPMethod::Get(basic::Get { queue, no_ack }));
                Some(Request::Get(model.asking(self.queue, self.channel, None, no_ack)))
            }
            None if !risks_refusal => {
                let mut consume =
                    basic::Consume { queue, consumer_tag, no_ack, ..Default::default() };
                consume.arguments.insert("x-priority".into(), number(dice.pick(&[0, 0, 1])));
                wire.basic(AMQPMethod::Consume(consume));
                let prefetch = Some(self.habits.prefetch_count.into());
                self.consumer = Some(model.asking(self.queue, self.channel, prefetch, no_ack));
                Some(Request::Consume)
            }
            Some(consumer) if is_fickle && dice.one_in(12) => {
                wire.basic(AMQPMethod::Cancel(basic::Cancel { consumer_tag, nowait: false }));
                model.cancelling(consumer);
                Some(Request::Cancel)
            }
            _ => None,
        }
    }

    /// Sends a verdict on most of what it holds.
    fn judge(&mut self, Cx { wire, dice, .. }: &mut Cx<Ledger>) -> Vec<(u64, Verdict)> {
        use Verdict::{Ack, Fail, Reject, Return};
        let mut verdicts = Vec::new();
        for &delivery_tag in self.held.keys() {
            let verdict = match self.pace {
                Some(_) if !self.habits.risks_refusal && dice.one_in(5) => continue,
                Some(_) if dice.one_in(self.habits.failing_odds) => {
                    dice.pick(&[Reject, Fail, Fail, Return, Return])
                }
                _ => Ack,
            };
            let (multiple, requeue) = (false, verdict != Reject);
            wire.basic(match verdict {
                Ack => AMQPMethod::Ack(basic::Ack { delivery_tag, multiple }),
                Reject | Fail => AMQPMethod::Reject(basic::Reject { delivery_tag, requeue }),
                Return => AMQPMethod::Nack(basic::Nack { delivery_tag, multiple, requeue }),
            });
            verdicts.push((delivery_tag, verdict));
        }
        verdicts
    }

    fn settle(&mut self, verdicts: Vec<(u64, Verdict)>, ledger: &mut Ledger) -> Vec<MessageId> {
        let settle = |(tag, verdict)| {
            let id = self.held.remove(&tag).expect("it is held");
            ledger.settling(id, verdict, self.channel);
            id
        };
        verdicts.into_iter().map(settle).collect()
    }

    fn transact(&mut self, cx: &mut Cx<Ledger>) -> Request {
        let verdicts = self.judge(cx);
        let Cx { wire, model, dice } = cx;
        let mut published = Vec::new();
        for _ in 0..dice.within(..4) {
            let draft = model.plan.draft(model.plan.any_queue(dice), dice);
            if self.habits.risks_refusal || !model.plan.queue(draft.queue).refuses() {
                let id = model.sending(draft, self.channel);
                draft.publish(id, wire);
                published.push(id);
            }
        }
        if dice.one_in(10) {
            wire.send(AMQPClass::Tx(tx::AMQPMethod::Rollback(tx::Rollback {})));
            let transaction = model.committing(published, Vec::new());
            model.aborted(transaction);
            return Request::Rollback;
        }
        wire.send(AMQPClass::Tx(tx::AMQPMethod::Commit(tx::Commit {})));
        let settled = self.settle(verdicts, model);
        let transaction = model.committing(published, settled);
        if self.habits.risks_refusal {
            model.may_be_refused(transaction);
        }
        Request::Commit(transaction)
    }

    fn let_go(&mut self, ledger: &mut Ledger) {
        self.is_closing = true;
        self.settle(self.held.keys().map(|tag| (*tag, Verdict::Fail)).collect(), ledger);
        ledger.leaving(self.channel, false);
    }
}

impl Role<Ledger> for Worker {
    fn act(&mut self, cx: &mut Cx<Ledger>) -> Next {
        if self.pace.is_some() && !self.habits.no_ack && cx.dice.one_in(150) {
            return Next::Vanish;
        } else if self.awaited.is_some() {
            return Next::Wait;
        } else if self.pace.as_ref().is_some_and(Pace::is_over) {
            self.let_go(cx.model);
            return Next::Close;
        } else if !std::mem::replace(&mut self.has_begun, true) {
            self.begin(cx);
        }
        if !self.habits.transacts {
            let verdicts = self.judge(cx);
            self.settle(verdicts, cx.model);
        }
        let commits = self.habits.transacts && cx.dice.one_in(2);
        self.awaited = if commits { Some(self.transact(cx)) } else { self.ask_for_more(cx) };
        self.pace.as_mut().map_or(Next::Wait, |pace| pace.pause(cx.dice))
    }

    fn hear(&mut self, heard: Heard, Cx { wire, model, .. }: &mut Cx<Ledger>) {
        use AMQPClass::{Basic, Channel, Tx};
        let method = match heard {
            Heard::Method(method) => method,
            // The broker may have taken it back already.
            Heard::Message { .. } if self.is_closing || model.is_stopping() => return,
            Heard::Message { consumer, tag, id, .. } => {
                let to = match self.awaited.take_if(|_| consumer.is_none()) {
                    Some(Request::Get(getter)) => getter,
                    _ => self.consumer.expect("only a consumer is sent deliveries"),
                };
                model.delivered(id, to, &wire.headers);
                match self.habits.no_ack {
                    true => model.settling(id, Verdict::Ack, self.channel),
                    false => _ = self.held.insert(tag, id),
                }
                return;
            }
        };
        match (method, self.awaited) {
            (Basic(AMQPMethod::QosOk(_)) | Tx(tx::AMQPMethod::SelectOk(_)), _) => return,
            (Basic(AMQPMethod::ConsumeOk(_)), Some(Request::Consume))
            | (Basic(AMQPMethod::GetEmpty(_)), Some(Request::Get(_)))
            | (Tx(tx::AMQPMethod::RollbackOk(_)), Some(Request::Rollback)) => {}
            (Basic(AMQPMethod::CancelOk(_)), Some(Request::Cancel)) => self.consumer = None,
            (Tx(tx::AMQPMethod::CommitOk(_)), Some(Request::Commit(id))) => model.committed(id),
            (Channel(channel::AMQPMethod::Close(close)), Some(Request::Commit(id)))
                if self.habits.risks_refusal && close.reply_code == 406 =>
            {
                model.aborted(id)
            }
            (method, awaited) => panic!("a worker that awaits {awaited:?} has heard {method:?}"),
        }
        self.awaited = None;
    }

    fn end(&mut self, is_clean: bool, ledger: &mut Ledger) {
        self.let_go(ledger);
        ledger.ended(self.channel, is_clean);
        if self.habits.no_ack && is_clean {
            ledger.end_leak(self.queue);
        }
    }
}
