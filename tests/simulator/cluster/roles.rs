//! The clients of a cluster. Each stays on its node until that goes, or the story closes.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, BasicProperties, basic, channel, confirm, queue, tx};
use amq_protocol::types::{AMQPValue, FieldTable};

use super::ledger::{INBOX, MORGUE, OUTBOXES, Order, STREAM, Shared};
use crate::model::MessageId;
use crate::world::{Cx, Heard, Next, Role};

#[derive(Debug)]
pub struct Publisher {
    queue: &'static str,
    id: Option<usize>,
    sent: u64,
    unanswered: BTreeMap<u64, MessageId>,
    pause_max: Duration,
}

/// Consumes a queue of work, the inbox in transactions, or the stream.
#[derive(Debug)]
pub struct Consumer {
    queue: &'static str,
    has_begun: bool,
    held: VecDeque<(u64, MessageId)>,
    committing: Option<Vec<MessageId>>,
    order: Order,
    next_offset: Option<u64>,
    pause_max: Duration,
}

/// Takes all that a queue holds.
#[derive(Debug)]
pub struct Auditor {
    queue: &'static str,
    has_begun: bool,
    expected: Option<usize>,
    found: Vec<MessageId>,
}

const WINDOW: usize = 200;

impl Publisher {
    pub fn new(queue: &'static str, pause_max: Duration) -> Self {
        Self { queue, id: None, sent: 0, unanswered: BTreeMap::new(), pause_max }
    }
}

impl Role<Shared> for Publisher {
    fn act(&mut self, cx: &mut Cx<Shared>) -> Next {
        let mut ledger = cx.model.ledger.borrow_mut();
        let publisher = *self.id.get_or_insert_with(|| {
            cx.wire.send(AMQPClass::Confirm(confirm::AMQPMethod::Select(confirm::Select {
                nowait: true,
            })));
            ledger.new_publisher()
        });
        if ledger.is_closing || self.unanswered.len() > WINDOW {
            return if self.unanswered.is_empty() { Next::Close } else { Next::Wait };
        }
        for _ in 0..cx.dice.scale(30) {
            let id = ledger.publish(self.queue, publisher);
            let size = if cx.dice.one_in(20) { cx.dice.scale(20_000) } else { cx.dice.scale(500) };
            cx.wire.publish_with(("", self.queue), id, size, &persistent());
            self.sent += 1;
            self.unanswered.insert(self.sent, id);
        }
        Next::Pause(self.pause_max / 2 + cx.dice.pause(self.pause_max))
    }

    fn hear(&mut self, heard: Heard, cx: &mut Cx<Shared>) {
        let (tag, multiple, is_ack) = match heard {
            Heard::Method(AMQPClass::Basic(basic::AMQPMethod::Ack(it))) => {
                (it.delivery_tag, it.multiple, true)
            }
            Heard::Method(AMQPClass::Basic(basic::AMQPMethod::Nack(it))) => {
                (it.delivery_tag, it.multiple, false)
            }
            other => panic!("a publisher has heard {other:?}"),
        };
        assert!(self.unanswered.contains_key(&tag), "{tag} is answered twice");
        for (_, id) in self.unanswered.extract_if(if multiple { 0 } else { tag }..=tag, |_, _| true)
        {
            let mut ledger = cx.model.ledger.borrow_mut();
            (ledger.of(id).is_confirmed, ledger.of(id).is_nacked) = (is_ack, !is_ack);
        }
    }
}

impl Consumer {
    pub fn new(queue: &'static str, pause_max: Duration) -> Self {
        let (has_begun, held, committing, order, next_offset) = Default::default();
        Self { queue, has_begun, held, committing, order, next_offset, pause_max }
    }

    fn begin(&mut self, cx: &mut Cx<Shared>) {
        let global = self.queue != STREAM && cx.dice.one_in(4);
        let prefetch_count = cx.dice.scale(100) as u16;
        cx.wire.basic(basic::AMQPMethod::Qos(basic::Qos { prefetch_count, global }));
        if self.queue == INBOX {
            cx.wire.send(AMQPClass::Tx(tx::AMQPMethod::Select(tx::Select {})));
        }
        cx.wire.basic(consume(self.queue, cx.dice.pick(&["first", "next"])));
    }

    fn transact(&mut self, cx: &mut Cx<Shared>) {
        let batch: Vec<_> = self.held.drain(..self.held.len().min(cx.dice.scale(8))).collect();
        for &(delivery_tag, id) in &batch {
            cx.model.ledger.borrow_mut().of(id).may_be_moved = true;
            OUTBOXES.iter().for_each(|to| cx.wire.publish_with(("", to), id, 100, &persistent()));
            cx.wire.basic(basic::AMQPMethod::Ack(basic::Ack { delivery_tag, multiple: false }));
        }
        cx.wire.send(AMQPClass::Tx(tx::AMQPMethod::Commit(tx::Commit {})));
        self.committing = Some(batch.into_iter().map(|(_, id)| id).collect());
    }

    fn work(&mut self, cx: &mut Cx<Shared>) {
        for (delivery_tag, id) in self.held.drain(..self.held.len().min(cx.dice.scale(40))) {
            let mut ledger = cx.model.ledger.borrow_mut();
            cx.wire.basic(if self.queue != STREAM && cx.dice.one_in(5) {
                let requeue = cx.dice.one_in(2);
                ledger.of(id).is_rejected |= !requeue;
                basic::AMQPMethod::Reject(basic::Reject { delivery_tag, requeue })
            } else {
                ledger.of(id).is_acked |= self.queue != STREAM;
                basic::AMQPMethod::Ack(basic::Ack { delivery_tag, multiple: false })
            });
        }
    }
}

impl Role<Shared> for Consumer {
    fn act(&mut self, cx: &mut Cx<Shared>) -> Next {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.begin(cx);
        } else if self.committing.is_some() {
            return Next::Wait;
        } else if cx.model.ledger.borrow().is_closing || cx.dice.one_in(300) {
            return if cx.dice.one_in(2) { Next::Close } else { Next::Vanish };
        } else if !self.held.is_empty() {
            if self.queue == INBOX { self.transact(cx) } else { self.work(cx) }
        }
        Next::Pause(self.pause_max / 2 + cx.dice.pause(self.pause_max))
    }

    fn hear(&mut self, heard: Heard, cx: &mut Cx<Shared>) {
        let mut ledger = cx.model.ledger.borrow_mut();
        match heard {
            Heard::Message { tag, id, .. } if self.queue == STREAM => {
                let Some(&AMQPValue::LongLongInt(offset)) =
                    cx.wire.headers.inner().get("x-stream-offset")
                else {
                    panic!("{id:?} has no offset");
                };
                let expected = self.next_offset.replace(offset as u64 + 1);
                assert!(
                    expected.is_none_or(|it| it == offset as u64),
                    "{offset} is not {expected:?}"
                );
                ledger.read(offset as u64, id, &mut self.order);
                self.held.push_back((tag, id));
            }
            Heard::Message { tag, redelivered, id, .. } => {
                ledger.delivered(self.queue, id, redelivered, &mut self.order);
                self.held.push_back((tag, id));
            }
            Heard::Method(AMQPClass::Tx(tx::AMQPMethod::CommitOk(_))) => {
                self.committing
                    .take()
                    .into_iter()
                    .flatten()
                    .for_each(|id| ledger.of(id).is_moved = true);
            }
            Heard::Method(AMQPClass::Channel(channel::AMQPMethod::Close(close))) => {
                let is_of_cluster = ["unavailable", "failed over", "out of reach"];
                assert!(
                    is_of_cluster.iter().any(|it| close.reply_text.as_str().contains(it)),
                    "{close:?}"
                );
            }
            Heard::Method(AMQPClass::Basic(basic::AMQPMethod::Cancel(_))) => {
                panic!("{self:?} is cancelled")
            }
            Heard::Method(_) => {}
        }
    }
}

impl Auditor {
    pub fn new(queue: &'static str) -> Self {
        Self { queue, has_begun: false, expected: None, found: Vec::new() }
    }
}

impl Role<Shared> for Auditor {
    fn act(&mut self, cx: &mut Cx<Shared>) -> Next {
        if !std::mem::replace(&mut self.has_begun, true) {
            let declare =
                queue::Declare { queue: self.queue.into(), passive: true, ..Default::default() };
            cx.wire.send(AMQPClass::Queue(queue::AMQPMethod::Declare(declare)));
            cx.wire.basic(basic::AMQPMethod::Qos(basic::Qos {
                prefetch_count: u16::MAX,
                global: false,
            }));
            cx.wire.basic(consume(self.queue, "first"));
        }
        if self.expected != Some(self.found.len()) {
            return Next::Wait;
        }
        cx.model.ledger.borrow_mut().stock.insert(self.queue, std::mem::take(&mut self.found));
        Next::Close
    }

    fn hear(&mut self, heard: Heard, cx: &mut Cx<Shared>) {
        match heard {
            Heard::Method(AMQPClass::Queue(queue::AMQPMethod::DeclareOk(declared))) => {
                self.expected = Some(declared.message_count as usize);
            }
            Heard::Message { id, redelivered, .. } => {
                if ![MORGUE, STREAM].iter().chain(&OUTBOXES).any(|it| *it == self.queue) {
                    cx.model.ledger.borrow_mut().delivered(
                        self.queue,
                        id,
                        redelivered,
                        &mut Order::default(),
                    );
                }
                // A leader may still move, as when a node has been revived.
                if !(redelivered && self.found.contains(&id)) {
                    self.found.push(id);
                }
            }
            Heard::Method(AMQPClass::Channel(channel::AMQPMethod::Close(close))) => {
                panic!("{close:?}")
            }
            Heard::Method(_) => {}
        }
    }
}

fn consume(queue: &str, offset: &str) -> basic::AMQPMethod {
    let mut arguments = FieldTable::default();
    if queue == STREAM {
        arguments.insert("x-stream-offset".into(), AMQPValue::LongString(offset.into()));
    }
    basic::AMQPMethod::Consume(basic::Consume {
        queue: queue.into(),
        arguments,
        ..Default::default()
    })
}

fn persistent() -> BasicProperties {
    BasicProperties::default().with_delivery_mode(2)
}
