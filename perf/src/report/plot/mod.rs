//! Plots, drawn as SVG.

mod bars;

use std::ops::Range;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

pub use bars::{Bar, ratios};

const WIDTH: u32 = 900;
const FONT: (&str, u32) = ("sans-serif", 16);
const GRID: RGBColor = RGBColor(228, 231, 235);
/// Okabe and Ito's, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 3] =
    [RGBColor(0, 114, 178), RGBColor(0, 158, 115), RGBColor(230, 159, 0)];
const LIMIT: RGBColor = RGBColor(213, 94, 0);

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Only this module makes one, so it is safe to put in a page as it is.
pub struct Svg(String);

#[derive(Clone, Copy)]
pub struct Axis<'a> {
    pub title: &'a str,
    pub format: fn(f64) -> String,
    pub logarithmic: bool,
}

pub struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

pub struct Lines<'a> {
    pub x: Axis<'a>,
    pub y: Axis<'a>,
    pub series: Vec<Series>,
    /// A named level, drawn across the plot.
    pub limit: Option<(&'a str, f64)>,
}

impl Svg {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn draw(height: u32, paint: impl FnOnce(&Canvas) -> Result<()>) -> Result<Self> {
        let mut text = String::new();
        {
            let canvas = SVGBackend::with_string(&mut text, (WIDTH, height)).into_drawing_area();
            canvas.fill(&WHITE)?;
            paint(&canvas)?;
            canvas.present()?;
        }
        Ok(Self(text))
    }
}

impl Lines<'_> {
    pub fn draw(&self) -> Result<Svg> {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let x = span(points().map(|point| point.0), self.x.logarithmic);
        let levels = points().map(|point| point.1).chain(self.limit.map(|limit| limit.1));
        let y = span(levels, self.y.logarithmic);
        Svg::draw(340, |canvas| match (self.x.logarithmic, self.y.logarithmic) {
            (true, true) => self.paint(canvas, x.log_scale(), y.log_scale()),
            (true, false) => self.paint(canvas, x.log_scale(), y),
            (false, true) => self.paint(canvas, x, y.log_scale()),
            (false, false) => self.paint(canvas, x, y),
        })
    }

    fn paint<X, Y>(&self, canvas: &Canvas, x: X, y: Y) -> Result<()>
    where
        X: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
        Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
    {
        let mut chart = ChartBuilder::on(canvas)
            .margin(10)
            .margin_right(40)
            .x_label_area_size(48)
            .y_label_area_size(90)
            .build_cartesian_2d(x, y)?;
        chart
            .configure_mesh()
            .bold_line_style(GRID)
            .light_line_style(TRANSPARENT)
            .label_style(FONT)
            .x_desc(self.x.title)
            .y_desc(self.y.title)
            .x_label_formatter(&|&value| (self.x.format)(value))
            .y_label_formatter(&|&value| (self.y.format)(value))
            .draw()?;
        let key = |colour: RGBColor| {
            move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2))
        };
        for (series, &colour) in self.series.iter().zip(COLOURS.iter().cycle()) {
            let line = LineSeries::new(series.points.clone(), colour.filled().stroke_width(2));
            chart.draw_series(line.point_size(3))?.label(&series.name).legend(key(colour));
        }
        if let Some((name, level)) = self.limit {
            let ends = [(chart.x_range().start, level), (chart.x_range().end, level)];
            let line = DashedLineSeries::new(ends, 6, 4, LIMIT.stroke_width(2));
            chart.draw_series(line)?.label(name).legend(key(LIMIT));
        }
        Ok(chart
            .configure_series_labels()
            .position(SeriesLabelPosition::LowerRight)
            .background_style(WHITE.mix(0.85))
            .label_font(FONT)
            .draw()?)
    }
}

/// The range of an axis that shows all of `values`.
fn span(values: impl Iterator<Item = f64>, logarithmic: bool) -> Range<f64> {
    let positive = values.filter(|&value| value > 0.0).map(|value| (value, value));
    let (low, high) = positive.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((1.0, 1.0));
    if logarithmic { 10_f64.powf(low.log10().floor())..high * 2.0 } else { 0.0..high * 1.1 }
}
