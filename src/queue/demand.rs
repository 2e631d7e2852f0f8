//! Whether a queue's consumers want more messages than it has, which is when federation fetches some.

use super::Queue;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Demand {
    /// It has no consumers, or only those of negative priority, as federation's own are.
    Absent,
    /// A consumer has room, and there is nothing to give it.
    Hungry,
    Busy {
        ready: u64,
    },
}

impl Queue {
    pub(super) fn demand(&self) -> Demand {
        let ready = self.backlog.ready();
        if self.consumers.ordinary_credits().next().is_none() {
            Demand::Absent
        } else if ready == 0 && !self.is_paused && self.consumers.ordinary_credits().any(|it| it) {
            Demand::Hungry
        } else {
            Demand::Busy { ready }
        }
    }
}
