//! Words a plan for people. Each section holds either measured or projected figures, never both.

mod measured;
mod projected;

use anyhow::Result;
use humantime::format_duration;

use super::Plan;
use super::scenario::{QueueType, Workload};
use crate::report::{Page, Section};
use crate::units;

pub fn build(plan: &Plan) -> Result<Page> {
    let study = &plan.study;
    let mut sections = vec![measured::steps(plan)?];
    sections.extend(study.measured.limit.as_ref().map(measured::costs));
    sections.extend(study.measured.footprint.as_ref().map(measured::footprint));
    sections.extend(study.measured.outage.as_ref().map(measured::outage));
    if let Some(answers) = &study.projected {
        sections.push(projected::sizing(plan, &answers.sizing));
        sections.push(projected::recovery(plan, &answers.outage));
    }
    sections.extend(study.verified.as_ref().map(projected::checks));
    sections.push(setup(plan));
    let title = format!("Capacity plan: {}", plan.scenario.name);
    Ok(Page { title, summary: summary(plan), sections })
}

fn summary(plan: &Plan) -> Vec<String> {
    let (measured, objective) = (&plan.study.measured, plan.scenario.objective);
    let held = measured.limit.map_or("at no rate that was tried".to_owned(), |limit| {
        format!("up to {}", units::rate(limit.rate()))
    });
    let mut lines = vec![
        format!(
            "Measured: {} held a {} of {} {held}.",
            plan.setup.broker,
            objective.percentile.name(),
            format_duration(objective.latency)
        ),
        format!("Bottleneck: {}.", measured.bottleneck.explain()),
    ];
    if let Some(sizing) = plan.study.projected.as_ref().map(|answers| &answers.sizing) {
        let needs = match sizing.cores.zip(sizing.nodes) {
            Some((cores, nodes)) => format!("{} on {}", count(cores, "core"), count(nodes, "node")),
            None => format!("{} like this one", count(sizing.setups, "broker")),
        };
        lines.push(format!("Projected: {} needs {needs}.", demand(plan)));
    }
    if measured.flat_out.broker_cores.is_none() {
        lines.push(
            "Not measured: CPU, memory and disk writes, which need the broker's --pid.".to_owned(),
        );
    } else if measured.flat_out.disk_bytes_per_message.is_none() {
        lines.push(
            "Not measured: disk writes, which /proc shows only to the broker's user.".to_owned(),
        );
    }
    if measured.footprint.is_some_and(|footprint| footprint.stored_bytes.is_none()) {
        lines.push("Not measured: disk space, which needs the broker's --data-dir.".to_owned());
    }
    lines
}

fn setup(plan: &Plan) -> Section {
    let (setup, workload) = (&plan.setup, &plan.scenario.workload);
    let &Workload { confirms, prefetch, ack_every, .. } = workload;
    let unless_zero = |number: u32, none: &str, text| if number == 0 { none.into() } else { text };
    let kind = if workload.queue_type == QueueType::Quorum { "quorum" } else { "classic" };
    let routing = if workload.fanout { "every queue" } else { "one queue" };
    let durability = if workload.persistent { "persistent" } else { "transient" };
    let confirms = unless_zero(confirms, "no confirms", format!("{confirms} confirms in flight"));
    let prefetch = unless_zero(prefetch.into(), "no prefetch", format!("prefetch {prefetch}"));
    let acks = unless_zero(ack_every.into(), "no acks", format!("an ack every {ack_every}"));
    let work = format_duration(workload.work);

    let mut section = Section::new("Set-up", &[]);
    section.fact("Broker", format!("{}, {}", setup.broker, setup.placement));
    section.fact("Generator", &setup.generator);
    section.fact("Queues", format!("{}, {kind}", workload.queues));
    let size = workload.message_bytes;
    section.fact("Messages", format!("{size} B, {durability}, each to {routing}"));
    section.fact("Producers", format!("{}, {confirms}", workload.producers));
    section
        .fact("Consumers", format!("{}, {prefetch}, {acks}, {work} of work", workload.consumers));
    let (seconds, warmup) = (setup.seconds, setup.warmup_seconds);
    section.fact("Each run", format!("{seconds} s, after {warmup} s of warm-up"));
    let rounds = count(setup.rounds.into(), "run");
    section.fact("Figures that projections rest on", format!("the median of {rounds}"));
    section
}

fn demand(plan: &Plan) -> String {
    let demand = plan.scenario.demand;
    format!("{} with {:.0}% headroom", units::rate(demand.rate), demand.headroom * 100.0)
}

fn count(number: f64, noun: &str) -> String {
    format!("{number:.0} {noun}{}", if number == 1.0 { "" } else { "s" })
}

fn if_measured(value: Option<f64>, format: impl Fn(f64) -> String) -> String {
    value.map_or("not measured".to_owned(), format)
}

fn percent(cores: f64) -> String {
    format!("{}%", units::number(cores * 100.0))
}
