//! The HTTP server of `serve` and `store`, with the connection limits that API Gateway has on AWS.

use std::net::{Ipv4Addr, SocketAddr};

use api::http::Service;
use axum::{body::Body, extract::Request};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::Semaphore, time::sleep};
use tokio_io_timeout::TimeoutStream;
use tower::ServiceExt;

use crate::prelude::*;

/// Also closes an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_CONNECTION_COUNT: usize = 8192;

/// Returns the listener, and the URL at which local clients reach it.
pub async fn bind_listener(address: SocketAddr) -> Result<(TcpListener, String)> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; pass a different --listen"))?;
    let mut local_address = listener.local_addr()?;
    if local_address.ip().is_unspecified() {
        local_address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok((listener, format!("http://{local_address}")))
}

/// Needs no graceful shutdown, because every acknowledged write is already on disk.
pub async fn serve_until_interrupted(listener: TcpListener, service: Service) -> Result<()> {
    tokio::select! {
        result = serve_connections(listener, service) => result,
        result = tokio::signal::ctrl_c() => Ok(result?),
    }
}

async fn serve_connections(listener: TcpListener, service: Service) -> Result<()> {
    // The usual soft limit is 1,024. If it cannot be raised, the failed accepts are logged below.
    let _ = rlimit::increase_nofile_limit(2 * MAX_CONNECTION_COUNT as u64);
    let semaphore = Arc::new(Semaphore::new(MAX_CONNECTION_COUNT));
    loop {
        let accepted = match semaphore.clone().try_acquire_owned() {
            Ok(permit) => listener.accept().await.map(|(stream, _)| (stream, permit)),
            Err(_) => Err(io::Error::other(format!(
                "{MAX_CONNECTION_COUNT} connections are open"
            ))),
        };
        match accepted {
            Ok((stream, permit)) => {
                let _ = stream.set_nodelay(true);
                let mut stream = TimeoutStream::new(stream);
                stream.set_write_timeout(Some(WRITE_TIMEOUT));
                let service = service
                    .clone()
                    .map_request(|request: Request<_>| request.map(Body::new));
                let connection = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(HEADER_TIMEOUT)
                    .max_buf_size(128 * 1024)
                    .serve_connection(
                        TokioIo::new(Box::pin(stream)),
                        TowerToHyperService::new(service),
                    );
                tokio::spawn(async move {
                    let _ = connection.await;
                    drop(permit);
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}
