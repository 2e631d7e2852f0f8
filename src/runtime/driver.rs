//! A shard's thread: one glommio task that runs a turn, waits, and runs another.

use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use glommio::{LocalExecutorBuilder, Placement, PoolPlacement};
use slab::Slab;

use super::files::Files;
use super::mailbox::{Envelope, Mailbox, Reply};
use super::poller::Poller;
use super::sockets::Sockets;
use super::{Shared, StartError, dial};
use crate::base::{ShardId, Time};
use crate::front::Shortage;
use crate::shard::{Effects, Setup, Shard};

struct Driver {
    shard: Shard,
    shared: Arc<Shared>,
    mailbox: Arc<Mailbox>,
    poller: Poller,
    sockets: Sockets,
    files: Rc<Files>,
    effects: Effects,
    /// Operators who wait for answers, by ticket.
    operators: Slab<Reply>,
    rest: Rest,
    closing: Option<mpsc::Sender<()>>,
    sealing: Option<mpsc::Sender<()>>,
}

/// Notices when a busy spell is over, so that its memory can go back to the system.
struct Rest {
    due: Time,
    work_at_last_check: usize,
    work_at_last_rest: usize,
    /// Memory is short, so whatever has been freed goes back every time.
    is_forced: bool,
}

const BLOCKING_THREADS: usize = 3;
/// The least that glommio takes. Nothing here uses its buffers.
const IO_MEMORY: usize = 64 << 10;
const REST_INTERVAL: Duration = Duration::from_secs(1);
/// Work is counted in bytes of traffic.
const BUSY_WORK: usize = 256 << 10;
const ENVELOPE_WORK: usize = 1 << 10;

/// Runs a shard for as long as the process lives. `started` hears once whether it could start.
pub fn run(
    id: ShardId,
    setup: Setup,
    shared: Arc<Shared>,
    started: mpsc::Sender<Result<(), StartError>>,
) {
    let cpu = shared.config.cpus.iter().cycle().nth(id.index());
    let builder =
        LocalExecutorBuilder::new(cpu.map_or(Placement::Unbound, |cpu| Placement::Fixed(*cpu)))
            .io_memory(IO_MEMORY)
            .blocking_thread_pool_placement(PoolPlacement::Unbound(BLOCKING_THREADS));
    let mailbox = shared.mailboxes[id.index()].clone();
    let make_parts = || {
        let poller = Poller::new(mailbox.clone(), shared.config.busy_poll)?;
        // The logs' threads come first, so that they are not pinned with this one.
        let files = Files::new(id, shared.clone())?;
        let executor = builder.make().map_err(|error| StartError::NoIoUring(error.to_string()))?;
        Ok((poller, files, executor))
    };
    let (poller, files, executor) = match make_parts() {
        Ok(parts) => parts,
        Err(error) => return drop(started.send(Err(error))),
    };
    executor.run(async {
        let now = shared.clock.now();
        let mut driver = Driver {
            shard: setup.build(now),
            mailbox,
            poller,
            sockets: Sockets::new(shared.config.tls.login_from),
            files,
            effects: Effects::default(),
            operators: Slab::new(),
            rest: Rest {
                due: now + REST_INTERVAL,
                work_at_last_check: 0,
                work_at_last_rest: 0,
                is_forced: false,
            },
            closing: None,
            sealing: None,
            shared,
        };
        started.send(Ok(())).ok();
        loop {
            driver.turn();
            let patience = driver.files.attend().await;
            driver.wait(patience);
        }
    });
}

impl Driver {
    fn turn(&mut self) {
        let now = self.shared.clock.now();
        for envelope in self.mailbox.clone().take() {
            self.open(envelope, now);
        }
        self.sockets.read(&mut self.shard);
        self.shard.turn(now, &mut self.effects);

        if let Some(peers) = &self.shared.peers {
            self.effects.news.iter().flat_map(|batch| batch.iter()).for_each(|it| peers.learn(it));
            if !self.effects.packets.is_empty() {
                peers.send(self.effects.packets.drain(..));
            }
            self.effects.verdict.take().into_iter().for_each(|it| _ = self.shared.verdict.set(it));
        }
        if !self.effects.news.is_empty() {
            self.shared.news.lock().expect("a panic aborts").append(&mut self.effects.news);
        }
        for (to, parcel) in self.effects.parcels.drain(..) {
            self.shared.send(to, Envelope::Parcel(parcel));
        }
        for (ticket, answer) in self.effects.answers.drain(..) {
            self.operators.remove(ticket as usize).send(answer).ok();
        }
        for (ticket, server) in self.effects.dials.drain(..) {
            dial::start(&self.shared, self.mailbox.clone(), ticket, server);
        }
        self.effects.jobs.drain(..).for_each(|job| self.files.start(job));
        self.effects.sockets.drain(..).for_each(|slot| self.sockets.serve(slot, &mut self.shard));

        self.closing.take_if(|_| self.shard.is_deserted());
        self.sealing.take_if(|_| self.shard.is_sealed());
        if self.rest.is_due(self.sockets.traffic, now) {
            self.shard.rest();
            mimalloc::collect(true);
        }
    }

    fn open(&mut self, envelope: Envelope, now: Time) {
        self.sockets.traffic += ENVELOPE_WORK;
        match envelope {
            Envelope::Parcel(parcel) => self.shard.receive(parcel),
            Envelope::Done(done) => self.shard.complete(done),
            Envelope::Accepted(socket, ends, tls) => {
                let slot = self.shard.accept(ends, now);
                self.sockets.add(slot, socket, tls, &self.poller, &mut self.shard);
            }
            Envelope::Dialled(ticket, outcome) => {
                let slot =
                    self.shard.dialled(ticket, outcome.as_ref().map(drop).map_err(|it| &**it), now);
                if let (Some(slot), Ok((socket, tls))) = (slot, outcome) {
                    self.sockets.add(slot, socket, tls, &self.poller, &mut self.shard);
                }
            }
            Envelope::Peer(event) => self.shard.hear_peer(event),
            Envelope::Shortage(shortage) => {
                self.rest.is_forced = shortage == Some(Shortage::Memory);
                self.shard.set_shortage(shortage);
            }
            Envelope::Visit(act) => self.shard.visit(now, act),
            Envelope::Request(send, reply) => {
                let (from, post) = self.shard.operator_post(self.operators.insert(reply) as u32);
                send(from, post);
            }
            Envelope::CloseConnections(done) => {
                self.shard.close_connections();
                self.closing = Some(done);
            }
            Envelope::Seal(done) => {
                self.shard.seal();
                self.sealing = Some(done);
            }
        }
    }

    /// Looks at the sockets even with work in hand, so that a flood cannot keep others waiting.
    fn wait(&mut self, patience: Duration) {
        let due = self.shard.deadline().min(self.rest.due);
        let patience = match self.sockets.has_input() {
            true => Duration::ZERO,
            false => patience.min(due.since(self.shared.clock.now())),
        };
        for readiness in self.poller.wait(patience) {
            self.sockets.ready(readiness, &mut self.shard);
        }
    }
}

impl Rest {
    fn is_due(&mut self, work: usize, now: Time) -> bool {
        let mut is_due = false;
        if self.due <= now {
            let lately = work - std::mem::replace(&mut self.work_at_last_check, work);
            (is_due, self.due) = (self.is_forced || lately < BUSY_WORK, Time::NEVER);
            if is_due {
                self.work_at_last_rest = work;
            }
        }
        if self.is_forced || work - self.work_at_last_rest >= BUSY_WORK {
            self.due = self.due.min(now + REST_INTERVAL);
        }
        is_due
    }
}
