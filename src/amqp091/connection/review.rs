//! How changes to users, permissions and policies reach an open connection, and how it is seen.

use std::sync::Arc;

use super::{Connection, State};
use crate::amqp091::{ConnectionReport, Context, Profile, Security};
use crate::base::Refusal;

impl Connection {
    /// `None` unless it is open.
    pub fn profile(&self) -> Option<&Profile> {
        (self.state == State::Open).then_some(&self.link.profile)
    }

    pub fn report(&self) -> Option<ConnectionReport> {
        self.profile().map(|_| ConnectionReport {
            id: self.link.id,
            profile: self.link.profile.clone(),
            is_blocked: self.blocked,
            octets: self.octets,
            channels: self.channels.values().map(|channel| channel.report()).collect(),
        })
    }

    /// Its TLS handshake is over, and none of its input has come yet.
    pub fn secure(&mut self, security: Security) {
        Arc::make_mut(&mut self.link.profile).security = Some(Box::new(security));
    }

    pub fn force_close(&mut self, reason: &str, cx: &mut Context) {
        if self.state == State::Open {
            self.fail(&Refusal::Forced(reason.into()), (0, 0), cx);
        }
    }

    pub fn review(&mut self, cx: &mut Context) {
        if self.state == State::Open {
            self.link.review(&cx.topology);
            self.channels.values_mut().for_each(|channel| channel.review(&mut self.link, cx));
        }
    }
}
