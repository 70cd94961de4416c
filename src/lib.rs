//! A full-text search index that lives on a peer-to-peer network, and outlives its publisher.
//!
//! A [`Home`] builds indexes. A [`Client`] publishes, subscribes and searches. A [`Node`] stores blocks for others.
//!
//! ```
//! use spinney::{Client, Home, Query, SearchOptions, Update};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let (data, site) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! # std::fs::write(site.path().join("foxes.md"), "# Foxes\nThe red fox has a den.")?;
//! # let (data, site) = (data.path(), site.path().display().to_string());
//! let home = Home::open(data)?;
//! home.index(&"docs".parse()?).update(&Update { sources: vec![site], ..Update::default() }, &())?;
//!
//! let mut searcher = Client::new(home).searcher(&SearchOptions::default()).await?;
//! let outcome = searcher.search(&Query::parse("\"red fox\"")?, 10).await;
//! assert_eq!(outcome.results.hits[0].title, "Foxes");
//! # Ok(()) }
//! ```
//!
//! The types on this page do the whole job. The modules hold what they take and give, by the kind of user. Async
//! functions need a tokio runtime. `examples/` has whole programs, and `docs/library.md` is the guide.

mod address;
mod block;
mod client;
mod codec;
mod error;
mod home;
#[cfg(feature = "internals")]
mod hostile;
mod index;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
pub mod log;
mod net;
mod node;
mod providers;
mod root;
mod search;
mod splitfile;
mod store;
#[cfg(any(test, feature = "internals"))]
mod testing;
mod text;
mod tree;
mod watch;

pub use address::Address;
pub use client::{Client, SearchOptions, Searcher, Target};
pub use error::{Error, Result};
pub use home::{Home, Name, Update};
pub use net::Invitation;
pub use node::{Node, NodeConfig};
pub use root::{Access, Edition, Link, PublicKey};
pub use search::Query;

/// Building, watching and publishing an index.
pub mod publishing {
    pub use spinney_spider::{Options, Reason, Skip, SourceError, run_helper_if_asked};

    pub use crate::client::Published;
    pub use crate::home::{Change, LocalIndex, Observer, PurgedSecrets, Selection, UpdateReport};
    pub use crate::net::Placed;
    pub use crate::text::Analyser;
    pub use crate::watch::{Event, Phase, SourceStatus};
}

/// Results, their cost, and the documents of an edition.
pub mod searching {
    pub use crate::client::{Cost, IndexKind, Listed, OpenIndex, Outcome, Subscribed};
    pub use crate::index::{Card, CardPredicate, CardSummary, Snapshot, Standing, StoredDocument, Timestamp};
    pub use crate::net::{Exchange, Meter};
    pub use crate::search::{Failure, Highlighter, Hit, MAX_LIMIT, Results, Snippet, Suggestion, parse_filter};
    pub use crate::text::{is_unprintable, printable_line, printable_text, printable_url};
}

/// A node's settings and health, mirrors, and content routing.
pub mod operating {
    pub use crate::client::{Checked, Mirrored, NodeInfo, NodeStatus};
    pub use crate::net::{Flow, GroupHealth, Health, Member, NodeId, Policy, Purpose, Rates};
    pub use crate::node::Content;
    pub use crate::providers::{Gateway, IndexerPolicy, IndexerUsage, Provider, Refusal, Shard};
    pub use crate::splitfile::{CHECK_BLOCKS, Group, RunId};
    pub use crate::store::{Holding, Usage};
}

/// What a [log](log::Log) is stored in. Implement [`BlockSink`](blocks::BlockSink) and
/// [`BlockSource`](blocks::BlockSource) to keep one anywhere.
pub mod blocks {
    pub use crate::block::{BLOCK_BYTES, Block, BlockId, BlockSink, BlockSource, MemoryBlocks, SealingKey, Slice};
}
