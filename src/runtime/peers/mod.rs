//! The links to the other nodes of a cluster. One thread keeps them, so that no shard spends time
//! on encryption, and a busy shard does not pass for a dead node.

mod connect;
mod link;
mod secret;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use slab::Slab;
use tokio::sync::{mpsc, oneshot};

use crate::base::{Name, NodeId};
use crate::cluster::Packet;
use crate::front::Shortage;
use crate::topology::Change;
use link::Outgoing;

pub use connect::start;
pub use secret::ClusterKey;

#[derive(Debug)]
pub struct Peers {
    pub me: NodeId,
    state: Mutex<State>,
    inquiries: mpsc::UnboundedSender<Inquiry>,
}

#[derive(Debug, Default)]
struct State {
    /// The peers that the node was started with or told to join, and its fellow members.
    listed: BTreeSet<Name>,
    members: BTreeMap<NodeId, Name>,
    links: BTreeMap<NodeId, Link>,
    links_made: u32,
    own_shortage: Option<Shortage>,
    inquiries: Option<mpsc::UnboundedReceiver<Inquiry>>,
}

#[derive(Debug)]
struct Link {
    number: u32,
    outgoing: mpsc::UnboundedSender<Outgoing>,
    shortage: Option<Shortage>,
    /// Those who wait for the other node's answer.
    askers: Slab<oneshot::Sender<Bytes>>,
}

/// A question from another node's management.
#[derive(Debug)]
pub struct Inquiry {
    pub question: Bytes,
    ticket: u32,
    outgoing: mpsc::UnboundedSender<Outgoing>,
}

impl Peers {
    pub(super) fn new(me: NodeId, listed: &[String]) -> Arc<Self> {
        let (inquiries, receiver) = mpsc::unbounded_channel();
        let listed = listed.iter().map(|address| address.as_str().into()).collect();
        let state = Mutex::new(State { listed, inquiries: Some(receiver), ..State::default() });
        Arc::new(Self { me, state, inquiries })
    }

    /// Dials an address from now on.
    pub fn add(&self, address: &str) {
        self.state().listed.insert(address.into());
    }

    pub fn reaches(&self, node: NodeId) -> bool {
        node == self.me || self.state().links.contains_key(&node)
    }

    /// Asks another node's management. `None` if the node is or goes out of reach.
    pub async fn inquire(&self, node: NodeId, question: Vec<u8>) -> Option<Bytes> {
        let (asker, answer) = oneshot::channel();
        {
            let mut state = self.state();
            let link = state.links.get_mut(&node)?;
            let ticket = link.askers.insert(asker) as u32;
            link.outgoing.send(Outgoing::question(ticket, question)).ok();
        }
        answer.await.ok()
    }

    /// For the one who answers them.
    pub fn take_inquiries(&self) -> Option<mpsc::UnboundedReceiver<Inquiry>> {
        self.state().inquiries.take()
    }

    pub(super) fn send(&self, packets: impl Iterator<Item = Packet>) {
        let state = self.state();
        for Packet { to, link, lot, bytes } in packets {
            if let Some(link) = state.links.get(&to).filter(|it| it.number == link) {
                link.outgoing.send(Outgoing::packet(lot, bytes)).ok();
            }
        }
    }

    pub(super) fn learn(&self, change: &Change) {
        match change {
            Change::Member(node, _) if *node == self.me => {}
            Change::Member(node, Some(it)) => {
                _ = self.state().members.insert(*node, it.address.clone())
            }
            Change::Member(node, None) => _ = self.state().members.remove(node),
            _ => {}
        }
    }

    /// Tells the other nodes of this one's shortage, and returns one of a fellow member's.
    pub(super) fn exchange(&self, own: Option<Shortage>) -> Option<Shortage> {
        let mut state = self.state();
        state.own_shortage = own;
        state.members.keys().find_map(|node| state.links.get(node)?.shortage)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("a panic aborts")
    }
}

impl Inquiry {
    pub fn answer(self, answer: Vec<u8>) {
        self.outgoing.send(Outgoing::answer(self.ticket, answer)).ok();
    }
}
