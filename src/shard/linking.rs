//! Gives a shard's links their turn and their connections. One to this broker is a pipe: a pair of
//! slots, between which the shard copies bytes as the runtime would between a slot and a socket.

use std::any::Any;

use super::{Connections, Shard};
use crate::amqp091::Amqp091;
use crate::base::{ConnectionId, HashMap, Time};
use crate::front::{Context, Socket};
use crate::links::{Dial, LinkReport, Links, Server, Site, Ticket, Wire, Wires};

#[derive(Debug, Default)]
pub struct Linking {
    pub links: Links,
    shards: usize,
    dials: Vec<Dial>,
    /// By either slot: that of the link's wire, and that of the connection.
    pipes: HashMap<usize, [usize; 2]>,
}

impl Linking {
    pub fn new(shards: usize, cx: &Context) -> Self {
        let mut linking = Self { shards, ..Self::default() };
        linking.links.recheck_all(cx);
        linking
    }
}

impl Shard {
    /// Takes the outcome of one of the effects' dials. Returns the socket's slot, if it is wanted.
    pub fn dialled(
        &mut self,
        ticket: Ticket,
        outcome: Result<(), &str>,
        now: Time,
    ) -> Option<usize> {
        self.cx.now = now;
        let wire = self.linking.links.wire_for(ticket, &self.cx)?;
        let outcome = outcome.map(|()| {
            let slot = self.connections.add(&mut self.cx, |_, _| Box::new(wire));
            self.connections.id(slot)
        });
        self.with_links(|links, site| links.dialled(ticket, outcome, site));
        outcome.ok().map(|id| id.slot as usize)
    }

    /// Each slot from this one on, so that a caller can go through them a few at a time.
    pub fn link_reports(&self, from: usize) -> impl Iterator<Item = Option<LinkReport>> {
        self.linking.links.reports(from)
    }

    /// Says whether this shard runs such a link.
    pub fn restart_link(&mut self, id: &str) -> bool {
        self.linking.links.restart(id, &mut self.cx)
    }

    pub(super) fn run_links(&mut self, dials: &mut Vec<(Ticket, Server)>) {
        if self.linking.links.deadline(&self.cx) > self.cx.now {
            return;
        }
        self.with_links(Links::turn);
        while let Some(Dial { ticket, server }) = self.linking.dials.pop() {
            if let Some(server) = server {
                dials.push((ticket, server));
            } else if let Some(wire) = self.dialled(ticket, Ok(()), self.cx.now) {
                let inner =
                    self.connections.add(&mut self.cx, |id, cx| Box::new(Amqp091::piped(id, cx)));
                self.linking.pipes.extend([wire, inner].map(|slot| (slot, [wire, inner])));
            }
        }
    }

    /// Takes the pipes out of a list of slots that need a look, and serves them.
    pub(super) fn serve_pipes(&mut self, sockets: &mut Vec<usize>) {
        if self.linking.pipes.is_empty() {
            return;
        }
        let piped: Vec<_> =
            sockets.extract_if(.., |slot| self.linking.pipes.contains_key(slot)).collect();
        for slot in piped {
            let Some(&[wire, inner]) = self.linking.pipes.get(&slot) else { continue };
            self.connections.pipe(wire, inner, &mut self.cx);
            self.connections.pipe(inner, wire, &mut self.cx);
            if let [Socket::Close, _] | [Socket::Read, Socket::Close | Socket::HangUp] =
                [wire, inner].map(|slot| self.connections.get(slot).socket())
            {
                for slot in [wire, inner] {
                    self.linking.pipes.remove(&slot);
                    self.connections.remove(slot, &mut self.cx);
                }
            }
        }
    }

    fn with_links(&mut self, act: impl FnOnce(&mut Links, &mut Site<'_>)) {
        let Linking { links, shards, dials, .. } = &mut self.linking;
        let (cx, wires, queues) = (&mut self.cx, &mut self.connections, &self.host);
        act(links, &mut Site { cx, wires, queues, dials, shards: *shards });
    }
}

impl Wires for Connections {
    fn wire(&mut self, id: ConnectionId) -> Option<&mut Wire> {
        (self.touch(id)? as &mut dyn Any).downcast_mut()
    }
}
