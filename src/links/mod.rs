//! Shovels and federation. Both are links, which consume at one end and publish at the other.
//!
//! Each end is an AMQP 0-9-1 client. It talks over a socket to another broker, or over a pipe to a
//! connection of this one, so a link gets the permissions, confirms and credit that any client does.

mod client;
mod duty;
mod end;
mod fields;
mod link;
mod plan;
mod reconcile;
mod shovel;
mod upstream;
mod uri;
mod window;
mod wire;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slab::Slab;

use crate::base::{ConnectionId, IndexSet, Name, QueueId, Time, Timers};
use crate::front::Context;
use crate::queue::Host;
use crate::topology::{Change, Command, Component, Edit};
use client::Event;
use link::{Ending, Link};
use shovel::Quota;

pub use plan::{Key, Owner, Plan, Role};
pub use shovel::Shovel;
pub use upstream::Upstream;
pub use uri::{ClientTls, Server, Uri};
pub use wire::Wire;

/// The links that one shard runs.
#[derive(Debug, Default)]
pub struct Links {
    all: Slab<Link>,
    slots: BTreeMap<Key, usize>,
    started: u64,
    timers: Timers<usize>,
    /// Those whose links may not be what they should be.
    stale: BTreeSet<Owner>,
    /// The owners that are queues of this shard.
    queues: BTreeMap<QueueId, Owner>,
    is_stopping: bool,
    events: Vec<Event>,
}

/// A shard, as its links see it.
pub struct Site<'a> {
    pub cx: &'a mut Context,
    pub wires: &'a mut dyn Wires,
    pub queues: &'a Host,
    pub dials: &'a mut Vec<Dial>,
    /// How many shards there are to share links among.
    pub shards: usize,
}

pub trait Wires {
    /// `None` once it has closed. Its socket gets a look at the end of the turn.
    fn wire(&mut self, id: ConnectionId) -> Option<&mut Wire>;
}

/// Asks for a connection.
#[derive(Debug)]
pub struct Dial {
    pub ticket: Ticket,
    /// `None` for this broker.
    pub server: Option<Server>,
}

/// Names one end of one link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ticket {
    slot: usize,
    serial: u64,
    side: Side,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Side {
    Source,
    Target,
}

#[derive(Clone, Debug)]
pub struct LinkReport {
    pub key: Key,
    pub plan: Arc<Plan>,
    pub state: State,
    pub since: Time,
    pub error: Option<String>,
    /// The URIs in use, without their logins.
    pub source: Name,
    pub target: Name,
    pub forwarded: u64,
    /// Taken from the source, and not yet confirmed.
    pub pending: u64,
    pub remaining: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Starting,
    Running,
    /// The target is short of memory or disk.
    Blocked,
    /// The target nacks what it is sent.
    Rebuffed,
    Failed,
    Finished,
}

/// Says what is wrong with a parameter's value.
pub fn check(component: Component, value: serde_json::Value) -> Result<(), String> {
    match component {
        Component::Shovel => Shovel::read(value).map(drop),
        Component::Upstream => Upstream::read(value).map(drop),
        Component::UpstreamSet => Upstream::check_set(value),
    }
}

impl Links {
    pub fn turn(&mut self, site: &mut Site<'_>) {
        self.reconcile(site);
        while let Some(slot) = self.timers.due(site.cx.now) {
            self.timers.set(slot, &mut self.all[slot].armed, Time::NEVER);
            site.cx.stirred_links.insert(slot);
        }
        while let Some(slot) = site.cx.stirred_links.pop() {
            let Some(link) = self.all.get_mut(slot) else { continue };
            let had_ended = link.ended().is_some();
            let due = link.step(site, &mut self.events);
            // A timer that is too early costs one more step, which is less than moving it each time.
            if due < link.armed {
                self.timers.set(slot, &mut link.armed, due);
            }
            match link.ended() {
                Some(Ending::Relieved | Ending::Removed) => self.forget(slot),
                Some(Ending::Finished) if !had_ended => delete_if_asked(link, site.cx),
                _ => {}
            }
        }
    }

    pub fn deadline(&self, cx: &Context) -> Time {
        if self.stale.is_empty() && cx.stirred_links.is_empty() {
            self.timers.next()
        } else {
            Time(0)
        }
    }

    /// The wire for a connection that has been made, if its link still waits for it.
    pub fn wire_for(&self, ticket: Ticket, cx: &Context) -> Option<Wire> {
        let link = self.all.get(ticket.slot).filter(|link| link.awaits(ticket));
        link.map(|_| Wire::new(ticket.slot, cx.config.limits.frame_size))
    }

    /// Takes the id of that wire, or the reason why there is none.
    pub fn dialled(
        &mut self,
        ticket: Ticket,
        outcome: Result<ConnectionId, &str>,
        site: &mut Site<'_>,
    ) {
        let Some(link) = self.all.get_mut(ticket.slot).filter(|link| link.awaits(ticket)) else {
            return;
        };
        match outcome {
            Ok(wire) => link.connect(ticket.side, wire, site),
            Err(reason) => link.fail(ticket.side, &reason.into(), site),
        }
        site.cx.stirred_links.insert(ticket.slot);
    }

    /// A queue's consumers may have changed.
    #[inline]
    pub fn heed(&self, queue: QueueId, stirred: &mut IndexSet<usize>) {
        if let Some(owner) = self.queues.get(&queue) {
            stirred.extend(self.slots_of(owner));
        }
    }

    /// Says whether this shard has such a link.
    pub fn restart(&mut self, id: &str, cx: &mut Context) -> bool {
        let slot = self.slots.iter().find(|(key, _)| key.id() == id).map(|(_, slot)| *slot);
        slot.inspect(|slot| self.stop(*slot, Ending::Relieved, cx)).is_some()
    }

    /// The broker is stopping.
    pub fn shut_down(&mut self, cx: &mut Context) {
        self.is_stopping = true;
        self.recheck_all(cx);
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Each slot from this one on, so that a caller can go through them a few at a time.
    pub fn reports(&self, from: usize) -> impl Iterator<Item = Option<LinkReport>> {
        (from..self.all.capacity()).map(|slot| self.all.get(slot)?.report())
    }

    fn slots_of(&self, owner: &Owner) -> Vec<usize> {
        let own = self.slots.range(owner.first_key()..).take_while(|(key, _)| key.owner == *owner);
        own.map(|(_, slot)| *slot).collect()
    }

    fn stop(&mut self, slot: usize, ending: Ending, cx: &mut Context) {
        self.all[slot].stop(ending, cx.now);
        cx.stirred_links.insert(slot);
    }

    /// A link's successor starts only now, so that the two never overlap.
    fn forget(&mut self, slot: usize) {
        let mut link = self.all.remove(slot);
        self.timers.set(slot, &mut link.armed, Time::NEVER);
        self.slots.remove(&link.key);
        self.stale.insert(link.key.owner);
    }
}

fn delete_if_asked(link: &Link, cx: &mut Context) {
    let Owner { role, vhost, name } = link.key.owner.clone();
    if matches!(&*link.plan, Plan::Shovel(it) if it.src_delete_after != Quota::Never && role == Role::Shovel)
    {
        let removal = Edit::Parameter(Component::Shovel, name, None);
        cx.post.command(None, Command::Set(Change::In(vhost, removal)));
    }
}
