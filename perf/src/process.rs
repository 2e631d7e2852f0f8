//! Child processes that are pinned to CPUs, measured through `/proc` and never left running.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::interrupt;
use crate::usage::Usage;

/// The longest that a wait goes without looking for an interrupt.
const WAKE_INTERVAL: Duration = Duration::from_millis(100);

/// Dropping it sends SIGKILL and waits for the exit.
pub struct Process {
    child: Child,
    /// The mutex only lets threads share the process.
    lines: Mutex<Receiver<String>>,
}

impl Process {
    pub fn spawn(command: &mut Command, cpus: &[usize]) -> Result<Self> {
        // A child inherits the mask, and sizes its thread pools by it as it starts.
        let spawned = on_cpus(cpus, || command.stdin(Stdio::null()).spawn())?;
        let mut child =
            spawned.with_context(|| format!("cannot run {}", command.get_program().display()))?;

        let (sender, lines) = mpsc::channel();
        if let Some(stdout) = child.stdout.take() {
            let mut output = BufReader::new(stdout).lines().map_while(Result::ok);
            thread::spawn(move || output.try_for_each(|line| sender.send(line)));
        }
        Ok(Self { child, lines: lines.into() })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub fn is_running(&mut self) -> Result<bool> {
        Ok(self.child.try_wait()?.is_none())
    }

    /// The next line of a piped stdout, or `None` at its end.
    pub fn next_line(&mut self, timeout: Duration) -> Result<Option<String>> {
        let started = Instant::now();
        while started.elapsed() < timeout {
            interrupt::check()?;
            match self.lines.get_mut().expect("it is never locked").recv_timeout(WAKE_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {}
                line => return Ok(line.ok()),
            }
        }
        bail!("it printed nothing for {} s", timeout.as_secs())
    }

    pub fn await_success(mut self) -> Result<()> {
        let status = self.child.wait()?;
        ensure!(status.success(), "it ended with {status}");
        Ok(())
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        Usage(self.id()).cpu_seconds()
    }

    pub fn anonymous_bytes(&self) -> Result<f64> {
        Usage(self.id()).anonymous_bytes()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only for a process that is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn allowed_cpus() -> Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect())
}

/// Runs `work` with this thread confined to `cpus`.
pub fn on_cpus<T>(cpus: &[usize], work: impl FnOnce() -> T) -> Result<T> {
    let before = sched_getaffinity(None)?;
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    sched_setaffinity(None, &set).with_context(|| format!("cannot run on CPUs {cpus:?}"))?;
    let outcome = work();
    sched_setaffinity(None, &before)?;
    Ok(outcome)
}

/// Sleeps, unless interrupted.
pub fn pause(span: Duration) -> Result<()> {
    let started = Instant::now();
    while let Some(left) = span.checked_sub(started.elapsed()) {
        interrupt::check()?;
        thread::sleep(left.min(WAKE_INTERVAL));
    }
    Ok(())
}

/// `what` says what holds once `is_so` does.
pub fn await_that(
    what: &str,
    patience: Duration,
    mut is_so: impl FnMut() -> Result<bool>,
) -> Result<()> {
    let started = Instant::now();
    while !is_so()? {
        ensure!(started.elapsed() < patience, "waited {patience:?} in vain until {what}");
        pause(WAKE_INTERVAL)?;
    }
    Ok(())
}

/// From now on, any other thread that wakes takes this one's CPU at once.
pub fn run_only_when_idle() -> Result<()> {
    let parameters = libc::sched_param { sched_priority: 0 };
    // SAFETY: the call only reads the parameters, which outlive it.
    #[expect(unsafe_code)]
    let result = unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &parameters) };
    ensure!(result == 0, "cannot lower a thread's priority: {}", std::io::Error::last_os_error());
    Ok(())
}
