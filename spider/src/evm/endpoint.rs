//! One HTTP request to a node, and the pauses that the node asks for. It follows no redirect and uses no proxy.

use std::io::Read;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use ureq::Agent;
use ureq::http::StatusCode;

use super::config::ChainConfig;
use super::fault::Fault;
use super::secret::RpcUrl;
use crate::http::{agent_config, retry_after};

/// The largest answer, unpacked: about 100,000 logs. It bounds a step's memory.
const MAX_ANSWER_BYTES: u64 = 64 << 20;
/// A longer pause fails the step instead, so that other sources are not held up. A guess.
const MAX_SLEEP: Duration = Duration::from_secs(5);
/// A longer `Retry-After` is taken as this. A guess.
const MAX_PAUSE: Duration = Duration::from_hours(1);

pub(super) struct Endpoint {
    agent: Agent,
    pub url: RpcUrl,
    resume_at: Mutex<Instant>,
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
}

impl Endpoint {
    pub fn new(chain: &ChainConfig) -> Self {
        let connections = chain.store_concurrency as usize;
        let config = agent_config()
            .max_idle_connections(connections)
            .max_idle_connections_per_host(connections)
            .timeout_global(Some(chain.request_timeout));
        Self { agent: config.build().into(), url: chain.rpc_url.clone(), resume_at: Mutex::new(Instant::now()) }
    }

    /// Holds back the requests of all threads, and of later steps.
    pub fn pause(&self, length: Duration) {
        let mut resume_at = self.resume_at.lock().unwrap_or_else(PoisonError::into_inner);
        *resume_at = (Instant::now() + length.min(MAX_PAUSE)).max(*resume_at);
    }

    pub fn wait(&self) -> Result<(), Fault> {
        let resume_at = *self.resume_at.lock().unwrap_or_else(PoisonError::into_inner);
        let left = resume_at.saturating_duration_since(Instant::now());
        if left > MAX_SLEEP {
            return Err(Fault::Other(format!("it has asked for a pause, of which {} s are left", left.as_secs())));
        }
        thread::sleep(left);
        Ok(())
    }

    pub fn post(&self, json: &str) -> Result<Reply, Fault> {
        let mut request = self.agent.post(self.url.expose()).content_type("application/json");
        if let Some(authorization) = self.url.authorization() {
            request = request.header("authorization", authorization);
        }
        let mut response = request.send(json).map_err(|error| self.fault(error))?;
        let mut body = Vec::new();
        let mut reader = response.body_mut().as_reader().take(MAX_ANSWER_BYTES + 1);
        if reader.read_to_end(&mut body).map_err(|error| self.fault(error.into()))? as u64 > MAX_ANSWER_BYTES {
            return Err(Fault::TooLarge);
        }
        drop(reader);
        let retry_after = response.headers().get("retry-after").and_then(|value| retry_after(value.to_str().ok()?));
        Ok(Reply { status: response.status(), retry_after, body })
    }

    fn fault(&self, error: ureq::Error) -> Fault {
        let cause = match error {
            ureq::Error::Timeout(_) => return Fault::TimedOut,
            ureq::Error::Io(cause) => cause.to_string(),
            other => other.to_string(),
        };
        Fault::Other(format!("it cannot be reached at rpc_url: {}", self.url.scrub(&cause)))
    }
}
