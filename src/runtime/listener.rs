//! Binds ports, and deals new connections out to the shards.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::{Domain, Socket, Type};

use super::mailbox::Envelope;
use super::{Shared, StartError};
use crate::base::ShardId;

/// A port that is ours, though it accepts nothing until `listen`.
#[derive(Debug)]
pub struct Port {
    socket: Socket,
    pub address: SocketAddr,
    flag: &'static str,
}

/// The kernel lowers this to `net.core.somaxconn`.
const BACKLOG: i32 = 65_535;
/// Descriptors that sockets may not take, so that the store always has some.
const RESERVED_DESCRIPTORS: usize = 64;
const RESERVED_DESCRIPTORS_PER_SHARD: usize = 16;

impl Port {
    /// `flag` is the option that changes the address, for the error.
    pub fn bind(address: SocketAddr, flag: &'static str) -> Result<Self, StartError> {
        let bind = || -> io::Result<Self> {
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&address.into())?;
            let address = socket.local_addr()?.as_socket().unwrap_or(address);
            Ok(Self { socket, address, flag })
        };
        bind().map_err(|source| StartError::Port { address, flag, source })
    }

    pub fn listen(self) -> Result<Socket, StartError> {
        let Self { socket, address, flag } = self;
        socket.listen(BACKLOG).map_err(|source| StartError::Port { address, flag, source })?;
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

/// Returns when the listener is shut down.
pub fn accept_all(listener: &Socket, sockets_allowed: usize, shared: &Shared) {
    for shard in (0..shared.mailboxes.len() as u16).map(ShardId).cycle() {
        match listener.accept() {
            // Descriptors are given out lowest first, so a high one means that few are left.
            Ok((socket, _)) if socket.as_raw_fd() as usize >= sockets_allowed => {}
            Ok((socket, peer)) => {
                if let (Ok(()), Some(peer)) = (socket.set_tcp_nodelay(true), peer.as_socket()) {
                    shared.send(shard, Envelope::Accepted(socket, peer));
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
