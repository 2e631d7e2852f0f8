//! The broker under test: how to reach it and, if its process is known, what a load costs it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;
use rustix::thread::sched_getaffinity;

use crate::amqp::{Client, Endpoint};
use crate::interrupt;
use crate::load::{self, Options, Progress, Report};
use crate::usage::Usage;

/// A load is given up once the broker has blocked it for this long.
const BLOCKED_SECONDS_MAX: u64 = 30;

pub struct Subject {
    pub endpoint: Endpoint,
    pub process: Option<Usage>,
    pub data_directory: Option<PathBuf>,
}

/// What the broker used during a load's measured window.
#[derive(Clone, Copy)]
pub struct Cost {
    pub cpu_seconds: f64,
    pub busiest_thread_seconds: f64,
    /// Anonymous memory at the end.
    pub memory_bytes: f64,
    pub memory_growth_bytes: f64,
    pub written_bytes: Option<f64>,
}

impl Subject {
    pub fn connect(&self) -> Result<Client> {
        Client::connect(&self.endpoint)
    }

    pub fn cores_allowed(&self) -> Result<Option<usize>> {
        let Some(Usage(id)) = self.process else { return Ok(None) };
        let allowed = sched_getaffinity(Pid::from_raw(id.try_into()?));
        Ok(Some(allowed.with_context(|| format!("cannot see process {id}"))?.count() as usize))
    }

    /// The disk space that its data takes up.
    pub fn stored_bytes(&self) -> Result<Option<f64>> {
        let Some(path) = &self.data_directory else { return Ok(None) };
        let bytes =
            allocated_bytes(path).with_context(|| format!("cannot read {}", path.display()));
        Ok(Some(bytes? as f64))
    }

    /// Fails if a message was lost, duplicated or out of order.
    pub fn load(&self, options: &Options) -> Result<(Report, Option<Cost>)> {
        let read = || self.process.map(Reading::take).transpose();
        let (mut opened, mut closed) = (Ok(None), Ok(None));
        let options = Options { blocked_seconds_max: Some(BLOCKED_SECONDS_MAX), ..options.clone() };
        let observe = |progress| match progress {
            Progress::WindowOpened => opened = read(),
            Progress::WindowClosed => closed = read(),
            Progress::Second(_) => {}
        };
        let report = load::run(&options, || self.connect(), observe)?;
        interrupt::check()?;
        ensure!(
            report.blocked_seconds < BLOCKED_SECONDS_MAX,
            "the broker blocked publishing for {BLOCKED_SECONDS_MAX} s; is it short of memory or disk?"
        );
        report.check()?;
        Ok((report, opened?.zip(closed?).map(|(before, after)| after.since(&before))))
    }
}

fn allocated_bytes(directory: &Path) -> io::Result<u64> {
    let size = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if metadata.is_dir() { allocated_bytes(&entry.path()) } else { Ok(metadata.blocks() * 512) }
    };
    // The broker deletes files while we look.
    let is_gone = |size: &io::Result<u64>| {
        size.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    };
    fs::read_dir(directory)?.map(size).filter(|size| !is_gone(size)).sum()
}

struct Reading {
    cpu_seconds: f64,
    thread_seconds: HashMap<OsString, f64>,
    memory_bytes: f64,
    written_bytes: Option<f64>,
}

impl Reading {
    fn take(process: Usage) -> Result<Self> {
        Ok(Self {
            cpu_seconds: process.cpu_seconds()?,
            thread_seconds: process.thread_cpu_seconds()?,
            memory_bytes: process.anonymous_bytes()?,
            written_bytes: process.written_bytes(),
        })
    }

    fn since(&self, before: &Self) -> Cost {
        let threads = self.thread_seconds.iter();
        let used = threads.map(|(id, now)| now - before.thread_seconds.get(id).unwrap_or(&0.0));
        Cost {
            cpu_seconds: self.cpu_seconds - before.cpu_seconds,
            busiest_thread_seconds: used.fold(0.0, f64::max),
            memory_bytes: self.memory_bytes,
            memory_growth_bytes: self.memory_bytes - before.memory_bytes,
            written_bytes: self.written_bytes.zip(before.written_bytes).map(|(now, was)| now - was),
        }
    }
}
