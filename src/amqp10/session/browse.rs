//! Queue browsers: links that get copies of a queue's ready messages, a page at a time.

use std::sync::Arc;
use std::time::Duration;

use super::detach::deleted;
use super::sender::{Feed, Outgoing};
use super::{Session, Then};
use crate::amqp10::Remote;
use crate::base::{Name, Refusal, Time};
use crate::front::Context;
use crate::mail::{Answer, Ask, Browse, Delivery, MessageId, Page, Sighting};
use crate::queue::DELIVERY_WINDOW;
use crate::topology::QueueSpec;

#[derive(Debug)]
pub struct Browser {
    pub queue: Arc<QueueSpec>,
    selector: Option<Name>,
    from: MessageId,
    /// How many the page that is under way was to have.
    asked: u64,
    not_before: Time,
}

/// For a queue that is reading its disk.
const DISK_PAUSE: Duration = Duration::from_millis(1);
/// For a client that is not reading its socket.
const SOCKET_PAUSE: Duration = Duration::from_millis(10);

impl Browser {
    pub fn new(queue: Arc<QueueSpec>, selector: Option<Name>) -> Self {
        Self { queue, selector, from: MessageId(0), asked: 0, not_before: Time(0) }
    }
}

impl Session {
    /// Asks for a page for the first browser that can use one. One at the end waits for a flow.
    pub fn browse(&mut self, remote: &mut Remote, cx: &mut Context) {
        if !self.has_browsers || self.is_waiting() {
            return;
        }
        for (handle, sender) in &mut self.senders {
            let wants_more = sender.credit > 0 && !sender.is_dry && sender.waiting.is_empty();
            let (Feed::Browser(browser), true) = (&mut sender.feed, wants_more) else { continue };
            if remote.peer.output.len() > DELIVERY_WINDOW {
                browser.not_before = cx.now + SOCKET_PAUSE;
            }
            if browser.not_before > cx.now {
                remote.browse_due = remote.browse_due.min(browser.not_before);
                continue;
            }
            browser.asked = sender.credit.into();
            let look = Box::new(Browse { from: browser.from, skip: 0, count: browser.asked });
            let ask = Ask::Browse(look, browser.selector.clone());
            cx.post.ask(Some(self.id), browser.queue.reference(), ask);
            let then = Then::Page(*handle);
            return self.wait(1, then);
        }
    }

    pub(super) fn browsed(
        &mut self,
        handle: u32,
        answer: Result<Answer, Refusal>,
        remote: &mut Remote,
        cx: &mut Context,
    ) {
        let Some(sender) = self.senders.get_mut(&handle) else { return };
        let (Feed::Browser(browser), Ok(Answer::Page(Page { found, rest, .. }))) =
            (&mut sender.feed, answer)
        else {
            return self.fail_link(handle, &deleted(), remote, cx);
        };
        if rest.from == browser.from && rest.count > 0 {
            browser.not_before = cx.now + DISK_PAUSE;
        }
        let is_at_the_end = rest.count == 0 && (found.len() as u64) < browser.asked;
        let queue = browser.queue.reference();
        browser.from = rest.from;
        for Sighting { id, redelivered, message, .. } in found {
            let copy = Delivery { redelivered, ..Delivery::new(queue, id, message) };
            self.offer(handle, Outgoing::Delivery(copy), remote, cx);
        }
        self.senders.get_mut(&handle).into_iter().for_each(|sender| sender.is_dry = is_at_the_end);
        self.send_waiting(handle, remote, cx);
    }
}
