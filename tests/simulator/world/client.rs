//! What all clients share: the handshake, the pauses between actions, and the ways to leave.

use std::fmt;
use std::time::Duration;

use amq_protocol::protocol::{AMQPClass, channel, connection};
use leveret::base::Time;

use super::pipe::{Pipe, SharedPipe};
use super::wire::{Heard, Wire};
use crate::dice::Dice;
use crate::model::Model;

/// What the world itself tells a scenario's model.
pub trait Witness {
    /// The broker begins to close channels, and their clients may not hear of it for a while.
    fn stop(&mut self);
    fn is_stopping(&self) -> bool;
    fn may_send_away(&self) -> bool {
        self.is_stopping()
    }
    fn set_time(&mut self, _now: Time) {}
}

/// What a client does on its channel. It tells the model all that it says and hears.
pub trait Role<M = Model>: fmt::Debug {
    fn act(&mut self, cx: &mut Cx<M>) -> Next;
    fn hear(&mut self, heard: Heard, cx: &mut Cx<M>);
    /// The client has gone, with or without a `close-ok`.
    fn end(&mut self, _is_clean: bool, _model: &mut M) {}
}

pub struct Cx<'a, M = Model> {
    pub wire: &'a mut Wire,
    pub model: &'a mut M,
    pub dice: &'a mut Dice,
}

pub enum Next {
    /// Act again after this long.
    Pause(Duration),
    /// Act again once the broker has said something.
    Wait,
    Close,
    Vanish,
}

pub struct Client<M = Model> {
    role: Box<dyn Role<M>>,
    state: State,
    wire: Wire,
    pipe: SharedPipe,
    dice: Dice,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Pausing(Time),
    Waiting,
    Closing,
    Gone,
}

impl<M: Witness> Client<M> {
    pub fn new(role: impl Role<M> + 'static, pipe: Pipe, starts: Time, mut dice: Dice) -> Self {
        let wire = Wire::open(dice.pick(&[4 << 10, 128 << 10]));
        let pipe = SharedPipe::new(pipe.into());
        Self { role: Box::new(role), state: State::Pausing(starts), wire, pipe, dice }
    }

    pub(super) fn pipe(&self) -> SharedPipe {
        self.pipe.clone()
    }

    pub(super) fn is_gone(&self) -> bool {
        matches!(self.state, State::Gone)
    }

    pub(super) fn due(&mut self, now: Time) -> Time {
        let mut pipe = self.pipe.borrow_mut();
        pipe.schedule(now, &mut self.dice);
        if let State::Pausing(until) = self.state { pipe.due.min(until) } else { pipe.due }
    }

    pub(super) fn run(&mut self, now: Time, model: &mut M) {
        if self.pipe.borrow().due <= now {
            return self.pipe.borrow_mut().carry(&mut self.dice);
        } else if model.is_stopping() {
            self.state = State::Waiting;
            return;
        }
        match self.role.act(&mut Cx { wire: &mut self.wire, model, dice: &mut self.dice }) {
            Next::Pause(span) => self.state = State::Pausing(now + span),
            Next::Wait => self.state = State::Waiting,
            Next::Close => self.close(),
            Next::Vanish => self.leave(false, model),
        }
        self.pipe.borrow_mut().send(&self.wire.outgoing);
        self.wire.outgoing.clear();
    }

    pub(super) fn listen(&mut self, now: Time, model: &mut M) {
        self.pipe.borrow_mut().receive(&mut self.wire.incoming);
        while !self.is_gone()
            && let Some(heard) = self.wire.hear()
        {
            self.hear(heard, model);
            if self.state == State::Waiting {
                self.state = State::Pausing(now);
            }
        }
        if !self.is_gone() && self.pipe.borrow().closed_by_broker {
            // The broker waits only so long for a slow reader to take its last words.
            let is_expected = self.state == State::Closing || model.may_send_away();
            assert!(is_expected, "the broker hung up on {self:?}");
            self.leave(false, model);
        }
    }

    fn hear(&mut self, heard: Heard, model: &mut M) {
        use {channel::AMQPMethod as Channel, connection::AMQPMethod as Connection};
        match heard {
            Heard::Method(
                AMQPClass::Connection(Connection::CloseOk(_))
                | AMQPClass::Channel(Channel::CloseOk(_)),
            ) => self.leave(true, model),
            Heard::Method(AMQPClass::Connection(Connection::Close(close))) => {
                assert!(model.may_send_away(), "{self:?} was sent away: {close:?}");
                self.leave(false, model);
            }
            Heard::Method(AMQPClass::Connection(_) | AMQPClass::Channel(Channel::OpenOk(_))) => {}
            _ => {
                let is_refusal =
                    matches!(heard, Heard::Method(AMQPClass::Channel(Channel::Close(_))));
                let mut cx = Cx { wire: &mut self.wire, model, dice: &mut self.dice };
                self.role.hear(heard, &mut cx);
                if is_refusal {
                    self.leave(false, model);
                }
            }
        }
    }

    /// A channel's `close-ok` promises as much as a connection's.
    fn close(&mut self) {
        self.state = State::Closing;
        self.wire.send(match self.dice.one_in(2) {
            true => AMQPClass::Channel(channel::AMQPMethod::Close(Default::default())),
            false => AMQPClass::Connection(connection::AMQPMethod::Close(Default::default())),
        });
    }

    fn leave(&mut self, is_clean: bool, model: &mut M) {
        self.state = State::Gone;
        self.pipe.borrow_mut().hang_up();
        self.role.end(is_clean, model);
    }
}

impl<M> fmt::Debug for Client<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {:?}", self.state, self.role)
    }
}
