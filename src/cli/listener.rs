//! Serves HTTP to strangers, with a bound on the connections and on how long each may take.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

/// Further ones wait. A guess.
const MAX_CONNECTIONS: usize = 512;
/// A connection that sends no request for this long is closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(20);
/// Clients open a new connection when theirs is closed.
const LIFETIME: Duration = Duration::from_secs(600);

pub async fn serve(mut listener: TcpListener, app: Router) {
    let turns = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(turn) = turns.clone().acquire_owned().await {
        let ((stream, _), service) = (Listener::accept(&mut listener).await, TowerToHyperService::new(app.clone()));
        _ = stream.set_nodelay(true);
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(async move {
            _ = tokio::time::timeout(LIFETIME, connection).await;
            drop(turn);
        });
    }
}
