//! Connections, channels and consumers.

use std::net::SocketAddr;

use serde_json::{Value, json};

use super::call::{Call, done};
use super::failure::{Failure, Fallible, OrMissing, Reply};
use super::fellows::{REASON, Source};
use super::guard::Tag;
use super::rates::{self, TRAFFIC_NAMES, with_rates};
use super::{Api, json, lock, queues};
use crate::base::Name;
use crate::front::{ChannelReport, Connection, ConnectionReport, ConsumerReport, Ends, Profile};
use crate::mail::ConsumerId;

pub async fn connections(call: Call) -> Reply {
    if call.api.shards.peers().is_some() {
        return call.list(call.everywhere(Source::Connections).await?).await;
    }
    // Only the page that is asked for need be described.
    let all = visible(&call).await?;
    call.list_of(all, |it| name(&it.profile), |it| describe_connection(it, &call.api)).await
}

pub async fn connection(call: Call) -> Reply {
    call.show(call.everywhere(Source::Connections).await?.pop().or_missing()?)
}

pub async fn own_connections(call: &Call) -> Fallible<Vec<Value>> {
    Ok(visible(call).await?.iter().map(|it| describe_connection(it, &call.api)).collect())
}

pub async fn close(call: Call) -> Reply {
    call.everywhere(Source::Close).await?;
    done()
}

/// Returns a row for each.
pub async fn close_own(call: &Call) -> Fallible<Vec<Value>> {
    let chosen = visible(call).await?;
    let is_own = |it: &ConnectionReport| it.profile.user == call.caller.name;
    if !call.caller.is(Tag::Administrator) && !chosen.iter().all(is_own) {
        return Err(Failure::unauthorised("User not authorised to access object"));
    }
    let reason = call.headers.get(REASON).map(|reason| Name::from(reason.as_bytes()));
    let reason = reason.unwrap_or_else(|| "Closed via management plugin".into());
    for &ConnectionReport { id, .. } in &chosen {
        let reason = reason.clone();
        call.api.shards.visit(id.shard, move |shard| shard.close_connection(id, &reason)).await;
    }
    Ok(vec![Value::Null; chosen.len()])
}

pub async fn channels(call: Call) -> Reply {
    if call.api.shards.peers().is_some() {
        return call.list(call.everywhere(Source::Channels).await?).await;
    }
    let all = visible(&call).await?;
    let render = |&(connection, channel): &_| describe_channel(connection, channel, &call.api);
    let rows =
        all.iter().flat_map(|it| it.channels.iter().map(move |channel| (it, channel))).collect();
    call.list_of(rows, |(it, channel)| channel_name(&it.profile, channel), render).await
}

pub async fn own_channels(call: &Call) -> Fallible<Vec<Value>> {
    let all = visible(call).await?;
    let of = |it: &ConnectionReport| -> Vec<_> {
        it.channels.iter().map(|channel| describe_channel(it, channel, &call.api)).collect()
    };
    Ok(all.iter().flat_map(of).collect())
}

pub async fn channel(mut call: Call) -> Reply {
    let wanted = call.name("channel");
    let (connection, _) = wanted.rsplit_once(" (").or_missing()?;
    call.path.insert("connection".into(), connection.into());
    call.show(call.everywhere(Source::Channel).await?.pop().or_missing()?)
}

pub async fn own_channel(call: &Call) -> Fallible<Vec<Value>> {
    let mut connection = visible(call).await?.pop().or_missing()?;
    let is_wanted =
        |it: &ChannelReport| call.selects("channel", &channel_name(&connection.profile, it));
    connection.channels.retain(is_wanted);
    let mut channel =
        describe_channel(&connection, connection.channels.first().or_missing()?, &call.api);
    channel["consumer_details"] = describe_consumers(&call.api, &[connection]).await.into();
    Ok(vec![channel])
}

pub async fn consumers(call: Call) -> Reply {
    call.list(call.everywhere(Source::Consumers).await?).await
}

pub async fn own_consumers(call: &Call) -> Fallible<Vec<Value>> {
    Ok(describe_consumers(&call.api, &visible(call).await?).await)
}

/// The connections that the path selects, oldest first. Without monitoring, only the caller's own.
pub async fn visible(call: &Call) -> Fallible<Vec<ConnectionReport>> {
    call.vhosts(&call.api.topology())?;
    let [vhost, user, connection] =
        ["vhost", "user", "connection"].map(|it| call.path.get(it).cloned());
    let peer =
        connection.as_ref().map(|name| name.split(" -> ").next()?.parse::<SocketAddr>().ok());
    let pick = move |it: &dyn Connection| {
        let profile = it.profile()?;
        let is_chosen = vhost.as_deref().is_none_or(|vhost| vhost == &*profile.vhost)
            && user.as_deref().is_none_or(|user| user == &*profile.user)
            && peer.is_none_or(|peer| peer == Some(profile.ends.peer) || profile.pipe.is_some());
        is_chosen.then(|| it.report())?
    };
    let mut found = call.api.sweep_connections(pick).await;
    if let Some(wanted) = connection {
        found.retain(|it| *name(&it.profile) == wanted);
        found.first().or_missing()?;
    }
    let before = found.len();
    found.retain(|it| call.caller.is(Tag::Monitoring) || it.profile.user == call.caller.name);
    if found.len() < before && call.path.contains_key("connection") {
        return Err(Failure::unauthorised("User not authorised to access object"));
    }
    found.sort_by_key(|it| it.profile.connected_at);
    Ok(found)
}

/// A queue's consumers, and then the connection that owns it.
pub async fn own_of_queue(call: &Call) -> Fallible<Vec<Value>> {
    let (api, queue) = (&call.api, queues::find(call, None)?);
    let (id, owner) = (queue.id, queue.owner);
    let concerned = api.sweep_connections(move |connection| {
        let mut report = connection.report()?;
        report
            .channels
            .iter_mut()
            .for_each(|it| it.consumers.retain(|consumer| consumer.queue.id == id));
        report.channels.retain(|channel| !channel.consumers.is_empty());
        (owner == Some(report.id) || !report.channels.is_empty()).then_some(report)
    });
    let concerned = concerned.await;
    let owner = concerned.iter().find(|it| Some(it.id) == owner).map(|it| brief(&it.profile));
    Ok(describe_consumers(api, &concerned).await.into_iter().chain(owner).collect())
}

fn describe_connection(connection: &ConnectionReport, api: &Api) -> Value {
    let (profile, mut described) = (&*connection.profile, brief(&connection.profile));
    let (security, properties) =
        (profile.security.as_deref(), json::from_table(profile.client_properties.table()));
    let certificate = security.and_then(|security| security.certificate.as_ref());
    let details = json!({
        "node": api.node,
        "shard": connection.id.shard,
        "vhost": profile.vhost,
        "user": profile.user,
        "state": if connection.is_blocked { "blocked" } else { "running" },
        "type": "network",
        "protocol": if profile.is_amqp10 { "AMQP 1-0" } else { "AMQP 0-9-1" },
        "auth_mechanism": profile.mechanism,
        "host": profile.ends.local.ip(),
        "port": profile.ends.local.port(),
        "connected_at": profile.connected_at.0 / 1000,
        "channels": connection.channels.len(),
        "channel_max": profile.channel_max,
        "frame_max": profile.frame_max,
        "timeout": profile.heartbeat.as_secs(),
        "ssl": security.is_some(),
        "ssl_protocol": security.map(|security| security.protocol),
        "ssl_cipher": security.map(|security| security.cipher),
        "peer_cert_subject": certificate.map(|certificate| &certificate.subject),
        "peer_cert_issuer": certificate.map(|certificate| &certificate.issuer),
        "user_provided_name": properties["connection_name"].as_str(),
        "client_properties": properties,
    });
    json::extend(&mut described, details);
    let rates = lock(&api.rates).connections.of(&connection.id);
    json::extend(&mut described, with_rates(["recv_oct", "send_oct"], connection.octets, rates));
    described
}

fn describe_channel(connection: &ConnectionReport, channel: &ChannelReport, api: &Api) -> Value {
    let (profile, [publishes, acks]) =
        (&*connection.profile, channel.uncommitted.unwrap_or_default());
    let rates = lock(&api.rates).channels.of(&channel.id);
    json!({
        "name": channel_name(profile, channel),
        "number": channel.id.number,
        "node": api.node,
        "vhost": profile.vhost,
        "user": profile.user,
        "state": "running",
        "connection_details": brief(profile),
        "confirm": channel.unconfirmed.is_some(),
        "transactional": channel.uncommitted.is_some(),
        "consumer_count": channel.consumers.len(),
        "prefetch_count": channel.prefetch,
        "messages_unacknowledged": channel.unacked,
        "messages_unconfirmed": channel.unconfirmed.unwrap_or(0),
        "messages_uncommitted": publishes,
        "acks_uncommitted": acks,
        "message_stats": with_rates(TRAFFIC_NAMES, rates::traffic(channel.traffic), rates),
    })
}

async fn describe_consumers(api: &Api, connections: &[ConnectionReport]) -> Vec<Value> {
    let mut all = Vec::new();
    for ConnectionReport { profile, channels, .. } in connections {
        for channel in channels {
            all.extend(channel.consumers.iter().map(|consumer| (&**profile, channel, consumer)));
        }
    }
    let queues: Vec<_> = all.iter().map(|(.., consumer)| consumer.queue.clone()).collect();
    let single_active = api.queue_reports(&queues, |queue| queue.single_active).await;
    all.into_iter()
        .zip(single_active)
        .map(|(it, active)| describe_consumer(it, active, api))
        .collect()
}

fn describe_consumer(
    (profile, channel, consumer): (&Profile, &ChannelReport, &ConsumerReport),
    single_active: Option<ConsumerId>,
    api: &Api,
) -> Value {
    let status = single_active
        .map_or("up", |active| if active == consumer.id { "single_active" } else { "waiting" });
    json!({
        "consumer_tag": consumer.tag,
        "queue": {"name": consumer.queue.name, "vhost": consumer.queue.vhost},
        "active": status != "waiting",
        "activity_status": status,
        "ack_required": !consumer.no_ack,
        "exclusive": consumer.exclusive,
        "prefetch_count": consumer.prefetch,
        "consumer_timeout": consumer.timeout.as_millis() as u64,
        "arguments": json::from_table(consumer.arguments.table()),
        "channel_details": {
            "name": channel_name(profile, channel),
            "number": channel.id.number,
            "connection_name": name(profile),
            "node": api.node,
            "user": profile.user,
            "peer_host": profile.ends.peer.ip(),
            "peer_port": profile.ends.peer.port(),
        },
    })
}

fn brief(profile: &Profile) -> Value {
    json!({"name": name(profile), "peer_host": profile.ends.peer.ip(), "peer_port": profile.ends.peer.port()})
}

fn name(Profile { ends: Ends { peer, local }, pipe, .. }: &Profile) -> Name {
    let piped = pipe.map(|id| format!("<link {}.{}>", id.shard.0, id.serial));
    piped.unwrap_or_else(|| format!("{peer} -> {local}")).as_str().into()
}

fn channel_name(profile: &Profile, channel: &ChannelReport) -> Name {
    format!("{} ({})", name(profile), channel.id.number).as_str().into()
}
