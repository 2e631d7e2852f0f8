//! The ways in which a connection ends.

use std::time::Duration;

use fe2o3_amqp_types::definitions::Error;
use fe2o3_amqp_types::performatives::Close;

use super::{Amqp10, State};
use crate::amqp10::fault::Fault;
use crate::amqp10::session::Parting;
use crate::base::{ChannelId, Refusal, Time};
use crate::front::Context;

/// How long a client gets to close its socket.
const CLOSE_TIME: Duration = Duration::from_secs(3);
const SHUTDOWN_TIME: Duration = Duration::from_secs(1);

impl Amqp10 {
    /// The client has asked to.
    pub(super) fn close(&mut self, cx: &mut Context) {
        let from = self.remote.peer.channel_zero();
        let answers = self.release(Some(from), Parting::Orderly, cx);
        let answers = answers + self.remote.peer.acked_on.sync(from, &mut cx.post);
        self.state = State::Releasing(answers + 1);
        self.count_down(cx);
    }

    pub(super) fn count_down(&mut self, cx: &mut Context) {
        match self.state {
            State::Releasing(1) => {
                self.frames().control(&Close { error: None });
                self.drain(false, cx);
            }
            State::Releasing(answers) => self.state = State::Releasing(answers - 1),
            _ => {}
        }
    }

    pub(super) fn close_for_shutdown(&mut self, cx: &mut Context) {
        if !matches!(self.state, State::Releasing(_) | State::Draining { .. } | State::Gone) {
            self.close_with(Fault::from(Refusal::Shutdown).error(), Parting::Stopping, cx);
        }
        self.expires = self.expires.min(cx.now + SHUTDOWN_TIME);
    }

    pub(super) fn fail(&mut self, fault: &Fault, cx: &mut Context) {
        let peer = self.remote.peer.profile.ends.peer;
        tracing::warn!(%peer, reason = ?fault.text, "closing a connection");
        self.close_with(fault.error(), Parting::Lost, cx);
    }

    pub(super) fn close_with(&mut self, error: Error, parting: Parting, cx: &mut Context) {
        if matches!(self.state, State::Opening | State::Claiming) {
            self.say_open(false, cx);
        }
        if matches!(self.state, State::Opening | State::Claiming | State::Open) {
            self.frames().control(&Close { error: Some(error) });
        }
        self.release(None, parting, cx);
        self.drain(true, cx);
    }

    /// Gives up all that the connection holds, and returns how many answers `from` will get.
    pub(super) fn release(
        &mut self,
        from: Option<ChannelId>,
        parting: Parting,
        cx: &mut Context,
    ) -> usize {
        // Consumers go first, so that nothing is requeued to a session that is about to end.
        let (remote, sessions) = (&mut self.remote, &mut self.sessions);
        let answers: usize = sessions.values_mut().map(|it| it.cancel_all(from, parting, cx)).sum();
        cx.counts.channels.closed += sessions.len() as u64;
        let left = sessions.drain(..).map(|(_, mut it)| it.drop_links(from, parting, remote, cx));
        let answers = answers + left.sum::<usize>() + remote.peer.leave(from, &mut cx.post);
        [self.listening.due, self.speaking.due, remote.browse_due] = [Time::NEVER; 3];
        cx.counts.connections.closed += u64::from(self.seats.take().is_some());
        answers
    }

    pub(super) fn drain(&mut self, hang_up: bool, cx: &Context) {
        self.state = State::Draining { hang_up };
        self.expires = self.expires.min(cx.now + CLOSE_TIME);
    }
}
