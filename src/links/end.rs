//! One end of a link: a client that is dialled, and dialled again when it fails.

use std::time::Duration;

use super::client::{Client, Event, Failure};
use super::{Dial, Site, Ticket, Uri, Wire};
use crate::base::{ConnectionId, Name, Time};

#[derive(Debug)]
pub struct End {
    ticket: Ticket,
    uris: Vec<Uri>,
    /// Which of them is in use, or is next.
    turn: usize,
    state: State,
    /// Since it last stayed up for as long as the longest wait.
    failures: u32,
    /// Why it failed, until the link works again.
    pub error: Option<String>,
}

#[derive(Debug)]
enum State {
    Resting { until: Time },
    Dialling,
    Connected { wire: ConnectionId, client: Box<Client>, since: Time },
}

/// The wait after a failure doubles this many times.
const DOUBLINGS: u32 = 4;

impl End {
    pub fn new(ticket: Ticket, uris: Vec<Uri>, random: &mut fastrand::Rng) -> Self {
        let (turn, state) = (random.usize(..uris.len()), State::Resting { until: Time(0) });
        Self { ticket, uris, turn, state, failures: 0, error: None }
    }

    pub fn uri(&self) -> &Uri {
        &self.uris[self.turn]
    }

    pub fn awaits(&self, ticket: Ticket) -> bool {
        self.ticket == ticket && matches!(self.state, State::Dialling)
    }

    pub fn connect(
        &mut self,
        id: ConnectionId,
        wire: &mut Wire,
        title: Name,
        now: Time,
    ) -> &mut Client {
        let client = Box::new(Client::new(self.uri().clone(), title, wire, now));
        self.state = State::Connected { wire: id, client, since: now };
        self.client().expect("it has just connected")
    }

    pub fn client(&mut self) -> Option<&mut Client> {
        if let State::Connected { client, .. } = &mut self.state { Some(client) } else { None }
    }

    pub fn wire<'a>(&self, site: &'a mut Site<'_>) -> Option<&'a mut Wire> {
        if let State::Connected { wire, .. } = self.state { site.wires.wire(wire) } else { None }
    }

    /// Events that came before a failure still count.
    pub fn listen(&mut self, site: &mut Site<'_>, events: &mut Vec<Event>) -> Result<(), Failure> {
        let State::Connected { wire, client, .. } = &mut self.state else { return Ok(()) };
        client.listen(site.wires.wire(*wire).ok_or(LOST)?, site.cx, events)
    }

    /// Sends or dials whatever is due, and returns when to be called again.
    pub fn speak(&mut self, site: &mut Site<'_>) -> Result<Time, Failure> {
        match &mut self.state {
            State::Resting { until } if *until > site.cx.now => return Ok(*until),
            State::Resting { .. } => {
                site.dials.push(Dial { ticket: self.ticket, server: self.uri().server.clone() });
                self.state = State::Dialling;
            }
            State::Dialling => {}
            State::Connected { client, .. } if client.is_closed() => self.hang_up(site),
            State::Connected { wire, client, .. } => {
                return client.speak(site.wires.wire(*wire).ok_or(LOST)?, site.cx.now);
            }
        }
        Ok(Time::NEVER)
    }

    /// Rests for up to `longest`, and then tries the next URI.
    pub fn back_off(&mut self, longest: Duration, site: &mut Site<'_>) {
        let now = site.cx.now;
        if matches!(self.state, State::Connected { since, .. } if now.since(since) >= longest) {
            self.failures = 0;
        }
        self.hang_up(site);
        let wait = longest / (1 << DOUBLINGS.saturating_sub(self.failures));
        // Links that lost a server together should not all come back together.
        let until = now + wait.mul_f64(1.0 - site.cx.random.f64() / 4.0);
        (self.state, self.failures) = (State::Resting { until }, self.failures.saturating_add(1));
        self.turn = (self.turn + 1) % self.uris.len();
    }

    /// Closes politely, and for good.
    pub fn leave(&mut self, site: &mut Site<'_>) {
        match self.client() {
            Some(client) => client.leave(),
            None => self.hang_up(site),
        }
    }

    /// Closes at once, and for good.
    pub fn hang_up(&mut self, site: &mut Site<'_>) {
        let state = std::mem::replace(&mut self.state, State::Resting { until: Time::NEVER });
        if let State::Connected { wire, client, .. } = state
            && let Some(wire) = site.wires.wire(wire)
        {
            client.abandon(wire);
        }
    }
}

const LOST: &str = "the connection was lost";
