//! A clustered shard's mail: from channels to proxies, and from open queues to their desks.

use super::moves::{Progress, Underway};
use super::{Awaited, Cluster, Registry, Surroundings, council};
use crate::base::{ChannelId, QueueId, Refusal};
use crate::mail::{
    Accepted, Answer, Cargo, Move, Notice, Origin, Publish, Request, Settlement, Verdict,
    WRITER_SHARD,
};
use crate::topology::{Command, Order};

impl Cluster {
    /// Gives back a request that is for the topology's writer alone.
    pub fn request(
        &mut self,
        request: Request,
        around: &mut Surroundings<'_, impl Registry>,
    ) -> Option<Request> {
        if !self.changed.is_empty() || !self.removed.is_empty() {
            self.reconcile(around);
        }
        match request {
            Request::Publish(publish) => self.publish(publish, around),
            Request::Settle(settlement) => {
                if let Some(outpost) = self.outposts.get_mut(&settlement.queue.id) {
                    self.acked.extend(settlement.must_be_stored().then_some(settlement.queue.id));
                    outpost.proxy().settle(settlement, &mut around.cx(&mut self.site));
                }
            }
            Request::Ask { from, queue, ask } => {
                match self.outposts.get_mut(&queue) {
                    Some(outpost) => outpost.proxy().ask(from, ask, &mut around.cx(&mut self.site)),
                    None => around.post.answer(from, Ok(Answer::Gone)),
                }
                self.stir(queue);
            }
            Request::Credit { connection, weight } => {
                for (queue, consumer) in self.site.outlets.credit(connection, weight) {
                    let outpost = self.outposts.get_mut(&queue).into_iter();
                    outpost
                        .for_each(|it| it.proxy().repay(consumer, &mut around.cx(&mut self.site)));
                }
            }
            Request::Disconnected(connection) => self.site.outlets.remove(connection),
            Request::Barrier(from) => self.barrier(from, around),
            Request::Move(from, changes) => self.begin_move(from, changes, around),
            Request::Command { from, command } => {
                if let (Some(council), Some(registry)) = (&mut self.council, &mut around.registry) {
                    council.submit(from, *command, *registry, around.now);
                }
            }
            other => return Some(other),
        }
        None
    }

    /// An answer to one of the cluster's own addresses.
    pub fn answered<R>(
        &mut self,
        to: ChannelId,
        answer: Result<Answer, Refusal>,
        around: &mut Surroundings<'_, R>,
    ) {
        if to.number == council::PART {
            let council = self.council.iter_mut().zip([answer]);
            return council.for_each(|(it, answer)| {
                it.answered(to.serial, answer, &mut self.site.net, around.now)
            });
        }
        let key = to.serial as usize;
        match &mut self.site.awaited[key] {
            Awaited::Move(underway) => {
                let progress = underway.answered(answer, to, around.post);
                return self.go_on_with_move(key, progress, around);
            }
            &mut Awaited::Landing { queue, tenure, target } => {
                let is_done = matches!(answer, Ok(Answer::Done | Answer::Written { .. }));
                let desk = self.outposts.get_mut(&queue).and_then(|outpost| outpost.desk.as_mut());
                if let Some(desk) = desk.filter(|desk| desk.tenure.number == tenure) {
                    desk.courier.answered(target, is_done, &mut around.cx(&mut self.site));
                    self.stir(queue);
                }
            }
            Awaited::Barrier(_, awaited @ 2..) => return *awaited -= 1,
            Awaited::Barrier(from, _) => around.post.answer(Some(*from), Ok(Answer::Done)),
        }
        self.site.awaited.remove(key);
    }

    pub(super) fn read_inner_mail<R>(&mut self, around: &mut Surroundings<'_, R>) {
        let home = self.site.inner.home;
        for notice in self.site.inner.notices.take(home) {
            self.pass_to_desk(notice, around);
        }
        let requests = [home, WRITER_SHARD].map(|shard| self.site.inner.requests.take(shard));
        for request in requests.into_iter().flatten() {
            match request {
                Request::Move(from, changes) => self.begin_move(from, changes, around),
                Request::Command { from, command } => match *command {
                    Command::In(_, Order::DeleteQueue { queue, messages }) => {
                        self.delete(queue.id, from, messages, around)
                    }
                    other => around.post.command(None, other),
                },
                other => unreachable!("a queue does not send {other:?}"),
            }
        }
    }

    fn publish<R>(&mut self, publish: Publish, around: &mut Surroundings<'_, R>) {
        let Publish { from, number, immediate, message, queues } = publish;
        let weight = message.weight();
        let accepted = Accepted { channel: from, first: number, count: 1, weight, rejected: false };
        let receipt = self.site.joins.receipt(accepted, queues.len(), immediate);
        for (id, message) in queues.iter().zip(std::iter::repeat_n(message, queues.len())) {
            match self.outposts.get_mut(id) {
                Some(outpost) => {
                    outpost.proxy().publish(message, receipt, &mut around.cx(&mut self.site))
                }
                None => self.site.joins.pass_over(receipt, around.post),
            }
            self.stir(*id);
        }
    }

    fn barrier<R>(&mut self, from: ChannelId, around: &mut Surroundings<'_, R>) {
        let address = self.site.await_answer(Awaited::Barrier(from, 0));
        self.acked.retain(|id| {
            let outpost = self.outposts.get_mut(id);
            outpost.is_some_and(|it| it.proxy().sync(address, &mut around.cx(&mut self.site)))
        });
        self.site.awaited[address.serial as usize] = Awaited::Barrier(from, self.acked.len() + 1);
        self.answered(address, Ok(Answer::Done), around);
    }

    fn begin_move<R>(&mut self, from: Origin, changes: Move, around: &mut Surroundings<'_, R>) {
        let address = self.site.address(self.site.awaited.vacant_key());
        match (Underway::begin(from, changes, address, around.post), from) {
            (Some(underway), _) => {
                self.site.await_answer(Awaited::Move(Box::new(underway)));
                self.answered(address, Ok(Answer::Done), around);
            }
            (None, Origin::Channel(from)) => around.post.answer(Some(from), Ok(Answer::Done)),
            (None, Origin::Queue(_)) => unreachable!("a dead letter is settled"),
        }
    }

    fn go_on_with_move<R>(
        &mut self,
        key: usize,
        progress: Progress,
        around: &mut Surroundings<'_, R>,
    ) {
        let Awaited::Move(underway) = &self.site.awaited[key] else { return };
        let (from, anchor, address) = (underway.from, underway.anchor, self.site.address(key));
        // Dead letters are those of one tenure. The next finds its own.
        let desk = self.outposts.get_mut(&anchor.id).and_then(|outpost| outpost.desk.as_mut());
        match (progress, from, desk.filter(|desk| desk.tenure.number == anchor.session)) {
            (Progress::Waiting, ..) => return,
            (Progress::Record(changes), _, Some(desk)) => {
                desk.record(changes, Cargo::DeadLetters, &mut around.cx(&mut self.site));
                self.stir(anchor.id);
                return self.answered(address, Ok(Answer::Done), around);
            }
            (Progress::Over(outcome), Origin::Channel(from), _) => {
                around.post.answer(Some(from), outcome.map(|()| Answer::Done))
            }
            (Progress::Over(outcome), Origin::Queue(queue), Some(_)) => {
                around.host.dead_letters_moved(queue, outcome.is_ok())
            }
            (_, _, None) => {}
        }
        self.site.awaited.remove(key);
    }

    fn pass_to_desk<R>(&mut self, notice: Notice, around: &mut Surroundings<'_, R>) {
        let Some(to) = notice.channel() else { return };
        let Some(&id) = self.site.sessions.get(&to.connection.slot) else {
            return self.take_back(&notice, around);
        };
        let desk = self.outposts.get_mut(&id).and_then(|outpost| outpost.desk.as_mut());
        desk.into_iter().zip([notice]).for_each(|(desk, it)| desk.notice(to.connection.node, it));
        self.stir(id);
    }

    /// For a notice whose session is over, and its consumers gone with it.
    fn take_back<R>(&mut self, notice: &Notice, around: &mut Surroundings<'_, R>) {
        for delivery in notice.deliveries().iter().filter(|delivery| delivery.needs_ack) {
            let desk = self.outposts.get(&delivery.queue.id).and_then(|it| it.desk.as_ref());
            if desk.is_some_and(|desk| desk.tenure.number == delivery.queue.session) {
                around
                    .host
                    .settle(&Settlement { consumer: None, ..delivery.settlement(Verdict::Unsent) });
            }
        }
    }

    fn delete<R>(
        &mut self,
        id: QueueId,
        from: Option<ChannelId>,
        messages: u32,
        around: &mut Surroundings<'_, R>,
    ) {
        let from = from.filter(|from| self.site.sessions.contains_key(&from.connection.slot));
        if let Some(desk) = self.outposts.get_mut(&id).and_then(|outpost| outpost.desk.as_mut()) {
            let asker = from.map(|from| (from.connection.node, from.serial));
            desk.delete(asker, messages, &mut around.cx(&mut self.site));
            self.stir(id);
        }
    }
}
