//! What the crawler and the JSON-RPC client share of HTTP.

use std::time::Duration;

use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

use crate::date;
use crate::extract::AGENT;

/// A guess at what a slow but working server needs to connect.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// An agent that follows no redirect, uses no proxy, and gives every status as an answer.
pub(crate) fn agent_config() -> ConfigBuilder<AgentScope> {
    Agent::config_builder()
        .user_agent(format!("{AGENT}/{}", env!("CARGO_PKG_VERSION")))
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(CONNECT_TIMEOUT))
}

/// Reads a `Retry-After` header, which holds seconds or a date.
pub(crate) fn retry_after(value: &str) -> Option<Duration> {
    let until_date = || Some(date::parse(value).ok()?.saturating_sub(jiff::Timestamp::now().as_second()));
    let seconds: i64 = value.trim().parse().ok().or_else(until_date)?;
    Some(Duration::from_secs(seconds.max(0).unsigned_abs()))
}
