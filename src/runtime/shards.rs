//! How other threads reach the shards.

use std::os::fd::AsRawFd;
use std::sync::{Arc, Mutex};

use tokio::sync::oneshot;

use super::mailbox::Envelope;
use super::monitor::Resources;
use super::{Peers, Shared};
use crate::base::{ChannelId, Refusal, ShardId, Time};
use crate::config::Config;
use crate::mail::{Answer, Post, WRITER_SHARD};
use crate::shard::Shard;
use crate::topology::{Change, Logins};

#[derive(Clone, Debug)]
pub struct Shards(pub(super) Arc<Shared>);

/// The topology's changes, for the one copy of it that is kept outside the shards. A change is
/// here before anyone is told that it has been made.
pub(super) type News = Mutex<Vec<Arc<[Change]>>>;

impl Shards {
    pub fn ids(&self) -> impl ExactSizeIterator<Item = ShardId> + use<> {
        (0..self.0.mailboxes.len() as u16).map(ShardId)
    }

    /// Runs `act` on the shard's thread, between two turns. It must be brief.
    pub async fn visit<T: Send + 'static>(
        &self,
        shard: ShardId,
        act: impl FnOnce(&mut Shard) -> T + Send + 'static,
    ) -> T {
        let (reply, outcome) = oneshot::channel();
        self.0.send(shard, Envelope::Visit(Box::new(|shard| drop(reply.send(act(shard))))));
        outcome.await.expect("shards live as long as the process")
    }

    /// Has `send` post one request from the given address, and waits for its answer.
    pub async fn request(
        &self,
        send: impl FnOnce(ChannelId, &mut Post) + Send + 'static,
    ) -> Result<Answer, Refusal> {
        let (reply, answer) = oneshot::channel();
        self.0.send(WRITER_SHARD, Envelope::Request(Box::new(send), reply));
        answer.await.expect("shards live as long as the process")
    }

    pub fn take_news(&self) -> Vec<Arc<[Change]>> {
        std::mem::take(&mut self.0.news.lock().expect("a panic aborts"))
    }

    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// `None` unless the broker is in a cluster, or waits to be.
    pub fn peers(&self) -> Option<&Arc<Peers>> {
        self.0.peers.as_ref()
    }

    pub fn logins(&self) -> &Logins {
        &self.0.logins
    }

    pub fn resources(&self) -> Resources {
        Resources::read(&self.0)
    }

    /// Whether a socket that has just been accepted may stay open.
    pub fn has_room_for(&self, socket: &impl AsRawFd) -> bool {
        self.0.has_room_for(socket)
    }

    pub fn now(&self) -> Time {
        self.0.clock.now()
    }

    pub fn started_at(&self) -> Time {
        self.0.clock.started_at
    }
}
