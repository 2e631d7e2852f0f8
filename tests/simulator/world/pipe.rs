//! A TCP connection, which splits bytes anywhere and takes only so many from the broker.
//!
//! A client hears what the broker writes at once. That is the earliest that a real one could, so
//! whatever the broker has said is held against it.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::Read;
use std::rc::Rc;
use std::time::Duration;

use leveret::base::Time;
use leveret::front::Output;

use crate::dice::Dice;

pub type SharedPipe = Rc<RefCell<Pipe>>;

pub struct Pipe {
    /// When `carry` is next due.
    pub due: Time,
    pub closed_by_broker: bool,
    closed_by_client: bool,
    /// What the client has sent and the broker has not read. The first `arrived` bytes are there.
    sent: VecDeque<u8>,
    arrived: usize,
    written: Vec<u8>,
    /// What the broker may write before it must wait.
    room: usize,
    piece_max: usize,
    latency_max: Duration,
}

impl Pipe {
    pub fn fast() -> Self {
        Self::new(1 << 30, Duration::from_micros(1))
    }

    pub fn any(dice: &mut Dice) -> Self {
        let piece_max = dice.pick(&[8 << 10, 128 << 10, 8 << 20]);
        Self::new(piece_max, Duration::from_micros(dice.pick(&[50, 1000, 50_000])))
    }

    fn new(piece_max: usize, latency_max: Duration) -> Self {
        Self {
            due: Time::NEVER,
            closed_by_broker: false,
            closed_by_client: false,
            sent: VecDeque::new(),
            arrived: 0,
            written: Vec::new(),
            room: 0,
            piece_max,
            latency_max,
        }
    }

    /// Moves some bytes each way.
    pub fn carry(&mut self, dice: &mut Dice) {
        self.arrived = self.sent.len().min(self.arrived + dice.scale(self.piece_max));
        self.room = self.room.max(dice.scale(self.piece_max));
        self.due = Time::NEVER;
    }

    pub fn schedule(&mut self, now: Time, dice: &mut Dice) {
        if self.due == Time::NEVER && (self.arrived < self.sent.len() || self.room == 0) {
            self.due = now + dice.pause(self.latency_max);
        }
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.sent.extend(bytes);
    }

    pub fn receive(&mut self, into: &mut Vec<u8>) {
        into.append(&mut self.written);
    }

    /// What has not arrived by now never will.
    pub fn hang_up(&mut self) {
        self.closed_by_client = true;
    }

    pub fn is_readable(&self) -> bool {
        self.arrived > 0 || self.closed_by_client
    }

    pub fn is_writable(&self) -> bool {
        self.room > 0 || self.closed_by_client
    }

    /// For a pipe that is readable. 0 means that the connection is over.
    pub fn read(&mut self, buffer: &mut [u8]) -> usize {
        let len = self.arrived.min(buffer.len());
        self.sent.read_exact(&mut buffer[..len]).expect("what has arrived was sent");
        self.arrived -= len;
        len
    }

    /// `None` if the connection is over.
    pub fn write(&mut self, output: &Output) -> Option<usize> {
        let before = self.room;
        for slice in output.slices() {
            let taken = &slice[..slice.len().min(self.room)];
            self.written.extend_from_slice(taken);
            self.room -= taken.len();
        }
        (!self.closed_by_client).then_some(before - self.room)
    }
}
