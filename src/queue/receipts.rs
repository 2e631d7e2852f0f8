//! Notices that must wait for the disk: confirms above all.

use std::collections::{BTreeMap, VecDeque};

use crate::mail::{Accepted, Notice, Post};
use crate::store::{Mark, Store};

#[derive(Debug, Default)]
pub struct Receipts {
    /// Free to go, but kept to the end of the batch so that runs of confirms merge.
    free: VecDeque<(Mark, Notice)>,
    syncing: VecDeque<(Mark, Notice)>,
    /// Withholding these is what slows publishers to the pace of the disk.
    throttled: VecDeque<(Mark, Notice)>,
    /// Deliveries that the log does not cover yet. Queues wait for different marks.
    held: BTreeMap<Mark, Vec<Notice>>,
}

impl Receipts {
    /// `mark` is the store's present one, or `None` if nothing needs a sync.
    pub fn add(&mut self, notice: Notice, mark: Option<Mark>, throttled: bool) {
        self.line(mark, throttled).push_back((mark.unwrap_or_default(), notice));
    }

    #[inline]
    pub fn accept(&mut self, accepted: Accepted, mark: Option<Mark>, throttled: bool) {
        if let Some((last_mark, Notice::Accepted(last))) = self.line(mark, throttled).back_mut()
            && *last_mark == mark.unwrap_or_default()
            && last.absorb(&accepted)
        {
            return;
        }
        self.add(Notice::Accepted(accepted), mark, throttled);
    }

    pub fn hold(&mut self, notice: Notice, until: Mark) {
        self.held.entry(until).or_default().push(notice);
    }

    pub fn release(&mut self, store: &Store, post: &mut Post) {
        while let Some(held) = self.held.first_entry().filter(|held| store.is_synced(*held.key())) {
            held.remove().into_iter().for_each(|notice| post.notices.push(notice.shard(), notice));
        }
        // A confirm lets the publisher discard its copy, so it waits for the sync. A finished
        // write is not enough: until the sync returns, a power cut can still take those bytes.
        let mut release = |waiting: &mut VecDeque<(Mark, Notice)>| {
            while let Some((_, notice)) = waiting.pop_front_if(|(mark, _)| store.is_synced(*mark)) {
                post.notices.push(notice.shard(), notice);
            }
        };
        release(&mut self.free);
        release(&mut self.syncing);
        if !store.is_congested() {
            release(&mut self.throttled);
        }
    }

    #[inline]
    fn line(&mut self, mark: Option<Mark>, throttled: bool) -> &mut VecDeque<(Mark, Notice)> {
        match (throttled, mark) {
            (true, _) => &mut self.throttled,
            (false, Some(_)) => &mut self.syncing,
            (false, None) => &mut self.free,
        }
    }
}
