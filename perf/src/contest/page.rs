//! What is shown beside the table of medians: spread, scaling, the set-up and a plot of the ratios.

use anyhow::Result;
use serde::Serialize;

use super::score::{Outcome, Row, Target, Unit, Verdict};
use super::table;
use crate::report::plot::{self, Bar, Svg};
use crate::report::{Page, Section};

/// What it takes to repeat a contest.
#[derive(Serialize)]
pub struct Setup {
    /// Each one's version, CPUs and settings.
    pub brokers: Vec<String>,
    pub generator: String,
    pub method: String,
    /// The share of CPU time that a hypervisor gave to others meanwhile.
    pub percent_stolen: f64,
}

pub fn build(rows: &[Row], setup: &Setup) -> Result<Page> {
    let mut medians = Section::new("Medians", &table::HEADINGS);
    medians.rows = rows.iter().map(|row| table::cells(row).into()).collect();
    medians.plots.extend(ratios(rows)?);
    medians.notes = table::notes(rows);

    let verdicts: Vec<_> = rows.iter().filter_map(Row::verdict).collect();
    let met = verdicts.iter().filter(|verdict| **verdict != Verdict::Missed).count();
    let summary = format!(
        "Leveret met {met} of the {} targets that could be judged. Every figure was measured, \
         with the brokers taking turns.",
        verdicts.len()
    );
    let sections = [medians].into_iter().chain(details(rows, setup)).collect();
    Ok(Page { title: "Broker comparison".to_owned(), summary: vec![summary], sections })
}

/// The sections after the medians, less those with nothing to show.
pub fn details(rows: &[Row], setup: &Setup) -> Vec<Section> {
    let mut facts = Section::new("Set-up", &[]);
    setup.brokers.iter().for_each(|broker| facts.fact("Broker", broker));
    facts.fact("Generator", &setup.generator);
    facts.fact("Method", &setup.method);
    facts.fact("Stolen", format!("{:.1}% of CPU time", setup.percent_stolen));
    [spread(rows), scaling(rows), facts].into_iter().filter(|part| !part.rows.is_empty()).collect()
}

/// Absent unless both brokers were measured.
pub fn ratios(rows: &[Row]) -> Result<Option<Svg>> {
    let bars = bars(rows);
    let title = "Times better than RabbitMQ; a line marks the target";
    (!bars.is_empty()).then(|| plot::ratios(&bars, title, table::ratio)).transpose()
}

fn bars(rows: &[Row]) -> Vec<Bar> {
    let bar = |row: &Row| {
        let ratio = row.ratio()?;
        // An indented title continues the one above, which a plot's right-aligned names would hide.
        let name = match row.metric.title.strip_prefix("  ") {
            Some(rest) => format!("{}: {}", row.workload, rest.trim_start()),
            None => row.metric.title.to_owned(),
        };
        let mark = match row.metric.target {
            Target::Multiple(times) | Target::Fraction(times) => Some(times),
            _ => None,
        };
        let more_is_better = row.metric.unit == Unit::PerSecond;
        Some(Bar { name, ratio: if more_is_better { ratio } else { 1.0 / ratio }, mark })
    };
    rows.iter().filter_map(bar).collect()
}

fn spread(rows: &[Row]) -> Section {
    let mut section =
        Section::new("Lowest and highest round", &["Workload", "Leveret", "RabbitMQ"]);
    for row in rows {
        let [ours, theirs] = [&row.leveret, &row.rabbitmq].map(|of| range(of, row.metric.unit));
        if ours.is_some() || theirs.is_some() {
            let cells = [Some(row.metric.title.to_owned()), ours, theirs];
            section.rows.push(cells.map(Option::unwrap_or_default).into());
        }
    }
    section
}

fn scaling(rows: &[Row]) -> Section {
    let headings = ["Workload", "Shards", "Leveret", "Against the first", "Lowest and highest"];
    let mut section = Section::new("Scaling with shards", &headings);
    for row in rows.iter().filter(|row| !row.more_shards.is_empty()) {
        let first = row.leveret.median().map(|sample| sample.value).filter(|&value| value > 0.0);
        let more = row.more_shards.iter().map(|(&shards, outcome)| (shards, outcome));
        for (shards, outcome) in [(row.shards, &row.leveret)].into_iter().chain(more) {
            let multiple = outcome.median().zip(first).map(|(sample, first)| sample.value / first);
            let cells = [
                (shards == row.shards).then(|| row.metric.title.to_owned()),
                Some(shards.to_string()),
                table::figure(outcome, row.metric.unit),
                multiple.map(|multiple| Unit::Times.format(multiple)),
                range(outcome, row.metric.unit),
            ];
            section.rows.push(cells.map(Option::unwrap_or_default).into());
        }
    }
    section
}

/// Absent for fewer than two rounds.
fn range(outcome: &Outcome, unit: Unit) -> Option<String> {
    let Outcome::Measured(samples) = outcome else { return None };
    let values = || samples.iter().map(|sample| sample.value);
    let (low, high) = (values().reduce(f64::min)?, values().reduce(f64::max)?);
    (samples.len() > 1).then(|| format!("{} to {}", unit.format(low), unit.format(high)))
}

#[cfg(test)]
mod tests {
    use super::super::{Metric, Sample};
    use super::*;

    fn row(unit: Unit, target: Target, leveret: &[f64], rabbitmq: f64) -> Row {
        let mut row = Row::new("test", Metric { title: "Test", unit, target });
        leveret.iter().for_each(|&value| row.leveret.add(Sample::of(value)));
        row.rabbitmq.add(Sample::of(rabbitmq));
        row
    }

    #[test]
    fn a_longer_bar_is_better_whatever_the_unit() {
        let rows = [
            row(Unit::PerSecond, Target::Multiple(5.0), &[8.0], 2.0),
            row(Unit::Seconds, Target::Fraction(6.0), &[1.0], 4.0),
            row(Unit::Bytes, Target::AtMost(9.0), &[4.0], 2.0),
        ];

        let bars: Vec<_> = bars(&rows).iter().map(|bar| (bar.ratio, bar.mark)).collect();
        assert_eq!(bars, [(4.0, Some(5.0)), (4.0, Some(6.0)), (0.5, None)]);
        assert!(ratios(&rows).unwrap().is_some() && ratios(&[]).unwrap().is_none());
    }

    #[test]
    fn spread_and_scaling_show_only_what_was_run() {
        let mut rows = [row(Unit::PerSecond, Target::None, &[300.0, 100.0, 200.0], 10.0)];
        assert_eq!(spread(&rows).rows, [["Test", "100/s to 300/s", ""]]);
        assert!(scaling(&rows).rows.is_empty());

        rows[0].more_shards.insert(4, Outcome::Measured(vec![Sample::of(700.0)]));
        assert_eq!(scaling(&rows).rows[1], ["", "4", "700/s", "3.50×", ""]);
    }
}
