//! Permissions and topic permissions.

use std::sync::Arc;

use serde_json::{Value, json};

use super::call::{Call, done};
use super::failure::{Failure, Fallible, OrMissing, Reply};
use super::fields::Fields;
use crate::base::Name;
use crate::topology::{Change, Command, Edit, Permission, TopicPermission, Vhost};

pub async fn list(call: Call) -> Reply {
    call.list(chosen(&call, describe)?).await
}

pub async fn show(call: Call) -> Reply {
    call.show(chosen(&call, describe)?.pop().or_missing()?)
}

pub async fn put(call: Call) -> Reply {
    grant(&call, edit(call.name("user"), &call.fields()?)?).await
}

pub async fn delete(call: Call) -> Reply {
    call.delete(Change::In(call.name("vhost"), Edit::Permission(call.name("user"), None))).await
}

pub async fn list_topics(call: Call) -> Reply {
    call.list(chosen(&call, describe_topics)?).await
}

pub async fn show_topics(call: Call) -> Reply {
    call.list(chosen_topics(&call)?).await
}

pub async fn put_topic(call: Call) -> Reply {
    grant(&call, topic_edit(&call.name("vhost"), call.name("user"), &call.fields()?)?).await
}

pub async fn delete_topics(call: Call) -> Reply {
    let removals = chosen_topics(&call)?.into_iter().map(|row| {
        let (user, exchange) =
            (call.name("user"), row["exchange"].as_str().unwrap_or_default().into());
        Command::Set(Change::In(
            call.name("vhost"),
            Edit::TopicPermission { user, exchange, to: None },
        ))
    });
    call.command(Command::Batch(removals.collect())).await?;
    done()
}

pub fn edit(user: Name, fields: &Fields) -> Fallible<Edit> {
    let [configure, write, read] = ["configure", "write", "read"].map(|key| fields.pattern(key));
    Ok(Edit::Permission(
        user,
        Some(Arc::new(Permission { configure: configure?, write: write?, read: read? })),
    ))
}

pub fn topic_edit(vhost: &str, user: Name, fields: &Fields) -> Fallible<Edit> {
    let to =
        TopicPermission::new(fields.required("write")?, fields.required("read")?, &user, vhost)?;
    Ok(Edit::TopicPermission { user, exchange: fields.name("exchange")?, to: Some(Arc::new(to)) })
}

pub fn describe(vhost: &Vhost) -> Vec<Value> {
    let row = |(user, it): (&Name, &Arc<Permission>)| {
        let [configure, write, read] = [&it.configure, &it.write, &it.read].map(|it| it.as_str());
        json!({"user": user, "vhost": vhost.name, "configure": configure, "write": write, "read": read})
    };
    vhost.permissions.iter().map(row).collect()
}

pub fn describe_topics(vhost: &Vhost) -> Vec<Value> {
    let all =
        vhost.topic_permissions.iter().flat_map(|(user, own)| own.iter().map(move |it| (user, it)));
    let rows = all.map(|(user, (exchange, it))| {
        json!({"user": user, "vhost": vhost.name, "exchange": exchange, "write": it.write, "read": it.read})
    });
    rows.collect()
}

/// Those of the user and the vhost that the path names.
fn chosen(call: &Call, describe: fn(&Vhost) -> Vec<Value>) -> Fallible<Vec<Value>> {
    let topology = call.api.topology();
    call.path.get("user").map(|user| topology.account(user).or_missing()).transpose()?;
    let is_chosen = |row: &Value| {
        ["user", "exchange"]
            .iter()
            .all(|part| call.selects(part, row[part].as_str().unwrap_or_default()))
    };
    Ok(call.vhosts(&topology)?.into_iter().flat_map(describe).filter(is_chosen).collect())
}

fn chosen_topics(call: &Call) -> Fallible<Vec<Value>> {
    Some(chosen(call, describe_topics)?).filter(|rows| !rows.is_empty()).or_missing()
}

async fn grant(call: &Call, edit: Edit) -> Reply {
    let granted = call.put(Change::In(call.name("vhost"), edit)).await;
    granted.map_err(|_| Failure::bad("vhost_or_user_not_found"))
}
