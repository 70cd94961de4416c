//! JSON-RPC 2.0 calls: in batches as large as the provider takes, with bounded retries.

use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use ureq::http::StatusCode;

use super::allowance::Allowance;
use super::config::ChainConfig;
use super::endpoint::{Endpoint, Reply};
use super::fault::Fault;

/// A guess at what most providers take. Go-ethereum takes 1,000.
const MAX_BATCH: u64 = 100;
/// A cap on batches seldom changes, so it is seldom tried again. A guess.
const BATCH_PATIENCE: u64 = 64;
/// How often one request is sent, at most. A rate limit is sure to pass, so it gets more. Guesses.
const MAX_ATTEMPTS: u32 = 3;
const MAX_THROTTLED_ATTEMPTS: u32 = 6;
/// The pause before the second attempt, unless the node names one. It doubles with each attempt. A guess.
const FIRST_PAUSE: Duration = Duration::from_millis(125);

pub(super) struct Call {
    pub method: &'static str,
    pub params: Value,
}

/// What a node said to one call.
pub(super) struct Answer {
    method: &'static str,
    /// A result of `null` is `None`.
    outcome: Result<Option<Box<RawValue>>, Refusal>,
}

#[derive(Deserialize)]
struct Response {
    id: Option<Value>,
    result: Option<Box<RawValue>>,
    error: Option<Refusal>,
}

/// An error object, or the bare string that some gateways send instead. It may echo the RPC address.
#[derive(Deserialize)]
struct Refusal(Value);

impl Refusal {
    fn message(&self) -> &str {
        self.0.get("message").unwrap_or(&self.0).as_str().unwrap_or("no reason is given")
    }

    /// Providers share no codes: -32005 is a rate limit at one and too many logs at another.
    fn mentions(&self, phrases: &[&str]) -> bool {
        let message = self.message().to_lowercase();
        phrases.iter().any(|phrase| message.contains(phrase))
    }

    fn is_throttling(&self) -> bool {
        self.0["code"] == 429 || self.mentions(&["rate limit", "request rate", "too many requests", "per second"])
    }
}

/// Why a request gave no answers.
enum Setback {
    BatchRefused,
    Passing(Fault, Option<Duration>),
    Final(Fault),
}

pub(super) struct Rpc {
    endpoint: Endpoint,
    batch: Allowance,
}

impl Rpc {
    pub fn new(chain: &ChainConfig) -> Self {
        Self { endpoint: Endpoint::new(chain), batch: Allowance::new(MAX_BATCH, BATCH_PATIENCE) }
    }

    /// How many calls go in one request at present.
    pub fn batch_size(&self) -> usize {
        self.batch.get() as usize
    }

    /// One answer for each call, in their order.
    pub fn call(&self, calls: &[Call]) -> Result<Vec<Answer>, Fault> {
        let (mut answers, mut attempts) = (Vec::new(), 0);
        while let rest @ [_, ..] = &calls[answers.len()..] {
            let batch = &rest[..rest.len().min(self.batch_size())];
            match self.send(batch) {
                Ok(more) => {
                    self.batch.note_success();
                    answers.extend(more);
                    attempts = 0;
                }
                Err(Setback::BatchRefused) => self.batch.note_refusal(batch.len() as u64),
                Err(Setback::Final(fault)) => return Err(fault),
                Err(Setback::Passing(fault, asked)) => {
                    let is_throttled = matches!(fault, Fault::Throttled);
                    self.endpoint.pause(asked.unwrap_or(FIRST_PAUSE * (1 << attempts)));
                    attempts += 1;
                    // A limit that counts calls may never let a large batch through.
                    if is_throttled && attempts > 1 {
                        self.batch.note_refusal(batch.len() as u64);
                    }
                    if attempts >= if is_throttled { MAX_THROTTLED_ATTEMPTS } else { MAX_ATTEMPTS } {
                        return Err(fault);
                    }
                }
            }
        }
        Ok(answers)
    }

    /// An answer's result, which is `None` if the node does not have what was asked for.
    pub fn parse<T: DeserializeOwned>(&self, Answer { method, outcome }: &Answer) -> Result<Option<T>, Fault> {
        let scrub = |text: &str| self.endpoint.url.scrub(text);
        match outcome {
            Ok(result) => result.as_ref().map(|json| serde_json::from_str(json.get())).transpose().map_err(|error| {
                Fault::Other(format!("its answer to {method} is malformed: {}", scrub(&error.to_string())))
            }),
            // Go-ethereum's words for the calls of a batch that come after its limit on bytes.
            Err(refusal) if refusal.mentions(&["response too large"]) => Err(Fault::TooLarge),
            Err(refusal) => Err(Fault::Refused { method, message: scrub(refusal.message()) }),
        }
    }

    pub fn require<T: DeserializeOwned>(&self, answer: &Answer) -> Result<T, Fault> {
        self.parse(answer)?.ok_or_else(|| Fault::Other(format!("its answer to {} is empty", answer.method)))
    }

    fn send(&self, calls: &[Call]) -> Result<Vec<Answer>, Setback> {
        let request = |(id, call): (usize, &Call)| json!({"jsonrpc": "2.0", "id": id + 1, "method": call.method, "params": call.params});
        let json = match calls {
            [only] => request((0, only)),
            _ => calls.iter().enumerate().map(request).collect(),
        };
        self.endpoint.wait().map_err(Setback::Final)?;
        match self.endpoint.post(&json.to_string()) {
            Ok(reply) => self.interpret(calls, &reply),
            Err(Fault::TooLarge) => Err(Setback::Final(Fault::TooLarge)),
            Err(fault) => Err(Setback::Passing(fault, None)),
        }
    }

    /// The body counts for more than the status, since providers send JSON-RPC errors under all kinds.
    fn interpret(
        &self,
        calls: &[Call],
        &Reply { status, retry_after, ref body }: &Reply,
    ) -> Result<Vec<Answer>, Setback> {
        let responses: Vec<Response> = match body.trim_ascii_start().first() {
            Some(b'[') => serde_json::from_slice(body).unwrap_or_default(),
            _ => serde_json::from_slice(body).into_iter().collect(),
        };
        let refusals = || responses.iter().filter_map(|response| response.error.as_ref());
        let is_batch = calls.len() > 1;
        if status == StatusCode::TOO_MANY_REQUESTS || refusals().any(Refusal::is_throttling) {
            return Err(Setback::Passing(Fault::Throttled, retry_after));
        }
        if is_batch && refusals().any(|refusal| refusal.mentions(&["batch"])) {
            return Err(Setback::BatchRefused);
        }
        let reason = refusals().next().map(|refusal| format!(": {}", self.endpoint.url.scrub(refusal.message())));
        if let Some(answers) = pair_up(calls, responses) {
            return Ok(answers);
        }
        let reason = reason.unwrap_or_else(|| ", and not in JSON-RPC; check rpc_url".into());
        let fault = Fault::Other(format!("it answered HTTP {status}{reason}"));
        Err(match status.as_u16() {
            408 | 500.. => Setback::Passing(fault, retry_after),
            300..=399 | 401 | 404 => Setback::Final(fault),
            _ if is_batch => Setback::BatchRefused,
            413 => Setback::Final(Fault::TooLarge),
            _ => Setback::Final(fault),
        })
    }
}

/// Responses may come in any order. An error has no id if the node could not tell which call it is about.
fn pair_up(calls: &[Call], mut responses: Vec<Response>) -> Option<Vec<Answer>> {
    let id = |response: &Response| response.id.as_ref().and_then(Value::as_u64);
    responses.sort_by_key(id);
    let is_lone_error = matches!((calls, &responses[..]), ([_], [Response { id: None, error: Some(_), .. }]));
    if !is_lone_error && !responses.iter().map(id).eq((1..=calls.len() as u64).map(Some)) {
        return None;
    }
    let answer = |(call, response): (&Call, Response)| Answer {
        method: call.method,
        outcome: response.error.map_or(Ok(response.result), Err),
    };
    Some(calls.iter().zip(responses).map(answer).collect())
}
