//! What the features' stories share, on top of `support`.

use std::ops::Range;
use std::time::Duration;
pub use std::time::Instant;
use std::{env, thread};

pub use crate::support::*;

pub type Argument<'a> = (&'a str, AMQPValue);

/// A time in milliseconds that no test outlasts.
pub const HOUR: i32 = 3_600_000;

/// The queue that `Client::declare_with_morgue` sends dead letters to.
pub const MORGUE: &str = "morgue";

pub const SMALL_LOG: &[&str] = &["store.log_file_size=64KiB"];

pub fn queue_with<'a>(name: &str, with: impl IntoIterator<Item = Argument<'a>>) -> queue::Declare {
    queue::Declare { arguments: table(with), ..durable_queue(name) }
}

pub fn typed_queue<'a>(
    kind: &str,
    name: &str,
    with: impl IntoIterator<Item = Argument<'a>>,
) -> queue::Declare {
    queue_with(name, with.into_iter().chain([("x-queue-type", text(kind))]))
}

/// The arguments that send dead letters straight to `queue`.
pub fn dead_letters_to(queue: &str) -> [Argument<'static>; 2] {
    [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text(queue))]
}

pub fn consume_with<'a>(
    tag: &str,
    queue: &str,
    with: impl IntoIterator<Item = Argument<'a>>,
) -> basic::Consume {
    basic::Consume { arguments: table(with), ..consume_as(tag, queue) }
}

pub fn nack(delivery_tag: u64, requeue: bool) -> basic::Nack {
    basic::Nack { delivery_tag, multiple: false, requeue }
}

/// A value of field type `l`, which is what the broker's own counters have.
pub fn long(value: i64) -> AMQPValue {
    AMQPValue::LongLongInt(value)
}

/// Runs a story that holds for RabbitMQ too, once for each type of queue that hands messages out.
pub fn on_either_type(story: impl Fn(&Endpoint, &str)) {
    for kind in ["classic", "quorum"] {
        println!("on a {kind} queue");
        on_any_broker(|broker| story(broker, kind));
    }
}

/// Runs a story with a number of messages that fits in the log, and with one that is far beyond it.
/// Both are multiples of twelve.
pub fn with_each_backlog(story: impl Fn(&mut Broker, u64)) {
    for count in [24, 2400] {
        println!("with a backlog of {count}");
        on_leveret_with(SMALL_LOG, |broker| story(broker, count));
    }
}

/// Persistent messages of 1 KiB, each with its number.
pub fn numbered(queue: &str, numbers: Range<u64>) -> impl Iterator<Item = (u64, Message)> {
    numbers.map(move |number| (number, to_queue(queue, numbered_body(number, KIB)).persistent()))
}

/// Kills the broker and restarts it on other shards, twice. The traffic in between outruns a small
/// log, so that what was replayed the first time comes from a checkpoint the second.
pub fn crash(broker: &mut Broker) -> Client {
    kill_and_reshard(broker);
    let mut client = broker.connect();
    let fillers: Vec<_> = (0..2 * broker.shards).map(|number| format!("filler-{number}")).collect();
    for filler in &fillers {
        broker.fill(filler, (0..100).map(|number| numbered_body(number, 4 * KIB)));
    }
    for filler in &fillers {
        client.call(delete_queue(filler));
    }
    kill_and_reshard(broker);
    broker.connect()
}

pub fn kill_and_reshard(broker: &mut Broker) {
    broker.kill();
    broker.shards = (broker.shards + 1) % 5 + 1;
    broker.start_again();
}

/// How many times the stories under load kill the broker.
pub fn kills() -> u64 {
    env::var("LEVERET_KILLS").map_or(6, |value| value.parse().expect("a whole number"))
}

pub fn sleep(milliseconds: u64) {
    thread::sleep(Duration::from_millis(milliseconds));
}

#[track_caller]
pub fn assert_not_before(start: Instant, milliseconds: u64) {
    // Brokers keep time in whole milliseconds, on a clock of their own.
    let passed = start.elapsed() + Duration::from_millis(2);
    assert!(passed >= Duration::from_millis(milliseconds), "{passed:?} is not {milliseconds} ms");
}

impl Message {
    pub fn expiration(self, milliseconds: impl ToString) -> Self {
        self.with(|properties| properties.with_expiration(milliseconds.to_string().into()))
    }

    pub fn priority(self, priority: u8) -> Self {
        self.with(|properties| properties.with_priority(priority))
    }

    pub fn id(self, id: impl ToString) -> Self {
        self.with(|properties| properties.with_message_id(id.to_string().into()))
    }

    /// Adds one header to those that the message has.
    pub fn header(self, name: &str, value: impl Into<AMQPValue>) -> Self {
        self.with(|properties| {
            let mut headers = properties.headers().clone().unwrap_or_default();
            headers.insert(name.into(), value.into());
            properties.with_headers(headers)
        })
    }
}

impl<M> Content<M> {
    pub fn header(&self, name: &str) -> Option<AMQPValue> {
        self.properties().headers().as_ref()?.inner().get(name).cloned()
    }

    /// The tables of `x-death`.
    #[track_caller]
    pub fn death_tables(&self) -> Vec<FieldTable> {
        let deaths = self.header("x-death").expect("a dead letter has x-death");
        let deaths = deaths.as_array().expect("x-death is an array").as_slice().iter();
        deaths.map(|death| death.as_field_table().expect("a death is a table").clone()).collect()
    }

    /// Each entry of `x-death` as `"queue reason count"`.
    #[track_caller]
    pub fn deaths(&self) -> Vec<String> {
        let describe = |death: &FieldTable| {
            let word = |name| death.inner()[name].as_long_string().expect("type S");
            let count = death.inner()["count"].as_long_long_int().expect("type l");
            format!("{} {} {count}", word("queue"), word("reason"))
        };
        self.death_tables().iter().map(describe).collect()
    }
}

impl Client {
    /// Declares `MORGUE`, and a queue whose dead letters go to it.
    #[track_caller]
    pub fn declare_with_morgue(&mut self, mut declare: queue::Declare) {
        for (name, value) in dead_letters_to(MORGUE) {
            declare.arguments.insert(name.into(), value);
        }
        self.call(durable_queue(MORGUE));
        self.call(declare);
    }

    /// Publishes persistent messages and waits for their confirms.
    #[track_caller]
    pub fn put(&mut self, queue: &str, bodies: &[&str]) {
        self.publish_confirmed(bodies.iter().map(|body| to_queue(queue, body).persistent()));
    }

    /// Publishes a message, and says whether it got `basic.ack` rather than `basic.nack`.
    #[track_caller]
    pub fn is_accepted(&mut self, message: Message) -> bool {
        self.select_confirms();
        self.publish(message);
        let (channel, tag) = (self.channel, self.confirms().published);
        let acked = self.wait(|inbox| {
            let acked = inbox.confirms[&channel].outstanding.is_empty();
            (acked || !inbox.methods.is_empty()).then_some(acked)
        });
        if !acked {
            assert_eq!(self.expect::<basic::Nack>().delivery_tag, tag);
            self.inbox.confirms.get_mut(&channel).unwrap().outstanding.remove(&tag);
        }
        acked
    }

    #[track_caller]
    pub fn await_ready(&mut self, queue: &str, count: u64) {
        eventually(&format!("{queue} holds {count}"), || u64::from(self.ready(queue)) == count);
    }

    /// Gets a message as soon as there is one, and leaves it unacked.
    #[track_caller]
    pub fn await_message(&mut self, queue: &str) -> Content<basic::GetOk> {
        eventually(&format!("{queue} holds a message"), || self.ready(queue) > 0);
        self.fetch(queue)
    }

    /// Gets a message as soon as there is one, and rejects it for good.
    #[track_caller]
    pub fn discard_next(&mut self, queue: &str) {
        let tag = self.await_message(queue).delivery_tag;
        self.send(discard(tag));
    }

    /// Consumes all that is ready, which must be `numbered` messages.
    #[track_caller]
    pub fn numbers(&mut self, queue: &str) -> Vec<u64> {
        self.consume_all(queue, |delivery| number_of(&delivery.body))
    }

    /// Starts a consumer with a prefetch of its own. Zero is no limit.
    #[track_caller]
    pub fn start_consumer(&mut self, credit: u16, consume: basic::Consume) {
        self.call(prefetch(credit));
        self.call(consume);
    }

    /// The next `count` deliveries as `"consumer body"`, sorted: consumers have no common order.
    #[track_caller]
    pub fn shares(&mut self, count: usize) -> Vec<String> {
        let describe = |it: Content<basic::Deliver>| format!("{} {}", it.consumer_tag, it.text());
        let mut shares: Vec<_> = (0..count).map(|_| describe(self.delivery())).collect();
        shares.sort();
        shares
    }

    /// Checks that the queue keeps `ready` messages back and has sent no more to this client.
    #[track_caller]
    pub fn assert_held_back(&mut self, queue: &str, ready: u64) {
        self.await_ready(queue, ready);
        assert!(self.inbox.deliveries.is_empty(), "{queue} delivered one too many");
    }

    /// Sends a method that must get 406, with a text that names `argument`.
    #[track_caller]
    pub fn assert_refused_for(&mut self, argument: &str, method: impl Request) {
        fn outcome<R: Request>(client: &mut Client, request: R) -> Option<Closed> {
            client.send(request);
            client.outcome::<R::Reply>().err()
        }
        assert_eq!(outcome(self, method.clone()), Some(Closed::Channel(406)), "{method:?}");
        assert!(self.inbox.reason.contains(argument), "no {argument} in: {}", self.inbox.reason);
    }
}
