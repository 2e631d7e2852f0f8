//! The exchanges of several frames that stories are told in.

use super::client::Confirms;
use super::*;

/// How many messages the bulk operations keep in flight.
const WINDOW: u16 = 500;

impl Client {
    #[track_caller]
    pub fn open_channel(&mut self, channel: u16) -> &mut Self {
        self.inbox.confirms.remove(&channel);
        self.on(channel).call(channel::Open {});
        self
    }

    #[track_caller]
    pub fn close_channel(&mut self) {
        self.call(channel::Close { reply_code: 200, ..Default::default() });
    }

    #[track_caller]
    pub fn close(mut self) {
        self.on(0).call(connection::Close { reply_code: 200, ..Default::default() });
    }

    /// Sends a heartbeat and waits for the broker's next.
    #[track_caller]
    pub fn heartbeat(&mut self) {
        self.send_bytes(&wire::frame(wire::HEARTBEAT, 0, &[]));
        let heard = self.inbox.heartbeats;
        self.wait(|inbox| (inbox.heartbeats > heard).then_some(()));
    }

    /// Proves that the channel is open and that the broker has read all that was sent on it.
    #[track_caller]
    pub fn round_trip(&mut self) {
        self.call(passive_exchange("amq.direct"));
    }

    #[track_caller]
    pub fn publish(&mut self, message: Message) {
        if let Some(confirms) = self.inbox.confirms.get_mut(&self.channel) {
            confirms.published += 1;
            confirms.outstanding.insert(confirms.published);
        }
        self.send_bytes(&message.frames(self.channel, self.frame_max).concat());
    }

    /// Publishes a message that the broker must answer with a close.
    #[track_caller]
    pub fn publish_refusal(&mut self, message: Message) -> Closed {
        self.publish(message);
        self.closed()
    }

    #[track_caller]
    pub fn select_confirms(&mut self) {
        self.call(confirm::Select::default());
        self.inbox.confirms.entry(self.channel).or_default();
    }

    pub fn confirms(&self) -> &Confirms {
        &self.inbox.confirms[&self.channel]
    }

    /// Waits until at most `allowed` publishes are unconfirmed.
    #[track_caller]
    pub fn try_await_confirms(&mut self, allowed: usize) -> Option<()> {
        let channel = self.channel;
        self.try_wait(|inbox| (inbox.confirms[&channel].outstanding.len() <= allowed).then_some(()))
    }

    /// Selects confirms, publishes, and waits until everything is confirmed.
    #[track_caller]
    pub fn publish_confirmed(&mut self, messages: impl IntoIterator<Item = Message>) {
        self.select_confirms();
        for message in messages {
            self.publish(message);
            self.try_await_confirms(WINDOW.into()).expect("the socket stays open");
        }
        self.try_await_confirms(0).expect("the socket stays open");
    }

    #[track_caller]
    pub fn try_delivery(&mut self) -> Option<Content<basic::Deliver>> {
        self.try_wait(|inbox| inbox.deliveries.pop_front())
    }

    #[track_caller]
    pub fn delivery(&mut self) -> Content<basic::Deliver> {
        self.try_delivery().expect("the socket stays open")
    }

    /// The bodies of the next `count` deliveries.
    #[track_caller]
    pub fn deliveries(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|_| self.delivery().text().to_owned()).collect()
    }

    #[track_caller]
    pub fn returned(&mut self) -> Content<basic::Return> {
        self.wait(|inbox| inbox.returns.pop_front())
    }

    /// Gets a message that must be there, and leaves it unacked.
    #[track_caller]
    pub fn fetch(&mut self, queue: &str) -> Content<basic::GetOk> {
        self.send(get(queue));
        self.wait(|inbox| inbox.fetched.take())
    }

    /// Gets every message without acks. A redelivered one reads `"body (again)"`.
    #[track_caller]
    pub fn drain(&mut self, queue: &str) -> Vec<String> {
        let mut bodies = Vec::new();
        loop {
            self.send(basic::Get { no_ack: true, ..get(queue) });
            self.wait(|inbox| (inbox.fetched.is_some() || !inbox.methods.is_empty()).then_some(()));
            let Some(message) = self.inbox.fetched.take() else {
                self.expect::<basic::GetEmpty>();
                return bodies;
            };
            let mark = if message.redelivered { " (again)" } else { "" };
            bodies.push(format!("{}{mark}", message.text()));
        }
    }

    /// Consumes and acks all that is ready, and returns what `inspect` made of each delivery.
    #[track_caller]
    pub fn consume_all<T>(
        &mut self,
        queue: &str,
        mut inspect: impl FnMut(Content<basic::Deliver>) -> T,
    ) -> Vec<T> {
        let count = self.ready(queue);
        self.call(prefetch(WINDOW));
        self.call(consume_as("all", queue));
        let mut seen = Vec::new();
        for _ in 0..count {
            let delivery = self.delivery();
            self.send(ack(delivery.delivery_tag));
            seen.push(inspect(delivery));
        }
        self.call(cancel("all"));
        assert!(self.inbox.deliveries.is_empty(), "{queue} held more than the {count} it counted");
        seen
    }

    /// The number of messages in the queue that wait for a consumer.
    #[track_caller]
    pub fn ready(&mut self, queue: &str) -> u32 {
        self.call(passive_queue(queue)).message_count
    }

    #[track_caller]
    pub fn has_queue(&mut self, name: &str) -> bool {
        self.finds(passive_queue(name))
    }

    #[track_caller]
    pub fn has_exchange(&mut self, name: &str) -> bool {
        self.finds(passive_exchange(name))
    }

    /// Declares a transient queue and binds it.
    #[track_caller]
    pub fn subscribe(&mut self, exchange: &str, key: &str, queue: &str) {
        self.call(transient_queue(queue));
        self.call(bind(exchange, key, queue));
    }

    #[track_caller]
    fn finds<R: Request>(&mut self, passive_declare: R) -> bool {
        self.send(passive_declare);
        match self.outcome::<R::Reply>() {
            Ok(_) | Err(Closed::Channel(405)) => true,
            Err(Closed::Channel(404)) => false,
            Err(closed) => panic!("a passive declare got {closed:?}"),
        }
    }
}
