//! What a migration shows: its findings, its progress, and each queue's counts at the end.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::haul::Load;
use super::source::{self, Counts, Source};
use super::survey::Finding;
use crate::cli::Outcome;
use crate::cli::ctl::{Client, Column, Output};

/// A bar on a terminal, and otherwise a line now and then.
pub struct Progress<'a> {
    output: &'a Output,
    bar: ProgressBar,
    line: (Instant, String),
}

const LINE_INTERVAL: Duration = Duration::from_secs(5);
/// RabbitMQ counts some queues only every five seconds.
const LAG_MAX: Duration = Duration::from_secs(11);
const RECOUNT_INTERVAL: Duration = Duration::from_millis(500);

impl<'a> Progress<'a> {
    pub fn new(output: &'a Output) -> Self {
        let style =
            ProgressStyle::with_template("{bar:30} {human_pos} of {human_len} messages, {msg}");
        let bar = if output.is_quiet() { ProgressBar::hidden() } else { ProgressBar::new(0) };
        let bar = bar.with_style(style.expect("the template is valid"));
        Self { output, bar, line: (Instant::now(), String::new()) }
    }

    pub fn show(&mut self, loads: &[Load]) {
        let moved: u64 = loads.iter().map(|load| load.moved).sum();
        let total = loads.iter().map(|load| load.queue.messages.max(load.moved)).sum();
        let over = loads.iter().filter(|load| load.is_over()).count();
        let mut queues = format!("{over} of {} queues done", loads.len());
        if let Some((load, trouble)) = loads.iter().find_map(|it| Some((it, it.trouble.as_ref()?)))
        {
            queues += &format!("; {:?}: {trouble:?}", load.queue.name);
        }
        let line = format!("Moved {moved} of {total} messages, {queues}");
        if self.bar.is_hidden() && self.line.0.elapsed() >= LINE_INTERVAL && line != self.line.1 {
            self.output.progress(&line);
            self.line = (Instant::now(), line);
        }
        self.bar.set_length(total);
        self.bar.set_position(moved);
        self.bar.set_message(queues);
    }
}

pub fn findings(findings: &[Finding], output: &Output) -> Outcome {
    let row = |it: &Finding| json!({"not_carried_over": it.what, "reason": it.why, "needs_partial": it.is_obstacle});
    let rows: Vec<_> = findings.iter().map(row).collect();
    output.table(&columns(["not_carried_over", "reason", "needs_partial"]), &rows)
}

/// A source that has gone away by now leaves its column empty.
pub fn counts(loads: &[Load], source: &Source, target: &Client, output: &Output) -> Outcome {
    let (left, here) = (settled_counts(loads, source), source::counts(&source::queues(target)?));
    let row = |load: &Load| {
        let place = place(load);
        json!({
            "vhost": place.0, "queue": place.1, "moved": load.moved,
            "left": left.get(&place), "here": here.get(&place), "trouble": load.trouble,
        })
    };
    let rows: Vec<_> = loads.iter().map(row).collect();
    output.table(&columns(["vhost", "queue", "moved", "left", "here", "trouble"]), &rows)
}

fn settled_counts(loads: &[Load], source: &Source) -> Counts {
    let started = Instant::now();
    loop {
        let Ok(counts) = source::queues(&source.api).as_ref().map(source::counts) else {
            return Counts::new();
        };
        let mut emptied = loads.iter().filter(|it| !it.queue.is_stream && it.trouble.is_none());
        if started.elapsed() > LAG_MAX
            || emptied.all(|it| counts.get(&place(it)).is_none_or(|left| *left == 0))
        {
            return counts;
        }
        source.api.pause(RECOUNT_INTERVAL);
    }
}

fn place(load: &Load) -> (String, String) {
    (load.queue.vhost.clone(), load.queue.name.clone())
}

fn columns<const N: usize>(names: [&'static str; N]) -> [Column; N] {
    names.map(|name| Column { name, path: name })
}
