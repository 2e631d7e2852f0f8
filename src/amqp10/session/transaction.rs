//! The coordinator of local transactions. Each belongs to the session that declared it.

use super::receiver::{Head, number_of};
use super::{Session, Then, frames};
use crate::amqp10::Remote;
use crate::amqp10::fault::{DECODE_ERROR, Fault, NOT_IMPLEMENTED};
use crate::amqp10::output::State;
use crate::base::{Event, IndexMap, IndexSet, Refusal};
use crate::front::{Context, Held, Transaction};
use crate::mail::Verdict;
use crate::message::Message;
use crate::message::amqp10::{Sections, code};

#[derive(Debug, Default)]
pub struct Transactions {
    open: IndexMap<u64, Open>,
    declared: u64,
}

#[derive(Debug, Default)]
struct Open {
    /// The link that declared it.
    coordinator: u32,
    work: Transaction,
    /// The tags of the deliveries that the client has given an outcome and has not settled.
    unsettled: IndexSet<u64>,
    /// Why it can no longer commit.
    doom: Option<String>,
}

#[derive(Debug)]
pub struct Commit {
    discharge: Head,
    unsettled: IndexSet<u64>,
}

const OPEN_MAX: usize = 16;
const ROLLED_BACK: &str = "amqp:transaction:rollback";

impl Transactions {
    /// How many publishes and acks they hold, if there are any.
    pub fn size(&self) -> Option<[usize; 2]> {
        self.open.values().map(|open| open.work.size()).reduce(|[a, b], [c, d]| [a + c, b + d])
    }

    pub fn find(&self, id: &[u8]) -> Result<u64, Fault> {
        Some(number_of(id)).filter(|number| self.open.contains_key(number)).ok_or_else(unknown)
    }

    /// The message has just been routed. One that nobody wants is left out.
    pub fn publish(
        &mut self,
        number: u64,
        message: Option<Message>,
        cx: &Context,
    ) -> Result<(), Fault> {
        let open = self.open.get_mut(&number).ok_or_else(unknown)?;
        let message = message.filter(|_| open.doom.is_none());
        Ok(message.map_or(Ok(()), |message| open.work.publish(message, false, cx))?)
    }

    pub fn settle(
        &mut self,
        number: u64,
        (tag, held, verdict): (u64, Held, Verdict),
        settled: bool,
    ) {
        let open = &mut self.open[&number];
        open.work.settle(tag, held, verdict);
        open.unsettled.extend((!settled).then_some(tag));
    }

    /// A client may not wait to hear that a part of its work was refused.
    pub fn doom(&mut self, number: Option<u64>, fault: &Fault) {
        number
            .and_then(|number| self.open.get_mut(&number))
            .into_iter()
            .for_each(|it| it.doom(&fault.text));
    }

    /// Left without credit, they could keep a shortage of memory from ever ending.
    pub fn doom_hoarders(&mut self, cx: &Context) {
        let hoarders = self.open.values_mut().filter(|open| open.work.is_hoarding(cx));
        hoarders.for_each(|open| open.doom("the broker was short of memory for this transaction"));
    }
}

impl Open {
    fn doom(&mut self, reason: &str) {
        self.doom.get_or_insert_with(|| reason.into());
        self.work.drop_publishes();
    }
}

impl Session {
    pub(super) fn coordinate(
        &mut self,
        head: Head,
        request: &Sections<'_>,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let body = request.value().and_then(|value| value.described());
        match body.and_then(|(code, list)| Some((code, list.fields()?))) {
            Some((code::DECLARE, [global_id, _])) if global_id.is_null() => {
                self.declare(head, remote)
            }
            Some((code::DECLARE, _)) => {
                Err(Fault::new(NOT_IMPLEMENTED, "distributed transactions are not supported"))
            }
            Some((code::DISCHARGE, [id, fail])) => {
                let number = number_of(id.binary().unwrap_or_default());
                let open = self.transactions.open.swap_remove(&number).ok_or_else(unknown)?;
                self.discharge(head, open, fail.bool() == Some(true), remote, cx)
            }
            _ => Err(Fault::new(DECODE_ERROR, "expected a declare or a discharge")),
        }
    }

    pub(super) fn committed(
        &mut self,
        commit: Commit,
        refusal: Option<Refusal>,
        remote: &mut Remote,
    ) {
        for tag in commit.unsettled {
            frames(self.id, &mut remote.peer).settle_own((tag - 1) as u32, (tag - 1) as u32);
        }
        let fault = refusal.map(|refusal| Fault::new(ROLLED_BACK, refusal));
        self.conclude(
            commit.discharge,
            fault.as_ref().map_or(State::Accepted, State::Rejected),
            remote,
        );
    }

    /// Those of one coordinator, or all.
    pub(super) fn roll_back_all(&mut self, of: Option<u32>, remote: &mut Remote, cx: &mut Context) {
        let is_chosen =
            |_: &u64, open: &mut Open| of.is_none_or(|handle| handle == open.coordinator);
        let chosen: Vec<_> = self.transactions.open.extract_if(.., is_chosen).collect();
        chosen.into_iter().for_each(|(_, open)| self.roll_back(open, remote, cx));
    }

    fn declare(&mut self, head: Head, remote: &mut Remote) -> Result<(), Fault> {
        let Transactions { open, declared } = &mut self.transactions;
        if open.len() == OPEN_MAX {
            return Err(Refusal::LimitReached { what: "open transaction", limit: OPEN_MAX }.into());
        }
        *declared += 1;
        // Its session's number is part of it, so that no other takes it for one of its own.
        let number = u64::from(self.id.number) << 48 | *declared;
        open.insert(number, Open { coordinator: head.handle, ..Open::default() });
        self.conclude(head, State::Declared(&number.to_be_bytes()), remote);
        Ok(())
    }

    fn discharge(
        &mut self,
        discharge: Head,
        mut open: Open,
        fails: bool,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        if fails || open.doom.is_some() {
            let doom = open.doom.take().filter(|_| !fails);
            self.roll_back(open, remote, cx);
            doom.map_or(Ok(()), |reason| Err(Fault::new(ROLLED_BACK, reason)))?;
            self.conclude(discharge, State::Accepted, remote);
        } else {
            let acks = open.work.commit(self.id, &mut cx.post);
            self.count(Event::Ack, acks, cx);
            self.wait(1, Then::Commit(Commit { discharge, unsettled: open.unsettled }));
        }
        Ok(())
    }

    /// What the client has not settled is still its own. The rest has failed.
    fn roll_back(&mut self, open: Open, remote: &mut Remote, cx: &mut Context) {
        let has_link = |held: &Held| held.consumer.is_some_and(|it| self.handles.contains_key(&it));
        let all = open.work.settled.into_iter().map(|(tag, held, _)| (tag, held));
        let (kept, failed): (Vec<_>, Vec<_>) =
            all.partition(|(tag, held)| open.unsettled.contains(tag) && has_link(held));
        failed.iter().for_each(|(_, held)| cx.post.settle(held.settlement(Verdict::Count)));
        remote.peer.has_unacked |= !kept.is_empty();
        self.unacked.restore(kept.into_iter());
    }
}

fn unknown() -> Fault {
    Fault::new("amqp:transaction:unknown-id", "this session has no such transaction")
}
