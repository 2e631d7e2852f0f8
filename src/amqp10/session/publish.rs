//! Publishing: from a message that a link has received to its queues, and back to its outcome.

use super::receiver::{Head, Incoming, Receiver, Sink};
use super::{Session, Then, frames};
use crate::amqp10::Remote;
use crate::amqp10::address::{Address, Destination};
use crate::amqp10::fault::{Fault, INVALID_FIELD, NOT_FOUND, RESOURCE_LIMIT, TOO_LARGE};
use crate::amqp10::frame::Transfer;
use crate::amqp10::output::State;
use crate::base::{Event, Name};
use crate::config::Limits;
use crate::front::{Context, check_user};
use crate::mail::Accepted;
use crate::message::Message;
use crate::message::amqp10::{Sections, Stamp, field};
use crate::topology::{COMMON_WAITING_ROOM, Command, Order, QueueDeclaration};

enum Routed {
    /// To the queues in the context's route.
    Message(Message),
    Nowhere {
        is_success: bool,
    },
    /// A queue of this name is being declared.
    NotYet(Name),
}

/// What a content header of AMQP 0-9-1 needs in its frame beside the properties.
const HEADER_OVERHEAD: usize = 20;

impl Session {
    pub fn publishes(&self) -> bool {
        self.receivers.values().any(Receiver::publishes)
    }

    /// A shortage has begun or ended.
    pub fn ration(&mut self, remote: &mut Remote, cx: &mut Context) {
        self.transactions.doom_hoarders(cx);
        let publishers = self.receivers.iter_mut().filter(|(_, receiver)| receiver.publishes());
        let credits: Vec<_> = publishers.map(|(handle, it)| it.renew(*handle, cx)).collect();
        credits.into_iter().for_each(|credit| self.say_flow(Some(credit), remote));
    }

    #[inline]
    pub(super) fn transfer(
        &mut self,
        transfer: Transfer<'_>,
        payload: &[u8],
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let (handle, limits) = (transfer.handle, &cx.config.limits);
        let Some(receiver) = self.receivers.get_mut(&handle) else {
            return self.check_detached(handle);
        };
        let mut assembled = None;
        let whole = receiver.take(&transfer, payload, &mut assembled, remote, limits);
        if receiver.is_running_low() {
            let credit = receiver.renew(handle, cx);
            self.say_flow(Some(credit), remote);
        }
        match whole {
            Ok(Some((head, payload))) => return self.take_in(head, payload, remote, cx),
            Ok(None) => {}
            Err(fault) => self.fail_link(handle, &fault, remote, cx),
        }
        Ok(())
    }

    #[inline]
    pub(super) fn take_in(
        &mut self,
        head: Head,
        payload: &[u8],
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let Some(receiver) = self.receivers.get(&head.handle) else { return Ok(()) };
        let outcome = match (Sections::parse(payload, cx.config.limits.table_depth), &receiver.sink)
        {
            (Err(refusal), _) => Err(refusal.into()),
            (Ok(sections), Sink::Coordinator) => self.coordinate(head, &sections, remote, cx),
            (Ok(sections), Sink::Management(pair)) => {
                return self.manage(head, &pair.clone(), &sections, remote, cx);
            }
            (Ok(sections), Sink::Node(address)) => (self.route(address, &sections, remote, cx))
                .and_then(|routed| self.publish(head, routed, payload, remote, cx)),
            (Ok(sections), Sink::Relay) => (address_of(&sections))
                .and_then(|address| self.route(&address, &sections, remote, cx))
                .and_then(|routed| self.publish(head, routed, payload, remote, cx)),
        };
        outcome.unwrap_or_else(|fault| self.reject(head, &fault, remote, cx));
        Ok(())
    }

    /// A sender that wants no outcome loses its link instead, as does one whose target is gone.
    pub(super) fn reject(
        &mut self,
        head: Head,
        fault: &Fault,
        remote: &mut Remote,
        cx: &mut Context,
    ) {
        self.transactions.doom(head.transaction, fault);
        self.conclude(head, State::Rejected(fault), remote);
        let has_target =
            self.receivers.get(&head.handle).is_some_and(|it| matches!(it.sink, Sink::Node(_)));
        if head.settled || (has_target && fault.condition == NOT_FOUND) {
            self.fail_link(head.handle, fault, remote, cx);
        }
    }

    pub(super) fn conclude(&self, head: Head, state: State<'_>, remote: &mut Remote) {
        if !head.settled {
            frames(self.id, &mut remote.peer).settle(head.id, head.id, state);
        }
    }

    /// Settles each run of publishes that their queues have taken, in order.
    pub(super) fn confirm(&mut self, accepted: Accepted, remote: &mut Remote, cx: &mut Context) {
        self.confirms.accept(accepted.first, accepted.count, accepted.rejected);
        while let Some((run, rejected)) = self.confirms.next_run() {
            let count = run.end() - run.start() + 1;
            let full = rejected.then(|| Fault::new(RESOURCE_LIMIT, "a queue is full"));
            let state = full.as_ref().map_or(State::Accepted, State::Rejected);
            self.count(Event::Confirm, if rejected { 0 } else { count }, cx);
            let mut ids = self.unconfirmed.drain(..count as usize).peekable();
            while let Some(first) = ids.next() {
                let mut last = first;
                while let Some(next) = ids.next_if_eq(&last.wrapping_add(1)) {
                    last = next;
                }
                frames(self.id, &mut remote.peer).settle(first, last, state);
            }
        }
    }

    #[inline]
    fn route(
        &self,
        address: &Address,
        sections: &Sections<'_>,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<Routed, Fault> {
        check_user(sections.properties[field::USER_ID].binary(), remote.peer.sender())?;
        let (now_millis, origin) = ((cx.now.0 / 1000).cast_signed(), remote.origin);
        let stamp = Stamp { exchange: &address.exchange, key: &address.key, origin, now_millis };
        let message = convert(sections, stamp, &cx.config.limits)?;
        let vhost = &cx.topology[remote.peer.vhost];
        remote.peer.permit_publish(vhost, &message)?;
        match sections.annotations.get("x-cc") {
            None => vhost.route_publish(&message, &[message.route().1], &mut cx.route)?,
            Some(_) => vhost.route_publish(&message, &message.routing_keys(), &mut cx.route)?,
        }
        if cx.route.is_empty()
            && (address.is_plain || address.is_jms)
            && self.declare_implied(address, remote, cx)?
        {
            return Ok(Routed::NotYet(address.key.clone()));
        } else if sections.delay(now_millis).is_some() {
            return Ok(self.delay(message, remote, cx));
        }
        Ok(match cx.route.is_empty() {
            true => Routed::Nowhere { is_success: address.is_jms },
            false => Routed::Message(message),
        })
    }

    fn delay(&self, message: Message, remote: &Remote, cx: &mut Context) -> Routed {
        let (vhost, name) = (&cx.topology[remote.peer.vhost], Name::from(COMMON_WAITING_ROOM));
        if let Ok(room) = vhost.queue(&name) {
            cx.route.clear();
            cx.route.push(room.reference());
            return Routed::Message(message);
        }
        let room = QueueDeclaration {
            name: name.clone(),
            durable: true,
            is_generated: true,
            ..Default::default()
        };
        cx.post.command(Some(self.id), Command::In(vhost.name.clone(), Order::DeclareQueue(room)));
        Routed::NotYet(name)
    }

    #[inline]
    fn publish(
        &mut self,
        head: Head,
        routed: Routed,
        payload: &[u8],
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let message = match routed {
            Routed::Message(message) => Ok(message),
            Routed::Nowhere { is_success } => Err(is_success || head.settled),
            Routed::NotYet(queue) => {
                self.wait(1, Then::Publish(Incoming { head, payload: payload.into() }, queue));
                return Ok(());
            }
        };
        self.count(Event::Publish, 1, cx);
        cx.counts.confirms_asked += u64::from(!head.settled);
        message.iter().for_each(|message| cx.counts.sizes.record(message.body().len() as u64));
        match (message, head.transaction) {
            (Err(false), _) => {
                self.count(Event::ReturnUnroutable, 1, cx);
                self.conclude(head, State::Released, remote);
            }
            (message, Some(number)) => {
                self.transactions.publish(number, message.ok(), cx)?;
                self.conclude(head, State::Enlisted(&number.to_be_bytes()), remote);
            }
            (Err(true), None) => {
                self.count(Event::DropUnroutable, 1, cx);
                self.conclude(head, State::Accepted, remote);
            }
            (Ok(message), None) if head.settled => {
                _ = remote.peer.send(self.id, 0, false, message, cx)
            }
            (Ok(message), None) => {
                let shards =
                    remote.peer.send(self.id, self.confirms.next_number(), false, message, cx);
                self.confirms.expect(shards);
                self.unconfirmed.push_back(head.id);
            }
        }
        Ok(())
    }
}

fn address_of(sections: &Sections<'_>) -> Result<Address, Fault> {
    let to = sections.properties[field::TO].text().and_then(|to| str::from_utf8(to).ok());
    let to = to.ok_or_else(|| {
        Fault::new(INVALID_FIELD, "on a link without a target, a message needs 'to'")
    })?;
    let number = sections.annotations.get("x-opt-jms-dest").and_then(|number| number.int());
    let kind = number.and_then(|number| Destination::ALL.get(usize::try_from(number).ok()?));
    Address::parse(to, kind.map(|(kind, _)| *kind))
}

/// A consumer in AMQP 0-9-1 must get the properties in one frame.
#[inline]
fn convert(sections: &Sections<'_>, stamp: Stamp<'_>, limits: &Limits) -> Result<Message, Fault> {
    let max = limits.frame_size - HEADER_OVERHEAD;
    let fits = |message: &Message| message.parts().properties.len() <= max;
    let given = sections.annotations.bytes.len() + sections.application.bytes.len();
    let message = (given <= max).then(|| sections.to_message(stamp));
    let message = message.filter(|message| fits(message) || fits(&message.shown()));
    message.ok_or_else(|| Fault::new(TOO_LARGE, format!("properties may take {max} bytes at most")))
}
