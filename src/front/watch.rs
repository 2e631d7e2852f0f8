//! A connection's clocks. They count checks rather than time, so a broker that was itself held up
//! never blames the client.

use std::time::Duration;

use crate::base::Time;

#[derive(Debug)]
pub struct Heartbeat {
    pub due: Time,
    period: Duration,
    /// Bytes since the last check.
    pub sent: usize,
    pub received: bool,
    silent_checks: u32,
}

#[derive(Debug, PartialEq)]
pub enum Pulse {
    Fine,
    SendOne,
    PeerIsSilent,
}

/// In either protocol.
const HEARTBEAT_SIZE: usize = 8;
/// Two whole intervals, as the specification has it, at two checks an interval.
const SILENT_CHECKS_MAX: u32 = 4;
/// How many checks make up the shortest of a connection's ack timeouts.
pub const ACK_CHECKS: u32 = 16;

impl Heartbeat {
    /// An interval of zero turns heartbeats off.
    pub fn new(interval: Duration, now: Time) -> Self {
        let period = interval / 2;
        let due = if interval.is_zero() { Time::NEVER } else { now + period };
        Self { due, period, sent: 0, received: false, silent_checks: 0 }
    }

    /// Silence on a socket that is not being read proves nothing.
    pub fn check(&mut self, now: Time, is_listening: bool) -> Pulse {
        self.due = now + self.period;
        let heard = std::mem::take(&mut self.received) || !is_listening;
        self.silent_checks = if heard { 0 } else { self.silent_checks + 1 };
        match std::mem::take(&mut self.sent) {
            _ if self.silent_checks > SILENT_CHECKS_MAX => Pulse::PeerIsSilent,
            // Our own last heartbeat does not count. Some clients give up after one interval.
            ..=HEARTBEAT_SIZE => Pulse::SendOne,
            _ => Pulse::Fine,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_idle_connection_gets_two_heartbeats_an_interval() {
        let mut heartbeat = Heartbeat::new(Duration::from_secs(1), Time(0));
        for (sent, pulse) in [(100, Pulse::Fine), (0, Pulse::SendOne), (8, Pulse::SendOne)] {
            heartbeat.sent = sent;
            assert_eq!(heartbeat.check(heartbeat.due, true), pulse);
        }
    }
}
