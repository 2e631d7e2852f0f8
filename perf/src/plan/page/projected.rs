//! The sections of a plan that hold projections, and the runs that check them.

use std::time::Duration;

use humantime::format_duration;

use super::{count, demand, percent};
use crate::plan::Plan;
use crate::plan::projection::{Recovery, Sizing};
use crate::plan::study::{Check, Verified};
use crate::report::Section;
use crate::units::{bytes, grouped, number, rate, time};

const UNKNOWN: &str = "unknown, since it was not measured";

pub fn sizing(plan: &Plan, sizing: &Sizing) -> Section {
    let known =
        |value: Option<f64>, format: fn(f64) -> String| value.map_or(UNKNOWN.into(), format);
    let whole = |value| format!("{value:.0}");
    let mut section = Section::new(&format!("Projected: {}", demand(plan)), &[]);
    section.fact("Capacity to provide", rate(sizing.capacity_rate));
    section.fact("Set-ups like the measured one", whole(sizing.setups));
    section.fact("Cores", known(sizing.cores, whole));
    let node = count(plan.scenario.demand.cores_per_node.get().into(), "core");
    section.fact(format!("Nodes of {node}"), known(sizing.nodes, whole));
    section.fact("Cores busy at the demand", known(sizing.cores_busy_at_demand, number));
    if let Some(consumers) = sizing.consumers {
        section.fact("Consumers, at least", whole(consumers));
    }
    section.fact("Network, in and out", format!("{}/s", bytes(sizing.network_bytes_per_second)));
    if sizing.setups > 1.0 {
        section.notes.push(format!(
            "This is beyond the measured limit. It assumes that the load splits into {} equal \
             parts, each with queues and clients of its own, which share no disk or network limit.",
            sizing.setups
        ));
        if plan.study.measured.bottleneck.is_in_clients() {
            let note = "The clients set that limit, so the broker may need less than this.";
            section.notes.push(note.to_owned());
        }
    }
    section.notes.push("Replicas and spare nodes come on top.".to_owned());
    section
}

pub fn recovery(plan: &Plan, recovery: &Recovery) -> Section {
    let outage = format_duration(plan.scenario.demand.outage);
    let mut section = Section::new(&format!("Projected: a consumer outage of {outage}"), &[]);
    section.fact("Backlog", format!("{} messages", grouped(recovery.backlog as u64)));
    let stored = plan.study.measured.footprint.and_then(|footprint| footprint.stored_bytes);
    let name = if stored.is_some() { "Disk space" } else { "Disk space, going by writes" };
    section.fact(name, recovery.disk_bytes.map_or(UNKNOWN.into(), bytes));
    let workload = &plan.scenario.workload;
    section.fact("Bodies alone", bytes(recovery.backlog * f64::from(workload.message_bytes)));
    let never = "never: the consumers did not gain on the producers";
    section.fact("Time to catch up", recovery.catch_up_seconds.map_or(never.into(), long_time));
    let note = "Scaled up from the short outage. A backlog too large for the page cache drains no \
                faster than the disk reads, and what a broker keeps in memory is not counted as disk.";
    section.notes.push(note.to_owned());
    section
}

pub fn checks(verified: &Verified) -> Section {
    let row = |title, check: Option<Check>, format: fn(f64) -> String| match check {
        Some(check) => {
            let error = format!("{:+.1}%", check.error() * 100.0);
            vec![title, format(check.predicted), format(check.measured), error]
        }
        None => vec![title, String::new(), "not measured".to_owned(), String::new()],
    };
    let headings = ["Figure", "Predicted", "Measured", "Error"];
    let mut section = Section::new("Predictions against later runs", &headings);
    section.rows = vec![
        row(format!("Broker CPU at {}", rate(verified.rate)), verified.cores, percent),
        row(
            format!("Catching up on {} messages", grouped(verified.backlog)),
            verified.catch_up_seconds,
            time,
        ),
    ];
    section
}

fn long_time(seconds: f64) -> String {
    match seconds {
        ..100.0 => time(seconds),
        _ => format_duration(Duration::from_secs(seconds as u64)).to_string(),
    }
}
