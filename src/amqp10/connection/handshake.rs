//! From the SASL header to `open`.

use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp_types::definitions::Fields;
use fe2o3_amqp_types::performatives::Open;
use fe2o3_amqp_types::primitives::{Symbol, Value};
use fe2o3_amqp_types::sasl::{
    SaslChallenge, SaslCode, SaslInit, SaslMechanisms, SaslOutcome, SaslResponse,
};

use super::{Amqp10, State};
use crate::amqp10::NODE;
use crate::amqp10::fault::{Fault, INVALID_FIELD};
use crate::amqp10::frame::{PROTOCOL_HEADER, Performative, SASL_HEADER};
use crate::amqp10::output::{has_symbol, symbols};
use crate::amqp10::session::Parting;
use crate::base::{Refusal, Time};
use crate::front::{Context, Heartbeat, Judgement, RABBITMQ_VERSION};
use crate::message::amqp10::{code, origin_of, table_of};
use crate::message::{self, TableBuf};
use crate::topology::{CLIENT_ID_PREFIX, Command, DEFAULT_VHOST, Order, QueueDeclaration};

const SOLE_CONNECTION: &str = "sole-connection-for-container";
const CAPABILITIES: [&str; 5] =
    ["ANONYMOUS-RELAY", "DELAYED_DELIVERY", "LINK_PAIR_V1_0", "SHARED-SUBS", SOLE_CONNECTION];
const FRAME_SIZE_MIN: u32 = 512;
const IDLE_MILLIS_MIN: u32 = 100;
const CONTAINER_ID_MAX: usize = 1024;

impl Amqp10 {
    /// A client that skips SASL is told that it is needed.
    pub(super) fn greet(&mut self, rest: &mut &[u8], cx: &mut Context) -> bool {
        let Some(header) = rest.split_off(..SASL_HEADER.len()) else {
            self.stalled = false;
            return false;
        };
        let expected = if self.state == State::Header { PROTOCOL_HEADER } else { SASL_HEADER };
        self.remote.peer.output.raw(expected);
        if header != expected {
            self.drain(true, cx);
        } else if self.state == State::Header {
            self.state = State::Opening;
        } else {
            let sasl_server_mechanisms = symbols(self.mechanisms());
            self.frames().sasl(&SaslMechanisms { sasl_server_mechanisms });
            self.state = State::SaslInit;
        }
        true
    }

    pub(super) fn shake_hands(
        &mut self,
        is_sasl: bool,
        performative: Performative<'_>,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let depth_max = cx.config.limits.table_depth;
        match (self.state, performative.code, is_sasl) {
            (State::SaslInit, code::SASL_INIT, true) => {
                let SaslInit { mechanism, initial_response, .. } =
                    performative.decode(depth_max)?;
                let known = self.mechanisms().iter().find(|name| **name == mechanism.as_str());
                let profile = Arc::make_mut(&mut self.remote.peer.profile);
                profile.mechanism = known.copied().unwrap_or_default().into();
                match initial_response {
                    None if known == Some(&"PLAIN") => {
                        self.frames().sasl(&SaslChallenge { challenge: Default::default() });
                        self.state = State::SaslResponse;
                    }
                    response => self.log_in(&response.unwrap_or_default(), cx),
                }
            }
            (State::SaslResponse, code::SASL_RESPONSE, true) => {
                self.log_in(&performative.decode::<SaslResponse>(depth_max)?.response, cx)
            }
            (State::Opening, code::OPEN, false) => {
                let open = performative.decode(depth_max)?;
                let properties = performative.list.fields().map(|[.., last]: [_; 10]| last);
                let properties = properties.filter(|map| map.check(depth_max).is_ok());
                self.open(&open, properties.map(table_of).unwrap_or_default(), cx)?
            }
            _ => return Err(Refusal::UnexpectedFrame("a frame that is out of its turn").into()),
        }
        Ok(())
    }

    pub(super) fn give_verdict(&mut self, is_admitted: bool, cx: &mut Context) {
        let code = if is_admitted { SaslCode::Ok } else { SaslCode::Auth };
        self.frames().sasl(&SaslOutcome { code, additional_data: None });
        self.state = State::Header;
        if !is_admitted {
            self.fail(
                &Refusal::LoginRefused(self.remote.peer.profile.mechanism.clone()).into(),
                cx,
            );
        }
    }

    /// The container id is this connection's, or another has it.
    pub(super) fn claimed(&mut self, is_own: bool, cx: &mut Context) {
        if is_own {
            return self.say_open(true, cx);
        }
        let text = format!("client id '{}' is in use", self.remote.container_id);
        let mut error = Fault::new(INVALID_FIELD, text).error();
        let field = (Symbol::from("invalid-field"), Value::Symbol("container-id".into()));
        error.info = Some(Box::new(Fields::from_iter([field])));
        self.close_with(error, Parting::Lost, cx);
    }

    /// Even a refusal must begin with this.
    pub(super) fn say_open(&mut self, is_admitted: bool, cx: &Context) {
        let text = |text: &str| Value::String(text.into());
        let node = cx.config.cluster.node.as_deref().unwrap_or(NODE);
        let properties = match is_admitted {
            true => vec![
                ("product", text("Leveret")),
                ("version", text(RABBITMQ_VERSION)),
                ("leveret_version", text(env!("CARGO_PKG_VERSION"))),
                ("platform", text("Rust")),
                ("node", text(node)),
            ],
            false => vec![("amqp:connection-establishment-failed", Value::Bool(true))],
        };
        let (limits, idle) = (&cx.config.limits, cx.config.heartbeat);
        self.frames().control(&Open {
            container_id: node.into(),
            hostname: None,
            max_frame_size: (limits.frame_size as u32).into(),
            channel_max: (limits.channels as u16 - 1).into(),
            idle_time_out: Some(idle.as_millis() as u32).filter(|millis| *millis > 0),
            outgoing_locales: None,
            incoming_locales: None,
            offered_capabilities: Some(symbols(&CAPABILITIES)),
            desired_capabilities: None,
            properties: Some(properties.into_iter().map(|(key, it)| (key.into(), it)).collect()),
        });
        if is_admitted {
            (self.state, self.expires) = (State::Open, Time::NEVER);
            self.listening = Heartbeat::new(idle, cx.now);
            // A check can miss a whole period, and the client's time-out is a hard one.
            self.speaking = Heartbeat::new(self.remote.peer.profile.heartbeat / 2, cx.now);
            self.remote.peer.review(&cx.topology);
        }
    }

    fn mechanisms(&self) -> &'static [&'static str] {
        match self.remote.peer.profile.certified_user() {
            Some(_) => &["PLAIN", "EXTERNAL", "ANONYMOUS"],
            None => &["PLAIN", "ANONYMOUS"],
        }
    }

    fn log_in(&mut self, response: &[u8], cx: &mut Context) {
        match Arc::make_mut(&mut self.remote.peer.profile).log_in(response, cx) {
            Ok(Judgement { is_admitted, delay: Duration::ZERO }) => {
                self.give_verdict(is_admitted, cx)
            }
            Ok(Judgement { is_admitted, delay }) => {
                (self.state, self.expires) = (State::Judged { is_admitted }, cx.now + delay);
            }
            Err(_) => self.give_verdict(false, cx),
        }
    }

    fn open(
        &mut self,
        open: &Open,
        mut properties: TableBuf,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let (limits, peer) = (&cx.config.limits, &mut self.remote.peer);
        let at_least = |what, value, min| match value >= min {
            true => Ok(value),
            false => Err(Refusal::BadTuning { what, value, min, max: u32::MAX }),
        };
        if open.container_id.len() > CONTAINER_ID_MAX {
            return Err(Refusal::LimitReached {
                what: "container id size",
                limit: CONTAINER_ID_MAX,
            });
        }
        let profile = Arc::make_mut(&mut peer.profile);
        let frame_max = at_least("max-frame-size", open.max_frame_size.0, FRAME_SIZE_MIN)?;
        profile.frame_max = frame_max.min(limits.frame_size as u32);
        profile.channel_max = open.channel_max.0.saturating_add(1).min(limits.channels as u16);
        if let Some(millis) = open.idle_time_out.filter(|millis| *millis > 0) {
            let millis = at_least("idle-time-out", millis, IDLE_MILLIS_MIN)?;
            profile.heartbeat = Duration::from_millis(millis.into());
        }
        properties.push("container_id", message::Value::Text(open.container_id.as_bytes()));
        profile.describe_client(properties);
        peer.output.frame_max = profile.frame_max as usize;
        let vhost = open.hostname.as_ref().and_then(|host| host.strip_prefix("vhost:"));
        self.seats = Some(peer.enter(vhost.unwrap_or(DEFAULT_VHOST), cx)?);
        cx.counts.connections.opened += 1;
        self.remote.container_id = open.container_id.as_str().into();
        self.remote.origin = origin_of(&open.container_id);
        match has_symbol(&open.desired_capabilities, SOLE_CONNECTION) {
            true => self.claim(cx),
            false => self.say_open(true, cx),
        }
        Ok(())
    }

    /// An exclusive queue is a lock that all shards know, and that goes with its connection.
    fn claim(&mut self, cx: &mut Context) {
        let peer = &mut self.remote.peer;
        let order = Order::DeclareQueue(QueueDeclaration {
            name: format!("{CLIENT_ID_PREFIX}{}", self.remote.container_id).as_str().into(),
            exclusive: true,
            arguments: TableBuf::from_iter([("x-max-length", message::Value::Int(0))]),
            by: Some(peer.id),
            ..QueueDeclaration::default()
        });
        cx.post.command(Some(peer.channel_zero()), Command::In(peer.profile.vhost.clone(), order));
        (self.state, peer.has_exclusive_queues) = (State::Claiming, true);
    }
}
