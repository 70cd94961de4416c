//! Sends a watched index's newest edition out, if the index has been published before.

use std::time::Duration;

use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::scheduler::backoff;
use super::{Event, Listener};
use crate::client::{Client, Mode, Published};
use crate::error::Result;
use crate::home::LocalIndex;
use crate::splitfile::Listing;

/// A run that is larger goes to the nodes before any root lists it, so that it holds up no later edition.
const LARGE_RUN_BYTES: u64 = 1 << 20;
/// How long a stop waits for the last edition to go out.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// Subscribers are waiting, so the network is tried more often than a source.
const MAX_FAILURES_COUNTED: u32 = 5;

/// An edition that is less safe because some nodes were away, or whose rewrite found no room, is published again this
/// often, over some minutes. After that the nodes have gone, and the others mend it.
const MAX_WEAK_TRIES: u32 = 9;

pub(super) struct Publisher {
    client: Mutex<Client>,
    index: LocalIndex,
    listener: Listener,
    /// Whether there may be an edition that has not gone out.
    is_behind: watch::Sender<bool>,
    /// Whether the last one went out in full.
    is_online: Mutex<bool>,
}

impl Publisher {
    pub fn new(client: Client, index: LocalIndex, listener: Listener) -> Self {
        Self {
            client: client.into(),
            index,
            listener,
            is_behind: watch::Sender::new(false),
            is_online: Mutex::new(false),
        }
    }

    pub fn send_newest(&self) {
        self.is_behind.send_replace(true);
    }

    /// A failure is left for the publishing to meet.
    pub async fn send_ahead(&self, mut runs: Vec<Listing>) {
        runs.retain(|run| run.data_bytes() > LARGE_RUN_BYTES);
        if !runs.is_empty() && *self.is_online.lock() {
            let client = self.client.lock().clone();
            _ = client.send_ahead(&self.index, &runs).await;
        }
    }

    /// Publishes while `editing` runs, and once more after it.
    pub async fn beside(&self, editing: impl Future<Output = Result<()>>) -> Result<()> {
        let edit = async {
            let outcome = editing.await;
            _ = timeout(STOP_TIMEOUT, self.is_behind.subscribe().wait_for(|is_behind| !is_behind)).await;
            outcome
        };
        tokio::select! {
            outcome = edit => outcome,
            outcome = self.keep_publishing() => outcome,
        }
    }

    /// Whether the index has been published, and its newest edition has yet to go to the home's present network.
    fn has_work(&self, last: Option<&Published>) -> Result<bool> {
        let sent = self.index.sent()?;
        let Some(placed) = &sent.placed else { return Ok(false) };
        let newest = self.index.newest_root()?.hash();
        let network = self.client.lock().home().network().id();
        let has_moved = sent.network.is_some() && network.is_some() && sent.network != network;
        Ok(has_moved || (placed.hash() != newest && last.is_none_or(|last| last.own_root != newest)))
    }

    async fn keep_publishing(&self) -> Result<()> {
        let mut rng = rand::make_rng();
        let mut failures = 0;
        let mut weak_tries = 0;
        let mut best_survived = 1;
        let mut try_again = None;
        let mut last: Option<Published> = None;
        loop {
            let mut is_behind = self.is_behind.subscribe();
            let is_retry = tokio::select! {
                _ = is_behind.wait_for(|is_behind| *is_behind) => false,
                Some(()) = OptionFuture::from(try_again.map(sleep_until)) => true,
            };
            if !is_retry && !self.has_work(last.as_ref())? {
                *self.is_online.lock() = self.index.sent()?.placed.is_some() && try_again.is_none();
                self.is_behind.send_replace(false);
                continue;
            }
            let client = self.client.lock().clone();
            let mode = last.as_ref().filter(|_| !is_retry).map_or(Mode::Usual, |last| Mode::After(&last.placed));
            let outcome = client.send(&self.index, mode, &|_, _| {}).await;
            self.listener.0(Event::Published(&outcome));
            last = outcome.ok();
            let Some(Published { placed, is_rewrite_pending, .. }) = &last else {
                *self.is_online.lock() = false;
                failures = MAX_FAILURES_COUNTED.min(failures + 1);
                // The home's node may have started or stopped.
                *self.client.lock() = client.reconnected();
                sleep(backoff(failures, &mut rng)).await;
                continue;
            };
            let is_less_safe = placed.absent > 0 && placed.losses_survived < best_survived;
            let is_weak = (is_less_safe || *is_rewrite_pending) && weak_tries < MAX_WEAK_TRIES;
            failures = 0;
            weak_tries = if is_weak { weak_tries + u32::from(is_retry) } else { 0 };
            best_survived = if is_weak { best_survived } else { placed.losses_survived };
            try_again = is_weak.then(|| {
                try_again.filter(|_| !is_retry).unwrap_or_else(|| Instant::now() + backoff(weak_tries + 1, &mut rng))
            });
            *self.is_online.lock() = !is_weak;
        }
    }
}
