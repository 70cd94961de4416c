//! A search index: runs of documents, each a segment of terms and a stretch of the log, under one root.

mod blob;
pub(crate) mod bm25;
mod build;
mod card;
mod catalog;
mod catalog_format;
pub(crate) mod postings;
pub(crate) mod record;
mod snapshot;
pub(crate) mod terms;

pub(crate) use blob::{Blob, RunStore};
pub(crate) use build::{BuildOptions, RunBuilder, size_of_document};
pub use card::{Card, CardPredicate, CardSummary, Timestamp};
pub(crate) use catalog::{Catalog, ListedRun, MAX_RUNS, Run};
pub(crate) use snapshot::RunReader;
pub use snapshot::{Snapshot, Standing, StoredDocument};

/// A document's place in its run: its offset less the run's first.
pub(crate) type DocId = u32;

/// A passage is this many words. It is the unit by which a posting points into the text, about a fifth of a page.
pub(crate) const PASSAGE_WORDS: u32 = 128;
