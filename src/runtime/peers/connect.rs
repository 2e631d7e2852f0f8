//! Makes links: every node dials every other that it has none to, and the first to be made stays.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, ErrorKind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsStream;

use super::{ClusterKey, Peers, link};
use crate::base::{Name, NodeId};
use crate::cluster::{PROTOCOL_VERSION, PeerEvent};
use crate::runtime::mailbox::Envelope;
use crate::runtime::{Port, Shared, StartError, spawn};

struct Connector {
    shared: Arc<Shared>,
    peers: Arc<Peers>,
    key: ClusterKey,
    /// Tells this process from any other that goes by its id.
    nonce: u64,
    /// The nodes to which a link is up or being made.
    claimed: Mutex<BTreeSet<NodeId>>,
}

struct Claim<'a>(&'a Connector, NodeId);

/// What came of dialling an address.
#[derive(Clone, Debug, Default, PartialEq)]
enum Outcome {
    #[default]
    Silence,
    Myself,
    Node(NodeId),
    Fault(String),
}

const DIAL_INTERVAL_MS: std::ops::Range<u64> = 50..150;
const CONNECT_TIME: Duration = Duration::from_secs(1);
const HANDSHAKE_TIME: Duration = Duration::from_secs(2);
/// Past this the oldest is dropped, so that strangers can neither pile up nor shut peers out.
const HANDSHAKES_MAX: usize = 64;

pub fn start(shared: Arc<Shared>, port: Port, key: ClusterKey) -> Result<(), StartError> {
    let Some(peers) = shared.peers.clone() else { return Ok(()) };
    let socket = port.listen()?;
    socket.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let listener = runtime.block_on(async { TcpListener::from_std(socket.into()) })?;
    let (nonce, claimed) = (fastrand::u64(..), Mutex::default());
    let connector = Arc::new(Connector { shared, peers, key, nonce, claimed });
    runtime.spawn(connector.clone().accept_all(listener));
    spawn("peers", move || runtime.block_on(connector.dial_all()))?;
    Ok(())
}

impl Connector {
    async fn accept_all(self: Arc<Self>, listener: TcpListener) {
        let mut handshakes: VecDeque<JoinHandle<()>> = VecDeque::new();
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            handshakes.retain(|handshake| !handshake.is_finished());
            if handshakes.len() == HANDSHAKES_MAX {
                handshakes.pop_front().inspect(|oldest| oldest.abort());
            }
            let connector = self.clone();
            handshakes.push_back(tokio::spawn(async move {
                let secure = timeout(HANDSHAKE_TIME, connector.key.acceptor.accept(socket)).await;
                if let Ok(Ok(stream)) = secure {
                    tokio::spawn(async move { connector.serve(stream.into()).await });
                }
            }));
        }
    }

    async fn dial_all(self: Arc<Self>) {
        let mut dials: BTreeMap<Name, (Outcome, Option<JoinHandle<Outcome>>)> = BTreeMap::new();
        loop {
            let wanted: BTreeSet<Name> = {
                let state = self.peers.state();
                state.listed.iter().chain(state.members.values()).cloned().collect()
            };
            for address in wanted {
                let (last, dial) = dials.entry(address.clone()).or_default();
                if let Some(ended) = dial.take_if(|dial| dial.is_finished()) {
                    let outcome = ended.await.unwrap_or_default();
                    if std::mem::replace(last, outcome) != *last {
                        self.report(&address, last);
                    }
                }
                let is_linked = matches!(last, Outcome::Node(node) if self.peers.reaches(*node));
                if dial.is_none() && !is_linked && *last != Outcome::Myself {
                    *dial = Some(tokio::spawn(self.clone().dial(address)));
                }
            }
            sleep(Duration::from_millis(fastrand::u64(DIAL_INTERVAL_MS))).await;
        }
    }

    fn report(&self, address: &str, outcome: &Outcome) {
        match outcome {
            Outcome::Myself => self.shared.send_to_all(|| Envelope::Peer(PeerEvent::FoundSelf)),
            Outcome::Fault(reason) => tracing::warn!(address, reason, "cannot link to a peer"),
            Outcome::Silence | Outcome::Node(_) => {}
        }
    }

    async fn dial(self: Arc<Self>, address: Name) -> Outcome {
        let Ok(Ok(socket)) = timeout(CONNECT_TIME, TcpStream::connect(&*address)).await else {
            return Outcome::Silence;
        };
        let name = ServerName::try_from("leveret").expect("it is a valid name");
        match timeout(HANDSHAKE_TIME, self.key.connector.connect(name, socket)).await {
            Ok(Ok(stream)) => self.serve(stream.into()).await,
            Ok(Err(error)) if error.kind() == ErrorKind::InvalidData => {
                Outcome::Fault("it has another secret, or this is not its cluster port".into())
            }
            _ => Outcome::Silence,
        }
    }

    async fn serve(&self, mut stream: TlsStream<TcpStream>) -> Outcome {
        let node = match timeout(HANDSHAKE_TIME, self.introduce(&mut stream)).await {
            Ok(Ok(Outcome::Node(node))) => node,
            Ok(Ok(other)) => return other,
            _ => return Outcome::Silence,
        };
        // Both ends must want this link before either counts it as up.
        if let Some(_claim) = self.claim(node) {
            let agree = async {
                stream.write_u8(1).await?;
                stream.flush().await?;
                stream.read_u8().await
            };
            if let Ok(Ok(_)) = timeout(HANDSHAKE_TIME, agree).await {
                link::run(stream, node, &self.peers, &self.shared).await;
            }
        }
        Outcome::Node(node)
    }

    /// Whatever else changes, each side begins with its version.
    async fn introduce(&self, stream: &mut TlsStream<TcpStream>) -> io::Result<Outcome> {
        stream.get_ref().0.set_nodelay(true)?;
        let (version, me) = (PROTOCOL_VERSION.to_be_bytes(), self.peers.me);
        stream
            .write_all(&[&version[..], &me.0.to_be_bytes(), &self.nonce.to_be_bytes()].concat())
            .await?;
        stream.flush().await?;
        let version = stream.read_u32().await?;
        if version != PROTOCOL_VERSION {
            return Ok(Outcome::Fault(format!(
                "it speaks version {version} of the peer protocol, not {PROTOCOL_VERSION}"
            )));
        }
        Ok(match (NodeId(stream.read_u16().await?), stream.read_u64().await?) {
            (_, nonce) if nonce == self.nonce => Outcome::Myself,
            (node, _) if node == me => Outcome::Fault(
                "it has this node's id: one has a copy of the other's data, or is new and must be restarted".into(),
            ),
            (node, _) => Outcome::Node(node),
        })
    }

    fn claim(&self, node: NodeId) -> Option<Claim<'_>> {
        let is_free = self.claimed.lock().expect("a panic aborts").insert(node);
        is_free.then(|| Claim(self, node))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.claimed.lock().expect("a panic aborts").remove(&self.1);
    }
}
