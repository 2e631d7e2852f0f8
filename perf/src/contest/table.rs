//! Lays the results out as a Markdown table that also reads well in a terminal.

use super::score::{Metric, Outcome, Row, Target, Unit, Verdict};

use crate::units;

pub const HEADINGS: [&str; 9] = [
    "Workload",
    "Leveret",
    "RabbitMQ",
    "Ratio",
    "Target",
    "Result",
    "L CPU/msg",
    "R CPU/msg",
    "CPU ratio",
];
const GENERATOR_BOUND_NOTE: &str = "† The generator's core was full, and the broker's was not.";

type Cells = [String; HEADINGS.len()];

pub fn render(rows: &[Row]) -> String {
    let mut lines: Vec<Cells> = vec![HEADINGS.map(String::from)];
    lines.extend(rows.iter().map(cells));
    let widths: [usize; HEADINGS.len()] = std::array::from_fn(|column| {
        lines.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0)
    });
    lines.insert(1, widths.map(|width| "-".repeat(width)));

    let mut text = String::from("\n");
    for [title, figures @ ..] in &lines {
        text += &format!("| {title:<0$} |", widths[0]);
        for (figure, width) in figures.iter().zip(&widths[1..]) {
            text += &format!(" {figure:>width$} |");
        }
        text.push('\n');
    }
    for note in notes(rows) {
        text += &format!("\n{note}\n");
    }
    text
}

pub fn cells(row: &Row) -> Cells {
    let cpu = |outcome: &Outcome| outcome.median()?.broker_cpu_seconds_per_message.map(units::time);
    let verdict = row.verdict().map(|verdict| match verdict {
        Verdict::Met => "met",
        Verdict::MetOnCpu => "met on CPU",
        Verdict::Missed => "missed",
    });
    [
        Some(row.metric.title.to_owned()),
        figure(&row.leveret, row.metric.unit),
        figure(&row.rabbitmq, row.metric.unit),
        row.ratio().map(ratio),
        target(row.metric),
        verdict.map(String::from),
        cpu(&row.leveret),
        cpu(&row.rabbitmq),
        row.cpu_ratio().map(ratio),
    ]
    .map(Option::unwrap_or_default)
}

pub fn figure(outcome: &Outcome, unit: Unit) -> Option<String> {
    match outcome {
        Outcome::Refused(_) => Some("refused".to_owned()),
        Outcome::Failed(_) => Some("failed".to_owned()),
        Outcome::NotRun | Outcome::Measured(_) => outcome.median().map(|sample| {
            format!(
                "{}{}",
                if sample.generator_bound { "†" } else { "" },
                unit.format(sample.value)
            )
        }),
    }
}

pub fn ratio(ratio: f64) -> String {
    if ratio < 0.5 {
        format!("1/{}", units::number(1.0 / ratio))
    } else {
        Unit::Times.format(ratio)
    }
}

fn target(metric: Metric) -> Option<String> {
    Some(match metric.target {
        Target::None => return None,
        Target::Multiple(times) => format!("{times}×"),
        Target::Fraction(1.0) => "lower".to_owned(),
        Target::Fraction(divisor) => format!("1/{divisor}"),
        Target::AtMost(limit) => format!("≤ {}", metric.unit.format(limit)),
        Target::AtLeast(limit) => format!("≥ {}", metric.unit.format(limit)),
        Target::FasterOnCpuFraction(divisor) => format!("higher, on 1/{divisor} CPU"),
    })
}

pub fn notes(rows: &[Row]) -> Vec<String> {
    let mut notes = Vec::new();
    for row in rows {
        for (kind, outcome) in row.outcomes() {
            let note = match outcome {
                Outcome::Refused(why) | Outcome::Failed(why) => {
                    format!("{} on {}: {why}", row.workload, kind.name())
                }
                _ if outcome.median().is_some_and(|sample| sample.generator_bound) => {
                    GENERATOR_BOUND_NOTE.to_owned()
                }
                _ => continue,
            };
            if !notes.contains(&note) {
                notes.push(note);
            }
        }
    }
    notes
}

#[cfg(test)]
mod tests {
    use super::super::Sample;
    use super::*;

    #[test]
    fn a_row_shows_figures_ratios_and_verdict() {
        let metric = Metric { title: "p99", unit: Unit::Seconds, target: Target::Fraction(6.0) };
        let sample =
            |value, cpu| Sample { broker_cpu_seconds_per_message: Some(cpu), ..Sample::of(value) };
        let mut row = Row::new("latency", metric);
        row.leveret.add(sample(0.0002, 30e-6));
        row.rabbitmq.add(sample(0.002, 20e-6));

        assert_eq!(
            cells(&row),
            ["p99", "200 µs", "2.00 ms", "1/10.0", "1/6", "met", "30.0 µs", "20.0 µs", "1.50×"]
        );
    }

    #[test]
    fn a_refusal_is_shown_with_its_reason_and_no_verdict() {
        let metric =
            Metric { title: "Stream", unit: Unit::PerSecond, target: Target::Multiple(40.0) };
        let mut row = Row::new("stream", metric);
        row.leveret = Outcome::Refused("406".to_owned());
        row.rabbitmq.add(Sample::of(12_000.0));

        assert_eq!(cells(&row)[1..6], ["refused", "12.0k/s", "", "40×", ""]);
        assert!(render(&[row]).ends_with("|\n\nstream on Leveret: 406\n"));
    }
}
