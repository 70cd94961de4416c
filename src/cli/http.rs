//! `node --http`: search and status as JSON, and Prometheus metrics. It only ever reads.

use std::fmt::Write;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use axum::extract::{Query, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use spinney::operating::NodeStatus;
use spinney::searching::MAX_LIMIT;
use spinney::{Client, Error, SearchOptions, Target};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::operator::{alive_peers, space_by_class, status_json};
use super::search::{as_json, parse_query};

/// Shorter tokens can be guessed.
const MIN_TOKEN_CHARS: usize = 16;
/// Further searches wait, so that the node has time and memory left for the network.
const MAX_SEARCHES: usize = 8;

pub struct Server {
    pub address: SocketAddr,
    listener: TcpListener,
    /// Hashed, so that comparing takes constant time.
    token: Option<blake3::Hash>,
}

struct Shared {
    client: Client,
    token: Option<blake3::Hash>,
    searches: Semaphore,
}

struct Refusal(StatusCode, String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::BadQuery(_) | Error::BadName(_) | Error::OverLimit { .. } => StatusCode::BAD_REQUEST,
            Error::NoSuchName { .. } | Error::NothingToSearch => StatusCode::NOT_FOUND,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({"error": self.1}))).into_response()
    }
}

pub async fn bind(address: SocketAddr, token: Option<String>) -> Result<Server> {
    if token.as_ref().map_or(!address.ip().is_loopback(), |token| token.len() < MIN_TOKEN_CHARS) {
        bail!(
            "HTTP on {address} needs a token of at least {MIN_TOKEN_CHARS} characters, in SPINNEY_HTTP_TOKEN or as \
             http-token in the config file; on loopback it may be left out"
        );
    }
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| anyhow!("cannot serve HTTP on {address}: {error}; choose another address with --http"))?;
    Ok(Server { address: listener.local_addr()?, listener, token: token.map(|token| blake3::hash(token.as_bytes())) })
}

impl Server {
    pub async fn serve(self, client: Client) {
        let shared = Arc::new(Shared { client, token: self.token, searches: Semaphore::new(MAX_SEARCHES) });
        let routes =
            Router::new().route("/search", get(search)).route("/status", get(status)).route("/metrics", get(metrics));
        let routes = routes.fallback(async || {
            Refusal(StatusCode::NOT_FOUND, "there is only /search?q=…, /status and /metrics".to_owned())
        });
        let app = routes.layer(from_fn_with_state(shared.clone(), guard)).with_state(shared);
        super::listener::serve(self.listener, app).await;
    }
}

/// A web page can make a browser ask loopback, under its own origin or under a name that it has pointed there.
fn admit(headers: &HeaderMap, token: Option<blake3::Hash>) -> Result<(), (StatusCode, &'static str)> {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = text(header::HOST).unwrap_or_default();
    let is_own = |origin: &str| origin.split_once("://").is_some_and(|(_, authority)| authority == host);
    if !text(header::ORIGIN).is_none_or(is_own)
        || headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none")
    {
        return Err((StatusCode::FORBIDDEN, "requests from other sites are refused"));
    }
    let is_loopback = |name: &str| {
        name == "localhost" || name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    let given = text(header::AUTHORIZATION)
        .and_then(|value| value.strip_prefix("Bearer "))
        .map(|given| blake3::hash(given.as_bytes()));
    match token {
        Some(_) if given != token => Err((StatusCode::UNAUTHORIZED, "send the token as Authorization: Bearer TOKEN")),
        None if !host.parse().is_ok_and(|host: Authority| is_loopback(host.host())) => {
            Err((StatusCode::FORBIDDEN, "without a token, the Host must be loopback"))
        }
        _ => Ok(()),
    }
}

async fn guard(State(shared): State<Arc<Shared>>, request: Request, next: Next) -> Result<Response, Refusal> {
    admit(request.headers(), shared.token).map_err(|(status, why)| Refusal(status, why.to_owned()))?;
    let mut response = next.run(request).await;
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, header::HeaderValue::from_static("nosniff"));
    Ok(response)
}

#[derive(Deserialize)]
struct SearchParameters {
    #[serde(default)]
    q: String,
    /// Only a name: a link would let a client send the node to any address.
    index: Option<String>,
    limit: Option<usize>,
    #[serde(default)]
    any: bool,
}

async fn search(
    State(shared): State<Arc<Shared>>,
    Query(SearchParameters { q, index, limit, any }): Query<SearchParameters>,
) -> Result<Json<Value>, Refusal> {
    let (query, targets) =
        (parse_query(&q, any)?, Vec::from_iter(index.map(|name| name.parse().map(Target::Name)).transpose()?));
    let limit = Some(limit.unwrap_or(10)).filter(|limit| (1..=MAX_LIMIT).contains(limit));
    let limit =
        limit.ok_or_else(|| Refusal(StatusCode::BAD_REQUEST, format!("limit must be from 1 to {MAX_LIMIT}")))?;
    let (_turn, client, runtime) =
        (shared.searches.acquire().await, shared.client.clone(), tokio::runtime::Handle::current());
    // Ranking keeps a thread busy, so it stays off those that answer the network.
    let work = move || {
        runtime.block_on(async {
            let options = SearchOptions::uncached(targets);
            let mut searcher = client.searcher(&options).await?;
            let outcome = searcher.search_metered(&query, limit, &options.meter, |_| {}).await;
            Ok(Json(as_json(&searcher, &outcome)))
        })
    };
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

async fn status(State(shared): State<Arc<Shared>>) -> Result<Json<Value>, Refusal> {
    Ok(Json(status_json(&shared.client.status().await?)))
}

async fn metrics(State(shared): State<Arc<Shared>>) -> Result<impl IntoResponse, Refusal> {
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], exposition(&shared.client.status().await?)))
}

fn exposition(status: &NodeStatus) -> String {
    let mut text = String::new();
    let mut family = |name: &str, help: &str, samples: Vec<(String, u64)>| {
        _ = writeln!(
            text,
            "# HELP spinney_{name} {help}\n# TYPE spinney_{name} {}",
            if name.ends_with("_total") { "counter" } else { "gauge" }
        );
        samples.into_iter().for_each(|(labels, value)| _ = writeln!(text, "spinney_{name}{labels} {value}"));
    };
    let one = |value: u64| vec![(String::new(), value)];
    let by_purpose = |value: fn(&spinney::operating::Flow) -> u64| {
        status.traffic.iter().map(|flow| (format!("{{purpose={}}}", json!(flow.purpose)), value(flow))).collect()
    };
    let by_class = space_by_class(&status.holdings).map(|(class, bytes)| (format!("{{class=\"{class}\"}}"), bytes));
    family("peers", "Members known to be alive.", one(alive_peers(status) as u64));
    family("quota_bytes", "The donated disk.", one(status.info.usage.quota_bytes));
    family("used_bytes", "What is taken of it.", one(status.info.usage.used_bytes));
    family("stored_bytes", "Blocks by why they are kept.", by_class.to_vec());
    family("groups_at_risk", "Groups with too few copies when last audited.", one(status.groups_at_risk as u64));
    family(
        "unreachable",
        "Whether members have failed to dial this node.",
        one((status.info.reachable == Some(false)).into()),
    );
    family("provided_indexes", "Indexes that are served whole.", one(status.provided.len() as u64));
    family("indexed_hashes", "Hashes whose providers are known.", one(status.indexer.map_or(0, |usage| usage.hashes)));
    family("requests_total", "Requests made or answered.", by_purpose(|flow| flow.requests));
    family("sent_bytes_total", "Bytes of messages sent.", by_purpose(|flow| flow.sent_bytes));
    family("received_bytes_total", "Bytes of messages received.", by_purpose(|flow| flow.received_bytes));
    text
}
