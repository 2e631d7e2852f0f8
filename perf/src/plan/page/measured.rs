//! The sections of a plan that hold what was measured.

use anyhow::Result;

use super::{if_measured, percent};
use crate::plan::Plan;
use crate::plan::measured::{Footprint, Outage, Step};
use crate::report::Section;
use crate::report::plot::{Axis, Lines, Series, Svg};
use crate::units::{bytes, grouped, rate, time};

pub fn steps(plan: &Plan) -> Result<Section> {
    let (measured, name) = (&plan.study.measured, plan.scenario.objective.percentile.name());
    let headings =
        ["Offered", "Delivered", "Median", name, "Broker CPU", "CPU a message", "Memory", "Result"];
    let mut section = Section::new("Measured: latency against load", &headings);
    for step in measured.steps.iter().chain([&measured.flat_out]) {
        section.rows.push(vec![
            step.offered_rate.map_or("flat out".to_owned(), rate),
            rate(step.delivered_rate),
            time(step.median_seconds),
            time(step.latency_seconds),
            step.broker_cores.map(percent).unwrap_or_default(),
            step.cpu_seconds_per_message().map(time).unwrap_or_default(),
            step.memory_bytes.map(bytes).unwrap_or_default(),
            step.offered_rate.map_or("", |_| step.verdict.name()).to_owned(),
        ]);
    }
    section.plots = plots(plan)?;
    section.notes.push(format!(
        "Rates count each message once, however many queues it goes to. 100% is one core, of \
         which the generator used {} when flat out.",
        percent(measured.flat_out.generator_cores)
    ));
    if measured.steps.iter().skip_while(|step| step.held()).any(Step::held) {
        let note = "A rate below the limit failed twice, so the objective is not safely met. \
                    Longer runs, or a quieter machine, will tell whether that was chance.";
        section.notes.push(note.to_owned());
    }
    if measured.steps.last().is_some_and(Step::held) {
        section.notes.push("Even the highest rate held, so the limit may be higher.".to_owned());
    }
    Ok(section)
}

pub fn costs(limit: &Step) -> Section {
    let title = format!("Measured: the cost of a message at {}", rate(limit.rate()));
    let mut section = Section::new(&title, &[]);
    section.fact("CPU", if_measured(limit.cpu_seconds_per_message(), time));
    section.fact("Written to disk", if_measured(limit.disk_bytes_per_message, bytes));
    section.fact("Network, in and out", bytes(limit.network_bytes_per_message));
    section
}

pub fn footprint(each: &Footprint) -> Section {
    let mut section = Section::new("Measured: the cost of a message in a backlog", &[]);
    section.fact("Disk space", if_measured(each.stored_bytes, bytes));
    section.fact("Written to disk", if_measured(each.written_bytes, bytes));
    section.fact("Memory", if_measured(each.memory_bytes, bytes));
    section.fact("Averaged over", format!("{} messages", grouped(each.messages)));
    section
}

pub fn outage(sample: &Outage) -> Section {
    let mut section = Section::new("Measured: a short consumer outage", &[]);
    section.fact("Backlog", format!("{} messages", grouped(sample.backlog)));

    section.fact("Live traffic", rate(sample.live_rate));
    let ending = if sample.caught_up { "Caught up after" } else { "Still behind after" };
    section.fact(ending, time(sample.seconds));
    section.fact("The backlog shrank by", rate(sample.gain_rate));
    if let Some([low, high]) = sample.gain_rate_spread {
        section.fact("Lowest and highest round", format!("{} to {}", rate(low), rate(high)));
    }
    section
}

fn plots(plan: &Plan) -> Result<Vec<Svg>> {
    let objective = plan.scenario.objective;
    let series = |name: &str, figure: fn(&Step) -> Option<f64>| {
        let steps = plan.study.measured.steps.iter();
        let points = steps.filter_map(|step| Some((step.rate(), figure(step)?))).collect();
        Series { name: name.to_owned(), points }
    };
    let x = Axis { title: "Offered load", format: rate, logarithmic: false };
    let latency = Lines {
        x,
        y: Axis { title: "Latency", format: time, logarithmic: true },
        series: vec![
            series(objective.percentile.name(), |step| Some(step.latency_seconds)),
            series("median", |step| Some(step.median_seconds)),
        ],
        limit: Some(("objective", objective.latency.as_secs_f64())),
    };
    let cpu = Lines {
        x,
        y: Axis { title: "CPU, where 100% is a core", format: percent, logarithmic: false },
        series: vec![series("broker", |step| step.broker_cores)],
        limit: None,
    };
    let drawable = [latency, cpu].into_iter().filter(|plot| !plot.series[0].points.is_empty());
    drawable.map(|plot| plot.draw()).collect()
}
