//! A publishing connection.

use anyhow::{Result, bail};

use super::clock::{Nanos, Schedule};
use super::confirms::Confirms;
use super::link::Link;
use super::meter::Meter;
use super::options::Options;
use super::outbox::Outbox;
use crate::amqp::{Event, encode};

pub struct Producer {
    pub link: Link,
    /// Absent when publishing flat out.
    pub schedule: Option<Schedule>,
    outbox: Outbox,
    confirms: Option<Confirms>,
    sent: u64,
    quota: u64,
    /// If each frame gets a write of its own, what is left of the present one.
    frame_bytes_left: Option<usize>,
}

impl Producer {
    pub fn new(link: Link, outbox: Outbox, options: &Options) -> Self {
        Self {
            link,
            schedule: None,
            outbox,
            confirms: options.confirm.map(Confirms::new),
            sent: 0,
            quota: options.pmessages.unwrap_or(u64::MAX),
            frame_bytes_left: options.write_each_frame.then_some(0),
        }
    }

    /// When the next message should go, unless something other than time holds it back.
    pub fn next_due(&self) -> Option<Nanos> {
        (self.room() > 0).then(|| self.schedule.map_or(0, |schedule| schedule.due(self.sent)))
    }

    /// Sends one batch of at most `limit` messages that are due, and returns their count.
    pub fn publish(&mut self, now: Nanos, limit: u64) -> u64 {
        let schedule = self.schedule;
        let numbers = self.sent..self.sent + self.room().min(limit);
        let dues = numbers
            .map(|number| schedule.map_or(now, |schedule| schedule.due(number)))
            .take_while(|&due| due <= now);
        let count = match &mut self.confirms {
            Some(confirms) => self.outbox.stage(dues.inspect(|&due| confirms.expect(due))),
            None => self.outbox.stage(dues),
        };
        self.sent += count;
        self.flush();
        count
    }

    pub fn handle(&mut self, mut input: &[u8], now: Nanos, meter: &mut Meter) -> Result<()> {
        while let Some(event) = self.link.next_event(&mut input)? {
            let (Event::Confirm(confirm), Some(confirms)) = (&event, &mut self.confirms) else {
                bail!("the broker sent a producer {event:?}");
            };
            confirms.settle(*confirm, |due| {
                if confirm.accepted {
                    meter.counts.confirmed += 1;
                    meter.confirm_latency.record(now - due);
                } else {
                    meter.counts.nacked += 1;
                }
            })?;
        }
        Ok(())
    }

    pub fn flush(&mut self) {
        while self.write_some() {}
        // A heartbeat must not land in the middle of a half-written message.
        if !self.is_writing() {
            self.link.flush();
        }
    }

    pub fn is_writing(&self) -> bool {
        !self.outbox.unsent().is_empty()
    }

    pub fn has_met_quota(&self) -> bool {
        self.sent == self.quota
    }

    /// Says whether the socket may take more.
    fn write_some(&mut self) -> bool {
        let mut bytes = self.outbox.unsent();
        if let Some(left) = &mut self.frame_bytes_left {
            if *left == 0 {
                *left = encode::first_frame_bytes(bytes).unwrap_or(0);
            }
            bytes = &bytes[..*left];
        }
        let written = self.link.write(bytes);
        self.frame_bytes_left.iter_mut().for_each(|left| *left -= written);
        self.outbox.mark_sent(written);
        written > 0
    }

    fn room(&self) -> u64 {
        if self.is_writing() || !self.link.outgoing.is_empty() || self.link.blocked.is_some() {
            return 0;
        }
        self.confirms.as_ref().map_or(u64::MAX, Confirms::room).min(self.quota - self.sent)
    }
}
