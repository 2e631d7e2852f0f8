//! Which topology commands may overtake which. One that stores nothing need not wait for a slow
//! disk, unless it concerns a queue or an exchange that a waiting command concerns too.

use smallvec::SmallVec;

use crate::base::{HashMap, Name};
use crate::store::Mark;
use crate::topology::{Change, Command, Edit, Order};

/// The names that a command looked at, each with whether it changed what the name stands for.
/// Vhosts and kinds are not told apart, which at worst makes a command wait.
#[derive(Debug, Default)]
pub struct Footprint {
    names: SmallVec<[(Name, bool); 4]>,
    /// It may bear on any name, as a policy or an import does.
    is_everywhere: bool,
}

/// The footprints of the commands that wait, with the latest marks that they wait for.
#[derive(Debug, Default)]
pub struct Footprints {
    /// Those that looked at each name, and those that changed it.
    names: HashMap<Name, [Mark; 2]>,
    everywhere: Mark,
    anywhere: Mark,
}

impl Footprint {
    pub fn everywhere() -> Self {
        Self { is_everywhere: true, ..Self::default() }
    }

    pub fn of(command: &Command) -> Self {
        let names: &[&Name] = match command {
            Command::Set(_) | Command::Batch(_) | Command::Cluster(_) => return Self::everywhere(),
            Command::Disconnect(_) => &[],
            Command::In(_, order) => match order {
                Order::DeclareExchange(spec) => &[&spec.name],
                Order::DeclareQueue(declaration) => &[&declaration.name],
                Order::DeleteQueue { queue, .. } => &[&queue.name],
                Order::DeleteExchange { name, .. }
                | Order::Pause { queue: name, .. }
                | Order::ChangeArguments { queue: name, .. } => &[name],
                Order::Bind(binding, _) | Order::Unbind(binding, _) => {
                    &[&binding.source, binding.destination.parts().1]
                }
            },
        };
        Self {
            names: names.iter().map(|name| ((*name).clone(), false)).collect(),
            is_everywhere: false,
        }
    }

    /// A binding counts as a part of its destination.
    pub fn add(&mut self, change: &Change) {
        let changed = match change {
            _ if self.is_everywhere => return,
            Change::In(_, Edit::Exchange(name, _) | Edit::Queue(name, _)) => name,
            Change::In(_, Edit::Bind(it) | Edit::Unbind(it)) => it.destination.parts().1,
            _ => return,
        };
        self.names.push((changed.clone(), true));
    }
}

impl Footprints {
    /// Returns the mark that a command must wait for, given that of its own records.
    pub fn order(&mut self, footprint: Footprint, own: Mark) -> Mark {
        let rivals = footprint.names.iter().filter_map(|(name, changes)| {
            self.names.get(name).map(|[looked, changed]| if *changes { *looked } else { *changed })
        });
        let general = if footprint.is_everywhere { self.anywhere } else { self.everywhere };
        let mark = rivals.fold(own.max(general), Mark::max);
        if mark > Mark::default() {
            self.anywhere = self.anywhere.max(mark);
            if footprint.is_everywhere {
                self.everywhere = mark;
            }
            for (name, changes) in footprint.names {
                let marks = &mut self.names.entry(name).or_default()[..=usize::from(changes)];
                marks.iter_mut().for_each(|latest| *latest = mark.max(*latest));
            }
        }
        mark
    }

    pub fn forget_through(&mut self, synced: Mark) {
        if self.anywhere <= synced {
            *self = Self::default();
        } else if synced > Mark::default() {
            self.names.retain(|_, [looked, _]| *looked > synced);
        }
    }
}
