//! Binds ports, and deals new connections out to the shards.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustls::ServerConnection;
use socket2::{Domain, Socket, Type};

use super::mailbox::Envelope;
use super::{Shared, StartError, Tls};
use crate::base::ShardId;
use crate::front::Ends;

/// A port that is ours, though it accepts nothing until `listen`.
#[derive(Debug)]
pub struct Port {
    socket: Socket,
    pub address: SocketAddr,
    pub protocol: Protocol,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Amqp,
    Amqps,
    Http,
    Https,
    Cluster,
}

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// Descriptors that sockets may not take, so that the store always has some.
const RESERVED_DESCRIPTORS: usize = 64;
const RESERVED_DESCRIPTORS_PER_SHARD: usize = 16;

impl Protocol {
    pub fn scheme(self) -> &'static str {
        ["amqp", "amqps", "http", "https", "cluster"][self as usize]
    }

    pub fn is_tls(self) -> bool {
        matches!(self, Self::Amqps | Self::Https)
    }

    /// What changes its address.
    fn flag(self) -> &'static str {
        ["--amqp", "amqp.tls_listen", "--http", "http.tls_listen", "--cluster-listen"]
            [self as usize]
    }
}

impl Port {
    pub fn bind(address: SocketAddr, protocol: Protocol) -> Result<Self, StartError> {
        let bind = || -> io::Result<Self> {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())?;
            let address = socket.local_addr()?.as_socket().unwrap_or(address);
            Ok(Self { socket, address, protocol })
        };
        bind().map_err(|source| StartError::Port { address, flag: protocol.flag(), source })
    }

    pub fn listen(self) -> Result<Socket, StartError> {
        let Self { socket, address, protocol } = self;
        socket.listen(BACKLOG).map_err(|source| StartError::Port {
            address,
            flag: protocol.flag(),
            source,
        })?;
        Ok(socket)
    }
}

/// Raises the soft limit on descriptors to the hard one, and returns how many may be sockets.
pub fn sockets_allowed(shards: usize) -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    let reserved = RESERVED_DESCRIPTORS + RESERVED_DESCRIPTORS_PER_SHARD * shards;
    limit.saturating_sub(reserved).max(limit / 2)
}

impl Shared {
    /// Descriptors are given out lowest first, so a high one means that few are left for the store.
    pub(super) fn has_room_for(&self, socket: &impl AsRawFd) -> bool {
        (socket.as_raw_fd() as usize) < self.sockets_allowed
    }
}

/// Returns when the listener is shut down.
pub fn accept_all(listener: &Socket, tls: Option<Arc<Tls>>, shared: &Shared) {
    for shard in (0..shared.mailboxes.len() as u16).map(ShardId).cycle() {
        match listener.accept() {
            Ok((socket, _)) if !shared.has_room_for(&socket) => {}
            Ok((socket, peer)) => {
                let local = socket.local_addr().ok().and_then(|local| local.as_socket());
                let session = tls.as_ref().map(|tls| ServerConnection::new(tls.current().amqp));
                if let (Ok(()), Some(peer), Some(local), Ok(session)) =
                    (socket.set_tcp_nodelay(true), peer.as_socket(), local, session.transpose())
                {
                    let (ends, session) =
                        (Ends { peer, local }, session.map(|it| Box::new(it.into())));
                    shared.send(shard, Envelope::Accepted(socket, ends, session));
                }
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => return,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                std::thread::sleep(Duration::from_millis(100));
            }
        }
    }
}
