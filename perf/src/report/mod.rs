//! A page of tables and plots, shown as text or as one HTML file that needs no other.

mod html;
pub mod plot;

use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result};

pub struct Page {
    pub title: String,
    /// The findings in brief.
    pub summary: Vec<String>,
    pub sections: Vec<Section>,
}

#[derive(Default)]
pub struct Section {
    pub title: String,
    /// Only HTML shows them.
    pub plots: Vec<plot::Svg>,
    /// Empty for a list of names and values.
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
    pub notes: Vec<String>,
}

impl Section {
    pub fn new(title: &str, headings: &[&str]) -> Self {
        let headings = headings.iter().map(|&heading| heading.to_owned()).collect();
        Self { title: title.to_owned(), headings, ..Self::default() }
    }

    pub fn fact(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.rows.push(vec![name.into(), value.into()]);
    }
}

impl fmt::Display for Page {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "# {}\n", self.title)?;
        self.summary.iter().try_for_each(|line| writeln!(f, "{line}"))?;
        self.sections.iter().try_for_each(|section| write!(f, "\n{section}"))
    }
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "## {}", self.title)?;
        let width = |column: usize| {
            let cells = self.rows.iter().chain([&self.headings]).filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
        };
        let widths: Vec<_> = (0..self.headings.len().max(1)).map(width).collect();
        let line = |cells: &[String]| {
            let figures = cells.iter().zip(&widths).skip(1);
            let figures: String = figures.map(|(cell, w)| format!(" {cell:>w$} |")).collect();
            match self.headings.len() {
                0 => format!("{:<1$}  {2}", cells[0], widths[0], cells[1]),
                _ => format!("| {:<1$} |{figures}", cells[0], widths[0]),
            }
        };
        if !self.rows.is_empty() {
            writeln!(f)?;
            if !self.headings.is_empty() {
                let rule: Vec<_> = widths.iter().map(|&width| "-".repeat(width)).collect();
                writeln!(f, "{}\n{}", line(&self.headings), line(&rule))?;
            }
        }
        self.rows.iter().try_for_each(|row| writeln!(f, "{}", line(row)))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "\n{note}"))
    }
}

/// Fails now, rather than after minutes of measuring, if `path` has no directory to go in.
pub fn check_destination(path: &Path) -> Result<()> {
    let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    anyhow::ensure!(
        directory.is_none_or(Path::is_dir) && !path.is_dir(),
        "cannot write {}: it must name a file in a directory that exists",
        path.display()
    );
    Ok(())
}

pub fn save(path: &Path, text: &str) -> Result<()> {
    fs::write(path, format!("{text}\n")).with_context(|| format!("cannot write {}", path.display()))
}

/// The generator's version and the machine that it runs on.
pub fn describe_generator() -> String {
    let cpu_info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpu_info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    format!(
        "leveret-perf {}, Linux {}, {}",
        env!("CARGO_PKG_VERSION"),
        kernel.trim(),
        model.map_or(std::env::consts::ARCH, |(_, name)| name)
    )
}
