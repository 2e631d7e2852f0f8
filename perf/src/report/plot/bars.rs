//! Ratios as horizontal bars, which grow from 1 along a logarithmic axis.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{COLOURS, FONT, GRID, LIMIT, Svg, span};

const ROW_HEIGHT: u32 = 24;
const AXIS_HEIGHT: u32 = 48;
const NAMES_WIDTH: u32 = 390;
const VALUES_WIDTH: u32 = 70;
const GAP: i32 = 8;

pub struct Bar {
    pub name: String,
    pub ratio: f64,
    /// Drawn as a line across the bar's row.
    pub mark: Option<f64>,
}

pub fn ratios(bars: &[Bar], title: &str, format: fn(f64) -> String) -> Result<Svg> {
    let values = bars.iter().flat_map(|bar| [bar.ratio, bar.mark.unwrap_or(1.0), 1.0]);
    let (x, rows) = (span(values, true), bars.len() as f64);
    Svg::draw(bars.len() as u32 * ROW_HEIGHT + AXIS_HEIGHT + 20, |canvas| {
        let mut chart = ChartBuilder::on(canvas)
            .margin(10)
            .margin_left(NAMES_WIDTH)
            .margin_right(VALUES_WIDTH)
            .x_label_area_size(AXIS_HEIGHT)
            .build_cartesian_2d(x.clone().log_scale(), 0.0..rows)?;
        chart
            .configure_mesh()
            .disable_y_mesh()
            .bold_line_style(GRID)
            .light_line_style(TRANSPARENT)
            .label_style(FONT)
            .x_desc(title)
            .x_label_formatter(&|&value| format(value))
            .draw()?;
        let text = |side| TextStyle::from(FONT).pos(Pos::new(side, VPos::Center));
        for (index, bar) in bars.iter().enumerate() {
            let middle = rows - index as f64 - 0.5;
            let corners = [(1.0, middle + 0.3), (bar.ratio, middle - 0.3)];
            chart.draw_series([Rectangle::new(corners, COLOURS[0].filled())])?;
            chart.draw_series(bar.mark.map(|at| {
                PathElement::new([(at, middle - 0.45), (at, middle + 0.45)], LIMIT.stroke_width(3))
            }))?;
            let [(left, y), (right, _)] =
                [x.start, x.end].map(|end| chart.backend_coord(&(end, middle)));
            canvas.draw_text(&bar.name, &text(HPos::Right), (left - GAP, y))?;
            canvas.draw_text(&format(bar.ratio), &text(HPos::Left), (right + GAP, y))?;
        }
        Ok(())
    })
}
