//! Publishes with confirms, and sends again what a deduplicating queue may or may not have.

use std::collections::BTreeMap;

use amq_protocol::protocol::basic::AMQPMethod;
use amq_protocol::protocol::{AMQPClass, confirm};

use crate::dice::Dice;
use crate::features::ledger::{ChannelId, Ledger};
use crate::features::plan::Draft;
use crate::model::MessageId;
use crate::roles::Pace;
use crate::world::{Cx, Heard, Next, Role};

#[derive(Debug)]
pub struct Publisher {
    channel: ChannelId,
    /// `None` for one that sends each empty queue the largest message that it has room for.
    pace: Option<Pace>,
    burst_max: usize,
    has_begun: bool,
    published: u64,
    unconfirmed: BTreeMap<u64, MessageId>,
}

const WINDOW: usize = 64;

impl Publisher {
    pub fn new(ledger: &mut Ledger, dice: &mut Dice) -> Self {
        let (pace, burst_max) = (Some(Pace::new(30, dice)), dice.pick(&[1, 4, 12]));
        Self { pace, burst_max, ..Self::probing(ledger) }
    }

    pub fn probing(ledger: &mut Ledger) -> Self {
        let (channel, unconfirmed) = (ledger.open_channel(), BTreeMap::new());
        Self { channel, pace: None, burst_max: 0, has_begun: false, published: 0, unconfirmed }
    }

    fn begin(&mut self, cx: &mut Cx<Ledger>) {
        let select = confirm::Select { nowait: true };
        cx.wire.send(AMQPClass::Confirm(confirm::AMQPMethod::Select(select)));
        if self.pace.is_none() {
            return self.probe(cx);
        }
        let all: Vec<_> = cx.model.repeatable().collect();
        for (id, is_confirmed) in all {
            if cx.dice.one_in(if is_confirmed { 10 } else { 2 }) {
                self.send(id, cx.model.sending_again(id), cx);
            }
        }
    }

    fn probe(&mut self, cx: &mut Cx<Ledger>) {
        for queue in cx.model.plan.queue_ids() {
            if let Some(size) = cx.model.plan.queue(queue).max_bytes {
                let draft = Draft { size, delay: None, ..cx.model.plan.draft(queue, cx.dice) };
                self.send(cx.model.sending(draft, self.channel), draft, cx);
            }
        }
    }

    fn burst(&mut self, cx: &mut Cx<Ledger>) {
        let queue = cx.model.plan.any_queue(cx.dice);
        for _ in 0..cx.dice.within(1..=self.burst_max) {
            let draft = cx.model.plan.draft(queue, cx.dice);
            self.send(cx.model.sending(draft, self.channel), draft, cx);
        }
    }

    fn send(&mut self, id: MessageId, draft: Draft, cx: &mut Cx<Ledger>) {
        draft.publish(id, cx.wire);
        self.published += 1;
        self.unconfirmed.insert(self.published, id);
    }
}

impl Role<Ledger> for Publisher {
    fn act(&mut self, cx: &mut Cx<Ledger>) -> Next {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.begin(cx);
        }
        let Some(pace) = self.pace.as_mut().filter(|pace| !pace.is_over()) else {
            return if self.unconfirmed.is_empty() { Next::Close } else { Next::Wait };
        };
        if self.unconfirmed.len() >= WINDOW {
            return Next::Wait;
        } else if cx.dice.one_in(100) {
            return Next::Vanish;
        }
        let next = pace.pause(cx.dice);
        self.burst(cx);
        next
    }

    fn hear(&mut self, heard: Heard, cx: &mut Cx<Ledger>) {
        let (last, multiple, is_taken) = match heard {
            Heard::Method(AMQPClass::Basic(AMQPMethod::Ack(ack))) => {
                (ack.delivery_tag, ack.multiple, true)
            }
            Heard::Method(AMQPClass::Basic(AMQPMethod::Nack(nack))) => {
                (nack.delivery_tag, nack.multiple, false)
            }
            _ => panic!("a publisher has heard {heard:?}"),
        };
        assert!(is_taken || self.pace.is_some(), "an empty queue has less room than its limit");
        assert!(self.unconfirmed.contains_key(&last), "publish {last} is not awaiting a confirm");
        let numbers = if multiple { 0..=last } else { last..=last };
        for (_, id) in self.unconfirmed.extract_if(numbers, |_, _| true) {
            if is_taken { cx.model.confirmed(id) } else { cx.model.refused(id) }
        }
    }
}
