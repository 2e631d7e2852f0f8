//! Users and their limits.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::call::{Call, done};
use super::failure::{Failure, Fallible, OrMissing, Reply};
use super::fields::{Fields, missing, short};
use super::vhosts::{limit_named, limit_value};
use crate::base::Name;
use crate::topology::{Account, Change, Command, Limit, Password, Topology, User};

pub const LIMITS: [Limit; 2] = [Limit::Connections, Limit::Channels];

pub async fn whoami(call: Call) -> Reply {
    let tags =
        call.caller.user.as_ref().map_or_else(|| json!(["administrator"]), |it| json!(it.tags));
    call.show(json!({"name": call.caller.name, "tags": tags, "is_internal_user": true}))
}

pub async fn list(call: Call) -> Reply {
    let rows = call.api.topology().accounts.iter().map(describe).collect();
    call.list(rows).await
}

pub async fn without_permissions(call: Call) -> Reply {
    let rows = {
        let topology = call.api.topology();
        let has_none =
            |name| topology.vhosts().all(|vhost| !vhost.permissions.contains_key::<Name>(name));
        topology.accounts.iter().filter(|(name, _)| has_none(name)).map(describe).collect()
    };
    call.list(rows).await
}

pub async fn show(call: Call) -> Reply {
    let topology = call.api.topology();
    call.show(describe(topology.accounts.get_key_value(&call.name("user")).or_missing()?))
}

pub async fn put(call: Call) -> Reply {
    let change = change(&call.name("user"), &call.fields()?, &call.api.topology())?;
    call.put(change).await
}

pub async fn delete(call: Call) -> Reply {
    call.delete(Change::User(call.name("user"), None)).await
}

pub async fn delete_many(call: Call) -> Reply {
    let names = call.fields()?.tags("users")?.ok_or_else(|| missing("users"))?;
    let deletions = names.iter().map(|name| Command::Set(Change::User(name.as_str().into(), None)));
    call.command(Command::Batch(deletions.collect())).await?;
    done()
}

pub async fn limits(call: Call) -> Reply {
    let rows = {
        let topology = call.api.topology();
        call.path.get("user").map(|user| topology.account(user).or_missing()).transpose()?;
        let accounts = topology.accounts.iter();
        let limited =
            accounts.filter(|(name, it)| call.selects("user", name) && !it.limits.is_empty());
        limited.map(|(name, account)| json!({"user": name, "value": account.limits})).collect()
    };
    call.list(rows).await
}

pub async fn put_limit(call: Call) -> Reply {
    set_limit(&call, limit_value(&call.fields()?, "value")?).await
}

pub async fn delete_limit(call: Call) -> Reply {
    set_limit(&call, None).await
}

/// A user who exists keeps the password unless one is given. A new one may have none.
pub fn change(name: &str, fields: &Fields, topology: &Topology) -> Fallible<Change> {
    let old = topology.account(name).ok().map(|account| &account.user);
    let password = match (fields.text("password")?, fields.text("password_hash")?) {
        (Some(password), None | Some("")) if !password.is_empty() => {
            Password::new(password.as_bytes(), fastrand::u32(..))
        }
        (Some(""), None) => Password::default(),
        (None | Some(""), Some(hash)) => Password {
            hashing: fields.choice("hashing_algorithm")?.unwrap_or_default(),
            hash: BASE64_STANDARD
                .decode(hash)
                .map_err(|_| Failure::bad("password_hash is not base64"))?,
        },
        (Some(_), _) => return Err(Failure::bad("give a password or a password_hash, not both")),
        (None, None) => old.map(|user| user.password.clone()).unwrap_or_default(),
    };
    if !password.is_well_formed() {
        return Err(Failure::bad("password_hash has the wrong length for its hashing_algorithm"));
    }
    let user = User::new(password, fields.tags("tags")?.ok_or_else(|| missing("tags"))?);
    Ok(Change::User(short("a user's name", name)?, Some(Arc::new(user))))
}

pub fn describe((name, Account { user, limits }): (&Name, &Account)) -> Value {
    json!({
        "name": name,
        "password_hash": BASE64_STANDARD.encode(&user.password.hash),
        "hashing_algorithm": user.password.hashing,
        "tags": user.tags,
        "limits": limits,
    })
}

async fn set_limit(call: &Call, value: Option<usize>) -> Reply {
    let limit = limit_named(&call.name("limit"), LIMITS)?;
    call.command(Command::Set(Change::UserLimit(call.name("user"), limit, value))).await?;
    done()
}
