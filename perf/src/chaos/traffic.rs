//! Publishers and consumers on every node, which reconnect and keep books.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::books::{Books, Reader};
use crate::amqp::{Client, Delivery, Event, QueueSettings, encode};
use crate::broker::{Cluster, Seat, node_name};
use crate::load::{Publisher, parse_table};
use crate::process::{await_that, pause};

pub struct Queue {
    pub name: &'static str,
    kind: &'static str,
    body_bytes: usize,
    /// Otherwise it is read only at the end, so its messages must last through every fault.
    is_consumed: bool,
}

pub const QUEUES: [Queue; 4] = [
    Queue { name: "quorum", kind: "quorum", body_bytes: 2000, is_consumed: true },
    Queue { name: "mirrored", kind: "classic", body_bytes: 100, is_consumed: true },
    Queue { name: "backlog", kind: "quorum", body_bytes: 300, is_consumed: false },
    Queue { name: "stream", kind: "stream", body_bytes: 50, is_consumed: false },
];

const WINDOW: u16 = 200;
const PREFETCH: u16 = 2000;
const TICK: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Traffic {
    shared: Arc<Shared>,
    seats: Vec<Seat>,
    publishers: Vec<JoinHandle<()>>,
}

struct Shared {
    books: Mutex<Books>,
    /// For each node, odd while it may drop its clients.
    excuses: Vec<AtomicU64>,
    per_tick: u64,
    is_ending: AtomicBool,
    is_over: AtomicBool,
}

type Role = fn(&Shared, Client, usize, usize) -> Result<()>;

impl Traffic {
    /// Declares the queues, each with a replica on every node. `rate` is each publisher's.
    pub fn start(cluster: &Cluster, rate: u64) -> Result<Self> {
        let seats = cluster.seats.clone();
        cluster.ctl(0, r#"set_policy mirror ^mirrored$ {"ha-mode":"all"}"#)?;
        for Queue { name, kind, .. } in QUEUES {
            let size = seats.len();
            // By default a quorum queue drops a message that has come back twenty times.
            let more = match kind {
                "quorum" => format!(",x-quorum-initial-group-size={size},x-delivery-limit=-1"),
                "stream" => format!(",x-initial-cluster-size={size}"),
                _ => String::new(),
            };
            let settings = QueueSettings::durable_with(&format!("x-queue-type={kind}{more}"))?;
            seats[0].connect()?.declare_queue(name, &settings)?;
        }
        cluster.await_whole()?;

        let shared = Arc::new(Shared {
            books: Books::new().into(),
            excuses: seats.iter().map(|_| 0.into()).collect(),
            per_tick: (rate as f64 * TICK.as_secs_f64()).ceil() as u64,
            is_ending: false.into(),
            is_over: false.into(),
        });
        let mut traffic = Self { shared, seats, publishers: Vec::new() };
        for node in cluster.nodes() {
            for (queue, Queue { is_consumed, .. }) in QUEUES.into_iter().enumerate() {
                traffic.publishers.push(traffic.employ(Shared::publish, node, queue));
                is_consumed.then(|| traffic.employ(Shared::consume, node, queue));
            }
        }
        traffic.await_flow(&cluster.nodes())?;
        Ok(traffic)
    }

    /// Waits until every publisher on `nodes` has had more confirms than it had outstanding.
    pub fn await_flow(&self, nodes: &[usize]) -> Result<()> {
        let pairs = nodes.iter().flat_map(|&node| (0..QUEUES.len()).map(move |it| (node, it)));
        let confirmed = |node, queue| self.shared.books().confirmed(node, queue);
        let marks = Vec::from_iter(pairs.map(|(node, it)| (node, it, confirmed(node, it))));
        marks.into_iter().try_for_each(|(node, queue, mark)| {
            let what = format!("'{}' confirms on {}", QUEUES[queue].name, node_name(node));
            await_that(&what, PATIENCE, || Ok(confirmed(node, queue) > mark + u64::from(WINDOW)))
        })
    }

    /// During `work`, `nodes` may drop their clients.
    pub fn excusing(&self, nodes: &[usize], work: impl FnOnce() -> Result<()>) -> Result<()> {
        let toggle =
            || nodes.iter().for_each(|&it| _ = self.shared.excuses[it].fetch_add(1, SeqCst));
        toggle();
        work()?;
        self.await_flow(nodes)?;
        toggle();
        Ok(())
    }

    /// During `work`, `nodes` must confirm nothing new.
    pub fn forbidding_confirms(
        &self,
        nodes: &[usize],
        work: impl Fn() -> Result<()>,
    ) -> Result<()> {
        self.shared.books().bar(nodes);
        let outcome = work();
        self.shared.books().bar(&[]);
        outcome
    }

    /// Reads what is left in the queues, unless the run has failed already, and prints the books.
    pub fn conclude(mut self, run: Result<()>) -> Result<()> {
        let outcome = run.and_then(|()| self.settle());
        let mut books = self.shared.books();
        println!("{}", books.summary());
        let breaches = books.breaches();
        breaches.iter().for_each(|breach| println!("BROKEN: {breach}"));
        outcome?;
        ensure!(breaches.is_empty(), "the cluster broke its promises");
        println!("every publish is accounted for: none lost, invented or out of order");
        Ok(())
    }

    fn settle(&mut self) -> Result<()> {
        self.shared.is_ending.store(true, SeqCst);
        self.publishers.drain(..).for_each(|it| it.join().expect("a publisher does not panic"));
        for (queue, _) in QUEUES.iter().enumerate().filter(|(_, it)| !it.is_consumed) {
            self.employ(Shared::consume, queue % self.seats.len(), queue);
        }
        let owed = || (0..QUEUES.len()).map(|queue| self.shared.books().owed(queue));
        let mut last_arrival = Instant::now();
        while last_arrival.elapsed() < PATIENCE {
            let before = self.shared.books().arrived();
            pause(Duration::from_secs(1))?;
            if self.shared.books().arrived() > before {
                last_arrival = Instant::now();
            } else if owed().all(|count| count == 0) {
                break;
            }
        }
        for (Queue { name, .. }, count) in QUEUES.iter().zip(owed()) {
            self.shared.books().breach(&format!("confirmed and lost from '{name}'"), count);
        }
        Ok(())
    }

    /// Keeps a client in its role until that ends of itself.
    fn employ(&self, role: Role, node: usize, queue: usize) -> JoinHandle<()> {
        let (shared, seat) = (self.shared.clone(), self.seats[node].clone());
        thread::spawn(move || {
            while !shared.is_over.load(SeqCst) {
                let excuse = || shared.excuses[node].load(SeqCst);
                let before = excuse();
                let Err(error) = seat.connect().and_then(|it| role(&shared, it, node, queue))
                else {
                    return;
                };
                // An excuse that was over when the client connected does not count.
                if before == excuse() && before.is_multiple_of(2) {
                    let (queue, node) = (QUEUES[queue].name, node_name(node));
                    let what = format!("clients of '{queue}' dropped by {node}: {error:#}");
                    shared.books().breach(&what, 1);
                    if shared.is_ending.load(SeqCst) {
                        return;
                    }
                }
                thread::sleep(5 * TICK);
            }
        })
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.shared.is_ending.store(true, SeqCst);
        self.shared.is_over.store(true, SeqCst);
    }
}

impl Shared {
    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().expect("no client panics")
    }

    fn publish(&self, client: Client, node: usize, queue: usize) -> Result<()> {
        let Queue { name, body_bytes, .. } = QUEUES[queue];
        let origin = self.books().open_account(node, queue);
        let mut publisher = Publisher::new(client, name, origin, body_bytes, WINDOW.into())?;
        let note = |sequence, accepted| self.books().note_answer(origin, sequence, accepted);
        while !self.is_ending.load(SeqCst) {
            let count = publisher.room().min(self.per_tick);
            self.books().note_sent(origin, count);
            publisher.send(count)?;
            publisher.listen(TICK, note)?;
        }
        let ending = Instant::now();
        while publisher.unanswered() > 0 && ending.elapsed() < PATIENCE {
            publisher.listen(TICK, note)?;
        }
        self.books().breach("neither acked nor nacked", publisher.unanswered());
        Ok(())
    }

    fn consume(&self, mut client: Client, _node: usize, queue: usize) -> Result<()> {
        let Queue { name, kind, .. } = QUEUES[queue];
        let from_the_start = (kind == "stream").then(|| parse_table("x-stream-offset=first"));
        client.set_prefetch(PREFETCH)?;
        client.subscribe(name, from_the_start.transpose()?.unwrap_or_default())?;
        let mut reader = Reader::new(queue);
        while !self.is_over.load(SeqCst) {
            let mut acks = Vec::new();
            client.listen(TICK, |event| {
                let Event::Delivery(delivery @ Delivery { tag, .. }) = event else {
                    bail!("a consumer was sent {event:?}");
                };
                self.books().note_delivery(&mut reader, delivery);
                encode::ack(&mut acks, tag, false);
                Ok(())
            })?;
            client.write(&acks)?;
        }
        Ok(())
    }
}
