//! Accepts HTTP connections: on the ports, and on the socket in the data directory.

use std::collections::VecDeque;
use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{Request, Uri};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::guard::Source;
use super::{Api, routes};
use crate::runtime::{Port, Protocol, with_ctl_socket};

pub struct Listeners {
    ports: Vec<(TcpListener, Protocol)>,
    local: Option<UnixListener>,
}

/// For each port. Past it the oldest is closed, so that stuck clients cannot shut others out.
const CONNECTIONS_MAX: usize = 256;
/// How long a connection may be silent before or between requests.
const IDLE_TIME: Duration = Duration::from_secs(30);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub fn listen(ports: Vec<Port>, api: &Api) -> Result<Listeners, Box<dyn Error>> {
    let mut listeners = Vec::new();
    for port in ports {
        let (protocol, socket) = (port.protocol, port.listen()?);
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        listeners.push((TcpListener::from_std(socket.into())?, protocol));
    }
    let local = with_ctl_socket(&api.shards.config().data_dir, |path| {
        // The directory's lock is ours, so one that is there was left by an earlier run.
        std::fs::remove_file(path).ok();
        UnixListener::bind(path)
    });
    let local = local.inspect_err(|error| tracing::warn!(%error, "leveret ctl will need --url"));
    Ok(Listeners { ports: listeners, local: local.ok() })
}

impl Listeners {
    pub fn serve_ports(&mut self, api: &Arc<Api>) {
        let router = routes::all().with_state(api.clone());
        for (listener, protocol) in self.ports.drain(..) {
            tokio::spawn(accept_all(listener, protocol, api.clone(), router.clone()));
        }
    }

    pub fn serve_local(&mut self, api: &Arc<Api>) {
        let Some(local) = self.local.take() else { return };
        let router = routes::all().with_state(api.clone());
        tokio::spawn(async move {
            loop {
                let (stream, _) = patiently(|| local.accept()).await;
                tokio::spawn(serve(stream, Source::Local, router.clone()));
            }
        });
    }
}

async fn accept_all(listener: TcpListener, protocol: Protocol, api: Arc<Api>, router: Router) {
    let mut open: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let (stream, peer) = patiently(|| listener.accept()).await;
        open.retain(|connection| !connection.is_finished());
        let has_room = api.shards.has_room_for(&stream);
        if open.len() == CONNECTIONS_MAX || !has_room {
            open.pop_front().inspect(|oldest| oldest.abort());
        }
        if !has_room {
            continue;
        }
        let tls = api.tls.as_ref().filter(|_| protocol.is_tls()).map(|tls| tls.current().http);
        let (source, router) = (Source::Network(peer.ip().to_canonical()), router.clone());
        let handshake_time = api.shards.config().limits.handshake_time;
        open.push_back(tokio::spawn(async move {
            let Some(tls) = tls else { return serve(stream, source, router).await };
            if let Ok(Ok(stream)) =
                timeout(handshake_time, TlsAcceptor::from(tls).accept(stream)).await
            {
                serve(stream, source, router).await;
            }
        }));
    }
}

async fn patiently<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(accepted) => return accepted,
            Err(_) => sleep(ACCEPT_RETRY).await,
        }
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, source: Source, router: Router) {
    let router = TowerToHyperService::new(router);
    let service = service_fn(|mut request: Request<Incoming>| {
        request.extensions_mut().insert(source);
        if let Some(uri) = normalised(request.uri()) {
            *request.uri_mut() = uri;
        }
        router.call(request)
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).half_close(true);
    http.serve_connection(TokioIo::new(stream), service).await.ok();
}

/// Tools end paths with a slash, and leave the default exchange's name empty.
fn normalised(uri: &Uri) -> Option<Uri> {
    let path =
        uri.path().strip_prefix("/api/")?.trim_end_matches('/').replace("//", "/amq.default/");
    format!("/api/{path}?{}", uri.query().unwrap_or_default()).parse().ok()
}
