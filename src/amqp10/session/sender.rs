//! A link on which the broker sends: what feeds it, and its credit.

use std::collections::VecDeque;
use std::sync::Arc;

use fe2o3_amqp_types::definitions::SenderSettleMode;
use fe2o3_amqp_types::performatives::Attach;

use super::browse::Browser;
use super::source::default_outcome;
use crate::amqp10::frame::Outcome;
use crate::amqp10::output::{Credit, TransferHead};
use crate::base::Name;
use crate::front::{ConsumerReport, Context, Peer};
use crate::mail::{Ask, Delivery, LinkCredit, Terms};
use crate::message::TTL_MAX;
use crate::topology::{QueueSpec, QueueType};

#[derive(Debug)]
pub struct Sender {
    pub feed: Feed,
    /// To close it is to end a durable subscription.
    pub is_durable: bool,
    pub is_jms: bool,
    pub default_outcome: Option<Outcome>,
    pub presettles: bool,
    pub size_max: Option<u64>,
    pub delivery_count: u32,
    pub credit: u32,
    pub drains: bool,
    /// There is no more for it, so a drain ends when what waits has been sent.
    pub is_dry: bool,
    /// How many deliveries it has sent, which a drain does not advance.
    pub sent: u64,
    /// What its queue was last told: the credit, and whether to pause.
    pub told: (LinkCredit, bool),
    pub waiting: VecDeque<Outgoing>,
}

#[derive(Debug)]
pub enum Feed {
    Consumer(Box<ConsumerReport>),
    Browser(Browser),
    /// From the management node, for the link of this name.
    Replies(Name),
    /// A durable subscription that has only been looked up.
    Dormant(Arc<QueueSpec>),
}

#[derive(Debug)]
pub enum Outgoing {
    Delivery(Delivery),
    Reply(Vec<u8>),
}

impl Sender {
    pub fn new(feed: Feed, attach: &Attach) -> Self {
        Self {
            feed,
            is_durable: false,
            is_jms: false,
            default_outcome: default_outcome(attach),
            presettles: attach.snd_settle_mode == SenderSettleMode::Settled,
            size_max: attach.max_message_size.filter(|max| *max > 0),
            delivery_count: 0,
            credit: 0,
            drains: false,
            is_dry: false,
            sent: 0,
            told: Default::default(),
            waiting: VecDeque::new(),
        }
    }

    pub fn consumer(&self) -> Option<&ConsumerReport> {
        if let Feed::Consumer(about) = &self.feed { Some(about) } else { None }
    }

    pub fn queue(&self) -> Option<&Arc<QueueSpec>> {
        match &self.feed {
            Feed::Consumer(about) => Some(&about.queue),
            Feed::Browser(Browser { queue, .. }) | Feed::Dormant(queue) => Some(queue),
            Feed::Replies(_) => None,
        }
    }

    /// Takes on its queue's present policies.
    pub fn follow(&mut self, queue: Arc<QueueSpec>, peer: &mut Peer, cx: &Context) {
        let Feed::Consumer(about) = &mut self.feed else { return };
        about.timeout = match queue.options().consumer_timeout {
            // JMS clients prefetch, and may leave what they hold unread for as long as they like.
            None if self.is_jms => TTL_MAX,
            _ => peer.ack_timeout(&queue, &about.arguments, cx).unwrap_or(about.timeout),
        };
        about.queue = queue;
    }

    pub fn terms(&self) -> Terms {
        let reads_stream = self.queue().is_some_and(|queue| queue.kind() == QueueType::Stream);
        let (prefetch, (link, paused)) = (if reads_stream { u16::MAX } else { 0 }, self.told);
        Terms { prefetch, paused, link: Some(link), ..Terms::default() }
    }

    #[inline]
    pub fn begin(&mut self, handle: u32, tag: u64) -> TransferHead {
        (self.credit, self.sent) = (self.credit - 1, self.sent + 1);
        self.delivery_count = self.delivery_count.wrapping_add(1);
        TransferHead { handle, delivery_id: (tag - 1) as u32, settled: self.presettles }
    }

    pub fn flow(&self, handle: u32) -> Credit {
        Credit {
            handle,
            delivery_count: self.delivery_count,
            credit: self.credit,
            drain: self.drains,
        }
    }

    pub fn tell_queue(&mut self, cx: &mut Context) {
        let (until, drains) = (self.sent + u64::from(self.credit), self.drains && !self.is_dry);
        let told = (LinkCredit { until, drains }, !self.waiting.is_empty());
        if std::mem::replace(&mut self.told, told) != told
            && !self.is_dry
            && let Some(about) = self.consumer()
        {
            cx.post.ask(None, about.queue.reference(), Ask::Tune(about.id, self.terms()));
        }
    }
}

impl Outgoing {
    pub fn weight(&self) -> usize {
        match self {
            Self::Delivery(delivery) => delivery.message.weight(),
            Self::Reply(bytes) => bytes.len(),
        }
    }
}
