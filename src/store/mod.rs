//! What is kept on disk: small files, packs of blocks, the donated store and the cache of slices.

mod cache;
pub(crate) mod car;
pub(crate) mod database;
mod donated;
#[cfg(test)]
pub(crate) mod faults;
pub(crate) mod files;
#[cfg(feature = "internals")]
pub(crate) mod hostile;
mod pack;
mod shelf;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
pub(crate) use cache::Cached;
#[cfg(any(test, feature = "internals"))]
pub use donated::{BlockPool, SimulatedDisk};
pub(crate) use donated::{Deposit, SweepRules, Swept, UploadKind};
pub use donated::{Holding, Store, Usage};
pub(crate) use pack::{PackWriter, Packs};
pub(crate) use shelf::{Shelf, Shelved};

use crate::block::{BlockSource, Slice};

/// Runs work that waits for a disk or keeps a core busy, off the threads that answer the network.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// A source that gives way to other tasks before each read, so that a long copy from disk can be interrupted.
pub(crate) struct Yielding(pub Arc<dyn BlockSource>);

#[async_trait]
impl BlockSource for Yielding {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        tokio::task::yield_now().await;
        self.0.read(slices).await
    }
}
