//! A channel. It does one thing at a time: while it waits for answers, its frames wait too.

mod acks;
mod consume;
mod declare;
mod publish;
mod sharded;
mod transaction;

use amq_protocol::protocol::{AMQPClass, access, basic, channel, confirm};
use bytes::Bytes;

use super::frame::{
    BASIC_ACK, BASIC_NACK, BASIC_PUBLISH, BASIC_QOS, BASIC_REJECT, CHANNEL_CLOSE, CHANNEL_CLOSE_OK,
    Frame, FrameType, MethodId, PublishMethod, SettleMethod, TRUNCATED,
};
use super::method::{self, Method};
use crate::base::{ChannelId, Event, Kind, Name, Refusal, Right, Seat, Traffic};
use crate::front::{ChannelReport, Confirms, Context, Peer, Shards, Transaction, Unacked};
use crate::mail::{Answer, ConsumerId, Notice};
use crate::message::Message;
use crate::topology::QueueDeclaration;
use consume::Consumers;
use publish::Content;
use sharded::Search;

#[derive(Debug)]
pub struct Channel {
    pub id: ChannelId,
    /// The latest method from the client, which is the one that a refusal blames.
    pub method: MethodId,
    /// The broker has closed it, and waits for `close-ok`.
    closing: bool,
    waiting: Option<Box<Waiting>>,
    mode: Mode,
    content: Option<Box<Content>>,
    consumers: Consumers,
    unacked: Unacked,
    last_declared: Option<Name>,
    /// Where acks may be waiting for a sync.
    acked_on: Shards,
    traffic: Traffic,
    /// Its place within its user's limit.
    _seat: Seat,
}

#[derive(Debug)]
enum Mode {
    Plain,
    Confirming(Confirms),
    Transacting(Box<Transaction>),
}

#[derive(Debug)]
struct Waiting {
    answers: usize,
    /// The client wants no reply.
    nowait: bool,
    then: Then,
    /// There if the queue is one of a sharded exchange's, so that a no is not the end.
    search: Option<Box<Search>>,
}

/// What to do with the last answer.
#[derive(Debug)]
enum Then {
    Reply(Method),
    Close,
    Declare(QueueDeclaration),
    /// With the declaration to try again if the queue turns out to be on its way out.
    Inspect(Name, Option<QueueDeclaration>),
    Purge(Name),
    Delete,
    Get(Name),
    Consume(Name, ConsumerId),
    ConsumeReplies(basic::Consume),
    Cancel(ConsumerId),
    Immediate {
        message: Message,
        number: u64,
        taken: bool,
    },
}

impl Channel {
    pub fn new(id: ChannelId, seat: Seat) -> Self {
        Self {
            id,
            method: (0, 0),
            closing: false,
            waiting: None,
            mode: Mode::Plain,
            content: None,
            consumers: Consumers::default(),
            unacked: Unacked::default(),
            last_declared: None,
            acked_on: Shards::default(),
            traffic: Traffic::default(),
            _seat: seat,
        }
    }

    pub fn report(&self) -> ChannelReport {
        let (unconfirmed, uncommitted) = match &self.mode {
            Mode::Plain => (None, None),
            Mode::Confirming(confirms) => (Some(confirms.pending()), None),
            Mode::Transacting(transaction) => (None, Some(transaction.size())),
        };
        let (prefetch, consumers) = self.consumers.report();
        let (id, unacked, traffic) = (self.id, self.unacked.count(), self.traffic);
        ChannelReport { id, prefetch, unacked, unconfirmed, uncommitted, traffic, consumers }
    }

    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// `rest` is what follows the frame in `input`. A publish takes its content from there.
    #[inline]
    pub fn receive(
        &mut self,
        frame: Frame<'_>,
        input: &Bytes,
        rest: &mut &[u8],
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        if self.closing {
            match frame.method() {
                CHANNEL_CLOSE => self.say_close_ok(peer),
                CHANNEL_CLOSE_OK => peer.channel_ended = true,
                _ => {}
            }
            return Ok(());
        } else if let Some(content) = self.content.take() {
            return self.assemble(content, frame, peer, cx);
        } else if frame.kind != FrameType::Method {
            return Err(Refusal::UnexpectedFrame("expected a method frame"));
        }
        self.method = frame.method();
        match self.method {
            BASIC_PUBLISH => {
                let method = PublishMethod::parse(frame.arguments()).ok_or(TRUNCATED)?;
                self.begin_publish(method, input, rest, peer, cx)
            }
            BASIC_ACK | BASIC_REJECT | BASIC_NACK => self
                .settle(SettleMethod::parse(self.method, frame.arguments()).ok_or(TRUNCATED)?, cx),
            // amq-protocol drops this field.
            BASIC_QOS if frame.arguments().u32().is_some_and(|size| size != 0) => {
                Err(Refusal::NotImplemented("prefetch_size!=0"))
            }
            _ => self.control(method::decode(frame)?, peer, cx),
        }
    }

    #[inline]
    pub fn notice(
        &mut self,
        notice: Notice,
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        match notice {
            Notice::Accepted(accepted) => {
                if let Mode::Confirming(confirms) = &mut self.mode {
                    confirms.accept(accepted.first, accepted.count, accepted.rejected);
                    self.send_confirms(peer, cx);
                }
            }
            Notice::Cancelled(_, consumer) => self.cancelled(consumer, peer),
            Notice::Answer(_, answer) => {
                let is_searching = self.waiting.as_ref().is_some_and(|it| it.search.is_some());
                return match *answer {
                    Err(Refusal::Unavailable(_)) if is_searching => {
                        self.answer(Answer::Gone, peer, cx)
                    }
                    answer => self.answer(answer?, peer, cx),
                };
            }
            Notice::Deliver(..)
            | Notice::Prepared { .. }
            | Notice::Landed(_)
            | Notice::Drained(..) => {
                unreachable!("these take other ways")
            }
        }
        Ok(())
    }

    pub fn fail(&mut self, refusal: &Refusal, peer: &mut Peer, cx: &mut Context) {
        let ((_, reply_code, reply_text), (class_id, method_id)) =
            (method::reply(refusal), self.method);
        self.cancel_all(None, false, cx);
        self.requeue_all(cx);
        (self.closing, self.waiting, self.mode) = (true, None, Mode::Plain);
        let close = channel::Close { reply_code, reply_text, class_id, method_id };
        self.say(channel::AMQPMethod::Close(close), peer);
    }

    fn control(
        &mut self,
        method: AMQPClass,
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        match method {
            AMQPClass::Basic(method) => return self.basic(method, peer, cx),
            AMQPClass::Exchange(method) => return self.exchange(method, peer, cx),
            AMQPClass::Queue(method) => return self.queue(method, peer, cx),
            AMQPClass::Tx(method) => return self.transact(method, peer, cx),
            AMQPClass::Confirm(confirm::AMQPMethod::Select(select)) => {
                match self.mode {
                    Mode::Plain => self.mode = Mode::Confirming(Confirms::default()),
                    Mode::Confirming(_) => {}
                    Mode::Transacting(_) => {
                        return Err(Refusal::Precondition("cannot switch from tx to confirm mode"));
                    }
                }
                let reply = confirm::AMQPMethod::SelectOk(confirm::SelectOk {});
                self.reply_after(0, select.nowait, reply, peer);
            }
            AMQPClass::Channel(channel::AMQPMethod::Flow(flow)) => self.flow(flow.active, peer, cx),
            AMQPClass::Channel(channel::AMQPMethod::Close(_)) => {
                let answers = self.cancel_all(Some(self.id), false, cx);
                self.requeue_all(cx);
                match answers + self.acked_on.sync(self.id, &mut cx.post) {
                    0 => self.end(peer),
                    answers => self.wait(answers, false, Then::Close),
                }
            }
            AMQPClass::Channel(channel::AMQPMethod::Open(_)) => {
                return Err(Refusal::WrongChannel("second 'channel.open' seen"));
            }
            AMQPClass::Access(access::AMQPMethod::Request(_)) => {
                self.say(access::AMQPMethod::RequestOk(access::RequestOk {}), peer);
            }
            _ => return Err(NOT_FOR_BROKERS),
        }
        Ok(())
    }

    fn answer(&mut self, answer: Answer, peer: &mut Peer, cx: &mut Context) -> Result<(), Refusal> {
        let mut waiting = self.waiting.take().expect("every answer is waited for");
        if let (Then::Immediate { taken, .. }, Answer::Taken(true)) = (&mut waiting.then, &answer) {
            *taken = true;
        }
        if waiting.answers > 1 {
            waiting.answers -= 1;
            self.waiting = Some(waiting);
            return Ok(());
        }
        let Waiting { nowait, then, search, .. } = *waiting;
        match (search, &answer) {
            (Some(search), Answer::Counts { .. } | Answer::Empty | Answer::Gone) => {
                self.search_on(search, (then, answer), nowait, peer, cx)
            }
            _ => self.finish(then, answer, nowait, peer, cx),
        }
    }

    fn finish(
        &mut self,
        then: Then,
        answer: Answer,
        nowait: bool,
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let mut reply = None;
        match (then, answer) {
            (Then::Reply(method), _) => reply = Some(method),
            (Then::Close, _) => self.end(peer),
            (Then::Declare(declaration), Answer::Declared { queue, .. }) => {
                self.inspect(&queue, Some(declaration), nowait, cx);
            }
            (Then::Inspect(_, Some(declaration)), Answer::Gone) => {
                self.declare_queue(declaration, nowait, peer, cx)?
            }
            (
                Then::Inspect(name, _)
                | Then::Purge(name)
                | Then::Get(name)
                | Then::Consume(name, _),
                Answer::Gone,
            ) => {
                return Err(Refusal::NotFound(cx.topology[peer.vhost].subject(Kind::Queue, name)));
            }
            (Then::Inspect(name, _), Answer::Counts { messages, consumers }) => {
                reply = Some(declare::declare_ok(&name, messages, consumers));
                self.last_declared = Some(name);
            }
            (Then::Purge(_), Answer::Removed(count)) => reply = Some(declare::purge_ok(count)),
            (Then::Delete, Answer::Removed(count)) => reply = Some(declare::delete_ok(count)),
            (Then::Delete, Answer::Gone) => reply = Some(declare::delete_ok(0)),
            (Then::Get(_), Answer::Got { delivery, remaining }) => {
                self.got(&delivery, remaining, peer, cx)
            }
            (Then::Get(_), Answer::Empty) => {
                self.count(Event::GetEmpty, 1, cx);
                self.say(basic::AMQPMethod::GetEmpty(basic::GetEmpty {}), peer)
            }
            (Then::ConsumeReplies(consume), Answer::Declared { queue, .. }) => {
                self.consume_replies(consume, &queue, peer, cx)?
            }
            (Then::Consume(name, consumer), _) => {
                self.reply_after(0, nowait, self.consume_ok(consumer), peer);
                let vhost = &cx.topology[peer.vhost];
                if vhost.permit(&peer.profile.user, Right::Read, Kind::Queue, &name).is_err() {
                    self.review(peer, cx);
                }
            }
            (Then::Cancel(consumer), _) => reply = Some(self.cancel_ok(consumer)),
            (Then::Immediate { message, number, taken }, _) => {
                self.end_immediate(&message, number, taken, peer, cx)
            }
            (then, answer) => unreachable!("{answer:?} is no answer to {then:?}"),
        }
        reply.into_iter().for_each(|reply| self.reply_after(0, nowait, reply, peer));
        Ok(())
    }

    #[inline]
    fn count(&mut self, event: Event, times: u64, cx: &mut Context) {
        self.traffic[event] += times;
        cx.counts.traffic[event] += times;
    }

    #[inline]
    fn send_confirms(&mut self, peer: &mut Peer, cx: &mut Context) {
        while let Mode::Confirming(confirms) = &mut self.mode
            && let Some((run, rejected)) = confirms.next_run()
        {
            let count = run.end() - run.start() + 1;
            peer.output.confirm(self.id.number, *run.end(), count > 1, rejected);
            self.count(Event::Confirm, if rejected { 0 } else { count }, cx);
        }
    }

    fn wait(&mut self, answers: usize, nowait: bool, then: Then) {
        self.waiting = Some(Box::new(Waiting { answers, nowait, then, search: None }));
    }

    fn reply_after(
        &mut self,
        answers: usize,
        nowait: bool,
        reply: impl Into<Method>,
        peer: &mut Peer,
    ) {
        if answers > 0 {
            self.wait(answers, nowait, Then::Reply(reply.into()));
        } else if !nowait {
            self.say(reply, peer);
        }
    }

    fn say(&self, method: impl Into<Method>, peer: &mut Peer) {
        peer.output.method(self.id.number, method);
    }

    fn say_close_ok(&self, peer: &mut Peer) {
        self.say(channel::AMQPMethod::CloseOk(channel::CloseOk {}), peer);
    }

    fn end(&self, peer: &mut Peer) {
        self.say_close_ok(peer);
        peer.channel_ended = true;
    }
}

const NOT_FOR_BROKERS: Refusal = Refusal::InvalidCommand("a client may not send this method here");
