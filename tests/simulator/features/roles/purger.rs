//! Purges a queue once, amid whatever else is going on in it.

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::queue::{self, AMQPMethod};

use crate::features::ledger::Ledger;
use crate::plan::QueueId;
use crate::world::{Cx, Heard, Next, Role};

#[derive(Debug)]
pub struct Purger {
    queue: QueueId,
    has_asked: bool,
    is_done: bool,
}

impl Purger {
    pub fn new(queue: QueueId) -> Self {
        Self { queue, has_asked: false, is_done: false }
    }
}

impl Role<Ledger> for Purger {
    fn act(&mut self, Cx { wire, model, .. }: &mut Cx<Ledger>) -> Next {
        if !std::mem::replace(&mut self.has_asked, true) {
            model.begin_leak(self.queue);
            let purge = queue::Purge { queue: self.queue.name().into(), nowait: false };
            wire.send(AMQPClass::Queue(AMQPMethod::Purge(purge)));
        }
        if self.is_done { Next::Close } else { Next::Wait }
    }

    fn hear(&mut self, heard: Heard, cx: &mut Cx<Ledger>) {
        let Heard::Method(AMQPClass::Queue(AMQPMethod::PurgeOk(_))) = heard else {
            panic!("a purger has heard {heard:?}");
        };
        cx.model.end_leak(self.queue);
        self.is_done = true;
    }
}
