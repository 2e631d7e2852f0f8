//! The HTTP port. It has a thread of its own, and asks the shards by mail.

mod metrics;

use std::io;
use std::net::TcpListener;

use axum::Router;
use axum::routing::get;

use crate::runtime::Shards;

pub fn start(listener: TcpListener, shards: Shards) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
    let routes = Router::new().route("/metrics", get(metrics::page)).with_state(shards);
    let serve = move || runtime.block_on(axum::serve(listener, routes).into_future());
    std::thread::Builder::new().name("http".into()).spawn(serve).map(drop)
}
