//! One seed's story: the broker is started, worked and brought down, several times over.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use leveret::base::Time;
use leveret::front::Shortage;
use leveret::store::{self, LOG_DIR, SEGMENT_DIR};
use tracing::debug;

use crate::campaign::Tally;
use crate::dice::Dice;
use crate::model::{Model, Presence, Stock};
use crate::plan::Plan;
use crate::roles::{Auditor, Operator, Publisher, Worker};
use crate::world::{Client, Pipe, Progress, Role, SimDisk, Trouble, Witness, World};

pub struct Story {
    pub dice: Dice,
    pub tally: Tally,
    plan: Rc<Plan>,
    pub now: Time,
}

/// What is left when the broker's process has ended.
pub struct Remains<M = Model> {
    pub disk: SimDisk,
    pub model: M,
}

/// Where the broker keeps the files that it sets aside.
pub const DAMAGED_DIR: &str = "damaged";
pub const SPELL_MAX: Duration = Duration::from_secs(4);

/// Whatever befalls the broker, it keeps its promises, and in the end gives back its space.
pub fn crashes(seed: u64) -> Tally {
    let (mut story, mut remains) = Story::begin(seed);
    for _ in 0..story.dice.within(1..=4) {
        let mut world = story.restart(remains);
        story.work(&mut world);
        remains = story.bring_down(world);
    }
    let mut world = story.restart(remains);
    story.work(&mut world);
    world.come_to_rest();
    let stock = story.take_stock(&mut world);
    world.come_to_rest();
    world.model.drained(&stock);
    assert_tidy(&world);
    story.rehearse_power_cut(&world);
    story.tally.add("messages", world.model.messages().into());
    story.kill(world);
    story.tally
}

impl Story {
    pub fn begin(seed: u64) -> (Self, Remains) {
        let mut dice = Dice::new(seed);
        let plan = Rc::new(Plan::new(&mut dice));
        debug!(?plan);
        let remains = Remains { disk: SimDisk::default(), model: Model::new(plan.clone()) };
        (Self { dice, tally: Tally::default(), plan, now: Time(1_000_000) }, remains)
    }

    /// Starts the broker. A copy of its disk is audited, so that the real queues stay untouched.
    pub fn restart(&mut self, Remains { disk, model }: Remains) -> World {
        self.interrupt_recoveries(&disk);
        let mut world = self.start(disk, model);
        let stock = self.audit(world.disk.clone());
        world.model.restarted(&stock);
        world
    }

    pub fn interrupt_recoveries(&mut self, disk: &SimDisk) {
        while self.dice.one_in(5) {
            let calls = self.dice.scale(32);
            if store::recover(&Progress::default().allow(calls, disk), 1).is_err() {
                self.tally.add("recoveries cut short", 1);
            }
            disk.cut_power(&mut self.dice);
        }
    }

    /// Sets clients and troubles going, and leaves off at any point.
    pub fn work(&mut self, world: &mut World) {
        let steps =
            if self.dice.one_in(4) { self.dice.scale(200) } else { self.dice.within(..2500) };
        let operator = Operator::new(&mut self.dice);
        self.connect(operator, Duration::ZERO, world);
        // At first the broker still rests on the logs of earlier starts.
        let (early_step, mut has_cast) = (self.dice.scale(100), false);
        for step in 1..=steps {
            if !has_cast
                && self.plan.queue_ids().all(|id| world.model.presence(id) == Presence::Present)
            {
                has_cast = true;
                self.cast(world);
                self.brew_troubles(world);
            }
            if !world.step() {
                return world.come_to_rest();
            }
            let odds = if world.is_delicate { 50 } else { 2000 };
            if step == early_step || self.dice.one_in(odds) {
                self.rehearse_power_cut(world);
            }
        }
        if self.dice.one_in(3) {
            while !world.is_delicate && world.step() {}
        }
    }

    pub fn bring_down<M: Witness>(&mut self, mut world: World<M>) -> Remains<M> {
        let (is_clean, loses_power) = (self.dice.one_in(5), !self.dice.one_in(3));
        debug!(is_clean, loses_power, "the broker goes down");
        if is_clean {
            world.stop();
        }
        let remains = self.kill(world);
        if loses_power {
            remains.disk.cut_power(&mut self.dice);
        }
        self.tally.add("clean stops", is_clean.into());
        self.tally.add("kills", (!is_clean && !loses_power).into());
        self.tally.add("power cuts", loses_power.into());
        remains
    }

    /// The process ends, and the page cache stays.
    pub fn kill<M: Witness>(&mut self, world: World<M>) -> Remains<M> {
        for counts in world.counts() {
            self.tally.add("checkpoints", counts.checkpoints);
            self.tally.add("compactions", counts.compactions);
            self.tally.add("moves", counts.moves);
        }
        self.tally.add("steps", world.steps);
        self.now = world.now + self.dice.pause(Duration::from_secs(60));
        world.disk.set_full(false);
        Remains { disk: world.disk, model: world.model }
    }

    /// A broker that is not part of the story, on a copy of its disk.
    pub fn start_aside(&mut self, disk: SimDisk) -> World {
        self.start(disk, Model::new(self.plan.clone()))
    }

    /// Empties every queue. An auditor that was promised more than it got is left waiting.
    pub fn take_stock(&mut self, world: &mut World) -> Stock {
        let stock = Rc::new(RefCell::new(vec![None; self.plan.queues.len()]));
        for queue in self.plan.queue_ids() {
            let auditor = Auditor::new(queue, stock.clone());
            world.connect(Client::new(auditor, Pipe::fast(), world.now, self.dice.fork()));
        }
        while world.has_clients() && world.step() {}
        stock.borrow().clone()
    }

    /// What a broker would find on an undamaged disk.
    pub fn audit(&mut self, disk: SimDisk) -> Stock {
        let _aside = tracing::debug_span!("audit").entered();
        let report = store::check(&disk).unwrap();
        assert_eq!(report.damage, [], "a crash has been taken for damage");
        let mut world = self.start_aside(disk);
        let stock = self.take_stock(&mut world);
        assert!(!world.has_clients(), "a queue has counted more than it delivers");
        stock
    }

    pub fn start<M: Witness>(&mut self, disk: SimDisk, model: M) -> World<M> {
        let config = self.plan.config(&mut self.dice);
        let recovered = store::recover(&disk, config.shards.unwrap()).unwrap();
        debug!(recovered.epoch, config.shards, "the broker starts");
        self.tally.add("recoveries", 1);
        self.tally.add("moves finished by recovery", recovered.moves.len() as u64);
        World::start(config, (disk, recovered), model, self.now, self.dice.fork())
    }

    /// Checks what would be left if the power failed now, and lets the story go on.
    fn rehearse_power_cut(&mut self, world: &World) {
        debug!("a power cut is rehearsed");
        let disk = world.disk.clone();
        disk.set_full(false);
        disk.cut_power(&mut self.dice);
        self.now = world.now;
        world.model.clone().restarted(&self.audit(disk));
        self.tally.add("power cuts", 1);
    }

    fn cast(&mut self, world: &mut World) {
        for _ in 0..self.dice.within(1..=3) {
            let publisher = Publisher::new(&mut world.model, &mut self.dice);
            let delay = self.dice.pause(SPELL_MAX);
            self.connect(publisher, delay, world);
        }
        for _ in 0..self.dice.within(..=4) {
            let worker = Worker::new(&mut world.model, &mut self.dice);
            let delay = self.dice.pause(SPELL_MAX) + SPELL_MAX * self.dice.one_in(4).into();
            self.connect(worker, delay, world);
        }
    }

    pub fn connect<M: Witness>(
        &mut self,
        role: impl Role<M> + 'static,
        delay: Duration,
        world: &mut World<M>,
    ) {
        let pipe = Pipe::any(&mut self.dice);
        world.connect(Client::new(role, pipe, world.now + delay, self.dice.fork()));
    }

    /// Every trouble passes, so that in the end everything can be finished.
    pub fn brew_troubles<M: Witness>(&mut self, world: &mut World<M>) {
        let mut from = Duration::ZERO;
        while self.dice.one_in(2) {
            from += self.dice.pause(SPELL_MAX);
            let span = SPELL_MAX / self.dice.scale(1000) as u32;
            match self.dice.within(..6) {
                0 => world.foresee(Trouble::DiskStalls(span), from),
                1 | 2 => world.foresee(Trouble::ShardStalls(SPELL_MAX), from),
                3 => world.foresee(Trouble::Shortage(Some(Shortage::Memory)), from),
                _ => {
                    world.foresee(Trouble::DiskFull(true), from);
                    world.foresee(Trouble::Shortage(Some(Shortage::Disk)), from + span / 2);
                }
            }
            from += span;
            world.foresee(Trouble::DiskFull(false), from);
            world.foresee(Trouble::Shortage(None), from);
        }
    }
}

/// With every message consumed, nothing is left but the present epoch's logs.
fn assert_tidy(world: &World) {
    let disk = &world.disk;
    let litter = [disk.paths(SEGMENT_DIR), disk.paths(DAMAGED_DIR)].concat();
    assert!(litter.is_empty(), "every queue is empty, and these remain: {litter:?}");
    assert!(!world.has_old_logs(), "logs of earlier epochs remain: {:?}", disk.paths(LOG_DIR));
}
