//! What clients on all nodes have said and heard, and what must follow from it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use crate::model::MessageId;
use crate::world::Witness;

/// Workers ack, requeue or reject what these hold. The last is a classic queue that gets mirrored.
pub const WORK: [&str; 3] = ["first", "second", "mirrored"];
pub const MORGUE: &str = "morgue";
/// A transaction takes a message from the first, and puts it in both of the others.
pub const INBOX: &str = "inbox";
pub const OUTBOXES: [&str; 2] = ["left", "right"];
pub const STREAM: &str = "stream";

#[derive(Clone, Default)]
pub struct Shared {
    pub ledger: Rc<RefCell<Ledger>>,
    is_stopping: bool,
}

#[derive(Default)]
pub struct Ledger {
    messages: Vec<Story>,
    publishers: usize,
    /// Clients are to finish what they have begun, and leave.
    pub is_closing: bool,
    offsets: BTreeMap<u64, MessageId>,
    /// What each queue held in the end.
    pub stock: BTreeMap<&'static str, Vec<MessageId>>,
}

#[derive(Debug, Default)]
pub struct Story {
    queue: &'static str,
    publisher: usize,
    pub is_confirmed: bool,
    pub is_nacked: bool,
    has_come_fresh: bool,
    pub redeliveries: u64,
    pub is_acked: bool,
    pub is_rejected: bool,
    /// A commit that moves it has been sent, and one has been answered.
    pub may_be_moved: bool,
    pub is_moved: bool,
}

/// The latest message of each publisher that has come to one consumer for the first time.
#[derive(Debug, Default)]
pub struct Order(BTreeMap<usize, MessageId>);

impl Witness for Shared {
    fn stop(&mut self) {
        self.is_stopping = true;
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping
    }

    /// A node may be drained, or not yet know its users.
    fn may_send_away(&self) -> bool {
        true
    }
}

impl Ledger {
    pub fn new_publisher(&mut self) -> usize {
        self.publishers += 1;
        self.publishers
    }

    pub fn publish(&mut self, queue: &'static str, publisher: usize) -> MessageId {
        self.messages.push(Story { queue, publisher, ..Story::default() });
        MessageId(self.messages.len() as u32 - 1)
    }

    pub fn of(&mut self, id: MessageId) -> &mut Story {
        self.messages.get_mut(id.0 as usize).expect("no message is invented")
    }

    pub fn count(&self, of: impl Fn(&Story) -> u64) -> u64 {
        self.messages.iter().map(of).sum()
    }

    pub fn delivered(&mut self, queue: &str, id: MessageId, redelivered: bool, order: &mut Order) {
        let story = self.of(id);
        assert_eq!(story.queue, queue, "{id:?} is in a queue that it was not sent to");
        story.redeliveries += u64::from(redelivered);
        if !redelivered {
            let is_doubled = std::mem::replace(&mut story.has_come_fresh, true);
            assert!(!is_doubled, "{id:?} is doubled, or comes again without the flag: {story:?}");
            order.follow(story.publisher, id);
        }
    }

    pub fn read(&mut self, offset: u64, id: MessageId, order: &mut Order) {
        assert_eq!(*self.offsets.entry(offset).or_insert(id), id, "offset {offset} has changed");
        assert_eq!(self.of(id).queue, STREAM);
        order.follow(self.of(id).publisher, id);
    }

    /// Holds the stock against all that was promised.
    pub fn audit(&self) {
        let mut sets = BTreeMap::new();
        for (queue, ids) in &self.stock {
            let set: BTreeSet<_> = ids.iter().copied().collect();
            assert_eq!(set.len(), ids.len(), "{queue} holds a message twice: {ids:?}");
            sets.insert(*queue, set);
            let mut order = Order::default();
            let own = ids
                .iter()
                .map(|id| (&self.messages[id.0 as usize], id))
                .filter(|(it, _)| it.queue == *queue);
            own.for_each(|(story, id)| order.follow(story.publisher, *id));
        }
        assert_eq!(sets[OUTBOXES[0]], sets[OUTBOXES[1]], "a transaction is split");
        for (id, story) in (0..).map(MessageId).zip(&self.messages) {
            let [is_there, is_dead, is_moved] =
                [story.queue, MORGUE, OUTBOXES[0]].map(|it| sets[it].contains(&id));
            let places = [is_there, is_dead, is_moved].into_iter().filter(|it| *it).count();
            assert!(places <= 1, "{id:?} is in two queues: {story:?}");
            assert!(
                places == 1 || !story.is_confirmed || story.is_acked,
                "{id:?} is lost: {story:?}"
            );
            assert!(!is_dead || story.is_rejected, "{id:?} has died of nothing: {story:?}");
            assert!(!is_moved || story.may_be_moved, "{id:?} has moved by itself: {story:?}");
            assert!(is_moved || !story.is_moved, "the commit of {id:?} is undone: {story:?}");
        }
    }
}

impl Order {
    fn follow(&mut self, publisher: usize, id: MessageId) {
        let last = self.0.insert(publisher, id);
        assert!(last < Some(id), "{id:?} comes after {last:?}");
    }
}
