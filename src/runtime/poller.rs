//! Where a shard waits for its sockets, its mailbox and its next deadline.
//!
//! glommio's own wait sets and cancels several timers each time, which at low rates would be half
//! of the broker's work.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;

use super::mailbox::Mailbox;

pub struct Poller {
    epoll: OwnedFd,
    events: Vec<Event>,
    mailbox: Arc<Mailbox>,
    busy_poll: Duration,
}

/// What has become true of a socket. It is said once, until a read or a write has come up short.
#[derive(Clone, Copy)]
pub struct Readiness {
    pub slot: usize,
    pub is_readable: bool,
    pub is_writable: bool,
    /// The input ends, or fails, after what has come.
    pub is_ending: bool,
}

const EVENTS_MAX: usize = 1024;
const BELL: u64 = u64::MAX;
const WAIT_MAX: Duration = Duration::from_hours(1);

impl Poller {
    pub fn new(mailbox: Arc<Mailbox>, busy_poll: Duration) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        let edges = EventFlags::IN | EventFlags::ET;
        epoll::add(&epoll, mailbox.bell(), EventData::new_u64(BELL), edges)?;
        Ok(Self { epoll, events: Vec::with_capacity(EVENTS_MAX), mailbox, busy_poll })
    }

    /// Watches a socket until it is closed.
    pub fn watch(&self, socket: impl AsFd, slot: usize) -> io::Result<()> {
        let edges = EventFlags::IN | EventFlags::OUT | EventFlags::RDHUP | EventFlags::ET;
        Ok(epoll::add(&self.epoll, socket, EventData::new_u64(slot as u64), edges)?)
    }

    /// Returns when a socket is ready or there is mail, and at the latest within a millisecond of
    /// `patience`. A signal or a completion in io_uring may end it early.
    pub fn wait(&mut self, patience: Duration) -> impl Iterator<Item = Readiness> {
        self.events.clear();
        let left = self.spin(patience);
        if self.events.is_empty() {
            let may_sleep = !left.is_zero() && self.mailbox.fall_asleep();
            self.poll(if may_sleep { left } else { Duration::ZERO });
            self.mailbox.wake_up();
        }
        self.events.iter().filter(|event| event.data.u64() != BELL).map(Readiness::from)
    }

    /// Returns the patience that is left.
    fn spin(&mut self, patience: Duration) -> Duration {
        let limit = self.busy_poll.min(patience);
        if limit.is_zero() {
            return patience;
        }
        let started = Instant::now();
        while self.events.is_empty() && self.mailbox.is_empty() && started.elapsed() < limit {
            self.poll(Duration::ZERO);
        }
        patience.saturating_sub(started.elapsed())
    }

    fn poll(&mut self, timeout: Duration) {
        let timeout = timeout.min(WAIT_MAX).try_into().expect("an hour fits");
        match epoll::wait(&self.epoll, spare_capacity(&mut self.events), Some(&timeout)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => panic!("cannot wait for sockets: {error}"),
        }
    }
}

impl From<&Event> for Readiness {
    fn from(&Event { flags, data, .. }: &Event) -> Self {
        let is_broken = flags.intersects(EventFlags::ERR | EventFlags::HUP);
        let is_ending = is_broken || flags.contains(EventFlags::RDHUP);
        Self {
            slot: data.u64() as usize,
            is_readable: is_ending || flags.contains(EventFlags::IN),
            is_writable: is_broken || flags.contains(EventFlags::OUT),
            is_ending,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::mailbox::Envelope;

    /// A lost wake-up would leave this asleep for an hour.
    #[test]
    fn mail_ends_a_wait_whenever_it_comes() {
        let mailbox = Arc::new(Mailbox::new().unwrap());
        let mut poller = Poller::new(mailbox.clone(), Duration::ZERO).unwrap();
        let (ask, asked) = std::sync::mpsc::channel();
        let sender = mailbox.clone();
        std::thread::spawn(move || {
            asked.iter().for_each(|()| sender.send(Envelope::Shortage(None)));
        });
        for _ in 0..2000 {
            ask.send(()).unwrap();
            while mailbox.take().count() == 0 {
                assert_eq!(poller.wait(WAIT_MAX).count(), 0);
            }
        }
    }
}
