//! A world as one node of a cluster: what the runtime would carry to and from its peers.

use leveret::base::{Refusal, Time};
use leveret::cluster::{Packet, PeerEvent};
use leveret::mail::Answer;
use leveret::shard::Shard;
use leveret::topology::Command;

use super::driver::Envelope;
use super::{Witness, World};

impl<M: Witness> World<M> {
    /// When `step` next has something to do.
    pub fn due(&mut self, now: Time) -> Time {
        self.now = self.now.max(now);
        self.next().map_or(Time::NEVER, |(due, _)| due)
    }

    pub fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.drivers.iter().map(|driver| &driver.shard)
    }

    /// `lot` is that of a packet.
    pub fn hear(&mut self, event: PeerEvent, lot: u16) {
        let shard = usize::from(lot) % self.drivers.len();
        match event {
            PeerEvent::Packet(..) => self.drivers[shard].inbox.push_back(Envelope::Peer(event)),
            _ => self.send_to_all(|| Envelope::Peer(event.clone())),
        }
    }

    pub fn command(&mut self, ticket: u32, command: Command) {
        self.drivers[0].inbox.push_back(Envelope::Command(ticket, command));
    }

    pub fn take_packets(&mut self) -> Vec<Packet> {
        self.drivers.iter_mut().flat_map(|driver| driver.effects.packets.drain(..)).collect()
    }

    pub fn take_answers(&mut self) -> Vec<(u32, Result<Answer, Refusal>)> {
        std::mem::take(&mut self.drivers[0].effects.answers)
    }

    pub fn take_verdict(&mut self) -> Option<String> {
        self.drivers[0].effects.verdict.take()
    }
}
