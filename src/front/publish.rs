//! What a message must pass to be published, and its way to its queues' shards.

use smallvec::SmallVec;

use super::{Context, Peer};
use crate::base::{ChannelId, Name, Refusal};
use crate::config::Limits;
use crate::mail::{Publish, Request};
use crate::message::{Message, Properties, Traits};
use crate::topology::{REPLY_TO, Vhost};

const ASSEMBLING_MAX: usize = 256 << 20;

impl Peer {
    /// Only more frames can free this memory, so making the client wait would not help.
    pub fn begin_assembling(&mut self, size: usize, limits: &Limits) -> Result<(), Refusal> {
        self.assembling += size;
        let limit = ASSEMBLING_MAX.max(2 * limits.message_size);
        match self.assembling <= limit {
            true => Ok(()),
            false => Err(Refusal::LimitReached { what: "bytes in unfinished messages", limit }),
        }
    }

    #[inline]
    pub fn permit_publish(&mut self, vhost: &Vhost, message: &Message) -> Result<(), Refusal> {
        match self.rights.may_publish_anything {
            true => Ok(()),
            false => self.rights.permit_publish(&self.profile.user, vhost, message),
        }
    }

    /// Posts a message that has just been routed, and returns how many shards will accept it.
    #[inline(always)]
    pub fn send(
        &mut self,
        from: ChannelId,
        number: u64,
        immediate: bool,
        message: Message,
        cx: &mut Context,
    ) -> u16 {
        let weight = message.weight();
        let (mut message, mut shards) = (Some(message), 0);
        cx.copies += cx.route.len();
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
        self.in_flight += weight * usize::from(shards);
        cx.in_flight += weight * usize::from(shards);
        shards
    }
}

/// Returns the message's traits, and whether it can go to its queues as it came.
#[inline]
pub fn check_content(
    (properties, body_size): (&[u8], u64),
    sender: (&Name, bool),
    limits: &Limits,
) -> Result<(Traits, bool), Refusal> {
    if body_size > limits.message_size as u64 {
        return Err(Refusal::MessageTooLarge { size: body_size, max: limits.message_size });
    }
    let parsed = Properties::parse(properties).filter(|parsed| !parsed.traits().is_amqp10);
    let Some(properties) = parsed else {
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
    check_user(properties.user_id(), sender)?;
    if let Some(expiration) = properties.expiration().filter(|_| properties.ttl().is_none()) {
        return Err(Refusal::InvalidExpiration(expiration.into()));
    }
    Ok((traits, is_plain))
}

#[inline]
pub fn check_user(
    claimed: Option<&[u8]>,
    (user, may_impersonate): (&Name, bool),
) -> Result<(), Refusal> {
    match claimed.filter(|claimed| !may_impersonate && *claimed != user.as_bytes()) {
        Some(claimed) => Err(Refusal::WrongUser { claimed: claimed.into(), user: user.clone() }),
        None => Ok(()),
    }
}
