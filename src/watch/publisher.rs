//! Sends a watched index's newest edition out, if the index has been published before.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::scheduler::backoff;
use super::{Event, Listener};
use crate::client::Client;
use crate::error::Result;
use crate::home::LocalIndex;
use crate::splitfile::Listing;

/// A run that is larger goes to the nodes before any root lists it, so that it holds up no later edition.
const LARGE_RUN_BYTES: u64 = 1 << 20;
/// How long a stop waits for the last edition to go out.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// Subscribers are waiting, so the network is tried more often than a source.
const MAX_FAILURES_COUNTED: u32 = 5;

pub(super) struct Publisher {
    client: Mutex<Client>,
    index: LocalIndex,
    listener: Listener,
    /// Whether there may be an edition that has not gone out.
    is_behind: watch::Sender<bool>,
    /// Whether the last one did go out.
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
            _ = client.place_runs(&self.index, &runs).await;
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

    async fn keep_publishing(&self) -> Result<()> {
        let (mut failures, mut rng) = (0, rand::make_rng());
        loop {
            _ = self.is_behind.subscribe().wait_for(|is_behind| *is_behind).await;
            let placed = self.index.sent()?.placed;
            if placed
                .as_ref()
                .is_none_or(|placed| self.index.newest_root().is_ok_and(|newest| newest.hash() == placed.hash()))
            {
                *self.is_online.lock() = placed.is_some();
                self.is_behind.send_replace(false);
                continue;
            }
            let (client, is_online) = (self.client.lock().clone(), *self.is_online.lock());
            let outcome = if is_online {
                client.publish_next(&self.index).await
            } else {
                client.publish(self.index.name(), &|_, _| {}).await
            };
            self.listener.0(Event::Published(&outcome));
            (*self.is_online.lock(), failures) =
                (outcome.is_ok(), if outcome.is_ok() { 0 } else { MAX_FAILURES_COUNTED.min(failures + 1) });
            if outcome.is_err() {
                // The home's node may have started or stopped.
                *self.client.lock() = client.reconnected();
                sleep(backoff(failures, &mut rng)).await;
            }
        }
    }
}
