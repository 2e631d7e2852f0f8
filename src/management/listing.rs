//! Lists: filtering by name, sorting, paging and choosing columns. Only the rows of the page that is
//! asked for are made into JSON.

use std::cmp::Ordering;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde_json::{Map, Value, json};

use super::call::Call;
use super::failure::{Failure, Fallible, Reply};
use crate::base::Name;
use crate::topology::Pattern;

pub struct Listing<'a> {
    call: &'a Call,
    page: Option<usize>,
    page_size: usize,
    total: usize,
    filtered: usize,
}

/// A JSON list that is written as it grows. Kept as values, rows could take a hundred times the room.
pub struct Rows<'a> {
    columns: Option<&'a String>,
    text: String,
    pub count: usize,
}

#[derive(Clone, Debug, Default, PartialEq, PartialOrd)]
pub enum SortKey {
    #[default]
    Absent,
    Number(f64),
    Text(Name),
}

const PAGE_SIZE: usize = 100;
const PAGE_SIZE_MAX: usize = 500;
const MESSAGES_BYTES_MAX: usize = 32 << 20;
/// Other requests get a turn after this many rows.
const ROWS_AT_ONCE: usize = 256;

impl Call {
    /// For rows that are in their natural order, and few enough to be made before they are chosen.
    pub async fn list(&self, rows: Vec<Value>) -> Reply {
        self.list_of(rows, |row| row["name"].as_str().unwrap_or_default().into(), Value::clone)
            .await
    }

    /// For rows that are in their natural order.
    pub async fn list_of<T>(
        &self,
        rows: Vec<T>,
        name: impl Fn(&T) -> Name,
        render: impl Fn(&T) -> Value,
    ) -> Reply {
        let mut listing = Listing::new(self)?;
        let mut rows: Vec<_> = rows.into_iter().enumerate().collect();
        listing.filter(&mut rows, |(_, row), is_wanted| is_wanted(&name(row)))?;
        let key = |row: &T| listing.sort_field().map(|field| SortKey::of(&render(row), field));
        let keyed =
            rows.into_iter().map(|(index, row)| (key(&row).unwrap_or_default(), (index, row)));
        let page = listing.select(keyed.collect(), |a, b| a.0.cmp(&b.0))?;
        listing.reply(page, |(_, row)| render(&row)).await
    }
}

impl<'a> Listing<'a> {
    pub fn new(call: &'a Call) -> Fallible<Self> {
        let (Ok(page @ (None | Some(1..))), Ok(size @ (None | Some(1..=PAGE_SIZE_MAX)))) =
            (call.number("page"), call.number("page_size"))
        else {
            let reason = format!("page must be 1 or more, and page_size from 1 to {PAGE_SIZE_MAX}");
            return Err(Failure::new(
                StatusCode::BAD_REQUEST,
                "invalid_pagination_parameters",
                reason,
            ));
        };
        Ok(Self { call, page, page_size: size.unwrap_or(PAGE_SIZE), total: 0, filtered: 0 })
    }

    pub fn sort_field(&self) -> Option<&'a str> {
        self.call.query.get("sort").map(String::as_str).filter(|field| !field.is_empty())
    }

    /// `test` passes a row's name to the filter.
    pub fn filter<T>(
        &mut self,
        rows: &mut Vec<T>,
        test: impl Fn(&T, &dyn Fn(&str) -> bool) -> bool,
    ) -> Fallible<()> {
        self.total = rows.len();
        if let Some(name) = self.call.query.get("name").filter(|name| !name.is_empty()) {
            let source =
                if self.call.flag("use_regex") { name.into() } else { fancy_regex::escape(name) };
            let pattern = Pattern::new(&format!("(?i){source}"))?;
            rows.retain(|row| test(row, &|name| pattern.is_match(name)));
        }
        self.filtered = rows.len();
        Ok(())
    }

    /// The rows of the page, in the order of their keys and then of `natural`.
    pub fn select<T>(
        &self,
        mut rows: Vec<(SortKey, T)>,
        natural: impl Fn(&T, &T) -> Ordering,
    ) -> Fallible<Vec<T>> {
        let is_reversed = self.call.flag("sort_reverse");
        let order = |(key_a, a): &(SortKey, T), (key_b, b): &(SortKey, T)| {
            let order =
                key_a.partial_cmp(key_b).unwrap_or(Ordering::Equal).then_with(|| natural(a, b));
            if is_reversed { order.reverse() } else { order }
        };
        if let Some(page) = self.page {
            let start = (page - 1).saturating_mul(self.page_size);
            if page > 1 && start >= rows.len() {
                let reason =
                    format!("page {page} is past the last, which is {}", self.page_count());
                return Err(Failure::new(StatusCode::BAD_REQUEST, "page_out_of_range", reason));
            }
            if start + self.page_size < rows.len() {
                rows.select_nth_unstable_by(start + self.page_size, order);
                rows.truncate(start + self.page_size);
            }
            if start > 0 {
                rows.select_nth_unstable_by(start, order);
                rows.drain(..start);
            }
        }
        rows.sort_unstable_by(order);
        Ok(rows.into_iter().map(|(_, row)| row).collect())
    }

    pub async fn reply<T>(&self, rows: Vec<T>, render: impl Fn(T) -> Value) -> Reply {
        let mut items = Rows::new(self.call);
        for row in rows {
            items.push(render(row));
            if items.count.is_multiple_of(ROWS_AT_ONCE) {
                tokio::task::yield_now().await;
            }
        }
        let Some(page) = self.page else { return items.reply() };
        let counts = json!({
            "page": page,
            "page_size": self.page_size,
            "page_count": self.page_count(),
            "total_count": self.total,
            "filtered_count": self.filtered,
            "item_count": items.count,
        });
        json_reply(format!(
            r#"{},"items":[{}]}}"#,
            counts.to_string().trim_end_matches('}'),
            items.text
        ))
    }

    fn page_count(&self) -> usize {
        self.filtered.div_ceil(self.page_size)
    }
}

impl<'a> Rows<'a> {
    pub fn new(call: &'a Call) -> Self {
        Self { columns: call.query.get("columns"), text: String::new(), count: 0 }
    }

    pub fn push(&mut self, row: Value) {
        self.text += if self.count > 0 { "," } else { "" };
        self.text += &trim_to_columns(row, self.columns).to_string();
        self.count += 1;
    }

    /// Whether a list of messages should end here.
    pub fn are_enough(&self) -> bool {
        self.text.len() >= MESSAGES_BYTES_MAX
    }

    pub fn reply(self) -> Reply {
        json_reply(format!("[{}]", self.text))
    }
}

fn json_reply(body: String) -> Reply {
    Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
}

impl SortKey {
    /// `field` may reach into objects, as `message_stats.publish` does.
    pub fn of(row: &Value, field: &str) -> Self {
        match field.split('.').fold(row, |value, key| &value[key]) {
            Value::Number(number) => Self::Number(number.as_f64().unwrap_or_default()),
            Value::Bool(flag) => Self::Number(u8::from(*flag).into()),
            Value::String(text) => Self::Text(text.as_str().into()),
            _ => Self::Absent,
        }
    }
}

pub fn trim_to_columns(row: Value, columns: Option<&String>) -> Value {
    match columns.filter(|columns| !columns.is_empty()) {
        Some(columns) => trim(row, &columns.split(',').collect::<Vec<_>>()),
        None => row,
    }
}

fn trim(value: Value, paths: &[&str]) -> Value {
    let fields = match value {
        Value::Object(fields) => fields,
        Value::Array(items) => return items.into_iter().map(|item| trim(item, paths)).collect(),
        _ => return value,
    };
    let kept = fields.into_iter().filter_map(|(key, value)| {
        if paths.contains(&key.as_str()) {
            return Some((key, value));
        }
        let within: Vec<_> =
            paths.iter().filter_map(|it| it.strip_prefix(&key)?.strip_prefix('.')).collect();
        (!within.is_empty()).then(|| (key, trim(value, &within)))
    });
    Value::Object(kept.collect::<Map<_, _>>())
}
