//! Reads the stream from some offset.

use amq_protocol::protocol::AMQPClass;
use amq_protocol::protocol::basic::{self, AMQPMethod};

use crate::dice::Dice;
use crate::features::ledger::Ledger;
use crate::features::plan::{number, text};
use crate::plan::QueueId;
use crate::roles::Pace;
use crate::world::{Cx, Heard, Next, Role, Wire};

#[derive(Debug)]
pub struct Reader {
    stream: QueueId,
    /// `None` for one that reads everything, and stays.
    pace: Option<Pace>,
    prefetch_count: u16,
    /// The offset that it is at. Without one, it begins at the last message.
    next: Option<usize>,
    has_begun: bool,
    unacked: Option<u64>,
}

impl Reader {
    pub fn new(stream: QueueId, dice: &mut Dice) -> Self {
        Self {
            pace: Some(Pace::new(30, dice)),
            prefetch_count: dice.pick(&[1, 10, 100]),
            next: (!dice.one_in(4)).then(|| dice.scale(100) - 1),
            ..Self::draining(stream)
        }
    }

    pub fn draining(stream: QueueId) -> Self {
        Self {
            stream,
            pace: None,
            prefetch_count: 1000,
            next: Some(0),
            has_begun: false,
            unacked: None,
        }
    }

    fn begin(&self, wire: &mut Wire) {
        wire.basic(AMQPMethod::Qos(basic::Qos {
            prefetch_count: self.prefetch_count,
            global: false,
        }));
        let mut consume = basic::Consume { queue: self.stream.name().into(), ..Default::default() };
        consume.arguments.insert("x-stream-offset".into(), self.next.map_or(text("last"), number));
        wire.basic(AMQPMethod::Consume(consume));
    }
}

impl Role<Ledger> for Reader {
    fn act(&mut self, Cx { wire, dice, .. }: &mut Cx<Ledger>) -> Next {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.begin(wire);
        }
        if let Some(delivery_tag) = self.unacked.take() {
            wire.basic(AMQPMethod::Ack(basic::Ack { delivery_tag, multiple: true }));
        }
        match &mut self.pace {
            None => Next::Wait,
            Some(pace) if pace.is_over() => Next::Close,
            Some(pace) => pace.pause(dice),
        }
    }

    fn hear(&mut self, heard: Heard, Cx { wire, model, .. }: &mut Cx<Ledger>) {
        match heard {
            Heard::Message { id, tag, .. } => {
                let offset = model.read(id, self.stream, self.next, &wire.headers);
                (self.next, self.unacked) = (Some(offset + 1), Some(tag));
            }
            Heard::Method(AMQPClass::Basic(AMQPMethod::QosOk(_) | AMQPMethod::ConsumeOk(_))) => {}
            Heard::Method(_) => panic!("a reader has heard {heard:?}"),
        }
    }
}
