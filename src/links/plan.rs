//! Which links there should be, what each should do, and where it should run.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Site;
use super::duty::INTERNAL_PURPOSE;
use super::fields::{AckMode, Delay, Short, Uris};
use super::{Shovel, Upstream, Uri};
use crate::base::{Name, NodeId};
use crate::config::Config;
use crate::topology::{Component, ExchangeSpec, QueueSpec, QueueType, Topology, Vhost};

/// What links are made for. A shovel has one, and an exchange or a queue one for each upstream.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub role: Role,
    /// Empty for a shovel of the configuration file.
    pub vhost: Name,
    pub name: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Shovel,
    StaticShovel,
    Exchange,
    Queue,
}

/// Names a link. A shovel's has only its owner.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub owner: Owner,
    pub upstream: Name,
    /// The exchange or the queue upstream.
    pub origin: Name,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Plan {
    Shovel(Box<Shovel>),
    Federation(Box<Upstream>),
}

/// What a plan says of the things that all links do.
#[derive(Debug)]
pub(super) struct Terms {
    /// What its connections call themselves.
    pub title: Name,
    pub sources: Vec<Uri>,
    pub targets: Vec<Uri>,
    pub ack_mode: AckMode,
    pub delay: Delay,
    /// Where to publish, in place of where a message was published before.
    pub exchange: Option<Name>,
    pub routing_key: Option<Name>,
    /// A message that reaches no queue means that the target queue has gone.
    pub is_for_a_queue: bool,
    /// A queue of this broker that takes messages with the exchanges and keys that they have.
    pub funnel: Option<Name>,
}

impl Plan {
    /// An exchange's queue upstream is not named for the upstream, so two may lead to the same one.
    pub(super) fn shares_a_queue_with(&self, other: &Self) -> bool {
        let (Self::Federation(one), Self::Federation(other)) = (self, other) else { return false };
        let place = |uri: &Uri| {
            (uri.server.as_ref().map(|it| (it.host.clone(), it.port)), uri.vhost.clone())
        };
        let is_shared = |uri| other.uri.0.iter().any(|it| place(it) == place(uri));
        one.exchange == other.exchange && one.uri.0.iter().any(is_shared)
    }
}

/// Whether a link is this shard's to run.
pub(super) fn runs_on(key: &Key, site: &Site<'_>) -> bool {
    let (topology, post) = (&site.cx.topology, &site.cx.post);
    if let Some(queue) = key.owner.queue(topology) {
        // It has to see the queue's consumers.
        return site.queues.is_open(queue.id);
    }
    // Each node draws a number for the link, so one that comes or goes moves no other's links.
    let available = topology.members.iter().filter(|(_, member)| member.is_available());
    let draw = |node: &NodeId| xxh3_64_with_seed(&node.0.to_le_bytes(), key.hash());
    let node = available.map(|(node, _)| *node).max_by_key(draw).unwrap_or_default();
    let is_nodes_own = key.owner.role == Role::StaticShovel || node == post.node;
    is_nodes_own && key.hash() % site.shards as u64 == u64::from(post.home.0)
}

impl Owner {
    pub(super) fn new(role: Role, vhost: &Name, name: &Name) -> Self {
        Self { role, vhost: vhost.clone(), name: name.clone() }
    }

    pub(super) fn all(config: &Config, topology: &Topology) -> Vec<Self> {
        let nowhere = Name::default();
        let fixed = config
            .shovels
            .keys()
            .map(|it| Self::new(Role::StaticShovel, &nowhere, &it.as_str().into()));
        fixed.chain(topology.vhosts().flat_map(Self::all_in)).collect()
    }

    pub(super) fn all_in(vhost: &Vhost) -> impl Iterator<Item = Self> {
        let shovels = vhost.parameters_of(Component::Shovel).map(|name| (Role::Shovel, name));
        let exchanges = vhost.exchanges().filter(|it| it.policies.is_federated());
        let queues = vhost.queues().filter(|it| it.policies.is_federated());
        (shovels.chain(exchanges.map(|it| (Role::Exchange, &it.name))))
            .chain(queues.map(|it| (Role::Queue, &it.name)))
            .map(|(role, name)| Self::new(role, &vhost.name, name))
    }

    /// The links that it should have, on whichever shards. Definitions were checked when set.
    pub(super) fn plans(&self, config: &Config, topology: &Topology) -> Vec<(Key, Plan)> {
        let vhost = topology.vhost(&self.vhost).ok();
        let shovel = |json: &str| {
            let shovel = Shovel::read(serde_json::from_str(json).ok()?).ok()?;
            Some(vec![(self.first_key(), Plan::Shovel(Box::new(shovel)))])
        };
        let plans = || match self.role {
            Role::StaticShovel => shovel(config.shovels.get(&*self.name)?.expose()),
            Role::Shovel => shovel(vhost?.parameters.get(&(Component::Shovel, self.name.clone()))?),
            Role::Exchange | Role::Queue => self.federations(vhost?, topology),
        };
        plans().unwrap_or_default()
    }

    /// No key of its links sorts before this.
    pub(super) fn first_key(&self) -> Key {
        Key { owner: self.clone(), upstream: Name::default(), origin: Name::default() }
    }

    pub(super) fn queue<'a>(&self, topology: &'a Topology) -> Option<&'a QueueSpec> {
        let vhost = topology.vhost(&self.vhost).ok().filter(|_| self.role == Role::Queue)?;
        vhost.queue(&self.name).ok().map(|spec| &**spec)
    }

    pub(super) fn exchange<'a>(&self, topology: &'a Topology) -> Option<&'a ExchangeSpec> {
        let vhost = topology.vhost(&self.vhost).ok().filter(|_| self.role == Role::Exchange)?;
        vhost.exchange(&self.name).ok().map(|spec| &**spec)
    }

    /// What a link has made for itself is never federated in turn, nor is what cannot be published to.
    fn federations(&self, vhost: &Vhost, topology: &Topology) -> Option<Vec<(Key, Plan)>> {
        let exchange = self.exchange(topology).filter(|it| !it.internal);
        let queue = self.queue(topology).filter(|it| it.kind() != QueueType::Stream);
        let (arguments, policies) = (exchange.map(|it| (&it.arguments, &it.policies)))
            .or(queue.map(|it| (&it.arguments, &it.policies)))?;
        let choice =
            policies.upstreams().filter(|_| arguments.table().get(INTERNAL_PURPOSE).is_none())?;
        let plan = |(name, upstream): (Name, Upstream)| {
            let Short(named) = if queue.is_some() { &upstream.queue } else { &upstream.exchange };
            let origin = if named.is_empty() { &self.name } else { named }.clone();
            (
                Key { owner: self.clone(), upstream: name, origin },
                Plan::Federation(Box::new(upstream)),
            )
        };
        Some(Upstream::chosen(&choice, vhost).into_iter().map(plan).collect())
    }
}

impl Key {
    /// What operators call it. It is the same on every node and after a restart.
    pub fn id(&self) -> String {
        format!("{:016x}", self.hash())
    }

    fn hash(&self) -> u64 {
        let Self { owner: Owner { role, vhost, name }, upstream, origin } = self;
        xxh3_64(format!("{}\0{vhost}\0{name}\0{upstream}\0{origin}", *role as u8).as_bytes())
    }
}

impl Plan {
    pub(super) fn terms(&self, key: &Key) -> Terms {
        let Owner { role, vhost, name } = &key.owner;
        match self {
            Self::Shovel(shovel) => {
                let [queue, exchange, routing_key] =
                    [&shovel.dest_queue, &shovel.dest_exchange, &shovel.dest_exchange_key]
                        .map(|name| name.clone().map(|it| it.0));
                let is_for_a_queue = queue.is_some();
                let (funnel, exchange, routing_key) = match queue {
                    Some(queue) if shovel.dest_keep_route => (Some(queue), None, None),
                    Some(queue) => (None, Some(Name::default()), Some(queue)),
                    None => (None, exchange, routing_key),
                };
                Terms {
                    title: format!("Shovel {name}").as_str().into(),
                    sources: shovel.src_uri.0.clone(),
                    targets: shovel.dest_uri.0.clone(),
                    ack_mode: shovel.ack_mode,
                    delay: shovel.reconnect_delay,
                    is_for_a_queue,
                    funnel,
                    exchange,
                    routing_key,
                }
            }
            Self::Federation(upstream) => {
                let (Uris(uris), is_for_a_queue) = (upstream.uri.clone(), *role == Role::Queue);
                Terms {
                    title: format!("Federation link (upstream: {}, for: {name})", key.upstream)
                        .as_str()
                        .into(),
                    sources: uris.into_iter().map(|uri| uri.or_vhost(vhost)).collect(),
                    targets: vec![Uri::local(vhost)],
                    ack_mode: upstream.ack_mode,
                    delay: upstream.reconnect_delay,
                    is_for_a_queue,
                    exchange: Some(if is_for_a_queue { Name::default() } else { name.clone() }),
                    funnel: None,
                    routing_key: is_for_a_queue.then(|| name.clone()),
                }
            }
        }
    }
}
