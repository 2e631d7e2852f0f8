//! Declares the queues that are missing, and purges and deletes those that the plan allows.

use amq_protocol::protocol::queue::{self, AMQPMethod};
use amq_protocol::protocol::{AMQPClass, exchange};

use super::Pace;
use crate::dice::Dice;
use crate::model::{Presence, Route};
use crate::plan::QueueId;
use crate::world::{Cx, Heard, Next, Role};

#[derive(Debug)]
pub struct Operator {
    pace: Pace,
    /// The queue that the awaited answer is about.
    asked_about: Option<QueueId>,
    has_spare_exchange: bool,
}

impl Operator {
    pub fn new(dice: &mut Dice) -> Self {
        Self { pace: Pace::new(24, dice), asked_about: None, has_spare_exchange: false }
    }

    fn ask(&mut self, queue: QueueId, method: AMQPMethod, cx: &mut Cx) {
        self.asked_about = Some(queue);
        cx.wire.send(AMQPClass::Queue(method));
    }

    /// Says whether the queue needed anything.
    fn provide(&mut self, id: QueueId, cx: &mut Cx) -> bool {
        if cx.model.presence(id) == Presence::Absent {
            cx.model.declaring(id);
            self.ask(id, AMQPMethod::Declare(cx.model.plan.declaration(id)), cx);
        } else if cx.model.lacks_binding(id) {
            let (queue, exchange) = (id.name().into(), Route::FAN_OUT_EXCHANGE.into());
            self.ask(
                id,
                AMQPMethod::Bind(queue::Bind { queue, exchange, ..Default::default() }),
                cx,
            );
        }
        self.asked_about.is_some()
    }

    fn meddle(&mut self, cx: &mut Cx) {
        let id = cx.model.plan.any_queue(cx.dice);
        let (plan, queue) = (*cx.model.plan.queue(id), id.name().into());
        if plan.is_deleted && cx.dice.one_in(4) {
            cx.model.deleting(id);
            self.ask(id, AMQPMethod::Delete(queue::Delete { queue, ..Default::default() }), cx);
        } else if plan.is_purged && cx.dice.one_in(3) {
            cx.model.purging(id);
            self.ask(id, AMQPMethod::Purge(queue::Purge { queue, nowait: false }), cx);
        } else {
            self.churn(cx);
        }
    }

    /// Fills the log of definitions, so that it too rolls over and takes snapshots.
    fn churn(&mut self, cx: &mut Cx) {
        let (exchange, nowait) = ("spare".into(), true);
        self.has_spare_exchange = !self.has_spare_exchange;
        cx.wire.send(AMQPClass::Exchange(match self.has_spare_exchange {
            true => exchange::AMQPMethod::Declare(exchange::Declare {
                exchange,
                kind: "direct".into(),
                durable: true,
                nowait,
                ..Default::default()
            }),
            false => exchange::AMQPMethod::Delete(exchange::Delete {
                exchange,
                if_unused: false,
                nowait,
            }),
        }));
    }
}

impl Role for Operator {
    fn act(&mut self, cx: &mut Cx) -> Next {
        if self.asked_about.is_some() || cx.model.plan.queue_ids().any(|id| self.provide(id, cx)) {
            return Next::Wait;
        } else if self.pace.is_over() {
            return Next::Close;
        }
        self.meddle(cx);
        self.pace.pause(cx.dice)
    }

    fn hear(&mut self, heard: Heard, Cx { model, .. }: &mut Cx) {
        match (heard, self.asked_about.take()) {
            (Heard::Method(AMQPClass::Queue(answer)), Some(queue)) => match answer {
                AMQPMethod::DeclareOk(_) => model.declared(queue),
                AMQPMethod::BindOk(_) => model.bound(queue),
                AMQPMethod::PurgeOk(_) => model.purged(queue),
                AMQPMethod::DeleteOk(_) => model.deleted(queue),
                _ => panic!("the operator has heard {answer:?}"),
            },
            (heard, _) => panic!("the operator has heard {heard:?}"),
        }
    }
}
