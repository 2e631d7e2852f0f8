//! The broker to move from: its HTTP API, and the URIs at which shovels reach it.

use std::collections::HashMap;
use std::path::{self, PathBuf};

use hyper::Method;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;
use url::Url;

use super::{Fallible, REQUEST_TIME, get, items, request, text};
use crate::cli::ctl::{Client, Target};
use crate::links::Uri;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// RabbitMQ's management API, as http[s]://USER[:PASSWORD]@HOST:PORT. The user is an administrator
    #[arg(long, value_name = "URL")]
    from: String,
    /// That user's password. The variable keeps it out of the list of processes
    #[arg(
        long,
        value_name = "PASSWORD",
        env = "LEVERET_CTL_FROM_PASSWORD",
        hide_env_values = true
    )]
    from_password: Option<String>,
    /// Where the broker reaches RabbitMQ, as amqp[s]://HOST:PORT [default: the URL's host and RabbitMQ's port]
    #[arg(long, value_name = "URI")]
    from_amqp: Option<String>,
    /// PEM certificates to trust there, in place of the system's. The broker reads this file too
    #[arg(long, value_name = "FILE")]
    from_ca_file: Option<PathBuf>,
}

pub struct Source {
    pub api: Client,
    pub user: String,
    pub overview: Value,
    /// With the login, and no vhost.
    amqp: Url,
}

/// Ready and unacked messages, by vhost and queue.
pub type Counts = HashMap<(String, String), u64>;

impl Source {
    pub fn open(options: &Options) -> Fallible<Self> {
        // No error quotes the URL, which may hold a password.
        let malformed = "--from must be http[s]://USER[:PASSWORD]@HOST:PORT";
        let mut url = Url::parse(&options.from).map_err(|_| malformed)?;
        if !matches!(url.scheme(), "http" | "https") || url.username().is_empty() {
            return Err(malformed.into());
        }
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let (user, password) = (decode(url.username()), url.password().map(decode));
        let password = password.or_else(|| options.from_password.clone());
        let password = password
            .ok_or("--from needs a password, in the URL or in LEVERET_CTL_FROM_PASSWORD")?;
        url.set_password(None).and(url.set_username("")).map_err(|()| malformed)?;

        let ca_file = options.from_ca_file.as_deref().map(path::absolute).transpose()?;
        let ca_file = ca_file.map(|file| file.display().to_string());
        let for_https = ca_file.clone().filter(|_| url.scheme() == "https");
        let api =
            Client::new(Target::at(url.as_str(), [&user, &password], for_https)?, REQUEST_TIME)?;
        let overview = get(&api, &["overview"]).map_err(|error| format!("--from: {error}"))?;

        let amqp = options.from_amqp.clone().map_or_else(|| usual_amqp(&url, &overview), Ok)?;
        let malformed = "--from-amqp must be amqp[s]://HOST:PORT";
        let mut amqp = Url::parse(&amqp).ok().filter(Url::has_host).ok_or(malformed)?;
        if amqp.username().is_empty() {
            amqp.set_username(&encoded(&user))
                .and(amqp.set_password(Some(&encoded(&password))))
                .map_err(|()| malformed)?;
        }
        if let Some(file) = ca_file.filter(|_| amqp.scheme() == "amqps" || url.scheme() == "http") {
            amqp.query_pairs_mut().append_pair("cacertfile", &file);
        }
        amqp.as_str().parse::<Uri>().map_err(|fault| format!("--from-amqp: {fault}"))?;
        Ok(Self { api, user, overview, amqp })
    }

    pub fn uri(&self, vhost: &str) -> String {
        let mut uri = self.amqp.clone();
        uri.set_path(&encoded(vhost));
        uri.into()
    }
}

/// Each queue's name, vhost, count and whether it is exclusive. RabbitMQ's counts can lag by seconds.
pub fn queues(api: &Client) -> Fallible<Value> {
    let list = request(Method::GET, &["queues"]).query("columns", "name,vhost,messages,exclusive");
    Ok(api.send(list.query("disable_stats", true).query("enable_queue_totals", true))?)
}

pub fn counts(queues: &Value) -> Counts {
    let place = |queue: &Value| (text(&queue["vhost"]).into(), text(&queue["name"]).into());
    items(queues).map(|queue| (place(queue), queue["messages"].as_u64().unwrap_or(0))).collect()
}

pub fn encoded(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

/// A password that came by TLS does not go back without it.
fn usual_amqp(api: &Url, overview: &Value) -> Result<String, String> {
    let (scheme, protocol) =
        if api.scheme() == "https" { ("amqps", "amqp/ssl") } else { ("amqp", "amqp") };
    let listener = items(&overview["listeners"]).find(|it| it["protocol"] == protocol);
    let listener = listener
        .ok_or_else(|| format!("the source shows no {scheme} port; name one with --from-amqp"))?;
    Ok(format!("{scheme}://{}:{}", api.host_str().unwrap_or_default(), listener["port"]))
}
