//! One HTTP request, with its pace, time-outs and retries. It follows no redirect and uses no proxy.

use std::io::Read;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use ureq::unversioned::transport::DefaultConnector;
use ureq::{Agent, Body, http};
use url::Url;

use super::network::Peer;
use super::pace::Pace;
use crate::address::basic_authorization;
use crate::decode::{TOO_LARGE, read_limited};
use crate::http::{agent_config, retry_after};
use crate::{MAX_INPUT_BYTES, Reason, date};

/// As many as a browser opens to one host.
pub(super) const CONNECTIONS: usize = 6;
/// Guesses at what a slow but working server needs: to go on after a silence, and for a whole answer.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(20);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(180);
/// How often one request is sent, at most. A guess.
const MAX_ATTEMPTS: u32 = 3;
/// An unwanted body up to this size is read, which is cheaper than a new connection. A guess.
const MAX_DRAINED_BYTES: u64 = 16 << 10;

/// What lets a server answer that a page has not changed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Validators {
    etag: Option<String>,
    last_modified: Option<String>,
}

impl Validators {
    pub fn is_empty(&self) -> bool {
        self.etag.is_none() && self.last_modified.is_none()
    }

    pub fn modified(&self) -> Option<i64> {
        date::parse(self.last_modified.as_deref()?).ok()
    }
}

pub(super) struct Client {
    agent: Agent,
    authorization: Option<String>,
    pub pace: Pace,
}

impl Client {
    pub fn new(start: &Url, peer: Peer, pace: Pace) -> Self {
        let config = agent_config()
            .max_idle_connections_per_host(CONNECTIONS)
            .timeout_per_read(Some(SILENCE_TIMEOUT))
            .timeout_global(Some(REQUEST_TIMEOUT))
            .build();
        let agent = Agent::with_parts(config, DefaultConnector::new(), peer);
        Self { agent, authorization: basic_authorization(start), pace }
    }

    /// The URL must be on the site, since the site's credentials go with it.
    pub fn get(&self, url: &Url, validators: &Validators) -> Result<Response, String> {
        let mut attempt = 0;
        loop {
            attempt += 1;
            self.pace.wait()?;
            match self.send(url, validators) {
                Ok(response) => {
                    self.pace.note_answer();
                    let asked_to_wait =
                        response.pause_asked(attempt).inspect(|&delay| self.pace.pause(delay)).is_some();
                    if !asked_to_wait || attempt == MAX_ATTEMPTS {
                        return Ok(response);
                    }
                }
                // The server may have closed an idle connection just as it was taken up again.
                Err(ureq::Error::Io(_)) if attempt == 1 => {}
                Err(error @ ureq::Error::Http(_)) => return Err(error.to_string()),
                Err(error) => {
                    self.pace.note_silence();
                    return Err(describe(error));
                }
            }
        }
    }

    fn send(&self, url: &Url, validators: &Validators) -> Result<Response, ureq::Error> {
        let headers = [
            ("authorization", &self.authorization),
            ("if-none-match", &validators.etag),
            ("if-modified-since", &validators.last_modified),
        ];
        let mut request = self.agent.get(url.as_str());
        for (name, value) in headers {
            if let Some(value) = value {
                request = request.header(name, value);
            }
        }
        request.call().map(Response)
    }
}

fn describe(error: ureq::Error) -> String {
    match error {
        ureq::Error::Timeout(_) => "the server did not answer in time".to_owned(),
        ureq::Error::Io(cause) => cause.to_string(),
        other => other.to_string(),
    }
}

/// An answer whose body has not been read yet.
pub(super) struct Response(http::Response<Body>);

impl Response {
    pub fn status(&self) -> u16 {
        self.0.status().as_u16()
    }

    pub fn headers(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.headers().get_all(name).into_iter().filter_map(|value| str::from_utf8(value.as_bytes()).ok())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).next()
    }

    pub fn validators(&self) -> Validators {
        let [etag, last_modified] = ["etag", "last-modified"].map(|name| self.header(name).map(str::to_owned));
        Validators { etag, last_modified }
    }

    /// Where a redirect from `url` leads.
    pub fn location(&self, url: &Url) -> Option<Url> {
        url.join(self.header("location").filter(|_| matches!(self.status(), 301..=303 | 307 | 308))?).ok()
    }

    /// The status as the cause of a failure.
    pub fn complaint(&self) -> String {
        format!("the server answered {}", self.0.status())
    }

    fn pause_asked(&self, attempt: u32) -> Option<Duration> {
        let stated = self.header("retry-after").and_then(retry_after);
        match self.status() {
            429 => stated.or(Some(Duration::from_secs(attempt.into()))),
            503 => stated,
            _ => None,
        }
    }

    /// The body after decompression, within the limit on input.
    pub fn body(&mut self) -> Result<Vec<u8>, Reason> {
        let declared = self.0.body().content_length().unwrap_or(0);
        let mut bytes =
            Vec::with_capacity(usize::try_from(declared).ok().filter(|&n| n <= MAX_INPUT_BYTES).ok_or(TOO_LARGE)?);
        read_limited(self.reader(), &mut bytes).map(|()| bytes)
    }

    pub fn reader(&mut self) -> impl Read {
        self.0.body_mut().as_reader()
    }
}

impl Drop for Response {
    fn drop(&mut self) {
        if self.status() >= 300 && self.0.body().content_length().is_some_and(|length| length <= MAX_DRAINED_BYTES) {
            let _ = std::io::copy(&mut self.reader().take(MAX_DRAINED_BYTES + 1), &mut std::io::sink());
        }
    }
}
