//! What consumers have said of their deliveries, how surely it holds, and transactions.

use leveret::base::Time;
use tracing::debug;

use super::{Answer, ChannelId, Ledger};
use crate::model::MessageId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Ack,
    /// Without a requeue.
    Reject,
    /// `basic.reject` with a requeue, or the end of the channel.
    Fail,
    /// `basic.nack` with a requeue.
    Return,
}

#[derive(Clone, Copy, Debug)]
pub struct Settlement {
    pub verdict: Verdict,
    pub at: Time,
    pub transaction: Option<TransactionId>,
    channel: ChannelId,
    standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Standing {
    /// It holds for as long as its channel and the broker last.
    Sent,
    Doubtful,
    Durable,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TransactionId(usize);

#[derive(Clone, Debug)]
pub struct Transaction {
    published: Vec<MessageId>,
    settled: Vec<MessageId>,
    /// Any part of it that shows decides this for the whole.
    is_committed: Option<bool>,
}

impl Settlement {
    pub fn is_binding(&self) -> bool {
        self.standing != Standing::Doubtful
    }

    pub fn doubt(&mut self) {
        if self.standing == Standing::Sent {
            self.standing = Standing::Doubtful;
        }
    }
}

impl Ledger {
    pub fn settling(&mut self, id: MessageId, verdict: Verdict, channel: ChannelId) {
        debug!(now = self.now.0, ?id, ?verdict, ?channel);
        let (at, standing) = (self.now, Standing::Sent);
        let stay = &mut self.messages[id.0 as usize].stay;
        stay.settlement = Some(Settlement { verdict, at, transaction: None, channel, standing });
        let holder = &mut self.consumers[stay.holder.take().expect("it was delivered").0];
        holder.held.remove(&id);
        holder.settled_at.push(at);
    }

    /// A `close-ok` makes the channel's verdicts durable. Without one, they may never have arrived.
    pub fn ended(&mut self, channel: ChannelId, is_clean: bool) {
        debug!(now = self.now.0, ?channel, is_clean, "ended");
        self.leaving(channel, is_clean);
        let all = self.messages.iter_mut().filter_map(|message| message.stay.settlement.as_mut());
        for settlement in all.filter(|settlement| settlement.channel == channel) {
            match is_clean {
                true => settlement.standing = Standing::Durable,
                false => settlement.doubt(),
            }
        }
    }

    /// `settled` have just been passed to `settling`.
    pub fn committing(
        &mut self,
        published: Vec<MessageId>,
        settled: Vec<MessageId>,
    ) -> TransactionId {
        let transaction = TransactionId(self.transactions.len());
        debug!(now = self.now.0, ?transaction, ?published, ?settled);
        published.iter().for_each(|id| self.message_mut(*id).transaction = Some(transaction));
        for id in &settled {
            let settlement = self.message_mut(*id).stay.settlement.as_mut();
            settlement.expect("it is being settled").transaction = Some(transaction);
        }
        self.transactions.push(Transaction { published, settled, is_committed: None });
        transaction
    }

    /// A refusal would requeue what it settles, before its client could hear of that.
    pub fn may_be_refused(&mut self, transaction: TransactionId) {
        self.for_settlements(transaction, Settlement::doubt);
    }

    pub fn committed(&mut self, transaction: TransactionId) {
        let Some(published) = self.decide(transaction, true) else { return };
        published.into_iter().for_each(|id| self.message_mut(id).answer = Some(Answer::Committed));
        self.for_settlements(transaction, |settlement| {
            // A requeue is no part of what a commit makes durable.
            if matches!(settlement.verdict, Verdict::Ack | Verdict::Reject) {
                settlement.standing = Standing::Durable;
            }
        });
    }

    pub fn aborted(&mut self, transaction: TransactionId) {
        let Some(published) = self.decide(transaction, false) else { return };
        published.into_iter().for_each(|id| self.withdraw(id));
        self.for_settlements(transaction, |settlement| settlement.verdict = Verdict::Fail);
    }

    /// Leaves out those whose messages have been delivered again.
    fn for_settlements(&mut self, transaction: TransactionId, change: impl Fn(&mut Settlement)) {
        for id in &self.transactions[transaction.0].settled {
            let settlement = self.messages[id.0 as usize].stay.settlement.as_mut();
            settlement
                .into_iter()
                .filter(|it| it.transaction == Some(transaction))
                .for_each(&change);
        }
    }

    /// Returns what the transaction published, if its outcome is news.
    fn decide(&mut self, id: TransactionId, is_committed: bool) -> Option<Vec<MessageId>> {
        let transaction = &mut self.transactions[id.0];
        let known = transaction.is_committed.replace(is_committed);
        assert!(known != Some(!is_committed), "only part has taken effect of {transaction:?}");
        let news = known.is_none().then(|| transaction.published.clone())?;
        self.tally.add("transactions committed", is_committed.into());
        self.tally.add("transactions that came to nothing", (!is_committed).into());
        Some(news)
    }
}
