//! Consumers with selectors. Each reads the queue with cursors of its own, so it looks at a message
//! once, and again only if that message comes back.

use std::ops::Range;

use roaring::RoaringTreemap;
use smallvec::SmallVec;

use super::backlog::{Backlog, Item, Paging};
use super::consumers::Seat;
use super::groups::Claim;
use super::{Queue, SHARE, Site};
use crate::base::IndexMap;
use crate::mail::{ConsumerId, MessageId, Post};
use crate::message::Selector;
use crate::store::{Death, Store};

#[derive(Debug, Default)]
pub struct Selections {
    all: IndexMap<ConsumerId, Selection>,
    /// Off the rota for the rest of a dispatch, with nothing that they can take.
    idle: Vec<ConsumerId>,
}

#[derive(Debug)]
struct Selection {
    selector: Selector,
    /// By lane, the first number that it has not looked at.
    cursors: SmallVec<[u64; 1]>,
    /// Ids below the cursors that have become ready since.
    returned: RoaringTreemap,
    /// Ids that it wants, by the busy group that they wait for.
    waiting: IndexMap<u64, RoaringTreemap>,
    /// The first so many of those groups may have become free.
    woken: usize,
}

/// What a look at the queue came to.
enum Step {
    Taken,
    PassedOver,
    Nothing,
}

/// What a queue that has had its share of this turn still does for each message that comes.
const LEAST_SHARE: usize = 4;

impl Selections {
    pub fn add(&mut self, consumer: ConsumerId, selector: Selector) {
        let (cursors, returned, waiting, woken) = Default::default();
        self.all.insert(consumer, Selection { selector, cursors, returned, waiting, woken });
    }

    pub fn revisit(&mut self, lane: u8, seqs: Range<u64>) {
        for selection in self.all.values_mut() {
            let end = seqs.end.min(*selection.cursor(lane)).max(seqs.start);
            let [start, end] = [seqs.start, end].map(|seq| MessageId::new(lane, seq).0);
            selection.returned.insert_range(start..end);
        }
    }

    /// Once for each batch of mail, which is cheaper than following every way that a group frees up.
    pub fn wake_groups(&mut self) {
        self.all.values_mut().for_each(|selection| selection.woken = selection.waiting.len());
    }
}

impl Queue {
    pub(super) fn forget_selection(&mut self, consumer: ConsumerId) {
        self.selections.take_if(|selections| {
            selections.all.swap_remove(&consumer);
            selections.all.is_empty()
        });
    }

    /// Whether a selective consumer has yet to look at something.
    pub(super) fn has_more_to_select(&mut self, consumer: ConsumerId, site: &Site) -> bool {
        let selection = self.selections.as_mut().and_then(|it| it.all.get_mut(&consumer));
        selection.is_some_and(|it| it.woken > 0 || it.next(&self.backlog, &site.store).is_some())
    }

    /// Consumers take turns at looking, so one that finds nothing holds up no other.
    pub(super) fn dispatch_selectively(&mut self, site: &mut Site, post: &mut Post) {
        let has_had_share = site.runnable.contains(&self.reference.id);
        let share = if has_had_share { LEAST_SHARE } else { SHARE } + self.consumers.len();
        let mut misses = 0;
        let has_more = (0..share).all(|_| {
            if !self.getters.is_empty() {
                let step = self.offer_head(None, site, post);
                if let Ok(Step::Nothing) = step {
                    self.answer_empty(site, post);
                }
                return step.is_ok();
            } else if self.backlog.ready() == 0 {
                return false;
            }
            let Some(seat) = self.consumers.next(self.reference.id, &mut site.outlets) else {
                return false;
            };
            let step = match self.consumers[seat].is_selective {
                true => self.select(seat, site, post),
                false => self.offer_head(Some(seat), site, post),
            };
            match step {
                Ok(Step::Taken) => {}
                // A consumer of higher priority would otherwise have every turn.
                Ok(Step::PassedOver) if misses < SHARE / 2 => {
                    misses += 1;
                    self.consumers.end_turn();
                }
                Ok(Step::PassedOver) => {
                    site.runnable.insert(self.reference.id);
                    self.set_aside(seat);
                }
                Ok(Step::Nothing) | Err(Paging) => self.set_aside(seat),
            }
            true
        });
        let idle = self.selections.iter_mut().flat_map(|selections| selections.idle.drain(..));
        idle.for_each(|consumer| self.consumers.refresh(consumer, |_| {}));
        if has_more {
            site.runnable.insert(self.reference.id);
        }
    }

    fn set_aside(&mut self, seat: Seat) {
        self.selections.get_or_insert_default().idle.push(self.consumers[seat].id);
        self.consumers.rest(seat);
    }

    fn offer_head(
        &mut self,
        seat: Option<Seat>,
        site: &mut Site,
        post: &mut Post,
    ) -> Result<Step, Paging> {
        let head = self.backlog.head(&site.store).filter(|id| self.may_hand_out(*id, site));
        let Some(id) = head else { return Ok(Step::Nothing) };
        self.read_ready(id, site)?.into_iter().for_each(|item| self.offer(item, seat, site, post));
        Ok(Step::Taken)
    }

    fn select(&mut self, seat: Seat, site: &mut Site, post: &mut Post) -> Result<Step, Paging> {
        let consumer = self.consumers[seat].id;
        let selection = Selection::of(&mut self.selections, consumer);
        if selection.woken > 0 {
            return self.select_waiting(seat, site, post);
        }
        let next = selection.next(&self.backlog, &site.store);
        let Some(id) = next.filter(|id| self.may_hand_out(*id, site)) else {
            return Ok(Step::Nothing);
        };
        let item = self.read_ready(id, site)?;
        let selector = &Selection::of(&mut self.selections, consumer).selector;
        let mut step = Step::PassedOver;
        if let Some(item) = item.filter(|item| selector.matches(&item.message)) {
            let group = self.group_of(&item.message);
            let is_busy = group.is_some_and(|group| !self.may_have(consumer, group, id));
            let waiting = &mut Selection::of(&mut self.selections, consumer).waiting;
            match group.filter(|group| is_busy || waiting.contains_key(group)) {
                Some(group) => {
                    waiting.entry(group).or_default().insert(id.0);
                    if !is_busy {
                        self.selections.iter_mut().for_each(|all| all.wake_groups());
                    }
                }
                None if self.take_selected(seat, item, group, site, post) => step = Step::Taken,
                None => return Ok(Step::Nothing),
            }
        }
        Selection::of(&mut self.selections, consumer).pass(id);
        Ok(step)
    }

    /// Looks at the first message that waits for the last of the woken groups.
    fn select_waiting(
        &mut self,
        seat: Seat,
        site: &mut Site,
        post: &mut Post,
    ) -> Result<Step, Paging> {
        let consumer = self.consumers[seat].id;
        let selection = Selection::of(&mut self.selections, consumer);
        let index = selection.woken - 1;
        let (&group, ids) = selection.waiting.get_index_mut(index).expect("it is a count of them");
        let Some(id) = ids.min().map(MessageId) else {
            selection.waiting.swap_remove_index(index);
            selection.woken = index;
            return Ok(Step::PassedOver);
        };
        if !self.backlog.is_ready(id, &site.store) {
            ids.remove(id.0);
        } else if !self.may_have(consumer, group, id) {
            Selection::of(&mut self.selections, consumer).woken = index;
        } else if let Some(item) = self.read_ready(id, site)? {
            let is_taken = self.take_selected(seat, item, Some(group), site, post);
            return Ok(if is_taken { Step::Taken } else { Step::Nothing });
        }
        Ok(Step::PassedOver)
    }

    fn may_have(&self, consumer: ConsumerId, group: u64, id: MessageId) -> bool {
        match self.claim(group, id) {
            Claim::Free => true,
            Claim::HeldBy(holder) => holder == consumer,
            Claim::Blocked => false,
        }
    }

    /// Says whether the message has left.
    fn take_selected(
        &mut self,
        seat: Seat,
        item: Item,
        group: Option<u64>,
        site: &mut Site,
        post: &mut Post,
    ) -> bool {
        if self.has_expired(&item, site.now) {
            self.discard(&item, Death::Expired, site);
            return true;
        } else if !self.consumers[seat].claim_credit() {
            return false;
        }
        let delivery = self.hand_over(item, Some(seat), Backlog::pick, site);
        if let Some(group) = group {
            self.hold_group(group, &delivery, Some(self.consumers[seat].id));
        }
        self.deliver(seat, delivery, site, post);
        self.consumers.end_turn();
        true
    }
}

impl Selection {
    fn of(selections: &mut Option<Box<Selections>>, consumer: ConsumerId) -> &mut Self {
        &mut selections.get_or_insert_default().all[&consumer]
    }

    /// The most urgent ready message that it has yet to look at.
    fn next(&mut self, backlog: &Backlog, store: &Store) -> Option<MessageId> {
        let returned = loop {
            match self.returned.min().map(MessageId) {
                Some(id) if !backlog.is_ready(id, store) => self.returned.remove(id.0),
                first => break first,
            };
        };
        let unseen = backlog.lanes_with_ready().find_map(|lane| {
            let first = backlog.first_ready(MessageId::new(lane, *self.cursor(lane)), store);
            // What is out with consumers is not searched through again: it would be revisited.
            *self.cursor(lane) = first.map_or(store.next_seq(backlog.lane(lane)), MessageId::seq);
            first
        });
        returned.into_iter().chain(unseen).min()
    }

    fn pass(&mut self, id: MessageId) {
        self.returned.remove(id.0);
        let cursor = self.cursor(id.lane());
        *cursor = (id.seq() + 1).max(*cursor);
    }

    fn cursor(&mut self, lane: u8) -> &mut u64 {
        if self.cursors.len() <= lane.into() {
            self.cursors.resize(usize::from(lane) + 1, 0);
        }
        &mut self.cursors[usize::from(lane)]
    }
}
