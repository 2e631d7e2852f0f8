//! The story of queues that combine their features at random, and pass dead letters down a chain.

mod ledger;
mod plan;
mod roles;

use std::rc::Rc;
use std::time::Duration;

use leveret::store;
use tracing::debug;

use crate::campaign::Tally;
use crate::story::{Remains, SPELL_MAX, Story};
use crate::world::{Client, Pipe, Role, SimDisk, World};
use ledger::Ledger;
use plan::{Kind, Plan};
use roles::{Operator, Publisher, Purger, Reader, Worker};

/// A letter that waits for a full queue keeps the broker busy, so rest may never come.
const STEPS_TO_REST: usize = 2000;

/// Whatever befalls the broker, each message ends up in one place, and for a good reason.
pub fn together(seed: u64) -> Tally {
    let (mut story, Remains { disk, .. }) = Story::begin(seed);
    let plan = Rc::new(Plan::new(&mut story.dice));
    debug!(?plan);
    let mut world = story.start(disk, Ledger::new(plan));
    attach(Operator::declaring(), &mut story, &mut world);
    world.come_to_rest();
    for _ in 0..story.dice.within(1..=3) {
        work(&mut story, &mut world);
        let Remains { disk, model } = story.bring_down(world);
        story.interrupt_recoveries(&disk);
        audit(&mut story, disk.clone(), &model);
        world = story.start(disk, model.restarted());
    }
    work(&mut story, &mut world);
    wait_for_clients(&mut world);
    if story.dice.one_in(2) {
        replace_a_queue(&mut story, &mut world);
    }
    if (0..STEPS_TO_REST).any(|_| !world.step()) {
        attach(Operator::counting(), &mut story, &mut world);
        world.come_to_rest();
    }
    drain(&mut story, &mut world);
    // A queue that has miscounted its bytes has no room for the most that it should take.
    attach(Publisher::probing(&mut world.model), &mut story, &mut world);
    while world.step() {}
    world.model.assert_drained();
    let tally = story.kill(world).model.tally;
    story.tally.absorb(tally);
    story.tally
}

/// Sets clients and troubles going, and leaves off at any point.
fn work(story: &mut Story, world: &mut World<Ledger>) {
    let plan = world.model.plan.clone();
    for _ in 0..story.dice.within(1..=3) {
        let publisher = Publisher::new(&mut world.model, &mut story.dice);
        story.connect(publisher, Duration::ZERO, world);
    }
    for queue in plan.queue_ids() {
        if plan.queue(queue).is_leaky && story.dice.one_in(2) {
            let delay = story.dice.pause(SPELL_MAX);
            story.connect(Purger::new(queue), delay, world);
        }
        for _ in 0..story.dice.within(..=3) {
            let delay = story.dice.pause(SPELL_MAX);
            if plan.queue(queue).kind == Kind::Stream {
                let reader = Reader::new(queue, &mut story.dice);
                story.connect(reader, delay, world);
            } else {
                let worker = Worker::new(queue, &mut world.model, &mut story.dice);
                story.connect(worker, delay, world);
            }
        }
    }
    story.brew_troubles(world);
    for _ in 0..story.dice.within(..3000) {
        if !world.step() {
            return world.come_to_rest();
        }
        if story.dice.one_in(if world.is_delicate { 100 } else { 2000 }) {
            debug!("a power cut is rehearsed");
            let disk = world.disk.clone();
            disk.set_full(false);
            disk.cut_power(&mut story.dice);
            story.now = world.now;
            audit(story, disk, &world.model);
            story.tally.add("power cuts", 1);
        }
    }
}

/// Letters that wait for room outlive their queue only until the broker stops, so no stop follows.
fn replace_a_queue(story: &mut Story, world: &mut World<Ledger>) {
    let plan = world.model.plan.clone();
    let makes_letters = |queue: &_| plan.queue(*queue).dead_letters_to.is_some();
    let queues: Vec<_> = plan.queue_ids().filter(makes_letters).collect();
    if !queues.is_empty() {
        attach(Operator::replacing(story.dice.pick(&queues)), story, world);
        wait_for_clients(world);
    }
}

fn wait_for_clients(world: &mut World<Ledger>) {
    while world.has_clients() {
        assert!(world.step(), "the broker is idle, and a client waits");
    }
}

/// Empties a broker that starts on a copy of the disk, and leaves the story as it was.
fn audit(story: &mut Story, disk: SimDisk, ledger: &Ledger) {
    let _aside = tracing::debug_span!("audit").entered();
    assert_eq!(store::check(&disk).unwrap().damage, [], "a crash has been taken for damage");
    let mut world = story.start(disk, ledger.clone().restarted());
    drain(story, &mut world);
}

/// The consumers stay, since their leaving would wake a queue that had overslept.
fn drain(story: &mut Story, world: &mut World<Ledger>) {
    let plan = world.model.plan.clone();
    for queue in plan.queue_ids() {
        match plan.queue(queue).kind {
            Kind::Stream => attach(Reader::draining(queue), story, world),
            _ => attach(Worker::draining(queue, &mut world.model, &mut story.dice), story, world),
        }
    }
    while world.step() {}
    world.model.assert_drained();
}

fn attach(role: impl Role<Ledger> + 'static, story: &mut Story, world: &mut World<Ledger>) {
    world.connect(Client::new(role, Pipe::fast(), world.now, story.dice.fork()));
}
