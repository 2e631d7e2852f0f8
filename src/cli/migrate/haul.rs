//! Moves the messages, with a shovel on the broker for each queue.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use hyper::Method;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::report::Progress;
use super::source::{Source, encoded};
use super::survey::Queue;
use super::{Fallible, Options, get, items, request, text};
use crate::cli::Outcome;
use crate::cli::ctl::{Client, if_found};
use crate::message::STREAM_OFFSET;

pub struct Haul<'a> {
    source: &'a Source,
    target: &'a Client,
    options: &'a Options,
    pub loads: Vec<Load>,
}

/// One queue's messages.
pub struct Load {
    pub queue: Queue,
    pub moved: u64,
    /// Why they have not all moved.
    pub trouble: Option<String>,
    stage: Stage,
    /// What its shovel last said that it had forwarded.
    forwarded: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Waiting,
    Moving { progressed: Instant },
    Over,
}

const PREFIX: &str = "migrate: ";
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Longer than a shovel takes to stop.
const STOP_TIME: Duration = Duration::from_secs(10);

/// Whether a parameter is one of a migration's shovels.
pub fn is_own(parameter: &Value) -> bool {
    parameter["component"] == "shovel" && text(&parameter["name"]).starts_with(PREFIX)
}

impl<'a> Haul<'a> {
    pub fn new(
        source: &'a Source,
        target: &'a Client,
        queues: Vec<Queue>,
        options: &'a Options,
    ) -> Self {
        let load =
            |queue| Load { queue, moved: 0, trouble: None, stage: Stage::Waiting, forwarded: 0 };
        Self { source, target, options, loads: queues.into_iter().map(load).collect() }
    }

    pub fn run(&mut self, is_interrupted: &AtomicBool) -> Outcome {
        // A run that was killed leaves its shovels working.
        self.clear()?;
        let progress = Progress::new(&self.options.output);
        let outcome = self.watch(progress, is_interrupted).and(self.clear());
        let count = |is_counted: fn(&&Load) -> bool| self.loads.iter().filter(is_counted).count();
        match (count(|it| it.trouble.is_some()), count(|it| it.stage != Stage::Over)) {
            _ if outcome.is_err() => outcome,
            (troubled @ 1.., _) => {
                Err(format!("{troubled} of the queues could not be moved; nothing is lost").into())
            }
            (0, 1..) if !self.options.follow => Err("interrupted; run it again to go on".into()),
            _ => Ok(()),
        }
    }

    fn watch(&mut self, mut progress: Progress<'_>, is_interrupted: &AtomicBool) -> Outcome {
        let parallel = if self.options.follow { usize::MAX } else { self.options.parallel.into() };
        loop {
            let is_last = is_interrupted.load(Relaxed);
            self.poll()?;
            progress.show(&self.loads);
            let moving =
                self.loads.iter().filter(|it| matches!(it.stage, Stage::Moving { .. })).count();
            let waiting =
                (0..self.loads.len()).filter(|at| self.loads[*at].stage == Stage::Waiting);
            let next: Vec<_> = waiting.take(parallel - moving).collect();
            if is_last || (moving == 0 && next.is_empty()) {
                return Ok(());
            }
            for at in next.into_iter().take_while(|_| !is_interrupted.load(Relaxed)) {
                self.start(at)?;
            }
            self.target.pause(POLL_INTERVAL);
        }
    }

    fn start(&mut self, at: usize) -> Outcome {
        let Queue { vhost, name, is_stream, .. } = &self.loads[at].queue;
        let arguments = match is_stream {
            false if let Some(limit) = self.limit_in_the_way(vhost, name)? => {
                self.loads[at].give_up(format!("the queue here would drop some, by its {limit}"));
                return Ok(());
            }
            // Consumers that are still on the source come first.
            false => json!({"x-priority": -1}),
            true if let Some(offset) = self.stream_offset(vhost, name)? => {
                json!({STREAM_OFFSET: offset})
            }
            true => {
                self.loads[at]
                    .give_up("the stream here ends with a message that was not copied".into());
                return Ok(());
            }
        };
        let shovel = json!({
            "src-uri": self.source.uri(vhost), "src-queue": name, "src-predeclared": true,
            "src-consumer-args": arguments,
            "src-stop-after": if self.options.follow { "never" } else { "queue-length" },
            "dest-uri": format!("amqp:///{}", encoded(vhost)), "dest-queue": name, "dest-predeclared": true,
            "dest-keep-route": true,
        });
        let put = request(Method::PUT, &["parameters", "shovel", vhost, &shovel_name(name)]);
        self.target.send(put.json(&json!({"value": shovel})))?;
        self.loads[at].stage = Stage::Moving { progressed: Instant::now() };
        Ok(())
    }

    /// A queue that makes room by dropping its oldest would confirm what it then loses.
    fn limit_in_the_way(&self, vhost: &str, name: &str) -> Fallible<Option<&'static str>> {
        let (path, limits) = (
            ["queues", vhost, name],
            [("max-length", "messages"), ("max-length-bytes", "message_bytes")],
        );
        let here = get(self.target, &path)?;
        let values = |key: &str| {
            [&here["arguments"][format!("x-{key}")], &here["effective_policy_definition"][key]]
        };
        if values("overflow").into_iter().find_map(Value::as_str) == Some("reject-publish") {
            return Ok(None);
        }
        for (key, size) in limits {
            let Some(limit) = values(key).into_iter().filter_map(Value::as_u64).min() else {
                continue;
            };
            let coming = get(&self.source.api, &path)?[size].as_u64().unwrap_or(0);
            if coming > 0 && coming + here[size].as_u64().unwrap_or(0) > limit {
                return Ok(Some(key));
            }
        }
        Ok(None)
    }

    /// Reading a stream takes nothing from it. But the last copy here says where it came from.
    fn stream_offset(&self, vhost: &str, name: &str) -> Fallible<Option<Value>> {
        let length = get(self.target, &["queues", vhost, name])?["messages"].as_u64().unwrap_or(0);
        let Some(last) = length.checked_sub(1) else { return Ok(Some("first".into())) };
        let browse = request(Method::GET, &["queues", vhost, name, "messages"]);
        let page = self
            .target
            .send(browse.query("offset", last).query("count", 1).query("truncate", 1))?;
        Ok(page[0]["properties"]["headers"][STREAM_OFFSET]
            .as_u64()
            .map(|offset| (offset + 1).into()))
    }

    fn poll(&mut self) -> Outcome {
        let shovels = get(self.target, &["shovels"])?;
        let statuses: HashMap<_, _> =
            items(&shovels).map(|it| ((text(&it["vhost"]), text(&it["name"])), it)).collect();
        let patience = Duration::from_secs(self.options.patience.into());
        for load in self.loads.iter_mut().filter(|it| matches!(it.stage, Stage::Moving { .. })) {
            let name = shovel_name(&load.queue.name);
            let status =
                statuses.get(&(&*load.queue.vhost, &*name)).copied().unwrap_or(&Value::Null);
            let is_stuck = load.update(status) > patience && !self.options.follow;
            if is_stuck {
                load.trouble.get_or_insert(
                    "it gave up no messages; another consumer may have it to itself".into(),
                );
            }
            if is_stuck || status["state"] == "finished" {
                load.stage = Stage::Over;
                delete(self.target, &load.queue.vhost, &name)?;
            }
        }
        Ok(())
    }

    /// Deletes the shovels of these vhosts, and waits until they have had their last confirms.
    fn clear(&self) -> Outcome {
        let vhosts: BTreeSet<_> = self.loads.iter().map(|load| &*load.queue.vhost).collect();
        let is_here = |it: &&Value| vhosts.contains(text(&it["vhost"]));
        for shovel in items(&get(self.target, &["parameters", "shovel"])?)
            .filter(is_here)
            .filter(|it| is_own(it))
        {
            delete(self.target, text(&shovel["vhost"]), text(&shovel["name"]))?;
        }
        let (title, started) = (format!("Shovel {PREFIX}"), Instant::now());
        let is_shovels = |it: &Value| text(&it["user_provided_name"]).starts_with(&title);
        while started.elapsed() < STOP_TIME
            && items(&get(self.target, &["connections"])?).filter(is_here).any(is_shovels)
        {
            self.target.pause(POLL_INTERVAL);
        }
        Ok(())
    }
}

impl Load {
    pub fn is_over(&self) -> bool {
        self.stage == Stage::Over
    }

    fn give_up(&mut self, trouble: String) {
        (self.stage, self.trouble) = (Stage::Over, Some(trouble));
    }

    /// Returns how long it has made no progress.
    fn update(&mut self, status: &Value) -> Duration {
        let forwarded = status["forwarded"].as_u64().unwrap_or(self.forwarded);
        // A shovel that is restarted counts from zero again.
        let more = forwarded.checked_sub(self.forwarded).unwrap_or(forwarded);
        (self.moved, self.forwarded) = (self.moved + more, forwarded);
        if let Some(remaining) = status["remaining"].as_u64() {
            self.queue.messages = self.moved + remaining;
        }
        self.trouble = match text(&status["state"]) {
            "terminated" => Some(text(&status["reason"]).into()),
            "flow" => Some("the queue here is full".into()),
            "blocked" => Some("the broker is short of memory or disk".into()),
            "" => Some("its shovel has been deleted".into()),
            _ => None,
        };
        match self.stage {
            Stage::Moving { progressed } if more == 0 => progressed.elapsed(),
            _ => {
                self.stage = Stage::Moving { progressed: Instant::now() };
                Duration::ZERO
            }
        }
    }
}

fn shovel_name(queue: &str) -> String {
    match queue.floor_char_boundary(200) {
        whole if whole == queue.len() => format!("{PREFIX}{queue}"),
        cut => format!("{PREFIX}{}~{:016x}", &queue[..cut], xxh3_64(queue.as_bytes())),
    }
}

fn delete(target: &Client, vhost: &str, shovel: &str) -> Outcome {
    let removal =
        request(Method::DELETE, &["parameters", "shovel", vhost]).named("shovel", shovel)?;
    Ok(if_found(target.send(removal)).map(drop)?)
}
