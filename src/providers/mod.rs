//! Content routing: providers say in signed chains which runs they hold, and indexers tell readers who has a block.
//!
//! The mechanisms are those of the IPNI network indexer. Like `net`, it knows nothing of what the blocks hold.

mod advertisement;
mod chain;
#[cfg(feature = "internals")]
pub(crate) mod hostile;
mod indexer;
mod ingest;
mod lookup;
mod policy;
mod router;
mod signed;
mod table;
#[cfg(test)]
mod tests;
mod walk;

pub use advertisement::{Gateway, Provider};
pub(crate) use chain::Chain;
pub use indexer::IndexerUsage;
pub(crate) use lookup::{find, resolve};
pub use policy::{IndexerPolicy, Shard};
pub(crate) use router::Router;
pub use signed::Refusal;
#[cfg(feature = "internals")]
pub(crate) use table::Changes;
pub(crate) use table::Table;
