//! Opens the connections of a load, and declares what they need.

use anyhow::Result;

use super::consumer::Consumer;
use super::link::Link;
use super::options::Options;
use super::outbox::Outbox;
use super::producer::Producer;
use super::stamp::Origin;
use super::topology::Topology;
use crate::amqp::encode::{Property, Publish};
use crate::amqp::{Client, short_string};
use crate::interrupt;

/// The producers share this much for their batches, within the bounds below.
const BATCH_BYTES_TOTAL: usize = 4 << 20;
const BATCH_BYTES_MIN: usize = 16 << 10;
const BATCH_BYTES_MAX: usize = 256 << 10;

pub struct Fleet {
    pub producers: Vec<Producer>,
    pub consumers: Vec<Consumer>,
    pub broker: String,
    /// How many deliveries each published message should cause.
    pub copies: u64,
}

impl Fleet {
    /// Dials once for each consumer, then once for each producer, and for nothing else.
    pub fn connect(
        options: &Options,
        run: u16,
        mut dial: impl FnMut() -> Result<Client>,
    ) -> Result<Self> {
        let topology = Topology::new(options, run)?;

        // Declaring can take minutes, so it is done before any other connection is left waiting.
        let mut first = dial()?;
        if !options.predeclared {
            declare_shared(&mut first, &topology, options)?;
        }
        let broker = first.broker.clone();
        let mut first = Some(first);
        let mut next_client = || {
            interrupt::check()?;
            first.take().map_or_else(&mut dial, Ok)
        };

        let consumers = (0..options.consumers)
            .map(|index| consumer(next_client()?, index.into(), &topology, options))
            .collect::<Result<_>>()?;
        let producers = (0..options.producers)
            .map(|index| Origin { run, producer: index })
            .map(|origin| producer(next_client()?, origin, &topology, options))
            .collect::<Result<_>>()?;
        Ok(Self { producers, consumers, broker, copies: topology.copies() })
    }

    pub fn links(&self) -> impl Iterator<Item = &Link> {
        let producers = self.producers.iter().map(|producer| &producer.link);
        producers.chain(self.consumers.iter().map(|consumer| &consumer.link))
    }

    pub fn links_mut(&mut self) -> impl Iterator<Item = &mut Link> {
        let producers = self.producers.iter_mut().map(|producer| &mut producer.link);
        producers.chain(self.consumers.iter_mut().map(|consumer| &mut consumer.link))
    }

    /// The link at `index` in the order of [`Self::links`].
    pub fn link_mut(&mut self, index: usize) -> &mut Link {
        match index.checked_sub(self.producers.len()) {
            None => &mut self.producers[index].link,
            Some(index) => &mut self.consumers[index].link,
        }
    }

    /// Why the broker is blocking a producer, if it is.
    pub fn blocked(&self) -> Option<&String> {
        self.producers.iter().find_map(|producer| producer.link.blocked.as_ref())
    }
}

fn declare_shared(client: &mut Client, topology: &Topology, options: &Options) -> Result<()> {
    let built_in = topology.exchange.is_empty() || topology.exchange.starts_with("amq.");
    if !built_in {
        client.declare_exchange(
            &topology.exchange,
            options.exchange_type.name(),
            Default::default(),
        )?;
    }
    for (queue, name) in topology.queues.iter().enumerate() {
        if !name.is_empty() {
            declare_queue(client, queue, topology, options)?;
        }
    }
    Ok(())
}

fn declare_queue(
    client: &mut Client,
    queue: usize,
    topology: &Topology,
    options: &Options,
) -> Result<String> {
    let name = client.declare_queue(&topology.queues[queue], &options.queue_settings())?;
    for key in topology.binding_keys(queue) {
        interrupt::check()?;
        client.bind(&name, &topology.exchange, &key)?;
    }
    Ok(name)
}

fn consumer(
    mut client: Client,
    index: usize,
    topology: &Topology,
    options: &Options,
) -> Result<Consumer> {
    if let Some(prefetch) = options.prefetch() {
        client.set_prefetch(prefetch)?;
    }
    let mut subscriptions = Vec::new();
    for queue in topology.queues_of(index) {
        let name = match topology.queues[queue].as_str() {
            "" => declare_queue(&mut client, queue, topology, options)?,
            name => name.to_owned(),
        };
        subscriptions.push((name, topology.audience(index, queue)));
    }
    let mut consumer = Consumer::new(Link::new(client)?, options);
    for (name, audience) in subscriptions {
        consumer.subscribe(&name, audience, options)?;
    }
    Ok(consumer)
}

fn producer(
    mut client: Client,
    origin: Origin,
    topology: &Topology,
    options: &Options,
) -> Result<Producer> {
    if options.confirm.is_some() {
        client.enable_confirms()?;
    }
    let message = Publish {
        exchange: short_string(&topology.exchange)?,
        persistent: options.persistent(),
        body_bytes: options.size as usize,
        frame_bytes_max: client.frame_bytes_max as usize,
    };
    let share = BATCH_BYTES_TOTAL / usize::from(options.producers);
    let batch_bytes = share.clamp(BATCH_BYTES_MIN, BATCH_BYTES_MAX);
    let routes = topology.routes(origin.producer.into());
    let property = options.headers.map_or(Property::None, Property::Headers);
    let outbox = Outbox::new(&message, property, &routes, origin, batch_bytes)?;
    Ok(Producer::new(Link::new(client)?, outbox, options))
}
