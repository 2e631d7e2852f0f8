//! What the management of one node asks of the others', so that each shows the whole cluster.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, StatusCode};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;

use super::call::Call;
use super::failure::{Failure, Fallible};
use super::guard::Caller;
use super::{Api, clients, links, overview};
use crate::base::{Name, NodeId, QueueId};

#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    /// Each with its lot.
    Statuses(Vec<(QueueId, u16)>),
    BusyQueues,
    Rows(Source, Forwarded),
}

/// Something that each node has its own of, or does to its own.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Source {
    Node,
    Counts,
    Connections,
    Close,
    Channels,
    Channel,
    Consumers,
    QueueClients,
    Links,
    RestartLink,
}

/// A call whose caller has been let in already.
#[derive(Debug, Serialize, Deserialize)]
pub struct Forwarded {
    /// `None` for the local socket's.
    user: Option<Name>,
    path: HashMap<String, String>,
    reason: Option<Vec<u8>>,
}

pub const REASON: &str = "x-reason";
const ANSWER_TIME_MAX: Duration = Duration::from_secs(5);

pub async fn answer_all(api: Arc<Api>) {
    let Some(mut inquiries) = api.shards.peers().and_then(|it| it.take_inquiries()) else { return };
    while let Some(inquiry) = inquiries.recv().await {
        let api = api.clone();
        tokio::spawn(async move {
            let answer = match postcard::from_bytes(&inquiry.question) {
                Ok(Question::Statuses(queues)) => {
                    postcard::to_stdvec(&api.own_statuses(&queues).await)
                }
                Ok(Question::BusyQueues) => postcard::to_stdvec(&api.busy_queues().await),
                Ok(Question::Rows(source, call)) => {
                    let rows = async { source.rows(&call.resume(api)?).await }.await;
                    let rows = rows.map(|rows| Value::from(rows).to_string());
                    postcard::to_stdvec(&rows.map_err(|it| (it.status.as_u16(), it.reason)))
                }
                Err(error) => Err(error),
            };
            inquiry.answer(answer.unwrap_or_default());
        });
    }
}

impl Api {
    /// The answers of the other members that are in reach.
    pub async fn ask_fellows<T: DeserializeOwned>(&self, question: &Question) -> Vec<(NodeId, T)> {
        let Some(peers) = self.shards.peers() else { return Vec::new() };
        let question = postcard::to_stdvec(question).expect("questions serialize");
        let others: Vec<_> =
            self.topology().members.keys().copied().filter(|it| *it != peers.me).collect();
        let ask = |node| {
            let (peers, question) = (peers.clone(), question.clone());
            (
                node,
                tokio::spawn(async move {
                    timeout(ANSWER_TIME_MAX, peers.inquire(node, question)).await
                }),
            )
        };
        let mut answers = Vec::new();
        for (node, asked) in others.into_iter().map(ask).collect::<Vec<_>>() {
            if let Ok(Ok(Some(bytes))) = asked.await {
                answers.extend(postcard::from_bytes(&bytes).map(|answer| (node, answer)));
            }
        }
        answers
    }
}

impl Call {
    /// This node's rows and then the others'. What the path names need be on only one of them.
    pub async fn everywhere(&self, source: Source) -> Fallible<Vec<Value>> {
        let own = source.rows(self).await;
        let others = self.elsewhere(source).await;
        match own {
            Ok(own) => Ok([own, others?].concat()),
            Err(failure) if failure.status == StatusCode::NOT_FOUND => {
                Some(others?).filter(|rows| !rows.is_empty()).ok_or(failure)
            }
            Err(failure) => Err(failure),
        }
    }

    pub async fn elsewhere(&self, source: Source) -> Fallible<Vec<Value>> {
        let user = self.caller.user.as_ref().map(|_| self.caller.name.clone());
        let reason = self.headers.get(REASON).map(|reason| reason.as_bytes().to_vec());
        let question = Question::Rows(source, Forwarded { user, path: self.path.clone(), reason });
        let mut rows = Vec::new();
        for (_, answer) in self.api.ask_fellows::<Result<String, (u16, String)>>(&question).await {
            match answer {
                Ok(json) => rows.extend(serde_json::from_str::<Vec<_>>(&json).unwrap_or_default()),
                Err((401, reason)) => return Err(Failure::unauthorised(reason)),
                Err(_) => {}
            }
        }
        Ok(rows)
    }
}

impl Source {
    async fn rows(self, call: &Call) -> Fallible<Vec<Value>> {
        match self {
            Self::Node => Ok(vec![overview::describe_node(&call.api).await]),
            Self::Counts => Ok(vec![overview::own_counts(call).await?]),
            Self::Connections => clients::own_connections(call).await,
            Self::Close => clients::close_own(call).await,
            Self::Channels => clients::own_channels(call).await,
            Self::Channel => clients::own_channel(call).await,
            Self::Consumers => clients::own_consumers(call).await,
            Self::QueueClients => clients::own_of_queue(call).await,
            Self::Links => links::own(call).await,
            Self::RestartLink => links::restart_own(call).await,
        }
    }
}

impl Forwarded {
    fn resume(self, api: Arc<Api>) -> Fallible<Call> {
        let user =
            self.user.as_ref().map(|name| api.topology().account(name).map(|it| it.user.clone()));
        let user = user.transpose()?;
        let caller = Caller { name: self.user.unwrap_or_else(|| "local".into()), user };
        let mut headers = HeaderMap::new();
        if let Some(Ok(reason)) = self.reason.map(|reason| HeaderValue::from_bytes(&reason)) {
            headers.insert(REASON, reason);
        }
        Ok(Call {
            api,
            caller,
            path: self.path,
            query: HashMap::new(),
            headers,
            body: Bytes::new(),
        })
    }
}
