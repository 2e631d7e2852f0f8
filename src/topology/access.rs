//! Permissions: what a user may do in a vhost, over any protocol.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::policy::ALTERNATE_EXCHANGE;
use super::{BROKER, Binding, Order, Pattern, Vhost};
use crate::base::{Kind, Name, Refusal, Right};
use crate::message::{Message, TableBuf, Value};
use crate::routing::ExchangeType;

/// An empty pattern allows nothing.
#[derive(Debug, Serialize, Deserialize)]
pub struct Permission {
    pub configure: Pattern,
    pub write: Pattern,
    pub read: Pattern,
}

/// Limits the routing keys and the binding keys that a user may use on one topic exchange.
#[derive(Debug, Serialize, Deserialize)]
pub struct TopicPermission {
    pub write: String,
    pub read: String,
    /// The two, with `{username}` and `{vhost}` filled in.
    #[serde(skip)]
    expanded: OnceLock<Result<[Pattern; 2], Refusal>>,
}

/// What the default exchange is called in a permission or a path.
pub const DEFAULT_EXCHANGE: &str = "amq.default";

impl Permission {
    pub fn everything() -> Self {
        let [configure, write, read] = [(); 3].map(|()| Pattern::everything());
        Self { configure, write, read }
    }
}

impl TopicPermission {
    pub fn new(write: &str, read: &str, user: &str, vhost: &str) -> Result<Self, Refusal> {
        let permission = Self { write: write.into(), read: read.into(), expanded: OnceLock::new() };
        permission.patterns(user, vhost).as_ref().map_err(Refusal::clone)?;
        Ok(permission)
    }

    fn patterns(&self, user: &str, vhost: &str) -> &Result<[Pattern; 2], Refusal> {
        let expand = |source: &str| {
            let [user, vhost] = [user, vhost].map(fancy_regex::escape);
            Pattern::new(&source.replace("{username}", &user).replace("{vhost}", &vhost))
        };
        self.expanded.get_or_init(|| Ok([expand(&self.write)?, expand(&self.read)?]))
    }
}

impl Vhost {
    pub fn permit(&self, user: &Name, right: Right, kind: Kind, name: &str) -> Result<(), Refusal> {
        let pattern = self.permissions.get(user).map(|permission| match right {
            Right::Configure => &permission.configure,
            Right::Write => &permission.write,
            Right::Read => &permission.read,
        });
        let name = if kind == Kind::Exchange && name.is_empty() { DEFAULT_EXCHANGE } else { name };
        match pattern.is_some_and(|pattern| allows(pattern, name)) || &**user == BROKER {
            true => Ok(()),
            false => {
                Err(Refusal::Forbidden { right, to: self.subject(kind, name), user: user.clone() })
            }
        }
    }

    pub fn permit_routing_keys(&self, user: &Name, message: &Message) -> Result<(), Refusal> {
        let (exchange, _) = message.route();
        if !self.topic_permissions.get(user).is_some_and(|own| own.contains_key(exchange)) {
            return Ok(());
        }
        let mut keys = message.routing_keys().into_iter();
        keys.try_for_each(|key| self.permit_topic(user, Right::Write, exchange, key))
    }

    /// `Write` is for a routing key, and `Read` for a binding key.
    fn permit_topic(
        &self,
        user: &Name,
        right: Right,
        exchange: &[u8],
        key: &[u8],
    ) -> Result<(), Refusal> {
        let permission = self.topic_permissions.get(user).and_then(|own| own.get(exchange));
        let is_topic = |_: &_| {
            self.exchanges
                .get(exchange)
                .is_some_and(|it| it.spec.routing_type() == ExchangeType::Topic)
        };
        let Some(permission) = permission.filter(is_topic) else { return Ok(()) };
        let key = String::from_utf8_lossy(key);
        match permission.patterns(user, &self.name) {
            Ok(patterns) if allows(&patterns[usize::from(right == Right::Read)], &key) => Ok(()),
            _ => {
                let to = self.subject(Kind::Exchange, exchange);
                Err(Refusal::TopicForbidden { right, key: key.into(), to, user: user.clone() })
            }
        }
    }

    /// Whether none of the user's publishes needs a check.
    pub fn permits_any_publish(&self, user: &Name) -> bool {
        let writes_all = |permission: &Arc<Permission>| permission.write.matches_everything();
        (self.permissions.get(user).is_some_and(writes_all) || &**user == BROKER)
            && !self.topic_permissions.contains_key(user)
    }

    pub fn permit_order(&self, user: &Name, order: &Order) -> Result<(), Refusal> {
        // Whoever names an exchange for an object's leftovers reads the one and writes the other.
        let configure = |kind, name: &Name, onward: Option<(&TableBuf, &str)>| {
            self.permit(user, Right::Configure, kind, name)?;
            let onward = onward.and_then(|(arguments, key)| arguments.table().get(key));
            let Some(Value::Text(exchange)) = onward else { return Ok(()) };
            self.permit(user, Right::Read, kind, name)?;
            self.permit(user, Right::Write, Kind::Exchange, &String::from_utf8_lossy(exchange))
        };
        let queue = |name, arguments| {
            configure(Kind::Queue, name, Some((arguments, "x-dead-letter-exchange")))
        };
        match order {
            Order::DeclareExchange(spec) => {
                configure(Kind::Exchange, &spec.name, Some((&spec.arguments, ALTERNATE_EXCHANGE)))
            }
            Order::DeleteExchange { name, .. } => configure(Kind::Exchange, name, None),
            Order::DeclareQueue(declaration) => queue(&declaration.name, &declaration.arguments),
            Order::ChangeArguments { queue: name, arguments } => queue(name, arguments),
            Order::DeleteQueue { queue, .. } => configure(Kind::Queue, &queue.name, None),
            Order::Pause { queue, .. } => configure(Kind::Queue, queue, None),
            Order::Bind(binding, _) | Order::Unbind(binding, _) => {
                let Binding { source, destination, key, .. } = binding;
                let (kind, name) = destination.parts();
                self.permit(user, Right::Write, kind, name)?;
                self.permit(user, Right::Read, Kind::Exchange, source)?;
                self.permit_topic(user, Right::Read, source.as_bytes(), key.as_bytes())
            }
        }
    }
}

fn allows(pattern: &Pattern, text: &str) -> bool {
    if pattern.as_str().is_empty() { text.is_empty() } else { pattern.is_match(text) }
}
