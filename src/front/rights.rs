//! What a connection's user may publish, remembered so that most publishes need no search.

use crate::base::{Kind, Name, Refusal, Right};
use crate::message::Message;
use crate::topology::{BROKER, User, Vhost};

#[derive(Debug, Default)]
pub struct Rights {
    pub may_impersonate: bool,
    pub may_publish_anything: bool,
    /// Exchanges that it has been found to have `write` on.
    writable: Vec<Name>,
}

const REMEMBERED_MAX: usize = 16;

impl Rights {
    pub fn new(name: &Name, user: Option<&User>, vhost: &Vhost) -> Self {
        Self {
            may_impersonate: user.is_some_and(|user| user.has_tag("impersonator"))
                || &**name == BROKER,
            may_publish_anything: vhost.permits_any_publish(name),
            writable: Vec::new(),
        }
    }

    pub fn permit_publish(
        &mut self,
        user: &Name,
        vhost: &Vhost,
        message: &Message,
    ) -> Result<(), Refusal> {
        let (exchange, _) = message.route();
        if !self.writable.iter().any(|known| known.as_bytes() == exchange) {
            let exchange = Name::from(exchange);
            vhost.permit(user, Right::Write, Kind::Exchange, &exchange)?;
            self.writable.truncate(REMEMBERED_MAX - 1);
            self.writable.insert(0, exchange);
        }
        vhost.permit_routing_keys(user, message)
    }
}
