//! The workload: what each kind of client does.

mod auditor;
mod operator;
mod publisher;
mod worker;

use std::time::Duration;

use crate::dice::Dice;
use crate::model::Route;
use crate::plan::Plan;
use crate::world::Next;

pub use auditor::Auditor;
pub use operator::Operator;
pub use publisher::Publisher;
pub use worker::Worker;

/// How fast a client goes, and for how long.
#[derive(Debug)]
pub struct Pace {
    actions_left: usize,
    pause_max: Duration,
}

/// Long enough for the store's sweeps and patrols to find a queue at rest.
const NAP: Duration = Duration::from_secs(3);

impl Pace {
    pub fn new(actions_max: usize, dice: &mut Dice) -> Self {
        let pause_max = Duration::from_micros(dice.pick(&[100, 10_000, 500_000]));
        Self { actions_left: dice.within(1..=actions_max), pause_max }
    }

    pub fn is_over(&self) -> bool {
        self.actions_left == 0
    }

    /// Counts an action.
    pub fn pause(&mut self, dice: &mut Dice) -> Next {
        self.actions_left -= 1;
        let naps = dice.one_in(if self.is_over() { 2 } else { 40 });
        Next::Pause(if naps { NAP } else { dice.pause(self.pause_max) })
    }
}

fn any_route(plan: &Plan, dice: &mut Dice) -> Route {
    if dice.one_in(4) { Route::FanOut } else { Route::Queue(plan.any_queue(dice)) }
}
