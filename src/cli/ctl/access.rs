//! Verbs about users, virtual hosts and permissions.

use std::error::Error;
use std::io::{IsTerminal, stdin};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Method;
use serde_json::{Value, json};

use super::Outcome;
use super::call::{Call, items};
use super::client::if_found;
use super::verb::{Verb, verb};
use crate::topology::Password;

pub const VERBS: &[Verb] = &[
    verb("list_users", "List users", |c| c.list("users")).columns("user=name tags"),
    verb(
        "add_user USERNAME [PASSWORD] [--pre-hashed-password]",
        "Add a user, with no tags or permissions. A password left out is read from standard input",
        add_user,
    ),
    verb("delete_user USERNAME", "Delete a user and close their connections", |c| c.delete(USER)),
    verb("change_password USERNAME [PASSWORD]", "Change a user's password", |c| {
        c.put(USER, json!({"password": password(c)?, "tags": c.get(USER)?["tags"]}))
    }),
    verb("clear_password USERNAME", "Stop a user from logging in with a password", |c| {
        c.put(USER, json!({"password_hash": "", "tags": c.get(USER)?["tags"]}))
    }),
    verb("authenticate_user USERNAME [PASSWORD]", "Succeed if this is the password", authenticate),
    verb("set_user_tags USERNAME [TAG...]", "Replace a user's tags", |c| {
        let user = c.get(USER)?;
        let (hash, algorithm) = (&user["password_hash"], &user["hashing_algorithm"]);
        let tags = c.many("TAG");
        c.put(USER, json!({"password_hash": hash, "hashing_algorithm": algorithm, "tags": tags}))
    }),
    verb("list_vhosts [COLUMN...]", "List virtual hosts", |c| c.list("vhosts"))
        .columns("name | description tags default_queue_type tracing"),
    verb(
        "add_vhost VHOST [--description=TEXT] [--tags=A,B] [--default-queue-type=TYPE]",
        "Add a virtual host",
        add_vhost,
    ),
    verb("delete_vhost VHOST", "Delete a virtual host and all that is in it", |c| {
        c.delete("vhosts/{VHOST}")
    }),
    verb("list_permissions [-p]", "List the permissions in a virtual host", |c| {
        c.list("vhosts/{vhost}/permissions")
    })
    .columns("user configure write read"),
    verb("list_user_permissions USERNAME", "List a user's permissions", |c| {
        c.list("users/{USERNAME}/permissions")
    })
    .columns("vhost configure write read"),
    verb("set_permissions [-p] USERNAME CONF WRITE READ", "Set a user's three patterns", |c| {
        c.put("permissions/{vhost}/{USERNAME}", patterns(c))
    }),
    verb(
        "set_permissions_globally USERNAME CONF WRITE READ",
        "Set them in every virtual host that there is now",
        set_permissions_globally,
    ),
    verb("clear_permissions [-p] USERNAME", "Shut a user out of a virtual host", |c| {
        clear(c, "permissions/{vhost}/{USERNAME}")
    }),
    verb("list_topic_permissions [-p]", "List the topic permissions in a virtual host", |c| {
        c.list("vhosts/{vhost}/topic-permissions")
    })
    .columns("user exchange write read"),
    verb("list_user_topic_permissions USERNAME", "List a user's topic permissions", |c| {
        c.list("users/{USERNAME}/topic-permissions")
    })
    .columns("vhost exchange write read"),
    verb(
        "set_topic_permissions [-p] USERNAME EXCHANGE WRITE READ",
        "Limit the routing keys that a user may publish and bind with",
        |c| {
            let [exchange, write, read] = ["EXCHANGE", "WRITE", "READ"].map(|name| c.text(name));
            let body = json!({"exchange": exchange, "write": write, "read": read});
            c.put("topic-permissions/{vhost}/{USERNAME}", body)
        },
    ),
    verb(
        "clear_topic_permissions [-p] USERNAME [EXCHANGE]",
        "Lift those limits, on one exchange or on all",
        |c| match c.optional("EXCHANGE") {
            Some(_) => clear(c, "topic-permissions/{vhost}/{USERNAME}/{EXCHANGE}"),
            None => clear(c, "topic-permissions/{vhost}/{USERNAME}"),
        },
    ),
];

const USER: &str = "users/{USERNAME}";

fn password(call: &Call) -> Result<String, Box<dyn Error>> {
    let line = match call.optional("PASSWORD") {
        Some(password) => return Ok(password.into()),
        // A terminal would show it as it was typed.
        None if stdin().is_terminal() => None,
        None => stdin().lines().next().transpose()?.filter(|line| !line.is_empty()),
    };
    Ok(line.ok_or("give the password as an argument, or pipe it to standard input")?)
}

fn add_user(call: &Call) -> Outcome {
    let key = if call.flag("pre-hashed-password") { "password_hash" } else { "password" };
    let body = json!({key: password(call)?, "tags": []});
    match if_found(call.get(USER))? {
        Some(_) => Err(format!("user {:?} already exists", call.text("USERNAME")).into()),
        None => call.put(USER, body),
    }
}

/// A login would not do: the local socket has none, and the API admits only users with a tag.
fn authenticate(call: &Call) -> Outcome {
    let (password, user) = (password(call)?, call.get(USER)?);
    let hash = BASE64_STANDARD.decode(user["password_hash"].as_str().unwrap_or_default())?;
    let hashing = serde_json::from_value(user["hashing_algorithm"].clone())?;
    match (Password { hashing, hash }).admits(password.as_bytes()) {
        true => call.output.remark("Success", json!({})),
        false => Err(format!("that is not the password of {:?}", call.text("USERNAME")).into()),
    }
}

fn add_vhost(call: &Call) -> Outcome {
    let given = |option: &str| Some((option.replace('-', "_"), call.optional(option)?));
    let body: Value =
        ["description", "tags", "default-queue-type"].into_iter().filter_map(given).collect();
    // A script that makes sure of a virtual host must not wipe its description.
    match body == json!({}) && if_found(call.get("vhosts/{VHOST}"))?.is_some() {
        true => call.output.done(),
        false => call.put("vhosts/{VHOST}", body),
    }
}

fn patterns(call: &Call) -> Value {
    json!({"configure": call.text("CONF"), "write": call.text("WRITE"), "read": call.text("READ")})
}

fn set_permissions_globally(call: &Call) -> Outcome {
    for vhost in items(call.get("vhosts")?)? {
        let request = call.request(Method::PUT, "permissions")?.json(&patterns(call));
        let request = request.named("vhost", vhost["name"].as_str().unwrap_or_default())?;
        call.client.send(request.named("username", call.text("USERNAME"))?)?;
    }
    call.output.done()
}

/// To rabbitmqctl it is an error if the user or the virtual host is missing, but not the permission.
fn clear(call: &Call, path: &str) -> Outcome {
    if if_found(call.client.send(call.request(Method::DELETE, path)?))?.is_none() {
        call.get(USER).and(call.get("vhosts/{vhost}"))?;
    }
    call.output.done()
}
