//! An offset of the stream names one message for ever, and a reader skips none that is kept.

use amq_protocol::types::FieldTable;

use super::{Ledger, number_in};
use crate::model::MessageId;
use crate::plan::QueueId;

impl Ledger {
    /// `expected` is the offset that the reader is at, if it knows. Returns the one that it got.
    pub fn read(
        &mut self,
        id: MessageId,
        stream: QueueId,
        expected: Option<usize>,
        headers: &FieldTable,
    ) -> usize {
        self.sighted(id);
        assert_eq!(self.message(id).draft.queue, stream, "{id:?} was not sent to the stream");
        let offset = number_in(headers, "x-stream-offset").expect("a stream gives offsets");
        let may_skip = self.plan.queue(stream).is_limited();
        let is_next = expected.is_none_or(|next| offset == next || (may_skip && offset > next));
        assert!(is_next, "a reader at {expected:?} is given offset {offset}");
        let known = self.offsets.insert(offset, id);
        assert!(
            known.is_none_or(|known| known == id),
            "offset {offset} was {known:?}, and is {id:?}"
        );
        let (now, stay) = (self.now, &mut self.message_mut(id).stay);
        assert!(known.is_some() || !stay.is_seen(), "{id:?} is in the stream twice");
        stay.deliveries += 1;
        stay.seen_at.get_or_insert(now);
        self.tally.add("offsets read again", known.is_some().into());
        offset
    }
}
