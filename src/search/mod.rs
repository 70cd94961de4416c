//! Search: from a query to exactly ranked hits, over any indexes and any source of blocks.
//!
//! With the top layers at hand, one round reads the terms and ranks, and a second reads the text for snippets.

mod budget;
mod clause;
mod evaluate;
mod filter;
mod lookup;
mod phrase;
mod prefix;
mod query;
mod rank;
mod results;
mod snippet;
mod suggest;
#[cfg(test)]
mod tests;

pub use filter::parse_filter;
pub use query::Query;
pub use rank::{Ranking, rank};
pub use results::{Hit, Results};
pub use snippet::{Highlighter, Snippet};
pub use suggest::Suggestion;

use crate::error::Error;
use crate::index::Snapshot;

/// A search returns at most this many hits.
pub const MAX_LIMIT: usize = 10_000;

/// An index, and what results should call it.
#[derive(Clone)]
pub struct NamedIndex {
    /// Its local name, or any label.
    pub name: String,
    /// The edition to search.
    pub snapshot: Snapshot,
}

/// Why an index did not answer in full.
#[derive(Debug)]
pub struct Failure {
    /// The index's name.
    pub index: String,
    /// The cause.
    pub error: Error,
}

/// The best `limit` hits of all the indexes, with snippets.
pub async fn search(indexes: &[NamedIndex], query: &Query, limit: usize) -> Results {
    rank(indexes, query, limit).await.into_results(|_| {}).await
}
