//! What there is to move, and what will not carry over.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::source::{self, Source};
use super::{Fallible, get, haul, items, text};
use crate::cli::Outcome;
use crate::cli::ctl::Client;
use crate::management::{Rejection, screen};
use crate::topology::{CLUSTER_ID, CLUSTER_NAME, Pattern, QUEUE_TYPE};

pub struct Survey {
    /// Only what will import.
    pub definitions: Value,
    /// Those whose messages are to be moved.
    pub queues: Vec<Queue>,
    pub findings: Vec<Finding>,
    cluster_id: Value,
}

pub struct Queue {
    pub vhost: String,
    pub name: String,
    pub is_stream: bool,
    /// As the source last counted them.
    pub messages: u64,
}

pub struct Finding {
    pub what: String,
    pub why: String,
    /// Otherwise it is only something to know.
    pub is_obstacle: bool,
}

/// Those that need nothing of a new broker, or that Leveret has.
const KNOWN_PROTOCOLS: [&str; 5] = ["amqp", "clustering", "http", "https", "prometheus"];

impl Survey {
    pub fn take(source: &Source, vhost: Option<&str>) -> Fallible<Self> {
        let mut definitions = get(&source.api, &["definitions"])?;
        if !definitions.is_object() {
            return Err("the source's definitions are no JSON object".into());
        }
        let cluster_id = cluster_id(&definitions["global_parameters"]);
        // Federation tells brokers apart by their names.
        keep(&mut definitions, "global_parameters", |it| it["name"] != CLUSTER_NAME);
        keep(&mut definitions, "parameters", |it| !haul::is_own(it));
        vhost.map_or(Ok(()), |vhost| narrow(&mut definitions, vhost))?;

        let findings = screen(&mut definitions).iter().map(Finding::of).collect();
        let mut survey = Self { definitions, queues: Vec::new(), findings, cluster_id };
        let listed = source::queues(&source.api)?;
        survey.choose_queues(&source.user, &listed);
        for queue in items(&listed).filter(|it| it["exclusive"] == true && it["messages"] != 0) {
            if vhost.is_none_or(|vhost| queue["vhost"] == vhost) {
                survey.note(describe("messages in queue", queue), "it belongs to one connection");
            }
        }
        survey.note_features(&source.overview);
        Ok(survey)
    }

    pub fn summary(&self) -> String {
        let sections = ["vhosts", "users", "policies", "exchanges", "queues", "bindings"];
        let counts = sections.map(|it| format!("{it} {}", items(&self.definitions[it]).count()));
        let messages: u64 = self.queues.iter().map(|queue| queue.messages).sum();
        format!("To carry over: {}, messages {messages}", counts.join(", "))
    }

    pub fn verdict(&self, is_partial: bool) -> Outcome {
        match self.findings.iter().filter(|it| it.is_obstacle).count() {
            count @ 1.. if !is_partial => Err(format!(
                "{count} of those would be missed; change them at the source, or give --partial"
            )
            .into()),
            _ => Ok(()),
        }
    }

    /// Keeps the import from changing the password that this run logs in with.
    pub fn spare(&mut self, target: &Client) -> Outcome {
        if !self.cluster_id.is_null()
            && self.cluster_id == cluster_id(&get(target, &["global-parameters"])?)
        {
            return Err("--from names the broker that is to be moved to".into());
        }
        if let Some(own) = target.user() {
            keep(&mut self.definitions, "users", |user| user["name"] != own);
        }
        Ok(())
    }

    fn choose_queues(&mut self, user: &str, listed: &Value) {
        let own = items(&self.definitions["permissions"]).filter(|it| it["user"] == user);
        let readable: HashMap<_, _> =
            own.map(|it| (text(&it["vhost"]), text(&it["read"]))).collect();
        let readable: HashMap<_, _> = (readable.into_iter().filter(|(_, read)| !read.is_empty()))
            .map(|(vhost, read)| (vhost, Pattern::new(read).ok()))
            .collect();
        let counts = source::counts(listed);
        for queue in items(&self.definitions["queues"]) {
            let (vhost, name) = (text(&queue["vhost"]).to_owned(), text(&queue["name"]).to_owned());
            let messages = counts.get(&(vhost.clone(), name.clone())).copied().unwrap_or(0);
            let may_read = readable
                .get(&*vhost)
                .is_some_and(|read| read.as_ref().is_none_or(|it| it.is_match(&name)));
            let what = describe("messages in queue", queue);
            if queue["auto_delete"] == true {
                let why =
                    "it would be deleted, with the rest of them, if the move were cut short".into();
                self.findings.extend((messages > 0).then_some(Finding {
                    what,
                    why,
                    is_obstacle: false,
                }));
            } else if !may_read {
                let why = format!("the user {user:?} may not read it");
                self.findings.push(Finding { what, why, is_obstacle: true });
            } else {
                let is_stream =
                    queue["arguments"][QUEUE_TYPE] == "stream" || queue["type"] == "stream";
                self.queues.push(Queue { vhost, name, is_stream, messages });
            }
        }
    }

    fn note_features(&mut self, overview: &Value) {
        let delayed =
            items(&self.definitions["exchanges"]).filter(|it| it["type"] == "x-delayed-message");
        for exchange in delayed.cloned().collect::<Vec<_>>() {
            self.note(
                describe("messages delayed in exchange", &exchange),
                "they can move only once they are due",
            );
        }
        let protocols = items(&overview["listeners"]).map(|it| text(&it["protocol"]));
        let is_known = |protocol: &str| {
            protocol.split('/').next().is_some_and(|it| KNOWN_PROTOCOLS.contains(&it))
        };
        for protocol in protocols.filter(|it| !is_known(it)).collect::<BTreeSet<_>>() {
            self.note(format!("clients of {protocol}"), "Leveret does not speak it");
        }
    }

    fn note(&mut self, what: String, why: &str) {
        self.findings.push(Finding { what, why: why.into(), is_obstacle: false });
    }
}

impl Finding {
    fn of(Rejection { section, entry, reason }: &Rejection) -> Self {
        let kind = match *section {
            "parameters" => text(&entry["component"]).into(),
            "policies" => "policy".into(),
            "bindings" => format!("binding from {} to", entry["source"]),
            other => other.trim_end_matches('s').replace('_', " "),
        };
        Self { what: describe(&kind, entry), why: reason.clone(), is_obstacle: true }
    }
}

fn describe(kind: &str, entry: &Value) -> String {
    let name = ["name", "user", "destination"].iter().find_map(|key| entry[key].as_str());
    let place = entry["vhost"].as_str().map(|vhost| format!(" in {vhost:?}"));
    format!("{kind} {:?}{}", name.unwrap_or_default(), place.unwrap_or_default())
}

fn cluster_id(parameters: &Value) -> Value {
    items(parameters)
        .find(|it| it["name"] == CLUSTER_ID)
        .map(|it| it["value"].clone())
        .unwrap_or_default()
}

fn keep(definitions: &mut Value, section: &str, is_kept: impl Fn(&Value) -> bool) {
    definitions
        .get_mut(section)
        .and_then(Value::as_array_mut)
        .into_iter()
        .for_each(|it| it.retain(&is_kept));
}

fn narrow(definitions: &mut Value, vhost: &str) -> Outcome {
    for section in definitions.as_object_mut().into_iter().flat_map(|all| all.values_mut()) {
        section
            .as_array_mut()
            .into_iter()
            .for_each(|it| it.retain(|it| it.get("vhost").is_none_or(|own| own == vhost)));
    }
    let users: HashSet<_> =
        items(&definitions["permissions"]).map(|it| it["user"].clone()).collect();
    keep(definitions, "users", |user| users.contains(&user["name"]));
    keep(definitions, "topic_permissions", |permission| users.contains(&permission["user"]));
    keep(definitions, "global_parameters", |_| false);
    keep(definitions, "vhosts", |it| it["name"] == vhost);
    items(&definitions["vhosts"])
        .next()
        .map(drop)
        .ok_or_else(|| format!("the source has no vhost {vhost:?}").into())
}
