//! Sending. A delivery needs its link's credit and its session's window, and one that a queue sent
//! before it heard that either was gone waits in its link.

use bytes::Bytes;

use super::sender::{Feed, Outgoing, Sender};
use super::{Session, frames};
use crate::amqp10::Remote;
use crate::amqp10::fault::{Fault, NOT_IMPLEMENTED};
use crate::amqp10::frame::Flow;
use crate::amqp10::output::{TRANSFER_SIZE, TransferHead};
use crate::base::Refusal;
use crate::front::{Context, Output};
use crate::mail::{ConsumerId, Delivery, LinkCredit, Verdict};
use crate::message::amqp10::History;

/// A message that the session's window has cut short.
#[derive(Debug)]
pub struct Unfinished {
    head: TransferHead,
    rest: [Bytes; 2],
}

impl Session {
    #[inline]
    pub fn deliver(&mut self, delivery: &Delivery, remote: &mut Remote, cx: &mut Context) {
        let handle = delivery.consumer.and_then(|consumer| self.handles.get(&consumer));
        let Some(&handle) = handle else { return delivery.bounce(&mut cx.post) };
        let sender = &self.senders[&handle];
        if sender.waiting.is_empty() && sender.credit > 0 && self.has_room() {
            self.send_delivery(handle, delivery, remote, cx);
        } else {
            self.offer(handle, Outgoing::Delivery(delivery.clone()), remote, cx);
        }
    }

    /// Sends this behind whatever waits in the link.
    pub(super) fn offer(
        &mut self,
        handle: u32,
        outgoing: Outgoing,
        remote: &mut Remote,
        cx: &mut Context,
    ) {
        if let Some(sender) = self.senders.get_mut(&handle) {
            remote.held_back += outgoing.weight();
            sender.waiting.push_back(outgoing);
            self.send_waiting(handle, remote, cx);
        }
    }

    pub(super) fn grant(&mut self, handle: u32, flow: Flow, remote: &mut Remote, cx: &mut Context) {
        if flow.is_transactional {
            let fault = Fault::new(NOT_IMPLEMENTED, "transactional acquisition is not supported");
            return self.fail_link(handle, &fault, remote, cx);
        }
        let sender = &mut self.senders[&handle];
        if let Some(credit) = flow.link_credit {
            let unseen = sender.delivery_count.wrapping_sub(flow.delivery_count.unwrap_or(0));
            sender.credit = credit.saturating_sub(unseen);
        }
        sender.drains = flow.drain;
        sender.is_dry = matches!(sender.feed, Feed::Replies(_) | Feed::Dormant(_));
        self.send_waiting(handle, remote, cx);
        if let Some(sender) = self.senders.get(&handle).filter(|_| flow.echo) {
            self.say_flow(Some(sender.flow(handle)), remote);
        }
    }

    pub(super) fn drained(
        &mut self,
        consumer: ConsumerId,
        until: u64,
        remote: &mut Remote,
        cx: &mut Context,
    ) {
        let Some(&handle) = self.handles.get(&consumer) else { return };
        let sender = &mut self.senders[&handle];
        // Otherwise the client has changed its mind, and the queue has been told.
        if sender.told.0 == (LinkCredit { until, drains: true }) {
            // The queue has given up the rest, and must hear even the same credit anew.
            (sender.is_dry, sender.told.0) = (true, LinkCredit::default());
            self.send_waiting(handle, remote, cx);
        }
    }

    /// The session's window has opened.
    pub(super) fn send_all_waiting(&mut self, remote: &mut Remote, cx: &mut Context) {
        let cut_short = self.unfinished.take().map(|unfinished| {
            let handle = unfinished.head.handle;
            self.send_frames(*unfinished, remote);
            handle
        });
        let is_held = |(_, sender): &(&u32, &Sender)| !sender.waiting.is_empty() || sender.drains;
        let mut handles: Vec<_> = self.senders.iter().filter(is_held).map(|(it, _)| *it).collect();
        // Whoever is first may use all of the window.
        cx.random.shuffle(&mut handles);
        handles.into_iter().chain(cut_short).for_each(|it| self.send_waiting(it, remote, cx));
    }

    pub(super) fn send_waiting(&mut self, handle: u32, remote: &mut Remote, cx: &mut Context) {
        while self.has_room()
            && let Some(sender) = self.senders.get_mut(&handle).filter(|sender| sender.credit > 0)
            && let Some(outgoing) = sender.waiting.pop_front()
        {
            remote.held_back -= outgoing.weight();
            match outgoing {
                Outgoing::Delivery(delivery) => self.send_delivery(handle, &delivery, remote, cx),
                Outgoing::Reply(bytes) => {
                    let tag = self.unacked.skip_tag();
                    let head = self.senders[&handle].begin(handle, tag);
                    self.send_frames(
                        Unfinished { head, rest: [bytes.into(), Bytes::new()] },
                        remote,
                    );
                }
            }
        }
        let is_cut_short = self.unfinished.as_ref().is_some_and(|it| it.head.handle == handle);
        let Some(sender) = self.senders.get_mut(&handle) else { return };
        let is_spent = sender.credit == 0 || (sender.is_dry && sender.waiting.is_empty());
        if sender.drains && is_spent && !is_cut_short {
            sender.delivery_count =
                sender.delivery_count.wrapping_add(std::mem::take(&mut sender.credit));
            let flow = sender.flow(handle);
            sender.drains = false;
            self.say_flow(Some(flow), remote);
        }
        self.senders[&handle].tell_queue(cx);
    }

    /// Sends back what the link had not begun to send.
    pub(super) fn drop_sender(&mut self, handle: u32, remote: &mut Remote, cx: &mut Context) {
        self.unfinished.take_if(|unfinished| unfinished.head.handle == handle);
        for outgoing in self.senders.swap_remove(&handle).into_iter().flat_map(|it| it.waiting) {
            remote.held_back -= outgoing.weight();
            if let Outgoing::Delivery(delivery) = outgoing {
                delivery.bounce(&mut cx.post);
            }
        }
    }

    #[inline]
    fn has_room(&self) -> bool {
        self.outgoing_room > 0
    }

    #[inline]
    fn send_delivery(
        &mut self,
        handle: u32,
        delivery: &Delivery,
        remote: &mut Remote,
        cx: &mut Context,
    ) {
        let (sender, message) = (&mut self.senders[&handle], &delivery.message);
        let offset = delivery.shows_offset.then(|| delivery.id.seq());
        cx.scratch.clear();
        let body = message
            .write_amqp10(History { redelivered: delivery.redelivered, offset }, &mut cx.scratch);
        let len = cx.scratch.len() + body.len();
        if let Some(max) = sender.size_max.filter(|max| len as u64 > *max) {
            let refusal = Refusal::MessageTooLarge { size: len as u64, max: max as usize };
            self.fail_link(handle, &refusal.into(), remote, cx);
            return delivery.bounce(&mut cx.post);
        }
        let tag = if sender.presettles && delivery.needs_ack {
            cx.post.settle(delivery.settlement(Verdict::Ack));
            self.unacked.skip_tag()
        } else {
            self.unacked.issue(delivery, &mut remote.peer)
        };
        if delivery.consumer.is_some() {
            for traffic in [&mut self.traffic, &mut cx.counts.traffic] {
                traffic.count_delivery(true, delivery.needs_ack, delivery.redelivered);
            }
        }
        let head = sender.begin(handle, tag);
        if body.len() < Output::SHARED_MIN && TRANSFER_SIZE + len <= remote.peer.output.frame_max {
            self.begin_frame(head, false, len, remote);
            remote.peer.output.raw(&cx.scratch);
            remote.peer.output.raw(body);
        } else {
            let rest = [std::mem::take(&mut cx.scratch).into(), message.share(body)];
            self.send_frames(Unfinished { head, rest }, remote);
        }
    }

    fn send_frames(&mut self, Unfinished { head, mut rest }: Unfinished, remote: &mut Remote) {
        while self.has_room() {
            let left = rest[0].len() + rest[1].len();
            let mut len = left.min(remote.peer.output.frame_max - TRANSFER_SIZE);
            self.begin_frame(head, len < left, len, remote);
            for part in &mut rest {
                let piece = part.split_to(len.min(part.len()));
                len -= piece.len();
                match piece.len() < Output::SHARED_MIN {
                    true => remote.peer.output.raw(&piece),
                    false => remote.peer.output.share(piece),
                }
            }
            if rest.iter().all(Bytes::is_empty) {
                return;
            }
        }
        self.unfinished = Some(Box::new(Unfinished { head, rest }));
    }

    #[inline]
    fn begin_frame(&mut self, head: TransferHead, more: bool, len: usize, remote: &mut Remote) {
        self.outgoing_room -= 1;
        self.windows.next_outgoing_id = self.windows.next_outgoing_id.wrapping_add(1);
        frames(self.id, &mut remote.peer).transfer(head, more, len);
    }
}
