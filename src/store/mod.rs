//! What is kept on disk: small files, packs of blocks, the donated store and the cache of slices.

mod cache;
pub(crate) mod car;
mod donated;
#[cfg(test)]
pub(crate) mod faults;
pub(crate) mod files;
#[cfg(feature = "internals")]
pub(crate) mod hostile;
mod pack;
mod shelf;
mod slots;
mod tables;
#[cfg(test)]
mod tests;

pub(crate) use cache::Cached;
pub(crate) use donated::{Claim, Expiry, database_failure};
pub use donated::{Holding, Store, Usage};
pub(crate) use pack::{PackWriter, Packs};
pub(crate) use shelf::{Shelf, Shelved};
#[cfg(any(test, feature = "internals"))]
pub use slots::BlockPool;

/// Runs work that waits for a disk or keeps a core busy, off the threads that answer the network.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller.
        Err(Err(_)) => std::future::pending().await,
    }
}
