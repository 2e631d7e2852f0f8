//! The machines of a cluster, each with a world of its own, on one clock and one network.

use std::collections::BTreeMap;
use std::time::Duration;

use leveret::base::{Refusal, Time};
use leveret::cluster::PeerEvent;
use leveret::config::Config;
use leveret::store;
use leveret::topology::{Command, Topology};
use tracing::{debug, debug_span};

use super::ledger::Shared;
use super::network::{Network, Presence};
use crate::campaign::Tally;
use crate::dice::Dice;
use crate::world::{SimDisk, World};

pub struct Machines {
    pub now: Time,
    pub all: Vec<Machine>,
    pub network: Network,
    pub shared: Shared,
    pub tally: Tally,
    /// How many were started with the same list of peers.
    founders: usize,
    answers: BTreeMap<u32, Result<(), Refusal>>,
    tickets: u32,
    log_file_size: usize,
    dice: Dice,
}

#[derive(Default)]
pub struct Machine {
    pub world: Option<World<Shared>>,
    /// While it has no world.
    pub disk: SimDisk,
    pub is_paused: bool,
    pub is_off: bool,
    /// It has been asked to leave, so that being expelled is no surprise.
    pub is_leaving: bool,
    /// `None` if it has to be worked out again.
    due: Option<Time>,
}

impl Machines {
    pub fn new(founders: usize, mut dice: Dice) -> Self {
        let mut machines = Self {
            now: Time(0) + Duration::from_hours(500_000),
            all: Vec::new(),
            network: Network::new(dice.fork()),
            shared: Shared::default(),
            tally: Tally::default(),
            founders,
            answers: BTreeMap::new(),
            tickets: 0,
            log_file_size: dice.pick(&[64 << 10, 64 << 10, 512 << 10]),
            dice,
        };
        (0..founders).for_each(|_| machines.add());
        machines
    }

    pub fn add(&mut self) {
        self.all.push(Machine::default());
        self.start(self.all.len() - 1);
    }

    pub fn start(&mut self, index: usize) {
        let shards = self.dice.within(1..=3);
        debug!(now = self.now.0, index, shards, "starts");
        let mut config =
            Config { shards: Some(shards), log_file_size: self.log_file_size, ..Config::default() };
        (config.cluster.node, config.cluster.advertise) = (Some(name(index)), Some(name(index)));
        config.cluster.listen = Some(([127, 0, 0, 1], 1).into());
        config.cluster.peers = (0..self.founders).map(name).collect();
        let machine = &mut self.all[index];
        let disk = std::mem::take(&mut machine.disk);
        disk.set_full(false);
        let recovered = store::recover(&disk, shards).expect("the disk can be read");
        let mut world = World::start(
            config,
            (disk, recovered),
            self.shared.clone(),
            self.now,
            self.dice.fork(),
        );
        if index < self.founders {
            world.hear(PeerEvent::FoundSelf, 0);
        }
        *machine =
            Machine { world: Some(world), is_leaving: machine.is_leaving, ..Machine::default() };
    }

    pub fn kill(&mut self, index: usize, loses_power: bool) {
        let machine = &mut self.all[index];
        let Some(world) = machine.world.take() else { return };
        debug!(now = self.now.0, index, loses_power, "goes down");
        for counts in world.shards().map(|shard| shard.counts()) {
            self.tally.add("elections", counts.groups.elections);
            self.tally.add("snapshots", counts.groups.snapshots);
            self.tally.add("membership changes", counts.groups.member_changes);
            self.tally.add("checkpoints", counts.store.checkpoints);
        }
        self.tally.add("steps", world.steps);
        (machine.disk, machine.is_off) = (world.disk, loses_power);
        if loses_power {
            machine.disk.cut_power(&mut self.dice);
        }
        self.network.drop_ends_of(index);
    }

    /// For a change to a world from outside.
    pub fn world(&mut self, index: usize) -> Option<&mut World<Shared>> {
        self.all[index].due = None;
        self.all[index].world.as_mut()
    }

    pub fn running(&self) -> Vec<usize> {
        let is_running =
            |index: &usize| self.all[*index].world.is_some() && !self.all[*index].is_paused;
        (0..self.all.len()).filter(is_running).collect()
    }

    pub fn topology(&self, index: usize) -> Option<&Topology> {
        Some(self.all[index].world.as_ref()?.shards().next()?.topology())
    }

    /// Returns the ticket of its answer.
    pub fn command(&mut self, command: Command) -> u32 {
        let members = self
            .running()
            .into_iter()
            .filter(|it| self.topology(*it).is_some_and(Topology::is_clustered));
        let members: Vec<_> = members.collect();
        self.tickets += 1;
        if !members.is_empty() {
            let (index, ticket) = (self.dice.pick(&members), self.tickets);
            debug!(now = self.now.0, index, ?command);
            self.world(index).expect("it is running").command(ticket, command);
        }
        self.tickets
    }

    /// Gives a command until it has been carried out, in a cluster that can do that.
    pub fn insist(&mut self, command: &Command) {
        for _ in 0..10 {
            let ticket = self.command(command.clone());
            self.run_until(Duration::from_secs(15), |machines| {
                machines.answers.contains_key(&ticket)
            });
            match self.answers.get(&ticket) {
                Some(Ok(())) => return,
                Some(Err(Refusal::NoQuorum)) | None => {}
                Some(Err(refusal)) => panic!("{command:?} is refused: {refusal}"),
            }
        }
        panic!("the cluster never carries out {command:?}");
    }

    /// Says whether it came to that in time.
    pub fn run_until(
        &mut self,
        span: Duration,
        mut is_done: impl FnMut(&mut Self) -> bool,
    ) -> bool {
        let end = self.now + span;
        while self.now < end {
            if is_done(self) {
                return true;
            }
            self.run_for(Duration::from_millis(50));
        }
        false
    }

    pub fn run_for(&mut self, span: Duration) {
        let (end, mut presences) = (self.now + span, self.presences());
        loop {
            let now = self.now;
            let worlds =
                self.all.iter_mut().enumerate().filter(|(_, it)| !it.is_paused).filter_map(
                    |(index, it)| {
                        let world = it.world.as_mut()?;
                        Some((*it.due.get_or_insert_with(|| world.due(now)), Some(index)))
                    },
                );
            let (due, index) = worlds.fold((self.network.due(&presences), None), Ord::min);
            self.now = now.max(due.min(end));
            match index {
                _ if due >= end => return,
                Some(index) if self.step(index) => {}
                Some(_) => presences = self.presences(),
                None => {
                    for (index, event, lot) in self.network.step(&presences, self.now) {
                        self.world(index).expect("it is running").hear(event, lot);
                    }
                }
            }
        }
    }

    /// Says whether the machine goes on.
    fn step(&mut self, index: usize) -> bool {
        let (_span, now, is_leaving) =
            (debug_span!("", index).entered(), self.now, self.all[index].is_leaving);
        let world = self.world(index).expect("it is due");
        world.now = world.now.max(now);
        world.step();
        let (packets, answers, verdict) =
            (world.take_packets(), world.take_answers(), world.take_verdict());
        packets.into_iter().for_each(|packet| self.network.send(index, packet, now));
        self.answers.extend(answers.into_iter().map(|(ticket, answer)| (ticket, answer.map(drop))));
        if let Some(verdict) = &verdict {
            assert!(is_leaving && verdict.contains("removed"), "n{index} gives up: {verdict}");
            self.kill(index, false);
        }
        verdict.is_none()
    }

    fn presences(&self) -> Vec<Presence> {
        let presence = |machine: &Machine| match machine.world.as_ref().and_then(|world| world.node)
        {
            Some(node) if machine.is_paused => Presence::Paused(node),
            Some(node) => Presence::Running(node),
            None if machine.is_off => Presence::Off,
            None => Presence::Killed,
        };
        self.all.iter().map(presence).collect()
    }
}

pub fn name(index: usize) -> String {
    format!("n{index}")
}
