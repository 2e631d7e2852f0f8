//! Definitions in RabbitMQ's format. An import is one command, so it takes effect whole or not at all.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::call::{Call, done};
use super::failure::{Failure, Fallible, Reply};
use super::fields::Fields;
use super::overview::VERSION;
use super::{
    Api, bindings, exchanges, json, parameters, permissions, policies, queues, users, vhosts,
};
use crate::base::{Name, Refusal};
use crate::config::Config;
use crate::front::RABBITMQ_VERSION;
use crate::topology::{
    CLUSTER_ID, Change, Command, Destination, Edit, Order, PolicyKind, RESERVED_PREFIX, Topology,
    Vhost, Writer,
};

/// The file that `definitions.file` names.
pub struct DefinitionsFile {
    path: PathBuf,
    fields: Fields,
}

/// The commands of an import, each with the place in the file that it came from.
struct Plan {
    commands: Vec<Command>,
    places: Vec<String>,
}

/// In the order in which they depend on each other.
pub const SECTIONS: [&str; 10] = [
    "users",
    "vhosts",
    "permissions",
    "topic_permissions",
    "global_parameters",
    "parameters",
    "policies",
    "exchanges",
    "queues",
    "bindings",
];
/// The sections from this one on are those of a single vhost.
const FIRST_OF_VHOST: usize = 5;

pub async fn export(call: Call) -> Reply {
    let topology = call.api.topology();
    let (vhosts, is_of_one) = (call.vhosts(&topology)?, call.path.contains_key("vhost"));
    let mut all = json!({
        "rabbit_version": RABBITMQ_VERSION,
        "rabbitmq_version": RABBITMQ_VERSION,
        "product_name": "Leveret",
        "product_version": VERSION,
        "rabbitmq_definition_format": if is_of_one { "single_virtual_host" } else { "cluster" },
    });
    for section in &SECTIONS[if is_of_one { FIRST_OF_VHOST } else { 0 }..] {
        let mut entries: Vec<_> = match *section {
            "users" => topology.accounts.iter().map(users::describe).collect(),
            "global_parameters" => parameters::describe_globals(&topology).collect(),
            _ => vhosts.iter().flat_map(|vhost| entries_of(vhost, section)).collect(),
        };
        if is_of_one {
            entries
                .iter_mut()
                .filter_map(Value::as_object_mut)
                .for_each(|it| _ = it.remove("vhost"));
        }
        all[section] = entries.into();
    }
    if let [vhost] = vhosts[..]
        && is_of_one
    {
        let metadata = &vhosts::describe(vhost)["metadata"];
        json::extend(
            &mut all,
            json!({"original_vhost_name": vhost.name, "metadata": metadata, "limits": vhost.limits}),
        );
    }
    call.show(all)
}

pub async fn import(call: Call) -> Reply {
    let into = call.path.get("vhost").map(|vhost| Name::from(vhost.as_str()));
    if let Some(vhost) = &into {
        call.api.topology().vhost(vhost)?;
    }
    run(&call.api, &Fields::parse(&call.body)?, into.as_ref()).await?;
    done()
}

impl DefinitionsFile {
    pub fn read(path: &Path) -> Result<Self, String> {
        let bytes = std::fs::read(path)
            .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let fields =
            Fields::parse(&bytes).map_err(|failure| format!("{}: {failure}", path.display()))?;
        Ok(Self { path: path.into(), fields })
    }

    pub fn try_on_a_new_broker(&self, config: &Config) -> Result<(), String> {
        let mut writer =
            Writer::new(&Topology::first_changes(&config.access, &mut fastrand::Rng::new()), 1, 1);
        let tried = Plan::new(&self.fields, None, writer.topology(), config).and_then(|plan| {
            let outcome = writer.execute(Command::Batch(plan.commands)).outcome;
            outcome.map(drop).map_err(|refusal| blame(refusal, &plan.places))
        });
        tried.map_err(|failure| self.name_in(&failure))
    }

    pub(super) async fn import(&self, api: &Api) -> Result<(), String> {
        run(api, &self.fields, None).await.map_err(|failure| self.name_in(&failure))
    }

    fn name_in(&self, failure: &Failure) -> String {
        format!("{}: {failure}", self.path.display())
    }
}

async fn run(api: &Api, file: &Fields, into: Option<&Name>) -> Fallible<()> {
    let Plan { commands, places } = Plan::new(file, into, &api.topology(), api.shards.config())?;
    api.command(Command::Batch(commands)).await.map(drop).map_err(|refusal| blame(refusal, &places))
}

fn blame(refusal: Refusal, places: &[String]) -> Failure {
    match refusal {
        Refusal::InBatch(index, refusal) => Failure::bad(refusal).at(&places[index]),
        other => other.into(),
    }
}

impl Plan {
    fn new(
        file: &Fields,
        into: Option<&Name>,
        topology: &Topology,
        config: &Config,
    ) -> Fallible<Self> {
        if !SECTIONS.iter().any(|section| file.0.contains_key(*section)) {
            return Err(Failure::bad(format!(
                "it has none of the sections {}",
                SECTIONS.join(", ")
            )));
        }
        let mut steps = Vec::new();
        if let (Some(vhost), Some(_)) = (into, file.get("metadata")) {
            let change = vhosts::change(vhost, &file.object("metadata")?, topology);
            steps.push((Command::Set(change.map_err(|it| it.at("metadata"))?), "metadata".into()));
        }
        for section in &SECTIONS[if into.is_some() { FIRST_OF_VHOST } else { 0 }..] {
            for (index, entry) in
                file.read(section, "a list", Value::as_array)?.into_iter().flatten().enumerate()
            {
                let name =
                    ["name", "user", "destination"].iter().find_map(|key| entry[key].as_str());
                let place = format!("{section}[{index}]")
                    + &name.map(|it| format!(" ({it})")).unwrap_or_default();
                let read =
                    |fields| read(section, &fields, into, topology, config.limits.table_depth);
                for command in
                    Fields::of(entry.clone()).and_then(read).map_err(|it| it.at(&place))?
                {
                    steps.push((command, place.clone()));
                }
            }
        }
        // A vhost may have been given a limit that it was already over.
        steps.sort_by_key(|(it, _)| {
            matches!(it, Command::Set(Change::In(_, Edit::Limit(_, Some(_)))))
        });
        let (commands, places) = steps.into_iter().unzip();
        Ok(Self { commands, places })
    }
}

/// A queue or an exchange that exists is left as it is, as RabbitMQ leaves it.
pub fn read(
    section: &str,
    entry: &Fields,
    into: Option<&Name>,
    topology: &Topology,
    depth_max: usize,
) -> Fallible<Vec<Command>> {
    let (vhost, name) =
        (|| into.cloned().map_or_else(|| entry.name("vhost"), Ok), || entry.name("name"));
    let set = |change| vec![Command::Set(change)];
    let edit = |edit: Edit| Ok(set(Change::In(vhost()?, edit)));
    let order = |order| Ok(vec![Command::In(vhost()?, order)]);
    let existing = || Ok::<_, Failure>(topology.vhost(&vhost()?).ok());
    match section {
        "users" => {
            let (name, limits) = (name()?, entry.object("limits")?);
            let limits = vhosts::all_limits(&limits, users::LIMITS)?
                .into_iter()
                .filter(|(_, to)| to.is_some());
            let limits = limits.map(|(limit, to)| Change::UserLimit(name.clone(), limit, to));
            Ok([users::change(&name, entry, topology)?]
                .into_iter()
                .chain(limits)
                .map(Command::Set)
                .collect())
        }
        "vhosts" => Ok(set(vhosts::change(&name()?, entry, topology)?)),
        "permissions" => edit(permissions::edit(entry.name("user")?, entry)?),
        "topic_permissions" => {
            edit(permissions::topic_edit(&vhost()?, entry.name("user")?, entry)?)
        }
        // Two brokers with one id would take each other's federated messages.
        "global_parameters" if &*name()? == CLUSTER_ID => Ok(Vec::new()),
        "global_parameters" => Ok(set(parameters::global(&name()?, entry)?)),
        "parameters" => {
            let edits = parameters::edits(entry.required("component")?, &name()?, entry)?;
            Ok(edits.into_iter().map(edit).collect::<Fallible<Vec<_>>>()?.concat())
        }
        "policies" => edit(policies::edit(PolicyKind::Regular, &name()?, entry)?),
        "exchanges" => {
            let name = name()?;
            let is_built_in = name.is_empty() || name.starts_with(RESERVED_PREFIX);
            match is_built_in || existing()?.is_some_and(|vhost| vhost.exchange(&name).is_ok()) {
                true => Ok(Vec::new()),
                false => order(exchanges::declaration(vhost()?, &name, entry, depth_max)?),
            }
        }
        "queues" => {
            let mut queue = queues::declaration(&name()?, entry, depth_max)?;
            queue.is_generated = queue.name.starts_with("amq.gen-");
            match existing()?.is_some_and(|vhost| vhost.queue(&queue.name).is_ok()) {
                true => Ok(Vec::new()),
                false => order(Order::DeclareQueue(queue)),
            }
        }
        _ if matches!(entry.required("source")?, "amq.rabbitmq.event" | "amq.rabbitmq.log") => {
            tracing::warn!(
                source = entry.required("source")?,
                "not importing a binding from an exchange of RabbitMQ's own"
            );
            Ok(Vec::new())
        }
        _ => {
            let to = Name::declared(&entry.name("destination")?);
            let destination = match entry.required("destination_type")? {
                "queue" => Destination::Queue(to),
                "exchange" => Destination::Exchange(to),
                _ => return Err(Failure::bad("destination_type must be queue or exchange")),
            };
            order(Order::Bind(
                bindings::read(entry.name("source")?, destination, entry, depth_max)?,
                None,
            ))
        }
    }
}

/// Leaves out what a connection owns and what every vhost has.
fn entries_of(vhost: &Vhost, section: &str) -> Vec<Value> {
    let by_name = |mut entries: Vec<Value>| {
        entries.sort_by(|a, b| a["name"].as_str().cmp(&b["name"].as_str()));
        entries
    };
    match section {
        "vhosts" => vec![vhosts::describe(vhost)],
        "permissions" => permissions::describe(vhost),
        "topic_permissions" => permissions::describe_topics(vhost),
        "parameters" => parameters::describe(vhost).collect(),
        "policies" => policies::describe(vhost, PolicyKind::Regular).collect(),
        "exchanges" => {
            let declared = vhost.exchanges().filter(|spec| !spec.name.starts_with(RESERVED_PREFIX));
            by_name(declared.map(|spec| exchanges::definition(spec)).collect())
        }
        "queues" => {
            let shared = queues::listed(vhost).filter(|spec| spec.owner.is_none());
            by_name(shared.map(|spec| queues::definition(&spec)).collect())
        }
        _ => {
            let mut shared: Vec<_> = (vhost.bindings())
                .filter(|it| !matches!(&it.destination, Destination::Queue(name) if vhost.queue_for(name, None).is_err()))
                .collect();
            shared.sort_unstable();
            shared.into_iter().map(|binding| bindings::definition(&vhost.name, binding)).collect()
        }
    }
}
