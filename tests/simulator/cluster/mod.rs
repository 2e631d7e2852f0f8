//! Three or five nodes under traffic, through every kind of trouble, and then left to recover.

mod health;
mod ledger;
mod machines;
mod network;
mod roles;
mod troubles;

use std::sync::Arc;
use std::time::Duration;

use leveret::message::{TableBuf, Value};
use leveret::topology::{
    ApplyTo, Change, ClusterOrder, Command, Edit, Order, Pattern, Policy, PolicyKind,
    QueueDeclaration,
};

use crate::campaign::Tally;
use crate::dice::Dice;
use crate::world::{Client, Pipe, Role};
use ledger::{INBOX, MORGUE, OUTBOXES, STREAM, Shared, WORK};
use machines::{Machines, name};
use roles::{Auditor, Consumer, Publisher};

struct Story {
    machines: Machines,
    dice: Dice,
    /// A disk may hold damage that nobody has read yet, so no other may be lost.
    has_damage: bool,
}

const RECOVERY_TIME: Duration = Duration::from_mins(2);
const QUEUES: [&str; 8] =
    [WORK[0], WORK[1], WORK[2], INBOX, STREAM, MORGUE, OUTBOXES[0], OUTBOXES[1]];

pub fn upheavals(seed: u64) -> Tally {
    let mut dice = Dice::new(seed);
    let machines = Machines::new(dice.pick(&[3, 3, 5]), dice.fork());
    let mut story = Story { machines, dice, has_damage: false };
    story.form();
    let rounds = story.dice.within(5..20);
    let mirroring = story.dice.within(..4);
    if mirroring == 3 {
        story.machines.insist(&mirror());
        story.recover(true);
    }
    for round in 0..rounds {
        story.cast();
        if round == mirroring {
            story.machines.run_for(story.dice.pause(Duration::from_secs(1)));
            story.machines.command(mirror());
        }
        story.make_trouble();
        let long = Duration::from_secs(if story.dice.one_in(20) { 12 } else { 0 });
        story.machines.run_for(long + Duration::from_millis(story.dice.within(..1500) as u64));
        story.mend_some();
    }
    story.finish()
}

impl Story {
    fn form(&mut self) {
        if self.dice.one_in(4) {
            self.machines.run_for(self.dice.pause(Duration::from_secs(1)));
            let index = self.dice.within(..self.machines.all.len());
            self.machines.kill(index, false);
            self.machines.start(index);
        }
        self.recover(false);
        for queue in QUEUES {
            let mut arguments = TableBuf::default();
            let kind = if queue == STREAM {
                "stream"
            } else if queue == WORK[2] {
                "classic"
            } else {
                "quorum"
            };
            arguments.push("x-queue-type", Value::Text(kind.as_bytes()));
            if queue != STREAM {
                arguments.push("x-delivery-limit", Value::Int(-1));
            }
            if WORK.contains(&queue) {
                arguments.push("x-dead-letter-exchange", Value::Text(b""));
                arguments.push("x-dead-letter-routing-key", Value::Text(MORGUE.as_bytes()));
            }
            let declaration = QueueDeclaration {
                name: queue.into(),
                durable: true,
                arguments,
                ..Default::default()
            };
            self.machines.insist(&Command::In("/".into(), Order::DeclareQueue(declaration)));
        }
    }

    /// Brings in a few more clients.
    fn cast(&mut self) {
        for _ in 0..self.dice.within(1..4) {
            let queue = self.dice.pick(&QUEUES[..5]);
            let pause_max = Duration::from_millis(self.dice.pick(&[100, 300, 1000]));
            match self.dice.one_in(2) {
                true => self.connect(Publisher::new(queue, 3 * pause_max)),
                false => self.connect(Consumer::new(queue, pause_max)),
            }
        }
    }

    /// Only to a node that has been admitted, as `leveret serve` has it.
    fn connect(&mut self, role: impl Role<Shared> + 'static) {
        let knows_queues = |index: &usize| {
            let topology = self.machines.topology(*index);
            topology.is_some_and(|it| it.queues().count() == QUEUES.len())
                && !self.machines.all[*index].is_leaving
        };
        let nodes: Vec<_> = self.machines.running().into_iter().filter(knows_queues).collect();
        if !nodes.is_empty() {
            let client =
                Client::new(role, Pipe::any(&mut self.dice), self.machines.now, self.dice.fork());
            self.machines.world(self.dice.pick(&nodes)).expect("it is running").connect(client);
        }
    }

    fn recover(&mut self, at_rest: bool) {
        self.machines.run_until(RECOVERY_TIME, |machines| machines.check_health(at_rest).is_ok());
        self.machines
            .check_health(at_rest)
            .unwrap_or_else(|fault| panic!("it never recovers: {fault}"));
    }

    fn see_clients_off(&mut self) {
        let are_gone = |machines: &mut Machines| {
            machines.all.iter().flat_map(|it| &it.world).all(|it| !it.has_clients())
        };
        if !self.machines.run_until(RECOVERY_TIME, are_gone) {
            self.machines
                .all
                .iter()
                .flat_map(|it| &it.world)
                .for_each(|world| world.assert_deserted());
        }
    }

    fn finish(mut self) -> Tally {
        self.mend_all();
        // Whatever an operator has asked for takes effect or is given up.
        self.machines.run_for(Duration::from_secs(12));
        self.machines.insist(&mirror());
        for index in 0..self.machines.all.len() {
            let node = name(index).as_str().into();
            if !self.machines.all[index].is_leaving {
                self.machines
                    .insist(&Command::Cluster(ClusterOrder::Drain { node, is_drained: false }));
            }
        }
        self.recover(false);
        self.machines.shared.ledger.borrow_mut().is_closing = true;
        self.see_clients_off();
        self.machines.run_for(Duration::from_secs(3));
        self.recover(true);
        QUEUES.into_iter().for_each(|queue| self.connect(Auditor::new(queue)));
        self.see_clients_off();

        (0..self.machines.all.len()).for_each(|index| self.machines.kill(index, false));
        let (ledger, mut tally) = (self.machines.shared.ledger.borrow(), self.machines.tally);
        ledger.audit();
        tally.add("confirms", ledger.count(|it| it.is_confirmed.into()));
        tally.add("nacks", ledger.count(|it| it.is_nacked.into()));
        tally.add("redeliveries", ledger.count(|it| it.redeliveries));
        tally.add("messages moved by transactions", ledger.count(|it| it.is_moved.into()));
        tally.add("dead letters", ledger.stock[MORGUE].len() as u64);
        tally
    }
}

fn mirror() -> Command {
    policy("mirror", WORK[2], [("ha-mode", Value::Text(b"exactly")), ("ha-params", Value::Int(3))])
}

fn policy<const N: usize>(name: &str, queue: &str, definition: [(&str, Value<'_>); N]) -> Command {
    let pattern = Pattern::new(&format!("^{queue}$")).expect("it is plain");
    let (name, definition) = (name.into(), definition.into_iter().collect());
    let policy = Policy { name, pattern, apply_to: ApplyTo::Queues, priority: 0, definition };
    Command::Set(Change::In(
        "/".into(),
        Edit::Policy(PolicyKind::Regular, policy.name.clone(), Some(Arc::new(policy))),
    ))
}
