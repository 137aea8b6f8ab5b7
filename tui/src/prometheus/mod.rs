//! `--prometheus`: the HTTP side.

mod families;
mod metrics;

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
pub use metrics::Metrics;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};

use crate::hub::{Input, Inputs};

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const PATIENCE: Duration = Duration::from_secs(10);

/// A port alone is on loopback.
pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let on_loopback =
        text.strip_prefix(':').unwrap_or(text).parse().map(|port| (Ipv4Addr::LOCALHOST, port).into());
    on_loopback
        .ok()
        .or_else(|| text.to_socket_addrs().ok()?.min())
        .ok_or_else(|| "give a port, such as 9464, or an address and a port, such as 0.0.0.0:9464".into())
}

/// Returns the address, which has the port that the system chose if it was asked to.
pub fn serve(address: SocketAddr, inputs: Inputs) -> Result<SocketAddr> {
    let listener = std::net::TcpListener::bind(address)
        .with_context(|| format!("cannot serve metrics on {address}; choose another --prometheus address"))?;
    listener.set_nonblocking(true)?;
    let (address, listener) = (listener.local_addr()?, TcpListener::from_std(listener)?);
    tokio::spawn(async move {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            match (listener.accept().await, places.clone().try_acquire_owned()) {
                (Ok((stream, _)), Ok(place)) => {
                    let conversation = tokio::time::timeout(PATIENCE, converse(stream, inputs.clone()));
                    tokio::spawn(async move { drop((conversation.await, place)) });
                }
                (Ok(_), Err(_)) => {}
                // Out of descriptors, for now.
                (Err(_), _) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    });
    Ok(address)
}

async fn converse(stream: TcpStream, inputs: Inputs) {
    let service = hyper::service::service_fn(|request| answer(request, inputs.clone()));
    let mut builder = http1::Builder::new();
    builder.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES).header_read_timeout(None);
    _ = builder.serve_connection(TokioIo::new(stream), service).await;
}

async fn answer<B>(request: Request<B>, inputs: Inputs) -> Result<Response<String>, Infallible> {
    let (status, text) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => {
            let (reply, text) = oneshot::channel();
            _ = inputs.send(Input::Scrape(reply)).await;
            text.await.map_or((StatusCode::SERVICE_UNAVAILABLE, "rocmtop is ending\n".into()), |text| {
                (StatusCode::OK, text)
            })
        }
        (_, "/metrics") => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()),
        _ => (StatusCode::NOT_FOUND, "rocmtop's metrics are at /metrics\n".into()),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    Ok(response)
}
