//! Sees through a move whose queues may be on any nodes.
//!
//! 1. Each target says that it has room.
//! 2. One queue, the anchor, records the whole move: it applies its own share, and puts the others'
//!    in its outbox. From here on, no crash or failover can undo the move.
//! 3. The anchor's courier brings each target its share.
//!
//! Another queue could not hold back a delivery until the anchor had decided, should it fail over.
//! So a move settles the deliveries of one durable queue at most, and that queue is the anchor.

use crate::base::{ChannelId, QueueId, QueueRef, Refusal};
use crate::mail::{Answer, Ask, Cargo, Errand, Move, Origin, Post, Settlement};

#[derive(Debug)]
pub struct Underway {
    pub from: Origin,
    pub anchor: QueueRef,
    cargo: Cargo,
    /// The publishes, and the anchor's settlements.
    changes: Move,
    /// Those that need not be stored, and follow the move.
    loose: Vec<Settlement>,
    targets: Vec<QueueId>,
    step: Step,
    refusal: Option<Refusal>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    /// With how many answers are to come.
    Asking(usize),
    Committing,
    Landing,
}

#[derive(Debug)]
pub enum Progress {
    Waiting,
    /// Dead letters are recorded by the desk that they come from, which then calls `recorded`.
    Record(Move),
    Over(Result<(), Refusal>),
}

const TWO_SOURCES: Refusal = Refusal::Precondition(
    "in a cluster, a transaction can settle deliveries from only one durable queue, so nothing \
     was committed",
);

impl Underway {
    /// `None` if there is nothing to move. `answered` with `Done` takes the first step.
    pub fn begin(
        from: Origin,
        mut changes: Move,
        address: ChannelId,
        post: &mut Post,
    ) -> Option<Self> {
        let (cargo, rooms) = (changes.cargo(from), changes.rooms());
        let is_binding = |it: &&Settlement| it.must_be_stored() || cargo != Cargo::Transaction;
        let source = changes.settlements.iter().find(is_binding).map(|it| it.queue);
        let sturdiest = rooms.keys().copied().max_by_key(|it| (it.keeps_all, it.durable));
        let anchor = source.or(sturdiest).or(changes.settlements.first().map(|it| it.queue))?;
        let is_loose = |it: &mut Settlement| source.is_none() || it.queue.id != anchor.id;
        let loose: Vec<_> = changes.settlements.extract_if(.., is_loose).collect();
        let refusal = loose.iter().any(Settlement::must_be_stored).then_some(TWO_SOURCES);
        for (queue, room) in &rooms {
            post.ask(Some(address), *queue, Ask::Errand(Box::new(Errand::HasRoom(*room, cargo))));
        }
        let targets = rooms.keys().map(|it| it.id).filter(|id| *id != anchor.id).collect();
        let step = Step::Asking(rooms.len() + 1);
        Some(Self { from, anchor, cargo, changes, loose, targets, step, refusal })
    }

    pub fn answered(
        &mut self,
        answer: Result<Answer, Refusal>,
        address: ChannelId,
        post: &mut Post,
    ) -> Progress {
        let refusal = match (self.step, answer) {
            (Step::Landing, _) => return Progress::Over(Ok(())),
            (Step::Asking(_), Ok(Answer::Gone)) => self.cargo.check_without_target().err(),
            (Step::Committing, Ok(Answer::Gone)) => Some(ANCHOR_GONE),
            (_, answer) => answer.err(),
        };
        self.refusal = self.refusal.take().or(refusal);
        if let Step::Asking(awaited @ 2..) = self.step {
            self.step = Step::Asking(awaited - 1);
            return Progress::Waiting;
        }
        if let Some(refusal) = self.refusal.take() {
            if let Origin::Channel(from) = self.from {
                self.loose.append(&mut self.changes.settlements);
                post.requeue(from, std::mem::take(&mut self.loose));
            }
            return Progress::Over(Err(refusal));
        }
        if self.step == Step::Committing {
            return self.recorded(address, post);
        }
        self.step = Step::Committing;
        let (publishes, settlements) =
            (std::mem::take(&mut self.changes.publishes), self.changes.settlements.clone());
        let changes = Move { publishes, settlements };
        if self.cargo == Cargo::DeadLetters {
            return Progress::Record(changes);
        }
        post.ask(Some(address), self.anchor, Ask::Errand(Box::new(Errand::Commit(changes))));
        Progress::Waiting
    }

    /// Its sender hears only once the targets have their shares, so that its next move comes after.
    pub fn recorded(&mut self, address: ChannelId, post: &mut Post) -> Progress {
        self.loose.drain(..).for_each(|settlement| post.settle(settlement));
        if self.targets.is_empty() {
            return Progress::Over(Ok(()));
        }
        self.step = Step::Landing;
        let errand = Errand::AwaitLanding(std::mem::take(&mut self.targets));
        post.ask(Some(address), self.anchor, Ask::Errand(Box::new(errand)));
        Progress::Waiting
    }
}

const ANCHOR_GONE: Refusal =
    Refusal::Precondition("a queue of this transaction has been deleted, so nothing was committed");
