//! The links between nodes, as `runtime::peers` keeps them over TCP.
//!
//! A lost packet is a delay, and so is a short cut. After a second of silence a link goes down at
//! the deaf end, and whatever it still held is lost. The other end learns of that if it can.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use leveret::base::{NodeId, Time};
use leveret::cluster::{Packet, PeerEvent};

use crate::dice::Dice;

pub struct Network {
    /// By the machine that hears, and the one that it hears from.
    ends: BTreeMap<(usize, usize), End>,
    /// Likewise.
    pub cuts: BTreeSet<(usize, usize)>,
    pub latency_max: Duration,
    next_poll: Time,
    links_made: u32,
    dice: Dice,
}

/// What the network can tell of a machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Running(NodeId),
    Paused(NodeId),
    /// Its kernel answers for it.
    Killed,
    Off,
}

struct End {
    link: u32,
    peer: NodeId,
    /// With the lot of each packet.
    coming: VecDeque<(Time, PeerEvent, u16)>,
    last_heard: Time,
}

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const SILENCE_MAX: Duration = Duration::from_secs(1);

impl Network {
    pub fn new(mut dice: Dice) -> Self {
        let latency_max = Duration::from_micros(dice.pick(&[100, 1000, 20_000]));
        let (ends, cuts, next_poll, links_made) = Default::default();
        Self { ends, cuts, latency_max, next_poll, links_made, dice }
    }

    pub fn send(&mut self, from: usize, packet: Packet, now: Time) {
        let own = self.ends.range((from, 0)..(from + 1, 0));
        let Some((&(_, to), _)) = own.into_iter().find(|(_, end)| end.link == packet.link) else {
            return;
        };
        if let Some(end) = self.ends.get_mut(&(to, from)).filter(|end| end.link == packet.link) {
            // One that is lost is sent again, and holds up those behind it.
            let latency_max =
                if self.dice.one_in(500) { Duration::from_millis(400) } else { self.latency_max };
            let event = PeerEvent::Packet(end.peer, packet.bytes.into());
            end.coming.push_back((now + self.dice.pause(latency_max), event, packet.lot));
        }
    }

    /// The machine's process has ended.
    pub fn drop_ends_of(&mut self, machine: usize) {
        self.ends.retain(|(hearer, _), _| *hearer != machine);
    }

    pub fn due(&self, machines: &[Presence]) -> Time {
        let open = self.ends.iter().filter(|(pair, _)| self.carries(**pair, machines));
        open.filter_map(|(_, end)| Some(end.coming.front()?.0)).fold(self.next_poll, Time::min)
    }

    /// Returns what each machine now hears.
    pub fn step(&mut self, machines: &[Presence], now: Time) -> Vec<(usize, PeerEvent, u16)> {
        let mut heard = Vec::new();
        let pairs: Vec<_> =
            self.ends.keys().copied().filter(|pair| self.carries(*pair, machines)).collect();
        for pair in pairs {
            let end = self.ends.get_mut(&pair).expect("it was listed");
            while let Some((_, event, lot)) = end.coming.pop_front_if(|(due, ..)| *due <= now) {
                heard.push((pair.0, event, lot));
            }
        }
        if self.next_poll <= now {
            self.next_poll = now + POLL_INTERVAL;
            self.break_links(machines, now, &mut heard);
            self.make_links(machines, now, &mut heard);
        }
        heard
    }

    fn carries(&self, pair: (usize, usize), machines: &[Presence]) -> bool {
        !self.cuts.contains(&pair) && matches!(machines[pair.0], Presence::Running(_))
    }

    fn break_links(
        &mut self,
        machines: &[Presence],
        now: Time,
        heard: &mut Vec<(usize, PeerEvent, u16)>,
    ) {
        for (hearer, speaker) in self.ends.keys().copied().collect::<Vec<_>>() {
            let other = self.ends.get(&(speaker, hearer)).map(|end| end.link);
            let is_open = self.carries((hearer, speaker), machines);
            let end = self.ends.get_mut(&(hearer, speaker)).expect("it was listed");
            let is_mutual = other == Some(end.link);
            if is_open && is_mutual && matches!(machines[speaker], Presence::Running(_)) {
                end.last_heard = now;
            }
            let is_closed =
                is_open && !is_mutual && machines[speaker] != Presence::Off && self.dice.one_in(2);
            let is_silent = end.last_heard + SILENCE_MAX <= now;
            if (is_closed || is_silent) && matches!(machines[hearer], Presence::Running(_)) {
                heard.push((hearer, PeerEvent::Down(end.peer), 0));
                self.ends.remove(&(hearer, speaker));
            }
        }
    }

    fn make_links(
        &mut self,
        machines: &[Presence],
        now: Time,
        heard: &mut Vec<(usize, PeerEvent, u16)>,
    ) {
        for (a, b) in (0..machines.len()).flat_map(|a| (0..a).map(move |b| (a, b))) {
            let is_free = |pair| !self.ends.contains_key(&pair) && !self.cuts.contains(&pair);
            if let (Presence::Running(first), Presence::Running(second)) =
                (machines[a], machines[b])
                && is_free((a, b))
                && is_free((b, a))
                && first != second
                && self.dice.one_in(4)
            {
                self.links_made += 1;
                for (pair, peer) in [((a, b), second), ((b, a), first)] {
                    let (link, coming) = (self.links_made, VecDeque::new());
                    self.ends.insert(pair, End { link, peer, coming, last_heard: now });
                    heard.push((pair.0, PeerEvent::Up(peer, link), 0));
                }
            }
        }
    }
}
