//! Tables and JSON on standard output.

use std::io::{ErrorKind, IsTerminal, Write, stderr, stdout};

use serde_json::{Map, Value, json};
use unicode_width::UnicodeWidthStr;

use super::Outcome;
use super::verb::Column;

#[derive(clap::Args)]
pub struct Output {
    /// Print no remarks, only what was asked for
    #[arg(short, long, global = true)]
    quiet: bool,
    /// Both --quiet and --no-table-headers
    #[arg(short, long, global = true)]
    silent: bool,
    /// Leave out a table's first line
    #[arg(long, global = true)]
    no_table_headers: bool,
    /// A table has tabs in a pipe and is aligned on a terminal; a pretty_table is always aligned
    #[arg(long, global = true, value_enum, default_value_t = Formatter::Table)]
    formatter: Formatter,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Formatter {
    Table,
    PrettyTable,
    Json,
}

impl Output {
    pub fn table(&self, columns: &[Column], rows: &[Value]) -> Outcome {
        if self.formatter == Formatter::Json {
            let pick = |row| -> Map<_, _> {
                columns.iter().map(|c| (c.name.into(), field(row, c.path).clone())).collect()
            };
            return write_json(&rows.iter().map(pick).collect());
        }
        let header = columns.iter().map(|column| column.name.to_owned()).collect();
        let header = (!self.silent && !self.no_table_headers).then_some(header);
        let cells = |row| columns.iter().map(|c| cell(c.name, field(row, c.path))).collect();
        self.lines(header.into_iter().chain(rows.iter().map(cells)).collect())
    }

    /// A line for each of one object's fields.
    pub fn record(&self, fields: Vec<(&str, Value)>) -> Outcome {
        match self.formatter {
            Formatter::Json => write_json(&fields.into_iter().collect()),
            _ => self.lines(fields.iter().map(|(k, v)| vec![k.to_string(), cell(k, v)]).collect()),
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.quiet || self.silent
    }

    /// A line on standard error, about work that is going on.
    pub fn progress(&self, words: &str) {
        if !self.is_quiet() {
            writeln!(stderr(), "{}", harmless(words)).ok();
        }
    }

    pub fn done(&self) -> Outcome {
        self.remark("", json!({}))
    }

    /// Says how a change went: in words, or in the fields of `facts`.
    pub fn remark(&self, words: &str, mut facts: Value) -> Outcome {
        if self.formatter == Formatter::Json {
            facts["result"] = "ok".into();
            write_json(&facts)
        } else if self.is_quiet() || words.is_empty() {
            Ok(())
        } else {
            write_out(harmless(words) + "\n")
        }
    }

    fn lines(&self, lines: Vec<Vec<String>>) -> Outcome {
        if self.formatter == Formatter::Table && !stdout().is_terminal() {
            return write_out(
                lines.iter().map(|cells| cells.join("\t") + "\n").collect::<String>(),
            );
        }
        let width = |at: usize| lines.iter().map(|cells| cells[at].width()).max().unwrap_or(0);
        let widths: Vec<_> = (0..lines.first().map_or(0, Vec::len)).map(width).collect();
        let align = |cells: &Vec<String>| {
            let pad =
                |(cell, width): (&String, _)| cell.clone() + &" ".repeat(width + 2 - cell.width());
            cells.iter().zip(&widths).map(pad).collect::<String>().trim_end().to_owned() + "\n"
        };
        write_out(lines.iter().map(align).collect::<String>())
    }
}

/// A reader that leaves early, as `head` does, has all that it wants.
pub fn write_out(bytes: impl AsRef<[u8]>) -> Outcome {
    match stdout().write_all(bytes.as_ref()).and_then(|()| stdout().flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn write_json(value: &Value) -> Outcome {
    write_out(
        format!("{value:#}").split('\n').map(|line| harmless(line) + "\n").collect::<String>(),
    )
}

/// Escapes, as JSON would, whatever could forge a row, drive a terminal or reorder a line.
pub fn harmless(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\t' | '\n' | '\r' => safe.extend(character.escape_default()),
            '\0'..'\x20' | '\x7f'..'\u{a0}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                safe += &format!("\\u{:04x}", u32::from(character));
            }
            _ => safe.push(character),
        }
    }
    safe
}

pub fn field<'a>(object: &'a Value, path: &str) -> &'a Value {
    path.split('/').fold(object, |value, key| &value[key])
}

fn cell(column: &str, value: &Value) -> String {
    harmless(&match (column, value) {
        (_, Value::Null) => String::new(),
        ("arguments" | "client_properties", _) => erlang(value),
        ("tags", Value::Array(tags)) => {
            format!("[{}]", tags.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "))
        }
        (_, Value::String(text)) if column != "value" => text.clone(),
        _ => value.to_string(),
    })
}

/// rabbitmqctl shows a field table as an Erlang term, and scripts match on that.
fn erlang(value: &Value) -> String {
    let items: Vec<_> = match value {
        Value::Array(items) => items.iter().map(erlang).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| format!("{{{},{}}}", json!(key), erlang(value)))
            .collect(),
        _ => return value.to_string(),
    };
    format!("[{}]", items.join(","))
}
