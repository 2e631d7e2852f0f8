//! Clients say anything at all to real shards, during the handshake and after it.

use std::time::Duration;

use arbitrary::{Result, Unstructured};
use leveret::amqp091::frame::{Frame, FrameType};
use leveret::front::Shortage;
use leveret::store;

use crate::rig::{Rig, wire};
use crate::{assert_serves_a_newcomer, config, methods};

const STEPS_MAX: usize = 200;

struct Scene {
    rig: Rig,
    /// Two clients, of which the first is speaking.
    peers: [usize; 2],
    channel: u16,
    /// Sent together, so that the broker finds several frames in one read.
    unsent: Vec<u8>,
}

pub fn run(input: &[u8]) {
    let input = &mut Unstructured::new(input);
    let shards = input.int_in_range(1..=2).unwrap_or(1);
    let mut scene = Scene::new(Rig::start(Default::default(), shards, config()).unwrap());
    for _ in 0..STEPS_MAX {
        if input.is_empty() || scene.step(input).is_err() {
            break;
        }
    }
    scene.finish();
}

impl Scene {
    fn new(mut rig: Rig) -> Self {
        let peers = [(); 2].map(|()| rig.connect());
        rig.send(peers[0], &[wire::durable_queue("a"), wire::durable_queue("b")].concat());
        Self { rig, peers, channel: 1, unsent: Vec::new() }
    }

    fn step(&mut self, input: &mut Unstructured) -> Result<()> {
        use FrameType::{Body, Header, Heartbeat, Method};
        let frames = match input.int_in_range(0..=15)? {
            0..=4 => methods::any(self.channel, input)?,
            5 => methods::subscription(input)?,
            6..=8 => methods::publish(self.channel, input)?,
            9 => methods::bytes(input)?.to_vec(),
            10 => {
                let kind = *input.choose(&[Method, Header, Body, Heartbeat])?;
                wire::frame(kind, self.channel, methods::bytes(input)?)
            }
            11 if !self.unsent.is_empty() => {
                let back = input.int_in_range(1..=self.unsent.len().min(255))?;
                let at = self.unsent.len() - back;
                self.unsent[at] = input.arbitrary()?;
                return Ok(());
            }
            12 => {
                self.channel = input.int_in_range(0..=5)?;
                return Ok(());
            }
            13 => {
                let len = input.int_in_range(0..=self.unsent.len())?;
                self.rig.send(self.peers[0], self.unsent.drain(..len).as_slice());
                return Ok(());
            }
            _ => return self.event(input),
        };
        self.unsent.extend(frames);
        Ok(())
    }

    fn event(&mut self, input: &mut Unstructured) -> Result<()> {
        self.flush();
        let (rig, peer) = (&mut self.rig, self.peers[0]);
        match input.int_in_range(0..=7)? {
            0 => self.peers.reverse(),
            1 => rig.wait(Duration::from_millis(1 << input.int_in_range(0..=22)?)),
            2 => rig.peers[peer].is_deaf ^= true,
            3 => {
                let shortage = input.arbitrary::<bool>()?.then_some(Shortage::Disk);
                rig.shards.iter_mut().for_each(|shard| shard.set_shortage(shortage));
            }
            4 => {
                // The next client stops anywhere in the handshake, and what follows goes on from there.
                rig.hang_up(peer);
                let said = 5 - input.int_in_range(0..=5)?;
                self.unsent = wire::handshake()[..said].concat();
                (self.peers[0], self.channel) = (rig.dial(), u16::from(said == 5));
            }
            5 => {
                let shards = input.int_in_range(1..=2)?;
                self.check();
                *self = Self::new(Rig::start(self.rig.disk.clone(), shards, config()).unwrap());
            }
            _ => {}
        }
        Ok(())
    }

    fn flush(&mut self) {
        self.rig.send(self.peers[0], &std::mem::take(&mut self.unsent));
    }

    fn finish(mut self) {
        self.flush();
        self.rig.shards.iter_mut().for_each(|shard| shard.set_shortage(None));
        self.peers.into_iter().for_each(|peer| self.rig.hang_up(peer));
        assert_serves_a_newcomer(&mut self.rig);
        self.check();
    }

    /// The broker has written only whole frames, and only files that it can read.
    fn check(&self) {
        for peer in self.rig.peers.iter().filter(|peer| !peer.received.starts_with(b"AMQP")) {
            let mut rest = &peer.received[..];
            while Frame::read(&mut rest, usize::MAX).unwrap().is_some() {}
            assert!(rest.is_empty());
        }
        assert_eq!(store::check(&self.rig.disk).unwrap().damage, []);
    }
}
