//! A full-text search index that lives on a peer-to-peer network, and outlives its publisher.
//!
//! A [`Home`] builds indexes. A [`Client`] publishes, subscribes and searches. A [`Node`] stores blocks for others.
//!
//! ```
//! use spinney::{Client, Home, Meter, Query, Update};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let (data, site) = (tempfile::tempdir()?, tempfile::tempdir()?);
//! # std::fs::write(site.path().join("foxes.md"), "# Foxes\nThe red fox has a den.")?;
//! # let (data, site) = (data.path(), site.path().display().to_string());
//! let home = Home::open(data)?;
//! home.index(&"docs".parse()?).update(&Update { sources: vec![site], ..Update::default() }, &())?;
//!
//! let meter = Meter::default();
//! let mut searcher = Client::new(home).searcher(&[], true, &meter).await?;
//! let outcome = searcher.search(&Query::parse("\"red fox\"")?, 10, &meter, |_| {}).await;
//! assert_eq!(outcome.results.hits[0].title, "Foxes");
//! # Ok(()) }
//! ```
//!
//! `ARCHITECTURE.md` draws how the modules depend on each other, and `docs/format.md` gives every byte.

mod address;
pub mod block;
pub mod client;
mod codec;
mod error;
pub mod home;
pub mod index;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
pub mod log;
pub mod net;
pub mod node;
pub mod providers;
pub mod root;
pub mod search;
pub mod splitfile;
pub mod store;
#[cfg(test)]
mod testing;
pub mod text;
pub mod tree;
pub mod watch;

pub use address::{Address, DEFAULT_PORT};
pub use client::{Client, Searcher, Target};
pub use error::{Error, Result};
pub use home::{Home, Name, Update};
pub use net::{Invitation, Meter};
pub use node::{Node, NodeConfig};
pub use root::Link;
pub use search::Query;
