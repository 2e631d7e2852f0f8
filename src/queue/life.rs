//! How a queue ends. The dead letters that it has made outlive it.

use super::{Queue, Site};
use crate::base::{ChannelId, Time};
use crate::mail::{Answer, Notice, Post};
use crate::topology::{Command, Order};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
    Live,
    /// To be deleted once its dead letters have left, or are held up by a full target.
    Leaving(Option<ChannelId>),
    /// Until its deletion is durable, a crash brings it back, so it still takes publishes.
    Deleting,
    /// Gone from the topology, and kept only for its dead letters.
    Removed,
    /// The broker is stopping.
    Stopped,
}

impl Queue {
    #[inline]
    pub(super) fn is_live(&self) -> bool {
        self.life == Life::Live
    }

    pub(super) fn is_being_deleted(&self) -> bool {
        !matches!(self.life, Life::Live | Life::Stopped)
    }

    pub(super) fn is_finished(&self) -> bool {
        self.life == Life::Removed && self.dead_letters.as_ref().is_none_or(|it| it.runs() == 0)
    }

    /// The writer answers, once the deletion is durable and every shard knows of it.
    pub(super) fn delete(&mut self, from: Option<ChannelId>, site: &mut Site, post: &mut Post) {
        self.retire(Life::Leaving(from), site, post);
    }

    /// For a queue that the topology no longer has.
    pub(super) fn remove(&mut self, site: &mut Site, post: &mut Post) {
        if let Life::Leaving(from) = self.life {
            post.answer(from, Ok(Answer::Removed(self.count())));
        }
        self.retire(Life::Removed, site, post);
        if !self.is_finished() {
            self.clear(site);
        }
    }

    pub(super) fn retire(&mut self, life: Life, site: &mut Site, post: &mut Post) {
        self.life = life;
        self.stir(site);
        for consumer in self.consumers.drain() {
            self.send(Notice::Cancelled(consumer.channel, consumer.id), site, post);
        }
        for (getter, _) in self.getters.drain(..) {
            post.answer(Some(getter), Ok(Answer::Gone));
        }
    }

    /// Acts on `x-expires` and on a pending deletion, and returns when to look again.
    pub(super) fn advance_life(&mut self, site: &mut Site, post: &mut Post) -> Time {
        let expires = self.options.expires.filter(|_| self.is_live() && self.consumers.is_empty());
        let due = expires.map_or(Time::NEVER, |expires| self.last_used + expires);
        if due <= site.now {
            self.delete(None, site, post);
        }
        if let Life::Leaving(from) = self.life
            && !self.dead_letters.as_ref().is_some_and(|letters| letters.are_leaving())
        {
            self.life = Life::Deleting;
            let (queue, messages) = (self.spec.clone(), self.count());
            post.command(
                from,
                Command::In(queue.vhost.clone(), Order::DeleteQueue { queue, messages }),
            );
        }
        if self.is_live() { due } else { Time::NEVER }
    }
}
