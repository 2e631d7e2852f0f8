//! Drives a shard as `runtime::driver` does, and gives it no turn that the real one would not.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use leveret::base::{ShardId, Time};
use leveret::cluster::PeerEvent;
use leveret::front::{Shortage, Socket};
use leveret::mail::Parcel;
use leveret::shard::{Effects, Shard};
use leveret::store::{Done, Job, StoreCounts};
use leveret::topology::Command;

use super::pipe::SharedPipe;
use crate::dice::Dice;

pub struct Driver {
    pub inbox: VecDeque<Envelope>,
    /// When the thread next runs.
    pub due: Time,
    /// The step of a clean stop that it has been asked for and has not finished.
    pub stop_step: Option<StopStep>,
    pub shard: Shard,
    peers: BTreeMap<usize, Peer>,
    pub effects: Effects,
    /// The turn is over, and its effects have yet to be carried out.
    is_posting: bool,
    deadline: Time,
    /// How slow the thread may be to wake.
    lag_max: Duration,
    is_woken: bool,
}

pub enum Envelope {
    Parcel(Parcel),
    Done(Done),
    Accepted(SharedPipe),
    Shortage(Option<Shortage>),
    Stop(StopStep),
    Peer(PeerEvent),
    /// An operator's, under its ticket.
    Command(u32, Command),
}

#[derive(Clone, Copy, Debug)]
pub enum StopStep {
    CloseConnections,
    Seal,
}

struct Peer {
    pipe: SharedPipe,
    /// Input is left alone until the shard lists the connection again.
    is_paused: bool,
    is_full: bool,
}

impl Driver {
    pub fn new(shard: Shard, lag_max: Duration) -> Self {
        Self {
            inbox: VecDeque::new(),
            due: Time::NEVER,
            stop_step: None,
            shard,
            peers: BTreeMap::new(),
            effects: Effects::default(),
            is_posting: false,
            deadline: Time(0),
            lag_max,
            is_woken: false,
        }
    }

    pub fn counts(&self) -> StoreCounts {
        self.shard.counts().store
    }

    pub fn schedule(&mut self, now: Time, dice: &mut Dice) {
        if self.is_woken {
            return;
        }
        let has_work = self.is_posting || self.deadline <= now || !self.inbox.is_empty();
        self.is_woken = has_work || self.peers.values().any(Peer::is_ready);
        self.due = if self.is_woken { now + dice.pause(self.lag_max) } else { self.deadline };
    }

    /// Takes a turn, or goes on with the last. The thread may be preempted after any parcel.
    pub fn run(&mut self, now: Time, dice: &mut Dice) -> (Vec<(ShardId, Parcel)>, Vec<Job>) {
        self.is_woken = false;
        if !self.is_posting {
            self.turn(now);
        }
        let parcels = &mut self.effects.parcels;
        self.is_posting = parcels.len() > 1 && dice.one_in(8);
        if self.is_posting {
            return (vec![parcels.remove(0)], Vec::new());
        }
        std::mem::take(&mut self.effects.sockets).into_iter().for_each(|slot| self.serve(slot));
        self.stop_step.take_if(|step| match step {
            StopStep::CloseConnections => self.shard.is_deserted(),
            StopStep::Seal => self.shard.is_sealed(),
        });
        self.deadline = self.shard.deadline();
        (std::mem::take(&mut self.effects.parcels), std::mem::take(&mut self.effects.jobs))
    }

    pub fn is_stopping(&self) -> bool {
        let is_step = |envelope: &Envelope| matches!(envelope, Envelope::Stop(_));
        self.stop_step.is_some() || self.inbox.iter().any(is_step)
    }

    fn turn(&mut self, now: Time) {
        while let Some(envelope) = self.inbox.pop_front() {
            self.open(envelope, now);
        }
        let ready = self.peers.iter().filter(|(_, peer)| peer.is_ready());
        for slot in ready.map(|(slot, _)| *slot).collect::<Vec<_>>() {
            self.attend(slot);
        }
        self.shard.turn(now, &mut self.effects);
    }

    fn open(&mut self, envelope: Envelope, now: Time) {
        match envelope {
            Envelope::Parcel(parcel) => self.shard.receive(parcel),
            Envelope::Done(done) => self.shard.complete(done),
            Envelope::Accepted(pipe) => {
                let slot = self.shard.accept(Default::default(), now);
                self.peers.insert(slot, Peer { pipe, is_paused: true, is_full: false });
            }
            Envelope::Shortage(shortage) => self.shard.set_shortage(shortage),
            Envelope::Peer(event) => self.shard.hear_peer(event),
            Envelope::Command(ticket, command) => {
                let (from, post) = self.shard.operator_post(ticket);
                post.command(Some(from), command);
            }
            Envelope::Stop(step) => {
                self.stop_step = Some(step);
                match step {
                    StopStep::CloseConnections => self.shard.close_connections(),
                    StopStep::Seal => self.shard.seal(),
                }
            }
        }
    }

    fn attend(&mut self, slot: usize) {
        let peer = self.peers.get_mut(&slot).expect("it is ready");
        if peer.is_full && peer.pipe.borrow().is_writable() {
            peer.is_full = false;
            self.shard.touch(slot);
        }
        peer.is_paused |=
            matches!(self.shard.connection(slot).socket(), Socket::Wait | Socket::Close);
        if !peer.is_paused && peer.pipe.borrow().is_readable() {
            let mut len = 0;
            self.shard.read(slot, |buffer| {
                len = peer.pipe.borrow_mut().read(buffer);
                len
            });
            if len == 0 {
                self.close(slot);
            }
        }
    }

    fn serve(&mut self, slot: usize) {
        let Some(peer) = self.peers.get_mut(&slot) else { return };
        while !peer.is_full && !self.shard.connection(slot).output().is_empty() {
            let written = peer.pipe.borrow_mut().write(self.shard.connection(slot).output());
            let Some(len) = written else { return self.close(slot) };
            peer.is_full = len == 0;
            self.shard.wrote(slot, len);
        }
        match self.shard.connection(slot).socket() {
            Socket::Close => self.close(slot),
            Socket::Wait => {}
            Socket::HangUp | Socket::Read => peer.is_paused = false,
        }
    }

    fn close(&mut self, slot: usize) {
        self.peers.remove(&slot).expect("it is open").pipe.borrow_mut().closed_by_broker = true;
        self.shard.disconnect(slot);
    }
}

impl Peer {
    fn is_ready(&self) -> bool {
        let pipe = self.pipe.borrow();
        (!self.is_paused && pipe.is_readable()) || (self.is_full && pipe.is_writable())
    }
}
