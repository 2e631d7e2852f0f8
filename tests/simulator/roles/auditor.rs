//! Takes everything out of one queue, and writes down what it was.

use std::cell::RefCell;
use std::rc::Rc;

use amq_protocol::protocol::basic::{self, AMQPMethod};
use amq_protocol::protocol::{AMQPClass, channel, queue};

use crate::model::{Found, Stock};
use crate::plan::QueueId;
use crate::world::{Cx, Heard, Next, Role};

#[derive(Debug)]
pub struct Auditor {
    queue: QueueId,
    stock: Rc<RefCell<Stock>>,
    has_asked: bool,
    /// How many more messages the queue has said that it holds.
    expected: Option<u32>,
    owes_ack: bool,
}

impl Auditor {
    pub fn new(queue: QueueId, stock: Rc<RefCell<Stock>>) -> Self {
        Self { queue, stock, has_asked: false, expected: None, owes_ack: false }
    }

    fn count(&self) -> u64 {
        self.stock.borrow()[self.queue.0].as_ref().map_or(0, Vec::len) as u64
    }
}

impl Role for Auditor {
    fn act(&mut self, Cx { wire, .. }: &mut Cx) -> Next {
        if !std::mem::replace(&mut self.has_asked, true) {
            let [queue, consumer_tag] = [self.queue.name(), "audit".into()].map(Into::into);
            let consume =
                basic::Consume { queue, consumer_tag, nowait: true, ..Default::default() };
            let declare = queue::Declare {
                queue: consume.queue.clone(),
                passive: true,
                ..Default::default()
            };
            wire.send(AMQPClass::Queue(queue::AMQPMethod::Declare(declare)));
            wire.basic(AMQPMethod::Consume(consume));
        }
        if std::mem::take(&mut self.owes_ack) {
            wire.basic(AMQPMethod::Ack(basic::Ack { delivery_tag: self.count(), multiple: true }));
        }
        if self.expected == Some(0) { Next::Close } else { Next::Wait }
    }

    fn hear(&mut self, heard: Heard, _: &mut Cx) {
        let found = &mut self.stock.borrow_mut()[self.queue.0];
        match (heard, &mut self.expected) {
            (Heard::Method(AMQPClass::Queue(queue::AMQPMethod::DeclareOk(declared))), None) => {
                (self.expected, *found) = (Some(declared.message_count), Some(Vec::new()));
            }
            (Heard::Method(AMQPClass::Channel(channel::AMQPMethod::Close(close))), None)
                if close.reply_code == 404 => {}
            (Heard::Message { id, redelivered, .. }, Some(expected @ 1..)) => {
                found.get_or_insert_default().push(Found { id, redelivered });
                (*expected, self.owes_ack) = (*expected - 1, true);
            }
            (heard, _) => panic!("the auditor of {:?} has heard {heard:?}", self.queue),
        }
    }
}
