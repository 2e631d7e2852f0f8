//! What a process on this machine has used, as `/proc` tells it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;

use anyhow::{Context, Result};
use rustix::param::clock_ticks_per_second;

/// Holds the id of the process.
#[derive(Clone, Copy)]
pub struct Usage(pub u32);

impl Usage {
    /// User and system time so far, over all threads.
    pub fn cpu_seconds(self) -> Result<f64> {
        self.cpu_seconds_in("stat")
    }

    /// The same for each thread, by its id.
    pub fn thread_cpu_seconds(self) -> Result<HashMap<OsString, f64>> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0))?.flatten();
        // A thread may end between the listing and the reading.
        let seconds = |id: OsString| {
            let seconds = self.cpu_seconds_in(&format!("task/{}/stat", id.display())).ok()?;
            Some((id, seconds))
        };
        Ok(threads.filter_map(|thread| seconds(thread.file_name())).collect())
    }

    /// Resident memory that no file backs, which the kernel therefore cannot take away.
    pub fn anonymous_bytes(self) -> Result<f64> {
        let bytes = parse_anonymous_bytes(&self.read("status")?);
        Ok(bytes.context("the process has exited")? as f64)
    }

    /// Bytes sent towards a disk so far. Only the process's owner and root may know.
    pub fn written_bytes(self) -> Option<f64> {
        let io = self.read("io").ok()?;
        io.lines().find_map(|line| line.strip_prefix("write_bytes: "))?.parse().ok()
    }

    fn cpu_seconds_in(self, file: &str) -> Result<f64> {
        let ticks = parse_cpu_ticks(&self.read(file)?).context("no CPU time in /proc")?;
        Ok(ticks as f64 / clock_ticks_per_second() as f64)
    }

    fn read(self, file: &str) -> Result<String> {
        let path = format!("/proc/{}/{file}", self.0);
        fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))
    }
}

/// All CPUs' clock ticks so far, and those for which a hypervisor ran something else.
#[derive(Clone, Copy)]
pub struct MachineTicks {
    all: u64,
    stolen: u64,
}

impl MachineTicks {
    pub fn read() -> Result<Self> {
        Self::parse(&fs::read_to_string("/proc/stat")?).context("no CPU time in /proc/stat")
    }

    pub fn percent_stolen_since(self, earlier: Self) -> f64 {
        100.0 * (self.stolen - earlier.stolen) as f64 / (self.all - earlier.all).max(1) as f64
    }

    fn parse(stat: &str) -> Option<Self> {
        let fields = stat.split_whitespace().skip(1).take(8);
        let ticks: Vec<u64> = fields.map_while(|field| field.parse().ok()).collect();
        Some(Self { all: ticks.iter().sum(), stolen: *ticks.get(7)? })
    }
}

fn parse_cpu_ticks(stat: &str) -> Option<u64> {
    // The second field is a name in parentheses, which may itself hold spaces and parentheses.
    let mut fields = stat.rsplit_once(") ")?.1.split(' ').skip(11).map(str::parse::<u64>);
    let (user, system) = (fields.next()?.ok()?, fields.next()?.ok()?);
    Some(user + system)
}

fn parse_anonymous_bytes(status: &str) -> Option<u64> {
    let field = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
    Some(field.strip_suffix("kB")?.trim().parse::<u64>().ok()? * 1024)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_is_found_whatever_the_process_is_called() {
        let stat = "42 (a (b) c) S 1 42 42 0 -1 4194560 900 0 3 0 250 75 11 12 20 0 4 0 1000";

        assert_eq!(parse_cpu_ticks(stat), Some(325));
    }

    #[test]
    fn stolen_time_is_a_share_of_all_time() {
        let [before, after] = ["cpu  10 0 10 70 0 0 0 10 5 0", "cpu  40 0 30 100 0 0 0 30 9 0"]
            .map(|stat| MachineTicks::parse(stat).unwrap());

        assert_eq!(after.percent_stolen_since(before), 20.0);
    }

    #[test]
    fn only_anonymous_memory_counts() {
        let status = "VmRSS:\t   9000 kB\nRssAnon:\t   2000 kB\nRssFile:\t   7000 kB\n";

        assert_eq!(parse_anonymous_bytes(status), Some(2_048_000));
    }
}
