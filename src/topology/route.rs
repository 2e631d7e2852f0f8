//! Follows a message through exchanges to the queues that take it.

use super::Vhost;
use super::vhost::{Exchange, Target};
use crate::base::{IndexSet, Kind, QueueRef, Refusal};
use crate::message::Message;

impl Vhost {
    /// Routes a client's publish. `queues` ends up sorted, with each queue once.
    #[inline]
    pub fn route_publish(
        &self,
        message: &Message,
        keys: &[&[u8]],
        queues: &mut Vec<QueueRef>,
    ) -> Result<(), Refusal> {
        let (name, _) = message.route();
        let exchange = match name {
            b"" => None,
            _ => match self.exchanges.get(name) {
                None => return Err(Refusal::NotFound(self.subject(Kind::Exchange, name))),
                Some(exchange) if exchange.spec.internal => {
                    return Err(Refusal::InternalExchange(exchange.spec.subject()));
                }
                exchange => exchange,
            },
        };
        self.follow(exchange, message, keys, queues);
        let flow = exchange.map_or(&self.default_flow, |exchange| &exchange.flow);
        flow.update(|[publishes, copies]| [publishes + 1, copies + queues.len() as u64]);
        Ok(())
    }

    /// Routes a message of the broker's own, for which an exchange may be internal or missing.
    pub fn route_from(
        &self,
        exchange: &str,
        message: &Message,
        keys: &[&[u8]],
        queues: &mut Vec<QueueRef>,
    ) {
        match self.exchanges.get(exchange.as_bytes()) {
            None if !exchange.is_empty() => queues.clear(),
            first => self.follow(first, message, keys, queues),
        }
    }

    /// `None` is the default exchange.
    #[inline]
    fn follow(
        &self,
        first: Option<&Exchange>,
        message: &Message,
        keys: &[&[u8]],
        queues: &mut Vec<QueueRef>,
    ) {
        queues.clear();
        let mut onward = Vec::new();
        self.visit(first, message, keys, queues, &mut onward);
        if !onward.is_empty() {
            let mut visited: IndexSet<&str> = first.iter().map(|first| &*first.spec.name).collect();
            while let Some(name) = onward.pop() {
                let exchange = self.exchanges.get(name.as_bytes());
                if (exchange.is_some() || name.is_empty()) && visited.insert(name) {
                    self.visit(exchange, message, keys, queues, &mut onward);
                }
            }
        }
        if queues.len() > 1 {
            queues.sort_unstable();
            queues.dedup();
        }
    }

    #[inline]
    fn visit<'a>(
        &'a self,
        exchange: Option<&'a Exchange>,
        message: &Message,
        keys: &[&[u8]],
        queues: &mut Vec<QueueRef>,
        onward: &mut Vec<&'a str>,
    ) {
        let Some(exchange) = exchange else {
            let named = keys.iter().filter_map(|key| self.queues.get(*key));
            return queues
                .extend(named.filter(|queue| !queue.is_hidden).map(|queue| queue.reference));
        };
        if let Some(room) = exchange.waiting_room.as_ref().filter(|_| message.delay().is_some()) {
            return queues.extend(self.queues.get(room).map(|room| room.reference));
        }
        let before = queues.len() + onward.len();
        exchange.matcher.route(keys, message, &mut |target| match target {
            Target::Queue(queue) => queues.push(*queue),
            Target::Exchange(name) => onward.push(name),
        });
        if queues.len() + onward.len() == before {
            onward.extend(exchange.alternate.as_deref());
        }
    }
}
