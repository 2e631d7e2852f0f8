//! Watches memory and disk, and says when publishers must wait.

use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use super::Shared;
use super::mailbox::Envelope;
use crate::front::Shortage;

#[derive(Debug, Default)]
pub struct Monitor {
    shortage: Option<Shortage>,
}

/// In bytes.
#[derive(Clone, Copy, Debug)]
pub struct Resources {
    pub memory_used: u64,
    pub memory_max: u64,
    pub disk_free: u64,
    pub disk_free_min: u64,
}

/// The rest is for the page cache, which serves backlogs, and for what is already in flight.
const MEMORY_PERCENT: u64 = 60;

pub fn default_memory_limit() -> usize {
    (memory_available() / 100 * MEMORY_PERCENT) as usize
}

impl Resources {
    pub(super) fn read(shared: &Shared) -> Self {
        let (disk, limits) = (rustix::fs::statvfs(shared.data_dir.root()), &shared.config.limits);
        Self {
            memory_used: memory_used().unwrap_or(0),
            memory_max: limits.memory.map_or(u64::MAX, |limit| limit as u64),
            disk_free: disk.map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize)),
            disk_free_min: limits.disk_free as u64,
        }
    }
}

impl Monitor {
    pub fn check(&mut self, shared: &Shared) {
        let Resources { memory_used, memory_max, disk_free, disk_free_min } =
            Resources::read(shared);
        // Waiting jobs come before the reserve, since a checkpoint is what frees the logs' files.
        let is_starved = shared.starved_jobs.load(Relaxed) > 0 || !shared.reserve.refill();
        let shortage = if is_starved || disk_free < disk_free_min {
            Some(Shortage::Disk)
        } else {
            (memory_used > memory_max).then_some(Shortage::Memory)
        };
        // A publisher here fills queues on every node.
        let shortage = shortage.or(shared.peers.as_ref().and_then(|it| it.exchange(shortage)));
        if std::mem::replace(&mut self.shortage, shortage) != shortage {
            match shortage {
                Some(shortage) => tracing::warn!("publishers are blocked: {}", shortage.reason()),
                None => tracing::info!("publishers are no longer blocked"),
            }
            shared.send_to_all(|| Envelope::Shortage(shortage));
        }
    }
}

/// Resident memory that no file backs. The kernel can take mapped segments back by itself.
fn memory_used() -> Option<u64> {
    let statm = fs::read_to_string("/proc/self/statm").ok()?;
    let mut pages = statm.split(' ').skip(1).map(|field| field.parse::<u64>().ok());
    let (resident, shared) = (pages.next()??, pages.next()??);
    Some(resident.saturating_sub(shared) * rustix::param::page_size() as u64)
}

/// The machine's memory, or the lowest limit of any cgroup that this process is in.
fn memory_available() -> u64 {
    let system = rustix::system::sysinfo();
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limits =
        groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(':')? {
            ("", group) => Some(("/sys/fs/cgroup", group, "memory.max")),
            ("memory", group) => Some(("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes")),
            _ => None,
        });
    let limits = limits.flat_map(|(root, group, file)| {
        Path::new(group).ancestors().filter_map(move |group| {
            let path = format!("{root}{}/{file}", group.display());
            fs::read_to_string(path).ok()?.trim().parse().ok()
        })
    });
    limits.fold(system.totalram * u64::from(system.mem_unit), u64::min)
}
