//! Publishing: from frames to a message, and from a message to its queues' shards.

use bytes::Bytes;
use smallvec::SmallVec;

use super::{Channel, Mode, Then};
use crate::amqp091::Context;
use crate::amqp091::frame::{ContentHeader, Frame, FrameType, PublishFlags, PublishMethod};
use crate::amqp091::link::Link;
use crate::base::{Event, Name, QueueRef, Refusal};
use crate::config::Limits;
use crate::mail::{Publish, Request};
use crate::message::{Message, Parts, Properties, Traits};
use crate::topology::{REPLY_TO, Vhost};

/// A message that did not come in one piece: its route, then its properties, then its body.
#[derive(Debug)]
pub struct Content {
    flags: PublishFlags,
    bytes: Vec<u8>,
    route_len: usize,
    header: Option<Header>,
}

#[derive(Debug)]
struct Header {
    properties_len: usize,
    traits: Traits,
    is_plain: bool,
    /// Of all the bytes.
    len: usize,
}

pub const NO_ROUTE: (u16, &str) = (312, "NO_ROUTE");
const NO_CONSUMERS: (u16, &str) = (313, "NO_CONSUMERS");
/// A header alone reserves no more than this. Beyond it, memory follows what really comes.
const RESERVED_BODY_MAX: usize = 256 << 10;
const ASSEMBLING_MAX: usize = 256 << 20;

impl Channel {
    /// A message whose frames all lie in `rest` is taken from there without a copy.
    #[inline]
    pub(super) fn begin_publish(
        &mut self,
        PublishMethod { route, flags }: PublishMethod<'_>,
        input: &Bytes,
        rest: &mut &[u8],
        link: &mut Link,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let Some((header, body)) = whole_content(rest, self.id.number, link.output.frame_max)
        else {
            let (bytes, route_len) = (route.to_vec(), route.len());
            self.content = Some(Box::new(Content { flags, bytes, route_len, header: None }));
            return Ok(());
        };
        let (traits, is_plain) = check(header, link.sender(), &cx.config.limits)?;
        let parts = Parts { traits, route, properties: header.properties, body };
        self.publish(cx.buffers.message(input, parts), flags, is_plain, link, cx)
    }

    pub(super) fn assemble(
        &mut self,
        mut content: Box<Content>,
        frame: Frame<'_>,
        link: &mut Link,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let bytes = &mut content.bytes;
        let header = match (content.header.take(), frame.kind) {
            (None, FrameType::Header) => {
                let header = ContentHeader::parse(frame.payload)?;
                let (traits, is_plain) = check(header, link.sender(), &cx.config.limits)?;
                let (properties_len, body_size) =
                    (header.properties.len(), header.body_size as usize);
                bytes.reserve_exact(properties_len + body_size.min(RESERVED_BODY_MAX));
                bytes.extend_from_slice(header.properties);
                link.assembling += bytes.len() + body_size;
                // Only more frames can free this memory, so making the client wait would not help.
                let limit = ASSEMBLING_MAX.max(2 * cx.config.limits.message_size);
                if link.assembling > limit {
                    return Err(Refusal::LimitReached {
                        what: "bytes in unfinished messages",
                        limit,
                    });
                }
                Header { properties_len, traits, is_plain, len: bytes.len() + body_size }
            }
            (Some(header), FrameType::Body) if bytes.len() + frame.payload.len() <= header.len => {
                if bytes.capacity() < bytes.len() + frame.payload.len() {
                    let grown = 4 * (bytes.len() + frame.payload.len());
                    bytes.reserve_exact(grown.min(header.len) - bytes.len());
                }
                bytes.extend_from_slice(frame.payload);
                header
            }
            (Some(_), FrameType::Body) => {
                return Err(Refusal::MalformedFrame("the body is longer than its header declared"));
            }
            (None, _) => return Err(Refusal::UnexpectedFrame("expected a content header")),
            (Some(_), _) => return Err(Refusal::UnexpectedFrame("expected a content body")),
        };
        if bytes.len() < header.len {
            content.header = Some(header);
            self.content = Some(content);
            return Ok(());
        }
        link.assembling -= header.len;
        let Content { flags, bytes, route_len, .. } = *content;
        let message = Message::joined(bytes, route_len, header.properties_len, header.traits);
        self.publish(message, flags, header.is_plain, link, cx)
    }

    #[inline]
    fn publish(
        &mut self,
        mut message: Message,
        flags: PublishFlags,
        is_plain: bool,
        link: &mut Link,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let vhost = &cx.topology[link.vhost];
        if !link.rights.may_publish_anything {
            link.rights.permit_publish(&link.profile.user, vhost, &message)?;
        }
        if is_plain {
            vhost.route_publish(&message, &[message.route().1], &mut cx.route)?;
        } else {
            message = self.route_and_rewrite(message, vhost, &mut cx.route)?;
        }
        self.count(Event::Publish, 1, cx);
        cx.counts.sizes.record(message.body().len() as u64);
        let number = match &mut self.mode {
            Mode::Plain => 0,
            Mode::Confirming(confirms) => {
                cx.counts.confirms_asked += 1;
                confirms.next_number()
            }
            Mode::Transacting(transaction) => return transaction.publish(message, flags, cx),
        };
        if cx.route.is_empty() {
            self.unroutable(&message, flags, link, cx);
            return Ok(());
        }

        let (from, weight, immediate) = (self.id, message.weight(), flags.immediate);
        let held = immediate.then(|| message.clone());
        let (mut message, mut shards) = (Some(message), 0);
        let mut runs = cx.route.chunk_by(|a, b| a.shard == b.shard).peekable();
        while let Some(run) = runs.next() {
            let message = if runs.peek().is_some() { message.clone() } else { message.take() };
            let message = message.expect("only the last shard takes it");
            let queues = match run {
                [only] => SmallVec::from_buf_and_len([only.id; 2], 1),
                _ => run.iter().map(|queue| queue.id).collect(),
            };
            let publish = Publish { from, number, immediate, message, queues };
            cx.post.requests.push(run[0].shard, Request::Publish(publish));
            shards += 1;
        }
        link.in_flight += weight * usize::from(shards);
        cx.in_flight += weight * usize::from(shards);
        if let Mode::Confirming(confirms) = &mut self.mode {
            // A return must come before its confirm, so an immediate message holds that back.
            confirms.expect(shards + u16::from(immediate));
        }
        if let Some(message) = held {
            self.wait(shards.into(), false, Then::Immediate { message, number, taken: false });
        }
        Ok(())
    }

    pub(super) fn end_immediate(
        &mut self,
        message: &Message,
        number: u64,
        taken: bool,
        link: &mut Link,
        cx: &mut Context,
    ) {
        if !taken {
            link.output.give_back(self.id.number, NO_CONSUMERS, message);
        }
        if let Mode::Confirming(confirms) = &mut self.mode {
            confirms.accept(number, 1, false);
        }
        self.send_confirms(link, cx);
    }

    fn unroutable(
        &mut self,
        message: &Message,
        flags: PublishFlags,
        link: &mut Link,
        cx: &mut Context,
    ) {
        let is_returned = flags.mandatory || flags.immediate;
        self.count(
            if is_returned { Event::ReturnUnroutable } else { Event::DropUnroutable },
            1,
            cx,
        );
        if is_returned {
            let reply = if flags.mandatory { NO_ROUTE } else { NO_CONSUMERS };
            link.output.give_back(self.id.number, reply, message);
        }
        if let Mode::Confirming(confirms) = &mut self.mode {
            confirms.expect(0);
        }
        self.send_confirms(link, cx);
    }

    /// For a message with `CC`, `BCC` or a direct reply-to.
    #[cold]
    fn route_and_rewrite(
        &self,
        message: Message,
        vhost: &Vhost,
        route: &mut Vec<QueueRef>,
    ) -> Result<Message, Refusal> {
        let ((exchange, key), mut properties) = (message.route(), message.properties());
        let mut copies =
            ["CC", "BCC"].into_iter().filter_map(|name| properties.headers().get(name));
        if copies.any(|keys| keys.array().is_none()) {
            return Err(Refusal::Precondition("the CC and BCC headers must be arrays"));
        }
        vhost.route_publish(&message, &message.routing_keys(), route)?;
        if properties.reply_to() != Some(REPLY_TO.as_bytes()) {
            return Ok(message);
        }
        let refusal = Refusal::Precondition("fast reply consumer does not exist");
        properties.set_reply_to(self.consumers.reply_address().ok_or(refusal)?.as_bytes());
        Ok(message.rewritten(exchange, key, &properties))
    }
}

/// Takes a header and its whole body off the front, if they are there and the body is one frame.
#[inline]
fn whole_content<'a>(
    rest: &mut &'a [u8],
    channel: u16,
    frame_max: usize,
) -> Option<(ContentHeader<'a>, &'a [u8])> {
    let mut after = *rest;
    let mut next = |kind| {
        let frame = Frame::read(&mut after, frame_max).ok()??;
        (frame.kind == kind && frame.channel == channel).then_some(frame.payload)
    };
    let header = ContentHeader::parse(next(FrameType::Header)?).ok()?;
    let body = match header.body_size {
        0 => &header.properties[header.properties.len()..],
        size => next(FrameType::Body).filter(|body| body.len() as u64 == size)?,
    };
    *rest = after;
    Some((header, body))
}

/// Returns the message's traits, and whether it can go to its queues as it came.
#[inline]
pub fn check(
    header: ContentHeader<'_>,
    (user, may_impersonate): (&Name, bool),
    limits: &Limits,
) -> Result<(Traits, bool), Refusal> {
    if header.body_size > limits.message_size as u64 {
        return Err(Refusal::MessageTooLarge { size: header.body_size, max: limits.message_size });
    }
    let Some(properties) = Properties::parse(header.properties) else {
        return Err(Refusal::MalformedFrame("malformed message properties"));
    };
    let mut is_plain = properties.reply_to() != Some(REPLY_TO.as_bytes());
    let (headers, mut traits) = (properties.headers(), properties.traits());
    if !headers.0.is_empty() {
        headers.check(limits.table_depth)?;
        for (name, _) in headers.iter().filter(|(name, _)| matches!(*name, b"CC" | b"BCC")) {
            is_plain = false;
            traits.has_bcc |= name == b"BCC";
        }
    }
    if let Some(claimed) = properties.user_id().filter(|_| !may_impersonate)
        && claimed != user.as_bytes()
    {
        return Err(Refusal::WrongUser { claimed: claimed.into(), user: user.clone() });
    }
    if let Some(expiration) = properties.expiration().filter(|_| properties.ttl().is_none()) {
        return Err(Refusal::InvalidExpiration(expiration.into()));
    }
    Ok((traits, is_plain))
}
