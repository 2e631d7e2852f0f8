//! How links and sessions end, and what becomes of what they hold.

use fe2o3_amqp_types::performatives::{Detach, End};

use super::attach::Node;
use super::source::readable;
use super::{Session, Then, frames};
use crate::amqp10::Remote;
use crate::amqp10::fault::{Fault, PRECONDITION_FAILED};
use crate::amqp10::frame::Performative;
use crate::base::{ChannelId, Kind, Refusal, Right};
use crate::front::Context;
use crate::mail::{Ask, ConsumerId};
use crate::message::amqp10::code;
use crate::topology::{Command, Order};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Parting {
    /// The client asked for it, and gave no error.
    Orderly,
    Lost,
    /// The broker is stopping, so no auto-delete queue goes with its last consumer.
    Stopping,
}

impl Session {
    pub(super) fn detach(
        &mut self,
        detach: &Detach,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let (handle, closed, from) = (detach.handle.0, detach.closed, Some(self.id));
        if !self.receivers.contains_key(&handle) && !self.senders.contains_key(&handle) {
            self.check_detached(handle)?;
            self.detached.swap_remove(&handle);
            return Ok(());
        }
        let sender = self.senders.get(&handle).filter(|sender| sender.is_durable && closed);
        let subscription = sender.and_then(|sender| sender.queue()).cloned();
        let parting = if detach.error.is_none() { Parting::Orderly } else { Parting::Lost };
        let mut answers = self.cancel(handle, from, false, cx);
        answers += self.drop_link(handle, from, parting, remote, cx);
        let then = Then::Detach { handle, closed };
        let Some(queue) = subscription else {
            self.after(answers, then, remote, cx);
            return Ok(());
        };

        let (user, vhost) = (&remote.peer.profile.user, &cx.topology[remote.peer.vhost]);
        match vhost.permit(user, Right::Configure, Kind::Queue, &queue.name) {
            Ok(()) => cx.post.ask(
                from,
                queue.reference(),
                Ask::Delete { if_unused: true, if_empty: false },
            ),
            Err(refusal) => cx.post.answer(from, Err(refusal)),
        }
        self.wait(answers + 1, then);
        Ok(())
    }

    pub(super) fn end(&mut self, is_orderly: bool, remote: &mut Remote, cx: &mut Context) {
        let (from, parting) =
            (Some(self.id), if is_orderly { Parting::Orderly } else { Parting::Lost });
        let answers =
            self.cancel_all(from, parting, cx) + self.drop_links(from, parting, remote, cx);
        let answers = answers + self.acked_on.sync(self.id, &mut cx.post);
        self.after(answers, Then::End, remote, cx);
    }

    pub fn fail(&mut self, fault: &Fault, remote: &mut Remote, cx: &mut Context) {
        self.cancel_all(None, Parting::Lost, cx);
        self.drop_links(None, Parting::Lost, remote, cx);
        (self.is_ending, self.waiting) = (true, None);
        frames(self.id, &mut remote.peer).control(&End { error: Some(fault.error()) });
        // The client's own end may be among the frames that were waiting.
        let mut deferred = std::mem::take(&mut self.deferred).into_iter();
        remote.peer.channel_ended = deferred.any(|body| is_end(&body));
    }

    /// Detaches a link of the broker's own accord.
    pub(super) fn fail_link(
        &mut self,
        handle: u32,
        fault: &Fault,
        remote: &mut Remote,
        cx: &mut Context,
    ) {
        if self.detached.insert(handle) {
            // The queue must outlive this, or the deliveries that go back to it would be lost.
            self.cancel(handle, None, true, cx);
            self.drop_link(handle, None, Parting::Lost, remote, cx);
            let detach = Detach { handle: handle.into(), closed: true, error: Some(fault.error()) };
            frames(self.id, &mut remote.peer).control(&detach);
        }
    }

    /// Frames for a link that the broker has detached may have been on their way.
    pub(super) fn check_detached(&self, handle: u32) -> Result<(), Fault> {
        match self.detached.contains(&handle) {
            true => Ok(()),
            false => Err(Fault::new(
                "amqp:session:unattached-handle",
                format!("no link has handle {handle}"),
            )),
        }
    }

    /// The consumer's queue is gone.
    pub(super) fn cancelled(
        &mut self,
        consumer: ConsumerId,
        remote: &mut Remote,
        cx: &mut Context,
    ) {
        if let Some(&handle) = self.handles.get(&consumer) {
            self.fail_link(handle, &deleted(), remote, cx);
        }
    }

    /// Detaches the links that may no longer read, and gives the others their present timeouts.
    pub fn review(&mut self, remote: &mut Remote, cx: &mut Context) {
        // One that has yet to hear its attach is looked at right after.
        let joining = match self.waiting.as_ref().map(|waiting| &waiting.then) {
            Some(Then::Consume(joining)) => Some(joining.handle),
            _ => None,
        };
        let handles: Vec<_> =
            self.senders.keys().copied().filter(|it| Some(*it) != joining).collect();
        handles.into_iter().for_each(|handle| self.review_link(handle, remote, cx));
    }

    pub(super) fn review_link(&mut self, handle: u32, remote: &mut Remote, cx: &mut Context) {
        let Some(sender) = self.senders.get_mut(&handle) else { return };
        let Some(old) = sender.queue() else { return };
        match readable(&old.name, remote, cx) {
            Ok(queue) if queue.id == old.id => sender.follow(queue, &mut remote.peer, cx),
            Err(refusal @ Refusal::Forbidden { .. }) => {
                self.fail_link(handle, &refusal.into(), remote, cx)
            }
            _ => {}
        }
    }

    /// Detaches each link that has kept a delivery too long.
    pub fn check_acks(&mut self, remote: &mut Remote, cx: &mut Context) {
        let (senders, handles, usual) =
            (&self.senders, &self.handles, cx.config.limits.unacked_time);
        let timeout =
            |id: Option<ConsumerId>| Some(senders[handles.get(&id?)?].consumer()?.timeout);
        let late = self.unacked.overdue(&mut remote.peer, |id| timeout(id).unwrap_or(usual));
        let late: Vec<_> =
            late.iter().flatten().filter_map(|id| handles.get(id).copied()).collect();
        let fault = Fault::new(PRECONDITION_FAILED, "a delivery was not settled in time");
        late.into_iter().for_each(|handle| self.fail_link(handle, &fault, remote, cx));
    }

    /// Returns how many answers `from` will get, as do the three below.
    pub fn cancel_all(
        &mut self,
        from: Option<ChannelId>,
        parting: Parting,
        cx: &mut Context,
    ) -> usize {
        let keep_queue = parting == Parting::Stopping;
        self.senders.keys().map(|handle| self.cancel(*handle, from, keep_queue, cx)).sum()
    }

    pub fn drop_links(
        &mut self,
        from: Option<ChannelId>,
        parting: Parting,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> usize {
        self.roll_back_all(None, remote, cx);
        self.requeue(None, parting, cx);
        let handles = self.senders.keys().chain(self.receivers.keys()).chain(self.nodes.keys());
        let handles: Vec<_> = handles.copied().collect();
        handles.into_iter().map(|handle| self.drop_link(handle, from, parting, remote, cx)).sum()
    }

    fn cancel(
        &self,
        handle: u32,
        from: Option<ChannelId>,
        keep_queue: bool,
        cx: &mut Context,
    ) -> usize {
        let Some(about) = self.senders.get(&handle).and_then(|it| it.consumer()) else { return 0 };
        cx.post.ask(from, about.queue.reference(), Ask::Cancel { consumer: about.id, keep_queue });
        1
    }

    fn drop_link(
        &mut self,
        handle: u32,
        from: Option<ChannelId>,
        parting: Parting,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> usize {
        if let Some(receiver) = self.receivers.swap_remove(&handle) {
            remote.peer.assembling -= receiver.assembled();
            self.roll_back_all(Some(handle), remote, cx);
        }
        if let Some(consumer) = self.senders.get(&handle).and_then(|it| Some(it.consumer()?.id)) {
            self.requeue(Some(consumer), parting, cx);
            self.handles.remove(&consumer);
        }
        self.drop_sender(handle, remote, cx);
        let vhost = &cx.topology[remote.peer.vhost];
        match self.nodes.swap_remove(&handle) {
            Some(Node::Queue(name)) if let Ok(queue) = vhost.queue(&name) => cx.post.ask(
                from,
                queue.reference(),
                Ask::Delete { if_unused: false, if_empty: false },
            ),
            Some(Node::Exchange(name)) => {
                let order = Order::DeleteExchange { name, if_unused: false };
                cx.post.command(from, Command::In(vhost.name.clone(), order))
            }
            _ => return 0,
        }
        1
    }
}

pub fn deleted() -> Fault {
    Fault::new("amqp:resource-deleted", "the queue has been deleted")
}

fn is_end(body: &[u8]) -> bool {
    Performative::read(body).is_ok_and(|performative| performative.code == code::END)
}
