//! All or nothing: any sign of a transaction's outcome binds every other part of it.

use tracing::debug;

use super::queue::Place;
use super::{CopyId, Model, Publication};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TransactionId(usize);

#[derive(Clone, Debug)]
pub struct Transaction {
    published: Vec<CopyId>,
    settled: Vec<CopyId>,
    is_committed: Option<bool>,
}

impl Model {
    pub fn committing(&mut self, published: &[Publication], settled: Vec<CopyId>) -> TransactionId {
        let id = TransactionId(self.transactions.len());
        let published: Vec<_> = published.iter().flat_map(|sent| self.copies_of(sent)).collect();
        debug!(?id, ?published, ?settled, "commit");
        published.iter().for_each(|copy| self.copy(*copy).sent_in = Some(id));
        settled.iter().for_each(|copy| self.copy(*copy).place = Place::Committing(id));
        self.transactions.push(Transaction { published, settled, is_committed: None });
        id
    }

    pub fn committed(&mut self, id: TransactionId) {
        self.decide(id, true);
        let now = self.tick();
        for copy in self.transactions[id.0].published.clone() {
            self.copy(copy).confirmed_at = Some(now);
        }
    }

    pub fn rolled_back(&mut self, published: &[Publication]) {
        for (queue, id) in
            published.iter().flat_map(|sent| self.copies_of(sent)).collect::<Vec<_>>()
        {
            self.queues[queue.0].copies.remove(&id);
        }
    }

    /// The copy is in its queue: what published it has happened, and what settled it has not.
    pub(super) fn infer_outcomes(&mut self, id: CopyId) {
        if let Some(transaction) = self.copy(id).sent_in {
            self.decide(transaction, true);
        }
        if let Place::Committing(transaction) = self.copy(id).place {
            self.decide(transaction, false);
        }
    }

    pub(super) fn decide(&mut self, id: TransactionId, is_committed: bool) {
        let transaction = &mut self.transactions[id.0];
        if let Some(known) = transaction.is_committed.replace(is_committed) {
            return assert!(known == is_committed, "{id:?} happened in part: {transaction:?}");
        }
        debug!(?id, is_committed);
        let Transaction { published, settled, .. } = transaction.clone();
        if is_committed {
            published.into_iter().for_each(|copy| self.copy(copy).is_owed = true);
            settled.into_iter().for_each(|copy| self.settled_for_good(copy));
        } else {
            settled.into_iter().for_each(|copy| self.returned(copy));
        }
    }
}
