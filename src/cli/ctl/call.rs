//! What a verb works with: its arguments, the API and the output.
//!
//! A path is a template under `/api`, such as `queues/{vhost}/{QUEUE}`, that names arguments.

use std::error::Error;
use std::str::FromStr;

use clap::ArgMatches;
use hyper::Method;
use serde_json::Value;

use super::Outcome;
use super::client::{Client, Failure, Request};
use super::output::Output;
use super::verb::{Column, Verb};

pub struct Call<'a> {
    pub verb: &'static Verb,
    pub arguments: &'a ArgMatches,
    pub vhost: Option<&'a str>,
    pub client: Client,
    pub output: &'a Output,
}

impl Call<'_> {
    pub fn text(&self, name: &str) -> &str {
        self.optional(name).expect("the verb's usage requires it")
    }

    pub fn optional(&self, name: &str) -> Option<&str> {
        match name {
            "vhost" => self.vhost.or(Some("/")),
            _ => self.arguments.get_one(name).map(String::as_str),
        }
    }

    pub fn many(&self, name: &str) -> Vec<&str> {
        let values = self.arguments.try_get_many(name).ok().flatten();
        values.into_iter().flatten().map(String::as_str).collect()
    }

    pub fn flag(&self, name: &str) -> bool {
        self.arguments.get_flag(name)
    }

    pub fn number<T: FromStr>(&self, option: &str) -> Result<Option<T>, String> {
        let parse = |text: &str| {
            text.parse().map_err(|_| format!("--{option} must be a whole number, not {text:?}"))
        };
        self.optional(option).map(parse).transpose()
    }

    pub fn json(&self, name: &str) -> Result<Value, String> {
        serde_json::from_str(self.text(name))
            .map_err(|error| format!("{name} is not JSON: {error}"))
    }

    /// Whether the verb is to act in every virtual host.
    pub fn is_global(&self) -> Result<bool, &'static str> {
        match self.flag("global") {
            true if self.vhost.is_some() => Err("give --global or --vhost, not both"),
            is_global => Ok(is_global),
        }
    }

    pub fn request(&self, method: Method, path: &str) -> Result<Request, Failure> {
        path.split('/').try_fold(Request::new(method), |request, segment| {
            match segment.strip_prefix('{').and_then(|name| name.strip_suffix('}')) {
                Some(name) => request.named(&name.to_lowercase(), self.text(name)),
                None => Ok(request.segment(segment)),
            }
        })
    }

    pub fn get(&self, path: &str) -> Result<Value, Failure> {
        self.client.send(self.request(Method::GET, path)?)
    }

    pub fn put(&self, path: &str, body: Value) -> Outcome {
        self.change(self.request(Method::PUT, path)?.json(&body))
    }

    pub fn delete(&self, path: &str) -> Outcome {
        self.change(self.request(Method::DELETE, path)?)
    }

    pub fn change(&self, request: Request) -> Outcome {
        self.client.send(request)?;
        self.output.done()
    }

    pub fn columns(&self) -> Result<Vec<Column>, String> {
        self.verb.pick_columns(&self.many("COLUMN"))
    }

    pub fn list(&self, path: &str) -> Outcome {
        let columns = self.columns()?;
        self.output.table(&columns, &self.rows(path, &columns)?)
    }

    /// Asks only for what these columns show, which matters with very many queues.
    pub fn rows(&self, path: &str, columns: &[Column]) -> Result<Vec<Value>, Box<dyn Error>> {
        let fields: Vec<_> = columns.iter().filter_map(|c| c.path.split('/').next()).collect();
        let request = self.request(Method::GET, path)?.query("columns", fields.join(","));
        Ok(items(self.client.send(request)?)?)
    }
}

pub fn items(list: Value) -> Result<Vec<Value>, &'static str> {
    match list {
        Value::Array(items) => Ok(items),
        _ => Err("the broker's answer is not a list"),
    }
}
