//! One run of the broker's process, with its clock, its disk and its clients.
//!
//! Everything that can act says when it is due. A step moves the clock to the earliest and lets it
//! act, so the order of events depends on the dice alone.

mod client;
mod disk;
mod driver;
mod node;
mod pipe;
mod stepper;
mod wire;

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use leveret::base::{NodeId, Time};
use leveret::config::Config;
use leveret::front::Shortage;
use leveret::shard::Setup;
use leveret::store::{Disk, Done, Job, LOG_DIR, LogFile, Recovered, StoreCounts};
use tracing::debug;

use crate::dice::Dice;
use crate::model::Model;
use driver::{Driver, Envelope, StopStep};

pub use client::{Client, Cx, Next, Role, Witness};
pub use disk::SimDisk;
pub use pipe::Pipe;
pub use stepper::Progress;
pub use wire::{Heard, Wire, id_at};

pub struct World<M = Model> {
    pub now: Time,
    pub disk: SimDisk,
    pub model: M,
    pub steps: u64,
    /// The last step saw a client leave, or disk work other than on a log: a good time to crash.
    pub is_delicate: bool,
    /// In a cluster.
    pub node: Option<NodeId>,
    epoch: u32,
    dice: Dice,
    drivers: Vec<Driver>,
    jobs: Vec<Running>,
    clients: Vec<Client<M>>,
    troubles: Vec<(Time, Trouble)>,
    disk_latency_max: Duration,
    /// For the jobs of each shard.
    stalled_until: Vec<Time>,
}

#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    DiskFull(bool),
    DiskStalls(Duration),
    /// Only for one shard, which the others then leave far behind.
    ShardStalls(Duration),
    /// What the monitor tells the shards.
    Shortage(Option<Shortage>),
}

struct Running {
    shard: usize,
    job: Job,
    progress: Progress,
    due: Time,
}

#[derive(Clone, Copy)]
enum Actor {
    Driver(usize),
    Job(usize),
    Client(usize),
    Trouble(usize),
}

const RETRY_DELAY: Duration = Duration::from_millis(250);
/// A world with nothing due within this time is idle.
const HORIZON: Duration = Duration::from_hours(1);
/// Far more than any story needs. A world that takes as many is going round in circles.
const STEPS_MAX: u64 = 1_000_000;

impl<M: Witness> World<M> {
    /// `recovered` is what was read from `disk` for `config.shards`.
    pub fn start(
        config: Config,
        (disk, recovered): (SimDisk, Recovered),
        mut model: M,
        now: Time,
        mut dice: Dice,
    ) -> Self {
        let shards = config.shards.expect("a simulation has no CPUs to count");
        let epoch = recovered.epoch;
        model.set_time(now);
        let setups = Setup::for_all(Arc::new(config), shards, recovered, dice.seed());
        let node = setups[0].node();
        let mut lag_max = || Duration::from_micros(dice.pick(&[10, 200, 200, 20_000]));
        let drivers = setups.into_iter().map(|setup| Driver::new(setup.build(now), lag_max()));
        Self {
            now,
            disk,
            model,
            steps: 0,
            is_delicate: false,
            node,
            epoch,
            drivers: drivers.collect(),
            jobs: Vec::new(),
            clients: Vec::new(),
            troubles: Vec::new(),
            disk_latency_max: Duration::from_micros(dice.pick(&[100, 2000, 50_000])),
            stalled_until: vec![now; shards],
            dice,
        }
    }

    pub fn connect(&mut self, client: Client<M>) {
        let shard = self.dice.within(..self.drivers.len());
        self.drivers[shard].inbox.push_back(Envelope::Accepted(client.pipe()));
        self.clients.push(client);
    }

    pub fn foresee(&mut self, trouble: Trouble, after: Duration) {
        self.troubles.push((self.now + after, trouble));
    }

    pub fn has_clients(&self) -> bool {
        !self.clients.is_empty()
    }

    pub fn has_old_logs(&self) -> bool {
        let names = self.disk.list(LOG_DIR).unwrap();
        names.iter().any(|name| LogFile::parse(name).unwrap().log.epoch < self.epoch)
    }

    pub fn counts(&self) -> impl Iterator<Item = StoreCounts> {
        self.drivers.iter().map(Driver::counts)
    }

    /// Says whether anything was due.
    pub fn step(&mut self) -> bool {
        let Some((due, actor)) = self.next().filter(|(due, _)| *due < self.now + HORIZON) else {
            return false;
        };
        (self.now, self.steps, self.is_delicate) = (self.now.max(due), self.steps + 1, false);
        assert!(self.steps < STEPS_MAX, "the broker never comes to rest");
        self.model.set_time(self.now);
        match actor {
            Actor::Driver(index) => self.run_driver(index),
            Actor::Job(index) => self.run_job(index),
            Actor::Client(index) => self.clients[index].run(self.now, &mut self.model),
            Actor::Trouble(index) => self.make_trouble(index),
        }
        self.is_delicate |= self.clients.extract_if(.., |client| client.is_gone()).count() > 0;
        true
    }

    /// Runs until nothing is due, by when every client must have had all its answers.
    pub fn come_to_rest(&mut self) {
        while self.step() {}
        self.assert_deserted();
    }

    pub fn assert_deserted(&self) {
        assert!(self.clients.is_empty(), "the broker is idle, and these wait: {:?}", self.clients);
    }

    /// The two steps that follow SIGTERM.
    pub fn stop(&mut self) {
        self.model.stop();
        for step in [StopStep::CloseConnections, StopStep::Seal] {
            self.send_to_all(|| Envelope::Stop(step));
            while self.drivers.iter().any(Driver::is_stopping) {
                assert!(self.step(), "a clean stop hangs at {step:?}");
            }
        }
    }

    fn next(&mut self) -> Option<(Time, Actor)> {
        let mut next: Option<(Time, Actor)> = None;
        let mut offer = |due: Time, actor| {
            if next.is_none_or(|(earliest, _)| due.0 < earliest.0) {
                next = Some((due, actor));
            }
        };
        for (index, driver) in self.drivers.iter_mut().enumerate() {
            driver.schedule(self.now, &mut self.dice);
            offer(driver.due, Actor::Driver(index));
        }
        for (index, running) in self.jobs.iter().enumerate() {
            offer(running.due, Actor::Job(index));
        }
        for (index, client) in self.clients.iter_mut().enumerate() {
            offer(client.due(self.now), Actor::Client(index));
        }
        for (index, (due, _)) in self.troubles.iter().enumerate() {
            offer(*due, Actor::Trouble(index));
        }
        next
    }

    fn run_driver(&mut self, shard: usize) {
        let (parcels, jobs) = self.drivers[shard].run(self.now, &mut self.dice);
        for (to, parcel) in parcels {
            self.drivers[to.index()].inbox.push_back(Envelope::Parcel(parcel));
        }
        for job in jobs {
            debug!(now = self.now.0, shard, "begins to {job}");
            let due = self.disk_delay(shard);
            self.jobs.push(Running { shard, job, progress: Progress::default(), due });
        }
        self.clients.iter_mut().for_each(|client| client.listen(self.now, &mut self.model));
    }

    /// Lets a job make one call to the disk.
    fn run_job(&mut self, index: usize) {
        let Running { shard, job, mut progress, .. } = self.jobs.swap_remove(index);
        self.is_delicate = !matches!(job, Job::WriteLog { .. } | Job::Map { .. });
        let due = match job.run(&progress.allow(1, &self.disk)) {
            Ok(mapped) => {
                debug!(now = self.now.0, shard, "has managed to {job}");
                // Nothing waits for a removal, so the shard is not woken for one.
                if !matches!(job, Job::Remove(_)) {
                    self.drivers[shard].inbox.push_back(Envelope::Done(Done { job, mapped }));
                }
                return;
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => self.disk_delay(shard),
            Err(error) if error.kind() == ErrorKind::StorageFull => {
                progress = Progress::default();
                self.now + RETRY_DELAY
            }
            Err(error) => panic!("cannot {job}: {error}"),
        };
        self.jobs.push(Running { shard, job, progress, due });
    }

    /// Now and then one call takes far longer than the others, which overtake it.
    fn disk_delay(&mut self, shard: usize) -> Time {
        let latency_max = self.disk_latency_max * if self.dice.one_in(30) { 100 } else { 1 };
        self.now.max(self.stalled_until[shard]) + self.dice.pause(latency_max)
    }

    fn make_trouble(&mut self, index: usize) {
        let (_, trouble) = self.troubles.remove(index);
        debug!(now = self.now.0, ?trouble);
        match trouble {
            Trouble::DiskFull(is_full) => self.disk.set_full(is_full),
            Trouble::DiskStalls(span) => self.stalled_until.fill(self.now + span),
            Trouble::ShardStalls(span) => {
                self.stalled_until[self.dice.within(..self.drivers.len())] = self.now + span;
            }
            Trouble::Shortage(shortage) => self.send_to_all(|| Envelope::Shortage(shortage)),
        }
    }

    fn send_to_all(&mut self, envelope: impl Fn() -> Envelope) {
        self.drivers.iter_mut().for_each(|driver| driver.inbox.push_back(envelope()));
    }
}
