//! `node --gateway`: blocks for IPFS tools and, on an indexer, providers and announcements. Anyone may use it.
//!
//! It follows the Trustless Gateway and Delegated Routing V1 specifications, for raw blocks and providers.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, put};
use axum::{Json, Router};
use cid::Cid;
use serde::Deserialize;
use serde_json::{Value, json};
use spinney::blocks::BlockId;
use spinney::operating::{Content, Gateway, Provider};
use tokio::net::TcpListener;

use super::listener;

const RAW: &str = "application/vnd.ipld.raw";
/// The empty identity CID, by which clients tell that this is a gateway.
const PROBE: &str = "bafkqaaa";
const GATEWAY_PROTOCOL: &str = "transport-ipfs-gateway-http";
const OWN_PROTOCOL: &str = "transport-spinney";
/// The routing specification's limit for one answer.
const MAX_PROVIDERS: usize = 100;
const MAX_ANNOUNCEMENT_BYTES: usize = 8 << 10;

type Refusal = (StatusCode, String);

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    let refuse =
        |error| anyhow!("cannot serve the gateway on {address}: {error}; choose another address with --gateway");
    TcpListener::bind(address).await.map_err(refuse)
}

pub async fn serve(socket: TcpListener, content: Content) {
    let not_here = || async {
        (StatusCode::NOT_IMPLEMENTED, "only an indexer gives /routing/v1/providers/CID, and nothing else of routing\n")
    };
    let mut routes = Router::new().route("/ipfs/{cid}", get(block)).route("/routing/v1/{*rest}", any(not_here));
    if content.is_indexer() {
        routes = routes.route("/routing/v1/providers/{cid}", get(providers)).route("/announce", put(announce));
    }
    let routes = routes.fallback(async || (StatusCode::BAD_REQUEST, "this gateway only gives /ipfs/CID?format=raw\n"));
    let app = routes
        .layer(DefaultBodyLimit::max(MAX_ANNOUNCEMENT_BYTES))
        .layer(from_fn(open_to_all))
        .with_state(Arc::new(content));
    listener::serve(socket, app).await;
}

/// All that it gives is public and verifiable, so any web page may read it.
async fn open_to_all(request: axum::extract::Request, next: Next) -> Response {
    let mut response = if request.method() == Method::OPTIONS {
        StatusCode::NO_CONTENT.into_response()
    } else {
        next.run(request).await
    };
    let headers = [
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, HEAD, OPTIONS"),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, "*"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::VARY, "Accept"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn parse_cid(text: &str, status: StatusCode) -> Result<Cid, Refusal> {
    text.parse().map_err(|_| (status, "that is not a CID\n".to_owned()))
}

fn failure(error: spinney::Error) -> Refusal {
    tracing::error!("{error}");
    (StatusCode::INTERNAL_SERVER_ERROR, "this node's disk has failed\n".to_owned())
}

fn header_has(headers: &HeaderMap, name: header::HeaderName, wanted: &str) -> bool {
    headers.get_all(name).iter().any(|value| value.to_str().is_ok_and(|value| value.contains(wanted)))
}

#[derive(Deserialize)]
struct Format {
    format: Option<String>,
}

async fn block(
    State(content): State<Arc<Content>>,
    Path(cid): Path<String>,
    Query(Format { format }): Query<Format>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let cid = parse_cid(&cid, StatusCode::BAD_REQUEST)?;
    if !format.map_or_else(|| header_has(&headers, header::ACCEPT, RAW), |format| format == "raw") {
        return Err((
            StatusCode::BAD_REQUEST,
            format!("only raw blocks are served; add ?format=raw, or accept {RAW}\n"),
        ));
    }
    let bytes = match BlockId::from_cid(&cid) {
        Some(id) => content.block(id).await.map_err(failure)?,
        None => (cid.to_string() == PROBE).then(Bytes::new),
    };
    let absent = if header_has(&headers, header::CACHE_CONTROL, "only-if-cached") {
        StatusCode::PRECONDITION_FAILED
    } else {
        StatusCode::NOT_FOUND
    };
    let (bytes, etag) =
        (bytes.ok_or((absent, "this node does not have that block\n".to_owned()))?, format!("\"{cid}.raw\""));
    let is_known = header_has(&headers, header::IF_NONE_MATCH, &etag);
    let caching = [(header::ETAG, etag), (header::CACHE_CONTROL, "public, max-age=29030400, immutable".to_owned())];
    let kind = [
        (header::CONTENT_TYPE, RAW.to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{cid}.bin\"")),
    ];
    Ok(if is_known {
        (StatusCode::NOT_MODIFIED, caching).into_response()
    } else {
        (caching, kind, bytes).into_response()
    })
}

/// Where a provider can be reached, as multiaddrs.
pub fn multiaddrs(provider: &Provider) -> Vec<String> {
    let gateway = provider.gateway.iter().map(|gateway| match gateway {
        Gateway::Http(at) => format!("{}/tcp/{}/http", at.host_as_multiaddr(), at.port()),
        Gateway::Https(at) => format!("{}/tcp/{}/tls/http", at.host_as_multiaddr(), at.port()),
    });
    gateway
        .chain(provider.addresses.iter().map(|at| format!("{}/udp/{}/quic-v1", at.host_as_multiaddr(), at.port())))
        .collect()
}

fn peer_record(provider: &Provider) -> Value {
    let protocols: Vec<_> = provider.gateway.iter().map(|_| GATEWAY_PROTOCOL).chain([OWN_PROTOCOL]).collect();
    json!({"Schema": "peer", "ID": provider.id.to_string(), "Addrs": multiaddrs(provider), "Protocols": protocols})
}

async fn providers(State(content): State<Arc<Content>>, Path(cid): Path<String>) -> Result<Json<Value>, Refusal> {
    let found = match BlockId::from_cid(&parse_cid(&cid, StatusCode::UNPROCESSABLE_ENTITY)?) {
        Some(id) => content.providers(id, MAX_PROVIDERS).await.map_err(failure)?,
        None => Vec::new(),
    };
    Ok(Json(json!({"Providers": found.iter().map(peer_record).collect::<Value>()})))
}

async fn announce(State(content): State<Arc<Content>>, body: Bytes) -> Result<StatusCode, Refusal> {
    content
        .announce(body)
        .map(|()| StatusCode::NO_CONTENT)
        .map_err(|refusal| (StatusCode::BAD_REQUEST, format!("{refusal}\n")))
}
