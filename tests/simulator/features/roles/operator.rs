//! Declares the plan's queues and its delayed exchange, or asks each queue for its length.
//! It may delete a queue first.

use amq_protocol::protocol::queue::{self, AMQPMethod};
use amq_protocol::protocol::{AMQPClass, exchange};

use crate::features::ledger::Ledger;
use crate::features::plan::{DELAYED_EXCHANGE, text};
use crate::plan::QueueId;
use crate::world::{Cx, Heard, Next, Role};

#[derive(Debug)]
pub struct Operator {
    only_counts: bool,
    deletes: Option<QueueId>,
    /// How many answers are to come, once it has asked.
    awaited: Option<usize>,
}

impl Operator {
    pub fn declaring() -> Self {
        Self { only_counts: false, deletes: None, awaited: None }
    }

    /// Deletes a queue that has no clients, and declares it again.
    pub fn replacing(queue: QueueId) -> Self {
        Self { deletes: Some(queue), ..Self::declaring() }
    }

    /// For a broker that is idle.
    pub fn counting() -> Self {
        Self { only_counts: true, ..Self::declaring() }
    }

    /// Returns how many answers to expect.
    fn ask(&self, Cx { wire, model, .. }: &mut Cx<Ledger>) -> usize {
        let (exchange, kind) = (DELAYED_EXCHANGE.into(), "x-delayed-message".into());
        let mut declare = exchange::Declare { exchange, kind, durable: true, ..Default::default() };
        declare.arguments.insert("x-delayed-type".into(), text("direct"));
        let mut methods = vec![AMQPClass::Exchange(exchange::AMQPMethod::Declare(declare))];
        if let Some(id) = self.deletes {
            let delete = queue::Delete { queue: id.name().into(), ..Default::default() };
            methods.push(AMQPClass::Queue(AMQPMethod::Delete(delete)));
        }
        for id in model.plan.queue_ids() {
            let [queue, routing_key] = [id.name(), id.name()].map(Into::into);
            let exchange = DELAYED_EXCHANGE.into();
            let bind = queue::Bind { queue, exchange, routing_key, ..Default::default() };
            let declare = queue::Declare {
                queue: bind.queue.clone(),
                durable: true,
                passive: self.only_counts,
                arguments: model.plan.queue(id).arguments(),
                ..Default::default()
            };
            methods.push(AMQPClass::Queue(AMQPMethod::Declare(declare)));
            methods.extend((!self.only_counts).then_some(AMQPClass::Queue(AMQPMethod::Bind(bind))));
        }
        methods.into_iter().map(|method| wire.send(method)).count()
    }
}

impl Role<Ledger> for Operator {
    fn act(&mut self, cx: &mut Cx<Ledger>) -> Next {
        self.awaited = self.awaited.or_else(|| Some(self.ask(cx)));
        if self.awaited == Some(0) { Next::Close } else { Next::Wait }
    }

    fn hear(&mut self, heard: Heard, cx: &mut Cx<Ledger>) {
        match heard {
            Heard::Method(AMQPClass::Queue(AMQPMethod::DeclareOk(ok))) if self.only_counts => {
                cx.model
                    .counted_at_rest(QueueId::named(ok.queue.as_str()), ok.message_count as usize);
            }
            Heard::Method(AMQPClass::Queue(_) | AMQPClass::Exchange(_)) => {}
            _ => panic!("the operator has heard {heard:?}"),
        }
        self.awaited = self.awaited.map(|awaited| awaited - 1);
        if let (Some(0), Some(queue)) = (self.awaited, self.deletes) {
            cx.model.replaced(queue);
        }
    }
}
