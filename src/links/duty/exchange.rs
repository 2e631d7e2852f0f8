//! A federated exchange's link. Upstream it keeps a durable queue behind a gate: an exchange that is
//! bound to the upstream one as this exchange's queues are bound here.
//!
//! Bindings may have changed while the link was down. So each connection builds a new gate, and only
//! then deletes the old one. The names and arguments are RabbitMQ's, so that the two can be chained.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Course, Duty, Fate, INTERNAL_PURPOSE, federated, text, trail, with_trail};
use crate::base::{Name, Time};
use crate::links::client::{
    Client, Delivery, EXCHANGE_DECLARE, Failure, MAIN, PRECONDITION_FAILED, Request, Shape,
};
use crate::links::fields::AckMode;
use crate::links::upstream::{Channels, Cleanup, QueueType};
use crate::links::window::Window;
use crate::links::{Key, Site, Upstream, Uri};
use crate::message::{TableBuf, Value};
use crate::routing::{ExchangeType, Fence, Place, RECEIVED_FROM};
use crate::topology::{Binding, ExchangeSpec, QUEUE_TYPE, Topology};

#[derive(Debug)]
pub struct Following {
    key: Key,
    upstream: Box<Upstream>,
    session: Session,
    /// A RabbitMQ without the plugin lacks the gate's type. This end then drops what has looped.
    has_plain_gate: bool,
}

#[derive(Debug, Default)]
struct Session {
    stage: Stage,
    fence: Fence,
    origin: Place,
    queue: String,
    /// The letter at the end of the gate's name.
    gate: &'static str,
    /// The gate was there already, since a rebuild was cut short, and may have stale bindings.
    is_gate_used: bool,
    /// What every message's entry in its trail begins with.
    hop: TableBuf,
    /// The keys and arguments that are bound upstream, each with how many bindings here need it.
    bound: BTreeMap<(Name, TableBuf), usize>,
    unsent: Vec<Request>,
    next_check: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
enum Stage {
    #[default]
    Connecting,
    Declaring,
    LookingForA,
    LookingForB,
    Binding,
    Retiring,
    Subscribing,
    Consuming,
}

/// The argument that holds a binding's trail.
const BOUND_FROM: &str = "x-bound-from";
const HOPS_LEFT: &str = "hops";
/// One client's binding must not overflow a frame, and so bring the link down for all.
const ARGUMENTS_MAX: usize = 64 << 10;
const COMMANDS: u16 = MAIN + 1;
const COMMAND_INVALID: u16 = 503;
/// Deleting either exchange upstream would otherwise stop the flow unnoticed.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);

impl Following {
    pub fn new(key: Key, upstream: Box<Upstream>) -> Self {
        Self { key, upstream, session: Session::default(), has_plain_gate: false }
    }

    fn declare(
        &mut self,
        exchange: &ExchangeSpec,
        source: &mut Client,
        topology: &Topology,
        now: Time,
    ) {
        let origin = Place { cluster: source.cluster.clone(), vhost: source.uri.vhost.clone() };
        let here = Place { cluster: topology.cluster_name(), vhost: exchange.vhost.clone() };
        let hop = [("uri", text(source.uri.shown())), ("exchange", text(&self.key.origin))];
        self.session = Session {
            stage: Stage::Declaring,
            queue: queue_name((&origin.vhost, &self.key.origin), (&here, &exchange.name)),
            hop: hop.into_iter().chain(origin.entries()).collect(),
            fence: Fence { hops_max: self.upstream.max_hops.unwrap_or(1).into(), downstream: here },
            origin,
            next_check: now + CHECK_INTERVAL,
            ..Session::default()
        };
        let (name, queue, arguments) =
            (&self.key.origin, &self.session.queue, self.queue_arguments());
        let ExchangeSpec { durable, auto_delete, .. } = *exchange;
        let shape = Shape {
            durable,
            auto_delete,
            is_private: false,
            arguments: exchange.arguments.table(),
        };
        let buffer = Shape { durable: true, arguments: arguments.table(), ..Shape::default() };
        source.ask([
            Request::find_exchange(name).if_missing([Request::declare_exchange(
                name,
                exchange.kind.name(),
                shape,
            )]),
            Request::declare_queue(queue, buffer)
                .if_refused(PRECONDITION_FAILED, [Request::find_queue(queue)]),
        ]);
    }

    fn queue_arguments(&self) -> TableBuf {
        let Upstream { expires, message_ttl, queue_type, .. } = *self.upstream;
        let kind = if queue_type == Some(QueueType::Quorum) { "quorum" } else { "classic" };
        let times = [("x-expires", expires.map(u64::from)), ("x-message-ttl", message_ttl)];
        let times =
            times.into_iter().filter_map(|(key, it)| Some((key, Value::Int(it?.cast_signed()))));
        times.chain([(QUEUE_TYPE, text(kind)), (INTERNAL_PURPOSE, text("federation"))]).collect()
    }

    fn build_gate(&mut self, source: &mut Client, topology: &Topology) {
        let new = self.session.gate;
        (self.session.stage, self.session.bound, self.session.unsent) =
            (Stage::Binding, BTreeMap::new(), Vec::new());
        let (kind, mut arguments) = match self.has_plain_gate {
            true => (ExchangeType::Fanout, TableBuf::default()),
            false => (ExchangeType::FederationUpstream, self.session.fence.arguments()),
        };
        arguments.push(INTERNAL_PURPOSE, text("federation"));
        let shape = Shape {
            durable: true,
            auto_delete: true,
            is_private: true,
            arguments: arguments.table(),
        };
        source.ask([
            Request::declare_exchange(&self.gate(new), kind.name(), shape),
            Request::bind_queue(&self.session.queue, &self.gate(new), "", Default::default()),
        ]);
        if let Ok(vhost) = topology.vhost(&self.key.owner.vhost) {
            vhost
                .bindings_from(&self.key.owner.name)
                .for_each(|binding| self.observe(binding, true));
        }
        source.ask(self.session.unsent.drain(..));
    }

    fn look_for(&self, letter: &str, source: &mut Client) {
        source.ask([Request::find_exchange(&self.gate(letter)).if_missing([])]);
    }

    fn subscribe(&self, source: &mut Client) {
        let no_ack = self.upstream.ack_mode == AckMode::NoAck;
        source.ask([
            Request::prefetch(self.upstream.prefetch_count.0),
            Request::consume(&self.session.queue, "", no_ack, Default::default()),
        ]);
        source
            .ask(Some(self.command_channel()).filter(|it| *it != MAIN).map(Request::open_channel));
    }

    fn gate(&self, letter: &str) -> String {
        format!("{} {letter}", self.session.queue)
    }

    fn command_channel(&self) -> u16 {
        if self.upstream.channel_use_mode == Some(Channels::Single) { MAIN } else { COMMANDS }
    }

    /// A binding's arguments upstream, unless it has come far enough or has been there.
    fn propagated(&self, binding: &Binding) -> Option<TableBuf> {
        let Session { fence: Fence { hops_max, downstream }, origin, gate, .. } = &self.session;
        let earlier = trail(binding.arguments(), BOUND_FROM);
        let hops = match earlier.iter().next() {
            None => *hops_max,
            Some(_) if origin.is_on(earlier) => 0,
            Some(last) => last.table()?.get(HOPS_LEFT)?.int()?.saturating_sub(1).min(*hops_max),
        };
        if binding.arguments().0.len() > ARGUMENTS_MAX {
            let exchange = &*binding.source;
            tracing::warn!(exchange, "a binding's arguments are too large to go upstream");
            return None;
        }
        let exchange = format!("{}:{} {gate}", downstream.vhost, self.key.owner.name);
        let own = [("exchange", text(&exchange)), (HOPS_LEFT, Value::Int(hops))];
        let hop: TableBuf = downstream.entries().into_iter().chain(own).collect();
        (hops > 0).then(|| with_trail(binding.arguments(), BOUND_FROM, hop.table(), earlier.iter()))
    }
}

impl Duty for Following {
    fn steer(
        &mut self,
        source: &mut Client,
        _: Option<&Uri>,
        _: &Window,
        site: &mut Site<'_>,
    ) -> Course {
        let (topology, now, channel) = (&site.cx.topology, site.cx.now, self.command_channel());
        let Some(exchange) = self.key.owner.exchange(topology) else { return Course::Starting };
        match self.session.stage {
            _ if !source.is_idle() => {}
            Stage::Connecting => self.declare(exchange, source, topology, now),
            Stage::Declaring => {
                if source.fell_back {
                    let queue = self.session.queue.as_str();
                    tracing::warn!(queue, "a link's queue upstream keeps its earlier arguments");
                }
                self.look_for("A", source);
                self.session.stage = Stage::LookingForA;
            }
            Stage::LookingForA => {
                self.session.gate = if source.fell_back { "A" } else { "B" };
                self.look_for("B", source);
                self.session.stage = Stage::LookingForB;
            }
            Stage::LookingForB => {
                self.session.is_gate_used = self.session.gate == "B" && !source.fell_back;
                self.build_gate(source, topology);
            }
            Stage::Binding => {
                let old = if self.session.gate == "A" { "B" } else { "A" };
                source.ask([Request::delete_exchange(&self.gate(old))]);
                self.session.stage = Stage::Retiring;
            }
            Stage::Retiring if self.session.is_gate_used => {
                (self.session.gate, self.session.is_gate_used) = ("A", false);
                self.build_gate(source, topology);
            }
            Stage::Retiring => {
                self.subscribe(source);
                self.session.stage = Stage::Subscribing;
            }
            Stage::Subscribing => self.session.stage = Stage::Consuming,
            Stage::Consuming => {}
        }
        if self.session.stage != Stage::Consuming {
            return Course::Starting;
        }
        if self.session.next_check <= now {
            let names = [&*self.key.origin, &self.gate(self.session.gate)];
            self.session.unsent.extend(names.map(Request::find_exchange));
            self.session.next_check = now + CHECK_INTERVAL;
        }
        source.ask(self.session.unsent.drain(..).map(|request| request.on(channel)));
        Course::Running { due: self.session.next_check }
    }

    fn admit(
        &mut self,
        Delivery { redelivered, message, .. }: Delivery,
        _: &Window,
        _: Time,
    ) -> Fate {
        let own = message.properties().headers();
        if !self.session.fence.admits(own) {
            return Fate::Drop;
        }
        let mut hop = self.session.hop.clone();
        hop.push("redelivered", Value::Bool(redelivered));
        let headers = with_trail(own, RECEIVED_FROM, hop.table(), trail(own, RECEIVED_FROM).iter());
        federated(&message, &headers, self.upstream.trust_user_id)
    }

    fn lose_source(&mut self, failure: &Failure, _: &Window) {
        let is_about_type = matches!(
            failure.refused,
            Some((PRECONDITION_FAILED | COMMAND_INVALID, EXCHANGE_DECLARE))
        );
        self.has_plain_gate ^= is_about_type && self.session.stage == Stage::Binding;
        self.session = Session::default();
    }

    fn observe(&mut self, binding: &Binding, is_bound: bool) {
        let arguments = self.propagated(binding).filter(|_| self.session.stage >= Stage::Binding);
        let Some(entry) = arguments.map(|arguments| (binding.key.clone(), arguments)) else {
            return;
        };
        let before = self.session.bound.remove(&entry).unwrap_or(0);
        let after = if is_bound { before + 1 } else { before.saturating_sub(1) };
        if (before == 0) != (after == 0) {
            let route = (&*self.gate(self.session.gate), &*self.key.origin, &*binding.key);
            let request =
                Request::bind_exchange(is_bound, route, entry.1.table(), self.upstream.bind_nowait);
            self.session.unsent.push(request);
        }
        self.session.bound.extend((after > 0).then_some((entry, after)));
    }

    /// The gate goes with its only queue.
    fn clean_up(&self, source: &mut Client) {
        let is_kept = self.upstream.resource_cleanup_mode == Some(Cleanup::Never);
        if !is_kept && self.session.stage != Stage::Connecting {
            source.ask([Request::delete_queue(&self.session.queue)]);
        }
    }
}

/// It names the vhost and the exchange here only where they differ from those upstream.
fn queue_name((far_vhost, far_exchange): (&str, &str), (here, exchange): (&Place, &str)) -> String {
    let mut name = format!("federation: {far_exchange} -> {}", here.cluster);
    if *here.vhost != *far_vhost {
        name += &format!(":{}:{exchange}", here.vhost);
    } else if exchange != far_exchange {
        name += &format!(":{exchange}");
    }
    // The gate's name is two bytes longer, and must fit a short string.
    if name.len() > 253 {
        let hash = xxhash_rust::xxh3::xxh3_64(name.as_bytes());
        name = format!("{}~{hash:016x}", &name[..name.floor_char_boundary(236)]);
    }
    name
}
