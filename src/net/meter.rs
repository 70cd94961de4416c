//! Counts what a task costs at the network's edge: rounds, bytes, and each exchange.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::address::Address;

/// Later exchanges are counted, and not listed.
const MAX_EXCHANGES: usize = 200;

/// One request and its answer.
#[derive(Clone, Debug)]
pub struct Exchange {
    /// Its place in the chain of requests that each needed an answer to the one before.
    pub round: u32,
    /// Where it went.
    pub peer: Address,
    /// What it asked for, in a few words.
    pub what: String,
    /// The size of the answer, if there was one.
    pub bytes: Option<usize>,
    /// When it was sent, from the meter's start.
    pub sent: Duration,
    /// When it was answered or failed.
    pub ended: Duration,
}

#[derive(Default)]
struct Totals {
    rounds: u32,
    bytes: u64,
    exchanges: Vec<Exchange>,
}

/// Clones count together.
#[derive(Clone)]
pub struct Meter {
    started: Instant,
    totals: Arc<Mutex<Totals>>,
}

impl Default for Meter {
    fn default() -> Self {
        Self { started: Instant::now(), totals: Arc::default() }
    }
}

impl Meter {
    /// The longest chain of answers that has been waited for.
    pub fn rounds(&self) -> u32 {
        self.totals.lock().rounds
    }

    /// The bytes of all answers so far, with proofs and duplicates.
    pub fn bytes(&self) -> u64 {
        self.totals.lock().bytes
    }

    /// The time since the meter was made.
    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// The exchanges that have ended, in the order that they were sent.
    pub fn exchanges(&self) -> Vec<Exchange> {
        let mut exchanges = self.totals.lock().exchanges.clone();
        exchanges.sort_by_key(|exchange| (exchange.round, exchange.sent));
        exchanges
    }

    /// The round of a request that needed every answer so far.
    pub(crate) fn next_round(&self) -> u32 {
        self.rounds() + 1
    }

    /// Notes that the task has waited for an answer of this round.
    pub(crate) fn reach(&self, round: u32) {
        let mut totals = self.totals.lock();
        totals.rounds = totals.rounds.max(round);
    }

    pub(super) fn record(&self, exchange: Exchange) {
        let mut totals = self.totals.lock();
        totals.bytes += exchange.bytes.unwrap_or(0) as u64;
        if totals.exchanges.len() < MAX_EXCHANGES {
            totals.exchanges.push(exchange);
        }
    }
}
