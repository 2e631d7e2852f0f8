//! RabbitMQ's management node: requests in the shape of HTTP, for queues, exchanges and bindings.

mod reply;
mod request;

use std::sync::Arc;

use super::receiver::Head;
use super::sender::{Feed, Outgoing};
use super::{Session, Then};
use crate::amqp10::Remote;
use crate::amqp10::fault::{Fault, PRECONDITION_FAILED};
use crate::amqp10::output::State;
use crate::base::{Name, Refusal};
use crate::front::Context;
use crate::mail::{Answer, Ask};
use crate::message::amqp10::{Put, Sections, code, field};
use crate::topology::{Order, QueueSpec};
use reply::{describe_queue, done, encoded, removed, status_of};
use request::interpret;

#[derive(Debug)]
pub struct Job {
    /// The link for the reply.
    handle: u32,
    /// The request's id, encoded.
    correlation: Vec<u8>,
    /// The queue that is being counted, and the status to reply with.
    counting: Option<(Arc<QueueSpec>, &'static str)>,
}

/// What a request comes to.
enum Step {
    Reply(&'static str, Vec<u8>),
    Order(Order),
    Ask(Arc<QueueSpec>, Ask),
}

/// A client that takes no replies may not pile them up.
const REPLIES_MAX: usize = 256;

impl Session {
    pub(super) fn manage(
        &mut self,
        head: Head,
        pair: &Name,
        request: &Sections<'_>,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let is_pair = |feed: &Feed| matches!(feed, Feed::Replies(name) if name == pair);
        let link =
            self.senders.iter().find(|(_, it)| is_pair(&it.feed) && it.waiting.len() < REPLIES_MAX);
        let Some((&handle, _)) = link else {
            let text = format!("no link named '{pair}' is taking replies from the management node");
            self.reject(head, &Fault::new(PRECONDITION_FAILED, text), remote, cx);
            return Ok(());
        };
        self.conclude(head, State::Accepted, remote);
        let mut correlation = Vec::new();
        correlation.datum(request.properties[field::MESSAGE_ID]);
        let step = interpret(request, remote, cx);
        self.take_step(Job { handle, correlation, counting: None }, step, remote, cx)
    }

    pub(super) fn managed(
        &mut self,
        mut job: Job,
        answer: Result<Answer, Refusal>,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let step = answer.and_then(|answer| match (answer, job.counting.take()) {
            (Answer::Declared { queue, existed }, _) => {
                job.counting = Some((queue.clone(), if existed { "200" } else { "201" }));
                Ok(Step::Ask(queue, Ask::Inspect))
            }
            (Answer::Counts { messages, consumers }, Some((queue, status))) => {
                Ok(Step::Reply(status, describe_queue(&queue, messages, consumers, &cx.topology)))
            }
            (Answer::Gone, Some((queue, _))) => Err(Refusal::NotFound(queue.subject())),
            (Answer::Gone, None) => Ok(removed(0)),
            (Answer::Removed(count), _) => Ok(removed(count)),
            _ => Ok(done()),
        });
        self.take_step(job, step, remote, cx)
    }

    fn take_step(
        &mut self,
        mut job: Job,
        step: Result<Step, Refusal>,
        remote: &mut Remote,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let reply = step.and_then(|step| match step {
            Step::Reply(status, body) => Ok(Some((status, body))),
            Step::Order(order) => remote.peer.order(self.id, order, cx).map(|()| None),
            Step::Ask(queue, ask) => {
                if matches!(ask, Ask::Inspect) {
                    job.counting.get_or_insert_with(|| (queue.clone(), "200"));
                }
                cx.post.ask(Some(self.id), queue.reference(), ask);
                Ok(None)
            }
        });
        let (status, body) = match reply {
            Ok(Some(reply)) => reply,
            Ok(None) => {
                self.wait(1, Then::Manage(job));
                return Ok(());
            }
            // RabbitMQ's clients know a lack of permission by the end of the session.
            Err(refusal @ (Refusal::Forbidden { .. } | Refusal::TopicForbidden { .. })) => {
                return Err(refusal.into());
            }
            Err(refusal) => (status_of(&refusal), encoded(|out| out.string(refusal.to_string()))),
        };
        let mut reply = Vec::new();
        reply.descriptor(code::PROPERTIES).list(|out| {
            out.null().null().null().string(status).null().raw(&job.correlation);
            6
        });
        reply.descriptor(code::APPLICATION_PROPERTIES).map(|out| {
            out.string("http:response").string("1.1");
            1
        });
        reply.descriptor(code::VALUE).raw(&body);
        self.offer(job.handle, Outgoing::Reply(reply), remote, cx);
        Ok(())
    }
}
