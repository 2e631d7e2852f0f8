//! A connection that takes messages from one queue of a circuit.

use amq_protocol::protocol::{AMQPClass, basic, tx};
use anyhow::{Context, Result, bail, ensure};

use super::{BATCH, Tally, WINDOW};
use crate::amqp::{Client, Delivery, Event, encode, short_string};
use crate::load::audit::Trail;
use crate::load::clock::Nanos;
use crate::load::link::Link;
use crate::load::parse_table;
use crate::load::stamp::Stamp;

/// A broker may round a due time down to its millisecond, on a clock of its own.
const EARLY_MAX: Nanos = 2_000_000;

/// How a reader gets its messages, and what it does with them.
#[derive(Clone, Copy, PartialEq)]
pub enum Take {
    Ack,
    AckAndCommit,
    AckFromStartOfStream,
    /// Bodies go unread, so these messages are only counted.
    GetAndAck,
    Reject,
    /// Requeues a message the first time, and acks it the second.
    Retry,
    /// Acks what a selector chooses.
    Select(&'static str),
}

pub struct Reader {
    pub link: Link,
    take: Take,
    trail: Trail,
    /// A whole `basic.get` frame.
    get: Vec<u8>,
    gets_unanswered: u64,
    committing: bool,
    /// Deliveries up to `last_tag` that all await the same verdict.
    unsettled: u64,
    last_tag: u64,
    accepts: bool,
}

impl Reader {
    pub fn new(mut client: Client, queue: &str, take: Take) -> Result<Self> {
        client.set_prefetch(WINDOW)?;
        if take == Take::AckAndCommit {
            client.enable_transactions()?;
        }
        let (mut link, queue, mut get) = (Link::new(client)?, short_string(queue)?, Vec::new());
        if take == Take::GetAndAck {
            let method = basic::AMQPMethod::Get(basic::Get { queue, no_ack: false });
            encode::method(&mut get, AMQPClass::Basic(method));
        } else {
            let arguments = match take {
                Take::AckFromStartOfStream => "x-stream-offset=first",
                Take::Select(selector) => &format!("x-selector={selector}"),
                _ => "",
            };
            let (consumer_tag, arguments) = ("0".into(), parse_table(arguments)?);
            let consume = basic::Consume { queue, consumer_tag, arguments, ..Default::default() };
            let method = basic::AMQPMethod::Consume(consume);
            encode::method(&mut link.outgoing, AMQPClass::Basic(method));
        }
        Ok(Self {
            link,
            take,
            trail: Trail::new(0),
            get,
            gets_unanswered: 0,
            committing: false,
            unsettled: 0,
            last_tag: 0,
            accepts: true,
        })
    }

    /// Sends what it has to say. A getter asks for no more than the `waiting` messages.
    pub fn ask(&mut self, waiting: u64) {
        while self.take == Take::GetAndAck && self.gets_unanswered < waiting.min(BATCH) {
            self.link.outgoing.extend(&self.get);
            self.gets_unanswered += 1;
        }
        self.link.flush();
    }

    pub fn handle(&mut self, mut input: &[u8], now: Nanos, tally: &mut Tally) -> Result<()> {
        while let Some(event) = self.link.next_event(&mut input)? {
            match event {
                Event::Delivery(delivery) => self.receive(delivery, now, tally)?,
                Event::Method(method) => self.hear(&method, tally)?,
                Event::Confirm(_) => bail!("the broker sent a consumer {event:?}"),
            }
            if self.unsettled >= BATCH {
                self.settle();
            }
        }
        Ok(())
    }

    pub fn settle(&mut self) {
        if self.unsettled == 0 || self.committing {
            return;
        }
        let out = &mut self.link.outgoing;
        if self.accepts {
            encode::ack(out, self.last_tag, true);
        } else {
            encode::nack(out, self.last_tag, self.take == Take::Retry);
        }
        if self.take == Take::AckAndCommit {
            encode::method(out, AMQPClass::Tx(tx::AMQPMethod::Commit(tx::Commit {})));
            self.committing = true;
        }
        self.unsettled = 0;
    }

    fn receive(&mut self, delivery: Delivery, now: Nanos, tally: &mut Tally) -> Result<()> {
        let accepts = match self.take {
            Take::Reject => false,
            Take::Retry => delivery.redelivered,
            _ => true,
        };
        if accepts {
            let stamp = delivery.head.and_then(Stamp::decode).context("a body was changed")?;
            ensure!(stamp.age(now + EARLY_MAX) > 0, "a message came before it was due");
            tally.audit.record(&mut self.trail, stamp, delivery.redelivered);
            tally.lateness.record(stamp.age(now));
        }
        self.hold(delivery.tag, accepts, tally);
        Ok(())
    }

    fn hear(&mut self, method: &AMQPClass, tally: &mut Tally) -> Result<()> {
        match method {
            AMQPClass::Basic(basic::AMQPMethod::ConsumeOk(_)) => {}
            AMQPClass::Basic(basic::AMQPMethod::GetOk(got)) => {
                self.gets_unanswered -= 1;
                self.hold(got.delivery_tag, true, tally);
            }
            AMQPClass::Tx(tx::AMQPMethod::CommitOk(_)) => self.committing = false,
            _ => bail!("the broker sent a consumer {method:?}"),
        }
        Ok(())
    }

    fn hold(&mut self, tag: u64, accepts: bool, tally: &mut Tally) {
        if accepts != self.accepts {
            self.settle();
        }
        (self.last_tag, self.accepts, self.unsettled) = (tag, accepts, self.unsettled + 1);
        tally.arrived += u64::from(accepts);
        // A rejected message counts when it comes out of the dead-letter queue.
        tally.deliveries += u64::from(self.take != Take::Reject);
    }
}
