//! Publishes in bursts, with a window of confirms or with none at all.

use std::collections::BTreeMap;

use amq_protocol::protocol::{AMQPClass, basic, confirm};

use super::{Pace, any_route};
use crate::dice::Dice;
use crate::model::{Model, Publication, Route, Tick};
use crate::world::{Cx, Heard, Next, Role};

#[derive(Debug)]
pub struct Publisher {
    channel: Tick,
    pace: Pace,
    routes: Vec<Route>,
    burst_max: usize,
    /// How many messages may be unconfirmed. `None` asks for no confirms.
    window: Option<usize>,
    published: u64,
    unconfirmed: BTreeMap<u64, Publication>,
}

impl Publisher {
    pub fn new(model: &mut Model, dice: &mut Dice) -> Self {
        Self {
            channel: model.tick(),
            pace: Pace::new(30, dice),
            routes: (0..dice.within(1..=3)).map(|_| any_route(&model.plan, dice)).collect(),
            burst_max: dice.pick(&[1, 8, 32]),
            window: (!dice.one_in(10)).then(|| dice.scale(256)),
            published: 0,
            unconfirmed: BTreeMap::new(),
        }
    }
}

impl Role for Publisher {
    fn act(&mut self, Cx { wire, model, dice }: &mut Cx) -> Next {
        if self.pace.is_over() {
            return if self.unconfirmed.is_empty() { Next::Close } else { Next::Wait };
        } else if self.window.is_some_and(|window| self.unconfirmed.len() >= window) {
            return Next::Wait;
        } else if dice.one_in(100) {
            return Next::Vanish;
        }
        if self.published == 0 && self.window.is_some() {
            wire.send(AMQPClass::Confirm(confirm::AMQPMethod::Select(confirm::Select {
                nowait: true,
            })));
        }
        for _ in 0..dice.within(1..=self.burst_max) {
            let message = model.compose(dice.pick(&self.routes), self.channel, dice);
            wire.publish(&message);
            self.published += 1;
            self.unconfirmed.extend(self.window.map(|_| (self.published, message)));
        }
        self.pace.pause(dice)
    }

    fn hear(&mut self, heard: Heard, cx: &mut Cx) {
        let Heard::Method(AMQPClass::Basic(basic::AMQPMethod::Ack(ack))) = heard else {
            panic!("a publisher has heard {heard:?}");
        };
        let last = ack.delivery_tag;
        assert!(self.unconfirmed.contains_key(&last), "publish {last} is not awaiting a confirm");
        let numbers = if ack.multiple { 0..=last } else { last..=last };
        for (_, message) in self.unconfirmed.extract_if(numbers, |_, _| true) {
            cx.model.confirmed(&message);
        }
    }
}
