//! Publishing: from frames to a message, and from a message to its queues' shards.

use bytes::Bytes;

use super::{Channel, Mode, Then};
use crate::amqp091::frame::{
    ContentHeader, Frame, FrameType, PublishFlags, PublishMethod, whole_content,
};
use crate::base::{Event, QueueRef, Refusal};
use crate::front::{Context, Peer, check_content};
use crate::message::{Message, Parts, Traits};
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

impl Channel {
    /// A message whose frames all lie in `rest` is taken from there without a copy.
    #[inline]
    pub(super) fn begin_publish(
        &mut self,
        PublishMethod { route, flags }: PublishMethod<'_>,
        input: &Bytes,
        rest: &mut &[u8],
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let Some((header, body)) = whole_content(rest, self.id.number, peer.output.frame_max)
        else {
            let (bytes, route_len) = (route.to_vec(), route.len());
            self.content = Some(Box::new(Content { flags, bytes, route_len, header: None }));
            return Ok(());
        };
        let (traits, is_plain) = check(header, peer, cx)?;
        let parts = Parts { traits, route, properties: header.properties, body };
        self.publish(cx.buffers.message(input, parts), flags, is_plain, peer, cx)
    }

    pub(super) fn assemble(
        &mut self,
        mut content: Box<Content>,
        frame: Frame<'_>,
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let bytes = &mut content.bytes;
        let header = match (content.header.take(), frame.kind) {
            (None, FrameType::Header) => {
                let header = ContentHeader::parse(frame.payload)?;
                let (traits, is_plain) = check(header, peer, cx)?;
                let (properties_len, body_size) =
                    (header.properties.len(), header.body_size as usize);
                bytes.reserve_exact(properties_len + body_size.min(RESERVED_BODY_MAX));
                bytes.extend_from_slice(header.properties);
                peer.begin_assembling(bytes.len() + body_size, &cx.config.limits)?;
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
        peer.assembling -= header.len;
        let Content { flags, bytes, route_len, .. } = *content;
        let message = Message::joined(bytes, route_len, header.properties_len, header.traits);
        self.publish(message, flags, header.is_plain, peer, cx)
    }

    #[inline]
    fn publish(
        &mut self,
        mut message: Message,
        flags: PublishFlags,
        is_plain: bool,
        peer: &mut Peer,
        cx: &mut Context,
    ) -> Result<(), Refusal> {
        let vhost = &cx.topology[peer.vhost];
        peer.permit_publish(vhost, &message)?;
        if let Some(queue) = &peer.profile.funnel {
            vhost.route_from("", &message, &[queue.as_bytes()], &mut cx.route);
        } else if is_plain {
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
            Mode::Transacting(_) if flags.immediate => {
                return Err(Refusal::NotImplemented("immediate=true in a transaction"));
            }
            Mode::Transacting(it) => return it.publish(message, flags.mandatory, cx),
        };
        if cx.route.is_empty() {
            self.unroutable(&message, flags, peer, cx);
            return Ok(());
        }

        let held = flags.immediate.then(|| message.clone());
        let shards = peer.send(self.id, number, flags.immediate, message, cx);
        if let Mode::Confirming(confirms) = &mut self.mode {
            // A return must come before its confirm, so an immediate message holds that back.
            confirms.expect(shards + u16::from(flags.immediate));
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
        peer: &mut Peer,
        cx: &mut Context,
    ) {
        if !taken {
            peer.output.give_back(self.id.number, NO_CONSUMERS, message);
        }
        if let Mode::Confirming(confirms) = &mut self.mode {
            confirms.accept(number, 1, false);
        }
        self.send_confirms(peer, cx);
    }

    fn unroutable(
        &mut self,
        message: &Message,
        flags: PublishFlags,
        peer: &mut Peer,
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
            peer.output.give_back(self.id.number, reply, message);
        }
        if let Mode::Confirming(confirms) = &mut self.mode {
            confirms.expect(0);
        }
        self.send_confirms(peer, cx);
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

#[inline]
fn check(header: ContentHeader<'_>, peer: &Peer, cx: &Context) -> Result<(Traits, bool), Refusal> {
    check_content((header.properties, header.body_size), peer.sender(), &cx.config.limits)
}
