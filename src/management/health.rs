//! Health checks. Each passes only once every shard has answered.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};

use super::call::Call;
use super::failure::{Failure, Reply};
use super::overview::protocol_name;
use super::{cluster, json, rates};
use crate::front::Shortage;

pub async fn alive(call: Call) -> Reply {
    call.vhost(&call.api.topology())?;
    call.api.shard_reports().await;
    verdict(None, json!({}))
}

pub async fn check(call: Call) -> Reply {
    let shards = call.api.shard_reports().await;
    match &*call.name("check") {
        "alarms" | "local-alarms" => {
            let Some(shortage) = shards[0].counts.shortage else { return verdict(None, json!({})) };
            let resource = if shortage == Shortage::Memory { "memory" } else { "disk" };
            let alarms = json!({"alarms": [{"node": call.api.node, "resource": resource}]});
            verdict(Some(shortage.reason()), alarms)
        }
        "below-node-connection-limit" => {
            let ([opened, closed, ..], limit) =
                (rates::churn(&shards), call.api.shards.config().limits.connections);
            let is_full = limit.is_some_and(|limit| opened - closed >= limit as u64);
            let figures = json!({"connections": opened - closed, "limit": limit});
            verdict(is_full.then_some("node connection limit is reached"), figures)
        }
        "virtual-hosts" => verdict(None, json!({})),
        "is-in-service" | "ready-to-serve-clients" => {
            let drained = call.api.is_drained().then_some("the node is under maintenance");
            let cut_off = call
                .api
                .is_cut_off(&call.api.topology())
                .then_some("most of the cluster is out of reach");
            verdict(drained.or(cut_off), json!({}))
        }
        "node-is-quorum-critical" => match cluster::critical_queues(&call.api).await {
            none if none.is_empty() => verdict(None, json!({})),
            queues => {
                let reason = "some queues would have no majority without this node";
                verdict(Some(reason), json!({"queues": queues}))
            }
        },
        _ => Err(Failure::missing()),
    }
}

pub async fn port_listener(call: Call) -> Reply {
    let port: u16 = call.name("port").parse().map_err(|_| Failure::bad("Invalid port"))?;
    let ports: Vec<_> = call.api.listeners.iter().map(|(_, address)| address.port()).collect();
    match ports.contains(&port) {
        true => verdict(None, json!({"port": port})),
        false => verdict(Some("No active listener"), json!({"missing": port, "ports": ports})),
    }
}

pub async fn protocol_listener(call: Call) -> Reply {
    let active: Vec<_> = call.api.listeners.iter().map(|(it, _)| protocol_name(*it)).collect();
    let asked = call.name("protocols").to_lowercase();
    let asked = asked.split(',').map(|name| match name {
        "amqp091" | "amqp0.9.1" | "amqp0-9-1" | "amqp10" | "amqp1.0" => "amqp",
        "amqps" | "amqp091/ssl" => "amqp/ssl",
        other => other,
    });
    let (found, missing): (Vec<_>, Vec<_>) = asked.partition(|name| active.contains(name));
    match missing.is_empty() {
        true => verdict(None, json!({"protocols": found})),
        false => {
            verdict(Some("No active listener"), json!({"missing": missing, "protocols": active}))
        }
    }
}

pub async fn certificate(call: Call) -> Reply {
    let units = [("days", 1), ("weeks", 7), ("months", 30), ("years", 365)];
    let unit = units.into_iter().find(|(name, _)| call.selects("unit", name));
    let (Ok(count), Some((_, days))) = (call.name("within").parse::<u32>(), unit) else {
        return Err(Failure::bad("expected a number of days, weeks, months or years"));
    };
    let by = call.api.shards.now() + Duration::from_hours(24 * days) * count;
    let expires = call.api.tls.as_ref().map(|tls| tls.current().expires);
    let is_expiring = expires.is_some_and(|seconds| seconds <= (by.0 / 1_000_000) as i64);
    verdict(is_expiring.then_some("Certificates expiring"), json!({}))
}

fn verdict(fault: Option<&str>, mut details: Value) -> Reply {
    let (status, verdict) = match fault {
        None => (StatusCode::OK, json!({"status": "ok"})),
        Some(reason) => {
            (StatusCode::SERVICE_UNAVAILABLE, json!({"status": "failed", "reason": reason}))
        }
    };
    json::extend(&mut details, verdict);
    Ok((status, Json(details)).into_response())
}
