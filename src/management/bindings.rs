//! Bindings. The default exchange's are listed, though they are not stored.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::call::{Call, deleted};
use super::failure::{Failure, Fallible, OrMissing, Reply};
use super::fields::{Fields, short};
use super::{exchanges, json, queues};
use crate::base::Name;
use crate::message::Table;
use crate::topology::{Binding, Destination, Order, Vhost};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub async fn list(call: Call) -> Reply {
    show_all(&call, |vhost| Ok(implicit(vhost).chain(vhost.bindings().cloned()).collect())).await
}

pub async fn of_queue(call: Call) -> Reply {
    let name = queues::find(&call, None)?.name.clone();
    let queue = Destination::Queue(name.clone());
    show_all(&call, |vhost| {
        Ok(vhost.bindings_to(&queue).cloned().chain([by_default(&name)]).collect())
    })
    .await
}

pub async fn from_exchange(call: Call) -> Reply {
    let name = exchanges::find(&call)?.name.clone();
    show_all(&call, |vhost| match name.is_empty() {
        true => Ok(implicit(vhost).collect()),
        false => Ok(vhost.bindings_from(&name).cloned().collect()),
    })
    .await
}

pub async fn to_exchange(call: Call) -> Reply {
    let exchange = Destination::Exchange(exchanges::find(&call)?.name.clone());
    show_all(&call, |vhost| Ok(vhost.bindings_to(&exchange).cloned().collect())).await
}

pub async fn between(call: Call) -> Reply {
    show_all(&call, |vhost| joining(&call, vhost)).await
}

pub async fn show(call: Call) -> Reply {
    call.show(describe(&call.name("vhost"), &*find(&call)?))
}

pub async fn create(call: Call) -> Reply {
    let ((source, destination), limits) = (ends(&call)?, &call.api.shards.config().limits);
    let binding = read(source, destination, &call.fields()?, limits.table_depth)?;
    let [destination, key] =
        [&call.path["destination"], &properties_key(&binding)].map(|it| escape(it));
    call.order(Order::Bind(binding, None)).await?;
    Ok((StatusCode::CREATED, [(LOCATION, format!("{destination}/{}", key.replace("%7E", "~")))])
        .into_response())
}

pub async fn delete(call: Call) -> Reply {
    deleted(call.order(Order::Unbind(Arc::unwrap_or_clone(find(&call)?), None)).await?)
}

pub fn read(
    source: Name,
    destination: Destination,
    fields: &Fields,
    depth_max: usize,
) -> Fallible<Binding> {
    let key = short("routing_key", fields.text("routing_key")?.unwrap_or_default())?;
    Ok(Binding::new(source, destination, key, fields.table("arguments", depth_max)?.table()))
}

pub fn definition(vhost: &Name, binding: &Binding) -> Value {
    let (kind, destination) = binding.destination.parts();
    json!({
        "vhost": vhost,
        "source": binding.source,
        "destination": destination,
        "destination_type": kind.to_string(),
        "routing_key": binding.key,
        "arguments": json::from_table(binding.arguments()),
    })
}

fn describe(vhost: &Name, binding: &Binding) -> Value {
    let mut described = definition(vhost, binding);
    described["properties_key"] = properties_key(binding).into();
    described
}

async fn show_all(call: &Call, of: impl Fn(&Vhost) -> Fallible<Vec<Arc<Binding>>>) -> Reply {
    let mut rows = Vec::new();
    for vhost in call.vhosts(&call.api.topology())? {
        rows.extend(of(vhost)?.into_iter().map(|binding| (vhost.name.clone(), binding)));
    }
    rows.sort_unstable();
    let name = |(_, binding): &(Name, Arc<Binding>)| binding.destination.parts().1.clone();
    call.list_of(rows, name, |(vhost, binding)| describe(vhost, binding)).await
}

fn ends(call: &Call) -> Fallible<(Name, Destination)> {
    let destination = match &*call.name("kind") {
        "q" => Destination::Queue(Name::declared(&call.name("destination"))),
        "e" => Destination::Exchange(exchanges::name(call, "destination")),
        _ => return Err(Failure::missing()),
    };
    Ok((exchanges::name(call, "source"), destination))
}

/// The bindings between the ends that the path names.
fn joining(call: &Call, vhost: &Vhost) -> Fallible<Vec<Arc<Binding>>> {
    let (source, destination) = ends(call)?;
    let implicit = match &destination {
        Destination::Queue(name) => vhost.queue(name).ok().map(|_| by_default(name)),
        Destination::Exchange(_) => None,
    };
    let all = vhost.bindings_to(&destination).cloned().chain(implicit);
    Ok(all.filter(|binding| binding.source == source).collect())
}

fn find(call: &Call) -> Fallible<Arc<Binding>> {
    let (joining, given) = (joining(call, call.vhost(&call.api.topology())?)?, call.name("key"));
    let exact = joining.iter().find(|it| properties_key(it) == *given);
    // Some tools escape the key once, where twice is due.
    let loose = || joining.iter().find(|it| it.key == given && it.arguments().0.is_empty());
    exact.or_else(loose).cloned().or_missing()
}

fn implicit(vhost: &Vhost) -> impl Iterator<Item = Arc<Binding>> {
    queues::listed(vhost).map(|queue| by_default(&queue.name))
}

fn by_default(queue: &Name) -> Arc<Binding> {
    Arc::new(Binding::new(
        Name::default(),
        Destination::Queue(queue.clone()),
        queue.clone(),
        Table::default(),
    ))
}

/// Tells a binding from the others between the same ends.
fn properties_key(binding: &Binding) -> String {
    let key = escape(&binding.key).replace("%20", "+");
    match binding.arguments().0 {
        [] if key.is_empty() => "~".into(),
        [] => key,
        arguments => format!("{key}~{:x}", xxh3_64(arguments)),
    }
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}
