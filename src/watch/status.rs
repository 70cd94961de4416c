//! Where each source stands.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::Notify;

use super::{Event, Listener};

const REPORT_INTERVAL: Duration = Duration::from_secs(1);

/// Which worker reads a source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// It is far behind or slow, and has a worker of its own.
    #[default]
    Backfill,
    /// It is at its head or near it, and shares a worker.
    Livefill,
    /// Its last step failed, and it will be tried again.
    Retrying,
    /// It has failed for good.
    Stopped,
}

/// One source of a watched index.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SourceStatus {
    /// Without any credentials.
    pub source: String,
    /// Which worker reads it.
    pub phase: Phase,
    /// How much of it is known to be unread.
    pub lag: u64,
    /// `blocks` or `bytes`, or empty without a lag.
    pub lag_unit: &'static str,
    /// The documents that it has given since the watch began.
    pub documents: u64,
    /// Documents a second, lately.
    pub rate: f64,
    /// Why its last failure came about. It stays when the source recovers.
    pub last_error: Option<String>,
}

#[derive(Default)]
struct Shared {
    rows: Mutex<Vec<SourceStatus>>,
    changed: Notify,
}

pub(super) struct Board(Arc<Shared>);

/// One source's place on the board.
#[derive(Clone)]
pub(super) struct Row(Arc<Shared>, usize);

impl Row {
    pub fn update(&self, change: impl FnOnce(&mut SourceStatus)) {
        change(&mut self.0.rows.lock()[self.1]);
        self.0.changed.notify_one();
    }
}

impl Board {
    pub fn new(names: impl Iterator<Item = String>) -> Self {
        let rows = names.map(|source| SourceStatus { source, ..SourceStatus::default() }).collect();
        Self(Arc::new(Shared { rows: Mutex::new(rows), changed: Notify::new() }))
    }

    pub fn row(&self, place: usize) -> Row {
        Row(self.0.clone(), place)
    }

    pub fn rows(&self) -> Vec<SourceStatus> {
        self.0.rows.lock().clone()
    }

    pub fn report(&self, listener: &Listener) {
        listener.0(Event::Sources(&self.rows()));
    }

    /// It never returns.
    pub async fn report_to(&self, listener: &Listener) {
        let mut reported: Vec<SourceStatus> = Vec::new();
        loop {
            for (row, before) in self.0.rows.lock().iter_mut().zip(&reported) {
                row.rate = ((row.documents - before.documents) as f64 / REPORT_INTERVAL.as_secs_f64()).round();
            }
            let rows = self.rows();
            if rows != reported {
                listener.0(Event::Sources(&rows));
                reported = rows;
            }
            tokio::time::sleep(REPORT_INTERVAL).await;
            if reported.iter().all(|row| row.rate == 0.0) {
                self.0.changed.notified().await;
            }
        }
    }
}
