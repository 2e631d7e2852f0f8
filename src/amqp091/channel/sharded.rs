//! A sharded exchange's name, used as a queue's. The channel goes through its queues one at a time.

use std::sync::Arc;

use amq_protocol::protocol::{basic, queue};
use amq_protocol::types::ShortString;

use super::{Channel, Then};
use crate::base::{Kind, Name, Refusal, Right};
use crate::front::{Context, Peer};
use crate::mail::{Answer, Ask};
use crate::topology::QueueSpec;

#[derive(Debug)]
pub struct Search {
    name: Name,
    /// Those yet to be tried, the next one last.
    queues: Vec<Arc<QueueSpec>>,
    goal: Goal,
}

#[derive(Debug)]
pub enum Goal {
    Count {
        messages: u32,
        consumers: u32,
    },
    Get {
        no_ack: bool,
    },
    /// A queue takes the consumer only if it has at most `rivals`, so that those who come at the
    /// same moment still spread out. Each round raises that to the `fewest` that it saw.
    Consume {
        method: basic::Consume,
        rivals: u32,
        fewest: u32,
    },
}

impl Goal {
    pub fn consume(method: basic::Consume) -> Self {
        Self::Consume { method, rivals: 0, fewest: u32::MAX }
    }
}

impl Channel {
    pub(super) fn sharded(&self, queue: &ShortString, peer: &Peer, cx: &Context) -> Option<Name> {
        let name = match queue.as_str() {
            "" => self.last_declared.as_deref()?,
            name => name,
        };
        cx.topology[peer.vhost].is_sharded(name).then(|| name.into())
    }

    /// Says whether the method was for a sharded queue, and so has been dealt with.
    pub(super) fn intercept(
        &mut self,
        method: &queue::AMQPMethod,
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<bool, Refusal> {
        use queue::AMQPMethod::{Bind, Declare, Delete, Purge, Unbind};
        match method {
            Declare(queue::Declare { queue, nowait, .. }) if !queue.as_str().is_empty() => {
                let Some(name) = self.sharded(queue, peer, cx) else { return Ok(false) };
                let goal = Goal::Count { messages: 0, consumers: 0 };
                self.search(name, goal, *nowait, peer, cx).map(|()| true)
            }
            Bind(queue::Bind { queue, .. })
            | Unbind(queue::Unbind { queue, .. })
            | Purge(queue::Purge { queue, .. })
            | Delete(queue::Delete { queue, .. })
                if self.sharded(queue, peer, cx).is_some() =>
            {
                Err(Refusal::Precondition(
                    "a sharded queue cannot be bound, purged or deleted as one",
                ))
            }
            _ => Ok(false),
        }
    }

    pub(super) fn search(
        &mut self,
        name: Name,
        goal: Goal,
        nowait: bool,
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let vhost = &cx.topology[peer.vhost];
        let mut queues = vhost.shards_of(&name);
        if queues.is_empty() {
            return Err(Refusal::NotFound(vhost.subject(Kind::Queue, name)));
        }
        // A getter that always began with the same queue could starve the others.
        cx.random.shuffle(&mut queues);
        self.try_next(Box::new(Search { name, queues, goal }), nowait, peer, cx)
    }

    /// Takes a queue's answer that it is empty, has too many consumers, or is gone or out of reach.
    pub(super) fn search_on(
        &mut self,
        mut search: Box<Search>,
        (then, answer): (Then, Answer),
        nowait: bool,
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        if let Then::Consume(_, refused) = then {
            self.consumers.withdraw(refused);
        }
        match (&mut search.goal, answer) {
            (
                Goal::Count { messages, consumers },
                Answer::Counts { messages: more, consumers: others },
            ) => {
                (*messages, *consumers) =
                    (messages.saturating_add(more), consumers.saturating_add(others));
            }
            (Goal::Consume { fewest, .. }, Answer::Counts { consumers, .. }) => {
                *fewest = consumers.min(*fewest)
            }
            _ => {}
        }
        if !search.queues.is_empty() {
            return self.try_next(search, nowait, peer, cx);
        }
        let Search { name, goal, .. } = *search;
        let (then, answer) = match goal {
            Goal::Count { messages, consumers } => {
                (Then::Inspect(name, None), Answer::Counts { messages, consumers })
            }
            Goal::Get { .. } => (Then::Get(name), Answer::Empty),
            Goal::Consume { fewest: u32::MAX, .. } => (Then::Get(name), Answer::Gone),
            Goal::Consume { method, fewest, .. } => {
                let goal = Goal::Consume { method, rivals: fewest, fewest: u32::MAX };
                return self.search(name, goal, nowait, peer, cx);
            }
        };
        self.finish(then, answer, nowait, peer, cx)
    }

    fn try_next(
        &mut self,
        mut search: Box<Search>,
        nowait: bool,
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let spec = search.queues.pop().expect("a search has a queue left");
        if !matches!(search.goal, Goal::Count { .. }) {
            cx.topology[peer.vhost].permit(
                &peer.profile.user,
                Right::Read,
                Kind::Queue,
                &spec.name,
            )?;
        }
        match &search.goal {
            Goal::Count { .. } => self.inspect(&spec, None, nowait, cx),
            Goal::Get { no_ack } => self.get(&spec, *no_ack, peer, cx),
            Goal::Consume { method, rivals, .. } => {
                let ask = |subscription| Ask::ConsumeAmong(*rivals, subscription);
                self.consume(method.clone(), &spec, ask, peer, cx)?;
            }
        }
        self.waiting.as_mut().expect("each of those waits").search = Some(search);
        Ok(())
    }
}
