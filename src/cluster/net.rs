//! A shard's links to the other nodes.
//!
//! A link delivers in order and loses nothing, until it goes down at both ends. Whatever was on its
//! way by then may be lost, and nothing sent on one link arrives on the next.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::wire::Frame;
use crate::base::{IndexMap, NodeId};

#[derive(Clone, Debug)]
pub enum PeerEvent {
    /// With a number that no earlier link to the node had.
    Up(NodeId, u32),
    Down(NodeId),
    Packet(NodeId, Bytes),
    /// One of the peers that this node was started with is the node itself.
    FoundSelf,
}

/// Frames for the shard that `lot` picks on another node.
#[derive(Debug)]
pub struct Packet {
    pub to: NodeId,
    pub link: u32,
    pub lot: u16,
    pub bytes: Vec<u8>,
}

#[derive(Debug, Default)]
pub struct Net {
    pub me: NodeId,
    links: BTreeMap<NodeId, u32>,
    outgoing: IndexMap<(NodeId, u16), Vec<u8>>,
    /// A node's frames to itself are never encoded.
    pub own: VecDeque<Frame>,
}

impl Net {
    pub fn new(me: NodeId) -> Self {
        Self { me, ..Self::default() }
    }

    pub fn reaches(&self, node: NodeId) -> bool {
        node == self.me || self.links.contains_key(&node)
    }

    pub fn peers(&self) -> impl Iterator<Item = NodeId> + use<> {
        self.links.keys().copied().collect::<Vec<_>>().into_iter()
    }

    pub fn link(&mut self, node: NodeId, link: u32) {
        self.links.insert(node, link);
    }

    pub fn unlink(&mut self, node: NodeId) {
        self.links.remove(&node);
        self.outgoing.retain(|(to, _), _| *to != node);
    }

    /// A frame for a node that is out of reach is dropped.
    pub fn send(&mut self, to: NodeId, lot: u16, frame: Frame) {
        if to == self.me {
            self.own.push_back(frame);
        } else if self.links.contains_key(&to) {
            let bytes = self.outgoing.entry((to, lot)).or_default();
            postcard::to_io(&frame, bytes).expect("frames serialize, and a Vec has room");
        }
    }

    pub fn pack(&mut self, packets: &mut Vec<Packet>) {
        let packet = |((to, lot), bytes)| Packet { to, link: self.links[&to], lot, bytes };
        packets.extend(self.outgoing.drain(..).map(packet));
    }
}

/// The frames of a packet, as far as they can be read.
pub fn frames(from: NodeId, mut bytes: &[u8]) -> impl Iterator<Item = Frame> {
    std::iter::from_fn(move || {
        let read = postcard::take_from_bytes(Some(bytes).filter(|bytes| !bytes.is_empty())?);
        let unreadable = |error: &_| tracing::error!(node = from.0, %error, "a node sent nonsense");
        let frame;
        (frame, bytes) = read.inspect_err(unreadable).ok()?;
        Some(frame)
    })
}
