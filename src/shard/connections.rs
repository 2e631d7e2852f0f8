//! A shard's connections, and which of them need attention.

use std::collections::VecDeque;
use std::io::Write;

use slab::Slab;

use crate::amqp10::Amqp10;
use crate::amqp091::Amqp091;
use crate::base::{ChannelId, ConnectionId, Refusal, Time, Timers};
use crate::front::{Connection, Context, Ends, Run, Socket};
use crate::mail::{Answer, Notice};

#[derive(Debug, Default)]
pub struct Connections {
    slots: Slab<Entry>,
    accepted: u32,
    timers: Timers<usize>,
    /// These may be able to act on their input.
    runnable: VecDeque<usize>,
    /// Something has happened to these in this turn.
    touched: Vec<usize>,
    /// Answers to operators, by ticket.
    pub answers: Vec<(u32, Result<Answer, Refusal>)>,
}

#[derive(Debug)]
struct Entry {
    id: ConnectionId,
    connection: Box<dyn Connection>,
    armed: Time,
    is_runnable: bool,
    is_touched: bool,
}

impl Connections {
    /// Returns the slot of a client that has just connected.
    pub fn accept(&mut self, ends: Ends, cx: &mut Context) -> usize {
        self.add(cx, |id, cx| Box::new(Amqp091::new(id, ends, cx)))
    }

    /// Gives a slot to a connection of any kind.
    pub fn add(
        &mut self,
        cx: &mut Context,
        make: impl FnOnce(ConnectionId, &mut Context) -> Box<dyn Connection>,
    ) -> usize {
        self.accepted = self.accepted.wrapping_add(1);
        let slot = self.slots.vacant_key();
        let id = ConnectionId {
            node: cx.post.node,
            shard: cx.post.home,
            slot: slot as u32,
            serial: self.accepted,
        };
        self.slots.insert(Entry {
            id,
            connection: make(id, cx),
            armed: Time::NEVER,
            is_runnable: false,
            is_touched: false,
        });
        self.update(slot, |_| {});
        slot
    }

    pub fn remove(&mut self, slot: usize, cx: &mut Context) {
        let mut entry = self.slots.remove(slot);
        entry.connection.vanish(cx);
        self.timers.set(slot, &mut entry.armed, Time::NEVER);
    }

    pub fn get(&self, slot: usize) -> &dyn Connection {
        &*self.slots[slot].connection
    }

    /// Each slot from this one on, whether or not it is in use.
    pub fn slots(&self, from: usize) -> impl Iterator<Item = Option<&dyn Connection>> {
        (from..self.slots.capacity()).map(|slot| Some(&*self.slots.get(slot)?.connection))
    }

    pub fn ids(&self, is_chosen: impl Fn(&dyn Connection) -> bool) -> Vec<ConnectionId> {
        let entries = self.slots.iter().map(|(_, entry)| entry);
        entries.filter(|entry| is_chosen(&*entry.connection)).map(|entry| entry.id).collect()
    }

    pub fn has(&self, id: ConnectionId) -> bool {
        self.slots.get(id.slot as usize).is_some_and(|entry| entry.id == id)
    }

    pub fn id(&self, slot: usize) -> ConnectionId {
        self.slots[slot].id
    }

    /// As `update`, for one that may have gone.
    pub fn touch(&mut self, id: ConnectionId) -> Option<&mut dyn Connection> {
        self.has(id).then(|| {
            self.update(id.slot as usize, |_| {});
            &mut *self.slots[id.slot as usize].connection
        })
    }

    /// Has one slot read the output of another, if it wants input.
    pub fn pipe(&mut self, from: usize, to: usize, cx: &mut Context) {
        let (writer, reader) = self.slots.get2_mut(from, to).expect("a pipe has two ends");
        let (output, mut len) = (writer.connection.output(), 0);
        if output.is_empty() || reader.connection.socket() != Socket::Read {
            return;
        }
        reader.connection.read(cx, &mut |mut buffer| {
            len = output.slices().map(|slice| buffer.write(slice).unwrap_or(0)).sum();
            len
        });
        self.update(to, |_| {});
        self.wrote(from, len, cx);
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    #[inline]
    pub fn update(&mut self, slot: usize, act: impl FnOnce(&mut dyn Connection)) {
        let entry = &mut self.slots[slot];
        act(&mut *entry.connection);
        if !std::mem::replace(&mut entry.is_touched, true) {
            self.touched.push(slot);
        }
        if entry.connection.is_stalled() && !std::mem::replace(&mut entry.is_runnable, true) {
            self.runnable.push_back(slot);
        }
    }

    /// A write leaves nothing more to do, unless the connection was waiting for it.
    pub fn wrote(&mut self, slot: usize, len: usize, cx: &mut Context) {
        let connection = &mut self.slots[slot].connection;
        connection.wrote(len, cx);
        if connection.is_stalled() {
            self.update(slot, |_| {});
        }
    }

    pub fn update_all(&mut self, mut act: impl FnMut(&mut dyn Connection)) {
        let slots: Vec<_> = self.slots.iter().map(|(slot, _)| slot).collect();
        slots.into_iter().for_each(|slot| self.update(slot, |it| act(it)));
    }

    /// Hands over the deliveries at the front, a run to each channel, and returns how many they are.
    #[inline]
    pub fn deliver(&mut self, notices: &[Notice], cx: &mut Context) -> usize {
        let mut rest = notices;
        while let Some(&Notice::Deliver(to, _)) = rest.first() {
            let mut run = Run { to, rest };
            match self.has(to.connection) {
                true => self.update(to.connection.slot as usize, |it| it.deliver(&mut run, cx)),
                false => run.by_ref().for_each(|delivery| delivery.bounce(&mut cx.post)),
            }
            rest = run.rest;
        }
        notices.len() - rest.len()
    }

    #[inline]
    pub fn notify(&mut self, to: ChannelId, notice: Notice, cx: &mut Context) {
        if self.has(to.connection) {
            return self.update(to.connection.slot as usize, |it| it.notice(to, notice, cx));
        }
        match (to.ticket(), notice) {
            (Some(ticket), Notice::Answer(_, answer)) => self.answers.push((ticket, *answer)),
            (_, notice) => notice.bounce(&mut cx.post),
        }
    }

    pub fn tick(&mut self, cx: &mut Context) {
        while let Some(slot) = self.timers.due(cx.now) {
            self.timers.set(slot, &mut self.slots[slot].armed, Time::NEVER);
            self.update(slot, |connection| connection.tick(cx));
        }
    }

    pub fn has_runnable(&self) -> bool {
        !self.runnable.is_empty()
    }

    /// Lets the connection whose turn it is act on some of its input.
    pub fn resume_next(&mut self, cx: &mut Context) {
        let Some(slot) = self.runnable.pop_front() else { return };
        let Some(entry) = self.slots.get_mut(slot).filter(|entry| entry.is_runnable) else {
            return;
        };
        entry.is_runnable = entry.connection.resume(cx);
        if let Some(handover) = entry.connection.hand_over() {
            entry.connection = Box::new(Amqp10::new(entry.id, handover, cx));
            entry.is_runnable = true;
        }
        if entry.is_runnable {
            self.runnable.push_back(slot);
        }
        if !std::mem::replace(&mut entry.is_touched, true) {
            self.touched.push(slot);
        }
    }

    /// Lists the connections whose sockets need a look.
    pub fn end_turn(&mut self, cx: &mut Context, sockets: &mut Vec<usize>) {
        for slot in self.touched.drain(..) {
            let Some(entry) = self.slots.get_mut(slot).filter(|entry| entry.is_touched) else {
                continue;
            };
            entry.is_touched = false;
            self.timers.set(slot, &mut entry.armed, entry.connection.end_turn(cx));
            sockets.push(slot);
        }
    }

    pub fn deadline(&self) -> Time {
        if self.runnable.is_empty() && self.touched.is_empty() {
            self.timers.next()
        } else {
            Time(0)
        }
    }
}
