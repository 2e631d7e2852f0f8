//! What the links' stories share: two brokers, of which either may be a RabbitMQ.

use std::net::TcpStream;
use std::ops::{Deref, Range};
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};

pub use super::cable::Cable;
pub use crate::management::kit::*;

pub enum Node {
    Leveret(Box<Broker>),
    Rabbit(BorrowedVhost),
}

/// Links run on `near`, and reach `far` through the cable.
pub struct Pair {
    pub near: Node,
    pub far: Node,
    pub cable: Cable,
}

/// Runs a story that holds whichever kind of broker runs the link.
pub fn on_each_pair(story: impl Fn(&mut Pair)) {
    with_leveret_near(&story);
    if let Some(rabbit) = BorrowedVhost::if_asked() {
        println!("from RabbitMQ");
        story(&mut Pair::new(Node::Rabbit(rabbit), Node::leveret(4)));
    }
}

/// Runs a story about Leveret's own links, against another Leveret or a RabbitMQ.
pub fn with_leveret_near(story: impl Fn(&mut Pair)) {
    match BorrowedVhost::if_asked() {
        Some(rabbit) => story(&mut Pair::new(Node::leveret(4), Node::Rabbit(rabbit))),
        None => {
            for (near, far) in [(1, 4), (4, 1)] {
                println!("from {near} shard(s) to {far}");
                story(&mut Pair::new(Node::leveret(near), Node::leveret(far)));
            }
        }
    }
}

impl Node {
    pub fn leveret(shards: usize) -> Self {
        Self::Leveret(Box::new(Broker::start(shards, &[])))
    }

    /// With `kill -9`. A RabbitMQ must be one that `tests/interop/with-rabbitmq` starts again.
    pub fn crash(&mut self) {
        if let Self::Leveret(broker) = self {
            broker.kill();
            return broker.start_again();
        }
        let file = env::var("LEVERET_TEST_BROKER_PID_FILE").expect("`make links` runs this test");
        let pid = || fs::read_to_string(&file).ok()?.trim().parse().ok().and_then(Pid::from_raw);
        let old = pid();
        kill_process(old.unwrap(), Signal::KILL).unwrap();
        eventually("RabbitMQ is started again", || pid().is_some_and(|new| Some(new) != old));
        eventually("RabbitMQ is back", || {
            TcpStream::connect(self.amqp).is_ok() && self.api().get("overview").status == 200
        });
    }

    pub fn process(&self) -> &Broker {
        let Self::Leveret(broker) = self else { panic!("this is a RabbitMQ") };
        broker
    }
}

impl Deref for Node {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        match self {
            Self::Leveret(broker) => broker,
            Self::Rabbit(vhost) => &vhost.0,
        }
    }
}

impl Pair {
    fn new(near: Node, far: Node) -> Self {
        Self { cable: Cable::to(far.amqp), near, far }
    }

    pub fn far_uri(&self) -> String {
        Endpoint { amqp: self.cable.address, ..self.far.clone() }.uri()
    }

    /// Sets the shovel `s`, which takes from `far`.
    pub fn pull(&self, fields: Value) {
        self.near.shovel([&self.far_uri(), &self.near.own_uri()], fields);
    }

    /// Sets the shovel `s`, which gives to `far`.
    pub fn push(&self, fields: Value) {
        self.near.shovel([&self.near.own_uri(), &self.far_uri()], fields);
    }

    pub fn federate(&self, fields: Value) {
        self.near.federate_with(&self.far_uri(), fields);
    }

    pub fn crash_far(&mut self) {
        self.far.crash();
        self.cable.lead_to(self.far.amqp);
    }
}

impl Endpoint {
    pub fn uri(&self) -> String {
        format!("amqp://guest:guest@{}/{}", self.amqp, encoded(&self.vhost))
    }

    /// For this broker's own links.
    pub fn own_uri(&self) -> String {
        format!("amqp:///{}", encoded(&self.vhost))
    }

    #[track_caller]
    pub fn set_parameter(&self, component: &str, name: &str, value: Value) {
        let put = || {
            self.api().put(&format!("parameters/{component}/VHOST/{name}"), json!({"value": value}))
        };
        // RabbitMQ fails while any of its links is stopping.
        eventually("the parameter is taken", || match put() {
            reply if reply.status == 400 => panic!("{}", reply.body),
            reply => reply.status < 300,
        });
    }

    #[track_caller]
    pub fn shovel(&self, [source, target]: [&str; 2], fields: Value) {
        let usual = json!({"src-uri": source, "dest-uri": target, "reconnect-delay": 1});
        self.set_parameter("shovel", "s", merged(usual, fields));
    }

    #[track_caller]
    pub fn await_shovel(&self, status: Value) -> Value {
        self.api().await_has("shovels/VHOST", json!([status]))[0].take()
    }

    /// Federates whatever is named `fed…` with the upstream `up`.
    #[track_caller]
    pub fn federate_with(&self, uri: &str, fields: Value) {
        let upstream = merged(json!({"uri": uri, "reconnect-delay": 1}), fields);
        self.set_parameter("federation-upstream", "up", upstream);
        self.set_policy("^fed", json!({"federation-upstream": "up"}));
    }

    #[track_caller]
    pub fn set_policy(&self, pattern: &str, definition: Value) {
        self.api()
            .set("policies/VHOST/rule", json!({"pattern": pattern, "definition": definition}));
    }

    #[track_caller]
    pub fn await_links(&self, links: Value) -> Value {
        self.api().await_has("federation-links/VHOST", links)
    }

    /// Waits until links have bound just these keys to an exchange here.
    #[track_caller]
    pub fn await_bound(&self, exchange: &str, keys: &[&str]) {
        eventually(&format!("links have bound {keys:?}"), || {
            let all = self.api().get(&format!("exchanges/VHOST/{exchange}/bindings/source")).json();
            let of_links = all
                .as_array()
                .into_iter()
                .flatten()
                .filter(|it| it["destination_type"] == "exchange");
            let mut found: Vec<_> =
                of_links.map(|it| it["routing_key"].as_str().unwrap()).collect();
            found.sort_unstable();
            found == keys
        });
    }

    /// Publishes persistent `numbered_body`s, and waits for their confirms.
    #[track_caller]
    pub fn send_numbers(&self, exchange: &str, key: &str, numbers: Range<u64>) {
        let message = |number| to(exchange, key, numbered_body(number, 100)).persistent();
        self.connect().publish_confirmed(numbers.map(message));
    }
}

impl<M> Content<M> {
    /// The tables of an array header.
    pub fn trail(&self, header: &str) -> Vec<FieldTable> {
        let Some(AMQPValue::FieldArray(trail)) = self.header(header) else { return Vec::new() };
        trail.as_slice().iter().map(|hop| hop.as_field_table().unwrap().clone()).collect()
    }
}

pub fn merged(mut usual: Value, more: Value) -> Value {
    usual.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    usual
}
