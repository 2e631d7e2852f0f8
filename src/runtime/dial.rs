//! Makes links' connections to other brokers. Looking up a name, connecting and TLS's handshake all
//! wait, so one thread does them for every shard. It starts with the first link that needs it.

use std::error::Error;
use std::io;
use std::sync::{Arc, Mutex};

use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio_rustls::TlsConnector;

use super::mailbox::{Envelope, Mailbox};
use super::{Shared, tls};
use crate::links::{Server, Ticket};

#[derive(Debug, Default)]
pub struct Dialler(Mutex<Option<Handle>>);

pub type Dialled = (socket2::Socket, Option<Box<rustls::Connection>>);

/// For looking up names and reading certificates.
const BLOCKING_THREADS: usize = 8;

pub fn start(shared: &Arc<Shared>, asker: Arc<Mailbox>, ticket: Ticket, server: Server) {
    let answer = move |outcome| asker.send(Envelope::Dialled(ticket, outcome));
    let runtime = match shared.dialler.runtime() {
        Ok(runtime) => runtime,
        Err(error) => return answer(Err(error.to_string())),
    };
    let shared = shared.clone();
    runtime.spawn(async move {
        let outcome = match tokio::time::timeout(server.timeout, connect(&server)).await {
            Ok(Ok((socket, _))) if !shared.has_room_for(&socket) => {
                Err("too many sockets are open".into())
            }
            Ok(outcome) => outcome.map_err(|error| error.to_string()),
            Err(_) => Err(format!("no answer in {:?}", server.timeout)),
        };
        answer(outcome);
    });
}

impl Dialler {
    fn runtime(&self) -> io::Result<Handle> {
        let mut started = self.0.lock().expect("a panic aborts");
        if let Some(handle) = &*started {
            return Ok(handle.clone());
        }
        let runtime = Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(BLOCKING_THREADS)
            .build()?;
        let handle = runtime.handle().clone();
        super::spawn("dial", move || runtime.block_on(std::future::pending()))?;
        Ok(started.insert(handle).clone())
    }
}

async fn connect(server: &Server) -> Result<Dialled, Box<dyn Error + Send + Sync>> {
    let socket = TcpStream::connect((server.host.as_str(), server.port)).await?;
    socket.set_nodelay(true)?;
    let Some(settings) = server.tls.clone() else { return Ok((socket.into_std()?.into(), None)) };
    let name = ServerName::try_from(settings.server_name.as_ref().unwrap_or(&server.host).clone())?;
    let config = tokio::task::spawn_blocking(move || tls::client_config(&settings)).await??;
    let (socket, session) = TlsConnector::from(config).connect(name, socket).await?.into_inner();
    Ok((socket.into_std()?.into(), Some(Box::new(session.into()))))
}
