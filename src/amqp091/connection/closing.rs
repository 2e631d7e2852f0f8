//! The ways in which a connection ends.

use std::time::Duration;

use amq_protocol::protocol::connection;

use super::{Amqp091, State};
use crate::amqp091::frame::MethodId;
use crate::amqp091::method;
use crate::base::{ChannelId, Refusal, Time};
use crate::front::{Connection, Context};

/// How long a client gets to answer a close, or to close its socket.
const CLOSE_TIME: Duration = Duration::from_secs(3);
const SHUTDOWN_TIME: Duration = Duration::from_secs(1);

impl Amqp091 {
    /// The client has asked to.
    pub(super) fn close(&mut self, cx: &mut Context) {
        let from = self.peer.channel_zero();
        let answers = self.release(Some(from), self.is_stopping, cx);
        let answers = answers + self.peer.acked_on.sync(from, &mut cx.post);
        (self.state, self.expires) = (State::Releasing(answers + 1), Time::NEVER);
        self.count_down(cx);
    }

    pub(super) fn close_for_shutdown(&mut self, cx: &mut Context) {
        if self.peer.profile.pipe.is_some() {
            self.is_stopping = true;
            return;
        }
        match self.state {
            State::Greeting => self.vanish(cx),
            State::Handshake(_) | State::Judged { .. } | State::Open => {
                self.fail(&Refusal::Shutdown, (0, 0), cx)
            }
            _ => {}
        }
        self.expires = self.expires.min(cx.now + SHUTDOWN_TIME);
    }

    pub(super) fn fail(
        &mut self,
        refusal: &Refusal,
        (class_id, method_id): MethodId,
        cx: &mut Context,
    ) {
        let (_, reply_code, reply_text) = method::reply(refusal);
        let stopping = *refusal == Refusal::Shutdown;
        if !stopping {
            tracing::warn!(peer = %self.peer.profile.ends.peer, reason = ?reply_text.as_str(), "closing a connection");
        }
        self.release(None, stopping, cx);
        if matches!(refusal, Refusal::LoginRefused(_)) && !self.peer.client.hears_refused_login {
            return self.enter(State::Draining { hang_up: true }, cx);
        }
        let close = connection::Close { reply_code, reply_text, class_id, method_id };
        self.peer.output.method(0, connection::AMQPMethod::Close(close));
        self.enter(State::Closing, cx);
    }

    /// Gives up all that the connection holds, and returns how many answers `from` will get.
    pub(super) fn release(
        &mut self,
        from: Option<ChannelId>,
        stopping: bool,
        cx: &mut Context,
    ) -> usize {
        // Consumers go first, so that nothing is requeued to a channel that is about to close.
        let channels = self.channels.values_mut();
        let mut answers = channels.map(|channel| channel.cancel_all(from, stopping, cx)).sum();
        cx.counts.channels.closed += self.channels.len() as u64;
        self.channels.drain(..).for_each(|(_, mut channel)| channel.requeue_all(cx));
        answers += self.peer.leave(from, &mut cx.post);
        self.heartbeat.due = Time::NEVER;
        cx.counts.connections.closed += u64::from(self.seats.take().is_some());
        answers
    }

    pub(super) fn count_down(&mut self, cx: &mut Context) {
        match self.state {
            State::Releasing(1) => self.say_goodbye(cx),
            State::Releasing(answers) => self.state = State::Releasing(answers - 1),
            _ => {}
        }
    }

    /// The client closes the socket: some take it for an error if the broker is first.
    pub(super) fn say_goodbye(&mut self, cx: &mut Context) {
        self.peer.output.method(0, connection::AMQPMethod::CloseOk(connection::CloseOk {}));
        self.enter(State::Draining { hang_up: false }, cx);
    }

    pub(super) fn enter(&mut self, state: State, cx: &Context) {
        (self.state, self.expires) = (state, self.expires.min(cx.now + CLOSE_TIME));
    }
}
