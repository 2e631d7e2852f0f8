//! Looking into a queue without disturbing it, and deleting or moving chosen messages.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::call::Call;
use super::failure::{Failure, Fallible, Reply};
use super::listing::Rows;
use super::messages::Format;
use super::{Api, exchanges, json, queues};
use crate::base::{Kind, Name, QueueRef, Refusal, Right};
use crate::mail::{Answer, Ask, Browse, MessageId, Move, Page, Sighting, Verdict};
use crate::message::{Message, Selector};
use crate::queue::return_address;
use crate::topology::{QueueSpec, Vhost};

/// How long to wait for a queue that is reading its disk.
pub const DISK_PAUSE: Duration = Duration::from_millis(1);
const COUNT: u64 = 100;
const COUNT_MAX: u64 = 1000;
const START: MessageId = MessageId(0);

type Targets = Vec<(MessageId, Message, QueueRef)>;

/// What becomes of a chosen message.
enum Fate {
    Stay,
    Vanish,
    Go(Message, QueueRef),
}

pub async fn list(call: Call) -> Reply {
    let spec = queues::find(&call, None)?;
    call.caller.permit(call.vhost(&call.api.topology())?, Right::Read, Kind::Queue, &spec.name)?;
    show_page(&call, &spec, |_| json!({})).await
}

pub async fn list_delayed(call: Call) -> Reply {
    let due = |Sighting { message, age, .. }: &Sighting| json!({"due_in_ms": message.delay().unwrap_or_default().saturating_sub(*age).as_millis() as u64});
    show_page(&call, &*waiting_room(&call)?, due).await
}

pub async fn delete(call: Call) -> Reply {
    dispose(&call, &*queues::find(&call, Some(Right::Read))?, |_, _| Fate::Vanish).await
}

pub async fn cancel_delayed(call: Call) -> Reply {
    dispose(&call, &*waiting_room(&call)?, |_, _| Fate::Vanish).await
}

pub async fn transfer(call: Call) -> Reply {
    let (source, name) = (movable(&call)?, call.fields()?.name("queue")?);
    let target = call.vhost(&call.api.topology())?.queue(&name)?.clone();
    if target.id == source.id || target.is_internal() {
        return Err(Failure::bad("queue must name another queue"));
    }
    dispose(&call, &source, |message, vhost| send_to(&name, message.clone(), vhost)).await
}

pub async fn redrive(call: Call) -> Reply {
    let source = movable(&call)?;
    let send_back = |letter: &Message, vhost: &Vhost| match return_address(letter) {
        Some((queue, message)) if queue != &*source.name => send_to(queue, message, vhost),
        _ => Fate::Stay,
    };
    dispose(&call, &source, send_back).await
}

fn send_to(queue: &str, message: Message, vhost: &Vhost) -> Fate {
    let target = vhost.queue(queue).ok().filter(|target| !target.is_internal());
    target.map_or(Fate::Stay, |target| Fate::Go(message, target.reference()))
}

/// The path's queue, if the caller may take from it and put into any other.
fn movable(call: &Call) -> Fallible<Arc<QueueSpec>> {
    let source = queues::find(call, Some(Right::Read))?;
    call.caller.permit(call.vhost(&call.api.topology())?, Right::Write, Kind::Exchange, "")?;
    Ok(source)
}

fn waiting_room(call: &Call) -> Fallible<Arc<QueueSpec>> {
    let exchange = exchanges::find(call)?;
    let room =
        exchange.waiting_room().ok_or_else(|| Failure::bad("this exchange delays no messages"))?;
    let topology = call.api.topology();
    let vhost = call.vhost(&topology)?;
    call.caller.permit(vhost, Right::Read, Kind::Exchange, &exchange.name)?;
    Ok(vhost.queue(&room)?.clone())
}

async fn show_page(call: &Call, queue: &QueueSpec, more: fn(&Sighting) -> Value) -> Reply {
    let format =
        Format::new(call.query.get("encoding").map(String::as_str), call.number("truncate")?)?;
    let (skip, count) =
        (call.number("offset")?.unwrap_or(0), call.number("count")?.unwrap_or(COUNT));
    if count > COUNT_MAX {
        return Err(Failure::bad(format!("count must be at most {COUNT_MAX}")));
    }
    let (mut rest, mut rows) = (Browse { from: START, skip, count }, Rows::new(call));
    let selector = selector(call.query.get("selector").map(String::as_str))?;
    let prefix = id_prefix(&call.api, queue);
    while rest.count > 0 && !rows.are_enough() {
        let page = step(&call.api, queue, &mut rest, &selector).await?;
        for sighting in page.found {
            let behind = page.ready.saturating_sub(skip + rows.count as u64 + 1);
            let mut row = format.describe(&sighting.message, sighting.redelivered, behind);
            json::extend(
                &mut row,
                json!({"id": format!("{prefix}{}", sighting.id.0), "age_ms": sighting.age.as_millis() as u64}),
            );
            json::extend(&mut row, more(&sighting));
            rows.push(row);
        }
    }
    rows.reply()
}

/// Gives each chosen message its fate, in batches that are each all or nothing.
async fn dispose(call: &Call, queue: &QueueSpec, fate: impl Fn(&Message, &Vhost) -> Fate) -> Reply {
    let (mut count, mut skipped, mut batch_max) = (0, 0, u64::MAX);
    let selector =
        call.fields()?.read("selector", "a string", |it| it.as_str().map(String::from))?;
    let selector = self::selector(selector.as_deref())?;
    for (mut rest, last) in chosen(call, queue).await? {
        while rest.count > 0 && rest.from <= last {
            let mut batch = Browse { count: rest.count.min(batch_max), ..rest };
            let mut found = step(&call.api, queue, &mut batch, &selector).await?.found;
            // A look that ends short has come to the end of the queue.
            let (seen, wanted) = (found.len() as u64, rest.count.min(batch_max));
            let left = if batch.count == 0 && seen < wanted { 0 } else { rest.count - seen };
            found.retain(|sighting| sighting.id <= last);
            let (targets, stayers) = sort_out(call, &mut found, &fate)?;
            match carry_out(&call.api, queue, found, targets).await {
                Ok(done) => {
                    (count, skipped) = (count + done, skipped + stayers);
                    rest = Browse { count: left, ..batch };
                }
                // Some of them may fit.
                Err(Refusal::QueueFull(_)) if seen > 1 => batch_max = seen / 2,
                Err(refusal) => {
                    return Err(
                        Failure::from(refusal).at(&format!("stopped after {count} messages"))
                    );
                }
            }
        }
    }
    call.show(json!({"count": count, "skipped": skipped}))
}

/// Leaves in `found` those that are to leave. Returns where they go, and how many stay.
fn sort_out(
    call: &Call,
    found: &mut Vec<Sighting>,
    fate: impl Fn(&Message, &Vhost) -> Fate,
) -> Fallible<(Targets, usize)> {
    let (topology, mut targets, before) = (call.api.topology(), Vec::new(), found.len());
    let vhost = call.vhost(&topology)?;
    found.retain(|sighting| match fate(&sighting.message, vhost) {
        Fate::Stay => false,
        Fate::Vanish => true,
        Fate::Go(mut message, target) => {
            message.set_moved(true);
            targets.push((sighting.id, message, target));
            true
        }
    });
    Ok((targets, before - found.len()))
}

async fn carry_out(
    api: &Api,
    queue: &QueueSpec,
    found: Vec<Sighting>,
    mut targets: Targets,
) -> Result<usize, Refusal> {
    let Answer::Withdrawn(taken) = api.ask(queue.reference(), Ask::Withdraw(found.into())).await?
    else {
        return Err(Refusal::NotFound(queue.subject()));
    };
    targets.retain(|(id, ..)| taken.binary_search_by_key(id, |delivery| delivery.id).is_ok());
    let publishes =
        targets.into_iter().map(|(_, message, target)| (message, [target].into())).collect();
    let mut changes = Move { publishes, ..Move::default() };
    taken.iter().for_each(|delivery| changes.settle(delivery.settlement(Verdict::Ack)));
    api.commit(changes).await?;
    Ok(taken.len())
}

/// The looks that cover the messages that the body chooses, each with the last id that it may take.
async fn chosen(call: &Call, queue: &QueueSpec) -> Fallible<Vec<(Browse, MessageId)>> {
    let fields = call.fields()?;
    let prefix = id_prefix(&call.api, queue);
    let id = |id: &Value| id.as_str()?.strip_prefix(&prefix)?.parse().ok().map(MessageId);
    let ids: Option<Vec<_>> = fields.read(
        "ids",
        "a list of ids that this queue has given since the broker started",
        |ids| ids.as_array()?.iter().map(id).collect(),
    )?;
    match (ids, fields.flag("all")?.unwrap_or(false)) {
        (Some(mut ids), false) => {
            ids.sort_unstable();
            ids.dedup();
            let runs = ids.chunk_by(|a, b| a.0 + 1 == b.0);
            Ok(runs
                .map(|run| {
                    (Browse { from: run[0], skip: 0, count: run.len() as u64 }, run[run.len() - 1])
                })
                .collect())
        }
        (None, true) => {
            let Answer::Ends(ends) = call.api.ask(queue.reference(), Ask::Ends).await? else {
                return Err(Refusal::NotFound(queue.subject()).into());
            };
            let look = |end: MessageId| {
                (
                    Browse { from: MessageId::new(end.lane(), 0), skip: 0, count: end.seq() },
                    MessageId(end.0 - 1),
                )
            };
            Ok(ends.into_iter().filter(|end| end.seq() > 0).map(look).collect())
        }
        _ => Err(Failure::bad("give either ids, or all as true")),
    }
}

/// Ties an id to one queue and one run of the broker, since another may use its number again.
fn id_prefix(api: &Api, queue: &QueueSpec) -> String {
    format!(
        "{:08x}-",
        xxh3_64_with_seed(&queue.id.0.to_le_bytes(), api.shards.started_at().0) as u32
    )
}

fn selector(text: Option<&str>) -> Fallible<Option<Name>> {
    let parsed =
        Selector::parse(text.unwrap_or_default()).map_err(|bad| Failure::bad(bad.to_string()))?;
    Ok(parsed.and(text).map(Name::from))
}

async fn step(
    api: &Api,
    queue: &QueueSpec,
    rest: &mut Browse,
    selector: &Option<Name>,
) -> Fallible<Page> {
    let ask = Ask::Browse(Box::new(*rest), selector.clone());
    let Answer::Page(page) = api.ask(queue.reference(), ask).await? else {
        return Err(Refusal::NotFound(queue.subject()).into());
    };
    if page.rest.count > 0 && page.rest.from == rest.from {
        tokio::time::sleep(DISK_PAUSE).await;
    }
    *rest = page.rest;
    Ok(page)
}
